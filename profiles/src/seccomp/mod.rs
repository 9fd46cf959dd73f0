//! Seccomp filters: the built-in ones, compiled with the program, and the user's, in Docker's format
//! or the OCI runtime specification's.

mod bpf;
mod cache;
mod compile;
mod format;
mod names;
mod oci;
#[cfg(test)]
mod tests;
mod words;

use std::path::Path;

use aio_sys::{Error, Result, fail};
pub use format::kernel_version;
use libc::{SECCOMP_RET_ACTION_FULL, SECCOMP_RET_DATA, SECCOMP_RET_ERRNO, SECCOMP_RET_USER_NOTIF};
pub use names::name as call_name;
pub use oci::{Compiled, Oci, Support};

use crate::Capability;

// The built-in rules spell these values out.
const _: () = assert!(libc::O_CREAT == 0o100 && libc::TIOCSTI == 0x5412 && libc::EAFNOSUPPORT == 97);

macro_rules! built_in {
    ($name:literal) => {
        include_bytes!(concat!(env!("OUT_DIR"), "/", $name))
    };
}

/// What the sandbox has that its filter must look after.
#[derive(Clone, Copy, Default)]
pub struct Guards {
    /// A host folder is writable, so setuid bits and devices must not be made.
    pub writable_share: bool,
    /// An overlay is writable, so pid 1 must see each rename.
    pub writable_overlay: bool,
    /// There is one user only, so a change of owner succeeds without effect.
    pub pretends_to_chown: bool,
}

/// The complete filter: the guards, then `custom` or else the default allow-list.
pub fn assemble(guards: Guards, custom: Option<&[u8]>) -> Result<Vec<u8>> {
    let mut program = built_in!("terminal").to_vec();
    if guards.writable_share {
        bpf::chain(&mut program, built_in!("shares"));
    }
    if custom.is_none() {
        bpf::chain(&mut program, built_in!("arguments"));
    }
    bpf::chain(&mut program, custom.unwrap_or(built_in!("allowed")));
    if guards.pretends_to_chown {
        bpf::chain(&mut program, built_in!("owners"));
    }
    if guards.writable_overlay {
        bpf::chain(&mut program, built_in!("renames"));
    }
    bpf::check_length(&program)?;
    Ok(program)
}

/// `program` with each call that it would hand to a listener decided on the spot.
pub fn without_listener(program: &[u8]) -> Vec<u8> {
    let mut program = program.to_vec();
    bpf::map_results(&mut program, |result| match result & SECCOMP_RET_ACTION_FULL {
        SECCOMP_RET_USER_NOTIF if result & SECCOMP_RET_DATA == 0 => libc::SECCOMP_RET_ALLOW,
        SECCOMP_RET_USER_NOTIF => SECCOMP_RET_ERRNO | result & SECCOMP_RET_DATA,
        _ => result,
    });
    program
}

/// A profile in Docker's format, resolved for this machine.
pub struct Custom {
    rules: compile::Rules,
    /// The `SECCOMP_FILTER_FLAG` bits to install it with.
    pub flags: u32,
}

impl Custom {
    pub fn parse(json: &str, capabilities: &[Capability]) -> Result<Self> {
        let mut parser = serde_json::Deserializer::from_str(json);
        let profile: format::Profile =
            serde_path_to_error::deserialize(&mut parser).map_err(|error| Error::new(error.to_string()))?;
        parser.end().map_err(|error| Error::new(error.to_string()))?;
        let rules = profile.resolve(&format::Machine {
            capabilities: capabilities.iter().map(Capability::to_string).collect(),
            kernel: format::running_kernel(),
        })?;
        let mut results = rules.rules.iter().map(|rule| rule.result).chain([rules.default]);
        if results.any(|result| result & SECCOMP_RET_ACTION_FULL == SECCOMP_RET_USER_NOTIF) {
            fail!("SCMP_ACT_NOTIFY needs a listener, which aio-run does not connect to");
        }
        Ok(Self { rules, flags: profile.flags() })
    }

    /// Names that the profile restricts and that are not system calls: probably misspelt.
    pub fn unknown_denials(&self) -> impl Iterator<Item = &str> {
        self.rules.unknown_denials()
    }

    /// The program, from the folder `cache` if it has been compiled before.
    pub fn compile(&self, cache: Option<&Path>) -> Result<Vec<u8>> {
        let compile = || Ok(cache::Entry { program: self.rules.compile()?, warnings: Vec::new() });
        Ok(cache::get_or_compile(cache, &("docker", format!("{:?}", self.rules)), compile)?.program)
    }
}
