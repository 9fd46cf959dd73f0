//! What the page follows all the time: the sandbox's state, and its records in the audit log.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use aio_audit::Reader;
use aio_sys::{Context, Error, Result};
use axum::extract::ws::{WebSocket, WebSocketUpgrade};
use axum::extract::{Path, State};
use axum::response::Response;
use serde_json::{Value, json};

use super::{Console, accept, answer, tell};
use crate::blocking;
use crate::hub::Hub;
use crate::tools::listening_ports;

const TICK: Duration = Duration::from_millis(250);
/// The state is looked at once in so many ticks, and sent even if it is the same: that is the page's sign of life.
const STATE_TICKS: u32 = 4;
/// How far back a page that opens is shown the log, which all sandboxes share.
const HISTORY_BYTES: u64 = 8 << 20;
const MAX_BATCH: usize = 2000;
/// Of a text in a record, until the page asks for the whole record.
const MAX_TEXT_BYTES: usize = 2000;
const MAX_RECORD_BYTES: usize = 16 << 10;

fn describe(hub: &Hub) -> Result<Value> {
    let up = hub.sandbox.started()?;
    // Looking on must not start a sandbox that the user has stopped.
    let since = hub.sandbox.named.started_at();
    let up = if since.is_some_and(|since| since != up.since) { hub.sandbox.up()? } else { up };
    let (about, is_running) = (&up.description, since.is_some());
    let ports = if is_running { listening_ports(hub, about)? } else { BTreeSet::new() };
    Ok(json!({
        "sandbox": hub.sandbox.name(),
        "project": about.project.first().and_then(|path| path.file_name()).map(|name| name.to_string_lossy()),
        "workspace": about.workspace,
        "network": about.net,
        "running": is_running,
        "ports": ports,
        "browser": hub.browser.peek().is_some(),
        "editor": hub.editor.peek().is_some(),
        "unsaved": Vec::from_iter(crate::lock(&hub.editor_work).unsaved().take(10).cloned()),
    }))
}

pub async fn state(State(console): State<&'static Console>) -> Response {
    answer(async { console.hub.open().await.and(blocking(|| describe(console.hub)).await) }.await)
}

pub async fn record(State(Console { hub, .. }): State<&'static Console>, Path(seq): Path<u64>) -> Response {
    let find = move || {
        let found =
            aio_audit::find(&hub.sandbox.caller.state, seq).context(|| "cannot read the audit log")?;
        let found = found.filter(|record| record["sandbox"] == hub.sandbox.name());
        found.ok_or_else(|| Error::new(format!("the audit log has no record {seq} of this sandbox")))
    };
    answer(blocking(find).await)
}

pub async fn follow(State(console): State<&'static Console>, upgrade: WebSocketUpgrade) -> Response {
    accept(upgrade, async |mut socket| {
        let error = report(console.hub, &mut socket).await.err()?;
        tell(&mut socket, json!({"error": error.to_string()})).await
    })
}

async fn report(hub: &'static Hub, socket: &mut WebSocket) -> Result<()> {
    let cannot = || "cannot read the audit log";
    let mut reader =
        blocking(move || Reader::recent(&hub.sandbox.caller.state, HISTORY_BYTES).context(cannot)).await?;
    for tick in 0_u32.. {
        let look = move || {
            let (records, skipped) = news(hub, &mut reader).context(cannot)?;
            // It cannot be described while it is being restarted.
            let state = tick.is_multiple_of(STATE_TICKS).then(|| describe(hub).ok());
            let has_news = state.is_some() || !records.is_empty();
            Ok((reader, has_news.then(|| json!({"state": state, "records": records, "skipped": skipped}))))
        };
        let message;
        (reader, message) = blocking(look).await?;
        if let Some(message) = message
            && tell(socket, message).await.is_none()
        {
            break;
        }
        if let Ok(None | Some(Err(_))) = tokio::time::timeout(TICK, socket.recv()).await {
            break;
        }
    }
    Ok(())
}

/// The newest records since the last look, and how many came before those.
fn news(hub: &Hub, reader: &mut Reader) -> std::io::Result<(VecDeque<Value>, usize)> {
    let (mut records, mut skipped) = (VecDeque::new(), 0);
    reader.read_on(|mut record| {
        if record["sandbox"] == hub.sandbox.name() {
            if shorten(&mut record, &mut MAX_RECORD_BYTES.clone()) {
                record["shortened"] = true.into();
            }
            records.push_back(record);
            skipped += records.drain(..records.len().saturating_sub(MAX_BATCH)).count();
        }
        Ok(())
    })?;
    Ok((records, skipped))
}

/// Returns whether it has cut anything. Ids and other short texts stay whole, even with no `budget` left.
fn shorten(value: &mut Value, budget: &mut usize) -> bool {
    let mut each = |values: &mut dyn Iterator<Item = &mut Value>| {
        values.map(|value| shorten(value, budget)).filter(|is_cut| *is_cut).count() > 0
    };
    match value {
        Value::Array(items) => each(&mut items.iter_mut()),
        Value::Object(fields) => each(&mut fields.values_mut()),
        Value::String(text) => {
            let (length, kept) = (text.len(), text.floor_char_boundary((*budget).clamp(100, MAX_TEXT_BYTES)));
            *budget = budget.saturating_sub(kept);
            if kept < length {
                *text = format!("{}…", &text[..kept]);
            }
            kept < length
        }
        _ => false,
    }
}
