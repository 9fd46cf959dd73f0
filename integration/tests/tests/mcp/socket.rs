//! The tools' socket inside the sandbox, and `mcp-cli`.
