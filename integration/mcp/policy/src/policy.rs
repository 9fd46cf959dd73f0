//! A loaded policy, and its verdict on a call.

use std::path::{Path, PathBuf};

use aio_sys::Result;
use serde_json::{Map, Value, json};

use crate::settings::{Action, Settings};
use crate::{address, commands, glob, source};

#[derive(Clone, Debug)]
pub struct Policy {
    pub(crate) settings: Settings,
    file: Option<PathBuf>,
    /// What `aio-mcp config` needs to reach the file.
    config_flag: String,
}

pub struct Call<'a> {
    pub tool: &'a str,
    pub arguments: &'a Map<String, Value>,
    pub cwd: &'a Path,
    pub home: &'a Path,
    pub project: Option<&'a Path>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub allowed: bool,
    /// The key that decided, such as `git.remote_write` or `rules[0]`.
    pub rule: String,
    /// For the model. Empty when the call is allowed.
    pub reason: String,
}

pub(crate) struct Refusal {
    pub rule: String,
    pub what: String,
    /// The words after `aio-mcp config` that lift it.
    pub change: Option<String>,
}

/// As one word for a shell.
pub(crate) fn quoted(text: &str) -> String {
    let plain = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-./".contains(c));
    if plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

impl Policy {
    pub fn load(path: &Path) -> Result<Self> {
        let settings = Settings::parse(&source::read(path)?, path)?;
        let flag = format!(" --policy {}", quoted(&path.to_string_lossy()));
        let config_flag = if source::is_own_file(path) { String::new() } else { flag };
        Ok(Self { settings, file: Some(path.into()), config_flag })
    }

    pub fn built_in(name: &str) -> Option<Self> {
        Settings::built_in(name).map(|settings| Self { settings, file: None, config_flag: String::new() })
    }

    pub fn judge(&self, call: &Call) -> Verdict {
        self.verdict(call, false)
    }

    /// For work that only amounts to `call`, as following a link does to `browser_navigate`. `default = "deny"`
    /// binds it only if allow rules confine the tool by an argument that the work has.
    pub fn judge_work(&self, call: &Call) -> Verdict {
        self.verdict(call, true)
    }

    fn verdict(&self, call: &Call, is_work: bool) -> Verdict {
        let url =
            call.arguments.get("url").and_then(Value::as_str).filter(|_| call.tool.starts_with("browser_"));
        let completed = url.map(|url| {
            let mut arguments = call.arguments.clone();
            arguments.insert("url".into(), address::complete_url(url).into());
            arguments
        });
        match self.decide(&Call { arguments: completed.as_ref().unwrap_or(call.arguments), ..*call }, is_work)
        {
            Ok(rule) => Verdict { allowed: true, rule, reason: String::new() },
            Err(refusal) => Verdict { allowed: false, reason: self.explain(&refusal), rule: refusal.rule },
        }
    }

    /// Whether the rules keep `browser_navigate` from some addresses.
    pub fn has_url_rules(&self) -> bool {
        self.settings.rules.iter().any(|rule| {
            (rule.action == Action::Deny || self.settings.default == Some(Action::Deny))
                && rule.when.contains_key("url")
                && glob::matches(&rule.tool, "browser_navigate")
        })
    }

    /// Whether its rules, or its default, may deny a call of `tool`.
    pub fn restricts(&self, tool: &str) -> bool {
        self.settings.default == Some(Action::Deny)
            || self
                .settings
                .rules
                .iter()
                .any(|rule| rule.action == Action::Deny && glob::matches(&rule.tool, tool))
    }

    pub fn describe(&self) -> Value {
        let Settings { base, default, git, browser, commands, groups, rules, .. } = &self.settings;
        let mut summary = json!({
            "base": base, "default": default, "git": git, "browser": browser, "publish": commands.publish,
            "unlisted_commands": commands.unlisted, "denied_commands": commands.deny, "tool_rules": rules.len(),
        });
        if self.is_guarded() {
            summary["groups"] = groups.iter().filter(|(_, on)| **on).map(|(name, _)| name.as_str()).collect();
            summary["extra_commands"] = json!(commands.allow);
        }
        summary
    }

    /// Whether it refuses more commands than those that publish, as the default one does not.
    pub fn restricts_commands(&self) -> bool {
        self.restricts("shell_execute")
            || self.is_guarded()
            || !self.settings.commands.deny.is_empty()
            || !["local_read", "local_write", "remote_read"].into_iter().all(|switch| self.allows_git(switch))
    }

    /// Both to a registry and with git.
    pub fn allows_publishing(&self) -> bool {
        self.publishes() && self.allows_git("remote_write")
    }

    pub(crate) fn allows_git(&self, switch: &str) -> bool {
        self.settings.git.get(switch) == Some(&true)
    }

    /// Whether only listed commands run.
    pub fn is_guarded(&self) -> bool {
        self.settings.commands.unlisted == Some(Action::Deny)
    }

    pub(crate) fn publishes(&self) -> bool {
        self.settings.commands.publish == Some(true)
    }

    /// Whether allow rules confine the tool, and this work is outside them all.
    fn is_out_of_bounds(&self, work: &Call) -> bool {
        // Each new tab starts there.
        if work.arguments.get("url").is_some_and(|url| url == "about:blank") {
            return false;
        }
        let allowing = self.settings.rules.iter().filter(|rule| rule.action == Action::Allow);
        let mut fits = allowing.filter_map(|rule| rule.fits(work)).peekable();
        fits.peek().is_some() && fits.all(|fits| !fits)
    }

    fn decide(&self, call: &Call, is_work: bool) -> Result<String, Refusal> {
        let tool: String = call.tool.chars().take(80).collect();
        let first = |action| {
            self.settings
                .rules
                .iter()
                .enumerate()
                .find(|(_, rule)| rule.action == action && rule.matches(call))
        };
        if let Some((at, rule)) = first(Action::Deny) {
            let why = rule.reason.as_ref().map(|why| format!(" ({why})")).unwrap_or_default();
            let when =
                if rule.when.is_empty() { String::new() } else { format!(" with {}", json!(rule.when)) };
            let what = format!("a rule denies {tool}{when}{why}");
            return Err(Refusal {
                rule: format!("rules[{at}]"),
                what,
                change: Some(format!("remove rules {at}")),
            });
        }
        let text = |name| call.arguments.get(name).and_then(Value::as_str).unwrap_or_default();
        // Before `default`, whose remedy would not lift it.
        if tool.starts_with("browser_")
            && self.settings.browser.file_urls != Some(true)
            && address::is_file_url(text("url"))
        {
            return Err(Refusal {
                rule: "browser.file_urls".into(),
                what: "the browser opens no file: addresses".into(),
                change: Some("set browser.file_urls true".into()),
            });
        }
        let rule = match first(Action::Allow) {
            Some((at, _)) => format!("rules[{at}]"),
            None if self.settings.default == Some(Action::Deny)
                && (!is_work || self.is_out_of_bounds(call)) =>
            {
                let what = format!("no rule allows this call of {tool}");
                return Err(Refusal {
                    rule: "default".into(),
                    what,
                    change: Some(format!("allow {}", quoted(&tool))),
                });
            }
            None => "default".into(),
        };
        match call.tool {
            "shell_execute" => commands::judge(self, text("command"))?,
            "shell_input" if commands::reads_commands(self, text("job_command")) => {
                commands::judge(self, text("text"))?
            }
            // The server adds the definition's entrypoint to the command.
            tool if tool.starts_with("run_sandbox_") => commands::judge(self, text("command_line"))?,
            _ => {}
        }
        Ok(rule)
    }

    fn explain(&self, refusal: &Refusal) -> String {
        let refused = format!("Refused by the policy ({}): {}.", refusal.rule, refusal.what);
        let Some(change) = &refusal.change else { return refused };
        let command = format!("`aio-mcp config{} {change}`", self.config_flag);
        let steps = match self.settings.base.as_deref() {
            Some(base) if self.file.is_none() && base != "default" => {
                format!("`aio-mcp config set base {base}` and {command}, and then serve without --policy")
            }
            _ => command,
        };
        format!(
            "{refused} Do not work around it. Only the user can allow it, outside the sandbox, with {steps}."
        )
    }
}
