//! Calls the injected script in a tab's frames, and finds the element that a target names.

use std::sync::LazyLock;
use std::time::Duration;

use aio_sys::{Error, Result, fail};
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::tab::Tab;
use super::tabs::Tabs;
use super::text::{clipped, parsed_text, text_of};
use super::turn::Turn;

/// Beyond it, a page's frames are neither read nor searched.
pub const MAX_FRAMES: usize = 100;
/// Between looks at an element that is not ready. No event says when it will be.
const PAUSES_MS: [u64; 5] = [0, 10, 20, 50, 100];
const STALE: &str =
    "the ref is stale: its element is gone, or is not in this tab; take a new browser_snapshot";

static SCRIPT: LazyLock<String> = LazyLock::new(|| {
    joined(&[
        include_str!("script/dom.js"),
        include_str!("script/roles.js"),
        include_str!("script/targets.js"),
        include_str!("script/snapshot.js"),
        include_str!("script/markdown.js"),
        include_str!("script/actions.js"),
        include_str!("script/main.js"),
    ])
});

/// An expression for the function `enter` of these modules, whose imports come first.
pub fn joined(modules: &[&str]) -> String {
    let bodies =
        modules.iter().map(|module| module.rsplit_once(".js\";\n").map_or(*module, |(_, body)| body));
    let lines = bodies.flat_map(str::lines);
    let lines = Vec::from_iter(lines.map(|line| line.strip_prefix("export ").unwrap_or(line)));
    format!("(() => {{\"use strict\";\n{}\nreturn enter;}})()", lines.join("\n"))
}

/// The `result` of an evaluation, unless it has thrown.
pub fn result_of(mut answer: Value) -> Result<Value> {
    match answer.get("exceptionDetails") {
        Some(details) => {
            let thrown =
                details.get("exception").map_or_else(|| text_of(&details["text"]).into(), super::logs::shown);
            Err(Error::new(Vec::from_iter(thrown.lines().take(3).map(str::trim)).join(" ")))
        }
        None => Ok(answer["result"].take()),
    }
}

/// What kind of target the text is.
fn parse_target(text: &str) -> Value {
    let text = text.trim();
    let bare = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')).unwrap_or(text);
    let bare = ["ref=", "aria-ref=", "@"].iter().find_map(|mark| bare.strip_prefix(mark)).unwrap_or(bare);
    // A whole line of a snapshot names its ref too.
    let bare = text.rsplit_once(" [ref=").and_then(|(_, rest)| rest.split(']').next()).unwrap_or(bare);
    if let Some(number) = bare.strip_prefix('e').and_then(|number| number.parse::<u64>().ok()) {
        return json!({"ref": number});
    }
    match text.split_once('=') {
        Some(("text", words)) => json!({"text": words.trim().trim_matches(['"', '\''])}),
        Some((kind @ ("css" | "xpath"), selector)) => json!({kind: selector}),
        _ if ["/", "./", "("].iter().any(|start| text.starts_with(start)) => json!({"xpath": text}),
        _ => json!({"css": text}),
    }
}

/// An element that is ready, and that its frame's script holds.
pub struct Found {
    pub frame: String,
    /// What its step has returned. A `point` is in the main frame's window.
    pub step: Value,
}

impl Tabs {
    /// The isolated world of a frame's document.
    pub async fn context(&self, tab: &Tab, frame: &str) -> Result<i64> {
        let (known, loader) =
            tab.frame(frame, |frame| (frame.context, frame.loader.clone())).unwrap_or_default();
        if let Some(context) = known {
            return Ok(context);
        }
        let order = json!({"frameId": frame, "worldName": "aio-mcp"});
        let world = self.cdp.send(&tab.session, "Page.createIsolatedWorld", order).await?;
        let Some(context) = world["executionContextId"].as_i64() else { fail!("the frame has no document") };
        tab.frame(frame, |frame| frame.context = Some(context).filter(|_| frame.loader == loader));
        Ok(context)
    }
}

impl Turn<'_> {
    async fn entry(&self, frame: &str) -> Result<String> {
        if let Some(entry) = self.tab.frame(frame, |frame| frame.entry.clone()).flatten() {
            return Ok(entry);
        }
        let context = self.tabs.context(&self.tab, frame).await?;
        let expression = format!("globalThis[Symbol.for('aio')] ??= {}", *SCRIPT);
        let entry =
            self.send("Runtime.evaluate", json!({"expression": expression, "contextId": context})).await;
        let entry = entry.and_then(result_of).map(|entry| text_of(&entry["objectId"]).to_owned());
        self.tab.frame(frame, |frame| {
            frame.context.take_if(|_| entry.is_err());
            frame.entry = entry.clone().ok().filter(|_| frame.context == Some(context));
        });
        entry
    }

    /// The outer error means that the document has gone.
    async fn enter(
        &self,
        frame: &str,
        name: &str,
        order: Value,
        object: Option<&Value>,
    ) -> Result<Result<Value>> {
        let is_bare = order["format"] == "html";
        let arguments = [json!({"value": name}), json!({"value": order})];
        let arguments = arguments.into_iter().chain(object.map(|object| json!({"objectId": object})));
        let order = json!({
            "objectId": self.entry(frame).await?,
            "functionDeclaration": "function (...all) { return this(...all) }",
            "arguments": Vec::from_iter(arguments),
            "awaitPromise": true,
            "returnByValue": is_bare,
        });
        let answer = self.send_for_text("Runtime.callFunctionOn", &order).await.inspect_err(|_| {
            self.tab.frame(frame, |frame| (frame.context, frame.entry) = (None, None));
        })?;
        Ok(result_of(answer).and_then(|mut result| {
            if result["value"].is_object() {
                return Ok(result["value"].take());
            }
            let Some(text) = result["value"].as_str() else { return Ok(result) };
            let result = parsed_text(text).unwrap_or_default();
            match result["refusal"].as_str() {
                Some(why) => Err(Error::new(clipped(why, 600))),
                None => Ok(result),
            }
        }))
    }

    /// Calls one of `calls` in `script/main.js`.
    pub async fn script(&self, frame: &str, name: &str, order: Value) -> Result<Value> {
        self.enter(frame, name, order, None).await?
    }

    /// The same, in the next document if this one goes meanwhile.
    pub async fn script_anew(&self, frame: &str, name: &str, order: Value) -> Result<Value> {
        for _ in 0..10 {
            if let Ok(result) = self.enter(frame, name, order.clone(), None).await {
                return result;
            }
        }
        fail!("the page keeps loading anew, so it cannot be read")
    }

    /// The element that was found last, for the `DOM` domain.
    pub async fn held(&self, frame: &str) -> Result<Value> {
        Ok(self.script(frame, "held", Value::Null).await?["objectId"].take())
    }

    fn inner_frames(&self) -> Vec<String> {
        let state = self.tab.state();
        state.frames.keys().filter(|id| **id != self.tab.target).take(MAX_FRAMES).cloned().collect()
    }

    /// Tells the parent's script which of its elements holds `frame`, and returns the parent.
    async fn introduce(&self, frame: &str) -> Result<String> {
        let known = self.tab.frame(frame, |frame| Some((frame.parent.clone()?, frame.is_owned)));
        let Some((parent, is_owned)) = known.flatten() else { fail!("its frame is gone") };
        if !is_owned {
            let owner = self.send("DOM.getFrameOwner", json!({"frameId": frame}));
            let (owner, context) = tokio::try_join!(owner, self.tabs.context(&self.tab, &parent))?;
            let order = json!({"backendNodeId": owner["backendNodeId"], "executionContextId": context});
            let owner = self.send("DOM.resolveNode", order).await?;
            self.enter(&parent, "own", json!({"frame": frame}), Some(&owner["object"]["objectId"])).await??;
            self.tab.frame(frame, |frame| frame.is_owned = true);
        }
        Ok(parent)
    }

    pub async fn introduce_frames(&self) {
        let frames = self.inner_frames();
        if !frames.is_empty() && self.entry(&self.tab.target).await.is_ok() {
            join_all(frames.iter().map(|frame| self.introduce(frame))).await;
        }
    }

    /// Waits until `target` names one element, and that has taken `step`, one of `steps` in `script/main.js`.
    pub async fn locate(&self, target: &str, step: &str, options: Value) -> Result<Found> {
        let mut order = json!({"target": parse_target(target), "step": step, "options": options});
        let named = clipped(target, 200);
        let mut attempt = 0;
        loop {
            order["options"]["attempt"] = attempt.into();
            let found = self.look_for(&order).await;
            match found.map_err(|error| Error::new(format!("cannot use {named}: {error}")))? {
                Ok(found) => return Ok(found),
                Err(lack) => self.lacks(format!("cannot use {named}: {}", clipped(&lack, 800))),
            }
            tokio::time::sleep(Duration::from_millis(PAUSES_MS[attempt.min(PAUSES_MS.len() - 1)])).await;
            attempt += 1;
        }
    }

    /// The inner error says what it still lacks. Frames are searched only if the page itself has no match.
    async fn look_for(&self, order: &Value) -> Result<Result<Found, String>> {
        let unsteady = || Ok(Err("the page keeps changing".into()));
        let mut frame = self.tab.target.clone();
        let Ok(step) = self.enter(&frame, "locate", order.clone(), None).await else { return unsteady() };
        let mut step = step?;
        if step["count"] == 0 {
            let (frames, count) = (self.inner_frames(), json!({"target": order["target"]}));
            let answers =
                join_all(frames.iter().map(|frame| self.script(frame, "locate", count.clone()))).await;
            let mut holders = Vec::from_iter(frames.into_iter().zip(answers));
            holders.retain(|(_, answer)| answer.as_ref().is_ok_and(|answer| answer["count"] != 0));
            match holders.as_slice() {
                [] if order["target"]["ref"].is_u64() => fail!("{STALE}"),
                [] if order["target"]["css"]
                    .as_str()
                    .is_some_and(|css| css.starts_with(char::is_uppercase)) =>
                {
                    return Ok(Err(
                        "no element matches it as CSS; for an element's words, write text=WORDS".into()
                    ));
                }
                [] => return Ok(Err("no element matches it".into())),
                [(holder, _)] => frame = holder.clone(),
                several => fail!(
                    "it is ambiguous, with matches in {} frames; use a ref from browser_snapshot",
                    several.len()
                ),
            }
            let Ok(inner) = self.enter(&frame, "locate", order.clone(), None).await else {
                return unsteady();
            };
            step = inner?;
        }
        match step["count"].as_u64() {
            Some(1) => {}
            Some(count @ 2..) => {
                let matches = Vec::from_iter(step["matches"].as_array().into_iter().flatten().map(text_of));
                let matches = clipped(&matches.join(", "), 500);
                fail!(
                    "it is ambiguous, as {count} elements match, such as {matches}; narrow it, or use a ref from browser_snapshot"
                );
            }
            _ => return unsteady(),
        }
        let mut inner = frame.clone();
        for _ in 0..MAX_FRAMES {
            if inner == self.tab.target || step["point"].is_null() || step["lacks"].is_string() {
                break;
            }
            let Ok(parent) = self.introduce(&inner).await else { return unsteady() };
            let point = json!({"frame": inner, "x": step["point"]["x"], "y": step["point"]["y"]});
            let Ok(mut lifted) = self.script(&parent, "lift", point).await else { return unsteady() };
            step["point"] = lifted["point"].take();
            // A picture can be taken of what is covered.
            if order["step"] != "measure" || step["point"].is_null() {
                step["lacks"] = lifted["lacks"].take();
            }
            inner = parent;
        }
        Ok(step["lacks"].as_str().map(String::from).map_or(Ok(Found { frame, step }), Err))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_taken_as_a_model_writes_it() {
        for text in ["e12", "[ref=e12]", "ref=e12", "@e12", " button \"Go\" [ref=e12]"] {
            assert_eq!(parse_target(text), json!({"ref": 12}));
        }
        assert_eq!(parse_target("a[href=e12]"), json!({"css": "a[href=e12]"}));
        assert_eq!(parse_target("(//a[@id='x'])[2]"), json!({"xpath": "(//a[@id='x'])[2]"}));
        assert_eq!(parse_target("text=\"a=b\""), json!({"text": "a=b"}));
    }
}
