//! Installs and uninstalls: drafts every file, then writes them all, then says what changed.

use std::path::PathBuf;

use aio_sys::text::escaped;
use aio_sys::{Context, Result};

use crate::args::{Client, InstallArgs};
use crate::clients::{self, Target};
use crate::edit::{Draft, Wanted};
use crate::file::SettingsFile;
use crate::host::Host;
use crate::record::{Record, Store};
use crate::server;

pub fn install(host: &Host, args: &InstallArgs) -> Result<String> {
    clients::check_mode(args.client, args.workspace)?;
    let (folder, definitions) = server::definitions(host, args)?;
    let wanted = Wanted {
        server: server::entry(host, args, folder.as_deref(), &definitions)?,
        directive: server::directive(args.workspace),
        tools_off: args.workspace.differs_from_host(),
    };
    let scope = Scope::find(host, args)?;
    let mut plan = Plan::read(host, &scope)?;
    if args.client == Client::Claude {
        plan.each(|_, draft| draft.check_claude_reads_it())?;
    }
    let is_installed = plan.find_installation()?;
    plan.each(
        |target, draft| if target.in_use { draft.install(&wanted, !is_installed) } else { draft.uninstall() },
    )?;
    if !args.dry_run {
        plan.commit_install()?;
    }

    let (title, mode) = (args.client.title(), args.workspace.name());
    let mut lines = plan.describe(args, &format!("{title} is already set up with --workspace {mode}."));
    let (turned, stay) =
        if args.dry_run { ("would be turned", "would stay") } else { ("are turned", "stay") };
    lines.push(if wanted.tools_off {
        let undo = format!("aio-mcp uninstall claude{}", if args.project { " --project" } else { "" });
        format!("{title}'s own shell and file tools {turned} off; \"{undo}\" restores them.")
    } else {
        format!("{title}'s own shell and file tools {stay} on, and act outside the sandbox.")
    });
    if args.project && server::variables(&args.options).any(|variable| variable.contains('=')) {
        lines.push(
            "A value that -e gives is now in the project's files; pass a secret as -e NAME instead.".into(),
        );
    }
    for definition in &definitions {
        if let Err(error) = definition.check_workspace(mode) {
            lines.push(format!("Each call of {} will be refused: {error}.", definition.name.tool()));
        }
    }
    lines.extend(clients::advice(args.client, args.workspace, args.project).iter().map(|&line| line.into()));
    Ok(lines.join("\n"))
}

pub fn uninstall(host: &Host, args: &InstallArgs) -> Result<String> {
    let scope = Scope::find(host, args)?;
    let mut plan = Plan::read(host, &scope)?;
    if plan.find_installation()? {
        plan.each(|_, draft| draft.uninstall())?;
    }
    if !args.dry_run {
        plan.commit_uninstall()?;
    }

    let place = if args.project { "in this project" } else { "for this user" };
    Ok(plan
        .describe(args, &format!("aio-mcp is not installed for {} {place}.", args.client.title()))
        .join("\n"))
}

struct Scope {
    project: Option<PathBuf>,
    targets: Vec<Target>,
}

impl Scope {
    fn find(host: &Host, args: &InstallArgs) -> Result<Self> {
        let project = args.project.then(|| host.project()).transpose()?;
        Ok(Self { targets: clients::targets(args.client, host, project.as_deref()), project })
    }
}

struct Step<'a> {
    target: &'a Target,
    file: SettingsFile,
    draft: Draft<'a>,
}

impl Step<'_> {
    fn result(&self) -> Option<&str> {
        self.draft.result(self.file.is_plain())
    }

    fn is_needed(&self) -> bool {
        !self.draft.changes.is_empty()
    }

    fn commit(&self) -> Result<()> {
        match self.result() {
            Some(text) => self.file.write(text),
            None => self.file.remove(),
        }
    }
}

struct Plan<'a> {
    store: Store<'a>,
    record: Option<Record>,
    is_guess: bool,
    steps: Vec<Step<'a>>,
}

impl<'a> Plan<'a> {
    fn read(host: &'a Host, scope: &'a Scope) -> Result<Self> {
        let store = Store::of(&host.state, &scope.targets[0].path);
        let record = store.load()?;
        let mut plan =
            Self { steps: Self::steps(host, scope, record.as_ref())?, is_guess: false, store, record };
        // The files that the record was for are gone, and these are the user's own.
        if plan.record.is_some()
            && !plan.any(Draft::has_mark)?
            && !plan.any(Draft::has_our_server)?
            && !plan.any(Draft::has_approval)?
        {
            (plan.record, plan.steps) = (None, Self::steps(host, scope, None)?);
        }
        Ok(plan)
    }

    fn steps(host: &'a Host, scope: &'a Scope, record: Option<&Record>) -> Result<Vec<Step<'a>>> {
        let step = |target: &'a Target| {
            let file = SettingsFile::open(&target.path, scope.project.as_deref())?;
            let mut added =
                record.and_then(|record| record.files.get(&key(target))).cloned().unwrap_or_default();
            added.folders = added.folders.max(file.missing_folders);
            let draft = Draft::new(&target.role, &host.program, file.text(), added);
            Ok(Step { target, file, draft })
        };
        scope.targets.iter().map(step).collect()
    }

    /// Returns whether there is one. If its record is lost, what it added is guessed.
    fn find_installation(&mut self) -> Result<bool> {
        self.is_guess = match &self.record {
            Some(record) => record.is_guess,
            None => self.any(Draft::has_mark)? && self.each(|_, draft| draft.adopt()).map(|()| true)?,
        };
        Ok(self.record.is_some() || self.is_guess)
    }

    fn any(&mut self, test: fn(&Draft<'a>) -> Result<bool>) -> Result<bool> {
        let mut found = false;
        self.each(|_, draft| test(draft).map(|holds| found |= holds))?;
        Ok(found)
    }

    fn each(&mut self, mut act: impl FnMut(&Target, &mut Draft<'a>) -> Result<()>) -> Result<()> {
        self.steps.iter_mut().try_for_each(|Step { target, draft, .. }| {
            act(target, draft)
                .context(|| format!("nothing was changed: cannot edit {}", escaped(&target.path)))
        })
    }

    fn commit_install(&self) -> Result<()> {
        let in_use = self.steps.iter().filter(|step| step.target.in_use);
        let record = Record {
            files: in_use.map(|step| (key(step.target), step.draft.added.clone())).collect(),
            is_guess: self.is_guess,
        };
        // While the files are written, the record claims the old entries and the new, so a crash loses neither.
        let mut both = record.clone();
        for (name, old) in self.record.iter().flat_map(|old| &old.files) {
            let added = both.files.entry(name.clone()).or_insert_with(|| old.clone());
            added.items.extend(old.items.iter().cloned());
            added.containers.extend(old.containers.iter().cloned());
        }
        if self.record.as_ref() != Some(&both) {
            self.store.save(&both)?;
        }
        commit_all(self.steps.iter()).inspect_err(|_| {
            let _ = self.record.as_ref().map_or_else(|| self.store.remove(), |old| self.store.save(old));
        })?;
        if both != record {
            self.store.save(&record)?;
        }
        Ok(())
    }

    fn commit_uninstall(&self) -> Result<()> {
        // The client gets its own tools back before it loses ours.
        commit_all(self.steps.iter().rev())?;
        for step in self.steps.iter().filter(|step| step.is_needed()) {
            step.file.remove_folders(step.draft.added.folders);
        }
        self.store.remove()
    }

    fn describe(&self, args: &InstallArgs, if_nothing: &str) -> Vec<String> {
        let mut lines = Vec::new();
        for step in self.steps.iter().filter(|step| step.is_needed()) {
            let (done, planned) = match (step.file.text(), step.result()) {
                (None, _) => ("Created", "Would create"),
                (_, None) => ("Removed", "Would remove"),
                _ => ("Changed", "Would change"),
            };
            lines.push(format!(
                "{} {}",
                if args.dry_run { planned } else { done },
                escaped(&step.target.path)
            ));
            lines.extend(step.draft.changes.iter().map(|change| format!("  {change}")));
        }
        if lines.is_empty() {
            lines.push(format!("Nothing to change: {if_nothing}"));
        } else if !args.dry_run {
            lines.push(format!("Restart {} for this to take effect.", args.client.title()));
        }
        if self.is_guess && args.client == Client::Claude {
            lines.push("The installation's record was lost: check permissions.deny for tools that you had denied yourself.".into());
        }
        lines
    }
}

/// After a failure, the files that were changed are put back.
fn commit_all<'a>(steps: impl Iterator<Item = &'a Step<'a>>) -> Result<()> {
    let mut done: Vec<&Step<'_>> = Vec::new();
    for step in steps.filter(|step| step.is_needed()) {
        if let Err(error) = step.commit() {
            done.retain(|step| step.file.put_back().is_err());
            let left =
                Vec::from_iter(done.iter().map(|step| escaped(&step.target.path).to_string())).join(", ");
            return Err(error).context(|| {
                if left.is_empty() { "nothing was changed".into() } else { format!("only {left} changed") }
            });
        }
        done.push(step);
    }
    Ok(())
}

fn key(target: &Target) -> String {
    target.path.file_name().unwrap_or_default().to_string_lossy().into()
}
