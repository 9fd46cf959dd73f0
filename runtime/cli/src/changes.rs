//! The actions on pending changes.

use aio_sandbox::caller::Caller;
use aio_sandbox::count;
use aio_sandbox::pending::Clash;
use aio_sandbox::review::{Selection, choose, discard_all, review};
use aio_sys::Result;
use aio_sys::text::escaped;

use crate::args::{DiffArgs, Target};
use crate::output::{print, say};

/// How many clashes are named one by one.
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

pub fn diff(caller: &Caller, args: &DiffArgs) -> Result<u8> {
    review(caller, &choose(caller, args.target.name.as_deref())?, |review| {
        let selection = Selection::new(review, &args.target.path)?;
        let mut changes = review
            .items
            .iter()
            .map(|item| &item.change)
            .filter(|change| !change.implied && selection.covers(change));
        print(|out| {
            changes.try_for_each(|change| {
                let letter = if change.old.is_none() {
                    'A'
                } else if change.new.is_none() {
                    'D'
                } else {
                    'M'
                };
                writeln!(out, "{letter} {}", escaped(&review.shown(change)))
            })
        })
    })?;
    Ok(0)
}

pub fn discard(caller: &Caller, target: &Target) -> Result<u8> {
    let set = choose(caller, target.name.as_deref())?;
    if target.path.is_empty() {
        discard_all(caller, &set)?;
    } else {
        review(caller, &set, |review| review.discard(&target.path))?;
    }
    Ok(0)
}
