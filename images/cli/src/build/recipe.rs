//! A recipe: finding it, and reading it into checked steps.

use std::collections::BTreeMap;
use std::io;
use std::path::{Component, Path, PathBuf};

use aio_packages::Requirement;
use aio_profiles::{MAX_FILE_BYTES, list, parse_toml, read_text};
use aio_store::Reference;
use aio_store::oci::is_assignment;
use aio_sys::paths::real_or_future;
use aio_sys::text::escaped;
use aio_sys::{Context, Errno, Error, Result, Root, fail};
use rustix::fs::OFlags;
use serde::Deserialize;

const BUILT_IN: [(&str, &str); 3] = [
    ("base", include_str!("../../../recipes/base.toml")),
    ("dev", include_str!("../../../recipes/dev.toml")),
    ("all-in-one", include_str!("../../../recipes/all-in-one.toml")),
];

const COVERED: [&str; 6] = ["dev", "proc", "run", "sandbox", "sys", "tmp"];

pub struct Recipe {
    /// The image's name, unless the command line gives one.
    pub name: String,
    /// What `copy` and a base recipe start from. A built-in recipe has none.
    pub folder: Option<Root>,
    /// Tells it from any other recipe.
    pub origin: PathBuf,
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
    Programs {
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
    programs: Option<String>,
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
                let (text, path) = (read_text(name)?, std::path::absolute(name).unwrap_or_default());
                let folder = path.parent().and_then(|folder| Root::open(folder).ok());
                Ok(Self { origin: real_or_future(&path), ..Self::parse(&text, name, folder)? })
            }
        }
    }

    /// The recipe that this one names as its base. No link leads out of this one's folder.
    pub fn load_base(&self, name: &Path) -> Result<Self> {
        let read = || {
            let own = self.folder.as_ref().ok_or(Errno::NOENT)?;
            let folder = own.resolve(name.parent().unwrap_or(name), OFlags::PATH | OFlags::DIRECTORY)?;
            io::Result::Ok((io::read_to_string(own.read(name, MAX_FILE_BYTES)?.as_slice())?, folder))
        };
        match (read(), Self::built_in(name)) {
            (Err(error), Some(recipe)) if error.kind() == io::ErrorKind::NotFound => recipe,
            (read, _) => {
                let (text, folder) =
                    read.context(|| format!("cannot read {} in the recipe's folder", escaped(name)))?;
                Self::parse(&text, name, Some(folder.into()))
            }
        }
    }

    fn built_in(name: &Path) -> Option<Result<Self>> {
        let (_, text) = BUILT_IN.iter().find(|(known, _)| name.with_extension("") == Path::new(known))?;
        Some(Self::parse(text, name, None))
    }

    fn parse(text: &str, path: &Path, folder: Option<Root>) -> Result<Self> {
        let check = |written: Written| {
            let base = match written.base.as_deref().map(str::trim) {
                None | Some("scratch") => Base::Nothing,
                Some("host") => fail!("base: the host's own software cannot be part of an image"),
                Some(name) if name.ends_with(".toml") => Base::Recipe(inside("base", name.as_ref())?),
                Some(name) => Base::Image(name.parse().context(|| "base")?),
            };
            let mut steps = Vec::from_iter(packages(&written.packages)?);
            for (at, step) in written.step.into_iter().enumerate() {
                steps.push(step.check(written.workdir.as_deref()).context(|| format!("step {}", at + 1))?);
            }
            if steps.is_empty() && written.base.is_none() {
                fail!("it has no base, packages or step");
            }
            let env = written.env.map(Variables::into_list).unwrap_or_default();
            if let Some(bad) = env.iter().find(|text| !is_assignment(text)) {
                fail!("env: expected NAME=VALUE with no blank in the name, not \"{bad}\"");
            }
            if written.workdir.as_ref().is_some_and(|path| !path.starts_with('/')) {
                fail!("workdir must start with /");
            }
            Ok(Self {
                name: written
                    .name
                    .unwrap_or_else(|| path.file_stem().unwrap_or_default().to_string_lossy().into()),
                folder,
                origin: path.into(),
                base,
                steps,
                env,
                workdir: written.workdir,
                user: written.user.map(Scalar::into_text),
                entrypoint: written
                    .entrypoint
                    .map(|words| words.into_list(|line| format!("{} \"$@\"", line.trim_end()), ["sh"])),
                command: written.command.map(|words| words.into_list(|line| line, [])),
            })
        };
        // TOML leaves the line ends inside a long string as they are, and a shell would trip over them.
        parse_toml(&text.replace("\r\n", "\n")).and_then(check).context(|| escaped(path).to_string())
    }
}

impl WrittenStep {
    fn check(self, workdir: Option<&str>) -> Result<Step> {
        let to =
            self.to.map(|to| Path::new(workdir.unwrap_or_default()).join(to).to_string_lossy().into_owned());
        match (packages(&self.packages)?, self.copy, to, self.run, self.programs) {
            (Some(step), None, None, None, None) => Ok(step),
            (None, Some(from), Some(to), None, None) if to.starts_with('/') => {
                let place = destination("to", &to)?;
                // The working directory may not have been made yet.
                let is_folder =
                    to.ends_with("/.") || workdir.is_some_and(|workdir| Path::new(workdir) == Path::new(&to));
                let to = if is_folder { format!("{}/", Path::new("/").join(place).display()) } else { to };
                Ok(Step::Copy { from: inside("copy", &from)?, to })
            }
            (None, Some(_), _, None, None) => {
                fail!("copy needs to, a path that starts with / unless the recipe has a workdir")
            }
            (None, None, None, None, Some(to)) if to.starts_with('/') => {
                destination("programs", &to).map(|_| Step::Programs { to })
            }
            (None, None, None, None, Some(_)) => fail!("programs takes a folder that starts with /"),
            (None, None, None, Some(words), None) => match words.into_list(|line| line, []) {
                words if words.is_empty() => fail!("run is empty"),
                words => Ok(Step::Run(words)),
            },
            _ => fail!(
                "expected one of packages, run, or copy with to, or else programs; the image's own keys go above the first step"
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

/// An absolute path of the image, from its root.
fn destination(key: &str, path: &str) -> Result<PathBuf> {
    let place = inside(key, path.trim_start_matches('/').as_ref())?;
    if let Some(folder) = COVERED.iter().find(|folder| place.starts_with(folder)) {
        fail!("{key}: every sandbox has its own /{folder}, which would hide the copy; /var/tmp works");
    }
    Ok(place)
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
