//! `list`, `search` and `info`.

use std::collections::BTreeMap;
use std::path::Path;

use aio_packages::resolve::{Want, resolve};
use aio_packages::{Name, PREFIX, Package, Requirement};
use aio_sys::output::{print, print_json};
use aio_sys::text::{byte_size, escaped};
use aio_sys::{Error, Result};
use serde_json::{Value, json};

use crate::archive::{Archive, is_path};
use crate::inside::{Installed, Prefix, Target};
use crate::sources::{Available, Sources};
use crate::{in_sandbox, parse, say};

pub fn list(target: Option<&Target>, json: bool) -> Result<()> {
    let Some(target) = target else {
        let sources = Sources::open()?;
        return show_available(&sources, &sources.available(), json);
    };
    let installed = installed_in(Some(target))?;
    if json {
        return print_json(
            &installed.iter().map(|(name, found)| of_installed(name, found)).collect::<Vec<_>>(),
        );
    }
    let row = |(name, found): (&Name, &Installed)| match &found.package {
        Ok(package) => [name.to_string(), package.version.to_string(), state(found), package.summary.clone()],
        Err(error) => [name.to_string(), "-".into(), "damaged".into(), error.to_string()],
    };
    print_table(["NAME", "VERSION", "INSTALLED", "SUMMARY"], installed.iter().map(row).collect())
}

pub fn search(words: &[String], json: bool) -> Result<()> {
    let mut sources = Sources::open()?;
    sources.ask_teams()?;
    sources.unreachable.iter().for_each(say);
    let mut found = sources.available();
    found.retain(|one| {
        let Package { name, summary, programs, .. } = &one.listed.package;
        let texts = [&**name, summary].into_iter().chain(programs.keys().map(String::as_str));
        let text = texts.collect::<Vec<_>>().join("\n").to_lowercase();
        words.iter().all(|word| text.contains(&word.to_lowercase()))
    });
    if found.is_empty() && !json {
        say(
            "no package matches; \"aio-pkg build NAME\" on the host adds one from apt, conda-forge or the host",
        );
    }
    show_available(&sources, &found, json)
}

pub fn info(target: Option<&Target>, word: &str, json: bool) -> Result<()> {
    let details = if is_path(word) {
        let archive = Archive::open(Path::new(word))?;
        with(&archive.manifest.package, json!({"id": archive.id, "size": archive.size, "archive": word}))
    } else {
        let wanted: Requirement = parse(word)?;
        let installed = installed_in(target)?;
        let fits =
            |found: &&Installed| found.package.as_ref().map_or(true, |package| wanted.is_met_by(package));
        match installed.get(&wanted.name).filter(fits) {
            Some(found) => of_installed(&wanted.name, found),
            None => find_available(&wanted)?,
        }
    };
    if json { print_json(&details) } else { print_fields(&details) }
}

fn find_available(wanted: &Requirement) -> Result<Value> {
    let mut sources = Sources::open()?;
    loop {
        let available = sources.available();
        if let Some(found) = available.iter().find(|one| wanted.is_met_by(&one.listed.package)) {
            return Ok(of_available(&sources, found));
        }
        if !sources.ask_teams()? {
            break;
        }
    }
    let offers: Vec<_> = sources.available().iter().map(|one| &one.listed.package).collect();
    let Err(mut failure) = resolve(&[Want::asked(wanted.clone())], &offers) else {
        aio_sys::fail!("there is no package {wanted}");
    };
    sources.unreachable.iter().for_each(|error| failure.note(error));
    Err(match in_sandbox() {
        true => failure.with_host_command(),
        false => Error::new(failure.to_string())
            .with_remedy(format!("run \"aio-pkg build {}\"", wanted.for_shell())),
    })
}

fn installed_in(target: Option<&Target>) -> Result<BTreeMap<Name, Installed>> {
    target.map_or(Ok(None), Prefix::open)?.map_or(Ok(BTreeMap::new()), |prefix| prefix.installed())
}

fn state(found: &Installed) -> String {
    let kind = if found.link.is_some() { "link" } else { "copy" };
    match &found.mark.pin {
        Some(pin) => format!("{kind}, pinned to {pin}"),
        None if found.mark.dependency => format!("{kind}, as a dependency"),
        None => kind.into(),
    }
}

/// The package's own fields, and `more`.
fn with(package: &Package, more: Value) -> Value {
    let objects = [json!(package), more].into_iter().filter_map(|value| value.as_object().cloned());
    Value::Object(objects.flatten().filter(|(key, _)| key != "format").collect())
}

fn of_installed(name: &Name, found: &Installed) -> Value {
    let (path, mark) = (format!("{PREFIX}/{name}"), &found.mark);
    match &found.package {
        Err(error) => json!({"name": name, "installed": true, "path": path, "damaged": error.to_string()}),
        Ok(package) => with(
            package,
            json!({
                "installed": true, "path": path, "linked": found.link.is_some(),
                "dependency": mark.dependency, "pin": mark.pin,
            }),
        ),
    }
}

fn of_available(sources: &Sources, one @ Available { listed, team }: &Available<'_>) -> Value {
    let archive =
        team.is_none().then(|| sources.folder.join(listed.archive_path()).to_string_lossy().into_owned());
    with(
        &listed.package,
        json!({"repository": one.repository(), "id": listed.id, "size": listed.size, "archive": archive}),
    )
}

fn show_available(sources: &Sources, all: &[Available<'_>], json: bool) -> Result<()> {
    if json {
        return print_json(&all.iter().map(|one| of_available(sources, one)).collect::<Vec<_>>());
    }
    let row = |one: &Available<'_>| {
        let Package { name, version, source, summary, .. } = &one.listed.package;
        [name, version.as_str(), one.repository(), source, &byte_size(one.listed.size), summary]
            .map(str::to_owned)
    };
    print_table(["NAME", "VERSION", "REPOSITORY", "SOURCE", "SIZE", "SUMMARY"], all.iter().map(row).collect())
}

/// Prints nothing if there are no rows.
pub fn print_table<const N: usize>(head: [&str; N], mut rows: Vec<[String; N]>) -> Result<()> {
    if !rows.is_empty() {
        rows.insert(0, head.map(Into::into));
    }
    let rows: Vec<_> = rows.iter().map(|row| row.each_ref().map(|cell| escaped(cell).to_string())).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    print(|out| {
        rows.iter().try_for_each(|row| {
            let line: String =
                row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
            writeln!(out, "{}", line.trim_end())
        })
    })
}

fn print_fields(details: &Value) -> Result<()> {
    const FIELDS: &str = "name version architecture summary license source programs libraries dependencies \
                          installed path linked dependency pin damaged repository size archive id";
    print(|out| {
        for field in FIELDS.split(' ') {
            let text = match &details[field] {
                Value::Null => continue,
                Value::Bool(yes) => if *yes { "yes" } else { "no" }.into(),
                Value::Number(bytes) => byte_size(bytes.as_u64().unwrap_or(0)),
                Value::String(text) => text.clone(),
                Value::Array(items) => items.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" "),
                Value::Object(items) => items.keys().map(String::as_str).collect::<Vec<_>>().join(" "),
            };
            if !text.is_empty() {
                writeln!(out, "{:14}{}", format!("{field}:"), escaped(&text))?;
            }
        }
        Ok(())
    })
}
