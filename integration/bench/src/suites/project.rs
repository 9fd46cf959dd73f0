//! Launch time with all defaults, which must depend on neither the project's size nor the disk's load.

use anyhow::Result;

use crate::bench::Bench;
use crate::race::{Contender, Timing, fastest, race, race_while};
use crate::{fixtures, load, report};

const ROUNDS: usize = 200;
const TARGET: f64 = 1.3;

pub fn run(bench: &Bench) -> Result<()> {
    let mut contenders = bench.bubblewraps(&fixtures::image(bench)?)?;
    let peers = contenders.len();
    let projects =
        [("100", fixtures::small_project(bench, 0)?), ("100,000", fixtures::large_project(bench)?)];
    contenders.extend(projects.map(|(files, project)| {
        Contender::new(
            format!("`aio-run -- true`, {files} files"),
            bench.aio_run(&project).args(["--", "true"]),
        )
    }));

    let rounds = bench.rounds_or(ROUNDS);
    print(bench, "Launch in a project", &race(&contenders, rounds)?, peers)?;
    let busy = load::during(bench, |writer| race_while(&contenders, rounds, || writer.is_alive()))?;
    print(bench, "Launch in a project on a busy disk", &busy, peers)?;
    report::paragraph(&format!("Another process wrote and flushed {} MiB over and over.", load::FILE_MIB))
}

/// The first `peers` timings are bubblewrap's.
fn print(bench: &Bench, title: &str, timings: &[Timing], peers: usize) -> Result<()> {
    let baseline = [fastest(&timings[..peers])];
    let rows: Vec<_> = (timings.iter().enumerate())
        .map(|(index, timing)| report::timing_row(timing, &baseline, (index >= peers).then_some(TARGET)))
        .collect();
    let rounds = format!("{} rounds", timings[0].samples.count());
    report::table(title, bench.account, &[&rounds, "Median ms", "p95 ms", "To bubblewrap", "Target"], &rows)
}
