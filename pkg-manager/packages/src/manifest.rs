//! `aio-pkg.json`, the first entry of every package: what it is, and all that it holds. It is hostile.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use aio_archive::{Digest, Item, ItemKind};
use aio_sys::text::{byte_size, escaped, misleads};
use aio_sys::{Context, Error, Result, fail};
use serde::{Deserialize, Serialize};

use crate::stored::{self, Format};
use crate::{ARCHITECTURE, Name, PREFIX, Requirement, Version, quoted};

const MAX_ENTRIES: usize = 250_000;
const MAX_PROGRAMS: usize = 4096;
const MAX_LIBRARIES: usize = 4096;
const MAX_DEPENDENCIES: usize = 256;
const MAX_TEXT_BYTES: usize = 4096;
const MAX_NAME_BYTES: usize = 255;
/// Leaves room for the folder that the package is in.
const MAX_PATH_BYTES: usize = 3072;

/// What a package says of itself. An index repeats this, so that choosing reads no manifest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Package {
    pub format: Format,
    pub name: Name,
    pub version: Version,
    pub architecture: Name,
    pub summary: String,
    /// Where it was built from: `host`, `apt`, `conda` or `dir`.
    pub source: Name,
    pub license: String,
    /// Each command's name, and its path in the package.
    pub programs: BTreeMap<String, String>,
    pub libraries: Vec<String>,
    pub dependencies: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Manifest {
    #[serde(flatten)]
    pub package: Package,
    files: BTreeMap<String, File>,
    links: BTreeMap<String, String>,
    folders: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    digest: Digest,
    size: u64,
    executable: bool,
}

/// [`Manifest`] without `flatten`, which would let unknown fields pass and hold the document twice.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Flat {
    format: Format,
    name: Name,
    version: Version,
    architecture: Name,
    summary: String,
    source: Name,
    license: String,
    programs: BTreeMap<String, String>,
    libraries: Vec<String>,
    dependencies: Vec<Requirement>,
    files: BTreeMap<String, File>,
    links: BTreeMap<String, String>,
    folders: BTreeSet<String>,
}

impl Package {
    /// Reads only the start of a manifest that aio-pkg wrote, and all of any other.
    pub fn read(mut manifest: impl Read) -> Result<Self> {
        const START_BYTES: u64 = 16 << 10;
        const LISTING: &[u8] = b",\n  \"files\":";
        let mut start = Vec::with_capacity(START_BYTES as usize);
        (&mut manifest).take(START_BYTES).read_to_end(&mut start).context(|| "cannot read it")?;
        if let Some(end) = start.windows(LISTING.len()).position(|window| window == LISTING)
            && let Ok(package) = stored::parse::<Self>(&[&start[..end], b"}"].concat())
        {
            return package.validate().map(|()| package);
        }
        let all =
            stored::read_within(start.chain(manifest), stored::MAX_BYTES).context(|| "cannot read it")?;
        Ok(Manifest::parse(&all)?.package)
    }

    pub(crate) fn validate(&self) -> Result<()> {
        at_most(self.programs.len(), MAX_PROGRAMS, "programs")?;
        at_most(self.libraries.len(), MAX_LIBRARIES, "libraries")?;
        at_most(self.dependencies.len(), MAX_DEPENDENCIES, "dependencies")?;
        for text in [&self.summary, &self.license].into_iter().chain(&self.libraries) {
            at_most(text.len(), MAX_TEXT_BYTES, "bytes in a summary, a licence or a library's name")?;
        }
        for (name, path) in &self.programs {
            let odd = |c: char| c == '/' || c.is_whitespace() || misleads(c);
            if !(1..=MAX_NAME_BYTES).contains(&name.len())
                || name.starts_with(['.', '-'])
                || name.contains(odd)
            {
                fail!("{} is not a valid name for a program", quoted(name));
            }
            check_path(path)?;
        }
        Ok(())
    }

    pub fn is_native(&self) -> bool {
        *self.architecture == *ARCHITECTURE
    }

    /// "jq 1.6".
    pub fn title(&self) -> String {
        format!("{} {}", self.name, self.version)
    }

    pub fn file_name(&self) -> String {
        format!("{}_{}_{}.tar.zst", self.name, self.version, self.architecture)
    }

    /// Each program's name, and where it is once the package is installed.
    pub fn installed_programs(&self) -> impl Iterator<Item = (&str, PathBuf)> {
        self.programs.iter().map(|(name, path)| (name.as_str(), [PREFIX, &self.name, path].iter().collect()))
    }
}

impl Manifest {
    pub const FILE: &str = "aio-pkg.json";
    /// The most that a package's files may hold together.
    pub const MAX_CONTENT_BYTES: u64 = 32 << 30;

    pub fn new(package: Package, items: Vec<Item>) -> Result<Self> {
        let text = |path: &Path| match path.to_str() {
            Some(text) => Ok(text.to_owned()),
            None => Err(Error::new(format!("the name {} is not UTF-8", escaped(path)))),
        };
        let mut manifest =
            Self { package, files: BTreeMap::new(), links: BTreeMap::new(), folders: BTreeSet::new() };
        for Item { path, kind } in items {
            let path = text(&path)?;
            match kind {
                ItemKind::Folder => _ = manifest.folders.insert(path),
                ItemKind::Link(target) => _ = manifest.links.insert(path, text(&target)?),
                ItemKind::File { size, digest, executable } => {
                    manifest.files.insert(path, File { digest, size, executable });
                }
            }
        }
        manifest.validate().map(|()| manifest)
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let flat: Flat = stored::parse(bytes)?;
        let package = Package {
            format: flat.format,
            name: flat.name,
            version: flat.version,
            architecture: flat.architecture,
            summary: flat.summary,
            source: flat.source,
            license: flat.license,
            programs: flat.programs,
            libraries: flat.libraries,
            dependencies: flat.dependencies,
        };
        let manifest = Self { package, files: flat.files, links: flat.links, folders: flat.folders };
        manifest.validate().map(|()| manifest)
    }

    fn validate(&self) -> Result<()> {
        self.package.validate()?;
        at_most(self.entries(), MAX_ENTRIES, "files, links and folders")?;
        if self.content_bytes() > Self::MAX_CONTENT_BYTES {
            fail!("its files hold more than the limit of {}", byte_size(Self::MAX_CONTENT_BYTES));
        }
        let mut seen = BTreeSet::from([Self::FILE]);
        for path in self.files.keys().chain(self.links.keys()).chain(&self.folders) {
            check_path(path)?;
            if !seen.insert(path) {
                fail!("the path {} is reserved or listed twice", quoted(path));
            }
            if path.rsplit_once('/').is_some_and(|(parent, _)| !self.folders.contains(parent)) {
                fail!("the path {} is not in a listed folder", quoted(path));
            }
        }
        for (path, target) in &self.links {
            if !(1..=MAX_PATH_BYTES).contains(&target.len()) || target.contains('\0') {
                fail!("the link {} has an invalid target", quoted(path));
            }
        }
        for (name, path) in &self.package.programs {
            if !self.links.contains_key(path) && !self.files.get(path).is_some_and(|file| file.executable) {
                fail!("the program {name} is {}, which is no executable file or link in it", quoted(path));
            }
        }
        Ok(())
    }

    pub fn entries(&self) -> usize {
        self.files.len() + self.links.len() + self.folders.len()
    }

    pub fn content_bytes(&self) -> u64 {
        self.files.values().fold(0, |sum, file| sum.saturating_add(file.size))
    }

    /// All that it lists, which leaves out the manifest itself.
    pub fn items(&self) -> impl Iterator<Item = (&str, ItemKind)> {
        let files = self.files.iter().map(|(path, &File { digest, size, executable })| {
            (path.as_str(), ItemKind::File { size, digest, executable })
        });
        let links = self.links.iter().map(|(path, target)| (path.as_str(), ItemKind::Link(target.into())));
        files.chain(links).chain(self.folders.iter().map(|path| (path.as_str(), ItemKind::Folder)))
    }
}

fn at_most(count: usize, limit: usize, what: &str) -> Result<()> {
    if count > limit {
        fail!("it has {count} {what}, and the limit is {limit}");
    }
    Ok(())
}

fn check_path(path: &str) -> Result<()> {
    let normal = |name: &str| !matches!(name, "" | "." | "..") && name.len() <= MAX_NAME_BYTES;
    if path.len() > MAX_PATH_BYTES || path.contains('\0') || !path.split('/').all(normal) {
        fail!("{} is not a valid path inside a package", quoted(path));
    }
    Ok(())
}
