//! From a policy to a [`Plan`]. Nothing here changes the host, apart from the cache of compiled filters.

mod accounts;
mod environment;
mod filter;
mod home;
mod host;
mod image;
mod kernel;
mod lasting;
mod network;
mod packages;
mod shares;
mod tree;
mod workspace;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use aio_launch::Plan;
use aio_launch::cgroup::Limits;
use aio_launch::mountinfo::MountTable;
use aio_launch::plan::{Capabilities, Confinement, Entry, Init, MapWriter, Namespace, Process, Step};
use aio_profiles::{Capability, Network, Policy};
use aio_sys::{Error, Result};
pub use lasting::make_lasting;
use tree::Tree;
pub use tree::why_not_a_layer;
pub use workspace::{Part, Workspace};

use crate::caller::Caller;
use crate::identity::Identity;
use crate::image::Image;
use crate::packages::Packages;
use crate::paths::normalize;
use crate::private::PrivatePaths;

const HOSTNAME: &str = "sandbox";
const HOME_FOLDERS: [&str; 2] = [".cache", ".config"];
const OOM_SCORE_ADJ: i16 = 500;

/// Everything that a plan is made from.
pub struct Inputs<'a> {
    pub caller: &'a Caller,
    pub policy: &'a Policy,
    pub identity: &'a Identity,
    /// `None` for `host`.
    pub image: Option<&'a Image>,
    pub packages: &'a Packages,
    pub mounts: &'a MountTable,
    /// Mount points whose filesystems have turned out to refuse id-mapping.
    pub unmappable: &'a [PathBuf],
    pub workspace: Option<&'a Workspace<'a>>,
    /// The paths in `/etc` that the caller may read and other users may not.
    pub private: &'a PrivatePaths,
    /// Empty for the image's own, or else a shell.
    pub command: &'a [OsString],
    pub always_survey: bool,
    /// What the command changes in the root is kept, so it should see as little as possible that is generated.
    pub saves_layer: bool,
    /// See [`Runner::is_bare`](crate::engine::Runner::is_bare).
    pub is_bare: bool,
    /// It runs many commands, and keeps its root and its home.
    pub is_named: bool,
    /// The plan is for reading: it writes no cache, and shows no value that `--env NAME` passes on.
    pub for_display: bool,
}

impl Inputs<'_> {
    /// Whether the sandbox is meant to install software in an image, and has only one user to own it.
    fn pretends_to_chown(&self) -> bool {
        let has_one_user = self.identity.maps.written_by == MapWriter::Itself;
        has_one_user && self.image.is_some() && self.policy.has_capability(Capability::CHOWN)
    }
}

/// What an image contributes besides its files.
struct Session {
    user: String,
    home: PathBuf,
    shell: PathBuf,
}

/// Returns the plan, and what the user should be warned of.
pub fn resolve(inputs: &Inputs<'_>) -> Result<(Plan, Vec<String>)> {
    let Inputs { policy, identity, .. } = inputs;
    let mut tree = Tree::new(inputs);
    tree.clients = crate::network::clients::of(inputs.caller, policy)?;
    let session = match inputs.image {
        None => host::add(&mut tree)?,
        Some(image) => image::add(&mut tree, image)?,
    };
    if !inputs.is_bare {
        kernel::add(&mut tree)?;
    }
    policy.tmpfs.iter().for_each(|tmpfs| tree.add_tmpfs(tmpfs));
    let cwd = match inputs.workspace {
        Some(workspace) => workspace::add(&mut tree, workspace)?,
        None => session.home.clone(),
    };
    let cwd = inputs.image.and_then(Image::working_directory).unwrap_or(cwd);
    let cwd = policy.workdir.as_ref().map(|chosen| normalize(&cwd.join(chosen))).unwrap_or(cwd);
    if !inputs.is_bare {
        packages::add_mounts(&mut tree);
    }
    network::add_settings(&mut tree);
    if inputs.image.is_none() && !inputs.is_bare {
        // Late, since it waits for the search for private files.
        host::add_etc(&mut tree, &session)?;
    }
    policy.mounts.iter().try_for_each(|share| shares::add(&mut tree, share))?;
    let writable_share = tree.has_writable_share;
    if writable_share && policy.has_capability(Capability::SETFCAP) {
        let error = Error::new("CAP_SETFCAP would let the sandbox give capabilities to files on the host");
        return Err(error.with_remedy("drop it, or share nothing writable"));
    }
    if policy.seccomp.is_some() && policy.has_capability(Capability::SYS_ADMIN) {
        let error = Error::new(
            "CAP_SYS_ADMIN without the built-in filter would let the command undo the sandbox's mounts",
        );
        return Err(error.with_remedy("drop one of the two; a nested user namespace needs only --seccomp"));
    }
    let env = environment::resolve(inputs, &session, &cwd, &tree);
    let warnings = std::mem::take(&mut tree.warnings);
    let mut filesystem = tree.into_steps();
    if policy.read_only {
        filesystem.push(Step::Seal("/".into()));
    }

    let mut namespaces = vec![
        Namespace::User,
        Namespace::Mount,
        Namespace::Pid,
        Namespace::Ipc,
        Namespace::Uts,
        Namespace::Cgroup,
    ];
    namespaces.extend((policy.net != Network::Host).then_some(Namespace::Network));
    // One more for pid 1, and one for a command's keeper.
    let tasks = policy.pids.map(|count| u64::from(count.0) + 1 + u64::from(inputs.is_named));
    // The rlimit is per user, so it cannot hold a sandbox that has several.
    let several_users =
        policy.has_capability(Capability::SETUID) && identity.maps.written_by != MapWriter::Itself;
    let filters = filter::resolve(inputs, writable_share)?;
    let plan = Plan {
        namespaces,
        ids: Some(identity.maps.clone()),
        hostname: Some(HOSTNAME.into()),
        sysctls: network::sysctls(inputs),
        filesystem,
        limits: Limits {
            memory_bytes: policy.memory.map(|size| size.0),
            cpu_millis: policy.cpus.map(|cpus| cpus.0),
            tasks: tasks.filter(|_| several_users && policy.pids_requested),
        },
        init: Some(Init {
            time_limit_ms: policy.timeout.map(|limit| limit.0.as_millis() as u64),
            always_survey: inputs.always_survey,
            seccomp: filters.init,
            is_resident: inputs.is_named,
        }),
        process: Process {
            argv: arguments(inputs, &session),
            env,
            cwd,
            uid: identity.uid,
            gid: identity.gid,
            groups: identity.groups.clone(),
            max_tasks: tasks,
            oom_score_adj: Some(OOM_SCORE_ADJ),
            confinement: Confinement {
                capabilities: Capabilities::uniform(
                    policy.capabilities.iter().fold(0, |bits, capability| bits | capability.bit()),
                ),
                may_gain_privileges: false,
                seccomp: Some(filters.command),
                seccomp_with_listener: Some(filters.command_with_listener),
            },
            confine_early: policy.seccomp.is_none() && !policy.pids_requested && !inputs.is_named,
            ..Process::default()
        },
        ..Plan::default()
    };
    Ok((plan, [warnings, filters.warnings].concat()))
}

/// The entrypoint and then the command, as container engines put them together.
fn arguments(inputs: &Inputs<'_>, session: &Session) -> Vec<OsString> {
    let words = |words: &[String]| words.iter().map(OsString::from).collect::<Vec<_>>();
    let (mut argv, default) = match (&inputs.policy.entrypoint, inputs.image) {
        (None, Some(image)) => (words(&image.settings.entrypoint), words(&image.settings.cmd)),
        (chosen, _) => (chosen.iter().map(OsString::from).collect(), Vec::new()),
    };
    if argv == [""] {
        argv.clear();
    }
    argv.extend_from_slice(if inputs.command.is_empty() { &default } else { inputs.command });
    if argv.is_empty() && !inputs.is_named { vec![session.shell.clone().into()] } else { argv }
}

/// Gives the sandbox its private home, as a folder of the root where that will do.
fn add_home(tree: &mut Tree<'_>, home: &Path, needs_own_mount: bool) {
    let is_in_memory = tree
        .inputs
        .policy
        .tmpfs
        .iter()
        .any(|tmpfs| home.parent().is_some_and(|parent| parent.starts_with(&tmpfs.path)));
    if needs_own_mount || tree.inputs.policy.read_only || tree.inputs.is_named && is_in_memory {
        tree.add(home, [tree.empty_folder(home, 0o700)]);
    } else {
        tree.add_entry(Entry::dir(home, 0o700));
    }
    for name in HOME_FOLDERS {
        tree.add_entry(Entry::dir(home.join(name), 0o700));
    }
}
