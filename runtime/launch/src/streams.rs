//! The standard streams that are not a terminal.
//!
//! Pipes, sockets and devices go to the sandbox as they are. A file or a named FIFO does not: through `/proc/self/fd` the
//! sandbox could open it anew, to write to an input or read an output, or change its mode. It gets a pipe.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use aio_sys::{Cause, Context, Errno, Error, Result, fail};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{self, FileType, Mode, OFlags, SeekFrom};
use rustix::io::{ioctl_fionread, read, write};
use rustix::pipe::{PIPE_BUF, PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, tee};
use rustix::stdio;

const NAMES: [&str; 3] = ["standard input", "standard output", "standard error"];
const PIPE_FILESYSTEM: fs::FsWord = 0x5049_5045;
const CHUNK: usize = 64 << 10;

#[derive(Default)]
pub struct Streams {
    /// Which of the three are terminals.
    pub terminals: [bool; 3],
    /// The sandbox's ends, until it has started.
    replacements: [Option<OwnedFd>; 3],
    /// Which of the three are pipes that the sandbox has as they are.
    pipes: [bool; 3],
    input: Option<Input>,
    outputs: Vec<Output>,
    failure: Option<Error>,
}

/// The command is lent a piece of the input at a time, and only what it has read is taken from the source.
struct Input {
    /// `None` once the source has ended.
    pipe: Option<OwnedFd>,
    /// Tells how much the sandbox has left unread.
    reader: OwnedFd,
    /// For a FIFO, which cannot seek: how much of it has been copied to the pipe and not yet taken.
    lent: Option<usize>,
}

struct Output {
    pipe: OwnedFd,
    file: File,
    name: &'static str,
    is_fifo: bool,
    /// The FIFO's reader has fallen behind.
    is_stalled: bool,
}

impl Streams {
    /// This process's own streams. `as_other_user` says that the sandbox has another uid on the host.
    pub fn inherit(as_other_user: bool) -> Result<Self> {
        Self::pass_on(as_other_user, false)
    }

    /// The same for a command whose children may outlive it. They must not keep the caller's reader waiting, so
    /// no pipe or socket for output goes to them.
    pub fn lend(as_other_user: bool) -> Result<Self> {
        Self::pass_on(as_other_user, true)
    }

    fn pass_on(as_other_user: bool, relays_output: bool) -> Result<Self> {
        let mut streams = Self::default();
        let mut output_file = None;
        for (number, fd) in [stdio::stdin(), stdio::stdout(), stdio::stderr()].into_iter().enumerate() {
            let cannot = || format!("cannot pass on {}", NAMES[number]);
            let stat = fs::fstat(fd).context(cannot)?;
            let is_relayed = relays_output && number > 0;
            let kind = FileType::from_raw_mode(stat.st_mode);
            match if is_relayed && kind.is_socket() { FileType::Fifo } else { kind } {
                FileType::CharacterDevice => streams.terminals[number] = rustix::termios::isatty(fd),
                FileType::Directory => {
                    fail!("{} is a folder, which would lead out of the sandbox", NAMES[number])
                }
                FileType::Fifo if !is_relayed && is_pipe(fd) => {
                    streams.pipes[number] = true;
                    // Another user's pipe still works through its descriptor.
                    let _ = as_other_user.then(|| let_anyone_reopen(fd));
                }
                // One pipe for both keeps their order.
                FileType::RegularFile | FileType::Fifo if output_file == Some((stat.st_dev, stat.st_ino)) => {
                    streams.replacements[2] = streams.replacements[1]
                        .as_ref()
                        .map(OwnedFd::try_clone)
                        .transpose()
                        .context(cannot)?;
                }
                kind @ (FileType::RegularFile | FileType::BlockDevice | FileType::Fifo) => {
                    output_file = (number == 1).then_some((stat.st_dev, stat.st_ino));
                    streams.relay(number, fd, kind).context(cannot)?;
                }
                _ => {}
            }
        }
        Ok(streams)
    }

    /// For a sandbox that outlives this process, and so gets its streams as they are.
    pub fn open_pipes_to_other_users() {
        for fd in [stdio::stdin(), stdio::stdout(), stdio::stderr()].into_iter().filter(|fd| is_pipe(*fd)) {
            // Another user's pipe still works through its descriptor.
            let _ = let_anyone_reopen(fd);
        }
    }

    /// Other files in place of this process's streams.
    pub fn given(streams: [OwnedFd; 3]) -> Self {
        Self { replacements: streams.map(Some), ..Self::default() }
    }

    fn relay(&mut self, number: usize, file: BorrowedFd<'_>, kind: FileType) -> io::Result<()> {
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC)?;
        let_anyone_reopen(reader.as_fd())?;
        let (ours, theirs) = if number == 0 { (writer, reader) } else { (reader, writer) };
        fs::fcntl_setfl(&ours, OFlags::NONBLOCK)?;
        if number == 0 {
            // A pipe of one page has room only when it is empty.
            let lent = kind.is_fifo().then(|| fcntl_setpipe_size(&ours, 1).map(|_| 0)).transpose()?;
            self.input = Some(Input { pipe: Some(ours), reader: theirs.try_clone()?, lent });
        } else {
            self.outputs.push(Output {
                pipe: ours,
                file: file.try_clone_to_owned()?.into(),
                name: NAMES[number],
                is_fifo: kind.is_fifo(),
                is_stalled: false,
            });
        }
        self.replacements[number] = Some(theirs);
        Ok(())
    }

    pub fn for_sandbox(&self) -> [Option<BorrowedFd<'_>>; 3] {
        self.replacements.each_ref().map(|fd| fd.as_ref().map(AsFd::as_fd))
    }

    pub fn started(&mut self) {
        self.replacements = Default::default();
        // The other end of a pipe should see it close when the command closes it.
        if let (true, Ok(null)) =
            (self.pipes[0] || self.pipes[1], File::options().read(true).write(true).open("/dev/null"))
        {
            let _ = (
                self.pipes[0].then(|| stdio::dup2_stdin(&null)),
                self.pipes[1].then(|| stdio::dup2_stdout(&null)),
            );
        }
    }

    pub fn watch<'a>(&'a self, fds: &mut Vec<PollFd<'a>>) {
        fds.extend(self.outputs.iter().map(|output| match output.is_stalled {
            true => PollFd::new(&output.file, PollFlags::OUT),
            false => PollFd::new(&output.pipe, PollFlags::IN),
        }));
        match &self.input {
            Some(Input { pipe: Some(_), lent: Some(0), .. }) => {
                fds.push(PollFd::from_borrowed_fd(stdio::stdin(), PollFlags::IN))
            }
            Some(Input { pipe: Some(pipe), .. }) => fds.push(PollFd::new(pipe, PollFlags::OUT)),
            _ => {}
        }
    }

    /// `ready` has an answer for each descriptor that [`watch`](Self::watch) added.
    pub fn pump(&mut self, ready: &[bool]) {
        let mut ready = ready.iter().copied();
        let failure = &mut self.failure;
        self.outputs.retain_mut(|output| ready.next() != Some(true) || output.pump(failure).is_some());
        if let (Some(true), Some(input)) = (ready.next(), &mut self.input)
            && let Err(errno) = input.pump()
        {
            input.pipe = None;
            failure.get_or_insert(errno.explain("cannot read standard input".into()));
        }
    }

    /// Writes what is left, and gives back the input that the command did not read. Returns the pipes for output,
    /// to which the command's children may go on writing.
    pub fn finish(mut self, waits_for_readers: bool) -> Result<Vec<OwnedFd>> {
        for output in &mut self.outputs {
            let mut left = ioctl_fionread(&output.pipe).unwrap_or(0) as usize;
            while left > 0 {
                if waits_for_readers {
                    let _ = poll(&mut [PollFd::new(&output.file, PollFlags::OUT)], None);
                }
                match output.pump(&mut self.failure) {
                    Some(0) if waits_for_readers && output.is_stalled => {}
                    None | Some(0) => break,
                    Some(length) => left = left.saturating_sub(length),
                }
            }
        }
        if let Some(Input { reader, lent, .. }) = self.input {
            let unread = ioctl_fionread(reader).unwrap_or(0);
            let _ = match lent {
                Some(lent) => take_from_fifo(lent.saturating_sub(unread as usize)),
                None => fs::seek(stdio::stdin(), SeekFrom::Current(-(unread as i64))).map(drop),
            };
        }
        self.failure.map_or(Ok(self.outputs.into_iter().map(|output| output.pipe).collect()), Err)
    }
}

fn is_pipe(fd: BorrowedFd<'_>) -> bool {
    fs::fstatfs(fd).is_ok_and(|kind| kind.f_type == PIPE_FILESYSTEM)
}

/// Opening `/dev/stdout` checks the pipe's owner. It has no path, so only its holders can try.
pub fn let_anyone_reopen(pipe: BorrowedFd<'_>) -> rustix::io::Result<()> {
    fs::fchmod(pipe, Mode::from(0o666))
}

fn take_from_fifo(length: usize) -> rustix::io::Result<()> {
    // Another reader may have been quicker, and this process must not wait.
    let length = length.min(ioctl_fionread(stdio::stdin())? as usize);
    read(stdio::stdin(), &mut vec![0; length]).map(drop)
}

impl Input {
    fn pump(&mut self) -> rustix::io::Result<()> {
        match (&self.pipe, self.lent) {
            (Some(pipe), Some(0)) => match tee(stdio::stdin(), pipe, CHUNK, SpliceFlags::NONBLOCK) {
                Ok(0) => self.pipe = None,
                Err(Errno::AGAIN) => {}
                copied => self.lent = Some(copied?),
            },
            (_, Some(lent)) => self.lent = Some(take_from_fifo(lent).map(|()| 0)?),
            (_, None) => self.pump_file()?,
        }
        Ok(())
    }

    fn pump_file(&mut self) -> rustix::io::Result<()> {
        let mut buffer = Vec::with_capacity(CHUNK);
        let length = read(stdio::stdin(), rustix::buffer::spare_capacity(&mut buffer))?;
        let Some(pipe) = self.pipe.as_ref().filter(|_| length > 0) else {
            self.pipe = None;
            return Ok(());
        };
        let written =
            write(pipe, &buffer).or_else(|errno| if errno == Errno::AGAIN { Ok(0) } else { Err(errno) })?;
        fs::seek(stdio::stdin(), SeekFrom::Current(written as i64 - length as i64)).map(drop)
    }
}

impl Output {
    /// Returns how much it moved, or `None` once the pipe should be closed.
    fn pump(&mut self, failure: &mut Option<Error>) -> Option<usize> {
        // This process must go on passing signals, so it writes only what a FIFO is sure to take at once.
        self.is_stalled = self.is_fifo
            && poll(&mut [PollFd::new(&self.file, PollFlags::OUT)], Some(&Timespec::default())) == Ok(0);
        if self.is_stalled {
            return Some(0);
        }
        let mut buffer = Vec::with_capacity(if self.is_fifo { PIPE_BUF } else { CHUNK });
        match read(&self.pipe, rustix::buffer::spare_capacity(&mut buffer)) {
            Err(Errno::AGAIN) => Some(0),
            Ok(0) | Err(_) => None,
            Ok(length) => {
                let written = self.file.write_all(&buffer).context(|| format!("cannot write {}", self.name));
                // A FIFO's reader has left, which the command learns when its own pipe closes.
                let is_fault = |error: &Error| !matches!(error.errno(), Some(Errno::PIPE | Errno::CONNRESET));
                *failure = failure.take().or(written.clone().err().filter(is_fault));
                written.ok().map(|()| length)
            }
        }
    }
}
