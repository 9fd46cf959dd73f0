//! The table that tells `shim/paths.c` where a package's files went.

use std::collections::BTreeSet;

use aio_sys::{Result, fail};

use crate::Source;
use crate::bundle::{Bundle, CHARSET_FOLDER, LIBRARY_FOLDER, PROGRAM_FOLDERS};
use crate::elf::{self, Changes, Elf};
use crate::machine::TRIPLET;
use crate::places::{is_shared_library, joined};
use crate::rules::matches;

pub const NAME: &str = "libaio-paths.so";
pub const LIBC: &str = "lib/libc.so.6";
const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/shim.so"));
const MARKER: &[u8] = b"\0aio-pkg's table of paths";
const TABLE_BYTES: usize = 32768;
const LOCALES: &str = "lib/locale";
const CERTIFICATES: [&str; 2] = ["etc/ssl/certs", "etc/pki"];
const IMAGES_STORES: [&str; 2] = ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"];
const NOTICES: [&str; 2] = ["share/doc", "share/licenses"];

#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum Kind {
    /// Data and plug-ins must be of the program's own version.
    PackageFirst = b'p',
    /// Configuration is the image's, where it has any.
    ImageFirst = b'i',
    /// The same, but only for the calls that TLS libraries use, so that a script sees what the image has.
    Streams = b's',
    /// For starting a program that the image does not have.
    Programs = b'x',
    /// What `getenv` answers for a variable that is not set, if that path exists.
    Variable = b'v',
    /// `NAME=VALUE`, shown to glibc alone.
    Glibc = b'g',
}

pub struct Entry {
    pub kind: Kind,
    pub key: String,
    pub value: String,
}

/// Whether the package's C library is a glibc that has `dlsym` in it, as from 2.34.
pub fn suits(bundle: &Bundle<'_>) -> Result<bool> {
    let Some((_, libc)) = bundle.tree.file(LIBC) else { return Ok(false) };
    Ok(Elf::parse(&libc.content()?)?.is_some_and(|libc| libc.mentions("GLIBC_2.34")))
}

pub fn entries(bundle: &Bundle<'_>, prefix: &str) -> Vec<Entry> {
    let mut entries = Vec::new();
    let mut add = |kind, key: &str, value| entries.push(Entry { kind, key: key.into(), value });
    let has = |place: &str| bundle.tree.resolve(place).is_some();
    // conda-forge's files have been told the prefix.
    if bundle.source != Source::Conda {
        for place in CERTIFICATES.into_iter().filter(|place| has(place)) {
            add(Kind::Streams, &format!("/{place}"), joined(prefix, place));
        }
        let programs = PROGRAM_FOLDERS.into_iter().filter(|folder| has(folder));
        let programs = programs.map(|folder| (Kind::Programs, folder));
        let is_pooled = |place| bundle.rules.iter().flat_map(|rule| &rule.pooled).any(|one| one == place);
        let data = data_places(bundle).into_iter().map(|place| {
            match place.starts_with("etc/") || is_pooled(place) {
                true => (Kind::ImageFirst, place),
                false => (Kind::PackageFirst, place),
            }
        });
        for (kind, place) in data.chain(programs) {
            let system: &[&str] = match place.split('/').next() {
                Some("etc" | "opt") => &[""],
                Some("lib" | "lib64" | "bin" | "sbin") => &["/usr", ""],
                _ => &["/usr"],
            };
            let origins = bundle.offer.origins.iter().map(String::as_str).filter(|&origin| origin != prefix);
            for top in origins.chain(system.iter().copied()) {
                add(kind, &format!("{top}/{place}"), joined(prefix, place));
            }
        }
    }
    for (name, places) in bundle.rules.iter().flat_map(|rule| &rule.variables) {
        if let Some(place) = places.iter().find(|place| has(place)) {
            add(Kind::Variable, name, joined(prefix, place));
        }
    }
    // OpenSSL would otherwise take the package's store, which lacks the authorities that were added to the image.
    for store in IMAGES_STORES {
        add(Kind::Variable, "SSL_CERT_FILE", store.into());
    }
    for (name, place) in [("LOCPATH", LOCALES), ("GCONV_PATH", CHARSET_FOLDER)] {
        if has(place) {
            add(Kind::Glibc, name, format!("{name}={prefix}/{place}"));
        }
    }
    entries
}

/// The topmost places that belong to some software and not to the system, such as `share/git-core`.
fn data_places<'a>(bundle: &'a Bundle<'_>) -> BTreeSet<&'a str> {
    let architecture = format!("lib/{}/", *TRIPLET);
    let unmapped = || bundle.rules.iter().flat_map(|rule| &rule.unmapped).map(String::as_str);
    let places = bundle.tree.iter().filter(|(path, _)| !is_shared_library(path)).filter_map(|(path, _)| {
        let shared = [&architecture, "lib/", "lib64/", "libexec/", "share/", "etc/", "opt/"];
        let start = shared.iter().find(|&&folder| path.starts_with(folder))?.len();
        Some(path[start..].find('/').map_or(path, |end| &path[..start + end]))
    });
    // A compiler looks at this folder itself before it looks for a header.
    let headers = bundle.tree.get("include/stdio.h").map(|_| "include");
    let mut places: BTreeSet<_> = places.chain(headers).collect();
    places.retain(|place| {
        !unmapped().chain(NOTICES).chain(["etc/ssl", "etc/pki"]).any(|pattern| matches(pattern, place))
    });
    places
}

pub fn library(entries: &[Entry], prefix: &str) -> Result<Vec<u8>> {
    let mut table = Vec::new();
    for Entry { kind, key, value } in entries {
        table.extend([&[*kind as u8], key.as_bytes(), b"\0", value.as_bytes(), b"\0"].concat());
    }
    if table.len() >= TABLE_BYTES {
        fail!("its {} folders of data do not fit into a table of {TABLE_BYTES} bytes", entries.len());
    }
    table.resize(TABLE_BYTES, 0);
    let mut library = LIBRARY.to_vec();
    let at = memchr::memmem::find(LIBRARY, MARKER).expect("the library has its table");
    library[at..at + TABLE_BYTES].copy_from_slice(&table);
    // Needing the C library makes that start first.
    let run_path = &joined(prefix, LIBRARY_FOLDER);
    elf::rewrite(library, &Changes { interpreter: None, run_path, first_library: Some("libc.so.6") })
}
