//! The state of each version, and the choice of the one that may run.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, io};

use aio_archive::Digest;
use aio_keys::{PublicKey, Signature};
use aio_profiles::{MAX_FILE_BYTES as MAX_PROFILE_BYTES, Profile, parse_toml};
use aio_store::Store;
use aio_sys::paths::if_exists;
use aio_sys::state::StateDir;
use aio_sys::text::escaped;
use aio_sys::{Context, Error, Result, Root, fail};
use serde_json::{Value, json};

use crate::folder::{Folder, MAX_FILE_BYTES};
use crate::name::{Choice, Name, Selector, Version};
use crate::own::Own;
use crate::{Definition, say};

pub const DEFINITION: &str = "definition.toml";
pub const REJECTION: &str = "rejected.toml";
const MAX_APPROVALS: usize = 64;

pub struct Catalog {
    pub(crate) folder: Folder,
    pub(crate) own: Own,
    pub(crate) store: Store,
}

/// A definition that may run, as it was at one moment.
pub struct Approved {
    pub definition: Definition,
    signer: String,
}

#[derive(PartialEq)]
pub enum State {
    Pending,
    /// With the key.
    Approved(String),
    Untrusted(String),
    Altered,
    /// With the reason.
    Rejected(String),
}

/// One version in the folder.
pub struct Entry {
    pub name: Name,
    pub version: Version,
    pub state: State,
    pub text: Result<String>,
    file: PathBuf,
}

/// The signed comment of an approval. It has the key, so that an unknown signer can be told from a changed file.
pub fn statement(label: &str, key: &str) -> String {
    format!("aio-catalog 1: {label} is approved by {key}")
}

pub fn place(name: &Name, version: &Version) -> PathBuf {
    Path::new(name.as_str()).join(version.as_str())
}

impl State {
    pub fn word(&self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Approved(_) => "approved",
            Self::Untrusted(_) => "untrusted",
            Self::Altered => "altered",
            Self::Rejected(_) => "rejected",
        }
    }
}

impl Entry {
    pub fn label(&self) -> String {
        format!("{}@{}", self.name, self.version)
    }

    pub fn definition(&self) -> Result<Definition> {
        let definition =
            Definition::parse(self.text.as_ref().map_err(Error::clone)?, &escaped(&self.file).to_string())?;
        if definition.label() != self.label() {
            fail!("{} defines {}, and not {}", escaped(&self.file), definition.label(), self.label());
        }
        Ok(definition)
    }

    /// The key that lets it run, or why it may not.
    pub fn verdict(&self) -> Result<&str> {
        let label = self.label();
        let (why, remedy) = match &self.state {
            State::Approved(key) => return Ok(key),
            State::Pending => (
                "is pending: it is not approved yet".into(),
                format!(
                    "review it with \"aio-mcp catalog show {label}\", then run \"aio-mcp catalog approve {label}\""
                ),
            ),
            State::Untrusted(key) => (
                "is untrusted: it is signed by a key that you do not trust".into(),
                format!("if its owner confirms the key, run \"aio-mcp catalog trust {key}\""),
            ),
            State::Altered => (
                "is altered: it does not match its signature".into(),
                format!(
                    "restore {}, and submit a change as a new version",
                    escaped(self.file.parent().unwrap_or(&self.file))
                ),
            ),
            State::Rejected(reason) => {
                (format!("is rejected: {reason}"), "use or submit another version".into())
            }
        };
        Err(Error::new(format!("{label} {why}")).with_remedy(remedy))
    }
}

impl Approved {
    /// For the audit log.
    pub fn facts(&self) -> Value {
        let Definition { name, version, digest, image, policy, .. } = &self.definition;
        json!({
            "name": name.as_str(), "version": version.as_str(), "digest": digest, "image": image.text,
            "backend": policy.backend.to_string(), "signer": self.signer,
        })
    }
}

impl Catalog {
    /// The folder that `flag` or `AIO_CATALOG` names, if either does.
    pub fn chosen(flag: Option<&Path>) -> Result<Option<PathBuf>> {
        let variable = env::var_os("AIO_CATALOG").filter(|path| !path.is_empty()).map(PathBuf::from);
        let path = flag.map(PathBuf::from).or(variable).map(std::path::absolute).transpose();
        path.context(|| "cannot find the catalogue")
    }

    /// Without a folder, it is the user's own. It has no side effects.
    pub fn open(state: &StateDir, folder: Option<&Path>) -> Result<Self> {
        let folder = Folder::open(folder.map_or_else(|| state.path().join("catalog"), Into::into))?;
        Ok(Self { folder, own: Own(state.clone()), store: Store::new(state) })
    }

    pub fn names(&self) -> Result<Vec<Name>> {
        self.folder.names()
    }

    /// `None` for a folder that has none of a version's files.
    pub(crate) fn entry(&self, name: &Name, version: &Version) -> Result<Option<Entry>> {
        let folder = place(name, version);
        let files = self.folder.entries(&folder)?;
        let has = |name| files.iter().any(|file| file == name);
        let approvals = Vec::from_iter(
            files.iter().filter(|file| file.ends_with(".minisig")).map(|file| folder.join(file)),
        );
        if !has(DEFINITION) && !has(REJECTION) && approvals.is_empty() {
            return Ok(None);
        }
        let text = self.folder.read(&folder.join(DEFINITION), MAX_FILE_BYTES);
        let digest = text.as_ref().ok().map(|text| Digest::of(text.as_bytes()));
        let remembered = digest.map_or(Ok(None), |digest| self.own.rejection(&digest))?;
        // One that cannot be read still rejects.
        let filed = has(REJECTION)
            .then(|| self.folder.read(&folder.join(REJECTION), MAX_FILE_BYTES).unwrap_or_default());
        if let (Some(digest), Some(filed), None) = (digest, &filed, &remembered) {
            self.own.remember_rejection(&digest, filed)?;
        }
        let state = match (filed.or(remembered), &text) {
            (Some(rejection), _) => State::Rejected(reason_in(&rejection)),
            _ if approvals.is_empty() => State::Pending,
            _ if approvals.len() > MAX_APPROVALS => {
                fail!("{name}@{version} has more than {MAX_APPROVALS} signatures")
            }
            (None, Ok(text)) => self.verify(&format!("{name}@{version}"), text, &approvals),
            (None, Err(_)) => State::Altered,
        };
        let file = self.folder.path.join(folder).join(DEFINITION);
        Ok(Some(Entry { name: name.clone(), version: version.clone(), state, text, file }))
    }

    fn verify(&self, label: &str, text: &str, approvals: &[PathBuf]) -> State {
        struct Claim {
            key: String,
            is_trusted: bool,
            signature: Signature,
            inputs: Digest,
        }
        let definition = Digest::of(text.as_bytes());
        let read = |file: &PathBuf| {
            let content = self.folder.read(file, aio_keys::MAX_BYTES).ok()?;
            let signature = Signature::parse(content.as_bytes())?;
            let key = signature.comment().strip_prefix(&statement(label, ""))?.to_owned();
            let inputs = Digest::of(format!("1 {definition} {content}").as_bytes());
            Some(Claim { is_trusted: self.own.trusts(&key), key, signature, inputs })
        };
        let mut claims = Vec::from_iter(approvals.iter().filter_map(read));
        // Otherwise a change that its author has signed anew would pass for a new colleague's approval.
        if claims.iter().any(|claim| claim.is_trusted) {
            claims.retain(|claim| claim.is_trusted);
        }
        let holds = |Claim { key, is_trusted, signature, inputs }: &Claim| {
            let check = || PublicKey::parse(key).is_some_and(|key| signature.matches(text.as_bytes(), &key));
            if *is_trusted { self.own.verified(inputs, check) } else { check() }
        };
        match claims.into_iter().find(holds) {
            Some(Claim { key, is_trusted: true, .. }) => State::Approved(key),
            Some(Claim { key, .. }) => State::Untrusted(key),
            None => State::Altered,
        }
    }

    /// The newest comes first. Each is read when it is asked for.
    pub(crate) fn entries<'a>(&'a self, name: &'a Name) -> Result<impl Iterator<Item = Result<Entry>> + 'a> {
        Ok(self
            .folder
            .versions(name)?
            .into_iter()
            .filter_map(move |version| self.entry(name, &version).transpose()))
    }

    /// The entry under any spelling of `version`, and best under this one.
    pub(crate) fn lookup(&self, name: &Name, version: &Version) -> Result<Option<Entry>> {
        if let Some(entry) = self.entry(name, version)? {
            return Ok(Some(entry));
        }
        let equals = self.folder.versions(name)?.into_iter().filter(|known| known == version);
        equals.filter_map(|known| self.entry(name, &known).transpose()).next().transpose()
    }

    pub(crate) fn exactly(&self, name: &Name, version: &Version) -> Result<Entry> {
        self.lookup(name, version)?.ok_or_else(|| self.unknown(name, &format!("{name}@{version}")))
    }

    /// The newest that is signed and not rejected, even if it may not run: an older one must not take its place
    /// unnoticed. Failing that, the newest of all.
    pub(crate) fn latest(&self, name: &Name) -> Result<Entry> {
        let mut newest = None;
        for entry in self.entries(name)? {
            match entry? {
                entry @ Entry { state: State::Pending | State::Rejected(_), .. } => {
                    _ = newest.get_or_insert(entry)
                }
                entry => return Ok(entry),
            }
        }
        newest.ok_or_else(|| self.unknown(name, name.as_str()))
    }

    pub(crate) fn unknown(&self, name: &Name, wanted: &str) -> Error {
        let versions = self.folder.versions(name).unwrap_or_default();
        let remedy = match Vec::from_iter(versions.iter().take(10).map(Version::as_str)).join(", ") {
            _ if !self.folder.exists() => "that folder does not exist; AIO_CATALOG names another".into(),
            versions if versions.is_empty() => "see \"aio-mcp catalog list\"".into(),
            versions => format!("it has {versions}"),
        };
        Error::new(format!("there is no {wanted} in the catalogue {}", escaped(&self.folder.path)))
            .with_remedy(remedy)
    }

    /// The definition that `selector` means in `project`, if it may run.
    pub fn approved(&self, Selector { name, choice }: &Selector, project: Option<&Path>) -> Result<Approved> {
        let pins = project.filter(|_| *choice == Choice::Open).map(pins_of).transpose()?.unwrap_or_default();
        let pin = self.pin_of(name, &pins)?;
        let find = || {
            let entry = match pin.as_ref().unwrap_or(choice) {
                Choice::Exactly(version) => self.exactly(name, version)?,
                _ => self.latest(name)?,
            };
            Ok(Approved { signer: entry.verdict()?.into(), definition: entry.definition()? })
        };
        if pin.is_some() { find().context(|| format!("aio.toml pins {name}")) } else { find() }
    }

    fn pin_of(&self, name: &Name, pins: &BTreeMap<String, String>) -> Result<Option<Choice>> {
        // A pin that is spelt as the tool is must not be passed over.
        let means = |key: &str, name: &Name| {
            key.to_ascii_lowercase().parse().is_ok_and(|key: Name| key.tool() == name.tool())
        };
        if let Some((_, version)) = pins.iter().find(|(key, _)| means(key, name)) {
            return version
                .parse()
                .map(Some)
                .map_err(|why| Error::new(format!("aio.toml: catalog.{name}: {why}")));
        }
        // It may be a slip, or belong to another catalogue.
        let known = if pins.is_empty() { Vec::new() } else { self.names()? };
        if let Some(key) = pins.keys().find(|key| !known.iter().any(|name| means(key, name))) {
            say(format_args!("aio.toml pins {}, which this catalogue does not have", escaped(key)));
        }
        Ok(None)
    }
}

fn reason_in(rejection: &str) -> String {
    let fields = rejection.parse::<toml::Table>().unwrap_or_default();
    let reason = fields.get("reason").and_then(toml::Value::as_str).unwrap_or("no reason is on record");
    format!("{reason:.1000}")
}

/// From the host's `aio.toml`. It needs no trust, since it chooses among approved versions only.
fn pins_of(project: &Path) -> Result<BTreeMap<String, String>> {
    #[derive(serde::Deserialize)]
    struct Pins {
        #[serde(default)]
        catalog: BTreeMap<String, toml::Spanned<toml::Value>>,
    }
    let read = || {
        let bytes = Root::open(project)?.read(Path::new("aio.toml"), MAX_PROFILE_BYTES)?;
        io::read_to_string(bytes.as_slice())
    };
    let path = project.join("aio.toml");
    let origin = || escaped(&path).to_string();
    let text = if_exists(path.symlink_metadata()).and_then(|found| found.map(|_| read()).transpose());
    let Some(text) = text.context(|| format!("cannot read {}", origin()))? else {
        return Ok(BTreeMap::new());
    };
    // A misspelt table must not pass for a project without pins.
    parse_toml::<Profile>(&text).context(origin)?;
    let Pins { catalog } = parse_toml(&text).context(origin)?;
    // As a number, 1.10 would be 1.1.
    let as_written = |version: toml::Spanned<toml::Value>| {
        version.get_ref().as_str().unwrap_or(&text[version.span()]).into()
    };
    Ok(catalog.into_iter().map(|(key, version)| (key, as_written(version))).collect())
}
