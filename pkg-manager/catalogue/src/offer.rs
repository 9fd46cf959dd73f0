//! What a source answers when it is asked for a name.

use std::collections::{BTreeMap, BTreeSet};

use aio_packages::{Name, Version};
use aio_sys::{Error, Result, text};

use crate::Source;
use crate::bundle::PROGRAM_FOLDERS;
use crate::places::is_shared_library;
use crate::rules::{RULES, matches};
use crate::script::Shebang;
use crate::tree::{Node, Tree};

const MAX_LINE: usize = 200;

pub enum Answer {
    Has(Box<Offer>),
    /// Why not. The next source is asked.
    Lacks(String),
}

#[derive(Default)]
pub struct Offer {
    pub name: String,
    pub version: String,
    pub summary: String,
    pub license: String,
    pub dependencies: Vec<String>,
    pub parts: Vec<Part>,
    /// By default, what the own parts have in their folders of programs.
    pub programs: Option<BTreeMap<String, String>>,
    /// Folders besides `/usr` and `/` that the files were made to be installed in.
    pub origins: Vec<String>,
}

/// A package of the source.
#[derive(Default)]
pub struct Part {
    pub name: String,
    pub role: Role,
    /// The names of other parts.
    pub depends: Vec<String>,
    pub files: Tree,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Role {
    /// What was asked for, or a piece of it.
    Own,
    /// Taken like a dependency of what was asked for.
    Added,
    /// Taken as far as something needs it.
    #[default]
    Supply,
}

impl Part {
    /// Whether it is of use only to what links to it.
    pub fn is_library(&self) -> bool {
        !self.name.ends_with("-dev")
            && self
                .files
                .iter()
                .any(|(path, node)| matches!(node, Node::File { .. }) && is_shared_library(path))
    }
}

/// The names that `roots` lead to, without plumbing and what the rules skip. The roots come first.
pub fn closure(roots: &[String], depends: impl Fn(&str) -> Vec<String>) -> Vec<String> {
    let (mut found, mut seen) = (Vec::new(), BTreeSet::new());
    found.extend(roots.iter().filter(|&root| seen.insert(root.clone())).cloned());
    let mut at = 0;
    while let Some(name) = found.get(at) {
        let wanted = needed_by(name, depends(name));
        found.extend(wanted.into_iter().filter(|name| seen.insert(name.clone())));
        at += 1;
    }
    found
}

/// Those of a package's dependencies that are worth having.
pub fn needed_by(name: &str, mut depends: Vec<String>) -> Vec<String> {
    let unwanted = || RULES.plumbing.iter().chain(RULES.for_package(name).flat_map(|rule| &rule.skip));
    depends.retain(|name| !unwanted().any(|pattern| matches(pattern, name)));
    depends
}

/// The packages of interpreters that the programs use, and that the source lets them take for granted.
pub fn missing_interpreters(source: Source, parts: &[Part]) -> Result<Vec<String>> {
    let mut missing = BTreeSet::new();
    for part in parts.iter().filter(|part| part.role == Role::Own) {
        for (path, _) in PROGRAM_FOLDERS.iter().flat_map(|folder| part.files.below(folder)) {
            let head = part.files.file(path).map(|(_, node)| node.head()).transpose()?.unwrap_or_default();
            let package = Shebang::parse(&head).and_then(|line| RULES.interpreter(source, line.name()));
            missing.extend(package.filter(|&name| parts.iter().all(|part| part.name != name)));
        }
    }
    Ok(missing.into_iter().map(Into::into).collect())
}

pub fn check_name(name: &str) -> Result<()> {
    name.parse::<Name>().map(drop).map_err(Error::new)
}

pub fn check_version(version: &str) -> Result<()> {
    version.parse::<Version>().map(drop).map_err(Error::new)
}

/// Whether `version` is one that `NAME=wanted` allows.
pub fn fits(version: &str, wanted: Option<&str>) -> bool {
    let both = |wanted: &str| version.parse::<Version>().ok().zip(wanted.parse().ok());
    wanted.is_none_or(|wanted| both(wanted).is_some_and(|(version, wanted)| version.is_in(&wanted)))
}

/// The start of a source's text, fit for a manifest.
pub fn one_line(text: &str) -> String {
    let line = text.trim().lines().next().unwrap_or_default();
    let line: String = line.chars().filter(|&c| !text::misleads(c)).collect();
    line[..line.floor_char_boundary(MAX_LINE)].trim().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_fits_by_whole_components() {
        assert!(["1", "1.6", "1.6-2"].iter().all(|wanted| fits("1.6-2", Some(wanted))));
        assert!(!fits("1.60", Some("1.6")) && !fits("1.6", Some("1.6.1")) && !fits("1.6rc1", Some("1.6")));
    }

    #[test]
    fn names_cannot_be_options_paths_or_channels() {
        for name in ["", "-o", "../x", "a/b", "other::jq", "a b", "Jq", "jq=1", "jq*", &"a".repeat(101)] {
            assert!(check_name(name).is_err(), "{name}");
        }
        check_name("g++-12.1_x").unwrap();
    }

    #[test]
    fn a_closure_survives_cycles_and_drops_plumbing() {
        let depends = |name: &str| match name {
            "git" => vec!["perl".into(), "dpkg".into(), "a".into()],
            _ => vec!["git".into(), "a".into()],
        };
        assert_eq!(closure(&["git".into()], depends), ["git", "a"]);
    }
}
