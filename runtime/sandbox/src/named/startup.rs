//! How the supervisor of a named sandbox starts: it leaves its caller, launches the sandbox, and says how that went.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};

use aio_launch::{Handles, launch};
use aio_profiles::Policy;
use aio_sys::{Context, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::stdio;
use serde::{Deserialize, Serialize};

use super::log::{self, Log};
use super::server::Server;
use super::{DISK, LAYERS, Sandbox, Settings};
use crate::hints;
use crate::network::Network;
use crate::pending::Session;
use crate::project::Project;
use crate::run::Run;
use crate::supervisor::take_signals;

/// What the supervisor tells whoever started it.
#[derive(Serialize, Deserialize)]
pub struct Ready {
    pub has_command: bool,
}

/// What the command line makes of a sandbox's settings: the policy, the project and the command.
pub type Resolved = (Policy, Option<Project>, Vec<OsString>);

/// The whole life of a supervisor. Its standard input is the locked file `running`, and its standard output takes
/// the outcome of the start.
pub fn serve(sandbox: &Sandbox<'_>, resolve: impl FnOnce(&Settings) -> Result<Resolved>) -> Result<()> {
    let detach = || {
        aio_sys::process::close_inherited(3, &[])?;
        rustix::process::setsid()?;
        rustix::thread::set_name(c"aio-run")?;
        let (running, answer) = (stdio::stdin().try_clone_to_owned()?, stdio::stdout().try_clone_to_owned()?);
        let null = File::options().read(true).write(true).open("/dev/null")?;
        stdio::dup2_stdin(&null).and_then(|()| stdio::dup2_stdout(&null))?;
        io::Result::Ok((File::from(running), File::from(answer), null))
    };
    let (running, answer, null) = detach().context(|| "cannot leave the caller's session")?;
    let mut answer = Some(answer);
    let mut tell = |outcome: Result<Ready>| {
        // Whoever reads the caller's standard error must not wait for this process.
        let _ = stdio::dup2_stderr(&null);
        answer.take().map(|answer| serde_json::to_writer(answer, &outcome));
    };
    let served = supervise(sandbox, resolve, (&running, null.as_fd()), |ready| tell(Ok(ready)));
    served.or_else(|error| {
        // On a full disk the log fails too, and the caller must still learn the first cause.
        let noted = Log::open(sandbox).map(|mut log| log.note(&error));
        tell(Err(error));
        noted
    })
}

fn supervise(
    sandbox: &Sandbox<'_>,
    resolve: impl FnOnce(&Settings) -> Result<Resolved>,
    (mut status_file, null): (&File, BorrowedFd<'_>),
    on_ready: impl FnOnce(Ready),
) -> Result<()> {
    let (caller, listener, settings) = (sandbox.caller, sandbox.listen()?, sandbox.settings()?);
    let (mut policy, project, command) = resolve(&settings)?;
    settings.pin(sandbox, &mut policy, project.as_ref())?;
    let warn = |text: &str| drop(io::stderr().write_all(format!("aio-run: {text}\n").as_bytes()));
    let (policy, project) = (&policy, project.as_ref());
    let run = Run { fresh: false, warn: &warn, ..Run::new(caller, policy, project, &command) };

    let network = Network::prepare(caller, policy, Some(log::for_network(sandbox)?))?;
    network.chosen_ports(policy).for_each(|line| warn(&line));
    let supplies = run.gather(true)?;
    let session = run.session(|project, writes| {
        Session::begin(sandbox.changes(), caller, project, writes.then_some(&policy.protect))
    })?;
    let mut prepared = run.prepare(session.as_ref(), supplies)?;
    prepared.lasting = Some(sandbox.folder.join(DISK).join(LAYERS));
    let signals = take_signals()?;
    let (running, plan) = run.launch(&mut prepared, |plan, records| {
        let (held, connector) = (session.as_ref().and_then(Session::held), network.connector());
        let (streams, connect) = ([Some(null); 3], connector.as_ref().map(|connect| connect as _));
        launch(plan, &Handles { streams, held, cgroup_records: Some(records), connect, ..Handles::default() })
            .inspect_err(|_| network.disconnect())
    })?;
    session.iter().for_each(Session::mounted);
    // It would stay read-only once there is room again.
    hints::read_only_layer(&plan).map_or(Ok(()), Err)?;
    if prepared.has_copies() {
        warn(
            "the sandbox has a copy of the project, so it sees the host's edits only when it is started again",
        );
    }

    let has_command = !plan.process.argv.is_empty();
    let mut server =
        Server::new(run, prepared, (running, plan), network, listener, signals, Log::open(sandbox)?);
    let status = serde_json::to_vec(&server.status()?).map_err(io::Error::from);
    status.and_then(|status| status_file.write_all(&status)).context(|| sandbox.cannot("start"))?;
    // It must keep no folder in use, and holds a few descriptors for each command.
    let _ = std::env::set_current_dir("/");
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
    on_ready(Ready { has_command });
    server.serve().and(server.finish())
}
