//! Launch time on a small image, beside bubblewrap and the least that the kernel needs.

use anyhow::Result;

use crate::bench::Bench;
use crate::fixtures;
use crate::race::{Contender, race};

const ROUNDS: usize = 300;
const TARGET: f64 = 0.8;

pub fn run(bench: &Bench) -> Result<()> {
    let (image, tools) = (fixtures::image(bench)?, bench.tools);
    let mut contenders = bench.bubblewraps(&image)?;
    let peers = contenders.len();
    contenders.push(Contender::new("`aio-run` on an image", bench.on_image(&image)));
    contenders.push(Contender::new("The floor", bench.floor(&tools.floor, &image)?));
    if let Some(program) = &tools.outside_floor {
        contenders.push(Contender::new("The other floor", bench.floor(program, &image)?));
    }
    // The image's own `true`, so that every row ends in the same program.
    let bare = bench.account.job(image.join("bin/true"), &bench.account.home());
    contenders.push(Contender::new("`true`, with no sandbox", bare));

    let mut targets = vec![None; contenders.len() - peers];
    targets[0] = Some(TARGET);
    bench.compare("bubblewrap", &race(&contenders, bench.rounds_or(ROUNDS))?, &targets);
    Ok(())
}
