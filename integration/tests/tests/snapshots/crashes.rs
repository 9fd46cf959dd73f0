//! SIGKILL at any instant of a snapshot or a restore leaves every snapshot whole, and the workload running.

use std::thread;
use std::time::{Duration, Instant};

use aio_tests::*;
use rustix::process::Signal;

use crate::yard::Yard;

/// Prints one line if all of the files agree.
const READ: &str = "cat ~/files/* files/* | uniq -c";

fn write(w: &Yard, word: &str) {
    let script = format!(
        "mkdir -p ~/files files; for at in $(seq 20); do echo {word} > files/$at; echo {word} > ~/files/$at; done"
    );
    w.exec("box", &script).ok();
}

/// Kills `aio-run ARGUMENTS` after `delay`, if there is one. Returns how long it ran.
fn interrupt(w: &Yard, arguments: &str, delay: Option<Duration>) -> Duration {
    let mut job = w.start_host(&format!("echo launching; exec aio-run {arguments}"));
    job.awaits("launching");
    let started = Instant::now();
    if let Some(delay) = delay {
        thread::sleep(delay);
        job.signal(Signal::KILL);
    }
    let run = job.finish();
    run.check(run.code == 0 || delay.is_some() && run.code == 137, "success or the kill");
    started.elapsed()
}

#[apply(both)]
fn a_killed_snapshot_is_whole_or_absent(w: &Yard) {
    w.run(&["start box"]);
    let (mut random, mut span) = (seeded(), Duration::ZERO);
    let mut echo = w.start_host("exec aio-run exec box -- cat");
    for round in 0..rounds(24) {
        write(w, &round.to_string());
        let delay = (round % 6 != 0).then(|| span.mul_f64(random.f64().powi(2)));
        let took = interrupt(w, &format!("snapshot box {round}"), delay);
        span = delay.map_or(took, |_| span);
        echo.send(format!("round {round}\n")).awaits(&format!("round {round}"));
    }
    let tags = w.tags("box");
    assert!(tags.len() < rounds(24), "no kill came in time");
    for tag in tags {
        w.run(&[&format!("restore box {tag}")]);
        w.exec("box", READ).prints(&format!("     40 {tag}"));
    }
    w.run(&["remove --force box"]);
    w.has_no_layers();
}

#[apply(both)]
fn a_killed_restore_leaves_the_old_files_or_the_snapshots(w: &Yard) {
    w.run(&["start box"]);
    write(w, "saved");
    w.run(&["snapshot box one"]);
    let (mut random, mut span) = (seeded(), Duration::ZERO);
    for round in 0..rounds(18) {
        write(w, "later");
        let delay = (round % 6 != 0).then(|| span.mul_f64(random.f64()));
        let took = interrupt(w, "restore box one", delay);
        span = delay.map_or(took, |_| span);
        w.run(&["stop box", "start box"]);
        let read = w.exec("box", READ);
        read.check(
            read.text() == "     40 saved" || delay.is_some() && read.text() == "     40 later",
            "one of the two",
        );
    }
    w.run(&["remove --force box"]);
    w.has_no_layers();
}
