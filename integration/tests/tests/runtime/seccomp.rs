//! The system call filter.

use aio_tests::*;
use libc::{SYS_getpgid, SYS_getsid, SYS_sched_yield};
use serde_json::Value;

pub fn denying(call: &str) -> Value {
    allowing_all_but(json!([{"names": [call], "action": "SCMP_ACT_ERRNO"}]))
}

fn allowing_all_but(rules: Value) -> Value {
    json!({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": rules})
}

fn filter(b: &Bundle, rules: Value) -> &Bundle {
    b.set("/linux/seccomp", allowing_all_but(rules))
}

/// A call that succeeds whatever its arguments are.
fn harmless(arguments: &str) -> String {
    format!("syscall {SYS_sched_yield} {arguments}\n")
}

#[apply(both)]
fn a_denied_call_fails_in_run_and_exec(b: &Bundle) {
    b.with_probe("syscall").run(&harmless("")).prints("ok");
    for no_new_privileges in [true, false] {
        b.set("/linux/seccomp", denying("sched_yield"))
            .set("/process/noNewPrivileges", json!(no_new_privileges));
        b.run(&harmless("")).prints("EPERM");
        b.script("sleep 600").launch().exec("", &harmless("")).prints("EPERM");
        b.runtime("delete -f $ID").ok();
    }
}

#[apply(both)]
fn each_action_has_its_effect(b: &Bundle) {
    b.with_probe("syscall");
    let killed = format!("status {}", 128 + libc::SIGSYS);
    for (action, expected) in [
        ("LOG", "ok"),
        ("TRACE", "ENOSYS"),
        ("TRAP", &killed),
        ("KILL", &killed),
        ("KILL_THREAD", &killed),
        ("KILL_PROCESS", &killed),
    ] {
        filter(b, json!([{"names": ["sched_yield"], "action": format!("SCMP_ACT_{action}")}]));
        b.run(&format!("syscall {SYS_sched_yield} || echo status $?")).prints(expected);
    }
}

#[apply(both)]
fn each_operator_compares_all_64_bits(b: &Bundle) {
    let (below, value, above) = ("5", 0x1_0000_0005_u64, "0x200000005");
    b.with_probe("syscall")
        .script(&[below, &value.to_string(), above].map(|word| harmless(&format!("0 {word}"))).concat());
    for (operator, denied) in [
        ("EQ", "-x-"),
        ("NE", "x-x"),
        ("LT", "x--"),
        ("LE", "xx-"),
        ("GT", "--x"),
        ("GE", "-xx"),
        ("MASKED_EQ", "x-x"),
    ] {
        let test = json!({"index": 1, "value": value, "valueTwo": if operator == "MASKED_EQ" { 5 } else { 0 }, "op": format!("SCMP_CMP_{operator}")});
        filter(b, json!([{"names": ["sched_yield"], "action": "SCMP_ACT_ERRNO", "args": [test]}]));
        assert_eq!(
            b.runtime("run $ID").text().replace("EPERM", "x").replace("ok", "-").replace('\n', ""),
            denied,
            "{operator}"
        );
    }
}

#[apply(both)]
fn tests_of_different_arguments_must_all_hold_and_of_one_argument_any(b: &Bundle) {
    let equals = |index, value| json!({"index": index, "value": value, "op": "SCMP_CMP_EQ"});
    let rule = |tests| json!([{"names": ["sched_yield"], "action": "SCMP_ACT_ERRNO", "args": tests}]);
    b.with_probe("syscall").script(&["1 2", "1 0", "2 2", "3 2"].map(harmless).concat());
    filter(b, rule([equals(0, 1), equals(1, 2)])).runtime("run $ID").prints("EPERM\nok\nok\nok");
    filter(b, rule([equals(0, 1), equals(0, 2)])).runtime("run $ID").prints("EPERM\nEPERM\nEPERM\nok");
}

/// What BusyBox, a probe and any runtime need between installing the filter and their end.
const NEEDED: &str = "access arch_prctl brk capget capset chdir clone close close_range dup2 dup3 epoll_ctl epoll_pwait \
    execve exit exit_group faccessat faccessat2 fchdir fcntl fork fstat fstatfs futex getcwd getdents64 getegid geteuid \
    getgid getpid getppid getrandom gettid getuid ioctl madvise mmap mprotect munmap nanosleep newfstatat open openat \
    openat2 pipe2 poll ppoll prctl prlimit64 read readlink readlinkat recvfrom recvmsg rseq rt_sigaction \
    rt_sigprocmask rt_sigreturn sched_yield sendmsg sendto set_robust_list set_tid_address setgid setgroups setresgid \
    setresuid setuid sigaltstack stat statx tgkill uname wait4 write";

#[apply(both)]
fn an_allow_list_gives_its_errno_and_enosys_for_newer_calls(b: &Bundle) {
    let names: Vec<_> = NEEDED.split(' ').collect();
    b.with_probe("syscall").set(
        "/linux/seccomp",
        json!({"defaultAction": "SCMP_ACT_ERRNO", "defaultErrnoRet": libc::EXDEV, "syscalls": [{"names": names, "action": "SCMP_ACT_ALLOW"}]}),
    );
    let calls = [SYS_sched_yield, SYS_getsid, libc::SYS_mount_setattr]
        .map(|call| format!("syscall {call}\n"))
        .concat();
    b.run(&calls).prints("ok\nEXDEV\nENOSYS");
    b.unset("/linux/seccomp").run(&calls).ok().never_mentions("ENOSYS");
}

#[cfg(target_arch = "x86_64")]
#[apply(both)]
fn rules_hold_for_each_listed_architecture_and_others_are_shut(b: &Bundle) {
    if b.with_probe("foreign_abi").host("foreign_abi").stdout != "ok\n" {
        return skip("the kernel has no 32-bit entry");
    }
    let both = json!(["SCMP_ARCH_X86_64", "SCMP_ARCH_X86"]);
    b.set("/linux/seccomp", denying("swapon")).run("foreign_abi || echo refused").prints("refused");
    b.set("/linux/seccomp/architectures", both).run("foreign_abi").prints("ok");
    b.set("/linux/seccomp/syscalls/0/names", json!(["getpid"])).run("foreign_abi").prints("refused");
}

#[apply(both)]
fn flags_are_taken(b: &Bundle) {
    b.with_probe("syscall").set("/linux/seccomp", denying("sched_yield"));
    let flags = ["TSYNC", "LOG", "SPEC_ALLOW"].map(|flag| format!("SECCOMP_FILTER_FLAG_{flag}"));
    b.set("/linux/seccomp/flags", json!(flags)).run(&harmless("")).prints("EPERM");
}

#[apply(user_only)]
fn an_unknown_word_in_the_profile_is_an_error(b: &Bundle) {
    for (field, value) in [
        ("flags", json!(["NOSUCH"])),
        ("architectures", json!(["NOSUCH"])),
        ("defaultAction", json!("NOSUCH")),
        ("syscalls/0/action", json!("NOSUCH")),
        ("syscalls/0/args", json!([{"index": 0, "value": 0, "op": "NOSUCH"}])),
    ] {
        b.set("/linux/seccomp", denying("swapon")).set(&format!("/linux/seccomp/{field}"), value);
        b.run("echo ran").rejected("NOSUCH");
    }
}

#[apply(both)]
fn a_misspelt_call_warns_in_a_deny_rule_and_not_in_an_allow_rule(b: &Bundle) {
    filter(
        b.with_probe("syscall"),
        json!([{"names": ["swapno", "sched_yield"], "action": "SCMP_ACT_ERRNO"}]),
    );
    for _fresh_then_cached in 0..2 {
        b.run(&harmless("")).prints("EPERM").says("warn").says("swapno");
    }
    let names: Vec<_> = NEEDED.split(' ').chain(["swapno"]).collect();
    b.set("/linux/seccomp", json!({"defaultAction": "SCMP_ACT_ERRNO", "syscalls": [{"names": names, "action": "SCMP_ACT_ALLOW"}]}));
    b.run(&harmless("")).prints("ok").quietly();
}

#[apply(both)]
fn a_cached_filter_equals_a_fresh_one_when_only_an_errno_differs(b: &Bundle) {
    b.with_probe("syscall").script(&format!("syscall {SYS_getsid}; syscall {SYS_getpgid}"));
    for (errno, name) in [(libc::EXDEV, "EXDEV"), (libc::EBUSY, "EBUSY")].repeat(2) {
        filter(b, json!([{"names": ["getsid"], "action": "SCMP_ACT_ERRNO", "errnoRet": errno}]));
        b.runtime("run $ID").prints(&format!("{name}\nok"));
    }
}

#[apply(both)]
fn a_damaged_cache_never_weakens_the_filter(b: &Bundle) {
    b.with_probe("syscall").set("/linux/seccomp", denying("sched_yield")).run(&harmless("")).prints("EPERM");
    for damage in ["truncate -s -8", "truncate -s 0", "shred -n 1 -x"] {
        b.host(&format!("find $AIO_HOME $ROOT -type f -print -exec {damage} {{}} + 2> /dev/null || true"))
            .shows("/");
        b.runtime("run $ID").prints("EPERM");
    }
}

#[apply(both)]
fn a_cache_that_cannot_be_written_is_done_without(b: &Bundle) {
    b.set_env("AIO_HOME", &b.path("outside/canary/below"));
    b.with_probe("syscall").set("/linux/seccomp", denying("sched_yield")).run(&harmless("")).prints("EPERM");
}

#[apply(both)]
fn the_listener_receives_the_state_and_answers_calls(b: &Bundle) {
    let inbox = b.with_probe("syscall").with_probe("answer").inbox("agent");
    let answer = |listener| b.start_reading(listener, &format!("answer {}", libc::EXDEV)).finish();
    let call = format!("syscall {SYS_getsid}");
    filter(b, json!([{"names": ["getsid"], "action": "SCMP_ACT_NOTIFY"}])).run(&call).rejected("istener");
    b.set("/linux/seccomp/listenerPath", json!(inbox.path))
        .set("/linux/seccomp/listenerMetadata", json!("note"));
    b.script(&format!("{call}; ls /proc/$$/fd; echo end; sleep 600")).launch();

    let (listener, message) = inbox.receive();
    let message: Value = serde_json::from_str(&message).unwrap();
    assert_eq!((&message["fds"], &message["metadata"]), (&json!(["seccompFd"]), &json!("note")));
    assert_eq!((&message["pid"], &message["state"]["id"]), (&json!(b.pid()), &json!(b.id())));
    answer(listener).prints(&SYS_getsid.to_string());
    assert_eq!(b.awaits_output("end").output(), "EXDEV\n0\n1\n2\nend\n");

    let mut exec = b.start_runtime(&format!("exec $ID {call}"));
    answer(inbox.receive().0).ok();
    exec.finish().prints("EXDEV");
}

#[apply(both)]
fn a_listener_that_is_not_there_is_an_error(b: &Bundle) {
    filter(b, json!([{"names": ["getsid"], "action": "SCMP_ACT_NOTIFY"}]));
    b.set("/linux/seccomp/listenerPath", json!(b.path("absent"))).run("echo ran").rejected("absent");
    b.is_clean();
}

/// Without no_new_privs the filter must go in while the process is still privileged.
#[apply(root_only)]
fn a_filter_without_no_new_privileges_leaves_no_capability_behind(b: &Bundle) {
    b.set("/linux/seccomp", denying("swapon")).set("/process/noNewPrivileges", json!(false));
    b.set("/process/user", json!({"uid": 12, "gid": 34}));
    b.run("echo $(grep -E '^(CapPrm|NoNewPrivs|Seccomp):' /proc/self/status | cut -f2)")
        .prints("0000000000000000 0 2");
}

#[apply(both)]
fn a_profile_that_leaves_no_way_to_start_or_to_say_so_is_an_error(b: &Bundle) {
    b.script("sleep 600").set("/linux/seccomp", json!({"defaultAction": "SCMP_ACT_ERRNO", "syscalls": [{"names": ["exit", "exit_group"], "action": "SCMP_ACT_ALLOW"}]}));
    b.runtime("run $ID").rejected("may forbid execve");
    b.create().exec("", "true").exits(255).says("may forbid execve");
}

/// Nothing answers these, so the first one would wait for ever.
#[apply(both)]
fn handing_over_the_listener_takes_no_call_of_a_thread_library(b: &Bundle) {
    let inbox = b.inbox("agent");
    filter(
        b,
        json!([{"names": ["futex", "getcpu", "sched_yield", "sched_setaffinity"], "action": "SCMP_ACT_NOTIFY"}]),
    );
    b.set("/linux/seccomp/listenerPath", json!(inbox.path)).launch().awaits_output("started");
    for _ in 0..rounds(10) {
        let _listener = inbox.receive();
        b.exec("", "echo ran").prints("ran");
    }
}
