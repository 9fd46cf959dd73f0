//! The processes of the browser and the editor in a server's sandbox, as the host sees them.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;

use crate::bench::Bench;
use crate::figure::Figure;
use crate::suites::mcp::Client;
use crate::suites::memory::{processes, pss_kib};

/// One of them is in the command line of each.
const MARKS: [&str; 2] = ["chrom", "code-server"];

pub struct Census {
    /// Each one's command line, and its PSS in KiB.
    components: Vec<(Vec<String>, u64)>,
}

impl Census {
    pub fn take(bench: &Bench, client: &mut Client) -> Result<Self> {
        let (_, found) = client.call("shell_execute", &json!({"command": "readlink /proc/self/ns/pid"}))?;
        let namespace = found["structuredContent"]["stdout"].as_str().context("no output")?.trim();
        std::thread::sleep(Duration::from_secs(1));
        let component = |pid: u32| {
            fs::read_link(format!("/proc/{pid}/ns/pid")).ok().filter(|own| own.as_os_str() == namespace)?;
            let line = fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()?;
            MARKS.iter().find(|mark| line.contains(*mark))?;
            Some((line.split_terminator('\0').map(Into::into).collect(), pss_kib(pid).ok()??))
        };
        bench.account.observe(|| {
            let components = processes()?.iter().filter_map(|process| component(process.pid)).collect();
            Ok(Self { components })
        })?
    }

    pub fn count(&self, name: &str) -> Figure {
        Figure::new(name, self.components.len() as f64, "processes")
    }

    pub fn memory(&self, name: &str) -> Figure {
        Figure::new(name, self.components.iter().map(|(_, kib)| *kib as f64 / 1024.0).sum(), "MiB")
    }

    /// The arguments of the first process, which has the fewest, without its profile.
    pub fn browser_flags(&self) -> Option<Vec<String>> {
        let lines = self.components.iter().map(|(words, _)| words);
        let first = lines
            .filter(|words| words.iter().any(|word| word == "--remote-debugging-pipe"))
            .min_by_key(|words| words.iter().filter(|word| word.starts_with("--")).count())?;
        let is_kept = |word: &&String| !word.starts_with("--user-data-dir");
        Some(first.iter().skip_while(|word| !word.starts_with("--")).filter(is_kept).cloned().collect())
    }
}
