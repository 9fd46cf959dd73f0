//! The network of a sandbox that stays.

use std::net::TcpStream;

use aio_tests::*;

use crate::lab::Lab;

#[apply(both_with_admin)]
fn the_allow_list_changes_from_outside_and_outlasts_a_stop(w: &World) {
    let lab = Lab::new(w);
    lab.host("aio-run start box --net restricted").ok();
    lab.exec("box --report ../report", "curl -sS web.test")
        .fails()
        .says("denied web.test")
        .says("aio-run allow box");
    lab.host("cat ../report").shows("--allow web.test");
    lab.exec("box", "true").ok().quietly();
    assert_eq!(lab.saw(""), 0);
    lab.host("aio-run allow box web.test other.test --host-port 8000; aio-run deny box other.test")
        .prints("");
    for _ in 0..2 {
        lab.exec("box", "curl -sS web.test localhost:8000; ! curl -s other.test").prints("far\nhost");
        lab.host("aio-run stop box; aio-run start box").ok();
    }
    lab.host("aio-run allow box").prints("web.test\n--host-port 8000");
    let log = lab.host("aio-run logs --net box | jq -r '[.verdict, .destination, .rule] | join(\" \")'");
    log.shows("denied web.test").shows("allowed web.test:80 web.test").shows("denied other.test");
    lab.host("aio-run stop box; aio-run deny box web.test; aio-run start box").ok();
    lab.exec("box", "curl -sS web.test").fails().says("denied web.test");
}

#[apply(both_with_admin)]
fn taking_a_rule_off_cuts_its_connections(w: &World) {
    let lab = Lab::new(w);
    lab.host("aio-run start box --allow web.test:7").ok();
    let hold = "exec 3<> /dev/tcp/web.test/7; echo open >&3; head -1 <&3; cat <&3 || true; echo cut";
    let mut job = lab.start_host(&format!("aio-run exec box -- bash -c '{hold}'"));
    job.awaits("open");
    lab.host("aio-run deny box web.test:7").ok();
    job.finish().shows("cut");
}

#[apply(both)]
fn a_bad_change_is_explained_and_changes_nothing(w: &World) {
    w.host("aio-run start box --allow a.test; aio-run start closed").ok();
    w.host("aio-run allow box 'bad name'").refused(125, "bad name");
    w.host("aio-run allow box b.test @nosuchset").refused(125, "nosuchset");
    w.host("aio-run deny box b.test").refused(125, "not on the allow-list");
    w.host("aio-run allow closed a.test").refused(125, "has no allow-list");
    w.host("aio-run allow nobody a.test").refused(125, "no sandbox");
    w.host("aio-run allow box '*.test' c.test; aio-run deny box c.test")
        .ok()
        .says("still allowed by the rule *.test");
    w.host("aio-run deny box '*.test'; aio-run allow box; aio-run allow closed").prints("a.test");
}

#[apply(both)]
fn a_published_port_is_listed_is_not_forked_and_closes_with_the_supervisor(w: &World) {
    w.host("aio-run start box -p 0:8000 -- python3 -m http.server -b 127.0.0.1")
        .ok()
        .says("port 8000 is published at");
    let ports = w.host("aio-run list --json | jq -r '.[0].ports[]'");
    let host = ports.text().strip_suffix("->8000").unwrap();
    eventually("the host reaches it", || w.host(&format!("curl -s {host}/README")).stdout == "hello\n");
    w.host(&format!("aio-run start busy -p {host}:80")).refused(125, host);
    w.host("aio-run fork box other; aio-run list --json | jq -c 'map([.name, (.ports | length)])'")
        .prints(r#"[["box",1],["other",0]]"#);
    w.host("kill -KILL $(aio-run list --json | jq '.[0].pid')").ok();
    eventually("the port is closed", || TcpStream::connect(host).is_err());
}

#[apply(both_with_admin)]
fn a_set_is_read_when_it_is_added_and_not_again(w: &World) {
    let lab = Lab::new(w);
    lab.host("aio-run start box --allow @cargo --allow other.test -p 0:8000").ok();
    lab.write("$HOME/.cargo/config.toml", "not = toml");
    lab.host("PIP_INDEX_URL=http://web.test/ aio-run allow box @pip; aio-run deny box other.test").ok();
    lab.exec("box", "curl -sS web.test; ! curl -s other.test").prints("far");
    lab.host("aio-run stop box; aio-run allow box --host-port 8000").refused(125, "cannot both");
}
