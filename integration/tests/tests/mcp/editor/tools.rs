//! The tools, with nobody at the editor.

use aio_tests::*;

use super::lend_editor;
use crate::client::Desk;

#[apply(user_only)]
fn a_file_is_opened_changed_and_saved(w: &Desk) {
    let Some(editor) = lend_editor(w) else { return };
    let mut client = w.serve(&format!("-- {editor}"));
    client.call("vscode_open_file", json!({"path": "README"}));
    client.call("vscode_set_content", json!({"content": "x\n"}));
    client.call("vscode_get_content", json!({}));
    client.call("vscode_save_file", json!({}));
    assert_eq!(client.output("cat README"), "x");
}
