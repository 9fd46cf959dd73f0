//! A definition's image: pinned at its submission, and found again on any machine.

use std::path::Path;
use std::process::{Command, Stdio};

use aio_archive::Digest;
use aio_store::{Image, Reference, Store};
use aio_sys::process::die_with_caller;
use aio_sys::{Context, Error, Result, fail, paths};

use crate::draft::Draft;
use crate::entrypoint::joined;
use crate::{Catalog, Definition};

pub struct Pin {
    /// `REFERENCE@DIGEST`, or a digest alone. It is an index's where the registry had one.
    pub text: String,
    /// The digest of the configuration, which lists the layers. An export keeps it, where it may change the manifest's.
    pub id: Option<Digest>,
    /// It was made here, under a name that would be looked for among Docker Hub's own.
    pub is_local: bool,
}

impl Pin {
    pub fn read(draft: &Draft) -> Result<Self> {
        let is_pinned = |text: &str| {
            text.parse::<Digest>().is_ok() || text.parse().is_ok_and(|name: Reference| name.digest.is_some())
        };
        let text = draft.needed("image", |text| match is_pinned(text) {
            true => Ok(text.to_owned()),
            false => Err("it is not pinned by digest, as \"aio-mcp catalog submit\" would do"),
        })?;
        let id = draft
            .text("image-id")?
            .map(str::parse)
            .transpose()
            .map_err(|why| draft.fault("image-id", why))?;
        let is_local = draft.values.get("image-local").map_or(Some(false), toml::Value::as_bool);
        let is_local = is_local.ok_or_else(|| draft.fault("image-local", "expected true or false"))?;
        Ok(Self { is_local: is_local || text.starts_with("sha256:"), text, id })
    }

    /// Pins the image that `text` names now. A folder's path starts from `base`, and `as_name` is a name to suggest for it.
    pub fn take(store: &Store, text: &str, base: &Path, as_name: &str) -> Result<(Self, Image)> {
        let import = |what: &str, path: &Path| {
            Error::new(format!("{what} can change, so it cannot be pinned")).with_remedy(format!(
                "run \"aio-image import {} {as_name}\", and give {as_name} as the image",
                joined(&[path]).to_string_lossy()
            ))
        };
        if text == "host" {
            return Err(import("the host's software", Path::new("ROOT_FILESYSTEM")));
        }
        let is_path = text.starts_with(['/', '.', '~']);
        let may_be_path = !text.is_empty() && !text.contains([':', '@']) && base.join(text).exists();
        let image = match if is_path { Ok(None) } else { store.lookup(text) } {
            Ok(Some(image)) => image,
            _ if is_path || may_be_path => {
                let home = std::env::home_dir().zip(Path::new(text).strip_prefix("~").ok());
                let path = home.map_or_else(|| base.join(text), |(home, rest)| home.join(rest));
                return Err(import("a folder or an archive", &path));
            }
            Ok(None) if text.starts_with("sha256:") => {
                fail!("there is no image {text}; see \"aio-image list\"")
            }
            missing => missing.and_then(|_| pull(store, text, true))?,
        };
        let is_digest =
            text.len() >= 12 && image.digest.hex().starts_with(text.trim_start_matches("sha256:"));
        let name = match is_digest {
            true => store
                .list()?
                .into_iter()
                .find(|(_, named)| named.digest == image.digest)
                .map(|(name, _)| name),
            false => Some(text.parse()?),
        };
        let id = Some(store.manifest(&image)?.1.config.digest);
        let Some(name) = name else {
            return Ok((Self { text: image.digest.to_string(), id, is_local: true }, image));
        };
        let source = store.source_of(&image, &name)?;
        let was_pulled = || {
            let is_pulled = |(other, named): &(Reference, Image)| {
                named.digest == image.digest
                    && store.source_of(named, other).is_ok_and(|source| source.is_some())
            };
            store.list().map(|all| all.iter().any(is_pulled))
        };
        let is_local = name.full().starts_with("docker.io/library/") && source.is_none() && !was_pulled()?;
        let source = name.digest.or(source);
        let text = Reference { digest: source.or(Some(image.digest)), ..name }.to_string();
        Ok((Self { text, id, is_local }, image))
    }

    /// The image with the pinned digest, and whether `id` is of another. An index has one id for each platform.
    fn by_digest(&self, store: &Store) -> Result<Option<(Image, bool)>> {
        let Some(image) = store.lookup(&self.text)? else { return Ok(None) };
        let id = store.manifest(&image)?.1.config.digest;
        Ok(Some((image, self.id.is_some_and(|own| own != id))))
    }

    /// Whether a machine that lacks the pinned image could run another.
    pub fn has_foreign_id(&self, store: &Store) -> Result<bool> {
        Ok(self.by_digest(store)?.is_some_and(|(_, differs)| differs))
    }

    fn find(&self, store: &Store) -> Result<Option<Image>> {
        if let Some((image, differs)) = self.by_digest(store)? {
            if differs && self.text.ends_with(&image.digest.to_string()) {
                fail!(
                    "image-id is not that of {}; submit the definition anew, as another version",
                    self.text
                );
            }
            return Ok(Some(image));
        }
        let has_id = |image: &Image| {
            store.manifest(image).is_ok_and(|(_, found)| Some(found.config.digest) == self.id)
        };
        let twin = store.list()?.into_iter().find(|(_, image)| has_id(image));
        twin.map_or(Ok(None), |(_, image)| store.lookup(&image.digest.to_string()))
    }
}

fn pull(store: &Store, name: &str, shows_progress: bool) -> Result<Image> {
    let Some(program) = paths::companion("aio-image") else {
        fail!("{name} is not stored, and aio-image, which would pull it, is not installed")
    };
    let mut command = Command::new(program);
    die_with_caller(&mut command).arg("pull").stdin(Stdio::null()).stdout(Stdio::null());
    if shows_progress {
        command.stderr(Stdio::inherit())
    } else {
        command.arg("--quiet")
    };
    let ended = command.args(["--", name]).output().context(|| "cannot run aio-image")?;
    match (store.lookup(name)?, String::from_utf8_lossy(&ended.stderr).lines().next_back()) {
        (Some(image), _) => Ok(image),
        (None, Some(why)) => fail!("{}", why.trim_start_matches("aio-image: ")),
        (None, None) => fail!("{name} is not stored, and its pull failed"),
    }
}

impl Catalog {
    /// The definition's image if it is stored. From then on, `aio-image prune` spares it.
    pub(crate) fn stored_image(&self, definition: &Definition) -> Result<Option<Image>> {
        if let Some(digest) = self.own.held(&definition.digest)
            && let Some(image) = self.store.lookup(&digest.to_string())?
        {
            return Ok(Some(image));
        }
        let found = definition.image.find(&self.store)?;
        found.map(|image| self.own.hold(&definition.digest, &self.store, &image).map(|()| image)).transpose()
    }

    /// The definition's image, which is pulled if need be.
    pub fn image(&self, definition: &Definition, shows_progress: bool) -> Result<Image> {
        if let Some(image) = self.stored_image(definition)? {
            return Ok(image);
        }
        let pin = &definition.image;
        let pulled = match pin.is_local {
            true => Err(Error::new("it came from no registry")),
            false => pull(&self.store, &pin.text, shows_progress),
        };
        let image = pulled.context(|| format!("the image of {} is not stored", definition.label())).map_err(|error| {
            let name = format!("{}:{}", definition.name, definition.version);
            error.with_remedy(format!(
                "where it is, run \"aio-image export {} image.tar\", and here \"aio-image import image.tar {name}\"",
                pin.text
            ))
        })?;
        self.own.hold(&definition.digest, &self.store, &image).map(|()| image)
    }
}
