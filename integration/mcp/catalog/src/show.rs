//! `catalog list` and `catalog show`.

use std::io::{self, Write};

use aio_archive::Digest;
use aio_sys::Result;
use aio_sys::output::{print, print_json};
use aio_sys::text::escaped;
use serde_json::{Value, json};

use crate::catalog::{Entry, State};
use crate::compare::widenings;
use crate::draft::ordered;
use crate::name::Choice;
use crate::{Catalog, Definition, Selector};

pub struct Comparison {
    /// The last approved version.
    base: Option<Definition>,
    widenings: Vec<String>,
}

impl Comparison {
    /// With the approved version before it. One that awaits a decision and has none is compared with the next above.
    pub fn of(catalog: &Catalog, entry: &Entry, definition: &Definition) -> Result<Self> {
        let mut base = None;
        for other in catalog.entries(&entry.name)? {
            let other = other?;
            if other.verdict().is_ok() && other.version < entry.version {
                base = Some(other);
                break;
            } else if other.verdict().is_ok() && entry.verdict().is_err() {
                base = Some(other);
            }
        }
        let base = base.map(|base| base.definition()).transpose()?;
        let mut widenings = widenings(base.as_ref(), definition)?;
        if definition.image.has_foreign_id(&catalog.store)? {
            widenings.push("image-id: it is of another platform or image, which may run in its place".into());
        }
        Ok(Self { widenings, base })
    }

    /// Each key that differs, with its old and its new value.
    fn changes<'a>(&'a self, new: &'a Definition) -> Vec<(&'a str, [Option<&'a toml::Value>; 2])> {
        let Some(old) = &self.base else { return Vec::new() };
        let keys = ordered(old.values.keys().chain(new.values.keys())).into_iter();
        keys.map(|key| (key, [old, new].map(|side| side.values.get(key))))
            .filter(|(_, [old, new])| old != new)
            .collect()
    }

    pub fn write_widenings(&self, out: &mut dyn Write) -> io::Result<()> {
        let base = self.base.as_ref().map_or("the defaults".into(), Definition::label);
        match self.widenings.is_empty() {
            true => writeln!(out, "It needs no more access than {base}."),
            false => writeln!(out, "It widens access, compared with {base}:"),
        }?;
        self.widenings.iter().try_for_each(|line| writeln!(out, "  ! {}", escaped(line)))
    }
}

fn facts(entry: &Entry, definition: &Result<Definition>) -> Value {
    let (signer, reason) = match &entry.state {
        State::Approved(key) | State::Untrusted(key) => (Some(key), None),
        State::Rejected(reason) => (None, Some(reason)),
        State::Pending | State::Altered => (None, None),
    };
    let valid = definition.as_ref().ok();
    json!({
        "name": entry.name.as_str(), "version": entry.version.as_str(), "state": entry.state.word(),
        "tool": entry.name.tool(), "signer": signer, "reason": reason,
        "digest": entry.text.as_ref().ok().map(|text| Digest::of(text.as_bytes())),
        "description": valid.map(|definition| &definition.description),
        "backend": valid.map(|definition| definition.policy.backend.to_string()),
        "image": valid.map(|definition| &definition.image.text),
        "error": definition.as_ref().err().map(ToString::to_string),
    })
}

pub fn all(catalog: &Catalog, as_json: bool) -> Result<()> {
    let mut rows = Vec::new();
    for name in catalog.names()? {
        let mut is_latest_known = false;
        for entry in catalog.entries(&name)? {
            let entry = entry?;
            let mut row = facts(&entry, &entry.definition());
            row["latest"] = (!is_latest_known && entry.verdict().is_ok()).into();
            is_latest_known |= !matches!(entry.state, State::Pending | State::Rejected(_));
            rows.push(row);
        }
    }
    if as_json {
        return print_json(&rows);
    }
    let cells = |row: &Value| {
        let text = |key: &str| row[key].as_str().unwrap_or_default().to_owned();
        let remark = ["reason", "error", "description"].map(text).into_iter().find(|text| !text.is_empty());
        let state = text("state") + if row["latest"] == true { ", latest" } else { "" };
        [text("name"), text("version"), state, escaped(&remark.unwrap_or_default()).to_string()]
    };
    let heading = ["NAME", "VERSION", "STATE", "DESCRIPTION"].map(String::from);
    let lines = Vec::from_iter([heading].into_iter().chain(rows.iter().map(cells)));
    let [first, second, third] =
        [0, 1, 2].map(|at| lines.iter().map(|line| line[at].len()).max().unwrap_or(0));
    print(|out| {
        lines.iter().try_for_each(|[name, version, state, remark]| {
            writeln!(
                out,
                "{}",
                format!("{name:first$}  {version:second$}  {state:third$}  {remark}").trim_end()
            )
        })
    })
}

pub fn one(catalog: &Catalog, Selector { name, choice }: &Selector, as_json: bool) -> Result<()> {
    let entry = match choice {
        Choice::Exactly(version) => catalog.exactly(name, version)?,
        Choice::Latest => catalog.latest(name)?,
        Choice::Open => {
            catalog.entries(name)?.next().unwrap_or_else(|| Err(catalog.unknown(name, name.as_str())))?
        }
    };
    let parsed = entry.definition();
    let mut fields = facts(&entry, &parsed);
    let definition = match parsed {
        Ok(definition) => definition,
        Err(_) if as_json => return print_json(&fields),
        Err(error) => return print(|out| writeln!(out, "{}", standing(&entry))).and(Err(error)),
    };
    let comparison = Comparison::of(catalog, &entry, &definition)?;
    let changes = comparison.changes(&definition);
    if as_json {
        fields["definition"] = json!(definition.values);
        fields["compared_with"] = json!(comparison.base.as_ref().map(|base| base.version.as_str()));
        fields["changes"] =
            changes.iter().map(|(key, [old, new])| json!({"key": key, "old": old, "new": new})).collect();
        fields["widens"] = json!(comparison.widenings);
        return print_json(&fields);
    }
    // From the values, so that neither a comment nor a line break in a string can pass for a key.
    let line = |key: &str, value: &toml::Value| escaped(&format!("{key} = {}", json!(value))).to_string();
    print(|out| {
        writeln!(out, "{}\nDigest: {}\nTool: {}\n", standing(&entry), definition.digest, entry.name.tool())?;
        for key in ordered(definition.values.keys()) {
            writeln!(out, "  {}", line(key, &definition.values[key]))?;
        }
        match &comparison.base {
            Some(base) => writeln!(out, "\nChanges from the approved {}:", base.label())?,
            None => writeln!(out, "\nNo version before it is approved.")?,
        }
        for (key, values) in &changes {
            let mut sides =
                ['-', '+'].into_iter().zip(values).filter_map(|(sign, value)| Some((sign, (*value)?)));
            sides.try_for_each(|(sign, value)| writeln!(out, "{sign} {}", line(key, value)))?;
        }
        writeln!(out).and_then(|()| comparison.write_widenings(out))
    })
}

fn standing(entry: &Entry) -> String {
    match entry.verdict() {
        Ok(key) => format!("{} is approved by {key}", entry.label()),
        Err(_) if entry.state == State::Pending => format!("{} is pending", entry.label()),
        Err(why) => why.to_string(),
    }
}
