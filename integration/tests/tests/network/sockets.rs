//! A connection through the gateway behaves as a direct one.

use aio_tests::*;

use crate::lab::Lab;

#[apply(both_with_admin)]
fn a_server_may_speak_first_and_answer_after_a_half_close(w: &World) {
    Lab::new(w).inside("--allow web.test:9", "client.py upload web.test").prints("True");
}

#[apply(both_with_admin)]
fn what_a_command_wrote_just_before_its_end_arrives(w: &World) {
    let lab = Lab::new(w);
    for port in [9, 10] {
        let outcome = lab.inside("--allow web.test:9-10", &format!("exec client.py leave web.test {port}"));
        let sent = outcome.ok().quietly().text();
        eventually("all of it arrives", || lab.saw(&format!("received {sent} bytes")) > 0);
    }
}

#[apply(user_with_admin)]
fn last_bytes_that_nobody_takes_are_reported(w: &World) {
    Lab::new(w)
        .inside("--allow web.test:11", "exec client.py leave web.test 11")
        .says("web.test:11: the connection was cut");
}

#[apply(both_with_admin)]
fn a_few_bytes_that_start_like_tls_arrive(w: &World) {
    Lab::new(w).inside("--allow web.test:7", "client.py mumble web.test").prints(r"b'\x16abc'");
}

#[apply(both_with_admin)]
fn a_reader_that_stalls_holds_up_only_its_own_connection(w: &World) {
    Lab::new(w).inside("--allow web.test:7", "client.py stall web.test").prints("echoed\nTrue");
}

#[apply(both_with_admin)]
fn a_closed_port_refuses_and_a_reset_is_a_reset(w: &World) {
    let lab = Lab::new(w);
    let (outcome, log) =
        lab.logged("--allow '203.0.113.1:*'", "client.py echo 203.0.113.1 8; client.py echo 203.0.113.1 13");
    outcome.prints("ConnectionRefusedError\nConnectionResetError").quietly();
    assert!(log[0]["error"].as_str().unwrap().contains("refused"), "{log:?}");
}

#[apply(both_with_admin)]
fn the_sandboxs_own_servers_keep_every_port(w: &World) {
    let lab = Lab::new(w);
    lab.inside("--allow web.test", "client.py beside_servers web.test")
        .prints("far\nfar\nown\nown")
        .quietly();
}

#[apply(both_with_admin)]
fn a_source_port_can_be_used_again_at_once(w: &World) {
    Lab::new(w).inside("--allow web.test", "client.py same_port web.test").prints("done");
}

#[apply(both_with_admin)]
fn a_thousand_connections_are_open_at_once_and_the_bound_is_named(w: &World) {
    let lab = Lab::new(w);
    let crowd = |limit| {
        lab.host(&format!("ulimit {limit}; aio-run --allow web.test:7 -- client.py crowd web.test 1000"))
    };
    crowd("-Sn 1024").prints("1000").quietly();
    crowd("-n 600").prints("172").says("at most 172 connections");
}

#[apply(both_with_admin)]
fn a_slow_lookup_holds_up_no_other(w: &World) {
    let lab = Lab::new(w);
    lab.admin("echo options timeout:30 attempts:5 >> /etc/resolv.conf");
    let mut job = lab.start("--allow '*.test'", "curl -s slow.test & read _; curl -sS web.test");
    eventually("the lookup is under way", || lab.saw("query slow.test") > 0);
    job.send("\n").finish().prints("far");
}

#[apply(both_with_admin)]
fn a_dial_that_hangs_does_not_keep_the_sandbox_from_ending(w: &World) {
    let lab = Lab::new(w);
    let (outcome, log) = lab.logged("--allow 198.51.100.1", "curl -s -m 0.2 198.51.100.1");
    outcome.exits(28);
    assert_eq!(log.len(), 1, "{log:?}");
    assert!(log[0]["error"].as_str().unwrap().contains("closed"), "{log:?}");
}

#[apply(both_with_admin)]
fn a_host_without_ipv6_serves_both_families(w: &World) {
    let lab = Lab::new(w);
    lab.admin("echo 1 > /proc/sys/net/ipv6/conf/all/disable_ipv6");
    lab.inside("--allow web.test", "curl -sS web.test; curl -6sS web.test").prints("far\nfar");
}

#[apply(both_with_admin)]
fn either_family_inside_reaches_either_outside(w: &World) {
    let lab = Lab::new(w);
    let script = "for family in -4 -6; do curl -sS $family https://six.test https://web.test; done";
    lab.inside("--allow six.test --allow web.test", script).prints(&["secure"; 4].join("\n"));
    assert_eq!(lab.saw("connection to 2001:db8:1::6"), 2);
    lab.inside("--allow limping.test", "curl -sS limping.test").prints("far");
}

#[apply(both_with_admin)]
fn names_resolve_as_on_the_host(w: &World) {
    let lab = Lab::new(w);
    let (rules, script) = ("--allow pinned.test:8000 --allow web.test", "curl -sS pinned.test:8000 web.test");
    lab.inside(rules, script).prints("host\nfar");
    lab.admin("echo 'hosts: files absent dns' > /etc/nsswitch.conf");
    lab.inside(rules, script).prints("host\nfar");
    // A service that the gateway's own resolver would not heed.
    lab.admin("echo 'hosts: files [NOTFOUND=return] dns' > /etc/nsswitch.conf");
    lab.inside(rules, "client.py query pinned test; client.py query web test").prints("0\n3");
}
