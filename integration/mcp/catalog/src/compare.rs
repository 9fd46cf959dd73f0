//! What one definition may do that another may not, in plain words.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::Path;

use aio_profiles::{
    Backend, EnvVar, Network, Policy, Rule, Share, Tmpfs, TmpfsSize, User, WORKSPACE_PATH, WorkspaceMode,
    matches,
};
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
        let [old_digest, new_digest] = [old, new].map(|definition| definition.image.text.rsplit('@').next());
        if (old_digest, old.image.id) != (new_digest, new.image.id) {
            let what = match old_digest == new_digest {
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

fn target(share: &Share) -> &Path {
    share.guest.as_ref().unwrap_or(&share.host)
}

/// Of several mounts in one place, the last is on top.
fn visible_mounts(policy: &Policy) -> Vec<&Share> {
    let all = &policy.mounts;
    let is_on_top = |at: &usize| all[at + 1..].iter().all(|later| target(later) != target(&all[*at]));
    (0..all.len()).filter(is_on_top).map(|at| &all[at]).collect()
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
            backend, workspace, tmpfs, read_only, env, user, capabilities, devices, memory, cpus, pids, timeout,
            workdir, protect, git_data, default_env_count,
            mounts: _, net: _, allow: _, host_ports: _, publish: _, sets: _,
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
        self.mounts(old, new);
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

    fn mounts(&mut self, old: &Policy, new: &Policy) {
        let (before, after) = (visible_mounts(old), visible_mounts(new));
        for share in added(&before, &after) {
            let narrows =
                |was: &&Share| was.writable && (&was.host, target(was)) == (&share.host, target(share));
            if !before.iter().any(narrows) {
                let verb = if share.writable { "read and change" } else { "read" };
                let place = share.guest.as_ref().map(|path| format!(", as {}", path.display()));
                let (host, place) = (share.host.display(), place.unwrap_or_default());
                self.add("mount", format_args!("it can {verb} the host's {host}{place}"));
            }
        }
        // One that lay within a share has hidden a part of it, or kept that from change.
        let shared = Vec::from_iter(after.iter().map(|share| target(share)));
        let project = (new.workspace != Some(WorkspaceMode::None)).then_some(Path::new(WORKSPACE_PATH));
        let covers = before.iter().map(|share| ("mount", target(share)));
        for (key, path) in covers.chain(old.tmpfs.iter().map(|tmpfs| ("tmpfs", tmpfs.path.as_path()))) {
            let stays = shared.contains(&path) || new.tmpfs.iter().any(|tmpfs| tmpfs.path == path);
            if !stays && shared.iter().chain(&project).any(|outer| path.starts_with(outer)) {
                self.add(key, format_args!("the host's files at {} are no longer covered", path.display()));
            }
        }
    }

    fn variables(&mut self, old: &[EnvVar], new: &[EnvVar]) {
        // Of the entries that match a name, the last decides.
        let passes = |all: &[EnvVar], name: &str| {
            let last = all.iter().rfind(|entry| matches(&entry.name, name.as_bytes()));
            last.is_some_and(|entry| entry.value.is_none())
        };
        let names = BTreeSet::from_iter(old.iter().chain(new).map(|entry| &entry.name));
        for name in names.into_iter().filter(|name| passes(new, name) && !passes(old, name)) {
            self.add("env", format_args!("it gets the caller's {name}, which may be a secret"));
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
