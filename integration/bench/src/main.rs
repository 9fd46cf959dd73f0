//! aio-bench: reads the command line and runs each chosen suite under each account.

mod account;
mod bench;
mod chart;
mod figure;
mod fixtures;
mod job;
mod load;
mod race;
mod report;
mod scratch;
mod stats;
mod suites;
mod tools;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};

use account::Account;
use bench::Bench;
use report::Report;
use scratch::Scratch;
use suites::Suite;
use tools::Tools;

/// Measures the programs beside their peers and prints a Markdown table.
///
/// Started by root, it measures everything as root and again as an unprivileged user.
/// A missed target is reported in the table and does not change the exit status.
#[derive(Parser)]
#[command(name = "aio-bench", version)]
struct Args {
    /// What to measure [default: everything]
    #[arg(value_name = "SUITE")]
    suites: Vec<Suite>,
    /// Timed rounds per comparison [default: each comparison's own]
    #[arg(long, value_name = "N")]
    rounds: Option<NonZeroUsize>,
    /// Create the temporary folder here; it should be on a disk
    #[arg(long, value_name = "DIR", default_value = "/var/tmp")]
    scratch: PathBuf,
    /// Work in this folder and leave it, so that the next run reuses the generated projects
    #[arg(long, value_name = "DIR", conflicts_with = "scratch")]
    keep: Option<PathBuf>,
    /// Draw ratios.svg and phases.svg in this folder
    #[arg(long, value_name = "DIR")]
    charts: Option<PathBuf>,
    #[command(flatten)]
    programs: tools::Choices,
    /// Be the process that loads the disk, writing to this file
    #[arg(long, value_name = "FILE", hide = true)]
    load_disk: Option<PathBuf>,
}

fn main() -> ExitCode {
    match run(&Args::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("aio-bench: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(args: &Args) -> Result<()> {
    if let Some(file) = &args.load_disk {
        return load::write_until_stopped(file);
    }
    job::catch_interrupts()?;
    // The unprivileged account has to read what root prepares for it.
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));

    // Running a command changes the working directory.
    let charts = args.charts.as_ref().map(std::path::absolute).transpose()?;
    let scratch = match &args.keep {
        Some(folder) => Scratch::kept(folder)?,
        None => Scratch::temporary(&args.scratch)?,
    };
    let tools = Tools::gather(&args.programs, &scratch.empty_folder("tools")?)?;
    let accounts = Account::all(&scratch)?;
    report::heading(&tools)?;

    let suites = if args.suites.is_empty() { Suite::value_variants() } else { &args.suites };
    let report = Report::default();
    let measured = suites.iter().try_for_each(|suite| {
        accounts.iter().try_for_each(|account| {
            eprintln!("aio-bench: {}, as {}", suite.title(), account.label);
            let (section, rounds) = (suite.title(), args.rounds);
            account.act(|| suite.run(&Bench { account, tools: &tools, rounds, report: &report, section }))
        })
    });
    // What was measured before a failure still holds.
    report::paragraph(&report.table())?;
    measured.and_then(|()| charts.map_or(Ok(()), |folder| draw(report, &folder)))
}

fn draw(report: Report, folder: &Path) -> Result<()> {
    let (rows, launches) = (report.rows.into_inner()?, report.launches.into_inner()?);
    scratch::create_folder(folder)?;
    for (name, picture) in [("ratios.svg", chart::ratios(&rows)), ("phases.svg", chart::phases(&launches))] {
        let (path, Some(picture)) = (folder.join(name), picture) else { continue };
        std::fs::write(&path, picture).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}
