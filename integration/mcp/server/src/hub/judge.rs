//! Puts calls before the policy, and the work that amounts to one.

use std::path::Path;
use std::sync::Arc;

use aio_rules::{Policy, Verdict};
use aio_sys::{Error, Result};
use serde_json::{Value, json};

use super::{Fields, Hub};
use crate::ids::Ids;
use crate::sandbox::Up;
use crate::say;

impl Hub {
    /// As its file has it now.
    pub fn policy(&self) -> Arc<Policy> {
        self.refresh_policy(false)
    }

    /// With `insist`, the file is read even if it seems the same.
    pub fn refresh_policy(&self, insist: bool) -> Arc<Policy> {
        let (policy, news) = self.policy.refresh(insist);
        if let Some(message) = news {
            say(&message);
            self.record_object("policy", None, &json!({"message": message}));
        }
        policy
    }

    pub fn judge(&self, up: &Up, tool: &str, mut arguments: Fields) -> Verdict {
        let job = arguments.get("job").and_then(Value::as_u64).filter(|_| tool == "shell_input");
        if let Some(job) = job.and_then(|id| self.shell.job(id).ok()) {
            arguments.insert("job_command".into(), job.command.clone().into());
        }
        self.policy().judge(&question(up, &self.shell.cwd(up), tool, &arguments))
    }

    /// For work that amounts to a call of another tool, as saving in the editor does to `file_write`. Whatever
    /// denies that call denies this work too, as far as [`Policy::judge_work`] says. A refusal is logged.
    pub fn permit(&self, ids: &Ids, tool: &str, arguments: Value) -> Result<()> {
        let (up, fields) = (self.sandbox.started()?, crate::tools::fields_of(arguments)?);
        let Verdict { allowed, rule, reason } =
            self.policy().judge_work(&question(&up, &self.shell.cwd(&up), tool, &fields));
        if allowed {
            return Ok(());
        }
        let record =
            json!({"tool": tool, "verdict": "denied", "rule": rule, "reason": reason, "arguments": fields});
        self.record_object("call", Some(ids), &record);
        Err(Error::new(reason))
    }

    /// Whoever may not call `sandbox_context` may not subscribe to what it shows.
    pub fn judge_events(&self) -> Verdict {
        let (tool, arguments, root) = ("sandbox_context", &Fields::new(), Path::new("/"));
        self.policy().judge(&aio_rules::Call { tool, arguments, cwd: root, home: root, project: None })
    }
}

fn question<'a>(up: &'a Up, cwd: &'a Path, tool: &'a str, arguments: &'a Fields) -> aio_rules::Call<'a> {
    let project = up.description.project.last().map(Path::new);
    aio_rules::Call { tool, arguments, cwd, home: &up.description.home, project }
}
