//! A cluster of one test's own: its API in an empty network namespace here, and its node in the guest.

use std::ops::Deref;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, thread};

use aio_tests::{Job, Outcome, World, beside_programs, skip};

/// A step on an emulated node can take minutes on a busy machine.
const PATIENCE: Duration = Duration::from_secs(600);
/// QEMU's own network. It reaches nothing but the namespace's loopback, which it shows at 198.51.100.2.
const NIC: &str = "user,model=virtio-net-pci,net=198.51.100.0/24,ipv6=off,\
    hostfwd=tcp:127.0.0.1:2222-:2222,hostfwd=tcp:127.0.0.1:10250-:10250";

/// Host scripts have `kubectl`, the shipped files in `$SHIPPED`, and those of this folder in `$HERE`.
pub struct Cluster<'a> {
    world: &'a World,
    daemons: Vec<Job>,
}

impl<'a> Cluster<'a> {
    /// Only the API server. `None` if the test is skipped.
    pub fn without_node(world: &'a World) -> Option<Self> {
        Self::start(world, "")
    }

    /// The node may join after this returns. `None` if the test is skipped.
    pub fn with_node(world: &'a World) -> Option<Self> {
        if env::var_os("AIO_CLUSTER").is_none() {
            skip("the guest lane runs it");
            return None;
        }
        let mut cluster = Self::start(world, "controllers")?;
        ["aio-mcp", "aio-runtime"].into_iter().for_each(|name| world.copy_program(name));
        // boot.sh writes beside the disk, and is given no time to clean up.
        let guest = beside_programs("guest");
        cluster.host(&format!("ln -s '{}'/{{disk,kernel-new,initramfs-new}} .", guest.display())).ok();
        cluster.daemon(&format!(
            "unshare --mount --pid --fork $HERE/files.sh
            GUEST_NIC={NIC} GUEST_TIMEOUT=3600 $SHIPPED/../tests/guest/boot.sh . files.tar v2-new root /guest/node/node.sh"
        ));
        Some(cluster)
    }

    fn start(world: &'a World, options: &str) -> Option<Self> {
        let programs = beside_programs("kubernetes");
        if !programs.join("inputs").exists() {
            skip("it needs the programs that \"make prepared\" puts in target/kubernetes");
            return None;
        }
        let sources = env!("CARGO_MANIFEST_DIR");
        world.isolate_network();
        world.set_env("SHIPPED", &format!("{sources}/../containerd"));
        world.set_env("HERE", &format!("{sources}/tests/engines/kubernetes"));
        world.set_env("KUBERNETES", programs.to_str().unwrap());
        world.set_env("KUBECONFIG", &world.path("project/kubeconfig"));
        world.host("ln -s \"$KUBERNETES\"/control/* $SCRATCH/bin").ok();
        let mut cluster = Self { world, daemons: Vec::new() };
        cluster.daemon(&format!("$HERE/control.sh {options}"));
        cluster.awaits("test -e ready").ok();
        Some(cluster)
    }

    /// Starts a script that is to run for as long as the cluster does. All of its processes end with the job's input.
    pub fn daemon(&mut self, script: &str) {
        let script = format!("(set +e; (set -e; {script}); touch ended) &>> daemons.log & cat");
        self.daemons.push(self.start_host(&format!("exec unshare --pid --kill-child bash -c '{script}'")));
    }

    /// Repeats a host script until it succeeds.
    #[track_caller]
    pub fn awaits(&self, script: &str) -> Outcome {
        self.repeats(|| self.host(script), |outcome| outcome.code == 0)
    }

    /// Waits as `kubectl wait` does, also for an object that does not exist yet.
    #[track_caller]
    pub fn awaits_state(&self, arguments: &str) {
        self.awaits(&format!("kubectl wait --timeout 10s {arguments}")).ok();
    }

    #[track_caller]
    pub fn repeats(&self, attempt: impl Fn() -> Outcome, is_done: impl Fn(&Outcome) -> bool) -> Outcome {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let outcome = attempt();
            if is_done(&outcome) {
                return outcome;
            }
            outcome.check(!Path::new(&self.path("project/ended")).exists(), "every daemon to go on running");
            outcome.check(Instant::now() < deadline, format_args!("another result within {PATIENCE:?}"));
            thread::sleep(Duration::from_millis(500));
        }
    }

    /// Runs a bash script as root of the node. It stops at the first command that fails.
    #[track_caller]
    pub fn on_node(&self, script: &str) -> Outcome {
        let mut client =
            self.start_host("timeout 50 busybox nc 127.0.0.1 2222 | sed '$ { /^succeeded$/ d; q 1 }'");
        client.send(format!(
            "(set -eu; {script}\n) </dev/null 2>&1; [ $? = 0 ] && echo succeeded || echo failed; exit\n"
        ));
        client.finish()
    }
}

impl Deref for Cluster<'_> {
    type Target = World;

    fn deref(&self) -> &World {
        self.world
    }
}

impl Drop for Cluster<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            let report = self.host("tail -n 30 *.log; kubectl get pods,events -A --request-timeout 10s");
            eprintln!(
                "{}{}",
                report.stdout,
                self.on_node("tail -n 30 /var/log/{containerd,kubelet}.log").stdout
            );
        }
        for daemon in self.daemons.iter_mut().rev() {
            let _ = daemon.finish();
        }
    }
}
