//! What a suite has to hand: an account, the programs, and the commands that several suites compare.

use std::num::NonZeroUsize;
use std::path::Path;

use anyhow::Result;

use crate::account::Account;
use crate::job::Job;
use crate::race::Contender;
use crate::tools::{Tools, system_program};

pub struct Bench<'a> {
    pub account: &'a Account,
    pub tools: &'a Tools,
    pub rounds: Option<NonZeroUsize>,
}

impl Bench<'_> {
    pub fn rounds_or(&self, default: usize) -> usize {
        self.rounds.map_or(default, NonZeroUsize::get)
    }

    pub fn aio_run(&self, directory: &Path) -> Job {
        self.account.job(&self.tools.aio_run, directory)
    }

    /// Further arguments become `$1` and so on.
    pub fn shell(&self, directory: &Path, script: &str) -> Result<Job> {
        Ok(self.account.job(system_program("sh")?, directory).args(["-ec", script, "sh"]))
    }

    /// Every usable bubblewrap, running `/bin/true` in all namespaces on an overlay of `image`.
    pub fn bubblewraps(&self, image: &Path) -> Result<Vec<Contender<'static>>> {
        let contenders = self.tools.bubblewraps()?.iter().map(|peer| {
            let job = self
                .account
                .job(&peer.program, &self.account.home())
                .args(["--unshare-all", "--die-with-parent", "--overlay-src"])
                .args([image])
                .args(["--tmp-overlay", "/", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"])
                .args(["/bin/true"]);
            Contender::new(&peer.version, job)
        });
        Ok(contenders.collect())
    }
}
