//! What the kernel counted for a group.

use super::group::Group;
use super::layout::Version;

/// A figure is `None` where it cannot be measured.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Usage {
    /// Includes the page cache. On cgroup v2 it takes Linux 5.19.
    pub peak_memory_bytes: Option<u64>,
    pub oom_kills: Option<u64>,
    /// How often a limit refused a new process or thread.
    pub tasks_refused: Option<u64>,
}

impl Usage {
    /// libcgroups' statistics have no count of kills or refusals, and give a missing peak as 0.
    pub(super) fn read(group: &Group, version: Version) -> Self {
        let (peak_file, kills_file) = match version {
            Version::V1 => ("memory.max_usage_in_bytes", "memory.oom_control"),
            Version::V2 => ("memory.peak", "memory.events"),
        };
        Self {
            peak_memory_bytes: group.number(peak_file),
            oom_kills: group.keyed_number(kills_file, "oom_kill"),
            tasks_refused: group.keyed_number("pids.events", "max"),
        }
    }

    pub(super) fn or(self, other: Self) -> Self {
        Self {
            peak_memory_bytes: self.peak_memory_bytes.or(other.peak_memory_bytes),
            oom_kills: self.oom_kills.or(other.oom_kills),
            tasks_refused: self.tasks_refused.or(other.tasks_refused),
        }
    }
}
