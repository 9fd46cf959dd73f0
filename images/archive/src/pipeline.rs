//! Decompressing and hashing beside the thread that writes. A few buffers go round the three, so memory is
//! the same for an archive of any size, and no byte is copied between them.

use std::io::{self, BufRead, Read};
use std::mem::take;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, Builder};

use aio_sys::{Context, Result};
use sha2::{Digest as _, Sha256};

use crate::{Compression, Digest, Limits, decompress};

const CHUNK_BYTES: usize = 256 << 10;
const CHUNKS: usize = 16;

#[derive(Default)]
struct Chunk {
    bytes: Vec<u8>,
    /// Where hashing starts or stops.
    marks: Vec<usize>,
}

/// The decompressed bytes.
pub struct Stream {
    pub compression: Compression,
    /// So far.
    pub length: u64,
    filled: Receiver<io::Result<Chunk>>,
    read: Sender<Chunk>,
    chunk: Chunk,
    at: usize,
}

/// Returns what `consume` does, and the digest of each stretch that it marked.
pub fn run<T>(
    source: impl Read + Send,
    limits: Limits,
    consume: impl FnOnce(&mut Stream) -> Result<T>,
) -> Result<(T, Vec<Digest>)> {
    let taken = &AtomicU64::new(0);
    let (compression, plain) = decompress(Counting(source, taken)).context(|| "cannot read the archive")?;
    let limit = move || match limits.bytes {
        u64::MAX => Limits::for_archive(taken.load(Ordering::Relaxed)),
        _ => limits,
    };
    thread::scope(|scope| {
        let ((to_filler, empty), (to_reader, filled), (read, to_hash)) = (channel(), channel(), channel());
        (0..CHUNKS).for_each(|_| drop(to_filler.send(Chunk::default())));
        let hasher = Builder::new()
            .spawn_scoped(scope, move || fill(plain, limit, &empty, &to_reader))
            .and_then(|_| Builder::new().spawn_scoped(scope, move || hash(&to_hash, &to_filler)))
            .context(|| "cannot start a thread")?;
        let mut stream = Stream { compression, length: 0, filled, read, chunk: Chunk::default(), at: 0 };
        let result = consume(&mut stream)?;
        stream.pass_on();
        drop(stream);
        Ok((result, hasher.join().expect("hashing does not panic")))
    })
}

fn fill(
    mut plain: impl Read,
    limit: impl Fn() -> Limits,
    empty: &Receiver<Chunk>,
    out: &Sender<io::Result<Chunk>>,
) {
    let mut total = 0;
    for mut chunk in empty {
        let result = fill_one(&mut plain, &mut chunk.bytes);
        total += chunk.bytes.len() as u64;
        let result = result.and_then(|()| limit().check(total));
        let is_last = result.is_err() || chunk.bytes.len() < CHUNK_BYTES;
        if out.send(result.map(|()| chunk)).is_err() || is_last {
            return;
        }
    }
}

fn fill_one(plain: &mut impl Read, bytes: &mut Vec<u8>) -> io::Result<()> {
    bytes.resize(CHUNK_BYTES, 0);
    let mut filled = 0;
    while filled < CHUNK_BYTES {
        match plain.read(&mut bytes[filled..])? {
            0 => break,
            length => filled += length,
        }
    }
    bytes.truncate(filled);
    Ok(())
}

fn hash(chunks: &Receiver<Chunk>, empty: &Sender<Chunk>) -> Vec<Digest> {
    let (mut digests, mut open) = (Vec::new(), None::<Sha256>);
    for mut chunk in chunks {
        let mut start = 0;
        for mark in chunk.marks.drain(..) {
            match open.take() {
                Some(state) => {
                    digests.push(Digest(state.chain_update(&chunk.bytes[start..mark]).finalize().into()))
                }
                None => open = Some(Sha256::new()),
            }
            start = mark;
        }
        open.iter_mut().for_each(|state| state.update(&chunk.bytes[start..]));
        let _ = empty.send(chunk);
    }
    digests
}

impl Stream {
    /// Starts or ends a stretch to hash.
    pub fn mark(&mut self) {
        self.chunk.marks.push(self.at);
    }

    /// Reads to the end, which is where the decompressor checks its sums.
    pub fn drain(&mut self) -> io::Result<()> {
        while let length @ 1.. = self.fill_buf()?.len() {
            self.consume(length);
        }
        Ok(())
    }

    fn pass_on(&mut self) {
        let _ = self.read.send(take(&mut self.chunk));
        self.at = 0;
    }
}

impl BufRead for Stream {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.at == self.chunk.bytes.len()
            && let Ok(next) = self.filled.recv()
        {
            self.pass_on();
            self.chunk = next?;
            self.length += self.chunk.bytes.len() as u64;
        }
        Ok(&self.chunk.bytes[self.at..])
    }

    fn consume(&mut self, length: usize) {
        self.at += length;
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?.read(buffer).inspect(|length| self.consume(*length))
    }
}

struct Counting<'a, R>(R, &'a AtomicU64);

impl<R: Read> Read for Counting<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|length| _ = self.1.fetch_add(*length as u64, Ordering::Relaxed))
    }
}
