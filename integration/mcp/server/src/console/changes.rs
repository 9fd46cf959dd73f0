//! The routes that show, apply and discard the pending changes.

use std::ffi::OsString;
use std::io::{Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;

use aio_sys::{Context, Error, Result, fail};
use axum::body::Bytes;
use axum::extract::State;
use axum::response::Response;
use serde_json::{Value, json};

use super::review::{self, Name, Order, Verb, Wish};
use super::{Console, answer, parse};
use crate::blocking;
use crate::hub::Hub;
use crate::sandbox::TOKEN_VARIABLE;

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
            let (sandbox, checked) = (&console.hub.sandbox, ask(console.hub, Verb::Check, &wish)?);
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
        let mut input =
            std::fs::File::from(rustix::fs::memfd_create("order", rustix::fs::MemfdFlags::CLOEXEC)?);
        input.write_all(&serde_json::to_vec(&order)?).and_then(|()| input.rewind())?;
        let mut command = Command::new("/proc/self/exe");
        command.arg0("aio-mcp").args(["console", review::PART]).env_remove(TOKEN_VARIABLE);
        command.stdin(input).process_group(0).output()
    };
    let output = run().context(|| "cannot start the review")?;
    if output.status.success() {
        return parse(&output.stdout);
    }
    let said = String::from_utf8_lossy(&output.stderr);
    let why = said.lines().next_back().map(|line| line.trim_start_matches("aio-mcp: "));
    Err(Error::new(why.unwrap_or("the review was killed")))
}
