//! Reads, adds and removes one table of a TOML text.

use std::ops::Range;

use aio_sys::{Error, Result, fail};
use serde_json::Value;
use toml_edit::{Document, Item, Key, Table};

use super::{append_paragraph, lines, remove_paragraph};

fn parse(text: &str) -> Result<Document<&str>> {
    Document::parse(text).map_err(|error| {
        let before = error.span().map_or(0, |span| span.start);
        let line = text.bytes().take(before).filter(|&byte| byte == b'\n').count() + 1;
        Error::new(format!("line {line}: {}", error.message()))
    })
}

fn find<'a>(document: &'a Document<&str>, keys: &[&str]) -> Option<&'a Item> {
    keys.iter().try_fold(document.as_item(), |item, key| item.get(key))
}

pub fn get(text: &str, keys: &[&str]) -> Result<Option<Value>> {
    let value = find(&parse(text)?, keys).and_then(|item| item.clone().into_value().ok());
    Ok(value.as_ref().map(to_json))
}

/// Puts the table `value` at the end, in place of any that is there.
pub fn set(text: &mut String, keys: &[&str], value: &Value) -> Result<()> {
    let mut table = format!("[{}]\n", keys.join("."));
    for (key, value) in value.as_object().into_iter().flatten() {
        table += &format!("{} = {}\n", Key::new(key), from_json(value));
    }
    set_lines(text, keys, &table)
}

pub fn set_lines(text: &mut String, keys: &[&str], table: &str) -> Result<()> {
    remove(text, keys).map(|()| append_paragraph(text, table))
}

/// `None` unless the table has a header of its own, which lets it stand anywhere.
pub fn lines_of(text: &str, keys: &[&str]) -> Result<Option<String>> {
    let table = String::from_iter(
        paragraphs(text, keys)?
            .into_iter()
            .flat_map(|range| text[range].lines())
            .flat_map(|line| [line, "\n"]),
    );
    Ok(table.trim_start().starts_with('[').then_some(table))
}

pub fn remove(text: &mut String, keys: &[&str]) -> Result<()> {
    paragraphs(text, keys)?.into_iter().rev().for_each(|lines| remove_paragraph(text, lines));
    Ok(())
}

fn paragraphs(text: &str, keys: &[&str]) -> Result<Vec<Range<usize>>> {
    let document = parse(text)?;
    let parent = &keys[..keys.len() - 1];
    if find(&document, parent).is_some_and(|item| !item.is_table()) {
        fail!("{0} is not written as a [{0}] table", parent.join("."));
    }
    let mut spans = Vec::new();
    find(&document, keys).into_iter().for_each(|item| collect(item, &mut spans));
    spans.sort_by_key(|span| span.start);
    let mut paragraphs: Vec<Range<usize>> = Vec::new();
    for next in spans.into_iter().map(|span| lines(text, span)) {
        match paragraphs.last_mut() {
            Some(last) if last.end >= next.start => last.end = next.end,
            _ => paragraphs.push(next),
        }
    }
    Ok(paragraphs)
}

/// Finds the headers and values of `item`, which other tables can lie between.
fn collect(item: &Item, spans: &mut Vec<Range<usize>>) {
    let mut collect_table = |table: &Table| {
        let header = table.span().filter(|_| !table.is_implicit() && !table.is_dotted());
        spans.extend(header.map(|span| span.start..span.start));
        table.iter().for_each(|(_, item)| collect(item, spans));
    };
    match item {
        Item::Table(table) => collect_table(table),
        Item::ArrayOfTables(tables) => tables.iter().for_each(collect_table),
        _ => spans.extend(item.span()),
    }
}

fn to_json(value: &toml_edit::Value) -> Value {
    use toml_edit::Value as Toml;
    match value {
        Toml::String(text) => text.value().as_str().into(),
        Toml::Integer(number) => (*number.value()).into(),
        Toml::Float(number) => (*number.value()).into(),
        Toml::Boolean(flag) => (*flag.value()).into(),
        Toml::Datetime(time) => time.value().to_string().into(),
        Toml::Array(items) => items.iter().map(to_json).collect(),
        Toml::InlineTable(table) => table.iter().map(|(key, value)| (key, to_json(value))).collect(),
    }
}

fn from_json(value: &Value) -> toml_edit::Value {
    match value {
        Value::String(text) => text.into(),
        Value::Bool(flag) => (*flag).into(),
        Value::Array(items) => items.iter().map(from_json).collect(),
        Value::Object(table) => table.iter().map(|(key, value)| (key.as_str(), from_json(value))).collect(),
        _ => value.as_i64().map_or_else(|| value.as_f64().unwrap_or(f64::NAN).into(), Into::into),
    }
}
