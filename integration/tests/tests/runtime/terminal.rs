//! Terminals: in the foreground, and over a console socket.

use aio_tests::*;

fn with_terminal<'a>(b: &'a Bundle, script: &str) -> &'a Bundle {
    b.set("/process/terminal", json!(true)).script(script)
}

#[apply(both)]
fn the_console_socket_receives_the_terminal(b: &Bundle) {
    let inbox = b.inbox("console");
    with_terminal(
        b,
        "read word; echo got $word on $(tty) > /dev/tty; echo console > /dev/console; sleep 600",
    );
    b.detached("create --console-socket $SCRATCH/console $ID").ok();
    let mut console = b.start_reading(inbox.receive().0, "echo hello >&0; cat");
    b.runtime("start $ID").ok();
    console.awaits("got hello on /dev/pts/0").awaits("console");
}

#[apply(both)]
fn the_console_has_the_size_asked_for(b: &Bundle) {
    let inbox = b.inbox("console");
    with_terminal(b, "stty size; sleep 600").set("/process/consoleSize", json!({"height": 31, "width": 97}));
    b.detached("run -d --console-socket ../console $ID").ok();
    b.start_reading(inbox.receive().0, "cat").awaits("31 97");
}

#[apply(root_only)]
fn the_terminal_belongs_to_the_processs_user(b: &Bundle) {
    with_terminal(b, "echo owner $(stat -c %u $(tty))")
        .set("/process/user", json!({"uid": 1234, "gid": 1234}));
    b.terminal("$RT run $ID").finish().ok().shows("owner 1234");
}

#[apply(both)]
fn a_detached_terminal_and_a_console_socket_need_each_other(b: &Bundle) {
    let _inbox = b.inbox("console");
    b.detached("create --console-socket $SCRATCH/console $ID").rejected("console");
    with_terminal(b, "true").detached("create $ID").rejected("console");
    b.detached("create --console-socket $SCRATCH/absent $ID").rejected("absent");
    b.is_clean();
}

#[apply(both)]
fn a_foreground_terminal_passes_keys_size_and_exit_code(b: &Bundle) {
    with_terminal(
        b,
        r#"until [ "$(stty size 2>&1)" = '24 200' ]; do usleep 5000; done; echo ready; read word; echo got $word
        until [ "$(stty size)" = '30 90' ]; do usleep 5000; done
        trap 'exit 9' INT; echo resized; sleep 600 & wait"#,
    );
    let mut run = b.terminal("$RT run $ID || echo status $?; read");
    eventually("the terminal is raw", || run.is_raw());
    run.awaits("ready").send("hello\r").awaits("got hello").resize(30, 90).awaits("resized");
    assert!(!run.send("\x03").awaits("status 9").is_raw());
    b.is_clean();
}

#[apply(both)]
fn the_last_output_of_a_foreground_terminal_arrives(b: &Bundle) {
    with_terminal(b, "seq 20000").terminal("$RT run $ID").finish().ok().shows("\n20000\r");
}

#[apply(both)]
fn exec_gets_a_terminal_of_its_own(b: &Bundle) {
    let inbox = b.launch().inbox("console");
    b.terminal("$RT exec -t $ID sh -c 'tty; exit 4'").finish().exits(4).shows("/dev/pts/0");
    b.detached("exec --tty -d --console-socket $SCRATCH/console $ID sh -c 'echo on $(tty); sleep 600'").ok();
    b.start_reading(inbox.receive().0, "cat").awaits("on /dev/pts/");
}

#[apply(both)]
fn a_process_file_asks_for_a_terminal_without_the_flag(b: &Bundle) {
    let inbox = b.launch().inbox("console");
    b.write("process.json", with_terminal(b, "echo on $(tty); sleep 600").config()["process"].to_string());
    b.detached("exec --process process.json --console-socket $SCRATCH/console --detach $ID").ok();
    b.start_reading(inbox.receive().0, "cat").awaits("on /dev/pts/0");
}

#[apply(both)]
fn exec_has_no_terminal_unless_it_asks(b: &Bundle) {
    let _inbox = b.inbox("console");
    with_terminal(b, "sleep 600").detached("run -d --console-socket $SCRATCH/console $ID").ok();
    b.exec("", "test ! -t 0; echo plain").prints("plain");
}

/// The caller's terminal is not the process's controlling one, which TIOCSTI requires.
#[apply(both)]
fn the_container_cannot_type_into_the_callers_terminal(b: &Bundle) {
    let attempt = format!("syscall {} 0 {} x", libc::SYS_ioctl, libc::TIOCSTI);
    if !b.with_probe("syscall").terminal(&attempt).finish().stdout.contains("ok") {
        return skip("the kernel refuses TIOCSTI to everyone");
    }
    b.script(&format!("echo result $({attempt})"));
    b.terminal("$RT run $ID").finish().ok().shows("result E");
    b.script("sleep 600").launch();
    b.terminal(&format!("$RT exec $ID sh -c 'echo result $({attempt})'")).finish().ok().shows("result E");
}

#[apply(both)]
fn closing_the_callers_terminal_reaches_the_process(b: &Bundle) {
    with_terminal(b, "trap 'exit 5' HUP; echo ready; sleep 600 & wait");
    b.terminal("exec $RT run $ID").awaits("ready").hang_up().exits(5);
    b.is_clean();
}

#[apply(both)]
fn piped_input_reaches_a_foreground_terminal(b: &Bundle) {
    with_terminal(b, "read word; echo got $word");
    b.terminal("echo hello | $RT run $ID").finish().ok().shows("got hello");
}

#[apply(both)]
fn the_end_of_input_reaches_a_shell_that_edits_its_lines(b: &Bundle) {
    with_terminal(b, "sleep 0.1; exec sh -i");
    b.host("echo 'echo $((6 * 7))' | $RT run $ID").ok().shows("42");
}
