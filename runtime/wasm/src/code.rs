//! Getting the module's native code, from the cache or from the compiler.

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use aio_sys::paths::if_exists;
use aio_sys::{Context, Error, Kind, Result, fail};
use rustix::fs::{MemfdFlags, Mode, OFlags, memfd_create, open};
use wasmtime::{Engine, Module};

use crate::protocol::{Answer, Channel, Job, Report};
use crate::{memory, unfit};

const MAGIC: &[u8] = b"\0asm";
/// In the header, after the version.
const COMPONENT_LAYER: &[u8] = &[1, 0];

pub fn get(engine: &Engine, job: &Job, name: &str, channel: &Channel) -> Result<Module> {
    let mut compiler = DefaultHasher::new();
    engine.precompile_compatibility_hash().hash(&mut compiler);
    let file = find(&job.candidates, name)?;
    channel.send(&Report::Found { compiler: compiler.finish() }, file.as_ref().map(AsFd::as_fd))?;
    drop(file);
    match channel.receive() {
        Some((Answer::Load, Some(entry))) => load(engine, entry)
            .map_err(|error| Error::new(format!("cannot load the compiled {name}: {error:#}"))),
        Some((Answer::Compile, Some(source))) => {
            let module = memory::within(job.memory_limit, || compile(engine, source, name))?;
            let cannot = || "cannot hand over the compiled module";
            let code = module.serialize().map_err(|error| Error::new(format!("{}: {error:#}", cannot())))?;
            let mut file = File::from(memfd_create(c"code", MemfdFlags::CLOEXEC).context(cannot)?);
            file.write_all(&code).context(cannot)?;
            channel.send(&Report::Compiled, Some(file.as_fd())).map(|()| module)
        }
        _ => fail!("aio-backend sent no module"),
    }
}

/// `None` if there is nowhere to look.
fn find(candidates: &[PathBuf], name: &str) -> Result<Option<File>> {
    for path in candidates {
        let opened = open(path, OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty());
        let opened = if_exists(opened).context(|| format!("cannot run {name}"));
        if let Some(file) = opened.map_err(|error| error.with_kind(Kind::CommandNotExecutable))? {
            return Ok(Some(file.into()));
        }
    }
    let missing = || Error::new(format!("{name}: module not found")).with_kind(Kind::CommandNotFound);
    candidates.is_empty().then_some(None).ok_or_else(missing)
}

fn load(engine: &Engine, entry: File) -> wasmtime::Result<Module> {
    aio_sys::load_compiled_module!(engine, entry)
}

fn compile(engine: &Engine, source: File, name: &str) -> Result<Module> {
    let cannot = || format!("cannot read {name}");
    let mut bytes = vec![0; source.metadata().context(cannot)?.len() as usize];
    source.read_exact_at(&mut bytes, 0).context(cannot)?;
    drop(source);
    if !bytes.starts_with(MAGIC) {
        return Err(unfit(name, "it is not a WebAssembly module")
            .with_remedy("build it for wasm32-wasi, or use --backend namespace"));
    }
    if bytes.get(6..8) == Some(COMPONENT_LAYER) {
        return Err(unfit(name, "it is a component").with_remedy("build it as a module for WASI preview 1"));
    }
    Module::from_binary(engine, &bytes).map_err(|error| unfit(name, format!("{error:#}")))
}
