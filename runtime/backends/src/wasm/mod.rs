//! The back end `wasm`: the engine runs `aio-wasm`, which runs a WASI module on wasmtime.

mod broker;
mod cache;
mod protocol;
mod view;

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, AsRawFd};
use std::path::PathBuf;
use std::thread;

use aio_launch::{Plan, Status};
use aio_profiles::{Image, Profile};
use aio_sandbox::caller::Caller;
use aio_sandbox::doctor::try_run;
use aio_sandbox::engine::{Ended, Engine, Runner};
use aio_sandbox::run::Run;
use aio_sandbox::shell_word;
use aio_store::Store;
use aio_sys::state::StateDir;
use aio_sys::text::escaped;
use aio_sys::{Context, Error, Result};
use broker::{Broker, Heard};
use protocol::{Channel, Report};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::net::{AddressFamily, Shutdown, SocketFlags, SocketType, shutdown, socketpair};
use view::View;

use crate::Backend;
use crate::setting::Setting;

/// A module whose `_start` returns at once.
const EMPTY_MODULE: &[u8] =
    b"\0asm\x01\0\0\0\x01\x04\x01\x60\0\0\x03\x02\x01\0\x07\x0a\x01\x06_start\0\0\x0a\x04\x01\x02\0\x0b";

pub struct Wasm {
    program: PathBuf,
    /// To run in place of the command, and without the cache.
    trial: Option<File>,
}

impl Wasm {
    pub fn find() -> Result<Self> {
        let program = aio_sys::paths::companion("aio-wasm").ok_or_else(|| {
            Error::new("the back end wasm needs aio-wasm, which is not installed")
                .with_remedy("put it beside aio-run, as \"make install\" does")
        })?;
        Ok(Self { program, trial: None })
    }
}

impl Backend for Wasm {
    fn enforces(&self, setting: Setting) -> bool {
        use Setting::*;
        matches!(
            setting,
            HostImage
                | FolderImage
                | ReadWorkspace
                | ScratchWorkspace
                | ReviewWorkspace
                | WriteWorkspace
                | Mount
                | WritableMount
                | Tmpfs
                | ReadOnly
                | Memory
                | Cpus
                | Pids
        )
    }

    fn check(&self, run: &Run<'_>) -> Result<()> {
        let is_stored = |name| matches!(Store::new(&run.caller.state).lookup(name), Ok(Some(_)));
        let path = match &run.policy.image {
            Image::Dir(path) => path,
            // Only a registry's name or an owner makes it likelier to be an image than a misspelt file.
            Image::Named { name, folder } if (folder.exists() || !name.contains('/')) && !is_stored(name) => {
                folder
            }
            _ => return Ok(()),
        };
        if path.extension().is_none_or(|ending| ending != "wasm") || path.is_dir() {
            return Ok(());
        }
        let module = path.strip_prefix(&run.caller.cwd).unwrap_or(path);
        Err(Error::new("a module is the command, and not the image")
            .with_remedy(format!("run \"aio-run --backend wasm -- {}\"", shell_word(module))))
    }

    fn examine(&self, caller: &Caller) -> Result<String> {
        let cannot = || "cannot make a module";
        let mut module = File::from(memfd_create(c"module", MemfdFlags::CLOEXEC).context(cannot)?);
        module.write_all(EMPTY_MODULE).context(cannot)?;
        let trial = Self { program: self.program.clone(), trial: Some(module) };
        try_run(caller, Profile::default(), None, Some(&trial))?;
        Ok(format!("{} compiles and runs a module", escaped(&self.program)))
    }
}

impl Runner for Wasm {
    fn is_bare(&self) -> bool {
        true
    }

    fn run(&self, run: &Run<'_>, plan: &Plan, engine: Engine<'_>) -> Result<Ended> {
        plan.limits.validate()?;
        let mut view = View::new(run, plan, &self.program, engine.streams.terminals.contains(&true))?;
        let (ended, heard) = match &self.trial {
            Some(module) => launch(view, engine, Some(module), None)?,
            None => {
                let module = view.find_module(run)?;
                launch(view, engine, module.as_ref(), Some(&run.caller.state))?
            }
        };
        conclude(run, ended, heard)
    }
}

fn launch(
    mut view: View,
    mut engine: Engine<'_>,
    module: Option<&File>,
    cache: Option<&StateDir>,
) -> Result<(Ended, Heard)> {
    let cannot = || "cannot make a channel to aio-wasm";
    let (ours, theirs) =
        socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None).context(cannot)?;
    view.job.channel = theirs.as_raw_fd();
    let supervisor = match engine.start(&view.launched()?, Some(theirs.as_fd())) {
        // Making the cgroup is a launch's first step, so nothing else has happened yet.
        Err(error) if error.to_string().starts_with("cannot limit memory:") => {
            view.do_without_cgroup();
            engine.start(&view.launched()?, Some(theirs.as_fd()))?
        }
        started => started?,
    };
    drop(theirs);
    let name = escaped(&view.plan.process.argv[0]).to_string();
    let broker = Broker { channel: &Channel(ours), name, module, cache };
    // What has been sent can still be read afterwards.
    let hang_up = || shutdown(&broker.channel.0, Shutdown::Both).unwrap_or_default();
    thread::scope(|scope| {
        let serving = thread::Builder::new().spawn_scoped(scope, || {
            let heard = broker.serve();
            hang_up();
            heard
        });
        let serving = serving.context(|| "cannot start a thread")?;
        let ended = supervisor.wait();
        hang_up();
        let heard = serving.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        Ok((ended?, heard?))
    })
}

fn conclude(run: &Run<'_>, mut ended: Ended, heard: Heard) -> Result<Ended> {
    heard.warning.inspect(|error| (run.warn)(&error.to_string()));
    // That is how Rust ends a program that is refused memory.
    let compiler_ran_out = heard.was_compiling
        && run.policy.memory.is_some()
        && ended.outcome.status == Status::Killed(libc::SIGABRT);
    match heard.last.or(compiler_ran_out.then_some(Report::OutOfMemory)) {
        _ if ended.outcome.timed_out => {}
        Some(Report::Failed(error)) => return Err(error),
        Some(Report::Trapped(cause)) => (run.warn)(&format!("the module trapped: {}", escaped(&cause))),
        Some(Report::OutOfMemory) => {
            ended.outcome.status = Status::Killed(libc::SIGKILL);
            ended.usage.oom_kills = Some(1);
        }
        _ => {}
    }
    if heard.was_compiling && (ended.outcome.timed_out || ended.usage.oom_kills > Some(0)) {
        (run.warn)("the module was still being compiled, which its first run does within the same limits");
    }
    Ok(ended)
}
