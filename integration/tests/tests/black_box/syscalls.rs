//! The system call filter: the built-in one, and profiles in Docker's format.

use aio_tests::*;
use libc::*;
use serde_json::{Value, json};

/// Each call's arguments are such that it would change nothing if it got through.
#[track_caller]
fn assert_errnos(w: &World, flags: &str, calls: &[(c_long, &str, &str)]) {
    let line =
        |(number, arguments, _): &(_, &str, _)| format!("echo {number} $(syscall {number} {arguments})\n");
    let expected: Vec<_> = calls.iter().map(|(number, _, errno)| format!("{number} {errno}")).collect();
    w.inside(flags, &calls.iter().map(line).collect::<String>()).prints(&expected.join("\n"));
}

fn allow_all_but(w: &World, rules: Value) {
    w.write("../filter.json", json!({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": rules}).to_string());
}

fn deny_getppid(w: &World, errno: i32) {
    allow_all_but(w, json!([{"names": ["getppid"], "action": "SCMP_ACT_ERRNO", "errnoRet": errno}]));
}

const CUSTOM: &str = "--seccomp ../filter.json";

#[apply(both)]
fn risky_calls_get_their_errnos(w: &World) {
    w.probe("syscall");
    let calls = [
        (SYS_getpid, "", "ok"),
        (SYS_socket, "1 1", "ok"),
        (SYS_unshare, "0x400", "ok"),
        (SYS_unshare, "0x10000000", "EPERM"),
        (SYS_clone, "0x10000200 0x10000200", "EPERM"),
        (SYS_clone3, "", "ENOSYS"),
        (SYS_setns, "-1", "EPERM"),
        (SYS_io_uring_setup, "", "EPERM"),
        (SYS_keyctl, "-1", "EPERM"),
        (SYS_add_key, "", "EPERM"),
        (SYS_request_key, "", "EPERM"),
        (SYS_bpf, "-1", "EPERM"),
        (SYS_userfaultfd, "1", "EPERM"),
        (SYS_perf_event_open, "", "EPERM"),
        (SYS_mount, "", "EPERM"),
        (SYS_open_by_handle_at, "-1", "EPERM"),
        (SYS_socket, "38 5", "EAFNOSUPPORT"),
        (SYS_socket, "40 1", "EAFNOSUPPORT"),
        (SYS_socket, "0x100000026 5", "EAFNOSUPPORT"),
        (SYS_socket, "0x10000000f 3 2", "EAFNOSUPPORT"),
        (SYS_lookup_dcookie, "", "ENOSYS"),
        (1000, "", "ENOSYS"),
    ];
    assert_errnos(w, "", &calls);
    assert_errnos(w, "--profile build", &calls);
}

#[cfg(target_arch = "x86_64")]
#[apply(both)]
fn other_abis_are_refused(w: &World) {
    w.probe("foreign_abi");
    if w.host("foreign_abi").stdout != "ok\n" {
        return skip("this kernel has no 32-bit entry");
    }
    w.inside("", "echo started; foreign_abi || true").ok().shows("started").never_mentions("ok");
}

#[apply(both)]
fn a_docker_profile_replaces_the_filter(w: &World) {
    w.probe("syscall");
    let when = |value| json!([{"index": 0, "value": value, "op": "SCMP_CMP_EQ"}]);
    allow_all_but(
        w,
        json!([
            {"names": ["getppid"], "action": "SCMP_ACT_ERRNO"},
            {"names": ["getsid"], "action": "SCMP_ACT_ERRNO", "errnoRet": EXDEV, "args": when(1)},
            {"names": ["getpgid"], "action": "SCMP_ACT_ERRNO", "excludes": {"caps": ["CAP_KILL"]}},
        ]),
    );
    let calls = [
        (SYS_getppid, "", "EPERM"),
        (SYS_getsid, "1", "EXDEV"),
        (SYS_getsid, "0", "ok"),
        (SYS_getpgid, "", "EPERM"),
        (SYS_setns, "-1", "EBADF"),
    ];
    assert_errnos(w, CUSTOM, &calls);
    assert_errnos(w, &format!("{CUSTOM} --cap-add KILL"), &[(SYS_getpgid, "", "ok")]);
}

#[apply(both)]
fn a_cached_filter_equals_a_fresh_one_also_when_only_an_errno_differs(w: &World) {
    w.probe("syscall");
    let plan = || w.host(&format!("aio-run {CUSTOM} --workspace none --dry-run -- true")).json();
    for (errno, name) in [(EXDEV, "EXDEV"), (ENODEV, "ENODEV"), (EXDEV, "EXDEV")] {
        deny_getppid(w, errno);
        let before = plan();
        assert_errnos(w, CUSTOM, &[(SYS_getppid, "", name)]);
        assert_errnos(w, CUSTOM, &[(SYS_getppid, "", name)]);
        assert_eq!(before, plan());
    }
}

#[apply(both)]
fn a_damaged_cache_is_not_used(w: &World) {
    w.probe("syscall");
    deny_getppid(w, EXDEV);
    assert_errnos(w, CUSTOM, &[(SYS_getppid, "", "EXDEV")]);
    w.host("find $AIO_HOME/cache -type f -print -exec truncate -s -8 {} + | grep .").ok();
    assert_errnos(w, CUSTOM, &[(SYS_getppid, "", "EXDEV")]);
}

#[apply(both)]
fn a_filter_that_kills_is_named(w: &World) {
    w.probe("syscall");
    allow_all_but(w, json!([{"names": ["getsid"], "action": "SCMP_ACT_KILL_PROCESS"}]));
    w.host(&format!("aio-run {CUSTOM} -- syscall {SYS_getsid}")).exits(128 + SIGSYS).says("--seccomp");
}

#[apply(both)]
fn a_denial_of_an_unknown_call_is_not_skipped_in_silence(w: &World) {
    allow_all_but(w, json!([{"names": ["no_such_call"], "action": "SCMP_ACT_ERRNO"}]));
    w.inside(CUSTOM, "true").says("no_such_call");
}

#[apply(both)]
fn a_filter_that_allows_nothing_ends_with_an_error(w: &World) {
    w.write("../filter.json", r#"{"defaultAction": "SCMP_ACT_ERRNO"}"#);
    let run = w.inside(CUSTOM, "echo ran");
    run.check([125, 126].contains(&run.code), "status 125 or 126").in_one_line();
}
