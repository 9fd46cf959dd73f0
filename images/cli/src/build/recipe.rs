//! A recipe: finding it, and reading it into checked steps.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use aio_packages::Requirement;
use aio_profiles::{list, parse_toml, read_text};
use aio_store::Reference;
use aio_sys::text::escaped;
use aio_sys::{Context, Error, Result, fail};
use serde::Deserialize;

const BUILT_IN: [(&str, &str); 2] = [
    ("base", include_str!("../../../recipes/base.toml")),
    ("dev", include_str!("../../../recipes/dev.toml")),
];

pub struct Recipe {
    /// The image's name, unless the command line gives one.
    pub name: String,
    /// What `copy` and a base recipe start from. A built-in recipe has none.
    pub folder: Option<PathBuf>,
    pub base: Base,
    pub steps: Vec<Step>,
    /// `NAME=VALUE`.
    pub env: Vec<String>,
    pub workdir: Option<String>,
    pub user: Option<String>,
    pub entrypoint: Option<Vec<String>>,
    pub command: Option<Vec<String>>,
}

pub enum Base {
    Nothing,
    Recipe(PathBuf),
    Image(Reference),
}

pub enum Step {
    Packages(Vec<Requirement>),
    /// `to` is as the recipe spells it.
    Copy {
        from: PathBuf,
        to: String,
    },
    Run(Vec<String>),
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Written {
    name: Option<String>,
    #[serde(alias = "from")]
    base: Option<String>,
    #[serde(deserialize_with = "list")]
    packages: Vec<String>,
    env: Option<Variables>,
    workdir: Option<String>,
    user: Option<Scalar>,
    entrypoint: Option<Words>,
    #[serde(alias = "cmd")]
    command: Option<Words>,
    #[serde(alias = "steps")]
    step: Vec<WrittenStep>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct WrittenStep {
    #[serde(deserialize_with = "list")]
    packages: Vec<String>,
    copy: Option<PathBuf>,
    to: Option<String>,
    run: Option<Words>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a line for the shell, or a list of words")]
enum Words {
    Line(String),
    List(Vec<String>),
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a list of \"NAME=VALUE\", or a table of strings")]
enum Variables {
    One(String),
    List(Vec<String>),
    Table(BTreeMap<String, Scalar>),
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string or a whole number")]
enum Scalar {
    Text(String),
    Number(i64),
}

impl Recipe {
    /// `name` is a file, or else a built-in recipe.
    pub fn load(name: &Path) -> Result<Self> {
        match Self::built_in(name) {
            Some(recipe) if name.extension().is_none() && !name.is_file() => recipe,
            _ => {
                let folder = std::path::absolute(name).ok().and_then(|path| path.parent().map(Into::into));
                Self::parse(&read_text(name)?, name, folder)
            }
        }
    }

    /// The recipe that this one names as its base.
    pub fn load_base(&self, name: &Path) -> Result<Self> {
        let beside = self.folder.as_ref().map(|folder| folder.join(name));
        match (beside.as_ref().filter(|path| path.exists()), Self::built_in(name)) {
            (None, Some(recipe)) => recipe,
            _ => Self::load(&beside.unwrap_or_default()),
        }
    }

    fn built_in(name: &Path) -> Option<Result<Self>> {
        let (_, text) = BUILT_IN.iter().find(|(known, _)| name.with_extension("") == Path::new(known))?;
        Some(Self::parse(text, name, None))
    }

    fn parse(text: &str, path: &Path, folder: Option<PathBuf>) -> Result<Self> {
        let check = |written: Written| {
            let base = match written.base.as_deref().map(str::trim) {
                None | Some("scratch") => Base::Nothing,
                Some("host") => fail!("base: the host's own software cannot be part of an image"),
                Some(name) if name.ends_with(".toml") => Base::Recipe(inside("base", name.as_ref())?),
                Some(name) => Base::Image(name.parse().context(|| "base")?),
            };
            let mut steps = Vec::from_iter(packages(&written.packages)?);
            for (at, step) in written.step.into_iter().enumerate() {
                steps.push(step.check().context(|| format!("step {}", at + 1))?);
            }
            let env = written.env.map(Variables::into_list).unwrap_or_default();
            if let Some(bad) = env.iter().find(|text| text.find('=').is_none_or(|at| at == 0)) {
                fail!("env: expected NAME=VALUE, not \"{bad}\"");
            }
            if written.workdir.as_ref().is_some_and(|path| !path.starts_with('/')) {
                fail!("workdir must start with /");
            }
            Ok(Self {
                name: written
                    .name
                    .unwrap_or_else(|| path.file_stem().unwrap_or_default().to_string_lossy().into()),
                folder,
                base,
                steps,
                env,
                workdir: written.workdir,
                user: written.user.map(Scalar::into_text),
                entrypoint: written
                    .entrypoint
                    .map(|words| words.into_list(|line| format!("{line} \"$@\""), ["sh"])),
                command: written.command.map(|words| words.into_list(|line| line, [])),
            })
        };
        // TOML leaves the line ends inside a long string as they are, and a shell would trip over them.
        parse_toml(&text.replace("\r\n", "\n")).and_then(check).context(|| escaped(path).to_string())
    }
}

impl WrittenStep {
    fn check(self) -> Result<Step> {
        match (packages(&self.packages)?, self.copy, self.to, self.run) {
            (Some(step), None, None, None) => Ok(step),
            (None, Some(from), Some(to), None) if to.starts_with('/') => {
                inside("to", to.trim_start_matches('/').as_ref())?;
                Ok(Step::Copy { from: inside("copy", &from)?, to })
            }
            (None, Some(_), _, None) => fail!("copy needs to, a path that starts with /"),
            (None, None, None, Some(words)) => match words.into_list(|line| line, []) {
                words if words.is_empty() => fail!("run is empty"),
                words => Ok(Step::Run(words)),
            },
            _ => fail!(
                "expected one of packages, run, or copy with to; the image's own keys go above the first step"
            ),
        }
    }
}

impl Words {
    /// A line goes to the shell as `script` makes it, with `more` after it.
    fn into_list<const N: usize>(self, script: fn(String) -> String, more: [&str; N]) -> Vec<String> {
        match self {
            Self::List(words) => words,
            Self::Line(line) if line.trim().is_empty() => Vec::new(),
            Self::Line(line) => {
                ["/bin/sh", "-ec", &script(line)].into_iter().chain(more).map(Into::into).collect()
            }
        }
    }
}

impl Variables {
    fn into_list(self) -> Vec<String> {
        match self {
            Self::One(text) => vec![text],
            Self::List(list) => list,
            Self::Table(table) => {
                table.into_iter().map(|(name, value)| format!("{name}={}", value.into_text())).collect()
            }
        }
    }
}

impl Scalar {
    fn into_text(self) -> String {
        match self {
            Self::Text(text) => text,
            Self::Number(number) => number.to_string(),
        }
    }
}

fn packages(names: &[String]) -> Result<Option<Step>> {
    let parsed =
        names.iter().map(|text| text.trim().parse().map_err(|why| Error::new(format!("packages: {why}"))));
    parsed.collect::<Result<Vec<_>>>().map(|wanted| (!wanted.is_empty()).then_some(Step::Packages(wanted)))
}

/// A recipe may come with a project, so it names nothing outside its own folder.
fn inside(key: &str, path: &Path) -> Result<PathBuf> {
    let plain = |part| match part {
        Component::CurDir => None,
        Component::Normal(name) => Some(Ok(name)),
        _ => Some(Err(Error::new(format!("{key}: {} must not lead outside its folder", escaped(path))))),
    };
    path.components().filter_map(plain).collect()
}
