//! One stream of a job: its start in memory, the rest in a file of bounded size, and the pieces that fit a result.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

const IN_MEMORY: u64 = 32 << 10;
/// This much is kept of the start, and as much of the end.
const KEPT: u64 = 8 << 20;

#[derive(Default)]
pub struct Output {
    pub total: u64,
    /// Where the next page starts.
    pub cursor: u64,
    start: Vec<u8>,
    file: Option<File>,
    /// Why not all is kept.
    pub failure: Option<String>,
}

/// Where the byte at `offset` is kept, and how many follow it there.
fn place(offset: u64) -> (u64, u64) {
    let place = if offset < KEPT { offset } else { KEPT + offset % KEPT };
    (place, if offset < IN_MEMORY { IN_MEMORY - offset } else { KEPT - offset % KEPT })
}

/// What `text` takes in JSON.
fn weight(text: &str) -> usize {
    let of = |byte: u8| match byte {
        b'"' | b'\\' | b'\n' | b'\r' | b'\t' => 2,
        ..0x20 => 6,
        _ => 1,
    };
    text.bytes().map(of).sum()
}

fn continues_character(byte: &u8) -> bool {
    byte & 0xc0 == 0x80
}

impl Output {
    /// `folder` takes the file.
    pub fn append(&mut self, mut bytes: &[u8], folder: &Path) {
        while !bytes.is_empty() {
            let (place, room) = place(self.total);
            let (piece, rest) = bytes.split_at(bytes.len().min(room as usize));
            if self.total < IN_MEMORY {
                self.start.extend(piece);
            } else if let Err(error) = self.write(piece, place, folder) {
                self.failure = Some(error.to_string());
            }
            (self.total, bytes) = (self.total + piece.len() as u64, rest);
        }
    }

    fn write(&mut self, piece: &[u8], place: u64, folder: &Path) -> io::Result<()> {
        let file = self.file.take().map_or_else(|| tempfile::tempfile_in(folder), Ok)?;
        self.file.insert(file).write_all_at(piece, place)
    }

    /// The middle, which is no longer kept.
    pub fn lost(&self) -> Range<u64> {
        if self.failure.is_some() { IN_MEMORY..self.total } else { KEPT..self.total.saturating_sub(KEPT) }
    }

    /// Ends early where bytes are lost.
    fn read(&self, range: Range<u64>) -> Vec<u8> {
        let (mut bytes, mut offset) = (Vec::new(), range.start);
        while offset < range.end.min(self.total) && !self.lost().contains(&offset) {
            let (place, room) = place(offset);
            let length = room.min(range.end.min(self.total) - offset) as usize;
            let mut piece = vec![0; length];
            match &self.file {
                _ if offset < IN_MEMORY => piece.copy_from_slice(&self.start[place as usize..][..length]),
                Some(file) if file.read_exact_at(&mut piece, place).is_ok() => {}
                _ => break,
            }
            bytes.extend(piece);
            offset += length as u64;
        }
        bytes
    }

    /// From the cursor on, up to about `budget` in JSON. With `may_grow`, half a character at the end waits.
    pub fn next_page(&mut self, budget: usize, may_grow: bool) -> String {
        let (lost, mut page) = (self.lost(), String::new());
        if lost.contains(&self.cursor) {
            page = format!("[{} bytes are no longer kept]\n", lost.end - self.cursor);
            self.cursor = lost.end;
        }
        let mut bytes = self.read(self.cursor..self.cursor + budget as u64);
        loop {
            let is_end = !may_grow && self.cursor + bytes.len() as u64 == self.total;
            let last = bytes.iter().rposition(|byte| !continues_character(byte)).unwrap_or(bytes.len());
            if !is_end && str::from_utf8(&bytes[last..]).is_err_and(|error| error.error_len().is_none()) {
                bytes.truncate(last);
            }
            let text = String::from_utf8_lossy(&bytes);
            match weight(&text) {
                heavy if heavy > budget => bytes.truncate(bytes.len() * budget / heavy),
                _ => {
                    self.cursor += bytes.len() as u64;
                    return page + &text;
                }
            }
        }
    }

    /// The end, from after the cursor, and where that starts.
    pub fn tail(&self, budget: usize) -> (String, u64) {
        let mut from = self.total.saturating_sub(budget as u64).max(self.cursor);
        loop {
            let bytes = self.read(from..self.total);
            let skipped = bytes.iter().take(3).take_while(|byte| continues_character(byte)).count();
            let text = String::from_utf8_lossy(&bytes[skipped..]);
            match weight(&text) {
                heavy if heavy > budget => from = self.total - (bytes.len() * budget / heavy) as u64,
                _ => return (text.into_owned(), from + skipped as u64),
            }
        }
    }

    /// What the unread part would take in JSON, or at least `budget`.
    pub fn unread_weight(&self, budget: usize) -> usize {
        let unread = (self.total - self.cursor).min(budget as u64 + 1);
        weight(&String::from_utf8_lossy(&self.read(self.cursor..self.cursor + unread))).max(unread as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn output_of(bytes: &[u8]) -> Output {
        let mut output = Output::default();
        bytes.chunks(50_001).for_each(|chunk| output.append(chunk, &std::env::temp_dir()));
        output
    }

    #[test]
    fn pages_add_up_to_the_text_and_keep_to_their_budget() {
        let text = "é\u{1}\"雪\n".repeat(20_000);
        let (mut output, mut read) = (output_of(text.as_bytes()), String::new());
        while output.cursor < output.total {
            let page = output.next_page(1000, false);
            assert!(serde_json::to_string(&page).unwrap().len() <= 1002);
            read += &page;
        }
        assert!(read == text);
    }

    #[test]
    fn only_the_middle_of_a_flood_is_lost() {
        let text: String = (0..3_000_000).map(|number| format!("{number}\n")).collect();
        let mut output = output_of(text.as_bytes());
        assert!(output.tail(30).0.ends_with("2999998\n2999999\n"));
        output.cursor = KEPT - 8;
        assert_eq!(output.next_page(100, false), text[KEPT as usize - 8..][..8]);
        let page = output.next_page(100, false);
        assert!(page.contains("no longer kept") && page.contains(&text[text.len() - KEPT as usize..][..50]));
        assert_eq!(output.file.unwrap().metadata().unwrap().len(), 2 * KEPT);
    }
}
