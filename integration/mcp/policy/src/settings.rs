//! The policy file: its keys, its errors, and how it adds to its base.

use std::collections::BTreeMap;
use std::path::Path;

use aio_sys::{Error, Result, fail};
use serde::{Deserialize, Serialize};

use crate::commands::git_switches;
use crate::locate;
use crate::rules::Rule;

pub const BUILT_IN: [(&str, &str); 2] =
    [("default", include_str!("../data/default.toml")), ("guarded", include_str!("../data/guarded.toml"))];

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Allow,
    Deny,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub base: Option<String>,
    pub default: Option<Action>,
    pub git: BTreeMap<String, bool>,
    pub commands: Commands,
    pub groups: BTreeMap<String, bool>,
    pub lists: BTreeMap<String, Vec<String>>,
    pub refused_flags: BTreeMap<String, Vec<String>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<Rule>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Commands {
    pub unlisted: Option<Action>,
    pub publish: Option<bool>,
    pub allow: Vec<String>,
    pub deny: Vec<String>,
    pub allow_flags: Vec<String>,
    pub variables: Vec<String>,
}

pub fn is_json(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
}

impl Settings {
    pub fn built_in(name: &str) -> Option<Self> {
        let (_, text) = BUILT_IN.iter().find(|(known, _)| *known == name)?;
        let own: Self = toml::from_str(text).ok()?;
        let base = own.base.as_deref().map_or(Some(Self::default()), Self::built_in)?;
        Some(Self { base: Some(name.into()), ..base.with(own) })
    }

    /// The effective settings of the file at `path`, which holds `text`.
    pub fn parse(text: &str, path: &Path) -> Result<Self> {
        let file = File { text: text.trim_start_matches('\u{feff}'), path };
        if file.text.trim().is_empty() {
            fail!("{} is empty; write base = \"default\" in it, or remove it", path.display());
        }
        let own = if is_json(path) { file.json()? } else { file.toml()? };
        let name = own.base.as_deref().unwrap_or("default");
        let Some(base) = Self::built_in(name) else {
            return Err(file.fault("base", &format!("there is no policy `{name}`; use default or guarded")));
        };
        let settings = base.with(own);
        settings.fault().map_or(Ok(settings), |(field, why)| Err(file.fault(&field, &why)))
    }

    fn with(mut self, own: Self) -> Self {
        self.default = own.default.or(self.default);
        self.git.extend(own.git);
        self.groups.extend(own.groups);
        self.rules.extend(own.rules);
        for (lists, more) in [(&mut self.lists, own.lists), (&mut self.refused_flags, own.refused_flags)] {
            more.into_iter().for_each(|(name, items)| lists.entry(name).or_default().extend(items));
        }
        let commands = &mut self.commands;
        commands.unlisted = own.commands.unlisted.or(commands.unlisted);
        commands.publish = own.commands.publish.or(commands.publish);
        commands.allow.extend(own.commands.allow);
        commands.deny.extend(own.commands.deny);
        commands.allow_flags.extend(own.commands.allow_flags);
        commands.variables.extend(own.commands.variables);
        self
    }

    /// The first field that names something that does not exist, and why.
    fn fault(&self) -> Option<(String, String)> {
        if let Some(key) = self.git.keys().find(|key| !git_switches().contains(&key.as_str())) {
            return Some((
                format!("git.{key}"),
                format!("no such switch; use {}", git_switches().join(", ")),
            ));
        }
        if let Some(key) = self.groups.keys().find(|key| !self.lists.contains_key(*key)) {
            let names: Vec<_> = self.lists.keys().map(String::as_str).collect();
            return Some((format!("groups.{key}"), format!("no such group; use {}", names.join(", "))));
        }
        for (key, patterns) in [("allow", &self.commands.allow), ("deny", &self.commands.deny)] {
            if patterns.iter().any(|pattern| pattern.trim().is_empty()) {
                return Some((format!("commands.{key}"), "a command is empty; name a program".into()));
            }
        }
        let mut rules = self.rules.iter().enumerate();
        rules.find_map(|(at, rule)| rule.fault().map(|(field, why)| (format!("rules[{at}].{field}"), why)))
    }
}

struct File<'a> {
    text: &'a str,
    path: &'a Path,
}

impl File<'_> {
    fn toml(&self) -> Result<Settings> {
        let error = |field: &str, error: &toml::de::Error| {
            let before = self.text.bytes().take(error.span().map_or(0, |span| span.start));
            self.error(1 + before.filter(|&byte| byte == b'\n').count(), field, error.message())
        };
        let document = toml::Deserializer::parse(self.text).map_err(|cause| error(".", &cause))?;
        serde_path_to_error::deserialize(document)
            .map_err(|cause| error(&cause.path().to_string(), cause.inner()))
    }

    fn json(&self) -> Result<Settings> {
        let error = |field: &str, error: &serde_json::Error| {
            let message = error.to_string();
            self.error(error.line(), field, message.rsplit_once(" at line ").map_or(&message, |(why, _)| why))
        };
        let mut document = serde_json::Deserializer::from_str(self.text);
        let settings = serde_path_to_error::deserialize(&mut document)
            .map_err(|cause| error(&cause.path().to_string(), cause.inner()))?;
        document.end().map_err(|cause| error(".", &cause))?;
        Ok(settings)
    }

    fn fault(&self, field: &str, why: &str) -> Error {
        self.error(locate::line(self.text, is_json(self.path), field), field, why)
    }

    fn error(&self, line: usize, field: &str, why: &str) -> Error {
        let field = if field == "." { String::new() } else { format!(" {field}:") };
        Error::new(format!("{}, line {line}:{field} {why}", self.path.display()))
    }
}
