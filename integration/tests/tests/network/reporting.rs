//! What the user learns: standard error, `--report`, `--net-log` and `--dry-run`.

use aio_tests::*;

use crate::lab::Lab;

#[apply(both_with_admin)]
fn each_denial_names_a_flag_that_works(w: &World) {
    let lab = Lab::new(w);
    let script =
        "for url in other.test web.test:8000 203.0.113.2 [2001:db8:1::6]; do curl -s $url || true; done";
    let (outcome, report) = lab.report("--allow web.test", script);
    let flags = ["other.test", "web.test:8000", "203.0.113.2:80", "'[2001:db8:1::6]:80'"]
        .map(|rule| format!("--allow {rule}"));
    assert_eq!(
        (outcome.stderr.lines().count(), report["denied"].as_array().unwrap().len()),
        (4, 4),
        "{outcome}"
    );
    for (at, flag) in flags.iter().enumerate() {
        outcome.prints("").says(&format!("; {flag} allows it"));
        assert!(report["denied"][at].as_str().unwrap().contains(flag), "{report}");
    }
    let (outcome, report) = lab.report(&flags.join(" "), script);
    outcome.prints("far\nfar\nfar\nfar").quietly();
    assert_eq!(report["denied"], json!([]));
}

#[apply(both_with_admin)]
fn the_log_has_each_lookup_and_connection_with_its_rule(w: &World) {
    let lab = Lab::new(w);
    let script = "curl -4s web.test; curl -4s web.test:81 || curl -s evil.example || curl -s 127.0.0.1:8000";
    let (outcome, mut log) = lab.logged("--allow '*.test' --allow-host-port 8000", script);
    outcome.prints("far\nhost");
    assert!(log.iter().all(|line| line["time"].as_str().unwrap().ends_with('Z')), "{log:?}");
    // A lookup that follows within a second is not written again.
    log.retain(|line| {
        line["kind"] != "lookup" || line["destination"] != "web.test" || line["rule"] != "*.test"
    });
    let fields =
        |line: &serde_json::Value| ["kind", "destination", "verdict", "rule"].map(|name| line[name].clone());
    let expected = json!([
        ["tcp", "web.test:80", "allowed", "*.test"],
        ["tcp", "web.test:81", "denied", null],
        ["lookup", "evil.example", "denied", null],
        ["host_port", "127.0.0.1:8000", "allowed", "--allow-host-port 8000"],
    ]);
    assert_eq!(json!(log.iter().map(fields).collect::<Vec<_>>()), expected);
    assert_eq!(
        (&log[0]["address"], &log[1]["remedy"]),
        (&json!("203.0.113.1:80"), &json!("--allow web.test:81"))
    );
    lab.host("head -n1 ../net.log").shows(r#""kind":"lookup","destination":"web.test","verdict":"allowed""#);
}

#[apply(both_with_admin)]
fn a_flood_of_denials_is_cut_short(w: &World) {
    let lab = Lab::new(w);
    let (outcome, report) = lab.report("--net restricted", "curl -s '203.0.113.1:[1-600]' || true");
    outcome.says("more was denied").check(outcome.stderr.lines().count() == 11, "11 lines");
    assert_eq!(report["denied"].as_array().unwrap().len(), 256);
}

#[apply(both)]
fn a_dry_run_shows_the_rules_and_takes_no_port(w: &World) {
    let busy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = busy.local_addr().unwrap();
    let plan = w.host(&format!(
        "aio-run --dry-run --allow @github -p {address}:80 --net-log ../log; test ! -e ../log"
    ));
    let network = &plan.ok().json()["network"];
    assert_eq!((&network["mode"], &network["allow"][0]), (&json!("restricted"), &json!("github.com")));
    assert_eq!(network["publish"], json!([format!("{address}:80")]));
}

#[apply(both_with_admin)]
fn a_log_that_nobody_reads_holds_nothing_up(w: &World) {
    let run = "aio-run --net restricted --net-log /dev/fd/3 -- curl -s '203.0.113.1:[1-2000]'";
    Lab::new(w).host(&format!("mkfifo ../pipe; {run} 3<> ../pipe")).exits(7);
}
