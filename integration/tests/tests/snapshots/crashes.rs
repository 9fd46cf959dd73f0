//! SIGKILL at any instant of a snapshot or a restore leaves every snapshot whole, and the workload running.

use aio_tests::*;

use crate::yard::Yard;

/// Prints one line if all of the files agree.
const READ: &str = "cat ~/files/* files/* | uniq -c";

fn write(w: &Yard, word: &str) {
    let script = format!(
        "mkdir -p ~/files files; for at in $(seq 20); do echo {word} > files/$at; echo {word} > ~/files/$at; done"
    );
    w.exec("box", &script).ok();
}

#[apply(both)]
fn a_killed_snapshot_is_whole_or_absent(w: &Yard) {
    w.run(&["start box"]);
    let (mut random, mut killer) = (seeded(), Killer::default());
    let mut echo = w.start_host("exec aio-run exec box -- cat");
    for round in 0..rounds(24) {
        write(w, &round.to_string());
        let _ = killer.run(
            w,
            &format!("aio-run snapshot box {round}"),
            (round % 6 != 0).then(|| random.f64().powi(2)),
        );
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
    let (mut random, mut killer) = (seeded(), Killer::default());
    for round in 0..rounds(18) {
        write(w, "later");
        let fraction = (round % 6 != 0).then(|| random.f64());
        let _ = killer.run(w, "aio-run restore box one", fraction);
        w.run(&["stop box", "start box"]);
        let read = w.exec("box", READ);
        read.check(
            read.text() == "     40 saved" || fraction.is_some() && read.text() == "     40 later",
            "one of the two",
        );
    }
    w.run(&["remove --force box"]);
    w.has_no_layers();
}
