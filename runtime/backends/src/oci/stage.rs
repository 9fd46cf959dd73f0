//! In the nest: writes the bundle, runs the runtime, and passes signals on through it.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::symlink;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

use aio_launch::plan::Process;
use aio_launch::{Program, Status};
use aio_sys::text::{escaped, exact};
use aio_sys::{Context, Errno, Error, Kind, Result, Root, fail, seccomp};
use nix::sys::signal::{SigSet, Signal};
use oci_spec::runtime::Spec;
use rustix::fs::OFlags;
use rustix::process::{WaitOptions, getpgrp, setpgid, setsid, waitpid};
use serde::{Deserialize, Serialize};

use crate::nest::init::ENDING;
use crate::nest::post::{self, Post};
use crate::nest::{STATE, TREE};

const PATH: &str = "PATH=/usr/sbin:/usr/bin:/sbin:/bin";
const LOG: &str = "log.json";
/// Only there does gVisor say why it has crashed.
pub const PANIC_LOG: &str = "/run/panic";
const MAX_LOG: u64 = 1 << 20;
const MAX_WORDS: usize = 1000;

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub name: String,
    #[serde(with = "exact")]
    pub program: PathBuf,
    pub flags: Vec<String>,
    /// A filter for the runtime itself.
    pub guard: Option<Vec<u8>>,
    pub spec: Spec,
    pub init: post::Job,
}

pub fn stage(job: Job) -> Result<Status> {
    let Job { name, program, flags, guard, spec, init } = job;
    write_bundle(spec)?;
    let post = Post::new(init)?;
    let id = container_id()?;
    // Some runtimes act on the name that they are called by.
    let link = Path::new("/tmp").join(&name);
    let cannot_run = || format!("cannot run {}", escaped(&program));
    symlink(&program, &link).context(cannot_run)?;
    let flags = [vec!["--root".into(), format!("{STATE}/containers")], flags].concat();
    let log = format!("{STATE}/{LOG}");
    let action = ["--log", &log, "--log-format", "json", "run", "--bundle", STATE, &id];
    let words = flags.iter().map(String::as_str).chain(action).map(Into::into);
    let argv = [link.clone().into()].into_iter().chain(words).collect();
    let own_group = getpgrp();
    let confine = || {
        // In a session of its own, it may read the terminal, and gets no signal that this process passes on too.
        // The leader of a group cannot start one.
        setpgid(None, Some(own_group)).and_then(|()| setsid()).context(|| "cannot start a session")?;
        let install = |guard: &Vec<u8>| seccomp::install(guard, 0);
        guard.as_ref().map_or(Ok(()), install).context(|| "cannot install the seccomp filter")
    };
    let runtime = Program::find(&Process { argv, env: vec![PATH.into()], ..Process::default() }, None)
        .and_then(|found| found.spawn(confine))
        .map_err(|error| error.with_kind(Kind::Failed))
        .context(cannot_run)?;
    loop {
        match named().wait().context(|| "cannot wait for the runtime")? {
            Signal::SIGCHLD => {
                let ended = waitpid(Some(runtime), WaitOptions::NOHANG);
                if let Some((_, status)) = ended.context(|| "cannot wait for the runtime")? {
                    let status = ExitStatus::from_raw(status.as_raw());
                    // gVisor lets the workload kill its pid 1.
                    let was_killed = post.has_started() && status.code() == Some(128 + libc::SIGKILL);
                    let killed = was_killed.then_some(Ok(Status::Killed(libc::SIGKILL)));
                    return post.result().or(killed).unwrap_or_else(|| Err(failure(&name, status)));
                }
            }
            Signal::SIGTSTP | Signal::SIGTTIN | Signal::SIGTTOU => {}
            signal => {
                post.note_size();
                if post.has_started() {
                    let mut kill = Command::new(&link);
                    kill.args(&flags).args(["kill", &id, &(signal as i32).to_string()]);
                    kill.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
                    // It fails if the command has ended just now.
                    kill.status().context(cannot_run)?;
                } else if ENDING.contains(&(signal as i32)) {
                    return Ok(Status::Killed(signal as i32));
                }
            }
        }
    }
}

fn write_bundle(mut spec: Spec) -> Result<()> {
    check_mount_points(&mut spec)?;
    lift_sources(&mut spec).context(|| "cannot prepare the bundle's mounts")?;
    let write = || fs::write(Path::new(STATE).join("config.json"), serde_json::to_vec(&spec)?);
    write().context(|| "cannot write the bundle")
}

/// All but the real-time signals.
fn named() -> SigSet {
    Signal::iterator().collect()
}

/// gVisor names an abstract socket after it, and with `--net host` all sandboxes share those names.
fn container_id() -> Result<String> {
    let namespace = rustix::fs::stat("/proc/self/ns/pid").context(|| "cannot name the container")?;
    Ok(format!("aio-{}", namespace.st_ino))
}

/// A runtime follows a link in a source outside the tree, and one in a target could uncover the init's place.
fn check_mount_points(spec: &mut Spec) -> Result<()> {
    let tree = Root::open(TREE.as_ref()).context(|| "cannot open the sandbox's tree")?;
    let is_link = |path: &Path| tree.resolve_without_links(path, OFlags::PATH).err() == Some(Errno::LOOP);
    let mounts = spec.mounts_mut().get_or_insert_default();
    // gVisor leaves it alone if it leads to a mount of its own.
    mounts.retain(|mount| mount.destination() != Path::new("/tmp") || !is_link(mount.destination()));
    match mounts.iter().map(|mount| mount.destination()).find(|path| is_link(path)) {
        Some(path) => {
            fail!("{} is a symbolic link in the image, and must be an ordinary folder", escaped(path))
        }
        None => Ok(()),
    }
}

/// Some runtimes mount onto the tree where it is, which would cover the sources that lie in it.
fn lift_sources(spec: &mut Spec) -> std::io::Result<()> {
    for (number, mount) in spec.mounts_mut().iter_mut().flatten().enumerate() {
        if let Some(source) = mount.source().as_ref().filter(|source| source.starts_with(TREE)) {
            let place = Path::new(STATE).join(format!("source-{number}"));
            fs::create_dir(&place)?;
            rustix::mount::mount_bind_recursive(source, &place)?;
            mount.set_source(Some(place));
        }
    }
    Ok(())
}

/// With the runtime's panic or the last error in its log, if it left one.
fn failure(name: &str, status: ExitStatus) -> Error {
    let read = |path: &Path| {
        let mut bytes = Vec::new();
        let _ = File::open(path).and_then(|file| file.take(MAX_LOG).read_to_end(&mut bytes));
        String::from_utf8_lossy(&bytes).into_owned()
    };
    let (panic, log) = (read(PANIC_LOG.as_ref()), read(&Path::new(STATE).join(LOG)));
    let entries =
        serde_json::Deserializer::from_str(&log).into_iter::<serde_json::Value>().map_while(Result::ok);
    let last = entries.filter(|entry| entry["level"] == "error" || entry["level"] == "fatal").last();
    let panic = panic.lines().find(|line| line.starts_with("panic:") || line.starts_with("fatal error:"));
    let words = match panic.or(last.as_ref().and_then(|entry| entry["msg"].as_str())) {
        Some(words) => words.trim().chars().take(MAX_WORDS).collect(),
        None => status.to_string(),
    };
    Error::new(format!("the OCI runtime {} failed: {words}", escaped(name)))
}
