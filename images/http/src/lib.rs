//! The HTTP client of registries and package repositories.
//!
//! ```text
//! let client = Client::new("aio-pkg");
//! let response = client.get(url).context(|| format!("cannot fetch {url}"))?;   // any status is `Ok`
//! let index = read_body(response, 1 << 20)?;
//! ```

mod client;
mod failure;
mod url;

pub use client::{Client, Payload, Response, read_body, retry_after};
pub use failure::Failure;
pub use ureq::{ResponseExt, http};
pub use url::{is_loopback, parse_url, resolve, same_origin, shown};
