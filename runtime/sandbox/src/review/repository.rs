//! What `apply` does for git's data, so that neither side's history is lost or forged.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use aio_profiles::matches;
use aio_sys::text::escaped;
use aio_sys::{Context, Errno, Error, Result};
use miniz_oxide::inflate::stream::{InflateState, inflate};
use miniz_oxide::{DataFormat, MZFlush, MZStatus};
use rustix::fs::{Mode, OFlags, openat};
use sha2::digest::DynDigest;

use super::staging::set_owner;
use super::{Class, Item, Review};
use crate::pending::Change;
use crate::pending::files::{Node, is_dir};
use crate::pending::git_file::{GitFile, git_file};
use crate::pending::part::Part;
use crate::pending::places::above;

const MAX_LOG_BYTES: u64 = 256 << 20;
const PACK_FILES: [&str; 5] = ["*.pack", "*.idx", "*.keep", "*.promisor", "*.mtimes"];

/// The name that a loose object's path gives it.
fn loose_name(change: &Change) -> Option<String> {
    let name =
        change.place.in_git(&change.path)?.strip_prefix("objects").ok()?.to_str()?.replacen('/', "", 1);
    (matches!(name.len(), 40 | 64) && name.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(name)
}

/// Whether a path in `objects` is one that the host lacks and that can be checked. The others are caches,
/// which git makes anew and believes unseen.
pub fn is_new_object(change: &Change) -> bool {
    let in_pack = change.place.in_git(&change.path).and_then(|inner| inner.strip_prefix("objects/pack").ok());
    let is_pack = in_pack
        .is_some_and(|name| PACK_FILES.iter().any(|pattern| matches(pattern, name.as_os_str().as_bytes())));
    change.old.is_none()
        && (is_pack || loose_name(change).is_some() || change.new.as_ref().is_some_and(is_dir))
}

/// The host's log, followed by the lines that only the sandbox's has.
pub fn merged_log(part: &Part, path: &Path, new: &Node<'_>) -> io::Result<Vec<u8>> {
    let (old, new) = part
        .host
        .read(path, MAX_LOG_BYTES)?
        .zip(new.read(MAX_LOG_BYTES)?)
        .ok_or(io::ErrorKind::FileTooLarge)?;
    let lines = |text| <[u8]>::split_inclusive(text, |byte| *byte == b'\n');
    let known: HashSet<_> = lines(&old).collect();
    Ok(lines(&old).chain(lines(&new).filter(|line| !known.contains(line))).flatten().copied().collect())
}

/// Whether the sandbox has only added to one of git's logs.
pub fn only_grew(part: &Part, change: &Change) -> bool {
    let read = || {
        Some((
            part.host.read(&change.path, MAX_LOG_BYTES).ok()?,
            part.read_merged(&change.path, MAX_LOG_BYTES).ok()??,
        ))
    };
    change.merges || read().is_some_and(|(old, new)| new.starts_with(&old.unwrap_or_default()))
}

impl Review<'_> {
    /// Fails if a new object is not what its name says: it would stand in for the host's own.
    pub(super) fn check_objects(&self, taken: &[usize]) -> Result<()> {
        let is_object = |item: &&Item| {
            item.class == Class::GitData
                && git_file(&item.change.path, item.change.place) == Some(GitFile::Object)
        };
        for change in taken.iter().map(|at| &self.items[*at]).filter(is_object).map(|item| &item.change) {
            let (part, shown) = (&self.opened.parts[change.part], self.shown(change));
            let cannot = || format!("cannot apply {}", escaped(&shown));
            let is_sound = match (loose_name(change), part.stack.get(&change.path).context(cannot)?.node()) {
                (Some(name), Some(node)) => has_name(&node, &name).context(cannot)?,
                _ if change.path.extension().is_some_and(|extension| extension == "idx") => self
                    .is_sound_pack(
                        change.part,
                        above(&change.path, change.place.git.unwrap_or(0)),
                        &change.path,
                    ),
                _ => true,
            };
            if !is_sound {
                let remedy = format!(
                    "drop the sandbox's commits with \"aio-run discard --path {}\"",
                    crate::shell_word(&shown)
                );
                return Err(Error::new(format!("{}: it is damaged or forged", cannot())).with_remedy(remedy));
            }
        }
        Ok(())
    }

    /// Gives the host's value of a ref that is about to be overwritten a name of its own, and returns that.
    pub(super) fn keep_hosts_ref(&self, change: &Change) -> io::Result<Option<PathBuf>> {
        let part = &self.opened.parts[change.part];
        let is_branch = git_file(&change.path, change.place) == Some(GitFile::Ref)
            && !change.path.ends_with("refs/stash");
        let value = is_branch.then(|| part.host_ref(&change.path, change.place)).transpose()?.flatten();
        let Some(value) = value else { return Ok(None) };
        // Git removes a folder of refs once they are all packed.
        let mut folders = change.path.ancestors().skip(1);
        let (folder, dir) = folders
            .find_map(|folder| Some((folder, part.host.folder(folder).ok()??)))
            .ok_or(io::ErrorKind::NotFound)?;
        for number in 1.. {
            let name = Path::new(change.path.file_name().unwrap_or_default())
                .with_added_extension(format!("conflict-{number}"));
            let (path, flags) =
                (folder.join(&name), OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC);
            match part.host_ref(&path, change.place)? {
                Some(kept) if kept == value => return Ok(Some(path)),
                None if !part.records.contains_key(&path) => {}
                _ => continue,
            }
            let mut file = match openat(&*dir, &name, flags, Mode::from(0o666)) {
                Err(Errno::EXIST) => continue,
                created => File::from(created?),
            };
            set_owner(std::os::fd::AsFd::as_fd(&*dir), &name, None, self.caller.is_root);
            return file.write_all(&value).and_then(|()| file.sync_all()).map(|()| Some(path));
        }
        Ok(None)
    }
}

/// Whether the loose object in `node` inflates to content whose hash is `name`.
fn has_name(node: &Node<'_>, name: &str) -> io::Result<bool> {
    let mut sum: Box<dyn DynDigest> =
        if name.len() == 40 { Box::new(sha1::Sha1::default()) } else { Box::new(sha2::Sha256::default()) };
    let (mut state, mut input, mut output) =
        (InflateState::new_boxed(DataFormat::Zlib), node.content()?, [0; 32 << 10]);
    loop {
        let step = inflate(&mut state, input.fill_buf()?, &mut output, MZFlush::None);
        input.consume(step.bytes_consumed);
        sum.update(&output[..step.bytes_written]);
        match step.status {
            Ok(MZStatus::StreamEnd) => {
                return Ok(
                    sum.finalize().iter().map(|byte| format!("{byte:02x}")).collect::<String>() == name
                );
            }
            Ok(_) if step.bytes_consumed + step.bytes_written > 0 => {}
            _ => return Ok(false),
        }
    }
}
