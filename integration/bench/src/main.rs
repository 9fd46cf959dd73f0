//! aio-bench: reads the command line and runs each chosen suite under each account.

mod account;
mod bench;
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
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, ValueEnum};

use account::Account;
use bench::Bench;
use scratch::Scratch;
use suites::Suite;
use tools::Tools;

/// Measures the programs beside their peers and prints Markdown tables.
///
/// Started by root, it measures everything as root and again as an unprivileged user.
/// A missed target is reported in its table and does not change the exit status.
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

    let scratch = match &args.keep {
        Some(folder) => Scratch::kept(folder)?,
        None => Scratch::temporary(&args.scratch)?,
    };
    let tools = Tools::gather(&args.programs, &scratch.empty_folder("tools")?)?;
    let accounts = Account::all(&scratch)?;
    report::heading(&tools)?;

    let suites = if args.suites.is_empty() { Suite::value_variants() } else { &args.suites };
    for suite in suites {
        for account in &accounts {
            let bench = Bench { account, tools: &tools, rounds: args.rounds };
            account.act(|| suite.run(&bench))?;
        }
    }
    Ok(())
}
