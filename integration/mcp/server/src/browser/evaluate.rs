//! Runs the agent's JavaScript in the page's own world.

use std::sync::LazyLock;

use aio_sys::{Error, Result};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::text::{clipped, parsed_text, text_of};
use super::turn::{Outcome, Turn};
use super::world::{joined, result_of};
use crate::tools::PAGE_BYTES;

const GROUP: &str = "aio-evaluate";

static TO_JSON: LazyLock<String> = LazyLock::new(|| joined(&[include_str!("script/value.js")]));

impl Turn<'_> {
    pub async fn evaluate(&self, expression: &str, target: Option<&str>) -> Result<(Outcome, Value)> {
        let work = async {
            let (frame, value) = match target {
                Some(target) => self.evaluate_on(target, expression).await?,
                None => (self.tab.target.clone(), self.evaluate_alone(expression).await?),
            };
            self.settle(&frame, false).await.map(|()| value)
        };
        let value = self.act(work).await;
        let outcome = match value {
            Ok(value) => self.finish().await.map(|outcome| (outcome, value.unwrap_or_default())),
            Err(error) => Err(error),
        };
        // Sent any earlier, it would hold up the title.
        self.tell("Runtime.releaseObjectGroup", json!({"objectGroup": GROUP}));
        let (outcome, value) = outcome?;
        let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
        let start = clipped(&text, PAGE_BYTES - 1500);
        let is_whole = start == text;
        if !is_whole {
            self.call.note("The value is too long, so this is the start of its text. Return a part of it.");
        }
        Ok((outcome, if is_whole { value } else { start.into() }))
    }

    async fn evaluate_alone(&self, expression: &str) -> Result<Value> {
        self.lacks("the expression did not finish");
        let trimmed = expression.trim();
        let is_object = trimmed.starts_with('{') && trimmed.ends_with('}');
        let mut source = if is_object { format!("({trimmed})") } else { expression.into() };
        let mut result = self.run(&source).await?;
        let is_syntax = |result: &Result<Value>, what| {
            result.as_ref().is_err_and(|error| error.to_string().starts_with(&format!("SyntaxError: {what}")))
        };
        // Neither error lets any of it run.
        if is_syntax(&result, "Illegal return") || is_syntax(&result, "Function statements require") {
            let is_function = is_syntax(&result, "Function");
            source =
                if is_function { format!("({trimmed}\n)") } else { format!("async () => {{{trimmed}\n}}") };
            result = self.run(&source).await?;
        }
        let result = result.map_err(thrown)?;
        match (result.get("objectId"), result.get("unserializableValue")) {
            (Some(_), _) if result["type"] == "symbol" => Ok(result["description"].clone()),
            (Some(object), _) => self.to_json(object, "this", &source).await,
            (_, Some(text)) => Ok(text.clone()),
            _ => Ok(result["value"].clone()),
        }
    }

    /// The inner error is what it has thrown.
    async fn run(&self, expression: &str) -> Result<Result<Value>> {
        // With its own limit, a loop also ends after the call has been cancelled.
        let left = self.deadline.saturating_duration_since(Instant::now()).as_millis() as u64;
        let order = json!({
            "expression": expression, "replMode": true, "awaitPromise": true, "userGesture": true,
            "objectGroup": GROUP, "timeout": left + 100,
        });
        self.send_for_text("Runtime.evaluate", &order).await.map(result_of).map_err(cut_short)
    }

    async fn evaluate_on(&self, target: &str, expression: &str) -> Result<(String, Value)> {
        let frame = self.locate(target, "hold", json!({})).await?.frame;
        let node = self.send("DOM.describeNode", json!({"objectId": self.held(&frame).await?})).await?;
        let order = json!({"backendNodeId": node["node"]["backendNodeId"], "objectGroup": GROUP});
        let element = self.send("DOM.resolveNode", order).await?;
        self.lacks("the expression did not finish");
        let given =
            format!("await (async (element) => ({}\n))(this)", expression.trim().trim_end_matches(';'));
        Ok((frame, self.to_json(&element["object"]["objectId"], &given, expression).await?))
    }

    async fn to_json(&self, object: &Value, given: &str, source: &str) -> Result<Value> {
        let function = format!(
            "async function () {{ return {}({given}, {}, {PAGE_BYTES}, this) }}",
            *TO_JSON,
            json!(source)
        );
        let order = json!({"objectId": object, "functionDeclaration": function, "awaitPromise": true, "userGesture": true});
        let answer = self.send_for_text("Runtime.callFunctionOn", &order).await.map_err(cut_short)?;
        let text = result_of(answer).map_err(thrown)?;
        parsed_text(text_of(&text["value"])).ok_or_else(|| Error::new("the value cannot be written as JSON"))
    }
}

fn thrown(error: Error) -> Error {
    Error::new(format!("the expression threw {error}"))
}

fn cut_short(error: Error) -> Error {
    Error::new(format!("the expression gave no value, as the page was left or stopped ({error})"))
}
