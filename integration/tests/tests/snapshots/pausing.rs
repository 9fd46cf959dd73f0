//! A running workload stands still for a snapshot, and does not notice.

use aio_tests::*;

use crate::yard::Yard;

/// Writes one number to many files in turn, so that at any instant they differ by at most one, in order.
const COUNTER: &str = r#"
import itertools, os
paths = [f"{folder}/count-{at}" for at in range(20) for folder in (os.environ["HOME"], ".")]
files = [os.open(path, os.O_WRONLY | os.O_CREAT) for path in paths]
for number in itertools.count():
    for file in files: os.pwrite(file, b"%12d\n" % number, 0)
    if number == 0: print("counting", flush=True)
"#;

#[apply(both)]
fn a_snapshot_is_of_one_instant_across_files_and_layers(w: &Yard) {
    w.write("counter.py", COUNTER);
    w.run(&["start box"]);
    let mut counter = w.start_host("exec aio-run exec box -- python3 counter.py");
    counter.awaits("counting");
    let mut last = None;
    for round in 0..4 {
        w.run(&[&format!("fork box at-{round}")]);
        let shown =
            w.exec(&format!("at-{round}"), "for at in $(seq 0 19); do cat ~/count-$at count-$at; done");
        let numbers = Vec::from_iter(shown.text().lines().map(|line| line.trim().parse::<u64>().unwrap()));
        shown.check(numbers.is_sorted_by(|a, b| a >= b) && numbers[0] - numbers[39] <= 1, "one instant");
        shown.check(last.replace(numbers[0]) < Some(numbers[0]), "that the workload went on");
    }
}

#[apply(both)]
fn processes_that_keep_changing_their_ids_are_held(w: &Yard) {
    w.probe("restless");
    w.run(&["start box"]);
    w.exec("box", "for how in exec exec fork; do restless $how > /dev/null 2>&1 & done").ok();
    // It refuses a pause that is not firm.
    for round in 0..rounds(25) {
        w.host(&format!("aio-run exec box -- touch {round}; aio-run apply box; test -e {round}")).ok();
    }
    w.exec("box", "test $(cat /proc/[0-9]*/comm 2> /dev/null | grep -c restless) -ge 2").ok();
}

#[apply(both)]
fn a_shell_notices_nothing(w: &Yard) {
    w.run(&["start box"]);
    let mut shell = w.terminal("exec aio-run exec box -- bash --norc");
    shell.send("sleep 600 & kill -STOP $!; wait $!; trap 'echo CONT$?' CONT; sh -c 'echo ready$?; head -1'; echo status $?\n");
    shell.awaits("ready0");
    w.run(&["snapshot box one", "snapshot box two"]);
    shell.send("line\n").awaits("status 0");
    shell.send("echo state $(cut -d' ' -f3 /proc/$!/stat); kill -KILL $!; exec true\n").awaits("state T");
    shell.finish().ok().never_mentions("CONT0").never_mentions("[2]");
}

#[apply(both_with_admin)]
fn writes_through_a_mapping_are_not_missed(w: &Yard) {
    // On a disk, the snapshot's own sync would make the next write change the times.
    if !w.keep_data_in_memory() {
        return;
    }
    let script = r#"
import mmap, os, sys
with open(os.environ["HOME"] + "/mapped", "wb+") as file:
    file.truncate(4); memory = mmap.mmap(file.fileno(), 4)
for line in sys.stdin.buffer:
    memory[:] = line; print("wrote", line.decode(), flush=True)
"#;
    w.write("mapper.py", script);
    w.run(&["start box"]);
    let mut mapper = w.start_host("exec aio-run exec box -- python3 mapper.py");
    for word in ["one", "two", "end"] {
        mapper.send(format!("{word}\n")).awaits(&format!("wrote {word}"));
        if word == "end" {
            mapper.finish().ok();
        }
        w.run(&[&format!("fork box {word}")]);
        w.exec(word, "cat ~/mapped").prints(word);
    }
}
