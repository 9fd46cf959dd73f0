//! Adding what the content rules ask for: libraries, data and character sets that no header names.

use std::collections::BTreeSet;

use aio_sys::Result;

use super::Bundle;
use crate::places::base_name;
use crate::rules::{ContentRule, RULES, matches};
use crate::tree::{Node, Tree};
use crate::{Source, machine};

pub const CHARSET_FOLDER: &str = "lib/gconv";

impl Bundle<'_> {
    pub(super) fn apply_rules(&mut self) -> Result<()> {
        for rule in &RULES.content {
            let applies = rule.calls.as_deref().is_some_and(|name| self.calls.contains(name))
                || self.tree.iter().any(|(path, _)| rule.when.iter().any(|pattern| matches(pattern, path)));
            if !applies || self.rules.iter().any(|&known| std::ptr::eq(known, rule)) {
                continue;
            }
            self.rules.push(rule);
            for name in &rule.libraries {
                self.provide(name, &[], &[]);
            }
            for places in &rule.data {
                let found = self.data(places, rule)?;
                found.iter().for_each(|(path, node)| self.add(path, path, node.clone()));
            }
            if !rule.charsets.is_empty() {
                self.add_charsets(rule)?;
            }
            for (path, text) in &rule.files {
                self.tree.add(path, Node::Made { content: text.clone().into(), executable: false });
            }
            for (path, target) in &rule.links {
                if self.tree.resolve(target).is_some() && self.tree.resolve(path).is_none() {
                    self.tree.set(path, Node::Link(target.clone()));
                }
            }
        }
        Ok(())
    }

    /// The files at the first of the places that has any, unless the package has some already.
    fn data(&self, places: &[String], rule: &ContentRule) -> Result<Tree> {
        let mut found = Tree::default();
        if places.iter().any(|place| self.tree.resolve(place).is_some()) {
            return Ok(found);
        }
        for place in places {
            let single = self.stock.get(place).map(|node| (place.as_str(), node));
            for (path, node) in self.stock.below(place).chain(single) {
                found.add(path, node.clone());
                let part = self.owners.get(path).map(|&at| &self.offer.parts[at]);
                let notice = part.map(|part| format!("share/doc/{}/copyright", part.name));
                if let Some((notice, node)) = notice.and_then(|notice| self.stock.file(&notice)) {
                    found.add(&notice, node.clone());
                }
            }
            if found.files().next().is_none()
                && (self.trusts_machine() || (rule.of_glibc && self.source == Source::Conda))
            {
                found = machine::data(place)?;
            }
            if found.files().next().is_some() {
                break;
            }
        }
        Ok(found)
    }

    /// glibc's modules for the rule's character sets, and the lines of its configuration that concern them.
    fn add_charsets(&mut self, rule: &ContentRule) -> Result<()> {
        let places = [format!("lib/{}/gconv", *machine::TRIPLET), "lib64/gconv".into(), "lib/gconv".into()];
        let (mut all, mut modules) = (String::new(), BTreeSet::new());
        for (path, node) in self.data(&places, rule)?.files() {
            let name = base_name(path);
            if let Some(module) =
                rule.charsets.iter().find(|&module| name.strip_suffix(".so") == Some(module))
            {
                modules.insert(module.as_str());
                self.add(&format!("{CHARSET_FOLDER}/{name}"), path, node.clone());
            } else if name == "gconv-modules" || name.ends_with(".conf") {
                all += &String::from_utf8_lossy(&node.content()?);
            }
        }
        let lines: Vec<Vec<_>> = all.lines().map(|line| line.split_whitespace().collect()).collect();
        let mut sets = BTreeSet::new();
        let mut kept = Vec::new();
        for words in &lines {
            if let ["module", from, to, module, ..] = words[..]
                && modules.contains(module)
            {
                sets.extend([from, to]);
                kept.push(words);
            }
        }
        kept.extend(
            lines.iter().filter(|words| matches!(words[..], ["alias", _, set] if sets.contains(set))),
        );
        if !kept.is_empty() {
            let content = kept.iter().flat_map(|words| (words.join(" ") + "\n").into_bytes()).collect();
            self.tree
                .add(&format!("{CHARSET_FOLDER}/gconv-modules"), Node::Made { content, executable: false });
        }
        Ok(())
    }
}
