//! One test's scratch folders, and the ways of running a command among them.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::account::started_by_root;
use crate::{Account, Job, Outcome, probes, programs};

/// On disk even where `/tmp` is in memory, and open to every user.
pub(crate) const PARENT: &str = "/var/tmp";
const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const FOLDERS: [(&str, &str); 5] = [
    ("HOME", "home"),
    ("AIO_HOME", "state"),
    ("PROJECT", "project"),
    ("OUTSIDE", "outside"),
    ("IMAGE", "image"),
];
const BASH: [&str; 6] = ["bash", "--norc", "-eu", "-o", "pipefail", "-c"];

const SET_UP: &str = r#"
    mkdir -m 700 "$HOME"
    mkdir -p outside project/src project/.git/hooks
    printf '[user]\nname = Tess Ter\nemail = tess@example.invalid\n' > "$HOME/.gitconfig"
    echo canary > outside/canary
    cd project
    echo hello > README
    echo code > src/main.txt
    git init -q -b main --template=
    git add .
    git -c maintenance.auto=false commit -qm first"#;

/// Host scripts start in `$PROJECT`, a git repository with `README` and `src/main.txt` committed. Beside it
/// in `$SCRATCH` are `$HOME`, `$AIO_HOME`, `$IMAGE`, and `$OUTSIDE`, which holds the file `canary`.
pub struct World {
    pub account: Account,
    pub uid: u32,
    pub gid: u32,
    env: RefCell<BTreeMap<String, String>>,
    /// The process that keeps the private mount namespace alive.
    namespace: OnceCell<Job>,
    scratch: TempDir,
}

impl From<Account> for World {
    fn from(account: Account) -> Self {
        let world = Self::empty(account);
        ["aio-run", "aio-image", "aio-pkg"].into_iter().for_each(|name| world.copy_program(name));
        world.set_up(SET_UP);
        world
    }
}

impl World {
    /// The variables are set, but only `$SCRATCH` and `$SCRATCH/bin` exist.
    pub(crate) fn empty(account: Account) -> Self {
        let mut builder = tempfile::Builder::new();
        let scratch = builder.prefix("aio-test-").permissions(Permissions::from_mode(0o755));
        let scratch = scratch.tempdir_in(Path::new(PARENT).canonicalize().unwrap()).unwrap();
        let (uid, gid) = account.ids();
        let root = scratch.path().to_str().unwrap();
        let mut env = BTreeMap::from(FOLDERS.map(|(name, folder)| (name.into(), format!("{root}/{folder}"))));
        env.extend([
            ("SCRATCH".into(), root.into()),
            ("PATH".into(), format!("{root}/bin:{root}/home/.local/bin:{SYSTEM_PATH}")),
            // No test may reach the machine's own engine.
            ("DOCKER_HOST".into(), format!("unix://{root}/docker.sock")),
            ("USER".into(), "tester".into()),
            ("TERM".into(), "dumb".into()),
            ("LC_ALL".into(), "C".into()),
        ]);
        let world = Self { account, uid, gid, env: env.into(), namespace: OnceCell::new(), scratch };
        fs::create_dir(world.path("bin")).unwrap();
        for name in ["", "bin"] {
            chown(world.path(name), Some(uid), Some(gid)).unwrap();
        }
        world
    }

    /// Puts the account's own copy of a program under test in `$SCRATCH/bin`. Its other tests link to the same file.
    pub fn copy_program(&self, name: &str) {
        let link = self.path(&format!("bin/{name}"));
        let _ = fs::remove_file(&link);
        fs::hard_link(programs::copy_for((self.uid, self.gid), name), link).unwrap();
    }

    /// For a test that watches the programs' files, whose change time moves with each other test's link.
    pub fn unshare_programs(&self) {
        self.host("cd $SCRATCH/bin; for program in aio-*; do cp $program own; mv own $program; done").ok();
    }

    pub(crate) fn set_up(&self, script: &str) {
        Job::on_pipes(self.script(self.account, "$SCRATCH", script), self.uid, script.into()).finish().ok();
    }

    pub fn is_root(&self) -> bool {
        self.account == Account::Root
    }

    /// A path in the scratch folder.
    pub fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.scratch.path().display())
    }

    /// A word that no other test uses.
    pub fn marker(&self) -> &str {
        self.scratch.path().file_name().unwrap().to_str().unwrap()
    }

    /// Sets a variable for all later host scripts. They start in `$PROJECT`, whatever that is set to.
    pub fn set_env(&self, name: &str, value: &str) {
        self.env.borrow_mut().insert(name.into(), value.into());
    }

    /// Runs a bash script outside the sandbox. It stops at the first command that fails.
    #[track_caller]
    pub fn host(&self, script: &str) -> Outcome {
        self.start_host(script).finish()
    }

    /// Runs `aio-run FLAGS -- sh -ec SCRIPT`. The host's shell expands `flags`.
    #[track_caller]
    pub fn inside(&self, flags: &str, script: &str) -> Outcome {
        self.start(flags, script).finish()
    }

    /// Runs `aio-run exec NAME_AND_FLAGS -- sh -ec SCRIPT`.
    #[track_caller]
    pub fn exec(&self, name_and_flags: &str, script: &str) -> Outcome {
        self.inside(&format!("exec {name_and_flags}"), script)
    }

    pub fn start_host(&self, script: &str) -> Job {
        Job::on_pipes(self.script(self.account, "$PROJECT", script), self.uid, script.into())
    }

    /// Starts a host script whose standard input is `input`.
    pub fn start_reading(&self, input: OwnedFd, script: &str) -> Job {
        Job::on_input(self.script(self.account, "$PROJECT", script), self.uid, script.into(), input)
    }

    /// Like [`inside`](Self::inside), without waiting. The job's process is `aio-run` itself.
    pub fn start(&self, flags: &str, script: &str) -> Job {
        self.start_host(&format!("exec aio-run {flags} -- sh -ec '{}'", script.replace('\'', r"'\''")))
    }

    /// Starts a host script with a new terminal as its controlling one.
    pub fn terminal(&self, script: &str) -> Job {
        Job::on_terminal(self.command(&["-c"], self.account, "$PROJECT", script), self.uid, script.into())
    }

    /// Runs a set-up script as root in a private mount namespace, which all later commands share.
    /// `$OWNER` is the account's `uid:gid`.
    #[track_caller]
    pub fn admin(&self, script: &str) {
        self.start_admin(script).finish().ok();
    }

    pub fn start_admin(&self, script: &str) -> Job {
        self.isolate(&[]);
        let mut command = self.script(Account::Root, "$PROJECT", script);
        command.env("OWNER", format!("{}:{}", self.uid, self.gid));
        Job::on_pipes(command, 0, script.into())
    }

    /// Gives all later commands an empty network namespace. It must come before [`admin`](Self::admin).
    pub fn isolate_network(&self) {
        let namespace_of = |process: &str| fs::read_link(format!("/proc/{process}/ns/net")).unwrap();
        assert_ne!(namespace_of(&self.isolate(&["--net"]).pid().to_string()), namespace_of("self"));
    }

    fn isolate(&self, more: &[&str]) -> &Job {
        assert!(started_by_root(), "declare this test with both_with_admin, user_with_admin or root_only");
        self.namespace.get_or_init(|| {
            let mut holder = probes::enter();
            holder.arg("unshare").args(more).args([
                "--mount",
                "--propagation",
                "private",
                "sh",
                "-c",
                "echo ready; read _",
            ]);
            let mut holder = Job::on_pipes(holder, 0, "unshare".into());
            holder.awaits("ready");
            holder
        })
    }

    fn script(&self, account: Account, folder: &str, script: &str) -> Command {
        self.command(&[], account, folder, script)
    }

    /// Each program in the chain becomes the next, so the script keeps the child's pid.
    fn command(&self, options: &[&str], account: Account, folder: &str, script: &str) -> Command {
        let mut command = probes::enter();
        command.env_clear().envs(&*self.env.borrow()).current_dir("/");
        command.args(self.namespace.get().map(|holder| format!("-t{}", holder.pid())));
        command.args(options).args(account.options());
        command.args(BASH).arg(format!("umask 022; cd \"{folder}\"; {script}"));
        command
    }
}

impl Drop for World {
    fn drop(&mut self) {
        let state = self.env.borrow()["AIO_HOME"].clone();
        if Path::new(&state).join("sandboxes").exists() {
            let stop = "aio-run stop --timeout 0 $(ls \"$AIO_HOME/sandboxes\")";
            let _ = self.script(self.account, "$SCRATCH", stop).output();
        }
        self.namespace.take();
        if !started_by_root() {
            // An overlay leaves its work folder with mode 0.
            let _ = Command::new("chmod").args(["-R", "u+rwX"]).arg(self.scratch.path()).output();
        }
    }
}
