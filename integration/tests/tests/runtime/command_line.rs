//! Global flags, logs, spec, features, and the commands that are refused.

use aio_tests::*;
use serde_json::Value;

fn last_entry(b: &Bundle) -> Value {
    b.host("tail -n 1 $SCRATCH/log").json()
}

#[apply(user_only)]
fn the_version_names_the_specification(b: &Bundle) {
    for flag in ["--version", "-v"] {
        b.runtime(flag).ok().shows(" version ").shows("\nspec: 1.3.0\n");
    }
}

#[apply(user_only)]
fn help_lists_the_commands_and_their_flags(b: &Bundle) {
    let help = b.runtime("--help");
    for command in
        "create start run exec kill delete state list ps pause resume update events spec features".split(' ')
    {
        help.ok().shows(&format!("  {command} "));
    }
    b.runtime("create -h").ok().shows("--console-socket");
    b.runtime("help exec").ok().shows("--additional-gids");
}

#[apply(user_only)]
fn a_wrong_command_line_fails_and_names_the_word(b: &Bundle) {
    b.runtime("nosuch").fails().says("nosuch");
    b.runtime("run --nosuch $ID").exits(1).says("nosuch");
    b.runtime("--log-format nosuch list").exits(1).says("nosuch");
    b.runtime("--rootless nosuch run $ID").exits(1).says("nosuch");
    for arguments in ["create", "run", "start", "state", "kill", "delete", "state a b"] {
        b.runtime(arguments).exits(1);
    }
}

#[apply(both)]
fn flags_may_follow_the_id_or_use_an_equals_sign(b: &Bundle) {
    b.detached("create $ID --bundle=$PROJECT --pid-file $SCRATCH/pid").ok();
    b.host("cat $SCRATCH/pid").prints(&b.pid().to_string());
    b.host("aio-runtime --root=$ROOT start $ID; $RT delete $ID --force").ok();
    b.is_clean();
}

#[apply(both)]
fn a_switch_takes_true_or_false(b: &Bundle) {
    b.script("echo ran")
        .runtime("--systemd-cgroup=false --debug=false run --detach=false --keep=true $ID")
        .prints("ran");
    assert_eq!(b.state()["status"], "stopped");
}

#[apply(both)]
fn rootless_takes_its_three_values(b: &Bundle) {
    let own = if b.is_root() { "false" } else { "true" };
    for value in ["auto", own] {
        b.script("echo ran").runtime(&format!("--rootless {value} run $ID")).prints("ran");
    }
}

#[apply(both)]
fn an_error_reaches_the_json_log_and_standard_error(b: &Bundle) {
    b.set("/process/args", json!(["absent"]));
    b.detached("--log $SCRATCH/log --log-format json create $ID").exits(1).says("executable file not found");
    let entry = last_entry(b);
    assert_eq!(entry["level"], "error");
    assert!(entry["msg"].as_str().unwrap().contains("executable file not found"), "{entry}");
    b.host(&format!("date -d {}", entry["time"])).ok();
}

#[apply(user_only)]
fn the_text_log_is_appended_to(b: &Bundle) {
    b.host("echo earlier > $SCRATCH/log; $RT --log $SCRATCH/log state $ID").exits(1);
    b.host("cat $SCRATCH/log").shows("earlier\ntime=").shows(" level=error msg=").shows("does not exist");
}

#[apply(both)]
fn only_debug_makes_a_good_run_log(b: &Bundle) {
    b.script("true").host("$RT --log $SCRATCH/log run $ID; cat $SCRATCH/log").prints("").quietly();
    b.runtime("--debug --log $SCRATCH/log --log-format json run $ID").prints("").quietly();
    assert_eq!(last_entry(b)["level"], "debug");
}

#[apply(both)]
fn spec_writes_a_configuration_that_runs(b: &Bundle) {
    let flag = if b.is_root() { "" } else { "--rootless" };
    let cgroup = b.config()["linux"]["cgroupsPath"].clone();
    let mut spec = b.host(&format!("rm config.json; $RT spec {flag}; cat config.json")).json();
    assert_eq!(spec["process"]["args"], json!(["sh"]));
    assert_eq!(spec["process"]["terminal"], true);
    assert_eq!(spec["root"], json!({"path": "rootfs", "readonly": true}));
    assert_eq!(
        spec["linux"]["uidMappings"][0]["hostID"],
        if b.is_root() { json!(null) } else { json!(b.uid) }
    );
    spec["process"]["terminal"] = json!(false);
    spec["linux"]["cgroupsPath"] = cgroup;
    b.edit(|config| *config = spec).run("id -u; ! touch /new; wc -c < /proc/timer_list").prints("0\n0");
}

#[apply(user_only)]
fn spec_never_overwrites(b: &Bundle) {
    b.keeps("$PROJECT", || {
        b.runtime("spec").rejected("config.json");
    });
    b.host("mkdir new; $RT spec --bundle new; test -s new/config.json").ok();
}

#[apply(user_only)]
fn features_has_the_shape_that_engines_read(b: &Bundle) {
    let features = b.runtime("features").json();
    assert_eq!(features["ociVersionMin"], "1.0.0");
    assert_eq!(features["ociVersionMax"], "1.3.0");
    for (list, item) in [
        ("/hooks", "startContainer"),
        ("/mountOptions", "rro"),
        ("/mountOptions", "tmpcopyup"),
        ("/linux/namespaces", "time"),
        ("/linux/capabilities", "CAP_BPF"),
        ("/linux/seccomp/actions", "SCMP_ACT_NOTIFY"),
        ("/linux/seccomp/operators", "SCMP_CMP_MASKED_EQ"),
        ("/linux/memoryPolicy/modes", "MPOL_BIND"),
    ] {
        assert!(
            features.pointer(list).unwrap().as_array().unwrap().contains(&json!(item)),
            "{list} lacks {item}"
        );
    }
    for switch in
        ["cgroup/v1", "cgroup/v2", "cgroup/systemd", "mountExtensions/idmap/enabled", "netDevices/enabled"]
    {
        assert_eq!(features["linux"].pointer(&format!("/{switch}")), Some(&json!(true)), "{switch}");
    }
}

#[apply(root_only)]
fn every_mount_option_in_features_is_taken(b: &Bundle) {
    let features = b.runtime("features").json();
    for option in features["mountOptions"].as_array().unwrap().iter().map(|option| option.as_str().unwrap()) {
        let place = format!("/tmp/{option}");
        match option {
            "bind" | "rbind" => b.mount("none", "../outside", &place, &[option]),
            "remount" => b.mount("tmpfs", "tmpfs", &place, &[]).mount("tmpfs", "tmpfs", &place, &[option]),
            // These need mappings, or a file system that has the feature.
            "idmap" | "ridmap" | "acl" | "noacl" => b,
            _ => b.mount("tmpfs", "tmpfs", &place, &[option]),
        };
    }
    b.run("grep -c ' /tmp/noexec .*noexec' /proc/mounts").prints("1");
}

#[apply(root_only)]
fn checkpoint_and_restore_say_that_they_are_not_supported(b: &Bundle) {
    b.launch();
    for command in ["checkpoint", "restore"] {
        b.runtime(&format!("{command} --image-path $SCRATCH/saved $ID")).rejected(command).says("support");
    }
    assert_eq!(b.state()["status"], "running");
    assert_ne!(
        b.runtime("features").json()["annotations"]["org.opencontainers.runc.checkpoint.enabled"],
        "true"
    );
}

#[apply(both)]
fn control_characters_are_escaped_in_messages_and_tables(b: &Bundle) {
    b.set("/process/args", json!(["/bin/a\u{1b}[2Jb"]))
        .runtime("run $ID")
        .rejected("[2Jb")
        .never_mentions("\x1b");
    b.script("sleep 600").host(r"mkdir $'e\e[2Jf'; ln -s ../rootfs ../config.json $'e\e[2Jf'").ok();
    b.set("/root/path", json!(b.path("bundle/rootfs"))).detached(r"create -b $'e\e[2Jf' $ID").ok();
    for command in ["list", "list -f json", "state $ID"] {
        b.runtime(command).ok().shows("[2Jf").never_mentions("\x1b");
    }
}
