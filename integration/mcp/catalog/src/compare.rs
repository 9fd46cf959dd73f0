//! What one definition may do that another may not, in plain words.

use std::fmt::Display;

use aio_profiles::{Backend, EnvVar, Network, Policy, Rule, Tmpfs, TmpfsSize, User, WorkspaceMode};
use aio_sys::Result;

use crate::Definition;
use crate::definition::{DEFAULT_TIMEOUT, time, workspace_name};
use crate::entrypoint::joined;

pub fn project_access(mode: WorkspaceMode) -> &'static str {
    match mode {
        WorkspaceMode::None => "not shared",
        WorkspaceMode::Read => "read-only",
        WorkspaceMode::Scratch => "writable, and the writes are forgotten",
        WorkspaceMode::Review => "writable, and the writes are kept for review",
        WorkspaceMode::Write => "writable, and the writes reach the host at once",
    }
}

/// Without `old`, it is compared with the defaults. Each line starts with the key, and is not escaped.
pub fn widenings(old: Option<&Definition>, new: &Definition) -> Result<Vec<String>> {
    let defaults = Policy {
        workspace: Some(WorkspaceMode::Scratch),
        timeout: DEFAULT_TIMEOUT.parse().ok(),
        ..Policy::new()?
    };
    let (before, mut found) = (old.map_or(&defaults, |old| &old.policy), Found::default());
    if let Some(old) = old {
        if (&old.image.text, old.image.id) != (&new.image.text, new.image.id) {
            let what = match old.image.text == new.image.text {
                true => "another stored image may stand in for it".into(),
                false => format!("it runs {} in place of {}", new.image.text, old.image.text),
            };
            found.add("image", what);
        }
        if old.entrypoint != new.entrypoint {
            let [old, new] = [old, new].map(|definition| match definition.entrypoint.as_slice() {
                [] => "any command".into(),
                words => format!("`{}`", joined(words).to_string_lossy()),
            });
            found.add("entrypoint", format_args!("it runs {new} in place of {old}"));
        }
    }
    match (old.and_then(|old| old.seccomp.as_ref()), &new.seccomp) {
        (Some(_), None) => found.add("seccomp", "its own system call filter is dropped for the built-in one"),
        (old, Some(new)) if old != Some(new) => {
            found.add("seccomp", "another filter decides which system calls it may make")
        }
        _ => {}
    }
    found.policy(before, &new.policy);
    Ok(found.0)
}

#[derive(Default)]
struct Found(Vec<String>);

fn added<'a, T: PartialEq>(old: &'a [T], new: &'a [T]) -> impl Iterator<Item = &'a T> {
    new.iter().filter(|item| !old.contains(item))
}

impl Found {
    fn add(&mut self, key: &str, what: impl Display) {
        self.0.push(format!("{key}: {what}"));
    }

    fn limit<T: Ord + Copy>(
        &mut self,
        key: &str,
        old: Option<T>,
        new: Option<T>,
        show: impl Fn(T) -> String,
    ) {
        match (old, new) {
            (Some(old), None) => self.add(key, format_args!("the limit of {} is removed", show(old))),
            (Some(old), Some(new)) if new > old => {
                self.add(key, format_args!("the limit rises from {} to {}", show(old), show(new)))
            }
            _ => {}
        }
    }

    fn policy(&mut self, old: &Policy, new: &Policy) {
        // Naming every field makes a new setting a compile error until it is judged here.
        #[rustfmt::skip]
        let Policy {
            backend, workspace, mounts, tmpfs, read_only, env, user, capabilities, devices, memory, cpus, pids, timeout,
            workdir, protect, git_data, default_env_count,
            net: _, allow: _, host_ports: _, publish: _, sets: _,
            // A definition has these in another form, or cannot have them.
            image: _, entrypoint: _, seccomp: _, pids_requested: _, net_log: _, with: _, fetch_packages: _, host: _,
        } = new;
        self.backend(&old.backend, backend);
        if let (Some(old), Some(new)) = (old.workspace, *workspace)
            && new > old
        {
            let (access, from, to) = (project_access(new), workspace_name(old), workspace_name(new));
            self.add("workspace", format_args!("the project is {access} ({from} becomes {to})"));
        }
        self.network(old, new);
        for share in added(&old.mounts, mounts) {
            let narrows = |was: &aio_profiles::Share| {
                was.writable && (&was.host, &was.guest) == (&share.host, &share.guest)
            };
            if !old.mounts.iter().any(narrows) {
                let (verb, place) =
                    (if share.writable { "read and change" } else { "read" }, share.guest.as_ref());
                let place = place.map(|path| format!(", as {}", path.display())).unwrap_or_default();
                self.add("mount", format_args!("it can {verb} the host's {}{place}", share.host.display()));
            }
        }
        added(&old.devices, devices)
            .for_each(|path| self.add("device", format_args!("it can use the host's {}", path.display())));
        self.variables(&old.env[old.default_env_count..], &env[*default_env_count..]);
        added(&old.capabilities, capabilities)
            .for_each(|name| self.add("cap-add", format_args!("it gains {name}")));
        match user {
            _ if *user == old.user => {}
            Some(User { uid: 0, .. }) => self.add("user", "it runs as root inside"),
            Some(User { uid, gid }) => self.add("user", format_args!("it runs as {uid}:{gid}")),
            None => self.add("user", "it runs as the image's user or the caller, who may be root"),
        }
        if old.read_only && !read_only {
            self.add("read-only", "the root filesystem becomes writable");
        }
        self.limit("memory", old.memory, *memory, |size| size.to_string());
        self.limit("cpus", old.cpus, *cpus, |cpus| (f64::from(cpus.0) / 1000.0).to_string());
        self.limit("pids", old.pids, *pids, |count| count.0.to_string());
        self.limit("timeout", old.timeout, *timeout, time);
        added(&old.tmpfs, tmpfs).for_each(|tmpfs| self.tmpfs(&old.tmpfs, tmpfs));
        if *workdir != old.workdir && old.workdir.is_some() {
            self.add("workdir", "the entrypoint starts in another folder");
        }
        added(protect, &old.protect)
            .for_each(|name| self.add("protect", format_args!("{name} is no longer protected")));
        if *git_data != old.git_data {
            self.add("git-data", "other files of the git folder count as harmless data");
        }
    }

    fn backend(&mut self, old: &Backend, new: &Backend) {
        let adds_a_layer = *new == Backend::Wasm || *new == Backend::Oci("runsc".into());
        match new {
            _ if new == old || adds_a_layer && *old == Backend::Namespace => {}
            Backend::Oci(program) if !adds_a_layer => self.add(
                "backend",
                format_args!("the host's program {program} isolates it in place of {old}, and may be weaker"),
            ),
            _ => self.add("backend", format_args!("{new} isolates it in place of {old}, and may be weaker")),
        }
    }

    fn network(&mut self, old: &Policy, new: &Policy) {
        let reach = match new.net {
            Network::Host => "it shares the host's network, with the services on its loopback",
            Network::Bridge => "it reaches the whole network but the host's loopback",
            _ => "it reaches the network through an allow-list",
        };
        if new.net > old.net {
            self.add("net", format_args!("{reach} ({} becomes {})", old.net, new.net));
        }
        // The same name can stand for another set.
        let hosts = |policy: &Policy| {
            let members = |rule: &Rule| match rule {
                Rule::Set(name) => match policy.sets.get(name) {
                    Some(own) => own.iter().map(ToString::to_string).collect(),
                    None => vec![format!("the hosts of {rule}, with those that each machine has configured")],
                },
                Rule::One(pattern) => vec![pattern.to_string()],
            };
            Vec::from_iter(policy.allow.iter().flat_map(members))
        };
        if old.net != Network::Host {
            added(&hosts(old), &hosts(new))
                .for_each(|host| self.add("allow", format_args!("it can reach {host}")));
            added(&old.host_ports, &new.host_ports).for_each(|port| {
                self.add("allow-host-port", format_args!("it can reach the host's port {port}"))
            });
        }
        added(&old.publish, &new.publish)
            .for_each(|port| self.add("publish", format_args!("the host listens for it on {}", port.host)));
    }

    fn variables(&mut self, old: &[EnvVar], new: &[EnvVar]) {
        // Of several entries for one name, the last decides.
        let effective = |all: &[EnvVar]| {
            let is_replaced = |at: usize| {
                all[at + 1..].iter().any(|later| later.name == all[at].name && later.value.is_some())
            };
            Vec::from_iter((0..all.len()).filter(|at| !is_replaced(*at)).map(|at| all[at].clone()))
        };
        for EnvVar { name, value } in added(&effective(old), &effective(new)) {
            if value.is_none() {
                self.add("env", format_args!("it gets the caller's {name}, which may be a secret"));
            }
        }
    }

    fn tmpfs(&mut self, old: &[Tmpfs], Tmpfs { path, size }: &Tmpfs) {
        let shrinks = match (old.iter().find(|old| old.path == *path).map(|old| old.size), *size) {
            (Some(TmpfsSize::Bytes(old)), TmpfsSize::Bytes(new)) => new < old,
            (Some(TmpfsSize::Percent(old)), TmpfsSize::Percent(new)) => new < old,
            _ => false,
        };
        let size = match size {
            TmpfsSize::Bytes(size) => size.to_string(),
            TmpfsSize::Percent(share) => format!("{share}%"),
        };
        if !shrinks {
            self.add("tmpfs", format_args!("it can fill {size} of memory in {}", path.display()));
        }
    }
}
