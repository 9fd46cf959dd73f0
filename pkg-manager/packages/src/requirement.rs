//! A name, and the versions of it that will do: `jq`, `jq=1.6`, `jq>=1,<2`.

use std::fmt;
use std::str::FromStr;

use crate::{Name, Version, quoted, stored_as_text};

const MAX_CLAUSES: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Requirement {
    pub name: Name,
    clauses: Vec<(Operator, Version)>,
}

stored_as_text!(Requirement);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Operator {
    In,
    NotIn,
    AtLeast,
    AtMost,
    Above,
    Below,
}

/// A sign comes before any that is a prefix of it.
const SIGNS: [(&str, Operator); 6] = [
    ("!=", Operator::NotIn),
    (">=", Operator::AtLeast),
    ("<=", Operator::AtMost),
    (">", Operator::Above),
    ("<", Operator::Below),
    ("=", Operator::In),
];

impl Requirement {
    pub fn allows(&self, version: &Version) -> bool {
        self.clauses.iter().all(|(operator, bound)| match operator {
            Operator::In => version.is_in(bound),
            Operator::NotIn => !version.is_in(bound),
            Operator::AtLeast => version.against(bound).is_ge(),
            Operator::AtMost => version.against(bound).is_le(),
            Operator::Above => version.against(bound).is_gt(),
            Operator::Below => version.against(bound).is_lt(),
        })
    }

    pub fn is_met_by(&self, package: &crate::Package) -> bool {
        self.name == package.name && self.allows(&package.version)
    }

    pub fn limits_versions(&self) -> bool {
        !self.clauses.is_empty()
    }

    /// The version after `=`, which is all that a source can be asked for.
    pub fn series(&self) -> Option<&Version> {
        self.clauses.iter().find(|(operator, _)| *operator == Operator::In).map(|(_, version)| version)
    }

    /// As one word of a shell command.
    pub fn for_shell(&self) -> String {
        let text = self.to_string();
        if text.contains(['<', '>', '!']) { format!("'{text}'") } else { text }
    }
}

impl From<Name> for Requirement {
    fn from(name: Name) -> Self {
        Self { name, clauses: Vec::new() }
    }
}

impl FromStr for Requirement {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, limits) = text.split_at(text.find(['=', '<', '>', '!']).unwrap_or(text.len()));
        let clause = |clause: &str| {
            let clause = clause.trim_ascii();
            let clause = if clause.starts_with("==") { &clause[1..] } else { clause };
            let (operator, version) = SIGNS
                .iter()
                .find_map(|(sign, operator)| Some((*operator, clause.strip_prefix(sign)?)))
                .ok_or_else(|| format!("{} needs one of = != >= <= > < before each version", quoted(text)))?;
            Ok::<_, String>((operator, version.trim_ascii().parse()?))
        };
        let name = name.trim_ascii().parse()?;
        if limits.split(',').count() > MAX_CLAUSES {
            return Err(format!("{} has more than {MAX_CLAUSES} conditions", quoted(text)));
        }
        let clauses = limits.split(',').filter(|_| !limits.is_empty()).map(clause);
        Ok(Self { name, clauses: clauses.collect::<Result<_, _>>()? })
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.name)?;
        for (at, (operator, version)) in self.clauses.iter().enumerate() {
            let sign = SIGNS.iter().find(|(_, known)| known == operator).map_or("", |(sign, _)| sign);
            write!(f, "{}{sign}{version}", if at == 0 { "" } else { "," })?;
        }
        Ok(())
    }
}
