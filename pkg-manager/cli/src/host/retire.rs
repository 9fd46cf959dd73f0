//! Deleting what the index no longer lists, once no sandbox can be using it.
//!
//! Every sandbox holds a shared lock on the file `lease`. When something leaves the index, that file
//! becomes retired lease number n, and later sandboxes, which cannot see what left, lock a new one.
//! What was retired at n is deleted when nobody holds any retired lease up to n. A named sandbox, which may be
//! stopped, holds its lease by a hard link.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use aio_packages::stored::{self, Format};
use aio_packages::{Index, lock};
use aio_sys::paths::if_exists;
use aio_sys::text::escaped;
use aio_sys::tree::{list, remove_tree};
use aio_sys::{Context, Result};
use rustix::fs::CWD;
use serde::{Deserialize, Serialize};

use super::repository::Locked;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Retired {
    format: Format,
    /// Each archive's or copy's folder, relative to the repository, and the last lease that could see it.
    folders: BTreeMap<PathBuf, u64>,
}

/// Counts of unpacked copies.
pub struct Swept {
    pub deleted: usize,
    pub kept: usize,
}

impl Locked<'_> {
    fn leases(&self) -> PathBuf {
        self.repository.private.join("retired")
    }

    fn record(&self) -> PathBuf {
        self.repository.private.join("retired.json")
    }

    /// Brings the record in line with `index`. It also runs before each change, since a package that came
    /// back just before a crash would otherwise leave again under its old number.
    pub(super) fn retire(&self, index: &Index) -> Result<BTreeMap<PathBuf, u64>> {
        let cannot = || format!("cannot retire packages in {}", escaped(&self.repository.private));
        let before: Retired = stored::load(&self.record(), stored::parse)?;
        let unlisted = self.unlisted(index).context(cannot)?;
        let mut retired = before.clone();
        retired.folders.retain(|folder, _| unlisted.contains(folder));
        if retired.folders.len() < unlisted.len() {
            let last =
                self.numbers().context(cannot)?.into_iter().chain(before.folders.values().copied()).max();
            let number = last.unwrap_or(0) + 1;
            fs::create_dir_all(self.leases()).context(cannot)?;
            if_exists(fs::rename(self.repository.local.lease_file(), self.leases().join(number.to_string())))
                .context(cannot)?;
            unlisted.into_iter().for_each(|folder| _ = retired.folders.entry(folder).or_insert(number));
        }
        if retired != before {
            self.write(&self.record(), &stored::to_bytes(&retired), 0o600)?;
        }
        Ok(retired.folders)
    }

    pub(super) fn sweep(&self, index: &Index) -> Result<Swept> {
        let retired = self.retire(index)?;
        let cannot = || format!("cannot delete dropped packages in {}", escaped(&self.repository.shared));
        let oldest_held = self.release_leases().context(cannot)?;
        let mut swept = Swept { deleted: 0, kept: 0 };
        for (folder, number) in retired {
            let is_copy = usize::from(folder.starts_with(Index::COPIES));
            if oldest_held.is_some_and(|held| held <= number) {
                swept.kept += is_copy;
            } else {
                remove_tree(CWD, self.repository.shared.join(folder)).context(cannot)?;
                swept.deleted += is_copy;
            }
        }
        self.retire(index).map(|_| swept)
    }

    fn unlisted(&self, index: &Index) -> io::Result<BTreeSet<PathBuf>> {
        let mut found = BTreeSet::new();
        for kind in [Index::ARCHIVES, Index::COPIES] {
            let names = if_exists(list(CWD, self.repository.shared.join(kind)))?;
            found.extend(names.into_iter().flatten().map(|name| Path::new(kind).join(name)));
        }
        for listed in &index.packages {
            found.remove(&listed.archive_folder());
            found.remove(&listed.copy_path());
        }
        Ok(found)
    }

    fn numbers(&self) -> io::Result<BTreeSet<u64>> {
        let names = if_exists(list(CWD, self.leases()))?.unwrap_or_default();
        Ok(names.iter().filter_map(|name| name.to_str()?.parse().ok()).collect())
    }

    /// Deletes the retired leases that nobody holds, and returns the oldest of the others.
    fn release_leases(&self) -> io::Result<Option<u64>> {
        let mut oldest = None;
        for number in self.numbers()? {
            let path = self.leases().join(number.to_string());
            let lease = File::open(&path)?;
            if lock::attempt(&lease)? && lease.metadata()?.nlink() == 1 {
                fs::remove_file(path)?;
            } else {
                oldest.get_or_insert(number);
            }
        }
        Ok(oldest)
    }
}
