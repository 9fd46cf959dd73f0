//! The stored image of a plan, and its copy in the engine, which is known by its content alone.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, io};

use aio_launch::Plan;
use aio_launch::plan::Source;
use aio_sandbox::run::Run;
use aio_store::Store;
use aio_store::oci::Config;
use aio_sys::state::{StateDir, replace_file};
use aio_sys::{Context, Error, Result, fail};

use super::client::{Call, Client};

pub const REMEDY: &str = "name a stored image with --image (\"aio-image import DIR NAME\" stores a folder)";
const LOAD_WITHIN: Duration = Duration::from_secs(3600);
/// Holds, under a manifest's digest, the id that an engine gave to the image if that is not its configuration's.
const IDS: &str = "cache/docker-ids-1";

pub struct Image {
    store: Store,
    stored: aio_store::Image,
    config: Config,
    state: StateDir,
    pub id: String,
}

impl Image {
    pub fn of(run: &Run<'_>, plan: &Plan) -> Result<Self> {
        let layers: Vec<_> = match plan.mounts().next().map(|root| &root.source) {
            Some(Source::Overlay(root)) => root.lower.iter().collect(),
            _ => Vec::new(),
        };
        let is_folder = layers.iter().any(|layer| layer.folders.is_empty());
        let name = match &run.policy.image {
            aio_profiles::Image::Named { name, .. } if !is_folder => name,
            _ => {
                return Err(Error::new(
                    "the back end docker runs only a stored image, and neither host nor a folder",
                )
                .with_remedy(REMEDY));
            }
        };
        let store = Store::new(&run.caller.state);
        let planned = || layers.iter().flat_map(|layer| &layer.folders);
        let Some(stored) = store.lookup(name)?.filter(|stored| stored.distinct_layers().eq(planned())) else {
            fail!("the image {name} was replaced while the run began")
        };
        let (text, config) = store.config(&stored)?;
        super::config::judge(&text)?;
        let state = StateDir::at(run.caller.state.path().into());
        let noted = fs::read_to_string(state.path().join(IDS).join(stored.digest.hex())).ok();
        let id = match noted.filter(|id| is_digest(id)) {
            Some(id) => id,
            None => store.manifest(&stored)?.1.config.digest.to_string(),
        };
        Ok(Self { store, stored, config, state, id })
    }

    pub fn has(&self, path: &Path) -> bool {
        self.store.stack(&self.stored).follow(path).is_ok_and(|(_, kind)| kind.is_some())
    }

    /// `path` with the image's links followed.
    pub fn real(&self, path: &Path) -> Option<PathBuf> {
        self.store.stack(&self.stored).follow(path).ok().map(|(real, _)| Path::new("/").join(real))
    }

    /// Where the engine mounts a volume unasked, as written and with the image's links followed.
    pub fn volumes(&self) -> Vec<PathBuf> {
        let paths = self.config.config.other.get("Volumes").and_then(|list| list.as_object());
        let paths = paths.into_iter().flat_map(|list| list.keys());
        let both = |path: &String| {
            let path = aio_sys::paths::normalize(&Path::new("/").join(path));
            self.real(&path).into_iter().chain([path])
        };
        paths.flat_map(both).collect()
    }

    /// Only if the engine says so. One that does not answer must not be given an hour to load it.
    pub fn is_missing(&self, client: &Client) -> bool {
        client.ask(["image", "inspect", "--format", "{{.Id}}", &self.id]).is_err() && !client.is_frozen()
    }

    pub fn load(&mut self, client: &Client) -> Result<()> {
        let Some(program) = aio_sys::paths::companion("aio-image") else {
            fail!("aio-image, which would hand the image to the Docker engine, is not installed")
        };
        let (reader, writer) = io::pipe().context(|| "cannot make a pipe")?;
        let mut export = Command::new(program);
        // Named by its digest, it gets no tag that could replace one of the user's.
        export.args(["export", &self.stored.digest.to_string(), "-"]).stdin(Stdio::null());
        let export = Call::writing_to(export, Some(writer))?;
        let mut load = client.command(["load", "--quiet"]);
        load.stdin(reader);
        let said = Call::start(load)?.finish(LOAD_WITHIN).context(|| {
            let first_fault = export.complaint().filter(|words| !words.contains("broken pipe"));
            let first_fault = first_fault.map(|words| format!(": {words}")).unwrap_or_default();
            format!("cannot load the image into the Docker engine{first_fault}")
        })?;
        let Some(id) = said.split_whitespace().find(|word| is_digest(word)) else {
            fail!("the Docker engine did not load the image: {}", said.trim())
        };
        if id != self.id {
            self.id = id.to_string();
            replace_file(&self.state.create(IDS)?.join(self.stored.digest.hex()), self.id.as_bytes())?;
        }
        Ok(())
    }
}

fn is_digest(word: &str) -> bool {
    word.strip_prefix("sha256:")
        .is_some_and(|hex| hex.len() == 64 && hex.bytes().all(|digit| digit.is_ascii_hexdigit()))
}
