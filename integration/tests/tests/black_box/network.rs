//! `--net none` and `--net host`, against the test's own listeners.

use std::net::TcpListener;

use aio_tests::*;

#[apply(both)]
fn the_hosts_loopback_is_reachable_only_with_net_host(w: &World) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let connect = format!("bash -c ': > /dev/tcp/127.0.0.1/{}'", listener.local_addr().unwrap().port());
    w.blocks("", &[&connect]);
    w.blocks("--net none", &[&connect]);
    assert!(listener.accept().is_err());
    w.inside("--net host", &connect).ok();
    eventually("the connection arrives", || listener.accept().is_ok());
}

#[apply(both)]
fn the_default_network_has_no_route_out_and_knows_its_own_names(w: &World) {
    w.inside("", "tail -n +2 /proc/net/route; getent hosts localhost $(hostname) > /dev/null").prints("");
}

#[apply(both)]
fn net_host_uses_the_hosts_resolver_settings(w: &World) {
    w.inside("--net host", "cat /etc/resolv.conf").prints(w.host("cat /etc/resolv.conf || true").text());
}

/// Listens on an address that is not loopback's, and runs its arguments with a client of it appended.
const LISTEN: &str = r#"
import socket, subprocess, sys
server = socket.create_server(("192.0.2.1", 8000))
sys.exit(subprocess.call(sys.argv[1:] + ["--", "bash", "-c", ": > /dev/tcp/192.0.2.1/8000"]))
"#;

#[apply(root_only)]
fn a_failure_for_want_of_a_network_names_the_flag(w: &World) {
    w.write("../listen.py", LISTEN);
    let in_own_network = |flags| {
        let set_up = "busybox ip link set lo up; busybox ip address add 192.0.2.1/32 dev lo";
        w.host(&format!("unshare --net sh -ec '{set_up}; python3 ../listen.py aio-run {flags}'"))
    };
    in_own_network("--net host").ok();
    in_own_network("--report ../report").exits(1).says("--net");
    assert_eq!(w.host("cat ../report").json()["denied"][0], "network");
}
