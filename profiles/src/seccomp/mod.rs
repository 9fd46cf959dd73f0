//! Seccomp filters: the built-in ones, compiled with the program, and the user's, in Docker's format.

mod bpf;
mod compile;
mod format;
mod names;
#[cfg(test)]
mod tests;

use aio_sys::{Error, Result, fail};
pub use format::kernel_version;
use libc::{SECCOMP_RET_ACTION_FULL, SECCOMP_RET_DATA, SECCOMP_RET_ERRNO, SECCOMP_RET_USER_NOTIF};
pub use names::name as call_name;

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
    if guards.writable_overlay {
        bpf::chain(&mut program, built_in!("renames"));
    }
    if program.len() > bpf::MAX_BYTES {
        fail!("the seccomp filter is longer than the kernel's limit of 4096 instructions");
    }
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
            kernel: kernel_version(&rustix::system::uname().release().to_string_lossy()).unwrap_or_default(),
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

    /// Text that differs whenever [`compile`](Self::compile) could give other bytes.
    pub fn fingerprint(&self) -> String {
        // A built-in filter stands for the compiler: it changes with it, and with libseccomp's tables.
        let compiler = (env!("CARGO_PKG_VERSION"), names::first_beyond_library(), built_in!("terminal"));
        format!("{compiler:?} {:?}", self.rules)
    }

    pub fn compile(&self) -> Result<Vec<u8>> {
        self.rules.compile()
    }
}
