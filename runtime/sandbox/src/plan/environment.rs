//! The command's environment.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use aio_profiles::{EnvVar, Image, matches};

use super::{Inputs, Session};

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub fn resolve(inputs: &Inputs<'_>, session: &Session, cwd: &Path) -> Vec<OsString> {
    let policy = inputs.policy;
    let fixed: [(&str, OsString); 7] = [
        ("PATH", DEFAULT_PATH.into()),
        ("HOME", session.home.clone().into()),
        ("USER", session.user.clone().into()),
        ("LOGNAME", session.user.clone().into()),
        ("SHELL", session.shell.clone().into()),
        ("PWD", cwd.into()),
        ("AIO_SANDBOX", "1".into()),
    ];
    let mut variables: BTreeMap<OsString, OsString> =
        fixed.into_iter().map(|(name, value)| (name.into(), value)).collect();
    let callers = aio_sys::process::variable_names();
    let of_image = if policy.image == Image::Host { policy.host.env.as_slice() } else { &[] };
    for (at, EnvVar { name, value }) in of_image.iter().chain(&policy.env).enumerate() {
        if let Some(value) = value {
            variables.insert(name.into(), value.clone());
            continue;
        }
        let may_be_secret = inputs.for_display && at >= of_image.len() + policy.default_env_count;
        let passed = callers.iter().filter(|known| matches(name, known.as_bytes()));
        for (name, value) in passed.filter_map(|name| Some((name, env::var_os(name)?))) {
            variables.insert(name.clone(), if may_be_secret { "(the caller's value)".into() } else { value });
        }
    }
    variables.into_iter().map(|(name, value)| [name, value].join("=".as_ref())).collect()
}
