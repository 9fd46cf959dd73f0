//! Installing, upgrading, verifying and removing inside a sandbox.

use aio_tests::{World, apply, both, both_with_admin};

use crate::fixtures::{STATE, installed, packages};

const IMAGES: [&str; 2] = ["--image host", "--image $IMAGE"];

#[apply(both)]
fn a_package_installs_runs_and_leaves_nothing_when_removed(w: &World) {
    packages(w, &["app 1 lib", "lib 2"]);
    w.busybox_image();
    for image in IMAGES {
        for (how, kind) in [("", "-L"), ("--copy", "! -L")] {
            let script = format!(
                "{STATE} state > /tmp/before
                aio-pkg install {how} app=1; test {kind} /usr/local/aio-pkgs/app
                app; /usr/local/bin/lib; /usr/bin/lib
                aio-pkg install app=1; aio-pkg verify; aio-pkg remove app
                state | cmp - /tmp/before"
            );
            w.inside(image, &script).quietly().prints(
                "installed app 1\ninstalled lib 2\napp 1\nlib 2\nlib 2\napp 1 is already installed\n\
                 app 1: intact\nlib 2: intact\nremoved app 1\nremoved lib 2",
            );
        }
    }
}

#[apply(both)]
fn a_file_installs_with_its_dependencies_from_the_repository(w: &World) {
    packages(w, &["app 1 lib", "lib 2"]);
    w.host("cp $(archive-of app) app.tar.zst; aio-pkg drop app").ok();
    w.inside("", "aio-pkg install app.tar.zst >&2; app; lib").prints("app 1\nlib 2");
}

#[apply(both)]
fn the_images_own_files_are_never_overwritten(w: &World) {
    packages(w, &["hello 1", "mine 1"]);
    w.busybox_image();
    w.host(
        r"cd $IMAGE; mkdir -p usr/local/{bin,aio-pkgs/mine} usr/bin; echo precious > usr/local/aio-pkgs/mine/file
        printf '#!/bin/sh\necho original\n' | install /dev/stdin usr/local/bin/hello; ln -s nowhere usr/bin/hello",
    )
    .ok();
    let look = "hello; readlink /usr/bin/hello";
    w.inside(
        "--image $IMAGE",
        &format!("aio-pkg install hello >&2; {look}; aio-pkg remove hello >&2; {look}"),
    )
    .prints("original\nnowhere\noriginal\nnowhere")
    .says("/usr/local/bin/hello is taken and stays; the package's is /usr/local/aio-pkgs/hello/bin/hello");
    w.inside("--image $IMAGE", "aio-pkg install mine || cat /usr/local/aio-pkgs/mine/file")
        .prints("precious")
        .says("/usr/local/aio-pkgs/mine is in the way");
}

#[apply(both)]
fn a_program_name_passes_to_the_other_package_that_has_it(w: &World) {
    for name in ["one", "two"] {
        w.write(&format!("$SCRATCH/src/{name}-1/bin/shared"), format!("#!/bin/sh\necho from {name}\n"));
    }
    packages(w, &["one 1", "two 1", "one 2"]);
    w.inside("", "aio-pkg install two one=1 >&2; shared; aio-pkg remove two >&2; shared")
        .prints("from two\nfrom one");
    w.inside("", "aio-pkg install one=1 >&2; aio-pkg upgrade one=2; ls /usr/local/bin/ /usr/bin/ | grep -x 'shared\\|one'")
        .prints("upgraded one 1 to 2\none\none");
}

#[apply(both)]
fn a_missing_package_gets_the_host_command(w: &World) {
    packages(w, &["hello 1", "app 1 gone>=2"]);
    w.inside("", "aio-pkg install helo")
        .refused(1, "there is no package helo (did you mean hello?)")
        .says("run \"aio-pkg build helo\" on the host")
        .says("--fetch-packages");
    w.inside("", "aio-pkg install hello app || aio-pkg list").prints("").says("aio-pkg build 'gone>=2'");
}

#[apply(both)]
fn a_read_only_root_points_to_with(w: &World) {
    packages(w, &["hello 1"]);
    w.busybox_image();
    for image in IMAGES {
        w.inside(&format!("{image} --read-only"), "aio-pkg list; aio-pkg install hello")
            .refused(1, "aio-run --with");
    }
}

#[apply(both)]
fn pins_hold_through_upgrades_until_they_are_moved_or_lifted(w: &World) {
    packages(w, &["jq 1.6-1", "jq 1.6-2", "jq 1.60", "jq 2"]);
    let script = "aio-pkg install jq=1.6-1; aio-pkg upgrade; aio-pkg upgrade jq=1.6; aio-pkg upgrade jq; jq
        aio-pkg install jq; aio-pkg upgrade; aio-pkg upgrade; aio-pkg install 'jq<2'";
    w.inside("", script).prints(
        "installed jq 1.6-1\njq 1.6-1 stays: 2 is available, but it is pinned to jq=1.6-1\n\
         upgraded jq 1.6-1 to 1.6-2\njq 1.6-2 stays: 2 is available, but it is pinned to jq=1.6\njq 1.6-2\n\
         jq 1.6-2 is already installed\nupgraded jq 1.6-2 to 2\njq 2 is up to date\ndowngraded jq 2 to 1.60",
    );
}

#[apply(both)]
fn a_conflict_is_explained_and_changes_nothing(w: &World) {
    packages(w, &["app 2 lib>=2", "old 1 lib<2", "lib 1", "lib 2"]);
    w.host("aio-pkg install --root $ROOT old").ok();
    w.keeps("$ROOT", || {
        w.host("aio-pkg install --root $ROOT app")
            .refused(1, "conflict over lib: app 2 needs lib>=2, old 1 needs lib<2")
            .says("(available: 2, 1)");
    });
    w.host("make-package app 1 lib; aio-pkg install --root $ROOT app").prints("installed app 1");
    w.host("aio-pkg upgrade --root $ROOT app").ok().shows("2 is available, but dependencies rule it out");
    w.host("aio-pkg remove --root $ROOT old; aio-pkg upgrade --root $ROOT app").ok();
    assert_eq!(installed(w), "app 2, lib 2");
}

#[apply(both)]
fn a_dependency_stays_for_as_long_as_it_is_needed_or_wanted(w: &World) {
    packages(w, &["app 1 lib", "tool 1 lib", "lib 1 ring", "ring 1 lib"]);
    let run = |command: &str| w.host(&format!("aio-pkg {command} --root $ROOT"));
    run("install app tool").ok();
    run("remove lib").refused(1, "cannot remove lib: it is needed by app, tool");
    run("remove app=2").refused(1, "the installed version is 1");
    run("remove app").prints("removed app 1");
    run("list").ok().shows("copy, as a dependency");
    w.host("make-package tool 2").ok();
    run("upgrade").prints("upgraded tool 1 to 2\nremoved lib 1\nremoved ring 1");
    run("install app").ok();
    run("install ring").ok();
    run("remove app tool").ok();
    assert_eq!(installed(w), "lib 1, ring 1");
}

#[apply(both)]
fn a_package_that_came_with_the_image_is_upgraded_and_removed(w: &World) {
    w.write("$SCRATCH/src/app-1/share/old/file", "");
    packages(w, &["app 1 lib", "lib 1"]);
    w.busybox_image();
    w.host("aio-pkg install --root $IMAGE app; make-package app 2 lib").ok();
    w.inside("--image $IMAGE", "app; aio-pkg upgrade app; app; aio-pkg verify")
        .prints("app 1\nupgraded app 1 to 2\napp 2\napp 2: intact\nlib 1: intact");
    w.inside(
        "--image $IMAGE",
        "aio-pkg remove app >&2; find /usr/local/*/ /usr/bin -mindepth 1 ! -name aio-pkg",
    )
    .prints("");
}

#[apply(both)]
fn a_sandbox_sees_what_the_host_builds_while_it_runs(w: &World) {
    packages(w, &["hello 1"]);
    let mut job = w.start("", "aio-pkg install hello; echo ready; read _; aio-pkg upgrade; hello");
    job.awaits("ready");
    w.host("echo again > $SCRATCH/src/hello-1/share/data; make-package hello 1").ok();
    job.send("\n").finish().ok().shows("reinstalled hello 1\nhello 1 again");
}

#[apply(both)]
fn verify_names_every_kind_of_change_and_reinstall_repairs_them(w: &World) {
    w.host("mkdir -p $SCRATCH/src/hello-1; cd $SCRATCH/src/hello-1; for f in a b c d e; do echo 1 > $f; done; ln -s a link")
        .ok();
    packages(w, &["hello 1", "fine 1"]);
    let script = "aio-pkg install --copy hello fine >&2; cd /usr/local/aio-pkgs/hello
        echo 2 > a; rm b e; chmod +x c; chmod 666 d; mkdir e; ln -sfn c link; touch \"$(printf 'new\\033')\"
        rm /usr/local/bin/hello /usr/bin/hello; cd /
        aio-pkg verify || echo status $?
        aio-pkg install --reinstall hello; aio-pkg verify hello";
    let problems = [
        "a is altered",
        "b is missing",
        "c has another mode",
        "d has another mode",
        "e is another type of file",
        "link links to another place",
        r"new\x1b is extra",
        "bin/hello has no link in /usr/local/bin or /usr/bin",
    ];
    let problems = problems.map(|problem| format!("hello 1: {problem}\n")).concat();
    w.inside("", script)
        .prints(&format!("fine 1: intact\n{problems}status 1\nreinstalled hello 1\nhello 1: intact"));
}

#[apply(both)]
fn a_link_to_a_copy_that_is_gone_is_reported_and_repaired(w: &World) {
    packages(w, &["hello 1"]);
    let script = format!(
        "ln -s /sandbox/packages/unpacked/{} /usr/local/aio-pkgs/hello
        aio-pkg list; aio-pkg verify || aio-pkg install hello; hello",
        "0".repeat(64)
    );
    w.inside("", &script).ok().shows("damaged").shows("installed hello 1\nhello 1\n");
}

#[apply(both_with_admin)]
fn a_repository_on_a_noexec_mount_installs_real_files(w: &World) {
    w.admin("mkdir -p $AIO_HOME/packages; mount -t tmpfs -o noexec state $AIO_HOME/packages; chown -R $OWNER $AIO_HOME");
    packages(w, &["hello 1"]);
    w.inside("", "aio-pkg install hello >&2; hello; test ! -L /usr/local/aio-pkgs/hello").prints("hello 1");
}
