//! Asking systemd for a delegated scope around a process.

use std::path::{Path, PathBuf};

use aio_sys::{Cause, Context, Errno, Error, Result, fail};
use rustix::process::geteuid;
use serde::Serialize;
use zbus::message::Message;
use zbus::{ObjectPath, Type, Variant};

use super::bus::{Connection, Received, malformed};
use super::group::Group;
use super::layout::Controller;

const SERVICE: &str = "org.freedesktop.systemd1";
const OBJECT: &str = "/org/freedesktop/systemd1";
const INTERFACE: &str = "org.freedesktop.systemd1.Manager";

pub fn is_running() -> bool {
    Path::new("/run/systemd/system").exists()
}

/// Whether `group` belongs to a unit with `Delegate=`. systemd marks such groups from version 251.
pub fn has_delegated(group: &Group) -> bool {
    let mut value = [0];
    rustix::fs::getxattr(group.path(), "user.delegate", &mut value).is_ok() && value == *b"1"
}

/// Whether `group` is one whose children are units.
pub fn arranges(group: &Group) -> bool {
    group.name().ends_with(b".slice") || group.name().starts_with(b"user@")
}

/// The system's service manager for root, and the user's own for anyone else.
pub struct Manager {
    bus: Connection,
    uid: u32,
}

pub type Property = (&'static str, Variant<'static>);

impl Manager {
    pub fn connect() -> Result<Self> {
        Self::of(geteuid().as_raw())
    }

    /// Uses the manager's own socket, which is there with or without a bus daemon, and which sends
    /// every signal without a subscription.
    pub fn of(uid: u32) -> Result<Self> {
        let manager = |bus| Self { bus, uid };
        if uid == 0 {
            let connection = Connection::open(Path::new("/run/systemd/private"), uid);
            return connection.map(manager).context(|| "cannot reach systemd");
        }
        let open = |folder: PathBuf| Connection::open(&folder.join("systemd/private"), uid);
        // The variable is missing under cron and some agents, and is another user's after `su`.
        let named =
            std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from).filter(|folder| folder.is_absolute());
        let connection = open(format!("/run/user/{uid}").into()).or_else(|error| {
            let absent = matches!(error.errno(), Some(Errno::NOENT | Errno::CONNREFUSED));
            named.filter(|_| absent).and_then(|folder| open(folder).ok()).ok_or(error)
        });
        connection.map(manager).map_err(|error| match error.errno() {
            Some(Errno::NOENT | Errno::CONNREFUSED) => Error::new("this user has no systemd user session")
                .with_remedy(format!("run \"sudo loginctl enable-linger {uid}\"")),
            _ => error.explain("cannot reach this user's systemd".into()),
        })
    }

    /// Returns once this process has moved from `own` to a new scope.
    pub fn enter_scope(mut self, unit: &str, own: &Group, controllers: &[Controller]) -> Result<()> {
        let mut delegated: Vec<_> = controllers.iter().map(|controller| controller.name()).collect();
        delegated.push(Controller::Memory.name());
        let mut properties = vec![
            ("Description", Variant::from("AIO Sandbox")),
            // 0 stands for the sender, whatever its pid namespace.
            ("PIDs", vec![0u32].into()),
            // Delegation also makes OOMPolicy=continue the default, a property that older versions refuse.
            ("DelegateControllers", delegated.into()),
            ("CollectMode", "inactive-or-failed".into()),
        ];
        if controllers.contains(&Controller::Pids) {
            // DefaultTasksMax= could be lower than the limit that was asked for.
            properties.push(("TasksMax", u64::MAX.into()));
        }
        if let Some(slice) = enclosing_slice(own.path(), geteuid().as_raw()) {
            properties.push(("Slice", slice.into()));
        }
        self.start(unit, &properties)
    }

    /// Returns once the unit has started.
    pub fn start(&mut self, unit: &str, properties: &[(&str, Variant<'_>)]) -> Result<()> {
        let other_units: Vec<(&str, Vec<(&str, Variant<'_>)>)> = Vec::new();
        self.ask(INTERFACE, "StartTransientUnit", &(unit, "fail", properties, other_units))
            .and_then(|_| self.await_job(unit))
            .context(|| format!("systemd did not start {unit}"))
    }

    /// Returns once the unit has stopped. One that does not exist is no error.
    pub fn stop(mut self, unit: &str) -> Result<()> {
        match self.ask(INTERFACE, "StopUnit", &(unit, "replace")).and_then(|_| self.await_job(unit)) {
            Err(error) if error.errno() == Some(Errno::NOENT) => Ok(()),
            outcome => outcome.context(|| format!("systemd did not stop {unit}")),
        }
    }

    /// Changes a unit for as long as it lives.
    pub fn set(&mut self, unit: &str, properties: &[Property]) -> Result<()> {
        let reply = self.ask(INTERFACE, "SetUnitProperties", &(unit, true, properties));
        reply.map(drop).context(|| format!("systemd did not change {unit}"))
    }

    /// Moves a process to `subgroup`, an absolute path within a delegated unit's group.
    pub fn attach(&mut self, unit: &str, subgroup: &str, pid: u32) -> Result<()> {
        let reply = self.ask(INTERFACE, "AttachProcessesToUnit", &(unit, subgroup, vec![pid]));
        reply.map(drop).context(|| format!("systemd did not move process {pid} to {unit}"))
    }

    /// The path of the group that holds all of this manager's units.
    pub fn control_group(&mut self) -> Result<String> {
        let reply = self.ask("org.freedesktop.DBus.Properties", "Get", &(INTERFACE, "ControlGroup"))?;
        match reply.body::<Variant<'_>>()? {
            Variant::Str(path) => Ok(path.as_str().into()),
            _ => fail!("systemd did not name its cgroup"),
        }
    }

    /// Signals that come before the reply are about earlier jobs, and are dropped.
    fn ask(
        &mut self,
        interface: &str,
        method: &str,
        arguments: &(impl Serialize + Type),
    ) -> Result<Received> {
        let call = Message::method_call(OBJECT, method).destination(SERVICE).interface(interface);
        self.bus.send(&call.build(arguments).map_err(malformed)?)?;
        loop {
            let message = self.bus.receive()?;
            if message.member.is_none() {
                return Ok(message);
            }
        }
    }

    fn await_job(&mut self, unit: &str) -> Result<()> {
        loop {
            let message = self.bus.receive()?;
            if message.member.as_deref() != Some("JobRemoved") {
                continue;
            }
            match message.body::<(u32, ObjectPath<'_>, &str, &str)>()? {
                (_, _, other, _) if other != unit => {}
                (.., "done") => return Ok(()),
                (.., result) => {
                    let whose = if self.uid == 0 { "" } else { "--user " };
                    return Err(Error::new(format!("its job ended as \"{result}\""))
                        .with_remedy(format!("\"journalctl {whose}-u {unit}\" says why")));
                }
            }
        }
    }
}

/// Checks that `scope` is the one that was asked for. systemd silently leaves out a controller that it lacks.
pub fn check_scope(scope: &Group, unit: &str, controllers: &[Controller]) -> Result<()> {
    if scope.name() != unit.as_bytes() {
        fail!("systemd left this process in {scope}");
    }
    let Some(missing) = controllers.iter().find(|&&controller| !scope.offers(controller)) else {
        return Ok(());
    };
    let (name, uid) = (missing.name(), geteuid().as_raw());
    if uid == 0 {
        return Err(Error::new(format!("systemd did not delegate the {name} controller"))
            .with_remedy(format!("remove {name} from DisableControllers= in the slices above {scope}")));
    }
    let folder = "/etc/systemd/system/user@.service.d";
    Err(Error::new(format!("systemd does not delegate the {name} controller to this user")).with_remedy(
        format!(
            "run \"sudo mkdir -p {folder} && printf '[Service]\\nDelegate=cpu memory pids\\n' | \
         sudo tee {folder}/delegate.conf && sudo systemctl daemon-reload\", then reboot or \
         restart user@{uid}.service, which ends this user's desktop"
        ),
    ))
}

/// The innermost slice around `own` that this user's manager knows. A scope there stays under its limits.
fn enclosing_slice(own: &Path, uid: u32) -> Option<&str> {
    let mut names = own.iter().map(|name| name.to_str().unwrap_or_default());
    if uid != 0 {
        let manager = format!("user@{uid}.service");
        names.find(|name| *name == manager)?;
    }
    let is_unit = |name: &&str| name.ends_with(".service") || name.ends_with(".scope");
    let slice = names.take_while(|name| !is_unit(name)).filter(|name| name.ends_with(".slice")).last()?;
    // systemd puts an underscore before a name that could clash with a controller's file.
    Some(slice.strip_prefix('_').unwrap_or(slice))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_slice_is_one_that_the_callers_manager_knows() {
        let desktop = Path::new("/cg/user.slice/user-7.slice/user@7.service/app.slice/app-a.slice/b.scope");
        let ssh = Path::new("/cg/user.slice/user-7.slice/session-1.scope");
        assert_eq!(enclosing_slice(desktop, 7), Some("app-a.slice"));
        assert_eq!(enclosing_slice(desktop, 0), Some("user-7.slice"));
        assert_eq!(enclosing_slice(desktop, 8), None);
        assert_eq!(enclosing_slice(ssh, 7), None);
        assert_eq!(enclosing_slice(Path::new("/cg/_cpu.slice/a.service"), 0), Some("cpu.slice"));
        assert_eq!(enclosing_slice(Path::new("/cg/init.scope"), 0), None);
    }
}
