//! Tokens, and the ids that tie a call's records together.

use aio_sys::{Context, Result};
use rustix::rand::{GetRandomFlags, getrandom};
use serde::Serialize;

#[derive(Clone, Serialize)]
pub struct Ids {
    /// This call's alone.
    pub request_id: String,
    /// The same for all calls of one client's connection.
    pub context_id: String,
    /// The client's, if it sends a W3C `traceparent`.
    pub trace_id: String,
}

impl Ids {
    pub fn new(context_id: String, traceparent: Option<&str>) -> Self {
        let is_id = |id: &&str| id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        let given = traceparent.and_then(|parent| parent.split('-').nth(1)).filter(is_id);
        let trace_id = given.map_or_else(|| format!("{:032x}", fastrand::u128(..)), Into::into);
        Self { request_id: short(), context_id, trace_id }
    }
}

pub fn short() -> String {
    format!("{:016x}", fastrand::u64(..))
}

/// Nobody can guess it.
pub fn token() -> Result<String> {
    let mut bytes = [0; 16];
    getrandom(&mut bytes, GetRandomFlags::empty()).context(|| "cannot make a token")?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}
