//! Two runs at once that changed the same path. The one that ended first keeps the name.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use aio_sys::text::exact;
use rustix::fs::{AtFlags, linkat, renameat};
use serde::{Deserialize, Serialize};

use super::files::{Node, is_dir};
use super::git_file::{GitFile, git_file};
use super::host::HostNode;
use super::layer::is_whiteout;
use super::outset::Outset;
use super::part::Part;
use super::places::down_to;
use super::stack::{Found, Stack};

const SUFFIX: &str = ".conflict-";

#[derive(Debug, Serialize, Deserialize)]
pub struct Clash {
    #[serde(with = "exact")]
    pub path: PathBuf,
    /// Where the later run's version is. Empty if one of the runs removed the path: then it stays.
    #[serde(with = "exact")]
    pub kept_as: PathBuf,
}

/// `path` without the suffix that marks a second version.
pub fn original_name(path: &Path) -> Cow<'_, Path> {
    let bytes = path.as_os_str().as_bytes();
    let digits = bytes.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    let original = bytes[..bytes.len() - digits]
        .strip_suffix(SUFFIX.as_bytes())
        .filter(|name| digits > 0 && !name.is_empty() && !name.ends_with(b"/"));
    Cow::Borrowed(original.map_or(path, |name| Path::new(OsStr::from_bytes(name))))
}

/// Edits `ours`, the single layer of a run, so that putting it on top of `part` loses nothing that other runs
/// have changed since its `outset`.
pub fn resolve(part: &Part, ours: &Stack, outset: &Outset<'_>) -> io::Result<Vec<Clash>> {
    let mut merger = Merger { part, ours, outset, clashes: Vec::new() };
    let newer = part.records.iter().filter(|(_, record)| record.generation > outset.generation);
    newer.into_iter().try_for_each(|(path, _)| merger.reconcile(path))?;
    Ok(merger.clashes)
}

struct Merger<'a> {
    part: &'a Part,
    ours: &'a Stack,
    outset: &'a Outset<'a>,
    clashes: Vec<Clash>,
}

impl Merger<'_> {
    fn reconcile(&mut self, path: &Path) -> io::Result<()> {
        let (part, layer) = (self.part, &self.ours.layers[0]);
        let (ours, theirs) = (self.ours.get(path)?, part.stack.get(path)?);
        if matches!(ours, Found::Host) || matches!(theirs, Found::Host) {
            return Ok(());
        }
        let (ours, theirs, place) = (ours.node(), theirs.node(), part.place(path, false)?);
        let is_folder = |node: Option<Node<'_>>| node.is_some_and(|node| is_dir(&node.stat));
        let either_serves = ours.is_some()
            && theirs.is_some()
            && matches!(git_file(path, place), Some(GitFile::Object | GitFile::Note));
        if either_serves
            || is_folder(ours) && (is_folder(theirs) || theirs.is_none())
            || part.same(path, place, ours, theirs)?
        {
            return Ok(());
        }
        let only_copied = match self.outset.version(part, path, place)? {
            Some(first) => part.is_copy(path, place, ours, &first)?,
            None if ours.is_none() || is_folder(ours) => false,
            None => part.same(path, place, ours, part.host.get(path)?.as_ref().map(HostNode::node))?,
        };
        if only_copied {
            layer.remove(path)?;
        } else if ours.is_some() && theirs.is_some() {
            self.set_aside(path)?;
        } else if !is_folder(theirs) {
            self.clashes.push(Clash { path: path.into(), kept_as: PathBuf::new() });
        }
        match theirs {
            Some(theirs) => self.restore(path, theirs)?,
            None if only_copied && self.ours.shows_host_in(path.parent().unwrap_or(path))? => {
                layer.add_whiteout(path)?
            }
            None => {}
        }
        self.ours.forget();
        Ok(())
    }

    fn set_aside(&mut self, path: &Path) -> io::Result<()> {
        let layer = &self.ours.layers[0];
        let name = path.file_name().unwrap_or_default().as_bytes();
        for number in 1.. {
            let name = [&name[..name.len().min(230)], format!("{SUFFIX}{number}").as_bytes()].concat();
            let aside = path.with_file_name(OsStr::from_bytes(&name));
            if layer.stat(&aside)?.is_none()
                && !self.part.records.contains_key(&aside)
                && self.part.host.stat(&aside)?.is_none()
            {
                renameat(layer, path, layer, &aside)?;
                self.clashes.push(Clash { path: path.into(), kept_as: aside });
                break;
            }
        }
        Ok(())
    }

    /// Puts the other run's version into our layer, where nothing of ours can hide it.
    fn restore(&mut self, path: &Path, theirs: Node<'_>) -> io::Result<()> {
        let layer = &self.ours.layers[0];
        for folder in down_to(if is_dir(&theirs.stat) { path } else { path.parent().unwrap_or(path) }) {
            let like = self.part.stack.get(folder)?.node().map_or(theirs.stat, |node| node.stat);
            match layer.stat(folder)? {
                Some(stat) if is_dir(&stat) => {}
                Some(stat) => {
                    if !is_whiteout(&stat) {
                        self.set_aside(folder)?;
                        layer.add_whiteout(folder)?;
                    }
                    layer.replace_whiteout(folder, &like)?;
                }
                None => layer.add_folder(folder, &like)?,
            }
        }
        if !is_dir(&theirs.stat) {
            layer.remove(path)?;
            linkat(theirs.dir, theirs.path, layer, path, AtFlags::empty())?;
        }
        Ok(())
    }
}
