//! Pulling from and pushing to a real registry.

use aio_tests::*;

use crate::fixtures::*;

const PUBLISH: &str = "--preserve-digests oci:$SCRATCH/sample:v1 docker://$REGISTRY/team/app:v1";

#[apply(both)]
fn pulls_gzip_and_zstd_layers_once(w: &World) {
    let (registry, (_, image)) = (Registry::start(w), sample(w));
    w.host(&format!("{COPY} {PUBLISH}")).ok();
    w.host("aio-image pull $REGISTRY/team/app:v1")
        .prints(digest(&image))
        .says("downloaded")
        .never_mentions("\x1b");
    has_sample(w);
    let listed = w.host("aio-image list --json").json();
    assert_eq!(listed[0]["name"], format!("{}/team/app:v1", registry.address));
    let again = w.host("aio-image pull $REGISTRY/team/app:v1");
    again.prints(digest(&image)).says("already stored").never_mentions("downloaded");
    w.host("aio-image pull --quiet $REGISTRY/team/app:v1").ok().quietly();
    w.host("ls -A $AIO_HOME/images/downloads").prints("");
    w.host("aio-image pull -q $REGISTRY/team/app:v2").refused(1, "not found");
}

#[apply(user_only)]
fn a_terminal_gets_bars(w: &World) {
    let _registry = Registry::start(w);
    sample(w);
    w.host(&format!("{COPY} {PUBLISH}")).ok();
    w.terminal("TERM=xterm aio-image pull $REGISTRY/team/app:v1").finish().ok().shows("downloading [");
}

#[apply(both)]
fn pushes_what_skopeo_reads_back(w: &World) {
    let (_registry, (_, image)) = (Registry::start(w), sample(w));
    w.host("aio-image import $SCRATCH/sample app").ok();
    w.host("aio-image push app $REGISTRY/app:one").prints(digest(&image)).says("uploaded");
    w.host(&format!("{COPY} --preserve-digests docker://$REGISTRY/app:one oci:$SCRATCH/back:v1")).ok();
    w.host("diff -r $SCRATCH/{sample,back}/blobs").ok();
    let second = w.host("aio-image tag app $REGISTRY/app:two; aio-image push $REGISTRY/app:two");
    second.ok().says("already there").never_mentions("uploaded");
    w.host("aio-image push absent $REGISTRY/app").refused(1, "there is no image absent");
    w.host(&format!("aio-image push app $REGISTRY/app@sha256:{:064}", 0))
        .refused(1, "the stored manifest is");
}

#[apply(both)]
fn an_index_gives_this_machines_image_and_a_pin_is_found_offline(w: &World) {
    let (registry, (layout, _)) = (Registry::start(w), sample(w));
    let manifest = |architecture| layout.manifest(architecture, json!({}), &["$SCRATCH/first.tar.gz"]);
    let (mut attestation, foreign, native) =
        (manifest("unknown"), manifest("mips64le"), manifest(architecture()));
    attestation["platform"]["os"] = json!("unknown");
    let index = layout.tag("all", layout.index(&[attestation, foreign.clone(), native.clone()]));
    w.host(&format!("{COPY} --all --preserve-digests oci:$SCRATCH/sample:all docker://$REGISTRY/app")).ok();

    w.host("aio-image pull $REGISTRY/app").prints(digest(&native));
    w.host("aio-image pull --platform linux/mips64le $REGISTRY/app").prints(digest(&foreign));
    let choices = format!("--platform takes one of linux/mips64le, linux/{}\n", architecture());
    w.host("aio-image pull -q --platform linux/sparc $REGISTRY/app").refused(1, &choices);
    let pin = format!("$REGISTRY/app@{}", digest(&index));
    w.host(&format!("aio-image pull {pin}")).prints(digest(&native));
    drop(registry);
    assert_eq!(
        w.host(&format!("aio-image prune >&2; aio-image inspect {pin}")).json()["digest"],
        native["digest"]
    );
    w.host("aio-image pull -q $REGISTRY/app").refused(1, "connection refused");
}

#[apply(user_only)]
fn dockers_media_types_are_pulled_pushed_and_exported(w: &World) {
    let (_registry, (layout, _)) = (Registry::start(w), sample(w));
    let manifest = |architecture| layout.manifest(architecture, json!({}), &["$SCRATCH/first.tar.gz"]);
    layout.tag("all", layout.index(&[manifest("mips64le"), manifest(architecture())]));
    w.host(&format!("{COPY} --all --format v2s2 oci:$SCRATCH/sample:all docker://$REGISTRY/app")).ok();
    w.host("skopeo inspect --tls-verify=false --raw docker://$REGISTRY/app").ok().shows("manifest.list.v2");

    let pulled = w.host("aio-image pull $REGISTRY/app");
    w.host("aio-image inspect $REGISTRY/app")
        .ok()
        .shows("docker.distribution.manifest.v2")
        .shows(architecture());
    w.host("aio-image push $REGISTRY/app $REGISTRY/copy >&2; aio-image pull $REGISTRY/copy")
        .prints(pulled.text());
    w.host(&format!(
        "cd $SCRATCH; aio-image export $REGISTRY/app app.tar
        {COPY} oci-archive:app.tar:latest dir:one; {COPY} docker-archive:app.tar dir:two
        mkdir out; tar -C out -xf app.tar; umoci unpack --rootless --image out:latest bundle >&2
        cat bundle/rootfs/etc/first"
    ))
    .prints("one");
}

#[apply(user_only)]
fn tls_needs_a_trusted_authority(w: &World) {
    w.host(
        "cd $SCRATCH; new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
        $new -subj /CN=authority -keyout ca.key -out ca.pem
        $new -subj /CN=registry -keyout tls.key -out tls.pem -CA ca.pem -CAkey ca.key \
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    )
    .ok();
    let tls = json!({"certificate": w.path("tls.pem"), "key": w.path("tls.key")});
    let (_registry, (_, image)) = (Registry::configured(w, json!({"http": {"tls": tls}})), sample(w));
    w.host("aio-image import $SCRATCH/sample $REGISTRY/app").ok();
    w.host("aio-image push -q $REGISTRY/app").refused(1, "unknown authority").says("SSL_CERT_FILE");
    w.host("aio-image push -q --plain-http $REGISTRY/app").refused(1, "unknown authority");
    w.set_env("SSL_CERT_FILE", &w.path("ca.pem"));
    w.host("aio-image push $REGISTRY/app").ok();
    w.host("AIO_HOME=$SCRATCH/other aio-image pull $REGISTRY/app").prints(digest(&image));
    w.host("aio-image pull -q localhost:${REGISTRY#*:}/app").refused(1, "not valid for name");
}

#[apply(both)]
fn concurrent_pulls_imports_and_prunes_share_one_store(w: &World) {
    let _registry = Registry::start(w);
    sample(w);
    w.host(&format!("{COPY} {PUBLISH}")).ok();
    let scripts =
        ["pull $REGISTRY/team/app:v1", "import $SCRATCH/sample app", "pull $REGISTRY/team/app:v1", "prune"];
    let mut jobs: Vec<_> =
        scripts.repeat(3).iter().map(|words| w.start_host(&format!("aio-image {words}"))).collect();
    jobs.iter_mut().for_each(|job| _ = job.finish().ok());
    has_sample(w);
    w.host("cd $AIO_HOME/images; ls layers | wc -l; find downloads adding -mindepth 1").prints("2");
}
