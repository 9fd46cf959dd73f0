//! Rules by tool, with conditions on arguments.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use aio_profiles::WORKSPACE_PATH;
use aio_sys::paths::normalize;
use regex_lite::Regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::settings::Action;
use crate::{Call, glob, tools};

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub action: Action,
    pub tool: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub when: BTreeMap<String, Condition>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    Equals(Value),
    Glob(String),
    Regex(Pattern),
    Above(f64),
    Below(f64),
    Not(Box<Condition>),
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern(Regex);

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Regex::new(&text).map(Self).map_err(|error| format!("bad regex: {error}"))
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.0.as_str().into()
    }
}

impl Rule {
    /// The field that is wrong, and why.
    pub fn fault(&self) -> Option<(String, String)> {
        let tool = &self.tool;
        let known: Vec<_> = tools::arguments(tool).collect();
        if tools::is_open(tool) || known.is_empty() && tool.contains(['*', '?']) {
            return None;
        }
        if known.is_empty() {
            let names: Vec<_> = tools::TOOLS.iter().map(|(name, _)| *name).collect();
            return Some((
                "tool".into(),
                format!("there is no tool `{tool}`; use one of {}", names.join(", ")),
            ));
        }
        // A leading star also covers the open families, whose arguments can be any.
        let known = known.concat();
        let name = self.when.keys().find(|name| !tool.starts_with('*') && !known.contains(&name.as_str()))?;
        Some((
            format!("when.{name}"),
            format!("`{tool}` has no argument `{name}`, only: {}", known.join(", ")),
        ))
    }

    pub fn matches(&self, call: &Call) -> bool {
        glob::matches(&self.tool, call.tool)
            && self.when.iter().all(|(name, test)| self.holds(test, name, call))
    }

    /// Whether the conditions on the arguments that `work` has hold. Nothing, if there are none for its tool.
    pub fn fits(&self, work: &Call) -> Option<bool> {
        let mut tests = self.when.iter().filter(|(name, _)| work.arguments.contains_key(*name)).peekable();
        (glob::matches(&self.tool, work.tool) && tests.peek().is_some())
            .then(|| tests.all(|(name, test)| self.holds(test, name, work)))
    }

    fn holds(&self, condition: &Condition, name: &str, call: &Call) -> bool {
        let value = call.arguments.get(name).unwrap_or(&Value::Null);
        if matches!(name, "path" | "cwd") {
            let takes_it = || tools::arguments(call.tool).any(|arguments| arguments.contains(&name));
            let given = value.as_str().or_else(|| takes_it().then_some("."));
            return given.is_some_and(|path| condition.holds_for_path(&resolve(path, call.cwd, call), call));
        }
        match (value, self.action) {
            (Value::Array(items), Action::Deny) => items.iter().any(|item| condition.holds(item)),
            (Value::Array(items), Action::Allow) => items.iter().all(|item| condition.holds(item)),
            _ => condition.holds(value),
        }
    }
}

impl Condition {
    fn holds(&self, value: &Value) -> bool {
        match self {
            Self::Equals(Value::Bool(false)) if value.is_null() => true,
            Self::Equals(Value::Number(wanted)) => wanted.as_f64() == value.as_f64(),
            Self::Equals(wanted) => wanted == value,
            Self::Glob(pattern) => value.as_str().is_some_and(|text| glob::matches(pattern, text)),
            Self::Regex(pattern) => value.as_str().is_some_and(|text| pattern.0.is_match(text)),
            Self::Above(bound) => value.as_f64().is_some_and(|number| number > *bound),
            Self::Below(bound) => value.as_f64().is_some_and(|number| number < *bound),
            Self::Not(condition) => !condition.holds(value),
        }
    }

    fn holds_for_path(&self, path: &Path, call: &Call) -> bool {
        let project = call.project.unwrap_or(Path::new(WORKSPACE_PATH));
        match self {
            Self::Equals(Value::String(wanted)) => resolve(wanted, project, call) == path,
            Self::Glob(name)
                if name.starts_with("**/") || !name.contains('/') && name != "~" && name != "." =>
            {
                let below = path.strip_prefix(project).unwrap_or(path);
                glob::covers(&format!("**/{name}"), &below.to_string_lossy())
            }
            Self::Glob(pattern) => {
                glob::covers(&resolve(pattern, project, call).to_string_lossy(), &path.to_string_lossy())
            }
            Self::Not(condition) => !condition.holds_for_path(path, call),
            _ => self.holds(&path.to_string_lossy().into()),
        }
    }
}

fn resolve(path: &str, from: &Path, call: &Call) -> PathBuf {
    let path = match Path::new(path).strip_prefix("~") {
        Ok(rest) => call.home.join(rest),
        Err(_) => from.join(path),
    };
    // The link is followed before any `..` after it, as the kernel does.
    let mut resolved = PathBuf::new();
    for component in path.components() {
        if component.as_os_str() == ".." {
            resolved.pop();
        } else {
            resolved.push(component);
        }
        if let Some(project) = call.project.filter(|_| resolved.as_os_str() == WORKSPACE_PATH) {
            resolved = normalize(project);
        }
    }
    resolved
}
