//! The `glob` argument, in the spellings that shells, ripgrep and editors have taught.

use std::ffi::OsStr;
use std::path::Path;

use aio_sys::{Error, Result, fail};
use globset::{ErrorKind, GlobBuilder, GlobSet, GlobSetBuilder};

use crate::Place;
use crate::bounds::PATH_BYTES;
use crate::text::clip;

/// The default one takes everything.
#[derive(Default)]
pub struct Glob {
    wanted: Option<GlobSet>,
    unwanted: GlobSet,
    /// The parts between the slashes of what is wanted.
    names: Vec<String>,
    /// The likeliest fault in the spelling, should nothing match.
    pub doubt: Option<&'static str>,
}

impl Glob {
    /// `roots` are the spellings of the searched folder.
    pub fn new(text: &str, place: &Place, roots: [&Path; 2]) -> Result<Self> {
        if text.len() > PATH_BYTES || text.matches('{').count() > 64 {
            fail!("`glob` is over {PATH_BYTES} bytes or has over 64 groups; use a simpler one");
        }
        let failed = |error: globset::Error| {
            Error::new(format!("cannot use the glob \"{}\": {}", clip(text, 0), error.kind()))
        };
        // Sets, because a lone matcher panics on a pattern that is too complex.
        let (mut wanted, mut unwanted, mut names) = (GlobSet::builder(), GlobSet::builder(), Vec::new());
        let mut doubt = "it must match a whole name, in the same case, as `*.rs` does";
        for part in alternatives(text) {
            let (part, negated) = part.strip_prefix('!').map_or((part, false), |rest| (rest, true));
            let name = part.trim_end_matches('/');
            let mut pattern = if part.starts_with('/') || part.starts_with("~/") {
                doubt = "an absolute one must lie inside `path`";
                let whole = place.resolve(part)?;
                let inside = roots.iter().find_map(|root| whole.strip_prefix(root).ok());
                inside.unwrap_or(&whole).display().to_string()
            } else if name.contains('/') {
                doubt = "one with a `/` starts at `path`, unless it begins with `**/`";
                name.trim_start_matches("./").into()
            } else {
                format!("**/{name}")
            };
            if pattern.is_empty() || name == "." {
                pattern = "**".into();
            } else if part.ends_with('/') {
                pattern += "/**";
            }
            add(if negated { &mut unwanted } else { &mut wanted }, &pattern).map_err(failed)?;
            if !negated {
                names.extend(pattern.split('/').map(String::from));
            }
        }
        let wanted = Some(wanted.build().map_err(failed)?).filter(|set| !set.is_empty());
        let doubt = Some(if wanted.is_some() { doubt } else { "`!` leaves out what follows it" });
        Ok(Self { wanted, unwanted: unwanted.build().map_err(failed)?, names, doubt })
    }

    pub fn wants(&self, relative: &Path) -> bool {
        self.wanted.as_ref().is_none_or(|set| set.is_match(relative))
    }

    pub fn excludes(&self, relative: &Path) -> bool {
        self.unwanted.is_match(relative)
    }

    pub fn spells_out(&self, name: &OsStr) -> bool {
        self.names.iter().any(|spelled| name == spelled.as_str())
    }
}

/// Splits at the commas outside `{}` and `[]`. The whole is one too, since a name may hold a comma.
fn alternatives(text: &str) -> impl Iterator<Item = &str> {
    let (mut open, mut escaped) = (0, false);
    let parts = text.split(move |c| {
        let plain = !escaped;
        escaped = plain && c == '\\';
        open += i32::from(plain && "{[".contains(c)) - i32::from(plain && "}]".contains(c));
        plain && c == ',' && open == 0
    });
    parts.map(str::trim).filter(|part| !part.is_empty()).chain(text.contains(',').then_some(text))
}

/// Brackets are both a class and themselves, since web frameworks have folders such as `[user-id]`.
fn add(set: &mut GlobSetBuilder, pattern: &str) -> Result<(), globset::Error> {
    let compile = |pattern: &str| GlobBuilder::new(pattern).literal_separator(true).build();
    match compile(pattern) {
        Ok(glob) => _ = set.add(glob),
        Err(error) if matches!(error.kind(), ErrorKind::InvalidRange(..)) && !pattern.contains('\\') => {}
        Err(error) => return Err(error),
    }
    if pattern.contains('[') && !pattern.contains('\\') {
        set.add(compile(&pattern.replace('[', "\\["))?);
    }
    Ok(())
}
