//! `--net bridge`.

use aio_tests::*;
use rustix::process::Signal;

use crate::lab::Lab;

/// Gives the lab a tun device of its own, with this mode.
fn with_tun<'a>(w: &'a World, mode: &str) -> Option<Lab<'a>> {
    if w.host("test -c /dev/net/tun").code != 0 {
        skip("this machine has no tun device");
        return None;
    }
    let lab = Lab::new(w);
    lab.admin(&format!("mount -t tmpfs -o mode=755 tun /dev/net; mknod -m {mode} /dev/net/tun c 10 200"));
    Some(lab)
}

#[apply(both_with_admin)]
fn all_is_open_but_the_hosts_loopback(w: &World) {
    let Some(lab) = with_tun(w, "666") else { return };
    let script =
        "curl -sS https://web.test inner.test; client.py datagram 192.0.2.1; curl -sS 192.0.2.1:8000";
    lab.inside("--net bridge", script).prints("secure\nfar\nanswered\nfar").quietly();
    let hosts = ["localhost", "127.0.0.1", "[::1]", "192.0.2.2", "pinned.test", "198.18.0.1"];
    lab.blocks("--net bridge", &hosts.map(|host| format!("curl -sS -m 1 '{host}:8001'")));
    assert_eq!(lab.saw("host connection"), 0);

    // A probe for duplicate addresses makes older versions of pasta stall.
    lab.inside("--net bridge", "cat /proc/sys/net/ipv6/conf/eth0/accept_dad").prints("0");

    lab.admin("echo nameserver 127.0.0.53 > /etc/resolv.conf");
    // Those versions still lose about one in 200 of the first connections over IPv6.
    let script =
        "curl -sS web.test localhost:8001; curl -s -m 3 --retry 3 -o /tmp/six https://six.test; cat /tmp/six
        client.py serve 127.0.0.1 80";
    let mut job = lab.start("--net bridge --allow-host-port 8001 -p 9000:80", script);
    job.awaits("far\nhost\nsecure\nlistening");
    lab.host("client.py ask 127.0.0.1 9000").prints("got it");
}

#[apply(both_with_admin)]
fn a_pasta_that_closes_what_it_inherits_works(w: &World) {
    let Some(lab) = with_tun(w, "666") else { return };
    let wrapper = "#!/usr/bin/python3\nimport os, signal, sys\nsignal.signal(signal.SIGPIPE, signal.SIG_DFL)\nos.closerange(3, 1024)\nos.execv('/usr/bin/pasta', sys.argv)";
    lab.write("$SCRATCH/pasta", wrapper);
    lab.admin("mount -t tmpfs -o mode=755 bin /usr/local/bin; install $SCRATCH/pasta /usr/local/bin");
    lab.inside("--net bridge", "curl -sS web.test").prints("far");
}

#[apply(both_with_admin)]
fn pasta_ends_with_the_supervisor(w: &World) {
    let Some(lab) = with_tun(w, "666") else { return };
    for signal in [Signal::TERM, Signal::KILL] {
        let mut job = lab.start("--net bridge", "echo started; exec sleep 60");
        let parent = job.awaits("started").pid();
        let pid = lab.host(&format!("pgrep -P {parent} -f -- --config-net")).text().to_owned();
        job.signal(signal).finish().fails();
        let is_running =
            || std::fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|words| !words.is_empty());
        eventually("pasta ends", || !is_running());
    }
}

#[apply(user_with_admin)]
fn what_the_bridge_lacks_is_named(w: &World) {
    let Some(lab) = with_tun(w, "600") else { return };
    lab.inside("--net bridge", "echo ran").refused(125, "/dev/net/tun: permission denied").says("--allow");
    let doctor = |name: &str| {
        let checks = lab.host("aio-run doctor --json").json();
        checks.as_array().unwrap().iter().find(|check| check["name"] == name).unwrap()["ok"] == true
    };
    assert!(doctor("--allow") && !doctor("--net bridge"));
    lab.admin("chmod 666 /dev/net/tun");
    assert!(doctor("--net bridge"));
    lab.admin("mount --bind /bin/false $(command -v pasta)");
    lab.inside("--net bridge", "echo ran").refused(125, "pasta did not start");
}
