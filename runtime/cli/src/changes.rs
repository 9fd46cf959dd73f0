//! `diff`, `apply` and `discard`.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Seek, Write};
use std::path::PathBuf;

use aio_sandbox::caller::Caller;
use aio_sandbox::named::{GRACE, Locked, Sandbox};
use aio_sandbox::pending::{ChangeSet, Clash};
use aio_sandbox::review::apply::{Applied, Options, Remark};
use aio_sandbox::review::{Selection, choose, discard_all, has_changes, review, ways_out};
use aio_sandbox::shell_word;
use aio_sys::text::{count, escaped};
use aio_sys::{Context, Result, fail};
use clap::ColorChoice;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::args::{ApplyArgs, DiffArgs, Target};
use crate::output::{print, print_json, print_line, say, write_json};

/// `apply`'s status when a conflict stopped it.
const CONFLICT: u8 = 1;
/// How many paths of one kind are named one by one.
const MAX_NAMED: usize = 20;

pub fn say_clashes(clashes: &[Clash]) {
    for Clash { path, kept_as } in clashes.iter().take(MAX_NAMED) {
        let path = escaped(path);
        match kept_as.file_name() {
            Some(_) => say(format_args!(
                "conflict: two runs changed {path}; the later run's version is kept as {}",
                escaped(kept_as)
            )),
            None => say(format_args!("conflict: one run changed {path} and another removed it; it is kept")),
        }
    }
    if clashes.len() > MAX_NAMED {
        say(format_args!("and {} of that kind", count(clashes.len() - MAX_NAMED, "more conflict")));
    }
}

/// The set that `target` means. A sandbox's comes from `pause`, and with that sandbox's lock.
fn take<'a>(
    caller: &'a Caller,
    target: &Target,
    pause: impl FnOnce(&Locked<'a>) -> Result<ChangeSet>,
) -> Result<(ChangeSet, Option<Locked<'a>>)> {
    let set = choose(caller, target.name.as_deref())?;
    let lock = set.is_of_sandbox().then(|| Sandbox::named(caller, &set.name)?.lock()).transpose()?;
    Ok((lock.as_ref().map_or(Ok(set), pause)?, lock))
}

pub fn diff(caller: &Caller, args: &DiffArgs) -> Result<u8> {
    let is_terminal = io::stdout().is_terminal();
    let colour = match args.color {
        ColorChoice::Auto => is_terminal && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
        choice => choice == ColorChoice::Always,
    };
    let (set, lock) = take(caller, &args.target, Locked::pause)?;
    // A pager may keep the output waiting for hours, and the set must not stay locked meanwhile.
    let spool = File::from(memfd_create("diff", MemfdFlags::CLOEXEC).context(|| "cannot hold the output")?);
    let shown = review(caller, &set, |review| {
        let summary = review.summary(&args.target.path, args.all)?;
        say_clashes(review.clashes);
        let mut out = BufWriter::new(&spool);
        match (args.json, args.stat) {
            (true, _) => write_json(&mut out, &summary),
            (_, true) => summary.write_stat(&mut out, colour),
            _ => review.write_patch(&summary, &mut out, colour, is_terminal || colour),
        }
        .and_then(|()| out.flush())
        .context(|| "cannot produce the output")
        .inspect_err(|_| drop(spool.set_len(0).and_then(|()| (&spool).rewind())))?;
        Ok(review
            .items
            .iter()
            .filter(|item| item.change.conflict.is_some() && item.change.place.ignored.is_none())
            .count())
    })?;
    let name = set.name.clone();
    drop((set, lock));
    print(|out| (&spool).rewind().and_then(|()| io::copy(&mut &spool, out)).map(drop))?;
    if let (Some(conflicts @ 1..), false) = (shown, is_terminal || args.json || args.stat) {
        say(format_args!(
            "{} with the host's later changes, which this patch would undo",
            count(conflicts, "conflict")
        ));
    }
    if shown.is_none() {
        nothing_at(&args.target.path)?;
        args.json.then(|| print_json(&aio_sandbox::review::Summary::empty(&name))).transpose()?;
    }
    Ok(0)
}

/// For a project that has no set yet.
fn nothing_at(paths: &[PathBuf]) -> Result<()> {
    paths.first().map_or(Ok(()), |path| fail!("{} has no pending changes", escaped(path)))
}

pub fn apply(caller: &Caller, args: &ApplyArgs) -> Result<u8> {
    let (set, lock) = take(caller, &args.target, Locked::pause_firmly)?;
    let options = Options { paths: &args.target.path, force: args.force, all: args.all };
    let applied =
        review(caller, &set, |review| review.apply(&options).inspect(|_| say_clashes(review.clashes)))?;
    let applied = applied.map_or_else(|| nothing_at(options.paths).map(|()| Applied::default()), Ok)?;
    let name = args.target.name.clone();
    drop((set, lock));
    tell(&applied, name)?;
    Ok(if applied.conflicts.is_empty() { 0 } else { CONFLICT })
}

fn tell(applied: &Applied, set: Option<String>) -> Result<()> {
    let name = set.as_ref().map(|name| format!(" {name}")).unwrap_or_default();
    let path_of =
        |remarks: &[Remark]| if let [only] = remarks { shell_word(&only.path) } else { "PATH".into() };
    let Applied { files, git_files, ignored, held, conflicts, altered } = applied;
    conflicts
        .iter()
        .for_each(|Remark { path, text }| say(format_args!("conflict: {}: {text}", escaped(path))));
    if !conflicts.is_empty() {
        let outcome = if files + git_files == 0 { "nothing was applied" } else { "the rest was applied" };
        let ways = ways_out(conflicts.iter().map(|conflict| conflict.path.as_path()), set.as_ref());
        say(format_args!("{outcome}; {ways}"));
    }
    print(|out| {
        match (files, git_files) {
            (0, 0) if !conflicts.is_empty() => {}
            (0, 0) => writeln!(out, "Nothing to apply.")?,
            (_, 0) => writeln!(out, "Applied {}.", count(*files, "file"))?,
            _ => writeln!(out, "Applied {}, and {git_files} of git's own data.", count(*files, "file"))?,
        }
        altered.iter().try_for_each(|Remark { path, text }| writeln!(out, "{}: {text}.", escaped(path)))
    })?;
    held.iter()
        .take(MAX_NAMED)
        .for_each(|Remark { path, text }| say(format_args!("held back {}: {text}", escaped(path))));
    if !held.is_empty() {
        let (files, path) = (count(held.len(), "file"), path_of(held));
        say(format_args!(
            "{files} still pending; read with \"aio-run diff{name}\", take with \"aio-run apply{name} --path {path}\""
        ));
    }
    if *ignored > 0 {
        say(format_args!(
            "held back {}, still pending; take with \"aio-run apply{name} --all\" or --path",
            count(*ignored, "git-ignored file")
        ));
    }
    Ok(())
}

pub fn discard(caller: &Caller, target: &Target) -> Result<u8> {
    let (set, lock) = take(caller, target, |sandbox| Ok(sandbox.changes()))?;
    if lock.is_some() && target.path.is_empty() && !has_changes(caller, &set) {
        return print_line("Nothing to discard.").map(|()| 0);
    }
    // A slip in a path should cost no restart.
    if lock.is_some() && !target.path.is_empty() {
        review(caller, &set, |review| Selection::new(review, &target.path).map(drop))?;
    }
    let was_running = lock.as_ref().map_or(Ok(false), |sandbox| sandbox.stop(GRACE))?;
    let discarded = discard_in(caller, &set, &target.path);
    let restarted = lock.filter(|_| was_running).map_or(Ok(()), |sandbox| crate::named::restart(&sandbox));
    discarded.and(restarted).map(|()| 0)
}

fn discard_in(caller: &Caller, set: &ChangeSet, paths: &[PathBuf]) -> Result<()> {
    if paths.is_empty() {
        return discard_all(caller, set);
    }
    match review(caller, set, |review| review.discard(paths))? {
        Some(files) => print_line(format_args!("Discarded {}.", count(files, "file"))),
        None => nothing_at(paths),
    }
}
