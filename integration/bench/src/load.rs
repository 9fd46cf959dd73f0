//! A second process that writes heavily to the disk, within bounds of size and time.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;
use std::{process, thread};

use anyhow::{Context, Result};

use crate::bench::Bench;
use crate::job::Running;

const FILE_MIB: usize = 512;
const LIFETIME: Duration = Duration::from_secs(45);

/// Runs `work` once the writer has built up unwritten data. The writer may end before `work` does.
pub fn during<T>(bench: &Bench, work: impl FnOnce(&Running) -> Result<T>) -> Result<T> {
    let folder = &bench.account.folder;
    let job = bench.account.job(&bench.tools.aio_bench, folder).args(["--load-disk", "load"]);
    let mut writer = job.start()?;
    writer.await_output()?;
    let outcome = work(&writer)?;
    writer.finish()?;
    Ok(outcome)
}

/// The writer's side: fills, flushes and empties a file until standard input closes or time is up.
pub fn write_until_stopped(path: &Path) -> Result<()> {
    let mut file = File::create_new(path).with_context(|| format!("cannot create {}", path.display()))?;
    // Without a name, the space comes back however this process ends.
    fs::remove_file(path)?;
    stop_later();

    // Random bytes, so that a compressing filesystem has to write them all.
    let mut mebibyte = vec![0; 1 << 20];
    fastrand::fill(&mut mebibyte);
    let mut announced = false;
    loop {
        for written in 0..FILE_MIB {
            file.write_all(&mebibyte).context("cannot load the disk")?;
            if written == FILE_MIB / 2 && !announced {
                writeln!(io::stdout())?;
                announced = true;
            }
        }
        file.sync_data()?;
        file.set_len(0)?;
        file.rewind()?;
    }
}

fn stop_later() {
    let (open, closed) = mpsc::channel::<()>();
    thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        drop(open);
    });
    thread::spawn(move || {
        let _ = closed.recv_timeout(LIFETIME);
        process::exit(0);
    });
}
