//! `exec`.

use std::os::fd::AsRawFd;
use std::path::PathBuf;

use aio_launch::{Handles, Moment};
use aio_sys::{Context, Result, fail};
use rustix::fs::{Mode, OFlags};
use rustix::thread::{CpuSet, sched_getaffinity};

use crate::args::ExecArgs;
use crate::config::{Config, Document, Process, given};
use crate::container::{Container, Status};
use crate::create::CONFIG;
use crate::descriptors::Passed;
use crate::hooks::State;
use crate::host::Host;
use crate::identity::Identity;
use crate::session::{Session, send_listener};
use crate::{log, plan};

pub fn run(host: &Host, args: &ExecArgs) -> Result<u8> {
    let passed = Passed::find(args.connections.preserve_fds, false)?;
    let mut session = Session::new(&args.connections, args.detach, "setns")?;
    let container = Container::load(host, &args.id)?;
    let (status, first) = match container.status()? {
        (Status::Paused, _) if !args.ignore_paused => {
            fail!("cannot exec in a paused container; resume {}, or pass --ignore-paused", args.id)
        }
        (status @ (Status::Created | Status::Running | Status::Paused), Some(first)) => (status, first),
        (status, _) => fail!("cannot exec in a {status} container"),
    };
    // Whatever is opened through this is the first process's, even if its pid is reused.
    let peer =
        rustix::fs::open(format!("/proc/{}", first.pid), OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
    let Some(peer) = peer.ok().filter(|_| !first.has_ended()) else {
        fail!("cannot exec in a stopped container")
    };

    let config: Config = Document::read(&container.file(CONFIG))?.parse()?;
    let own = config.process.clone().unwrap_or_default();
    let document = args.process.as_deref().map(Document::read).transpose()?;
    let process = match &document {
        Some(document) => completed(document.parse()?, own),
        None => from_flags(args, own),
    };
    let peer_path = PathBuf::from(format!("/proc/self/fd/{}", peer.as_raw_fd()));
    let plan = plan::for_exec(host, &config, &process, &peer_path, container.record.keyring.as_deref())
        .and_then(|plan| set_initial_affinity(&process).map(|()| plan))
        .map_err(|error| document.iter().fold(error, |error, document| document.locate(error, "process")))?;
    session.prepare(Some(&process), &plan)?;

    let entrance = container.record.groups.entrance(&args.cgroup, first.pid)?;
    let attendant = |moment: Moment<'_>| match moment {
        Moment::Spawned(child) => {
            if entrance.needs_adoption() {
                container.record.groups.adopt(child.pid, &config.linux.resources, &log::warn)?;
            }
            container.record.rdt.iter().try_for_each(|groups| groups.add(child.pid))
        }
        Moment::Listening(pid, listener) => {
            send_listener(&config, &State::of(&container, status, Some(first.pid)), pid, listener)
        }
        _ => Ok(()),
    };
    let handles = Handles {
        preserved: passed.count,
        entrance: Some(&entrance),
        attendant: Some(&attendant),
        ..Handles::default()
    };
    let running = session.launch(&plan, handles)?;
    let (pid, identity) = (running.process().pid, Identity::of(running.process())?);
    running.start()?;
    identity.check_executed()?;
    let Some(mut foreground) = session.foreground else { return Ok(0) };
    let status = foreground.wait(pid, None);
    foreground.finish().and(status)
}

/// Whatever confines the container's own process, and `process` leaves out, confines that too.
fn completed(process: Process, own: Process) -> Process {
    let text = |given_text: Option<String>, own| given_text.filter(|text| !text.is_empty()).or(own);
    Process {
        capabilities: process.capabilities.or(own.capabilities),
        rlimits: if process.rlimits.is_empty() { own.rlimits } else { process.rlimits },
        no_new_privileges: process.no_new_privileges.or(own.no_new_privileges),
        apparmor_profile: text(process.apparmor_profile, own.apparmor_profile),
        selinux_label: text(process.selinux_label, own.selinux_label),
        oom_score_adj: process.oom_score_adj.or(own.oom_score_adj),
        scheduler: process.scheduler.or(own.scheduler),
        io_priority: process.io_priority.or(own.io_priority),
        exec_cpu_affinity: process.exec_cpu_affinity.or(own.exec_cpu_affinity),
        ..process
    }
}

fn from_flags(args: &ExecArgs, mut own: Process) -> Process {
    own.env.extend_from_slice(&args.env);
    if let Some((uid, gid)) = args.user {
        let gid = gid.unwrap_or(own.user.gid());
        own.user.set_uid(uid).set_gid(gid);
    }
    let groups = own.user.additional_gids().iter().flatten().chain(&args.additional_gids).copied().collect();
    own.user.set_additional_gids(Some(groups));
    let sets = own.capabilities.get_or_insert_default();
    for name in &args.cap {
        // It is never made inheritable, which would let a file's capabilities raise it for another user.
        let ambient = sets.inheritable.contains(name).then_some(&mut sets.ambient);
        let added = [&mut sets.bounding, &mut sets.permitted, &mut sets.effective].into_iter().chain(ambient);
        added.for_each(|set| set.push(name.clone()));
    }
    Process {
        args: args.command.clone(),
        terminal: Some(args.tty),
        cwd: args.cwd.clone().unwrap_or(own.cwd),
        no_new_privileges: args.no_new_privs.or(own.no_new_privileges),
        apparmor_profile: args.apparmor.clone().or(own.apparmor_profile),
        selinux_label: args.process_label.clone().or(own.selinux_label),
        ..own
    }
}

/// The new process inherits it, and so never runs on another CPU before it is in the cgroup.
fn set_initial_affinity(process: &Process) -> Result<()> {
    let Some(list) = process.exec_cpu_affinity.as_ref().and_then(|affinity| given(&affinity.initial)) else {
        return Ok(());
    };
    aio_launch::set_affinity(&plan::number_list("process.execCPUAffinity.initial", list)?)?;
    let cpus: CpuSet = sched_getaffinity(None).context(|| "cannot read the CPU affinity")?;
    let mask = (0..64).filter(|cpu| cpus.is_set(*cpu)).fold(0_u64, |mask, cpu| mask | 1 << cpu);
    log::debug(format_args!("initial CPU affinity: {mask:#x}"));
    Ok(())
}
