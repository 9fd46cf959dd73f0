//! Which ids the sandbox has inside, and which they are on the host.

use std::fs;

use aio_launch::plan::{IdMaps, IdRange, MapWriter, MountIds};
use aio_profiles::{Capability, Policy, User};
use aio_sys::{Context, Errno, Error, Result, fail};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::caller::Caller;

/// How many ids a sandbox gets where it can have more than one.
const RANGE: u32 = 65536;
/// Root's sandboxes start here unless `/etc/subuid` says otherwise: above all that systemd hands out.
const ROOT_RANGE_START: u32 = 0x7000_0000;

pub struct Identity {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    pub maps: IdMaps,
}

impl Identity {
    pub fn new(caller: &Caller, policy: &Policy, user: Option<User>) -> Self {
        let (uid, gid) = user.map_or((caller.uid, caller.gid), |user| (user.uid, user.gid));
        // Only these capabilities can use a second id, and the helpers that map a range take milliseconds.
        let uses_range = [Capability::SETUID, Capability::SETGID, Capability::CHOWN]
            .iter()
            .any(|cap| policy.has_capability(*cap));
        let maps = if caller.is_root {
            let shifted = |file, own| {
                let start = subordinate(file, caller).filter(|(start, count)| *start > 0 && *count >= RANGE);
                around(own, None, start.unwrap_or((ROOT_RANGE_START, RANGE)))
            };
            IdMaps {
                uids: shifted("/etc/subuid", uid),
                gids: shifted("/etc/subgid", gid),
                written_by: MapWriter::Caller,
            }
        } else {
            unprivileged_maps(caller, (uid, gid), uses_range)
        };
        Self { uid, gid, groups: Vec::new(), maps }
    }

    /// Only root's sandbox can have supplementary groups. In a user's, all of an image's files are its own.
    pub fn with_groups(self, mut groups: Vec<u32>) -> Self {
        groups.retain(|id| {
            self.maps.written_by == MapWriter::Caller && self.maps.outside(self.uid, *id).is_some()
        });
        Self { groups, ..self }
    }

    /// For root: the id-mapping under which a folder of this owner belongs to the sandbox's user.
    pub fn as_owner_of(&self, owner: (u32, u32)) -> Option<MountIds> {
        (self.maps.written_by == MapWriter::Caller).then(|| {
            if owner == (self.uid, self.gid) {
                return MountIds::Same;
            }
            let (uids, gids) =
                (swapped(&self.maps.uids, owner.0, self.uid), swapped(&self.maps.gids, owner.1, self.gid));
            MountIds::Mapped(IdMaps { uids, gids, written_by: MapWriter::Caller })
        })
    }
}

fn unprivileged_maps(caller: &Caller, (uid, gid): (u32, u32), uses_range: bool) -> IdMaps {
    match uses_range.then(|| subordinate_ranges(caller)).flatten() {
        Some((uids, gids)) => IdMaps {
            uids: around(uid, Some(caller.uid), uids),
            gids: around(gid, Some(caller.gid), gids),
            written_by: MapWriter::Helpers,
        },
        None => IdMaps {
            uids: vec![IdRange { inside: uid, outside: caller.uid, count: 1 }],
            gids: vec![IdRange { inside: gid, outside: caller.gid, count: 1 }],
            written_by: MapWriter::Itself,
        },
    }
}

/// The start and the length of the caller's subordinate uids and gids.
pub fn subordinate_ranges(caller: &Caller) -> Option<((u32, u32), (u32, u32))> {
    subordinate("/etc/subuid", caller).zip(subordinate("/etc/subgid", caller))
}

fn subordinate(file: &str, caller: &Caller) -> Option<(u32, u32)> {
    fs::read_to_string(file).ok()?.lines().find_map(|line| {
        let mut fields = line.trim().split(':');
        fields.next().filter(|owner| *owner == caller.name || owner.parse() == Ok(caller.uid))?;
        Some((fields.next()?.parse().ok()?, fields.next()?.parse().ok().filter(|count| *count > 1)?))
    })
}

/// Maps ids from 0 up onto a range, each at its own offset, so that files keep their owners from one run to
/// the next. The id `own` goes to `own_outside` if given, and is mapped in any case.
fn around(own: u32, own_outside: Option<u32>, (start, count): (u32, u32)) -> Vec<IdRange> {
    let count = count.min(RANGE);
    let (outside, end) = match own_outside {
        Some(outside) => (outside, count),
        None if own < count => return vec![IdRange { inside: 0, outside: start, count }],
        None => (start + count - 1, count - 1),
    };
    let mut ranges = without(&[IdRange { inside: 0, outside: start, count: end }], own);
    ranges.push(IdRange { inside: own, outside, count: 1 });
    ranges
}

fn without(ranges: &[IdRange], id: u32) -> Vec<IdRange> {
    let split = |range: &IdRange| match id.checked_sub(range.inside).filter(|offset| *offset < range.count) {
        Some(offset) => vec![
            IdRange { count: offset, ..*range },
            IdRange { inside: id + 1, outside: range.outside + offset + 1, count: range.count - offset - 1 },
        ],
        None => vec![*range],
    };
    ranges.iter().flat_map(split).filter(|range| range.count > 0).collect()
}

/// `ranges` with the host ids of `one` and `other` exchanged.
fn swapped(ranges: &[IdRange], one: u32, other: u32) -> Vec<IdRange> {
    let mut result = without(&without(ranges, one), other);
    for (inside, from) in [(one, other), (other, one)].into_iter().take(if one == other { 1 } else { 2 }) {
        let outside = ranges.iter().find_map(|range| range.outside_of(from));
        result.extend(outside.map(|outside| IdRange { inside, outside, count: 1 }));
    }
    result
}

/// Runs `work` on files that a sandbox wrote, whatever modes and owners it gave them.
///
/// If it is denied access, it runs again in a child that has every capability over the caller's own and
/// subordinate ids. So it must be safe to repeat.
pub fn as_owner<T: Serialize + DeserializeOwned>(
    caller: &Caller,
    mut work: impl FnMut() -> Result<T>,
) -> Result<T> {
    match work() {
        Err(error) if !caller.is_root && matches!(error.errno(), Some(Errno::ACCESS | Errno::PERM)) => {}
        done => return done,
    }
    let own = unprivileged_maps(caller, (caller.uid, caller.gid), false);
    let Some((uids, gids)) = subordinate_ranges(caller) else { return in_namespace(&own, work)? };
    let all = IdMaps {
        uids: with_whole_range(caller.uid, uids),
        gids: with_whole_range(caller.gid, gids),
        written_by: MapWriter::Helpers,
    };
    in_namespace(&all, &mut work).or_else(|_| in_namespace(&own, &mut work))?
}

/// Also maps the subordinate id whose place `own` takes, which a sandbox with another user inside can use.
fn with_whole_range(own: u32, (start, count): (u32, u32)) -> Vec<IdRange> {
    let displaced =
        (own < count.min(RANGE)).then(|| IdRange { inside: RANGE, outside: start + own, count: 1 });
    around(own, Some(own), (start, count)).into_iter().chain(displaced).collect()
}

/// Runs `work` where the files of a user's sandbox have the owners that they had inside. Root runs it as it is.
pub fn as_user_inside(caller: &Caller, user: User, mut work: impl FnMut() -> Result<()>) -> Result<()> {
    if caller.is_root {
        return work();
    }
    let maps = |uses_range| unprivileged_maps(caller, (user.uid, user.gid), uses_range);
    in_namespace(&maps(true), &mut work).or_else(|_| in_namespace(&maps(false), &mut work))?
}

/// Runs `work` in a child that has these maps. The outer error means that it did not start.
pub fn in_namespace<T: Serialize + DeserializeOwned>(
    maps: &IdMaps,
    mut work: impl FnMut() -> Result<T>,
) -> Result<Result<T>> {
    let (reader, writer) = std::io::pipe().context(|| "cannot make a pipe")?;
    let child = maps.fork(|mapped| {
        u8::from(
            serde_json::to_writer(std::io::BufWriter::new(&writer), &mapped.and_then(|()| work())).is_err(),
        )
    })?;
    drop(writer);
    let answer = serde_json::from_reader::<_, Result<T, Error>>(std::io::BufReader::new(reader));
    let status = child.wait().context(|| "cannot wait for a helper process");
    Ok(status
        .and_then(|status| answer.unwrap_or_else(|_| fail!("a helper process ended with status {status}"))))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lookup(ranges: &[IdRange], ids: [u32; 4]) -> [Option<u32>; 4] {
        ids.map(|id| ranges.iter().find_map(|range| range.outside_of(id)))
    }

    #[test]
    fn the_own_id_is_always_mapped_and_the_others_keep_their_offsets() {
        let ids = [0, 1000, 65535, 70000];
        assert_eq!(
            lookup(&around(1000, Some(7), (500_000, RANGE)), ids),
            [Some(500_000), Some(7), Some(565_535), None]
        );
        assert_eq!(
            lookup(&around(70000, None, (500_000, RANGE)), ids),
            [Some(500_000), Some(501_000), None, Some(565_535)]
        );
    }

    #[test]
    fn the_owners_map_leaves_out_no_subordinate_id() {
        assert_eq!(
            lookup(&with_whole_range(1000, (500_000, RANGE)), [999, 1000, 1001, RANGE]),
            [500_999, 1000, 501_001, 501_000].map(Some)
        );
    }

    #[test]
    fn swapping_gives_the_owner_the_users_host_id() {
        let ranges = around(0, None, (500_000, RANGE));
        let ids = [0, 1, 1000, 70000];
        assert_eq!(
            lookup(&swapped(&ranges, 1000, 0), ids),
            [Some(501_000), Some(500_001), Some(500_000), None]
        );
        assert_eq!(
            lookup(&swapped(&ranges, 70000, 0), ids),
            [None, Some(500_001), Some(501_000), Some(500_000)]
        );
        assert_eq!(lookup(&swapped(&ranges, 1, 1), ids), lookup(&ranges, ids));
    }
}
