//! `file_edit`: replaces exact text, and leaves every other byte as it is.

use std::borrow::Cow;
use std::ops::Range;
use std::path::Path;

use aio_sys::{Context, Result, fail};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::bounds::TEXT_BYTES;
use crate::save::{self, Target};
use crate::text::{self, BOM, NAME_THE_ENCODING};
use crate::{FileTool, Place, miss, open};

const LINES_NAMED: usize = 20;

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Edit {
    /// The file: absolute, relative to the working directory, or under ~/.
    pub path: String,
    /// The exact text to replace, indentation included. It must occur once, unless `all`.
    pub old: String,
    /// The text to put in its place.
    pub new: String,
    /// Replace every occurrence.
    #[serde(default)]
    pub all: bool,
    /// The file's encoding, such as gbk or utf-16le. Default utf-8.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub encoding: Option<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct Edited {
    /// The file that was changed, after following links.
    pub path: String,
    pub replacements: usize,
    /// The lines on which the first 20 matches began, before the edit.
    pub lines: Vec<u64>,
}

impl FileTool for Edit {
    const NAME: &str = "file_edit";
    const DESCRIPTION: &str = "Replace exact text in a file in the sandbox. If `old` is not found, or is found \
        more than once without `all`, nothing changes and the error says where to look. Plain newlines work in \
        CRLF files too.";
    type Output = Edited;

    fn run(self, place: &Place) -> Result<Edited> {
        let path = place.resolve(&self.path)?;
        self.edit(&path).context(|| format!("cannot edit {}", path.display()))
    }
}

impl Edit {
    fn edit(&self, path: &Path) -> Result<Edited> {
        let encoding = text::encoding(self.encoding.as_deref())?;
        if self.old.is_empty() {
            fail!("`old` is empty; give the text to replace, or use file_write");
        }
        let _changing = save::lock();
        let target = Target::find(path).context(|| "opening it")?;
        let bytes = open::whole(&target.path, TEXT_BYTES).context(|| "reading it")?;
        let Some(before) = encoding.decode_without_bom_handling_and_without_replacement(&bytes) else {
            fail!("it is not {}; {NAME_THE_ENCODING}", encoding.name());
        };
        // Some legacy encodings have two spellings of one character.
        if !text::encode(&before, encoding).is_ok_and(|again| *again == *bytes) {
            fail!(
                "saving it as {} would alter other bytes; check `encoding`, or use the shell",
                encoding.name()
            );
        }

        let finder = Finder::new(&before, &self.old);
        let (replacements, lines) = finder.check(self.all)?;
        let mut after = replace(&before, finder.matches(), &self.new)?;
        if before.starts_with(BOM) && !after.starts_with(BOM) {
            after.insert(0, BOM);
        }
        if after != before {
            target.save(&text::encode(&after, encoding)?).context(|| "saving it")?;
        }
        Ok(Edited { path: target.path.display().to_string(), replacements, lines })
    }
}

/// Finds `old` in a text, where a bare LF stands for either line ending.
struct Finder<'a> {
    text: Cow<'a, str>,
    old: Cow<'a, str>,
    /// The positions in `text` of the LFs whose CR was taken out.
    folded: Vec<usize>,
}

impl<'a> Finder<'a> {
    fn new(text: &'a str, old: &'a str) -> Self {
        if !text::has_bare_lf(old) || !text.contains("\r\n") {
            return Self { text: text.into(), old: old.into(), folded: Vec::new() };
        }
        let folded = text.match_indices("\r\n").enumerate().map(|(earlier, (at, _))| at - earlier).collect();
        Self { text: text.replace("\r\n", "\n").into(), old: old.replace("\r\n", "\n").into(), folded }
    }

    fn starts(&self) -> impl Iterator<Item = usize> {
        self.text.match_indices(&*self.old).map(|(at, _)| at)
    }

    /// Ranges of the original text.
    fn matches(&self) -> impl Iterator<Item = Range<usize>> {
        let original = move |at| at + self.folded.partition_point(|&lf| lf < at);
        self.starts().map(move |at| original(at)..original(at + self.old.len()))
    }

    /// Returns the number of matches and the lines of the first few, if the edit can go ahead.
    fn check(&self, all: bool) -> Result<(usize, Vec<u64>)> {
        let Some(first) = self.starts().next() else {
            fail!("`old` was not found; {}", miss::nearest(&self.text, &self.old));
        };
        let line = |at| text::count_lf(&self.text[..at]) + 1;
        let lines: Vec<u64> = self.starts().take(LINES_NAMED).map(line).collect();
        let count = self.starts().count();
        if !all && count > 1 {
            let named = lines.iter().map(u64::to_string).collect::<Vec<_>>().join(", ");
            let more = if count > LINES_NAMED { " and later" } else { "" };
            fail!(
                "`old` occurs {count} times, on lines {named}{more}; add the text around one, or set `all`"
            );
        }
        if !all && self.text[self.text.ceil_char_boundary(first + 1)..].contains(&*self.old) {
            fail!("`old` has overlapping matches from line {}; add the text around one", line(first));
        }
        Ok((count, lines))
    }
}

/// Each replacement takes the ending of the line that it starts on, or of the one before if that has none.
fn replace(text: &str, matches: impl Iterator<Item = Range<usize>>, new: &str) -> Result<String> {
    let new_with_crlf = text::with_crlf(new);
    let mut endings = text.match_indices('\n').map(|(at, _)| at);
    let mut ending = endings.next();
    let mut edited = String::with_capacity(text.len());
    let mut done = 0;
    for range in matches {
        while ending.is_some_and(|at| at < range.start)
            && let Some(next) = endings.next()
        {
            ending = Some(next);
        }
        edited.push_str(&text[done..range.start]);
        edited.push_str(if ending.is_some_and(|at| text[..at].ends_with('\r')) {
            &new_with_crlf
        } else {
            new
        });
        done = range.end;
        if edited.len() > 2 * TEXT_BYTES {
            fail!("the result would be over {} MiB; use the shell", (2 * TEXT_BYTES) >> 20);
        }
    }
    edited.push_str(&text[done..]);
    Ok(edited)
}
