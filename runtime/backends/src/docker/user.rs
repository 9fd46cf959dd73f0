//! Who the command is. A container's ids are the host's, so the plan's are not always fit.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use aio_launch::Plan;
use aio_profiles::{Policy, User, WorkspaceMode};
use aio_sandbox::run::Run;
use aio_sys::{Error, Result};

use super::client::Info;

const ROOT: User = User { uid: 0, gid: 0 };
const NOBODY: User = User { uid: 65534, gid: 65534 };
const ACCOUNT_VARIABLES: [&str; 3] = ["HOME", "USER", "LOGNAME"];

/// `plan`, for the user that the container will have.
pub fn settle(run: &Run<'_>, plan: &Plan, engine: &Info) -> Result<Plan> {
    let Run { caller, policy, .. } = run;
    let planned = User { uid: plan.process.uid, gid: plan.process.gid };
    let project = run.project.filter(|_| run.mode() != WorkspaceMode::None);
    let shares = project.is_some() || !policy.mounts.is_empty();
    let is_rootless = engine.has("rootless");
    if shares && engine.has("userns") {
        return Err(Error::new(
            "the Docker engine remaps users (userns-remap), so it cannot share the host's files",
        )
        .with_remedy("use --workspace none and no --mount, or --backend namespace"));
    }
    let can_map = can_map(run, engine);
    // As whom the container can use the project without an id-mapping.
    let owner = match project {
        _ if is_rootless => ROOT,
        Some(project) if caller.is_root => User { uid: project.stat.st_uid, gid: project.stat.st_gid },
        _ => User { uid: caller.uid, gid: caller.gid },
    };
    let is_hosts_root = |user: User| user.uid == 0 && !is_rootless && !engine.has("userns");
    let user = match policy.user {
        Some(_) => planned,
        None if (!shares || can_map) && !is_hosts_root(planned) => planned,
        None if is_hosts_root(owner) => NOBODY,
        None => owner,
    };
    let writes = matches!(run.mode(), WorkspaceMode::Scratch | WorkspaceMode::Review);
    if writes && user.uid != owner.uid && !can_map {
        let User { uid, gid } = owner;
        return Err(Error::new(format!("the back end docker can let only user {uid} write in this project"))
            .with_remedy(format!("use --workspace read, or run as that user with --user {uid}:{gid}")));
    }
    if user == planned { Ok(plan.clone()) } else { for_user(run, plan, user) }
}

/// Whether root's shares can be id-mapped for the container, whose ids must then be the host's.
pub fn can_map(run: &Run<'_>, engine: &Info) -> bool {
    run.caller.is_root && !engine.has("rootless") && !engine.has("userns")
}

/// Takes the account and the home from a plan for `user`. The rest stays, as it holds this run's layers.
fn for_user(run: &Run<'_>, plan: &Plan, user: User) -> Result<Plan> {
    let policy = Policy { user: Some(user), ..run.policy.clone() };
    let other = Run { policy: &policy, project: None, warn: &|_| (), ..*run }.plan()?;
    let mut plan = plan.clone();
    plan.filesystem[0] = other.filesystem[0].clone();
    let is_chosen =
        |name: &str| policy.env.iter().any(|variable| aio_profiles::matches(&variable.name, name.as_bytes()));
    let mut names: Vec<_> = ACCOUNT_VARIABLES.into_iter().filter(|name| !is_chosen(name)).collect();
    if run.mode() == WorkspaceMode::None {
        plan.process.cwd.clone_from(&other.process.cwd);
        names.extend(["PWD"].into_iter().filter(|name| !is_chosen(name)));
    }
    for name in names {
        plan.process.env.retain(|variable| !sets(variable, name));
        plan.process.env.extend(other.process.env.iter().find(|variable| sets(variable, name)).cloned());
    }
    (plan.process.uid, plan.process.gid, plan.process.groups) = (user.uid, user.gid, Vec::new());
    Ok(plan)
}

fn sets(variable: &OsStr, name: &str) -> bool {
    variable.as_bytes().strip_prefix(name.as_bytes()).is_some_and(|rest| rest.starts_with(b"="))
}
