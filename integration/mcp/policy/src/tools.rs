//! The tools that rules can name, and their arguments.

use crate::glob;

pub const TOOLS: &[(&str, &[&str])] = &[
    ("shell_execute", &["command", "timeout", "cwd", "background", "terminal", "max_output"]),
    ("shell_output", &["job", "stream", "offset", "wait", "max_output"]),
    ("shell_input", &["job", "text", "close", "wait"]),
    ("shell_kill", &["job", "signal"]),
    ("file_read", &["path", "offset", "limit", "column", "encoding"]),
    ("file_write", &["path", "content", "append", "encoding"]),
    ("file_edit", &["path", "old", "new", "all", "encoding"]),
    ("file_list", &["path", "glob", "depth", "all", "offset"]),
    (
        "file_search",
        &["pattern", "path", "glob", "literal", "ignore_case", "context", "all", "encoding", "offset"],
    ),
    ("file_delete", &["path", "recursive"]),
    ("file_transfer", &["direction", "path", "data", "offset", "length", "sha256", "last"]),
    ("sandbox_context", &[]),
    ("sandbox_changes", &["path", "patch", "offset"]),
    ("sandbox_checkpoint", &["tag"]),
    ("sandbox_restore", &["tag"]),
    ("package_install", &["names"]),
];

/// Families whose tools are not known in advance.
const OPEN_FAMILIES: [&str; 3] = ["browser_", "vscode_", "run_sandbox_"];

pub fn is_open(pattern: &str) -> bool {
    OPEN_FAMILIES.iter().any(|family| pattern.starts_with(family))
}

/// The arguments of each tool that `pattern` names.
pub fn arguments(pattern: &str) -> impl Iterator<Item = &'static [&'static str]> {
    TOOLS.iter().filter(move |(name, _)| glob::matches(pattern, name)).map(|&(_, arguments)| arguments)
}
