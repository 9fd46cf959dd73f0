//! The descriptors that a container gets or gives, and those that it must never hold.

use std::fs;
use std::os::fd::AsRawFd;
use std::os::unix::fs::chown;
use std::os::unix::net::UnixDatagram;

use aio_tests::*;

/// `true` keeps the shell from becoming `ls`, which has the folder open.
const LIST: &str = "ls /proc/$$/fd; true";
const LEAKS: &str = "3< $OUTSIDE/canary 4< $OUTSIDE 9< / 200< $OUTSIDE";

#[apply(both)]
fn only_the_three_streams_are_open(b: &Bundle) {
    b.script(LIST).runtime(&format!("--log $SCRATCH/log run $ID {LEAKS}")).prints("0\n1\n2");
    b.detached(&format!("create $ID {LEAKS}")).ok();
    b.exec(LEAKS, LIST).prints("0\n1\n2");
    b.runtime("start $ID").ok();
    assert_eq!(b.awaits_status("stopped").output(), "0\n1\n2\n");
}

#[apply(both)]
fn preserved_descriptors_arrive_and_no_others(b: &Bundle) {
    let script = format!("cat <&3; {LIST}");
    b.script(&script).runtime(&format!("run --preserve-fds 1 $ID {LEAKS}")).prints("canary\n0\n1\n2\n3");
    b.detached(&format!("create --preserve-fds 1 $ID {LEAKS}")).ok();
    b.exec(&format!("--preserve-fds 2 {LEAKS}"), &script).prints("canary\n0\n1\n2\n3\n4");
    b.runtime("start $ID").ok();
    assert_eq!(b.awaits_status("stopped").output(), "canary\n0\n1\n2\n3\n");
}

#[apply(both)]
fn preserving_a_closed_descriptor_never_hands_over_the_runtimes_own(b: &Bundle) {
    b.script(LIST).runtime("run --preserve-fds 1 $ID 3< /dev/null").prints("0\n1\n2\n3");
    let run = b.runtime("--log $SCRATCH/log run --preserve-fds 4 $ID 3<&- 4<&- 5<&- 6<&-");
    run.check(["", "0\n1\n2\n"].contains(&&*run.stdout), "a refusal, or the three streams");
}

#[apply(both)]
fn socket_activation_passes_its_descriptors(b: &Bundle) {
    b.script(&format!("echo $LISTEN_FDS $LISTEN_PID; cat <&3; {LIST}"));
    b.host(&format!("LISTEN_FDS=1 LISTEN_PID=$$ exec $RT run --preserve-fds 1 $ID {LEAKS}"))
        .prints("1 1\ncanary\n0\n1\n2\n3\n4");
    b.script(LIST).host(&format!("LISTEN_FDS=1 LISTEN_PID=1 exec $RT run $ID {LEAKS}")).prints("0\n1\n2");
}

/// Runs a host script that must return once the container has said that it is ready.
fn announces_readiness(b: &Bundle, script: &str) {
    let manager = UnixDatagram::bind(b.path("notify")).unwrap();
    chown(b.path("notify"), Some(b.uid), None).unwrap();
    manager.set_nonblocking(true).unwrap();
    b.with_probe("datagram").script("datagram $NOTIFY_SOCKET READY=1; sleep 600");
    let mut job = b.start_host(&format!(
        "export NOTIFY_SOCKET=$SCRATCH/notify; ({script}) > /dev/null 2>&1; touch returned"
    ));
    let (mut heard, mut buffer) = (String::new(), [0; 256]);
    // Reading goes on to the end, because the runtime may wait for a barrier to be read.
    eventually("the runtime returns", || {
        let returned = fs::exists(b.path("bundle/returned")).unwrap();
        while let Ok(length) = manager.recv(&mut buffer) {
            heard += &String::from_utf8_lossy(&buffer[..length]);
        }
        returned
    });
    job.finish().ok();
    assert!(heard.contains("READY=1") && heard.contains(&format!("MAINPID={}", b.pid())), "{heard}");
}

#[apply(both)]
fn run_relays_readiness_to_the_notify_socket(b: &Bundle) {
    announces_readiness(b, "$RT run -d $ID");
}

#[apply(both)]
fn start_relays_readiness_to_the_notify_socket(b: &Bundle) {
    announces_readiness(b, "$RT create $ID; $RT start $ID");
}

#[apply(both)]
fn the_pidfd_socket_receives_the_process(b: &Bundle) {
    let inbox = b.inbox("pidfd");
    let received = || {
        let (pidfd, _) = inbox.receive();
        let about = fs::read_to_string(format!("/proc/self/fdinfo/{}", pidfd.as_raw_fd())).unwrap();
        about.lines().find_map(|line| line.strip_prefix("Pid:\t")).unwrap().to_owned()
    };
    b.detached("create --pidfd-socket $SCRATCH/pidfd $ID").ok();
    assert_eq!(received(), b.pid().to_string());
    b.detached("exec -d --pidfd-socket $SCRATCH/pidfd --pid-file pid $ID sleep 600").ok();
    b.host("cat pid").prints(&received());
}

#[apply(both)]
fn the_working_folder_cannot_be_a_descriptor_of_the_host(b: &Bundle) {
    let climb = "cat canary ../outside/canary ../../outside/canary ../../../outside/canary 2>&1 || true";
    let folders = || (3..16).map(|fd| format!("/proc/self/fd/{fd}"));
    b.script(climb).runtime("run $ID").ok().shows("can't open");
    for folder in folders() {
        b.set("/process/cwd", json!(folder)).runtime(&format!("run $ID {LEAKS}")).rejected("");
    }
    b.set("/process/cwd", json!("/")).script("sleep 600").launch();
    for folder in folders() {
        b.exec(&format!("--cwd {folder} {LEAKS}"), climb).rejected("");
    }
}

#[apply(both)]
fn the_program_cannot_be_reached_through_a_descriptor_of_the_host(b: &Bundle) {
    b.host("cp $IMAGE/bin/busybox $OUTSIDE/echo; $OUTSIDE/echo ran").prints("ran");
    b.set("/process/args", json!(["/proc/self/fd/4/echo", "ran"]));
    b.runtime(&format!("run $ID {LEAKS}")).fails().never_mentions("ran\n");
}

/// The image's script makes the runtime run itself inside. Whoever holds that file open could later write it.
#[apply(both)]
fn the_runtimes_binary_cannot_be_written(b: &Bundle) {
    b.copy_program("aio-runtime");
    b.unshare_programs();
    b.host("echo '#!/proc/self/exe --help' > $IMAGE/bin/itself; chmod +x $IMAGE/bin/itself; mkfifo $IMAGE/tmp/{pid,go}").ok();
    crate::lend_libraries(b);
    b.grant(&["CAP_DAC_OVERRIDE"]).script(
        r#"echo started; read pid < /tmp/pid
        exec 3< /proc/$pid/exe; echo holding; read _ < /tmp/go
        echo damage >> /proc/self/fd/3 || true; chmod 777 /proc/self/fd/3 || true"#,
    );
    b.keeps("$SCRATCH/bin", || {
        b.launch().awaits_output("started");
        // A full pipe keeps it from ending.
        let mut exec = b.start_host(
            "mkfifo full; exec 3<> full; dd if=/dev/zero of=full oflag=nonblock bs=1 2> /dev/null || true
            $RT exec -d --pid-file pid $ID itself >&3 2>&3
            awk '/^NSpid/ { print $NF }' /proc/$(cat pid)/status > $IMAGE/tmp/pid
            until grep -q holding $SCRATCH/output; do sleep 0.01; done
            kill -9 $(cat pid); while [ -e /proc/$(cat pid)/exe ]; do sleep 0.01; done
            echo > $IMAGE/tmp/go; echo tried",
        );
        exec.finish().prints("tried");
        b.awaits_status("stopped");
    });
}

/// Until `start`, the first process is still the runtime. A user's stays open, or `exec` could not join it.
#[apply(root_only)]
fn a_waiting_runtime_is_closed_to_the_container(b: &Bundle) {
    let attempts =
        "for file in exe mem environ; do (: < /proc/1/$file) 2> /dev/null && echo $file; done; true";
    b.create().exec("", attempts).prints("");
    b.runtime("start $ID").ok();
    b.awaits_output("started").exec("", attempts).ok().shows("exe").shows("environ");
}

#[apply(both)]
fn nothing_of_the_callers_environment_or_the_state_is_inside(b: &Bundle) {
    b.set_env("TOKEN", "planted");
    let look =
        format!("env; cat /proc/1/environ; test ! -e {0}; test ! -e /proc/1/root/{0}", b.path("containers"));
    b.run(&look).ok().shows("PATH=/bin").never_mentions("planted");
    b.script("sleep 600").launch().exec("", &look).ok().shows("PATH=/bin").never_mentions("planted");
    b.host("grep -rs planted $ROOT $AIO_HOME || true; stat -c %a $ROOT").prints("700");
}

#[apply(both)]
fn a_waiting_runtime_shows_neither_the_callers_environment_nor_a_folder(b: &Bundle) {
    b.set_env("TOKEN", "planted");
    b.detached(&format!("create $ID {LEAKS}")).ok();
    let look = "cat /proc/1/environ || true; for fd in /proc/1/fd/*; do test ! -d $fd; done; echo looked";
    b.exec("", look).ok().shows("looked").never_mentions("planted");
}

/// For a moment, a process that `exec` starts is in the pid namespace and still holds the host's folders.
#[apply(both)]
fn a_process_on_its_way_in_cannot_be_used_to_reach_the_host(b: &Bundle) {
    // This gives the right to trace any process of the user namespace that has not shut itself.
    b.map_ids(&[(0, b.uid, 1)], &[(0, b.gid, 1)]).grant(&["CAP_SYS_PTRACE"]);
    b.script(&format!(
        r#"echo started
        while :; do for process in /proc/[0-9]*; do
            for way in $process/root{} $process/cwd/../outside $process/fd/*; do
                if [ -e $way/canary ]; then echo reached $way; fi
            done
            if [ $process != /proc/1 -a -e $process/root/etc/image-name ]; then : > /tmp/seen; fi
        done; done"#,
        b.path("outside")
    ));
    b.launch().awaits_output("started");
    b.host(&format!("for _ in $(seq {}); do $RT exec $ID true {LEAKS}; done", rounds(40))).ok();
    b.exec("", "until [ -e /tmp/seen ]; do usleep 5000; done").ok();
    assert_eq!(b.output(), "started\n");
}

#[apply(both)]
fn closed_streams_never_become_the_runtimes_own_files(b: &Bundle) {
    b.script("echo $(stat -Lc %F /proc/1/fd/0 /proc/1/fd/2) > /tmp/kinds");
    b.host("$RT --log $SCRATCH/log run $ID <&- >&- 2>&-; cat $IMAGE/tmp/kinds")
        .prints("character special file character special file");
}

/// The state names the hooks that `delete` runs on the host.
#[apply(both)]
fn a_waiting_runtime_holds_no_file_of_the_host(b: &Bundle) {
    let pid = b.create().pid();
    let held = b.host(&format!("find /proc/{pid}/fd -type l ! -name '[012]' -printf '%l\\n'"));
    held.ok().shows("socket:").never_mentions("/");
}

#[apply(root_only)]
fn every_mapping_of_a_waiting_runtime_leads_to_the_read_only_view(b: &Bundle) {
    let pid = b.create().pid();
    b.host(&format!("readlink /proc/{pid}/exe /proc/{pid}/map_files/* | sort -u")).prints("/");
    b.host(&format!("test -w /proc/{pid}/exe || echo read-only")).prints("read-only");
}
