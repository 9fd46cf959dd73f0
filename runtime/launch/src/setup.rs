//! What the first process does, from the clone to the command, in the order the kernel needs.

use std::convert::Infallible;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use aio_sys::process::{close_inherited, erase_environment};
use aio_sys::{Context, Result, Root, fail};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{
    DumpableBehavior, Signal, Uid, getpid, getsid, set_dumpable_behavior, set_parent_process_death_signal,
};

use crate::cgroup::{Cgroup, Entrance};
use crate::channel::{Report, Request, SandboxEnd};
use crate::command::{Command, Program};
use crate::gate::Gate;
use crate::ids::refused;
use crate::init::{Guards, Init};
use crate::mounts::{self, Sources};
use crate::namespaces::{self, Others};
use crate::parent::Handles;
use crate::plan::{self, MapWriter, Namespace, Plan};
use crate::procfs::Procfs;
use crate::second_thread::SecondThread;
use crate::terminal::Pair;
use crate::view::View;
use crate::{attributes, command, credentials, null};

pub const FAILED: u8 = 125;

#[derive(Clone, Copy)]
pub struct Setup<'a> {
    pub plan: &'a Plan,
    pub handles: &'a Handles<'a>,
    pub cgroup: Option<&'a Cgroup>,
    pub others: &'a Others<'a>,
    pub procfs: &'a Procfs,
    pub channel: &'a SandboxEnd,
    /// The caller is root in its own user namespace.
    pub by_root: bool,
}

/// Makes this process, which another engine has confined, the pid 1 of a plan that has no namespaces or steps.
///
/// It stays until the other end of `socket`, a [`RunningJob::adopt`](crate::RunningJob::adopt), is closed.
pub fn serve_here(plan: &Plan, handles: &Handles<'_>, socket: OwnedFd) -> Result<Infallible> {
    let (others, procfs, channel) = (&Others::open(plan)?, &Procfs::open()?, &SandboxEnd::from(socket));
    let setup = Setup { plan, handles, cgroup: None, others, procfs, channel, by_root: false };
    let status = setup.run(Sources::default(), false);
    while let Ok(Some(_)) = channel.receive() {}
    // The descriptors that the callers' frames own have been closed.
    std::process::exit(status.into())
}

impl Setup<'_> {
    /// The whole life of the first process. Returns its exit status.
    pub fn run(&self, sources: Sources<'_>, born_in_cgroup: bool) -> u8 {
        self.steps(sources, born_in_cgroup).unwrap_or_else(|error| {
            let _ = self.channel.send(&Report::Failed(error), None);
            FAILED
        })
    }

    fn steps(&self, mut sources: Sources<'_>, born_in_cgroup: bool) -> Result<u8> {
        let plan = self.plan;
        erase_environment();
        // The cgroup comes first: its namespace is rooted at the group that this process is in.
        self.join_cgroups(born_in_cgroup)?;
        // These two need the caller's identity, which root's sandbox is about to lose.
        plan.init.as_ref().and(plan.process.oom_score_adj).map_or(Ok(()), attributes::raise_oom_score)?;
        let guards = plan.is_resident().then(|| Guards::set_up(plan, self.procfs)).transpose()?;
        sources.open_the_rest()?;
        namespaces::make_the_rest(plan)?;
        self.get_id_maps()?;
        namespaces::enter_new_time(plan, self.procfs)?;
        credentials::become_builder(plan)?;
        // After the sources are open: with a second thread, growing the table of descriptors waits for RCU.
        let connector = self.handles.connect.map(|_| self.channel.duplicate()).transpose()?;
        let mut thread = SecondThread::start(plan, self.handles.network, connector)?;
        // A change of user clears both settings.
        self.guard_this_process()?;
        self.set_names()?;
        let (root, console) = mounts::build_root(self, sources, &mut thread)?;
        thread.enter_network()?;
        // After the attendant, who may have added the interfaces that they are about.
        self.set_sysctls()?;
        self.handles.connect.map(|_| self.channel.await_done()).transpose()?;
        match (&plan.init, guards) {
            (Some(init), Some(guards)) => {
                thread.finish();
                self.be_resident(init, &root, guards).map(|()| 0)
            }
            (Some(init), None) => self.be_init(init, &root, thread).map(|()| 0),
            (None, _) => {
                thread.finish();
                self.be_command(root, console)
            }
        }
    }

    /// Starts the command, and stays as its pid 1.
    fn be_init(&self, settings: &plan::Init, root: &Root, mut thread: SecondThread) -> Result<()> {
        let process = &self.plan.process;
        command::enter(root, &process.cwd)?;
        let mut listener = thread.listener()?;
        let terminal = self.start_session(root, None)?;
        let Handles { held, passed, .. } = *self.handles;
        let inherit = |fd| fcntl_setfd(fd, FdFlags::empty());
        passed.map_or(Ok(()), inherit).context(|| "cannot pass on a descriptor")?;
        let kept = [listener.as_ref().map(AsFd::as_fd), Some(root.as_fd()), held, passed];
        self.close_all_but(&terminal, kept.into_iter().flatten())?;
        credentials::drop_privileges(&process.confinement)?;
        let init = Init::prepare(self.plan, settings, self.channel)?;
        let program = Program::find(process, terminal.as_ref().map(|pair| &pair.slave))?;
        let pid = if process.confine_early {
            thread.spawn(program)?
        } else {
            thread.finish();
            program.spawn(|| {
                command::install_filter(&process.confinement).map(|installed| listener = installed)
            })?
        };
        let (master, slave) = terminal.map(|Pair { master, slave }| (master, slave)).unzip();
        self.channel.send(&Report::Started, master.as_ref().map(AsFd::as_fd))?;
        drop(master);
        init.supervise(Command { pid, listener }, slave)
    }

    /// Stays as a pid 1 that runs jobs.
    fn be_resident(&self, settings: &plan::Init, root: &Root, guards: Guards) -> Result<()> {
        View::share_all(self.channel, self.plan, root)?;
        self.start_session(root, None)?;
        let kept = [Some(root.as_fd()), self.handles.held, guards.descriptor()];
        self.close_all_but(&None, kept.into_iter().flatten())?;
        credentials::drop_privileges(&self.plan.process.confinement)?;
        let init = Init::prepare(self.plan, settings, self.channel)?;
        self.channel.send(&Report::Started, None)?;
        init.reside(root, &guards)
    }

    /// Waits to be started, and becomes the command.
    fn be_command(&self, root: Root, console: Option<Pair>) -> Result<u8> {
        let process = &self.plan.process;
        process.attributes.as_ref().map_or(Ok(()), |attributes| attributes.apply(self.procfs))?;
        let terminal = self.start_session(&root, console)?;
        if let Some(Pair { slave, .. }) = &terminal {
            rustix::fs::fchown(slave, Some(Uid::from_raw(process.uid)), None)
                .context(|| format!("cannot give the terminal to user {}", process.uid))?;
        }
        null::replace_streams(&root, self.procfs)?;
        // A process of the container may be able to reopen whatever this one holds while it waits.
        self.close_all_but(&terminal, [root.as_fd()])?;
        let home = command::missing_home(process, &root);
        // Either identity may be the one with the right to enter it.
        let entered = command::enter(&root, &process.cwd);
        credentials::become_command(process)?;
        self.guard_this_process()?;
        entered.or_else(|_| command::enter(&root, &process.cwd))?;
        drop(root);
        let program = (!process.argv.is_empty()).then(|| Program::find(process, None)?.with_home(home));
        Gate::new(self).pass(program.transpose()?, terminal.map(|pair| pair.master))
    }

    fn join_cgroups(&self, born_in_cgroup: bool) -> Result<()> {
        self.cgroup.map_or(Ok(()), Cgroup::join)?;
        if self.handles.entrance.is_some_and(Entrance::needs_adoption)
            && !matches!(self.channel.receive()?, Some((Request::Admitted, _)))
        {
            fail!("the caller did not put the process in its cgroup");
        }
        self.handles.entrance.map_or(Ok(()), |entrance| entrance.join(born_in_cgroup))?;
        self.others.enter_cgroup()
    }

    fn get_id_maps(&self) -> Result<()> {
        let Some(ids) = &self.plan.ids else { return Ok(()) };
        if ids.written_by == MapWriter::Itself {
            return ids.write_own();
        }
        match self.channel.receive()? {
            Some((Request::Mapped, _)) => Ok(()),
            _ => fail!("the caller did not map the sandbox's ids"),
        }
    }

    /// This process is a copy of the caller, so the workload must not trace it or read it through `/proc`.
    fn guard_this_process(&self) -> Result<()> {
        let plan = self.plan;
        // An unprivileged caller could not enter its namespaces then, and no workload sees it yet.
        if plan.init.is_none() && !self.by_root && plan.makes(Namespace::Pid) {
            return Ok(());
        }
        // Had the caller died before this, the channel's end would say so.
        let die_with_caller =
            |()| plan.init.as_ref().map_or(Ok(()), |_| set_parent_process_death_signal(Some(Signal::KILL)));
        set_dumpable_behavior(DumpableBehavior::NotDumpable)
            .and_then(die_with_caller)
            .context(|| "cannot protect the first process")
    }

    fn set_names(&self) -> Result<()> {
        if let Some(name) = &self.plan.hostname {
            rustix::system::sethostname(name.as_bytes())
                .map_err(|errno| refused(errno, "cannot set the host name"))?;
        }
        let Some(name) = &self.plan.domainname else { return Ok(()) };
        rustix::system::setdomainname(name.as_bytes()).context(|| "cannot set the domain name")
    }

    /// Any procfs shows the settings of the writer's own namespaces.
    fn set_sysctls(&self) -> Result<()> {
        self.plan.sysctls.iter().try_for_each(|(path, value)| {
            let written = self.procfs.write(&format!("sys/{path}"), value);
            written.context(|| format!("cannot set the sysctl {path} to {value:?}"))
        })
    }

    /// Leaves the caller's streams and terminal behind. Returns the sandbox's own.
    fn start_session(&self, root: &Root, console: Option<Pair>) -> Result<Option<Pair>> {
        for (number, stream) in self.handles.streams.iter().enumerate() {
            stream.map_or(Ok(()), |fd| command::set_stream(number, fd))?;
        }
        // Another engine has made its first process a session's leader already.
        let leads = |errno| getsid(None).ok().filter(|leader| *leader == getpid()).ok_or(errno);
        rustix::process::setsid().or_else(leads).context(|| "cannot start a session")?;
        let Some(terminal) = &self.handles.terminal else { return Ok(None) };
        let pair = console.map_or_else(|| terminal.open(root), Ok)?;
        terminal.attach(&pair).map(|()| Some(pair))
    }

    fn close_all_but<'a>(
        &'a self,
        terminal: &'a Option<Pair>,
        more: impl IntoIterator<Item = BorrowedFd<'a>>,
    ) -> Result<()> {
        let ends = terminal.iter().flat_map(|pair| [pair.master.as_fd(), pair.slave.as_fd()]);
        let keep: Vec<_> = ends.chain(more).chain([self.channel.as_fd()]).collect();
        close_inherited(3 + self.handles.preserved, &keep).context(|| "cannot close inherited descriptors")
    }
}
