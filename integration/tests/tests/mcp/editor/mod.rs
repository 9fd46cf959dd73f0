//! The editor's tools, in a real VS Code.
