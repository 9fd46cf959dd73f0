//! One error type: what failed, on what, why, and what to do about it.

use std::path::PathBuf;
use std::{fmt, io};

use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::text;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The distinctions that a caller acts on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    #[default]
    Failed,
    /// The command does not exist in the sandbox.
    CommandNotFound,
    /// The command exists and cannot be executed.
    CommandNotExecutable,
    /// The command's working directory cannot be entered.
    NoWorkingDirectory,
    /// The kernel, or a policy of the machine, refuses to let this user set up namespaces.
    NamespacesRefused,
    /// The value at this path of a JSON document is wrong.
    Setting(String),
    /// This host path cannot be id-mapped.
    NoIdMap(#[serde(with = "text::exact")] PathBuf),
}

/// Displays as one line, `what: cause; remedy`, with control characters escaped.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Error {
    pub kind: Kind,
    what: String,
    errno: Option<i32>,
    remedy: Option<String>,
}

impl Error {
    pub fn new(what: impl Into<String>) -> Self {
        Self { kind: Kind::Failed, what: what.into(), errno: None, remedy: None }
    }

    #[must_use]
    pub fn with_kind(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }

    #[must_use]
    pub fn with_remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }

    pub fn errno(&self) -> Option<Errno> {
        self.errno.map(Errno::from_raw_os_error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", text::escaped(&self.what))?;
        if let Some(errno) = self.errno {
            let (initial, rest) = nix::errno::Errno::from_raw(errno).desc().split_at(1);
            write!(f, ": {}{rest}", initial.to_lowercase())?;
        }
        match &self.remedy {
            Some(remedy) => write!(f, "; {}", text::escaped(remedy)),
            None => Ok(()),
        }
    }
}

impl std::error::Error for Error {}

/// A lower-level failure that an [`Error`] can explain.
pub trait Cause {
    fn explain(self, what: String) -> Error;
}

impl Cause for Errno {
    fn explain(self, what: String) -> Error {
        Error { errno: Some(self.raw_os_error()), ..Error::new(what) }
    }
}

impl Cause for nix::errno::Errno {
    fn explain(self, what: String) -> Error {
        Errno::from_raw_os_error(self as i32).explain(what)
    }
}

impl Cause for io::Error {
    fn explain(self, what: String) -> Error {
        match Errno::from_io_error(&self) {
            Some(errno) => errno.explain(what),
            None => Error::new(format!("{what}: {self}")),
        }
    }
}

impl Cause for Error {
    fn explain(self, what: String) -> Error {
        Error { what: format!("{what}: {}", self.what), ..self }
    }
}

/// Says what was being attempted when a call failed.
pub trait Context<T> {
    fn context<S: Into<String>>(self, what: impl FnOnce() -> S) -> Result<T>;
}

impl<T, E: Cause> Context<T> for Result<T, E> {
    fn context<S: Into<String>>(self, what: impl FnOnce() -> S) -> Result<T> {
        self.map_err(|cause| cause.explain(what().into()))
    }
}

/// Returns an [`Error`] made from a format string.
#[macro_export]
macro_rules! fail {
    ($($format:tt)*) => {
        return Err($crate::Error::new(format!($($format)*)))
    };
}
