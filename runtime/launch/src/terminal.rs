//! The sandbox's own pseudo-terminal.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use aio_sys::{Context, Result, Root, fail};
use rustix::fs::{self, Mode, OFlags, ResolveFlags};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, unlockpt};
use rustix::termios::{OptionalActions, Termios, Winsize, tcsetattr, tcsetwinsize};

use crate::command::set_stream;

pub struct Terminal {
    /// Which of the three standard streams it becomes.
    pub streams: [bool; 3],
    pub modes: Option<Termios>,
    pub size: Option<Winsize>,
}

pub struct Pair {
    pub master: OwnedFd,
    pub slave: OwnedFd,
}

impl Terminal {
    /// Makes a terminal in the `devpts` of `root`, which may have put anything at that path.
    pub(crate) fn open(&self, root: &Root) -> Result<Pair> {
        let cannot = || "cannot make a terminal in /dev/pts";
        let folder = root.resolve(Path::new("/dev/pts"), OFlags::PATH | OFlags::DIRECTORY).context(cannot)?;
        if fs::fstatfs(&folder).context(cannot)?.f_type != libc::DEVPTS_SUPER_MAGIC {
            fail!("{}: no devpts is mounted there", cannot());
        }
        let open_pair = || -> rustix::io::Result<_> {
            let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
            let master = fs::openat2(&folder, "ptmx", flags, Mode::empty(), ResolveFlags::NO_XDEV)?;
            unlockpt(&master)?;
            let slave =
                ioctl_tiocgptpeer(&master, OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
            self.adjust(slave.as_fd())?;
            Ok(Pair { master, slave })
        };
        open_pair().context(cannot)
    }

    /// Sets the modes and the size, through either end.
    pub(crate) fn adjust(&self, end: BorrowedFd<'_>) -> rustix::io::Result<()> {
        self.modes.as_ref().map_or(Ok(()), |modes| tcsetattr(end, OptionalActions::Now, modes))?;
        self.size.map_or(Ok(()), |size| tcsetwinsize(end, size))
    }

    /// Makes it this session's.
    pub(crate) fn attach(&self, Pair { slave, .. }: &Pair) -> Result<()> {
        rustix::process::ioctl_tiocsctty(slave).context(|| "cannot take the terminal")?;
        (0..3).filter(|number| self.streams[*number]).try_for_each(|number| set_stream(number, slave.as_fd()))
    }
}
