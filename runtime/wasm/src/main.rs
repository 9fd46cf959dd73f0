//! `aio-wasm`: runs a WASI command module on wasmtime. `aio-backend` starts it inside a sandbox.

#![no_main]

mod calls;
mod code;
mod folders;
mod memory;
#[path = "../../backends/src/wasm/protocol.rs"]
mod protocol;
mod tmp;

use std::env;
use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use aio_sys::text::escaped;
use aio_sys::{Context, Error, Kind, Result};
use calls::Host;
use memory::Budget;
use nix::sys::signal::Signal;
use protocol::{Channel, Job, Report, VARIABLE_PREFIX};
use wasmtime::{Config, Engine, ExternType, Linker, Store, WasmBacktrace};
use wasmtime_wasi::{I32Exit, WasiCtxBuilder};

aio_sys::entry_point!(main);

const FAILED: u8 = 125;
/// As after `abort`, which is the commonest trap.
const TRAPPED: u8 = 134;
const STACK_BYTES: usize = 8 << 20;
/// The part of the stack that is kept for WASI calls.
const HOST_STACK_BYTES: usize = 1 << 20;
/// A module chooses the names that a message holds.
const MAX_CAUSE: usize = 500;

fn main() -> u8 {
    let mut arguments = env::args_os().skip(1);
    let job = arguments.next().and_then(|job| serde_json::from_slice::<Job>(job.as_bytes()).ok());
    let channel = job.as_ref().and_then(|job| aio_sys::wasm::inherited(job.channel).ok());
    let (Some(job), Some(channel)) = (job, channel.map(Channel).map(Arc::new)) else {
        aio_manual::answer_for_part("aio-wasm", env!("CARGO_PKG_DESCRIPTION"), aio_manual::notes::WASM);
        eprintln!("aio-wasm: this is a part of aio-run; use \"aio-run --backend wasm -- MODULE\"");
        return FAILED;
    };
    let for_panics = channel.clone();
    // Otherwise a panic would abort, as running out of memory does.
    std::panic::set_hook(Box::new(move |panic| {
        let error = Error::new(format!("aio-wasm {:.MAX_CAUSE$}", panic.to_string()));
        let _ = for_panics.send(&Report::Failed(error), None);
        std::process::exit(FAILED.into());
    }));
    run(&job, arguments.collect(), &channel).unwrap_or_else(|error| {
        let _ = channel.send(&Report::Failed(error), None);
        FAILED
    })
}

fn run(job: &Job, arguments: Vec<OsString>, channel: &Arc<Channel>) -> Result<u8> {
    let name = &arguments.first().map(|name| escaped(name).to_string()).unwrap_or_default();
    let broken = |error| Error::new(format!("cannot set up wasmtime: {error:#}"));
    let mut config = Config::new();
    config.max_wasm_stack(STACK_BYTES).async_stack_size(STACK_BYTES + HOST_STACK_BYTES);
    let engine = Engine::new(&config).map_err(broken)?;
    let module = code::get(&engine, job, name, channel)?;
    let start = module.get_export("_start");
    if !matches!(start, Some(ExternType::Func(start)) if start.params().len() + start.results().len() == 0) {
        return Err(
            unfit(name, "it exports no function _start").with_remedy("build it as a program, with main")
        );
    }
    let mut linker = Linker::new(&engine);
    calls::link(&mut linker, arguments, variables()).map_err(broken)?;
    let linked = linker.instantiate_pre(&module).map_err(|error| {
        unfit(name, format!("{error:#}")).with_remedy("a module can import only WASI preview 1")
    })?;

    let mut wasi = WasiCtxBuilder::new();
    wasi.inherit_stdio().allow_blocking_current_thread(true);
    folders::open(&mut wasi, job)?;
    let mut store =
        Store::new(&engine, Host { wasi: wasi.build_p1(), budget: Budget::new(job, channel.clone())? });
    store.limiter(|host| &mut host.budget);
    // A module whose reader has gone ends as any program would.
    aio_sys::process::reset_signal(Signal::SIGPIPE).context(|| "cannot reset signals")?;
    // Wasmtime's blocking interface would start a pool of threads.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
    let runtime = runtime.context(|| "cannot set up wasmtime")?;
    let ended = runtime.block_on(async {
        let instance = linked.instantiate_async(&mut store).await?;
        instance.get_typed_func::<(), ()>(&mut store, "_start")?.call_async(&mut store, ()).await
    });
    // The process is about to end, which frees them faster.
    std::mem::forget((store, runtime));
    tmp::save(job)?;
    let Err(error) = ended else { return Ok(0) };
    match error.downcast_ref() {
        // A status keeps its low byte, as in POSIX.
        Some(I32Exit(status)) => Ok(*status as u8),
        None => channel.send(&Report::Trapped(describe_trap(&error)), None).map(|()| TRAPPED),
    }
}

fn variables() -> Vec<OsString> {
    let restore = |(name, value): (OsString, OsString)| {
        let name = OsStr::from_bytes(name.as_bytes().strip_prefix(VARIABLE_PREFIX.as_bytes())?);
        Some([name, &value].join(OsStr::new("=")))
    };
    env::vars_os().filter_map(restore).collect()
}

fn describe_trap(error: &wasmtime::Error) -> String {
    let cause = error.root_cause().to_string();
    let frames = error.downcast_ref::<WasmBacktrace>().map_or(&[][..], WasmBacktrace::frames);
    let names: Vec<_> = frames.iter().filter_map(|frame| frame.func_name()).take(4).collect();
    let place = if names.is_empty() { String::new() } else { format!(", in {}", names.join(" < ")) };
    format!("{:.MAX_CAUSE$}{place:.MAX_CAUSE$}", cause.trim_start_matches("wasm trap: "))
}

fn unfit(name: &str, cause: impl Display) -> Error {
    Error::new(format!("cannot run {name:.MAX_CAUSE$}: {:.MAX_CAUSE$}", cause.to_string()))
        .with_kind(Kind::CommandNotExecutable)
}
