//! Acts on elements with the events of a real mouse and keyboard.

use aio_sys::{Error, Result, fail};
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use super::keys;
use super::tab::{End, Motion};
use super::turn::{Outcome, Turn};

pub struct Click {
    pub button: &'static str,
    pub count: u8,
    pub modifiers: u8,
}

pub enum Action<'a> {
    Click(&'a str, Click),
    Hover(&'a str),
    Fill(&'a str, &'a str),
    Select(&'a str, &'a [String]),
    /// With no target, the events go to whatever has the focus.
    Keys(Option<&'a str>, Vec<Value>),
    Upload(&'a str, &'a [String]),
}

const PLAIN: Click = Click { button: "left", count: 1, modifiers: 0 };

/// Lets file choosers open again.
struct Choosing<'a>(&'a Turn<'a>);

impl Drop for Choosing<'_> {
    fn drop(&mut self) {
        self.0.tell("Page.setInterceptFileChooserDialog", json!({"enabled": false}));
    }
}

impl Turn<'_> {
    /// Also returns what a field holds afterwards.
    pub async fn perform(&self, action: Action<'_>) -> Result<(Outcome, Option<String>)> {
        let (wants_value, mut is_done) = (matches!(action, Action::Fill(..) | Action::Select(..)), false);
        let may_activate = match &action {
            Action::Keys(_, events) => {
                events.iter().any(|event| event["key"] == "Enter" || event["key"] == " ")
            }
            _ => !wants_value,
        };
        let work = async {
            let frame = self.carry_out(action, &mut is_done).await?;
            self.aftermath(&frame, json!({"wantsValue": wants_value, "mayActivate": may_activate})).await
        };
        let value = match self.act(work).await {
            // As a button that closes its window does.
            Err(_) if is_done && self.tab.state().end == Some(End::Closed) && !self.was_rescued() => None,
            done => done?.flatten(),
        };
        Ok((self.finish().await?, value))
    }

    pub async fn answer_dialog(&self, accept: bool, text: Option<&str>) -> Result<Outcome> {
        let Some((holder, dialog)) = self.open_dialog() else { fail!("no dialog is open") };
        self.answer(&holder, accept, text.unwrap_or(&dialog.default_text));
        self.guard(self.aftermath(&self.tab.target, json!({"mayActivate": true})), true).await?;
        self.finish().await
    }

    /// The page's answer comes after the events of all that it has done meanwhile.
    async fn aftermath(&self, frame: &str, order: Value) -> Result<Option<String>> {
        let is_leaving =
            || self.tab.frame(&self.tab.target, |main| main.motion == Motion::Started).filter(|is| *is);
        let after = tokio::select! {
            biased;
            _ = self.tabs.until(is_leaving) => Value::Null,
            after = self.script(frame, "after", order) => after.unwrap_or_default(),
        };
        self.take_title(frame, &after);
        if let Some(fields) = after["invalid"].as_str().filter(|fields| !fields.is_empty()) {
            self.call.note(format!("The form is not valid. {fields:.800}"));
        }
        self.settle(frame, after["startsDownload"] == true).await?;
        Ok(after["value"].as_str().map(Into::into))
    }

    /// Returns the frame that it has acted in.
    async fn carry_out(&self, action: Action<'_>, is_done: &mut bool) -> Result<String> {
        let (target, step, options) = match &action {
            Action::Click(target, _) => (*target, "aim", json!({})),
            Action::Hover(target) => (*target, "aim", json!({"mayBeDisabled": true})),
            Action::Fill(target, value) => (*target, "fill", json!({"value": value})),
            Action::Select(target, values) => (*target, "choose", json!({"values": values})),
            Action::Keys(Some(target), _) => (*target, "focus", json!({})),
            Action::Keys(None, events) => {
                *is_done = true;
                return self.press(events).await.map(|()| self.tab.target.clone());
            }
            Action::Upload(target, files) => (*target, "upload", json!({"files": files.len()})),
        };
        let found = self.locate(target, step, options).await?;
        let point = &found.step["point"];
        *is_done = true;
        self.lacks("the page did not take the input");
        match action {
            Action::Click(_, click) => self.click(point, &click).await?,
            Action::Hover(_) => self.click(point, &Click { count: 0, ..PLAIN }).await?,
            Action::Fill(..) if point.is_object() => self.click(point, &PLAIN).await?,
            Action::Fill(_, "") if found.step["types"] == true => {
                self.press(&keys::chord("Delete").map_err(Error::new)?).await?;
            }
            Action::Fill(_, value) if found.step["types"] == true => {
                self.send("Input.insertText", json!({"text": value})).await?;
            }
            Action::Fill(..) | Action::Select(..) => {}
            Action::Keys(_, events) => self.press(&events).await?,
            Action::Upload(_, files) if point.is_object() => self.choose_files(point, files).await?,
            Action::Upload(_, files) => {
                let order = json!({"files": files, "objectId": self.held(&found.frame).await?});
                self.send("DOM.setFileInputFiles", order).await?;
            }
        }
        Ok(found.frame)
    }

    async fn click(&self, point: &Value, click: &Click) -> Result<()> {
        let event = |kind, button, count: u8| {
            let event = json!({
                "type": kind, "x": point["x"], "y": point["y"], "button": button, "clickCount": count,
                "modifiers": click.modifiers,
            });
            self.send("Input.dispatchMouseEvent", event)
        };
        let mut events = vec![event("mouseMoved", "none", 0)];
        for count in 1..=click.count {
            events.extend(["mousePressed", "mouseReleased"].map(|kind| event(kind, click.button, count)));
        }
        try_join_all(events).await.map(drop)
    }

    async fn press(&self, events: &[Value]) -> Result<()> {
        // Each key waits for the one before, since a page may move the focus in between.
        for stroke in events.chunk_by(|_, next| next["type"] == "keyUp") {
            let sent =
                Vec::from_iter(stroke.iter().map(|event| self.send("Input.dispatchKeyEvent", event.clone())));
            try_join_all(sent).await?;
        }
        Ok(())
    }

    async fn choose_files(&self, point: &Value, files: &[String]) -> Result<()> {
        self.tab.state().chooser = None;
        let _choosing = Choosing(self);
        self.send("Page.setInterceptFileChooserDialog", json!({"enabled": true})).await?;
        self.click(point, &PLAIN).await?;
        self.lacks("the target is no file input, and a click on it opened no file chooser");
        let (input, takes_several) = self.tabs.until(|| self.tab.state().chooser.take()).await;
        if files.len() > 1 && !takes_several {
            fail!("the page takes one file only");
        }
        self.send("DOM.setFileInputFiles", json!({"files": files, "backendNodeId": input})).await.map(drop)
    }
}
