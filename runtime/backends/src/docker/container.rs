//! One `docker run`, whose pid 1 is this program and calls back on a socket.

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::time::UNIX_EPOCH;

use aio_launch::Plan;
use aio_launch::cgroup::Usage;
use aio_sys::{Context, Error, Result};
use rustix::fs::{Mode, OFlags, openat};
use rustix::net::{SocketAddrUnix, SocketFlags, accept_with, bind, listen};

use super::client::{Call, Client, Info, Woken};
use super::handover::new_socket;
use super::inside;
use super::mounts::{self, Mounts};
use super::place::Place;
use crate::message::INIT;

const SOCKET: &str = "socket";

/// The flags that shut out whatever the engine's defaults or the image would add.
pub fn common_flags(place: &Place) -> Result<Vec<String>> {
    let program = std::env::current_exe().context(|| "cannot find this program")?;
    let fixed = [
        "run",
        "--rm",
        "--pull=never",
        "--network=none",
        "--ipc=private",
        "--cgroupns=private",
        "--cap-drop=ALL",
        "--security-opt=no-new-privileges",
        "--init=false",
        "--no-healthcheck",
        "--log-driver=none",
        // The engine would create the image's, even in the project. A later flag wins.
        "--workdir=/",
        // Under NVIDIA's runtime, an image can ask for the devices with this variable.
        "--env=NVIDIA_VISIBLE_DEVICES=void",
    ];
    let own = [
        format!("--name={}", place.container()),
        format!("--entrypoint={INIT}"),
        mounts::bind(&program, INIT.as_ref(), true)?,
    ];
    Ok(fixed.into_iter().map(Into::into).chain(own).collect())
}

/// An engine that cannot enforce a limit would only warn.
pub fn limit_flags(plan: &Plan, engine: &Info) -> Result<Vec<String>> {
    let memory = plan.limits.memory_bytes;
    let cpus = plan.limits.cpu_millis.map(|millis| format!("--cpus={}.{:03}", millis / 1000, millis % 1000));
    let limits = [
        (memory.map(|bytes| format!("--memory={bytes}")), engine.memory_limit, "--memory", "memory"),
        (memory.map(|bytes| format!("--memory-swap={bytes}")), engine.swap_limit, "--memory", "swap"),
        (cpus, engine.cpu_cfs_quota, "--cpus", "CPU time"),
        (
            plan.process.max_tasks.map(|count| format!("--pids-limit={count}")),
            engine.pids_limit,
            "--pids",
            "processes",
        ),
    ];
    let judge = |(flag, is_enforced, setting, what): (Option<String>, bool, &str, &str)| {
        let refusal = || {
            Error::new(format!(
                "the Docker engine cannot enforce {setting}: it has no cgroup that limits {what}"
            ))
            .with_remedy("see the warnings of \"docker info\", or use --backend namespace")
        };
        flag.map(|flag| if is_enforced { Ok(flag) } else { Err(refusal()) })
    };
    limits.into_iter().filter_map(judge).collect()
}

/// All but the image.
pub fn flags(plan: &Plan, place: &Place, mounts: &Mounts<'_>) -> Result<Vec<String>> {
    let mut flags = common_flags(place)?;
    flags.push(format!("--user={}:{}", plan.process.uid, plan.process.gid));
    flags.extend(plan.process.groups.iter().map(|group| format!("--group-add={group}")));
    flags.extend(plan.hostname.iter().map(|name| format!("--hostname={name}")));
    flags.extend(
        plan.sysctls.iter().map(|(path, value)| format!("--sysctl={}={value}", path.replace('/', "."))),
    );
    flags.push(mounts::bind(&place.path().join(SOCKET), inside::SOCKET.as_ref(), true)?);
    flags.extend_from_slice(&mounts.flags);
    Ok(flags)
}

pub fn listen_in(place: &Place) -> Result<OwnedFd> {
    let open = || {
        let (listener, folder) = (new_socket()?, File::open(place.path())?);
        // An address is shorter than a path may be.
        let path = format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd());
        bind(&listener, &SocketAddrUnix::new(&*path)?)?;
        fs::set_permissions(path, Permissions::from_mode(0o666))?;
        listen(&listener, 1)?;
        io::Result::Ok(listener)
    };
    open().context(|| "cannot make a socket for the container")
}

/// Returns the client, which stays until the container has been removed, and the connection to pid 1.
pub fn start(client: &Client, flags: &[String], image: &str, listener: &OwnedFd) -> Result<(Call, OwnedFd)> {
    let mut command = client.command(flags);
    command.args([image, inside::SERVE]);
    let mut call = Call::start(command)?;
    if client.wait_for(&call, Some(listener.as_fd()))? == Woken::ByEnd {
        return client.finish(&mut call).and(Err(Error::new("it ended at once")));
    }
    if let Some(warning) = call.complaint().filter(|words| words.contains("discarded")) {
        return Err(Error::new(warning));
    }
    let socket = accept_with(listener, SocketFlags::CLOEXEC).context(|| "cannot hear from it")?;
    Ok((call, socket))
}

/// `cgroups` is the container's `/sys/fs/cgroup`, of either version, which goes with its pid 1.
pub fn usage(cgroups: &OwnedFd) -> Usage {
    let number = |files: [&str; 2], key: &str| {
        files.iter().find_map(|name| {
            let file =
                openat(cgroups, *name, OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK, Mode::empty());
            let text = io::read_to_string(File::from(file.ok()?).take(4096)).ok()?;
            text.lines().find_map(|line| line.strip_prefix(key)?.parse().ok())
        })
    };
    Usage {
        peak_memory_bytes: number(["memory.peak", "memory/memory.max_usage_in_bytes"], ""),
        oom_kills: number(["memory.events", "memory/memory.oom_control"], "oom_kill "),
        tasks_refused: number(["pids.events", "pids/pids.events"], "max "),
    }
}

/// For a container whose pid 1 was killed, and whose cgroup is therefore gone.
pub fn recorded_oom_kills(client: &Client, place: &Place) -> Option<u64> {
    let now = UNIX_EPOCH.elapsed().ok()?;
    let until = format!("--until={}.{:09}", now.as_secs(), now.subsec_nanos());
    let container = format!("--filter=container={}", place.container());
    let events =
        client.ask(["events", "--since=1", &until, &container, "--filter=event=oom", "--format=oom"]);
    Some(events.ok()?.lines().count() as u64)
}
