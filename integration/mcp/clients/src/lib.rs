//! Registers aio-mcp with agents' clients.
