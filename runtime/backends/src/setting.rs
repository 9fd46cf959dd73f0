//! The settings of a run that a back end may be unable to enforce.
//!
//! Every back end takes a stored image, variables, a time limit, a working folder and an entrypoint, and has no
//! network and no project where none is asked for.

use aio_profiles::{Image, Network, Policy, WorkspaceMode};
use aio_sandbox::run::Run;

macro_rules! settings {
    ($($setting:ident $name:literal)*) => {
        #[derive(Clone, Copy, PartialEq)]
        pub enum Setting { $($setting),* }

        impl Setting {
            pub fn name(self) -> &'static str {
                match self { $(Self::$setting => $name),* }
            }
        }
    };
}

settings! {
    HostImage "--image host"
    FolderImage "--image DIR"
    ReadWorkspace "--workspace read"
    ScratchWorkspace "--workspace scratch"
    ReviewWorkspace "--workspace review"
    WriteWorkspace "--workspace write"
    Mount "--mount"
    WritableMount "--mount with :rw"
    Tmpfs "--tmpfs"
    ReadOnly "--read-only"
    User "--user"
    Capabilities "--cap-add"
    Seccomp "--seccomp"
    Device "--device"
    Memory "--memory"
    Cpus "--cpus"
    Pids "--pids"
    RestrictedNetwork "--net restricted (--allow)"
    BridgeNetwork "--net bridge"
    HostNetwork "--net host"
    HostPort "--allow-host-port"
    Publish "--publish"
    NetLog "--net-log"
    Packages "--with"
    FetchPackages "--fetch-packages"
    SaveLayer "--save-layer"
}

impl Setting {
    /// Those that `run` has.
    pub fn of(run: &Run<'_>) -> impl Iterator<Item = Self> {
        // Naming every field makes a new setting a compile error until it is judged here.
        let Policy {
            backend: _,
            image,
            workspace: _,
            mounts,
            tmpfs,
            read_only,
            env: _,
            default_env_count: _,
            user,
            capabilities,
            seccomp,
            devices,
            memory,
            cpus,
            pids: _,
            pids_requested,
            timeout: _,
            net,
            allow: _,
            host_ports,
            publish,
            net_log,
            sets: _,
            workdir: _,
            entrypoint: _,
            with,
            fetch_packages,
            protect: _,
            git_data: _,
            host: _,
        } = run.policy;
        let mode = run.mode();
        [
            (Self::HostImage, *image == Image::Host),
            (Self::FolderImage, matches!(image, Image::Dir(_))),
            (Self::ReadWorkspace, mode == WorkspaceMode::Read),
            (Self::ScratchWorkspace, mode == WorkspaceMode::Scratch),
            (Self::ReviewWorkspace, mode == WorkspaceMode::Review),
            (Self::WriteWorkspace, mode == WorkspaceMode::Write),
            (Self::Mount, mounts.iter().any(|share| !share.writable)),
            (Self::WritableMount, mounts.iter().any(|share| share.writable)),
            (Self::Tmpfs, !Policy::new().is_ok_and(|default| default.tmpfs == *tmpfs)),
            (Self::ReadOnly, *read_only),
            (Self::User, user.is_some()),
            (Self::Capabilities, !capabilities.is_empty()),
            (Self::Seccomp, seccomp.is_some()),
            (Self::Device, !devices.is_empty()),
            (Self::Memory, memory.is_some()),
            (Self::Cpus, cpus.is_some()),
            (Self::Pids, *pids_requested),
            (Self::RestrictedNetwork, *net == Network::Restricted),
            (Self::BridgeNetwork, *net == Network::Bridge),
            (Self::HostNetwork, *net == Network::Host),
            (Self::HostPort, !host_ports.is_empty()),
            (Self::Publish, !publish.is_empty()),
            (Self::NetLog, net_log.is_some()),
            (Self::Packages, !with.is_empty()),
            (Self::FetchPackages, *fetch_packages),
            (Self::SaveLayer, run.layer.is_some()),
        ]
        .into_iter()
        .filter_map(|(setting, is_asked_for)| is_asked_for.then_some(setting))
    }
}
