//! A sandbox's control groups: made before the clone, joined by the child, removed at the end.
//!
//! [`Cgroup`] finds a place for a few limits by itself. [`Groups`] goes where an OCI configuration says.

mod bus;
mod container;
mod delegated;
mod group;
mod layout;
mod limits;
mod placement;
mod record;
mod systemd;
mod usage;

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::Write;
use std::path::Path;

use aio_sys::{Context, Result};

pub use self::container::{Driver, Entrance, Groups, Hierarchy, Request, Resources};
pub use self::group::Group;
use self::layout::{Layout, Version, cannot_limit};
pub use self::limits::Limits;
use self::placement::Placement;
pub use self::record::sweep;
use self::record::{Intent, Record};
pub use self::usage::Usage;

/// Starts the name of every group and scope made here.
const PREFIX: &str = "aio-";

/// One group in each hierarchy that the limits need.
pub struct Cgroup {
    members: Vec<Member>,
    /// Taken by the removal, so that it runs once.
    record: Option<Record>,
}

struct Member {
    group: Group,
    version: Version,
    /// The kernel judges a write by the credentials and cgroup namespace of whoever opened the file,
    /// so this still works for a child that has lost the right to open it.
    entrance: File,
}

impl Cgroup {
    /// Makes the groups and sets every limit, or fails and leaves none.
    ///
    /// On cgroup v2 this may move the calling process to another group. `records` is a private folder
    /// for what [`sweep`] needs to know.
    pub fn create(limits: &Limits, records: &Path) -> Result<Self> {
        limits.validate()?;
        sweep(records);
        let name = format!("{PREFIX}{}-{:016x}", std::process::id(), RandomState::new().hash_one(()));
        let placements = placement::choose(&Layout::read()?, &limits.controllers(), &name, records)?;
        let intent = Intent {
            groups: placements.iter().map(|placement| placement.parent.child(&name)).collect(),
            annex: placements.iter().find_map(|placement| placement.annex_to_undo()),
            scope: None,
        };
        let mut cgroup = Self { members: Vec::new(), record: Some(Record::write(records, &name, intent)?) };
        for placement in &placements {
            let member = Member::create(placement, &name, limits);
            cgroup.members.push(member.context(|| cannot_limit(&placement.controllers))?);
        }
        Ok(cgroup)
    }

    /// Moves the calling process, which must have one thread, into the groups.
    ///
    /// This comes before a new cgroup namespace, whose root is the group that its creator is in.
    pub fn join(&self) -> Result<()> {
        self.members.iter().try_for_each(|Member { group, entrance, .. }| {
            (&*entrance).write_all(b"0").context(|| format!("cannot join the cgroup {group}"))
        })
    }

    pub fn usage(&self) -> Usage {
        let add = |usage: Usage, member: &Member| usage.or(Usage::read(&member.group, member.version));
        self.members.iter().fold(Usage::default(), add)
    }

    /// Kills any process that is left in the groups, and removes them.
    pub fn remove(mut self) -> Result<()> {
        self.record.take().map_or(Ok(()), Record::undo)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // After a failure the record stays, and the next sweep tries again.
        let _ = self.record.take().map(Record::undo);
    }
}

impl Member {
    fn create(placement: &Placement, name: &str, limits: &Limits) -> Result<Self> {
        placement.prepare()?;
        let (group, version) = (placement.parent.child(name), placement.version);
        group.create()?;
        limits.only(&placement.controllers).apply(&group, version)?;
        let entrance = group.open_to_write(match version {
            // A thread that moves itself is spared a machine-wide lock that can take milliseconds.
            Version::V1 => "tasks",
            Version::V2 => "cgroup.procs",
        })?;
        Ok(Self { group, version, entrance })
    }
}

/// Names this machine's arrangement, such as "cgroup v2 with systemd".
pub fn describe() -> String {
    Layout::read().map_or_else(|error| error.to_string(), |layout| layout.describe().into())
}
