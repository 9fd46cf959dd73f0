//! The `update` command.

use super::*;

fn update(b: &Bundle, flags: &str) -> Outcome {
    b.runtime(&format!("update {flags} $ID"))
}

#[apply(root_only)]
fn flags_change_their_limits_and_no_others(b: &Bundle) {
    b.set("/linux/resources", json!({"pids": {"limit": 50}, "cpu": {"quota": 30_000}})).launch();
    update(b, "--memory 1.5g --cpu-share 512 --cpu-period 50000 --cpuset-cpus 0").ok();
    has(b, &[(memory_file(), "1610612736"), ("pids.max", "50"), ("cpuset.cpus", "0")]);
    let v1 = [("cpu.cfs_quota_us", "30000"), ("cpu.cfs_period_us", "50000"), ("cpu.shares", "512")];
    has(b, by_version(&v1, &[("cpu.max", "30000 50000"), ("cpu.weight", "59")]));
    update(b, "--pids-limit -1 --cpu-quota -1 --cpu-idle 1").ok();
    has(b, &[("pids.max", "max"), ("cpu.idle", "1")]);
    has(b, &[by_version(("cpu.cfs_quota_us", "-1"), ("cpu.max", "max 50000"))]);
}

#[apply(root_only)]
fn memory_and_swap_move_together_in_both_directions(b: &Bundle) {
    b.set("/linux/resources/memory", json!({"limit": 32 * MIB, "swap": 48 * MIB})).launch();
    for (limit, swap) in [(128, 160), (16, 24)] {
        update(b, &format!("--memory {limit}M --memory-swap {swap}M")).ok();
        let (file, swap) =
            by_version(("memory.memsw.limit_in_bytes", swap), ("memory.swap.max", swap - limit));
        has(b, &[(memory_file(), &(limit * MIB).to_string()), (file, &(swap * MIB).to_string())]);
    }
    b.exec("", USE_MEMORY).exits(137);
    update(b, "--memory -1").ok();
    b.exec("", USE_MEMORY).ok();
}

#[apply(root_only)]
fn a_reservation_is_set_unless_a_warning_says_otherwise(b: &Bundle) {
    let file = group(b.launch(), "memory").join(by_version("memory.soft_limit_in_bytes", "memory.low"));
    let warned = update(b, "--memory-reservation=32M").ok().stderr.contains("reservation is not applied");
    assert_eq!(fs::read_to_string(file).unwrap() == "33554432\n", !warned);
}

#[apply(root_only)]
fn resources_come_from_a_file_or_standard_input(b: &Bundle) {
    b.create().host(r#"echo '{"pids": {"limit": 7}}' > new.json; $RT update --resources=new.json $ID"#).ok();
    has(b, &[("pids.max", "7")]);
    b.host(r#"echo '{"pids": {"limit": 8}}' | $RT update --resources - $ID"#).ok();
    has(b, &[("pids.max", "8")]);
    b.host(r#"echo '{"pids": {"limit": "9"}}' | $RT update -r - $ID"#).rejected("pids.limit").says("line 1");
}

#[apply(root_only)]
fn a_checked_limit_below_the_usage_is_refused(b: &Bundle) {
    b.script("head -c 8000000 /dev/zero > /dev/held; echo full; sleep 600").launch().awaits_output("full");
    let checked = json!({"memory": {"limit": 2 * MIB, "checkBeforeUpdate": true}});
    b.host(&format!("echo '{checked}' | $RT update -r - $ID")).rejected("already uses");
    assert_eq!(b.state()["status"], "running");
}

#[apply(root_only)]
fn a_paused_container_stays_paused(b: &Bundle) {
    b.launch().runtime("pause $ID").ok();
    update(b, "--pids-limit 9").ok();
    has(b, &[("pids.max", "9")]);
    assert_eq!(b.state()["status"], "paused");
}

#[apply(root_only)]
fn a_bad_value_or_a_stopped_container_is_refused(b: &Bundle) {
    update(b, "--memory 1G").rejected("does not exist");
    update(b.launch(), "--memory lots").rejected("--memory");
    update(b, "--l3-cache-schema L3:0=f").rejected("intelRdt");
    b.runtime("kill $ID KILL").ok();
    update(b.awaits_status("stopped"), "--memory 1G").rejected("container not running");
}
