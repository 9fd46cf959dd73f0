//! Answers the system calls that the command's filter hands to pid 1.
//!
//! Pid 1 has the workload's own root and rights, and acts only on descriptors that it has checked, so a
//! caller gains nothing by changing a path after it was read.

use std::os::fd::OwnedFd;
use std::time::Instant;

use aio_sys::Errno;
use aio_sys::seccomp::{Answer, Call, Listener};
use rustix::fs::{self, AtFlags, CWD, FileType, Mode, StatxFlags};

use super::operand::Operand;
use super::rename;
use crate::channel::Findings;
use crate::plan::{Plan, Source};

#[cfg(not(any(target_arch = "riscv64", target_arch = "loongarch64")))]
use libc::SYS_renameat as RENAME_AT;
/// The calls without a folder argument, which newer architectures lack.
#[cfg(not(any(target_arch = "aarch64", target_arch = "riscv64", target_arch = "loongarch64")))]
use libc::{SYS_chmod as CHMOD, SYS_rename as RENAME};
#[cfg(any(target_arch = "aarch64", target_arch = "riscv64", target_arch = "loongarch64"))]
const CHMOD: libc::c_long = -1;
#[cfg(any(target_arch = "aarch64", target_arch = "riscv64", target_arch = "loongarch64"))]
const RENAME: libc::c_long = -2;
#[cfg(any(target_arch = "riscv64", target_arch = "loongarch64"))]
const RENAME_AT: libc::c_long = -3;

#[derive(Clone)]
pub struct Server {
    /// The mounts whose files never reach the host as they are.
    private_mounts: Vec<u64>,
}

impl Server {
    /// Call before the workload runs, while the plan's paths still lead to its mounts.
    pub fn new(plan: &Plan) -> Self {
        let ids = |wanted: fn(&Source) -> bool| {
            let targets = plan.mounts().filter(move |mount| wanted(&mount.source) && !mount.read_only);
            targets.filter_map(|mount| {
                Some(fs::statx(CWD, &mount.target, AtFlags::empty(), StatxFlags::MNT_ID).ok()?.stx_mnt_id)
            })
        };
        let shares: Vec<_> = ids(|source| matches!(source, Source::Bind(_))).collect();
        if shares.is_empty() {
            return Self { private_mounts: Vec::new() };
        }
        let own = ids(|source| matches!(source, Source::Tmpfs { .. } | Source::Overlay(_)));
        Self { private_mounts: own.filter(|id| !shares.contains(id)).collect() }
    }

    /// Serves one waiting call. Its thread may be killed at any moment, which is no failure of the sandbox.
    pub fn serve(&self, listener: &Listener, deadline: Option<Instant>, findings: &mut Findings) {
        let Ok(call) = listener.receive() else { return };
        let answer = call.is_native.then(|| self.answer(&call, deadline)).flatten();
        let number = call.number as u32;
        if answer.is_none() && call.is_native && !findings.refused_calls.contains(&number) {
            findings.refused_calls.push(number);
        }
        let _ = listener.answer(&call, answer.unwrap_or(Answer::Return(Err(Errno::PERM))));
    }

    /// `None` refuses the call.
    fn answer(&self, call: &Call, deadline: Option<Instant>) -> Option<Answer> {
        let [a, b, c, d, flags, _] = call.arguments;
        let here = libc::AT_FDCWD as u64;
        let path = |folder, address| Operand::path(call.thread, folder, address);
        let rename = |from: (u64, u64), to: (u64, u64), both: bool| {
            for (one, other) in [(from, to), (to, from)].into_iter().take(if both { 2 } else { 1 }) {
                if let Some(folder) = path(one.0, one.1).filter(Operand::is_folder) {
                    path(other.0, other.1).inspect(|other| rename::make_movable(&folder, other, deadline));
                }
            }
            Some(Answer::Proceed)
        };
        match libc::c_long::from(call.number) {
            RENAME => rename((here, a), (here, b), false),
            RENAME_AT => rename((a, b), (c, d), false),
            libc::SYS_renameat2 if flags as u32 & libc::RENAME_WHITEOUT == 0 => {
                rename((a, b), (c, d), flags as u32 & libc::RENAME_EXCHANGE != 0)
            }
            CHMOD => self.change_mode(path(here, a)?.open(), b),
            libc::SYS_fchmodat => self.change_mode(path(a, b)?.open(), c),
            libc::SYS_fchmod => self.change_mode(Operand::descriptor(call.thread, a), b),
            _ => None,
        }
    }

    /// A filter sees the setuid and setgid bits, and not the file. They are harmless on the sandbox's own
    /// filesystems, and setgid on a folder only hands down its group.
    fn change_mode(&self, file: rustix::io::Result<OwnedFd>, mode: u64) -> Option<Answer> {
        let file = match file {
            Ok(file) => file,
            Err(errno) => return Some(Answer::Return(Err(errno))),
        };
        let (found, mode) = (
            fs::statx(&file, "", AtFlags::EMPTY_PATH, StatxFlags::TYPE | StatxFlags::MNT_ID).ok()?,
            Mode::from_raw_mode(mode as u32),
        );
        let hands_down_group =
            FileType::from_raw_mode(found.stx_mode.into()).is_dir() && !mode.contains(Mode::SUID);
        let is_harmless = hands_down_group || self.private_mounts.contains(&found.stx_mnt_id);
        is_harmless.then(|| {
            Answer::Return(fs::chmod(
                format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&file)),
                mode,
            ))
        })
    }
}
