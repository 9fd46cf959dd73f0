//! Reads, adds and removes members of a JSON text, which may have comments and trailing commas.

use std::ops::Range;

use aio_sys::{Error, Result, fail};
use jsonc_parser::ast::Value as Node;
use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions, parse_to_ast};
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{line_start, newline};

const SYNTAX: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

/// The first line that is not strict JSON.
pub fn loose_line(text: &str) -> Option<usize> {
    let line = serde_json::from_str::<IgnoredAny>(text).err()?.line();
    // This parser lets more pass, but points at a trailing comma and not at the bracket after it.
    let strict = ParseOptions { allow_comments: false, allow_trailing_commas: false, ..SYNTAX };
    let error = parse_to_ast(text, &CollectOptions::default(), &strict).err();
    Some(error.map_or(line, |error| line.min(error.line_display())))
}

fn find<'a>(text: &'a str, keys: &[&str]) -> Result<Option<Node<'a>>> {
    let parsed = parse_to_ast(text, &CollectOptions::default(), &SYNTAX)
        .map_err(|error| Error::new(format!("line {}: {}", error.line_display(), error.kind())))?;
    let Some(mut node) = parsed.value else { fail!("line 1: expected an object") };
    for key in keys {
        let Node::Object(object) = node else { return Err(expected("an object", text, &node)) };
        // Of two members with one name, clients read the last.
        match object.properties.into_iter().rfind(|member| member.name.as_str() == *key) {
            Some(member) => node = member.value,
            None => return Ok(None),
        }
    }
    Ok(Some(node))
}

fn expected(kind: &str, text: &str, node: &Node) -> Error {
    Error::new(format!("line {}: expected {kind}", text[..node.start()].matches('\n').count() + 1))
}

pub fn get(text: &str, keys: &[&str]) -> Result<Option<Value>> {
    Ok(find(text, keys)?.map(Value::from))
}

/// Sets a member of an object that exists.
pub fn set(text: &mut String, keys: &[&str], value: &Value) -> Result<()> {
    if let Some(old) = find(text, keys)?.map(|node| node.start()..node.end()) {
        let indent = text[old.clone()].contains('\n').then(|| indent_at(text, old.start));
        let new = render(text, value, indent);
        text.replace_range(old, &new);
        return Ok(());
    }
    let (name, parent) = keys.split_last().expect("a member has a name");
    let object = Container::at(text, parent)?.expect("the caller made the object");
    object.append(text, &format!("{}: ", Value::from(*name)), value);
    Ok(())
}

pub fn remove(text: &mut String, keys: &[&str]) -> Result<()> {
    let (name, parent) = keys.split_last().expect("a member has a name");
    Container::at(text, parent)?.into_iter().for_each(|object| object.remove(text, name));
    Ok(())
}

/// Whether the list at `keys` exists and holds `item`.
pub fn contains(text: &str, keys: &[&str], item: &str) -> Result<bool> {
    match find(text, keys)? {
        Some(Node::Array(list)) => Ok(list.elements.iter().any(|node| string(node) == Some(item))),
        Some(other) => Err(expected("a list", text, &other)),
        None => Ok(false),
    }
}

/// Adds to a list that exists.
pub fn push(text: &mut String, keys: &[&str], item: &str) -> Result<()> {
    Container::at(text, keys)?.expect("the caller made the list").append(text, "", &item.into());
    Ok(())
}

pub fn pull(text: &mut String, keys: &[&str], item: &str) -> Result<()> {
    Container::at(text, keys)?.into_iter().for_each(|list| list.remove(text, item));
    Ok(())
}

/// Whether an object or list is there and holds nothing, not even a comment.
pub fn is_empty(text: &str, keys: &[&str]) -> Result<bool> {
    Ok(Container::at(text, keys)?.is_some_and(|container| text[container.inside].trim().is_empty()))
}

fn string<'a>(node: &'a Node) -> Option<&'a str> {
    node.as_string_lit().map(|literal| literal.value.as_ref())
}

/// An object or a list.
struct Container {
    /// The text between the brackets.
    inside: Range<usize>,
    /// Each member with its name, or each item with its value if that is a string.
    children: Vec<(Option<String>, Range<usize>)>,
}

impl Container {
    fn at(text: &str, keys: &[&str]) -> Result<Option<Self>> {
        let Some(node) = find(text, keys)? else { return Ok(None) };
        let children = match &node {
            Node::Object(object) => (object.properties.iter())
                .map(|member| (Some(member.name.as_str().into()), member.start()..member.end()))
                .collect(),
            Node::Array(list) => (list.elements.iter())
                .map(|item| (string(item).map(String::from), item.start()..item.end()))
                .collect(),
            _ => return Err(expected("an object or a list", text, &node)),
        };
        Ok(Some(Self { inside: node.start() + 1..node.end() - 1, children }))
    }

    fn append(&self, text: &mut String, label: &str, value: &Value) {
        let at = self.inside.start + text[self.inside.clone()].trim_end().len();
        let last = self.children.last().map(|(_, range)| range);
        let indent = text[at..self.inside.end].contains('\n').then(|| match last {
            Some(last) => indent_at(text, last.start).to_owned(),
            None => format!("{}{}", indent_at(text, self.inside.end), indent_unit(text)),
        });
        let gap = match &indent {
            Some(indent) => format!("{}{indent}", newline(text)),
            None => if last.is_some() { " " } else { "" }.into(),
        };
        let has_trailing_comma = last.is_some_and(|last| comma_after(text, last.end).is_some());
        let comma = if has_trailing_comma { "," } else { "" };
        text.insert_str(at, &format!("{gap}{label}{}{comma}", render(text, value, indent.as_deref())));
        if let Some(last) = last.filter(|_| !has_trailing_comma) {
            text.insert(last.end, ',');
        }
    }

    fn remove(&self, text: &mut String, name: &str) {
        let Some(index) = self.children.iter().rposition(|(own, _)| own.as_deref() == Some(name)) else {
            return;
        };
        let child = &self.children[index].1;
        let own_comma = comma_after(text, child.end);
        if let Some(comma) = own_comma {
            text.remove(comma);
        }
        let gap = text[..child.start].trim_end().len();
        // What follows on this line must not move up into a line comment.
        let shares_line = !text[child.end..].lines().next().unwrap_or_default().trim().is_empty();
        let keeps_gap = shares_line && text[gap..child.start].contains('\n');
        text.replace_range(if keeps_gap { child.start } else { gap }..child.end, "");
        if own_comma.is_none()
            && let Some((_, previous)) = self.children[..index].last()
            && let Some(comma) = comma_after(text, previous.end)
        {
            text.remove(comma);
        }
    }
}

/// The position of the next token, if that is a comma.
fn comma_after(text: &str, at: usize) -> Option<usize> {
    let mut rest = text[at..].trim_start();
    while let Some(closer) = [("//", "\n"), ("/*", "*/")].iter().find(|(opener, _)| rest.starts_with(opener))
    {
        rest = rest[2..].split_once(closer.1)?.1.trim_start();
    }
    rest.starts_with(',').then(|| text.len() - rest.len())
}

fn leading_blanks(line: &str) -> &str {
    &line[..line.len() - line.trim_start_matches([' ', '\t']).len()]
}

fn indent_at(text: &str, at: usize) -> &str {
    leading_blanks(&text[line_start(text, at)..])
}

fn indent_unit(text: &str) -> &str {
    let members = text.lines().filter(|line| line.trim_start().starts_with('"'));
    members.map(leading_blanks).find(|indent| !indent.is_empty()).unwrap_or("  ")
}

/// Writes `value` in the manner of `text`: on one line, or on several that continue from `indent`.
fn render(text: &str, value: &Value, indent: Option<&str>) -> String {
    let Some(indent) = indent else { return value.to_string() };
    let pretty = match format!("{value:#}").as_str() {
        // Left open, so that what is added later gets lines of its own.
        "{}" => "{\n}".into(),
        "[]" => "[\n]".into(),
        pretty => pretty.to_owned(),
    };
    let unit = indent_unit(text);
    let reindent = |line: &str| unit.repeat(leading_blanks(line).len() / 2) + line.trim_start();
    pretty.lines().map(reindent).collect::<Vec<_>>().join(&format!("{}{indent}", newline(text)))
}
