//! `commit`: a named sandbox's image and what a snapshot has changed in it become a new image.

use std::fs::File;

use aio_profiles::User;
use aio_sandbox::caller::Caller;
use aio_sandbox::named::Sandbox;
use aio_sandbox::snapshot::Tag;
use aio_store::Store;
use aio_sys::output::print_line;
use aio_sys::{Context, Error, Result};

use crate::build::add_layer;
use crate::import;
use crate::names::{new_name, stored};

pub fn run(store: &Store, source: &str, name: &str) -> Result<()> {
    let Some((sandbox, tag)) = source.split_once('@') else {
        return Err(Error::new(format!("{source} names no snapshot")).with_remedy(format!(
            "take one with \"aio-run snapshot {source} TAG\", and commit {source}@TAG"
        )));
    };
    let (tag, name, caller): (Tag, _, _) = (tag.parse()?, new_name(name)?, Caller::detect()?);
    let found = Sandbox::find(&caller, sandbox)?;
    let (snapshot, settings) = (found.shelf().get(&tag)?, found.settings()?);
    let base = match (&settings.image, &settings.image_folder) {
        (Some(digest), _) => stored(store, digest)?,
        (None, Some(folder)) => import::folder(&caller.state, store, folder.as_ref())?,
        (None, None) => {
            return Err(Error::new(format!(
                "{sandbox} runs on this machine's own software, which is no image"
            ))
            .with_remedy("start a sandbox with --image, and commit that"));
        }
    };
    let (uid, gid) = settings.user;
    let image = add_layer(store, Some(&base), |path| {
        let out = File::create(path).context(|| "cannot write the layer")?;
        snapshot.pack_root(&caller, &store.stack(&base), User { uid, gid }, &out)
    });
    let image = image.context(|| format!("cannot commit {source}"))?;
    store.tag(&image, &name)?;
    print_line(image.digest)
}
