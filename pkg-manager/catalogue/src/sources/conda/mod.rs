//! conda-forge's packages. micromamba resolves, downloads and unpacks them. It installs nothing, because
//! that would run their scripts.

mod linker;

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use aio_sys::{Context, Error, Result, fail};
use linker::{Linker, metadata};
use serde::Deserialize;

use crate::offer::{self, Answer, Offer, Part, Role};
use crate::rules::RULES;
use crate::{PREFIX, Request, Source, machine, tool};

/// Newer versions of micromamba unpack into folders that spell out the channel's address.
const MAX_CACHE_DEPTH: usize = 12;
/// Where in a home micromamba finds its mirrors, proxies and logins.
const SETTINGS: [&str; 7] =
    [".condarc", ".mambarc", ".conda/.condarc", ".conda/condarc", ".config", ".mamba", ".netrc"];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Outcome {
    actions: Actions,
    log_history: Vec<Message>,
    solver_problems: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Actions {
    #[serde(rename = "LINK")]
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Message {
    level: String,
    message: String,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    version: String,
    #[serde(rename = "fn")]
    file: String,
    license: Option<String>,
    depends: Option<Vec<String>>,
}

pub fn ask(request: &Request<'_>) -> Result<Answer> {
    if machine::programs("micromamba").is_empty() {
        return Ok(Answer::Lacks("micromamba is not installed".into()));
    }
    let cache = request.cache.join("conda");
    let _lock = tool::lock(&cache, request.say)?;
    let name = RULES.alias(Source::Conda, request.name).unwrap_or(request.name);
    (request.say)(&format!("asking conda-forge for {name}"));
    let answer = fetch(name, &[], request, &cache)?;
    let Answer::Has(first) = &answer else { return Ok(answer) };
    let interpreters = offer::missing_interpreters(Source::Conda, &first.parts)?;
    if interpreters.is_empty() {
        return Ok(answer);
    }
    let again = fetch(name, &interpreters, request, &cache)?;
    let Answer::Lacks(reason) = &again else { return Ok(again) };
    (request.say)(&format!(
        "some scripts of {name} will need the image's {}: {reason}",
        interpreters.join(" and ")
    ));
    Ok(answer)
}

/// The offer of `name`, with the `supplies` that it may turn out to need.
fn fetch(name: &str, supplies: &[String], request: &Request<'_>, cache: &Path) -> Result<Answer> {
    let packages = match download(name, supplies, request, cache)? {
        Ok(packages) => packages,
        Err(reason) => return Ok(Answer::Lacks(reason)),
    };
    let Some(root) = packages.get(name) else { fail!("micromamba's answer does not include it") };
    let depends = |name: &str| {
        let specs = packages.get(name).and_then(|package| package.depends.as_ref()).into_iter().flatten();
        let names = specs.filter_map(|spec| spec.split([' ', '=', '<', '>', '[']).next());
        names.filter(|&name| packages.contains_key(name)).map(Into::into).collect()
    };
    let python =
        packages.get("python").map(|python| python.version.split('.').take(2).collect::<Vec<_>>().join("."));
    let linker = Linker { prefix: format!("{PREFIX}/{}", request.name), python, scratch: request.scratch };
    let (mut parts, mut summary) = (Vec::new(), String::new());
    for part in offer::closure(&[&[name.into()], supplies].concat(), depends) {
        let Some(Package { file, .. }) = packages.get(&part) else { continue };
        let folder = find(
            &cache.join("pkgs"),
            file.trim_end_matches(".conda").trim_end_matches(".tar.bz2"),
            MAX_CACHE_DEPTH,
        );
        let folder = folder.ok_or_else(|| Error::new(format!("micromamba did not unpack {file}")))?;
        let files = linker.files(&part, &folder).context(|| format!("cannot use {file}"))?;
        if part == name {
            let about: serde_json::Value = metadata(&folder, "about.json")?;
            summary = about["summary"].as_str().unwrap_or_default().into();
        }
        let role = if part == name { Role::Own } else { Role::Supply };
        parts.push(Part { depends: offer::needed_by(&part, depends(&part)), name: part, role, files });
    }
    let (version, license) = (root.version.clone(), root.license.clone().unwrap_or_default());
    let (name, origins) = (request.name.into(), vec![linker.prefix]);
    Ok(Answer::Has(Box::new(Offer { name, version, summary, license, parts, origins, ..Offer::default() })))
}

/// The packages by name, or why there are none.
fn download(
    name: &str,
    supplies: &[String],
    request: &Request<'_>,
    cache: &Path,
) -> Result<Result<BTreeMap<String, Package>, String>> {
    let mut command = Command::new("micromamba");
    command.args([
        "create",
        "--yes",
        "--json",
        "--download-only",
        "--override-channels",
        "-c",
        "conda-forge",
    ]);
    command.arg("--root-prefix").arg(cache).arg("--prefix").arg(request.scratch.join("environment"));
    command.env("CONDA_PKGS_DIRS", cache.join("pkgs")).env("XDG_CACHE_HOME", cache.join("cache"));
    // Python's own `venv` brings pip. The package's folder is read-only, so one there could install nothing.
    command.env("MAMBA_ADD_PIP_AS_PYTHON_DEPENDENCY", "false");
    command.arg(request.version.map_or(name.into(), |version| format!("{name}={version}"))).args(supplies);
    command.env("HOME", stand_in_home(request.scratch).context(|| "cannot make a home for micromamba")?);
    let finished = tool::run(&mut command, request.scratch)?;
    let outcome: Outcome = serde_json::from_slice(&finished.output).unwrap_or_default();
    if finished.succeeded {
        let packages = outcome.actions.packages.into_iter().map(|package| (package.name.clone(), package));
        return Ok(Ok(packages.collect()));
    }
    let mut errors =
        outcome.log_history.iter().filter(|entry| ["error", "critical"].contains(&entry.level.as_str()));
    let complaint = errors.next().map_or(finished.complaint(), |entry| tool::last_words(&entry.message));
    Ok(Err(match request.version {
        _ if outcome.solver_problems.is_empty() || !complaint.contains("does not exist") => {
            format!("micromamba said: {complaint}")
        }
        Some(_) => "no such package or version".into(),
        None => "no such package".into(),
    }))
}

/// A home with the user's settings. In the real one, micromamba would list an environment that never exists.
fn stand_in_home(scratch: &Path) -> io::Result<PathBuf> {
    let home = scratch.join("home");
    if home.exists() {
        return Ok(home);
    }
    fs::create_dir_all(home.join(".conda"))?;
    if let Some(real) = env::home_dir() {
        for name in SETTINGS.into_iter().filter(|name| real.join(name).exists()) {
            symlink(real.join(name), home.join(name))?;
        }
    }
    Ok(home)
}

/// The unpacked package of this name in micromamba's cache.
fn find(folder: &Path, name: &str, depth: usize) -> Option<PathBuf> {
    let is_package = |folder: &Path| folder.join("info/index.json").exists();
    let names = machine::names_in(folder);
    if names.contains(name) && is_package(&folder.join(name)) {
        return Some(folder.join(name));
    }
    let below = names
        .iter()
        .map(|name| folder.join(name))
        .filter(|path| depth > 0 && path.is_dir() && !path.is_symlink());
    below.filter(|path| !is_package(path)).find_map(|path| find(&path, name, depth - 1))
}
