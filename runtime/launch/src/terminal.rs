//! The sandbox's own pseudo-terminal.

use std::os::fd::{AsFd, OwnedFd};

use aio_sys::{Context, Result};
use rustix::fs::{Mode, OFlags, open};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, unlockpt};
use rustix::termios::{OptionalActions, Termios, Winsize, tcsetattr, tcsetwinsize};

use crate::command::set_stream;

pub struct Terminal {
    /// Which of the three standard streams it becomes.
    pub streams: [bool; 3],
    pub modes: Termios,
    pub size: Winsize,
}

impl Terminal {
    /// Makes a terminal in the sandbox's `devpts`, as this session's. Returns its master and its slave.
    pub(crate) fn open(&self) -> Result<(OwnedFd, OwnedFd)> {
        let open_pair = || {
            let master =
                open("/dev/pts/ptmx", OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())?;
            unlockpt(&master)?;
            let slave =
                ioctl_tiocgptpeer(&master, OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
            tcsetattr(&slave, OptionalActions::Now, &self.modes)?;
            tcsetwinsize(&slave, self.size)?;
            rustix::process::ioctl_tiocsctty(&slave).map(|()| (master, slave))
        };
        let (master, slave) = open_pair().context(|| "cannot make a terminal")?;
        for number in (0..3).filter(|number| self.streams[*number]) {
            set_stream(number, slave.as_fd())?;
        }
        Ok((master, slave))
    }
}
