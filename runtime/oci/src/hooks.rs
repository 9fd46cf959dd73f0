//! Runs a container's hooks.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use aio_sys::text::escaped;
use aio_sys::{Context, Result, fail};
use nix::spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawn};
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::Pid;
use oci_spec::runtime::Hook;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{PidfdFlags, pidfd_open};
use serde::Serialize;

use crate::config::{Hooks, invalid};
use crate::container::{Container, Id, Status};
use crate::identity::ends_within;

/// How much of the end of a failed hook's output goes into the error.
const SHOWN_BYTES: u64 = 2048;

/// The spec's state, as hooks and seccomp agents get it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct State<'a> {
    oci_version: &'static str,
    id: &'a Id,
    status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    pid: Option<i32>,
    bundle: std::borrow::Cow<'a, str>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    annotations: &'a BTreeMap<String, String>,
}

impl<'a> State<'a> {
    pub fn of(container: &'a Container, status: Status, pid: Option<rustix::process::Pid>) -> Self {
        Self {
            oci_version: crate::SPEC_VERSION,
            id: container.id(),
            status,
            pid: pid.map(rustix::process::Pid::as_raw_pid),
            bundle: container.record.bundle.to_string_lossy(),
            annotations: &container.record.annotations,
        }
    }
}

pub fn check(hooks: &Hooks) -> Result<()> {
    let lists = [
        ("prestart", &hooks.prestart),
        ("createRuntime", &hooks.create_runtime),
        ("createContainer", &hooks.create_container),
        ("startContainer", &hooks.start_container),
        ("poststart", &hooks.poststart),
        ("poststop", &hooks.poststop),
    ];
    for (name, list) in lists {
        for (at, hook) in list.iter().enumerate() {
            if !hook.path().is_absolute() {
                return Err(invalid(format!("hooks.{name}[{at}].path"), "it must be absolute"));
            }
            if hook.timeout().is_some_and(|seconds| seconds <= 0) {
                return Err(invalid(format!("hooks.{name}[{at}].timeout"), "it must be above 0"));
            }
        }
    }
    Ok(())
}

/// Runs them in order, each as its result is taken. One without an `env` gets `default_env`, or else this
/// process's.
pub fn each<'a>(
    name: &'a str,
    hooks: &'a [Hook],
    state: &'a State<'_>,
    default_env: Option<&'a [OsString]>,
) -> impl Iterator<Item = Result<()>> {
    hooks.iter().enumerate().map(move |(at, hook)| {
        run(hook, state, default_env)
            .context(|| format!("error running {name} hook #{at}, {}", escaped(hook.path())))
    })
}

/// Stops at the first that fails.
pub fn all(name: &str, hooks: &[Hook], state: &State<'_>, default_env: Option<&[OsString]>) -> Result<()> {
    each(name, hooks, state, default_env).collect()
}

fn run(hook: &Hook, state: &State<'_>, default_env: Option<&[OsString]>) -> Result<()> {
    // Unlike pipes, files never fill up, and a daemon that the hook leaves behind holds nothing up.
    let files = || -> io::Result<_> {
        let [input, output] =
            ["state", "output"].map(|name| memfd_create(name, MemfdFlags::CLOEXEC).map(File::from));
        let mut input = input?;
        input.write_all(&serde_json::to_vec(state)?)?;
        input.rewind()?;
        Ok((input, output?))
    };
    let (input, output) = files().context(|| "cannot pass it the state")?;
    let pid = spawn(hook, &input, &output, default_env).context(|| "cannot execute it")?;
    let overran = hook.timeout().filter(|seconds| {
        let pidfd = rustix::process::Pid::from_raw(pid.as_raw())
            .and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
        !pidfd.is_some_and(|pidfd| ends_within(&pidfd, Duration::from_secs(seconds.unsigned_abs())))
    });
    if overran.is_some() {
        let _ = killpg(pid, Signal::SIGKILL);
    }
    let ending = match (waitpid(pid, None).context(|| "cannot wait for it")?, overran) {
        (_, Some(seconds)) => format!("it ran past its timeout of {seconds} s"),
        (WaitStatus::Exited(_, 0), _) => return Ok(()),
        (WaitStatus::Exited(_, status), _) => format!("exit status {status}"),
        (WaitStatus::Signaled(_, signal, _), _) => format!("it was killed by {signal}"),
        (other, _) => format!("{other:?}"),
    };
    match tail(output).unwrap_or_default().trim_ascii() {
        [] => fail!("{ending}"),
        text => fail!("{ending}: {}", escaped(OsStr::from_bytes(text))),
    }
}

/// `std::process` would pass on the signals that this process has blocked.
fn spawn(hook: &Hook, input: &File, output: &File, default_env: Option<&[OsString]>) -> io::Result<Pid> {
    let c_strings = |words: Vec<OsString>| {
        words.iter().map(|word| CString::new(word.as_bytes())).collect::<Result<Vec<_>, _>>()
    };
    let listed = |words: &Option<Vec<String>>| {
        words.as_ref().filter(|words| !words.is_empty()).map(|words| words.iter().map(Into::into).collect())
    };
    let own =
        || std::env::vars_os().map(|(name, value)| OsString::from_iter([name, "=".into(), value])).collect();
    let arguments = c_strings(listed(hook.args()).unwrap_or_else(|| vec![hook.path().into()]))?;
    let environment = c_strings(listed(hook.env()).or(default_env.map(<[_]>::to_vec)).unwrap_or_else(own))?;
    let (mut actions, mut attributes) = (PosixSpawnFileActions::init()?, PosixSpawnAttr::init()?);
    for (file, number) in [(input, 0), (output, 1), (output, 2)] {
        actions.add_dup2(file.as_raw_fd(), number)?;
    }
    attributes.set_sigmask(&SigSet::empty())?;
    attributes.set_sigdefault(&Signal::SIGPIPE.into())?;
    // A time-out ends its children too.
    let mut flags = PosixSpawnFlags::POSIX_SPAWN_SETSIGMASK | PosixSpawnFlags::POSIX_SPAWN_SETSIGDEF;
    flags.set(PosixSpawnFlags::POSIX_SPAWN_SETPGROUP, hook.timeout().is_some());
    attributes.set_flags(flags)?;
    Ok(posix_spawn(hook.path().as_path(), &actions, &attributes, &arguments, &environment)?)
}

fn tail(mut output: File) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    output.seek(SeekFrom::Start(output.metadata()?.len().saturating_sub(SHOWN_BYTES)))?;
    output.take(SHOWN_BYTES).read_to_end(&mut text).map(|_| text)
}
