//! containerd, driven by `ctr`.

use std::ops::Deref;

use aio_tests::{Account, apply, root_only};

use crate::node::{AWAIT_READY, IMAGE, Node, ON_SIGTERM};

const RUN: &str = "ctr run --runc-binary /usr/local/bin/aio-runtime";

struct Containerd(Node);

impl From<Account> for Containerd {
    fn from(account: Account) -> Self {
        let node = Node::from(account);
        serve(&node, "containerd", "default");
        Self(node)
    }
}

impl Deref for Containerd {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.0
    }
}

/// Starts the daemon, and gives one of its namespaces the image.
pub fn serve(node: &Node, daemon: &str, namespace: &str) {
    node.serve(&format!("{daemon} --log-level warn"), "test -S /run/containerd/containerd.sock; ctr version");
    node.run(&format!("ctr --namespace {namespace} images import image.tar")).ok();
}

impl Containerd {
    /// Leaves the container `box` running.
    fn launch(&self, flags: &str) {
        self.run(&format!("{RUN} --detach --null-io {flags} {IMAGE} box")).ok();
        self.run(&format!("ctr task exec --exec-id ready box {AWAIT_READY}")).ok();
    }

    fn awaits_status(&self, status: &str) {
        self.awaits(&format!("ctr task list | grep {status}"));
    }
}

#[apply(root_only)]
fn run_passes_on_streams_and_the_exit_code(c: &Containerd) {
    let mut job = c.start(&format!(
        "{RUN} --rm --seccomp {IMAGE} box sh -c 'read word; echo $$ $word; grep Seccomp: /proc/1/status >&2; exit 3'"
    ));
    job.send("hello\n").awaits("1 hello").finish().exits(3).says("Seccomp:\t2");
    c.runtime_got(&["create", "start", "delete"]);
}

#[apply(root_only)]
fn run_and_exec_get_terminals(c: &Containerd) {
    let script = "sh -c 'tty; read word; echo got $word; exit 4'";
    let mut job = c.terminal(&format!("{RUN} --rm -t {IMAGE} first {script}"));
    job.awaits("/dev/pts/0").send("one\n").awaits("got one").finish().exits(4);
    c.launch("");
    let mut job = c.terminal(&format!("ctr task exec -t --exec-id shell box {script}"));
    job.awaits("/dev/pts/0").send("two\n").awaits("got two").finish().exits(4);
    c.runtime_got(&["create", "exec", "--console-socket"]);
}

#[apply(root_only)]
fn exec_joins_the_container(c: &Containerd) {
    c.launch("");
    c.run("ctr task exec --exec-id one --cwd /etc box sh -c 'cat image-name /proc/1/comm; exit 5'")
        .exits(5)
        .shows("busybox\nsh\n");
    c.run("ctr task exec --exec-id two box cmp /proc/1/cgroup /proc/self/cgroup").ok();
    c.runtime_got(&["exec"]);
}

#[apply(root_only)]
fn a_task_is_paused_resumed_killed_and_deleted(c: &Containerd) {
    let cgroups = "find /sys/fs/cgroup -path '*/default/box'";
    c.launch("");
    c.run(cgroups).ok().shows("/default/box");
    c.run("ctr task pause box").ok();
    c.run("/usr/local/bin/aio-runtime --root /run/containerd/runc/default state box").ok().shows("paused");
    c.run("ctr task resume box; ctr task kill box").ok();
    c.awaits_status("STOPPED");
    c.run("ctr task delete box").says(&format!("exit code {ON_SIGTERM}"));
    c.run(&format!("ctr container delete box; ls /run/containerd/runc/default; {cgroups}")).prints("");
    c.runtime_got(&["pause", "resume", "kill", "delete"]);
}

#[apply(root_only)]
fn ps_and_metrics_see_the_container(c: &Containerd) {
    c.launch("--memory-limit 33554432");
    c.run("ctr task ps box | awk 'NR > 1 {print \"/proc/\" $1 \"/comm\"}' | xargs sort").prints("sh\nsleep");
    let metrics = c.run("ctr task metrics --format json box");
    assert_eq!(metrics.ok().json()["pids"]["current"], 2);
    metrics.shows("33554432");
    c.run("ctr task kill --all --signal KILL box").ok();
    c.awaits_status("STOPPED");
    c.runtime_got(&["ps", "--all"]);
}

#[apply(root_only)]
fn the_reason_for_a_bad_executable_reaches_the_user(c: &Containerd) {
    c.run(&format!("{RUN} --rm {IMAGE} one /absent"))
        .fails()
        .says("/absent")
        .says("no such file or directory");
    c.run(&format!("{RUN} --rm {IMAGE} two /etc/passwd")).fails().says("permission denied");
    c.launch("");
    c.run("ctr task exec --exec-id bad box /absent").fails().says("no such file or directory");
    c.run("ls /run/containerd/runc/default").prints("box");
    c.runtime_got(&["create", "exec"]);
}

#[apply(root_only)]
fn the_service_file_serves_clients_that_name_no_runtime(node: &Node) {
    node.run(
        "mkdir -p /usr/local/libexec/aio-runtime
        ln -sf /usr/local/bin/aio-runtime /usr/local/libexec/aio-runtime/runc",
    )
    .ok();
    serve(node, "env $(sed -n s/^Environment=//p $SHIPPED/containerd-service.conf) containerd", "default");
    node.run(&format!("ctr run --rm {IMAGE} box cat /etc/image-name")).prints("busybox");
    node.runtime_got(&["create", "start", "delete"]);
}
