//! `aio-mcp config`: shows and edits the policy.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use aio_sys::output::{print_json, print_line};
use aio_sys::paths::real_or_future;
use aio_sys::state::replace_file;
use aio_sys::{Context, Error, Result, fail};
use toml_edit::{Array, ArrayOfTables, DocumentMut, InlineTable, Item, Table, TableLike, Value};

use crate::settings::{Settings, is_json};
use crate::source::{self, Source};

#[derive(clap::Args)]
pub struct ConfigArgs {
    /// Use this file in place of your own; a built-in name can be shown
    #[arg(long, value_name = "FILE", global = true)]
    policy: Option<PathBuf>,
    /// Show the policy as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    edit: Option<Edit>,
}

#[derive(clap::Subcommand)]
enum Edit {
    /// Set base, default, git.SWITCH, groups.NAME, browser.file_urls, commands.publish or commands.unlisted
    Set { key: String, value: String },
    /// Give a key its base's value again
    Unset { key: String },
    /// Add to commands.allow, commands.deny, commands.allow_flags, commands.variables or lists.NAME
    Add { key: String, value: String },
    /// Take a value off such a list, or a rule off `rules` by its number, from 0
    Remove { key: String, value: String },
    /// Add a rule that allows a tool
    Allow(RuleArgs),
    /// Add a rule that denies a tool
    Deny(RuleArgs),
}

#[derive(clap::Args)]
struct RuleArgs {
    /// A tool's name, or a glob
    tool: String,
    /// A condition such as path.glob=.env or timeout.above=600
    #[arg(long, value_name = "ARGUMENT.TEST=VALUE")]
    when: Vec<String>,
    /// What the model is told
    #[arg(long)]
    reason: Option<String>,
}

pub fn config(args: ConfigArgs) -> Result<()> {
    let flag = args.policy.as_deref();
    let Some(edit) = &args.edit else { return show(&Source::choose(flag)?, args.json) };
    let source = Source::named(flag)?;
    let path = match &source {
        Source::File(path) => path,
        Source::BuiltIn(name) => {
            fail!("cannot edit the built-in policy {name}; run \"aio-mcp config set base {name}\"")
        }
    };
    let changed = rewrite(path, edit).context(|| "cannot change the policy")?;
    if args.json {
        return show(&source, true);
    }
    print_line(format_args!("{} {}", if changed { "Changed" } else { "No change to" }, path.display()))
}

fn show(source: &Source, json: bool) -> Result<()> {
    let settings = source.load()?.settings;
    let (file, title) = match source {
        Source::BuiltIn(name) => (None, format!("The built-in policy {name}")),
        Source::File(path) => {
            let note = if path.exists() { "" } else { " (not made yet)" };
            (Some(path.to_string_lossy()), format!("{}{note}", path.display()))
        }
    };
    if json {
        return print_json(&serde_json::json!({ "file": file, "policy": settings }));
    }
    print_line(format_args!("# {title}\n{}", converted(toml::to_string(&settings))?.trim_end()))
}

fn converted<T>(result: Result<T, impl std::fmt::Display>) -> Result<T> {
    result.map_err(|error| Error::new(error.to_string()))
}

/// Says whether the file changed.
fn rewrite(path: &Path, edit: &Edit) -> Result<bool> {
    // A policy that is a link, as into a repository of dotfiles, stays one.
    let target = real_or_future(path);
    let folder = target.parent().unwrap_or(Path::new("/"));
    let what = || format!("cannot write in {}", folder.display());
    DirBuilder::new().recursive(true).mode(0o700).create(folder).context(what)?;
    let lock = File::open(folder).context(what)?;
    lock.lock().context(what)?;

    let mode = target.metadata().ok().map(|metadata| metadata.permissions());
    let old = if mode.is_some() { source::read(path)? } else { String::new() };
    let mut document = open(&old, path)?;
    apply(edit, &mut document)?;
    if document.is_empty() {
        document["base"] = toml_edit::value("default");
    }
    let mut new = document.to_string();
    if let Err(fault) = Settings::from_text(&new, false) {
        // Only a fault that was there before the edit has a line in the file.
        let before = Settings::from_text(&old, is_json(path)).err().filter(|old| old.what == fault.what);
        return Err(before.map_or_else(|| Error::new(fault.what), |old| old.in_file(path)));
    }
    if is_json(path) {
        new = converted(serde_json::to_string_pretty(&converted(new.parse::<toml::Table>())?))? + "\n";
    }
    if old.contains("\r\n") {
        new = new.replace("\r\n", "\n").replace('\n', "\r\n");
    }
    Settings::parse(&new, path)?;
    if new == old {
        return Ok(false);
    }
    replace_file(&target, new.as_bytes())?;
    mode.map_or(Ok(()), |mode| fs::set_permissions(&target, mode)).context(what)?;
    Ok(true)
}

/// A file with a wrong key opens, so that an edit can mend it.
fn open(old: &str, path: &Path) -> Result<DocumentMut> {
    let text = old.trim_start_matches('\u{feff}');
    let document = if text.trim().is_empty() {
        converted("base = \"default\"\n".parse())
    } else if is_json(path) {
        let table = converted(serde_json::from_str::<toml::Table>(text));
        table.and_then(|table| converted(converted(toml::to_string(&table))?.parse()))
    } else {
        converted(text.parse())
    };
    document.map_err(|error| Settings::parse(old, path).err().unwrap_or(error))
}

fn apply(edit: &Edit, document: &mut DocumentMut) -> Result<()> {
    match edit {
        Edit::Set { key, value } => {
            let item = entry(document, key)?;
            let mut value = match value.as_str() {
                text if matches!(key.as_str(), "base" | "default" | "commands.unlisted") => Value::from(text),
                "true" | "on" => Value::from(true),
                "false" | "off" => Value::from(false),
                text => Value::from(text),
            };
            if let Some(old) = item.as_value() {
                *value.decor_mut() = old.decor().clone();
            }
            *item = Item::Value(value);
        }
        Edit::Unset { key } => {
            if std::mem::take(entry(document, key)?).is_none() {
                fail!("the file does not set {key}");
            }
        }
        Edit::Add { key, value } => {
            let list = entry(document, key)?.or_insert(toml_edit::value(Array::new()));
            let Some(list) = list.as_array_mut() else { fail!("{key} is not a list; use set") };
            if !list.iter().any(|item| item.as_str() == Some(value)) {
                list.push(value);
            }
        }
        Edit::Remove { key, value } => remove(entry(document, key)?, key, value)?,
        Edit::Allow(rule) => add_rule(document, "allow", rule)?,
        Edit::Deny(rule) => add_rule(document, "deny", rule)?,
    }
    Ok(())
}

fn entry<'a>(document: &'a mut DocumentMut, key: &str) -> Result<&'a mut Item> {
    let Some((section, name)) = key.split_once('.') else { return Ok(&mut document[key]) };
    let item = document.entry(section).or_insert(toml_edit::table());
    if !item.is_table_like() {
        fail!("{section} has no key {name}; \"aio-mcp config\" shows the keys");
    }
    Ok(&mut item[name])
}

fn remove(list: &mut Item, key: &str, value: &str) -> Result<()> {
    let number = value.parse::<usize>().ok().filter(|_| key == "rules");
    match (list, number) {
        (Item::ArrayOfTables(rules), Some(at)) if at < rules.len() => drop(rules.remove(at)),
        (Item::Value(Value::Array(rules)), Some(at)) if at < rules.len() => drop(rules.remove(at)),
        (Item::Value(Value::Array(items)), None) if items.iter().any(|item| item.as_str() == Some(value)) => {
            items.retain(|item| item.as_str() != Some(value));
        }
        _ => fail!("the file has no {value} in {key}; \"aio-mcp config\" shows what it has"),
    }
    Ok(())
}

fn add_rule(document: &mut DocumentMut, action: &str, args: &RuleArgs) -> Result<()> {
    let mut rule = Table::new();
    rule["action"] = toml_edit::value(action);
    rule["tool"] = toml_edit::value(&args.tool);
    let mut when = InlineTable::new();
    for text in &args.when {
        let (argument, condition) = condition(text)?;
        if TableLike::insert(&mut when, argument, Item::Value(condition)).is_some() {
            fail!("{argument} has two conditions; a rule takes one for each argument");
        }
    }
    if !when.is_empty() {
        rule["when"] = toml_edit::value(when);
    }
    if let Some(reason) = &args.reason {
        rule["reason"] = toml_edit::value(reason);
    }
    match document.entry("rules").or_insert(Item::ArrayOfTables(ArrayOfTables::new())) {
        Item::ArrayOfTables(rules) => {
            if !rules.iter().any(|old| old.to_string() == rule.to_string()) {
                rules.push(rule);
            }
        }
        Item::Value(Value::Array(rules)) => rules.push(rule.into_inline_table()),
        _ => fail!("rules is not a list; run \"aio-mcp config unset rules\""),
    }
    Ok(())
}

fn condition(text: &str) -> Result<(&str, Value)> {
    let Some((key, value)) = text.split_once('=') else {
        fail!("cannot read --when {text}; write it as ARGUMENT.TEST=VALUE, such as path.glob=.env");
    };
    let (argument, tests) = key.split_once('.').unwrap_or((key, "equals"));
    let textual = tests.ends_with("glob") || tests.ends_with("regex");
    let typed = value.parse::<Value>().ok().filter(|value| !textual && !value.is_datetime());
    let wrap = |inner: Value, test: &str| Value::InlineTable(InlineTable::from_iter([(test, inner)]));
    Ok((argument, tests.rsplit('.').fold(typed.unwrap_or_else(|| value.into()), wrap)))
}
