//! What each field becomes, and in which order.

use serde_json::{Value, json};

use super::Version::{V1, V2};
use super::*;

fn writes(version: Version, now: &[(&str, &str)], resources: Value) -> Result<Vec<String>> {
    let current =
        |file: &str| now.iter().find(|(name, _)| *name == file).map(|(_, text)| format!("{text}\n"));
    let settings = Plan::of(&serde_json::from_value(resources).unwrap(), version, &current, &|_| {})?;
    Ok(settings.iter().map(|setting| format!("{}={}", setting.file, setting.value)).collect())
}

#[test]
fn what_engines_send_for_unset_writes_nothing() {
    let resources = json!({
        "devices": null, "pids": {}, "hugepageLimits": null, "unified": {}, "network": {"classID": 0},
        "memory": {"limit": 0, "swap": 0, "reservation": 0, "kernel": 0, "disableOOMKiller": false},
        "cpu": {"shares": 0, "quota": 0, "period": 0, "realtimeRuntime": 0, "cpus": ""},
        "blockIO": {"weight": 0, "weightDevice": null},
    });
    for version in [V1, V2] {
        assert_eq!(writes(version, &[], resources.clone()).unwrap(), [""; 0]);
    }
}

#[test]
fn shares_become_the_weights_that_other_runtimes_give() {
    for (shares, weight) in
        [(1, 1), (2, 1), (3, 2), (512, 59), (1024, 100), (262_144, 10_000), (1 << 30, 10_000)]
    {
        let written = writes(V2, &[], json!({"cpu": {"shares": shares}})).unwrap();
        assert_eq!(written, [format!("cpu.weight={weight}")]);
    }
}

#[test]
fn swap_includes_memory() {
    let both = json!({"memory": {"limit": 300, "swap": 500}});
    assert_eq!(writes(V2, &[], both.clone()).unwrap(), ["memory.swap.max=200", "memory.max=300"]);
    let alone = json!({"memory": {"swap": 500}});
    assert_eq!(writes(V2, &[("memory.max", "100")], alone).unwrap(), ["memory.swap.max=400"]);
    let (limit, swap) = ("memory.limit_in_bytes=300", "memory.memsw.limit_in_bytes=500");
    assert_eq!(writes(V1, &[("memory.limit_in_bytes", "900")], both.clone()).unwrap(), [limit, swap]);
    assert_eq!(writes(V1, &[("memory.limit_in_bytes", "100")], both).unwrap(), [swap, limit]);
}

#[test]
fn half_of_a_bandwidth_keeps_the_other_half() {
    let now = [("cpu.max", "5000 20000"), ("cpu.max.burst", "4000")];
    assert_eq!(writes(V2, &now, json!({"cpu": {"period": 9000}})).unwrap(), ["cpu.max=5000 9000"]);
    let lower = json!({"cpu": {"quota": 2000, "burst": 1000}});
    assert_eq!(writes(V2, &now, lower.clone()).unwrap(), ["cpu.max.burst=1000", "cpu.max=2000 20000"]);
    assert_eq!(writes(V2, &[], lower).unwrap(), ["cpu.max=2000 100000", "cpu.max.burst=1000"]);
}

#[test]
fn the_rarer_controllers_get_the_kernels_syntax() {
    let rdma = json!({"rdma": {"mlx5_1": {"hcaHandles": 3, "hcaObjects": 9}}});
    assert_eq!(writes(V2, &[], rdma).unwrap(), ["rdma.max=mlx5_1 hca_handle=3 hca_object=9"]);
    let lines = json!({"unified": {"io.max": "8:0 rbps=2\n8:16 wiops=3\n"}});
    assert_eq!(writes(V2, &[], lines).unwrap(), ["io.max=8:0 rbps=2", "io.max=8:16 wiops=3"]);
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    for (version, field, resources) in [
        (V1, "unified", json!({"unified": {"pids.max": "1"}})),
        (V2, "unified", json!({"unified": {"../pids.max": "1"}})),
        (V2, "network.classID", json!({"network": {"classID": 1}})),
        (V2, "cpu.realtimeRuntime", json!({"cpu": {"realtimeRuntime": 1}})),
        (V2, "memory.disableOOMKiller", json!({"memory": {"disableOOMKiller": true}})),
        (V2, "memory.swap", json!({"memory": {"swap": 500}})),
        (V1, "memory.swap", json!({"memory": {"limit": 600, "swap": 500}})),
        (V1, "memory.limit", json!({"memory": {"limit": -2}})),
        (V1, "cpu.shares", json!({"cpu": {"shares": 1}})),
        (V1, "cpu.burst", json!({"cpu": {"quota": 1000, "burst": 1001}})),
        (V1, "hugepageLimits", json!({"hugepageLimits": [{"pageSize": "../2MB", "limit": 1}]})),
        (V1, "rdma", json!({"rdma": {"a": {}}})),
    ] {
        let error = writes(version, &[], resources).unwrap_err().to_string();
        assert!(error.starts_with(&format!("cannot set linux.resources.{field}")), "{error}");
    }
}
