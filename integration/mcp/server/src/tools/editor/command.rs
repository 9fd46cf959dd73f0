//! The tool that runs a command of VS Code, under the policy on the shell and on files.

use std::sync::Arc;
use std::time::Duration;

use aio_sys::{Error, Result};
use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::editor::commands::{self, Reach, Writes};
use crate::editor::{Access, Cursor, Session};
use crate::hub::{Call, Fields, Hub};
use crate::lock;
use crate::tools::{Effect, OwnTool, PAGE_BYTES};

const DEFAULT_SECONDS: f64 = 15.0;
const MAX_SECONDS: f64 = 600.0;
const MAX_NAME_BYTES: usize = 200;
const MAX_ARGS_BYTES: usize = 1 << 20;
const MAX_FILES: usize = 100;
const MAX_STEPS: usize = 100;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Run {
    /// Its id, such as editor.action.formatDocument or undo.
    command: String,
    /// "file:///PATH" becomes a Uri, and {"line", "character"}, counted from 0, a Position.
    #[serde(default)]
    #[schemars(extend("items" = {}))]
    args: Vec<Value>,
    /// In seconds. Default: 15.
    timeout: Option<f64>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Ran {
    /// What the command has returned.
    #[serde(default)]
    result: Value,
    /// The result is only the start of its JSON, as text.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    truncated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    active: Option<Cursor>,
}

impl OwnTool for Run {
    const NAME: &str = "vscode_run_command";
    const TITLE: &str = "Run a command of VS Code";
    const DESCRIPTION: &str = "Run a VS Code command by its id, such as formatting, organizing imports or undo. Most \
        act on the active file. To run programs, use shell_execute.";
    const EFFECT: Effect = Effect::Anything;
    type Output = Ran;

    fn check(&self) -> Result<(), String> {
        if self.command.is_empty() || self.command.len() > MAX_NAME_BYTES {
            Err(format!("command must have 1 to {MAX_NAME_BYTES} bytes"))
        } else if self.timeout.is_some_and(|seconds| seconds <= 0.0 || seconds > MAX_SECONDS) {
            Err(format!("timeout must be above 0 and at most {MAX_SECONDS}"))
        } else if json!(self.args).to_string().len() > MAX_ARGS_BYTES {
            Err("args are over 1M".into())
        } else if commands::files_in(&self.args).len() > MAX_FILES {
            Err(format!("args name more than {MAX_FILES} files"))
        } else if commands::steps(&self.command, &self.args).len() > MAX_STEPS + 1 {
            Err(format!("args list more than {MAX_STEPS} commands"))
        } else {
            Ok(())
        }
    }

    async fn run(self, hub: &'static Hub, call: &Arc<Call>) -> Result<Ran> {
        for (command, args) in commands::steps(&self.command, &self.args) {
            permit_programs(hub, call, command, args)?;
        }
        let mut session = Session::begin(hub, call).await?;
        let saves = self.permit_files(&session).await?;
        // The time-out is the command's alone, so none starts after its call has given up.
        session.ask::<IgnoredAny>("prepare", json!({"command": self.command, "saves": saves})).await?;
        session.claim_saves(None);
        let seconds = self.timeout.unwrap_or(DEFAULT_SECONDS);
        let params = json!({"command": self.command, "args": self.args, "bytes": PAGE_BYTES});
        let ran = session.command::<Ran>(Duration::from_secs_f64(seconds), params).await;
        session.note_denials().await;
        let Some(ran) = ran? else {
            let late = Error::new(format!("{} did not end within {seconds} s", self.command));
            return Err(late.with_remedy(if session.has_person() {
                "it goes on, and may be waiting for the person at the editor to answer"
            } else {
                "if it was asking a person, the next call cancels the question, so give the answer in args; if it is slow, raise timeout"
            }));
        };
        lock(&hub.editor_work).last_named = ran.active.as_ref().map(|active| active.path.clone());
        Ok(ran)
    }
}

impl Run {
    /// Returns the files that it will save.
    async fn permit_files(&self, session: &Session<'_>) -> Result<Vec<String>> {
        let steps = commands::steps(&self.command, &self.args);
        let writes = match steps.iter().map(|(command, _)| commands::writes(command)).max() {
            // An earlier step may make any file the active one.
            Some(Writes::SavesActive) if steps.len() > 1 => Writes::SavesAll,
            most => most.unwrap_or(Writes::Nothing),
        };
        let mut touched = Vec::new();
        for path in commands::files_in(&self.args) {
            touched.push(session.file(Some(path), Access::Read).await?);
        }
        if let Some(active) = session.active_file()
            && session.has_person()
            && touched.is_empty()
            && matches!(writes, Writes::Active | Writes::SavesActive)
            && commands::reach(&self.command, &self.args) == Reach::Editor
        {
            session.check_is_meant(&active)?;
        }
        let unsaved = Vec::from_iter(lock(&session.hub.editor_work).unsaved().cloned());
        match writes {
            Writes::Nothing => touched.clear(),
            Writes::Active | Writes::SavesActive => touched.extend(session.active_file()),
            Writes::SavesAll => touched.extend(unsaved.iter().cloned()),
        }
        for path in &touched {
            session.file(Some(path), Access::Write(None)).await?;
            // Its text could be copied into another file.
            if writes == Writes::Active {
                session.file(Some(path), Access::Read).await?;
            }
        }
        touched.retain(|path| writes != Writes::Active && unsaved.contains(path));
        Ok(touched)
    }
}

fn permit_programs(hub: &Hub, call: &Call, command: &str, args: &[Value]) -> Result<()> {
    let policy = hub.policy();
    let why = match commands::reach(command, args) {
        Reach::Shell(text) => {
            let arguments = Fields::from_iter([("command".into(), text.into())]);
            hub.permit(&call.ids, "shell_execute", arguments.clone().into())?;
            // That passes over `default = "deny"`, but leave to use the editor is none to use a shell.
            if hub.sandbox.known().is_some_and(|up| hub.judge(&up, "shell_execute", arguments).allowed) {
                return Ok(());
            }
            "amounts to a call of shell_execute that no rule allows"
        }
        Reach::Unjudged if policy.restricts_commands() || !policy.allows_publishing() => {
            "would run text that the policy cannot judge. Use shell_execute, or send whole lines of plain text"
        }
        Reach::Unseen if policy.restricts_commands() => {
            "can run programs that the policy cannot see. Use shell_execute to run a program"
        }
        Reach::Unknown if policy.is_guarded() => {
            "is not known to run no programs. Use shell_execute to run a program"
        }
        _ => return Ok(()),
    };
    let reason = format!("Refused by the policy (commands): {command:.200} {why}.");
    let record = json!({"tool": Run::NAME, "verdict": "denied", "rule": "commands", "reason": reason, "arguments": {"command": format!("{command:.200}")}});
    hub.record_object("call", Some(&call.ids), &record);
    Err(Error::new(reason))
}
