//! A component's memory, added up from the host, since the defaults have no cgroup.

use aio_sys::descendants;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

pub struct Usage {
    pub total: u64,
    largest: Option<Pid>,
}

fn processes(keepers: &[Pid]) -> impl Iterator<Item = Pid> {
    keepers.iter().flat_map(|keeper| descendants::of(*keeper))
}

/// Without the pages of files, which its processes share and the kernel can take back.
fn bytes_of(pid: Pid) -> u64 {
    let status = std::fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
    let kibibytes = |line: &str| {
        let value = ["RssAnon:", "RssShmem:", "VmSwap:"].iter().find_map(|name| line.strip_prefix(name))?;
        value.split_whitespace().next()?.parse::<u64>().ok()
    };
    String::from_utf8_lossy(&status).lines().filter_map(kibibytes).sum::<u64>() << 10
}

pub fn measure(keepers: &[Pid]) -> Usage {
    let sizes = Vec::from_iter(processes(keepers).map(|pid| (bytes_of(pid), pid)));
    let largest = sizes.iter().max_by_key(|(bytes, _)| *bytes).map(|(_, pid)| *pid);
    Usage { total: sizes.iter().map(|(bytes, _)| bytes).sum(), largest }
}

impl Usage {
    pub fn kill_largest(&self, keepers: &[Pid]) {
        let Some(pid) = self.largest else { return };
        // The number may be another process's by now, but the handle stays this one's.
        if let Ok(handle) = pidfd_open(pid, PidfdFlags::empty())
            && processes(keepers).any(|known| known == pid)
        {
            let _ = pidfd_send_signal(handle, Signal::KILL);
        }
    }
}
