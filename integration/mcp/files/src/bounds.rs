//! The limits on sizes and times, and the means to keep to them.

use std::io;
use std::time::{Duration, Instant};

use serde::Serialize;

/// Leaves room for a result's other fields under the 12,000 characters that Codex shows.
pub const PAGE_BYTES: usize = 10_000;
/// Claude Code swaps a result of over 25,000 tokens for a path on the host, out of the agent's reach.
pub const LONG_PAGE_BYTES: usize = 48_000;
/// As base64 this fills a long page.
pub const DEFAULT_PIECE_BYTES: usize = LONG_PAGE_BYTES / 4 * 3;
/// As base64 this is just under the 5 MB that model APIs take.
pub const IMAGE_BYTES: u64 = 3_700_000;
pub const TEXT_BYTES: usize = 32 << 20;
pub const PATH_BYTES: usize = 4096;
pub const PATTERN_BYTES: usize = 16 << 10;
/// The most that one call of `file_transfer` carries, before base64.
pub const PIECE_BYTES: usize = 4 << 20;
pub const CHUNK_BYTES: usize = 64 << 10;
pub const SCAN_SECONDS: u64 = 10;
pub const HASH_SECONDS: u64 = 300;

#[derive(Clone, Copy)]
pub struct Deadline {
    end: Instant,
    seconds: u64,
}

impl Deadline {
    pub fn after(seconds: u64) -> Self {
        Self { end: Instant::now() + Duration::from_secs(seconds), seconds }
    }

    pub fn passed(self) -> bool {
        Instant::now() >= self.end
    }

    /// Makes `reader` fail once the time is up.
    pub fn limit<R: io::Read>(self, reader: R) -> Timed<R> {
        Timed { reader, deadline: self }
    }
}

pub struct Timed<R> {
    reader: R,
    deadline: Deadline,
}

impl<R: io::Read> io::Read for Timed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.deadline.passed() {
            let why = format!("the time limit of {} s was hit; use the shell", self.deadline.seconds);
            return Err(io::Error::new(io::ErrorKind::TimedOut, why));
        }
        self.reader.read(buffer)
    }
}

/// One page out of a sequence of results.
pub struct Rows<T> {
    pub rows: Vec<T>,
    pub next_offset: Option<u64>,
    offset: u64,
    seen: u64,
    bytes: usize,
}

impl<T: Serialize> Rows<T> {
    pub fn starting_at(offset: Option<u64>) -> Self {
        Self { rows: Vec::new(), next_offset: None, offset: offset.unwrap_or(0), seen: 0, bytes: 0 }
    }

    /// Returns whether more are wanted. A row before the page is never made.
    pub fn offer(&mut self, make: impl FnOnce() -> T) -> bool {
        if self.seen >= self.offset {
            let row = make();
            self.bytes += serde_json::to_vec(&row).map_or(0, |json| json.len()) + 1;
            if self.bytes > PAGE_BYTES && !self.rows.is_empty() {
                self.next_offset = Some(self.seen);
                return false;
            }
            self.rows.push(row);
        }
        self.seen += 1;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endless_read_ends_at_the_deadline() {
        let error = io::copy(&mut Deadline::after(0).limit(io::repeat(0)), &mut io::sink()).unwrap_err();
        assert!(error.to_string().contains("time limit"));
    }
}
