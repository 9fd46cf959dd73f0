//! Tells images from other files, and whole ones from those that were cut off.

use memchr::memmem;

#[derive(Clone, Copy)]
pub enum Format {
    Png,
    Jpeg,
    Gif,
    Webp,
}

impl Format {
    pub fn of(head: &[u8]) -> Option<Self> {
        match head {
            [0x89, b'P', b'N', b'G', b'\r', b'\n', 0x1a, b'\n', ..] => Some(Self::Png),
            [0xff, 0xd8, 0xff, ..] => Some(Self::Jpeg),
            // Text can start with these letters too, but has no NUL.
            [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', rest @ ..] if rest.contains(&0) => Some(Self::Gif),
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some(Self::Webp),
            _ => None,
        }
    }

    pub fn mime_type(self) -> &'static str {
        match self {
            Self::Png => "image/png",
            Self::Jpeg => "image/jpeg",
            Self::Gif => "image/gif",
            Self::Webp => "image/webp",
        }
    }

    /// Cameras and editors leave bytes after the end, so it need not be the file's.
    pub fn has_end(self, bytes: &[u8]) -> bool {
        match self {
            Self::Png => memmem::rfind(bytes, b"IEND\xae\x42\x60\x82").is_some(),
            Self::Jpeg => memmem::rfind(after_jpeg_headers(bytes), b"\xff\xd9").is_some(),
            // This marker is short enough to occur by chance, so only padding may follow it.
            Self::Gif => {
                let last = bytes.iter().rposition(|byte| !b"\0\r\n ".contains(byte));
                last.is_some_and(|last| bytes[..=last].ends_with(b"\0;"))
            }
            Self::Webp => bytes[4..].split_first_chunk().is_some_and(|(length, rest)| {
                (5..=rest.len()).contains(&(u32::from_le_bytes(*length) as usize))
            }),
        }
    }
}

/// The headers may hold a thumbnail, with an end marker of its own.
fn after_jpeg_headers(bytes: &[u8]) -> &[u8] {
    let mut rest = &bytes[2..];
    while let [0xff, 0xc0..=0xcf | 0xdb..=0xfe, high, low, ..] = *rest {
        rest = rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default();
    }
    rest
}
