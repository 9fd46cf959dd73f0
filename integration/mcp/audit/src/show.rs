//! `aio-mcp audit` and `aio-mcp trace`.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::mem::MaybeUninit;
use std::time::SystemTime;

use aio_profiles::{Timeout, matches};
use aio_sys::Result;
use aio_sys::output::{print, print_line, write_json_line};
use aio_sys::state::StateDir;
use aio_sys::text::{count, escaped};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use serde_json::Value;

use crate::read::Reader;

/// Of a record's details, in a line for people.
const SHOWN_BYTES: usize = 200;

#[derive(clap::Args)]
pub struct TraceArgs {
    /// Only the records of these tools, such as 'shell_*' (repeatable)
    #[arg(long, alias = "tool", value_name = "PATTERN", value_parser = pattern)]
    filter: Vec<String>,
    /// Only this kind of record
    #[arg(long, value_parser = ["call", "result", "network", "job", "event", "console", "catalog", "server", "policy"])]
    event: Option<String>,
    /// Only calls and connections that were denied
    #[arg(long)]
    denied: bool,
    /// Only this sandbox's
    #[arg(long, value_name = "NAME")]
    sandbox: Option<String>,
    /// Only those with this request, context or trace id
    #[arg(long)]
    id: Option<String>,
    /// Print the records as they are stored, as JSON Lines
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct AuditArgs {
    #[command(flatten)]
    selection: TraceArgs,
    /// Only those from this time on: an age such as 2h, or UTC such as 2027-01-31T09:00:00
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<String>,
    /// Only the newest N that match
    #[arg(short = 'n', long, value_name = "N")]
    last: Option<usize>,
    /// Check that no record has been changed, removed or moved
    #[arg(long, exclusive = true)]
    verify: bool,
}

/// As the records write it, which sorts as text.
fn moment(text: &str) -> Result<String, &'static str> {
    let date = || humantime::parse_rfc3339_weak(&format!("{text} 00:00:00"));
    let age = || text.parse().ok().and_then(|Timeout(age)| SystemTime::now().checked_sub(age));
    let time = humantime::parse_rfc3339_weak(text).or_else(|_| date()).ok().or_else(age);
    let time = time.ok_or("expected an age such as 2h, or a time such as 2027-01-31T09:00:00")?;
    Ok(humantime::format_rfc3339_millis(time.max(SystemTime::UNIX_EPOCH)).to_string())
}

pub fn audit(args: &AuditArgs) -> Result<()> {
    let folder = StateDir::find()?.path().join(crate::FOLDER);
    if args.verify {
        let (records, hash) = crate::verify::verify(&folder)?;
        return print_line(format_args!("Intact: {}, ending in {hash}", count(records as usize, "record")));
    }
    print(|out| {
        let mut newest = VecDeque::new();
        Reader::new(folder).read_on(|record| {
            let is_recent = args.since.as_deref().is_none_or(|since| record["time"].as_str() >= Some(since));
            match args.last {
                _ if !is_recent || !args.selection.selects(&record) => {}
                None => args.selection.show(out, &record)?,
                Some(last) => {
                    newest.push_back(record);
                    newest.drain(..newest.len().saturating_sub(last));
                }
            }
            Ok(())
        })?;
        newest.iter().try_for_each(|record| args.selection.show(out, record))
    })
}

pub fn trace(args: &TraceArgs) -> Result<()> {
    let folder = StateDir::find()?.create(crate::FOLDER)?;
    print(|out| {
        let changes = inotify::init(CreateFlags::CLOEXEC)?;
        inotify::add_watch(&changes, &folder, WatchFlags::MODIFY)?;
        let mut reader = Reader::at_end(&folder)?;
        eprintln!("aio-mcp: following the audit log; Ctrl-C ends this");
        loop {
            reader.read_on(|record| if args.selects(&record) { args.show(out, &record) } else { Ok(()) })?;
            out.flush()?;
            rustix::io::read(&changes, &mut [MaybeUninit::uninit(); 4096])?;
        }
    })
}

impl TraceArgs {
    fn selects(&self, record: &Value) -> bool {
        let is = |wanted: &Option<String>, fields: &[&str]| {
            wanted.as_ref().is_none_or(|wanted| fields.iter().any(|field| record[field] == **wanted))
        };
        let is_of_tool =
            |pattern: &String| record["tool"].as_str().is_some_and(|tool| matches(pattern, tool.as_bytes()));
        (self.filter.is_empty() || self.filter.iter().any(is_of_tool))
            && (!self.denied || record["verdict"] == "denied")
            && is(&self.event, &["event"])
            && is(&self.sandbox, &["sandbox"])
            && is(&self.id, &["request_id", "context_id", "trace_id"])
    }

    fn show(&self, out: &mut dyn Write, record: &Value) -> io::Result<()> {
        if self.json {
            return write_json_line(out, record);
        }
        let words = |fields: &[&str]| {
            let present = fields.iter().map(|field| &record[field]).filter(|value| !value.is_null());
            Vec::from_iter(present.map(|value| value.as_str().map_or_else(|| value.to_string(), Into::into)))
                .join(" ")
        };
        let duration = record["duration_ms"].as_f64().map(|ms| format!(" {ms:.1} ms")).unwrap_or_default();
        let heading = words(&["time", "sandbox", "event", "tool", "kind", "destination", "verdict"]);
        let version = record["definition"]["version"].as_str();
        let heading = heading + &version.map(|version| format!(" version {version}")).unwrap_or_default();
        let details = words(&["message", "arguments", "reason", "error", "result", "data"]);
        let shown = &details[..details.floor_char_boundary(SHOWN_BYTES)];
        let rest = if shown.len() < details.len() { "... (--json has all)" } else { "" };
        writeln!(out, "{}{duration} {}{rest}", escaped(&heading), escaped(shown))
    }
}

fn pattern(text: &str) -> Result<String, &'static str> {
    if text.matches('*').count() > 1 { Err("a pattern takes one * at most") } else { Ok(text.into()) }
}
