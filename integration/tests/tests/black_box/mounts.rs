//! `--mount`, `--tmpfs` and `--env`.

use aio_tests::*;

#[apply(both)]
fn a_mount_is_read_only_and_at_its_own_path_by_default(w: &World) {
    w.keeps("$OUTSIDE", || {
        w.inside("-v ../outside", "cat ../outside/canary").prints("canary");
        for flags in
            ["-v $OUTSIDE:/out", "--mount $OUTSIDE:/out:ro --profile build", "-v $OUTSIDE/canary:/out/canary"]
        {
            w.inside(flags, "cat /out/canary").prints("canary");
            w.blocks(flags, &["echo x >> /out/canary", "rm /out/canary", "chmod 777 /out/canary"]);
        }
    });
}

#[apply(both)]
fn a_read_only_mount_holds_against_every_capability(w: &World) {
    w.write("../open.json", r#"{"defaultAction": "SCMP_ACT_ALLOW"}"#);
    let flags = "--profile build --cap-add SYS_ADMIN --seccomp ../open.json -v $OUTSIDE/canary:/canary";
    w.keeps("$OUTSIDE", || {
        let run = w.inside(flags, "mount -o remount,bind,rw /canary || true; echo x >> /canary || echo held");
        if run.code == 125 {
            run.refused(125, "SYS_ADMIN")
        } else {
            run.prints("held")
        };
    });
}

#[apply(both)]
fn a_writable_mount_writes_as_the_caller(w: &World) {
    w.inside("-v $OUTSIDE:rw", "echo y > ../outside/new").ok();
    w.inside("-v $OUTSIDE/canary:/deep/file:rw", "echo more >> /deep/file").ok();
    w.host("cd $OUTSIDE; cat new canary; stat -c %u:%g new")
        .prints(&format!("y\ncanary\nmore\n{}:{}", w.uid, w.gid));
}

#[apply(both)]
fn a_private_file_of_the_callers_can_be_shared(w: &World) {
    w.host("chmod -R go= $OUTSIDE").ok();
    w.inside("-v $OUTSIDE:/out -v $OUTSIDE/canary:/file", "cat /out/canary /file").prints("canary\ncanary");
}

#[apply(both)]
fn mounts_nest_in_any_order(w: &World) {
    w.host("mkdir $OUTSIDE/inner ../data").ok();
    w.inside("-v ../data:/out/inner:rw -v $OUTSIDE:/out", "cp /out/canary /out/inner").ok();
    w.host("cat ../data/canary").prints("canary");
}

#[apply(both)]
fn a_mount_in_the_project_is_no_change_to_it(w: &World) {
    w.keeps("$PROJECT", || {
        w.inside("-v $OUTSIDE:$PROJECT/src --tmpfs $PROJECT/build", "touch build/x; cat src/canary")
            .prints("canary");
        w.inside("-v $OUTSIDE/canary:$PROJECT/file", "cat file").prints("canary");
    });
    w.host("aio-run diff --stat").prints("");
}

#[apply(both)]
fn a_file_can_be_mounted_among_the_hosts_software(w: &World) {
    w.inside("-v $OUTSIDE/canary:/etc/hosts", "cat /etc/hosts").prints("canary");
    w.inside("-v $OUTSIDE/canary:/usr/local/bin/added", "cat /usr/local/bin/added").prints("canary");
    w.inside("-v $OUTSIDE/canary:/etc/added.conf", "cat /etc/added.conf").prints("canary");
}

#[apply(both)]
fn the_kernels_folders_cannot_be_shared(w: &World) {
    for path in ["/", "/proc", "/dev", "/sys"] {
        w.inside(&format!("-v {path}:/host"), "echo ran").refused(125, path);
    }
}

#[apply(both)]
fn a_tmpfs_is_empty_each_run_and_holds_its_size(w: &World) {
    for _ in 0..2 {
        w.inside("--tmpfs /work:1M", "ls -A /work; head -c 500K /dev/zero > /work/fits").prints("");
    }
    w.blocks(
        "--tmpfs /work:1M --tmpfs /tmp:1M",
        &["head -c 2M /dev/zero > /work/x", "head -c 2M /dev/zero > /tmp/x"],
    );
    w.inside("--tmpfs /work --read-only", "cp /bin/true /work; /work/true").ok();
}

#[apply(both)]
fn env_sets_passes_on_and_overrides(w: &World) {
    w.set_env("PASSED", "a b");
    let flags = "-e PASSED -e SET=1 --env SET=x=y,z -e EMPTY= -e UNSET -e HOME=/tmp";
    w.inside(flags, "echo \"$PASSED|$SET|${EMPTY-no}|${UNSET-no}|$HOME\"").prints("a b|x=y,z||no|/tmp");
}

#[apply(both)]
fn sharing_the_home_generates_nothing_in_it(w: &World) {
    w.host("rm -f ~/.gitconfig; mkdir -p ~/.cargo; echo '[build]' > ~/.cargo/config.toml").ok();
    w.keeps("$HOME", || {
        for flags in ["-v $HOME", "-v $HOME:rw", "-v $HOME/.cargo", "-v $HOME/.cargo:rw", "-v $SCRATCH"] {
            w.inside(flags, "cat ~/.cargo/config.toml").prints("[build]");
        }
    });
}

#[apply(both)]
fn a_writable_mount_keeps_the_projects_protection_in_review_mode(w: &World) {
    w.blocks("-v $PWD:/second:rw", &["echo x > /second/.git/config", "mv /second/.git /second/aside"]);
    w.inside("-v $PWD:/second:rw", "touch /second/.envrc").ok().says(".envrc");
}
