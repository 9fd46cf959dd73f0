//! `mcp-cli`: one request to the tools' socket, from a script in the sandbox.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use aio_sys::output::{print, print_line};
use aio_sys::text::escaped;
use aio_sys::{Context, Error, Result, fail};
use clap::Parser;
use serde_json::{Value, json};

use super::{LINK, VARIABLE, is_offered};
use crate::hub::Fields;
use crate::{call, tools};

pub const NAME: &str = "mcp-cli";
const EXAMPLES: &str = "Examples:
  mcp-cli browser_navigate url=http://localhost:3000
  mcp-cli vscode_open_file '{\"path\": \"src/main.rs\", \"line\": 10}'
  mcp-cli events download --count 1";

/// Call the sandbox's shell, file, browser and editor tools, or follow its events
#[derive(Parser)]
#[command(name = NAME, version, after_help = EXAMPLES)]
struct Args {
    /// A tool, or ping, discover or events. Without one, the tools are listed.
    method: Option<String>,
    /// NAME=VALUE each, or one JSON object, or - to read that from standard input. For events, their kinds.
    arguments: Vec<String>,
    /// With events: end after this many
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<usize>,
}

struct Line(BufReader<UnixStream>);

pub fn run() -> Result<()> {
    let Args { method, arguments, count } = Args::parse();
    let Some(method) = method else { return call::list(is_offered) };
    if method != "events" {
        if count.is_some() {
            fail!("--count goes only with events");
        }
        let params = params_of(&method, &arguments)?;
        return print_line(Line::connect()?.ask(&method, params.into())?);
    }
    let mut line = Line::connect()?;
    line.ask("subscribe", json!({"kinds": arguments}))?;
    crate::say("following the events");
    let mut ended = None;
    print(|out| {
        for _ in 0..count.unwrap_or(usize::MAX) {
            match line.receive() {
                Ok(event) => writeln!(out, "{}", event["params"]).and_then(|()| out.flush())?,
                Err(error) => {
                    ended = Some(error);
                    break;
                }
            }
        }
        Ok(())
    })?;
    ended.map_or(Ok(()), Err)
}

fn params_of(tool: &str, words: &[String]) -> Result<Fields> {
    let listing = tools::all().into_iter().map(|tool| tool.listing).find(|listing| listing.name == tool);
    let schema = listing.map(|listing| listing.input_schema["properties"].clone()).unwrap_or_default();
    let pair = |word: &String| {
        let Some((name, text)) = word.split_once('=') else {
            fail!("{word:.80?} is neither NAME=VALUE nor a JSON object")
        };
        let typed = serde_json::from_str(text).ok().filter(|_| schema[name]["type"] != "string");
        Ok((name.to_owned(), typed.unwrap_or_else(|| text.into())))
    };
    let mut params = match words {
        [text] if text == "-" || text.trim_start().starts_with('{') => call::arguments_of(text)?,
        words => words.iter().map(pair).collect::<Result<_>>()?,
    };
    // The tools would start from the agent's folder.
    if let Ok(here) = std::env::current_dir() {
        let starts_here = ["shell_execute", "file_list", "file_search"].contains(&tool);
        let name = if tool == "shell_execute" { "cwd" } else { "path" };
        let given = params.get(name).map_or(starts_here.then_some("."), Value::as_str);
        if let Some(given) = given.filter(|given| !given.is_empty() && !given.starts_with('~')) {
            let path = if given == "." { here } else { here.join(given) };
            params.insert(name.into(), path.to_string_lossy().into());
        }
    }
    Ok(params)
}

impl Line {
    fn connect() -> Result<Self> {
        let path = std::env::var_os(VARIABLE).map_or(LINK.into(), PathBuf::from);
        let socket = UnixStream::connect(&path).context(|| format!("cannot reach {}", escaped(&path)));
        let remedy = "it is there only in a sandbox that \"aio-mcp serve\" is serving";
        Ok(Self(BufReader::new(socket.map_err(|error| error.with_remedy(remedy))?)))
    }

    fn ask(&mut self, method: &str, mut params: Value) -> Result<Value> {
        if let Ok(parent) = std::env::var("TRACEPARENT") {
            params["_meta"] = json!({"traceparent": parent});
        }
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        // If the server stops reading, its answer says why.
        let _ = self.0.get_ref().write_all(format!("{request}\n").as_bytes());
        let mut answer = self.receive()?;
        match answer["error"]["message"].as_str() {
            Some(why) => Err(Error::new(why.replace('\n', " "))),
            None => Ok(answer["result"].take()),
        }
    }

    fn receive(&mut self) -> Result<Value> {
        let mut line = String::new();
        let _ = self.0.read_line(&mut line);
        serde_json::from_str(&line).map_err(|_| Error::new("the server has ended"))
    }
}
