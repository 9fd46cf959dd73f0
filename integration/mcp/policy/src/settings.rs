//! The policy file: its keys, its errors, and how it adds to its base.

use std::collections::BTreeMap;
use std::path::Path;

use aio_sys::{Error, Result, fail};
use serde::{Deserialize, Deserializer, Serialize, de};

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
    #[serde(deserialize_with = "not_null")]
    pub base: Option<String>,
    #[serde(deserialize_with = "not_null")]
    pub default: Option<Action>,
    pub git: BTreeMap<String, bool>,
    pub browser: Browser,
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
    #[serde(deserialize_with = "not_null")]
    pub unlisted: Option<Action>,
    #[serde(deserialize_with = "not_null")]
    pub publish: Option<bool>,
    pub allow: Vec<String>,
    pub deny: Vec<String>,
    pub allow_flags: Vec<String>,
    pub variables: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Browser {
    #[serde(deserialize_with = "not_null")]
    pub file_urls: Option<bool>,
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
        if text.trim_start_matches('\u{feff}').trim().is_empty() {
            fail!("{} is empty; write base = \"default\" in it, or remove it", path.display());
        }
        Self::from_text(text, is_json(path)).map_err(|fault| fault.in_file(path))
    }

    pub fn from_text(text: &str, is_json: bool) -> Result<Self, Fault> {
        let text = text.trim_start_matches('\u{feff}');
        let fault = |field: &str, why: &str| Fault::new(locate::line(text, is_json, field), field, why);
        let own = if is_json { from_json(text)? } else { from_toml(text)? };
        let name = own.base.as_deref().unwrap_or("default");
        let Some(base) = Self::built_in(name) else {
            return Err(fault("base", &format!("there is no policy `{name}`; use default or guarded")));
        };
        let settings = base.with(own);
        settings.fault().map_or(Ok(settings), |(field, why)| Err(fault(&field, &why)))
    }

    fn with(mut self, own: Self) -> Self {
        self.default = own.default.or(self.default);
        self.git.extend(own.git);
        self.browser.file_urls = own.browser.file_urls.or(self.browser.file_urls);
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
        let own = [("allow", &self.commands.allow), ("deny", &self.commands.deny)];
        let own = own.map(|(key, entries)| (format!("commands.{key}"), entries));
        let groups = self.lists.iter().map(|(name, entries)| (format!("lists.{name}"), entries));
        for (field, entries) in own.into_iter().chain(groups) {
            if let Some(why) = entries.iter().find_map(|entry| entry_fault(entry)) {
                return Some((field, why));
            }
        }
        let mut rules = self.rules.iter().enumerate();
        rules.find_map(|(at, rule)| rule.fault().map(|(field, why)| (format!("rules[{at}].{field}"), why)))
    }
}

/// Why a listed command could never match.
fn entry_fault(entry: &str) -> Option<String> {
    if entry.trim().is_empty() {
        return Some("a command is empty; name a program".into());
    }
    let operator = entry.trim().chars().find(|&c| "|&;<>()`\n".contains(c))?;
    Some(format!(
        "{entry:?} holds the shell operator {operator:?}, but an entry is matched against one command at a \
         time; list each command by itself"
    ))
}

/// What is wrong with a policy's text.
pub struct Fault {
    line: usize,
    /// The field, if there is one, and why.
    pub what: String,
}

impl Fault {
    fn new(line: usize, field: &str, why: &str) -> Self {
        // A path ends in `?` where the key could not be read.
        let field = field.trim_end_matches(['.', '?']);
        let why = why.replace("expected a boolean", "expected true or false");
        let why = why
            .replace("expected a sequence", "expected a list")
            .replace("expected f64", "expected a number");
        Self { line, what: if field.is_empty() { why } else { format!("{field}: {why}") } }
    }

    pub fn in_file(&self, path: &Path) -> Error {
        Error::new(format!("{}, line {}: {}", path.display(), self.line, self.what))
    }

    /// Names a character on the line that an editor shows as a space, or not at all.
    fn naming_the_unseen(mut self, text: &str) -> Self {
        let line = text.lines().nth(self.line.saturating_sub(1)).unwrap_or_default();
        let is_unseen = |c: &char| {
            !c.is_ascii() && c.is_whitespace()
                || matches!(c, '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}')
        };
        if let Some(c) = line.chars().find(is_unseen) {
            let name = if c == '\u{a0}' { "a no-break space" } else { "an invisible character" };
            self.what += &format!("; the line holds {name} (U+{:04X})", u32::from(c));
        }
        self
    }
}

fn from_toml(text: &str) -> Result<Settings, Fault> {
    let fault = |field: &str, error: &toml::de::Error| {
        let before = text.bytes().take(error.span().map_or(0, |span| span.start));
        Fault::new(1 + before.filter(|&byte| byte == b'\n').count(), field, error.message())
    };
    let document =
        toml::Deserializer::parse(text).map_err(|cause| fault("", &cause).naming_the_unseen(text))?;
    serde_path_to_error::deserialize(document)
        .map_err(|cause| fault(&cause.path().to_string(), cause.inner()))
}

fn from_json(text: &str) -> Result<Settings, Fault> {
    let fault = |field: &str, error: &serde_json::Error| {
        let line = text.lines().nth(error.line().saturating_sub(1)).unwrap_or_default();
        let rest = line.get(error.column().saturating_sub(1)..).unwrap_or_default();
        if error.is_syntax() && ["//", "/*", "#"].iter().any(|opener| rest.starts_with(opener)) {
            return Fault::new(error.line(), "", "JSON has no comments; remove this one, or use TOML");
        }
        let message = error.to_string();
        let why = message.rsplit_once(" at line ").map_or(&*message, |(why, _)| why);
        let fault = Fault::new(error.line(), field, why);
        if error.is_syntax() { fault.naming_the_unseen(text) } else { fault }
    };
    let mut document = serde_json::Deserializer::from_str(text);
    let settings = serde_path_to_error::deserialize(&mut document)
        .map_err(|cause| fault(&cause.path().to_string(), cause.inner()))?;
    document.end().map_err(|cause| fault("", &cause))?;
    Ok(settings)
}

fn not_null<'de, D: Deserializer<'de>, T: Deserialize<'de>>(value: D) -> Result<Option<T>, D::Error> {
    let found = Option::deserialize(value)?;
    found.map(Some).ok_or_else(|| de::Error::custom("null is not a value; set one, or remove the key"))
}
