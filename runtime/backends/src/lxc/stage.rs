//! In the nest: runs `lxc-start`, hands the streams to the container's init, and passes signals on to it.

use std::fs::{self, File};
use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use aio_launch::{Channel, Status};
use aio_sys::text::{escaped, exact};
use aio_sys::{Context, Error, Result, fail, pidfd};
use nix::sys::signal::{SigSet, Signal};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};
use rustix::process::{PidfdFlags, getpid, pidfd_open};
use rustix::stdio;
use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};
use serde::{Deserialize, Serialize};

use super::ENTRY_ROLE;
use crate::nest::post::{self, Post};
use crate::nest::{STATE, TREE, init};

const CONFIG: &str = "config";
const LOG: &str = "log";
const MAX_LOG_BYTES: u64 = 4 << 10;
/// The first of LXC's errors is the cause, and the later ones say what it stopped.
const MAX_LOG_LINES: usize = 2;
/// LXC opens this file in a container's root, which waits for ever if it is a FIFO, and then removes it.
const PIN: &str = ".lxc_keep";

/// Each message is only the descriptor that it carries.
type Descriptors = Channel<(), ()>;

#[derive(Serialize, Deserialize)]
pub struct Job {
    #[serde(with = "exact")]
    pub program: PathBuf,
    pub config: String,
    pub init: post::Job,
}

pub fn stage(Job { program, config, init }: Job) -> Result<Status> {
    check_tree()?;
    fs::write(Path::new(STATE).join(CONFIG), config).context(|| "cannot write LXC's configuration")?;
    let post = Post::new(init)?;
    let (ours, theirs) = socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)
        .context(|| "cannot make a socket pair")?;
    let channel = Descriptors::from(ours);
    // LXC changes the mode of its own streams, so it never gets the command's.
    for stream in [stdio::stdin(), stdio::stdout(), stdio::stderr()] {
        channel.send(&(), Some(stream))?;
    }
    let mut lxc = start(&program, theirs)?;
    // LXC would pass signals on too, but SIGHUP as SIGTERM.
    let first_process = channel.receive()?.and_then(|((), pidfd)| pidfd);
    loop {
        match (SigSet::all().wait().context(|| "cannot wait for LXC")?, &first_process) {
            (Signal::SIGCHLD, _) => {
                if let Some(status) = lxc.try_wait().context(|| "cannot wait for LXC")? {
                    return post.result().unwrap_or_else(|| Err(failure(status)));
                }
            }
            (Signal::SIGTSTP | Signal::SIGTTIN | Signal::SIGTTOU, _) | (_, None) => {}
            (signal, Some(process)) => {
                post.note_size();
                // The command may have ended just now.
                let _ = pidfd::send_signal(process.as_fd(), signal as i32);
            }
        }
    }
}

/// The container's first process. It takes the command's streams, and becomes the nest's init.
pub fn enter() -> u8 {
    let take_streams = || {
        let cannot = || "cannot take the command's streams";
        let channel = Descriptors::from(stdio::stdin().try_clone_to_owned().context(cannot)?);
        // They wait for the init from here on.
        SigSet::all().thread_set_mask().context(|| "cannot block signals")?;
        let own = pidfd_open(getpid(), PidfdFlags::empty()).context(|| "cannot open a pidfd")?;
        channel.send(&(), Some(own.as_fd()))?;
        for replace in [stdio::dup2_stdin::<OwnedFd>, stdio::dup2_stdout, stdio::dup2_stderr] {
            let Some(((), Some(stream))) = channel.receive()? else { fail!("{}", cannot()) };
            replace(stream).context(cannot)?;
        }
        Ok(())
    };
    match take_streams() {
        Ok(()) => init::main(),
        Err(error) => {
            eprintln!("{error}");
            1
        }
    }
}

/// Refuses an image that would act on LXC.
fn check_tree() -> Result<()> {
    let find = |name: &str| Path::new(TREE).join(name).symlink_metadata();
    if find(PIN).is_ok() {
        fail!("the image has /{PIN}, a name that LXC keeps for itself");
    }
    // LXC makes mount points there, and would follow the link out of the tree.
    if find("dev").is_ok_and(|found| found.is_symlink()) {
        fail!("/dev is a symbolic link in the image, and must be an ordinary folder");
    }
    Ok(())
}

fn start(program: &Path, channel: OwnedFd) -> Result<Child> {
    // With it LXC insists on shedding groups, which a namespace with one id may not.
    remove_capability_from_bounding_set(CapabilitySet::SETGID).context(|| "cannot drop a capability")?;
    let log = File::create(Path::new(STATE).join(LOG)).context(|| "cannot make LXC's log")?;
    let [entry, flag, _] = init::command();
    Command::new(program)
        .args(["--foreground", "--name=sandbox", "--logfile=none", "--lxcpath", STATE, "--rcfile"])
        .arg(Path::new(STATE).join(CONFIG))
        .args(["--", entry, flag, ENTRY_ROLE])
        .envs([("HOME", STATE), ("XDG_RUNTIME_DIR", STATE)])
        .stdin(channel)
        .stdout(Stdio::null())
        .stderr(log)
        // In a group of its own, it gets no signal that this process passes on too.
        .process_group(0)
        .spawn()
        .context(|| format!("cannot run {}", escaped(program)))
}

/// With LXC's own words, if it left any.
fn failure(status: ExitStatus) -> Error {
    let mut log = Vec::new();
    let _ = File::open(Path::new(STATE).join(LOG))
        .and_then(|file| file.take(MAX_LOG_BYTES).read_to_end(&mut log));
    let log = String::from_utf8_lossy(&log);
    let lines: Vec<_> = log.lines().take(MAX_LOG_LINES).collect();
    Error::new(format!(
        "LXC failed: {}",
        if lines.is_empty() { status.to_string() } else { lines.join("; ") }
    ))
}
