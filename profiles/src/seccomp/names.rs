//! System call names and ABIs, including the calls that are newer than libseccomp.

use std::cell::OnceCell;
use std::collections::HashMap;

pub use aio_sys::seccomp::native_abi;
use libseccomp::{ScmpArch, ScmpSyscall};

/// From Linux 5.1, a new call has the same number on every architecture.
pub const FIRST_SHARED_NUMBER: u32 = 424;

/// The calls that libseccomp 2.5 may lack, numbered from [`FIRST_RECENT`].
const RECENT: [&str; 30] = [
    "mount_setattr",
    "quotactl_fd",
    "landlock_create_ruleset",
    "landlock_add_rule",
    "landlock_restrict_self",
    "memfd_secret",
    "process_mrelease",
    "futex_waitv",
    "set_mempolicy_home_node",
    "cachestat",
    "fchmodat2",
    "map_shadow_stack",
    "futex_wake",
    "futex_wait",
    "futex_requeue",
    "statmount",
    "listmount",
    "lsm_get_self_attr",
    "lsm_set_self_attr",
    "lsm_list_modules",
    "mseal",
    "setxattrat",
    "getxattrat",
    "listxattrat",
    "removexattrat",
    "open_tree_attr",
    "file_getattr",
    "file_setattr",
    "listns",
    "rseq_slice_yield",
];
const FIRST_RECENT: u32 = 442;

/// Shared numbers stay below this. Above it are x32's and Arm's private calls.
const END_OF_SHARED_NUMBERS: u32 = 512;
pub const X32_BIT: u32 = aio_sys::seccomp::X32_BIT as u32;

/// One way of making system calls, with its own numbers.
pub struct Abi {
    pub arch: ScmpArch,
    /// Its `AUDIT_ARCH` value.
    pub audit: u32,
    /// Its lowest number.
    pub base: u32,
    by_name: OnceCell<HashMap<String, u32>>,
}

/// The numbers by which an ABI reaches a call.
#[derive(Clone, Copy, Default)]
pub struct Numbers {
    pub direct: Option<u32>,
    /// That of `socketcall` or `ipc`, whose first argument selects the call.
    pub multiplexer: Option<u32>,
}

impl Abi {
    /// `arch` is the native ABI or one of [`compatible_abis`].
    pub fn new(arch: ScmpArch) -> Option<Self> {
        let audit = match arch {
            ScmpArch::X86 => 0x4000_0003,
            ScmpArch::Arm => 0x4000_0028,
            ScmpArch::S390 => 0x16,
            _ => native_abi()?.1,
        };
        let base = if arch == ScmpArch::X32 { X32_BIT } else { 0 };
        Some(Self { arch, audit, base, by_name: OnceCell::new() })
    }

    pub fn numbers(&self, name: &str) -> Numbers {
        let real = |call: ScmpSyscall| u32::try_from(call.as_raw_syscall()).ok();
        let Ok(call) = ScmpSyscall::from_name_by_arch(name, self.arch) else {
            return Numbers { direct: self.beyond_library(name), multiplexer: None };
        };
        if let direct @ Some(_) = real(call) {
            return Numbers { direct, multiplexer: None };
        }
        let multiplexer = ScmpSyscall::from_name_by_arch_rewrite(name, self.arch).ok().and_then(real);
        // libseccomp gives the direct number of a multiplexed call only when asked the other way round.
        let named =
            |number| Some((ScmpSyscall::from(number as i32).get_name_by_arch(self.arch).ok()?, number));
        let by_name = || self.by_name.get_or_init(|| (0..FIRST_SHARED_NUMBER).filter_map(named).collect());
        Numbers { direct: multiplexer.and_then(|_| by_name().get(name).copied()), multiplexer }
    }

    fn beyond_library(&self, name: &str) -> Option<u32> {
        match (self.arch, name) {
            (ScmpArch::X8664, "uretprobe") => Some(335),
            (ScmpArch::X8664, "uprobe") => Some(336),
            (ScmpArch::Riscv64, "riscv_hwprobe") => Some(258),
            _ => Some(self.base + FIRST_RECENT + RECENT.iter().position(|recent| *recent == name)? as u32),
        }
    }

    /// Numbers above the shared ones that have long been in use, and so say nothing of a call's age.
    pub fn private_numbers(&self) -> std::ops::Range<u32> {
        match self.arch {
            ScmpArch::X32 => X32_BIT + END_OF_SHARED_NUMBERS..X32_BIT + 548,
            ScmpArch::Arm => 0xf_0000..0xf_0800,
            _ => self.base..self.base,
        }
    }
}

/// The call's number on the native ABI, if it has one.
pub fn number(name: &str) -> Option<u32> {
    Abi::new(ScmpArch::native())?.numbers(name).direct
}

/// The name of a call of the native ABI.
pub fn name(number: u32) -> String {
    let recent = || (FIRST_RECENT..).zip(RECENT).find(|(recent, _)| *recent == number);
    ScmpSyscall::from(number as i32)
        .get_name()
        .unwrap_or_else(|_| recent().map_or_else(|| number.to_string(), |(_, name)| name.to_owned()))
}

/// The other ABIs whose programs this machine's kernel may run.
pub fn compatible_abis() -> Vec<ScmpArch> {
    match ScmpArch::native() {
        ScmpArch::X8664 => vec![ScmpArch::X86, ScmpArch::X32],
        ScmpArch::Aarch64 => vec![ScmpArch::Arm],
        ScmpArch::S390X => vec![ScmpArch::S390],
        _ => Vec::new(),
    }
}
