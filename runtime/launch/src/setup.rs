//! What the sandbox's first process does, from the clone to the command, in the order the kernel needs.

use std::os::fd::{AsFd, OwnedFd};

use aio_sys::process::{close_inherited, erase_environment};
use aio_sys::seccomp::Listener;
use aio_sys::text::escaped;
use aio_sys::{Context, Errno, Kind, Result, fail};
use nix::sched::{CloneFlags, unshare};
use rustix::process::{DumpableBehavior, Signal, set_dumpable_behavior, set_parent_process_death_signal};

use crate::cgroup::Cgroup;
use crate::channel::{Report, Request, SandboxEnd};
use crate::command::{Command, Program};
use crate::ids::{refused, write_proc};
use crate::init::Init;
use crate::mounts::{self, Sources};
use crate::parent::Handles;
use crate::plan::{MapWriter, Namespace, Plan};
use crate::second_thread::SecondThread;
use crate::{command, credentials};

const FAILED: u8 = 125;

pub struct Setup<'a> {
    pub plan: &'a Plan,
    pub handles: &'a Handles<'a>,
    pub cgroup: Option<&'a Cgroup>,
    pub channel: &'a SandboxEnd,
}

impl Setup<'_> {
    /// The whole life of pid 1. Returns its exit status.
    pub fn run(&self, sources: Sources<'_>) -> u8 {
        match self.steps(sources) {
            Ok(()) => 0,
            Err(error) => {
                let _ = self.channel.send(&Report::Failed(error), None);
                FAILED
            }
        }
    }

    fn steps(&self, mut sources: Sources<'_>) -> Result<()> {
        let process = &self.plan.process;
        erase_environment();
        // The cgroup comes first: its namespace is rooted at the group that this process is in.
        self.cgroup.map_or(Ok(()), Cgroup::join)?;
        // These two need the caller's identity, which root's sandbox is about to lose.
        self.raise_oom_score()?;
        sources.open_the_rest()?;
        self.make_namespaces()?;
        self.get_id_maps()?;
        credentials::become_user(process, self.plan.ids.written_by)?;
        // After the sources are open: with a second thread, growing the table of descriptors waits for RCU.
        let mut thread = SecondThread::start(self.plan)?;
        // A change of user clears both settings.
        self.guard_this_process()?;
        self.set_hostname()?;
        mounts::build_root(self.plan, sources, &mut thread)?;
        thread.enter_network()?;
        rustix::process::chdir(&process.cwd)
            .context(|| format!("cannot enter {}", escaped(&process.cwd)))
            .map_err(|error| error.with_kind(Kind::NoWorkingDirectory))?;
        let mut listener = thread.listener()?;
        self.set_streams(listener.as_ref())?;
        let terminal = self.start_session()?;
        credentials::drop_privileges(process.confinement.capabilities)?;
        let init = Init::prepare(self.plan, self.channel)?;
        let program = Program::find(process, terminal.as_ref().map(|(_, slave)| slave))?;
        let pid = if process.confine_early {
            thread.spawn(program)?
        } else {
            thread.finish();
            program.spawn(|| {
                command::install_filter(&process.confinement).map(|installed| listener = installed)
            })?
        };
        let (master, slave) = terminal.unzip();
        self.channel.send(&Report::Started, master.as_ref().map(AsFd::as_fd))?;
        drop(master);
        init.supervise(Command { pid, listener }, slave)
    }

    /// All but the network's, which the second thread makes.
    fn make_namespaces(&self) -> Result<()> {
        let flags = self.plan.namespaces.iter().map(|namespace| match namespace {
            Namespace::Network => CloneFlags::empty(),
            Namespace::Ipc => CloneFlags::CLONE_NEWIPC,
            Namespace::Uts => CloneFlags::CLONE_NEWUTS,
            Namespace::Cgroup => CloneFlags::CLONE_NEWCGROUP,
        });
        unshare(flags.collect()).map_err(|errno| {
            refused(Errno::from_raw_os_error(errno as i32), "cannot make the sandbox's namespaces")
        })
    }

    fn raise_oom_score(&self) -> Result<()> {
        const PATH: &str = "/proc/self/oom_score_adj";
        let wanted = self.plan.process.oom_score_adj;
        match write_proc(PATH, &wanted.to_string()) {
            // The caller's own score is higher, and may not be lowered.
            Err(Errno::ACCESS) => Ok(()),
            written => written.context(|| "cannot raise the OOM score"),
        }
    }

    fn get_id_maps(&self) -> Result<()> {
        if self.plan.ids.written_by == MapWriter::Itself {
            return self.plan.ids.write_own();
        }
        match self.channel.receive()? {
            Some((Request::Mapped, _)) => Ok(()),
            _ => fail!("the caller did not map the sandbox's ids"),
        }
    }

    /// This process is a copy of the caller, so the workload must not trace it or read it through `/proc`.
    fn guard_this_process(&self) -> Result<()> {
        set_dumpable_behavior(DumpableBehavior::NotDumpable)
            // Had the caller died before this, the channel's end would say so.
            .and_then(|()| set_parent_process_death_signal(Some(Signal::KILL)))
            .context(|| "cannot protect the sandbox's first process")
    }

    fn set_hostname(&self) -> Result<()> {
        if !self.plan.namespaces.contains(&Namespace::Uts) {
            return Ok(());
        }
        rustix::system::sethostname(self.plan.hostname.as_bytes())
            .map_err(|errno| refused(errno, "cannot set the host name"))
    }

    fn set_streams(&self, listener: Option<&Listener>) -> Result<()> {
        for (number, stream) in self.handles.streams.iter().enumerate() {
            stream.map_or(Ok(()), |fd| command::set_stream(number, fd))?;
        }
        let keep: Vec<_> = self
            .handles
            .held
            .into_iter()
            .chain([self.channel.as_fd()])
            .chain(listener.map(AsFd::as_fd))
            .collect();
        close_inherited(3, &keep).context(|| "cannot close inherited descriptors")
    }

    /// Leaves the caller's terminal behind. Returns the master and the slave of the sandbox's own.
    fn start_session(&self) -> Result<Option<(OwnedFd, OwnedFd)>> {
        rustix::process::setsid().context(|| "cannot start a session")?;
        self.handles.terminal.as_ref().map(|terminal| terminal.open()).transpose()
    }
}
