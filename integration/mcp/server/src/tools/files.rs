//! The file tools, whose work is done inside the sandbox.

use std::sync::Arc;

use aio_files::{Delete, Edit, FileTool, List, Read, Search, Transfer, Write};
use aio_sys::Result;
use aio_sys::paths::normalize;
use serde_json::json;
use serde_json::value::to_raw_value;

use super::{Effect, Tool, Work, listing, parse};
use crate::hub::{Call, Fields, Hub};
use crate::lock;

const LINKS: &str = " Over HTTP, a download without offset or length, and an upload without data, return a url instead, \
    to GET or PUT within five minutes.";

pub fn all() -> [Tool; 7] {
    let mut read = of::<Read, false>("Read a file", Effect::Reads);
    // An image's result has no structured content, since clients would show the model only that.
    read.listing.output_schema = None;
    let mut transfer =
        Tool { prepare: transfer, ..of::<Transfer, true>("Upload or download a file", Effect::Destroys) };
    transfer.listing.description = Some([Transfer::DESCRIPTION, LINKS].concat().into());
    if let Some(schema) = transfer.listing.output_schema.as_mut().map(Arc::make_mut) {
        schema["properties"]["url"] = json!({"type": "string"});
        schema.remove("required");
    }
    [
        read,
        of::<Write, true>("Write a file", Effect::Destroys),
        of::<Edit, true>("Edit a file", Effect::Destroys),
        of::<List, false>("List files", Effect::Reads),
        of::<Search, false>("Search files", Effect::Reads),
        of::<Delete, true>("Delete a file", Effect::Replaces),
        transfer,
    ]
}

fn of<T: FileTool, const WRITES: bool>(title: &str, effect: Effect) -> Tool {
    Tool {
        listing: listing::<T, T::Output>(T::NAME, title, T::DESCRIPTION, effect),
        prepare: forward::<T, WRITES>,
    }
}

fn forward<T: FileTool, const WRITES: bool>(
    hub: &'static Hub,
    call: &Arc<Call>,
    arguments: &Fields,
) -> Result<Work, String> {
    parse::<T>(T::NAME, arguments)?;
    let path = arguments.get("path").and_then(|path| path.as_str()).map(String::from);
    let arguments = to_raw_value(arguments).map_err(|error| error.to_string())?;
    let (call, work) = (call.clone(), hub.files.call(call.inside, T::NAME, arguments, WRITES));
    Ok(Box::pin(async move {
        if path.is_some_and(|path| has_unsaved_text(hub, &path)) {
            call.note("The editor has unsaved changes to this file, which vscode_get_content shows.");
        }
        work.await
    }))
}

fn has_unsaved_text(hub: &Hub, path: &str) -> bool {
    let is_it = |unsaved: &String| {
        hub.sandbox.known().is_some_and(|up| normalize(&hub.shell.absolute(&up, path)) == *unsaved)
    };
    lock(&hub.editor_work).unsaved().any(is_it)
}

fn transfer(hub: &'static Hub, call: &Arc<Call>, arguments: &Fields) -> Result<Work, String> {
    let piece = forward::<Transfer, true>(hub, call, arguments)?;
    let is_whole = ["data", "offset", "length"]
        .iter()
        .all(|name| arguments.get(*name).is_none_or(|value| value.is_null()));
    let (call, arguments) = (call.clone(), arguments.clone());
    Ok(match call.origin.clone().filter(|_| is_whole) {
        Some(origin) => Box::pin(async move { hub.links.offer(hub, &origin, &call.ids, arguments).await }),
        None => piece,
    })
}
