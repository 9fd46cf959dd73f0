//! The sandbox's own data is out of the workload's reach, wherever it lies.

use aio_tests::*;

/// Moves the data folder, and fills it with a record of trust and a pending change.
fn keep_state_in(w: &World, folder: &str) {
    w.set_env("AIO_HOME", &w.path(folder));
    w.host("echo 'env = [\"X\"]' > aio.toml; aio-run trust; aio-run -- touch new; test -d $AIO_HOME/trust")
        .ok();
}

#[track_caller]
fn assert_out_of_reach(w: &World, flags: &str, seen_at: &str) {
    w.blocks(&format!("-e AIO_HOME {flags}"), &[&format!("ls -A {seen_at} | grep .")]);
    let plant =
        format!("set +e; mv $(dirname {seen_at}) moved; mkdir -p {seen_at}; touch {seen_at}/planted; true");
    w.inside(&format!("-e AIO_HOME {flags}"), &plant).ok();
    w.host("test -d $AIO_HOME/trust -a ! -e $AIO_HOME/planted; aio-run discard; aio-run -- touch new").ok();
}

#[apply(both)]
fn state_inside_the_project_is_absent_in_every_mode(w: &World) {
    keep_state_in(w, "project/data/state");
    for mode in ["review", "read", "write", "none"] {
        assert_out_of_reach(w, &format!("--workspace {mode}"), "$AIO_HOME");
    }
    w.host("aio-run diff --stat").ok().shows("new").never_mentions("state");
}

#[apply(both)]
fn state_inside_a_share_is_absent_in_every_mode(w: &World) {
    keep_state_in(w, "outside/data/state");
    for mode in ["review", "read", "write", "none"] {
        for access in ["ro", "rw"] {
            let flags = format!("--workspace {mode} -v $OUTSIDE:/out:{access}");
            w.inside(&flags, "cat /out/canary").prints("canary");
            w.blocks(&flags, &["ls -A /out/data/state | grep .", "touch /out/data/state/planted"]);
            w.blocks(&flags, &["cd /out && mv data moved", "cd /out/data && mv state moved"]);
        }
    }
}

#[apply(both)]
fn state_inside_an_image_or_a_toolchain_is_absent(w: &World) {
    w.busybox_image();
    keep_state_in(w, "image/data/state");
    assert_out_of_reach(w, "--image $IMAGE", "/data/state");
    keep_state_in(w, "home/.local/lib/data/state");
    assert_out_of_reach(w, "", "$AIO_HOME");
}

#[apply(both)]
fn state_that_does_not_exist_yet_cannot_be_planted(w: &World) {
    w.set_env("AIO_HOME", &w.path("project/data/state"));
    w.blocks("--workspace write", &["mkdir -p data/state/trust"]);
}

#[apply(both)]
fn state_cannot_be_shared_by_name(w: &World) {
    keep_state_in(w, "state");
    w.host("ln -s $AIO_HOME/trust link").ok();
    w.inside("-v $AIO_HOME", "echo ran").refused(125, "state");
    w.inside("-v link:/link:rw", "echo ran").refused(125, "link");
}

#[apply(both)]
fn state_is_private_and_defaults_to_the_data_folder(w: &World) {
    w.host("aio-run -- touch new; stat -c %a $AIO_HOME").prints("700");
    w.host("unset AIO_HOME; aio-run -- touch new; stat -c %a ~/.local/share/aio").prints("700");
    w.host("unset AIO_HOME; XDG_DATA_HOME=~/data aio-run -- touch new; stat -c %a ~/data/aio").prints("700");
}

#[apply(root_only)]
fn limits_are_out_of_reach(w: &World) {
    for net in ["none", "host"] {
        w.blocks(
            &format!("--profile build --memory 64M --net {net}"),
            &["find /sys/fs/cgroup -type f | grep ."],
        );
    }
}
