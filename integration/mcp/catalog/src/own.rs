//! What only this user decides and knows, which no catalogue can change.
//!
//! ```text
//! $AIO_HOME/catalog-state/
//!   secret.key, secret.key.pub    the user's key
//!   trusted/HEX                   by its digest, another key
//!   approved/HEX                  by the digest of a version's folder, that of what the user has signed there
//!   rejected/HEX                  by a definition's digest, a rejection that has been seen
//!   verified/HEX                  by the digest of a definition and a signature, that they match
//!   images/HEX/MANIFEST           by the same, a hard link that keeps its image stored
//! ```

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use aio_archive::Digest;
use aio_keys::{Signer, public_file, read_key_line};
use aio_store::{Image, Store};
use aio_sys::paths::if_exists;
use aio_sys::state::{StateDir, replace_file};
use aio_sys::text::escaped;
use aio_sys::{Context, Error, Result};

use crate::say;

const FOLDER: &str = "catalog-state";
const SECRET: &str = "secret.key";

pub struct Own(pub StateDir);

impl Own {
    pub fn folder(&self) -> PathBuf {
        self.0.path().join(FOLDER)
    }

    fn file(&self, kind: &str, digest: &Digest) -> PathBuf {
        self.folder().join(kind).join(digest.hex())
    }

    fn write(&self, kind: &str, digest: &Digest, content: &str) -> Result<()> {
        // Threads of one server would share the staged file.
        let _turn = self.lock(kind)?;
        replace_file(&self.file(kind, digest), content.as_bytes())
    }

    fn lock(&self, kind: &str) -> Result<File> {
        let folder = self.0.create(Path::new(FOLDER).join(kind))?;
        let locked = File::open(&folder).and_then(|file| file.lock().map(|()| file));
        locked.context(|| format!("cannot lock {}", escaped(&folder)))
    }

    /// Makes the key at its first use.
    pub fn signer(&self) -> Result<Signer> {
        let (_turn, secret) = (self.lock("")?, self.folder().join(SECRET));
        if secret.symlink_metadata().is_err() {
            let key = aio_keys::generate(&secret, "aio-mcp catalog secret key", String::new())?;
            say(format_args!("made your key; others accept it with \"aio-mcp catalog trust {key}\""));
        }
        let signer = Signer::unlock(&read_key_line(&secret)?, String::new());
        let signer = signer.ok_or_else(|| Error::new(format!("{} is not a secret key", escaped(&secret))))?;
        if self.key().as_ref() != Some(&signer.public) {
            let content = format!("untrusted comment: aio-mcp catalog public key\n{}\n", signer.public);
            replace_file(&public_file(&secret), content.as_bytes())?;
        }
        Ok(signer)
    }

    /// The user's public key, if there is one yet.
    pub fn key(&self) -> Option<String> {
        read_key_line(&public_file(&self.folder().join(SECRET))).ok()
    }

    pub fn trusts(&self, key: &str) -> bool {
        self.file("trusted", &Digest::of(key.as_bytes())).is_file()
            || self.key().is_some_and(|own| own == key)
    }

    pub fn trust(&self, key: &str) -> Result<()> {
        self.write(
            "trusted",
            &Digest::of(key.as_bytes()),
            &format!("untrusted comment: trusted key\n{key}\n"),
        )
    }

    /// Returns whether it was trusted.
    pub fn untrust(&self, key: &str) -> Result<bool> {
        let removed = if_exists(fs::remove_file(self.file("trusted", &Digest::of(key.as_bytes()))));
        removed.map(|removed| removed.is_some()).context(|| "cannot remove the record of trust")
    }

    pub fn trusted(&self) -> Result<Vec<String>> {
        let folder = self.folder().join("trusted");
        let mut keys = digests_in(&folder)
            .map(|key| read_key_line(&self.file("trusted", &key)))
            .collect::<Result<Vec<_>>>()?;
        keys.sort();
        Ok(keys)
    }

    /// Runs `check` unless it has passed for `inputs` before, since it takes a tenth of a launch.
    pub fn verified(&self, inputs: &Digest, check: impl FnOnce() -> bool) -> bool {
        let path = self.file("verified", inputs);
        // A record that cannot be made only costs time.
        let record = || self.0.create(Path::new(FOLDER).join("verified")).map(|_| File::create(&path));
        path.exists() || check().then(record).is_some()
    }

    /// The text of the definition's rejection, if one has been seen.
    pub fn rejection(&self, definition: &Digest) -> Result<Option<String>> {
        let path = self.file("rejected", definition);
        if_exists(fs::read_to_string(&path)).context(|| format!("cannot read {}", escaped(&path)))
    }

    pub fn remember_rejection(&self, definition: &Digest, text: &str) -> Result<()> {
        self.write("rejected", definition, text).and_then(|()| self.release(definition)).map(drop)
    }

    /// Records that the user signs `definition` as the version in `folder`. Returns false if that was another before.
    pub fn claim(&self, folder: &Path, definition: &Digest) -> Result<bool> {
        let key = Digest::of(folder.as_os_str().as_encoded_bytes());
        let (path, text) = (self.file("approved", &key), definition.to_string());
        match if_exists(fs::read_to_string(&path)).context(|| format!("cannot read {}", escaped(&path)))? {
            Some(known) => Ok(known == text),
            None => self.write("approved", &key, &text).map(|()| true),
        }
    }

    /// The manifest of the image that is kept for the definition.
    pub fn held(&self, definition: &Digest) -> Option<Digest> {
        digests_in(&self.file("images", definition)).next()
    }

    pub fn hold(&self, definition: &Digest, store: &Store, image: &Image) -> Result<()> {
        let _turn = self.lock("images")?;
        if self.held(definition) != Some(image.digest) {
            self.release(definition)?;
        }
        let link = self.0.create(self.file("images", definition))?.join(image.digest.hex());
        match fs::hard_link(store.record(image), &link) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            linked => linked.context(|| format!("cannot make {}", escaped(&link))),
        }
    }

    /// Returns whether an image was kept.
    pub fn release(&self, definition: &Digest) -> Result<bool> {
        let path = self.file("images", definition);
        let removed = if_exists(fs::remove_dir_all(&path));
        removed.map(|removed| removed.is_some()).context(|| format!("cannot remove {}", escaped(&path)))
    }
}

fn digests_in(folder: &Path) -> impl Iterator<Item = Digest> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| Digest::from_hex(entry.file_name().to_str()?))
}
