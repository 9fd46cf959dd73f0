//! Untrusted names as text: safe on a terminal, and exact in JSON.

use std::ffi::OsStr;
use std::fmt::{self, Write};
use std::os::unix::ffi::OsStrExt;

/// Displays `name` with anything that could act on a terminal, and invalid UTF-8, as `\xNN`.
pub fn escaped<T: AsRef<OsStr> + ?Sized>(name: &T) -> Escaped<'_> {
    Escaped(name.as_ref().as_bytes())
}

pub struct Escaped<'a>(&'a [u8]);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hex = |f: &mut fmt::Formatter<'_>, bytes: &[u8]| {
            bytes.iter().try_for_each(|byte| write!(f, "\\x{byte:02x}"))
        };
        for chunk in self.0.utf8_chunks() {
            for c in chunk.valid().chars() {
                if misleads(c) {
                    hex(f, c.encode_utf8(&mut [0; 4]).as_bytes())?;
                } else {
                    f.write_char(c)?;
                }
            }
            hex(f, chunk.invalid())?;
        }
        Ok(())
    }
}

/// Whether `c` is a control character, or one that reorders the text around it.
pub fn misleads(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// "1 file", "2 files".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// "512 B", "1.5 MiB".
pub fn byte_size(bytes: u64) -> String {
    match bytes.checked_ilog(1024).unwrap_or(0) {
        0 => format!("{bytes} B"),
        power => format!(
            "{:.1} {}iB",
            bytes as f64 / 1024_f64.powi(power as i32),
            char::from(b" KMGTPE"[power as usize])
        ),
    }
}

/// Serializes a name as a string when it is UTF-8, and else as an array of bytes.
pub mod exact {
    use std::ffi::{OsStr, OsString};
    use std::os::unix::ffi::{OsStrExt, OsStringExt};

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    /// A name that serializes this way on its own.
    pub struct Name<'a>(pub &'a OsStr);

    impl Serialize for Name<'_> {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            match self.0.to_str() {
                Some(text) => serializer.serialize_str(text),
                None => serializer.collect_seq(self.0.as_bytes()),
            }
        }
    }

    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Stored {
        Text(String),
        Bytes(Vec<u8>),
    }

    impl From<Stored> for OsString {
        fn from(stored: Stored) -> Self {
            match stored {
                Stored::Text(text) => text.into(),
                Stored::Bytes(bytes) => Self::from_vec(bytes),
            }
        }
    }

    pub fn serialize<S: Serializer>(name: &impl AsRef<OsStr>, serializer: S) -> Result<S::Ok, S::Error> {
        Name(name.as_ref()).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>, T: From<OsString>>(deserializer: D) -> Result<T, D::Error> {
        Stored::deserialize(deserializer).map(|stored| OsString::from(stored).into())
    }

    /// The same for a list of names.
    pub mod list {
        use super::*;

        pub fn serialize<S: Serializer>(
            names: &[impl AsRef<OsStr>],
            serializer: S,
        ) -> Result<S::Ok, S::Error> {
            serializer.collect_seq(names.iter().map(|name| Name(name.as_ref())))
        }

        pub fn deserialize<'de, D, T>(deserializer: D) -> Result<Vec<T>, D::Error>
        where
            D: Deserializer<'de>,
            T: From<OsString>,
        {
            let names = Vec::<Stored>::deserialize(deserializer)?;
            Ok(names.into_iter().map(|stored| OsString::from(stored).into()).collect())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_controls_reordering_and_invalid_bytes_only() {
        let name = OsStr::from_bytes(b"caf\xc3\xa9 \x1b[2J\n\xff\xc2\x9b\xe2\x80\xae");
        assert_eq!(escaped(name).to_string(), r"café \x1b[2J\x0a\xff\xc2\x9b\xe2\x80\xae");
    }
}
