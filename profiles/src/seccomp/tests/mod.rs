//! Runs compiled filters in a small interpreter and compares them with their source.

mod cached;
mod equivalence;
mod interpreter;
mod runtime_spec;

use libc::{SECCOMP_RET_ALLOW as ALLOW, SECCOMP_RET_KILL_PROCESS};

use self::interpreter::run;
use super::*;

const I386: u32 = 0x4000_0003;

fn errno(number: i32) -> u32 {
    SECCOMP_RET_ERRNO | number as u32
}

fn call(program: &[u8], name: &str, arguments: &[u64]) -> u32 {
    let mut all = [0; 6];
    all[..arguments.len()].copy_from_slice(arguments);
    run(program, names::native_abi().unwrap().1, names::number(name).unwrap(), all)
}

fn custom(json: &str, capabilities: &[&str]) -> Vec<u8> {
    let capabilities: Vec<Capability> = capabilities.iter().map(|name| name.parse().unwrap()).collect();
    assemble(Guards::default(), Some(&Custom::parse(json, &capabilities).unwrap().compile(None).unwrap()))
        .unwrap()
}

#[test]
fn default_filter_gives_every_number_the_result_in_its_source() {
    let source: format::Profile = toml::from_str(include_str!("../../../seccomp/allowed.toml")).unwrap();
    let rules = source.resolve(&format::Machine { capabilities: Vec::new(), kernel: (0, 0) }).unwrap();
    assert_eq!(rules.unknown_denials().collect::<Vec<_>>(), [""; 0]);
    let program = assemble(Guards::default(), None).unwrap();
    for number in (0..2048).chain([0x4000_0000, 0x4000_0027, u32::MAX - 1]) {
        let rule = rules.rules.iter().find(|rule| names::number(&rule.name) == Some(number));
        let expected = rule.map_or(errno(libc::ENOSYS), |rule| rule.result);
        assert_eq!(run(&program, names::native_abi().unwrap().1, number, [0; 6]), expected, "call {number}");
        assert_eq!(run(&program, 0x1234, number, [0; 6]), errno(libc::ENOSYS), "foreign call {number}");
    }
}

#[test]
fn default_filter_checks_arguments_whatever_their_high_bits() {
    let program = without_listener(&assemble(Guards::default(), None).unwrap());
    assert_eq!(call(&program, "ioctl", &[0, 0x1_0000_5412]), errno(libc::EPERM));
    assert_eq!(call(&program, "ioctl", &[0, 0x5413]), ALLOW);
    assert_eq!(call(&program, "unshare", &[0x1002_0000]), errno(libc::EPERM));
    for family in (1..64).chain([0x1_0000_0026, 0x1_0000_0005]) {
        let expected = if [1, 2, 10, 16, 17].contains(&family) { ALLOW } else { errno(libc::EAFNOSUPPORT) };
        assert_eq!(call(&program, "socket", &[family]), expected, "family {family}");
    }
}

#[test]
fn share_guard_refuses_special_bits_only_where_a_file_gets_them() {
    let program = without_listener(
        &assemble(Guards { writable_share: true, writable_overlay: true, ..Guards::default() }, None)
            .unwrap(),
    );
    assert_eq!(call(&program, "fchmodat", &[0, 0, 0o4755]), errno(libc::EPERM));
    assert_eq!(call(&program, "fchmodat", &[0, 0, 0o1777]), ALLOW);
    assert_eq!(call(&program, "openat", &[0, 0, 0o101, 0o2755]), errno(libc::EPERM));
    assert_eq!(call(&program, "openat", &[0, 0, 0, 0o2755]), ALLOW);
    assert_eq!(call(&program, "mknodat", &[0, 0, 0o20644]), errno(libc::EPERM));
    assert_eq!(call(&program, "mknodat", &[0, 0, 0o10644]), ALLOW);
    assert_eq!(call(&program, "renameat2", &[0, 0, 0, 0, 4]), errno(libc::EPERM));
    assert_eq!(call(&program, "renameat2", &[0, 0, 0, 0, 1]), ALLOW);
}

#[test]
fn a_call_newer_than_libseccomp_is_still_denied() {
    let json = r#"{"defaultAction": "SCMP_ACT_ALLOW", "architectures": ["SCMP_ARCH_X86"],
        "syscalls": [{"names": ["file_setattr"], "action": "SCMP_ACT_KILL_PROCESS"}]}"#;
    let program = custom(json, &[]);
    assert_eq!(call(&program, "file_setattr", &[]), SECCOMP_RET_KILL_PROCESS);
    assert_ne!(run(&program, I386, 469, [0; 6]), ALLOW);
    assert_eq!(call(&program, "file_getattr", &[]), ALLOW);
}

#[test]
fn docker_conditions_select_rules_and_newer_calls_get_enosys() {
    let json = r#"{"defaultAction": "SCMP_ACT_ERRNO", "syscalls": [
        {"names": ["openat2"], "action": "SCMP_ACT_ALLOW", "args": null, "includes": {"minKernel": "4.8"}},
        {"names": ["read"], "action": "SCMP_ACT_ALLOW", "includes": {"minKernel": "99.0"}},
        {"names": ["chroot"], "action": "SCMP_ACT_ALLOW", "includes": {"caps": ["CAP_SYS_CHROOT"]}},
        {"names": ["write"], "action": "SCMP_ACT_ALLOW", "excludes": {"caps": ["CAP_SYS_CHROOT"]}}]}"#;
    let results = |program: Vec<u8>| {
        ["openat2", "read", "chroot", "write", "mseal"].map(|name| call(&program, name, &[]))
    };
    let (denied, missing) = (errno(libc::EPERM), errno(libc::ENOSYS));
    assert_eq!(results(custom(json, &[])), [ALLOW, denied, denied, ALLOW, missing]);
    assert_eq!(results(custom(json, &["sys_chroot"])), [ALLOW, denied, ALLOW, denied, missing]);
}

#[test]
fn a_search_too_long_for_short_jumps_stays_right() {
    let ranges: Vec<bpf::Range> = (0..512).map(|number| (number, Some(errno(number as i32)))).collect();
    let program = bpf::dispatch(&[(I386, ranges)], ALLOW);
    assert!((0..512).all(|number| run(&program, I386, number, [0; 6]) == errno(number as i32)));
    assert_eq!(run(&program, 0, 7, [0; 6]), ALLOW);
}

/// What an OCI object compiles to, and its warnings.
fn compile_oci(json: &str, cache: Option<&Path>) -> Result<(Option<Compiled>, Vec<String>)> {
    let oci: Oci = serde_json::from_str(json).map_err(|error| Error::new(error.to_string()))?;
    let warnings = std::cell::RefCell::new(Vec::new());
    let compiled = oci.compile(cache, &|warning| warnings.borrow_mut().push(warning.to_owned()))?;
    Ok((compiled, warnings.into_inner()))
}
