//! Changing the local repository. All is made in a private stage, and renaming the index commits it.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use aio_archive::Hashing;
use aio_packages::{Index, Listed, Local, lock, stored};
use aio_sys::paths::if_exists;
use aio_sys::state::{StagingFolder, StateDir};
use aio_sys::text::escaped;
use aio_sys::tree::{list, remove_tree};
use aio_sys::{Context, Result, fail};
use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::retire::Swept;
use crate::archive::{Archive, copy_checked};
use crate::compare::is_intact;
use crate::say;

const STAGING: &str = "staging";
const ARCHIVE: &str = "archive";
const COPY: &str = "copy";

pub struct Repository {
    pub(super) local: Local,
    pub shared: PathBuf,
    pub private: PathBuf,
}

/// Proof that no other process is changing the repository.
pub struct Locked<'a> {
    pub(super) repository: &'a Repository,
    _file: File,
}

/// Where one package is made.
pub struct Stage(StagingFolder);

/// A package whose archive and unpacked copy are checked, and wait in a stage.
pub struct Prepared {
    stage: Stage,
    listed: Listed,
}

impl Prepared {
    pub fn fetched(mut self, fetched: bool) -> Self {
        self.listed.fetched = fetched;
        self
    }
}

impl Repository {
    pub fn open() -> Result<Self> {
        let local = Local::new(&StateDir::find()?);
        local.create()?;
        Ok(Self { shared: local.shared_folder(), private: local.private_folder(), local })
    }

    pub fn lock(&self) -> Result<Locked<'_>> {
        let path = self.private.join("lock");
        let lock = || {
            let file = OpenOptions::new().create(true).append(true).open(&path)?;
            lock::exclusive(&file, || say("waiting for another aio-pkg")).map(|()| file)
        };
        Ok(Locked { repository: self, _file: lock().context(|| format!("cannot lock {}", escaped(&path)))? })
    }

    pub fn cache(&self) -> PathBuf {
        self.private.join("cache")
    }

    /// Also clears the stages of commands that were killed.
    pub fn stage(&self) -> Result<Stage> {
        // The lock keeps a build from starting while `prune` clears the cache.
        let (_locked, staging) = (self.lock()?, self.private.join(STAGING));
        fs::create_dir_all(&staging).context(|| format!("cannot make {}", escaped(&staging)))?;
        StagingFolder::create(&staging).map(Stage)
    }

    /// Edits the index, and then lets go of what it no longer lists.
    pub fn change<T>(&self, edit: impl FnOnce(&mut Index) -> Result<T>) -> Result<T> {
        let locked = self.lock()?;
        let before = Index::load(&self.shared)?;
        locked.retire(&before)?;
        let mut index = before.clone();
        let outcome = edit(&mut index)?;
        if index != before {
            index.serial += 1;
            let bytes = stored::to_bytes(&index);
            Index::parse(&bytes).context(|| "the local repository is full")?;
            locked.write(&self.shared.join(Index::FILE), &bytes, 0o644)?;
        }
        // The change stands, and the next one sweeps again.
        if let Err(error) = locked.sweep(&index) {
            say(error);
        }
        Ok(outcome)
    }

    /// Adds all of the packages, or none.
    pub fn add(&self, packages: Vec<Prepared>) -> Result<Vec<Listed>> {
        self.change(|index| {
            for package @ Prepared { listed, .. } in &packages {
                self.move_in(package).context(|| format!("cannot store {}", listed.package.title()))?;
                let same_name = |known: &Listed| known.package.name == listed.package.name;
                if listed.fetched && index.packages.iter().any(|known| same_name(known) && !known.fetched) {
                    fail!("the user has added a package {} meanwhile", listed.package.name);
                }
                index.packages.retain(|known| listed.fetched || !known.fetched || !same_name(known));
                index.insert(listed.clone());
            }
            Ok(())
        })?;
        Ok(packages.into_iter().map(|package| package.listed).collect())
    }

    /// A package that is there already is repaired.
    fn move_in(&self, Prepared { stage, listed }: &Prepared) -> io::Result<()> {
        fs::create_dir_all(self.shared.join(listed.archive_folder()))?;
        fs::rename(stage.0.path().join(ARCHIVE), self.shared.join(listed.archive_path()))?;
        fs::create_dir_all(self.shared.join(Index::COPIES))?;
        let copy = self.shared.join(listed.copy_path());
        let flags = match copy.exists() {
            true if is_intact(&copy, listed.id) => return Ok(()),
            true => RenameFlags::EXCHANGE,
            false => RenameFlags::empty(),
        };
        Ok(renameat_with(CWD, stage.0.path().join(COPY), CWD, copy, flags)?)
    }

    pub fn prune(&self) -> Result<Swept> {
        let locked = self.lock()?;
        // These go first, since on a full disk the rest needs a little room.
        let clear = || {
            let (staging, mut is_idle) = (self.private.join(STAGING), true);
            for name in if_exists(list(CWD, &staging))?.unwrap_or_default() {
                let Some(stage) = if_exists(File::open(staging.join(&name)))? else { continue };
                match lock::attempt(&stage)? {
                    true => remove_tree(CWD, staging.join(name))?,
                    false => is_idle = false,
                }
            }
            if is_idle { remove_tree(CWD, self.cache()) } else { Ok(()) }
        };
        clear().context(|| format!("cannot clear {}", escaped(&self.private)))?;
        locked.sweep(&Index::load(&self.shared)?)
    }
}

impl Locked<'_> {
    /// Replaces a file. The draft is where no sandbox sees it, and where the next one replaces it.
    pub fn write(&self, path: &Path, content: &[u8], mode: u32) -> Result<()> {
        let draft = self.repository.private.join("draft");
        let write = || {
            if_exists(fs::remove_file(&draft))?;
            let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(&draft)?;
            file.write_all(content)?;
            file.sync_data()?;
            fs::rename(&draft, path)
        };
        write()
            .inspect_err(|_| drop(fs::remove_file(&draft)))
            .context(|| format!("cannot write {}", escaped(path)))
    }
}

impl Stage {
    pub fn folder(&self, name: &str) -> Result<PathBuf> {
        let path = self.0.path().join(name);
        fs::create_dir(&path).context(|| format!("cannot make {}", escaped(&path)))?;
        Ok(path)
    }

    /// Takes the archive that `write` produces, which must be the `expected` one if there is one.
    pub fn prepare(
        self,
        expected: Option<&Listed>,
        write: impl FnOnce(&mut dyn Write) -> Result<()>,
    ) -> Result<Prepared> {
        let cannot = || format!("cannot write to {}", escaped(self.0.path()));
        let file = File::create_new(self.0.path().join(ARCHIVE)).context(cannot)?;
        let mut out = Hashing::new(BufWriter::with_capacity(128 << 10, &file));
        write(&mut out)?;
        out.flush().and_then(|()| file.sync_data()).context(cannot)?;
        let (digest, size, _) = out.finish();
        let archive = Archive::read(file)?;
        let archive = match expected {
            Some(listed) => archive.matching(listed)?,
            None => archive,
        };
        archive.extract(&self.folder(COPY)?)?;
        let listed = Listed {
            package: archive.manifest.package,
            id: archive.id,
            archive: digest,
            size,
            fetched: false,
        };
        Ok(Prepared { stage: self, listed })
    }

    pub fn download(self, source: impl io::Read, listed: &Listed) -> Result<Prepared> {
        self.prepare(Some(listed), |out| copy_checked(source, out, listed))
    }
}
