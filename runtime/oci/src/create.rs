//! `create` and `run`.

use std::cell::Cell;
use std::os::fd::AsFd;
use std::time::SystemTime;

use aio_launch::cgroup::{Driver, Entrance, Groups, Request};
use aio_launch::plan::{Base, Namespace, Switch};
use aio_launch::{EarlyNetwork, Handles, Moment, Plan, Running};
use aio_sys::process::Child;
use aio_sys::text::escaped;
use aio_sys::{Context, Result, fail};
use rustix::process::{Pid, getpid, set_child_subreaper};

use crate::args::{CreateArgs, RunArgs};
use crate::config::{Config, Document, given};
use crate::container::{Container, Folder, Record, Status};
use crate::descriptors::Passed;
use crate::hooks::{self, State};
use crate::host::Host;
use crate::identity::Identity;
use crate::notify::{self, Relay};
use crate::plan::{self, Inputs};
use crate::session::{Session, send_listener};
use crate::sockets::Address;
use crate::{lifecycle, log, rdt};

/// In the bundle, and as a copy in the container's folder, since later edits must not affect the container.
pub const CONFIG: &str = "config.json";

pub fn create(host: &Host, args: &CreateArgs) -> Result<()> {
    let mut session = Session::new(&args.connections, true, "standard")?;
    set_up(host, args, &mut session, |container, running| {
        running.park(&Address::of(&container.file(lifecycle::GATE))?.short)
    })
    .map(drop)
}

pub fn run(host: &Host, args: &RunArgs) -> Result<u8> {
    let mut session = Session::new(&args.create.connections, args.detach, "standard")?;
    if !args.detach && !args.no_subreaper {
        set_child_subreaper(Some(getpid())).context(|| "cannot become a subreaper")?;
    }
    let (container, (pid, relay)) = set_up(host, &args.create, &mut session, |container, running| {
        let (pid, relay) = (running.process().pid, Relay::listen(container)?);
        lifecycle::check_process(container)?;
        lifecycle::after_start(container, pid, running.start()).map(|()| (pid, relay))
    })?;
    let Some(mut foreground) = session.foreground else {
        return relay.map_or(Ok(()), |relay| relay.await_ready(pid)).map(|()| 0);
    };
    let status = foreground.wait(pid, relay.as_ref());
    let destroyed = if args.keep { Ok(()) } else { lifecycle::destroy(&container) };
    foreground.finish().and(destroyed).and(status)
}

/// Creates the container, and calls `then` with its waiting process. After any error, nothing is left.
fn set_up<T>(
    host: &Host,
    args: &CreateArgs,
    session: &mut Session<'_>,
    then: impl FnOnce(&Container, Running) -> Result<T>,
) -> Result<(Container, T)> {
    let passed = Passed::find(args.connections.preserve_fds, true)?;
    // Hooks and the paths of sockets are relative to the bundle.
    let bundle = std::env::set_current_dir(&args.bundle)
        .and_then(|()| std::env::current_dir())
        .context(|| format!("cannot enter the bundle {}", escaped(&args.bundle)))?;
    let document = Document::read(&bundle.join(CONFIG))?;
    let mut config: Config = document.parse()?;
    let network = plan::namespaces::has_plain_new_network(&config).then(EarlyNetwork::begin).flatten();
    plan::allow_default_devices(&mut config.linux.resources);
    let notifies = notify::share(&mut config, &host.root.join(args.id.as_str()));
    config.process.iter_mut().for_each(|process| process.env.extend_from_slice(&passed.variables));

    let (id, path) = (args.id.as_str(), given(&config.linux.cgroups_path));
    let groups = Groups::locate(&Request { id, path, driver: host.driver, rootless: host.rootless })?
        .annotated(&config.annotations)?;
    let keyring = (!args.no_new_keyring).then(|| format!("_ses.{id}"));
    let inputs = Inputs {
        host,
        config: &config,
        bundle: &bundle,
        groups: &groups,
        no_pivot: args.no_pivot,
        keyring: keyring.as_deref(),
    };
    let plan = plan::for_create(&inputs).map_err(|error| document.locate(error, ""))?;
    session.prepare(config.process.as_ref(), &plan)?;
    let Base::InPlace(root) = &plan.base else { fail!("the plan has no root") };
    let record = Record {
        bundle,
        rootfs: root.path.clone(),
        created: humantime::format_rfc3339_nanos(SystemTime::now()).to_string(),
        annotations: config.annotations.clone(),
        poststart: config.hooks.poststart.clone(),
        poststop: config.hooks.poststop.clone(),
        groups,
        rdt: config.linux.intel_rdt.as_ref().map(|wanted| rdt::Groups::locate(wanted, id)).transpose()?,
        has_process: config.process.is_some(),
        has_pid_namespace: plan.makes(Namespace::Pid),
        keyring,
        mount_beneath: (root.switch == Switch::Chroot)
            .then(|| lifecycle::mount_at(&root.path))
            .transpose()?,
    };

    let mut container = Container::begin(Folder::claim(host, &args.id)?, record)?;
    lifecycle::check_root_is_free(host, &container).inspect_err(|_| drop(container.folder.remove()))?;
    let create = || {
        notifies.then(|| notify::make_place(&container)).transpose()?;
        let entrance = container.record.groups.create(&config.linux.resources, &log::warn)?;
        if let Some((groups, wanted)) = container.record.rdt.as_ref().zip(config.linux.intel_rdt.as_ref()) {
            groups.create(wanted)?;
        }
        let creation = Creation {
            host,
            container: &container,
            document: &document,
            config: &config,
            plan: &plan,
            entrance: &entrance,
            first: Cell::new(None),
        };
        let network = network.and_then(EarlyNetwork::finish);
        let running = session.launch(
            &plan,
            Handles {
                preserved: passed.count,
                network: network.as_ref().map(AsFd::as_fd),
                entrance: Some(&entrance),
                attendant: Some(&|moment| creation.attend(moment)),
                ..Handles::default()
            },
        )?;
        let Some(first) = creation.first.get() else { fail!("the first process was not recorded") };
        container.finish_creation(first)?;
        then(&container, running)
    };
    match create() {
        Ok(outcome) => Ok((container, outcome)),
        Err(error) => Err(lifecycle::abandon(&container, document.locate(error, ""))),
    }
}

/// This program's part in a launch.
struct Creation<'a> {
    host: &'a Host,
    container: &'a Container,
    document: &'a Document,
    config: &'a Config,
    plan: &'a Plan,
    entrance: &'a Entrance,
    first: Cell<Option<Identity>>,
}

impl Creation<'_> {
    fn attend(&self, moment: Moment<'_>) -> Result<()> {
        let hooks = &self.config.hooks;
        let state = |status, pid| State::of(self.container, status, Some(pid));
        match moment {
            Moment::Spawned(child) => self.spawned(child),
            Moment::Mounted(pid) => {
                self.move_network_devices(pid)?;
                hooks::all("prestart", &hooks.prestart, &state(Status::Creating, pid), None)?;
                hooks::all("createRuntime", &hooks.create_runtime, &state(Status::Creating, pid), None)
            }
            Moment::MountedInside => hooks::all(
                "createContainer",
                &hooks.create_container,
                &state(Status::Creating, getpid()),
                Some(&[]),
            ),
            Moment::Listening(pid, listener) => {
                send_listener(self.config, &state(Status::Creating, pid), pid, listener)
            }
            // The filter may forbid any call that is not needed.
            Moment::BeforeCommand if hooks.start_container.is_empty() => Ok(()),
            Moment::BeforeCommand => {
                let env = Some(self.plan.process.env.as_slice());
                hooks::all("startContainer", &hooks.start_container, &state(Status::Created, getpid()), env)
            }
        }
    }

    /// The process is busy with its own set-up meanwhile.
    fn spawned(&self, child: &Child) -> Result<()> {
        let first = Identity::of(child)?;
        self.container.store_first(first)?;
        self.first.set(Some(first));
        self.place(child.pid)?;
        self.container.record.rdt.iter().try_for_each(|groups| groups.add(child.pid))?;
        std::fs::write(self.container.file(CONFIG), &self.document.text)
            .context(|| format!("cannot store a copy of {CONFIG}"))
    }

    fn move_network_devices(&self, pid: Pid) -> Result<()> {
        let devices = plan::namespaces::network_devices(self.config);
        if devices.is_empty() {
            return Ok(());
        }
        let namespace = std::fs::File::open(format!("/proc/{pid}/ns/net"))
            .context(|| "cannot open the container's network namespace")?;
        aio_launch::netdev::move_into(namespace.as_fd(), &devices)
    }

    fn place(&self, pid: Pid) -> Result<()> {
        let (groups, process) = (&self.container.record.groups, &self.plan.process);
        if self.entrance.needs_adoption() {
            groups.adopt(pid, &self.config.linux.resources, &log::warn)?;
        }
        // Only systemd's groups are delegated, which makes it safe to give one away.
        let delegates = matches!(self.host.driver, Driver::Systemd)
            && self.plan.makes(Namespace::Cgroup)
            && plan::has_writable_cgroup(self.config);
        let owner = match &self.plan.ids {
            Some(ids) => ids.outside(process.uid, process.gid),
            None => Some((process.uid, process.gid)).filter(|_| !self.plan.joins(Namespace::User)),
        };
        owner.filter(|_| delegates).map_or(Ok(()), |(uid, gid)| groups.delegate_to(uid, gid))
    }
}
