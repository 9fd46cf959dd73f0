//! A user who may not make cgroups, or only some.

use super::*;

/// A user's systemd may have put the tests in a group that is theirs.
fn may_make_groups(b: &Bundle) -> bool {
    let own = hierarchy("pids").join(&path_of(std::process::id().into(), "pids")[1..]);
    let may = b.host(&format!("test -w {0} -o -w {0}/..", own.display())).code == 0;
    lacks(!may, "a user without cgroups")
}

#[apply(user_only)]
fn without_limits_the_container_stays_in_the_callers_groups(b: &Bundle) {
    if !may_make_groups(b) {
        b.run("cat /proc/self/cgroup").prints(b.host("cat /proc/self/cgroup").text()).quietly();
    }
}

#[apply(user_only)]
fn a_limit_or_a_path_is_refused(b: &Bundle) {
    if !may_make_groups(b) {
        b.set("/linux/resources/pids/limit", json!(9))
            .run("echo ran")
            .rejected("pids.limit")
            .says("no cgroup");
        b.unset("/linux/resources").set("/linux/cgroupsPath", json!(format!("/{}", b.id())));
        b.run("echo ran").rejected("permission denied");
    }
}

#[apply(user_only)]
fn commands_that_need_a_group_say_so(b: &Bundle) {
    if !may_make_groups(b) {
        b.launch();
        for command in ["pause", "ps", "events --stats", "update --pids-limit 9"] {
            b.runtime(&format!("{command} $ID")).rejected("no cgroup");
        }
    }
}

#[apply(user_only)]
fn device_rules_give_a_warning(b: &Bundle) {
    b.set("/linux/resources/devices", json!([{"allow": false, "access": "rwm"}]));
    b.run("echo ran").prints("ran").says("device rules need root");
}

#[apply(user_with_admin)]
fn on_v1_the_hierarchies_that_were_given_are_used(b: &Bundle) {
    if lacks(!is_v2(), "cgroup v1") {
        return;
    }
    b.admin(&format!("mkdir {TOP}/pids/$ID; chown $OWNER {TOP}/pids/$ID"));
    b.set("/linux/cgroupsPath", json!(format!("/{}/main", b.id())));
    b.set("/linux/resources/pids/limit", json!(9)).launch();
    has(b, &[("pids.max", "9")]);
    b.runtime("update --memory 1G $ID").rejected("may not make a memory cgroup");
    b.runtime("delete --force $ID").ok();
    b.is_clean();
}
