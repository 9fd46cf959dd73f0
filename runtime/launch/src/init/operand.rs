//! A path that a waiting system call names, as its thread means it.

use std::ffi::OsString;
use std::io::IoSliceMut;
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use aio_sys::Root;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

const PATH_MAX: usize = libc::PATH_MAX as usize;
const LOCATE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

pub struct Operand {
    thread: u32,
    /// The link in `/proc` to the folder that `path` starts from.
    start: String,
    /// The thread's descriptor for that folder, if the call names one.
    fd: Option<RawFd>,
    pub path: PathBuf,
}

impl Operand {
    /// Reads the string at `address`. `None` if the thread's memory cannot be read.
    pub fn path(thread: u32, folder: u64, address: u64) -> Option<Self> {
        // A read stops at the first piece that is not mapped, so the pieces end where pages do.
        let (base, mut bytes) = (address as usize, vec![0; PATH_MAX]);
        let first = PATH_MAX - base % PATH_MAX;
        let pieces = [
            RemoteIoVec { base, len: first },
            RemoteIoVec { base: base.wrapping_add(first), len: PATH_MAX - first },
        ];
        let length = process_vm_readv(
            nix::unistd::Pid::from_raw(thread as i32),
            &mut [IoSliceMut::new(&mut bytes)],
            &pieces,
        )
        .ok()?;
        bytes.truncate(bytes[..length].iter().position(|byte| *byte == 0).filter(|end| *end > 0)?);
        let path = PathBuf::from(OsString::from_vec(bytes));
        let (start, fd) = match folder as i32 {
            _ if path.is_absolute() => (format!("/proc/{thread}/root"), None),
            libc::AT_FDCWD => (format!("/proc/{thread}/cwd"), None),
            fd => (format!("/proc/{thread}/fd/{fd}"), Some(fd)),
        };
        Some(Self { thread, start, fd, path })
    }

    /// Locates the file that the thread has open as `fd`.
    pub fn descriptor(thread: u32, fd: u64) -> Result<OwnedFd> {
        fs::open(format!("/proc/{thread}/fd/{}", fd as i32), LOCATE, Mode::empty()).map_err(|_| Errno::BADF)
    }

    /// A quick look, which spares a file's rename the rest.
    pub fn is_folder(&self) -> bool {
        let rest = self.path.strip_prefix("/").unwrap_or(&self.path);
        let found = match fs::lstat(Path::new(&self.start).join(rest)) {
            Err(Errno::NOENT) if self.fd.is_some() => {
                self.open_start().and_then(|start| fs::statat(start, rest, AtFlags::SYMLINK_NOFOLLOW))
            }
            found => found,
        };
        match found {
            Ok(stat) => FileType::from_raw_mode(stat.st_mode).is_dir(),
            Err(errno) => errno == Errno::NAMETOOLONG,
        }
    }

    /// Locates the file, following a final link.
    pub fn open(&self) -> Result<OwnedFd> {
        // The C library changes a mode without following links in this way.
        let own_fd = self.path.to_str().and_then(|path| path.strip_prefix("/proc/self/fd/")?.parse().ok());
        own_fd.map_or_else(|| self.locate(&self.path), |fd| Self::descriptor(self.thread, fd))
    }

    pub fn open_parent(&self) -> Result<OwnedFd> {
        self.locate(
            self.path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new(".")),
        )
    }

    /// The sandbox of a WASI module has no `/proc`.
    fn open_start(&self) -> Result<OwnedFd> {
        fs::open(&self.start, LOCATE, Mode::empty()).or_else(|errno| {
            let (pid, fd) = Pid::from_raw(self.thread as i32).zip(self.fd).ok_or(errno)?;
            pidfd_getfd(pidfd_open(pid, PidfdFlags::empty())?, fd, PidfdGetfdFlags::empty())
        })
    }

    /// It follows no link of `/proc`, where `self` would be pid 1.
    fn locate(&self, path: &Path) -> Result<OwnedFd> {
        let start = self.open_start()?;
        if path.is_absolute() {
            return Root::from(start).resolve(path, LOCATE);
        }
        fs::openat2(start, path, LOCATE, Mode::empty(), ResolveFlags::NO_MAGICLINKS)
    }
}
