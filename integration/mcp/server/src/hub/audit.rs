//! What a server writes to the audit log, always without the sandbox's secrets.

use std::sync::PoisonError;
use std::time::Instant;

use aio_sys::Result;
use serde::Serialize;
use serde_json::Value;

use super::{Call, Failure, Fields, Hub};
use crate::ids::Ids;
use crate::say;
use crate::tools::for_the_log;

#[derive(Serialize)]
struct Record<'a, T> {
    event: &'a str,
    sandbox: &'a str,
    #[serde(flatten)]
    ids: Option<&'a Ids>,
    #[serde(flatten)]
    fields: T,
}

/// Writes one call's two records: its verdict, and if it was allowed its end.
pub struct CallLog<'a> {
    hub: &'a Hub,
    call: &'a Call,
    /// As the log has it, since a name that is no tool's can be any text.
    pub tool: String,
    definition: Option<Value>,
    arguments: Value,
}

#[derive(Serialize)]
struct Judged<'a> {
    tool: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    via: Option<&'a str>,
    verdict: &'a str,
    rule: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    definition: Option<&'a Value>,
    arguments: &'a Value,
}

#[derive(Serialize)]
struct Ended<'a> {
    tool: &'a str,
    duration_ms: f64,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    cancelled: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<Value>,
}

/// For a record's `duration_ms`.
pub fn milliseconds_since(start: Instant) -> f64 {
    start.elapsed().as_micros() as f64 / 1000.0
}

impl Hub {
    /// For what must not happen unless the log has taken it.
    pub fn record(&self, event: &str, ids: Option<&Ids>, fields: &Fields) -> Result<()> {
        self.record_masked(event, ids, self.mask(|mask| mask.object(fields)))
    }

    /// For what has happened already, so a failure is only told.
    pub fn record_object(&self, event: &str, ids: Option<&Ids>, fields: &Value) {
        let written = self.record_masked(event, ids, self.mask(|mask| mask.value(fields)));
        written.unwrap_or_else(say);
    }

    fn record_masked(&self, event: &str, ids: Option<&Ids>, fields: impl Serialize) -> Result<()> {
        self.log.write(&Record { event, sandbox: self.sandbox.name(), ids, fields })
    }

    fn mask<T>(&self, apply: impl FnOnce(&aio_audit::Mask) -> T) -> T {
        apply(&self.sandbox.mask.read().unwrap_or_else(PoisonError::into_inner))
    }
}

impl<'a> CallLog<'a> {
    pub fn new(
        hub: &'a Hub,
        call: &'a Call,
        name: &str,
        arguments: &Fields,
        definition: Option<Value>,
    ) -> Self {
        let (tool, arguments) =
            hub.mask(|mask| (mask.text(name), mask.object(&for_the_log(name, arguments))));
        Self { hub, call, tool, definition, arguments }
    }

    pub fn allowed(&self, rule: &str) -> Result<(), Failure> {
        self.verdict("allowed", Some(rule), None)
    }

    pub fn denied(&self, rule: &str, why: String) -> Failure {
        self.verdict("denied", Some(rule), Some(&why)).err().unwrap_or(Failure::Refused(why))
    }

    pub fn invalid(&self, why: String) -> Failure {
        self.verdict("invalid", None, Some(&why)).err().unwrap_or(Failure::Invalid(why))
    }

    fn verdict(&self, verdict: &str, rule: Option<&str>, reason: Option<&str>) -> Result<(), Failure> {
        let judged = Judged {
            tool: &self.tool,
            via: self.call.inside.map(|_| "socket"),
            verdict,
            rule,
            reason: reason.map(|reason| self.hub.mask(|mask| mask.text(reason))),
            definition: self.definition.as_ref(),
            arguments: &self.arguments,
        };
        let written = self.hub.record_masked("call", Some(&self.call.ids), judged);
        written.map_err(|error| Failure::Refused(error.to_string()))
    }

    pub fn ended(&self, name: &str, started: Instant, outcome: &Result<Fields, String>) {
        let ended = self.hub.mask(|mask| Ended {
            tool: &self.tool,
            duration_ms: milliseconds_since(started),
            cancelled: self.call.is_cancelled(),
            error: outcome.as_ref().err().map(|why| mask.text(why)),
            result: outcome.as_ref().ok().map(|fields| mask.object(&for_the_log(name, fields))),
        });
        self.hub.record_masked("result", Some(&self.call.ids), ended).unwrap_or_else(say);
    }
}
