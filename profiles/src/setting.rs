//! The values of settings, parsed once from a flag or a profile.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

use crate::Size;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Image {
    /// The machine's own software.
    #[default]
    Host,
    Dir(PathBuf),
    /// A stored image, or else the folder of that name, or else an image to pull.
    Named {
        name: String,
        folder: PathBuf,
    },
}

impl Image {
    pub fn parse(text: &OsStr) -> Result<Self, String> {
        match text.as_bytes() {
            b"" => Err("expected \"host\", a folder or an image's name".into()),
            b"host" => Ok(Self::Host),
            [b'/' | b'.' | b'~', ..] => Ok(Self::Dir(text.into())),
            _ => Ok(Self::Named { name: text.to_string_lossy().into(), folder: text.into() }),
        }
    }
}

/// Ordered from the least access to the most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum WorkspaceMode {
    None,
    Read,
    /// Writable, and forgotten when the run ends.
    Scratch,
    #[default]
    Review,
    Write,
}

impl FromStr for WorkspaceMode {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_ascii_lowercase().as_str() {
            "none" => Ok(Self::None),
            "read" => Ok(Self::Read),
            "scratch" => Ok(Self::Scratch),
            "review" => Ok(Self::Review),
            "write" => Ok(Self::Write),
            _ => Err("expected review, write, scratch, read or none".into()),
        }
    }
}

/// Ordered from the least access to the most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Network {
    #[default]
    None,
    /// What the allow-list names, through the gateway.
    Restricted,
    /// All but the host's loopback, through pasta.
    Bridge,
    Host,
}

impl FromStr for Network {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_ascii_lowercase().as_str() {
            "none" => Ok(Self::None),
            "restricted" => Ok(Self::Restricted),
            "bridge" => Ok(Self::Bridge),
            "host" => Ok(Self::Host),
            _ => Err("expected none, restricted, bridge or host".into()),
        }
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::None => "none",
            Self::Restricted => "restricted",
            Self::Bridge => "bridge",
            Self::Host => "host",
        })
    }
}

/// `HOST[:GUEST][:ro|rw]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Share {
    pub host: PathBuf,
    /// The host's path, when absent.
    pub guest: Option<PathBuf>,
    pub writable: bool,
}

impl Share {
    /// Only the last `:/` separates the paths, so either may hold colons.
    pub fn parse(text: &OsStr) -> Result<Self, String> {
        let text = text.as_bytes();
        let (paths, writable) = match text.strip_suffix(b":rw") {
            Some(paths) => (paths, true),
            None => (text.strip_suffix(b":ro").unwrap_or(text), false),
        };
        let (host, guest) = match paths.windows(2).rposition(|pair| pair == b":/") {
            Some(colon) => (&paths[..colon], Some(guest_path(&paths[colon + 1..])?)),
            None => (paths, None),
        };
        let looks_like_option =
            |word: &[u8]| word.len() <= 2 || word.starts_with(b"ro,") || word.starts_with(b"rw,");
        let last_field = paths.rsplitn(2, |byte| *byte == b':').next().filter(|field| !field.contains(&b'/'));
        if host.is_empty() || guest.is_some() && text == paths && last_field.is_some_and(looks_like_option) {
            return Err("expected HOST[:GUEST][:ro|rw]".into());
        }
        Ok(Self { host: OsStr::from_bytes(host).into(), guest, writable })
    }
}

fn guest_path(text: &[u8]) -> Result<PathBuf, String> {
    let path = Path::new(OsStr::from_bytes(text));
    if !path.is_absolute()
        || path.parent().is_none()
        || path.components().any(|part| part == Component::ParentDir)
    {
        return Err("a path in the sandbox must be absolute, below /, and free of \"..\"".into());
    }
    Ok(path.components().collect())
}

/// `PATH[:SIZE]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tmpfs {
    pub path: PathBuf,
    pub size: TmpfsSize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TmpfsSize {
    Bytes(Size),
    /// A share of the machine's memory.
    Percent(u8),
}

impl Tmpfs {
    pub fn parse(text: &OsStr) -> Result<Self, String> {
        let text = text.as_bytes();
        let Some(colon) =
            text.iter().rposition(|byte| *byte == b':').filter(|at| !text[*at..].contains(&b'/'))
        else {
            return Ok(Self { path: guest_path(text)?, size: TmpfsSize::Percent(25) });
        };
        let size = String::from_utf8_lossy(&text[colon + 1..]);
        let size = match size.strip_suffix('%').map(|percent| percent.trim().parse()) {
            Some(Ok(percent @ 1..=100)) => TmpfsSize::Percent(percent),
            Some(_) => return Err("expected a whole percentage from 1% to 100%".into()),
            None => TmpfsSize::Bytes(size.parse()?),
        };
        Ok(Self { path: guest_path(&text[..colon])?, size })
    }
}

/// `NAME=VALUE`, or `NAME` for the caller's value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EnvVar {
    pub name: String,
    pub value: Option<OsString>,
}

impl EnvVar {
    pub fn parse(text: &OsStr) -> Result<Self, String> {
        let mut parts = text.as_bytes().splitn(2, |byte| *byte == b'=');
        let name = str::from_utf8(parts.next().unwrap_or_default()).unwrap_or_default();
        if name.is_empty() || name.contains(char::is_whitespace) || text.as_bytes().contains(&0) {
            return Err("expected NAME or NAME=VALUE, with no blank in the name".into());
        }
        Ok(Self { name: name.into(), value: parts.next().map(|value| OsStr::from_bytes(value).into()) })
    }
}

/// `UID[:GID]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
}

impl FromStr for User {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // To the kernel, the last id means "leave unchanged".
        let id = |text: &str| text.trim().parse().ok().filter(|id| *id != u32::MAX);
        let (uid, gid) = text.split_once(':').unwrap_or((text, text));
        let (uid, gid) =
            id(uid).zip(id(gid)).ok_or("expected UID or UID:GID, as numbers from 0 to 4294967294")?;
        Ok(Self { uid, gid })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capability(caps::Capability);

impl Capability {
    pub const SETUID: Self = Self(caps::Capability::CAP_SETUID);
    pub const SETGID: Self = Self(caps::Capability::CAP_SETGID);
    pub const CHOWN: Self = Self(caps::Capability::CAP_CHOWN);
    pub const SETFCAP: Self = Self(caps::Capability::CAP_SETFCAP);
    pub const SYS_ADMIN: Self = Self(caps::Capability::CAP_SYS_ADMIN);

    pub fn bit(self) -> u64 {
        self.0.bitmask()
    }
}

impl FromStr for Capability {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let capability = caps::to_canonical(text.trim()).parse();
        capability.map(Self).map_err(|_| "expected a capability such as NET_RAW or CAP_CHOWN".into())
    }
}

impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_keeps_the_colons_in_its_paths() {
        let share = |host: &str, guest: Option<&str>, writable| Share {
            host: host.into(),
            guest: guest.map(Into::into),
            writable,
        };
        assert_eq!(Share::parse("data".as_ref()), Ok(share("data", None, false)));
        assert_eq!(Share::parse("a:b:rw".as_ref()), Ok(share("a:b", None, true)));
        assert_eq!(Share::parse("/a:b:/c:d/:ro".as_ref()), Ok(share("/a:b", Some("/c:d"), false)));
        for text in ["", ":/x", "/a:/", "/a:/b/../c", "/a:/b:rx", "/a:/b:rw,z"] {
            assert!(Share::parse(text.as_ref()).is_err(), "{text}");
        }
    }

    #[test]
    fn ids_that_the_kernel_would_misread_are_refused() {
        assert_eq!("7".parse(), Ok(User { uid: 7, gid: 7 }));
        for text in ["-1", "4294967295", "4294967296", "0:-1", "root", "1:", ""] {
            assert!(text.parse::<User>().is_err(), "{text}");
        }
    }
}
