//! System call names and ABIs, including the calls that are newer than libseccomp.

use libseccomp::{ScmpArch, ScmpSyscall};

/// From Linux 5.1, a new call has the same number on every architecture.
pub const FIRST_SHARED_NUMBER: u32 = 424;

/// The calls that libseccomp 2.5 may lack, numbered from [`FIRST_RECENT`].
const RECENT: [&str; 28] = [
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
];
const FIRST_RECENT: u32 = 442;

/// The call's number on the native ABI, if it has one.
pub fn number(name: &str) -> Option<u32> {
    match ScmpSyscall::from_name(name) {
        Ok(call) => call.as_raw_syscall().try_into().ok(),
        Err(_) => (FIRST_RECENT..).zip(RECENT).find(|(_, recent)| *recent == name).map(|(number, _)| number),
    }
}

/// The name of a call of the native ABI.
pub fn name(number: u32) -> String {
    let recent = || (FIRST_RECENT..).zip(RECENT).find(|(recent, _)| *recent == number);
    ScmpSyscall::from(number as i32)
        .get_name()
        .unwrap_or_else(|_| recent().map_or_else(|| number.to_string(), |(_, name)| name.to_owned()))
}

/// The lowest number for which libseccomp cannot write a rule.
pub fn first_beyond_library() -> u32 {
    let known = RECENT.iter().take_while(|name| ScmpSyscall::from_name(name).is_ok()).count();
    FIRST_RECENT + known as u32
}

/// The native ABI's name in Docker's `arches` lists, and its `AUDIT_ARCH` value.
pub fn native_abi() -> Option<(&'static str, u32)> {
    Some(match std::env::consts::ARCH {
        "x86_64" => ("amd64", 0xc000_003e),
        "x86" => ("x86", 0x4000_0003),
        "aarch64" => ("arm64", 0xc000_00b7),
        "arm" => ("arm", 0x4000_0028),
        "riscv64" => ("riscv64", 0xc000_00f3),
        "loongarch64" => ("loong64", 0xc000_0102),
        "powerpc64" if cfg!(target_endian = "little") => ("ppc64le", 0xc000_0015),
        "s390x" => ("s390x", 0x8000_0016),
        _ => return None,
    })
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
