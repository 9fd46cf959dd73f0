//! The outside of the channel to `aio-wasm`, and the only way to the cache.
//!
//! It hashes the module itself, and has exactly those bytes compiled. It then takes code once, for that hash. So
//! a module that takes over the compiler or leaves wasmtime can spoil no entry but its own.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;

use aio_sys::state::StateDir;
use aio_sys::text::byte_size;
use aio_sys::{Context, Error, Kind, Result};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

use super::cache::{self, Key, read_in_chunks};
use super::protocol::{Answer, Channel, Report};

const MAX_MODULE: u64 = 256 << 20;

pub struct Broker<'a> {
    pub channel: &'a Channel,
    /// The module as the user named it.
    pub name: String,
    /// A module that is not in the sandbox.
    pub module: Option<&'a File>,
    pub cache: Option<&'a StateDir>,
}

#[derive(Default)]
pub struct Heard {
    pub last: Option<Report>,
    /// The compiler was started, and never finished.
    pub was_compiling: bool,
    pub warning: Option<Error>,
}

impl Broker<'_> {
    /// Returns at the report of the module's end, or once the channel is shut.
    pub fn serve(&self) -> Result<Heard> {
        let mut heard = Heard::default();
        let mut next = self.channel.receive();
        if let Some((Report::Found { compiler }, file)) =
            next.take_if(|next| matches!(next.0, Report::Found { .. }))
        {
            let module =
                self.module.or(file.as_ref()).ok_or_else(|| Error::new("aio-wasm sent no module"))?;
            let supplied = self.supply(module, compiler).context(|| format!("cannot run {}", self.name));
            let missing = supplied.map_err(|error| error.with_kind(Kind::CommandNotExecutable))?;
            next = self.channel.receive();
            heard.was_compiling = missing.is_some();
            if let (Some(key), Some((Report::Compiled, Some(code)))) = (missing, &next) {
                heard.was_compiling = false;
                heard.warning = self.cache.and_then(|state| cache::store(state, &key, code).err());
                // Closing the code frees its memory while the module runs.
                drop(next);
                next = self.channel.receive();
            }
        }
        Ok(Heard { last: next.map(|(report, _)| report), ..heard })
    }

    /// Returns the key of the code that is to come, if the cache lacks it.
    fn supply(&self, module: &File, compiler: u64) -> io::Result<Option<Key>> {
        let metadata = module.metadata()?;
        let length = metadata.len();
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        if length > MAX_MODULE {
            return Err(io::Error::other(format!("a module may have at most {}", byte_size(MAX_MODULE))));
        }
        // A send fails only if the sandbox has ended, which says more.
        let key = Key::of(module, length, compiler)?;
        if let Some(entry) = self.cache.and_then(|state| cache::find(state, &key)) {
            let _ = self.channel.send(&Answer::Load, Some(entry.as_fd()));
            return Ok(None);
        }
        // The file may change at any time, so the key is taken anew from a copy that cannot.
        let mut copy = File::from(memfd_create(c"module", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
        read_in_chunks(module, length, |chunk| copy.write_all(chunk))?;
        fcntl_add_seals(&copy, SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK)?;
        let key = Key::of(&copy, length, compiler)?;
        let _ = self.channel.send(&Answer::Compile, Some(copy.as_fd()));
        Ok(Some(key))
    }
}
