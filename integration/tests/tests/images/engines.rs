//! Archives pass between `aio-image` and real container engines.

use aio_tests::*;

use crate::fixtures::*;
use crate::node::{IMAGE, Node};

/// Returns the path of an exported `localhost/app:v1`.
fn exported(w: &World) -> String {
    sample_without_zstd(w);
    w.host("cd $SCRATCH; aio-image import --ref old sample localhost/app:v1; aio-image export localhost/app:v1 app.tar")
        .ok();
    w.path("app.tar")
}

/// `save` writes an archive to standard output.
fn imports_again(node: &Node, w: &World, save: &str) {
    node.run(&format!("{save} > $SCRATCH/saved.tar")).ok();
    let saved = node.run("echo $SCRATCH/saved.tar");
    w.host(&format!("rm -r $AIO_HOME; aio-image import {} localhost/app:v1", saved.text())).ok();
    has_sample(w);
}

#[apply(root_only)]
fn containerd_imports_an_export(node: &Node) {
    let w = World::from(Account::Root);
    node.serve("containerd --log-level warn", "test -S /run/containerd/containerd.sock; ctr version");
    node.run(&format!("ctr images import {} >&2; ctr images list -q", exported(&w)))
        .prints("localhost/app:v1");
    node.run("mkdir root; ctr images mount localhost/app:v1 root >&2; cat root/etc/*").prints("one\ntwo");
    imports_again(node, &w, "ctr images export - localhost/app:v1");
}

#[apply(root_only)]
fn docker_loads_an_export(node: &Node) {
    let w = World::from(Account::Root);
    // The daemon does not start without a program named runc.
    node.run("cp $SHIPPED/docker-daemon.json /etc/docker/daemon.json; ln -s false /usr/bin/runc").ok();
    node.serve(
        "dockerd --log-level warn --bridge none --iptables=false --ip-masq=false",
        "test -S /run/docker.sock; docker version",
    );
    node.run(&format!("docker load -i image.tar; docker load -i {}", exported(&w)))
        .ok()
        .shows("localhost/app:v1");
    imports_again(node, &w, &format!("docker save {IMAGE} localhost/app:v1"));
}
