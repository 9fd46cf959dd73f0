//! Where the tests' web sites are, on the sandbox's own loopback.

pub const PORT: u16 = 8123;
pub const SITE: &str = "http://localhost:8123";
