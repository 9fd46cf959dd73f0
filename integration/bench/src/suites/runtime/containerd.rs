//! `ctr run` from end to end, on a containerd that only this program uses.

use std::fs;
use std::path::Path;

use anyhow::Result;

use super::driver::Runtime;
use crate::job::Job;
use crate::race::{Contender, Timing, race};
use crate::tools::SYSTEM_PATH;

const SOCKET: &str = "/run/containerd/bench.sock";
/// `/run` is private here. The plugins that are left out would write elsewhere.
const CONFIG: &str = r#"
version = 2
root = "/run/containerd-root"
disabled_plugins = [
  "io.containerd.grpc.v1.cri",
  "io.containerd.cri.v1.images",
  "io.containerd.cri.v1.runtime",
  "io.containerd.internal.v1.opt",
  "io.containerd.snapshotter.v1.aufs",
]
"#;

/// `ctr` and the shim are beside `containerd`.
pub fn measure(containerd: &Path, runtimes: &[Runtime], rounds: usize) -> Result<Vec<Timing>> {
    let path = format!("{}:{SYSTEM_PATH}", containerd.with_file_name("").display());
    let config = "/run/containerd.toml";
    fs::write(config, CONFIG)?;
    let daemon = Job::new(containerd).env("PATH", path).env("AIO_HOME", "/run/containerd-aio");
    let daemon = daemon.args(["--config", config, "--address", SOCKET, "--log-level", "fatal"]);
    let _running = daemon.start()?;
    let ctr = Job::new(containerd.with_file_name("ctr")).args(["--address", SOCKET]);
    // It waits for the socket.
    ctr.clone().args(["version"]).run()?;

    let contender = |(index, runtime): (usize, &Runtime)| {
        let job =
            (ctr.clone().args(["run", "--rm", "--seccomp", "--cgroup", &format!("{}-ctr", runtime.group)]))
                .args([
                    Path::new("--runc-binary"),
                    &runtime.program,
                    Path::new("--runc-root"),
                    &runtime.state(),
                ])
                .args([Path::new("--rootfs"), &runtime.image])
                .args([&format!("ctr-{index}"), "/bin/true"]);
        Contender::new(&runtime.name, job)
    };
    race(&runtimes.iter().enumerate().map(contender).collect::<Vec<_>>(), rounds)
}
