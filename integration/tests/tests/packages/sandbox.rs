//! What `aio-run` does for packages: `aio-pkg` on the PATH, the repository, `--with` and `--fetch-packages`.

use aio_tests::*;

use crate::fixtures::packages;

const IMAGES: [&str; 3] = ["host", "$IMAGE", "stored"];

fn prepare(w: &World) {
    packages(w, &["lib 1", "app 1 lib", "app 2 lib"]);
    w.busybox_image();
    w.host("aio-image import $IMAGE stored").ok();
}

#[apply(both)]
fn any_user_installs_in_any_image_with_no_capability(w: &World) {
    prepare(w);
    for image in IMAGES {
        for user in ["", "--user 4321"] {
            w.inside(&format!("--image {image} {user}"), "aio-pkg install app >&2; app; /usr/bin/lib")
                .prints("app 2\nlib 1");
        }
        w.blocks(&format!("--image {image}"), &["app"]);
    }
}

#[apply(both)]
fn every_command_works_under_the_filter_of_a_writable_share(w: &World) {
    prepare(w);
    let script = "{ aio-pkg install app=1; aio-pkg install --copy app=1; aio-pkg upgrade app=2; aio-pkg verify; aio-pkg info app
        aio-pkg search; aio-pkg repo list; } >&2; app; aio-pkg remove app >&2; ls -A /usr/local/aio-pkgs";
    for image in IMAGES {
        w.inside(&format!("--image {image} --workspace write"), script).prints("app 2");
    }
}

#[apply(both)]
fn aio_pkg_is_found_whatever_the_path_and_the_images_links(w: &World) {
    prepare(w);
    let script = "aio-pkg install app >&2; app";
    w.host(&format!("run=$(command -v aio-run); PATH=/bin $run -- sh -ec '{script}'")).prints("app 2");
    w.inside("--tmpfs /usr/local/bin", "aio-pkg --version").ok();
    w.keeps("$OUTSIDE", || {
        w.inside("-v $OUTSIDE:/usr/local:rw", "aio-pkg --version").ok();
        for links in ["ln -s . usr", "mkdir usr; ln -s ../bin usr/bin; ln -s $OUTSIDE/local usr/local"] {
            w.host(&format!("cd $IMAGE; rm -rf usr; {links}")).ok();
            w.inside("--image $IMAGE", &format!("{script}; test -x /usr/bin/ls")).prints("app 2");
        }
    });
    w.host("umask 077; cp $SCRATCH/bin/aio-pkg ~/own; mv ~/own $SCRATCH/bin/aio-pkg; AIO_HOME=$SCRATCH/new aio-run -- /usr/local/bin/aio-pkg search").ok();
}

#[apply(both)]
fn the_repository_and_the_program_are_read_only_and_follow_the_host(w: &World) {
    prepare(w);
    w.keeps("$AIO_HOME/packages/repository", || {
        let attempts = [
            "touch /sandbox/packages/new",
            "chmod 777 /sandbox/packages",
            "chmod 777 /sandbox/bin/aio-pkg",
            "ls /sandbox/packages/../lease",
        ];
        w.blocks("--profile build", &attempts);
    });
    w.set_env("AIO_HOME", &w.path("empty"));
    let mut running =
        w.start("", "aio-pkg install late || echo missing; read _; aio-pkg install late >&2; late");
    running.awaits("missing");
    w.host("make-package late 1").ok();
    running.send("\n").finish().prints("missing\nlate 1").says("aio-pkg build late");
}

#[apply(both)]
fn with_has_a_package_ready_on_a_read_only_root_too(w: &World) {
    prepare(w);
    for image in IMAGES {
        let flags = format!("--image {image} --read-only --with app=1");
        w.inside(&flags, "aio-pkg verify >&2; /usr/bin/lib; ! touch /usr/local/bin/new").prints("lib 1");
        w.host(&format!("aio-run {flags} -- app")).prints("app 1").quietly();
        w.inside(&format!("--image {image} --with app"), "aio-pkg remove app >&2; ls -A /usr/local/aio-pkgs")
            .prints("");
    }
    w.host("echo 'with = [\"app\"]' > aio.toml; aio-run -- app").prints("app 2").quietly();
}

#[apply(both)]
fn with_leaves_the_images_programs_alone(w: &World) {
    prepare(w);
    w.host(
        "make-package env 1; printf '#!/bin/sh\\necho own' | install -D /dev/stdin $IMAGE/usr/local/bin/app",
    )
    .ok();
    w.inside("--with env", "/usr/bin/env echo real; /usr/local/bin/env").prints("real\nenv 1");
    w.inside("--image $IMAGE --with app", "app; /usr/bin/app")
        .prints("own\napp 2")
        .says("/usr/local/bin/app is taken");
}

#[apply(both)]
fn with_keeps_to_the_images_packages_and_pins(w: &World) {
    packages(w, &["lib 1", "lib 2", "app 1 lib", "new 1 lib>=2"]);
    w.busybox_image();
    w.host("aio-pkg install --root $IMAGE lib=1; aio-image import $IMAGE stored").ok();
    for image in ["$IMAGE", "stored"] {
        w.inside(&format!("--image {image} --with app"), "app; lib").prints("app 1\nlib 1");
        w.inside(&format!("--image {image} --with new"), "new").refused(125, "pinned to lib=1");
        w.inside(&format!("--image {image} --with new --with lib=2"), "lib").prints("lib 2");
    }
}

#[apply(both)]
fn a_saved_layer_takes_each_package_once_and_nothing_else_of_the_repository(w: &World) {
    prepare(w);
    let script = "aio-pkg install lib; cd /usr/local/aio-pkgs; cp -d lib twin; ln -s /sandbox/packages all";
    w.inside("--image stored --profile build --save-layer $SCRATCH/layer.tar", script).ok();
    w.host("tar -tf $SCRATCH/layer.tar | grep -e json").prints("usr/local/aio-pkgs/lib/aio-pkg.json");
}

#[apply(both)]
fn with_names_what_is_missing_and_runs_nothing(w: &World) {
    prepare(w);
    for (flags, cause) in [
        ("--with nothing", "aio-pkg build nothing"),
        ("--with ../app", "--with"),
        ("--with app=1 --with app=2", "app"),
    ] {
        w.inside(flags, "echo ran").refused(125, cause);
    }
}

#[apply(both)]
fn a_project_cannot_open_the_door_by_itself(w: &World) {
    w.write("aio.toml", "fetch-packages = true");
    w.blocks("", &["test -e /sandbox/packages.sock"]);
    w.inside("--fetch-packages", "test -S /sandbox/packages.sock").ok();
    w.host("ls $AIO_HOME/doors").prints("");
}

#[apply(both)]
fn the_doors_server_dies_with_the_sandbox(w: &World) {
    let server = w.path("bin/aio-pkg");
    let mut running = w.start("--fetch-packages", "echo ready; read _");
    running.awaits("ready");
    assert_eq!(processes_naming(&server).len(), 1);
    running.signal(rustix::process::Signal::KILL).finish().fails();
    eventually("the server has ended", || processes_naming(&server).is_empty());
    w.host("aio-run --fetch-packages -- true; ls $AIO_HOME/doors").prints("");
}

#[apply(both)]
fn fetching_builds_from_the_distribution_and_never_from_the_hosts_own_files(w: &World) {
    if w.host("command -v apt-get").code != 0 {
        return skip("it fetches from apt");
    }
    crate::catalogue::shelf::builder(w);
    w.busybox_image();
    w.host("printf '#!/bin/sh\\necho private' | install -D /dev/stdin ~/.local/bin/hello").ok();
    let flags = "--image $IMAGE --fetch-packages";
    w.inside(flags, "aio-pkg install hello >&2; hello").prints("Hello, world!");
    w.inside(&format!("{flags} --read-only --with tree"), "tree --version").ok();
    // The user's own package wins from then on, whatever its version.
    packages(w, &["hello 0"]);
    w.inside(flags, "aio-pkg install 'hello>0' || aio-pkg install hello >&2; hello").prints("hello 0");
}
