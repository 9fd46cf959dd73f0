//! Running a command: layering the policy, and telling the user how it went.

use aio_launch::Status;
use aio_profiles::{Backend, Policy, Profile, Size, Timeout, WorkspaceMode};
use aio_sandbox::caller::Caller;
use aio_sandbox::project::Project;
use aio_sandbox::run::{Finished, Run, Streams};
use aio_sandbox::trust::ProjectProfile;
use aio_sys::text::{count, escaped};
use aio_sys::{Context, Error, Result};

use crate::args::RunArgs;
use crate::backend::{self, Backends};
use crate::changes::say_clashes;
use crate::network;
use crate::output::{create_file, print_json, say};
use crate::report::Report;

const TIMED_OUT: u8 = 124;

/// Only `aio-backend` has `backends`.
pub fn run(caller: &Caller, args: &RunArgs, backends: Option<&dyn Backends>) -> Result<u8> {
    let found = Project::find(caller);
    let policy = resolve(caller, args, &found, backends.is_some());
    let root = found.as_ref().ok().map(|project| project.root.as_path());
    let report = args.report.as_deref().filter(|_| !args.dry_run).map(|path| Report::create(path, root));
    conclude(report.transpose()?, policy.and_then(|policy| start(caller, args, &policy, found, backends)))
}

/// Does not return where the policy is for `aio-backend` to run.
fn resolve(caller: &Caller, args: &RunArgs, found: &Result<Project>, is_handed_over: bool) -> Result<Policy> {
    let profile = match args.profile_copy.filter(|_| is_handed_over) {
        Some(copy) => Some(backend::handed_profile(copy)?),
        None => args.profile.as_deref().map(Profile::read).transpose()?.flatten(),
    };
    let own = if args.defined { None } else { read_project_profile(caller, found)? };
    let mut notice = None;
    let policy = layer_policy(caller, args, profile.as_deref(), |policy| {
        apply_own(caller, args, own, policy).map(|said| notice = said)
    })?;
    if policy.backend != Backend::Namespace && !is_handed_over {
        backend::hand_over(profile.as_deref())?;
    }
    notice.inspect(|notice| say(notice));
    Ok(policy)
}

/// Writes the report, and returns the exit status.
pub fn conclude(report: Option<Report>, finished: Result<Option<Finished>>) -> Result<u8> {
    let status = match &finished {
        Ok(finished) => finished.as_ref().map_or(0, status_of),
        Err(error) => crate::status_of(error),
    };
    report.map_or(Ok(()), |report| report.write(status, finished.as_ref().map(Option::as_ref)))?;
    finished?.and_then(|finished| finished.interrupt).inspect(|interrupt| interrupt.pass_on());
    Ok(status)
}

/// `None` for a dry run.
fn start(
    caller: &Caller,
    args: &RunArgs,
    policy: &Policy,
    found: Result<Project>,
    backends: Option<&dyn Backends>,
) -> Result<Option<Finished>> {
    if args.changes_of.is_some()
        && !matches!(policy.workspace, Some(WorkspaceMode::Scratch | WorkspaceMode::Read))
    {
        return Err(Error::new("--changes-of shows changes that this run cannot add to")
            .with_remedy("use it with --workspace scratch or read"));
    }
    if args.fresh && policy.workspace == Some(WorkspaceMode::Write) {
        return Err(Error::new("--fresh keeps changes apart, and --workspace write puts them on the host")
            .with_remedy("use one of them"));
    }
    let project = choose_project(args, policy, found)?;
    let layer = args.save_layer.as_deref().filter(|_| !args.dry_run).map(|path| {
        let created = create_file(path, project.as_ref().map(|project| project.root.as_path()));
        created.context(|| format!("cannot write the layer to {}", escaped(path)))
    });
    let layer = layer.transpose()?;
    let run = Run {
        layer: layer.as_ref().map(|(file, _)| file),
        fresh: args.fresh,
        changes_of: args.changes_of.as_deref(),
        thorough: args.report.is_some(),
        warn: &|text| say(text),
        ..Run::new(caller, policy, project.as_ref(), &args.command)
    };
    let other = backends.filter(|_| policy.backend != Backend::Namespace);
    let runner = other.map(|backends| backends.choose(&run)).transpose()?;
    let run = Run { runner: runner.as_deref(), ..run };
    if args.dry_run {
        return print_json(&network::described(run.plan()?, caller, policy)?).map(|()| None);
    }
    let network = network::prepare(caller, policy)?;
    let finished =
        run.execute(Streams::inherit(caller.is_root)?, &network).map_err(|error| args.explain(error))?;
    network::say_denials(&network.denials_since(0).0);
    tell(&finished, (policy.timeout, policy.memory), args.fresh);
    Ok(Some(finished))
}

pub fn choose_project(args: &RunArgs, policy: &Policy, found: Result<Project>) -> Result<Option<Project>> {
    let project = match (found, policy.workspace) {
        (_, Some(WorkspaceMode::None)) => None,
        (Ok(project), _) => Some(project),
        (Err(why), _) if args.settings().workspace.is_some() => {
            return Err(why.with_remedy("go to a project's folder, or use --workspace none"));
        }
        (Err(why), _) => {
            say(why.with_remedy("the command runs without one"));
            None
        }
    };
    if let Some(repository) = project.as_ref().and_then(|project| project.foreign_repository.as_ref()) {
        let word = aio_sandbox::shell_word(repository);
        say(format_args!(
            "{} is not shared, as it does not name this work tree as its own; --mount {word} shares it",
            escaped(repository)
        ));
    }
    Ok(project)
}

pub fn read_project_profile(caller: &Caller, found: &Result<Project>) -> Result<Option<ProjectProfile>> {
    found.as_ref().map_or(Ok(None), |project| ProjectProfile::read(project, caller))
}

/// Returns what the user should be told of it.
pub fn apply_own(
    caller: &Caller,
    args: &RunArgs,
    own: Option<ProjectProfile>,
    policy: &mut Policy,
) -> Result<Option<String>> {
    own.map_or(Ok(None), |own| own.apply(policy, caller, args.profile.is_none()))
}

/// The default profile, `--profile`, the project's `aio.toml`, and the flags, each over those before it.
///
/// `profile` is the text of `--profile FILE`, and `add_own` applies the project's.
pub fn layer_policy(
    caller: &Caller,
    args: &RunArgs,
    profile: Option<&str>,
    add_own: impl FnOnce(&mut Policy) -> Result<()>,
) -> Result<Policy> {
    let mut policy = Policy::new()?;
    if args.names_denials {
        policy.net = aio_profiles::Network::Restricted;
    }
    let chosen = args.profile.as_deref().map(|name| Profile::load(name, profile, &caller.cwd, &caller.home));
    chosen.transpose()?.map_or(Ok(()), |profile| policy.apply(profile))?;
    add_own(&mut policy)?;
    let mut flags = args.settings();
    flags.anchor(&caller.cwd, &caller.home);
    policy.apply(flags).map(|()| policy)
}

fn status_of(finished: &Finished) -> u8 {
    match finished.outcome.status {
        _ if finished.outcome.timed_out => TIMED_OUT,
        Status::Exited(status) => status as u8,
        Status::Killed(signal) => 128 + signal as u8,
    }
}

pub fn tell(finished: &Finished, (timeout, memory): (Option<Timeout>, Option<Size>), fresh: bool) {
    if let (true, Some(limit)) = (finished.outcome.timed_out, timeout) {
        say(format_args!("timed out after {limit} (--timeout), and every process of the command was killed"));
    }
    if let Some(kills @ 1..) = finished.usage.oom_kills {
        let limit = memory.map_or_else(
            || "the machine has no more".into(),
            |limit| format!("the limit is {limit} (--memory)"),
        );
        say(format_args!(
            "out of memory: {limit}, and {} killed",
            if kills == 1 { "a process was" } else { "processes were" }
        ));
    }
    finished.hints.iter().for_each(|hint| say(format_args!("hint: {hint}")));
    for path in &finished.new_protected {
        say(format_args!(
            "warning: the command created {}, which can make the host run code; read it first",
            escaped(path)
        ));
    }
    say_clashes(&finished.clashes);
    if let Some(changed @ [_, ..]) = finished.changed_files.as_deref() {
        let name = if fresh { format!(" {}", finished.set_name) } else { String::new() };
        // A path is absolute in a repository outside the project.
        let files = changed
            .iter()
            .filter(|path| path.is_relative() && !path.iter().any(|name| name == ".git"))
            .count();
        let what = match files {
            0 => "the git folder".into(),
            _ if files < changed.len() => format!("{} and the git folder", count(files, "file")),
            _ => count(files, "file"),
        };
        say(format_args!(
            "{what} changed in the sandbox, kept for review; see \"aio-run diff --stat{name}\""
        ));
    }
}
