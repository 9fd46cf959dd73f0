//! The writes for `linux.resources.memory`.

use aio_sys::Result;
use oci_spec::runtime::LinuxMemory;

use super::{Plan, nonzero};
use crate::cgroup::layout::Version;

pub const SOFT_LIMIT_V1: &str = "memory.soft_limit_in_bytes";
const UNLIMITED: i64 = -1;
const MOST_SWAPPINESS: u64 = 100;

impl Plan<'_> {
    pub(super) fn memory(&mut self, memory: &LinuxMemory) -> Result<()> {
        let limit = bytes("memory.limit", memory.limit())?;
        // Lifting the limit lifts the one with swap too, unless that is given.
        let swap = bytes("memory.swap", memory.swap())?.or(limit.filter(|&limit| limit == UNLIMITED));
        if let (Some(limit @ 0..), Some(swap @ 0..)) = (limit, swap)
            && swap < limit
        {
            refuse!(
                "memory.swap",
                ": it counts memory and swap together, so it cannot be below the limit of {limit}"
            );
        }
        if let (Some(true), Some(limit @ 0..)) = (memory.check_before_update(), limit)
            && let Some(used) =
                self.current_number(self.by_version("memory.usage_in_bytes", "memory.current"))
            && used > limit
        {
            refuse!("memory.limit", " to {limit}: the container already uses {used} bytes");
        }
        match self.version {
            Version::V1 => self.limits_v1(limit, swap),
            Version::V2 => self.limits_v2(limit, swap)?,
        }
        let reservation = bytes("memory.reservation", memory.reservation())?;
        self.set_bytes("memory.reservation", self.by_version(SOFT_LIMIT_V1, "memory.low"), reservation);
        self.v1_features(memory)
    }

    /// The limit with swap may at no moment be below the one without.
    fn limits_v1(&mut self, limit: Option<i64>, swap: Option<i64>) {
        let mut writes = [
            ("memory.limit", "memory.limit_in_bytes", limit),
            ("memory.swap", "memory.memsw.limit_in_bytes", swap),
        ];
        let grows = |swap| self.current_number("memory.limit_in_bytes").is_some_and(|now| now < swap);
        if swap.is_some_and(|swap| swap == UNLIMITED || grows(swap)) {
            writes.reverse();
        }
        writes.into_iter().for_each(|(field, file, value)| self.set_bytes(field, file, value));
    }

    /// Cgroup v2 limits swap on its own.
    fn limits_v2(&mut self, limit: Option<i64>, swap: Option<i64>) -> Result<()> {
        let swap_alone = match (swap, limit.or_else(|| self.current_number("memory.max"))) {
            (None | Some(UNLIMITED), _) | (_, Some(UNLIMITED)) => swap,
            (Some(swap), Some(limit)) if swap >= limit => Some(swap - limit),
            _ => refuse!(
                "memory.swap",
                ": it counts memory and swap together, so it needs a memory limit that is no higher"
            ),
        };
        match swap_alone {
            Some(0) if rustix::system::sysinfo().totalswap == 0 => {
                self.set_default("memory.swap", "memory.swap.max", 0)
            }
            _ => self.set_bytes("memory.swap", "memory.swap.max", swap_alone),
        }
        self.set_bytes("memory.limit", "memory.max", limit);
        Ok(())
    }

    fn v1_features(&mut self, memory: &LinuxMemory) -> Result<()> {
        let (warn, is_v1) = (self.warn, self.version == Version::V1);
        let skip = |field, why| warn(&format!("linux.resources.memory.{field} is not applied: {why}"));
        #[allow(deprecated, reason = "a configuration may still set it")]
        if memory.kernel().is_some_and(|bytes| bytes > 0) {
            skip("kernel", "Linux counts kernel memory in the ordinary limit");
        }
        match bytes("memory.kernelTCP", memory.kernel_tcp())? {
            tcp if is_v1 => self.set_bytes("memory.kernelTCP", "memory.kmem.tcp.limit_in_bytes", tcp),
            Some(0..) => skip("kernelTCP", "cgroup v2 counts socket buffers in the ordinary limit"),
            _ => {}
        }
        match memory.swappiness() {
            // Docker's -1, for "inherit".
            None | Some(u64::MAX) => {}
            Some(0) if !is_v1 => {
                skip("swappiness", "cgroup v2 has none; set swap to the limit to prevent swapping")
            }
            Some(value @ ..=MOST_SWAPPINESS) => {
                self.set_v1_only("memory.swappiness", "memory.swappiness", value)?
            }
            Some(value) => {
                refuse!("memory.swappiness", " to {value}: it goes from 0 to {MOST_SWAPPINESS}")
            }
        }
        if memory.disable_oom_killer() == Some(true) {
            self.set_v1_only("memory.disableOOMKiller", "memory.oom_control", 1)?;
        }
        if memory.use_hierarchy() == Some(false) {
            skip("useHierarchy", "Linux always counts a group's children with it");
        }
        Ok(())
    }

    fn set_bytes(&mut self, field: &'static str, file: &str, bytes: Option<i64>) {
        match bytes {
            Some(UNLIMITED) => self.set_default(field, file, self.by_version("-1", "max")),
            Some(bytes) => self.set(field, file, bytes),
            None => {}
        }
    }
}

fn bytes(field: &str, given: Option<i64>) -> Result<Option<i64>> {
    match given {
        Some(bytes @ ..UNLIMITED) => {
            refuse!(field, " to {bytes}: give a number of bytes, or -1 for no limit")
        }
        _ => Ok(nonzero(given)),
    }
}
