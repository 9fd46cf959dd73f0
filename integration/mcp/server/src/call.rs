//! `aio-mcp call`: one tool call through the sandbox's server, which is started if there is none.
//! `aio-mcp console` asks the same way.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};

use aio_rules::Source;
use aio_sandbox::caller::Caller;
use aio_sys::output::{print, print_json, print_line};
use aio_sys::text::escaped;
use aio_sys::{Context, Error, Result, fail};
use serde_json::{Value, json};

use crate::args::{CallArgs, ConsoleArgs, Target};
use crate::catalog::{META_KEY, Offer, Served};
use crate::door::Door;
use crate::hub::Fields;
use crate::protocol::CONSOLE_METHOD;
use crate::sandbox::{Sandbox, locate};
use crate::tools;

const PROTOCOL: &str = "2026-07-28";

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
    for mode in ["review", "write", "none"] {
        let options = vec!["--workspace".into(), mode.into()];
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
    door.lock()?;
    let sandbox = Sandbox::new(caller, &name, target, true)?;
    if let Some(socket) =
        door.connect().filter(|_| target.options.is_empty() || sandbox.take_settings().is_ok())
    {
        return Ok(socket);
    }
    let said = origin.and_then(|origin| start_server(target, &origin)).context(|| "cannot start a server")?;
    let mut lines = said.lines().map(|line| line.strip_prefix("aio-mcp: ").unwrap_or(line));
    let socket = door.connect().filter(|_| lines.clone().next_back() == Some(READY));
    let last = lines.next_back().unwrap_or("the server ended at once");
    lines.for_each(crate::say);
    socket.ok_or_else(|| Error::new(last))
}

/// Starts one in `origin`, where the target's paths start. Returns what it has said, once it is ready or has ended.
fn start_server(target: &Target, origin: &Path) -> io::Result<String> {
    let mut server = Command::new(std::env::current_exe()?);
    server.args(["serve", "--for-calls"]).current_dir(origin);
    let sandbox = target.sandbox.as_deref().map(Path::new);
    for (flag, value) in [
        ("--sandbox", sandbox),
        ("--policy", target.policy.as_deref()),
        ("--project", target.project.as_deref()),
    ] {
        if let Some(value) = value {
            server.arg(flag).arg(value);
        }
    }
    server.arg("--").args(&target.options).stdin(Stdio::null()).stdout(Stdio::null());
    server.stderr(Stdio::piped()).spawn()?.stderr.map_or(Ok(String::new()), io::read_to_string)
}

/// The last words of a server that `call` has started.
pub const READY: &str = "ready";
