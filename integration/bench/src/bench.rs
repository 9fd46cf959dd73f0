//! What a suite has to hand: an account, the programs, the report, and the commands that several suites compare.

use std::num::NonZeroUsize;
use std::path::Path;

use anyhow::Result;

use crate::account::Account;
use crate::figure::Figure;
use crate::job::Job;
use crate::race::{Contender, Timing, fastest};
use crate::report::Report;
use crate::scratch;
use crate::tools::{Tools, system_program};

pub struct Bench<'a> {
    pub account: &'a Account,
    pub tools: &'a Tools,
    pub rounds: Option<NonZeroUsize>,
    pub report: &'a Report,
    pub section: &'static str,
}

impl Bench<'_> {
    pub fn rounds_or(&self, default: usize) -> usize {
        self.rounds.map_or(default, NonZeroUsize::get)
    }

    pub fn record(&self, figure: Figure) {
        self.report.add(self.section, rustix::process::geteuid().is_root(), figure);
    }

    /// Records each of the last timings, one for each target, beside the fastest of those before them.
    pub fn compare(&self, peer: &str, timings: &[Timing], targets: &[Option<f64>]) {
        let (peers, own) = timings.split_at(timings.len() - targets.len());
        for (timing, target) in own.iter().zip(targets) {
            self.record(Figure::of(timing).beside(peer, fastest(peers)).at_most(*target));
        }
    }

    pub fn aio_run(&self, directory: &Path) -> Job {
        self.account.job(&self.tools.aio_run, directory)
    }

    /// Further arguments become `$1` and so on.
    pub fn shell(&self, directory: &Path, script: &str) -> Result<Job> {
        Ok(self.account.job(system_program("sh")?, directory).args(["-ec", script, "sh"]))
    }

    pub fn on_image(&self, image: &Path) -> Job {
        let job = self.aio_run(&self.account.home()).args([Path::new("--image"), image]);
        job.args(["--workspace", "none", "--", "/bin/true"])
    }

    pub fn floor(&self, program: &Path, image: &Path) -> Result<Job> {
        let staging = self.account.folder.join("floor");
        scratch::create_folder(&staging)?;
        Ok(self.account.job(program, &self.account.home()).args([image, &staging]))
    }

    /// Every usable bubblewrap with its version, running `/bin/true` in all namespaces on an overlay of `image`.
    pub fn bubblewrap_jobs(&self, image: &Path) -> Result<Vec<(String, Job)>> {
        let jobs = self.tools.bubblewraps()?.iter().map(|peer| {
            let job = self
                .account
                .job(&peer.program, &self.account.home())
                .args(["--unshare-all", "--die-with-parent", "--overlay-src"])
                .args([image])
                .args(["--tmp-overlay", "/", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"])
                .args(["/bin/true"]);
            (peer.version.clone(), job)
        });
        Ok(jobs.collect())
    }

    pub fn bubblewraps(&self, image: &Path) -> Result<Vec<Contender<'static>>> {
        Ok(self.bubblewrap_jobs(image)?.into_iter().map(|(name, job)| Contender::new(name, job)).collect())
    }
}
