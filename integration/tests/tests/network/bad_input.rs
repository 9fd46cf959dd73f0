//! Rules and ports that cannot work.

use std::net::TcpListener;

use aio_tests::*;

#[apply(both)]
fn a_bad_setting_is_refused_with_its_remedy(w: &World) {
    let busy = TcpListener::bind("127.0.0.1:0").unwrap();
    let publish = format!("-p {}:80", busy.local_addr().unwrap().port());
    w.write("../bad.toml", "allow = ['a.test', 'b.test:http']");
    for (flags, cause) in [
        ("--allow https://a.test/x", "not a URL, as in a.test"),
        ("--allow '*'", "--net bridge"),
        ("--allow a.test,b.test", "give each by itself"),
        ("--allow a.test:70000", "a port from 1 to 65535"),
        ("--allow 10.0.0.1/8", "write 10.0.0.0/8"),
        ("--allow 2001:db8::/32:22", "brackets"),
        ("--allow 127.1", "four decimal numbers"),
        ("--allow ''", "expected a name"),
        ("--allow @githbu", "@github"),
        ("--allow a.test --net host", "--net host contradicts"),
        ("--allow-host-port 0", "a port from 1 to 65535"),
        ("--profile ../bad.toml", "line 1"),
        ("-p 80:http", "[[ADDRESS:]HOST_PORT:]PORT"),
        ("-p 53/udp", "only TCP"),
        ("-p 0:80 --net host", "the host's already"),
        ("-p 192.0.2.77:8080:80", "one of this machine's addresses"),
        ("--net restricted --net-log /absent/log", "cannot write the network's log"),
        ("--workspace write --net restricted --net-log log", "could rewrite it"),
        (&publish, "address already in use; choose another port"),
    ] {
        w.inside(flags, "echo ran").refused(125, cause);
    }
    w.inside("--allow 'localhost:*'", "echo ran").exits(125).says("at most 64").never_mentions("ran\n");
    w.inside("-p 0:9 --allow-host-port 9", "echo ran").exits(125).says("cannot both").never_mentions("ran\n");
}
