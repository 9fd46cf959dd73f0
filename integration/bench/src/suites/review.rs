//! What pending changes cost: reviewing them, launching over them, and renaming under them.

use std::path::Path;

use anyhow::Result;

use crate::bench::Bench;
use crate::figure::Figure;
use crate::fixtures;
use crate::job::Job;
use crate::race::{Contender, race};
use crate::stats::Samples;
use crate::tools::system_program;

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
    cases
        .into_iter()
        .try_for_each(|(name, project, files, rounds)| review(bench, name, project, files, rounds))?;
    launch(bench)?;
    renames(bench, &small)
}

fn shell(bench: &Bench, project: &Path, script: &str) -> Job {
    bench.aio_run(project).args(["--", "sh", "-ec", script])
}

/// Between the commands, the host is as committed and `files` edits are pending.
fn review(bench: &Bench, name: &str, project: &Path, files: usize, rounds: usize) -> Result<()> {
    let (aio_run, git) = (bench.aio_run(project), bench.account.job(system_program("git")?, project));
    let script =
        format!("git ls-files 'module-*' | head -n {files} | while read f; do echo more >> $f; done");
    let edit = shell(bench, project, &script);
    let restore = git.clone().args(["checkout", "--quiet", "."]);
    // Otherwise the next `apply` would pay for flushing what the reset wrote.
    let flush = bench.account.job(system_program("sync")?, project).args(["--file-system", "."]);
    let apply = Contender::new(format!("`apply`, {name} files"), aio_run.clone().args(["apply"]));
    let contenders = [
        Contender::new("status", git.args(["status"])),
        Contender::new(format!("`diff --stat`, {name} files"), aio_run.clone().args(["diff", "--stat"])),
        apply.undone_by(restore.clone()).undone_by(edit.clone()).undone_by(flush),
        Contender::new(format!("A launch over {name} edited files"), aio_run.clone().args(["--", "true"])),
    ];
    restore.run()?;
    edit.run()?;
    let rounds = bench.rounds_or(rounds);
    let timings = race(&contenders, rounds)?;
    aio_run.args(["discard"]).run()?;
    bench.compare("`git status`", &timings[..2], &[None]);
    timings[2..].iter().for_each(|timing| bench.record(Figure::of(timing)));
    Ok(())
}

fn launch(bench: &Bench) -> Result<()> {
    let mut contenders = bench.bubblewraps(&fixtures::image(bench)?)?;
    let mut discards = Vec::new();
    for (name, folder) in [("git-ignored", "ignored"), ("other", "built")] {
        let project = fixtures::review_project(bench, folder)?;
        let build =
            format!("for n in $(seq 100); do mkdir -p {folder}/$n; seq 100 | split -l1 - {folder}/$n/; done");
        shell(bench, &project, &build).run()?;
        let aio_run = bench.aio_run(&project);
        contenders.push(Contender::new(
            format!("A launch over 10,000 new {name} files"),
            aio_run.clone().args(["--", "true"]),
        ));
        discards.push(aio_run.args(["discard"]));
    }
    let rounds = bench.rounds_or(LAUNCH_ROUNDS);
    let timings = race(&contenders, rounds)?;
    discards.iter().try_for_each(|discard| discard.run().map(drop))?;
    bench.compare("bubblewrap", &timings, &[Some(LAUNCH_TARGET); 2]);
    Ok(())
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
        bench.record(Figure::new(name, inside, "µs").beside("native", native));
        Ok(())
    };
    let cases = [
        ("The first rename of a file", file, "1"),
        ("Each of 1,000 renames of it", file, "1000"),
        ("The first rename of a folder of 100 files", folder, "1"),
        ("Each of 1,000 renames of that", folder, "1000"),
    ];
    cases.into_iter().try_for_each(measure)
}
