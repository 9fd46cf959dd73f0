//! The tools that act on a page.

use std::sync::Arc;

use aio_sys::{Error, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::{Value, json};

use super::{ACTION_LIMIT, Seconds, absolute, limit, transfer};
use crate::browser::act::{self, Action};
use crate::browser::keys;
use crate::browser::turn::{Outcome, Turn};
use crate::hub::{Call, Hub};
use crate::tools::{Effect, OwnTool};

const MAX_VALUE_BYTES: usize = 1 << 20;
const MAX_TYPED_CHARACTERS: usize = 2000;
const MAX_FILES: usize = 100;

#[derive(Serialize, JsonSchema)]
pub struct Filled {
    #[serde(flatten)]
    outcome: Outcome,
    /// The start of what the field holds now, unless it is a password.
    #[serde(skip_serializing_if = "Option::is_none")]
    holds: Option<String>,
}

async fn perform(
    hub: &'static Hub,
    call: &Call,
    timeout: Option<Seconds>,
    action: Action<'_>,
) -> Result<Filled> {
    let turn = Turn::ready(hub, call, limit(timeout, ACTION_LIMIT)).await?;
    turn.perform(action).await.map(|(outcome, holds)| Filled { outcome, holds })
}

fn as_text<E: de::Error>(value: Value) -> Result<String, E> {
    match value {
        Value::String(text) => Ok(text),
        Value::Bool(_) | Value::Number(_) => Ok(value.to_string()),
        _ => Err(E::custom("expected a string")),
    }
}

fn scalar<'de, D: Deserializer<'de>>(value: D) -> Result<String, D::Error> {
    as_text(Value::deserialize(value)?)
}

fn one_or_more<'de, D: Deserializer<'de>>(value: D) -> Result<Vec<String>, D::Error> {
    match Value::deserialize(value)? {
        Value::Array(items) => items.into_iter().map(as_text).collect(),
        one => Ok(vec![as_text(one)?]),
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Click {
    /// A ref from browser_snapshot such as e12, a CSS selector, an XPath, or text=WORDS.
    #[serde(alias = "ref", alias = "selector")]
    target: String,
    button: Option<Button>,
    /// Click twice.
    #[serde(default)]
    double: bool,
    /// Keys to hold: Alt, Control, Meta, Shift.
    #[serde(default)]
    modifiers: Vec<String>,
    /// In seconds. Default 10.
    timeout: Option<Seconds>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Button {
    Left,
    Middle,
    Right,
}

impl OwnTool for Click {
    const NAME: &str = "browser_click";
    const TITLE: &str = "Click";
    const DESCRIPTION: &str = "Click an element once it is visible, enabled, still and uncovered. Waits for the page or \
        download that this leads to.";
    const EFFECT: Effect = Effect::Anything;
    type Output = Outcome;

    fn check(&self) -> Result<(), String> {
        keys::modifiers(&self.modifiers).map(drop)
    }

    async fn run(self, hub: &'static Hub, call: &Arc<Call>) -> Result<Outcome> {
        let button = match self.button {
            None | Some(Button::Left) => "left",
            Some(Button::Middle) => "middle",
            Some(Button::Right) => "right",
        };
        let modifiers = keys::modifiers(&self.modifiers).map_err(Error::new)?;
        let click = act::Click { button, count: 1 + u8::from(self.double), modifiers };
        Ok(perform(hub, call, self.timeout, Action::Click(&self.target, click)).await?.outcome)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Hover {
    /// As for browser_click.
    #[serde(alias = "ref", alias = "selector")]
    target: String,
    /// In seconds. Default 10.
    timeout: Option<Seconds>,
}

impl OwnTool for Hover {
    const NAME: &str = "browser_hover";
    const TITLE: &str = "Hover";
    const DESCRIPTION: &str = "Scroll to an element and move the mouse over it.";
    const EFFECT: Effect = Effect::Anything;
    type Output = Outcome;

    async fn run(self, hub: &'static Hub, call: &Arc<Call>) -> Result<Outcome> {
        Ok(perform(hub, call, self.timeout, Action::Hover(&self.target)).await?.outcome)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Fill {
    /// As for browser_click.
    #[serde(alias = "ref", alias = "selector")]
    target: String,
    /// For a checkbox, true or false. For a select, an option.
    #[serde(deserialize_with = "scalar")]
    value: String,
    /// In seconds. Default 10.
    timeout: Option<Seconds>,
}

impl OwnTool for Fill {
    const NAME: &str = "browser_fill";
    const TITLE: &str = "Fill a field";
    const DESCRIPTION: &str = "Replace what a field holds, once it is visible and editable.";
    const EFFECT: Effect = Effect::Anything;
    type Output = Filled;

    fn check(&self) -> Result<(), String> {
        if self.value.len() > MAX_VALUE_BYTES { Err("`value` is over 1M".into()) } else { Ok(()) }
    }

    async fn run(self, hub: &'static Hub, call: &Arc<Call>) -> Result<Filled> {
        perform(hub, call, self.timeout, Action::Fill(&self.target, &self.value)).await
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Select {
    /// As for browser_click.
    #[serde(alias = "ref", alias = "selector")]
    target: String,
    /// Each option's value or label.
    #[serde(alias = "value", deserialize_with = "one_or_more")]
    values: Vec<String>,
    /// In seconds. Default 10.
    timeout: Option<Seconds>,
}

impl OwnTool for Select {
    const NAME: &str = "browser_select";
    const TITLE: &str = "Choose options";
    const DESCRIPTION: &str = "Choose one or more options of a <select>.";
    const EFFECT: Effect = Effect::Anything;
    type Output = Filled;

    async fn run(self, hub: &'static Hub, call: &Arc<Call>) -> Result<Filled> {
        perform(hub, call, self.timeout, Action::Select(&self.target, &self.values)).await
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Press {
    /// Such as Enter, Tab, PageDown, a or Control+a.
    key: Option<String>,
    /// Typed key by key, before `key`.
    text: Option<String>,
    /// As for browser_click. Default: what has the focus.
    #[serde(alias = "ref", alias = "selector")]
    target: Option<String>,
    /// In seconds. Default 10.
    timeout: Option<Seconds>,
}

impl OwnTool for Press {
    const NAME: &str = "browser_press";
    const TITLE: &str = "Press keys";
    const DESCRIPTION: &str = "Press a key or a combination, or type text.";
    const EFFECT: Effect = Effect::Anything;
    type Output = Outcome;

    fn check(&self) -> Result<(), String> {
        match (&self.key, &self.text) {
            (None, None) => Err("missing field `key`".into()),
            (_, Some(text)) if text.chars().count() > MAX_TYPED_CHARACTERS => {
                Err(format!("`text` is over {MAX_TYPED_CHARACTERS} characters; use browser_fill"))
            }
            (key, _) => key.as_deref().map(keys::chord).transpose().map(drop),
        }
    }

    async fn run(self, hub: &'static Hub, call: &Arc<Call>) -> Result<Outcome> {
        let mut events = keys::typing(&self.text.unwrap_or_default());
        events.extend(
            self.key.as_deref().map(keys::chord).transpose().map_err(Error::new)?.unwrap_or_default(),
        );
        Ok(perform(hub, call, self.timeout, Action::Keys(self.target.as_deref(), events)).await?.outcome)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Upload {
    /// A file input, or what opens a file chooser. As for browser_click.
    #[serde(alias = "ref", alias = "selector")]
    target: String,
    /// Files in the sandbox.
    #[serde(alias = "path", alias = "files", deserialize_with = "one_or_more")]
    paths: Vec<String>,
    /// In seconds. Default 10.
    timeout: Option<Seconds>,
}

impl OwnTool for Upload {
    const NAME: &str = "browser_upload";
    const TITLE: &str = "Give files to a page";
    const DESCRIPTION: &str = "Give files of the sandbox to a page's file input.";
    const EFFECT: Effect = Effect::Anything;
    type Output = Outcome;

    fn check(&self) -> Result<(), String> {
        let is_valid = (1..=MAX_FILES).contains(&self.paths.len());
        if is_valid { Ok(()) } else { Err(format!("`paths` takes 1 to {MAX_FILES} files")) }
    }

    async fn run(self, hub: &'static Hub, call: &Arc<Call>) -> Result<Outcome> {
        let mut files = Vec::new();
        for path in &self.paths {
            let path = absolute(hub, path)?;
            hub.permit(&call.ids, "file_read", json!({"path": path}))?;
            // The browser would take a file that is not there for an empty one.
            transfer(hub, json!({"direction": "download", "path": path, "length": 1})).await?;
            files.push(path);
        }
        Ok(perform(hub, call, self.timeout, Action::Upload(&self.target, &files)).await?.outcome)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Dialog {
    /// False dismisses it. Default true.
    accept: Option<bool>,
    /// For a prompt.
    text: Option<String>,
}

impl OwnTool for Dialog {
    const NAME: &str = "browser_dialog";
    const TITLE: &str = "Answer a dialog";
    const DESCRIPTION: &str = "Answer the confirm or prompt dialog that a result has reported.";
    const EFFECT: Effect = Effect::Anything;
    type Output = Outcome;

    async fn run(self, hub: &'static Hub, call: &Arc<Call>) -> Result<Outcome> {
        let turn = Turn::begin(hub, call, ACTION_LIMIT).await?;
        turn.answer_dialog(self.accept.unwrap_or(true), self.text.as_deref()).await
    }
}
