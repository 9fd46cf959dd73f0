//! The patterns of one ignore file.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use gix_glob::Pattern;
use gix_glob::pattern::Case;
use gix_glob::wildmatch::Mode;

pub const MAX_BYTES: u64 = 16 << 20;

pub struct Rules(Vec<Pattern>);

impl Rules {
    pub fn parse(text: &[u8]) -> Self {
        Self(gix_ignore::parse(text, false).map(|(pattern, _, _)| pattern).collect())
    }

    /// Whether the last pattern that matches ignores `path`, which is relative to the file's folder.
    pub fn verdict(&self, path: &Path, is_dir: bool) -> Option<bool> {
        let path = path.as_os_str().as_bytes();
        let name_at = path.iter().rposition(|byte| *byte == b'/').map(|slash| slash + 1);
        let matches = |pattern: &&Pattern| {
            pattern.matches_repo_relative_path(
                path.into(),
                name_at,
                Some(is_dir),
                Case::Sensitive,
                Mode::NO_MATCH_SLASH_LITERAL,
            )
        };
        self.0.iter().rfind(matches).map(|pattern| !pattern.is_negative())
    }
}
