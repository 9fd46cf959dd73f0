//! The server behind `--fetch-packages`, spoken to directly. Stand-ins for apt and micromamba have no packages.

use aio_tests::{Job, World, apply, both, eventually, processes_naming};

use crate::fixtures::{packages, titles};

/// The parent of the server, as aio-run is.
const LAUNCHER: &str = r#"
import socket, subprocess, sys
listener = socket.socket(socket.AF_UNIX)
listener.bind("door")
listener.listen(64)
server = subprocess.Popen(["aio-pkg", "serve-requests"], stdin=listener, process_group=0,
                          stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
print("ready", flush=True)
server.wait()
"#;

const CLIENT: &str = r#"
import os, socket
def connect(request):
    client = socket.socket(socket.AF_UNIX)
    client.connect("door")
    try: client.sendall(request.encode())
    except BrokenPipeError: pass
    return client
def ask(request):
    for line in connect(request + "\n").makefile():
        if not line.startswith("say "): return line.strip()
"#;

fn open(w: &World, stand_in: &str) -> Job {
    packages(w, &["hello 1"]);
    for tool in ["apt-get", "apt-cache", "micromamba"] {
        w.start_host(&format!("install /dev/stdin $SCRATCH/bin/{tool}"))
            .send(format!("#!/bin/sh\n{stand_in}\n"))
            .finish()
            .ok();
    }
    w.set_env("LAUNCHER", LAUNCHER);
    let mut launcher = w.start_host(r#"exec python3 -c "$LAUNCHER""#);
    launcher.awaits("ready");
    launcher
}

fn client(w: &World, code: &str) -> Job {
    w.set_env("CLIENT", &format!("{CLIENT}\n{code}"));
    w.start_host(r#"exec python3 -uc "$CLIENT""#)
}

#[apply(both)]
fn a_request_is_a_name_and_never_reaches_the_hosts_own_files(w: &World) {
    let _server = open(w, "exit 1");
    w.host(
        "cp -r $SCRATCH/src/hello-1 secret; printf '#!/bin/sh\n' | install /dev/stdin $SCRATCH/bin/secret",
    )
    .ok();
    for (request, answer) in [
        ("'hello'", "ok"),
        ("'secret'", "error cannot "),
        ("'./secret'", "is not a valid name"),
        ("os.getcwd() + '/secret'", "is not a valid name"),
        ("'--from=host secret'", "is not a valid name"),
        ("'hello=1 --from host'", "is not a valid version"),
        ("'hello>=2'", "never fetched from elsewhere"),
        ("'x' * 1024", "longer than the limit of 1024 bytes"),
    ] {
        client(w, &format!("print(ask({request}))")).finish().ok().shows(answer);
    }
    assert_eq!(titles(&w.host("aio-pkg list --json").json()), "hello 1");
    w.host("aio-pkg build secret").ok().shows("from host");
}

#[apply(both)]
fn what_apt_says_about_its_sources_stays_on_the_host(w: &World) {
    let _server = open(w, "echo 'E: cannot reach /token-1234/' >&2; exit 1");
    client(w, "print(connect('other\\n').makefile().read())")
        .finish()
        .ok()
        .shows("error cannot fetch")
        .never_mentions("token-1234");
    w.host("aio-pkg build --from apt other").fails().says("token-1234");
}

#[apply(both)]
fn a_teams_name_is_never_fetched_from_elsewhere(w: &World) {
    let _server = open(w, "exit 1");
    w.host("cd $SCRATCH; key=$(aio-pkg keygen); aio-pkg publish team; aio-pkg repo add team team --key $key; aio-pkg drop hello").ok();
    client(w, "print(ask('hello'))").finish().ok().shows("aio-pkg pull hello");
}

#[apply(both)]
fn silent_or_greedy_clients_do_not_hang_the_server(w: &World) {
    let _server = open(w, "exit 1");
    let code = "
idle = [connect('hel')]
print(ask('hello'))
idle += [connect('') for _ in range(16)]
print(ask('hello'))
print({client.makefile().readline().strip() for client in idle[:14]})
answers = [ask('hello') for _ in range(70)]
print(answers.count('ok'), answers[-1])";
    client(w, code).finish().ok().shows(
        "ok\nerror more than 16 requests are waiting\n{'error no whole line came within 5 seconds'}\n\
         63 error this sandbox has made its 64 requests",
    );
}

#[apply(both)]
fn the_server_and_its_build_end_with_their_parent(w: &World) {
    let (started, tool) = (w.path("started"), w.path("bin/apt-"));
    let mut launcher = open(w, &format!("touch {started}; while sleep 1; do :; done"));
    let mut waiting = client(w, "print(ask('slow'))");
    eventually("the build starts", || std::path::Path::new(&started).exists());
    assert!(!processes_naming(&tool).is_empty());
    launcher.signal(rustix::process::Signal::KILL);
    waiting.finish().prints("None");
    eventually("the build ends", || processes_naming(&tool).is_empty());
}
