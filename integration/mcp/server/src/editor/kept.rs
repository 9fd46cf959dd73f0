//! The unsaved text that a server leaves for the next one: `sandboxes/NAME/unsaved-ID.json`, a stored format.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::path::Path;

use aio_sys::text::escaped;
use aio_sys::{Context, Result, fail};
use serde::{Deserialize, Serialize};

use super::work::Text;
use crate::hub::Hub;
use crate::{ids, lock, say};

const PREFIX: &str = "unsaved-";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    /// By path in the sandbox, or by `untitled:` and a name.
    files: BTreeMap<String, Text>,
}

/// At the server's end.
pub fn keep_unsaved(hub: &Hub) {
    let (folder, files) = (hub.sandbox.named.folder(), lock(&hub.editor_work).texts());
    if files.is_empty() || !hub.sandbox.named.exists() {
        return;
    }
    let write = || {
        // Its mode is 0600.
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(&serde_json::to_vec(&Stored { format: FORMAT, files })?)?;
        file.persist(folder.join(format!("{PREFIX}{}.json", ids::short()))).map(drop).map_err(io::Error::from)
    };
    write()
        .context(|| format!("cannot keep the editor's unsaved changes in {}", escaped(folder)))
        .unwrap_or_else(say);
}

/// Takes over what earlier servers have left, and returns the paths. What cannot be taken stays.
pub fn take_unsaved(hub: &Hub) -> Vec<String> {
    let entries = fs::read_dir(hub.sandbox.named.folder()).into_iter().flatten().flatten();
    let stored = entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes()));
    let take_or_tell = |entry: fs::DirEntry| {
        take(hub, &entry.path()).unwrap_or_else(|error| {
            let file = entry.path();
            hub.sandbox.note(format!(
                "Unsaved changes that an earlier server left stay in {} on the host: {error}.",
                escaped(&file)
            ));
            Vec::new()
        })
    };
    stored.flat_map(take_or_tell).collect()
}

fn take(hub: &Hub, file: &Path) -> Result<Vec<String>> {
    let bytes = match fs::read(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        read => read.context(|| "cannot read it")?,
    };
    let Ok(Stored { format: FORMAT, files }) = serde_json::from_slice(&bytes) else {
        fail!("it is damaged, or of another release of aio-mcp");
    };
    let mut work = lock(&hub.editor_work);
    if !work.has_room_for(&files) {
        fail!("the editor has other unsaved changes to the same files, or too many");
    }
    // Of two servers, only the one that removes the file has its text.
    if fs::remove_file(file).is_err() {
        return Ok(Vec::new());
    }
    let paths = files.keys().cloned().collect();
    work.inherit(files);
    Ok(paths)
}
