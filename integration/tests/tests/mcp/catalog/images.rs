//! The pinned image, here and on another machine.

use aio_tests::*;

use super::fixtures::{Layout, Registry, architecture, digest};
use super::{never_runs, prepare};
use crate::client::Desk;

const WHICH: &str = "catalog run a -- cat /etc/image-name";

#[apply(user_only)]
fn neither_a_new_image_under_its_name_nor_a_prune_changes_what_runs(w: &Desk) {
    prepare(w);
    w.host(
        "define a 1; echo rebuilt > $IMAGE/etc/image-name; aio-image import $IMAGE box:1; aio-image prune",
    )
    .ok();
    w.host(WHICH).prints("busybox");
    w.host("catalog submit $AIO_HOME/catalog/a/1/definition.toml --name copy; catalog show copy")
        .ok()
        .shows("image-local = true");
    w.host("catalog release copy").ok();
    w.host(
        "cd $AIO_HOME/catalog; mkdir a/2
        sed '/^version/s/1/2/; /^image-id/s/:.*/:'$(printf %064d)'\"/' a/1/definition.toml > a/2/definition.toml",
    )
    .ok();
    w.host("catalog show a@2").ok().shows("! image-id: ");
    w.host("catalog approve a@2").refused(1, "image-id is not that of box:1@");
    w.host("catalog release a; aio-image prune").ok().shows("Deleted 1 image");
    never_runs(w, "a", "aio-image import image.tar a:1");
}

#[apply(user_only)]
fn another_machine_pulls_the_pinned_index_or_imports_an_export(w: &Desk) {
    prepare(w);
    let (_registry, layout) = (Registry::start(w), Layout::new(w, "layout"));
    w.host("tar -C $IMAGE -c . | gzip -1 > ../root.tgz").ok();
    let settings = json!({"Entrypoint": ["cat"], "Cmd": ["/etc/image-name"]});
    let platforms =
        [architecture(), "s390x"].map(|name| layout.manifest(name, settings.clone(), &["../root.tgz"]));
    let index = layout.tag("v1", layout.index(&platforms));
    w.set_env("AIO_CATALOG", &w.path("shared"));
    w.host(
        "copy() { skopeo --insecure-policy copy -q --dest-tls-verify=false \"$@\"; }
        copy --all oci:../layout:v1 docker://$REGISTRY/app:1
        copy --format v2s2 oci:../layout:v1 docker://$REGISTRY/app:docker
        aio-image pull -q $REGISTRY/app:1
        catalog submit --name a --version 1 --image $REGISTRY/app:1; catalog approve a@1
        catalog submit --name b --version 1 --image $REGISTRY/app:docker; catalog approve b@1
        aio-image export $REGISTRY/app:docker ../docker.tar
        echo moved > $IMAGE/etc/image-name; aio-image import $IMAGE $REGISTRY/app:1; aio-image push -q $REGISTRY/app:1
        catalog key > ../key",
    )
    .ok();
    w.host("catalog show a")
        .ok()
        .shows(&format!("/app:1@{}", digest(&index)))
        .shows("entrypoint = [\"cat\"]");

    w.set_env("AIO_HOME", &w.path("other"));
    w.host("catalog trust ../key; aio-image import ../docker.tar mine:1").ok();
    // The export has changed the manifest's digest, and nothing is pulled.
    w.host("catalog run b").prints("busybox").quietly();
    w.set_env("AIO_HOME", &w.path("third"));
    w.host("catalog trust ../key > /dev/null; catalog run a -- /etc/image-name")
        .prints("busybox")
        .says("pulling");
}
