//! aio-runtime beside crun and runc, on the configuration that an engine writes.

mod containerd;
mod driver;
pub mod host;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use driver::{Bundle, Runtime};
use nix::unistd::Uid;

use super::memory::descendants_kib;
use crate::bench::Bench;
use crate::race::{Contender, Timing, race};
use crate::{fixtures, report};

/// Positions among the runtimes.
const OWN: usize = 0;
const CRUN: usize = 1;

const RUN_TARGET: f64 = 0.33;
const LIFE_CYCLE_TARGET: f64 = 0.4;
const EXEC_TARGET: f64 = 0.5;
const PSS_TARGET_KIB: u64 = 1024;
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
        return report::paragraph(&format!("OCI runtimes are not measured as {}.", bench.account.label));
    }
    let tools = bench.tools;
    let crun = tools.crun.as_ref().context("no crun is on PATH; name its folder with --runtimes")?;
    let programs = [("aio", Some(&tools.aio_runtime)), ("crun", Some(crun)), ("runc", tools.runc.as_ref())];
    let image = fixtures::image(bench)?;
    host::isolated(|group| {
        let found = programs.iter().filter_map(|(label, program)| Some((label, (*program)?)));
        let runtimes = found.map(|(label, program)| Runtime::new(label, program, group, &image));
        let runtimes = runtimes.collect::<Result<Vec<_>>>()?;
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
    let mut rows = Vec::new();

    let run = |at: usize| short[at].job(&["run"]).run();
    rows.extend(time_rows("`run`", &compare(300, &run)?, Some(RUN_TARGET), true));
    let cold = compare(50, &|at| runtimes[at].forget().and_then(|()| run(at)))?;
    rows.extend(time_rows("`run`, no cached filter", &cold, None, false));
    let life_cycle = compare(200, &|at| short[at].life_cycle())?;
    rows.extend(time_rows("`create`, `start`, `delete`", &life_cycle, Some(LIFE_CYCLE_TARGET), false));

    let running = long.iter().map(Bundle::launch).collect::<Result<Vec<_>>>()?;
    let exec = compare(200, &|at| long[at].job(&["exec"]).args(TRUE).run())?;
    rows.extend(time_rows("`exec`", &exec, Some(EXEC_TARGET), false));
    drop(running);

    let measure = |program| containerd::measure(program, runtimes, bench.rounds_or(50));
    let through_containerd = bench.tools.containerd.as_deref().map(measure).transpose()?;
    rows.extend(through_containerd.iter().flat_map(|timings| time_rows("`ctr run`", timings, None, false)));
    let columns =
        ["Command", "Runtime", "Rounds", "Median ms", "p95 ms", "Median to crun", "p95 to crun", "Target"];
    report::table(
        &format!("OCI runtimes on cgroup {}", host::cgroup_version()),
        bench.account,
        &columns,
        &rows,
    )?;
    if through_containerd.is_none() {
        report::paragraph("`ctr run` is left out: containerd is not installed.")?;
    }
    Ok(())
}

fn time_rows(command: &str, timings: &[Timing], limit: Option<f64>, limits_p95: bool) -> Vec<Vec<String>> {
    let crun = &timings[CRUN].samples;
    let row = |(at, Timing { name, samples }): (usize, &Timing)| {
        let (median, p95) = (samples.median() / crun.median(), samples.p95() / crun.p95());
        vec![
            command.into(),
            name.clone(),
            samples.count().to_string(),
            format!("{:.2}", samples.median()),
            format!("{:.2}", samples.p95()),
            format!("{median:.2}x"),
            format!("{p95:.2}x"),
            report::ratio_target(
                if limits_p95 { median.max(p95) } else { median },
                limit.filter(|_| at == OWN),
            ),
        ]
    };
    timings.iter().enumerate().map(row).collect()
}

fn memory(bench: &Bench, runtimes: &[Runtime]) -> Result<()> {
    let (mut rows, attempts) = (Vec::new(), bench.rounds_or(20));
    for (at, runtime) in runtimes.iter().enumerate() {
        let (alone, among_20) = (created_kib(runtime, 1)?, created_kib(runtime, 20)?);
        let small = runtime.bundle("small", TRUE, Some(SMALL_LIMIT))?;
        let succeeds = |_: &usize| {
            small.job(&["run"]).run().inspect_err(|_| drop(small.job(&["delete", "--force"]).run())).is_ok()
        };
        let successes = (0..attempts).filter(succeeds).count();
        let target = |text: &str, met| if at == OWN { report::verdict(text, met) } else { String::new() };
        rows.push(vec![
            runtime.name.clone(),
            alone.to_string(),
            among_20.to_string(),
            target(&format!("under {PSS_TARGET_KIB} KiB"), alone.max(among_20) < PSS_TARGET_KIB),
            format!("{successes} of {attempts}"),
            target("all", successes == attempts),
        ]);
    }
    let columns = ["Runtime", "PSS of one, KiB", "Of each of 20", "Target", "`run` works in 1 MiB", "Target"];
    report::table("Memory of a created container", bench.account, &columns, &rows)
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
    let probes = bundles(&runtimes[..=CRUN], "probe", SLEEP)?;
    let start = |probe: &Bundle<'_>| {
        std::thread::sleep(CLEAN_UP);
        let began = Instant::now();
        probe.launch().map(|_running| began.elapsed())
    };
    let contenders: Vec<_> = (runtimes.iter().zip(&probes))
        .map(|(runtime, probe)| Contender::timed_by(&runtime.name, move || start(probe)))
        .collect();
    let first = race(&contenders, bench.rounds_or(50))?;
    let others = numbered(&runtimes[OWN], CROWD - 1)?;
    let _running = others.iter().map(Bundle::launch).collect::<Result<Vec<_>>>()?;
    let last = race(&contenders, bench.rounds_or(50))?;
    let row = |(at, (first, last)): (usize, (&Timing, &Timing))| {
        let (name, first, last) = (first.name.clone(), first.samples.median(), last.samples.median());
        vec![
            name,
            format!("{first:.2}"),
            format!("{last:.2}"),
            format!("{:.2}x", last / first),
            report::ratio_target(last / first, (at == OWN).then_some(CROWD_TARGET)),
        ]
    };
    let rows: Vec<_> = first.iter().zip(&last).enumerate().map(row).collect();
    let columns =
        ["Runtime", "The first, median ms", &format!("The {CROWD}th, median ms"), "Ratio", "Target"];
    report::table("`create` and `start` among running containers", bench.account, &columns, &rows)
}
