//! What a tree of files should hold, and random edits to it.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

/// Prints each file below `data` as runs of equal lines, so a file that is cut short or mixed shows as such.
pub const LOOK: &str = "if test -e data; then find data/ -type f -size 0; grep -r '' data/ | uniq -c; fi";

/// By path: how many lines, and the text of each.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Files(BTreeMap<String, (usize, String)>);

pub struct Edit {
    pub path: String,
    /// `None` removes the file.
    content: Option<(usize, String)>,
}

impl Edit {
    /// Several, each of another path. The first writes a file.
    pub fn several(rng: &mut Rng) -> Vec<Self> {
        let mut numbers = Vec::from_iter(0..12);
        rng.shuffle(&mut numbers);
        numbers.truncate(rng.usize(3..9));
        let edit = |(at, number): (usize, usize)| Self {
            path: format!("data/{}{number}", ["", "a/", "a/b/", "c/"][number % 4]),
            content: (at == 0 || rng.u8(..5) > 0)
                .then(|| (1 << rng.u8(..12), format!("{:032x}", rng.u128(..)))),
        };
        numbers.into_iter().enumerate().map(edit).collect()
    }

    pub fn writes(&self) -> bool {
        self.content.is_some()
    }

    /// It prints `saved` after each edit, and can be repeated.
    pub fn script(edits: &[Self]) -> String {
        let line = |Self { path, content }: &Self| match content {
            None => format!("rm -f {path}; echo saved\n"),
            Some((lines, text)) => {
                let folder = path.rsplit_once('/').unwrap().0;
                format!("mkdir -p {folder}; {{ yes {text} || :; }} | head -n {lines} > {path}; echo saved\n")
            }
        };
        edits.iter().map(line).collect()
    }
}

impl Files {
    /// Reads what [`LOOK`] printed. A file that is not made of one line's repetitions has a count of 0.
    pub fn seen(output: &str) -> Self {
        let mut files = BTreeMap::new();
        for line in output.lines() {
            let (count, rest) = line.trim_start().split_once(' ').unwrap_or(("0", line));
            let (path, text) = rest.split_once(':').unwrap_or((rest, ""));
            let count = if files.contains_key(path) { 0 } else { count.parse().unwrap() };
            files.insert(path.to_owned(), (count, text.to_owned()));
        }
        Self(files)
    }

    pub fn after(&self, edits: &[Edit]) -> Self {
        let mut files = self.0.clone();
        for Edit { path, content } in edits {
            match content {
                Some(content) => files.insert(path.clone(), content.clone()),
                None => files.remove(path),
            };
        }
        Self(files)
    }

    pub fn differences<'a>(&'a self, other: &'a Self) -> BTreeSet<&'a String> {
        self.0.keys().chain(other.0.keys()).filter(|path| self.0.get(*path) != other.0.get(*path)).collect()
    }
}
