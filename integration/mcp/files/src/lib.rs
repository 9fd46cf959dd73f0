//! aio-mcp's file tools, which run inside the sandbox.
