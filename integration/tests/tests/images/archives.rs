//! Importing and exporting, and the commands on names.

use aio_tests::*;

use crate::fixtures::*;

/// The ways of handing over the tar file `$SCRATCH/in.tar`.
const WAYS: [&str; 5] = [
    "aio-image import in.tar app",
    "gzip -1 < in.tar > in.gz; aio-image import in.gz app",
    "cat in.tar | aio-image import - app",
    "zstd -c in.tar | aio-image import - app",
    "aio-image import <(gzip -1 < in.tar) app",
];

fn in_scratch(w: &World, script: &str) -> Outcome {
    w.host(&format!("cd $SCRATCH; {script}"))
}

fn command_of(w: &World, name: &str) -> String {
    w.host(&format!("aio-image inspect {name}")).json()["config"]["config"]["Cmd"][0].as_str().unwrap().into()
}

#[apply(both)]
fn an_oci_layout_or_archive_keeps_its_digest(w: &World) {
    let (_, image) = sample(w);
    in_scratch(w, &format!("{COPY} --preserve-digests oci:sample:v1 oci-archive:in.tar")).ok();
    for way in WAYS.iter().chain(&["aio-image import sample app"]) {
        in_scratch(w, &format!("rm -rf $AIO_HOME; {way}")).prints(digest(&image)).quietly();
        has_sample(w);
    }
}

#[apply(both)]
fn an_image_made_by_umoci_is_imported(w: &World) {
    in_scratch(
        w,
        "umoci init --layout made; umoci new --image made:v1; mkdir files; echo hello > files/greeting
        umoci insert --rootless --image made:v1 files /etc; umoci config --image made:v1 --config.cmd greet
        aio-image import made app >&2; cat $AIO_HOME/images/layers/*/etc/greeting",
    )
    .prints("hello");
    assert_eq!(command_of(w, "app"), "greet");
}

#[apply(both)]
fn a_docker_archive_is_imported_through_its_links(w: &World) {
    sample_without_zstd(w);
    in_scratch(w, &format!("{COPY} oci:sample:old docker-archive:in.tar:app:latest")).ok();
    let linked = r#"mkdir old; tar -C old -xf in.tar; cd old; chmod u+w manifest.json
        for link in */layer.tar; do sed -i "s|$(basename $(readlink $link))|$link|" manifest.json; done
        grep -q /layer.tar manifest.json; tar -c . | aio-image import - app"#;
    for way in WAYS.iter().chain(&[linked, "aio-image import old app"]) {
        in_scratch(w, &format!("rm -rf $AIO_HOME; {way}")).ok();
        has_sample(w);
        assert_eq!(command_of(w, "app"), "hello");
    }
    in_scratch(w, "cd old; set -- *.tar; chmod u+w $1; tar -C ../second -cf $1 etc; aio-image import . bad")
        .refused(1, "wrong digest");
}

#[apply(user_only)]
fn one_of_several_images_is_chosen_by_name(w: &World) {
    let (layout, _) = sample(w);
    let named = |word| layout.manifest(architecture(), json!({"Cmd": [word]}), &["$SCRATCH/second.tar.zst"]);
    let mut unsaved = layout.document(MANIFEST, &json!({}));
    unsaved["platform"] = json!({"os": "linux", "architecture": architecture()});
    w.host(&format!("rm {}", layout.file(&unsaved))).ok();
    let inner = layout.index(&[unsaved, layout.manifest("mips64le", json!({}), &[]), named("nested")]);
    layout.tag("v2", layout.index(&[inner]));
    layout.tag("docker.io/library/full:v1", named("full"));

    in_scratch(w, "aio-image import sample app")
        .refused(1, "several images; --ref takes one of v1, v2, docker.io/");
    in_scratch(w, "aio-image import --ref v3 sample app").refused(1, "no image v3");
    for (flags, name, word) in [
        ("", "app:v1", "hello"),
        ("", "app:v2", "nested"),
        ("", "full:v1", "full"),
        ("--ref full:v1", "a:v2", "full"),
    ] {
        in_scratch(w, &format!("aio-image import {flags} sample {name}")).ok();
        assert_eq!(command_of(w, name), word);
    }
    in_scratch(
        w,
        "mkdir both; for name in app:v1 app:v2; do aio-image export $name - | tar -C both -x; cat both/manifest.json; done \
            | jq -s add > manifest.json
        mv manifest.json both; echo '{\"manifests\": null}' > both/index.json",
    )
    .ok();
    in_scratch(w, "aio-image import both other")
        .refused(1, "one of docker.io/library/app:v1, docker.io/library/app:v2");
    in_scratch(w, "aio-image import --ref app:v2 both other").ok();
    assert_eq!(command_of(w, "other"), "nested");
}

#[apply(both)]
fn a_root_filesystem_is_imported_whatever_it_holds(w: &World) {
    in_scratch(
        w,
        r#"mkdir -p root/{app,etc}; head -c 1M /dev/urandom > root/app/noise; echo one > root/etc/first
        echo '[{"Config": "app/noise", "Layers": []}]' > root/manifest.json
        mkdir site; cp -r root/app site; echo '{"name": "a web page"}' | tee site/index.json > site/manifest.json"#,
    )
    .ok();
    for (folder, order) in [("root", "manifest.json app etc"), ("site", ".")] {
        in_scratch(w, &format!("tar -C {folder} -cf in.tar {order}")).ok();
        for way in WAYS.into_iter().chain([format!("aio-image import {folder} app").as_str()]) {
            in_scratch(w, &format!("rm -rf $AIO_HOME; {way}; diff -r {folder} $AIO_HOME/images/layers/*"))
                .ok();
        }
    }
}

#[apply(user_only)]
fn flags_give_a_root_filesystem_its_settings(w: &World) {
    sample(w);
    let flags =
        r#"-e A=1 -e B=x=y -e A=2 --entrypoint '["sh", "-c"]' --cmd 'ls -l' --user web:web --workdir /srv"#;
    in_scratch(w, &format!("aio-image import {flags} first.tar.gz app")).ok();
    let expected = json!({"Env": ["B=x=y", "A=2"], "Entrypoint": ["sh", "-c"], "Cmd": ["ls", "-l"], "User": "web:web", "WorkingDir": "/srv"});
    assert_eq!(w.host("aio-image inspect app").json()["config"]["config"], expected);
    for (words, cause) in [
        ("--env A first app", "NAME=VALUE"),
        ("--workdir srv first app", "absolute"),
        ("--cmd '[1]' first app", "JSON list"),
        ("--cmd 'sh -c \"a b\"' first app", "knows no quotes"),
        ("--cmd sh sample app", "for a root filesystem"),
        (". app", "holds the store itself"),
    ] {
        in_scratch(w, &format!("aio-image import {words}")).refused(1, cause);
    }
}

#[apply(both)]
fn bad_archives_store_nothing(w: &World) {
    sample(w);
    in_scratch(
        w,
        "tar -C sample -cf oci.tar blobs index.json oci-layout; tar -C first -cf root.tar etc noise",
    )
    .ok();
    for (make, cause) in [
        ("true", "it is empty"),
        ("echo hello", "not a tar archive"),
        (r"printf '\xfd7zXZ\0....'", "xz"),
        ("head -c 500000 oci.tar", "truncated"),
        ("tar -C sample -c blobs", "has layers, but is truncated"),
        ("head -c 500000 root.tar", "truncated"),
        ("head -c 1536 root.tar", "truncated"),
        ("head -c 500000 first.tar.gz", "cannot import bad"),
    ] {
        in_scratch(w, &format!("{make} > bad; aio-image import bad app")).refused(1, cause);
        in_scratch(w, "aio-image import - app < <(cat bad)").refused(1, "cannot import -");
        assert_eq!(stored_files(w), "", "after {make}");
    }
    in_scratch(w, &format!("{COPY} oci:sample:v1 dir:plain; aio-image import plain app"))
        .refused(1, "unknown format");
    in_scratch(w, "aio-image import absent app").refused(1, "no such file");
    for name in ["../up".into(), "Upper".into(), format!("app@sha256:{:064}", 0)] {
        in_scratch(w, &format!("aio-image import oci.tar {name}")).refused(1, &name);
    }
    w.terminal("aio-image import - app").finish().exits(1).shows("it is a terminal");
    in_scratch(w, "aio-image import oci.tar app; aio-image import root.tar root").ok();
}

#[apply(user_only)]
fn a_compressed_archive_is_not_expanded_without_end(w: &World) {
    in_scratch(
        w,
        "truncate -s 7G blob; (tar -c blob || true) | head -c 512 | zstd > bomb
        head -c 64M /dev/zero | zstd > zeros; for _ in {1..100}; do cat zeros; done >> bomb
        aio-image import bomb app",
    )
    .refused(1, "more than its limit of 2.0 GiB");
    assert_eq!(stored_files(w), "");
}

#[apply(both)]
fn a_hostile_layout_reads_nothing_outside_and_cannot_hang(w: &World) {
    let (layout, image) = sample(w);
    let manifest = layout.read(&image);
    let files = [&image, &manifest["config"], &manifest["layers"][0]].map(|blob| layout.file(blob));
    for file in files.iter().chain([&w.path("sample/index.json")]) {
        // The file outside is the right one, so following a link would succeed.
        w.host(&format!("mv {file} $OUTSIDE/real")).ok();
        for plant in [
            "ln -s $OUTSIDE/real $file",
            "ln -sr $OUTSIDE/real $file",
            "ln -s $(basename $file) $file",
            "mkfifo $file",
            "mkdir $file",
            "(cat $OUTSIDE/real; echo x) > $file",
            "tr a-y b-z < $OUTSIDE/real > $file",
        ] {
            w.host(&format!("file={file}; rm -rf $file; {plant}")).ok();
            in_scratch(w, "aio-image import sample app").refused(1, "cannot import");
            in_scratch(w, "tar -C sample -cf in.tar .; aio-image import in.tar app")
                .refused(1, "cannot import");
        }
        w.host(&format!("mv $OUTSIDE/real {file}")).ok();
    }
    assert_eq!(stored_files(w), "");
    in_scratch(w, "aio-image import sample app").ok();
    in_scratch(w, "sed -i s/1.0.0/2.0.0/ sample/oci-layout; aio-image import sample app")
        .refused(1, "version 2.0.0");
}

#[apply(both)]
fn an_export_is_read_by_skopeo_and_umoci(w: &World) {
    let (layout, image) = sample(w);
    let twice = layout.image("twice", json!({}), &["$SCRATCH/first.tar.gz"; 2]);
    in_scratch(w, "aio-image import sample app:v1; aio-image import sample app:twice").ok();
    in_scratch(
        w,
        &format!(
            "aio-image export app:v1 app.tar; aio-image export app:v1 - | cmp - app.tar
            aio-image export app:v1 /dev/stdout | cmp - app.tar
            {COPY} oci-archive:app.tar:v1 dir:one; {COPY} docker-archive:app.tar:app:v1 dir:two
            AIO_HOME=$SCRATCH/other aio-image import app.tar again"
        ),
    )
    .prints(digest(&image));
    in_scratch(
        w,
        "mkdir out; aio-image export app:twice - | tar -C out -xv | sort | uniq -d
        umoci unpack --rootless --image out:twice bundle >&2; cat bundle/rootfs/etc/first",
    )
    .prints("one");
    in_scratch(
        w,
        &format!("aio-image export {} app.tar; {COPY} oci-archive:app.tar dir:three", digest(&twice)),
    )
    .ok();

    w.terminal("aio-image export app:v1 -").finish().exits(1).shows("it is a terminal");
    w.keeps("$OUTSIDE", || {
        _ = w.host("aio-image export absent $OUTSIDE/canary").refused(1, "there is no image")
    });
    w.host("aio-image export app:v1 $OUTSIDE/no/such").refused(1, "no such file");
}

#[apply(user_only)]
fn names_are_listed_tagged_removed_and_pruned(w: &World) {
    let (_, image) = sample(w);
    w.host("aio-image list --json").prints("[]");
    in_scratch(w, "aio-image import sample b; aio-image tag b a:1; aio-image tag b c").ok();
    w.host("aio-image list | cut -d' ' -f1").prints("NAME\na:1\nb:latest\nc:latest");
    assert_eq!(
        w.host("aio-image inspect docker.io/library/b").json()["names"],
        json!(["a:1", "b:latest", "c:latest"])
    );
    w.host("aio-image remove b absent").refused(1, "there is no image absent");
    w.host(&format!("aio-image remove d@{}", digest(&image))).refused(1, "there is no image d@");
    w.host(&format!("aio-image remove c@{}; aio-image list", digest(&image)))
        .ok()
        .shows("b:")
        .never_mentions("c:");
    assert_eq!(w.host("aio-image remove b; aio-image prune --json").json()["layers"], 0);
    has_sample(w);
    w.host(&format!("aio-image remove {}; aio-image prune", digest(&image)))
        .ok()
        .shows("1 image, 2 layers and 4 blobs");
    assert_eq!(stored_files(w), "");
}
