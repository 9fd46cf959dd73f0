//! The five sets. What cannot be granted is a warning, as the spec asks.

use aio_launch::plan::Capabilities;
use caps::Capability;

use crate::{config, log};

/// `has_all` says that the process gets a user namespace, and with it every capability.
pub fn resolve(named: Option<&config::Capabilities>, has_all: bool) -> Capabilities {
    let Some(named) = named else { return Capabilities::default() };
    let own = || rustix::thread::capabilities(None).map_or(0, |own| own.permitted.bits());
    let available = if has_all { u64::MAX } else { own() };
    let mut ignored: Vec<&str> = Vec::new();
    let [bounding, permitted, effective, inheritable, ambient] =
        [&named.bounding, &named.permitted, &named.effective, &named.inheritable, &named.ambient].map(
            |names| {
                names.iter().fold(0, |bits, name| {
                    let bit = name.parse().map_or(0, |known: Capability| known.bitmask()) & available;
                    ignored.extend((bit == 0).then_some(name.as_str()));
                    bits | bit
                })
            },
        );
    if !ignored.is_empty() {
        ignored.sort_unstable();
        ignored.dedup();
        // The conformance suites match on these words.
        log::warn(&format!("ignoring unknown or unavailable capabilities: [{}]", ignored.join(" ")));
    }
    let raisable = permitted & inheritable;
    for name in named
        .ambient
        .iter()
        .filter(|name| name.parse().is_ok_and(|known: Capability| known.bitmask() & ambient & !raisable != 0))
    {
        log::warn(&format!("{name} cannot be ambient, since it is not both permitted and inheritable"));
    }
    Capabilities { bounding, permitted, effective, inheritable, ambient: ambient & raisable }
}
