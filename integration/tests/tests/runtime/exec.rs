//! exec and its flags.

use aio_tests::*;
use rustix::process::Signal;

#[apply(both)]
fn the_streams_and_the_exit_code_pass_through(b: &Bundle) {
    let mut exec =
        b.launch().start_runtime("exec $ID sh -c 'read word; echo out $word; echo err >&2; exit 42'");
    let exec = exec.send("in\n").finish();
    assert_eq!((exec.code, &*exec.stdout, &*exec.stderr), (42, "out in\n", "err\n"));
    b.exec("", "kill -9 $$").exits(137);
    assert_eq!(b.state()["status"], "running");
}

#[apply(both)]
fn signals_are_forwarded(b: &Bundle) {
    b.launch()
        .start_runtime("exec $ID sh -c 'echo up; exec sleep 600'")
        .awaits("up")
        .signal(Signal::TERM)
        .finish()
        .exits(143);
}

#[apply(both)]
fn it_joins_every_namespace_and_the_cgroups(b: &Bundle) {
    b.push("/linux/namespaces", json!({"type": "cgroup"})).push("/linux/namespaces", json!({"type": "time"}));
    let describe =
        |pid| format!("for link in /proc/{pid}/ns/*; do readlink $link; done; cat /proc/{pid}/cgroup");
    b.launch().exec("", &describe("self")).prints(b.exec("", &describe("1")).text()).shows("time:[");
    b.exec("", "cat /etc/image-name").prints("busybox");
}

#[apply(both)]
fn flags_after_the_id_belong_to_the_command(b: &Bundle) {
    b.launch().runtime("exec $ID echo -d --cwd /x --help -- -t").prints("-d --cwd /x --help -- -t");
    b.runtime("exec $ID").rejected("");
}

#[apply(both)]
fn the_environment_and_folder_are_the_containers_unless_given(b: &Bundle) {
    b.set("/process/env", json!(["PATH=/bin", "A=a", "B=b"])).set("/process/cwd", json!("/etc")).launch();
    b.exec("", "echo $A $B $(pwd)").prints("a b /etc");
    b.exec("--cwd /tmp -e B=2 -e C=3,4=5", "echo $A $B $C $(pwd)").prints("a 2 3,4=5 /tmp");
    b.exec("--cwd /absent", "echo ran").exits(255).rejected("/absent");
}

#[apply(root_only)]
fn the_user_and_groups_can_be_given(b: &Bundle) {
    b.launch().exec("--user 12", "id -u; id -g").prints("12\n0");
    b.exec("-u 12:34 -g 56 -g 78", "id -u; id -G").prints("12\n34 56 78");
}

#[apply(both)]
fn a_capability_can_be_added(b: &Bundle) {
    let sets = "echo $(grep -E '^Cap(Prm|Eff|Bnd)' /proc/self/status | cut -f2 | cut -c15-)";
    b.grant(&["CAP_CHOWN"]).launch().exec("", sets).prints("01 01 01");
    b.exec("--cap CAP_KILL --cap CAP_SETUID", sets).prints("a1 a1 a1");
}

#[apply(both)]
fn no_new_privileges_can_be_added(b: &Bundle) {
    b.set("/process/noNewPrivileges", json!(false)).launch();
    b.exec("", "grep NoNewPrivs /proc/self/status").prints("NoNewPrivs:\t0");
    b.exec("--no-new-privs", "grep NoNewPrivs /proc/self/status").prints("NoNewPrivs:\t1");
}

#[apply(both)]
fn a_process_file_replaces_the_containers_process(b: &Bundle) {
    b.push("/process/env", json!("A=a")).launch();
    let process = json!({
        "args": ["sh", "-c", "echo $A$B $(pwd) $(ulimit -n)"], "env": ["PATH=/bin", "B=b"], "cwd": "/tmp",
        "user": {"uid": 0, "gid": 0}, "rlimits": [{"type": "RLIMIT_NOFILE", "soft": 77, "hard": 77}],
    });
    b.write("process.json", process.to_string());
    b.host("$RT exec --process process.json $ID; $RT exec -p $PWD/process.json $ID")
        .prints("b /tmp 77\nb /tmp 77");
    b.runtime("exec -p absent.json $ID").exits(255).rejected("absent.json");
}

/// Leaving the field out must not hand over the runtime's own capabilities.
#[apply(both)]
fn a_process_file_without_capabilities_gets_the_containers(b: &Bundle) {
    b.grant(&["CAP_KILL"]).launch().script("grep CapBnd /proc/self/status").unset("/process/capabilities");
    b.write("process.json", b.config()["process"].to_string());
    b.runtime("exec -p process.json $ID").prints("CapBnd:\t0000000000000020");
}

#[apply(both)]
fn detach_returns_and_the_pid_file_names_the_process(b: &Bundle) {
    b.launch().detached("exec --detach --pid-file pid $ID sh -c 'echo second; sleep 600; true'").ok();
    b.awaits_output("second").host("cat /proc/$(cat pid)/cmdline").ok().shows("echo second");
    b.runtime("delete --force $ID").ok();
    b.is_clean();
}

#[apply(both)]
fn a_bad_executable_is_reported_even_when_detached(b: &Bundle) {
    b.launch().runtime("exec $ID absent").exits(255).rejected("executable file not found");
    b.detached("exec -d $ID /bin/absent").exits(255).rejected("no such file or directory");
    b.runtime("exec $ID /etc/passwd").exits(255).rejected("permission denied");
}

#[apply(both)]
fn a_created_container_takes_it_and_a_stopped_one_does_not(b: &Bundle) {
    b.create().exec("", "echo ran").prints("ran");
    assert_eq!(b.state()["status"], "created");
    b.runtime("kill $ID KILL").ok();
    b.awaits_status("stopped").exec("", "echo ran").exits(255).rejected("stopped");
}

#[apply(root_only)]
fn a_paused_container_takes_it_only_when_told_to(b: &Bundle) {
    b.launch().exec("", "until pidof sleep; do :; done").ok();
    b.runtime("pause $ID").ok();
    b.exec("", "echo ran").exits(255).rejected("paused");
    let members = || b.runtime("ps --format json $ID").json().as_array().unwrap().len();
    let before = members();
    let mut exec = b.start_runtime("exec --ignore-paused $ID echo ran");
    eventually("the process joins the frozen group", || members() > before);
    b.runtime("resume $ID").ok();
    exec.finish().prints("ran");
}

#[apply(root_only)]
fn it_can_enter_a_cgroup_below_the_containers(b: &Bundle) {
    b.launch().exec("--cgroup sub", "echo ran").exits(255).rejected("sub");
    b.exec("--cgroup ..", "echo ran").exits(255).rejected("..");
    for group in b.cgroups() {
        // A v1 cpuset takes no process until it has processors and memory.
        b.host(&format!(
            "cd {}; mkdir sub
            if [ -e tasks ] && [ -e cpuset.cpus ]; then cp cpuset.cpus cpuset.mems sub; fi",
            group.display()
        ))
        .ok();
    }
    b.exec("--cgroup sub", "cat /proc/self/cgroup").ok().shows("/main/sub\n").never_mentions("/main\n");
    b.runtime("delete --force $ID").ok();
    b.is_clean();
}

#[apply(root_only)]
fn it_enters_the_root_of_a_container_that_did_not_pivot(b: &Bundle) {
    let script = format!("cat /etc/image-name; test ! -e {}", b.path("outside"));
    b.detached("run -d --no-pivot $ID").ok();
    b.exec("", &script).prints("busybox");
    b.runtime("delete -f $ID").ok();
    b.without_namespace("mount").launch().exec("", &script).prints("busybox");
    b.runtime("delete -f $ID").ok();
    b.is_clean();
}

#[apply(both)]
fn it_needs_no_proc_in_the_container(b: &Bundle) {
    b.edit(|config| drop(config["mounts"].as_array_mut().unwrap().remove(0)));
    b.set("/process/oomScoreAdj", json!(900)).launch().exec("", "ls /proc; echo ran").prints("ran");
}

#[apply(user_only)]
fn a_wrong_flag_value_has_a_status_that_no_command_is_likely_to(b: &Bundle) {
    b.launch().exec("--user nobody", "true").exits(255).says("nobody");
}
