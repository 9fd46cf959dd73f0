//! Settings of the calling thread that no safe wrapper offers.

use std::ffi::CStr;

use rustix::io::Result;
use serde::Serialize;

use crate::check;

/// The kernel's largest `NR_CPUS`.
pub const MOST_CPUS: usize = 8192;

/// The kernel's `struct sched_attr`.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[repr(C)]
pub struct Scheduling {
    #[serde(skip)]
    pub size: u32,
    pub policy: u32,
    pub flags: u64,
    pub nice: i32,
    pub priority: u32,
    pub runtime: u64,
    pub deadline: u64,
    pub period: u64,
    pub utilization: [u32; 2],
}

pub fn set_scheduling(scheduling: Scheduling) -> Result<()> {
    let mut scheduling = Scheduling { size: size_of::<Scheduling>() as u32, ..scheduling };
    // SAFETY: the kernel reads `size` bytes, which is the whole value, and may write to that field only.
    check(unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw mut scheduling, 0) }).map(drop)
}

/// `priority` holds the class in its top three bits.
pub fn set_io_priority(priority: u16) -> Result<()> {
    const PROCESS: libc::c_int = 1;
    // SAFETY: the call touches no memory.
    check(unsafe { libc::syscall(libc::SYS_ioprio_set, PROCESS, 0, libc::c_int::from(priority)) }).map(drop)
}

pub fn set_personality(domain: u32) -> Result<()> {
    // SAFETY: the call touches no memory, and changes the layout only of programs executed later.
    check(unsafe { libc::personality(domain.into()) }).map(drop)
}

pub fn set_memory_policy(mode: u32, nodes: &[usize]) -> Result<()> {
    const BITS: usize = libc::c_ulong::BITS as usize;
    let mut mask: Vec<libc::c_ulong> = vec![0; nodes.iter().max().map_or(1, |last| last / BITS + 1)];
    nodes.iter().for_each(|node| mask[node / BITS] |= 1 << (node % BITS));
    // SAFETY: the kernel reads one bit fewer than it is told, which is exactly `mask`.
    check(unsafe { libc::syscall(libc::SYS_set_mempolicy, mode, mask.as_ptr(), mask.len() * BITS + 1) })
        .map(drop)
}

/// Joins the session keyring called `name`, which is made if there is none, and lets its owner find it again.
pub fn join_session_keyring(name: &CStr) -> Result<()> {
    /// A new keyring's permissions, and "search" for the user.
    const PERMISSIONS: libc::c_ulong = 0x3f1b_0000;
    // SAFETY: the first call reads a C string, and the second touches no memory.
    unsafe {
        let keyring =
            check(libc::syscall(libc::SYS_keyctl, libc::KEYCTL_JOIN_SESSION_KEYRING, name.as_ptr()))?;
        check(libc::syscall(libc::SYS_keyctl, libc::KEYCTL_SETPERM, keyring as libc::c_long, PERMISSIONS))
            .map(drop)
    }
}

/// Reads a list of CPUs or nodes such as `0-3,7`, each below `end`. The error is the piece that is wrong.
pub fn number_list(list: &str, end: usize) -> std::result::Result<Vec<usize>, &str> {
    let mut is_listed = vec![false; end];
    for piece in list.split(',').filter(|piece| !piece.trim().is_empty()) {
        let (first, last) = piece.split_once('-').unwrap_or((piece, piece));
        let bounds = first.trim().parse::<usize>().ok().zip(last.trim().parse().ok());
        let ordered = bounds.filter(|(first, last)| first <= last);
        ordered.and_then(|(first, last)| is_listed.get_mut(first..=last)).ok_or(piece)?.fill(true);
    }
    Ok((0..end).filter(|number| is_listed[*number]).collect())
}
