//! The first process's second thread, which does the slowest steps of a launch while the first one mounts.
//!
//! It makes the network namespace. Where the plan allows, it then takes on the command's privileges and
//! filter, which are a thread's own, and later starts the command.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use aio_sys::seccomp::Listener;
use aio_sys::{Background, Context, Errno, Error, Result};
use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::SigSet;
use rustix::process::Pid;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::channel::{Report, SandboxEnd};
use crate::command::{self, Program};
use crate::credentials;
use crate::ids::refused;
use crate::plan::{Namespace, Plan};

pub struct SecondThread {
    job: Option<Background<Option<Result<Pid>>>>,
    network: Option<Receiver<rustix::io::Result<OwnedFd>>>,
    confined: Option<Receiver<Result<Option<Listener>>>>,
    program: SyncSender<Program>,
}

fn ended() -> Error {
    Error::new("the sandbox's second thread ended early")
}

fn make_network() -> rustix::io::Result<OwnedFd> {
    unshare(CloneFlags::CLONE_NEWNET).map_err(|errno| Errno::from_raw_os_error(errno as i32))?;
    aio_sys::net::loopback_up()
}

/// Makes the namespace, and sends it to a caller who is to connect it.
fn make_network_for(connector: Option<&SandboxEnd>) -> rustix::io::Result<OwnedFd> {
    let namespace = make_network()?;
    let sent = connector.map_or(Ok(()), |caller| caller.send(&Report::MadeNetwork, Some(namespace.as_fd())));
    sent.map(|()| namespace).map_err(|error| error.errno().unwrap_or(Errno::IO))
}

fn cannot_make_network(errno: Errno) -> Error {
    refused(errno, "cannot make the network namespace")
}

fn enter_network(namespace: impl AsFd) -> rustix::io::Result<()> {
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))
}

/// The same job, done sooner by a thread of the caller while that makes its plan and its cgroups. The namespace
/// belongs to the caller's user namespace, so it does not serve a plan that has one.
pub struct EarlyNetwork(Background<Option<OwnedFd>>);

impl EarlyNetwork {
    /// A failure is left for the launch to meet again, and to name.
    pub fn begin() -> Option<Self> {
        Background::start(|| SigSet::all().thread_set_mask().ok().and_then(|()| make_network().ok()))
            .ok()
            .map(Self)
    }

    pub fn finish(self) -> Option<OwnedFd> {
        self.0.finish()
    }
}

impl SecondThread {
    /// Call it with the command's ids and in its other namespaces, which the thread inherits.
    pub fn start(
        plan: &Plan,
        early_network: Option<BorrowedFd<'_>>,
        connector: Option<SandboxEnd>,
    ) -> Result<Self> {
        let connector = connector.map(Arc::new);
        let threads_connector = connector.clone();
        early_network.map_or(Ok(()), enter_network).map_err(cannot_make_network)?;
        let makes_network = plan.makes(Namespace::Network) && early_network.is_none();
        let early = plan.process.confine_early.then(|| plan.process.confinement.clone());
        let confines = early.is_some();
        let ((send_network, network), (send_confined, confined)) = (sync_channel(1), sync_channel(1));
        let (program, await_program) = sync_channel::<Program>(1);
        if !makes_network && !confines {
            return Ok(Self { job: None, network: None, confined: None, program });
        }
        let job = Background::start(move || {
            // Signals are for the first thread to read.
            SigSet::all().thread_set_mask().ok()?;
            if makes_network {
                let made = make_network_for(threads_connector.as_deref());
                // The first thread closes every descriptor that it does not know.
                drop(threads_connector);
                send_network.send(made).ok()?;
            }
            let confinement = early?;
            send_confined
                .send(
                    credentials::drop_privileges(&confinement)
                        .and_then(|()| command::install_filter(&confinement)),
                )
                .ok()?;
            Some(await_program.recv().ok()?.spawn(|| Ok(())))
        });
        if job.is_err() && !confines {
            // The limits have no room for a thread.
            make_network_for(connector.as_deref()).map_err(cannot_make_network)?;
            return Ok(Self { job: None, network: None, confined: None, program });
        }
        Ok(Self {
            job: Some(job.context(|| "cannot start a thread")?),
            network: makes_network.then_some(network),
            confined: confines.then_some(confined),
            program,
        })
    }

    /// Moves the calling thread into the network namespace, if there is one that it has not entered.
    pub fn enter_network(&mut self) -> Result<()> {
        let Some(network) = self.network.take() else { return Ok(()) };
        network.recv().map_err(|_| ended())?.and_then(enter_network).map_err(cannot_make_network)
    }

    /// Waits until the thread opens no more descriptors. Returns its filter's listener.
    pub fn listener(&mut self) -> Result<Option<Listener>> {
        self.confined.take().map_or(Ok(None), |confined| confined.recv().map_err(|_| ended())?)
    }

    /// Starts `program` from the confined thread, which then ends.
    pub fn spawn(self, program: Program) -> Result<Pid> {
        self.program.send(program).map_err(|_| ended())?;
        self.job.and_then(Background::finish).ok_or_else(ended)?
    }

    pub fn finish(self) {
        drop(self.program);
        self.job.map(Background::finish);
    }
}
