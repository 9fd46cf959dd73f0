//! aio-mcp's policy: which calls and commands an agent may make.
