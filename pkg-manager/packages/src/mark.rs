//! Why a package is installed. Each has a small file of its own, so that image layers compose.

use serde::{Deserialize, Serialize};

use crate::stored::Format;
use crate::{Name, Requirement};

/// The default, a package that was asked for by name alone, needs no file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mark {
    format: Format,
    /// It goes when nothing needs it.
    pub dependency: bool,
    /// What was asked for, if that limits the version.
    pub pin: Option<Requirement>,
}

impl Mark {
    /// The mark of the package `name`, in an installation that was asked for `requirements`.
    pub fn of(name: &Name, requirements: &[Requirement]) -> Self {
        let mut own = requirements.iter().filter(|requirement| requirement.name == *name).peekable();
        let dependency = own.peek().is_none();
        Self { format: Format, dependency, pin: own.rfind(|own| own.limits_versions()).cloned() }
    }

    /// Beside the package. No package's name starts with a dot.
    pub fn file_name(name: &Name) -> String {
        format!(".{name}.json")
    }
}
