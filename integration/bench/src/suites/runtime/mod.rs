//! aio-runtime beside crun and runc, on the configuration that an engine writes.

mod containerd;
pub mod driver;
pub mod host;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use driver::{Bundle, Runtime};
use nix::unistd::Uid;

use super::memory::descendants_kib;
use crate::bench::Bench;
use crate::figure::Figure;
use crate::race::{Contender, Timing, race};
use crate::{fixtures, report};

/// Positions among the runtimes.
const OWN: usize = 0;
const CRUN: usize = 1;
const RUNC: usize = 2;

const RUN_TARGET: f64 = 0.2;
const LIFE_CYCLE_TARGET: f64 = 0.4;
const EXEC_TARGET: f64 = 0.5;
const PSS_TARGET_KIB: f64 = 1024.0;
const SMALL_LIMIT: u64 = 1 << 20;
const CROWD: usize = 1000;
/// The first and the last cannot be interleaved, hence the margin.
const CROWD_TARGET: f64 = 1.1;
/// The kernel takes a deleted container apart in the background, which in a crowd takes longer than a start.
const CLEAN_UP: Duration = Duration::from_millis(150);

const TRUE: &[&str] = &["/bin/true"];
const SLEEP: &[&str] = &["/bin/sleep", "3600"];

pub fn run(bench: &Bench) -> Result<()> {
    if !Uid::effective().is_root() {
        return Ok(());
    }
    let tools = bench.tools;
    let crun = tools.crun.as_ref().context("no crun is on PATH; name its folder with --runtimes")?;
    let programs = [("aio", Some(&tools.aio_runtime)), ("crun", Some(crun)), ("runc", tools.runc.as_ref())];
    let image = fixtures::image(bench)?;
    host::isolated(|group| {
        let found = programs.iter().filter_map(|(label, program)| Some((label, (*program)?)));
        let runtimes = found.map(|(label, program)| Runtime::new(label, program, group, &image));
        let runtimes = runtimes.collect::<Result<Vec<_>>>()?;
        let names = Vec::from_iter(runtimes.iter().map(|runtime| runtime.name.as_str())).join(", ");
        report::paragraph(&format!("On cgroup {}: {names}.", host::cgroup_version()))?;
        times(bench, &runtimes)?;
        memory(bench, &runtimes)?;
        crowd(bench, &runtimes)
    })
}

/// A bundle for each runtime.
fn bundles<'a>(runtimes: &'a [Runtime], id: &str, args: &[&str]) -> Result<Vec<Bundle<'a>>> {
    runtimes.iter().map(|runtime| runtime.bundle(id, args, None)).collect()
}

fn times(bench: &Bench, runtimes: &[Runtime]) -> Result<()> {
    let compare = |rounds, measure: &dyn Fn(usize) -> _| {
        let contender =
            |(at, runtime): (usize, &Runtime)| Contender::timed_by(&runtime.name, move || measure(at));
        race(&runtimes.iter().enumerate().map(contender).collect::<Vec<_>>(), bench.rounds_or(rounds))
    };
    let (short, long) = (bundles(runtimes, "short", TRUE)?, bundles(runtimes, "long", SLEEP)?);
    let record = |name: &str, timings: Vec<Timing>, target: Option<f64>| {
        let figure = Figure::of(&timings[OWN]).named(name);
        bench.record(figure.beside("crun", timings[CRUN].samples.median()).at_most(target));
        timings
    };

    let run = |at: usize| short[at].job(&["run"]).run();
    let timings = record("`aio-runtime run`", compare(300, &run)?, Some(RUN_TARGET));
    if let Some(runc) = timings.get(RUNC) {
        bench.record(Figure::of(runc).named("`runc run`").beside("crun", timings[CRUN].samples.median()));
    }
    let cold = compare(50, &|at| runtimes[at].forget().and_then(|()| run(at)))?;
    record("`run` with no cached filter", cold, None);
    record(
        "`create`, `start`, `delete`",
        compare(200, &|at| short[at].life_cycle())?,
        Some(LIFE_CYCLE_TARGET),
    );

    let running = long.iter().map(Bundle::launch).collect::<Result<Vec<_>>>()?;
    record(
        "`aio-runtime exec`",
        compare(200, &|at| long[at].job(&["exec"]).args(TRUE).run())?,
        Some(EXEC_TARGET),
    );
    drop(running);

    let Some(containerd) = &bench.tools.containerd else {
        return report::paragraph("`ctr run` is left out: containerd is not installed.");
    };
    record("`ctr run`", containerd::measure(containerd, runtimes, bench.rounds_or(50))?, None);
    Ok(())
}

fn memory(bench: &Bench, runtimes: &[Runtime]) -> Result<()> {
    for (name, count) in [("Memory of a created container", 1), ("Of each of 20", 20)] {
        let kib = created_kib(&runtimes[OWN], count)?;
        bench.record(Figure::new(name, kib as f64, "KiB").at_most(PSS_TARGET_KIB));
    }
    let (small, attempts) = (runtimes[OWN].bundle("small", TRUE, Some(SMALL_LIMIT))?, bench.rounds_or(20));
    let succeeds = |_: &usize| {
        small.job(&["run"]).run().inspect_err(|_| drop(small.job(&["delete", "--force"]).run())).is_ok()
    };
    let share = 100.0 * (0..attempts).filter(succeeds).count() as f64 / attempts as f64;
    bench.record(Figure::new("Runs that succeed in 1 MiB", share, "%").at_least(100.0));
    Ok(())
}

fn numbered(runtime: &Runtime, count: usize) -> Result<Vec<Bundle<'_>>> {
    (0..count).map(|number| runtime.bundle(&number.to_string(), SLEEP, None)).collect()
}

/// Counts every process that `create` leaves, in the container or not.
fn created_kib(runtime: &Runtime, count: usize) -> Result<u64> {
    let bundles = numbered(runtime, count)?;
    let _created = bundles.iter().map(Bundle::create).collect::<Result<Vec<_>>>()?;
    // A process may still be on its way to the wait for `start`.
    std::thread::sleep(Duration::from_millis(200));
    host::reap();
    Ok(descendants_kib()? / count as u64)
}

/// Each timed container is deleted again. One that stayed would take memory that the machine has never used,
/// which in a virtual machine costs more than all the rest.
fn crowd(bench: &Bench, runtimes: &[Runtime]) -> Result<()> {
    let probe = runtimes[OWN].bundle("probe", SLEEP, None)?;
    let start = [Contender::timed_by("Starting the 1,000th container", || {
        std::thread::sleep(CLEAN_UP);
        let began = Instant::now();
        probe.launch().map(|_running| began.elapsed())
    })];
    let mut timings = race(&start, bench.rounds_or(50))?;
    let others = numbered(&runtimes[OWN], CROWD - 1)?;
    let _running = others.iter().map(Bundle::launch).collect::<Result<Vec<_>>>()?;
    timings.extend(race(&start, bench.rounds_or(50))?);
    bench.compare("the first", &timings, &[Some(CROWD_TARGET)]);
    Ok(())
}
