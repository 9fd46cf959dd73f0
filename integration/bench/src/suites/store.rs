//! Importing a Debian root beside umoci, the memory that takes, and a launch from twenty layers.

use std::fs;
use std::path::Path;

use anyhow::Result;

use crate::bench::Bench;
use crate::figure::Figure;
use crate::race::{Contender, race};
use crate::tools::system_program;
use crate::{fixtures, report, scratch};

const IMPORT_ROUNDS: usize = 7;
const LAUNCH_ROUNDS: usize = 300;
const IMPORT_TARGET: f64 = 0.5;
const LAUNCH_TARGET: f64 = 1.3;
const MEMORY_TARGET_MIB: f64 = 64.0;

/// Puts nineteen layers on the image `$1`. Like real ones, each has files in the folders that a launch looks at.
const TWENTY_LAYERS: &str = "umoci init --layout layout; umoci new --image layout:twenty
    tar -C \"$1\" --owner 0 --group 0 -cf layer.tar .; umoci raw add-layer --image layout:twenty layer.tar
    cp -a \"$1\" flat
    for at in $(seq 19); do
        mkdir -p $at/etc $at/usr/bin $at/usr/local/bin $at/app
        for folder in etc usr/bin usr/local/bin app; do echo $at > $at/$folder/file-$at; done
        tar -C $at --owner 0 --group 0 -cf layer.tar .; umoci raw add-layer --image layout:twenty layer.tar
        cp -a $at/. flat
    done";

/// Ten copies of the one layer in the store.
const TENFOLD: &str = "for at in $(seq 10); do ln -s aio/images/layers/* copy-$at; done
    tar -c --hard-dereference $(seq -f copy-%g/. 10) | zstd -q -1 > tenfold.tar.zst";

pub fn run(bench: &Bench) -> Result<()> {
    let folder = bench.account.folder.join("store");
    let in_empty_folder = |part: &dyn Fn() -> Result<()>| {
        scratch::remove_tree(&folder).and_then(|()| scratch::create_folder(&folder)).and_then(|()| part())
    };
    match &bench.tools.debian {
        Some(debian) => in_empty_folder(&|| import(bench, &folder, debian))?,
        None => report::paragraph("Importing is left out: name a Debian root archive with --debian.")?,
    }
    in_empty_folder(&|| launch(bench, &folder))?;
    scratch::remove_tree(&folder)
}

fn import(bench: &Bench, folder: &Path, debian: &Path) -> Result<()> {
    let layout = "gzip -dc \"$1\" > layer.tar; umoci init --layout layout; umoci new --image layout:debian
        umoci raw add-layer --image layout:debian layer.tar";
    bench.shell(folder, layout)?.args([debian]).run()?;
    let with_own_store =
        |program: &Path| bench.account.job(program, folder).env("AIO_HOME", folder.join("aio"));
    let rootless = (!rustix::process::geteuid().is_root()).then_some("--rootless");
    let umoci = bench.account.job(system_program("umoci")?, folder).args(["unpack"]).args(rootless);
    // The sync keeps one contender from paying for the other's writes.
    let clear = bench.shell(folder, "chmod -Rf u+rwX aio bundle || :; rm -rf aio bundle; sync -f .")?;
    let contenders = [
        Contender::new("`umoci unpack`", umoci.args(["--image", "layout:debian", "bundle"])),
        Contender::new(
            "Importing Debian",
            with_own_store(&bench.tools.aio_image).args(["import", "layout", "debian"]),
        ),
    ];
    clear.run()?;
    let rounds = bench.rounds_or(IMPORT_ROUNDS).min(IMPORT_ROUNDS * 3);
    let timings = race(&contenders.map(|one| one.undone_by(clear.clone())), rounds)?;
    bench.compare("`umoci unpack`", &timings, &[Some(IMPORT_TARGET)]);

    let peak = |name: &str, source: &str| {
        let timed = with_own_store(&system_program("time")?).args(["-f", "%M", "-o", "peak"]);
        timed.args([&bench.tools.aio_image]).args(["import", source, "debian"]).run()?;
        let mib = fs::read_to_string(folder.join("peak"))?.trim().parse::<f64>()? / 1024.0;
        bench.record(Figure::new(name, mib, "MiB").at_most(MEMORY_TARGET_MIB));
        anyhow::Ok(())
    };
    let size = fs::metadata(folder.join("layer.tar"))?.len() >> 20;
    peak(&format!("Its peak memory, for {size} MiB in gzip"), "layout")?;
    bench.shell(folder, TENFOLD)?.run()?;
    peak("For ten times that in zstd", "tenfold.tar.zst")
}

fn launch(bench: &Bench, folder: &Path) -> Result<()> {
    bench.shell(folder, TWENTY_LAYERS)?.args([fixtures::image(bench)?]).run()?;
    bench.account.job(&bench.tools.aio_image, folder).args(["import", "layout", "twenty"]).run()?;
    let on = |image| bench.aio_run(folder).args(["--image", image, "--workspace", "none", "--", "/bin/true"]);
    let contenders = [
        Contender::new("`--image DIR`", on("./flat")),
        Contender::new("A launch on 20 layers", on("twenty")),
    ];
    let timings = race(&contenders, bench.rounds_or(LAUNCH_ROUNDS))?;
    bench.compare("one folder", &timings, &[Some(LAUNCH_TARGET)]);
    Ok(())
}
