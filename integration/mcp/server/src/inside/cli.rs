//! `mcp-cli`: one request to the tools' socket, from a script in the sandbox.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use aio_profiles::Timeout;
use aio_sys::output::{print, print_line};
use aio_sys::text::escaped;
use aio_sys::{Context, Error, Result, fail};
use clap::{CommandFactory, Parser};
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
#[command(name = NAME, version, after_help = EXAMPLES, disable_help_flag = true)]
struct Args {
    /// A tool, or ping, discover or events. Without one, the tools are listed.
    method: Option<String>,
    /// NAME=VALUE each, or one JSON object, or - to read that from standard input. For events, their kinds.
    arguments: Vec<String>,
    /// With events: end after this many
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<usize>,
    /// With events: fail if none comes for this long, such as 30s
    #[arg(long, value_name = "TIME")]
    timeout: Option<Timeout>,
    /// Print this, or after a tool what that does and takes
    #[arg(short, long)]
    help: bool,
}

struct Line(BufReader<UnixStream>);

pub fn run() -> Result<()> {
    let Args { method, arguments, count, timeout, help } = Args::parse();
    if help {
        return method
            .as_deref()
            .and_then(listing_of)
            .map_or_else(|| print_line(Args::command().render_help()), explain);
    }
    let Some(method) = method else { return call::list(is_offered) };
    if method != "events" {
        if count.is_some() || timeout.is_some() {
            fail!("--count and --timeout go only with events; a tool may take timeout=SECONDS");
        }
        let params = params_of(&method, &arguments)?;
        let is_saved = params.contains_key("path") && method == "browser_screenshot";
        let mut result = Line::connect()?.ask(&method, params.into())?;
        result.as_object_mut().filter(|_| is_saved).map(|fields| fields.remove("image"));
        return print_line(result);
    }
    let mut line = Line::connect()?;
    line.ask("subscribe", json!({"kinds": arguments}))?;
    line.0
        .get_ref()
        .set_read_timeout(timeout.map(|limit| limit.0))
        .context(|| "cannot set the time limit")?;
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

fn listing_of(tool: &str) -> Option<rmcp::model::Tool> {
    tools::all().into_iter().map(|tool| tool.listing).find(|listing| listing.name == tool)
}

fn explain(tool: rmcp::model::Tool) -> Result<()> {
    print(|out| {
        writeln!(out, "{}\n", tool.description.unwrap_or_default())?;
        tool.input_schema["properties"].as_object().into_iter().flatten().try_for_each(|(name, schema)| {
            let [kind, about] =
                ["type", "description"].map(|field| schema[field].as_str().unwrap_or_default());
            writeln!(out, "  {name:14}{kind:9}{}", about.replace('\n', " "))
        })
    })
}

fn params_of(tool: &str, words: &[String]) -> Result<Fields> {
    let schema =
        listing_of(tool).map(|listing| listing.input_schema["properties"].clone()).unwrap_or_default();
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
    let Ok(here) = std::env::current_dir() else { return Ok(params) };
    match tool {
        "shell_execute" => drop(params.entry("cwd").or_insert(".".into())),
        "file_list" | "file_search" => drop(params.entry("path").or_insert(".".into())),
        _ => {}
    }
    for (_, value) in params.iter_mut().filter(|(name, _)| ["cwd", "path", "paths"].contains(&name.as_str()))
    {
        let paths = match value {
            Value::Array(paths) => paths.as_mut_slice(),
            path => std::slice::from_mut(path),
        };
        for path in paths {
            if let Some(given) = path.as_str().filter(|given| !given.is_empty() && !given.starts_with('~')) {
                *path = if given == "." { here.clone() } else { here.join(given) }.to_string_lossy().into();
            }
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
        call::result_in(self.receive()?)
    }

    fn receive(&mut self) -> Result<Value> {
        let mut line = String::new();
        if self.0.read_line(&mut line).is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
            fail!("no event came in time");
        }
        serde_json::from_str(&line).map_err(|_| Error::new("the server has ended"))
    }
}
