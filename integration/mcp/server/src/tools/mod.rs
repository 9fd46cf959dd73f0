//! The tools: what a client lists, and how each one's arguments become work.

mod browser;
pub mod catalog;
mod context;
mod editor;
mod files;
mod sandbox;
mod shell;

use std::pin::Pin;
use std::sync::Arc;

use aio_sys::{Error, Result};
use rmcp::model::ToolAnnotations;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::browser::{for_the_log, resolve_address};
pub use self::context::listening_ports;
use crate::blocking;
use crate::hub::{Call, Fields, Hub};

/// What fits a result in every client.
pub const PAGE_BYTES: usize = 10_000;

/// It does nothing until it is awaited.
pub type Work = Pin<Box<dyn Future<Output = Result<Fields>> + Send>>;

pub struct Tool {
    pub listing: rmcp::model::Tool,
    /// The error says what is wrong with the arguments.
    pub prepare: fn(&'static Hub, &Arc<Call>, &Fields) -> Result<Work, String>,
}

/// A call whose arguments are valid.
pub struct Prepared {
    pub work: Work,
    /// To the project, as the sandbox has it.
    pub may_write: bool,
    /// What a definition of the catalogue would run, for the policy's command rules.
    pub command_line: Option<String>,
}

impl Tool {
    pub fn may_write(&self) -> bool {
        self.listing.annotations.as_ref().is_none_or(|hints| hints.read_only_hint != Some(true))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Reads,
    Adds,
    /// Doing it twice is like doing it once.
    Replaces,
    Destroys,
    /// It may also reach what the network allows.
    Anything,
}

/// A tool's arguments, and the call that they stand for. `run` never blocks: what does goes [`on_thread`].
trait OwnTool: DeserializeOwned + JsonSchema + Send + 'static {
    const NAME: &str;
    const TITLE: &str;
    const DESCRIPTION: &str;
    const EFFECT: Effect;
    type Output: Serialize + JsonSchema;

    /// What the arguments' types cannot say.
    fn check(&self) -> Result<(), String> {
        Ok(())
    }

    fn run(self, hub: &'static Hub, call: &Arc<Call>) -> impl Future<Output = Result<Self::Output>> + Send;
}

pub fn all() -> Vec<Tool> {
    let own = shell::all().into_iter().chain(files::all()).chain(sandbox::all());
    own.chain(browser::all()).chain(editor::all()).collect()
}

/// Names the tools of the same family, since a model may know another server's.
pub fn unknown<'a>(tools: impl Iterator<Item = &'a rmcp::model::Tool>, name: &str) -> String {
    let family = name.split_inclusive('_').next().filter(|family| family.ends_with('_'));
    let kin =
        tools.map(|tool| &*tool.name).filter(|known| family.is_some_and(|family| known.starts_with(family)));
    match Vec::from_iter(kin).join(", ") {
        kin if kin.is_empty() => format!("there is no tool called {name:?}"),
        kin => format!("there is no tool called {name:?}, only: {kin}"),
    }
}

/// Its work runs to its end. If the call is cancelled, that work must see to it.
fn of<T: OwnTool>() -> Tool {
    Tool {
        listing: listing::<T, T::Output>(T::NAME, T::TITLE, T::DESCRIPTION, T::EFFECT),
        prepare: prepare::<T>,
    }
}

/// Its work is dropped when the call is cancelled.
fn of_component<T: OwnTool>() -> Tool {
    Tool {
        prepare: |hub, call, arguments| {
            let (work, call) = (prepare::<T>(hub, call, arguments)?, call.clone());
            Ok(Box::pin(async move {
                tokio::select! {
                done = work => done,
                () = call.cancelled() => Err(Error::new("the call was cancelled")),
                }
            }))
        },
        ..of::<T>()
    }
}

fn prepare<T: OwnTool>(hub: &'static Hub, call: &Arc<Call>, arguments: &Fields) -> Result<Work, String> {
    let (tool, call) = (parse::<T>(T::NAME, arguments)?, call.clone());
    tool.check().map_err(|why| format!("{}: {why}", T::NAME))?;
    Ok(Box::pin(async move { tool.run(hub, &call).await.and_then(fields_of) }))
}

async fn on_thread<T: Send + 'static>(
    call: &Arc<Call>,
    work: impl FnOnce(&Call) -> Result<T> + Send + 'static,
) -> Result<T> {
    let call = call.clone();
    blocking(move || work(&call)).await
}

pub fn parse<T: DeserializeOwned>(tool: &str, arguments: &Fields) -> Result<T, String> {
    serde_path_to_error::deserialize(arguments).map_err(|error| match error.path().iter().next() {
        Some(_) => format!("{tool}: {error:.300}"),
        None => format!("{tool}: {:.300}", error.inner().to_string()),
    })
}

pub fn fields_of(output: impl Serialize) -> Result<Fields> {
    match serde_json::to_value(output) {
        Ok(Value::Object(fields)) => Ok(fields),
        _ => Err(Error::new("the result cannot be written as JSON")),
    }
}

fn listing<In: JsonSchema, Out: JsonSchema>(
    name: &'static str,
    title: &str,
    description: &'static str,
    effect: Effect,
) -> rmcp::model::Tool {
    let mut input =
        schema::<In>(SchemaSettings::draft2020_12().with_transform(RecursiveTransform(without_null)));
    input.entry("properties").or_insert(Fields::new().into());
    let mut output = schema::<Out>(SchemaSettings::draft2020_12().for_serialize());
    if let Value::Object(properties) = output.entry("properties").or_insert(Fields::new().into()) {
        let notes = r#"What the sandbox denied or killed, and files that the host has changed too."#;
        properties.insert(
            "notes".into(),
            serde_json::json!({"type": "array", "items": {"type": "string"}, "description": notes}),
        );
    }
    output.remove("additionalProperties");
    let annotations = ToolAnnotations::new()
        .read_only(effect == Effect::Reads)
        .destructive(!matches!(effect, Effect::Reads | Effect::Adds))
        .idempotent(matches!(effect, Effect::Reads | Effect::Replaces))
        .open_world(effect == Effect::Anything);
    rmcp::model::Tool::new(name, description, input)
        .with_title(title)
        .with_raw_output_schema(output.into())
        .with_annotations(annotations)
}

fn schema<T: JsonSchema>(settings: SchemaSettings) -> Fields {
    // Validators warn of formats such as `uint64`.
    let settings =
        settings.with_transform(RecursiveTransform(|schema: &mut Schema| drop(schema.remove("format"))));
    let settings =
        settings.with(|settings| (settings.inline_subschemas, settings.meta_schema) = (true, None));
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    ["title", "description"].into_iter().for_each(|key| drop(schema.remove(key)));
    std::mem::take(schema.ensure_object())
}

/// An optional argument is left out. Some models' APIs refuse a list of types.
fn without_null(schema: &mut Schema) {
    let Some(fields) = schema.as_object_mut() else { return };
    fields.retain(|_, value| !value.is_null());
    for key in ["type", "enum"] {
        if let Some(Value::Array(choices)) = fields.get_mut(key) {
            choices.retain(|choice| !choice.is_null() && (key == "enum" || choice != "null"));
        }
    }
    if let Some(Value::Array(types)) =
        fields.get_mut("type").filter(|types| types.as_array().is_some_and(|types| types.len() == 1))
    {
        let only = types.remove(0);
        fields.insert("type".into(), only);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    #[test]
    fn the_policy_knows_every_tool_and_argument() {
        let of_tool = |tool: &super::Tool| {
            let arguments = tool.listing.input_schema["properties"].as_object().unwrap().keys().cloned();
            (tool.listing.name.to_string(), BTreeSet::from_iter(arguments))
        };
        let known = aio_rules::TOOLS.iter().map(|(name, arguments)| {
            (name.to_string(), arguments.iter().map(|name| name.to_string()).collect())
        });
        let mut tools = super::all();
        tools.retain(|tool| {
            !["browser_", "vscode_"].iter().any(|family| tool.listing.name.starts_with(family))
        });
        assert_eq!(BTreeSet::from_iter(tools.iter().map(of_tool)), known.collect());
    }
}
