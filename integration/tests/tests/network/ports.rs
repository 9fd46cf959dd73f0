//! `--allow-host-port` and `--publish`, on loopback.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};

use aio_tests::*;
use rustix::process::Signal;

use crate::lab::Lab;

#[apply(both)]
fn only_the_given_port_of_the_host_answers(w: &World) {
    let [given, other] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [port, closed] = [&given, &other].map(|listener| listener.local_addr().unwrap().port());
    for flags in [format!("--allow-host-port {port}"), format!("--allow 127.0.0.1:{port}")] {
        w.blocks(&flags, &[format!("bash -c ': > /dev/tcp/127.0.0.1/{closed}'")]);
        w.inside(&flags, &format!("exec bash -c 'echo hello > /dev/tcp/localhost/{port}'")).ok();
        given.set_nonblocking(true).unwrap();
        assert_eq!(std::io::read_to_string(given.accept().unwrap().0).unwrap(), "hello\n");
    }
    other.set_nonblocking(true).unwrap();
    assert!(other.accept().is_err());
}

#[apply(both)]
fn a_published_port_reaches_a_server_on_any_address_and_ends_with_the_supervisor(w: &World) {
    w.write("$HOME/.local/bin/client.py", include_str!("client.py"));
    for (address, flags) in [("127.0.0.1", ""), ("::1", ""), ("0.0.0.0", "--net restricted")] {
        let run =
            format!("exec aio-run {flags} -p 0:80 -- python3 ~/.local/bin/client.py serve {address} 80 2>&1");
        let mut job = w.start_host(&run);
        let said = job.awaits("listening").output();
        let host =
            said.lines().find_map(|line| line.strip_prefix("aio-run: port 80 is published at ")).unwrap();
        assert!(host.starts_with("127.0.0.1:"), "{host}");
        let (mut stream, mut answer) = (TcpStream::connect(host).unwrap(), String::new());
        stream.write_all(b"it").and_then(|()| stream.shutdown(Shutdown::Write)).unwrap();
        stream.read_to_string(&mut answer).unwrap();
        assert_eq!(answer, "got it");
        job.signal(Signal::KILL).finish().exits(137);
        assert!(TcpStream::connect(host).is_err());
    }
}

#[apply(both_with_admin)]
fn a_port_is_published_beyond_loopback_only_when_asked(w: &World) {
    let lab = Lab::new(w);
    let mut job = lab
        .start("-p 9000 -p 0.0.0.0:9001:9000 -p '[::1]:9002:9000' -p 9003", "client.py serve 127.0.0.1 9000");
    job.awaits("listening");
    for place in ["127.0.0.1 9000", "192.0.2.2 9001", "::1 9002"] {
        lab.host(&format!("client.py ask {place}")).prints("got it");
    }
    lab.host("client.py echo 192.0.2.2 9000").prints("ConnectionRefusedError");
    lab.host("client.py echo 127.0.0.1 9003").prints("ConnectionResetError");
    lab.blocks("-p 9004", &["curl -sS web.test", "curl -sS 203.0.113.1", "curl -sS localhost:8000"]);
    assert_eq!(lab.saw(""), 0);
}
