//! The record of what dpkg has installed on this machine.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use aio_sys::Result;

use super::debian::{self, Packages, Record};
use crate::disk;
use crate::machine;
use crate::places::{base_name, parent, place};
use crate::rules::RULES;
use crate::tree::{Node, Tree};

const STATUS: &str = "/var/lib/dpkg/status";
const INFO: &str = "/var/lib/dpkg/info";
const MAX_DATABASE_BYTES: u64 = 256 << 20;

/// None, on a machine without dpkg.
pub fn installed() -> Packages {
    let records = Record::parse_all(&disk::read(Path::new(STATUS), MAX_DATABASE_BYTES).unwrap_or_default());
    let native =
        records.iter().find(|record| record.name() == "dpkg").map(|dpkg| dpkg.get("Architecture").to_owned());
    Packages::new(records.into_iter().filter(|record| {
        let architecture = record.get("Architecture");
        record.get("Status").ends_with(" installed")
            && (architecture == "all" || Some(architecture) == native.as_deref())
    }))
}

fn info(record: &Record, kind: &str) -> String {
    let names = [
        format!("{}:{}.{kind}", record.name(), record.get("Architecture")),
        format!("{}.{kind}", record.name()),
    ];
    let text = names.iter().find_map(|name| disk::read(&Path::new(INFO).join(name), MAX_DATABASE_BYTES).ok());
    String::from_utf8_lossy(&text.unwrap_or_default()).into()
}

/// The packages that installed any of these real paths.
pub fn owners<'a>(packages: &'a Packages, paths: &BTreeSet<PathBuf>) -> BTreeMap<PathBuf, &'a Record> {
    let names: BTreeSet<_> = paths.iter().filter_map(|path| path.file_name()?.to_str()).collect();
    let mut owners = BTreeMap::new();
    for record in packages.0.values() {
        for listed in
            info(record, "list").lines().filter(|listed| names.contains(base_name(listed))).map(Path::new)
        {
            // The list may say /bin for what is in /usr/bin.
            let real = listed.parent().and_then(|folder| folder.canonicalize().ok()).zip(listed.file_name());
            owners.extend(
                real.map(|(folder, name)| folder.join(name))
                    .filter(|real| paths.contains(real))
                    .map(|real| (real, record)),
            );
        }
    }
    owners
}

/// A package's files, without the machine's configuration and whatever not everyone may read.
pub fn files(record: &Record) -> Result<Tree> {
    let mut files = Tree::default();
    let list = info(record, "list");
    let mut paths: BTreeSet<_> = list
        .lines()
        .filter(|path| !path.starts_with("/etc/") && !path.starts_with("/var/"))
        .map(String::from)
        .collect();
    let updates_itself =
        |path: &&str| RULES.self_updating.iter().any(|parent_of| *parent_of == place(parent(path), &[]));
    for folder in list
        .lines()
        .filter(updates_itself)
        .filter(|path| fs::symlink_metadata(path).is_ok_and(|found| found.is_dir()))
    {
        let found = disk::walk(Path::new(folder), |_, metadata| machine::is_public(metadata))?;
        paths.extend(found.iter().map(|(name, _)| format!("{folder}/{name}")));
    }
    for path in &paths {
        let node = match fs::symlink_metadata(path) {
            Ok(metadata) if metadata.is_file() && machine::is_public(&metadata) => {
                Some(Node::file(path.into(), &metadata))
            }
            Ok(metadata) if metadata.is_symlink() => match disk::read_link(Path::new(path))? {
                chosen if chosen.starts_with("/etc/alternatives/") => {
                    disk::read_link(Path::new(&chosen)).ok().and_then(|target| debian::link(&chosen, &target))
                }
                target => debian::link(path, &target),
            },
            _ => None,
        };
        if let Some(node) = node {
            files.add(&place(path, &[]), node);
        }
    }
    // The machine's store has the authorities that its administrator added.
    if record.name() == "ca-certificates" {
        machine::data("etc/ssl/certs/ca-certificates.crt")?
            .iter()
            .for_each(|(path, node)| files.set(path, node.clone()));
    }
    debian::configure(&mut files, &info(record, "postinst"))?;
    Ok(files)
}

/// The copyright files of the packages that these libraries are from.
pub fn copyrights(libraries: &BTreeSet<PathBuf>) -> Tree {
    let mut notices = Tree::default();
    if !libraries.is_empty() {
        for record in owners(&installed(), libraries).values() {
            let found = machine::data(&format!("share/doc/{}/copyright", record.name())).unwrap_or_default();
            found.iter().for_each(|(path, node)| notices.set(path, node.clone()));
        }
    }
    notices
}
