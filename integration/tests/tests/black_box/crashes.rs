//! SIGKILL at any instant loses no saved change, and the next run cleans up.

use aio_tests::*;
use rustix::process::Signal;

use crate::cgroups::lacks_cgroups;

fn saving(w: &World, flags: &str, name: &str) -> String {
    format!("aio-run {flags} -- sh -ec 'echo {name} > {name}; echo saved # {}'", w.marker())
}

fn kill_at_random(w: &World, flags: &str) {
    let entries = || w.host("find $AIO_HOME 2> /dev/null | wc -l || true").text().parse::<usize>().unwrap();
    let (mut random, mut killer, mut saved) = (seeded(), Killer::default(), Vec::new());
    w.keeps("$PROJECT", || {
        for round in 0..rounds(50) {
            let name = format!("file{round}");
            // A whole run now and then shows that one still works, and how long its phases take by now.
            let run = killer.run(w, &saving(w, flags, &name), (round % 10 != 0).then(|| random.f64()));
            saved.extend(run.stdout.contains("saved").then_some(name));
        }
    });
    let runs = killer.pids;
    eventually("no process is left", || processes_naming(w.marker()).is_empty());
    w.inside("", &format!("cat {}", saved.join(" "))).prints(&saved.join("\n"));
    // A scope is systemd's to remove, in its own time.
    assert!(cgroups_of(&runs).iter().all(|group| group.extension().is_some_and(|kind| kind == "scope")));
    eventually("no group is left", || cgroups_of(&runs).is_empty());
    w.host("cat /proc/self/mountinfo").ok().never_mentions(w.marker());

    w.host("aio-run discard; aio-run -- true").ok();
    let after_kills = entries();
    w.set_env("AIO_HOME", &w.path("calm"));
    w.host(&saving(w, flags, "file")).ok();
    w.host("aio-run discard; aio-run -- true").ok();
    let left = w.host("find $SCRATCH/state 2> /dev/null || true");
    left.check(after_kills <= entries(), "no more stored than without kills");
}

#[apply(both)]
fn random_kills_lose_nothing_and_leak_nothing(w: &World) {
    kill_at_random(w, "");
}

#[apply(both)]
fn random_kills_under_limits_leak_no_cgroup(w: &World) {
    if lacks_cgroups(w) {
        return;
    }
    kill_at_random(w, "--memory 64M --cpus 1");
}

#[apply(both)]
fn the_next_run_removes_a_killed_runs_cgroup(w: &World) {
    if lacks_cgroups(w) {
        return;
    }
    let mut job = w.start("--memory 64M", &format!("echo up; sleep 600 # {}", w.marker()));
    job.awaits("up");
    assert!(!cgroups_of(&[job.pid()]).is_empty());
    job.signal(Signal::KILL).finish().exits(137);
    eventually("a run removes the group", || {
        w.inside("", "true").ok();
        cgroups_of(&[job.pid()]).is_empty()
    });
}

#[apply(both)]
fn a_killed_run_leaves_no_placeholder_and_nothing_to_review(w: &World) {
    for mode in ["review", "write"] {
        let mut job = w.start(&format!("--workspace {mode}"), "git status --porcelain; echo up; sleep 600");
        assert_eq!(job.awaits("up").signal(Signal::KILL).finish().stdout, "up\n");
        w.host("git status --porcelain --ignored; aio-run diff --stat; aio-run -- git status --porcelain")
            .prints("");
    }
}

#[apply(both)]
fn a_killed_runs_changes_are_listed(w: &World) {
    w.start("", "echo y > new; rm README; echo up; sleep 600")
        .awaits("up")
        .signal(Signal::KILL)
        .finish()
        .exits(137);
    w.host("aio-run diff --stat").ok().shows("new").shows("README");
}
