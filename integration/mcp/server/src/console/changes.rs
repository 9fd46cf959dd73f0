//! The routes that show, apply and discard the pending changes.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use aio_sys::{Context, Error, Result, fail};
use axum::body::Bytes;
use axum::extract::State;
use axum::response::Response;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};
use serde_json::{Value, json};

use super::review::{self, Name, Order, Verb, Wish};
use super::{Console, answer, parse};
use crate::blocking;
use crate::hub::Hub;
use crate::sandbox::TOKEN_VARIABLE;

/// For a look, and for the check before a discard. An apply takes as long as its files do.
const LOOK_LIMIT: Timespec = Timespec { tv_sec: 30, tv_nsec: 0 };

pub async fn show(State(console): State<&'static Console>, body: Bytes) -> Response {
    answer(in_turn(console, body, |console, wish| ask(console.hub, Verb::Show, &wish)).await)
}

pub async fn apply(State(console): State<&'static Console>, body: Bytes) -> Response {
    let apply = |console: &Console, wish: Wish| {
        recorded(console, "apply", &wish, || ask(console.hub, Verb::Apply, &wish))
    };
    answer(in_turn(console, body, apply).await)
}

pub async fn discard(State(console): State<&'static Console>, body: Bytes) -> Response {
    let discard = |console: &Console, wish: Wish| {
        recorded(console, "discard", &wish, || {
            // That works even if the changes never hold still, or no look at them ends.
            let checked = match wish.force && wish.paths.is_empty() {
                true => json!({"paths": []}),
                false => ask(console.hub, Verb::Check, &wish)?,
            };
            let sandbox = &console.hub.sandbox;
            if checked["stale"] == true {
                return Ok(checked);
            }
            let mut words = vec![OsString::from("discard"), sandbox.name().into()];
            for Name(path) in parse::<Vec<Name>>(checked["paths"].to_string().as_bytes())? {
                words.extend(["--path".into(), path.into()]);
            }
            sandbox.aio_run(words).and_then(|_| sandbox.up()).map(|_| json!({"discarded": true}))
        })
    };
    answer(in_turn(console, body, discard).await)
}

/// `work` goes on to its end even if the page leaves.
async fn in_turn(
    console: &'static Console,
    body: Bytes,
    work: fn(&Console, Wish) -> Result<Value>,
) -> Result<Value> {
    let (wish, first) = (parse(&body)?, console.hub.open().await?);
    match console.hub.sandbox.known().unwrap_or(first).description.workspace.as_str() {
        "review" => {}
        other => fail!("a sandbox with --workspace {other} has no pending changes"),
    }
    let turn = console.reviewing.lock().await;
    blocking(move || (work(console, wish), drop(turn)).0).await
}

/// As with a call, nothing is done that the log has not taken.
fn recorded(
    console: &Console,
    kind: &str,
    wish: &Wish,
    work: impl FnOnce() -> Result<Value>,
) -> Result<Value> {
    let ids = console.ids();
    let paths = Vec::from_iter(wish.paths.iter().map(|Name(path)| path.to_string_lossy()));
    let data = json!({"all": paths.is_empty(), "count": paths.len(), "paths": paths, "force": wish.force});
    let fields = [("kind".into(), kind.into()), ("data".into(), data)];
    console.hub.record("console", Some(&ids), &fields.into_iter().collect())?;
    let outcome = work();
    let data = outcome.as_ref().map_or_else(|error| json!({"error": error.to_string()}), Value::clone);
    console.record(&ids, &format!("{kind}.result"), data);
    outcome
}

/// A review may fork, so it has a process of its own.
fn ask(hub: &Hub, verb: Verb, wish: &Wish) -> Result<Value> {
    let order = Order { sandbox: hub.sandbox.name().into(), verb, wish: wish.clone() };
    let run = || {
        let new = || io::Result::Ok(File::from(memfd_create("review", MemfdFlags::CLOEXEC)?));
        let (mut input, output, errors) = (new()?, new()?, new()?);
        input.write_all(&serde_json::to_vec(&order)?).and_then(|()| input.rewind())?;
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0("aio-mcp")
            .args(["console-part", review::PART])
            .env_remove(TOKEN_VARIABLE)
            .process_group(0);
        let mut child =
            command.stdin(input).stdout(output.try_clone()?).stderr(errors.try_clone()?).spawn()?;
        let is_late = verb != Verb::Apply && !ends_in_time(&child);
        if is_late {
            // What holds the pause is in another group, and lets go once the review has ended.
            kill_process_group(Pid::from_child(&child), Signal::KILL)?;
        }
        let (has_succeeded, mut said) = (child.wait()?.success(), Vec::new());
        let mut stream = if has_succeeded { output } else { errors };
        stream.rewind().and_then(|()| stream.read_to_end(&mut said))?;
        io::Result::Ok((has_succeeded, is_late, said))
    };
    match run().context(|| "cannot run the review")? {
        (true, _, answer) => parse(&answer),
        (_, true, _) => {
            let why =
                format!("the look at the changes was stopped at its time limit of {} s", LOOK_LIMIT.tv_sec);
            Err(Error::new(why).with_remedy(format!("\"aio-run diff {}\" has none", order.sandbox)))
        }
        (_, _, said) => {
            let said = String::from_utf8_lossy(&said);
            let why = said.lines().next_back().map(|line| line.trim_start_matches("aio-mcp: "));
            Err(Error::new(why.unwrap_or("the review was killed")))
        }
    }
}

fn ends_in_time(child: &Child) -> bool {
    let wait = |process| {
        rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&process, PollFlags::IN)], Some(&LOOK_LIMIT)))
    };
    pidfd_open(Pid::from_child(child), PidfdFlags::empty()).and_then(wait) != Ok(0)
}
