//! A root filesystem, as a tarball or a folder, becomes an image of one layer.

use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::thread;

use aio_archive::{Digest, LayerOptions, pack_layer};
use aio_store::Adding;
use aio_store::oci::{self, Config, Descriptor, Manifest, Platform, Settings};
use aio_sys::state::StateDir;
use aio_sys::text::escaped;
use aio_sys::{Context, Error, Result, fail};

use super::source::Whole;
use crate::args::SettingArgs;

const BUFFER: usize = 64 << 10;

/// `None` if no flag sets any.
pub fn settings(args: &SettingArgs) -> Result<Option<Settings>> {
    let SettingArgs { env, entrypoint, cmd, user, workdir } = args;
    let mut settings = Settings {
        entrypoint: command("--entrypoint", entrypoint.as_deref())?,
        cmd: command("--cmd", cmd.as_deref())?,
        user: user.clone().unwrap_or_default(),
        working_dir: workdir.clone().unwrap_or_default(),
        ..Settings::default()
    };
    if workdir.as_ref().is_some_and(|path| !path.starts_with('/')) {
        fail!("--workdir takes an absolute path");
    }
    if let Some(bad) = env.iter().find(|text| !oci::is_assignment(text)) {
        fail!("--env takes NAME=VALUE with no blank in the name, not \"{bad}\"");
    }
    settings.set_variables(env);
    Ok((!env.is_empty() || [entrypoint, cmd, user, workdir].iter().any(|flag| flag.is_some()))
        .then_some(settings))
}

fn command(flag: &str, text: Option<&str>) -> Result<Vec<String>> {
    let text = text.unwrap_or_default().trim();
    let remedy = || format!("write it as {flag} '[\"sh\", \"-c\", \"echo hello\"]'");
    if text.starts_with('[') {
        serde_json::from_str(text)
            .map_err(|_| Error::new(format!("{flag} is not a JSON list of strings")).with_remedy(remedy()))
    } else if text.contains(['"', '\'']) {
        Err(Error::new(format!("{flag} is split at blanks, and knows no quotes")).with_remedy(remedy()))
    } else {
        Ok(text.split_whitespace().map(Into::into).collect())
    }
}

/// Returns the manifest. It holds no date, so the same files give the same digest.
pub fn add(
    adding: &mut Adding<'_>,
    whole: Whole,
    state: &StateDir,
    settings: Settings,
    platform: Platform,
) -> Result<Vec<u8>> {
    let (layer, diff_id) = match whole {
        Whole::Tarball(content, size) => adding.import_layer(content, size, None, None)?,
        Whole::Folder(path) if state.path().starts_with(&path) => {
            let error = Error::new(format!("it holds the store itself, {}", escaped(state.path())));
            return Err(error.with_remedy("set AIO_HOME to a folder outside it"));
        }
        Whole::Folder(path) => add_folder(adding, &path)?,
    };
    let Platform { architecture, os, variant } = platform;
    if os != "linux" {
        fail!("only an image for Linux can be stored");
    }
    let config =
        oci::to_json(&Config { architecture, variant, config: settings, ..Config::new(vec![diff_id]) });
    adding.add_blob(config.as_slice(), None)?;
    Ok(oci::to_json(&Manifest::new(Descriptor::of(oci::CONFIG, &config), vec![layer])))
}

fn add_folder(adding: &mut Adding<'_>, folder: &Path) -> Result<(Descriptor, Digest)> {
    let (reader, writer) = io::pipe().context(|| "cannot make a pipe")?;
    thread::scope(|scope| {
        let packer = thread::Builder::new().spawn_scoped(scope, move || {
            let mut out = BufWriter::with_capacity(BUFFER, writer);
            pack_layer(folder, &LayerOptions::default(), &mut out)?;
            out.flush().context(|| "cannot pack it")
        });
        let packer = packer.context(|| "cannot start a thread")?;
        let added = adding.import_layer(reader, None, None, None);
        // When one side fails, all that the other sees is the pipe's end.
        match packer.join().expect("packing does not panic") {
            Err(error) if added.is_ok() || error.errno() != Some(aio_sys::Errno::PIPE) => Err(error),
            _ => added,
        }
    })
}
