//! The files of an unpacked conda package, as installing it would place and change them.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use aio_sys::{Context, Error, Result, fail};
use memchr::memmem;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::disk;
use crate::places::{follow, parent};
use crate::relocate::replaced;
use crate::tree::{Node, Tree};

const MAX_METADATA_BYTES: u64 = 64 << 20;

#[derive(Default, Deserialize)]
struct Paths {
    paths: Vec<PathEntry>,
}

#[derive(Deserialize)]
struct PathEntry {
    #[serde(rename = "_path")]
    path: String,
    prefix_placeholder: Option<String>,
    file_mode: Option<String>,
}

/// The default for a file that the package does not have.
pub fn metadata<T: DeserializeOwned + Default>(folder: &Path, name: &str) -> Result<T> {
    let path = folder.join("info").join(name);
    if folder.join("info").is_symlink() || !path.symlink_metadata().is_ok_and(|found| found.is_file()) {
        return Ok(T::default());
    }
    serde_json::from_slice(&disk::read(&path, MAX_METADATA_BYTES)?)
        .map_err(|error| Error::new(format!("its {name} is damaged: {error}")))
}

/// Does for one package what installing it would.
pub struct Linker<'a> {
    pub prefix: String,
    /// Such as `3.12`.
    pub python: Option<String>,
    pub scratch: &'a Path,
}

impl Linker<'_> {
    pub fn files(&self, name: &str, folder: &Path) -> Result<Tree> {
        let paths: Paths = metadata(folder, "paths.json")?;
        let entries: BTreeMap<_, _> = paths.paths.iter().map(|entry| (entry.path.as_str(), entry)).collect();
        let mut files = Tree::default();
        for (path, metadata) in disk::walk(folder, |_, _| true)? {
            let (Some(place), from) = (self.place(name, &path), folder.join(&path)) else { continue };
            if metadata.is_symlink() {
                let target = disk::read_link(&from)?;
                if let Some(target) = follow(parent(&place), &target).filter(|_| !target.starts_with('/')) {
                    files.add(&place, Node::Link(target));
                }
            } else if metadata.is_file() {
                let node = Node::file(from, &metadata);
                let entry = entries.get(path.as_str()).filter(|entry| entry.prefix_placeholder.is_some());
                files.add(
                    &place,
                    entry.map_or(Ok(node.clone()), |entry| self.with_prefix(&node, entry, name))?,
                );
            }
        }
        let link: serde_json::Value = metadata(folder, "link.json")?;
        for entry in
            link["noarch"]["entry_points"].as_array().into_iter().flatten().filter_map(|entry| entry.as_str())
        {
            let (name, script) = entry_point(entry, &self.prefix)
                .ok_or_else(|| Error::new(format!("{entry:?} is not an entry point")))?;
            files.add(&format!("bin/{name}"), Node::Made { content: script.into(), executable: true });
        }
        Ok(files)
    }

    fn place(&self, name: &str, path: &str) -> Option<String> {
        let place = match (path.split_once('/'), &self.python) {
            (Some(("info", rest)), _) => format!("share/licenses/{name}/{}", rest.strip_prefix("licenses/")?),
            // The scripts of installation and removal.
            (Some(("bin", rest)), _) if rest.starts_with('.') => return None,
            (Some(("site-packages", _)), Some(python)) => format!("lib/python{python}/{path}"),
            (Some(("python-scripts", rest)), Some(_)) => format!("bin/{rest}"),
            _ => path.into(),
        };
        // A name or a version from the channel is part of it.
        follow("", &place).filter(|normal| *normal == place && path != "info")
    }

    fn with_prefix(&self, node: &Node, entry: &PathEntry, package: &str) -> Result<Node> {
        let (content, executable) = (node.content()?, node.is_executable());
        let (old, new) =
            (entry.prefix_placeholder.as_deref().unwrap_or_default().as_bytes(), self.prefix.as_bytes());
        if old.is_empty() {
            return Ok(node.clone());
        }
        if entry.file_mode.as_deref() != Some("binary") {
            return Ok(Node::Made { content: replaced(&content, old, new, |_, _| true), executable });
        }
        if new.len() > old.len() {
            fail!("{} has room for a prefix of only {} characters", entry.path, old.len());
        }
        // These are large, so they wait on disk.
        let key = aio_archive::Digest::of(format!("{package}/{}", entry.path).as_bytes());
        let from = self.scratch.join(key.hex());
        fs::write(&from, in_strings(content, old, new))
            .context(|| format!("cannot write {}", from.display()))?;
        Ok(Node::File { from, executable })
    }
}

/// Replaces `old` by the shorter `new` in C strings, each of which is filled up with zeros at its end.
fn in_strings(mut content: Vec<u8>, old: &[u8], new: &[u8]) -> Vec<u8> {
    let mut done = 0;
    while let Some(start) = memmem::find(&content[done..], old).map(|at| done + at) {
        let after = start + old.len();
        done = memchr::memchr(0, &content[after..]).map_or(content.len(), |at| after + at);
        let mut string = replaced(&content[start..done], old, new, |_, _| true);
        string.resize(done - start, 0);
        content[start..done].copy_from_slice(&string);
    }
    content
}

/// The name and the script for `name = module:function`.
fn entry_point<'a>(entry: &'a str, prefix: &str) -> Option<(&'a str, String)> {
    let (name, target) = entry.split_once('=')?;
    let (module, function) = target.split_once(':')?;
    let [name, module, function] = [name, module, function].map(str::trim);
    let is_word = |word: &&str| {
        !word.starts_with('.')
            && !word.is_empty()
            && word.chars().all(|c| c.is_alphanumeric() || "._-+".contains(c))
    };
    let first = function.split('.').next()?;
    let script = format!(
        "#!{prefix}/bin/python\nimport sys\nfrom {module} import {first}\n\nif __name__ == '__main__':\n    sys.exit({function}())\n"
    );
    [name, module, function].iter().all(is_word).then_some((name, script))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_keep_their_offsets() {
        let changed = in_strings(b"x\0/long/a:/long/b\0y\0/long".into(), b"/long", b"/s");
        assert_eq!(changed, b"x\0/s/a:/s/b\0\0\0\0\0\0\0y\0/s\0\0\0");
    }

    #[test]
    fn an_entry_point_cannot_name_a_path() {
        assert!(entry_point("pip = pip.cli:App.main", "/p").unwrap().1.contains("from pip.cli import App\n"));
        assert!(
            ["../x = a:b", ".. = a:b", "x = a", "x = a:b; c"]
                .iter()
                .all(|entry| entry_point(entry, "/p").is_none())
        );
    }
}
