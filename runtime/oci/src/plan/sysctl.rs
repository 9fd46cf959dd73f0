//! Kernel settings, each of which must stay within one of the container's namespaces.

use std::collections::BTreeMap;

use aio_launch::Plan;
use aio_launch::plan::Namespace;
use aio_sys::Result;

use crate::config::invalid;

const OF_IPC: [&str; 8] =
    ["msgmax", "msgmnb", "msgmni", "sem", "shmall", "shmmax", "shmmni", "shm_rmid_forced"];

pub fn resolve(settings: &BTreeMap<String, String>, plan: &mut Plan) -> Result<()> {
    for (key, value) in settings {
        let refuse = |problem: &str| Err(invalid("linux.sysctl", format!("{key:?} {problem}")));
        let path = path_of(key);
        let kind = match path.split_once('/') {
            _ if path.split('/').any(|part| matches!(part, "" | "." | "..")) => {
                return refuse("is not a sysctl's name");
            }
            Some(("kernel", "hostname")) => return refuse("is set by the hostname field"),
            Some(("kernel", "domainname")) => Namespace::Uts,
            Some(("kernel", name)) if OF_IPC.contains(&name) => Namespace::Ipc,
            Some(("fs", name)) if name.starts_with("mqueue/") => Namespace::Ipc,
            Some(("net", _)) => Namespace::Network,
            Some(("user", _)) => Namespace::User,
            _ => return refuse("belongs to no namespace, so it would change the host"),
        };
        if !is_apart(plan, kind) {
            return refuse(&format!(
                "would change the host, whose {} namespace the container is in",
                kind.file_name()
            ));
        }
        match kind {
            // Its file is the host root's to write, even in a user namespace.
            Namespace::Uts => plan.domainname = Some(value.clone()),
            _ => plan.sysctls.push((path, value.clone())),
        }
    }
    Ok(())
}

/// As in sysctl.d, the first separator is the separator, and the other one stands for a dot in a name.
fn path_of(key: &str) -> String {
    if key.matches(['.', '/']).next() == Some("/") {
        return key.into();
    }
    key.split('.').map(|part| part.replace('/', ".")).collect::<Vec<_>>().join("/")
}

fn is_apart(plan: &Plan, kind: Namespace) -> bool {
    let identity =
        |path: &std::path::Path| rustix::fs::stat(path).ok().map(|found| (found.st_dev, found.st_ino));
    let own = || identity(format!("/proc/self/ns/{}", kind.file_name()).as_ref());
    plan.makes(kind)
        || plan.joined.iter().any(|joined| joined.kind == kind && identity(&joined.path) != own())
}
