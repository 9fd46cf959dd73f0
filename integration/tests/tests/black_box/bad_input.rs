//! Wrong input gets one line that names it, and unusual input just works.

use aio_tests::*;

#[apply(both)]
fn a_wrong_flag_or_value_is_named(w: &World) {
    for (flags, named) in [
        ("--no-such-flag", "--no-such-flag"),
        ("--memory lots", "lots"),
        ("--memory 0", "--memory"),
        ("--memory=-1G", "-1G"),
        ("--memory 99999999999T", "99999999999T"),
        ("--cpus 0", "--cpus"),
        ("--cpus nan", "nan"),
        ("--pids 0", "--pids"),
        ("--timeout soon", "soon"),
        ("--workspace maybe", "maybe"),
        ("--net wifi", "wifi"),
        ("--cap-add FLY", "FLY"),
        ("-e =x", "=x"),
        ("--tmpfs relative", "relative"),
        ("--tmpfs /x:big", "big"),
        ("-v $OUTSIDE:/out:rx", "rx"),
        ("-v $OUTSIDE:/a/../..", "/a/../.."),
        ("-v $OUTSIDE:/", "outside"),
        ("-v README:/usr", "/usr"),
        ("-v missing", "missing"),
        ("--image ./missing", "missing"),
        ("--image README", "README"),
        ("--image ''", "--image"),
        ("--profile missing", "missing"),
        ("--profile missing.toml", "missing.toml"),
        ("--seccomp missing.json", "missing.json"),
        ("--seccomp README", "README"),
        ("--device README", "README"),
        ("--device missing", "missing"),
        ("--report missing/report", "missing/report"),
    ] {
        w.inside(flags, "echo ran").refused(125, named);
    }
    w.host("aio-run --memory").refused(125, "--memory");
    w.host("aio-run discard no-such-name").refused(125, "no-such-name");
    w.host("aio-run trust").refused(125, "aio.toml");
}

#[apply(both)]
fn a_wrong_profile_is_named_with_its_key(w: &World) {
    for (text, named) in [
        (&b"memroy = '1G'"[..], "memroy"),
        (b"memory = 'lots'", "lots"),
        (b"read-only = 'yes'", "read-only"),
        (b"[host]\ntypo = 1", "typo"),
        (b"extends = 'nothing'", "nothing"),
        (b"\nnet = ", "line 2"),
        (b"\xff\xfen\0", "UTF-8"),
    ] {
        w.write("../own.toml", text);
        w.inside("--profile ../own.toml", "echo ran").refused(125, named).says("own.toml");
    }
}

#[apply(both)]
fn a_program_that_cannot_run_gives_126_or_127(w: &World) {
    w.host("echo '#!/no/interpreter' > orphan; printf '\\0\\1' > garbage; chmod +x orphan garbage").ok();
    for (program, code) in [
        ("no-such-program", 127),
        ("./missing", 127),
        ("./README", 126),
        ("./src", 126),
        ("./orphan", 126),
        ("./garbage", 126),
    ] {
        w.host(&format!("aio-run -- {program}")).refused(code, program);
    }
    w.host("aio-run -- ''").refused(127, "not found");
}

#[apply(both)]
fn a_broken_place_to_start_from_is_named(w: &World) {
    w.host("mkdir gone; cd gone; rmdir ../gone; aio-run -- echo ran").refused(125, "current directory");
    w.host("AIO_HOME=$OUTSIDE/canary aio-run -- echo ran").refused(125, "canary");
}

#[apply(both)]
fn an_empty_environment_or_a_missing_home_works(w: &World) {
    // Without HOME, root would get the machine's real one.
    let bare = "env -i HOME=$SCRATCH/missing AIO_HOME=$AIO_HOME $SCRATCH/bin/aio-run";
    w.host(&format!("{bare} -- sh -ec 'touch ~/x; cat README'")).prints("hello");
}

#[apply(both)]
fn sizes_mean_the_same_however_they_are_typed(w: &World) {
    for size in ["512m", "512M", "512MB", "512mb", "512MiB", "0.5G", "524288k", "536870912"] {
        w.inside(&format!("--tmpfs /work:{size}"), "grep ' /work ' /proc/mounts").ok().shows("size=524288k");
        w.inside(&format!("--dry-run --memory {size}"), "true").ok().shows("536870912");
    }
}

/// As bash words.
const ODD_NAMES: [&str; 7] =
    ["'a b'", "a,upperdir=b", "a:b::c", "größe-日本", r"$'bad\xff\xfe'", r#"'back\slash"'"#, r"$'new\nline'"];

#[apply(both)]
fn odd_names_work_as_project_paths(w: &World) {
    for name in ODD_NAMES {
        let script = format!(
            r#"cp -a . ../{name}; cd ../{name}; export AIO_HOME="$PWD-state"
            test "$(aio-run -- pwd)" = "$PWD"
            aio-run --report ../report -- sh -c 'echo y > new'
            aio-run --dry-run -- true > /dev/null
            aio-run --workspace read -- cat new
            aio-run diff --stat | grep -c new
            aio-run discard
            aio-run --workspace write -- git commit -qm second --allow-empty
            aio-run --workspace none -v "$PWD:/in" -v "$PWD:rw" -- cat /in/README "$PWD/README""#
        );
        w.host(&script).prints("y\n1\nhello\nhello");
    }
}

#[apply(both)]
fn odd_names_work_as_the_home_and_the_image(w: &World) {
    w.busybox_image();
    for name in ODD_NAMES {
        let script = format!(
            r#"mv $IMAGE ../{name}; export HOME=$SCRATCH/{name}; mkdir -p ~/.local/bin
            aio-run --image ~ -- cat /etc/image-name
            aio-run -- sh -ec 'touch ~/.local/bin/x; whoami > /dev/null'
            mv ~ $IMAGE"#
        );
        w.host(&script).prints("busybox");
    }
}

#[apply(both)]
fn odd_names_work_inside_the_project(w: &World) {
    for name in ODD_NAMES {
        let script = format!(
            r#"mkdir {name}; echo old > {name}/{name}; touch {name}/.envrc; cd {name}
            aio-run --report $SCRATCH/report -- sh -c 'echo new >> "$0"' {name}
            aio-run -- cat {name}
            aio-run diff --stat | grep -c . > /dev/null
            aio-run discard --path {name} > /dev/null
            aio-run diff --stat
            aio-run --workspace write -- sh -c 'test ! -w .envrc && cat "$0"' {name}"#
        );
        w.host(&script).prints("old\nnew\nold");
        assert_eq!(w.host("cat ../report").json()["changed_files"].as_array().unwrap().len(), 1);
    }
}
