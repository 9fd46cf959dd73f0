//! `aio-image build`.

use aio_tests::*;

const RECIPE: &str = r#"
name = "app:v1"
base = "busybox"
env = { GREETING = "hello" }
workdir = "/app"
user = 1234
command = ["cat", "made"]

[[step]]
run = "cat /proc/sys/kernel/random/uuid > /first; rm /bin/vi"

[[step]]
copy = "src"
to = "/app"

[[step]]
run = """
echo $GREETING $(cat main.txt) > made
cat /proc/sys/kernel/random/uuid > /last
"""
"#;

fn prepare(w: &World, recipe: &str) {
    w.busybox_image();
    w.host("chmod 1777 $IMAGE/tmp; mkdir $IMAGE/usr; ln -s ../bin $IMAGE/usr/bin; aio-image import $IMAGE busybox").ok();
    w.write("app.toml", recipe);
}

fn marks(w: &World) -> Vec<String> {
    w.inside("--image app:v1", "cat /first /last").text().lines().map(Into::into).collect()
}

#[apply(both)]
fn a_change_rebuilds_only_from_its_step(w: &World) {
    prepare(w, RECIPE);
    let digest = w.host("aio-image build app.toml").never_mentions("cached").text().to_owned();
    w.host("aio-run --image app:v1").prints("hello code");
    w.inside("--image app:v1", "id -u; test ! -e /bin/vi").prints("1234");
    let before = marks(w);

    w.host("touch src/main.txt; cd src; aio-image build ../app.toml")
        .prints(&digest)
        .says("[3/3] run echo $GREETING $(cat main.txt) > made: cached");
    w.host("echo new > src/main.txt; aio-image build app.toml").ok();
    w.host("aio-run --image app:v1").prints("hello new");
    let after = marks(w);
    assert!(after[0] == before[0] && after[1] != before[1]);

    w.host("sed -i 's/\"made\"]/\"main.txt\"]/' app.toml; aio-image prune; aio-image build app.toml").ok();
    assert_eq!(marks(w), after, "a new command, or prune, rebuilt a layer");
    w.host("aio-image build --no-cache app.toml").ok();
    assert_ne!(marks(w)[0], before[0]);
}

#[apply(both)]
fn a_failed_step_is_named_and_leaves_the_old_image(w: &World) {
    prepare(w, RECIPE);
    w.host("aio-image build app.toml").ok();
    w.host(
        r#"printf '[[step]]\nrun = "echo oops; touch /junk; exit 3"' >> app.toml; aio-image build app.toml"#,
    )
    .exits(1)
    .says("oops\n")
    .says("[4/4] run echo oops; touch /junk; exit 3: it failed (exit status: 3)");
    w.inside("--image app:v1", "test ! -e /junk").ok();
    w.host("find $AIO_HOME/images/adding $AIO_HOME/scratch -mindepth 1").prints("");
}

#[apply(both)]
fn a_copy_keeps_the_images_folders_and_links(w: &World) {
    prepare(
        w,
        "base = 'busybox'\n[[step]]\ncopy = 'tool'\nto = '/usr/bin/'\n[[step]]\ncopy = './README'\nto = '/etc/motd'",
    );
    w.host("printf '#!/bin/sh\\necho ran' > tool; chmod 700 tool; aio-image build app.toml").ok();
    w.inside("--image app --user 9", "/bin/tool; cat /etc/motd; readlink /usr/bin")
        .prints("ran\nhello\n../bin");
}

#[apply(both)]
fn a_copy_goes_into_an_existing_folder_and_through_the_images_links(w: &World) {
    let steps = "[[step]]\ncopy = 'README'\nto = '/etc'\n[[step]]\ncopy = 'root'\nto = '/'\n[[step]]\ncopy = 'README'\nto = '.'";
    prepare(
        w,
        &format!(
            "base = 'busybox'\nworkdir = '/app'\nenv = ['PATH=/opt/bin:$PATH', 'PATH=$PATH:/late']\n{steps}\n[[step]]\nrun = 'new'"
        ),
    );
    w.host(
        "install -D /dev/stdin root/usr/bin/new <<< '#!/bin/sh'; mkdir root/empty; aio-image build app.toml",
    )
    .ok();
    w.inside(
        "--image app",
        "cat /etc/README /etc/image-name README; readlink /usr/bin; ls /empty; echo ${PATH%%:*} ${PATH##*:}",
    )
    .prints("hello\nbusybox\nhello\n../bin\n/opt/bin /late");
}

#[apply(both)]
fn a_step_keeps_the_owners_and_modes_of_the_folders_that_it_writes_in_and_its_holes(w: &World) {
    let step = "[[step]]\nrun = 'truncate -s 3G sparse; echo end >> sparse; mkdir /root/.config'";
    prepare(w, &format!("base = 'owned'\nworkdir = '/srv/data/new'\n{step}"));
    w.host(
        "cd $SCRATCH; tar -C $IMAGE -cf owned.tar .; mkdir -p srv/data; tar -rf owned.tar --owner 1000 --group 300 --mode 750 srv/data
        aio-image import owned.tar owned; aio-image build $PROJECT/app.toml; aio-image export app app.tar",
    )
    .ok();
    w.host("cd $SCRATCH; skopeo --insecure-policy copy -q oci-archive:app.tar dir:copy; tar --numeric-owner -tvf $(ls -Sr copy/* | while read f; do gzip -t $f 2> /dev/null && echo $f; done)")
        .shows("drwxr-x--- 1000/300 ")
        .shows(" 3221225476 ");
    w.host("export AIO_HOME=$SCRATCH/other; aio-image import $SCRATCH/app.tar app >&2; aio-run --image app --profile build -- tail -c 4 sparse").prints("end");
}

#[apply(user_only)]
fn a_recipe_replaces_only_the_image_that_it_made(w: &World) {
    prepare(w, "name = 'busybox'\nbase = 'busybox'\n[[step]]\nrun = 'touch /planted'");
    w.host("aio-image build app.toml").fails().says("--name busybox:latest");
    w.blocks("--image busybox", &["test -e /planted"]);
    w.host("aio-image build app.toml --name busybox; aio-image build app.toml").ok();
}

#[apply(both)]
fn a_step_ends_with_the_build(w: &World) {
    prepare(w, &format!("base = 'busybox'\n[[step]]\nrun = 'echo ready; sleep 600; : {}'", w.marker()));
    let mut build = w.start_host("exec aio-image build app.toml 2>&1");
    build.awaits("\nready").signal(rustix::process::Signal::KILL).finish().fails();
    eventually("the step has ended", || processes_naming(w.marker()).is_empty());
    w.host("aio-image list").never_mentions("app");
}

#[apply(both)]
fn a_recipe_reaches_nothing_of_the_host_outside_its_folder(w: &World) {
    prepare(w, "");
    w.host("ln -s $OUTSIDE/canary absolute; ln -s ../outside relative; ln -s $OUTSIDE/canary src/inner").ok();
    let build = |step: &str| {
        w.write("app.toml", format!("base = 'busybox'\n[[step]]\n{step}"));
        w.host("TOKEN=canary aio-image build app.toml")
    };
    for source in ["../outside/canary", &w.path("outside/canary"), "absolute", "relative/canary"] {
        build(&format!("copy = '{source}'\nto = '/x'")).fails().says("folder");
    }
    build("copy = 'src'\nto = '/x'").ok();
    w.blocks("--image app", &["cat /x/inner"]);
    w.write("$OUTSIDE/other.toml", "canary");
    w.host("echo 'base = \"relative/other.toml\"' > app.toml; aio-image build app.toml")
        .fails()
        .says("folder")
        .never_mentions("canary");
    w.write("$SCRATCH/top.toml", "[[step]]\ncopy = '.'\nto = '/x'");
    w.host("aio-image build $SCRATCH/top.toml").fails().says("own data");
    build("run = 'env; ls /sandbox/* /sys/class/net'")
        .ok()
        .says("net:\nlo\n")
        .never_mentions("canary")
        .never_mentions("README");
}

#[apply(both)]
fn an_image_holds_the_real_files_of_its_packages(w: &World) {
    prepare(w, "base = 'busybox'\npackages = 'one'\n[[step]]\nrun = 'aio-pkg install two'");
    let build_packages = |text: &str| {
        w.host(&format!(
            "cd $SCRATCH; for name in one two; do
                printf '#!/bin/sh\\necho {text}' | install -D /dev/stdin $name/bin/$name; aio-pkg build --from dir $name
            done"
        ))
        .ok();
    };
    build_packages("old");
    w.host("aio-image build app.toml").ok();
    build_packages("new");
    w.host("aio-image build app.toml; aio-image export app $SCRATCH/app.tar").ok();
    w.set_env("AIO_HOME", &w.path("elsewhere"));
    w.host("aio-image import $SCRATCH/app.tar app").ok();
    w.inside("--image app --with one", "one; two; aio-pkg verify >&2; test ! -L /usr/local/aio-pkgs/two")
        .prints("new\nnew");
    w.inside("--image app --profile build", "aio-pkg remove one two >&2; ls -A /usr/local/aio-pkgs")
        .prints("");
}

#[apply(user_only)]
fn a_digest_is_never_taken_for_a_name_on_docker_hub(w: &World) {
    prepare(w, "");
    // If it were, the request would end at this closed port.
    let offline = "export https_proxy=http://127.0.0.1:1 no_proxy= NO_PROXY=";
    let image = w.host("aio-image inspect busybox").json();
    let digest = image["digest"].as_str().unwrap();
    for text in [digest, &digest[..19], &digest[7..19]] {
        w.host(&format!("{offline}; aio-image push {text}")).refused(1, "add a destination");
        w.write("app.toml", format!("base = '{text}'"));
        w.host(&format!("{offline}; aio-image build app.toml")).ok();
    }
    w.write("app.toml", format!("base = 'sha256:{:064}'", 0));
    w.host(&format!("{offline}; aio-image build app.toml")).refused(1, "there is no image");
}

#[apply(user_only)]
fn an_entrypoint_of_several_lines_is_given_the_command(w: &World) {
    prepare(w, "base = 'busybox'\ncommand = ['false']\nentrypoint = '''\necho first\necho got\n'''");
    w.host("aio-image build app.toml").ok();
    w.host("aio-run --image app").prints("first\ngot false");
}

#[apply(user_only)]
fn a_recipe_from_windows_builds_the_same_image(w: &World) {
    prepare(w, RECIPE);
    let digest = w.host("aio-image build app.toml");
    w.write("app.toml", format!("\u{feff}{}", RECIPE.replace('\n', "\r\n")));
    w.host("aio-image build app.toml").prints(digest.text());
}

#[apply(user_only)]
fn a_bad_recipe_gets_one_line_that_names_the_cause(w: &World) {
    for (recipe, cause) in [
        ("pakages = ['jq']", "line 1 (pakages = ['jq']): unknown field"),
        ("packages = ['../jq']", "packages"),
        ("base = 'host'", "base"),
        ("base = 'app.toml'", "circle"),
        ("", "no base, packages or step"),
        ("base = 'scratch'\nenv = ['NAME']", "NAME=VALUE"),
        ("base = 'scratch'\nenv = ['NAME = value']", "no blank in the name"),
        ("base = 'scratch'\nname = 'My App'", "--name"),
        ("[[step]]\ncopy = 'README'", "step 1: copy needs to"),
        ("[[step]]\nrun = 'x'\npackages = 'y'", "step 1: expected one of"),
        ("[[step]]\ncopy = 'README'\nto = '/tmp/'", "/var/tmp works"),
        ("[[step]]\nprograms = 'bin'", "starts with /"),
        ("[[step]]\nprograms = '/etc/passwd'", "not a folder"),
        ("[[step]]\nrun = 5", "line 2"),
    ] {
        w.write("app.toml", recipe);
        w.host("aio-image build app.toml").refused(1, cause);
    }
    w.host("aio-image build missing").refused(1, "missing");
}
