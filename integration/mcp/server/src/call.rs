//! `aio-mcp call`: one tool call through the sandbox's server, which is started if there is none.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use aio_rules::Source;
use aio_sandbox::caller::Caller;
use aio_sys::output::{print, print_json};
use aio_sys::{Context, Error, Result, fail};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::args::{CallArgs, Target};
use crate::sandbox::{folder_of, locate};
use crate::tools;

const PROTOCOL: &str = "2026-07-28";

/// The socket of the newest server that has this sandbox and this policy. Only its user can reach the folder.
pub struct Door {
    folder: OwnedFd,
    name: String,
    /// Of the socket that this process has made.
    inode: Cell<Option<u64>>,
}

impl Door {
    pub fn of(caller: &Caller, sandbox: &str, policy: &Source) -> Result<Self> {
        let policy = match policy {
            Source::BuiltIn(name) => name.as_bytes(),
            Source::File(path) => path.as_os_str().as_encoded_bytes(),
        };
        let folder =
            File::open(folder_of(caller, sandbox)?).context(|| "cannot open the server's folder")?.into();
        Ok(Self { folder, name: format!("socket-{:.16x}", Sha256::digest(policy)), inode: Cell::new(None) })
    }

    /// The real one is often too long for an address.
    fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}/{}", self.folder.as_raw_fd(), self.name).into()
    }

    pub fn listen(&self) -> Result<tokio::net::UnixListener> {
        let listen = || {
            let staged = self.path().with_extension(std::process::id().to_string());
            let _ = fs::remove_file(&staged);
            let socket = UnixListener::bind(&staged)?;
            self.inode.set(Some(staged.metadata()?.ino()));
            fs::rename(staged, self.path()).and_then(|()| socket.set_nonblocking(true))?;
            tokio::net::UnixListener::from_std(socket)
        };
        listen().context(|| "cannot make the server's socket")
    }

    pub fn is_ours(&self) -> bool {
        self.path().metadata().is_ok_and(|found| Some(found.ino()) == self.inode.get())
    }

    pub fn close(&self) {
        let _ = self.is_ours().then(|| fs::remove_file(self.path()));
    }
}

pub fn run(args: &CallArgs) -> Result<()> {
    let Some(tool) = &args.tool else { return list() };
    let text = match args.arguments.as_deref() {
        Some("-") => io::read_to_string(io::stdin()).context(|| "cannot read the arguments")?,
        text => text.unwrap_or("{}").into(),
    };
    let arguments: Value = serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
        Error::new(format!("the arguments are not JSON: {error}"))
            .with_remedy(r#"write them as in '{"command": "ls"}'"#)
    })?;
    let meta = json!({"io.modelcontextprotocol/protocolVersion": PROTOCOL, "io.modelcontextprotocol/clientCapabilities": {}});
    let request = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments, "_meta": meta}});
    let (socket, mut line) = (connect(&args.target)?, String::new());
    let asked = (&socket)
        .write_all(format!("{request}\n").as_bytes())
        .and_then(|()| BufReader::new(&socket).read_line(&mut line));
    asked.context(|| "cannot reach the server")?;
    let Ok(reply) = serde_json::from_str::<Value>(&line) else {
        fail!("the server ended before it answered")
    };
    let result = &reply["result"];
    let failure = reply["error"]["message"]
        .as_str()
        .or(result["content"][0]["text"].as_str().filter(|_| result["isError"] == true));
    match failure {
        Some(why) => Err(Error::new(why.replace('\n', " "))),
        None => print_json(result.get("structuredContent").unwrap_or(&result["content"])),
    }
}

fn list() -> Result<()> {
    print(|out| {
        tools::all().iter().try_for_each(|tool| {
            let names = tool.listing.input_schema["properties"]
                .as_object()
                .into_iter()
                .flat_map(|all| all.keys().cloned());
            let title = tool.listing.title.as_deref().unwrap_or_default();
            writeln!(out, "{:20}{title} {{{}}}", tool.listing.name, Vec::from_iter(names).join(", "))
        })
    })
}

fn connect(target: &Target) -> Result<UnixStream> {
    let (source, origin) = (Source::choose(target.policy.as_deref())?, std::env::current_dir());
    let (caller, name) = locate(target)?;
    let door = Door::of(caller, &name, &source)?;
    // Calls that come together must agree on one server.
    let turn = File::from(door.folder.try_clone().context(|| "cannot lock the server's folder")?);
    turn.lock().context(|| "cannot lock the server's folder")?;
    let running = UnixStream::connect(door.path()).ok();
    let is_fit = target.options.is_empty()
        || crate::sandbox::Sandbox::new(caller, &name, target, true)?.has_its_settings();
    if let Some(socket) = running.filter(|_| is_fit) {
        return Ok(socket);
    }
    let start = || {
        let mut server = Command::new(std::env::current_exe()?);
        server.args(["serve", "--for-calls"]).current_dir(origin?);
        let named = [
            ("--sandbox", target.sandbox.as_ref().map(Into::into)),
            ("--policy", target.policy.clone()),
            ("--project", target.project.clone()),
        ];
        named.iter().for_each(|(flag, value)| {
            _ = server.args(value.iter().flat_map(|value| [flag.as_ref(), value.as_os_str()]))
        });
        let mut server = server
            .arg("--")
            .args(&target.options)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()?;
        server.stderr.take().map_or(Ok(String::new()), io::read_to_string)
    };
    let said = start().context(|| "cannot start a server")?;
    let mut lines = said.lines().map(|line| line.strip_prefix("aio-mcp: ").unwrap_or(line));
    let socket = UnixStream::connect(door.path()).ok().filter(|_| lines.clone().next_back() == Some(READY));
    let last = lines.next_back().unwrap_or("the server ended at once");
    lines.for_each(crate::say);
    socket.ok_or_else(|| Error::new(last))
}

/// The last words of a server that `call` has started.
pub const READY: &str = "ready";
