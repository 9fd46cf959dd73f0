//! Giving resources back without waiting for them.

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::event::{PollFd, Timespec, poll};
use rustix::net::{
    AddressFamily, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketFlags, SocketType, sendmsg,
    socketpair,
};

use crate::program::Segment;

pub const MAX_HELD: usize = 31;

/// Closes `fds`, up to [`MAX_HELD`] of them, and leaves what that entails to a kernel thread.
///
/// The last close of a deleted file frees its blocks, which on some filesystems waits for the disk behind
/// every other writer, and the last hold on a mount takes its filesystem apart.
/// Queued on a socket that is itself in that queue, the descriptors are garbage, which
/// the kernel collects on its own from Linux 6.9. If that cannot be arranged, they are simply closed.
pub fn close_in_background(fds: Vec<OwnedFd>) {
    if fds.is_empty() {
        return;
    }
    let Ok((sender, queue)) = socketpair(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::CLOEXEC, None)
    else {
        return;
    };
    let queued: Vec<_> = fds.iter().chain([&queue]).map(AsFd::as_fd).collect();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_HELD + 1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&queued));
    let _ = sendmsg(&sender, &[IoSlice::new(&[0])], &mut control, SendFlags::DONTWAIT);
    // Closing the sender starts the collection, so it goes last.
    drop((fds, queue, sender));
}

/// Gives the heap's free pages back to the kernel.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call touches only free blocks, under the allocator's own locks.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// How long a wait lasts before it counts as idle.
const IDLE_AFTER: Duration = Duration::from_millis(20);

/// Like `poll`, but an idle wait goes on without the program's code and constants mapped. Those pages stay
/// in the page cache, and return when the wait ends.
pub fn poll_idly(fds: &mut [PollFd<'_>], at_most: Option<Duration>) -> rustix::io::Result<usize> {
    let timespec = |time: Duration| Timespec::try_from(time).ok();
    let is_long = at_most.is_none_or(|time| time > 10 * IDLE_AFTER);
    match poll(fds, if is_long { Some(IDLE_AFTER) } else { at_most }.and_then(timespec).as_ref()) {
        Ok(0) if is_long => {
            unmap_and_poll(&read_only_pages(), fds, at_most.and_then(|time| timespec(time - IDLE_AFTER)))
        }
        polled => polled,
    }
}

/// One fault maps a whole folio, up to megabytes, so nothing may run between the two steps but this function,
/// whose own pages are spared.
#[inline(never)]
fn unmap_and_poll(
    ranges: &[(usize, usize)],
    fds: &mut [PollFd<'_>],
    mut timeout: Option<Timespec>,
) -> rustix::io::Result<usize> {
    let page = rustix::param::page_size();
    let own = [unmap_and_poll as *const () as usize, libc::syscall as *const () as usize]
        .map(|code| code / page * page);
    let spared = [own[0].min(own[1]), own[0].max(own[1]), usize::MAX - 2 * page];
    let mut pieces = [(0, 0); 16];
    let starts = [0, spared[0] + 2 * page, spared[1] + 2 * page];
    let cuts = ranges.iter().flat_map(|(from, to)| {
        starts.iter().zip(spared).map(move |(start, end)| (*from.max(start), end.min(*to)))
    });
    pieces.iter_mut().zip(cuts.filter(|(from, to)| from < to)).for_each(|(piece, cut)| *piece = cut);
    let (timeout, count, fds) =
        (timeout.as_mut().map_or(std::ptr::null_mut(), std::ptr::from_mut), fds.len(), fds.as_mut_ptr());
    // SAFETY: each piece is whole pages of a read-only mapping of the program's file, which read the same
    // when they are faulted in again. `PollFd` is a `pollfd`, `Timespec` is the kernel's 64-bit `timespec`,
    // and both are exclusively borrowed for the call, which writes to them.
    let polled = unsafe {
        let mut at = 0;
        while at < pieces.len() && pieces[at].1 != 0 {
            libc::syscall(libc::SYS_madvise, pieces[at].0, pieces[at].1 - pieces[at].0, libc::MADV_DONTNEED);
            at += 1;
        }
        libc::syscall(PPOLL, fds, count, timeout, 0_usize, 0_usize)
    };
    crate::check(polled).map(|ready| ready as usize)
}

/// The number of the `ppoll` that takes 64-bit times.
const PPOLL: libc::c_long = if cfg!(target_pointer_width = "64") { libc::SYS_ppoll } else { 414 };

/// The address ranges of the program's read-only segments.
fn read_only_pages() -> Vec<(usize, usize)> {
    let page = rustix::param::page_size();
    let read_only = crate::program::segments(libc::PT_LOAD).filter(|segment| !segment.is_writable);
    read_only
        .map(|Segment { addresses, .. }| {
            (addresses.start.next_multiple_of(page), addresses.end / page * page)
        })
        .collect()
}
