//! The one way in for every call: its arguments are checked, the policy judges it, the log takes it, and it runs.

use std::sync::Arc;
use std::time::Instant;

use aio_sys::Result;
use serde_json::{Value, json};

use super::audit::CallLog;
use super::{Call, Fields, Hub};
use crate::sandbox::Up;
use crate::tools::{self, Prepared};
use crate::{inside, lock};

pub enum Failure {
    /// No such tool, or not with these arguments.
    Invalid(String),
    /// The text is for the model.
    Refused(String),
}

impl Hub {
    pub async fn call(
        &'static self,
        call: &Arc<Call>,
        name: &str,
        mut arguments: Fields,
    ) -> Result<Fields, Failure> {
        // Until then, the secrets are unknown.
        let first = self.open().await.map_err(|error| {
            self.record_object("server", Some(&call.ids), &json!({"message": error.to_string()}));
            Failure::Refused(format!("The sandbox could not start, which only the user can mend: {error}"))
        })?;
        let (started, up) = (Instant::now(), self.sandbox.known().unwrap_or(first));
        tools::resolve_address(self, name, &mut arguments);
        let (Prepared { work, may_write, .. }, log) = self.admit(&up, call, name, arguments)?;

        if may_write {
            self.events.files.begin(&call.ids);
        }
        let outcome = self.with_notes(call, work.await);
        if may_write {
            self.events.files.end(self, name, &call.ids, outcome.as_ref().ok());
        }
        *lock(&self.last_call) = Instant::now();
        call.let_go_of_job();
        log.ended(name, started, &outcome);
        outcome.map_err(Failure::Refused)
    }

    /// Decides whether the call runs, and logs that.
    fn admit<'a>(
        &'static self,
        up: &Up,
        call: &'a Arc<Call>,
        name: &str,
        mut arguments: Fields,
    ) -> Result<(Prepared, CallLog<'a>), Failure> {
        // This comes first, since a definition brings secrets of its own.
        let admitted = self.catalog.offer(name, call.wish.get()).map(|offer| self.catalog.admit(self, offer));
        let definition = admitted.iter().flatten().next().map(|admitted| admitted.approved.facts());
        let log = CallLog::new(self, call, name, &arguments, definition);

        let found = self.tools().iter().find(|tool| tool.listing.name == name);
        if (found.is_some() || admitted.is_some()) && call.inside.is_some() && !inside::is_offered(name) {
            return Err(
                log.denied("socket", format!("Refused: a program in the sandbox cannot call {name}."))
            );
        }
        self.sandbox.check_start(call.inside).map_err(|error| Failure::Refused(error.to_string()))?;
        let checked = admitted
            .map(|admitted| admitted.and_then(|it| it.check(self, &up.description.workspace).map(|()| it)));
        let prepared = match (checked, found) {
            (Some(Ok(admitted)), _) => tools::catalog::prepare(self, call, admitted, &arguments),
            (Some(Err(error)), _) => {
                let why = format!("Refused: {error}. Only the user can change that, outside the sandbox.");
                return Err(log.denied("catalog", why));
            }
            (None, Some(tool)) => (tool.prepare)(self, call, &arguments).map(|work| Prepared {
                work,
                may_write: tool.may_write(),
                command_line: None,
            }),
            (None, None) if call.inside.is_some() => {
                Err(tools::unknown(self.tools().iter().map(|tool| &tool.listing), &log.tool))
            }
            (None, None) => Err(tools::unknown(self.listings(), &log.tool)),
        };
        let mut prepared = prepared.map_err(|why| log.invalid(why))?;

        arguments.extend(prepared.command_line.take().map(|line| ("command_line".into(), line.into())));
        let verdict = self.judge(up, name, arguments);
        if !verdict.allowed {
            return Err(log.denied(&verdict.rule, verdict.reason));
        }
        log.allowed(&verdict.rule).map(|()| (prepared, log))
    }

    fn with_notes(&self, call: &Call, outcome: Result<Fields>) -> Result<Fields, String> {
        let mut notes = if call.inside.is_some() { Vec::new() } else { self.sandbox.take_notes() };
        notes.extend(call.take_notes());
        let mut fields =
            outcome.map_err(|error| [notes.as_slice(), &[error.to_string()]].concat().join("\n"))?;
        if !notes.is_empty()
            && let Value::Array(all) = fields.entry("notes").or_insert(json!([]))
        {
            all.splice(..0, notes.into_iter().map(Value::from));
        }
        Ok(fields)
    }
}
