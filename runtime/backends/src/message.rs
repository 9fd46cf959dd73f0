//! What this program tells itself in a container. Both ends are the same file, so the format needs no version.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use aio_launch::Plan;
use aio_launch::plan::{Filter, Process};
use aio_sys::text::exact;
use aio_sys::{Context, Result, fail};
use rustix::fs::{MemfdFlags, memfd_create};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// This program in a container. No link of an image leads anywhere in `/dev`, which is a new tmpfs.
pub const INIT: &str = "/dev/.aio-init";
const MAX_BYTES: u64 = 64 << 20;

/// What a container's pid 1 needs of a plan, whoever has made the container.
#[derive(Serialize, Deserialize)]
pub struct Invocation {
    #[serde(with = "exact::list")]
    pub argv: Vec<OsString>,
    #[serde(with = "exact::list")]
    pub env: Vec<OsString>,
    #[serde(with = "exact")]
    pub cwd: PathBuf,
    #[serde(with = "Bytes")]
    pub filter: Filter,
    #[serde(with = "Bytes")]
    pub init_filter: Filter,
}

/// A plan prints a filter only in outline.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Filter")]
pub struct Bytes {
    program: Vec<u8>,
    flags: u32,
}

impl Invocation {
    pub fn of(plan: &Plan) -> Result<Self> {
        let Process { argv, env, cwd, confinement, .. } = plan.process.clone();
        let (Some(filter), Some(init)) = (confinement.seccomp, &plan.init) else {
            fail!("the plan has no filter")
        };
        Ok(Self { argv, env, cwd, filter, init_filter: init.seccomp.clone() })
    }
}

/// A new file that holds `message`.
pub fn in_memory(message: &impl Serialize) -> Result<File> {
    let file = memfd_create(c"message", MemfdFlags::CLOEXEC).context(|| "cannot make a file in memory")?;
    let file = File::from(file);
    send(&file, message).map(|()| file)
}

/// Replaces the content of `file`.
pub fn send(file: &File, message: &impl Serialize) -> Result<()> {
    let write = || {
        let text = serde_json::to_vec(message)?;
        file.write_all_at(&text, 0)?;
        file.set_len(text.len() as u64)
    };
    write().context(|| "cannot write a message for the back end")
}

pub fn receive<T: DeserializeOwned>(file: &File) -> Result<T> {
    let read = || -> io::Result<T> {
        let mut text = vec![0; file.metadata()?.len().min(MAX_BYTES) as usize];
        file.read_exact_at(&mut text, 0)?;
        Ok(serde_json::from_slice(&text)?)
    };
    read().context(|| "cannot read a message of the back end")
}
