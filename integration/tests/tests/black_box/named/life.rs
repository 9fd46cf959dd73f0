//! `start`, `stop`, `logs`, `list` and `remove`, and what survives them.

use aio_tests::*;

use super::{listing, start};

const WRITE: &str = "for place in ~ /var /usr/local/bin . /tmp; do echo kept > $place/note; done; rm README";
const READ: &str =
    "echo $(cat ~/note /var/note /usr/local/bin/note note); test ! -e README -a ! -e /tmp/note";

#[apply(both)]
fn the_layers_and_the_settings_survive_a_stop(w: &World) {
    w.host("SET=once aio-run start box -e SET -- sh -c 'echo started >> ~/starts'").ok();
    w.exec("box", &format!("{WRITE}; git config --global alias.own status")).ok();
    w.host("aio-run stop box").quietly().prints("");
    w.exec("box", "true").refused(125, "not running").says("aio-run start box");
    w.host("cd /; SET=other aio-run start box").ok();
    w.exec("box", &format!("{READ}; echo $SET; git config alias.own"))
        .prints("kept kept kept kept\nonce\nstatus");
    eventually("its command has run again", || w.exec("box", "cat ~/starts").stdout == "started\nstarted\n");
    w.host("test -e README -a ! -e note -a ! -e ~/note").ok();
}

#[apply(both)]
fn update_replaces_the_settings_and_keeps_the_files(w: &World) {
    w.host("aio-run start box -e A=old -e B=old").ok();
    w.exec("box", WRITE).ok();
    w.host("aio-run start box --update -e A=new").refused(125, "other settings");
    w.host("aio-run start box --update -e A=old -e B=old").ok().quietly();
    w.host("aio-run stop box; aio-run start box --update --workspace write").refused(125, "--workspace");
    w.host("aio-run start box --update -e A=new; aio-run stop box; aio-run start box").ok();
    w.exec("box", &format!("{READ}; echo $A ${{B-gone}}")).prints("kept kept kept kept\nnew gone");
}

#[apply(both)]
fn an_images_root_survives_a_stop(w: &World) {
    w.busybox_image();
    start(w, "--image $IMAGE --profile build");
    w.keeps("$IMAGE", || {
        w.exec(
            "box",
            "rm /bin/vi; mkdir /new; echo kept > /new/file; echo x:x:7:7::/:/bin/sh >> /etc/passwd",
        )
        .ok();
        w.host("aio-run stop box; aio-run start box").ok();
        w.exec("box", "cat /new/file; test ! -e /bin/vi; id -u x; pwd").prints("kept\n7\n/sandbox/workspace");
    });
}

#[apply(both)]
fn killing_the_supervisor_ends_the_sandbox_and_loses_no_file(w: &World) {
    start(w, &format!("-- {}", sleeper(w, "own")));
    w.exec("box", WRITE).ok();
    let mut job = w.start("exec box", "echo last > open; echo up; sleep 600");
    job.awaits("up");
    w.host(&format!("kill -KILL {}", listing(w)["pid"])).ok();
    job.finish().exits(137).says("has ended");
    eventually("nothing is left", || !is_sleeping(w, "own"));
    assert_eq!(listing(w)["state"], "stopped");
    w.host("aio-run start box").ok();
    w.exec("box", &format!("{READ}; cat open")).prints("kept kept kept kept\nlast");
    w.host("aio-run apply box; cat note open; test ! -e README").shows("kept\nlast");
}

#[apply(both)]
fn a_kill_at_any_moment_loses_nothing(w: &World) {
    let mut random = seeded();
    start(w, "");
    let actions = ["stop box", "apply box", "diff box", "exec box -- true", "start box"];
    for round in 0..rounds(15) {
        w.exec("box", &format!("echo {round} > file-{round}; echo {round} >> ~/all")).ok();
        let action = actions[random.usize(..actions.len())];
        let before = if action == "start box" { "aio-run stop box;" } else { "" };
        let delay = random.f64() * 0.012;
        w.host(&format!("{before} aio-run {action} & sleep {delay:.4}; kill -KILL $! || true; wait")).ok();
        w.host("aio-run stop box --timeout 0; aio-run start box").ok();
        let all: Vec<_> = (0..=round).map(|number| number.to_string()).collect();
        w.exec("box", "echo $(cat file-* | sort -n); echo $(cat ~/all)")
            .prints(&vec![all.join(" "); 2].join("\n"));
    }
}

#[apply(both)]
fn stop_asks_first_and_kills_later(w: &World) {
    w.write("polite", "trap 'echo saved > ~/state; exit' TERM; echo up; while :; do sleep 0.05; done");
    start(w, "-- sh polite");
    eventually("it is up", || w.host("aio-run logs box").stdout.contains("up"));
    w.exec("box", &format!("trap '' TERM; {} &", sleeper(w, "deaf"))).ok();
    eventually("the other is", || is_sleeping(w, "deaf"));
    w.host("aio-run stop box --timeout 1s; aio-run stop box").ok();
    assert!(!is_sleeping(w, "deaf"));
    w.host("aio-run start box; aio-run exec box -- cat ~/state").prints("saved");
}

#[apply(both)]
fn the_log_has_the_commands_output_and_can_be_followed(w: &World) {
    w.write(
        "talk",
        "echo out; echo err >&2; until [ -e /tmp/go ]; do sleep 0.02; done; printf 'red\\033[31m\\n'; exit 4",
    );
    start(w, "-- sh talk");
    let mut follower = w.start_host("aio-run logs --follow box");
    follower.awaits("out\nerr\n");
    w.exec("box", "touch /tmp/go").ok();
    follower.awaits("red\x1b[31m\naio-run: the command ended with status 4");
    w.exec("box", "echo still there").prints("still there");
    w.host("aio-run stop box").ok();
    follower.finish().ok();
    w.terminal("aio-run logs box").finish().ok().shows("red").never_mentions("\x1b");
}

#[apply(both)]
fn a_flood_of_output_is_bounded_and_its_end_is_kept(w: &World) {
    start(w, "-- sh -c 'head -c 40M /dev/zero; echo; echo end'");
    eventually("the end is logged", || w.host("aio-run logs box | tail -c 4").stdout == "end\n");
    let bytes: u64 = w.host("cat $AIO_HOME/sandboxes/box/log* | wc -c").text().parse().unwrap();
    assert!((8 << 20..17 << 20).contains(&bytes), "{bytes}");
}

#[apply(both)]
fn list_shows_what_a_sandbox_uses(w: &World) {
    start(w, "");
    let busy = "import time; x = b'x' * (40 << 20)\nwhile time.process_time() < 0.3: pass\nprint('up', flush=True); time.sleep(600)";
    w.exec("box", "head -c 3M /dev/urandom > ~/big; echo new > new").ok();
    let mut job = w.start("exec box", &format!("python3 -c \"{busy}\""));
    job.awaits("up");
    let entry = listing(w);
    let number = |key: &str| entry[key].as_f64().unwrap();
    assert_eq!(
        (&entry["kind"], &entry["state"], &entry["files"]),
        (&json!("sandbox"), &json!("running"), &json!(1))
    );
    assert!(
        (40e6..80e6).contains(&number("memory_bytes")) && (3e6..4e6).contains(&number("disk_bytes")),
        "{entry}"
    );
    assert!(number("cpu_seconds") >= 0.25 && number("uptime_seconds") < 600.0, "{entry}");
    w.host("aio-run list").shows("box").shows("running").shows("1 file");
    w.host("aio-run stop box").ok();
    job.finish().exits(143);
    let entry = listing(w);
    assert_eq!(
        (&entry["state"], &entry["memory_bytes"], &entry["files"]),
        (&json!("stopped"), &json!(null), &json!(1))
    );
}

#[apply(both)]
fn remove_keeps_unapplied_changes_unless_forced(w: &World) {
    start(w, &format!("-- {}", sleeper(w, "own")));
    w.exec("box", "echo work > new; mkdir ~/locked; touch ~/locked/file; chmod 0 ~/locked").ok();
    w.host("aio-run remove box").refused(125, "not applied").says("--force");
    w.host("aio-run remove").refused(125, "sandbox box");
    w.host("aio-run prune --yes; aio-run exec box -- cat new").shows("work");
    w.host("aio-run remove --force box; aio-run list; find $AIO_HOME/sandboxes -mindepth 2").prints("");
    assert!(!is_sleeping(w, "own"));
    start(w, "");
    w.exec("box", "test ! -e new -a ! -e ~/locked; echo work > new").ok();
    w.host("aio-run apply box; aio-run remove box; cat new").shows("work");
}

#[apply(both)]
fn bad_names_and_failed_starts_are_explained_and_leave_nothing(w: &World) {
    for action in ["exec", "stop", "logs", "diff", "apply", "discard", "remove", "snapshot"] {
        w.host(&format!("aio-run {action} nobody")).refused(125, "nobody").says("aio-run list");
    }
    for name in ["../up", ".work", "a/b", "a@b", "''", &"x".repeat(65)] {
        w.host(&format!("aio-run start {name}")).refused(125, "not a valid name");
    }
    w.host("aio-run start box -- no-such-program").refused(127, "command not found");
    w.host("aio-run start box -v /nowhere").refused(125, "/nowhere");
    w.host("aio-run start box --report ../report").refused(125, "--report");
    w.host("aio-run list").prints("");
    start(w, "--pids 99");
    w.host("aio-run start box").refused(125, "already running");
    w.host("aio-run stop box; aio-run start box --pids 5").refused(125, "already exists");
    start(w, "--pids 99");
}

#[apply(both)]
fn of_several_starts_at_once_one_wins(w: &World) {
    w.host("for n in 1 2 3 4 5 6; do (aio-run start box 2> /dev/null && echo won) & done; wait")
        .prints("won");
    w.exec("box", "echo up").prints("up");
}

#[apply(both)]
fn remove_keeps_work_that_only_a_snapshot_has(w: &World) {
    start(w, "");
    w.exec("box", "echo work > new").ok();
    w.host("aio-run snapshot box@good; aio-run discard box").ok();
    w.host("aio-run remove box").refused(125, "box@good");
    w.host("aio-run restore box@good; aio-run apply box; aio-run remove box; cat new").shows("work");
}

#[apply(both)]
fn a_supervisor_that_was_stopped_still_stops(w: &World) {
    start(w, "");
    w.host("kill -STOP $(aio-run list --json | jq '.[0].pid'); aio-run stop box").ok();
}

#[apply(both)]
fn a_stuck_supervisor_stops_although_pid_1_is_gone(w: &World) {
    start(w, "");
    // With another start time it counts as gone, as it is while the supervisor winds down.
    w.host(r#"f=$AIO_HOME/sandboxes/box/running; status=$(jq '.init_started = 1' $f); echo "$status" > $f"#)
        .ok();
    w.host("kill -STOP $(aio-run list --json | jq '.[0].pid'); aio-run stop box").ok();
}

#[apply(both)]
fn update_does_not_follow_a_share_that_has_become_a_link(w: &World) {
    w.host("mkdir ../data; aio-run start box -v $SCRATCH/data:/data; aio-run stop box").ok();
    w.host("rmdir ../data; ln -s outside ../data; aio-run start box --update -v $SCRATCH/data:/data -e A=a")
        .refused(125, "would now share");
}
