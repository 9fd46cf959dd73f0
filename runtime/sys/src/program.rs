//! The running program's own file, and where that is mapped.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};

#[cfg(target_pointer_width = "32")]
use libc::{Elf32_Ehdr as FileHeader, Elf32_Phdr as Header};
#[cfg(target_pointer_width = "64")]
use libc::{Elf64_Ehdr as FileHeader, Elf64_Phdr as Header};
use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_POPULATE, MAP_PRIVATE, PROT_EXEC, PROT_READ, PROT_WRITE, c_void};

use crate::check;
use crate::stat::Stat;

pub(crate) struct Segment {
    /// Of the part that comes from the file.
    pub addresses: Range<usize>,
    pub is_writable: bool,
    header: &'static Header,
}

/// The program's segments of one `PT_` kind.
pub(crate) fn segments(kind: u32) -> impl Iterator<Item = Segment> {
    unsafe extern "C" {
        static __ehdr_start: u8;
    }
    let start = &raw const __ehdr_start;
    // SAFETY: the linker puts this symbol on the program's ELF header, which is mapped for the process's
    // life along with the program headers that it locates.
    let headers: &'static [Header] = unsafe {
        let file = &*start.cast::<FileHeader>();
        std::slice::from_raw_parts(start.add(file.e_phoff as usize).cast(), file.e_phnum.into())
    };
    let first = headers.iter().find(|header| header.p_type == libc::PT_LOAD);
    let base = start as usize - first.map_or(0, |header| header.p_vaddr as usize);
    headers.iter().filter(move |header| header.p_type == kind).map(move |header| {
        let from = base + header.p_vaddr as usize;
        let is_writable = header.p_flags & libc::PF_W != 0;
        Segment { addresses: from..from + header.p_filesz as usize, is_writable, header }
    })
}

/// Whether the program's file is root's alone to change, and this process is not root.
pub fn is_out_of_reach() -> bool {
    const OWN: &str = "/proc/self/exe";
    !rustix::process::geteuid().is_root()
        && rustix::fs::stat(OWN).is_ok_and(|found| found.st_uid == 0 && found.st_mode & 0o022 == 0)
        && rustix::fs::access(OWN, rustix::fs::Access::WRITE_OK).is_err()
}

/// Makes `/proc/self/exe` and every mapping of the program lead to `view`, as executing it would, but
/// sooner. It takes `CAP_SYS_ADMIN`, and a kernel that is built for checkpoints.
///
/// After an error the program runs on as before.
pub fn switch_to(view: BorrowedFd<'_>) -> io::Result<()> {
    let file = File::open(format!("/proc/self/fd/{}", view.as_raw_fd()))?;
    let identity = |found: rustix::fs::Stat| (found.st_dev, found.st_ino);
    let stat = Stat::of("self")?;
    let threads = stat.field(20)?;
    if threads != 1 || identity(rustix::fs::fstat(&file)?) != identity(rustix::fs::stat("/proc/self/exe")?) {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    // SAFETY: `file` is the program's, and this is the only thread.
    unsafe { remap(&file) }?;

    /// The kernel's `prctl_mm_map`.
    #[repr(C)]
    struct Layout {
        addresses: [u64; 11],
        auxiliary_vector: usize,
        auxiliary_bytes: u32,
        program: i32,
    }
    let mut addresses = [0; 11];
    for (address, number) in addresses.iter_mut().zip([26, 27, 45, 46, 47, 47, 28, 48, 49, 50, 51]) {
        *address = stat.field(number)?;
    }
    // SAFETY: every address is the one that the kernel has already: the heap's end is read last, and nothing is
    // allocated after that. The call only reads `layout`.
    check(unsafe {
        addresses[5] = libc::sbrk(0) as u64;
        let layout = Layout { addresses, auxiliary_vector: 0, auxiliary_bytes: 0, program: file.as_raw_fd() };
        libc::prctl(
            libc::PR_SET_MM,
            libc::PR_SET_MM_MAP as usize,
            &raw const layout,
            size_of::<Layout>(),
            0_usize,
        )
    })?;
    Ok(())
}

/// The kernel changes a process's program only once nothing maps the old path.
///
/// # Safety
///
/// `file` must be the running program's, and the process must have one thread.
unsafe fn remap(file: &File) -> io::Result<()> {
    let page = rustix::param::page_size();
    let mapped = |at: *mut c_void| check(at as isize as i64).map(|_| at);
    for Segment { addresses, is_writable, header } in segments(libc::PT_LOAD) {
        let from = addresses.start / page * page;
        let (at, length) = (from as *mut c_void, addresses.end.next_multiple_of(page) - from);
        if is_writable {
            // SAFETY: the pages are replaced in one call by a copy of themselves. Between the copying and that
            // call, this thread writes only to its stack, and the program has no signal handler that writes.
            unsafe {
                let flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE;
                let copy =
                    mapped(libc::mmap(std::ptr::null_mut(), length, PROT_READ | PROT_WRITE, flags, -1, 0))?;
                copy.copy_from_nonoverlapping(at, length);
                mapped(libc::mremap(copy, length, length, libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED, at))?;
            }
        } else {
            let access = if header.p_flags & libc::PF_X == 0 { PROT_READ } else { PROT_READ | PROT_EXEC };
            let offset = (header.p_offset as usize / page * page) as libc::off_t;
            // SAFETY: the pages are replaced in one call by the same pages of the same file.
            mapped(unsafe {
                libc::mmap(at, length, access, MAP_PRIVATE | MAP_FIXED, file.as_raw_fd(), offset)
            })?;
        }
    }
    for Segment { addresses, header, .. } in segments(libc::PT_GNU_RELRO) {
        let [from, to] = [0, header.p_memsz as usize].map(|offset| (addresses.start + offset) / page * page);
        // SAFETY: these pages were read-only before they were copied.
        check(unsafe { libc::mprotect(from as *mut c_void, to - from, PROT_READ) })?;
    }
    Ok(())
}
