//! The sandbox's side of the door.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use aio_packages::{Requirement, SOCKET};
use aio_sys::{Context, Result, fail};

use super::PATIENCE;
use crate::say;

pub fn is_open() -> bool {
    Path::new(SOCKET).exists()
}

/// Returns once the local repository meets `requirement`.
pub fn request(requirement: &Requirement) -> Result<()> {
    say(format_args!("asking the host for {requirement}"));
    let converse = || {
        let mut stream = UnixStream::connect(SOCKET)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        // A server that refuses may hang up first, and its reason is still there to be read.
        let _ = stream.write_all(format!("{requirement}\n").as_bytes());
        for line in BufReader::new(stream).lines() {
            let line = line?;
            match line.strip_prefix("say ") {
                Some(text) => say(format_args!("host: {text}")),
                None => return Ok(line),
            }
        }
        Err(io::Error::other("it hung up"))
    };
    match converse().context(|| format!("cannot ask the host for {requirement}"))?.as_str() {
        "ok" => Ok(()),
        answer => fail!(
            "the host cannot provide {requirement}: {}",
            answer.strip_prefix("error ").unwrap_or(answer)
        ),
    }
}
