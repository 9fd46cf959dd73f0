//! What must hold in Docker and in Podman, which share a command line.

use aio_tests::Outcome;

use crate::node::{AWAIT_READY, IMAGE, Node, ON_SIGTERM};

/// An engine that is ready, and has the image.
pub struct Engine {
    pub node: Node,
    pub client: &'static str,
}

impl Engine {
    #[track_caller]
    pub fn call(&self, arguments: &str) -> Outcome {
        self.node.run(&format!("{} {arguments}", self.client))
    }

    #[track_caller]
    pub fn run(&self, flags: &str, command: &str) -> Outcome {
        self.call(&format!("run --rm {flags} {IMAGE} {command}"))
    }

    /// Leaves the container `box` running.
    #[track_caller]
    pub fn launch(&self, flags: &str) {
        self.call(&format!("run --detach --name box {flags} {IMAGE}")).ok();
        self.call(&format!("exec box {AWAIT_READY}")).ok();
    }
}

/// Declares these checks as root's tests of a fixture that holds an [`Engine`].
macro_rules! checks {
    ($fixture:ty: $($check:ident),* $(,)?) => {$(
        #[aio_tests::apply(aio_tests::root_only)]
        fn $check(fixture: &$fixture) {
            $crate::docker_style::$check(&fixture.0);
        }
    )*};
}
pub(crate) use checks;

pub fn run_passes_on_streams_and_the_exit_code(e: &Engine) {
    let command = "sh -c 'echo $$ $(cat); echo problem > /dev/stderr; exit 3'";
    let mut job = e.node.start(&format!("{} run --rm -i --user 12:34 {IMAGE} {command}", e.client));
    job.send("hello").finish().exits(3).shows("1 hello").says("problem");
    e.node.runtime_got(&["create", "start", "delete"]);
}

pub fn run_and_exec_get_terminals(e: &Engine) {
    e.launch("");
    let command = "sh -c 'tty; until [ \"$(stty size)\" = \"24 200\" ]; do usleep 10000; done
        echo sized; read word; echo got $word; exit 4'";
    for start in [format!("run --rm -it {IMAGE}"), "exec -it box".into()] {
        let mut job = e.node.terminal(&format!("{} {start} {command}", e.client));
        job.awaits("/dev/pts/0").awaits("sized").send("word\n").awaits("got word").finish().exits(4);
    }
    e.node.runtime_got(&["create", "exec", "--console-socket"]);
}

pub fn exec_is_as_confined_as_the_container(e: &Engine) {
    e.launch("--hostname inner --cap-drop all --cap-add kill --security-opt no-new-privileges");
    for process in ["1", "self"] {
        e.call(&format!("exec box grep -E '^(CapEff|CapBnd|NoNewPrivs|Seccomp):' /proc/{process}/status"))
            .prints("CapEff:\t0000000000000020\nCapBnd:\t0000000000000020\nNoNewPrivs:\t1\nSeccomp:\t2");
    }
    e.call("exec --user 12:34 -w /etc -e A=b box sh -c 'echo $(hostname) $(id -u):$(id -g) $PWD $A; exit 5'")
        .exits(5)
        .shows("inner 12:34 /etc b");
    e.node.runtime_got(&["exec"]);
}

pub fn a_container_is_paused_stopped_and_started_again(e: &Engine) {
    let frozen = "grep -rxE --include freezer.state --include cgroup.events 'FROZEN|frozen 1' /sys/fs/cgroup";
    e.launch("");
    e.call("pause box").ok();
    e.node.run(frozen).ok();
    e.call("unpause box").ok();
    e.node.run(frozen).exits(1);
    e.call("stop box").ok();
    e.call("wait box").prints(&ON_SIGTERM.to_string());
    e.call("start box").ok();
    e.call("kill box").ok();
    e.call("wait box").prints("137");
    e.node.runtime_got(&["pause", "resume", "kill", "delete"]);
}

pub fn limits_are_set_updated_and_reported(e: &Engine) {
    let limit = "exec box sh -c 'cd /sys/fs/cgroup; cat memory.max || cat memory/memory.limit_in_bytes'";
    e.launch("--memory 32m");
    e.call(limit).prints("33554432");
    e.call("update --memory 48m --memory-swap 96m box").ok();
    e.call(limit).prints("50331648");
    e.call("stats --no-stream --format '{{.PIDs}}' box").prints("2");
    e.call("top box").ok().shows("sleep 600");
    e.node.runtime_got(&["update"]);
}

pub fn a_bad_executable_exits_with_126_or_127(e: &Engine) {
    e.run("", "/absent").exits(127).says("/absent");
    e.run("", "absent").exits(127).says("absent");
    e.run("", "/etc/passwd").exits(126).says("permission denied");
    e.launch("");
    e.call("exec box /etc/passwd").exits(126);
    e.node.runtime_got(&["create", "exec"]);
}

pub fn volumes_are_writable_in_a_read_only_root(e: &Engine) {
    e.node.run("mkdir shared; echo from-host > shared/file").ok();
    let flags = "--read-only -v /tmp/shared:/rw -v /tmp/shared:/ro:ro -v named:/named --tmpfs /scratch";
    e.run(
        flags,
        "sh -ec 'cp /ro/file /rw/copy; cp /ro/file /named; touch /scratch/new; ! touch /new /ro/new'",
    )
    .ok()
    .says("touch: /new: Read-only")
    .says("touch: /ro/new: Read-only");
    e.node.run("cat shared/copy").prints("from-host");
    e.run("-v named:/named", "cat /named/file").prints("from-host");
    e.node.runtime_got(&["create"]);
}

pub fn init_is_process_1(e: &Engine) {
    e.run("--init", "sh -c 'echo $PPID; cat /proc/1/comm'").ok().shows("1\n").shows("-init");
    e.node.runtime_got(&["create"]);
}

pub fn only_a_privileged_container_may_mount(e: &Engine) {
    let command = "sh -c 'mount -t tmpfs tmpfs /tmp && test -e /dev/kmsg'";
    e.run("", command).fails().says("permission denied");
    e.run("--privileged", command).ok();
    e.node.runtime_got(&["create"]);
}

pub fn a_container_joins_the_namespaces_of_another(e: &Engine) {
    e.launch("--ipc shareable");
    let links = "sh -c 'for kind in pid net ipc; do readlink /proc/self/ns/$kind; done'";
    let theirs = e.call(&format!("exec box {links}"));
    e.run("--pid container:box --network container:box --ipc container:box", links).prints(theirs.text());
    e.node.runtime_got(&["create", "exec"]);
}
