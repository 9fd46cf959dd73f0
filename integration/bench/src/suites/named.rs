//! Named sandboxes: `exec` beside bubblewrap, forks beside a start, snapshots, and a thousand idle ones.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::memory;
use crate::bench::Bench;
use crate::figure::Figure;
use crate::job::Job;
use crate::race::{Contender, race};
use crate::{fixtures, scratch};

const EXEC_ROUNDS: usize = 300;
const FORK_ROUNDS: usize = 60;
const SNAPSHOT_ROUNDS: usize = 5;
const LIST_ROUNDS: usize = 10;
const EXEC_TARGET: f64 = 0.6;
const FORK_TARGET: f64 = 3.0;
const IDLE: usize = 1000;

const SMALL: &str = "echo small | tee ~/small > small";
const LARGE_NAME: &str = "20,000 files, 400 MiB";
/// Half in the home and half in the project, whose changes also have records.
const LARGE: &str = "for top in ~/large large; do for at in $(seq 100); do
        mkdir -p $top/$at; head -c 2M /dev/urandom | split -b 20972 - $top/$at/
    done; done";

/// A data folder whose sandboxes end with this value.
struct Yard<'a> {
    bench: &'a Bench<'a>,
    state: PathBuf,
    project: PathBuf,
}

pub fn run(bench: &Bench) -> Result<()> {
    [exec, fork, snapshot, idle].iter().try_for_each(|part| {
        part(&Yard {
            bench,
            state: bench.account.folder.join("named"),
            project: fixtures::small_project(bench, 0)?,
        })
    })
}

impl Yard<'_> {
    fn job(&self, arguments: &[&str]) -> Job {
        self.bench.aio_run(&self.project).env("AIO_HOME", &self.state).args(arguments)
    }

    fn script(&self, name: &str, script: &str) -> Job {
        self.job(&["exec", name, "--", "sh", "-ec", script])
    }

    /// Otherwise whichever command syncs next would pay for what the last one wrote.
    fn sync(&self) -> Result<Job> {
        self.bench.shell(&self.project, "sync -f .")
    }
}

impl Drop for Yard<'_> {
    fn drop(&mut self) {
        // A job would refuse to run after Ctrl-C.
        for entry in fs::read_dir(self.state.join("sandboxes")).into_iter().flatten().flatten() {
            let mut stop = Command::new(&self.bench.tools.aio_run);
            stop.env("AIO_HOME", &self.state).env("HOME", self.bench.account.home()).current_dir("/");
            let _ = stop.arg("stop").arg(entry.file_name()).output();
        }
        let _ = scratch::remove_tree(&self.state);
    }
}

fn exec(yard: &Yard) -> Result<()> {
    let (bench, image) = (yard.bench, fixtures::image(yard.bench)?);
    yard.job(&["start", "image", "--workspace", "none", "--image"]).args([&image]).run()?;
    yard.job(&["start", "project"]).run()?;
    let mut contenders = bench.bubblewraps(&image)?;
    for (title, name) in [("on an image", "image"), ("in a project", "project")] {
        let job = yard.job(&["exec", name, "--", "true"]);
        contenders.push(Contender::new(format!("`exec` {title}"), job));
    }
    bench.compare("bubblewrap", &race(&contenders, bench.rounds_or(EXEC_ROUNDS))?, &[Some(EXEC_TARGET); 2]);
    Ok(())
}

fn fork(yard: &Yard) -> Result<()> {
    yard.job(&["start", "origin"]).run()?;
    for (tag, script) in [("small", SMALL), ("large", LARGE)] {
        yard.script("origin", script).run()?;
        yard.job(&["snapshot", "origin", tag]).run()?;
    }
    yard.sync()?.run()?;
    let contenders = [
        Contender::new("`start`", yard.job(&["start", "new"])),
        Contender::new("`fork` from 2 files", yard.job(&["fork", "origin@small", "new"])),
        Contender::new(format!("`fork` from {LARGE_NAME}"), yard.job(&["fork", "origin@large", "new"])),
    ];
    let contenders = contenders.map(|one| one.undone_by(yard.job(&["remove", "--force", "new"])));
    let timings = race(&contenders, yard.bench.rounds_or(FORK_ROUNDS))?;
    yard.bench.record(Figure::of(&timings[0]));
    yard.bench.compare("`start`", &timings, &[Some(FORK_TARGET); 2]);
    Ok(())
}

fn snapshot(yard: &Yard) -> Result<()> {
    for name in ["first", "later"] {
        yard.job(&["start", name]).run()?;
        yard.script(name, LARGE).run()?;
    }
    yard.job(&["snapshot", "later", "base"]).run()?;
    yard.job(&["start", "small"]).run()?;
    yard.script("small", SMALL).run()?;
    let take = |name| yard.job(&["snapshot", name, "tag"]);
    let remove = |name: &str| yard.job(&["remove", &format!("{name}@tag")]);
    let count = std::cell::Cell::new(0);
    let after_a_change = || {
        yard.script("later", SMALL).run()?;
        yard.job(&["snapshot", "later", &count.replace(count.get() + 1).to_string()]).run()
    };
    let copy =
        yard.bench.shell(&yard.state, "cp -a sandboxes/first/disk copy 2> /dev/null || :; sync -f .")?;
    let contenders = [
        Contender::new("copy", copy)
            .undone_by(yard.bench.shell(&yard.state, "chmod -R u+rwX copy; rm -r copy")?),
        Contender::new(format!("The first snapshot of {LARGE_NAME}"), take("first"))
            .undone_by(remove("first")),
        Contender::timed_by("A later one, with 2 files changed", after_a_change),
        Contender::new("The first snapshot of 2 files", take("small")).undone_by(remove("small")),
    ];
    let sync = yard.sync()?;
    let rounds = yard.bench.rounds_or(SNAPSHOT_ROUNDS).min(SNAPSHOT_ROUNDS * 3);
    let timings = race(&contenders.map(|one| one.undone_by(sync.clone())), rounds)?;
    yard.bench.compare("`cp -a` and `sync`", &timings[..3], &[None; 2]);
    yard.bench.record(Figure::of(&timings[3]));
    Ok(())
}

fn idle(yard: &Yard) -> Result<()> {
    let mut started = 0;
    for (count, title) in [(1, "one"), (IDLE, "1,000")] {
        for number in std::mem::replace(&mut started, count)..count {
            yard.job(&["start", &format!("idle-{number}")]).run()?;
        }
        // A supervisor gives memory back once it has been idle for a moment.
        std::thread::sleep(Duration::from_millis(500));
        let listing: Vec<serde_json::Value> = serde_json::from_str(&yard.job(&["list", "--json"]).output()?)?;
        let supervisors = Vec::from_iter(listing.iter().filter_map(|one| Some(one["pid"].as_u64()? as u32)));
        ensure!(supervisors.len() == count, "only {} of {count} sandboxes run", supervisors.len());
        let kib = yard.bench.account.observe(|| mean_kib(&supervisors))??;
        memory::record(yard.bench, &format!("Memory per idle sandbox, of {title}"), kib)?;
        let list = Contender::new(format!("`list` of {title}"), yard.job(&["list"]));
        yard.bench.record(Figure::of(&race(&[list], yard.bench.rounds_or(LIST_ROUNDS).min(30))?[0]));
    }
    Ok(())
}

fn mean_kib(supervisors: &[u32]) -> Result<Option<u64>> {
    let processes = memory::processes()?;
    let inits = processes.iter().filter(|process| supervisors.contains(&process.parent));
    let pids = Vec::from_iter(inits.map(|process| process.pid).chain(supervisors.iter().copied()));
    ensure!(pids.len() >= 2 * supervisors.len(), "cannot find each sandbox's pid 1 in /proc");
    let total: Option<u64> = pids.into_iter().map(memory::pss_kib).sum::<Result<_>>()?;
    Ok(total.map(|total| total / supervisors.len() as u64))
}
