//! Loading a compiled seccomp filter, and answering the calls that it hands to a listener.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use rustix::io::{Errno, Result};

use crate::check;

/// Set in the number of a call of the x32 ABI, which shares x86-64's architecture value.
pub const X32_BIT: i32 = 0x4000_0000;

/// The native ABI's name in Docker's `arches` lists, and its `AUDIT_ARCH` value.
pub fn native_abi() -> Option<(&'static str, u32)> {
    Some(match std::env::consts::ARCH {
        "x86_64" => ("amd64", 0xc000_003e),
        "x86" => ("x86", 0x4000_0003),
        "aarch64" => ("arm64", 0xc000_00b7),
        "arm" => ("arm", 0x4000_0028),
        "riscv64" => ("riscv64", 0xc000_00f3),
        "loongarch64" => ("loong64", 0xc000_0102),
        "powerpc64" if cfg!(target_endian = "little") => ("ppc64le", 0xc000_0015),
        "s390x" => ("s390x", 0x8000_0016),
        _ => return None,
    })
}

/// Installs `program`, whole `sock_filter` instructions, on the calling thread.
pub fn install(program: &[u8], flags: u32) -> Result<()> {
    load(program, flags.into()).map(drop)
}

/// The same for a program that returns `SECCOMP_RET_USER_NOTIF`. A process tree can have one listener:
/// a second fails with `EBUSY`.
pub fn install_with_listener(program: &[u8], flags: u32) -> Result<Listener> {
    let flags = libc::c_ulong::from(flags) | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
    // From Linux 5.19, a signal cannot abandon a call that the listener is already working on.
    let fd = match load(program, flags | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV) {
        Err(Errno::INVAL) => load(program, flags),
        loaded => loaded,
    }?;
    // SAFETY: with NEW_LISTENER the call returns a new descriptor that nothing else owns.
    Ok(Listener(unsafe { OwnedFd::from_raw_fd(fd as RawFd) }))
}

fn load(program: &[u8], flags: libc::c_ulong) -> Result<i64> {
    let len = (program.len() / size_of::<libc::sock_filter>()).try_into().map_err(|_| Errno::INVAL)?;
    let header = libc::sock_fprog { len, filter: program.as_ptr().cast_mut().cast() };
    // SAFETY: `len` instructions lie within `program`. The kernel copies them bytewise, so their
    // alignment does not matter, and it never writes through the pointer.
    check(unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const header)
    })
}

pub struct Listener(OwnedFd);

/// A system call that waits for an [`Answer`].
pub struct Call {
    id: u64,
    /// The calling thread, in the listener's pid namespace.
    pub thread: u32,
    /// Whether `number` is one of the native ABI.
    pub is_native: bool,
    pub number: i32,
    pub arguments: [u64; 6],
}

pub enum Answer {
    /// Let the kernel make the call. Its memory arguments may have changed since they were read.
    Proceed,
    /// Return this in place of making the call.
    Return(Result<()>),
}

impl Listener {
    /// Asks the kernel to switch straight between a caller and the listener. Linux 6.6 and later can.
    pub fn prefer_direct_handover(&self) {
        // SAFETY: the request takes its flags by value, and touches no memory.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, 1_usize) };
    }

    /// Takes the next call. `ENOENT` means that its caller was interrupted meanwhile.
    pub fn receive(&self) -> Result<Call> {
        let data = libc::seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
        let mut call = libc::seccomp_notif { id: 0, pid: 0, flags: 0, data };
        // SAFETY: the request's number encodes the size of `seccomp_notif`, which is all that it writes.
        check(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call) })?;
        let is_native =
            native_abi().is_some_and(|(_, arch)| arch == call.data.arch) && call.data.nr < X32_BIT;
        Ok(Call { id: call.id, is_native, thread: call.pid, number: call.data.nr, arguments: call.data.args })
    }

    pub fn answer(&self, call: &Call, answer: Answer) -> Result<()> {
        let (error, flags) = match answer {
            Answer::Proceed => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Answer::Return(result) => (result.err().map_or(0, |errno| -errno.raw_os_error()), 0),
        };
        let response = libc::seccomp_notif_resp { id: call.id, val: 0, error, flags };
        // SAFETY: the request's number encodes the size of `seccomp_notif_resp`, which is all that it reads.
        check(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const response) })
            .map(drop)
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
