//! `aio-run --image REFERENCE`.

use aio_tests::*;
use serde_json::Value;

use crate::fixtures::{COPY, Layout, Registry};

/// Makes `$SCRATCH/layout`, whose image `app` has BusyBox, the account `app`, and these settings.
fn layout(w: &World, settings: Value) -> Layout<'_> {
    w.busybox_image();
    w.host(
        "cd $IMAGE; echo app:x:1234:4321::/home/app:/bin/sh >> etc/passwd; mkdir app; echo data > app/file
        tar --owner 0 --group 0 -cf $SCRATCH/busybox.tar .",
    )
    .ok();
    let layout = Layout::new(w, "layout");
    layout.image("app", settings, &["$SCRATCH/busybox.tar"]);
    layout
}

fn import(w: &World, settings: Value) {
    layout(w, settings);
    w.host("aio-image import $SCRATCH/layout app").ok();
}

#[apply(both)]
fn a_missing_image_is_pulled_once_and_only_the_command_writes_to_stdout(w: &World) {
    layout(w, json!({}));
    let registry = Registry::start(w);
    w.host(&format!("{COPY} oci:$SCRATCH/layout:app docker://$REGISTRY/app:v1")).ok();
    w.host("aio-run --dry-run --image $REGISTRY/app:v1").refused(125, "aio-image pull");
    w.inside("--image $REGISTRY/app:v1", "cat /app/file").prints("data").says("pulling");
    w.inside("--image $REGISTRY/app:v2", "echo ran")
        .exits(125)
        .says("its pull failed")
        .never_mentions("ran\n");
    drop(registry);
    w.inside("--image $REGISTRY/app:v1", "cat /app/file").prints("data").quietly();
}

#[apply(both)]
fn the_images_environment_entrypoint_command_user_and_folder_apply(w: &World) {
    let script = r#"echo "$(id -u):$(id -g) $HOME $PWD $GREETING $LANG $*""#;
    let env = ["GREETING=hello", "LANG=C.UTF-8", "PATH=/bin"];
    import(
        w,
        json!({"Env": env, "Entrypoint": ["sh", "-c", script, "sh"], "Cmd": ["a", "b"], "User": "app", "WorkingDir": "/app"}),
    );
    w.host("LANG=de_DE aio-run --image app").prints("1234:4321 /home/app /app hello C.UTF-8 a b");
    w.host("aio-run --image app --user 0 -w /sandbox/workspace -e GREETING=hi -- c")
        .prints("0:0 /root /sandbox/workspace hi C.UTF-8 c");
    w.host("aio-run --image app --entrypoint echo").prints("");
    w.inside(
        "--image app --entrypoint ''",
        "touch ~/x; aio-pkg --version >&2; echo y > /sandbox/workspace/new",
    )
    .ok();
    w.host("aio-run apply >&2; stat -c %u new").prints(&w.uid.to_string());
}

#[apply(both)]
fn without_a_user_or_a_folder_it_is_the_caller_in_the_project(w: &World) {
    import(w, json!({"WorkingDir": "/", "Env": null, "Cmd": null}));
    w.host("echo 'id -u; cat README' | aio-run --image app").prints(&format!("{}\nhello", w.uid));
}

#[apply(both)]
fn a_missing_folder_is_made_and_an_unknown_user_is_named(w: &World) {
    import(w, json!({"WorkingDir": "/srv/new", "User": "ghost"}));
    w.inside("--image app", "pwd").refused(125, "\"ghost\"");
    w.inside("--image app --user 5", "touch x; pwd").prints("/srv/new");
}

#[apply(both)]
fn a_server_finds_its_home_groups_port_and_folder_in_run(w: &World) {
    w.busybox_image();
    w.host(
        "cd $IMAGE; mkdir -p srv/www run/web; echo web:x:33:33::/srv/www:/bin/sh >> etc/passwd; echo keys:x:104:other,web >> etc/group
        aio-image import . web --user web",
    )
    .ok();
    let groups = if w.is_root() { "33 104" } else { "33" };
    w.inside(
        "--image web",
        "echo $HOME; id -G | sed 's/ 65534//'; touch /run/web/pid; httpd -p 127.0.0.1:80",
    )
    .prints(&format!("/srv/www\n{groups}"));
}

#[apply(user_only)]
fn a_working_directory_that_no_path_can_be_is_refused(w: &World) {
    layout(w, json!({"WorkingDir": "/a".repeat(2048)}));
    w.host("aio-image import $SCRATCH/layout app").fails().says("WorkingDir");
}

#[apply(both)]
fn metadata_chooses_no_host_path_and_no_policy(w: &World) {
    let layout = layout(w, json!({}));
    let labels = json!({"aio.net": "host", "aio.mount": w.path("outside")});
    let more = json!({"Labels": labels, "Volumes": {w.path("outside"): {}}, "ExposedPorts": {"80/tcp": {}}});
    layout.image("labelled", more, &["$SCRATCH/busybox.tar"]);
    layout.image("planter", json!({"WorkingDir": "/sandbox/workspace/planted"}), &["$SCRATCH/busybox.tar"]);
    w.host("for name in app labelled planter; do aio-image import $SCRATCH/layout $name; done").ok();
    w.host("aio-run --dry-run --image labelled").prints(w.host("aio-run --dry-run --image app").text());
    w.keeps("$PROJECT", || _ = w.inside("--image planter --workspace write", "true").exits(125));
}

#[apply(both)]
fn a_run_leaves_the_store_as_it_was_and_cannot_see_it(w: &World) {
    import(w, json!({}));
    w.keeps("$AIO_HOME/images", || {
        w.inside(
            "--image app --profile build",
            "echo x > /app/file; rm /bin/ls; mv /app /moved; chmod 0 /etc",
        )
        .ok();
        w.blocks("--image app -v $SCRATCH:/scratch", &["ls /scratch/state/images"]);
    });
}

#[apply(both)]
fn a_stored_image_comes_before_a_folder_of_its_name(w: &World) {
    import(w, json!({}));
    w.host("echo folder > $IMAGE/app/file; cp -a $IMAGE $SCRATCH/app; cd $SCRATCH").ok();
    let run = |image: &str| {
        w.host(&format!("cd $SCRATCH; aio-run --workspace none --image {image} -- cat /app/file"))
    };
    run("app").prints("data");
    run("./app").prints("folder");
    run("image").prints("folder");
    run("busybox.tar").refused(125, "aio-image import");
    run("app:-x").refused(125, "a tag");
    // A dry run pulls nothing.
    w.host("ln -s $IMAGE link; ln -s $IMAGE app:v2").ok();
    w.host("aio-run --dry-run --image link").refused(125, "--image ./link");
    w.host("aio-run --dry-run --image app:v2").refused(125, "aio-image pull");
    let short = w.host("aio-image list | awk '/^app/ {print $2}'");
    run(short.text()).prints("data");
    w.host(&format!("aio-image remove {}; aio-image list --json", short.text())).prints("[]");
}

#[apply(both)]
fn the_most_layers_and_repeated_ones_run_and_one_more_is_refused(w: &World) {
    let layout = layout(w, json!({}));
    w.host(
        "cd $SCRATCH; mkdir -p layers/many; cd layers
        for at in $(seq 400); do echo $at > many/$at; tar -cf $at.tar --no-recursion many many/$at; done",
    )
    .ok();
    let plain = |hex: &str| json!({"mediaType": "application/vnd.oci.image.layer.v1.tar", "digest": format!("sha256:{hex}"), "size": 10240});
    let store = "cd $SCRATCH/layers; sha256sum $(seq -f %g.tar 400) | while read hex name; do cp $name ../layout/blobs/sha256/$hex; echo $hex; done";
    let small: Vec<_> = w.host(store).text().lines().map(plain).collect();
    let base =
        layout.read(&layout.manifest(crate::fixtures::architecture(), json!({}), &["$SCRATCH/busybox.tar"]));
    for (name, more) in [
        ("most", small[..399].to_vec()),
        ("repeated", [0, 1, 0].map(|at| small[at].clone()).into()),
        ("over", small),
    ] {
        let (mut manifest, mut config) = (base.clone(), layout.read(&base["config"]));
        config["rootfs"]["diff_ids"]
            .as_array_mut()
            .unwrap()
            .extend(more.iter().map(|layer| layer["digest"].clone()));
        manifest["layers"].as_array_mut().unwrap().extend(more);
        manifest["config"] = layout.document("application/vnd.oci.image.config.v1+json", &config);
        layout.tag(name, layout.document(crate::fixtures::MANIFEST, &manifest));
    }
    for (name, count) in [("most", "399"), ("repeated", "2")] {
        w.host(&format!("ulimit -Sn 1024; aio-image import $SCRATCH/layout {name} >&2; aio-run --image {name} -- sh -c 'cat /many/* | wc -l'"))
            .prints(count);
    }
    w.host("aio-image import $SCRATCH/layout over").fails().says("limit of 400");
}

#[apply(both)]
fn prune_spares_an_image_that_runs_or_is_held(w: &World) {
    import(w, json!({}));
    let prune = || w.host("aio-image prune --json").json()["layers"].clone();
    let mut running = w.start("--image app", "echo ready; read _; cat /app/file");
    running.awaits("ready");
    w.host("aio-image remove app").ok();
    assert_eq!(prune(), 0);
    running.send("\n").finish().prints("ready\ndata");
    w.host("ln $AIO_HOME/images/records/* $AIO_HOME/held").ok();
    assert_eq!(prune(), 0);
    w.host("rm $AIO_HOME/held").ok();
    assert_eq!(prune(), 1);
    w.host("find $AIO_HOME/images -mindepth 2").prints("");
}

#[apply(both)]
fn a_saved_layer_holds_the_commands_changes_and_nothing_generated(w: &World) {
    import(w, json!({}));
    let flags = "--image app --profile build --save-layer $SCRATCH/layer.tar";
    w.inside(
        flags,
        "rm /bin/ls; rm -r /app; mkdir /app; echo x > /app/new; chmod 0 /app/new; touch /tmp/x here; echo x >> /etc/hosts",
    )
    .ok();
    w.host("tar -tf $SCRATCH/layer.tar").prints("app/\napp/.wh..wh..opq\napp/new\nbin/\nbin/.wh.ls\netc/");
    w.inside(flags, "touch /new; false").exits(1);
    w.host("test ! -s $SCRATCH/layer.tar; ls $AIO_HOME/scratch").prints("");
    w.inside("--profile build --save-layer $SCRATCH/layer.tar", "true").refused(125, "--image");
}
