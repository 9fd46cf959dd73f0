//! The attributes of the process: environment, limits, scheduling and labels.

use std::fs;

use aio_tests::*;

/// Asserts what a script prints as the container's process, and under exec.
#[track_caller]
fn in_run_and_exec(b: &Bundle, script: &str, expected: &str) {
    b.run(script).prints(expected);
    b.script("sleep 600").launch().exec("", script).prints(expected);
    b.runtime("delete --force $ID").ok();
}

#[apply(both)]
fn arguments_and_environment_arrive_exactly(b: &Bundle) {
    b.set("/process/args", json!(["printf", "[%s]", "", "a b", "é\n"]))
        .runtime("run $ID")
        .prints("[][a b][é\n]");
    b.set("/process/env", json!(["PATH=/bin", "A=1", "EMPTY=", "B=x=y", "A=2"]))
        .set("/process/args", json!(["env"]));
    b.host("$RT run $ID | sort").prints("A=2\nB=x=y\nEMPTY=\nHOME=/root\nPATH=/bin");
}

#[apply(both)]
fn home_comes_from_the_roots_accounts_unless_it_is_set(b: &Bundle) {
    b.write("$IMAGE/etc/passwd", "other:x:5:5::/other:/bin/sh\nroot:x:0:0::/elsewhere:/bin/sh\n");
    in_run_and_exec(b, "echo $HOME", "/elsewhere");
    b.host("rm $IMAGE/etc/passwd").ok();
    b.run("echo $HOME").prints("/");
    b.push("/process/env", json!("HOME=/given")).run("echo $HOME").prints("/given");
}

#[apply(both)]
fn a_fifo_or_an_endless_file_as_the_accounts_does_not_hang(b: &Bundle) {
    for make in ["mkfifo passwd group", "ln -s /dev/zero passwd; ln -s /dev/zero group"] {
        b.host(&format!("cd $IMAGE/etc; rm passwd group; {make}")).ok();
        let run = b.set("/process/args", json!(["echo", "ran"])).runtime("run $ID");
        run.check(
            run.stdout == "ran\n" || run.stderr.contains("passwd"),
            "a run, or an error that names the file",
        );
    }
}

#[apply(both)]
fn the_program_is_found_on_the_containers_path_or_from_its_folder(b: &Bundle) {
    b.host(
        r"cd $IMAGE; mkdir opt; printf '#!/bin/sh\necho found' > opt/tool; chmod +x opt/tool; touch etc/tool",
    )
    .ok();
    b.set("/process/args", json!(["tool"])).set("/process/env", json!(["PATH=/absent:/etc:/opt"]));
    b.runtime("run $ID").prints("found");
    b.set("/process/args", json!(["./tool"]))
        .set("/process/cwd", json!("/opt"))
        .runtime("run $ID")
        .prints("found");
}

#[apply(both)]
fn a_missing_working_folder_is_made_and_a_relative_one_refused(b: &Bundle) {
    b.set("/process/cwd", json!("/new/folder")).run("pwd").prints("/new/folder");
    b.set("/process/cwd", json!("tmp")).run("pwd").rejected("absolute");
}

#[apply(both)]
fn the_umask_is_022_unless_it_is_given(b: &Bundle) {
    b.script("umask").host("umask 077; $RT run $ID").prints("0022");
    b.set("/process/user/umask", json!(0o027)).run("umask").prints("0027");
}

#[apply(both)]
fn resource_limits_are_set(b: &Bundle) {
    for (kind, soft, hard) in [("NOFILE", 20, 30), ("CORE", 0, 512), ("CPU", 500, 600)] {
        b.push("/process/rlimits", json!({"type": format!("RLIMIT_{kind}"), "soft": soft, "hard": hard}));
    }
    let script = "echo $(grep -E 'cpu time|core|open files' /proc/self/limits | tr -cd '0-9 ')";
    in_run_and_exec(b, script, "500 600 0 512 20 30");
}

#[apply(both)]
fn a_limit_that_cannot_be_set_is_an_error(b: &Bundle) {
    let limit = |kind, soft| json!([{"type": kind, "soft": soft, "hard": 100}]);
    b.set("/process/rlimits", limit("RLIMIT_NOSUCH", 1)).run("echo ran").rejected("RLIMIT_NOSUCH");
    b.set("/process/rlimits", limit("RLIMIT_CORE", 200)).run("echo ran").rejected("");
    b.is_clean();
}

#[apply(both)]
fn the_oom_score_is_set_or_else_inherited(b: &Bundle) {
    b.script("cat /proc/self/oom_score_adj");
    b.host("echo 700 > /proc/self/oom_score_adj; $RT run $ID").prints("700");
    in_run_and_exec(b.set("/process/oomScoreAdj", json!(800)), "cat /proc/self/oom_score_adj", "800");
}

#[apply(both)]
fn the_scheduler_is_set(b: &Bundle) {
    b.set("/process/scheduler", json!({"policy": "SCHED_BATCH", "nice": 19}));
    in_run_and_exec(b, "cut -d' ' -f19,41 /proc/self/stat", "19 3");
    b.set("/process/scheduler", json!({"policy": "SCHED_NOSUCH"})).run("echo ran").rejected("SCHED_NOSUCH");
}

#[apply(both)]
fn the_io_priority_is_set(b: &Bundle) {
    b.set("/process/ioPriority", json!({"class": "IOPRIO_CLASS_BE", "priority": 6}));
    in_run_and_exec(b, "ionice -p $$", "best-effort: prio 6");
    b.set("/process/ioPriority/priority", json!(8)).run("echo ran").rejected("riority");
}

#[apply(both)]
fn exec_gets_its_processor_affinity(b: &Bundle) {
    let allowed = "grep Cpus_allowed_list /proc/self/status | cut -f2";
    let all = b.host(allowed).text().to_owned();
    let Some((_, last)) = all.rsplit_once(['-', ',']) else { return skip("there is one processor") };
    b.set("/process/execCPUAffinity", json!({"initial": all, "final": last}));
    assert_ne!(b.run(allowed).text(), last, "the first process is left alone");
    b.script("sleep 600").launch().exec("", allowed).prints(last);
}

#[cfg(target_arch = "x86_64")]
#[apply(both)]
fn the_personality_is_set(b: &Bundle) {
    in_run_and_exec(b.set("/linux/personality", json!({"domain": "LINUX32"})), "uname -m", "i686");
    b.set("/linux/personality/domain", json!("LINUX")).run("uname -m").prints("x86_64");
}

#[apply(both)]
fn the_memory_policy_is_set(b: &Bundle) {
    if !fs::exists("/proc/self/numa_maps").unwrap() {
        return skip("the kernel has no NUMA support");
    }
    b.set(
        "/linux/memoryPolicy",
        json!({"mode": "MPOL_BIND", "nodes": "0", "flags": ["MPOL_F_STATIC_NODES"]}),
    );
    in_run_and_exec(b, "head -n 1 /proc/self/numa_maps | cut -d' ' -f2", "bind=static:0");
    b.set("/linux/memoryPolicy/mode", json!("MPOL_NOSUCH")).run("echo ran").rejected("MPOL_NOSUCH");
}

/// No such profile is loaded, whether or not the kernel has AppArmor.
#[apply(both)]
fn an_apparmor_profile_that_cannot_be_applied_is_an_error(b: &Bundle) {
    b.launch().exec("--apparmor $ID", "echo ran").rejected("rmor");
    b.runtime("delete --force $ID").ok();
    b.set("/process/apparmorProfile", json!(b.id())).run("echo ran").rejected("rmor");
}

#[apply(both)]
fn an_selinux_label_without_selinux_is_an_error(b: &Bundle) {
    if fs::exists("/sys/fs/selinux/enforce").unwrap() {
        return skip("the machine has SELinux");
    }
    let label = "system_u:system_r:container_t:s0";
    b.set("/process/selinuxLabel", json!(label)).run("echo ran").rejected("inux");
    b.unset("/process/selinuxLabel").set("/linux/mountLabel", json!(label)).run("echo ran").rejected("");
    b.unset("/linux/mountLabel").script("sleep 600").launch();
    b.exec(&format!("--process-label {label}"), "echo ran").rejected("inux");
}

#[apply(root_only)]
fn intel_rdt_without_its_file_system_is_an_error(b: &Bundle) {
    if b.host("cat /proc/mounts").stdout.contains("resctrl") {
        return skip("the machine has Intel RDT");
    }
    b.set("/linux/intelRdt", json!({"closID": b.id(), "l3CacheSchema": "L3:0=f"}))
        .run("echo ran")
        .rejected("");
    b.is_clean();
}

/// The runtime's own descriptors and processes must not count against these.
#[apply(both)]
fn the_tightest_limits_still_start(b: &Bundle) {
    let limit = |kind, most| json!({"type": kind, "soft": most, "hard": most});
    b.set(
        "/process/rlimits",
        json!([limit("RLIMIT_NOFILE", 4), limit("RLIMIT_FSIZE", 0), limit("RLIMIT_AS", 16 << 20)]),
    );
    b.set("/process/args", json!(["echo", "ran"])).runtime("run $ID").prints("ran");
    b.set("/process/args", json!(["sleep", "600"])).create().runtime("start $ID").ok();
    b.runtime("exec $ID echo ran").prints("ran");
}

#[apply(root_only)]
fn what_takes_the_machines_root_is_set_for_another_user(b: &Bundle) {
    if std::env::var_os("AIO_GUEST").is_none() {
        return skip("it takes CAP_SYS_RESOURCE and a real-time budget, so it runs in the guest");
    }
    b.set("/process/user", json!({"uid": 12, "gid": 34})).set("/process/oomScoreAdj", json!(-900));
    b.set("/process/rlimits", json!([{"type": "RLIMIT_NOFILE", "soft": 1_000_000, "hard": 1_000_000}]));
    b.set("/process/scheduler", json!({"policy": "SCHED_FIFO", "priority": 7}));
    in_run_and_exec(
        b,
        "cut -d' ' -f40,41 /proc/self/stat; cat /proc/self/oom_score_adj; ulimit -Hn",
        "7 1\n-900\n1000000",
    );
}
