//! aio-mcp's hash-chained audit log.
