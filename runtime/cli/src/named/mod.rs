//! The actions on named sandboxes.

pub mod args;
mod history;
mod reach;
pub mod table;

use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStrExt;

use aio_profiles::{Policy, Profile, WorkspaceMode};
use aio_sandbox::caller::Caller;
use aio_sandbox::named::{Exec, GRACE, Locked, Origin, Resolved, Sandbox, Settings, log, serve};
use aio_sandbox::pending::{ChangeSet, Mismatches};
use aio_sandbox::project::Project;
use aio_sandbox::review::has_changes;
use aio_sandbox::run::Run;
use aio_sys::text::escaped;
use aio_sys::{Error, Result, fail};
use args::{ExecArgs, LogsArgs, StartArgs, StopArgs};
use clap::Parser;
pub use history::{fork, restore, snapshot};
pub use reach::{allow, deny};

use crate::args::{Action, Args, RunArgs};
use crate::output::{print, print_json, say};
use crate::report::Report;
use crate::run::{apply_own, choose_project, conclude, layer_policy, read_project_profile, tell};

pub fn start(caller: &Caller, StartArgs { name, update, run: args }: &StartArgs) -> Result<u8> {
    let sandbox = Sandbox::named(caller, name)?;
    refuse_flags_of_one_run(name, args)?;
    let mut arguments: Vec<OsString> = std::env::args_os().skip(2).collect();
    arguments.iter().position(|word| *update && word == "--update").map(|at| arguments.remove(at));
    let existing = (sandbox.exists() && !args.dry_run).then(|| sandbox.lock()).transpose()?;
    if let Some(existing) = existing.as_ref().filter(|_| !update) {
        return resume(caller, existing, &arguments).map(|()| 0);
    }
    let found = Project::find(caller);
    let own = read_project_profile(caller, &found)?;
    let mut settings = Settings::default();
    (settings.arguments, settings.cwd) = (arguments, caller.cwd.clone());
    settings.profile = args.profile.as_deref().map(Profile::read).transpose()?.flatten();
    settings.project_profile = own.as_ref().map(|own| own.adopt(caller, args.profile.is_none()));
    let profile = settings.profile.as_deref();
    let policy = layer_policy(caller, args, profile, |policy| {
        apply_own(caller, args, own, policy).map(|notice| notice.into_iter().for_each(say))
    })?;
    crate::backend::refuse_for_named(&policy.backend)?;
    if policy.workspace == Some(WorkspaceMode::Scratch) {
        return Err(Error::new(
            "--workspace scratch lasts for one command, and a sandbox that is started runs many",
        )
        .with_remedy("use review, and remove the sandbox afterwards"));
    }
    let project = choose_project(args, &policy, found)?;
    let (policy, project, command, warn) =
        (&policy, project.as_ref(), &args.command, &|text: &str| say(text));
    let run = Run { warn, ..Run::new(caller, policy, project, command) };
    if args.dry_run {
        return print_json(&crate::network::described(run.plan()?, caller, policy)?).map(|()| 0);
    }
    if let Some(existing) = existing {
        let old_policy = first_start(caller, &existing.settings()?)?.0;
        let Some(old) = existing.update(&run, settings, &old_policy)? else { return Ok(0) };
        let started = existing.start(Origin::Existing).inspect_err(|_| drop(existing.put_back(&old)));
        say_mismatches(name, &started.map_err(|error| args.explain(error))?);
        return Ok(0);
    }
    if !args.fresh
        && project.is_some_and(|project| has_changes(caller, &ChangeSet::of(caller, &project.root)))
    {
        say("the project has pending changes from other runs, which this sandbox does not show");
    }
    let mismatches =
        sandbox.create(&run, settings)?.start(Origin::New).map_err(|error| args.explain(error))?;
    say_mismatches(name, &mismatches);
    Ok(0)
}

fn refuse_flags_of_one_run(name: &str, args: &RunArgs) -> Result<()> {
    let for_one_run = [
        ("--report", args.report.is_some()),
        ("--save-layer", args.save_layer.is_some()),
        ("--changes-of", args.changes_of.is_some()),
    ];
    if let Some((flag, _)) = for_one_run.iter().find(|(_, is_given)| *is_given) {
        fail!("{flag} is about one command, and a sandbox that is started runs many");
    }
    if args.settings().net_log.is_some() {
        return Err(Error::new("a sandbox that is started keeps its own log of connections")
            .with_remedy(format!("drop --net-log, and read it with \"aio-run logs --net {name}\"")));
    }
    Ok(())
}

fn resume(caller: &Caller, sandbox: &Locked<'_>, arguments: &[OsString]) -> Result<()> {
    let (name, settings) = (&sandbox.name, sandbox.settings()?);
    let is_same = arguments.len() == 1 || arguments == settings.arguments && caller.cwd == settings.cwd;
    if !is_same && !sandbox.is_running()? {
        return Err(Error::new(format!(
            "the sandbox {name} already exists, and keeps the settings of its first start"
        ))
        .with_remedy(format!("\"aio-run start {name}\" resumes it, and --update changes them")));
    }
    let here = Project::find(caller).ok();
    let mismatches = sandbox.start(Origin::Existing)?;
    if let Some((here, root)) = here.zip(settings.project.first())
        && here.root != *root
    {
        say(format_args!("{name} works on {}, where it was first started", escaped(root)));
    }
    say_mismatches(name, &mismatches);
    Ok(())
}

/// For a sandbox that had to be stopped for a change to its layers.
pub fn restart(sandbox: &Locked<'_>) -> Result<()> {
    let mismatches = sandbox.start(Origin::Existing)?;
    say(format_args!("restarted {}: its processes were ended, and /tmp is empty", sandbox.name));
    say_mismatches(&sandbox.name, &mismatches);
    Ok(())
}

fn say_mismatches(name: &str, mismatches: &Mismatches) {
    mismatches.messages(name).into_iter().for_each(say);
}

pub fn catch_up(caller: &Caller, name: &str) -> Result<u8> {
    print_json(&Sandbox::named(caller, name)?.lock()?.catch_up()?).map(|()| 0)
}

pub fn supervise(caller: &Caller, name: &str) -> Result<u8> {
    serve(&Sandbox::find(caller, name)?, |settings| resolve(caller, settings)).map(|()| 0)
}

/// The policy and the command of a sandbox's first start.
fn first_start(caller: &Caller, settings: &Settings) -> Result<(Policy, Vec<OsString>)> {
    let words =
        ["aio-run", "start"].map(OsString::from).into_iter().chain(settings.arguments.iter().cloned());
    let Ok(Args { action: Some(Action::Start(args)), .. }) = Args::try_parse_from(words) else {
        fail!("the sandbox was first started with flags that this aio-run does not know")
    };
    // Relative paths start from the first start's folder, even if that is gone.
    let first = Caller { cwd: settings.cwd.clone(), ..caller.clone() };
    let policy = layer_policy(&first, &args.run, settings.profile.as_deref(), |policy| {
        settings.project_profile.as_ref().map_or(Ok(()), |own| own.apply(policy, caller))
    })?;
    Ok((policy, args.run.command))
}

fn resolve(caller: &Caller, settings: &Settings) -> Result<Resolved> {
    let (mut policy, command) = first_start(caller, settings)?;
    if settings.project.is_empty() {
        policy.workspace = Some(WorkspaceMode::None);
    }
    let project = (!settings.project.is_empty()).then(|| Project::find(caller)).transpose()?;
    Ok((policy, project, command))
}

pub fn exec(caller: &Caller, args: &ExecArgs) -> Result<u8> {
    let report = args.report.as_deref().map(|path| {
        Report::create(path, Project::find(caller).ok().as_ref().map(|project| project.root.as_path()))
    });
    let exec = Exec {
        command: &args.command,
        env: &args.env,
        workdir: args.workdir.as_deref(),
        timeout: args.timeout,
        thorough: args.report.is_some(),
        warn: &|mismatches| say_mismatches(&args.name, mismatches),
    };
    let report = report.transpose()?;
    let finished =
        Sandbox::named(caller, &args.name).and_then(|sandbox| sandbox.exec(&exec)).map(|executed| {
            reach::say_denials(&args.name, &executed.denials);
            tell(&executed.finished, executed.limits, false);
            Some(executed.finished)
        });
    conclude(report, finished)
}

pub fn stop(caller: &Caller, args: &StopArgs) -> Result<u8> {
    let sandboxes = args.name.iter().map(|name| Sandbox::find(caller, name)).collect::<Result<Vec<_>>>()?;
    for sandbox in sandboxes {
        let sandbox = sandbox.lock()?;
        if sandbox.stop(args.timeout.unwrap_or(GRACE))? {
            sandbox.take_in_changes();
        }
    }
    Ok(0)
}

pub fn logs(caller: &Caller, args: &LogsArgs) -> Result<u8> {
    let sandbox = Sandbox::find(caller, &args.name)?;
    let (name, is_terminal) = (if args.net { log::NETWORK } else { log::OUTPUT }, io::stdout().is_terminal());
    print(|out| {
        sandbox.read_log(name, args.follow, &mut |bytes| {
            if !is_terminal {
                return out.write_all(bytes).and_then(|()| out.flush());
            }
            // The text is the sandbox's, and must not drive the terminal.
            for piece in bytes.split_inclusive(|byte| b"\n\t".contains(byte)) {
                let (text, end) =
                    piece.split_at(piece.len() - usize::from(matches!(piece.last(), Some(b'\n' | b'\t'))));
                write!(out, "{}", escaped(OsStr::from_bytes(text.strip_suffix(b"\r").unwrap_or(text))))?;
                out.write_all(end)?;
            }
            out.flush()
        })
    })
    .map(|()| 0)
}
