//! Git's index, as far as needed to tell what is staged. The input may be hostile.

use sha2::{Digest, Sha256};

/// The limit on an index file, and on the names in it once expanded.
pub const MAX_BYTES: u64 = 1 << 30;

const EXTENDED: u16 = 0x4000;
const NAME_LENGTH: u16 = 0x0fff;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    path: Vec<u8>,
    /// The stage and the flags that users set, the mode, and the object's name. Not the cached `stat`.
    staged: Vec<u8>,
    /// The low half of the file's inode number when git last looked.
    inode: u32,
}

/// Sorted by path.
pub struct Index(Vec<Entry>);

impl Index {
    /// `sibling` reads another file of the same git folder, for an index that is split in two.
    pub fn parse(bytes: &[u8], sibling: impl FnOnce(&str) -> Option<Vec<u8>>) -> Option<Self> {
        // Nothing in the file says whether it uses SHA-1 or SHA-256, but only one length fits its structure.
        let (hash, (entries, link)) =
            [20, 32].into_iter().find_map(|hash| Some((hash, file(bytes, hash)?)))?;
        let Some((name, mut bitmaps)) = link.and_then(|link| link.split_at_checked(hash)) else {
            return Some(Self(entries));
        };
        if name.iter().all(|byte| *byte == 0) {
            return Some(Self(entries));
        }
        let name: String = name.iter().map(|byte| format!("{byte:02x}")).collect();
        let (shared, _) = file(&sibling(&format!("sharedindex.{name}"))?, hash)?;
        let (deleted, replaced) = (bitmap(&mut bitmaps, shared.len())?, bitmap(&mut bitmaps, shared.len())?);
        let (mut own, mut merged) = (entries.into_iter(), Vec::new());
        for (at, mut entry) in shared.into_iter().enumerate() {
            if replaced[at] {
                entry = Entry { path: entry.path, ..own.next()? };
            }
            merged.extend((!deleted[at]).then_some(entry));
        }
        merged.extend(own);
        merged.sort();
        Some(Self(merged))
    }

    /// The same for two indexes that differ only by a refresh.
    pub fn digest(&self) -> [u8; 32] {
        let add = |sum: Sha256, entry: &Entry| {
            sum.chain_update(&entry.path).chain_update([0]).chain_update(&entry.staged)
        };
        self.0.iter().fold(Sha256::new(), add).finalize().into()
    }

    /// The inode that git last saw at `path`, if it tracks that.
    pub fn inode(&self, path: &[u8]) -> Option<u32> {
        self.0.binary_search_by(|entry| entry.path.as_slice().cmp(path)).ok().map(|at| self.0[at].inode)
    }

    /// Whether `path` is tracked, or is a folder with something tracked in it.
    pub fn tracks(&self, path: &[u8]) -> bool {
        let first_from =
            |start: &[u8]| self.0.get(self.0.partition_point(|entry| entry.path.as_slice() < start));
        let folder = [path, b"/"].concat();
        first_from(path).is_some_and(|entry| entry.path == path)
            || first_from(&folder).is_some_and(|entry| entry.path.starts_with(&folder))
    }
}

fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    rest.split_off(..N)?.try_into().ok()
}

/// The entries of one file, and its `link` extension.
fn file(bytes: &[u8], hash: usize) -> Option<(Vec<Entry>, Option<&[u8]>)> {
    let mut rest = bytes.strip_prefix(b"DIRC")?;
    let (version, count) = (u32::from_be_bytes(take(&mut rest)?), u32::from_be_bytes(take(&mut rest)?));
    let (mut entries, mut name_bytes) = (Vec::<Entry>::new(), 0);
    for _ in 0..count {
        let before = rest.len();
        let (stat, object) = (take::<40>(&mut rest)?, rest.split_off(..hash)?);
        let flags = u16::from_be_bytes(take(&mut rest)?);
        let more_flags = if flags & EXTENDED == 0 { [0; 2] } else { take(&mut rest)? };
        let previous = entries.last().map_or(&[][..], |entry| &entry.path);
        let kept =
            if version == 4 { previous.get(..previous.len().checked_sub(varint(&mut rest)?)?)? } else { &[] };
        let path = [kept, rest.split_off(..rest.iter().position(|byte| *byte == 0)?)?].concat();
        rest.split_off(..if version == 4 { 1 } else { 8 - (before - rest.len()) % 8 })?;
        name_bytes += path.len() as u64;
        if usize::from(flags & NAME_LENGTH) != path.len().min(NAME_LENGTH.into()) || name_bytes > MAX_BYTES {
            return None;
        }
        let flags = (flags & !(EXTENDED | NAME_LENGTH)).to_be_bytes();
        let inode = u32::from_be_bytes(take(&mut &stat[20..])?);
        entries.push(Entry {
            path,
            inode,
            staged: [&flags[..], &more_flags, &stat[24..28], object].concat(),
        });
    }
    let mut link = None;
    while rest.len() != hash {
        let (name, length) = (take::<4>(&mut rest)?, u32::from_be_bytes(take(&mut rest)?));
        let data = rest.split_off(..length as usize)?;
        link = link.or((&name == b"link").then_some(data));
    }
    Some((entries, link))
}

fn varint(rest: &mut &[u8]) -> Option<usize> {
    let mut value = 0_usize;
    loop {
        let [byte] = take(rest)?;
        value |= usize::from(byte & 0x7f);
        if byte & 0x80 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?.checked_mul(128)?;
    }
}

/// The first `length` bits of an EWAH bitmap: runs of equal words, each followed by literal words.
fn bitmap(rest: &mut &[u8], length: usize) -> Option<Vec<bool>> {
    let mut bits = Vec::new();
    if !rest.is_empty() {
        take::<4>(rest)?;
        let size = (u32::from_be_bytes(take(rest)?) as usize).checked_mul(8)?;
        let mut words = rest.split_off(..size)?.as_chunks().0.iter().copied().map(u64::from_be_bytes);
        take::<4>(rest)?;
        while let Some(marker) = words.next().filter(|_| bits.len() < length) {
            let run = ((marker >> 1) as u32 as usize).saturating_mul(64);
            bits.resize(bits.len().saturating_add(run).min(length), marker & 1 == 1);
            bits.extend(
                words
                    .by_ref()
                    .take((marker >> 33) as usize)
                    .flat_map(|word| (0..64).map(move |bit| word >> bit & 1 == 1)),
            );
        }
    }
    bits.resize(length, false);
    Some(bits)
}
