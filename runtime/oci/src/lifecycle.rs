//! `start`, `kill`, `pause`, `resume` and `delete`.

use std::path::Path;
use std::time::Duration;

use aio_launch::gate;
use aio_sys::text::escaped;
use aio_sys::{Context, Errno, Error, Result, fail};
use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
use rustix::mount::{UnmountFlags, unmount};
use rustix::process::Pid;

use crate::container::{Container, Folder, Id, Record, Status, missing};
use crate::hooks::{self, State};
use crate::host::Host;
use crate::identity::{Identity, ends_within};
use crate::log;
use crate::notify::Relay;
use crate::sockets::Address;

/// The socket at which a created container waits.
pub const GATE: &str = "start";
const PROMPTLY: Duration = Duration::from_millis(250);

/// Engines match on these words.
pub fn not_running(id: &Id, status: Status) -> Error {
    Error::new(format!("container not running: {id} is {status}"))
}

pub fn start(host: &Host, id: &Id) -> Result<()> {
    let container = Container::load(host, id)?;
    let pid = match container.status()? {
        (Status::Created, Some(first)) => first.pid,
        (status, _) => fail!("cannot start container {id}, which is {status}"),
    };
    check_process(&container)?;
    let relay = Relay::listen(&container)?;
    let started = match gate::open(&Address::of(&container.file(GATE))?.short) {
        Ok(false) => fail!("cannot start container {id}, which has been started or has ended"),
        opened => after_start(&container, pid, opened.map(drop)),
    };
    // Its state stays, for the caller to delete.
    started.inspect_err(|_| stop(&container).unwrap_or_else(|error| log::warn(&error.to_string())))?;
    relay.map_or(Ok(()), |relay| relay.await_ready(pid))
}

pub fn check_process(container: &Container) -> Result<()> {
    if !container.record.has_process {
        fail!("cannot start container {}: its config.json has no process", container.id());
    }
    Ok(())
}

/// Hooks run in the bundle, if that is still there.
fn enter_bundle(container: &Container) {
    let _ = std::env::set_current_dir(&container.record.bundle);
}

/// As in runc, the `poststart` hooks run whether or not the program has `started`.
pub fn after_start(container: &Container, pid: Pid, started: Result<()>) -> Result<()> {
    let started = started.and_then(|()| container.first.map_or(Ok(()), Identity::check_executed));
    let (status, pid) = if started.is_ok() { (Status::Running, Some(pid)) } else { (Status::Stopped, None) };
    enter_bundle(container);
    started.and(hooks::all(
        "poststart",
        &container.record.poststart,
        &State::of(container, status, pid),
        None,
    ))
}

pub fn kill(host: &Host, id: &Id, signal: i32, all: bool) -> Result<()> {
    let container = Container::load(host, id)?;
    let ((status, first), record) = (container.status()?, &container.record);
    // A frozen process does not act on SIGKILL, and without a pid namespace the others would outlive the first.
    let needs_group = signal == libc::SIGKILL && (status == Status::Paused || !record.has_pid_namespace);
    if (all || needs_group) && record.groups.processes().is_ok_and(|pids| !pids.is_empty()) {
        return record.groups.signal_all(signal);
    }
    match first.map(|first| first.signal(signal)).transpose()? {
        Some(true) => Ok(()),
        _ if all => Ok(()),
        _ => Err(not_running(id, Status::Stopped)),
    }
}

pub fn pause(host: &Host, id: &Id) -> Result<()> {
    let container = Container::load(host, id)?;
    match container.status()?.0 {
        Status::Created | Status::Running => container.record.groups.freeze(true),
        status => Err(not_running(id, status)),
    }
}

pub fn resume(host: &Host, id: &Id) -> Result<()> {
    let container = Container::load(host, id)?;
    match container.status()?.0 {
        Status::Paused => container.record.groups.freeze(false),
        status => fail!("container not paused: {id} is {status}"),
    }
}

pub fn delete(host: &Host, id: &Id, force: bool) -> Result<()> {
    let absent = || if force { Ok(()) } else { Err(missing(id)) };
    let Some(folder) = Folder::open(host, id, force)? else { return absent() };
    let mut stored = folder.read()?;
    // A creation that has no process yet ends by itself, one way or the other.
    if !matches!(stored, Some((_, Some(_), _))) {
        if !folder.acquire()? {
            return absent();
        }
        stored = folder.read()?;
    }
    let Some((record, first, is_created)) = stored else {
        return folder.check_unused().and_then(|()| folder.remove()).and(absent());
    };
    let container = Container { folder, record, first, is_created };
    let status = match container.status()? {
        // Scripts delete straight after `kill`, and runc is slow enough for that to work.
        (Status::Running, Some(first)) if !force && ends_within(&first.pidfd, PROMPTLY) => Status::Stopped,
        (status, _) => status,
    };
    match status {
        Status::Creating | Status::Running | Status::Paused if !force => {
            fail!("cannot delete container {id}, which is {status} and not stopped; kill it, or pass --force")
        }
        _ if force => destroy(&container),
        // The spec asks for a warning, but runc's callers learn of a failed hook by the exit status.
        _ => destroy_or(&container, Err),
    }
}

/// Kills the first process, and waits for its end.
fn stop(container: &Container) -> Result<()> {
    let Some(first) = container.first.map(Identity::find).transpose()?.flatten() else { return Ok(()) };
    first.signal(libc::SIGKILL)?;
    // On cgroup v1, a frozen process in any group below the container's holds up its end.
    let groups = &container.record.groups;
    if groups.is_frozen() || !ends_within(&first.pidfd, PROMPTLY) && groups.processes().is_ok() {
        groups.signal_all(libc::SIGKILL)?;
    }
    first.await_end()
}

/// Ends the container, and undoes its creation. If this is killed or fails, it can be repeated.
pub fn destroy(container: &Container) -> Result<()> {
    destroy_or(container, |error| {
        log::warn(&error.to_string());
        Ok(())
    })
}

fn destroy_or(container: &Container, on_failed_hook: fn(Error) -> Result<()>) -> Result<()> {
    // The first process may hold the lock.
    stop(container)?;
    if !container.folder.acquire()? {
        return Ok(());
    }
    let record = &container.record;
    record.groups.remove()?;
    record.rdt.iter().try_for_each(|groups| groups.remove())?;
    record.mount_beneath.map_or(Ok(()), |beneath| detach_root(&record.rootfs, beneath))?;
    container.folder.remove()?;
    let state = State::of(container, Status::Stopped, None);
    enter_bundle(container);
    hooks::each("poststop", &record.poststop, &state, None).try_for_each(|ran| ran.or_else(on_failed_hook))
}

/// Destroys a container whose creation failed with `error`.
pub fn abandon(container: &Container, error: Error) -> Error {
    destroy(container).unwrap_or_else(|left| log::warn(&format!("cannot clean up: {left}")));
    error
}

/// The id of the mount that holds `path`.
pub fn mount_at(path: &Path) -> Result<u64> {
    let found = statx(CWD, path, AtFlags::empty(), StatxFlags::MNT_ID);
    found.map(|found| found.stx_mnt_id).context(|| format!("cannot examine {}", escaped(path)))
}

/// Two containers' mounts on one folder of the host could not be taken off apart. Call it once the record is
/// stored, and before anything else is made.
pub fn check_root_is_free(host: &Host, container: &Container) -> Result<()> {
    let Record { rootfs, mount_beneath: Some(_), .. } = &container.record else { return Ok(()) };
    let ids = Container::ids(host).context(|| format!("cannot list {}", escaped(&host.root)))?;
    let mut others =
        ids.iter().filter(|id| *id != container.id()).filter_map(|id| Container::load(host, id).ok());
    match others.find(|other| other.record.mount_beneath.is_some() && other.record.rootfs == *rootfs) {
        Some(other) => {
            Err(Error::new(format!("container {} has its mounts on {}", other.id(), escaped(rootfs)))
                .with_remedy("give this one a mount namespace, or a root of its own"))
        }
        None => Ok(()),
    }
}

/// For a container whose mounts are in the host's namespace.
fn detach_root(root: &Path, beneath: u64) -> Result<()> {
    match mount_at(root).is_ok_and(|top| top != beneath).then(|| unmount(root, UnmountFlags::DETACH)) {
        None | Some(Err(Errno::INVAL)) => Ok(()),
        Some(detached) => detached.context(|| format!("cannot unmount {}", escaped(root))),
    }
}
