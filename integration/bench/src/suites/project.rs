//! Launch time with all defaults, which must depend on neither the project's size nor the disk's load.

use anyhow::Result;

use crate::bench::Bench;
use crate::race::{Contender, race, race_while};
use crate::{fixtures, load};

const ROUNDS: usize = 200;
const TARGET: f64 = 1.3;

pub fn run(bench: &Bench) -> Result<()> {
    let image = fixtures::image(bench)?;
    let projects =
        [("100", fixtures::small_project(bench, 0)?), ("100,000", fixtures::large_project(bench)?)];
    let contenders = |condition: &str| {
        let own = projects.iter().map(|(files, project)| {
            let name = format!("In a project of {files} files{condition}");
            Contender::new(name, bench.aio_run(project).args(["--", "true"]))
        });
        anyhow::Ok(Vec::from_iter(bench.bubblewraps(&image)?.into_iter().chain(own)))
    };
    let rounds = bench.rounds_or(ROUNDS);
    bench.compare("bubblewrap", &race(&contenders("")?, rounds)?, &[Some(TARGET); 2]);
    let contenders = contenders(", on a busy disk")?;
    let busy = load::during(bench, |writer| race_while(&contenders, rounds, || writer.is_alive()))?;
    bench.compare("bubblewrap", &busy, &[Some(TARGET); 2]);
    Ok(())
}
