//! Names and versions, which are safe as parts of a path and of a tool's name.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

pub const TOOL_PREFIX: &str = "run_sandbox_";
/// Clients take a tool's name up to 64 characters.
const MAX_NAME: usize = 64 - TOOL_PREFIX.len();
const MAX_VERSION: usize = 64;
const LATEST: &str = "latest";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name(String);

/// Equal to another spelling of the same numbers, as 1.0 is to 1.0.0.
#[derive(Clone, Debug)]
pub struct Version {
    text: String,
    /// Without the zeros at the end.
    numbers: Vec<u64>,
    stage: Stage,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Early(Vec<Part>),
    Released,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Number(u64),
    Word(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Choice {
    /// The project's pin, or else the latest.
    Open,
    Latest,
    Exactly(Version),
}

/// `NAME[@VERSION]`.
#[derive(Clone, Debug, PartialEq)]
pub struct Selector {
    pub name: Name,
    pub(crate) choice: Choice,
}

impl Name {
    pub fn tool(&self) -> String {
        format!("{TOOL_PREFIX}{}", self.0.replace(['-', '.'], "_"))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_word = |word: &str| {
            !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit())
        };
        match text.trim() {
            name if !name.split(['-', '_', '.']).all(is_word) => {
                Err("expected lower-case letters and digits with - _ or . between them, as in python-pytest"
                    .into())
            }
            name if name.len() > MAX_NAME => {
                Err(format!("a name has at most {MAX_NAME} characters, since clients limit a tool's to 64"))
            }
            name => Ok(Self(name.into())),
        }
    }
}

impl FromStr for Version {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.eq_ignore_ascii_case(LATEST) {
            return Err(
                "\"latest\" always means the newest approved version; give a number such as 1.0".into()
            );
        }
        let text = text.strip_prefix(['v', 'V']).unwrap_or(text).to_ascii_lowercase();
        Self::read(text).ok_or_else(|| {
            format!("expected a version such as 3, 1.10 or 2.0.0-rc.1, of up to {MAX_VERSION} characters")
        })
    }
}

impl Version {
    fn read(text: String) -> Option<Self> {
        let (numbers, rest) =
            text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
        let mut numbers: Vec<u64> =
            numbers.split('.').map(|number| number.parse().ok()).collect::<Option<_>>()?;
        while numbers.last() == Some(&0) {
            numbers.pop();
        }
        let mut parts = Vec::new();
        for word in rest.strip_prefix('-').unwrap_or(rest).split(['.', '-']).filter(|_| !rest.is_empty()) {
            if word.is_empty() || !word.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
                return None;
            }
            // rc10 comes after rc9.
            let runs = word.as_bytes().chunk_by(|one, next| one.is_ascii_digit() == next.is_ascii_digit());
            let runs = runs.map(String::from_utf8_lossy);
            parts.extend(runs.map(|run| run.parse().map_or_else(|_| Part::Word(run.into()), Part::Number)));
        }
        let stage = if parts.is_empty() { Stage::Released } else { Stage::Early(parts) };
        (text.len() <= MAX_VERSION).then_some(Self { text, numbers, stage })
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl Ord for Version {
    fn cmp(&self, other: &Self) -> Ordering {
        (&self.numbers, &self.stage).cmp(&(&other.numbers, &other.stage))
    }
}

impl PartialOrd for Version {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Version {}

impl FromStr for Choice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case(LATEST) {
            Ok(Self::Latest)
        } else {
            text.parse().map(Self::Exactly)
        }
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once('@') {
            Some((name, version)) => Ok(Self { name: name.parse()?, choice: version.parse()? }),
            None => text.parse::<Name>().map(Self::from),
        }
    }
}

impl From<Name> for Selector {
    fn from(name: Name) -> Self {
        Self { name, choice: Choice::Open }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.choice {
            Choice::Open => self.name.fmt(f),
            Choice::Latest => write!(f, "{}@{LATEST}", self.name),
            Choice::Exactly(version) => write!(f, "{}@{version}", self.name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_order_by_number_and_a_pre_release_comes_first() {
        let versions =
            ["0", "0.9", "1.0-2", "1.0-beta", "1.0rc9", "1.0-rc.10", "v1", "1.0.1", "1.9", "1.10", "10"];
        let versions = versions.map(|text| text.parse::<Version>().unwrap());
        assert!(versions.is_sorted_by(|one, next| one < next), "{versions:?}");
        assert_eq!("V1.0.0".parse::<Version>(), "1".parse());
    }

    #[test]
    fn what_could_change_a_path_is_no_name_and_no_version() {
        for text in ["", ".", "..", "1/2", "1.", "1..2", "1-", "-1", "1 2", "1+a", "1-é", &"1.".repeat(40)] {
            assert!(text.parse::<Version>().is_err() && text.parse::<Name>().is_err(), "{text}");
        }
    }
}
