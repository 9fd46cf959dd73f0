//! Launch time on a small image, beside bubblewrap and the least that the kernel needs.

use std::path::Path;

use anyhow::Result;

use crate::bench::Bench;
use crate::race::{Contender, fastest, race};
use crate::{fixtures, report, scratch};

const ROUNDS: usize = 300;
const TARGET: f64 = 1.0;

pub fn run(bench: &Bench) -> Result<()> {
    let (account, home) = (bench.account, bench.account.home());
    let image = fixtures::image(bench)?;
    let staging = account.folder.join("floor");
    scratch::create_folder(&staging)?;
    let floor =
        |name, program: &Path| Contender::new(name, account.job(program, &home).args([&image, &staging]));

    // The image's own `true`, so that every row ends in the same program.
    let mut contenders = vec![Contender::new("bare `/bin/true`", account.job(image.join("bin/true"), &home))];
    let own_floor = contenders.len();
    contenders.push(floor("floor", &bench.tools.floor));
    contenders.extend(bench.tools.outside_floor.iter().map(|program| floor("outside floor", program)));
    let first_peer = contenders.len();
    contenders.extend(bench.bubblewraps(&image)?);
    let aio_run = contenders.len();
    contenders.push(Contender::new(
        "`aio-run --image DIR --workspace none`",
        bench.aio_run(&home).args(["--image"]).args([&image]).args([
            "--workspace",
            "none",
            "--",
            "/bin/true",
        ]),
    ));

    let rounds = bench.rounds_or(ROUNDS);
    let timings = race(&contenders, rounds)?;
    let baselines = [timings[own_floor].samples.median(), fastest(&timings[first_peer..aio_run])];
    let rows: Vec<_> = (timings.iter().enumerate())
        .map(|(index, timing)| report::timing_row(timing, &baselines, (index == aio_run).then_some(TARGET)))
        .collect();
    let columns = [&format!("{rounds} rounds"), "Median ms", "p95 ms", "To floor", "To bubblewrap", "Target"];
    report::table("Launch on an image", account, &columns, &rows)
}
