//! The knowledge in `rules.toml`, which explains each key, and its patterns.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::Source;
use crate::machine::TRIPLET;

pub static RULES: LazyLock<Rules> = LazyLock::new(|| {
    toml::from_str(&include_str!("../rules.toml").replace("{arch}", &TRIPLET))
        .expect("a test reads the rules")
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rules {
    pub leave_out: Vec<String>,
    pub leave_out_of_libraries: Vec<String>,
    pub plumbing: Vec<String>,
    pub self_updating: Vec<String>,
    pub implied: Vec<String>,
    pub glibc: Vec<String>,
    interpreters: BTreeMap<String, BTreeMap<String, String>>,
    aliases: BTreeMap<String, BTreeMap<String, String>>,
    package: Vec<PackageRule>,
    pub content: Vec<ContentRule>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PackageRule {
    name: String,
    pub add: Vec<String>,
    pub skip: Vec<String>,
    pub family: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ContentRule {
    pub when: Vec<String>,
    pub calls: Option<String>,
    pub libraries: Vec<String>,
    pub data: Vec<Vec<String>>,
    pub charsets: Vec<String>,
    pub of_glibc: bool,
    pub files: BTreeMap<String, String>,
    pub links: BTreeMap<String, String>,
    pub programs: BTreeMap<String, String>,
    pub variables: BTreeMap<String, Vec<String>>,
    pub unmapped: Vec<String>,
    pub pooled: Vec<String>,
    pub edits: Vec<Replacement>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Replacement {
    pub files: String,
    pub from: String,
    pub to: String,
}

impl Rules {
    pub fn alias(&self, source: Source, name: &str) -> Option<&str> {
        Some(self.aliases.get(&source.to_string())?.get(name)?)
    }

    pub fn interpreter(&self, source: Source, name: &str) -> Option<&str> {
        Some(self.interpreters.get(&source.to_string())?.get(name)?)
    }

    pub fn for_package(&self, name: &str) -> impl Iterator<Item = &PackageRule> {
        self.package.iter().filter(move |rule| matches(&rule.name, name))
    }
}

/// Whether the last of the patterns that matches is not an exception.
pub fn selects(patterns: &[String], path: &str) -> bool {
    let last = patterns.iter().rfind(|pattern| matches(pattern.trim_start_matches('!'), path));
    last.is_some_and(|pattern| !pattern.starts_with('!'))
}

/// Whether `pattern` matches `path` or a folder that it is in.
pub fn matches(pattern: &str, path: &str) -> bool {
    let Some((literal, after)) = pattern.split_once('*') else {
        return path.strip_prefix(pattern).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
    };
    let Some(rest) = path.strip_prefix(literal) else { return false };
    let (after, reach) = match after.strip_prefix('*') {
        Some(after) => (after, rest.len()),
        None => (after, rest.find('/').unwrap_or(rest.len())),
    };
    (0..=reach).filter_map(|at| rest.get(at..)).any(|rest| matches(after, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_names_and_what_is_below_them() {
        assert!(matches("share/doc", "share/doc/jq/README") && !matches("share/doc", "share/docker"));
        assert!(matches("lib/*.a", "lib/é.a") && !matches("lib/*.a", "lib/x/y.a"));
        assert!(matches("lib/**.a", "lib/x/y.a") && !matches("lib/**.a", "lib/x/y.ab"));
    }

    #[test]
    fn copyright_files_outlive_the_rest_of_the_documents() {
        assert!(selects(&RULES.leave_out, "share/doc/jq/README"));
        assert!(!selects(&RULES.leave_out, "share/doc/jq/copyright") && !selects(&RULES.leave_out, "bin/jq"));
    }

    #[test]
    fn edits_of_libraries_keep_their_length() {
        let edits = RULES.content.iter().flat_map(|rule| &rule.edits);
        edits
            .filter(|edit| edit.files.contains(".so"))
            .for_each(|edit| assert_eq!(edit.from.len(), edit.to.len()));
    }
}
