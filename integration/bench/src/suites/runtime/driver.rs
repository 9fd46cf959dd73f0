//! Calls an OCI runtime the way that an engine does.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use serde_json::{Value, json};

use crate::job::Job;
use crate::scratch::{create_folder, remove_tree};
use crate::tools::SYSTEM_PATH;

/// What containerd writes for a container with its default seccomp profile and three limits.
const CONFIG: &str = include_str!("../../../data/engine-config.json");

pub struct Runtime {
    /// With its version.
    pub name: String,
    pub program: PathBuf,
    /// Holds its bundles, and in `state` and `home` all that it keeps.
    folder: PathBuf,
    pub group: String,
    pub image: PathBuf,
}

/// A bundle, and the id and cgroup of the one container that is made from it at a time.
pub struct Bundle<'a> {
    runtime: &'a Runtime,
    id: String,
    folder: PathBuf,
}

/// A container that is killed and deleted when it is dropped.
pub struct Container<'a> {
    bundle: &'a Bundle<'a>,
    /// Its first process, which is a child of this one, until that has been waited for.
    pid: Option<Pid>,
    deleted: bool,
}

impl Runtime {
    pub fn new(label: &str, program: &Path, group: &str, image: &Path) -> Result<Self> {
        let version = Job::new(program).args(["--version"]).output()?;
        Ok(Self {
            name: version.lines().next().unwrap_or(label).replace(" version", ""),
            program: program.into(),
            folder: Path::new("/run").join(label),
            group: format!("{group}/{label}"),
            image: image.into(),
        })
    }

    pub fn state(&self) -> PathBuf {
        self.folder.join("state")
    }

    /// Removes every filter that it has cached. It must have no container.
    pub fn forget(&self) -> Result<()> {
        remove_tree(&self.folder.join("home/cache")).and(remove_tree(&self.state().join(".cache")))
    }

    pub fn bundle(&self, id: &str, args: &[&str], memory_limit: Option<u64>) -> Result<Bundle<'_>> {
        let mut config: Value = serde_json::from_str(CONFIG)?;
        config["root"]["path"] = json!(self.image);
        config["process"]["args"] = json!(args);
        config["linux"]["cgroupsPath"] = json!(format!("{}-{id}", self.group));
        if let Some(limit) = memory_limit {
            config["linux"]["resources"]["memory"]["limit"] = json!(limit);
        }
        let folder = self.folder.join("bundles").join(id);
        create_folder(&folder)?;
        fs::write(folder.join("config.json"), config.to_string())?;
        Ok(Bundle { runtime: self, id: id.into(), folder })
    }
}

impl Bundle<'_> {
    /// The runtime with these arguments, and then the id.
    pub fn job(&self, args: &[&str]) -> Job {
        Job::new(&self.runtime.program)
            .directory(&self.folder)
            .env("PATH", SYSTEM_PATH)
            .env("AIO_HOME", self.runtime.folder.join("home"))
            .args([Path::new("--root"), &self.runtime.state()])
            .args(args)
            .args([&self.id])
    }

    pub fn create(&self) -> Result<Container<'_>> {
        let mut container = Container { bundle: self, pid: None, deleted: false };
        self.job(&["create", "--pid-file", "pid"]).run()?;
        let pid = fs::read_to_string(self.folder.join("pid"))?.trim().parse()?;
        container.pid = Some(Pid::from_raw(pid).context("the pid file holds no pid")?);
        Ok(container)
    }

    pub fn launch(&self) -> Result<Container<'_>> {
        let container = self.create()?;
        self.job(&["start"]).run()?;
        Ok(container)
    }

    /// Times `create`, `start`, the wait for the command's exit, and `delete`.
    pub fn life_cycle(&self) -> Result<Duration> {
        let began = Instant::now();
        let mut container = self.launch()?;
        let ended = waitpid(container.pid.take(), WaitOptions::empty())?;
        ensure!(ended.is_some_and(|(_, status)| status.exit_status() == Some(0)), "the container failed");
        self.job(&["delete"]).run()?;
        container.deleted = true;
        Ok(began.elapsed())
    }
}

impl Drop for Container<'_> {
    fn drop(&mut self) {
        // A pid that has already been reaped may be another process's by now.
        if let Some(pid) = self.pid.filter(|pid| matches!(waitpid(Some(*pid), WaitOptions::NOHANG), Ok(None)))
        {
            let _ = kill_process(pid, Signal::KILL).and_then(|()| waitpid(Some(pid), WaitOptions::empty()));
        }
        if !self.deleted {
            // After an interrupt this cannot run, and the state goes with the private mounts.
            let _ = self.bundle.job(&["delete", "--force"]).run();
        }
    }
}
