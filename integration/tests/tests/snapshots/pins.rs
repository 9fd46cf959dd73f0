//! What a stopped sandbox needs stays stored, until the sandbox goes.

use aio_tests::*;

use crate::packages::packages;
use crate::yard::Yard;

#[apply(both)]
fn prune_spares_the_image_of_a_stopped_sandbox_and_of_its_fork(w: &Yard) {
    w.busybox_image();
    w.host("aio-image import $IMAGE stored").ok();
    w.run(&["start box --image stored", "stop box"]);
    w.host("echo other > $IMAGE/etc/image-name; aio-image import $IMAGE stored; aio-image prune").ok();
    w.run(&["fork box copy", "stop copy", "remove box"]);
    w.host("aio-image remove stored; aio-image prune").ok();
    w.run(&["start copy"]);
    w.exec("copy", "cat /etc/image-name").prints("busybox");
    w.host("aio-run remove copy >&2; aio-image prune >&2; ls $AIO_HOME/images/layers").prints("");
}

#[apply(both)]
fn a_dropped_package_stays_for_a_stopped_sandbox_and_its_fork(w: &Yard) {
    packages(w, &["app 1"]);
    w.run(&["start box", "exec box -- aio-pkg install app", "stop box"]);
    w.host("aio-pkg drop app; aio-pkg prune").ok();
    w.run(&["fork box copy", "stop copy", "remove box"]);
    w.host("aio-pkg prune").ok();
    w.run(&["start copy"]);
    w.exec("copy", "app").prints("app 1");
    w.host("aio-run remove copy >&2; aio-pkg prune >&2; ls $AIO_HOME/packages/repository/unpacked")
        .prints("");
}
