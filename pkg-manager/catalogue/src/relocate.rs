//! Writing a bundle to disk, with each file changed for its new place.

use std::collections::BTreeMap;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;

use aio_archive::Digest;
use aio_sys::text::byte_size;
use aio_sys::{Context, Result, fail};
use memchr::memmem;

use crate::bundle::{Bundle, LIBRARY_FOLDER, Linking};
use crate::disk::{self, create, make_folder};
use crate::elf::{self, Changes};
use crate::places::{joined, parent, relative};
use crate::rules::matches;
use crate::script::{self, Shebang};
use crate::shim::{self, Entry, Kind};
use crate::tree::Node;
use crate::{Source, bytecode};

const MAX_GROWTH: u64 = 1 << 30;

struct Relocation<'a> {
    bundle: &'a Bundle<'a>,
    prefix: &'a str,
    entries: Vec<Entry>,
    has_shim: bool,
}

/// What the files so far have come to. Git is the same program under 140 names, and is written once.
#[derive(Default)]
struct Written<'a> {
    /// The first place of each program, by its inode and its folders of libraries.
    by_inode: BTreeMap<((u64, u64), &'a [String]), &'a str>,
    /// The same by its new content, and whether it is executable.
    by_content: BTreeMap<(Digest, bool), &'a str>,
    growth: u64,
}

/// Leaves in the bundle's tree what was written.
pub fn write(bundle: &mut Bundle<'_>, prefix: &str, top: &Path) -> Result<()> {
    let (entries, has_shim) = (shim::entries(bundle, prefix), shim::suits(bundle)?);
    if has_shim {
        let content = shim::library(&entries, prefix)?;
        bundle.tree.set(&joined(LIBRARY_FOLDER, shim::NAME), Node::Made { content, executable: true });
    }
    apply_edits(bundle, prefix)?;
    let is_as_shipped = !bundle.trusts_machine();
    bytecode::adopt(&mut bundle.tree, is_as_shipped)?;
    Relocation { bundle, prefix, entries, has_shim }.write_tree(top)
}

fn cannot_write(path: &str) -> String {
    format!("cannot write {path}")
}

fn inode(node: &Node) -> Option<(u64, u64)> {
    let Node::File { from, .. } = node else { return None };
    from.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()))
}

fn apply_edits(bundle: &mut Bundle<'_>, prefix: &str) -> Result<()> {
    for edit in bundle.rules.iter().flat_map(|rule| &rule.edits) {
        let paths = bundle.tree.iter().map(|(path, _)| path).filter(|path| matches(&edit.files, path));
        let files: BTreeMap<_, _> = paths
            .filter_map(|path| bundle.tree.file(path))
            .map(|(real, node)| (real, node.clone()))
            .collect();
        for (path, node) in files {
            let (old, to) = (node.content()?, edit.to.replace("{prefix}", prefix));
            let content = replaced(&old, edit.from.as_bytes(), to.as_bytes(), |_, _| true);
            if elf::is_elf(&old) && content.len() != old.len() {
                fail!("cannot relocate {path}: it is an ELF file, where text was expected");
            }
            bundle.tree.set(&path, Node::Made { content, executable: node.is_executable() });
        }
    }
    Ok(())
}

/// `text` with `to` for each `from` where `fits` likes what comes before and after it.
pub fn replaced(text: &[u8], from: &[u8], to: &[u8], fits: impl Fn(&[u8], &[u8]) -> bool) -> Vec<u8> {
    let (mut result, mut done) = (Vec::with_capacity(text.len()), 0);
    for at in memmem::find_iter(text, from).filter(|&at| fits(&text[..at], &text[at + from.len()..])) {
        result.extend([&text[done..at], to].concat());
        done = at + from.len();
    }
    result.extend(&text[done..]);
    result
}

impl<'a> Relocation<'a> {
    fn write_tree(&self, top: &Path) -> Result<()> {
        let (tree, mut links, mut written) = (&self.bundle.tree, Vec::new(), Written::default());
        for (path, node) in tree.iter() {
            make_folder(top, if *node == Node::Folder { path } else { parent(path) })
                .context(|| cannot_write(path))?;
            match node {
                Node::Folder => {}
                Node::Link(_) | Node::Outward(_) if tree.is_folder(path) => {}
                Node::Link(target) => links.push((path, relative(path, target))),
                Node::Outward(target) => links.push((path, target.clone())),
                Node::File { .. } | Node::Made { .. } => {
                    let twin = self.write_file(top, path, node, &mut written)?;
                    links.extend(twin.map(|twin| (path, relative(path, twin))));
                }
            }
        }
        // Last, so that nothing is written through one.
        links
            .into_iter()
            .try_for_each(|(path, target)| symlink(target, top.join(path)).context(|| cannot_write(path)))
    }

    /// If the same program is at an earlier place, this returns that and writes nothing.
    fn write_file(
        &self,
        top: &Path,
        path: &'a str,
        node: &Node,
        written: &mut Written<'a>,
    ) -> Result<Option<&'a str>> {
        let program = self.bundle.linking.get(path).filter(|linking| linking.loader.is_some());
        let identity = program.and_then(|linking| Some((inode(node)?, linking.folders.as_slice())));
        let first = identity.map_or(path, |identity| *written.by_inode.entry(identity).or_insert(path));
        if first != path {
            return Ok(Some(first));
        }
        let changed = self.changed(path, node).context(|| format!("cannot relocate {path}"))?;
        if let (Some(content), Node::File { from, .. }) = (&changed, node) {
            let before = from.metadata().map_or(0, |found| found.len());
            written.growth += (content.len() as u64).saturating_sub(before);
        }
        if written.growth > MAX_GROWTH {
            fail!("relocating its programs would add more than the limit of {}", byte_size(MAX_GROWTH));
        }
        let (to, executable) = (top.join(path), node.is_executable());
        if let Some(content) = changed.as_ref().filter(|_| program.is_some()) {
            let first = *written.by_content.entry((Digest::of(content), executable)).or_insert(path);
            if first != path {
                return Ok(Some(first));
            }
        }
        let created = match (&changed, node) {
            (Some(content), _) | (None, Node::Made { content, .. }) => create(&to, &content[..], executable),
            (None, Node::File { from, .. }) => create(&to, disk::open(from)?, executable),
            (None, _) => Ok(()),
        };
        created.map(|()| None).context(|| cannot_write(path))
    }

    /// The new content, if the file is of a kind that changes.
    fn changed(&self, path: &str, node: &Node) -> Result<Option<Vec<u8>>> {
        if let Some(linking) = self.bundle.linking.get(path) {
            // It needs only the loader, and shares private structures with that.
            let is_libc = self.bundle.tree.resolve(shim::LIBC).is_some_and(|libc| libc == path);
            return if is_libc { Ok(None) } else { self.linked(node.content()?, linking).map(Some) };
        }
        let head = if node.is_executable() { node.head()? } else { Vec::new() };
        Shebang::parse(&head).map(|line| Ok(self.script(path, node.content()?, &line))).transpose()
    }

    fn linked(&self, mut content: Vec<u8>, linking: &Linking) -> Result<Vec<u8>> {
        // Debian's files have none, and the user's own may be there to be debugged.
        if self.bundle.source == Source::Conda {
            content = elf::without_debugging(&content).unwrap_or(content);
        }
        let own = linking.folders.iter().map(String::as_str).chain([LIBRARY_FOLDER]);
        let folders: Vec<_> =
            own.map(|folder| joined(self.prefix, folder)).chain(linking.foreign.clone()).collect();
        let interpreter = linking.loader.as_ref().map(|loader| joined(self.prefix, loader));
        let first_library = (self.has_shim && interpreter.is_some()).then_some(shim::NAME);
        elf::rewrite(
            content,
            &Changes { interpreter: interpreter.as_deref(), run_path: &folders.join(":"), first_library },
        )
    }

    fn script(&self, path: &str, mut content: Vec<u8>, line: &Shebang<'_>) -> Vec<u8> {
        if let Some(names) = self.bundle.started.get(path) {
            content = script::anchored(content, self.prefix, parent(path) == "bin", names);
        }
        if let Some(interpreter) = line.find(&self.bundle.tree, &self.bundle.offer.origins) {
            return line.redirected(&content, &joined(self.prefix, &interpreter));
        }
        // The image's interpreter does not load the shim, so the script is given the new paths. One with a
        // binary payload counts its own bytes.
        if self.bundle.source != Source::Dir && !content.contains(&0) {
            let in_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"._+".contains(byte);
            let stands_alone = |before: &[u8], after: &[u8]| {
                !before.last().is_some_and(|byte| in_name(byte) || b"/})".contains(byte))
                    && !after.first().is_some_and(|byte| in_name(byte) || *byte == b'-')
            };
            for entry in self.entries.iter().filter(|entry| entry.kind == Kind::PackageFirst) {
                content = replaced(&content, entry.key.as_bytes(), entry.value.as_bytes(), stands_alone);
            }
        }
        content
    }
}
