//! `publish`: archives first, then the signature, and last the index, whose rename makes it all visible.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use aio_archive::Digest;
use aio_packages::resolve::{Want, resolve};
use aio_packages::{Index, Listed, Requirement, lock, stored};
use aio_sys::output::print_line;
use aio_sys::paths::if_exists;
use aio_sys::state::{StateDir, replace_file};
use aio_sys::text::{count, escaped};
use aio_sys::tree::{list, remove_tree};
use aio_sys::{Context, Error, Result, fail};
use rustix::fs::CWD;
use serde::{Deserialize, Serialize};

use super::client::authentic;
use super::keys::{self, Signer, is_within, signature_file};
use crate::archive::{copy_checked, is_stored};
use crate::args::Publish;
use crate::say;
use crate::sources::Sources;

const DRAFT: &str = ".aio-pkg-draft";

pub fn publish(args: &Publish) -> Result<()> {
    let folder = &args.folder;
    let cannot = || format!("cannot publish to {}", escaped(folder));
    let key = args.key.clone().map_or_else(keys::default_file, Ok)?;
    let (signer, sources) = (Signer::open(&key)?, Sources::open()?);
    if is_within(&key, folder) {
        fail!("{}: the secret key is in it", cannot());
    }
    if is_within(folder, &sources.folder) {
        fail!("{}: that is the local repository", cannot());
    }
    let added = match (args.packages.is_empty(), args.renew || !args.withdraw.is_empty()) {
        (true, true) => Vec::new(),
        (true, false) => sources.local.native(),
        (false, _) => with_dependencies(&sources.local, &args.packages).context(cannot)?,
    };
    if added.is_empty() && !folder.join(Index::FILE).exists() {
        return Err(
            Error::new("there is nothing to publish").with_remedy("\"aio-pkg build NAME\" makes a package")
        );
    }
    let lock = fs::create_dir_all(folder).and_then(|()| File::open(folder)).context(cannot)?;
    lock::exclusive(&lock, || say("waiting for another aio-pkg")).context(cannot)?;
    let index = update(args, &signer, &sources.folder, &added).context(cannot)?;

    let has = |needed: &Requirement| index.packages.iter().any(|listed| needed.is_met_by(&listed.package));
    for Listed { package, .. } in &index.packages {
        for needed in package.dependencies.iter().filter(|needed| !has(needed)) {
            say(format_args!("{} needs {needed}, which is not published there", package.title()));
        }
    }
    let expires = humantime::format_rfc3339_seconds(index.expires().unwrap_or(SystemTime::UNIX_EPOCH));
    let (packages, serial) = (count(index.packages.len(), "package"), index.serial);
    print_line(format_args!(
        "published {packages} in {}: serial {serial}, expires {expires}",
        escaped(folder)
    ))
}

/// Each requirement is resolved alone, so that two versions of one name can be published at once.
fn with_dependencies<'a>(local: &'a Index, requirements: &[Requirement]) -> Result<Vec<&'a Listed>> {
    let listed = local.native();
    let offers: Vec<_> = listed.iter().map(|listed| &listed.package).collect();
    let mut chosen = BTreeSet::new();
    for wanted in requirements {
        chosen.extend(
            resolve(&[Want::asked(wanted.clone())], &offers).map_err(|why| Error::new(why.to_string()))?,
        );
    }
    Ok(chosen.into_iter().map(|at| listed[at]).collect())
}

fn update(args: &Publish, signer: &Signer, local: &Path, added: &[&Listed]) -> Result<Index> {
    let folder = &args.folder;
    let (old, old_signature) = present_index(folder, &signer.public)?;
    let mut published = Published::of(folder, &signer.public)?;
    published.check(old.serial)?;
    let mut index = old.clone();
    for unwanted in &args.withdraw {
        if index.packages.extract_if(.., |listed| unwanted.is_met_by(&listed.package)).count() == 0 {
            fail!("it has no package {unwanted}");
        }
    }
    let Some((serial, expiry)) =
        old.serial.max(published.serial).checked_add(1).zip(SystemTime::now().checked_add(args.expires))
    else {
        fail!("its serial or its expiry is too large");
    };
    index.serial = serial;
    index.set_expiry(expiry)?;
    for listed in added {
        copy_archive(local, folder, listed).context(|| listed.package.title())?;
        index.insert(Listed { fetched: false, ..(*listed).clone() });
    }
    let bytes = stored::to_bytes(&index);
    Index::parse(&bytes).context(|| "its index would be invalid")?;
    let (name, signature) = (signature_file(&bytes), signer.sign(&bytes, serial)?);
    for (name, content) in [(&*name, signature.as_bytes()), (Index::FILE, &bytes)] {
        write(folder, Path::new(name), |file| {
            file.write_all(content).context(|| format!("cannot write {name}"))
        })?;
    }
    published.serial = serial;
    published.save()?;
    // A client that has just read the old index still finds all that it names.
    let archives = old.packages.iter().chain(&index.packages).map(Listed::archive_folder);
    let needed = archives.chain([name, old_signature].map(PathBuf::from)).collect();
    if let Err(error) = delete_superseded(folder, &needed).context(|| "cannot delete superseded files") {
        say(error);
    }
    Ok(index)
}

/// The folder's index, which `key` must have signed, and the name of its signature. Both are empty in a new one.
fn present_index(folder: &Path, key: &str) -> Result<(Index, String)> {
    let read = |name: &str, limit| {
        if_exists(stored::open(&folder.join(name)).and_then(|file| stored::read_within(file, limit)))
            .context(|| format!("cannot read {name}"))
    };
    let Some(bytes) = read(Index::FILE, stored::MAX_BYTES)? else { return Ok(Default::default()) };
    let name = signature_file(&bytes);
    Ok((authentic(&bytes, read(&name, keys::MAX_BYTES)?.as_deref(), key)?, name))
}

/// The last serial that this machine gave a folder. Signing an older index again would make clients accept it.
#[derive(Default, Serialize, Deserialize)]
struct Published {
    format: stored::Format,
    serial: u64,
    #[serde(skip)]
    path: PathBuf,
}

impl Published {
    fn of(folder: &Path, key: &str) -> Result<Self> {
        let real = folder.canonicalize().context(|| "cannot find it")?;
        let name = Digest::of(&[key.as_bytes(), real.as_os_str().as_encoded_bytes()].concat()).hex();
        let path = StateDir::find()?.create("packages/published")?.join(name);
        Ok(Self { path: path.clone(), ..stored::load(&path, stored::parse)? })
    }

    /// `found` is the serial of the folder's index, or zero if it has none.
    fn check(&self, found: u64) -> Result<()> {
        let last = self.serial;
        if (1..last).contains(&found) {
            let what = format!(
                "its index has serial {found}, and {last} was published there, so it was rolled back"
            );
            return Err(Error::new(what)
                .with_remedy(format!("restore it, or delete its {} to start afresh", Index::FILE)));
        }
        Ok(())
    }

    fn save(&self) -> Result<()> {
        replace_file(&self.path, &stored::to_bytes(self))
    }
}

fn copy_archive(local: &Path, folder: &Path, listed: &Listed) -> Result<()> {
    let path = listed.archive_path();
    if is_stored(folder, listed) {
        return Ok(());
    }
    let source = stored::open(&local.join(&path)).context(|| "cannot open its archive")?;
    write(folder, &path, |file| copy_checked(source, file, listed))
}

fn write(folder: &Path, path: &Path, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let (draft, place) = (folder.join(DRAFT), folder.join(path));
    let cannot = || format!("cannot write {}", escaped(path));
    let mut file =
        if_exists(fs::remove_file(&draft)).and_then(|_| File::create_new(&draft)).context(cannot)?;
    let settle = |file: &File| {
        file.sync_data()?;
        fs::create_dir_all(place.parent().unwrap_or(folder))?;
        fs::rename(&draft, &place)
    };
    fill(&mut file)
        .and_then(|()| settle(&file).context(cannot))
        .inspect_err(|_| drop(fs::remove_file(&draft)))
}

/// Deletes only what has a name that `publish` gives.
fn delete_superseded(folder: &Path, needed: &BTreeSet<PathBuf>) -> io::Result<()> {
    let is_signature = |name: &str| {
        let middle = name.strip_prefix("index.").and_then(|rest| rest.strip_suffix(".minisig"));
        middle.is_some_and(|hex| hex.len() == 16 && hex.bytes().all(|byte| byte.is_ascii_hexdigit()))
    };
    for (within, is_own) in [
        ("", &is_signature as &dyn Fn(&str) -> bool),
        (Index::ARCHIVES, &|name| Digest::from_hex(name).is_some()),
    ] {
        for name in if_exists(list(CWD, folder.join(within).join(".")))?.unwrap_or_default() {
            let path = Path::new(within).join(&name);
            if name.to_str().is_some_and(is_own) && !needed.contains(&path) {
                remove_tree(CWD, folder.join(path))?;
            }
        }
    }
    Ok(())
}
