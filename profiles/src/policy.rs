//! The policy of one sandbox: profiles and flags, layered.

use std::collections::BTreeMap;
use std::mem::take;
use std::path::PathBuf;

use aio_sys::{Error, Result};

use crate::{
    Backend, Capability, Count, Cpus, EnvVar, HostImage, Image, Network, Pattern, Port, Profile, Publish,
    Rule, Share, Size, Timeout, Tmpfs, User, WorkspaceMode,
};

#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub backend: Backend,
    pub image: Image,
    /// `None` is `review` where there is a project, and `none` elsewhere.
    pub workspace: Option<WorkspaceMode>,
    pub mounts: Vec<Share>,
    pub tmpfs: Vec<Tmpfs>,
    pub read_only: bool,
    pub env: Vec<EnvVar>,
    /// How many of `env` are the default profile's, which names nothing secret.
    pub default_env_count: usize,
    pub user: Option<User>,
    pub capabilities: Vec<Capability>,
    pub seccomp: Option<PathBuf>,
    pub devices: Vec<PathBuf>,
    pub memory: Option<Size>,
    pub cpus: Option<Cpus>,
    pub pids: Option<Count>,
    /// Whether `pids` was asked for, and is not merely the default.
    pub pids_requested: bool,
    pub timeout: Option<Timeout>,
    pub net: Network,
    /// Empty unless the network is restricted.
    pub allow: Vec<Rule>,
    pub host_ports: Vec<Port>,
    pub publish: Vec<Publish>,
    pub net_log: Option<PathBuf>,
    /// The profiles' own sets, which come before the built-in ones.
    pub sets: BTreeMap<String, Vec<Pattern>>,
    pub workdir: Option<PathBuf>,
    /// In place of the image's. Empty for none.
    pub entrypoint: Option<PathBuf>,
    /// Packages to have installed at the start.
    pub with: Vec<String>,
    pub fetch_packages: bool,
    pub protect: Vec<String>,
    pub git_data: Vec<String>,
    pub host: HostImage,
}

impl Policy {
    /// The default profile.
    pub fn new() -> Result<Self> {
        let mut policy = Self::default();
        policy.apply(Profile::built_in("default")?)?;
        Ok(Self { pids_requested: false, default_env_count: policy.env.len(), ..policy })
    }

    /// Layers `profile` on top: its values replace the present ones, and its lists add to them.
    pub fn apply(&mut self, profile: Profile) -> Result<()> {
        if let Some(base) = base_of(&profile)? {
            self.apply(base)?;
        }
        self.apply_network(&profile)?;
        self.backend = profile.backend.unwrap_or(take(&mut self.backend));
        self.image = profile.image.unwrap_or(take(&mut self.image));
        self.workspace = profile.workspace.or(self.workspace);
        self.mounts.extend(profile.mount);
        for tmpfs in profile.tmpfs {
            self.tmpfs.retain(|earlier| earlier.path != tmpfs.path);
            self.tmpfs.push(tmpfs);
        }
        self.read_only = profile.read_only.unwrap_or(self.read_only);
        self.env.extend(profile.env);
        self.user = profile.user.or(self.user);
        self.capabilities.extend(profile.cap_add);
        self.seccomp = profile.seccomp.or(self.seccomp.take());
        self.devices.extend(profile.device);
        self.memory = profile.memory.or(self.memory);
        self.cpus = profile.cpus.or(self.cpus);
        self.pids_requested |= profile.pids.is_some();
        self.pids = profile.pids.or(self.pids);
        self.timeout = profile.timeout.or(self.timeout);
        self.workdir = profile.workdir.or(self.workdir.take());
        self.entrypoint = profile.entrypoint.or(self.entrypoint.take());
        self.with.extend(profile.with);
        self.fetch_packages = profile.fetch_packages.unwrap_or(self.fetch_packages);
        self.protect.extend(profile.protect);
        self.git_data.extend(profile.git_data);
        self.host.system.extend(profile.host.system);
        self.host.toolchains.extend(profile.host.toolchains);
        self.host.credentials.extend(profile.host.credentials);
        self.host.env.extend(profile.host.env);
        self.host.git_config.extend(profile.host.git_config);
        Ok(())
    }

    fn apply_network(&mut self, profile: &Profile) -> Result<()> {
        fn add<T: Clone + PartialEq>(list: &mut Vec<T>, more: &[T]) {
            for item in more {
                if !list.contains(item) {
                    list.push(item.clone());
                }
            }
        }
        self.net = match (profile.net, profile.allow.is_empty()) {
            (None | Some(Network::Restricted), false) => Network::Restricted,
            (Some(net), false) => {
                let error =
                    Error::new(format!("--allow restricts the network, which --net {net} contradicts"));
                return Err(error.with_remedy("use one of them"));
            }
            (net, true) => net.unwrap_or(self.net),
        };
        if self.net != Network::Restricted {
            self.allow.clear();
        }
        if profile.net == Some(Network::None) {
            self.host_ports.clear();
        }
        add(&mut self.allow, &profile.allow);
        add(&mut self.host_ports, &profile.allow_host_port);
        add(&mut self.publish, &profile.publish);
        self.net_log = profile.net_log.clone().or(self.net_log.take());
        self.sets.extend(profile.sets.iter().map(|(name, set)| (name.to_ascii_lowercase(), set.clone())));
        Ok(())
    }

    /// Applies only those settings of `profile` that give the sandbox nothing more. Returns the others' keys.
    pub fn tighten(&mut self, profile: Profile) -> Result<Vec<&'static str>> {
        let mut wider = base_of(&profile)?.map_or(Ok(Vec::new()), |base| self.tighten(base))?;
        // Naming every field makes a new setting a compile error until it is judged here.
        let Profile {
            extends: _,
            backend,
            image,
            workspace,
            mount,
            tmpfs,
            read_only,
            env,
            user,
            cap_add,
            seccomp,
            device,
            memory,
            cpus,
            pids,
            timeout,
            net,
            allow,
            allow_host_port,
            publish,
            net_log,
            sets,
            workdir,
            entrypoint,
            with,
            fetch_packages,
            protect,
            git_data,
            host,
            // It chooses among approved versions only.
            catalog: _,
        } = profile;
        let tighter = Profile {
            workspace: at_most(workspace, Some(self.workspace.unwrap_or_default()), "workspace", &mut wider),
            read_only: at_most(read_only.map(|on| !on), Some(!self.read_only), "read-only", &mut wider)
                .map(|on| !on),
            memory: at_most(memory, self.memory, "memory", &mut wider),
            cpus: at_most(cpus, self.cpus, "cpus", &mut wider),
            pids: at_most(pids, self.pids, "pids", &mut wider),
            timeout: at_most(timeout, self.timeout, "timeout", &mut wider),
            net: at_most(net, Some(self.net), "net", &mut wider),
            fetch_packages: at_most(fetch_packages, Some(self.fetch_packages), "fetch-packages", &mut wider),
            // The command could install them itself.
            with,
            protect,
            ..Profile::default()
        };
        let others = [
            ("backend", backend.is_some_and(|backend| backend != self.backend)),
            ("image", image.is_some_and(|image| image != self.image)),
            ("mount", !mount.is_empty()),
            ("tmpfs", !tmpfs.is_empty()),
            ("env", !env.is_empty()),
            ("user", user.is_some() && user != self.user),
            ("cap-add", !cap_add.is_empty()),
            ("seccomp", seccomp.is_some()),
            ("device", !device.is_empty()),
            ("allow", allow.iter().any(|rule| !self.allow.contains(rule))),
            ("allow-host-port", allow_host_port.iter().any(|port| !self.host_ports.contains(port))),
            ("publish", publish.iter().any(|port| !self.publish.contains(port))),
            ("net-log", net_log.is_some()),
            ("sets", !sets.is_empty()),
            ("workdir", workdir.is_some()),
            ("entrypoint", entrypoint.is_some()),
            ("git-data", !git_data.is_empty()),
            ("host", host != HostImage::default()),
        ];
        wider.extend(others.into_iter().filter_map(|(key, widens)| widens.then_some(key)));
        self.apply(tighter)?;
        Ok(wider)
    }

    pub fn has_capability(&self, capability: Capability) -> bool {
        self.capabilities.contains(&capability)
    }
}

fn base_of(profile: &Profile) -> Result<Option<Profile>> {
    // The default profile is beneath every policy already.
    profile.extends.as_deref().filter(|name| *name != "default").map(Profile::built_in).transpose()
}

/// `wanted`, unless it exceeds `ceiling`; then `key` is recorded as wider.
fn at_most<T: Ord>(
    wanted: Option<T>,
    ceiling: Option<T>,
    key: &'static str,
    wider: &mut Vec<&'static str>,
) -> Option<T> {
    if wanted.is_some() && ceiling.is_some() && wanted > ceiling {
        wider.push(key);
        return None;
    }
    wanted
}

#[cfg(test)]
mod tests {
    use super::*;

    fn profile(text: &str) -> Profile {
        Profile::from_file(text, "/project/aio.toml".as_ref(), "/home/me".as_ref()).unwrap()
    }

    #[test]
    fn later_layers_replace_values_and_add_to_lists() {
        let mut policy = Policy::new().unwrap();
        policy
            .apply(profile("extends = 'strict'\nmemory = '1G'\nmount = ['data', '~/x']\ntmpfs = '/tmp:1M'"))
            .unwrap();
        assert_eq!((policy.memory, policy.read_only), (Some(Size(1 << 30)), true));
        assert_eq!(
            policy.mounts.iter().map(|share| &share.host).collect::<Vec<_>>(),
            ["/project/data", "/home/me/x"]
        );
        assert_eq!(policy.tmpfs.iter().filter(|tmpfs| tmpfs.path.as_os_str() == "/tmp").count(), 1);
    }

    #[test]
    fn an_allow_list_restricts_the_network_and_a_later_mode_drops_it() {
        let mut policy = Policy::new().unwrap();
        policy.apply(profile("net = 'host'\nallow-host-port = 5432")).unwrap();
        policy.apply(profile("allow = ['a.test', '@pip', 'A.test']")).unwrap();
        assert_eq!((policy.net, policy.allow.len(), policy.host_ports.len()), (Network::Restricted, 2, 1));
        policy.apply(profile("net = 'none'")).unwrap();
        assert_eq!((policy.net, policy.allow.len(), policy.host_ports.len()), (Network::None, 0, 0));
        assert!(policy.apply(profile("net = 'bridge'\nallow = 'a.test'")).is_err());
    }

    #[test]
    fn tightening_takes_the_stricter_settings_and_names_the_rest() {
        let mut policy = Policy::new().unwrap();
        policy.apply(Profile::built_in("strict").unwrap()).unwrap();
        let text = "extends = 'build'\nmemory = '4G'\ntimeout = 5\nread-only = false\nworkspace = 'review'\n\
                    net = 'host'\nenv = ['TOKEN', 'CI=1']\n[host]\ntoolchains = ['~/.ssh']";
        let wider = policy.tighten(profile(text)).unwrap();
        assert_eq!(wider, ["user", "cap-add", "workspace", "read-only", "memory", "net", "env", "host"]);
        assert_eq!((policy.memory, policy.timeout), (Some(Size(2 << 30)), "5s".parse().ok()));
        assert_eq!((policy.net, policy.user, policy.read_only), (Network::None, None, true));
        assert!(!policy.env.iter().any(|variable| ["TOKEN", "CI"].contains(&variable.name.as_str())));
    }
}
