//! The tools that concern the sandbox as a whole. None of them changes the host or widens a limit.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use aio_profiles::WORKSPACE_PATH;
use aio_sandbox::named::Description;
use aio_sys::paths::normalize;
use aio_sys::text::escaped;
use aio_sys::{Error, Result, fail};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::context::Context;
use super::{Effect, OwnTool, PAGE_BYTES, Tool, of, on_thread};
use crate::blocking;
use crate::hub::{Call, Hub};
use crate::shell::{Command, Report};

const INSTALL_LIMIT: Duration = Duration::from_secs(600);

pub fn all() -> [Tool; 5] {
    [of::<Context>(), of::<Changes>(), of::<Checkpoint>(), of::<Restore>(), of::<Install>()]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Changes {
    /// Only this file or folder.
    path: Option<PathBuf>,
    /// Return the patch instead of the list.
    patch: Option<bool>,
    /// The last result's next_offset.
    offset: Option<usize>,
}

#[derive(Default, Serialize, JsonSchema)]
struct ChangeList {
    total: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    changes: Option<Vec<Change>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    next_offset: Option<usize>,
    /// Changed files that git ignores, and so are not listed.
    ignored_files: u64,
    /// Changed files of git's own, such as new commits.
    git_files: u64,
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Change {
    #[serde(deserialize_with = "readable")]
    path: String,
    status: String,
    /// Why the user must ask for it by name.
    #[serde(skip_serializing_if = "Option::is_none")]
    held: Option<String>,
    /// What the host has done to it meanwhile.
    #[serde(skip_serializing_if = "Option::is_none")]
    conflict: Option<String>,
}

/// What `aio-run diff --json` prints.
#[derive(Default, Deserialize)]
struct Summary {
    changes: Vec<Change>,
    git_data: Total,
    ignored: Total,
}

#[derive(Default, Deserialize)]
struct Total {
    files: u64,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Checkpoint {
    /// A new name: up to 64 letters, digits, _ . and -
    tag: String,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Restore {
    /// The checkpoint's name.
    tag: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Install {
    /// Each as NAME or NAME=VERSION.
    #[schemars(length(min = 1, max = 64))]
    names: Vec<String>,
}

fn readable<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    aio_sys::text::exact::deserialize(deserializer).map(|path: OsString| path.to_string_lossy().into())
}

/// The words of `aio-run diff` for the changes at the sandbox's `path`.
fn diff_words(hub: &Hub, description: &Description, path: Option<&Path>) -> Result<Vec<OsString>> {
    let mut words = vec!["diff".into(), hub.sandbox.name().into()];
    if let (Some(path), [host, guest]) = (path, description.project.as_slice()) {
        let inside =
            [guest, Path::new(WORKSPACE_PATH)].into_iter().find_map(|top| path.strip_prefix(top).ok());
        let Some(inside) = inside else { fail!("{} is outside the project", escaped(path)) };
        words.extend(["--path".into(), host.join(inside).into()]);
    }
    Ok(words)
}

/// How many files wait for the user, and how many of them the host has changed too.
pub fn count_changes(hub: &Hub, description: &Description) -> Result<(usize, usize)> {
    let changes = summary(hub, diff_words(hub, description, None)?)?.changes;
    Ok((changes.len(), changes.iter().filter(|change| change.conflict.is_some()).count()))
}

fn summary(hub: &Hub, mut words: Vec<OsString>) -> Result<Summary> {
    words.push("--json".into());
    serde_json::from_slice(&hub.sandbox.aio_run(words)?)
        .map_err(|_| Error::new("aio-run is of another release than aio-mcp"))
}

impl OwnTool for Changes {
    const NAME: &str = "sandbox_changes";
    const TITLE: &str = "List pending changes";
    const DESCRIPTION: &str = "List what the sandbox has changed in the project and the user has not applied yet, or show \
        it as a patch. Only the user can apply it, with `aio-run apply`.";
    const EFFECT: Effect = Effect::Reads;
    type Output = ChangeList;

    async fn run(self, hub: &'static Hub, _: &Arc<Call>) -> Result<ChangeList> {
        blocking(move || self.list(hub)).await
    }
}

impl Changes {
    fn list(self, hub: &Hub) -> Result<ChangeList> {
        let (up, offset) = (hub.sandbox.up()?, self.offset.unwrap_or(0));
        let path = self.path.map(|path| normalize(&hub.shell.absolute(&up, path)));
        let words = diff_words(hub, &up.description, path.as_deref())?;
        let Summary { changes, git_data, ignored } = summary(hub, words.clone())?;
        let mut list = ChangeList {
            total: changes.len(),
            ignored_files: ignored.files,
            git_files: git_data.files,
            ..Default::default()
        };
        if self.patch == Some(true) {
            let mut page = hub.sandbox.page_of(words, offset as u64, PAGE_BYTES + 1)?;
            if page.len() > PAGE_BYTES {
                page.truncate(page.iter().rposition(|byte| *byte == b'\n').map_or(PAGE_BYTES, |end| end + 1));
                list.next_offset = Some(offset + page.len());
            }
            list.patch = Some(String::from_utf8_lossy(&page).into());
        } else {
            let mut used = 0;
            let fits = |change: &Change| {
                used += change.path.len() + 50;
                used < PAGE_BYTES
            };
            let page = Vec::from_iter(changes.into_iter().skip(offset).take_while(fits));
            list.next_offset = Some(offset.saturating_add(page.len())).filter(|next| *next < list.total);
            list.changes = Some(page);
        }
        Ok(list)
    }
}

impl OwnTool for Checkpoint {
    const NAME: &str = "sandbox_checkpoint";
    const TITLE: &str = "Save a checkpoint";
    const DESCRIPTION: &str = "Save the sandbox's files under a tag before you try something risky: the project's pending \
        changes, the home and installed packages. Processes and /tmp are not saved.";
    const EFFECT: Effect = Effect::Adds;
    type Output = Self;

    async fn run(self, hub: &'static Hub, _: &Arc<Call>) -> Result<Self> {
        blocking(move || {
            if hub.sandbox.up()?.description.workspace == "write" {
                hub.sandbox.note(
                    "A checkpoint does not hold the project, whose files are the host's own. \
                     Use git for that.",
                );
            }
            hub.sandbox.aio_run(["snapshot", "--", hub.sandbox.name(), &self.tag]).map(|_| self)
        })
        .await
    }
}

impl OwnTool for Restore {
    const NAME: &str = "sandbox_restore";
    const TITLE: &str = "Go back to a checkpoint";
    const DESCRIPTION: &str = "Put the sandbox's files back to a checkpoint. Every later change is dropped, all jobs end, \
        and /tmp is emptied.";
    const EFFECT: Effect = Effect::Replaces;
    type Output = Self;

    async fn run(self, hub: &'static Hub, _: &Arc<Call>) -> Result<Self> {
        blocking(move || {
            hub.sandbox.restore(&self.tag)?;
            hub.shell.reset();
            hub.sandbox.note(
                "The sandbox was restarted: its jobs have ended, /tmp is empty, and the shell has its first \
                 folder and variables.",
            );
            if hub.sandbox.up()?.description.workspace == "write" {
                hub.sandbox.note("The project was not restored, since its files are the host's own.");
            }
            Ok(self)
        })
        .await
    }
}

impl OwnTool for Install {
    const NAME: &str = "package_install";
    const TITLE: &str = "Install tools";
    const DESCRIPTION: &str = "Install command-line tools, such as jq or ripgrep, from the user's package repository. It \
        needs no network or root. `aio-pkg search` in the shell lists what there is. For a language's libraries, use its \
        own package manager.";
    const EFFECT: Effect = Effect::Adds;
    type Output = Report;

    fn check(&self) -> Result<(), String> {
        let is_name = |name: &&String| {
            name.starts_with(|first: char| first.is_ascii_alphanumeric())
                && name
                    .chars()
                    .all(|letter| letter.is_ascii_alphanumeric() || "+-._=:~<>^*,".contains(letter))
        };
        match self.names.iter().find(|name| !is_name(name)) {
            Some(name) => Err(format!("{name:.80?} is no package's name")),
            None if !(1..=64).contains(&self.names.len()) => Err("names takes from 1 to 64 packages".into()),
            None => Ok(()),
        }
    }

    async fn run(self, hub: &'static Hub, call: &Arc<Call>) -> Result<Report> {
        on_thread(call, move |call| {
            let text = format!("/sandbox/bin/aio-pkg install '{}'", self.names.join("' '"));
            let command = Command { text: &text, cwd: Some(Path::new("/")), limit: Some(INSTALL_LIMIT) };
            let report = hub.shell.run(hub, call, &command, PAGE_BYTES)?;
            if report.exit_code != Some(0) {
                let lines = report.stderr.lines().chain(report.notes.iter().map(String::as_str));
                return Err(Error::new(Vec::from_iter(lines).join(" ")));
            }
            Ok(report)
        })
        .await
    }
}
