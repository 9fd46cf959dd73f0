//! Runs a program of the host, as root of a user namespace, with the plan's tree at [`TREE`].
//!
//! The engine launches the plan as always, but with this program as its command. That [`stage`] moves into a
//! root that holds nothing of the image, and then into a user namespace of its own. There the plan's user is
//! root and the only id, and the tree's masks and read-only flags are locked. Whatever the stage starts ends
//! with the engine's pid 1. An [`init`] can confine the command inside the other program's container.

pub mod init;
mod pipes;
pub mod post;
pub mod program;
pub mod stage;
mod terminal;
mod tracer;

use std::env;
use std::fs::{self, File};
use std::io::Write;
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};

use aio_launch::plan::{
    Capabilities, Confinement, Entry, Filter, HostPath, Mode, Mount, Process, Source, Step,
};
use aio_launch::{Plan, Status};
use aio_profiles::seccomp::{Guards, assemble, without_listener};
use aio_sandbox::engine::{Ended, Engine};
use aio_sandbox::run::Run;
use aio_sys::{Context, Result, fail};
use nix::sched::{CloneFlags, unshare};
use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
use rustix::stdio;
use rustix::thread::CapabilitySet;
use serde::Serialize;

use crate::message::{self, receive};

/// In the stage's root: the plan's tree, with all of its mounts.
pub const TREE: &str = "/aio/tree";
/// This program, read-only.
pub const OWN_PROGRAM: &str = "/aio/program";
/// An empty folder in memory.
pub const STATE: &str = "/run";
/// Where the engine builds the stage's root. It refuses a link there, so an image cannot redirect these mounts.
const SITE: &str = "/proc";
/// Precedes the name of a part that this program plays in a sandbox.
const ROLE_FLAG: &str = "--nested";

const SYSTEM: [&str; 7] =
    ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/ld.so.cache", "/etc/alternatives"];
const DEVICES: [&str; 6] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];

/// What the other program needs.
pub struct Nest<'a> {
    /// Chooses the function that `main` gives to [`stage::main`].
    pub role: &'a str,
    /// Files and folders of the host to show read-only at their own paths, besides its programs and libraries.
    /// Those that do not exist are left out.
    pub shown: &'a [PathBuf],
    /// The same for devices.
    pub devices: &'a [&'a str],
    /// The limit on processes and threads, with the other program's own.
    pub max_tasks: Option<u64>,
}

impl Nest<'_> {
    /// The stage gets `job`. Its result becomes the run's.
    pub fn run(
        &self,
        run: &Run<'_>,
        plan: &Plan,
        mut engine: Engine<'_>,
        job: &impl Serialize,
    ) -> Result<Ended> {
        let post = message::in_memory(job)?;
        let nested = self.plan(run, plan, &post)?;
        let streams = [stdio::stdin(), stdio::stdout(), stdio::stderr()].map(|fd| (fd, fcntl_getfl(fd)));
        let ended = engine.start(&nested, Some(post.as_fd())).and_then(|started| started.wait());
        // gVisor leaves a socket non-blocking, and the caller's next command shares it.
        for (fd, flags) in streams {
            if let Some(flags) = flags.ok().filter(|flags| !flags.contains(OFlags::NONBLOCK)) {
                let _ = fcntl_setfl(fd, flags);
            }
        }
        let mut ended = ended?;
        ended.outcome.findings.full.retain(|path| !path.starts_with(SITE));
        let killed = Status::Killed(libc::SIGKILL);
        ended.outcome.status = match receive::<Result<Status>>(&post) {
            _ if ended.outcome.timed_out => killed,
            Ok(Ok(status)) => status,
            _ if ended.usage.oom_kills.is_some_and(|kills| kills > 0) => killed,
            Ok(Err(error)) => return Err(error),
            Err(_) => match ended.outcome.status {
                Status::Exited(code) => fail!("the back end's stage ended early, with status {code}"),
                killed => killed,
            },
        };
        Ok(ended)
    }

    fn plan(&self, run: &Run<'_>, plan: &Plan, post: &File) -> Result<Plan> {
        let mut nested = plan.clone();
        nested.filesystem.extend(self.root(run, plan)?);
        // Pid 1 still prepares the renames of folders, whoever makes them. Every other rule is the init's.
        let guards = Guards { writable_overlay: true, ..Guards::default() };
        let program = assemble(guards, Some(&allow_all()))?;
        let arguments = [ROLE_FLAG, self.role, &post.as_raw_fd().to_string()].map(Into::into);
        nested.process = Process {
            argv: [on_site(OWN_PROGRAM).into()].into_iter().chain(arguments).collect(),
            env: Vec::new(),
            max_tasks: self.max_tasks,
            confinement: Confinement {
                // The second one lets a sandbox's root be root in a further user namespace.
                capabilities: Capabilities::uniform(
                    (CapabilitySet::SYS_ADMIN | CapabilitySet::SETFCAP).bits(),
                ),
                may_gain_privileges: false,
                seccomp: Some(Filter { program: without_listener(&program), flags: 0 }),
                seccomp_with_listener: Some(Filter { program, flags: 0 }),
            },
            confine_early: false,
            ..nested.process
        };
        Ok(nested)
    }

    /// The steps that build the stage's root.
    fn root(&self, run: &Run<'_>, plan: &Plan) -> Result<Vec<Step>> {
        let mount =
            |path: &Path, source, read_only| Step::Mount(Mount { target: on_site(path), source, read_only });
        let memory = |path: &str, size: &str| {
            mount(path.as_ref(), Source::Tmpfs { size: size.into(), mode: Mode(0o755), files: None }, false)
        };
        let bind = |target: &Path, path| mount(target, Source::Bind(HostPath { path, id_map: None }), true);
        let own = env::current_exe().context(|| "cannot find this program's file")?;
        let mut steps = vec![
            memory("/", "1m"),
            memory(STATE, "64m"),
            memory(post::FOLDER, "32m"),
            // A user namespace may mount a procfs only beside one that has no masks.
            mount("/proc".as_ref(), Source::Proc, false),
            bind(OWN_PROGRAM.as_ref(), own),
        ];
        steps.extend(
            [TREE, "/tmp", "/sys/fs/cgroup"].map(|path| Step::Create(Entry::dir(on_site(path), 0o755))),
        );

        let mut shown: Vec<&Path> = Vec::new();
        for path in SYSTEM.iter().map(Path::new).chain(self.shown.iter().map(PathBuf::as_path)) {
            if let Ok(real) = fs::canonicalize(path)
                && !shown.iter().any(|folder| path.starts_with(folder))
            {
                steps.push(bind(path, real));
                shown.push(path);
            }
        }
        let device =
            |path: &str, owner| mount(path.as_ref(), Source::Device { path: path.into(), owner }, false);
        steps.extend(DEVICES.map(|path| device(path, None)));
        let ids = plan.ids.as_ref().filter(|_| run.caller.is_root);
        let owner = ids.and_then(|ids| ids.outside(plan.process.uid, plan.process.gid));
        steps.extend(
            self.devices.iter().filter(|path| Path::new(path).exists()).map(|path| device(path, owner)),
        );
        Ok(steps)
    }
}

/// The part that this process is to play in a sandbox, if any.
pub fn role() -> Option<String> {
    let mut words = env::args_os().skip(1);
    words.next().filter(|flag| flag == ROLE_FLAG).and(words.next()?.into_string().ok())
}

/// Whether the sandbox can write to a folder of the host.
pub fn has_writable_share(plan: &Plan) -> bool {
    plan.mounts().any(|mount| !mount.read_only && matches!(mount.source, Source::Bind(_)))
}

/// A filter that only keeps setuid bits and devices out of writable shares.
pub fn share_guard() -> Result<Vec<u8>> {
    let guards = Guards { writable_share: true, ..Guards::default() };
    Ok(without_listener(&assemble(guards, Some(&allow_all()))?))
}

fn allow_all() -> Vec<u8> {
    instruction(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ALLOW)
}

/// Of a seccomp filter. A comparison that fails skips `skipped` others.
fn instruction(code: u32, skipped: u8, value: u32) -> Vec<u8> {
    [&(code as u16).to_ne_bytes()[..], &[0, skipped], &value.to_ne_bytes()].concat()
}

fn on_site(path: impl AsRef<Path>) -> PathBuf {
    Path::new(SITE).components().chain(path.as_ref().components().skip(1)).collect()
}

/// Moves into a new user namespace, in which the present user and group are `uid` and `gid`.
fn become_user(uid: u32, gid: u32, more: CloneFlags) -> Result<()> {
    let (outer_uid, outer_gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    let write = |name: &str, text: &str| {
        File::options().write(true).open(format!("/proc/self/{name}"))?.write_all(text.as_bytes())
    };
    let enter = || {
        unshare(CloneFlags::CLONE_NEWUSER | more)?;
        // gVisor has no such file.
        aio_sys::paths::if_exists(write("setgroups", "deny"))?;
        write("uid_map", &format!("{uid} {outer_uid} 1\n"))?;
        write("gid_map", &format!("{gid} {outer_gid} 1\n"))
    };
    enter().context(|| "cannot make a nested user namespace")
}
