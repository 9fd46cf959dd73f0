//! What `aio-backend` and `aio-wasm` say to each other. Both are built with this file.
//!
//! `aio-wasm` takes a [`Job`] in JSON and then the module's arguments. It sends [`Report::Found`] before it has
//! read any of the module, so that report alone can be trusted.

use std::fs::File;
use std::io::IoSliceMut;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::path::PathBuf;

use aio_sys::{Context, Errno, Error, Result};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Before the name of each of the module's variables, so that none means anything to `aio-wasm` or its libc.
pub const VARIABLE_PREFIX: &str = "MODULE_";
const MAX_MESSAGE: usize = 64 << 10;

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub channel: RawFd,
    /// Where the module is, unless `aio-backend` has it. The first that exists counts.
    #[serde(with = "aio_sys::text::exact::list")]
    pub candidates: Vec<PathBuf>,
    /// The folders that the user has named.
    pub chosen: Vec<String>,
    /// Those that every run has.
    pub usual: Vec<String>,
    /// How many folders above the working folder are open too.
    pub parents: usize,
    /// Whether the root is an image, whose folders are opened too.
    pub has_image: bool,
    /// What the module writes in its working folder outlasts the run.
    pub keeps_writes: bool,
    pub memory_limit: Option<u64>,
    /// Without a cgroup: a path on each filesystem whose files count towards that limit.
    #[serde(with = "aio_sys::text::exact::list")]
    pub in_memory: Vec<PathBuf>,
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    /// With the module's file. `compiler` stands for wasmtime's version, its settings and the CPU's features.
    Found {
        compiler: u64,
    },
    /// With the code.
    Compiled,
    Failed(Error),
    Trapped(String),
    OutOfMemory,
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    /// With the checked entry of the cache.
    Load,
    /// With a sealed copy of the module.
    Compile,
}

pub struct Channel(pub OwnedFd);

impl Channel {
    pub fn send(&self, message: &impl Serialize, file: Option<BorrowedFd<'_>>) -> Result<()> {
        let bytes = serde_json::to_vec(message).map_err(|error| Error::new(error.to_string()))?;
        let sent = aio_sys::net::send_with(self.0.as_fd(), &bytes, file);
        sent.map(drop).context(|| "cannot talk across the sandbox")
    }

    /// `None` once the other side has gone, or talks nonsense.
    pub fn receive<T: DeserializeOwned>(&self) -> Option<(T, Option<File>)> {
        let mut bytes = vec![0; MAX_MESSAGE];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let length = loop {
            match recvmsg(&self.0, &mut [IoSliceMut::new(&mut bytes)], &mut control, RecvFlags::CMSG_CLOEXEC)
            {
                // A peer that left messages unread resets the connection, once, ahead of its own.
                Err(Errno::INTR | Errno::CONNRESET) => {}
                received => break received.ok()?.bytes,
            }
        };
        let file = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut files) => files.next().map(File::from),
            _ => None,
        });
        Some((serde_json::from_slice(&bytes[..length]).ok()?, file))
    }
}
