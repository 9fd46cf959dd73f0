//! `aio-mcp call`: one tool call through the sandbox's server, which is started if there is none.
//! `aio-mcp console` asks the same way.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::UNIX_EPOCH;

use aio_rules::Source;
use aio_sandbox::caller::Caller;
use aio_sys::output::{print, print_json, print_line};
use aio_sys::text::escaped;
use aio_sys::{Context, Error, Result, fail};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::args::{CallArgs, ConsoleArgs, Target};
use crate::catalog::{META_KEY, Offer, Served};
use crate::hub::Fields;
use crate::protocol::CONSOLE_METHOD;
use crate::sandbox::{Sandbox, folder_of, locate};
use crate::tools;

const PROTOCOL: &str = "2026-07-28";

/// The sockets of the servers that have this sandbox and this policy. Only their user can reach the folder.
pub struct Door {
    folder: OwnedFd,
    prefix: String,
    /// Of the socket that this process makes. A later server's sorts after it.
    name: String,
}

impl Door {
    pub fn of(caller: &Caller, sandbox: &str, policy: &Source) -> Result<Self> {
        let policy = match policy {
            Source::BuiltIn(name) => name.as_bytes(),
            Source::File(path) => path.as_os_str().as_encoded_bytes(),
        };
        let prefix = format!("socket-{:.16x}", Sha256::digest(policy));
        let name = format!("{prefix}-{:020}", UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos());
        Ok(Self { prefix, name, ..Self::of_any_policy(caller, sandbox)? })
    }

    /// It only connects.
    fn of_any_policy(caller: &Caller, sandbox: &str) -> Result<Self> {
        let folder = File::open(folder_of(caller, sandbox)?).context(|| "cannot open the server's folder")?;
        Ok(Self { folder: folder.into(), prefix: "socket-".into(), name: String::new() })
    }

    /// The real one is often too long for an address.
    fn path(&self, name: &str) -> PathBuf {
        format!("/proc/self/fd/{}/{name}", self.folder.as_raw_fd()).into()
    }

    pub fn listen(&self) -> Result<tokio::net::UnixListener> {
        // Until it listens, it would be taken for a killed server's.
        let staged = self.path(&format!(".{}", self.name));
        let bound = tokio::net::UnixListener::bind(&staged);
        let named = bound.and_then(|socket| fs::rename(staged, self.path(&self.name)).map(|()| socket));
        named.context(|| "cannot make the server's socket")
    }

    /// The newest comes first.
    fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(self.path("")).into_iter().flatten().flatten();
        let mut names = Vec::from_iter(entries.filter_map(|entry| entry.file_name().into_string().ok()));
        names.retain(|name| name.starts_with(&self.prefix));
        names.sort_by(|one, other| other.rsplit('-').next().cmp(&one.rsplit('-').next()));
        names
    }

    /// To the newest server that still runs.
    fn connect(&self) -> Option<UnixStream> {
        self.names().iter().map(|name| self.path(name)).find_map(|path| match UnixStream::connect(&path) {
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                fs::remove_file(path).ok().and(None)
            }
            connected => connected.ok(),
        })
    }

    pub fn is_newest(&self) -> bool {
        self.names().first() == Some(&self.name)
    }

    pub fn close(&self) {
        let _ = fs::remove_file(self.path(&self.name));
    }
}

pub fn run(args: &CallArgs) -> Result<()> {
    let Some(tool) = &args.tool else {
        let folder = args.offered.folder()?;
        let served =
            Served::new(&Caller::detect()?, args.target.sandbox.as_deref(), folder, &args.offered.catalog)?;
        let own = tools::all().into_iter().map(|tool| tool.listing);
        return print_tools(own.chain(served.definitions().map(tools::catalog::listing_of)));
    };
    let arguments = arguments_of(args.arguments.as_deref().unwrap_or("{}"))?;
    let mut params = json!({"name": tool, "arguments": arguments});
    if let Some(wish) = Offer::wish(&args.offered, tool)? {
        params["_meta"][META_KEY] = wish;
    }
    let result = ask(&connect(&args.target)?, "tools/call", params)?;
    match result["content"][0]["text"].as_str().filter(|_| result["isError"] == true) {
        Some(why) => Err(failure(why)),
        None => print_json(result.get("structuredContent").unwrap_or(&result["content"])),
    }
}

pub fn open_console(args: &ConsoleArgs) -> Result<()> {
    let mut servers = Vec::new();
    let mut project = args.project.clone();
    for options in [Vec::new(), vec!["--workspace=write".into()]] {
        let target = Target { sandbox: args.sandbox.clone(), policy: None, project: project.take(), options };
        let (caller, name) = locate(&target)?;
        servers.extend(Door::of_any_policy(caller, &name)?.connect());
    }
    let Some(server) = servers.first() else {
        let remedy = "start your agent first, or run \"aio-mcp serve --http 0\"";
        return Err(Error::new("no server is running for this project or sandbox").with_remedy(remedy));
    };
    print_line(ask(server, CONSOLE_METHOD, json!({"port": args.port}))?["link"].as_str().unwrap_or_default())
}

fn ask(mut socket: &UnixStream, method: &str, mut params: Value) -> Result<Value> {
    params["_meta"]["io.modelcontextprotocol/protocolVersion"] = PROTOCOL.into();
    params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = json!({});
    let (request, mut line) =
        (json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}), String::new());
    let asked = socket
        .write_all(format!("{request}\n").as_bytes())
        .and_then(|()| BufReader::new(socket).read_line(&mut line));
    asked.context(|| "cannot reach the server")?;
    let Ok(reply) = serde_json::from_str(&line) else { fail!("the server ended before it answered") };
    result_in(reply)
}

pub fn result_in(mut reply: Value) -> Result<Value> {
    match reply["error"]["message"].as_str() {
        Some(why) => Err(failure(why)),
        None => Ok(reply["result"].take()),
    }
}

/// Prints the notes that come before the error, each on its own line, since one may end in a command.
fn failure(why: &str) -> Error {
    let mut lines = why.lines();
    let last = lines.next_back().unwrap_or_default();
    lines.for_each(|note| crate::say(escaped(note)));
    Error::new(last)
}

/// With `-`, they are read from standard input.
pub fn arguments_of(text: &str) -> Result<Fields> {
    let text = match text {
        "-" => io::read_to_string(io::stdin()).context(|| "cannot read the arguments")?,
        text => text.into(),
    };
    serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
        Error::new(format!("the arguments are not JSON: {error}"))
            .with_remedy(r#"write them as in '{"command": "ls"}'"#)
    })
}

pub fn list(is_listed: fn(&str) -> bool) -> Result<()> {
    print_tools(tools::all().into_iter().map(|tool| tool.listing).filter(|tool| is_listed(&tool.name)))
}

fn print_tools(mut tools: impl Iterator<Item = rmcp::model::Tool>) -> Result<()> {
    print(|out| {
        tools.try_for_each(|tool| {
            let names =
                tool.input_schema["properties"].as_object().into_iter().flat_map(|all| all.keys().cloned());
            let title = tool.title.as_deref().unwrap_or_default();
            writeln!(out, "{:19} {title} {{{}}}", tool.name, Vec::from_iter(names).join(", "))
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
    let sandbox = Sandbox::new(caller, &name, target, true)?;
    if let Some(socket) =
        door.connect().filter(|_| target.options.is_empty() || sandbox.take_settings().is_ok())
    {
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
    let socket = door.connect().filter(|_| lines.clone().next_back() == Some(READY));
    let last = lines.next_back().unwrap_or("the server ended at once");
    lines.for_each(crate::say);
    socket.ok_or_else(|| Error::new(last))
}

/// The last words of a server that `call` has started.
pub const READY: &str = "ready";
