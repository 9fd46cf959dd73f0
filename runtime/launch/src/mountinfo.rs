//! This process's mounts, as `/proc/self/mountinfo` lists them.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use aio_sys::stat::read_generated;
use aio_sys::{Context, Result};

const SOURCE: &str = "/proc/self/mountinfo";

/// The mounts in the kernel's order. One that a later mount covers is still listed.
pub struct MountTable {
    text: Vec<u8>,
    lines: Vec<Line>,
}

#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    pub id: u32,
    pub parent_id: u32,
    /// `major:minor`.
    pub device: &'a OsStr,
    /// The folder of the filesystem that shows at `point`.
    pub root: &'a Path,
    pub point: &'a Path,
    pub fs_type: &'a str,
    /// Separated by commas. Escapes stay as they are, since one may stand for a comma.
    pub super_options: &'a OsStr,
}

/// Where an entry's fields lie in the text.
struct Line {
    id: u32,
    parent_id: u32,
    device: Range<usize>,
    root: Range<usize>,
    point: Range<usize>,
    fs_type: Range<usize>,
    super_options: Range<usize>,
}

impl MountTable {
    pub fn read() -> Result<Self> {
        read_generated(SOURCE).map(Self::parse).context(|| format!("cannot read {SOURCE}"))
    }

    pub fn parse(mut text: Vec<u8>) -> Self {
        let mut lines = Vec::with_capacity(text.len() / 64);
        lines.extend(split(&text, 0..text.len(), b'\n').filter_map(|line| Line::locate(&text, line)));
        for line in &mut lines {
            for path in [&mut line.root, &mut line.point] {
                path.end = path.start + unescape(&mut text[path.clone()]);
            }
        }
        Self { text, lines }
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Entry<'_>> {
        let field = |range: &Range<usize>| OsStr::from_bytes(&self.text[range.clone()]);
        self.lines.iter().map(move |line| Entry {
            id: line.id,
            parent_id: line.parent_id,
            device: field(&line.device),
            root: Path::new(field(&line.root)),
            point: Path::new(field(&line.point)),
            // Whoever mounts a FUSE filesystem names its subtype, with any bytes.
            fs_type: field(&line.fs_type).as_bytes().utf8_chunks().next().map_or("", |chunk| chunk.valid()),
            super_options: field(&line.super_options),
        })
    }

    /// The mount points strictly beneath `path`, which must be canonical.
    pub fn below(&self, path: &Path) -> impl Iterator<Item = &Path> {
        let points = self.iter().map(|entry| entry.point);
        points.filter(move |point| beneath(point, path).is_some_and(|rest| !rest.is_empty()))
    }

    /// The mount that holds `path`, which must be canonical. A covered mount holds nothing.
    pub fn containing(&self, path: &Path) -> Option<Entry<'_>> {
        let on_path: Vec<_> = self.iter().filter(|entry| beneath(path, entry.point).is_some()).collect();
        let depth = |entry: &&Entry<'_>| entry.point.as_os_str().len();
        let is_on =
            |entry: &Entry<'_>, parent: &Entry<'_>| entry.parent_id == parent.id && entry.id != parent.id;
        // The list's order says nothing once a mount has been moved, so descend as a lookup does.
        let tops = on_path.iter().filter(|entry| !on_path.iter().any(|parent| is_on(entry, parent)));
        let next =
            |parent: &&Entry<'_>| on_path.iter().filter(|entry| is_on(entry, parent)).min_by_key(depth);
        std::iter::successors(tops.min_by_key(depth), next).take(on_path.len()).last().copied()
    }

    /// Every path at which bind mounts show the canonical `path` or a part of it, that one first.
    pub fn aliases(&self, path: &Path) -> Vec<PathBuf> {
        let mut aliases = vec![path.to_path_buf()];
        let Some(own) = self.containing(path) else { return aliases };
        let on_disk = own.root.join(path.strip_prefix(own.point).unwrap_or(path));
        for other in self.iter().filter(|other| other.device == own.device && other.id != own.id) {
            match on_disk.strip_prefix(other.root) {
                Ok(rest) => aliases.push(other.point.components().chain(rest.components()).collect()),
                Err(_) => aliases.extend(other.root.starts_with(&on_disk).then(|| other.point.into())),
            }
        }
        aliases
    }
}

impl Entry<'_> {
    pub fn has_super_option(&self, name: &str) -> bool {
        self.super_options.as_bytes().split(|&byte| byte == b',').any(|option| option == name.as_bytes())
    }
}

impl Line {
    /// A line reads `id parent device root point options [tag]... - type source super-options`.
    fn locate(text: &[u8], line: Range<usize>) -> Option<Self> {
        let mut fields = split(text, line, b' ');
        let mut number = || str::from_utf8(&text[fields.next()?]).ok()?.parse().ok();
        let (id, parent_id) = (number()?, number()?);
        let (device, root, point) = (fields.next()?, fields.next()?, fields.next()?);
        fields.find(|field| text[field.clone()] == *b"-")?;
        Some(Self {
            id,
            parent_id,
            device,
            root,
            point,
            fs_type: fields.next()?,
            super_options: fields.nth(1)?,
        })
    }
}

fn split(text: &[u8], within: Range<usize>, separator: u8) -> impl Iterator<Item = Range<usize>> {
    let mut next = within.start;
    text[within].split(move |&byte| byte == separator).map(move |piece| {
        let range = next..next + piece.len();
        next = range.end + 1;
        range
    })
}

/// Decodes `\ooo` in place, and returns the new length.
fn unescape(field: &mut [u8]) -> usize {
    let Some(first) = field.iter().position(|&byte| byte == b'\\') else { return field.len() };
    let (mut from, mut to) = (first, first);
    while from < field.len() {
        let (byte, width) = match field[from..] {
            [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', ..] => {
                ((high - b'0') << 6 | (middle - b'0') << 3 | (low - b'0'), 4)
            }
            _ => (field[from], 1),
        };
        field[to] = byte;
        from += width;
        to += 1;
    }
    to
}

/// What follows `folder` in `path`. Comparing bytes is several times quicker than comparing components.
fn beneath<'a>(path: &'a Path, folder: &Path) -> Option<&'a [u8]> {
    let folder = folder.as_os_str().as_bytes();
    match path.as_os_str().as_bytes().strip_prefix(folder.strip_suffix(b"/").unwrap_or(folder))? {
        [] => Some(&[]),
        [b'/', rest @ ..] => Some(rest),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table() -> MountTable {
        let text = b"1 0 8:1 / / rw shared:1 master:2 - ext4 /dev/sda1 rw,errors=remount-ro\n\
            2 1 0:2 / /work rw - tmpfs  rw\n\
            3 2 0:3 /a\\011b /work/x\\040\\134040\\012\xff rw - fuse.\xff - rw,name=a\\054cpu\n\
            4 1 0:4 / /work-other rw - cgroup cgroup rw,cpu,cpuacct\n\
            5 2 0:5 / /work rw - ramfs none rw\n";
        MountTable::parse(text.to_vec())
    }

    #[test]
    fn paths_are_decoded_once_and_keep_their_bytes() {
        let table = table();
        let entry = table.iter().nth(2).unwrap();
        assert_eq!(entry.root, Path::new("/a\tb"));
        assert_eq!(entry.point.as_os_str().as_bytes(), b"/work/x \\040\n\xff");
        assert!(!entry.has_super_option("cpu"));
    }

    #[test]
    fn tags_and_odd_sources_do_not_shift_the_fields() {
        let table = table();
        let types: Vec<_> = table.iter().map(|entry| entry.fs_type).collect();
        assert_eq!(types, ["ext4", "tmpfs", "fuse.", "cgroup", "ramfs"]);
        assert!(table.iter().all(|entry| entry.has_super_option("rw")));
    }

    #[test]
    fn below_is_strict_and_goes_by_whole_names() {
        assert_eq!(table().below(Path::new("/work")).count(), 1);
        assert_eq!(table().below(Path::new("/")).count(), 4);
    }

    #[test]
    fn containing_skips_covered_mounts() {
        let table = table();
        let type_at = |path| table.containing(Path::new(path)).unwrap().fs_type;
        assert_eq!([type_at("/"), type_at("/workshop"), type_at("/work/y")], ["ext4", "ext4", "ramfs"]);
        let covered = table.iter().nth(2).unwrap().point;
        assert_eq!(table.containing(covered).unwrap().fs_type, "ramfs");
    }
}
