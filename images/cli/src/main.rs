//! Pull, import, build and export OCI images.

fn main() {}
