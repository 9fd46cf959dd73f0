//! gzip and zstd.

use std::io::{self, BufReader, Cursor, Read, Write};

use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;

use crate::entries::truncated;
use crate::invalid;

/// 128 MiB, as much as the zstd program accepts unasked.
const MAX_WINDOW_LOG: u32 = 27;
const INPUT_BUFFER: usize = 128 << 10;
const ZSTD_LEVEL: i32 = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    None,
    Gzip,
    Zstd,
}

impl Compression {
    /// Tells from the start of `source`.
    pub fn read(source: impl Read) -> io::Result<Self> {
        Self::of(&start_of(source)?)
    }

    fn of(start: &[u8]) -> io::Result<Self> {
        let other = |name| Err(invalid(format!("it is compressed with {name}, and not with gzip or zstd")));
        match start {
            [0x1f, 0x8b, 8, ..] => Ok(Self::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Ok(Self::Zstd),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => other("xz"),
            [b'B', b'Z', b'h', _, b'1', b'A', b'Y', b'&', b'S', b'Y', ..] => other("bzip2"),
            _ => Ok(Self::None),
        }
    }
}

fn start_of(source: impl Read) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    source.take(10).read_to_end(&mut start).map(|_| start)
}

pub fn decompress<'a>(
    mut source: impl Read + Send + 'a,
) -> io::Result<(Compression, Box<dyn Read + Send + 'a>)> {
    let start = start_of(&mut source)?;
    let kind = Compression::of(&start)?;
    let whole = BufReader::with_capacity(INPUT_BUFFER, Cursor::new(start).chain(source));
    let plain: Box<dyn Read + Send> = match kind {
        Compression::None => Box::new(whole),
        Compression::Gzip => Box::new(Decoding(MultiGzDecoder::new(whole))),
        Compression::Zstd => {
            let mut decoder = zstd::Decoder::with_buffer(whole)?;
            decoder.window_log_max(MAX_WINDOW_LOG)?;
            Box::new(Decoding(decoder))
        }
    };
    Ok((kind, plain))
}

/// Says what an early end means, for which each library has words of its own.
struct Decoding<R>(R);

impl<R: Read> Read for Decoding<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0
            .read(buffer)
            .map_err(|error| if error.kind() == io::ErrorKind::UnexpectedEof { truncated() } else { error })
    }
}

/// Its output depends on the input alone.
pub enum Compressor<'a> {
    None(Box<dyn Write + 'a>),
    Gzip(Box<GzEncoder<Box<dyn Write + 'a>>>),
    Zstd(zstd::Encoder<'static, Box<dyn Write + 'a>>),
}

pub fn compress<'a>(kind: Compression, out: impl Write + 'a) -> io::Result<Compressor<'a>> {
    let out: Box<dyn Write> = Box::new(out);
    Ok(match kind {
        Compression::None => Compressor::None(out),
        Compression::Gzip => Compressor::Gzip(Box::new(GzEncoder::new(out, flate2::Compression::new(3)))),
        Compression::Zstd => {
            let mut encoder = zstd::Encoder::new(out, ZSTD_LEVEL)?;
            // The bytes are the same for any number of workers but zero.
            encoder.multithread(
                std::thread::available_parallelism().map_or(1, |cores| cores.get().min(4)) as u32,
            )?;
            Compressor::Zstd(encoder)
        }
    })
}

impl Compressor<'_> {
    pub fn finish(self) -> io::Result<()> {
        match self {
            Self::None(out) => out,
            Self::Gzip(encoder) => encoder.finish()?,
            Self::Zstd(encoder) => encoder.finish()?,
        }
        .flush()
    }
}

impl Write for Compressor<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::None(out) => out.write(bytes),
            Self::Gzip(encoder) => encoder.write(bytes),
            Self::Zstd(encoder) => encoder.write(bytes),
        }
    }

    /// A flush would end a block, and so change the output. [`finish`](Self::finish) writes everything.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
