//! The setting that chooses what isolates the command.

use std::fmt;
use std::str::FromStr;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Backend {
    /// The project's own engine.
    #[default]
    Namespace,
    /// Another OCI runtime: a program's name, or its absolute path.
    Oci(String),
    Wasm,
    Docker,
    Lxc,
}

impl FromStr for Backend {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, runtime) =
            text.split_once(':').map_or((text, None), |(kind, rest)| (kind, Some(rest.trim())));
        match (kind.trim().to_ascii_lowercase().as_str(), runtime) {
            ("namespace", None) => Ok(Self::Namespace),
            ("wasm", None) => Ok(Self::Wasm),
            ("docker", None) => Ok(Self::Docker),
            ("lxc", None) => Ok(Self::Lxc),
            ("oci", None | Some("")) => Err("expected the runtime too, as in oci:runsc".into()),
            // A relative path would let the project choose the program.
            ("oci", Some(runtime)) if runtime.contains('/') && !runtime.starts_with('/') => {
                Err("expected the runtime's name, or its absolute path".into())
            }
            ("oci", Some(runtime)) => Ok(Self::Oci(runtime.into())),
            ("runsc" | "gvisor", None) => Err("for gVisor, write oci:runsc".into()),
            _ => Err("expected namespace, oci:RUNTIME, wasm, docker or lxc".into()),
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Namespace => f.write_str("namespace"),
            Self::Oci(runtime) => write!(f, "oci:{runtime}"),
            Self::Wasm => f.write_str("wasm"),
            Self::Docker => f.write_str("docker"),
            Self::Lxc => f.write_str("lxc"),
        }
    }
}
