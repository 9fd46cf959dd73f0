//! A machine of one test's own, on which an engine can use its default sockets, folders and cgroups.

use std::cell::RefCell;
use std::path::Path;
use std::{fs, thread};

use aio_tests::{Account, Bundle, Job, Outcome, World, eventually};

/// Unless it is given a command, it waits, and exits with [`ON_SIGTERM`].
pub const IMAGE: &str = "localhost/busybox:latest";
pub const ON_SIGTERM: i32 = 7;
/// With its own networking turned off.
pub const DOCKERD: &str = "dockerd --log-level warn --bridge none --iptables=false --ip-masq=false";
/// Waits in a container of [`IMAGE`] until its signal handler is in place.
pub const AWAIT_READY: &str = "sh -c 'until test -e /dev/shm/ready; do usleep 10000; done'";

/// New mount, network, pid, IPC, UTS and cgroup namespaces, which `node.sh` furnishes. Scripts find the image
/// in `/tmp/image.tar` and the shipped configuration in `$SHIPPED`. There is no runtime but
/// `/usr/local/bin/aio-runtime`, which notes each call and becomes the program under test.
pub struct Node {
    daemons: RefCell<Vec<Job>>,
    holder: Job,
    /// The words that make a script run as the node's user.
    user: RefCell<String>,
    /// Dropped last, it ends every process in the test's cgroups and removes them.
    bundle: Bundle,
}

/// The folder in which the engines' packages are unpacked.
pub fn engines() -> String {
    let engines = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("engines").display().to_string();
    assert!(Path::new(&engines).is_dir(), "no engines: run \"integration/setup.sh engines {engines}\"");
    engines
}

impl From<Account> for Node {
    fn from(account: Account) -> Self {
        let engines = engines();
        let sources = env!("CARGO_MANIFEST_DIR");
        let bundle = Bundle::from(account);
        let mut holder = bundle.start_host(&format!(
            "ENGINES='{engines}' SHIPPED='{sources}/../containerd' \
            exec unshare --mount --net --ipc --uts --pid --kill-child --mount-proc \
            bash '{sources}/tests/engines/node.sh'"
        ));
        holder.awaits("ready");
        bundle.set_env("SHIPPED", "/usr/local/share/aio-runtime");
        bundle.set_env("DOCKER_HOST", "unix:///run/docker.sock");
        bundle.set_env("TMPDIR", "/tmp");
        // A client in /usr/local could be too new for the daemon.
        bundle.set_env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        Self { daemons: RefCell::default(), holder, user: RefCell::default(), bundle }
    }
}

impl Node {
    /// The machine outside, which shares `$SCRATCH` and the variables with the node.
    pub fn world(&self) -> &World {
        &self.bundle
    }

    /// Runs a bash script, in `/tmp`. It stops at the first command that fails.
    #[track_caller]
    pub fn run(&self, script: &str) -> Outcome {
        self.start(script).finish()
    }

    pub fn start(&self, script: &str) -> Job {
        self.bundle.start_host(&self.entering(script))
    }

    /// Starts a script on a terminal of 24 rows and 200 columns.
    pub fn terminal(&self, script: &str) -> Job {
        self.bundle.terminal(&self.entering(script))
    }

    /// Starts a daemon, and waits until the script `probe` succeeds.
    #[track_caller]
    pub fn serve(&self, daemon: &str, probe: &str) {
        self.daemons.borrow_mut().push(self.start(&format!("exec {daemon} &>> $SCRATCH/daemon.log")));
        self.awaits(probe);
    }

    #[track_caller]
    pub fn awaits(&self, script: &str) {
        eventually(script, || self.run(script).code == 0);
    }

    /// Makes an account with subordinate ids, and runs all later scripts as it.
    #[track_caller]
    pub fn log_in(&self) {
        self.run("useradd --no-log-init --create-home --home-dir /run/home tester; test -s /etc/subuid").ok();
        self.user.replace("setpriv --reuid tester --regid tester --clear-groups env HOME=/run/home".into());
    }

    /// Asserts that the engine gave each of these commands or flags to `aio-runtime`.
    #[track_caller]
    pub fn runtime_got(&self, words: &[&str]) {
        let calls = self.file("calls");
        for word in words {
            assert!(calls.split([' ', '\n', '=']).any(|given| given == *word), "no call had {word:?}");
        }
    }

    fn file(&self, name: &str) -> String {
        fs::read_to_string(self.bundle.path(name)).unwrap_or_default()
    }

    fn entering(&self, script: &str) -> String {
        let (holder, user) = (self.holder.pid(), self.user.borrow());
        format!(
            r#"for group in /sys/fs/cgroup/{{*/$ID,$ID/node}}; do
                if [ -d $group ]; then echo 0 > $group/cgroup.procs; fi
            done
            read -r first _ < <(cat /proc/{holder}/task/{holder}/children; echo)
            exec nsenter --all --target $first {user} bash --norc -eu -o pipefail -c 'cd /tmp
            {}'"#,
            script.replace('\'', r"'\''")
        )
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("calls of the runtime:\n{}\ndaemon:\n{}", self.file("calls"), self.file("daemon.log"));
        }
    }
}
