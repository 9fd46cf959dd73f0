//! Device rules, through the v1 controller and through the v2 filter.

use serde_json::Value;

use super::*;

/// Prints how the container may open `/dev/probe`. That is 1:11, the kernel's log, which no default rule
/// allows. Nothing is read from it or written to it.
pub const TRY: &str = "(exec < /dev/probe) && echo -n r; (exec >> /dev/probe) && echo -n w
    (exec <> /dev/probe) && echo -n +; echo > /dev/null; echo .";

pub fn rule(allow: bool, minor: Option<u32>, access: &str) -> Value {
    json!({"allow": allow, "type": "c", "major": 1, "minor": minor, "access": access})
}

pub fn with_probe(b: &Bundle) -> &Bundle {
    b.grant(&["CAP_SYSLOG"])
        .set("/linux/devices", json!([{"path": "/dev/probe", "type": "c", "major": 1, "minor": 11}]))
}

fn check_rules(b: &Bundle) {
    let all = |allow| json!({"allow": allow, "access": "rwm"});
    let block = json!({"allow": true, "type": "b", "major": 1, "minor": 11, "access": "rwm"});
    for (rules, allowed) in [
        (json!([all(true)]), "rw+."),
        (json!([all(false)]), "."),
        (json!([all(false), rule(true, Some(11), "r")]), "r."),
        (json!([all(false), rule(true, Some(11), "r"), rule(true, Some(11), "w")]), "rw+."),
        (json!([all(false), rule(true, None, "w")]), "w."),
        (json!([all(false), rule(true, Some(12), "rw"), block]), "."),
        (json!([rule(true, Some(11), "rw"), all(false)]), "."),
        (json!([all(true), rule(false, Some(11), "w")]), "r."),
    ] {
        with_probe(b).set("/linux/resources/devices", rules.clone());
        let outcome = b.run(TRY);
        outcome.check(outcome.text() == allowed, format_args!("{allowed:?} under {rules}"));
    }
}

/// Hides the v1 controller from the runtime. Returns false if that leaves no cgroup v2 either.
fn force_filter(b: &Bundle) -> bool {
    if lacks(is_v2() || hierarchy("unified").exists(), "a cgroup v2 hierarchy") {
        return false;
    }
    if !is_v2() {
        b.admin(&format!("umount {TOP}/devices"));
    }
    true
}

#[apply(root_only)]
fn rules_decide_what_can_be_opened(b: &Bundle) {
    check_rules(b);
}

#[apply(root_only)]
fn the_filter_decides_as_the_v1_controller_does(b: &Bundle) {
    if !lacks(!is_v2(), "a v1 controller to stand in for") && force_filter(b) {
        check_rules(b);
    }
}

#[apply(root_only)]
fn the_filter_takes_many_rules(b: &Bundle) {
    if force_filter(b) {
        let rules: Value = (11..1011).rev().map(|minor| rule(true, Some(minor), "r")).collect();
        with_probe(b).set("/linux/resources/devices", rules).run(TRY).prints("r.");
    }
}

#[apply(root_only)]
fn a_reused_group_loses_the_earlier_containers_filter(b: &Bundle) {
    if force_filter(b) {
        with_probe(b).set("/linux/resources/devices", json!([rule(true, Some(11), "r")]));
        b.script(TRY).runtime("run --keep earlier").prints("r.");
        b.set("/linux/resources/devices", json!([rule(true, Some(11), "w")])).run(TRY).prints("w.");
    }
}

#[apply(root_only)]
fn rules_bind_an_exec_and_outlast_an_update(b: &Bundle) {
    with_probe(b).set("/linux/resources/devices", json!([rule(true, Some(11), "r")])).launch();
    let update = r#"echo '{"devices": [{"allow": true}], "pids": {"limit": 50}}' | $RT update -r - $ID"#;
    b.host(update).ok().says("device rules");
    b.exec("", TRY).prints("r.");
}

#[apply(root_only)]
fn a_denial_that_would_have_no_effect_is_refused(b: &Bundle) {
    b.set("/linux/resources/devices", json!([rule(true, None, "rw"), rule(false, Some(11), "w")]));
    b.run("echo ran").rejected("linux.resources.devices[1]");
}
