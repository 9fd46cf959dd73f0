//! The editor's tools.

use super::Tool;

pub fn all() -> Vec<Tool> {
    Vec::new()
}
