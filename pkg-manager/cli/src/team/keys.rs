//! The publisher's key, and the signature of an index.

use std::path::{Path, PathBuf};

use aio_archive::Digest;
pub use aio_keys::MAX_BYTES;
use aio_keys::{PublicKey, Signature};
use aio_packages::Local;
use aio_sys::output::print_line;
use aio_sys::state::StateDir;
use aio_sys::text::escaped;
use aio_sys::{Error, Result, fail, paths};

use crate::say;

/// With it unset, the secret key is protected by its file's mode alone.
const PASSWORD: &str = "AIO_PKG_PASSWORD";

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

fn password() -> Result<String> {
    let given = std::env::var_os(PASSWORD).unwrap_or_default();
    given.into_string().map_err(|_| Error::new(format!("{PASSWORD} is not UTF-8")))
}

pub fn generate(file: Option<PathBuf>) -> Result<()> {
    let secret = match file {
        Some(file) => file,
        None => Local::new(&StateDir::find()?).create().and_then(|()| default_file())?,
    };
    if StateDir::find().is_ok_and(|state| is_within(&secret, &Local::new(&state).shared_folder())) {
        fail!("cannot put a secret key in the local repository, which every sandbox reads");
    }
    let key = aio_keys::generate(&secret, "aio-pkg secret key", password()?)?;
    let public = aio_keys::public_file(&secret);
    say(format_args!("the secret key is {}, and the public key is {}", escaped(&secret), escaped(&public)));
    print_line(key)
}

/// The public key that `text` is, or that the file `text` holds, as one word.
pub fn read_public(text: &str) -> Result<String> {
    aio_keys::read_public(text)?.ok_or_else(|| {
        Error::new("--key is neither a public key nor a file that holds one")
            .with_remedy("give what \"aio-pkg keygen\" printed, or its .pub file")
    })
}

pub struct Signer {
    key: aio_keys::Signer,
    pub public: String,
}

impl Signer {
    pub fn open(path: &Path) -> Result<Self> {
        let line = aio_keys::read_key_line(path);
        let line = line.map_err(|error| error.with_remedy("\"aio-pkg keygen\" makes one"))?;
        let key = aio_keys::Signer::unlock(&line, password()?).ok_or_else(|| {
            Error::new(format!("{} is not a secret key, or its password is another", escaped(path)))
                .with_remedy(format!("a password goes in {PASSWORD}"))
        })?;
        Ok(Self { public: key.public.clone(), key })
    }

    pub fn sign(&self, index: &[u8], serial: u64) -> Result<String> {
        self.key.sign(index, &format!("aio-pkg index, serial {serial}"))
    }
}

pub fn check(index: &[u8], signature: &[u8], key: &str) -> Result<()> {
    let Some(key) = PublicKey::parse(key) else { fail!("the stored public key is invalid") };
    match Signature::parse(signature) {
        None => fail!("the signature of its index is malformed"),
        Some(signature) if !signature.names(&key) => fail!("its index is signed by another key"),
        Some(signature) if signature.matches(index, &key) => Ok(()),
        Some(_) => fail!("its index is altered: the signature does not match"),
    }
}
