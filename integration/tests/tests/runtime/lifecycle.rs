//! create, start, state, kill, delete, pause and resume.

use aio_tests::*;

const TRAPS: &str = r#"for name in TERM HUP USR1 USR2; do trap "echo got $name" $name; done
    echo started; while :; do sleep 600 & wait || true; done"#;

#[apply(both)]
fn a_container_is_created_started_stopped_and_deleted(b: &Bundle) {
    assert_eq!(b.create().state()["status"], "created");
    assert_eq!(b.output(), "");
    b.runtime("start $ID").prints("").quietly();
    assert_eq!(b.awaits_output("started").state()["status"], "running");
    b.runtime("kill $ID KILL").prints("").quietly();
    b.awaits_status("stopped").runtime("delete $ID").prints("").quietly();
    b.runtime("state $ID").exits(1).says("does not exist");
    b.is_clean();
}

#[apply(both)]
fn state_describes_the_container(b: &Bundle) {
    b.set("/annotations", json!({"org.example.key": "value"}));
    b.detached("create --pid-file $SCRATCH/pid $ID").ok();
    let state = b.state();
    assert_eq!(state["id"], b.id());
    assert_eq!(state["ociVersion"], "1.3.0");
    assert_eq!(state["bundle"], b.path("bundle"));
    assert_eq!(state["rootfs"], b.path("bundle/rootfs"));
    assert_eq!(state["annotations"], json!({"org.example.key": "value"}));
    assert!(state["owner"].is_string(), "{state}");
    assert_eq!(b.host("cat $SCRATCH/pid").ok().stdout, state["pid"].to_string());
    let created = state["created"].as_str().unwrap();
    assert!(created.contains('T') && created.ends_with('Z'), "{created}");
    b.host(&format!("test $(date -d {created} +%s) -ge $(stat -c %Y $OUTSIDE/canary)")).ok();

    b.runtime("start $ID").ok();
    assert_eq!(b.state()["pid"], state["pid"]);
    b.runtime("kill $ID KILL").ok();
    assert_eq!(b.awaits_status("stopped").state()["pid"], 0);
}

#[apply(both)]
fn the_bundle_may_be_elsewhere_and_its_root_absolute(b: &Bundle) {
    b.script("cat /etc/image-name");
    b.host("cd /; $RT run --bundle $PROJECT $ID; cd $SCRATCH; $RT run -b bundle $ID")
        .prints("busybox\nbusybox");
    b.set("/root/path", json!(b.path("bundle/rootfs")));
    b.host("mkdir $SCRATCH/other; mv config.json $SCRATCH/other; $RT run -b ../other $ID").prints("busybox");
    b.runtime("run -b $SCRATCH/absent $ID").rejected("absent");
}

#[apply(both)]
fn a_change_of_the_configuration_after_create_has_no_effect(b: &Bundle) {
    b.script("echo first").create().script("echo second").runtime("start $ID").ok();
    assert_eq!(b.awaits_status("stopped").output(), "first\n");
}

#[apply(both)]
fn an_id_in_use_is_refused_and_its_container_stays(b: &Bundle) {
    let pid = b.launch().pid();
    b.detached("create $ID").rejected("exists");
    b.runtime("run $ID").rejected("exists");
    assert_eq!((b.pid(), &b.state()["status"]), (pid, &json!("running")));
}

#[apply(both)]
fn only_a_created_container_starts(b: &Bundle) {
    b.launch().runtime("start $ID").rejected("running");
    b.runtime("kill $ID KILL").ok();
    b.awaits_status("stopped").runtime("start $ID").rejected("stopped");
}

#[apply(both)]
fn a_missing_container_is_named_as_engines_expect(b: &Bundle) {
    for command in ["state", "start", "kill", "delete", "pause", "resume", "ps"] {
        b.runtime(&format!("{command} $ID")).exits(1).rejected("does not exist");
    }
    b.runtime("exec $ID true").exits(255).rejected("does not exist");
    b.runtime("delete --force $ID").prints("");
}

#[apply(both)]
fn an_id_cannot_name_another_folder(b: &Bundle) {
    b.script("echo ran").host("$RT run a_b+c-d.E9").prints("ran");
    b.keeps("$OUTSIDE", || {
        for id in ["../outside", "$OUTSIDE", "a/b", ".", "..", "''", "'a b'"] {
            b.runtime(&format!("run {id}")).rejected("");
            b.runtime(&format!("state {id}")).rejected("");
            let _ = b.runtime(&format!("delete --force {id}"));
        }
    });
    b.host("test -d $ROOT").ok();
}

#[apply(both)]
fn a_bad_executable_fails_create_in_the_words_that_engines_match(b: &Bundle) {
    for (program, phrase) in [
        ("absent", "executable file not found"),
        ("/bin/absent", "no such file or directory"),
        ("/etc/passwd", "permission denied"),
    ] {
        b.set("/process/args", json!([program]))
            .detached("create $ID")
            .exits(1)
            .rejected(phrase)
            .says(program);
        b.is_clean();
    }
}

#[apply(both)]
fn kill_takes_names_and_numbers_and_sends_term_by_default(b: &Bundle) {
    b.script(TRAPS).launch().awaits_output("started");
    for (signal, name) in
        [("", "TERM"), ("SIGHUP", "HUP"), ("usr1", "USR1"), (&libc::SIGUSR2.to_string(), "USR2")]
    {
        b.runtime(&format!("kill $ID {signal}")).prints("");
        b.awaits_output(&format!("got {name}"));
    }
    b.runtime("kill $ID NOSUCH").rejected("NOSUCH");
    assert_eq!(b.state()["status"], "running");
}

#[apply(both)]
fn kill_ends_a_created_container_and_refuses_a_stopped_one(b: &Bundle) {
    b.create().runtime("kill $ID 9").ok();
    b.awaits_status("stopped").runtime("kill $ID 9").exits(1).says("container not running");
    assert_eq!(b.output(), "");
}

#[apply(root_only)]
fn kill_all_reaches_every_process_without_a_pid_namespace(b: &Bundle) {
    b.without_namespace("pid").script("sleep 600 & sleep 600 & echo started; wait").launch();
    assert_eq!(b.awaits_output("started").processes().len(), 3);
    b.runtime("kill --all $ID KILL").ok();
    eventually("no process is left", || b.processes().is_empty());
}

#[apply(root_only)]
fn delete_ends_the_processes_that_outlive_the_first(b: &Bundle) {
    b.without_namespace("pid").script("sleep 600 &").launch().awaits_status("stopped");
    assert_eq!(b.processes().len(), 1);
    b.runtime("delete $ID").ok();
    b.is_clean();
}

#[apply(both)]
fn delete_takes_a_created_container_but_a_running_one_only_by_force(b: &Bundle) {
    b.create().runtime("delete $ID").ok();
    b.is_clean();
    for force in ["--force", "-f"] {
        b.launch().runtime("delete $ID").rejected("running");
        assert!(!b.processes().is_empty());
        b.runtime(&format!("delete {force} $ID")).prints("").quietly();
        assert_eq!(b.processes(), [0; 0], "delete returns only when they are gone");
        b.is_clean();
    }
}

#[apply(both)]
fn delete_needs_no_bundle(b: &Bundle) {
    b.launch().host("rm config.json; $RT state $ID; $RT delete --force $ID").ok();
    b.is_clean();
}

#[apply(root_only)]
fn a_paused_container_does_nothing_until_it_resumes(b: &Bundle) {
    b.script(TRAPS).launch().awaits_output("started").runtime("resume $ID").rejected("paused");
    b.runtime("pause $ID").prints("").quietly();
    b.host(&format!("kill -USR1 {}", b.pid())).ok();
    assert_eq!(b.state()["status"], "paused");
    b.runtime("delete $ID").rejected("paused");
    assert_eq!(b.output(), "started\n");
    b.runtime("resume $ID").prints("").quietly();
    assert_eq!(b.awaits_output("got USR1").state()["status"], "running");
}

#[apply(root_only)]
fn a_paused_container_can_be_killed_or_deleted(b: &Bundle) {
    b.launch().host("$RT pause $ID; $RT kill $ID KILL").ok();
    b.awaits_status("stopped").runtime("pause $ID").rejected("container not running");
    b.runtime("delete $ID").ok();
    b.launch().host("$RT pause $ID; $RT delete --force $ID").ok();
    b.is_clean();
}

#[apply(both)]
fn a_container_without_a_process_is_created_but_does_not_start(b: &Bundle) {
    b.unset("/process").create().runtime("start $ID").rejected("process");
    b.runtime("delete $ID").ok();
    b.is_clean();
}

#[apply(both)]
fn a_program_that_the_kernel_cannot_execute_is_reported(b: &Bundle) {
    b.host("cd $IMAGE/bin; echo noise > garbled; echo '#!/absent' > orphan; chmod +x garbled orphan").ok();
    b.set("/process/args", json!(["garbled"])).runtime("run $ID").fails().says("garbled");
    b.set("/process/args", json!(["orphan"])).runtime("run $ID").fails().says("orphan");
    b.is_clean();
}

/// The address of a Unix socket holds 107 bytes.
#[apply(both)]
fn the_longest_id_and_a_deep_root_work(b: &Bundle) {
    let root = b.path(&format!("containers/{}", "r".repeat(200)));
    b.set_env("RT", &format!("aio-runtime --root {root}"));
    b.set_env("ID", &format!("{:x<255}", b.id()));
    b.create().runtime("start $ID").ok();
    b.awaits_output("started").exec("", "echo ran").prints("ran");
    b.host("$RT delete -f $ID; $RT list -q").prints("");
}

#[apply(both)]
fn a_damaged_state_hides_no_other_container(b: &Bundle) {
    b.script("true").host("$RT run --keep $ID.bad; find $ROOT/$ID.bad -type f -exec shred -n 1 -x {} +").ok();
    b.runtime("run --keep $ID").ok();
    b.runtime("state $ID.bad").rejected("");
    b.runtime("list -q").prints(b.id());
}

#[apply(both)]
fn another_runtimes_container_is_neither_deleted_nor_replaced(b: &Bundle) {
    b.host("mkdir -p $ROOT/$ID; echo {} > $ROOT/$ID/state.json").ok();
    for command in ["delete --force $ID", "run $ID"] {
        b.runtime(command).rejected("not aio-runtime's");
        b.host("ls $ROOT/$ID").prints("state.json");
    }
    b.host("rm -r $ROOT/$ID").ok();
}
