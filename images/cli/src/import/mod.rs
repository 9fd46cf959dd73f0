//! `import`: an image from a layout or an archive, or a new one from a root filesystem.

mod docker;
mod files;
mod layout;
mod root;
mod source;

use std::path::Path;

use aio_store::oci::{Platform, Settings};
use aio_store::{Image, Reference, Store};
use aio_sys::output::print_line;
use aio_sys::state::StateDir;
use aio_sys::text::escaped;
use aio_sys::{Context, Error, Result, fail};

use crate::args::ImportArgs;
use crate::names::new_name;
use crate::resolve::{Wanted, listing};
use files::Files;
use source::{Source, Whole};

/// What the user asked for, of a source that may hold several images.
struct Request<'a> {
    name: Reference,
    /// From `--ref`.
    choice: Option<&'a str>,
    wanted: Wanted,
}

enum Format {
    Layout(Files),
    Docker(Files, Vec<docker::Saved>),
    Root,
}

pub fn run(state: &StateDir, store: &Store, args: &ImportArgs) -> Result<()> {
    let wanted = Wanted::new(args.platform.as_deref())?;
    let request = Request { name: new_name(&args.name)?, choice: args.choice.as_deref(), wanted };
    let image =
        import(state, store, args, request).context(|| format!("cannot import {}", escaped(&args.source)))?;
    print_line(image.digest)
}

/// A root filesystem as an image with no name.
pub fn folder(state: &StateDir, store: &Store, path: &Path) -> Result<Image> {
    let (mut adding, whole) = (store.begin()?, Whole::Folder(path.into()));
    root::add(&mut adding, whole, state, Settings::default(), Platform::native())
        .and_then(|manifest| adding.commit(&manifest, &[]))
        .context(|| format!("cannot import {}", escaped(path)))
}

fn import(state: &StateDir, store: &Store, args: &ImportArgs, request: Request<'_>) -> Result<Image> {
    let settings = root::settings(&args.settings)?;
    let mut adding = store.begin()?;
    let Source { files, whole } = Source::open(&args.source, adding.scratch())?;
    let manifest = match files.map_or(Ok(Format::Root), format_of)? {
        Format::Root if request.choice.is_some() => {
            fail!("it is a root filesystem, so --ref has nothing to choose")
        }
        Format::Root => {
            root::add(&mut adding, whole, state, settings.unwrap_or_default(), request.wanted.platform)?
        }
        _ if settings.is_some() => {
            fail!("it is an image, which has its own settings; those flags are for a root filesystem")
        }
        Format::Layout(files) => layout::add(&mut adding, &files, &request)?,
        Format::Docker(files, saved) => docker::add(&mut adding, &files, &saved, &request)?,
    };
    adding.commit(&manifest, &[request.name])
}

/// An archive of both formats is taken as a layout, which keeps the image's digest.
fn format_of(files: Files) -> Result<Format> {
    let saved = docker::list(&files);
    let is_layout = files.has("oci-layout") || files.has("index.json") && files.has_layers();
    match saved {
        // Docker leaves the index empty when it saves an image by its id.
        Ok(saved) if !is_layout || layout::is_empty(&files) => Ok(Format::Docker(files, saved)),
        _ if is_layout => Ok(Format::Layout(files)),
        Err(error) if files.has_layers() => {
            Err(error).context(|| "it has layers, but is truncated or of an unknown format")
        }
        _ => Ok(Format::Root),
    }
}

impl Request<'_> {
    /// The images that `--ref` names. Without it, those that go by the new name or by its tag, or else all.
    fn narrow<'a, T>(&self, images: &'a [T], names: impl Fn(&T) -> Vec<String>) -> Result<Vec<&'a T>> {
        let with = |matches: &dyn Fn(&str) -> bool| {
            let found: Vec<_> =
                images.iter().filter(|image| names(image).iter().any(|name| matches(name))).collect();
            Some(found).filter(|found| !found.is_empty())
        };
        let means =
            |text: &str, name: &Reference| text.parse().is_ok_and(|parsed: Reference| parsed == *name);
        let Some(choice) = self.choice else {
            let by_tag = || with(&|text| Some(text) == self.name.tag.as_deref());
            return Ok(with(&|text| means(text, &self.name))
                .or_else(by_tag)
                .unwrap_or_else(|| images.iter().collect()));
        };
        let spelled_otherwise = || choice.parse().ok().and_then(|name| with(&|text| means(text, &name)));
        let found = with(&|text| text == choice).or_else(spelled_otherwise);
        found.ok_or_else(|| undecided(&format!("it has no image {choice}"), images.iter(), names))
    }
}

fn undecided<'a, T: 'a>(
    why: &str,
    images: impl Iterator<Item = &'a T>,
    names: impl Fn(&T) -> Vec<String>,
) -> Error {
    let choices = listing(images.filter_map(|image| names(image).into_iter().next()));
    Error::new(why).with_remedy(format!("--ref takes one of {choices}"))
}
