//! `index.json`, the list of a repository's packages. A team's is hostile until its signature is checked.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use aio_archive::Digest;
use aio_sys::{Error, Result, fail};
use serde::{Deserialize, Serialize};

use crate::stored::{self, Format};
use crate::{Manifest, Package, quoted};

const MAX_PACKAGES: usize = 50_000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Index {
    format: Format,
    /// Grows with every change.
    pub serial: u64,
    /// In RFC 3339. Only a published index has it.
    expires: Option<String>,
    pub packages: Vec<Listed>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Listed {
    pub package: Package,
    /// The digest of the manifest, which in turn holds that of every file.
    pub id: Digest,
    /// The digest of the archive.
    pub archive: Digest,
    /// The size of the archive.
    pub size: u64,
    /// It was built because a sandbox or a recipe asked for it, and gives way to any that the user adds.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub fetched: bool,
}

impl Index {
    pub const FILE: &str = "index.json";
    pub const ARCHIVES: &str = "archives";
    pub const COPIES: &str = "unpacked";

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let index: Self = stored::parse(bytes)?;
        if index.packages.len() > MAX_PACKAGES {
            fail!("it lists more than the limit of {MAX_PACKAGES} packages");
        }
        if let Some(text) = index.expires.as_ref().filter(|_| index.expires().is_none()) {
            fail!("its expiry {} is not a time in RFC 3339", quoted(text));
        }
        let mut seen = BTreeSet::new();
        for Listed { package, size, .. } in &index.packages {
            package.validate()?;
            if *size > Manifest::MAX_CONTENT_BYTES {
                fail!("the archive of {} is larger than any package may be", package.title());
            }
            if !seen.insert((&package.name, package.version.as_str(), &package.architecture)) {
                fail!("it lists {} twice", package.title());
            }
        }
        Ok(index)
    }

    /// The index of the repository in `folder`. Where there is none, it is empty.
    pub fn load(folder: &Path) -> Result<Self> {
        stored::load(&folder.join(Self::FILE), Self::parse)
    }

    pub fn expires(&self) -> Option<SystemTime> {
        humantime::parse_rfc3339(self.expires.as_ref()?).ok()
    }

    pub fn set_expiry(&mut self, time: SystemTime) -> Result<()> {
        use std::fmt::Write;
        write!(self.expires.insert(String::new()), "{}", humantime::format_rfc3339_seconds(time))
            .map_err(|_| Error::new("the expiry is after the year 9999"))
    }

    /// Adds a package, in place of one with the same name, version and architecture.
    pub fn insert(&mut self, listed: Listed) {
        let key = |Listed { package, .. }: &Listed| {
            (package.name.clone(), package.version.clone(), package.architecture.clone())
        };
        let new = key(&listed);
        self.packages.retain(|known| key(known) != new);
        self.packages.push(listed);
        self.packages.sort_by_cached_key(key);
    }

    /// The packages that run on this machine, by name, with the newest version first.
    pub fn native(&self) -> Vec<&Listed> {
        let mut found: Vec<_> = self.packages.iter().filter(|listed| listed.package.is_native()).collect();
        found.sort_by_key(|listed| (&listed.package.name, std::cmp::Reverse(&listed.package.version)));
        found
    }
}

impl Listed {
    /// The folder that holds only this archive, relative to the repository.
    pub fn archive_folder(&self) -> PathBuf {
        Path::new(Index::ARCHIVES).join(self.archive.hex())
    }

    pub fn archive_path(&self) -> PathBuf {
        self.archive_folder().join(self.package.file_name())
    }

    /// The unpacked copy, relative to the local repository.
    pub fn copy_path(&self) -> PathBuf {
        Path::new(Index::COPIES).join(self.id.hex())
    }
}
