//! What a module sees: the plan's changes, the folders to open, and where the module itself is.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use aio_launch::Plan;
use aio_launch::plan::{Entry, HostPath, Mount, Process, Source, Step, Upper};
use aio_profiles::{Image, Policy, Share, WORKSPACE_PATH, WorkspaceMode};
use aio_sandbox::run::Run;
use aio_sys::paths::{if_exists, normalize, real_or_future};
use aio_sys::text::escaped;
use aio_sys::{Context, Error, Kind, Result, fail};

use super::protocol::{Job, VARIABLE_PREFIX};

/// Where `aio-wasm` is in the sandbox.
const PROGRAM: &str = "/.aio-wasm";
/// In a static program, the crate `getrandom` cannot find the system call, and uses these.
const DEVICES: [&str; 2] = ["/dev/random", "/dev/urandom"];
const TMP: &str = "/tmp";
/// For standard input, for waiting, and for counting memory.
const THREADS: u64 = 3;

pub struct View {
    /// Its arguments are the module's.
    pub plan: Plan,
    pub job: Job,
}

impl View {
    pub fn new(run: &Run<'_>, plan: &Plan, program: &Path, has_terminal: bool) -> Result<Self> {
        let (mut plan, has_image) = (plan.clone(), run.policy.image != Image::Host);
        let defaults = Policy::new()?.tmpfs;
        let (usual, chosen): (Vec<_>, Vec<_>) =
            run.policy.tmpfs.iter().partition(|tmpfs| defaults.contains(tmpfs));
        plan.filesystem.retain(|step| match step {
            Step::Mount(Mount { target, source: Source::Tmpfs { .. }, .. }) if target != Path::new(TMP) => {
                usual.iter().all(|tmpfs| tmpfs.path != *target)
            }
            _ => true,
        });
        add_program(&mut plan, program, has_terminal);
        if !has_image {
            // It holds only mount points, and what a module wrote there would be lost without a word.
            plan.filesystem.push(Step::Seal("/".into()));
        }

        if run.project.is_none() && run.policy.workdir.is_none() {
            start_at_root(&mut plan.process);
        }
        plan.process.max_tasks = plan.process.max_tasks.map(|tasks| tasks + THREADS);

        let mut chosen: Vec<_> = chosen.iter().map(|tmpfs| tmpfs.path.clone()).collect();
        for share in &run.policy.mounts {
            chosen.push(folder_of(share, &plan.process.cwd)?);
        }
        let mut usual = project_folders(run, &plan);
        usual.push(TMP.into());
        let is_open =
            |folder: &&Path| has_image || usual.iter().chain(&chosen).any(|top| folder.starts_with(top));
        let parents = plan.process.cwd.ancestors().skip(1).take_while(is_open).count();
        let as_text = |path: &PathBuf| {
            let error = || Error::new(format!("cannot open {} to a module: it is not UTF-8", escaped(path)));
            path.to_str().map(String::from).ok_or_else(error)
        };
        let job = Job {
            channel: -1,
            candidates: Vec::new(),
            chosen: chosen.iter().map(as_text).collect::<Result<_>>()?,
            // The project has other names.
            usual: usual.iter().flat_map(as_text).collect(),
            parents,
            has_image,
            keeps_writes: keeps_writes(run, &plan),
            memory_limit: plan.limits.memory_bytes,
            in_memory: Vec::new(),
        };
        Ok(Self { plan, job })
    }

    /// Opens the module if it is elsewhere on the host. Otherwise the sandbox will look for it, where pending
    /// changes show and no link leads out.
    pub fn find_module(&mut self, run: &Run<'_>) -> Result<Option<File>> {
        let (process, job) = (&self.plan.process, &mut self.job);
        let name = Path::new(&process.argv[0]);
        if !name.as_os_str().as_bytes().contains(&b'/') && job.has_image {
            let path = process.env.iter().find_map(|variable| variable.as_bytes().strip_prefix(b"PATH="));
            let folders = path.into_iter().flat_map(|path| std::env::split_paths(OsStr::from_bytes(path)));
            job.candidates.extend(folders.map(|folder| folder.join(name)));
        }
        job.candidates.push(name.into());
        if job.has_image {
            return Ok(None);
        }
        if run.command.is_empty() && run.policy.entrypoint.is_none() {
            fail!("the back end wasm has no shell, so name a module to run");
        }
        let is_callers = run.project.is_none() && run.policy.workdir.is_none();
        let path = normalize(&if is_callers { &run.caller.cwd } else { &process.cwd }.join(name));
        let real =
            path.parent().zip(path.file_name()).map(|(folder, name)| real_or_future(folder).join(name));
        let shared: Vec<_> =
            run.policy.mounts.iter().map(target_of).chain(project_folders(run, &self.plan)).collect();
        let mut names = [Some(&path), real.as_ref()].into_iter().flatten();
        if let Some(inside) = names.find(|path| shared.iter().any(|top| path.starts_with(top))) {
            job.candidates = vec![inside.clone()];
            return Ok(None);
        }
        job.candidates.clear();
        let opened = File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(&path);
        let opened = if_exists(opened).context(|| format!("cannot run {}", escaped(name)));
        let missing =
            || Error::new(format!("{}: module not found", escaped(name))).with_kind(Kind::CommandNotFound);
        opened.map_err(|error| error.with_kind(Kind::CommandNotExecutable))?.ok_or_else(missing).map(Some)
    }

    /// Leaves the memory limit to `aio-wasm` alone.
    pub fn do_without_cgroup(&mut self) {
        self.plan.limits.memory_bytes = None;
        let mut has_layer = false;
        let mut later: Vec<&Path> = Vec::new();
        for mount in self.plan.filesystem.iter().rev().filter_map(Step::as_mount) {
            let is_covered = later.iter().any(|target| mount.target.starts_with(target));
            later.push(&mount.target);
            let counts = match &mount.source {
                _ if is_covered => false,
                Source::Tmpfs { .. } => true,
                // All such layers are on one filesystem.
                Source::Overlay(overlay) if matches!(overlay.upper, Upper::Memory(_)) => {
                    !std::mem::replace(&mut has_layer, true)
                }
                _ => false,
            };
            self.job.in_memory.extend(counts.then(|| mount.target.clone()));
        }
    }

    /// The plan whose command is `aio-wasm`.
    pub fn launched(&self) -> Result<Plan> {
        let mut plan = self.plan.clone();
        let job = serde_json::to_string(&self.job).map_err(|error| Error::new(error.to_string()))?;
        plan.process.argv.splice(..0, [PROGRAM.into(), job.into()]);
        plan.process.env.iter_mut().for_each(|variable| *variable = joined(VARIABLE_PREFIX, &variable));
        Ok(plan)
    }
}

/// The cache trusts this program, so neither an image's link nor a mount may take its place.
fn add_program(plan: &mut Plan, program: &Path, has_terminal: bool) {
    if let Some(Step::Mount(Mount { source: Source::Overlay(root), .. })) = plan.filesystem.first_mut() {
        root.entries.extend([PROGRAM].iter().chain(&DEVICES).map(|path| Entry::file(&path[1..], "")));
        root.entries.extend(has_terminal.then(|| Entry::dir("dev/pts", 0o755)));
    }
    let mount = |target: &str, source, read_only| Mount { target: target.into(), source, read_only };
    let devices = DEVICES.map(|path| mount(path, Source::Device { path: path.into(), owner: None }, false));
    let terminals = has_terminal.then(|| mount("/dev/pts", Source::Devpts, false));
    let program = mount(PROGRAM, Source::Bind(HostPath { path: program.into(), id_map: None }), true);
    let mounts = devices.into_iter().chain(terminals).chain([program]);
    let end = plan.filesystem.iter().position(|step| matches!(step, Step::Seal(_)));
    let end = end.unwrap_or(plan.filesystem.len());
    plan.filesystem.splice(end..end, mounts.map(Step::Mount));
}

/// In place of the home. Only from there can a module name every file: see `folders.rs` in aio-wasm.
fn start_at_root(Process { env, cwd, .. }: &mut Process) {
    if env.contains(&joined("HOME=", &*cwd)) {
        let old = joined("PWD=", std::mem::replace(cwd, "/".into()));
        env.iter_mut().filter(|variable| **variable == old).for_each(|pwd| *pwd = "PWD=/".into());
    }
}

fn keeps_writes(run: &Run<'_>, plan: &Plan) -> bool {
    let mut lasting: Vec<_> =
        run.policy.mounts.iter().filter(|share| share.writable).map(target_of).collect();
    if matches!(run.mode(), WorkspaceMode::Review | WorkspaceMode::Write) {
        lasting.extend(project_folders(run, plan));
    }
    lasting.iter().any(|folder| plan.process.cwd.starts_with(folder))
}

fn project_folders(run: &Run<'_>, plan: &Plan) -> Vec<PathBuf> {
    let Some(project) = run.project else { return Vec::new() };
    let at_real_path = project.parts().filter(|part| plan.mounts().any(|mount| mount.target == *part));
    at_real_path.chain([Path::new(WORKSPACE_PATH)]).map(PathBuf::from).collect()
}

fn target_of(share: &Share) -> PathBuf {
    share.guest.clone().unwrap_or_else(|| normalize(&share.host))
}

/// WASI opens only folders. That of a shared file holds nothing else of the host's.
fn folder_of(share: &Share, cwd: &Path) -> Result<PathBuf> {
    let target = target_of(share);
    let folder = if share.host.is_dir() { &target } else { target.parent().unwrap_or(&target) };
    if folder.parent().is_none() && cwd.parent().is_some() {
        let error = format!("a module would look for {} in its working folder", escaped(&target));
        return Err(Error::new(error).with_remedy("have --mount put it in a folder, such as /data"));
    }
    Ok(folder.into())
}

fn joined(start: &str, rest: impl AsRef<OsStr>) -> OsString {
    OsString::from_iter([start.as_ref(), rest.as_ref()])
}
