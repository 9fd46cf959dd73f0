//! The refs that the sandbox has moved, and its new commits.
//!
//! Only git can read a repository in all its formats, and this one is hostile, so git runs in a sandbox.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, io};

use aio_launch::Status;
use aio_profiles::{EnvVar, Policy, Timeout, WorkspaceMode};
use aio_sys::text::{escaped, exact};
use aio_sys::{Context, Error, Result};
use rustix::fs::{MemfdFlags, memfd_create};
use serde::Serialize;

use super::{Review, Selection};
use crate::caller::Caller;
use crate::pending::Session;
use crate::project::Project;
use crate::run::{Run, Streams};

const TIME_LIMIT: Timeout = Timeout(Duration::from_secs(60));
const MAX_OUTPUT_BYTES: u64 = 64 << 20;
pub const MAX_COMMITS: usize = 1000;

#[derive(Serialize)]
pub struct History {
    /// The git folder.
    #[serde(with = "exact")]
    pub repository: PathBuf,
    pub refs: Vec<RefChange>,
    /// The newest first, and at most [`MAX_COMMITS`].
    pub commits: Vec<Commit>,
    /// Why the two lists are not known.
    pub error: Option<String>,
}

#[derive(Serialize)]
pub struct RefChange {
    pub name: String,
    pub old: Option<String>,
    pub new: Option<String>,
}

#[derive(Serialize)]
pub struct Commit {
    pub id: String,
    pub subject: String,
}

/// What git printed, or what it complained of.
type Answer<T = String> = Result<T, String>;

impl Review<'_> {
    pub fn histories(&self, selection: &Selection) -> Vec<History> {
        let describe = |(part, folder): (usize, &Path)| {
            let found = self.history(part, folder).unwrap_or_else(|error| Err(error.to_string()));
            let error = found.as_ref().err().cloned();
            let (refs, commits) = found.unwrap_or_default();
            History { repository: self.opened.shown(part, folder), refs, commits, error }
        };
        self.repositories(self.items.iter().filter(|item| selection.covers(&item.change)))
            .into_iter()
            .map(describe)
            .collect()
    }

    fn history(&self, part: usize, folder: &Path) -> Result<Answer<(Vec<RefChange>, Vec<Commit>)>> {
        let (refs, range) = match self.moved_refs(part, folder)? {
            Ok(found) => found,
            Err(complaint) => return Ok(Err(complaint)),
        };
        let most = format!("--max-count={MAX_COMMITS}");
        let listed = self.git(
            part,
            folder,
            true,
            &["rev-list", "--ignore-missing", &most, "--format=%H %<(100,trunc)%s", "--stdin"],
            &range,
        )?;
        let commit = |line: &str| {
            line.split_once(' ')
                .filter(|(id, _)| *id != "commit")
                .map(|(id, subject)| Commit { id: id.into(), subject: subject.trim_end().into() })
        };
        Ok(listed.map(|text| (refs, text.split('\n').filter_map(commit).collect())))
    }

    /// Fails if a ref among the `taken` items would name a commit that lacks an object.
    pub(super) fn check_commits(&self, taken: &[usize]) -> Result<()> {
        for (part, folder) in self.repositories(taken.iter().map(|at| &self.items[*at])) {
            let walk = [
                "rev-list",
                "--objects",
                "--quiet",
                "--ignore-missing",
                "--missing=allow-promisor",
                "--stdin",
            ];
            let verdict = self.moved_refs(part, folder).and_then(|found| {
                found.map_or_else(
                    |complaint| Ok(Err(complaint)),
                    |(_, range)| self.git(part, folder, true, &walk, &range),
                )
            });
            // Without a git that can run here, there is nobody to ask.
            if let Ok(Err(complaint)) = verdict {
                let error = Error::new(format!(
                    "the sandbox left {} broken ({complaint})",
                    escaped(&self.opened.shown(part, folder))
                ));
                return Err(
                    error.with_remedy("discard that with --path, or take it as it is with --force --path")
                );
            }
        }
        Ok(())
    }

    /// Whether each object of a pack has the name that its `index` gives it.
    pub(super) fn is_sound_pack(&self, part: usize, folder: &Path, index: &Path) -> bool {
        let pack = self.opened.parts[part].host.path.join(index).with_extension("pack");
        // As for commits, there may be no git to ask.
        !matches!(
            self.git(part, folder, true, &["index-pack".as_ref(), "--verify".as_ref(), pack.as_os_str()], ""),
            Ok(Err(_))
        )
    }

    /// The refs that differ, and the input with which `rev-list` walks the new commits.
    fn moved_refs(&self, part: usize, folder: &Path) -> Result<Answer<(Vec<RefChange>, String)>> {
        let parse = |text: &str| {
            text.lines()
                .filter_map(|line| line.split_once(' '))
                .map(|(id, name)| (name.to_owned(), id.to_owned()))
                .collect::<BTreeMap<_, _>>()
        };
        let list = |pending| self.git(part, folder, pending, &["show-ref", "--head"], "");
        let new = match list(true)? {
            Ok(text) => parse(&text),
            Err(complaint) => return Ok(Err(complaint)),
        };
        // The host may have no such repository yet.
        let old = parse(&list(false)?.unwrap_or_default());
        let mut names: Vec<_> =
            old.keys().chain(new.keys()).filter(|name| old.get(*name) != new.get(*name)).collect();
        names.sort();
        names.dedup();
        let refs: Vec<_> = names
            .into_iter()
            .map(|name| RefChange {
                name: name.clone(),
                old: old.get(name).cloned(),
                new: new.get(name).cloned(),
            })
            .collect();
        let wanted = refs.iter().filter_map(|change| change.new.as_ref()).map(|id| format!("{id}\n"));
        let range = wanted.chain(old.values().map(|id| format!("^{id}\n"))).collect();
        Ok(Ok((refs, range)))
    }

    /// Runs git on a read-only view of the project, with or without its pending changes.
    fn git(
        &self,
        part: usize,
        folder: &Path,
        pending: bool,
        arguments: &[impl AsRef<OsStr>],
        input: &str,
    ) -> Result<Answer> {
        let root = self.opened.head.root();
        let caller = &Caller { cwd: root.into(), ..self.caller.clone() };
        let project = Project::find(caller)?;
        let policy = policy_for_git(root, self.opened.parts[part].host.path.join(folder))?;
        let command: Vec<OsString> = ["git", "--no-replace-objects", "-c", "core.commitGraph=false"]
            .iter()
            .map(OsString::from)
            .chain(arguments.iter().map(OsString::from))
            .collect();

        let prepare = || {
            let new = || io::Result::Ok(File::from(memfd_create("git", MemfdFlags::CLOEXEC)?));
            let (mut stdin, stdout, stderr) = (new()?, new()?, new()?);
            stdin.write_all(input.as_bytes()).and_then(|()| stdin.rewind())?;
            io::Result::Ok((
                Streams::given([stdin.into(), stdout.try_clone()?.into(), stderr.try_clone()?.into()]),
                stdout,
                stderr,
            ))
        };
        let (streams, stdout, stderr) = prepare().context(|| "cannot prepare to run git")?;
        let session = Session::over(
            self.opened.set.clone(),
            &project,
            &if pending { self.opened.layers() } else { Vec::new() },
        );
        let run = Run::new(caller, &policy, Some(&project), &command);
        let status =
            run.execute_in(Some(&session), run.gather(false)?, streams, &Default::default())?.outcome.status;
        let read = |mut file: File| {
            let mut bytes = Vec::new();
            let read = file.rewind().and_then(|()| file.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes));
            read.map(|_| String::from_utf8_lossy(&bytes).into_owned()).context(|| "cannot read git's answer")
        };
        // Status 1 only says that there are no refs.
        Ok(match status {
            Status::Exited(0 | 1) => Ok(read(stdout)?),
            _ => Err(format!(
                "git: {}",
                read(stderr)?.lines().last().unwrap_or("it was killed").chars().take(200).collect::<String>()
            )),
        })
    }
}

fn policy_for_git(root: &Path, git_dir: PathBuf) -> Result<Policy> {
    // The project's own programs are the sandbox's work, and could answer anything.
    let callers_path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&callers_path).filter(|dir| dir.is_absolute() && !dir.starts_with(root));
    let variables = [
        ("PATH", env::join_paths(folders).unwrap_or_default()),
        ("GIT_DIR", git_dir.into()),
        ("GIT_GRAFT_FILE", "/nonexistent".into()),
    ];
    let mut policy =
        Policy { workspace: Some(WorkspaceMode::Read), timeout: Some(TIME_LIMIT), ..Policy::new()? };
    policy.env.extend(variables.map(|(name, value)| EnvVar { name: name.into(), value: Some(value) }));
    Ok(policy)
}
