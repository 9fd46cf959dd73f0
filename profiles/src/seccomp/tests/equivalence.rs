//! Seeded random profiles decide every call as libseccomp's own program for them does.

use std::io::{Read, Seek};

use fastrand::Rng;
use libseccomp::{ScmpAction, ScmpArch, ScmpArgCompare, ScmpCompareOp, ScmpFilterContext, ScmpSyscall};
use serde_json::json;

use super::*;

const ACTIONS: [(&str, Option<u16>, ScmpAction); 8] = [
    ("SCMP_ACT_ALLOW", None, ScmpAction::Allow),
    ("SCMP_ACT_ERRNO", None, ScmpAction::Errno(1)),
    ("SCMP_ACT_ERRNO", Some(13), ScmpAction::Errno(13)),
    ("SCMP_ACT_KILL", None, ScmpAction::KillThread),
    ("SCMP_ACT_KILL_PROCESS", None, ScmpAction::KillProcess),
    ("SCMP_ACT_LOG", None, ScmpAction::Log),
    ("SCMP_ACT_TRACE", Some(7), ScmpAction::Trace(7)),
    ("SCMP_ACT_TRAP", None, ScmpAction::Trap),
];
const OPERATORS: [(&str, ScmpCompareOp); 6] = [
    ("SCMP_CMP_EQ", ScmpCompareOp::Equal),
    ("SCMP_CMP_NE", ScmpCompareOp::NotEqual),
    ("SCMP_CMP_LT", ScmpCompareOp::Less),
    ("SCMP_CMP_LE", ScmpCompareOp::LessOrEqual),
    ("SCMP_CMP_GT", ScmpCompareOp::Greater),
    ("SCMP_CMP_GE", ScmpCompareOp::GreaterEqual),
];
const VALUES: [u64; 6] = [0, 1, 2, 21, 0xffff_ffff, 0x1_0000_0001];
/// Multiplexed calls and their multiplexers, and calls that only some ABIs have or that they number apart.
const AWKWARD: &str = "socketcall socket bind accept accept4 recv recvmsg ipc shmat shmget semop semtimedop \
    msgctl chown32 mmap2 newfstatat readv ioctl execve set_tls clone3 clock_gettime64 getpid";

struct Case {
    json: String,
    reference: Vec<u8>,
    default: u32,
    listed: Vec<ScmpArch>,
    names: Vec<String>,
}

/// A profile, which libseccomp is handed rule by rule. None if that finds a contradiction.
fn generate(random: &mut Rng, known: &[String]) -> Option<Case> {
    let default = ACTIONS[random.usize(..ACTIONS.len())];
    let mut library = ScmpFilterContext::new(default.2).unwrap();
    let mut architectures = Vec::new();
    let mut listed = vec![ScmpArch::native()];
    for name in words::Architecture::NAMES {
        let arch = name.parse().unwrap();
        if names::compatible_abis().contains(&arch) && random.u8(..4) > 0 {
            library.add_arch(arch).unwrap();
            architectures.push(name);
            listed.push(arch);
        }
    }
    let awkward: Vec<_> = AWKWARD.split_whitespace().map(String::from).collect();
    let (mut entries, mut all_names) = (Vec::new(), Vec::new());
    for _ in 0..random.usize(1..12) {
        let (action, errno, library_action) = ACTIONS[random.usize(..ACTIONS.len())];
        let (mut arguments, mut conditions) = (Vec::new(), Vec::new());
        for index in 0..3 {
            let [value, value_two] = [(); 2].map(|()| VALUES[random.usize(..VALUES.len())]);
            let (name, operator, datum) = match OPERATORS.get(random.usize(..=OPERATORS.len())) {
                Some((name, operator)) => (*name, *operator, value),
                None => ("SCMP_CMP_MASKED_EQ", ScmpCompareOp::MaskedEqual(value), value_two),
            };
            if random.u8(..5) == 0 {
                arguments.push(json!({"index": index, "op": name, "value": value, "valueTwo": value_two}));
                conditions.push(ScmpArgCompare::new(index, operator, datum));
            }
        }
        let (pool, most) =
            if conditions.is_empty() && random.bool() { (known, 120) } else { (&awkward[..], 3) };
        let names: Vec<_> =
            (0..random.usize(1..=most)).map(|_| pool[random.usize(..pool.len())].clone()).collect();
        for name in names.iter().filter(|_| library_action != default.2) {
            library
                .add_rule_conditional(library_action, ScmpSyscall::from_name(name).unwrap(), &conditions)
                .ok()?;
        }
        entries.push(json!({"names": names, "action": action, "errnoRet": errno, "args": arguments}));
        all_names.extend(names);
    }
    // Puts a call that every ABI has first, without which libseccomp 2.5 can lose all rules of an ABI.
    let (action, errno, library_action) = ACTIONS.into_iter().find(|action| *action != default).unwrap();
    let first = ScmpSyscall::from_name("exit").unwrap();
    library.add_rule(library_action, first).unwrap().set_syscall_priority(first, u8::MAX).unwrap();
    entries.push(json!({"names": ["exit"], "action": action, "errnoRet": errno}));
    all_names.push("exit".into());
    let mut file = tempfile::tempfile().unwrap();
    library.export_bpf(&file).ok()?;
    let mut reference = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut reference)).unwrap();
    let json = json!({"defaultAction": default.0, "defaultErrnoRet": default.1,
        "architectures": architectures, "syscalls": entries});
    let default = run(&reference, names::native_abi().unwrap().1, 9999, [0; 6]);
    Some(Case { json: json.to_string(), reference, default, listed, names: all_names })
}

#[test]
fn random_profiles_decide_every_call_as_libseccomp_does() {
    let name_of = |number: u32, arch| ScmpSyscall::from(number as i32).get_name_by_arch(arch).ok();
    let abis: Vec<_> = ([ScmpArch::native()].into_iter().chain(names::compatible_abis()))
        .map(|arch| {
            let abi = names::Abi::new(arch).unwrap();
            let calls: Vec<_> =
                (abi.base..abi.base + 560).map(|number| (number, name_of(number, arch))).collect();
            (abi, calls)
        })
        .collect();
    let known: Vec<_> =
        abis.iter().flat_map(|(_, calls)| calls).filter_map(|(_, name)| name.clone()).collect();
    let mut compared = 0;
    for seed in 0..150 {
        let mut random = Rng::with_seed(seed);
        let Some(case) = generate(&mut random, &known) else { continue };
        let compiled = compile_oci(&case.json, None).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        let program = compiled.0.unwrap().program;
        let denies = ![ALLOW, libc::SECCOMP_RET_LOG, libc::SECCOMP_RET_TRACE | 7].contains(&case.default);
        for (abi, calls) in &abis {
            let is_shared = |number| !abi.private_numbers().contains(number);
            let is_named =
                |name: &Option<String>| name.as_ref().is_some_and(|name| case.names.contains(name));
            let newest = calls.iter().rfind(|(number, name)| is_shared(number) && is_named(name));
            for (number, name) in calls {
                let too_new = is_shared(number) && newest.is_none_or(|(newest, _)| number > newest);
                let is_awkward = name.as_ref().is_some_and(|name| AWKWARD.contains(name));
                for _ in 0..if is_awkward { 24 } else { 1 } {
                    let mut arguments = [(); 6].map(|()| VALUES[random.usize(..VALUES.len())]);
                    if random.bool() {
                        arguments[0] = random.u64(..25);
                    }
                    let mut expected = run(&case.reference, abi.audit, *number, arguments);
                    if too_new && denies && expected == case.default && case.listed.contains(&abi.arch) {
                        let multiplexes = matches!(name.as_deref(), Some("socketcall" | "ipc"));
                        if multiplexes {
                            continue;
                        }
                        expected = errno(libc::ENOSYS);
                    }
                    let found = run(&program, abi.audit, *number, arguments);
                    let call = (abi.arch, number, name, arguments);
                    assert_eq!(found, expected, "seed {seed}, {call:?} under {}", case.json);
                }
            }
        }
        assert_eq!(run(&program, 0x1234, 0, [0; 6]), run(&case.reference, 0x1234, 0, [0; 6]));
        compared += 1;
    }
    assert!(compared > 100, "libseccomp accepted only {compared} profiles");
}
