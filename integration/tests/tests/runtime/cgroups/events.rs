//! The `events` command.

use serde_json::Value;

use super::*;

#[apply(root_only)]
fn statistics_show_use_and_limits(b: &Bundle) {
    let resources =
        json!({"memory": {"limit": 64 * MIB}, "pids": {"limit": 30}, "cpu": {"cpus": "0", "quota": 90_000}});
    b.set("/linux/resources", resources);
    b.script("head -c 8000000 /dev/zero > /dev/held; echo full; exec sleep 600")
        .launch()
        .awaits_output("full");
    let event = b.runtime("events --stats $ID").ok().json();
    assert_eq!((&event["type"], &event["id"]), (&json!("stats"), &json!(b.id())));
    let number = |pointer| event["data"].pointer(pointer).and_then(Value::as_u64).expect(pointer);
    assert_eq!(number("/memory/usage/limit"), 64 * MIB);
    for pointer in ["/memory/usage/usage", "/memory/swap/usage", "/memory/cache", "/memory/raw/shmem"] {
        assert!((7 * MIB..64 * MIB).contains(&number(pointer)), "{pointer} in {event}");
    }
    // Nanoseconds: no container starts within 100 µs.
    assert!(number("/cpu/usage/total") > 100_000, "{event}");
    assert_eq!(event["data"]["pids"], json!({"current": 1, "limit": 30}));
    assert_eq!(event["data"]["cpuset"]["cpus"], json!([0]));
}

#[apply(root_only)]
fn statistics_repeat_until_the_container_stops(b: &Bundle) {
    let mut events = b.launch().start_runtime("events --interval 10ms $ID");
    events.awaits("}\n{");
    b.runtime("kill $ID KILL").ok();
    for line in events.finish().text().lines() {
        assert_eq!(serde_json::from_str::<Value>(line).unwrap()["type"], "stats");
    }
    b.runtime("events --stats $ID").rejected("container not running");
}

#[apply(root_only)]
fn running_out_of_memory_is_an_event(b: &Bundle) {
    b.set("/linux/resources/memory", json!({"limit": 16 * MIB, "swap": 16 * MIB})).launch();
    let mut events = b.start_runtime("events --interval 100ms $ID");
    assert!(!events.awaits("stats").output().contains(r#""type":"oom""#));
    b.exec("", USE_MEMORY).exits(137);
    events.awaits(&format!(r#"{{"type":"oom","id":"{}"}}"#, b.id()));
}

#[apply(root_only)]
fn deleting_the_container_is_no_such_event(b: &Bundle) {
    let mut events = b.launch().start_runtime("events --interval 100ms $ID");
    events.awaits("stats");
    b.runtime("delete --force $ID").ok();
    events.finish().ok().never_mentions(r#""type":"oom""#);
}

#[apply(root_only)]
fn it_ends_when_its_reader_does_and_refuses_a_bad_interval(b: &Bundle) {
    b.launch().host("$RT events --interval 10ms $ID | head -n 1").ok().shows("stats");
    for interval in ["0", "0s", "soon", "-1s"] {
        b.runtime(&format!("events --interval {interval} $ID")).rejected("interval");
    }
}
