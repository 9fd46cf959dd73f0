//! The back end `oci`, with gVisor, and with runtimes that share the host's kernel.

use std::io::{Write, read_to_string};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::thread;

use aio_tests::*;
use rustix::process::Signal;

use crate::contract::{Rig, contract, world};

const GVISOR: &str = "--backend oci:runsc";
const OWN: &str = "--backend oci:aio-runtime";
const NO_GVISOR: &str = "gVisor's runsc is not installed";

fn has_gvisor() -> bool {
    ["/usr/bin/runsc", "/usr/local/bin/runsc"].iter().any(|path| Path::new(path).exists())
}

/// Installs the runtimes, and returns the flags that choose each.
fn runtimes(w: &World) -> Vec<&'static str> {
    w.copy_program("aio-backend");
    w.copy_program("aio-runtime");
    let mut found = vec![OWN];
    match has_gvisor() {
        true => found.push(GVISOR),
        false => skip(NO_GVISOR),
    }
    found
}

mod gvisor {
    use super::*;

    struct Gvisor(World);

    impl From<Account> for Gvisor {
        fn from(account: Account) -> Self {
            Self(world(account, ""))
        }
    }

    impl Rig for Gvisor {
        const BACKEND: &str = "oci:runsc";

        fn world(&self) -> &World {
            &self.0
        }

        fn obstacle(&self) -> Option<String> {
            (!has_gvisor()).then(|| NO_GVISOR.into())
        }
    }

    contract!(Gvisor, both);
}

mod own_runtime {
    use super::*;

    struct OwnRuntime(World);

    impl From<Account> for OwnRuntime {
        fn from(account: Account) -> Self {
            let w = world(account, "");
            w.copy_program("aio-runtime");
            Self(w)
        }
    }

    impl Rig for OwnRuntime {
        const BACKEND: &str = "oci:aio-runtime";

        fn world(&self) -> &World {
            &self.0
        }
    }

    contract!(OwnRuntime, both);
}

#[apply(both)]
fn ordinary_work_runs_on_gvisors_kernel_and_is_reviewed(w: &World) {
    if !runtimes(w).contains(&GVISOR) {
        return;
    }
    let script = r#"dmesg | head -n 1
        python3 -Sc 'import os; os.rename("src", "lib"); print(6 * 7)'
        echo more >> README
        cat lib/*
        ls -l README | cut -c 1; stat -c %s README
        git status --short"#;
    w.inside(GVISOR, script)
        .ok()
        .shows("gVisor")
        .shows("42\ncode\n-\n11\n")
        .shows(" M README")
        .shows("?? lib/");
    let endless = format!("aio-run {GVISOR} -- sh -c 'echo a; echo b >&2; while :; do echo c; done' 2>&1");
    w.host(&format!("set +o pipefail; {endless} | head -n 3; echo ${{PIPESTATUS[0]}}"))
        .prints("a\nb\nc\n141");
    let is_blocking = "python3 -Sc 'import os; print(os.get_blocking(1))'";
    w.host(&format!("aio-run {GVISOR} -- true; {is_blocking}")).prints("True");
    w.host("cat README src/main.txt").prints("hello\ncode");
    w.host("aio-run apply >&2; cat README lib/main.txt").prints("hello\nmore\ncode");
}

/// Debian's gVisor has the init trace every thread.
#[apply(user_only)]
fn threads_jobs_and_debuggers_behave_under_gvisor(w: &World) {
    if !runtimes(w).contains(&GVISOR) {
        return;
    }
    w.probe("traced");
    w.inside(GVISOR, "exec traced").exits(139).shows("thread\nstopped\ncontinued\nsubmitted\nattached\n");
}

#[apply(both)]
fn the_command_is_confined_as_by_default(w: &World) {
    let mut runtimes = runtimes(w);
    let runc = beside_programs("engines/usr/sbin/runc");
    match std::fs::read(runc) {
        Ok(program) => {
            w.start_host("install /dev/stdin $SCRATCH/bin/runc").send(program).finish().ok();
            runtimes.push("--backend oci:runc");
        }
        Err(_) => skip("runc is not among the engines"),
    }
    ["syscall", "spawn"].into_iter().for_each(|name| w.probe(name));
    w.host("mkdir $SCRATCH/shared").ok();
    let (keyctl, unshare) = (libc::SYS_keyctl, libc::SYS_unshare);
    let script = format!(
        r#"try() {{ if (eval "$1") >/dev/null 2>&1; then echo "can $1"; else echo "cannot $1"; fi; }}
        id -u; id -g; find README -printf '%U:%G\n'; umask; hostname
        grep -E '^Cap(Inh|Prm|Eff|Bnd)' /proc/self/status
        python3 -Sc 'import ctypes; print(ctypes.CDLL(None).prctl(39, 0, 0, 0, 0))'
        echo /proc/self/fd/* /*
        syscall {unshare} 0x10000000; syscall {keyctl} 0 -3
        try 'spawn 8'; try 'spawn 40'; try 'spawn 40'
        try 'cat /outside/canary'; try 'echo > /outside/canary'; try 'echo > /etc/new'
        try 'grep . /proc/timer_list'; try 'echo other > /proc/sys/kernel/hostname'
        try 'cat /proc/1/root/run/config.json'; try 'cat /dev/.aio-post/*'
        chmod 700 /dev/.aio-init /outside/canary 2>/dev/null || :
        try 'touch /shared/file'; try 'chmod u+s /shared/file'; try 'mknod /shared/node c 0 0'
        try 'head -c 2M /dev/zero > /tmp/large'"#
    );
    let flags = "--pids 20 --tmpfs /tmp:1M --mount $OUTSIDE:/outside --mount $SCRATCH/shared:/shared:rw";
    let measure = w.inside(flags, &script);
    measure
        .shows("can spawn 8\ncannot spawn 40\ncannot spawn 40\ncan cat")
        .shows("can touch /shared/file\ncannot chmod");
    for runtime in runtimes {
        w.keeps("$OUTSIDE", || {
            w.inside(&format!("{runtime} {flags} 7</dev/null"), &script).prints(measure.text());
        });
        w.host("stat -c %a $SCRATCH/bin/aio-backend").prints("755");
        w.host("cd $SCRATCH/shared; stat -c '%n %a %u' *; rm file").prints(&format!("file 644 {}", w.uid));
    }
}

#[apply(user_only)]
fn neither_the_image_nor_a_variable_acts_on_the_runtime(w: &World) {
    let runtimes = runtimes(w);
    w.busybox_image();
    // A dynamic program that started in this image, or with this variable, would complain.
    w.host("cd $IMAGE; echo /absent.so > etc/ld.so.preload; rmdir tmp; ln -s /run tmp").ok();
    let flags = "--image $IMAGE --workspace none --env LD_PRELOAD=/absent.so --env $'ODD=\\xff,\\n'";
    for runtime in &runtimes {
        let script = r#"echo $LD_PRELOAD; printf %s "$ODD" | xxd -p; ls /tmp/ /run"#;
        let outcome = w.inside(&format!("{runtime} {flags}"), script);
        outcome.ok().shows("/absent.so\nff2c0a\n").never_mentions("config.json").quietly();
    }
    // This link leads a share to where the stage could look for its job.
    w.host("ln -s /proc $IMAGE/share; mkdir -p self/fd; cd self/fd; touch $(seq 0 40)").ok();
    w.inside(&format!("{OWN} {flags} --mount $PROJECT:/share"), "echo ran").prints("ran");
    w.host("cd $IMAGE; rmdir dev; mkdir elsewhere; ln -s /elsewhere dev").ok();
    w.inside(&format!("{OWN} {flags}"), "echo ran").refused(125, "/dev is a symbolic link");
}

#[apply(user_only)]
fn signals_and_the_terminal_reach_the_command(w: &World) {
    for runtime in runtimes(w) {
        let mut job =
            w.start(runtime, "trap 'echo heard' USR1; echo ready; while :; do sleep 9 & wait || :; done");
        job.awaits("ready").signal(Signal::USR1).awaits("heard").signal(Signal::TERM).finish().exits(143);

        let script = r#"trap "stty size" WINCH; stty size; read word; echo "got $word"; while :; do sleep 9 & wait; done"#;
        let mut job = w.terminal(&format!("exec aio-run {runtime} -- sh -c '{script}'"));
        job.awaits("24 200").send("it\r").awaits("got it").resize(30, 100).awaits("30 100");
        job.send("\x03").finish().exits(130);
    }
    w.host("mkfifo $SCRATCH/unread").ok();
    w.inside(&format!("{OWN} 1<>$SCRATCH/unread"), "head -c 100000 /dev/zero; kill $$").exits(143);
}

#[apply(user_only)]
fn only_what_is_allowed_is_reached_through_the_gateway(w: &World) {
    let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [allowed, denied] = listeners.each_ref().map(|listener| listener.local_addr().unwrap().port());
    let runtimes = runtimes(w);
    let (count, server) = (runtimes.len(), listeners[0].try_clone().unwrap());
    thread::spawn(move || {
        server.incoming().take(count).try_for_each(|client| client?.write_all(b"served\n"))
    });
    let script = format!("bash -c 'cat < /dev/tcp/127.0.0.1/{allowed}; cat < /dev/tcp/127.0.0.1/{denied}'");
    for runtime in runtimes {
        w.inside(&format!("{runtime} --allow localhost:{allowed}"), &script)
            .exits(1)
            .shows("served")
            .says("refused");

        let flags = format!("{runtime} --publish 127.0.0.1:0:8000 --net-log $SCRATCH/log");
        let serve = "busybox nc -l -p 8000 -e echo published";
        let mut job = w.start_host(&format!("exec aio-run {flags} -- {serve} 2>&1"));
        let line = job.line();
        let address = line.rsplit(' ').next().unwrap().trim();
        eventually("the host reaches the port", || {
            TcpStream::connect(address).and_then(read_to_string).is_ok_and(|text| text == "published\n")
        });
        job.finish().ok();
        w.host("cat $SCRATCH/log; rm $SCRATCH/log").shows(r#""kind":"published""#);
    }
}

#[apply(user_only)]
fn a_failure_of_the_runtime_is_told_from_the_commands(w: &World) {
    let runtimes = runtimes(w);
    w.inside("--backend oci:youki-absent", "true").refused(125, "youki-absent is not installed");
    w.inside("--backend oci:/bin/true", "true").refused(125, "the OCI runtime true failed");
    w.inside(&format!("{OWN} --cap-add CHOWN --device /dev/null"), "true")
        .refused(125, "--cap-add, --device");
    w.inside(&format!("{OWN} --tmpfs /dev/more"), "true").refused(125, "/dev/more");
    w.host(&format!("aio-run {OWN} -- ./README")).refused(126, "README");
    w.inside(OWN, "exit 125").exits(125).quietly();
    w.host("aio-run doctor").shows("aio-runtime runs a sandbox");
    if runtimes.contains(&GVISOR) {
        w.inside(GVISOR, "kill -KILL 1; sleep 60").exits(137);
        let wrapper = "#!/bin/sh\nexec runsc --platform=absent \"$@\"\n";
        w.start_host("install /dev/stdin $SCRATCH/bin/runsc-broken").send(wrapper).finish().ok();
        let outcome = w.inside("--backend oci:runsc-broken", "true");
        let last = outcome.exits(125).stderr.lines().last().unwrap_or_default();
        assert!(last.contains("the OCI runtime runsc-broken failed") && last.contains("absent"), "{outcome}");
    }
}
