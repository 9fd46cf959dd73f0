//! The official conformance suite.

use aio_tests::*;

use super::{command_for, lend_sdks, serve_http};
use crate::client::Desk;

/// Each with its number of checks. The suite's other scenarios need tools or resources of its own, or prompts or
/// completion, which the server does not offer.
const SCENARIOS: [(&str, u32); 7] = [
    ("server-initialize", 1),
    ("ping", 1),
    ("tools-list", 1),
    ("logging-set-level", 1),
    ("resources-list", 1),
    ("server-sse-multiple-streams", 2),
    ("dns-rebinding-protection", 2),
];

#[apply(user_only)]
fn the_scenarios_without_fixtures_pass(w: &Desk) {
    lend_sdks(w);
    let Some(proxy) = command_for(w, "integration/tests/sdks/proxy.ts") else { return };
    let (_server, url) = serve_http(w);
    let mut proxy = w.start_host(&format!("exec {proxy} {url}"));
    let url = proxy.line();
    for (scenario, checks) in SCENARIOS {
        w.host(&format!("../node_modules/.bin/conformance server --url {url} --scenario {scenario}"))
            .ok()
            .shows(&format!("Passed: {checks}/{checks}, 0 failed, 0 warnings"));
    }
}
