//! What must not get out. Each test also shows the same attempt working under a rule that allows it.

use aio_tests::*;
use rustix::process::Signal;

use crate::lab::Lab;

#[apply(both_with_admin)]
fn an_empty_list_denies_all(w: &World) {
    let lab = Lab::new(w);
    let attempts = ["web.test", "203.0.113.1", "'[2001:db8:1::6]'", "192.0.2.2:8000", "localhost:8000"];
    let attempts = attempts.map(|url| format!("curl -sS {url}"));
    lab.blocks("--net restricted", &attempts);
    assert_eq!(lab.saw(""), 0);
    let rules = "--allow web.test --allow 203.0.113.1 --allow 2001:db8:1::6 --allow 192.0.2.2:8000";
    lab.inside(&format!("{rules} --allow-host-port 8000"), &attempts.join(";"))
        .prints("far\nfar\nfar\nhost\nhost");
}

#[apply(both_with_admin)]
fn a_name_that_only_looks_allowed_is_never_looked_up(w: &World) {
    let lab = Lab::new(w);
    let rules = "--allow web.test --allow '*.wild.test'";
    let names = ["xweb.test", "x.web.test", "web.test.evil.test", "web", "wild.test", "xwild.test"];
    lab.blocks(rules, &names.map(|name| format!("curl -sS {name}")));
    let odd = [r"'web.test\0' evil test", r"'evil.test\0' wild test", "web.test", r"'a\x1b[2J' wild test"];
    let outcome = lab.inside(rules, &odd.map(|labels| format!("client.py query {labels}")).join(";"));
    outcome
        .prints("3\n3\n3\n3")
        .says(r"denied a\x1b[2J.wild.test")
        .never_mentions("\x1b")
        .never_mentions("\0");
    assert_eq!(lab.saw(""), 0);
    lab.inside(rules, "client.py query WEB test; curl -sS web.test. a.b.wild.test").prints("0\nfar\nfar");
    assert!(lab.saw("query a.b.wild.test") > 0);
}

#[apply(both_with_admin)]
fn a_name_is_not_tried_under_the_hosts_search_domain(w: &World) {
    let lab = Lab::new(w);
    lab.host("curl -sS missing.test").prints("far");
    let before = lab.saw("corp.test");
    lab.inside("--allow missing.test", "curl -sS missing.test").exits(6).never_mentions("denied");
    assert_eq!(lab.saw("corp.test"), before);
    lab.inside("--allow intranet", "curl -sS intranet").prints("far");
}

#[apply(both_with_admin)]
fn a_rule_opens_its_own_ports_and_addresses_only(w: &World) {
    let lab = Lab::new(w);
    let script = "for host in web.test 203.0.113.1 203.0.113.9 2001:db8:1::6; do client.py echo $host; done";
    let refused = ["ConnectionRefusedError"; 4].join("\n");
    lab.inside("--allow web.test --allow 203.0.113.0/24:8-9 --allow '203.0.113.2:*'", script)
        .prints(&refused);
    assert_eq!(lab.saw("connection"), 0);
    let rules = "--allow web.test:7 --allow '203.0.113.0/28:*' --allow '[2001:db8:1::/48]:5-9'";
    lab.inside(rules, script).prints(&["echoed"; 4].join("\n")).quietly();
}

#[apply(both_with_admin)]
fn an_answer_that_leads_inside_is_refused_unless_listed(w: &World) {
    let lab = Lab::new(w);
    let names = ["inner", "loopback", "mapped", "zero", "own", "own6", "x.pinned"];
    let attempts = names.map(|name| format!("curl -sS {name}.test:8000"));
    lab.blocks("--allow '*.test:8000' --allow inner.test:8000 --allow loopback.test:8000", &attempts);
    assert_eq!(lab.saw("connection"), 0);
    lab.inside("--allow '*.test:8000'", "curl -sS mixed.test:8000").prints("far");
    lab.inside("--allow inner.test", "curl -sS inner.test")
        .fails()
        .says("10.9.0.1")
        .says("--allow 10.9.0.1:80");

    let listed = ["'*.test'", "10.0.0.0/8", "127.0.0.0/8", "0.0.0.0", "192.0.2.2", "[2001:db8::2]"];
    let rules = listed.map(|rule| format!("--allow {rule}:8000")).join(" ");
    lab.inside(&rules, &attempts.join(";")).prints(&format!("far{}", "\nhost".repeat(6)));
}

#[apply(both_with_admin)]
fn a_changed_answer_is_judged_again(w: &World) {
    let lab = Lab::new(w);
    let script = "curl -sS fickle.test:8000; read _; while curl -s fickle.test:8000; do sleep 0.1; done";
    let mut job = lab.start("--allow fickle.test:8000", script);
    job.awaits("far");
    lab.write("$SCRATCH/lab/turned", "");
    job.send("\n").finish().ok().says("it resolves to 127.0.0.1");
    assert_eq!(lab.saw("host connection"), 0);
}

#[apply(both_with_admin)]
fn tls_cannot_ask_an_allowed_address_for_another_name(w: &World) {
    let lab = Lab::new(w);
    let script =
        "client.py split_hello web.test other.test; curl -sS --connect-to ::web.test: https://other.test";
    lab.inside("--allow web.test", script).fails().shows("reset").says("--allow other.test:443");
    assert_eq!(lab.saw("hello"), 0);
    lab.inside("--allow web.test --allow other.test", script).prints("answered\nsecure");
    assert_eq!(lab.saw("hello other.test"), 2);
    lab.inside("--allow 203.0.113.1", "curl -sS --resolve other.test:443:203.0.113.1 https://other.test")
        .ok();
}

#[apply(both_with_admin)]
fn no_datagram_gets_out(w: &World) {
    let lab = Lab::new(w);
    let script = "client.py datagram 192.0.2.1";
    lab.inside("--allow '192.0.2.1:*'", script)
        .prints("ConnectionRefusedError")
        .says("denied 192.0.2.1:53/udp");
    lab.inside("--net restricted", "client.py datagram 2001:db8::1")
        .prints("ConnectionRefusedError")
        .says("/udp");
    assert_eq!(lab.saw("leak"), 0);
    lab.inside("--net host", script).prints("answered");
}

#[apply(both_with_admin)]
fn a_sandbox_that_rewrites_its_routes_gains_nothing(w: &World) {
    let lab = Lab::new(w);
    let script =
        "curl -sS web.test; ls /sys/class/net; ip rule delete priority 2; ip route replace default dev lo
        curl -s 203.0.113.2 || curl -s 192.0.2.2:8000 || echo blocked";
    lab.inside("--allow web.test --cap-add NET_ADMIN --cap-add NET_RAW", script).prints("far\nlo\nblocked");
    assert_eq!(lab.saw("connection"), 1);
}

#[apply(both_with_admin)]
fn nothing_passes_a_gateway_that_is_stopped_or_dead(w: &World) {
    let lab = Lab::new(w);
    let script = format!(
        "exec bash -c 'exec 3<> /dev/tcp/web.test/9; head -n1 <&3; read _
        curl -s -m 0.3 203.0.113.1 || echo blocked; sleep 60' {}",
        lab.marker()
    );
    let mut job = lab.start("--allow web.test:9 --allow 203.0.113.1", &script);
    job.awaits("greetings").signal(Signal::STOP);
    let stat = format!("cat /proc/{}/task/*/stat | cut -d' ' -f3 | sort -u", job.pid());
    eventually("the gateway stops", || lab.host(&stat).stdout == "T\n");
    job.send("\n").awaits("blocked").signal(Signal::KILL).finish().exits(137);
    eventually("the open connection ends", || lab.saw("received 0 bytes") + lab.saw("far broken") > 0);
    eventually("the sandbox ends", || processes_naming(lab.marker()).is_empty());
    assert_eq!(lab.saw("connection"), 1);
}

#[apply(both_with_admin)]
fn a_project_cannot_widen_the_network_until_it_is_trusted(w: &World) {
    let lab = Lab::new(w);
    let settings =
        "allow = ['other.test']\nallow-host-port = 8000\npublish = 9000\nnet-log = '../outside/canary'";
    lab.write("aio.toml", format!("{settings}\n[sets]\nweb = ['other.test']"));
    let script = "curl -s other.test || echo no; curl -s localhost:8000 || echo no";
    lab.keeps("$OUTSIDE", || {
        let outcome = lab.inside("--allow web.test", script);
        outcome.prints("no\nno").says("ignoring allow, allow-host-port, publish, net-log, sets in aio.toml");
    });
    assert_eq!(lab.saw(""), 0);
    lab.host("aio-run trust").ok();
    lab.inside("", script).prints("far\nhost");
    lab.inside("--net none", script).prints("no\nno");
}

#[apply(both)]
fn the_command_holds_nothing_of_the_gateway(w: &World) {
    let flags = "--allow 192.0.2.1 -p 0:80 --allow-host-port 9 --net-log ../log";
    let script = "ls /proc/self/fd; ulimit -Sn; grep -E 'Cap(Eff|Prm)|SigBlk' /proc/self/status";
    let run = |flags| w.host(&format!("ulimit -Sn 500; aio-run {flags} -- sh -c \"{script}\""));
    run(flags).prints(run("").shows("500").text());
}
