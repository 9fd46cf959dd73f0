//! The file tools' process inside the sandbox, and the lines that it exchanges with the server.

use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Mutex;

use aio_files::{Delete, Edit, FileTool, List, Place, Read, Search, Transfer};
use aio_sys::text::exact;
use aio_sys::{Context, Error, Result};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use crate::lock;

/// These can take long, and must hold up no other call.
const SLOW: [&str; 4] = [List::NAME, Search::NAME, Delete::NAME, Transfer::NAME];

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub id: u64,
    pub tool: String,
    pub arguments: Box<RawValue>,
    #[serde(with = "exact")]
    pub cwd: PathBuf,
    #[serde(with = "exact")]
    pub home: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub struct Reply<T> {
    pub id: u64,
    pub outcome: Result<T>,
}

pub fn run() -> Result<()> {
    let serve = || {
        set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        let (mut requests, replies) =
            (BufReader::with_capacity(64 << 10, &socket), Mutex::new(BufWriter::new(&socket)));
        let answer = |request: Request, flushes: bool| {
            let reply = serde_json::to_vec(&Reply { id: request.id, outcome: carry_out(request) })?;
            let mut replies = lock(&replies);
            replies.write_all(&reply).and_then(|()| replies.write_all(b"\n"))?;
            if flushes { replies.flush() } else { Ok(()) }
        };
        std::thread::scope(|scope| {
            loop {
                let mut line = Vec::new();
                if !requests.buffer().contains(&b'\n') {
                    lock(&replies).flush()?;
                }
                if requests.read_until(b'\n', &mut line)? == 0 {
                    return io::Result::Ok(());
                }
                let request: Request = serde_json::from_slice(&line)?;
                if !SLOW.contains(&request.tool.as_str()) {
                    answer(request, false)?;
                } else if std::thread::Builder::new().spawn_scoped(scope, || answer(request, true)).is_err() {
                    answer(serde_json::from_slice(&line)?, false)?;
                }
            }
        })
    };
    serve().context(|| "cannot serve the file tools")
}

fn carry_out(Request { tool, arguments, cwd, home, .. }: Request) -> Result<Box<RawValue>> {
    fn with<T: FileTool>(arguments: &RawValue, place: &Place) -> Result<Box<RawValue>> {
        let arguments: T = serde_json::from_str(arguments.get()).map_err(|_| outdated())?;
        to_raw_value(&arguments.run(place)?).map_err(|error| Error::new(error.to_string()))
    }
    let run = match tool.as_str() {
        Read::NAME => with::<Read>,
        aio_files::Write::NAME => with::<aio_files::Write>,
        Edit::NAME => with::<Edit>,
        List::NAME => with::<List>,
        Search::NAME => with::<Search>,
        Delete::NAME => with::<Delete>,
        Transfer::NAME => with::<Transfer>,
        _ => return Err(outdated()),
    };
    run(&arguments, &Place { cwd, home })
}

pub fn outdated() -> Error {
    Error::new("the sandbox was started with another release of aio-mcp")
        .with_remedy("the user can run \"aio-run stop\" on it")
}
