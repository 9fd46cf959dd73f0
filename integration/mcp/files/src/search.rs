//! `file_search`: the lines that match a pattern.

use std::io;
use std::path::Path;

use aio_sys::{Error, Result, fail};
use grep_matcher::{LineTerminator, Matcher};
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Encoding, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::bounds::{PATTERN_BYTES, Rows};
use crate::walk::Walk;
use crate::{FileTool, Place, open, text};

const MOST_CONTEXT: usize = 100;
const LINE_BYTES: usize = 16 << 20;
const REGEX_BYTES: usize = 10 << 20;

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Search {
    /// A regular expression in Rust's syntax (no look-around), matched within one line.
    pub pattern: String,
    /// The folder or file to search. Default: the working directory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// Only files that match: `*.rs` by name at any depth, `src/**/*.{c,h}` from `path`, `!tests` to leave out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub glob: Option<String>,
    /// Take `pattern` as plain text.
    #[serde(default)]
    pub literal: bool,
    /// Match upper and lower case alike.
    #[serde(default)]
    pub ignore_case: bool,
    /// Lines to show before and after each match, up to 100. Default 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context: Option<usize>,
    /// Include .git and git-ignored files.
    #[serde(default)]
    pub all: bool,
    /// The files' encoding, such as gbk or utf-16le. Default utf-8.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub encoding: Option<String>,
    /// The results to skip: the last page's `next_offset`. Default 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offset: Option<u64>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct Found {
    pub matches: Vec<Match>,
    /// There is more: pass this as `offset`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_offset: Option<u64>,
    /// What was left out, and why.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct Match {
    pub path: String,
    /// From 1.
    pub line: u64,
    /// The line, without its ending. A long one is cut to 300 bytes around the match, marked with `…`.
    pub text: String,
    /// True for a line that is only near a match.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context: Option<bool>,
}

impl FileTool for Search {
    const NAME: &str = "file_search";
    const DESCRIPTION: &str = "Search the contents of files in the sandbox for a regular expression. Returns \
        matching lines with path and line number, sorted, about 10 KB a page. Skips binary files, and .git and \
        git-ignored files unless `all`.";
    type Output = Found;

    fn run(self, place: &Place) -> Result<Found> {
        let matcher = self.matcher()?;
        let mut searcher = self.searcher()?;
        let mut page = Rows::starting_at(self.offset);
        let walk = Walk::new(place, self.path.as_deref(), self.glob.as_deref(), self.all)?.files_only();
        let deadline = walk.deadline;
        let note = walk.run(usize::MAX, |item| {
            if item.kind.is_file() {
                let file = deadline.limit(open::options().read(true).open(item.path)?);
                let lines = Lines { page: &mut page, matcher: &matcher, path: item.shown };
                searcher.search_reader(&matcher, file, lines)?;
            }
            Ok(page.next_offset.is_none())
        })?;
        Ok(Found { matches: page.rows, next_offset: page.next_offset, note })
    }
}

impl Search {
    fn matcher(&self) -> Result<RegexMatcher> {
        if self.pattern.len() > PATTERN_BYTES {
            fail!("`pattern` is over {PATTERN_BYTES} bytes; use a shorter one");
        }
        RegexMatcherBuilder::new()
            .fixed_strings(self.literal)
            .case_insensitive(self.ignore_case)
            .multi_line(true)
            .crlf(true)
            .size_limit(REGEX_BYTES)
            .dfa_size_limit(REGEX_BYTES)
            .build(&self.pattern)
            .map_err(|error| {
                // The lines before the last draw the pattern with a caret under it.
                let message = error.to_string();
                let cause = message.lines().last().unwrap_or_default().trim_start_matches("error: ");
                Error::new(format!("cannot use the pattern \"{}\": {cause}", text::clip(&self.pattern, 0)))
                    .with_remedy("give a regular expression for one line, or set `literal` for plain text")
            })
    }

    fn searcher(&self) -> Result<Searcher> {
        let context = self.context.unwrap_or(0);
        if context > MOST_CONTEXT {
            fail!("`context` is over {MOST_CONTEXT} lines; lower it, or use file_read");
        }
        let name = text::encoding(self.encoding.as_deref())?.name();
        let encoding = self.encoding.as_ref().map(|_| Encoding::new(name)).transpose();
        Ok(SearcherBuilder::new()
            .encoding(encoding.map_err(|error| Error::new(format!("cannot search in {name}: {error}")))?)
            .line_terminator(LineTerminator::crlf())
            .binary_detection(BinaryDetection::quit(0))
            .heap_limit(Some(LINE_BYTES))
            .before_context(context)
            .after_context(context)
            .build())
    }
}

/// Puts one file's lines on the page.
struct Lines<'a> {
    page: &'a mut Rows<Match>,
    matcher: &'a RegexMatcher,
    path: &'a Path,
}

impl Lines<'_> {
    fn offer(&mut self, number: Option<u64>, bytes: &[u8], context: bool) -> bool {
        self.page.offer(|| {
            let line = String::from_utf8_lossy(bytes);
            let line = line.trim_end_matches(['\r', '\n']);
            let focus = self.matcher.find(line.as_bytes()).ok().flatten().map_or(0, |found| found.start());
            Match {
                path: self.path.display().to_string(),
                line: number.unwrap_or(0),
                text: text::clip(line, focus),
                context: context.then_some(true),
            }
        })
    }
}

impl Sink for Lines<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, line: &SinkMatch) -> io::Result<bool> {
        Ok(self.offer(line.line_number(), line.bytes(), false))
    }

    fn context(&mut self, _: &Searcher, line: &SinkContext) -> io::Result<bool> {
        Ok(self.offer(line.line_number(), line.bytes(), true))
    }
}
