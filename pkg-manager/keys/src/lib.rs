//! Keys and signatures, in minisign's format.

use std::fs::{self, OpenOptions};
use std::io::{Cursor, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use aio_packages::stored;
use aio_sys::text::escaped;
use aio_sys::{Context, Error, Result, fail};
use minisign::{KeyPair, PError, SecretKey, SecretKeyBox, SignatureBox};

/// Of a key's or a signature's file.
pub const MAX_BYTES: u64 = 16 << 10;
const COMMENT: &str = "untrusted comment:";

pub struct PublicKey(minisign::PublicKey);

pub struct Signer {
    secret: SecretKey,
    pub public: String,
}

pub struct Signature(SignatureBox);

fn plain(error: PError) -> Error {
    Error::new(error.to_string())
}

/// Where [`generate`] puts the public key.
pub fn public_file(secret: &Path) -> PathBuf {
    secret.with_added_extension("pub")
}

/// Returns the public key. With an empty password, the secret key is protected by its file's mode alone.
pub fn generate(secret: &Path, comment: &str, password: String) -> Result<String> {
    let public = public_file(secret);
    if let Some(taken) = [secret, &public].into_iter().find(|path| path.symlink_metadata().is_ok()) {
        fail!("{} exists, and a key is never overwritten", escaped(taken));
    }
    let KeyPair { pk, sk } = KeyPair::generate_encrypted_keypair(Some(password)).map_err(plain)?;
    create(secret, &sk.to_box(Some(comment)).map_err(plain)?.into_string(), 0o600)?;
    create(&public, &pk.to_box().map_err(plain)?.into_string(), 0o644)
        .inspect_err(|_| drop(fs::remove_file(secret)))?;
    Ok(pk.to_base64())
}

fn create(path: &Path, content: &str, mode: u32) -> Result<()> {
    let cannot = || format!("cannot write {}", escaped(path));
    let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(path).context(cannot)?;
    let written = file.write_all(content.as_bytes()).and_then(|()| file.sync_data());
    written.inspect_err(|_| drop(fs::remove_file(path))).context(cannot)
}

/// The line of a key's file that holds the key. The file may be a pipe, from a secret store.
pub fn read_key_line(path: &Path) -> Result<String> {
    let bytes = fs::File::open(path).and_then(|file| stored::read_within(file, MAX_BYTES));
    let bytes = bytes.context(|| format!("cannot read the key {}", escaped(path)))?;
    let text = String::from_utf8_lossy(&bytes);
    let mut lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    Ok(lines.find(|line| !line.is_empty() && !line.starts_with(COMMENT)).unwrap_or_default().into())
}

/// The public key that `text` is, or that the file `text` holds, as one word.
pub fn read_public(text: &str) -> Result<Option<String>> {
    let line = match PublicKey::parse(text.trim()) {
        None if Path::new(text).exists() => read_key_line(Path::new(text))?,
        _ => text.trim().into(),
    };
    Ok(PublicKey::parse(&line).map(|_| line))
}

impl PublicKey {
    pub fn parse(line: &str) -> Option<Self> {
        // A secret key starts alike, and is longer.
        let key = minisign::PublicKey::from_base64(line).ok();
        key.filter(|key| line.starts_with("RW") && key.to_base64() == line).map(Self)
    }
}

impl Signer {
    /// `None` if the line is no secret key, or the password is another.
    pub fn unlock(line: &str, password: String) -> Option<Self> {
        let secret =
            SecretKeyBox::from(format!("{COMMENT}\n{line}\n")).into_secret_key(Some(password)).ok()?;
        Some(Self { public: minisign::PublicKey::from_secret_key(&secret).ok()?.to_base64(), secret })
    }

    /// The signature covers `comment` too.
    pub fn sign(&self, content: &[u8], comment: &str) -> Result<String> {
        Ok(minisign::sign(None, &self.secret, content, Some(comment), None).map_err(plain)?.into_string())
    }
}

impl Signature {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        // The library takes the length of the last line on trust.
        let is_whole = |text: &&str| {
            text.lines().nth(3).map(str::trim).is_some_and(|line| line.len() == 88 && line.ends_with("=="))
        };
        SignatureBox::from_string(str::from_utf8(bytes).ok().filter(is_whole)?).ok().map(Self)
    }

    /// Only a claim, until the signature [matches](Self::matches).
    pub fn comment(&self) -> String {
        self.0.trusted_comment().unwrap_or_default()
    }

    pub fn names(&self, key: &PublicKey) -> bool {
        self.0.keynum() == key.0.keynum()
    }

    pub fn matches(&self, content: &[u8], key: &PublicKey) -> bool {
        minisign::verify(&key.0, &self.0, Cursor::new(content), true, false, false).is_ok()
    }
}
