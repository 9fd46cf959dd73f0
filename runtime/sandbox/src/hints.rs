//! When a command fails: which of the sandbox's settings may be the reason.

use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use aio_launch::cgroup::Usage;
use aio_launch::mountinfo::MountTable;
use aio_launch::plan::{EntryKind, MapWriter, Source, Step, Upper};
use aio_launch::{Outcome, Plan, Status};
use aio_profiles::seccomp::call_name;
use aio_profiles::{Capability, Image, Network, Policy, WorkspaceMode};
use aio_sys::text::escaped;
use aio_sys::{Errno, Error, Kind};

use crate::network::Denial;
use crate::ownership::{find_foreign_file, foreign_owner, own_it};
use crate::paths::{self, normalize};
use crate::run::Run;
use crate::shell_word;

/// The calls that are refused only for a setuid or setgid bit, or a device, in a writable share.
const SHARE_CALLS: [&str; 9] =
    ["chmod", "fchmod", "fchmodat", "creat", "open", "openat", "mknod", "mknodat", "renameat2"];
pub const UNMAPPABLE_SHARE_REMEDY: &str =
    "run as an ordinary user, or use --workspace review or a read-only mount";
/// The kernel refuses these as an overlay's upper layer.
const NOT_UPPER: [&str; 9] = ["overlay", "nfs", "nfs4", "cifs", "smb3", "9p", "vfat", "exfat", "ecryptfs"];

/// `denials` are the gateway's.
pub fn denied(policy: &Policy, outcome: &Outcome, denials: &[Denial]) -> Vec<String> {
    let calls = outcome.findings.refused_calls.iter().map(|number| format!("syscall {}", call_name(*number)));
    let tried = outcome.findings.tried_network && policy.net == Network::None;
    let by_gateway = denials.iter().map(|denial| format!("network {denial}"));
    tried.then(|| "network".to_owned()).into_iter().chain(by_gateway).chain(calls).collect()
}

pub fn after_failure(run: &Run<'_>, plan: &Plan, outcome: &Outcome, usage: &Usage) -> Vec<String> {
    let (policy, findings, mut hints) = (run.policy, &outcome.findings, Vec::new());
    if outcome.status == Status::Exited(0) {
        return hints;
    }
    // A run that was killed may not have got as far as its mounts.
    if run.runner.is_none() && matches!(outcome.status, Status::Exited(_)) {
        hints.extend(read_only_layer(plan).map(|error| error.to_string()));
    }
    if findings.tried_network && policy.net == Network::None {
        hints.push(
            "the command tried to reach the network, which is off; --allow HOST opens it to one host, \
             --net restricted names the hosts that it wants, and --net bridge opens it to all"
                .into(),
        );
    }
    let (share_calls, other_calls): (Vec<_>, Vec<_>) = findings
        .refused_calls
        .iter()
        .map(|number| call_name(*number))
        .partition(|name| SHARE_CALLS.contains(&name.as_str()));
    if !share_calls.is_empty() {
        hints.push("setuid and setgid files and devices cannot be made while a host folder is writable (--workspace write, :rw)".into());
    }
    if !other_calls.is_empty() {
        hints.push(format!(
            "the system call filter refused {}; --seccomp FILE replaces it",
            other_calls.join(", ")
        ));
    }
    if let (Some(filter), Status::Killed(libc::SIGSYS) | Status::Exited(159)) =
        (&policy.seccomp, outcome.status)
    {
        hints.push(format!("SIGSYS is how the filter of --seccomp {} ends a process", shell_word(filter)));
    }
    for path in &findings.full {
        hints.push(match policy.tmpfs.iter().any(|tmpfs| tmpfs.path == *path) {
            true => format!("{} is full; --tmpfs {}:SIZE sets its size", escaped(path), shell_word(path)),
            false => format!(
                "{} is full, and is kept in memory; write large files to the project or to a :rw mount",
                escaped(path)
            ),
        });
    }
    if let Some(limit) = policy.pids.map(|count| u64::from(count.0)) {
        let could_be = findings.tasks_started >= limit
            && (policy.pids_requested || findings.processes_left * 2 >= limit);
        if usage.tasks_refused.map_or(could_be, |refused| refused > 0) {
            hints.push(format!(
                "the command may have reached the limit of {limit} processes and threads; --pids raises it"
            ));
        }
    }
    if let Status::Exited(status) = outcome.status
        && hints.is_empty()
        && usage.oom_kills.is_none_or(|kills| kills == 0)
    {
        hints.extend(about_files(run, plan, status));
    }
    hints
}

/// Of a plan that has been launched. An overlay that cannot make its work folder mounts read-only, with no error.
pub fn read_only_layer(plan: &Plan) -> Option<Error> {
    plan.filesystem.iter().find_map(|step| {
        let Step::Mount(mount) = step else { return None };
        let Source::Overlay(overlay) = &mount.source else { return None };
        let (Upper::Disk(folder) | Upper::Lasting { folder, .. }) = &overlay.upper else { return None };
        rustix::fs::lstat(folder.path.join("work/work")).is_err_and(|errno| errno == Errno::NOENT).then(
            || {
                let (target, layer) = (escaped(&mount.target), escaped(&folder.path));
                Error::new(format!("cannot make {target} writable: no space left on device for {layer}"))
                    .with_remedy("free some space, or set AIO_HOME to a larger disk")
            },
        )
    })
}

/// Nothing records a refused or missing file, so these go by the command line and the settings.
fn about_files(run: &Run<'_>, plan: &Plan, status: i32) -> Option<String> {
    let words = run
        .command
        .iter()
        .skip(1)
        .flat_map(|argument| argument.as_bytes().split(|byte| b" \t\n=;<>|&'\"".contains(byte)));
    let words = words.map(|word| Path::new(OsStr::from_bytes(word))).take(256);
    let named = |word: &Path| match word.strip_prefix("~") {
        Ok(rest) => Some(run.caller.home.join(rest)),
        Err(_) => {
            (word.is_absolute() || word.starts_with("..")).then(|| normalize(&run.caller.cwd.join(word)))
        }
    };
    if run.policy.image == Image::Host {
        if let Some(path) = words
            .clone()
            .filter_map(named)
            .find(|path| path.parent().is_some() && path.exists() && !is_shared(plan, run, path))
        {
            return Some(format!(
                "{} is on the host and not in the sandbox; --mount {} shares it",
                escaped(&path),
                shell_word(&path)
            ));
        }
        if let Some(hint) =
            words.filter(|_| status == 127).find_map(|name| unshared_program(run, plan, name.as_os_str()))
        {
            return Some(hint);
        }
    }
    if plan.map_writer() == Some(MapWriter::Itself) && run.policy.has_capability(Capability::CHOWN) {
        return Some("the sandbox has one user only, so it cannot give files to others or become one; \"aio-run doctor\" says how to get more".into());
    }
    let project = run.project?;
    match run.policy.workspace.unwrap_or_default() {
        WorkspaceMode::Read => {
            Some("the project is read-only here; --workspace review lets the command write to it".into())
        }
        WorkspaceMode::Review if !run.caller.is_root => {
            let (path, stat) = find_foreign_file(run.caller, &project.root)?;
            let remedy = own_it(run.caller, &project.root, &stat);
            let cause = format!(
                "writing to {} fails as \"value too large\": {}",
                escaped(&path),
                foreign_owner(&stat)
            );
            Some(format!("{cause}; {remedy}, or use --workspace write"))
        }
        _ => None,
    }
}

/// Adds a remedy to an error from the launch, where one can be found.
pub fn explain(error: Error, run: &Run<'_>, plan: &Plan, mounts: &MountTable) -> Error {
    let state = run.caller.state.path();
    let keeps_changes = plan.mounts().any(|mount| matches!(&mount.source, Source::Overlay(overlay) if matches!(overlay.upper, Upper::Disk(_) | Upper::Lasting { .. })));
    let unfit = mounts.containing(state).map(|mount| mount.fs_type).filter(|kind| !can_hold_upper(kind));
    let remedy = match (&error.kind, error.errno(), unfit) {
        (Kind::CommandNotFound, ..) if run.policy.image == Image::Host && !run.is_bare() => {
            unshared_program(run, plan, &plan.process.argv[0])
        }
        (Kind::Failed, Some(Errno::INVAL), Some(kind)) if keeps_changes => Some(format!(
            "changes cannot be kept on {kind}, where {} is: set AIO_HOME to a folder on ext4, XFS or Btrfs",
            escaped(state)
        )),
        (Kind::NoWorkingDirectory, Some(Errno::NOENT | Errno::NOTDIR), _) if run.project.is_some() && run.policy.workdir.is_none() => {
            Some("a pending change or a mount has taken its place; run from another folder, or bring it back with \"aio-run discard --path .\"".into())
        }
        (Kind::NoIdMap(path), ..) if path.starts_with(state) => {
            Some("run as an ordinary user, or set AIO_HOME to a folder on ext4, XFS or Btrfs".into())
        }
        (Kind::Failed, Some(Errno::NODEV), _) => {
            Some("load the overlay module with \"sudo modprobe overlay\"".into())
        }
        _ => None,
    };
    remedy.into_iter().fold(error, Error::with_remedy)
}

/// A writable share is id-mapped as a whole tree, so a refusal says nothing about the filesystem at its top.
pub fn unmappable_tree(error: &Error, plan: &Plan, mounts: &MountTable) -> Option<Error> {
    let Kind::NoIdMap(path) = &error.kind else { return None };
    let is_share = |source: &Source| matches!(source, Source::Bind(host) if host.path == *path);
    plan.mounts().find(|mount| !mount.read_only && is_share(&mount.source))?;
    let error = format!(
        "cannot share {} writable as root: it, or a mount in it such as {}, cannot be id-mapped here",
        escaped(path),
        escaped(mounts.below(path).next()?)
    );
    Some(Error::new(error).with_remedy(UNMAPPABLE_SHARE_REMEDY))
}

fn unshared_program(run: &Run<'_>, plan: &Plan, name: &OsStr) -> Option<String> {
    let folders = if name.as_bytes().contains(&b'/') {
        vec![run.caller.cwd.clone()]
    } else {
        env::split_paths(&env::var_os("PATH")?).collect()
    };
    let found = folders
        .into_iter()
        .map(|folder| normalize(&run.caller.cwd.join(folder).join(name)))
        .find(|path| path.is_file())?;
    let hidden = [paths::real(&found).ok()?.0, found].into_iter().find(|path| !is_shared(plan, run, path))?;
    let folder = hidden
        .parent()
        .filter(|folder| *folder != run.caller.home && folder.parent().is_some())
        .unwrap_or(&hidden);
    Some(format!(
        "the host has {}, which the sandbox does not see: --mount {} shares it",
        escaped(&hidden),
        shell_word(folder)
    ))
}

/// Whether the sandbox has something at the host's `path`.
fn is_shared(plan: &Plan, run: &Run<'_>, path: &Path) -> bool {
    path == run.caller.home
        || plan.filesystem.iter().any(|step| match step {
            Step::Mount(mount) if matches!(mount.source, Source::Tmpfs { .. }) => {
                mount.target.starts_with(path)
            }
            Step::Mount(mount) => path.starts_with(&mount.target) || mount.target.starts_with(path),
            Step::Create(entry) => {
                entry.path == path
                    || matches!(entry.kind, EntryKind::Link(_)) && path.starts_with(&entry.path)
            }
            _ => false,
        })
}

pub fn can_hold_upper(fs_type: &str) -> bool {
    !NOT_UPPER.contains(&fs_type) && !fs_type.starts_with("fuse")
}
