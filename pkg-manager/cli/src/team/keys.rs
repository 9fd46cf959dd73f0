//! Keys and signatures, in minisign's format.

use std::fs::{self, OpenOptions};
use std::io::{Cursor, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use aio_archive::Digest;
use aio_packages::{Local, stored};
use aio_sys::output::print_line;
use aio_sys::state::StateDir;
use aio_sys::text::escaped;
use aio_sys::{Context, Error, Result, fail, paths};
use minisign::{KeyPair, PError, PublicKey, SecretKey, SecretKeyBox, SignatureBox};

use crate::say;

/// Of a key's or a signature's file.
pub const MAX_BYTES: u64 = 16 << 10;
/// With it unset, the secret key is protected by its file's mode alone.
const PASSWORD: &str = "AIO_PKG_PASSWORD";
const COMMENT: &str = "untrusted comment:";

/// The name holds the index's digest, so that renaming one file publishes an index and its signature at once.
pub fn signature_file(index: &[u8]) -> String {
    format!("index.{:.16}.minisig", Digest::of(index).hex())
}

pub fn default_file() -> Result<PathBuf> {
    Ok(Local::new(&StateDir::find()?).private_folder().join("publisher.key"))
}

/// Whether `path` is in `folder`, whichever links lead to either.
pub fn is_within(path: &Path, folder: &Path) -> bool {
    let real = |path| paths::real_or_future(&std::path::absolute(path).unwrap_or_default());
    real(path).starts_with(real(folder))
}

fn password() -> Option<String> {
    Some(std::env::var(PASSWORD).unwrap_or_default())
}

fn plain(error: PError) -> Error {
    Error::new(error.to_string())
}

pub fn generate(file: Option<PathBuf>) -> Result<()> {
    let secret = match file {
        Some(file) => file,
        None => Local::new(&StateDir::find()?).create().and_then(|()| default_file())?,
    };
    if StateDir::find().is_ok_and(|state| is_within(&secret, &Local::new(&state).shared_folder())) {
        fail!("cannot put a secret key in the local repository, which every sandbox reads");
    }
    let public = secret.with_added_extension("pub");
    if let Some(taken) = [&secret, &public].into_iter().find(|path| path.symlink_metadata().is_ok()) {
        fail!("{} exists, and a key is never overwritten", escaped(taken));
    }
    let KeyPair { pk, sk } = KeyPair::generate_encrypted_keypair(password()).map_err(plain)?;
    create(&secret, &sk.to_box(Some("aio-pkg secret key")).map_err(plain)?.into_string(), 0o600)?;
    create(&public, &pk.to_box().map_err(plain)?.into_string(), 0o644)
        .inspect_err(|_| drop(fs::remove_file(&secret)))?;
    say(format_args!("the secret key is {}, and the public key is {}", escaped(&secret), escaped(&public)));
    print_line(pk.to_base64())
}

fn create(path: &Path, content: &str, mode: u32) -> Result<()> {
    let cannot = || format!("cannot write {}", escaped(path));
    let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(path).context(cannot)?;
    let written = file.write_all(content.as_bytes()).and_then(|()| file.sync_data());
    written.inspect_err(|_| drop(fs::remove_file(path))).context(cannot)
}

/// The line of a key's file that holds the key. The file may be a pipe, from a secret store.
fn read_key_line(path: &Path) -> Result<String> {
    let bytes = fs::File::open(path).and_then(|file| stored::read_within(file, MAX_BYTES));
    let bytes = bytes.context(|| format!("cannot read the key {}", escaped(path)))?;
    let text = String::from_utf8_lossy(&bytes);
    let mut lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    Ok(lines.find(|line| !line.is_empty() && !line.starts_with(COMMENT)).unwrap_or_default().into())
}

fn parse_public(line: &str) -> Option<PublicKey> {
    // A secret key starts alike, and is longer.
    PublicKey::from_base64(line).ok().filter(|key| line.starts_with("RW") && key.to_base64() == line)
}

/// The public key that `text` is, or that the file `text` holds, as one word.
pub fn read_public(text: &str) -> Result<String> {
    let key = match parse_public(text.trim()) {
        None if Path::new(text).exists() => parse_public(&read_key_line(Path::new(text))?),
        key => key,
    };
    key.map(|key| key.to_base64()).ok_or_else(|| {
        Error::new("--key is neither a public key nor a file that holds one")
            .with_remedy("give what \"aio-pkg keygen\" printed, or its .pub file")
    })
}

pub struct Signer {
    secret: SecretKey,
    pub public: String,
}

impl Signer {
    pub fn open(path: &Path) -> Result<Self> {
        let line = read_key_line(path).map_err(|error| error.with_remedy("\"aio-pkg keygen\" makes one"))?;
        let unusable = |_| {
            Error::new(format!("{} is not a secret key, or its password is another", escaped(path)))
                .with_remedy(format!("a password goes in {PASSWORD}"))
        };
        let secret = SecretKeyBox::from(format!("{COMMENT}\n{line}\n"))
            .into_secret_key(password())
            .map_err(unusable)?;
        Ok(Self { public: PublicKey::from_secret_key(&secret).map_err(plain)?.to_base64(), secret })
    }

    pub fn sign(&self, index: &[u8], serial: u64) -> Result<String> {
        let comment = format!("aio-pkg index, serial {serial}");
        Ok(minisign::sign(None, &self.secret, index, Some(&comment), None).map_err(plain)?.into_string())
    }
}

pub fn check(index: &[u8], signature: &[u8], key: &str) -> Result<()> {
    let Some(key) = parse_public(key) else { fail!("the stored public key is invalid") };
    // The library takes the length of the last line on trust.
    let is_whole =
        |text: &&str| text.lines().nth(3).map(str::trim).is_some_and(|l| l.len() == 88 && l.ends_with("=="));
    let text = str::from_utf8(signature).ok().filter(is_whole);
    let Some(signature) = text.and_then(|text| SignatureBox::from_string(text).ok()) else {
        fail!("the signature of its index is malformed");
    };
    if signature.keynum() != key.keynum() {
        fail!("its index is signed by another key");
    }
    minisign::verify(&key, &signature, Cursor::new(index), true, false, false)
        .map_err(|_| Error::new("its index is altered: the signature does not match"))
}
