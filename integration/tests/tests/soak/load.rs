//! Many launches in a row, and many sandboxes at once, leave nothing behind.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::time::Instant;
use std::{env, fs};

use aio_tests::*;

use crate::census::Census;
use crate::site::{LAUNCH, Site};

/// How many launches go on at a time, and how many one script makes.
const WORKERS: usize = 3;
const BATCH: usize = 100;
/// These enter a sandbox that is running, so they come on top of the count.
const VISITS: [&str; 2] = ["exec", "tool"];

fn amount(variable: &str, usual: usize) -> usize {
    env::var(variable).map_or(usual, |text| text.parse().unwrap())
}

/// Numbered, in a seeded order: `count` with as many of one kind as of another, and `visits` of each of [`VISITS`].
fn mix(kinds: &[&'static str], count: usize, visits: usize) -> Vec<(usize, &'static str)> {
    let mut all = Vec::from_iter(kinds.iter().copied().cycle().take(count).chain(VISITS.repeat(visits)));
    seeded().shuffle(&mut all);
    all.into_iter().enumerate().collect()
}

/// Reads what the launches printed: notes the pids, and returns the answers.
fn answers(output: &str, runs: &mut BTreeSet<u32>) -> Vec<usize> {
    let after = |word| output.lines().filter_map(move |line| line.strip_prefix(word));
    runs.extend(after("pid ").map(|pid| pid.parse::<u32>().unwrap()));
    after("answer ").map(|number| number.parse::<usize>().unwrap() / 2).collect()
}

fn launch_all(w: &Site, launches: &[(usize, &str)], runs: &mut BTreeSet<u32>) {
    let mut written = BTreeMap::new();
    for round in launches.chunks(WORKERS * BATCH) {
        let mut jobs = Vec::new();
        for (worker, batch) in round.chunks(round.len().div_ceil(WORKERS)).enumerate() {
            let line = |(number, kind): &(usize, &str)| format!("echo {number} | launch {kind} {number}\n");
            let lines: String = batch.iter().map(line).collect();
            jobs.push((w.start_host(&format!("FILE=file{worker}; {LAUNCH}\n{lines}")), batch));
            written.extend(
                batch.iter().filter(|(_, kind)| *kind == "writing").map(|(number, _)| (worker, number)),
            );
        }
        for (mut job, batch) in jobs {
            // Each wait has the harness's patience, which a whole batch might exceed.
            batch.iter().for_each(|_| _ = job.awaits("answer"));
            let numbers = batch.iter().map(|(number, _)| *number);
            assert_eq!(answers(job.finish().text(), runs), Vec::from_iter(numbers));
        }
    }
    for (worker, number) in written {
        w.inside("", &format!("cat file{worker}")).prints(&format!("{number:08}"));
    }
}

/// Brings the pending changes into one shape, whichever runs overlapped. It removes nothing by force.
fn settle(w: &Site) {
    w.inside("", "for worker in 0 1 2; do echo settled > file$worker; done").ok();
    w.host("aio-run diff --stat; aio-run -- true").ok();
}

#[apply(both_with_admin)]
fn launches_leak_nothing(w: &Site) {
    let (kinds, count) = (w.kinds(&[]), amount("AIO_SOAK_LAUNCHES", 24));
    let (visits, first) = (count.div_ceil(20), count.div_ceil(1000).min(30));
    let mut runs = BTreeSet::new();
    // Caches and allocators fill first.
    launch_all(w, &mix(&kinds, kinds.len() * first, first), &mut runs);
    settle(w);
    let (before, started) = (Census::take(w, &runs), Instant::now());
    launch_all(w, &mix(&kinds, count, visits), &mut runs);
    let took = started.elapsed();
    settle(w);
    let after = before.assert_no_leak(w, &runs);
    println!("\n{count} sandboxes of {kinds:?}, and {visits} each of {VISITS:?}, in {took:.1?}");
    println!("before: {before}\nafter:  {after}");
}

/// Starts them all, and has them answer only once a census has seen them together. Returns that census.
fn gather(w: &Site, crowd: &[(usize, &str)], runs: &mut BTreeSet<u32>) -> Census {
    let line = |(number, kind): &(usize, &str)| format!("member {kind} {number} <&0 & all+=($!)\n");
    let lines: String = crowd.iter().map(line).collect();
    let member = "member() { { read -r _; echo $2; } | FILE=member$2 launch $1 $2 || echo failed $1; }";
    w.write(
        "$SCRATCH/crowd",
        format!("{LAUNCH}\n{member}\n{lines}for one in ${{all[@]}}; do wait $one; done"),
    );
    let mut job = w.start_host(". $SCRATCH/crowd 2> $SCRATCH/errors");
    let mut await_all = |word: &str, job: &mut Job| {
        for _ in crowd {
            let mut lines = std::iter::repeat_with(|| job.line());
            let line = lines.find(|line| line.starts_with(word) || line.starts_with("failed")).unwrap();
            assert!(line.starts_with(word), "{line}: {}", w.host("grep -v 'kept for review' ../errors"));
        }
        answers(&job.output(), runs)
    };
    await_all("up", &mut job);
    let together = Census::take(w, &BTreeSet::new());
    let is_at_work = |command: &str| command.starts_with("sh -ec") && command.contains("echo up");
    let at_work = together.processes.iter().filter(|process| is_at_work(&process.command));
    let namespaces = at_work.map(|process| fs::read_link(format!("/proc/{}/ns/pid", process.pid)).unwrap());
    assert_eq!(BTreeSet::from_iter(namespaces).len(), crowd.len(), "sandboxes that run at once");
    job.send("\n".repeat(crowd.len()));
    let mut answered = await_all("answer", &mut job);
    answered.sort();
    assert_eq!(answered, Vec::from_iter(0..crowd.len()));
    job.finish().ok().never_mentions("failed");

    let writers = crowd.iter().filter(|(_, kind)| *kind == "writing");
    let expected = Vec::from_iter(writers.map(|(number, _)| format!("{number:08}")));
    w.inside("", "cat member* | sort").prints(&expected.join("\n"));
    w.host("aio-run discard --path .; aio-run -- true; rm $SCRATCH/{crowd,errors}").ok();
    together
}

#[apply(both_with_admin)]
fn a_crowd_all_answers_and_leaks_nothing(w: &Site) {
    let (kinds, count) = (w.kinds(&["named"]), amount("AIO_SOAK_CROWD", 21));
    let mut runs = BTreeSet::new();
    gather(w, &mix(&kinds, kinds.len(), 0), &mut runs);
    let (before, started) = (Census::take(w, &runs), Instant::now());
    let together = gather(w, &mix(&kinds, count, 0), &mut runs);
    let took = started.elapsed();
    let after = before.assert_no_leak(w, &runs);
    println!(
        "\n{count} at once in {took:.1?}, of {kinds:?}\nbefore: {before}\nduring: {together}\nafter:  {after}"
    );
}

#[apply(user_with_admin)]
fn every_kind_of_launch_takes_a_pipe_of_another_user(w: &Site) {
    for kind in w.kinds(&["exec"]) {
        let (reader, mut writer) = io::pipe().unwrap();
        writer.write_all(b"21\n").unwrap();
        w.start_reading(reader.into(), &format!("FILE=file; {LAUNCH}; launch {kind} 0"))
            .finish()
            .ok()
            .shows("42");
    }
}

#[apply(root_only)]
fn the_census_notices_each_kind_of_leak(w: &World) {
    crate::census::fence(w);
    w.host("aio-run start box; touch $AIO_HOME/grows").ok();
    let mut holder = w.start_host("echo ready; while read -r line; do eval \"$line\"; echo done; done");
    holder.awaits("ready");
    for (kind, plant) in [
        ("descriptors", "exec 7< /dev/null"),
        ("KiB of memory", "printf -v held %4000000s"),
        ("files", "mkdir /tmp/left"),
        ("bytes", "printf %300s > $AIO_HOME/grows"),
        ("mounts", "mount -t tmpfs left /tmp/left"),
        // Neither its program, its arguments nor its environment are the world's.
        ("processes", "aio-run exec box -- sh -c 'sleep 600 &' < /dev/null"),
    ] {
        let before = Census::take(w, &BTreeSet::new());
        holder.send(format!("{plant}\n")).awaits("done");
        let leaks = Census::take(w, &BTreeSet::new()).leaks_since(&before);
        assert!(leaks.contains_key(kind), "{kind} is not among {leaks:?}");
    }

    // A run that is killed leaves its cgroup to the next one.
    let mut run = w.start("--memory 64M", "echo up; sleep 600");
    let (runs, before) = (BTreeSet::from([run.pid()]), Census::take(w, &BTreeSet::new()));
    run.awaits("up").signal(rustix::process::Signal::KILL).finish().exits(137);
    let is_left = || Census::take(w, &runs).leaks_since(&before).contains_key("cgroups");
    eventually("the census notices the cgroup", is_left);
    eventually("a run removes it", || w.inside("", "true").code == 0 && !is_left());
}
