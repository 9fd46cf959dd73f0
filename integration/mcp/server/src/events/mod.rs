//! What happens in the sandbox without being a call's result.

use serde_json::{Value, json};

use crate::hub::Hub;
use crate::ids::Ids;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    PageLoad,
    PageConsole,
    Download,
    FileChange,
    JobExit,
    EditorSave,
    Component,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::PageLoad => "page.load",
            Self::PageConsole => "page.console",
            Self::Download => "download",
            Self::FileChange => "file.change",
            Self::JobExit => "job.exit",
            Self::EditorSave => "editor.save",
            Self::Component => "component",
        }
    }
}

impl Hub {
    /// `ids` are those of the call that has caused it, if one has. It never waits for a subscriber.
    pub fn publish(&self, kind: Kind, ids: Option<&Ids>, data: Value) {
        if kind != Kind::PageConsole {
            self.record_object("event", ids, &json!({"kind": kind.name(), "data": data}));
        }
    }
}
