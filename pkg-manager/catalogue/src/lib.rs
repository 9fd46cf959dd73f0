//! Makes a folder that runs at `/usr/local/aio-pkgs/NAME` on any image, from what an ecosystem offers.
//!
//! A source lists the files that it has, in parts. [`bundle`] picks those that the programs need, and
//! [`relocate`] writes them out, changed for their new place. Nothing of a package runs on the host.

mod bundle;
mod bytecode;
mod disk;
mod elf;
mod machine;
mod offer;
mod places;
mod relocate;
mod rules;
mod script;
mod shim;
mod sources;
mod tool;
mod tree;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::str::FromStr;

use aio_packages::PREFIX;
use aio_sys::{Context, Error, Result, fail};

use crate::bundle::Bundle;
use crate::offer::{Answer, Offer};

/// The private parsers that `aio-fuzz` calls.
#[doc(hidden)]
pub mod fuzzed {
    pub use crate::elf::{Changes, Elf, rewrite, without_debugging};
    pub use crate::script::{Shebang, anchored, commands};
    pub use crate::sources::debian::{Packages, Record};
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Host,
    Apt,
    Conda,
    Dir,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Host => "host",
            Self::Apt => "apt",
            Self::Conda => "conda",
            Self::Dir => "dir",
        })
    }
}

impl FromStr for Source {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let all = [Self::Host, Self::Apt, Self::Conda, Self::Dir];
        all.into_iter()
            .find(|source| source.to_string() == text)
            .ok_or("expected host, apt, conda or dir".into())
    }
}

pub struct Request<'a> {
    /// For [`Source::Dir`], the folder's path.
    pub name: &'a str,
    /// A whole version, or its first numbers.
    pub version: Option<&'a str>,
    /// The first that has the name wins.
    pub sources: &'a [Source],
    /// An empty folder to fill.
    pub tree: &'a Path,
    /// An empty folder on the same filesystem, which the caller removes.
    pub scratch: &'a Path,
    /// Kept between builds. Others may use it at the same time.
    pub cache: &'a Path,
    /// Takes one line of progress.
    pub say: &'a dyn Fn(&str),
}

#[derive(Clone, Debug)]
pub struct Assembled {
    pub source: Source,
    pub name: String,
    pub version: String,
    pub summary: String,
    pub license: String,
    /// Relative to the tree.
    pub programs: BTreeMap<String, String>,
    /// The names of the shared libraries that were bundled.
    pub libraries: Vec<String>,
    /// Requirements, from a folder's description.
    pub dependencies: Vec<String>,
}

/// Fills `request.tree` from the first source that has the name.
pub fn assemble(request: &Request<'_>) -> Result<Assembled> {
    if let Some(version) = request.version {
        offer::check_version(version)?;
    }
    // The tools run in other folders.
    let [tree, scratch, cache] = [request.tree, request.scratch, request.cache]
        .map(|path| std::path::absolute(path).context(|| format!("cannot find {}", path.display())));
    let request = &Request { tree: &tree?, scratch: &scratch?, cache: &cache?, ..*request };
    let mut answers = Vec::new();
    for &source in request.sources {
        let failed = || format!("cannot build {} from {source}", request.name);
        match sources::ask(source, request).context(failed)? {
            Answer::Has(offer) => return build(source, *offer, request).context(failed),
            Answer::Lacks(reason) => answers.push(format!("{source}: {reason}")),
        }
    }
    let version = request.version.map(|version| format!("={version}")).unwrap_or_default();
    Err(Error::new(format!("cannot find {}{version} ({})", request.name, answers.join("; "))))
}

fn build(source: Source, offer: Offer, request: &Request<'_>) -> Result<Assembled> {
    let prefix = format!("{PREFIX}/{}", offer.name);
    let mut bundle = Bundle::gather(source, &offer, request.say)?;
    if bundle.tree.files().next().is_none() {
        fail!("it has no files");
    }
    relocate::write(&mut bundle, &prefix, request.tree)?;
    bytecode::complete(&bundle.tree, &prefix, request)?;
    Ok(Assembled {
        source,
        programs: bundle.programs,
        libraries: bundle.libraries.into_iter().collect(),
        summary: offer::one_line(&offer.summary),
        license: offer::one_line(&offer.license),
        name: offer.name,
        version: offer.version,
        dependencies: offer.dependencies,
    })
}
