//! One tool for each definition of the catalogue that the server offers.

use std::sync::Arc;

use aio_catalog::Definition;
use aio_profiles::WorkspaceMode;
use aio_sys::text::escaped;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Effect, Prepared, fields_of, listing, parse};
use crate::catalog::{Admitted, Report};
use crate::hub::{Call, Fields, Hub};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Run {
    /// What to run, as the tool's description says.
    command: String,
}

fn effect(definition: &Definition) -> Effect {
    let writes =
        definition.policy.mounts.iter().any(|share| share.writable) || !definition.policy.devices.is_empty();
    match writes || definition.workspace() > WorkspaceMode::Scratch {
        _ if !definition.is_offline() => Effect::Anything,
        true => Effect::Destroys,
        false => Effect::Reads,
    }
}

pub fn listing_of(definition: &Definition) -> rmcp::model::Tool {
    let (label, purpose) =
        (definition.label(), Vec::from_iter(definition.description.split_whitespace()).join(" "));
    let edits =
        if definition.workspace() == WorkspaceMode::None { "" } else { " It sees your latest edits." };
    let description = format!(
        "{}\nRuns in a new, throw-away sandbox, from the reviewed definition {label}. {} {}{edits} \
         It gets no input, and output beyond 64 KB is cut to its start and end.",
        escaped(&purpose),
        definition.usage(),
        definition.summary(),
    );
    let mut tool = listing::<Run, Report>("", &format!("Run in {label}"), "", effect(definition));
    (tool.name, tool.description) =
        (definition.name.tool().into(), Some(description.trim_start().to_owned().into()));
    tool
}

/// The error says what is wrong with the arguments.
pub fn prepare(
    hub: &'static Hub,
    call: &Arc<Call>,
    admitted: Admitted,
    arguments: &Fields,
) -> Result<Prepared, String> {
    let (definition, call) = (&admitted.approved.definition, call.clone());
    let tool = definition.name.tool();
    let Run { command } = parse(&tool, arguments)?;
    let invocation = definition.invocation(&command).map_err(|why| format!("{tool}: command: {why}"))?;
    Ok(Prepared {
        may_write: effect(definition) != Effect::Reads && hub.writes_through,
        command_line: Some(invocation.line.clone()),
        work: Box::pin(async move { admitted.run(hub, call, invocation).await.and_then(fields_of) }),
    })
}
