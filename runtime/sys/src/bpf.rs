//! Loading a device filter, and attaching it to a cgroup v2 group.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use rustix::io::{Errno, Result};

use crate::check;

const PROG_LOAD: libc::c_int = 5;
const PROG_ATTACH: libc::c_int = 8;
const PROG_DETACH: libc::c_int = 9;
const PROG_GET_FD_BY_ID: libc::c_int = 13;
const PROG_QUERY: libc::c_int = 16;
const PROG_TYPE_CGROUP_DEVICE: u32 = 15;
const ATTACH_CGROUP_DEVICE: u32 = 6;
/// The filters of a group and of those above it all run, and each can refuse.
const ALLOW_MULTI: u32 = 2;
/// The kernel's `BPF_CGROUP_MAX_PROGS`.
const MOST_ATTACHED: usize = 64;

/// The kernel's `struct bpf_insn`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
pub struct Instruction {
    code: u8,
    registers: u8,
    offset: i16,
    immediate: i32,
}

impl Instruction {
    pub const fn new(code: u8, destination: u8, source: u8, offset: i16, immediate: i32) -> Self {
        // The two are bit-fields, whose order follows the byte order.
        let registers = if cfg!(target_endian = "little") {
            source << 4 | destination
        } else {
            destination << 4 | source
        };
        Self { code, registers, offset, immediate }
    }
}

/// A program that the kernel asks before a process opens or makes a device.
pub struct DeviceFilter(OwnedFd);

impl DeviceFilter {
    pub fn load(program: &[Instruction]) -> Result<Self> {
        #[repr(C)]
        struct Load {
            kind: u32,
            length: u32,
            instructions: u64,
            license: u64,
        }
        let mut load = Load {
            kind: PROG_TYPE_CGROUP_DEVICE,
            length: program.len().try_into().map_err(|_| Errno::TOOBIG)?,
            instructions: program.as_ptr() as u64,
            license: c"Apache-2.0".as_ptr() as u64,
        };
        // SAFETY: the kernel only reads `length` instructions from `program`, and a static C string. It
        // returns a new descriptor that nothing else owns.
        rustix::io::retry_on_intr(|| unsafe {
            bpf(PROG_LOAD, &mut load).map(|fd| Self(OwnedFd::from_raw_fd(fd as RawFd)))
        })
    }

    /// The filters of `group` itself, without those that it inherits.
    pub fn attached_to(group: BorrowedFd<'_>) -> Result<Vec<Self>> {
        #[repr(C)]
        struct Query {
            group: RawFd,
            attach_type: u32,
            flags: [u32; 2],
            ids: u64,
            count: u32,
            /// Newer kernels write a revision here, whatever size they were given.
            rest: [u32; 9],
        }
        let mut ids = [0_u32; MOST_ATTACHED];
        let mut query = Query {
            group: group.as_raw_fd(),
            attach_type: ATTACH_CGROUP_DEVICE,
            flags: [0; 2],
            ids: ids.as_mut_ptr() as u64,
            count: MOST_ATTACHED as u32,
            rest: [0; 9],
        };
        // SAFETY: the kernel writes at most `count` ids to `ids`, and `Query` spans every field of the command.
        unsafe { bpf(PROG_QUERY, &mut query) }?;
        let open = |&id| {
            // SAFETY: the attributes hold no pointer, and the call returns a new descriptor that nothing else owns.
            unsafe {
                bpf(PROG_GET_FD_BY_ID, &mut [id, 0, 0]).map(|fd| Self(OwnedFd::from_raw_fd(fd as RawFd)))
            }
        };
        ids.iter().take(query.count as usize).map(open).collect()
    }

    /// The filter then lasts as long as the group does.
    pub fn attach(&self, group: BorrowedFd<'_>) -> Result<()> {
        self.link(PROG_ATTACH, group, ALLOW_MULTI)
    }

    pub fn detach(&self, group: BorrowedFd<'_>) -> Result<()> {
        self.link(PROG_DETACH, group, 0)
    }

    fn link(&self, command: libc::c_int, group: BorrowedFd<'_>, flags: u32) -> Result<()> {
        let mut link = [group.as_raw_fd() as u32, self.0.as_raw_fd() as u32, ATTACH_CGROUP_DEVICE, flags];
        // SAFETY: the attributes of these two commands hold no pointer, and the kernel writes nothing back.
        unsafe { bpf(command, &mut link) }.map(drop)
    }
}

/// # Safety
///
/// `attributes` must be the start of `union bpf_attr` for `command`, with no padding, and every address
/// in it must be valid for what the command does there.
unsafe fn bpf<T>(command: libc::c_int, attributes: &mut T) -> Result<i64> {
    // SAFETY: the kernel takes the fields beyond `size_of::<T>()` as zero. The rest is the caller's promise.
    check(unsafe { libc::syscall(libc::SYS_bpf, command, std::ptr::from_mut(attributes), size_of::<T>()) })
}
