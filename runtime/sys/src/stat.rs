//! Reading the files that the kernel generates, such as a process's `/proc/PID/stat`.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// Such a file claims to be empty, so `fs::read` would start with tiny reads.
pub fn read_generated(path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(16 << 10);
    File::open(path)?.take(u64::MAX).read_to_end(&mut bytes).map(|_| bytes)
}

/// The fields after the process's name, which may hold anything.
pub struct Stat(String);

impl Stat {
    /// `process` is a pid, or `self`.
    pub fn of(process: impl Display) -> io::Result<Self> {
        let text = read_generated(format!("/proc/{process}/stat"))?;
        let rest = text.rsplit(|byte| *byte == b')').next().unwrap_or_default();
        Ok(Self(String::from_utf8_lossy(rest).into()))
    }

    /// The letter that `ps` shows, such as `R` for running.
    pub fn state(&self) -> char {
        self.0.trim_start().chars().next().unwrap_or('X')
    }

    /// Fields are numbered as in proc_pid_stat(5), from 3 on.
    pub fn field(&self, number: usize) -> io::Result<u64> {
        let parsed = self.0.split_whitespace().nth(number - 3).and_then(|text| text.parse().ok());
        parsed.ok_or(io::ErrorKind::InvalidData.into())
    }
}
