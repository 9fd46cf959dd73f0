//! Inputs that never end, or are too large, get a named error.

use aio_tests::*;

#[apply(both)]
fn a_fifo_as_the_images_passwd_does_not_hang(w: &World) {
    w.busybox_image();
    for name in ["group", "passwd"] {
        w.host(&format!("rm $IMAGE/etc/{name}; mkfifo $IMAGE/etc/{name}")).ok();
        w.inside("--image $IMAGE", "echo ran").refused(125, name);
    }
}

#[apply(both)]
fn a_huge_passwd_in_an_image_is_refused(w: &World) {
    w.busybox_image();
    w.host("truncate -s 100G $IMAGE/etc/passwd").ok();
    w.inside("--image $IMAGE", "echo ran").refused(125, "passwd");
}

#[apply(both)]
fn an_endless_or_huge_project_profile_is_refused(w: &World) {
    for make in ["mkfifo", "truncate -s 100G", "mkdir"] {
        w.host(&format!("rm -rf aio.toml; {make} aio.toml")).ok();
        w.inside("", "echo ran").refused(125, "aio.toml");
        w.host("aio-run trust").refused(125, "aio.toml");
    }
}

#[apply(both)]
fn a_profile_one_byte_over_the_bound_is_refused(w: &World) {
    w.write("../big.toml", vec![b'#'; 1 << 20]);
    w.inside("--profile ../big.toml", "echo ran").prints("ran");
    w.host("echo >> ../big.toml").ok();
    w.inside("--profile ../big.toml", "echo ran").refused(125, "big.toml");
    w.inside("--profile /dev/zero", "echo ran").refused(125, "/dev/zero");
    w.inside("--seccomp /dev/zero", "echo ran").refused(125, "/dev/zero");
}

#[apply(both)]
fn deep_nesting_in_a_profile_is_refused(w: &World) {
    w.write("aio.toml", format!("env = {}", "[".repeat(100_000)));
    w.inside("", "echo ran").refused(125, "aio.toml");
}

#[apply(both)]
fn fifos_among_gits_files_do_not_hang(w: &World) {
    w.host("rm .git/{config,index}; mkdir -p .git/objects/info").ok();
    w.host("mkfifo .git/{config,index,commondir,objects/info/alternates} .gitignore").ok();
    for mode in ["review", "write"] {
        w.inside(&format!("--workspace {mode}"), &format!("touch new-{mode}; echo ran")).prints("ran");
    }
    w.host("aio-run diff --stat").ok().shows("new-review");
}

#[apply(both)]
fn a_very_deep_tree_can_be_left_listed_and_discarded(w: &World) {
    w.write(
        "dig.py",
        "import os\nfor _ in range(1500): os.mkdir('deep'); os.chdir('deep')\nopen('end', 'w')",
    );
    w.host("ulimit -n 1024; aio-run -- python3 dig.py").ok();
    w.host("ulimit -n 1024; aio-run -- echo ran").prints("ran");
    w.host("ulimit -n 1024; aio-run diff --stat").ok().shows("deep");
    w.host("ulimit -n 1024; aio-run discard; aio-run -- test ! -e deep").ok();
}

#[apply(both)]
fn every_folder_in_memory_has_a_size_limit(w: &World) {
    for folder in ["/tmp", "/run", "/dev/shm", "/sandbox", "/sandbox/downloads"] {
        w.inside("", &format!("grep ' {folder} tmpfs .*size=' /proc/mounts")).ok();
    }
}
