//! What only cgroup v2 has.

use std::os::unix::fs::MetadataExt;

use super::*;

fn mount_own_group(b: &Bundle, options: &[&str]) {
    b.push("/linux/namespaces", json!({"type": "cgroup"})).mount("cgroup", "cgroup", TOP, options);
}

#[apply(root_only)]
fn unified_files_are_written_last_and_refused_on_v1(b: &Bundle) {
    let unified = json!({"pids.max": "9", "memory.high": "50M", "cgroup.max.depth": "3"});
    b.set("/linux/resources", json!({"pids": {"limit": 5}, "unified": unified}));
    if !is_v2() {
        b.run("echo ran").rejected("needs cgroup v2");
        return;
    }
    has(b.create(), &[("pids.max", "9"), ("memory.high", "52428800"), ("cgroup.max.depth", "3")]);
    for (file, cause) in [("nonsense.max", "nonsense controller"), ("pids.nonsense", "no pids.nonsense")] {
        b.host(&format!("echo '{}' | $RT update -r - $ID", json!({"unified": {file: "1"}}))).rejected(cause);
    }
}

#[apply(root_only)]
fn a_writable_mount_hands_over_the_group_but_not_its_limits(b: &Bundle) {
    if lacks(is_v2(), "cgroup v2") || !systemd::use_systemd(b) {
        return;
    }
    b.set("/process/user/uid", json!(1234));
    for (options, owner) in [(["ro"], 0), (["rw"], 1234)] {
        b.without_namespace("cgroup").edit(|config| config["mounts"].as_array_mut().unwrap().truncate(3));
        mount_own_group(b, &options);
        let group = group(b.create(), "pids");
        let owners = [".", "cgroup.procs", "pids.max"].map(|file| group.join(file).metadata().unwrap().uid());
        assert_eq!(owners, [owner, owner, 0]);
        b.runtime("delete $ID").ok();
    }
}

#[apply(root_only)]
fn exec_follows_an_init_that_has_moved_to_a_sub_group(b: &Bundle) {
    if lacks(is_v2(), "cgroup v2") {
        return;
    }
    mount_own_group(b, &["rw"]);
    b.script(&format!(
        "cd {TOP}; mkdir init; echo 0 > init/cgroup.procs; echo +memory > cgroup.subtree_control
        echo moved; sleep 600"
    ));
    b.launch().awaits_output("moved").exec("", "cat /proc/self/cgroup").prints("0::/init");
    b.runtime("delete --force $ID").ok();
    b.is_clean();
}
