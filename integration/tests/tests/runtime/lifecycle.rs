//! create, start, state, kill and delete.

use aio_tests::*;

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
fn the_console_socket_receives_the_terminal(b: &Bundle) {
    let inbox = b.inbox("console");
    b.set("/process/terminal", json!(true)).script("read word; echo got $word on $(tty)");
    b.detached("create --console-socket $SCRATCH/console $ID").ok();
    let mut console = b.start_reading(inbox.receive().0, "echo hello >&0; cat");
    b.runtime("start $ID").ok();
    console.awaits("got hello on /dev/pts/0");
}
