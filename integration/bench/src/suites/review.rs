//! What pending changes cost: reviewing them, launching over them, and renaming under them.

use std::path::Path;

use anyhow::Result;

use crate::bench::Bench;
use crate::job::Job;
use crate::race::{Contender, fastest, race};
use crate::stats::Samples;
use crate::tools::system_program;
use crate::{fixtures, report};

const LAUNCH_ROUNDS: usize = 200;
const LAUNCH_TARGET: f64 = 1.5;
const RENAME_ROUNDS: usize = 15;

pub fn run(bench: &Bench) -> Result<()> {
    let (small, large) = (fixtures::review_project(bench, "review")?, fixtures::large_project(bench)?);
    let cases = [
        ("10 of 100", &small, 10, 15),
        ("10 of 100,000", &large, 10, 9),
        ("10,000 of 100,000", &large, 10_000, 3),
    ];
    let rows = cases.map(|(name, project, files, rounds)| review(bench, name, project, files, rounds));
    let columns =
        ["Changed files", "Rounds", "`git status` ms", "`diff --stat` ms", "`apply` ms", "Launch ms"];
    report::table("Review", bench.account, &columns, &rows.into_iter().collect::<Result<Vec<_>>>()?)?;
    report::paragraph("Times are medians. `apply` waits until the files are on the disk.")?;
    launch(bench)?;
    renames(bench, &small)
}

fn shell(bench: &Bench, project: &Path, script: &str) -> Job {
    bench.aio_run(project).args(["--", "sh", "-ec", script])
}

/// Between the commands, the host is as committed and `files` edits are pending.
fn review(bench: &Bench, name: &str, project: &Path, files: usize, rounds: usize) -> Result<Vec<String>> {
    eprintln!("aio-bench: reviewing {name} files as {}", bench.account.label);
    let (aio_run, git) = (bench.aio_run(project), bench.account.job(system_program("git")?, project));
    let script =
        format!("git ls-files 'module-*' | head -n {files} | while read f; do echo more >> $f; done");
    let edit = shell(bench, project, &script);
    let restore = git.clone().args(["checkout", "--quiet", "."]);
    // Otherwise the next `apply` would pay for flushing what the reset wrote.
    let flush = bench.account.job(system_program("sync")?, project).args(["--file-system", "."]);
    let apply = Contender::new("apply", aio_run.clone().args(["apply"]));
    let contenders = [
        Contender::new("status", git.args(["status"])),
        Contender::new("diff", aio_run.clone().args(["diff", "--stat"])),
        apply.undone_by(restore.clone()).undone_by(edit.clone()).undone_by(flush),
        Contender::new("launch", aio_run.clone().args(["--", "true"])),
    ];
    restore.run()?;
    edit.run()?;
    let rounds = bench.rounds_or(rounds);
    let timings = race(&contenders, rounds)?;
    aio_run.args(["discard"]).run()?;
    let medians = timings.iter().map(|timing| format!("{:.1}", timing.samples.median()));
    Ok([name.into(), rounds.to_string()].into_iter().chain(medians).collect())
}

fn launch(bench: &Bench) -> Result<()> {
    let mut contenders = bench.bubblewraps(&fixtures::image(bench)?)?;
    let (peers, mut discards) = (contenders.len(), Vec::new());
    for (name, folder) in [("git-ignored", "ignored"), ("not ignored", "built")] {
        let project = fixtures::review_project(bench, folder)?;
        let build =
            format!("for n in $(seq 100); do mkdir -p {folder}/$n; seq 100 | split -l1 - {folder}/$n/; done");
        shell(bench, &project, &build).run()?;
        let aio_run = bench.aio_run(&project);
        contenders
            .push(Contender::new(format!("`aio-run -- true`, {name}"), aio_run.clone().args(["--", "true"])));
        discards.push(aio_run.args(["discard"]));
    }
    let rounds = bench.rounds_or(LAUNCH_ROUNDS);
    let timings = race(&contenders, rounds)?;
    discards.iter().try_for_each(|discard| discard.run().map(drop))?;
    let baseline = [fastest(&timings[..peers])];
    let rows: Vec<_> = (timings.iter().enumerate())
        .map(|(index, timing)| {
            report::timing_row(timing, &baseline, (index >= peers).then_some(LAUNCH_TARGET))
        })
        .collect();
    let columns = [&format!("{rounds} rounds"), "Median ms", "p95 ms", "To bubblewrap", "Target"];
    report::table("Launch with 10,000 pending build files", bench.account, &columns, &rows)
}

fn renames(bench: &Bench, project: &Path) -> Result<()> {
    let (program, discard) = (project.join("renames"), bench.aio_run(project).args(["discard"]));
    let (file, folder) = ("module-0/part-0/file-0.txt", "module-0");
    let measure = |(name, path, count): (&str, &str, &str)| {
        let median = |job: Job| {
            let once = |_| {
                let microseconds = job.output()?.trim().parse::<f64>()?;
                discard.run().map(|_| microseconds)
            };
            (0..bench.rounds_or(RENAME_ROUNDS)).map(once).collect::<Result<Samples>>().map(|all| all.median())
        };
        let native = median(bench.account.job(&program, project).args([path, count]))?;
        let inside = median(bench.aio_run(project).args(["--", "./renames", path, count]))?;
        Ok(vec![name.into(), format!("{native:.0}"), format!("{inside:.0}")])
    };
    let cases = [
        ("A file, the first time", file, "1"),
        ("A file, mean of 1,000", file, "1000"),
        ("A folder of 100 files, the first time", folder, "1"),
        ("A folder of 100 files, mean of 1,000", folder, "1000"),
    ];
    let rows = cases.into_iter().map(measure).collect::<Result<Vec<_>>>()?;
    report::table("One rename", bench.account, &["Of", "Native µs", "Sandbox µs"], &rows)?;
    report::paragraph("The first rename of what the host has copies it into the pending changes.")
}
