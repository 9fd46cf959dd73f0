//! conda-forge's packages. micromamba resolves, downloads and unpacks them. It installs nothing, because
//! that would run their scripts.

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use aio_sys::{Context, Error, Result, fail};
use memchr::memmem;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::offer::{self, Answer, Offer, Part, Role};
use crate::relocate::replaced;
use crate::rules::RULES;
use crate::tree::{self, Node, Tree, follow, parent};
use crate::{PREFIX, Request, Source, machine, tool};

const MAX_METADATA_BYTES: u64 = 64 << 20;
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

#[derive(Default, Deserialize)]
struct Paths {
    paths: Vec<PathEntry>,
}

#[derive(Deserialize)]
struct PathEntry {
    #[serde(rename = "_path")]
    path: String,
    prefix_placeholder: Option<String>,
    file_mode: Option<String>,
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

/// The default for a file that the package does not have.
fn metadata<T: DeserializeOwned + Default>(folder: &Path, name: &str) -> Result<T> {
    let path = folder.join("info").join(name);
    if folder.join("info").is_symlink() || !path.symlink_metadata().is_ok_and(|found| found.is_file()) {
        return Ok(T::default());
    }
    serde_json::from_slice(&tree::read(&path, MAX_METADATA_BYTES)?)
        .map_err(|error| Error::new(format!("its {name} is damaged: {error}")))
}

/// Does for one package what installing it would.
struct Linker<'a> {
    prefix: String,
    /// Such as `3.12`.
    python: Option<String>,
    scratch: &'a Path,
}

impl Linker<'_> {
    fn files(&self, name: &str, folder: &Path) -> Result<Tree> {
        let paths: Paths = metadata(folder, "paths.json")?;
        let entries: BTreeMap<_, _> = paths.paths.iter().map(|entry| (entry.path.as_str(), entry)).collect();
        let mut files = Tree::default();
        for (path, metadata) in tree::walk(folder, |_, _| true)? {
            let (Some(place), from) = (self.place(name, &path), folder.join(&path)) else { continue };
            if metadata.is_symlink() {
                let target = tree::read_link(&from)?;
                if let Some(target) = follow(parent(&place), &target).filter(|_| !target.starts_with('/')) {
                    files.add(&place, Node::Link(target));
                }
            } else if metadata.is_file() {
                let node = Node::file(from, &metadata);
                let entry = entries.get(path.as_str()).filter(|entry| entry.prefix_placeholder.is_some());
                files.add(
                    &place,
                    entry.map_or(Ok(node.clone()), |entry| self.with_prefix(&node, entry, name))?,
                );
            }
        }
        let link: serde_json::Value = metadata(folder, "link.json")?;
        for entry in
            link["noarch"]["entry_points"].as_array().into_iter().flatten().filter_map(|entry| entry.as_str())
        {
            let (name, script) = entry_point(entry, &self.prefix)
                .ok_or_else(|| Error::new(format!("{entry:?} is not an entry point")))?;
            files.add(&format!("bin/{name}"), Node::Made { content: script.into(), executable: true });
        }
        Ok(files)
    }

    fn place(&self, name: &str, path: &str) -> Option<String> {
        let place = match (path.split_once('/'), &self.python) {
            (Some(("info", rest)), _) => format!("share/licenses/{name}/{}", rest.strip_prefix("licenses/")?),
            // The scripts of installation and removal.
            (Some(("bin", rest)), _) if rest.starts_with('.') => return None,
            (Some(("site-packages", _)), Some(python)) => format!("lib/python{python}/{path}"),
            (Some(("python-scripts", rest)), Some(_)) => format!("bin/{rest}"),
            _ => path.into(),
        };
        // A name or a version from the channel is part of it.
        follow("", &place).filter(|normal| *normal == place && path != "info")
    }

    fn with_prefix(&self, node: &Node, entry: &PathEntry, package: &str) -> Result<Node> {
        let (content, executable) = (node.content()?, node.is_executable());
        let (old, new) =
            (entry.prefix_placeholder.as_deref().unwrap_or_default().as_bytes(), self.prefix.as_bytes());
        if old.is_empty() {
            return Ok(node.clone());
        }
        if entry.file_mode.as_deref() != Some("binary") {
            return Ok(Node::Made { content: replaced(&content, old, new, |_, _| true), executable });
        }
        if new.len() > old.len() {
            fail!("{} has room for a prefix of only {} characters", entry.path, old.len());
        }
        // These are large, so they wait on disk.
        let key = aio_archive::Digest::of(format!("{package}/{}", entry.path).as_bytes());
        let from = self.scratch.join(key.hex());
        fs::write(&from, in_strings(content, old, new))
            .context(|| format!("cannot write {}", from.display()))?;
        Ok(Node::File { from, executable })
    }
}

/// Replaces `old` by the shorter `new` in C strings, each of which is filled up with zeros at its end.
fn in_strings(mut content: Vec<u8>, old: &[u8], new: &[u8]) -> Vec<u8> {
    let mut done = 0;
    while let Some(start) = memmem::find(&content[done..], old).map(|at| done + at) {
        let after = start + old.len();
        done = memchr::memchr(0, &content[after..]).map_or(content.len(), |at| after + at);
        let mut string = replaced(&content[start..done], old, new, |_, _| true);
        string.resize(done - start, 0);
        content[start..done].copy_from_slice(&string);
    }
    content
}

/// The name and the script for `name = module:function`.
fn entry_point<'a>(entry: &'a str, prefix: &str) -> Option<(&'a str, String)> {
    let (name, target) = entry.split_once('=')?;
    let (module, function) = target.split_once(':')?;
    let [name, module, function] = [name, module, function].map(str::trim);
    let is_word = |word: &&str| {
        !word.starts_with('.')
            && !word.is_empty()
            && word.chars().all(|c| c.is_alphanumeric() || "._-+".contains(c))
    };
    let first = function.split('.').next()?;
    let script = format!(
        "#!{prefix}/bin/python\nimport sys\nfrom {module} import {first}\n\nif __name__ == '__main__':\n    sys.exit({function}())\n"
    );
    [name, module, function].iter().all(is_word).then_some((name, script))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_keep_their_offsets() {
        let changed = in_strings(b"x\0/long/a:/long/b\0y\0/long".into(), b"/long", b"/s");
        assert_eq!(changed, b"x\0/s/a:/s/b\0\0\0\0\0\0\0y\0/s\0\0\0");
    }

    #[test]
    fn an_entry_point_cannot_name_a_path() {
        assert!(entry_point("pip = pip.cli:App.main", "/p").unwrap().1.contains("from pip.cli import App\n"));
        assert!(
            ["../x = a:b", ".. = a:b", "x = a", "x = a:b; c"]
                .iter()
                .all(|entry| entry_point(entry, "/p").is_none())
        );
    }
}
