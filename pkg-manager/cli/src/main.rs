//! Build packages on the host, and install them inside any sandbox.

fn main() {}
