//! Running one of the machine's own tools, with bounds on its time and output.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;
use std::process::{ChildStdout, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use aio_sys::{Context, Error, Result, fail, text};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use crate::disk;

const PATIENCE: Duration = Duration::from_secs(30 * 60);
const MAX_OUTPUT_BYTES: u64 = 512 << 20;
const MAX_COMPLAINT_CHARS: usize = 600;

pub struct Finished<T> {
    name: String,
    pub succeeded: bool,
    pub output: T,
    errors: String,
}

impl<T> Finished<T> {
    /// Its error output as one line: apt's errors if it has any, or else the end.
    pub fn complaint(&self) -> String {
        let errors: Vec<_> = self.errors.lines().filter_map(|line| line.strip_prefix("E: ")).collect();
        if errors.is_empty() { last_words(&self.errors) } else { last_words(&errors.join(" ")) }
    }

    pub fn checked(self) -> Result<T> {
        if !self.succeeded {
            fail!("{} failed: {}", self.name, self.complaint());
        }
        Ok(self.output)
    }
}

pub fn last_words(text: &str) -> String {
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    line.chars().skip(line.chars().count().saturating_sub(MAX_COMPLAINT_CHARS)).collect()
}

pub fn run(command: &mut Command, scratch: &Path) -> Result<Finished<Vec<u8>>> {
    stream(command, scratch, |output| {
        let mut bytes = Vec::new();
        output
            .take(MAX_OUTPUT_BYTES + 1)
            .read_to_end(&mut bytes)
            .context(|| "cannot read a tool's output")?;
        if bytes.len() as u64 > MAX_OUTPUT_BYTES {
            fail!("a tool wrote more than {}", text::byte_size(MAX_OUTPUT_BYTES));
        }
        Ok(bytes)
    })
}

/// Hands the tool's standard output to `consume`.
pub fn stream<T>(
    command: &mut Command,
    scratch: &Path,
    consume: impl FnOnce(&mut ChildStdout) -> Result<T>,
) -> Result<Finished<T>> {
    let name = Path::new(command.get_program()).file_name().unwrap_or_default().display().to_string();
    let failed = || format!("cannot run {name}");
    let log = scratch.join("errors");
    if command.get_current_dir().is_none() {
        command.current_dir(scratch);
    }
    command
        .env("LC_ALL", "C")
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(File::create(&log).context(failed)?);
    let mut child = command.spawn().context(failed)?;
    let process = pidfd_open(Pid::from_child(&child), PidfdFlags::empty()).context(failed)?;
    let (done, waiting) = mpsc::channel::<()>();
    let watchdog = thread::spawn(move || {
        waiting.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout)
            && pidfd_send_signal(&process, Signal::KILL).is_ok()
    });
    let mut stdout = child.stdout.take().expect("it is piped");
    let output = consume(&mut stdout);
    // What follows the end of an archive is padding, and the tool fails if it cannot write that.
    if output.is_err() || io::copy(&mut stdout.take(MAX_OUTPUT_BYTES), &mut io::sink()).is_err() {
        let _ = child.kill();
    }
    let status = child.wait().context(failed)?;
    drop(done);
    if watchdog.join().unwrap_or_default() {
        return Err(Error::new(format!("{name} did not finish within {} minutes", PATIENCE.as_secs() / 60)));
    }
    let errors = String::from_utf8_lossy(&disk::read(&log, MAX_OUTPUT_BYTES)?).into_owned();
    Ok(Finished { name, succeeded: status.success(), output: output?, errors })
}

/// Makes a tool's cache folder, and waits until no other build uses it.
pub fn lock(folder: &Path, say: &dyn Fn(&str)) -> Result<File> {
    let failed = || format!("cannot use the cache {}", folder.display());
    fs::create_dir_all(folder).context(failed)?;
    let lock = File::create(folder.join("in-use")).context(failed)?;
    aio_packages::lock::exclusive(&lock, || say("waiting for another build")).context(failed)?;
    Ok(lock)
}
