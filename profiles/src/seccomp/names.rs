//! System call names and ABIs, including the calls that are newer than libseccomp.

pub use aio_sys::seccomp::native_abi;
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

/// The other ABIs whose programs this machine's kernel may run.
pub fn compatible_abis() -> Vec<ScmpArch> {
    match ScmpArch::native() {
        ScmpArch::X8664 => vec![ScmpArch::X86, ScmpArch::X32],
        ScmpArch::Aarch64 => vec![ScmpArch::Arm],
        ScmpArch::S390X => vec![ScmpArch::S390],
        _ => Vec::new(),
    }
}
