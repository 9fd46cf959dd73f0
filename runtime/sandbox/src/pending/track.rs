//! Which version of the host's files a named sandbox has built on.
//!
//! It gets a new look at the host before each command, so a host edit from before that look is no conflict with
//! what it changes afterwards. An entry of a layer does not tell when it first appeared. So each look lists the
//! folders of the layer that have changed, and notes for every new name the time of the look before.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::files::is_dir;
use super::git_file::{GitFile, git_file};
use super::is_too_deep;
use super::part::Part;
use super::state::{Base, Stamp};

/// For one part of the project. Where it is lost or silent, an earlier time counts, which errs towards a conflict.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Journal {
    /// Whatever has no record has appeared after this look.
    floor_ns: i64,
    /// The layer's folders, apart from ignored ones and git's objects.
    folders: HashMap<OsString, Folder>,
    /// The host's index at the last look. Git rewrites it for a mere `status`, on either side.
    index: Option<(Stamp, Base)>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Folder {
    stamp: Option<Stamp>,
    entries: HashMap<OsString, Entry>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Entry {
    since_ns: i64,
    /// It is anything but a folder that the host's shows through.
    hides: bool,
    was_on_host: bool,
    /// It matters to a command, and has no record yet whose watch would cover it.
    is_watched: bool,
    first_version: Option<Base>,
}

impl Journal {
    fn entry(&self, path: &Path) -> Option<&Entry> {
        self.folders.get(path.parent()?.as_os_str())?.entries.get(path.file_name()?)
    }

    pub fn time_of(&self, path: &Path) -> i64 {
        let nearest = path.ancestors().find_map(|path| self.entry(path));
        nearest.map_or(0, |entry| entry.since_ns).max(self.floor_ns)
    }

    pub fn was_on_host(&self, path: &Path) -> bool {
        self.entry(path).is_some_and(|entry| entry.was_on_host)
    }

    pub fn first_version(&self, path: &Path) -> Option<Base> {
        self.entry(path)?.first_version.clone()
    }

    /// Call it once the entries have records. With the time of the last look, that holds for ignored ones too.
    pub fn sealed(&mut self, wholly_since: Option<i64>) {
        self.floor_ns = wholly_since.unwrap_or(self.floor_ns);
        let entries = self.folders.values_mut().flat_map(|folder| folder.entries.values_mut());
        entries.for_each(|entry| entry.is_watched = false);
    }

    pub fn changed_folders(&self, part: &Part) -> impl Iterator<Item = &OsString> {
        let differs = |(path, folder): &(&OsString, &Folder)| {
            let stat = part.stack.layers[0].stat(path.as_ref()).ok().flatten().filter(is_dir);
            stat.map(|stat| Stamp::of(&stat)) != folder.stamp
        };
        self.folders.iter().filter(differs).map(|(path, _)| path)
    }

    /// Notes what has appeared in the top layer since the look at `looked_ns`. Returns whether anything has.
    pub fn update(&mut self, part: &Part, looked_ns: i64) -> bool {
        self.folders.entry(OsString::new()).or_default();
        let mut queue: Vec<PathBuf> = self.changed_folders(part).map(Into::into).collect();
        let has_changed = !queue.is_empty();
        while let Some(folder) = queue.pop() {
            // The sandbox may have removed it just now, or locked it.
            if self.list(part, &folder, looked_ns, &mut queue).is_err() {
                let known = self.folders.entry(folder.into()).or_default();
                known.stamp = None;
                // What it had changed there stays hidden from the same time on.
                known.entries.retain(|_, entry| entry.was_on_host);
                known.entries.values_mut().for_each(|entry| entry.is_watched = false);
            }
        }
        self.folders.retain(|_, folder| folder.stamp.is_some() || !folder.entries.is_empty());
        has_changed
    }

    fn list(
        &mut self,
        part: &Part,
        folder: &Path,
        looked_ns: i64,
        queue: &mut Vec<PathBuf>,
    ) -> io::Result<()> {
        let layer = &part.stack.layers[0];
        let stat = layer.stat(folder)?.ok_or(io::ErrorKind::NotFound)?;
        let (mut entries, hidden_since) = (HashMap::new(), self.hidden_since(folder));
        for name in layer.list(folder)? {
            let path = folder.join(&name);
            let Some(stat) = layer.stat(&path)? else { continue };
            let hides = !is_dir(&stat) || layer.is_opaque(&path).unwrap_or(true);
            let known = self.entry(&path).filter(|known| known.hides || !hides).cloned();
            let is_new_folder = is_dir(&stat) && !self.folders.contains_key(path.as_os_str());
            if known.is_none() || is_new_folder {
                let place = part.place(&path, is_dir(&stat))?;
                let kind = git_file(&path, place);
                let matters = place.ignored.is_none() && kind != Some(GitFile::Object);
                queue.extend((is_new_folder && matters && !is_too_deep(&path)).then(|| path.clone()));
                let is_index = Some(&*path) == part.index.as_deref();
                let entry = Entry {
                    since_ns: hidden_since.unwrap_or(looked_ns),
                    hides,
                    was_on_host: hides && part.host.stat(&path)?.is_some(),
                    is_watched: hides && matters,
                    first_version: self.index.as_ref().filter(|_| is_index).map(|(_, base)| base.clone()),
                };
                entries.insert(name.clone(), entry);
            }
            entries.extend(known.map(|known| (name, known)));
        }
        let known = self.folders.entry(folder.into()).or_default();
        // Under a folder that hides the host's, a removed file leaves no whiteout.
        known.entries.retain(|_, entry| entry.was_on_host);
        known.entries.extend(entries);
        // One that is too young to tell a later change by is listed again.
        known.stamp = Stamp::settled(&stat).or(Some(Stamp::NEVER));
        Ok(())
    }

    /// From when on the host's `folder` has been hidden as a whole, if it is.
    fn hidden_since(&self, folder: &Path) -> Option<i64> {
        let hiders = folder.ancestors().filter_map(|path| self.entry(path)).filter(|entry| entry.hides);
        hiders.map(|entry| entry.since_ns).min()
    }

    /// Whether the host may have changed what an entry without a record hides.
    pub fn is_overtaken(&self, part: &Part) -> io::Result<bool> {
        for (folder, Folder { entries, .. }) in &self.folders {
            let watched = entries.iter().filter(|(_, entry)| entry.is_watched);
            for (name, entry) in watched {
                let is_overtaken = match part.host.stat(&Path::new(folder).join(name))? {
                    // Only records can watch all that is in a folder.
                    Some(stat) => is_dir(&stat) || Stamp::of(&stat).changed_ns >= entry.since_ns,
                    None => entry.was_on_host,
                };
                if is_overtaken {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Remembers what the host's index has staged. Returns whether that had to be read.
    pub fn note_index(&mut self, part: &Part) -> io::Result<bool> {
        let Some(path) = part.index.as_deref() else { return Ok(false) };
        let Some(found) = part.host.get(path)? else { return Ok(false) };
        if self.index.as_ref().is_some_and(|(stamp, _)| *stamp == Stamp::of(&found.stat)) {
            return Ok(false);
        }
        let digest = found.node().unless_foreign(part.staged(path, &found.node()))?.flatten();
        let base = Base { mode: found.stat.st_mode, digest, ..Base::default() };
        self.index = Some((Stamp::of(&found.stat), base));
        Ok(true)
    }
}
