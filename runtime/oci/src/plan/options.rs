//! The options of a mount.

use aio_launch::plan::Bits;
use libc::{
    MOUNT_ATTR__ATIME, MOUNT_ATTR_NOATIME, MOUNT_ATTR_NODEV, MOUNT_ATTR_NODIRATIME, MOUNT_ATTR_NOEXEC,
    MOUNT_ATTR_NOSUID, MOUNT_ATTR_NOSYMFOLLOW, MOUNT_ATTR_RDONLY, MOUNT_ATTR_RELATIME,
    MOUNT_ATTR_STRICTATIME, c_ulong,
};

/// The option that sets a flag, and the one that clears it.
const FLAGS: [(&str, &str, c_ulong); 15] = [
    ("ro", "rw", libc::MS_RDONLY),
    ("nosuid", "suid", libc::MS_NOSUID),
    ("nodev", "dev", libc::MS_NODEV),
    ("noexec", "exec", libc::MS_NOEXEC),
    ("noatime", "atime", libc::MS_NOATIME),
    ("nodiratime", "diratime", libc::MS_NODIRATIME),
    ("relatime", "norelatime", libc::MS_RELATIME),
    ("strictatime", "nostrictatime", libc::MS_STRICTATIME),
    ("nosymfollow", "symfollow", libc::MS_NOSYMFOLLOW),
    ("sync", "async", libc::MS_SYNCHRONOUS),
    ("dirsync", "", libc::MS_DIRSYNC),
    ("mand", "nomand", libc::MS_MANDLOCK),
    ("iversion", "noiversion", libc::MS_I_VERSION),
    ("lazytime", "nolazytime", libc::MS_LAZYTIME),
    ("silent", "loud", libc::MS_SILENT),
];

/// The same for a whole tree.
const TREE_FLAGS: [(&str, &str, u64); 6] = [
    ("rro", "rrw", MOUNT_ATTR_RDONLY),
    ("rnosuid", "rsuid", MOUNT_ATTR_NOSUID),
    ("rnodev", "rdev", MOUNT_ATTR_NODEV),
    ("rnoexec", "rexec", MOUNT_ATTR_NOEXEC),
    ("rnodiratime", "rdiratime", MOUNT_ATTR_NODIRATIME),
    ("rnosymfollow", "rsymfollow", MOUNT_ATTR_NOSYMFOLLOW),
];

/// A tree has one rule for access times. Turning one off gives the kernel's default, as it does in `mount`.
const TREE_TIMES: [(&str, u64); 6] = [
    ("rnoatime", MOUNT_ATTR_NOATIME),
    ("rstrictatime", MOUNT_ATTR_STRICTATIME),
    ("rrelatime", MOUNT_ATTR_RELATIME),
    ("ratime", MOUNT_ATTR_RELATIME),
    ("rnorelatime", MOUNT_ATTR_RELATIME),
    ("rnostrictatime", MOUNT_ATTR_RELATIME),
];

const PROPAGATIONS: [(&str, &str, c_ulong); 4] = [
    ("private", "rprivate", libc::MS_PRIVATE),
    ("shared", "rshared", libc::MS_SHARED),
    ("slave", "rslave", libc::MS_SLAVE),
    ("unbindable", "runbindable", libc::MS_UNBINDABLE),
];

const OTHERS: [&str; 7] = ["bind", "rbind", "idmap", "ridmap", "remount", "tmpcopyup", "defaults"];

#[derive(Default)]
pub struct Options<'a> {
    pub flags: Bits<u32>,
    pub tree_attributes: Bits<u64>,
    pub propagation: Vec<u32>,
    /// Whether it is recursive, for both.
    pub bind: Option<bool>,
    pub id_map: Option<bool>,
    pub remount: bool,
    pub copy_up: bool,
    /// The rest, which are for the filesystem.
    pub data: Vec<&'a str>,
}

/// Every option that is not passed on to the filesystem.
pub fn names() -> Vec<&'static str> {
    let pairs = FLAGS.iter().chain(&PROPAGATIONS).map(|(on, off, _)| [*on, *off]);
    let pairs = pairs.chain(TREE_FLAGS.map(|(on, off, _)| [on, off])).flatten();
    let mut names: Vec<_> = pairs.chain(TREE_TIMES.map(|(name, _)| name)).chain(OTHERS).collect();
    names.retain(|name| !name.is_empty());
    names.sort_unstable();
    names
}

/// Finds `name` in either column. Returns whether that is the first, and the row's bits.
fn find<T: Copy>(table: &[(&str, &str, T)], name: &str) -> Option<(bool, T)> {
    table
        .iter()
        .find(|(first, second, _)| name == *first || name == *second)
        .map(|row| (name == row.0, row.2))
}

pub fn propagation(name: &str) -> Option<u32> {
    find(&PROPAGATIONS, name).map(|(is_plain, flag)| (flag | if is_plain { 0 } else { libc::MS_REC }) as u32)
}

impl<'a> Options<'a> {
    /// Of two that contradict each other, the later wins.
    pub fn parse(names: &'a [String]) -> Self {
        let mut options = Self::default();
        names.iter().for_each(|name| options.add(name));
        options
    }

    fn add(&mut self, name: &'a str) {
        let (flags, tree) = (&mut self.flags, &mut self.tree_attributes);
        match name {
            "" | "defaults" => {}
            "bind" | "rbind" => self.bind = self.bind.max(Some(name == "rbind")),
            "idmap" | "ridmap" => self.id_map = Some(name == "ridmap"),
            "remount" => self.remount = true,
            "tmpcopyup" => self.copy_up = true,
            _ if let Some((on, flag)) = find(&FLAGS, name) => {
                let (with, without) =
                    if on { (&mut flags.set, &mut flags.clear) } else { (&mut flags.clear, &mut flags.set) };
                (*with, *without) = (*with | flag as u32, *without & !(flag as u32));
            }
            // The kernel clears before it sets.
            _ if let Some((on, flag)) = find(&TREE_FLAGS, name) => {
                *tree = Bits {
                    set: tree.set & !flag | if on { flag } else { 0 },
                    clear: tree.clear | if on { 0 } else { flag },
                };
            }
            _ if let Some((_, rule)) = TREE_TIMES.iter().find(|(known, _)| *known == name) => {
                *tree =
                    Bits { set: tree.set & !MOUNT_ATTR__ATIME | rule, clear: tree.clear | MOUNT_ATTR__ATIME };
            }
            _ if let Some(flag) = propagation(name) => self.propagation.push(flag),
            _ => self.data.push(name),
        }
    }
}
