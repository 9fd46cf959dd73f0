//! Holds every page against the policy, and says why one could not be loaded.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::sync::atomic::Ordering;

use aio_sandbox::named::Aftermath;
use aio_sandbox::network::Denial;
use aio_sys::Error;
use serde_json::{Value, json};

use super::cdp::BROWSER;
use super::tabs::Tabs;
use super::text::{clipped, text_of};
use super::turn::Turn;
use crate::hub::Hub;
use crate::ids::Ids;
use crate::shell::denial_notes;
use crate::{blocking, lock};

/// Of the end of the sandbox's network log.
const LOG_BYTES: u64 = 256 << 10;
const BY_POLICY: &str = "net::ERR_BLOCKED_BY_CLIENT";
/// What a denial looks like from inside.
const UNREACHED: [&str; 6] = [
    "NAME_",
    "CONNECTION_",
    "ADDRESS_UNREACHABLE",
    "INTERNET_DISCONNECTED",
    "EMPTY_RESPONSE",
    "SSL_PROTOCOL",
];

/// The host, without brackets, and the port.
fn destination(url: &str) -> Option<(String, u16)> {
    let url: hyper::Uri = url.split(['?', '#', '…']).next()?.parse().ok()?;
    let port = url.port_u16().unwrap_or(if url.scheme_str()? == "https" { 443 } else { 80 });
    Some((url.host()?.trim_matches(['[', ']']).to_ascii_lowercase(), port))
}

/// The denials that are the log's last word on these destinations. Reading them afterwards costs a call that
/// succeeds nothing, and leaves out those of the agent's commands.
fn last_denials(hub: &Hub, destinations: &[(String, u16)]) -> io::Result<Vec<Denial>> {
    let (mut log, mut tail) = (File::open(hub.sandbox.named.network_log())?, Vec::new());
    log.seek(SeekFrom::Start(log.metadata()?.len().saturating_sub(LOG_BYTES)))?;
    log.take(2 * LOG_BYTES).read_to_end(&mut tail)?;
    let lines = tail.rsplit(|byte| *byte == b'\n');
    let records = Vec::from_iter(lines.filter_map(|line| serde_json::from_slice::<Value>(line).ok()));
    let denial = |(host, port): &(String, u16)| {
        let names = [host.clone(), format!("{host}:{port}"), format!("[{host}]:{port}")];
        let record = records.iter().find(|record| names.iter().any(|name| record["destination"] == *name))?;
        let rule = record["remedy"]
            .as_str()
            .and_then(|flag| Some(flag.strip_prefix("--allow ")?.trim_matches('\'')));
        // A name alone would allow only the web's own ports.
        let has_own_port = |rule| rule == host && ![80, 443].contains(port);
        Some(Denial {
            destination: text_of(&record["destination"]).into(),
            reason: record["reason"].as_str().or(record["error"].as_str())?.into(),
            rule: rule.map(|rule| if has_own_port(rule) { format!("{rule}:{port}") } else { rule.into() }),
        })
    };
    Ok(destinations.iter().filter_map(denial).collect())
}

fn is_loopback(host: &str) -> bool {
    host == "localhost"
        || host.ends_with(".localhost")
        || host
            .parse::<std::net::IpAddr>()
            .is_ok_and(|address| address.is_loopback() || address.is_unspecified())
}

impl Tabs {
    /// Has each page wait for a verdict, as long as the policy has a rule on addresses.
    pub fn follow_policy(&self) {
        let is_needed = self.hub.policy().has_url_rules();
        match (self.is_guarded.swap(is_needed, Ordering::Relaxed), is_needed) {
            (false, true) => {
                self.cdp.tell(BROWSER, "Fetch.enable", json!({"patterns": [{"resourceType": "Document"}]}));
            }
            (true, false) => self.cdp.tell(BROWSER, "Fetch.disable", json!({})),
            _ => {}
        }
    }

    /// For an address that a page has chosen. `frame` has asked for it.
    pub fn judge(&self, frame: &str, url: &str) -> aio_sys::Result<()> {
        let tab = self.find(|tab| tab.state().frames.contains_key(frame));
        let ids = tab.and_then(|tab| tab.state().ids.clone());
        let ids = ids.unwrap_or_else(|| Ids::new(self.hub.id.clone(), None));
        self.hub.permit(&ids, "browser_navigate", json!({"url": url}))
    }

    pub fn judge_request(&self, params: &Value) {
        let (id, request) = (&params["requestId"], &params["request"]);
        let url = [text_of(&request["url"]), text_of(&request["urlFragment"])].concat();
        match self.judge(text_of(&params["frameId"]), &url) {
            Ok(()) => self.cdp.tell(BROWSER, "Fetch.continueRequest", json!({"requestId": id})),
            Err(refusal) => {
                self.hub.sandbox.note(format!("The browser was kept from a page. {refusal}"));
                self.cdp.tell(
                    BROWSER,
                    "Fetch.failRequest",
                    json!({"requestId": id, "errorReason": "BlockedByClient"}),
                );
            }
        }
    }
}

impl Turn<'_> {
    /// Notes why the sandbox has kept the tab from what it has asked for.
    pub async fn explain_denials(&self) {
        let mut urls = Vec::new();
        for request in lock(&self.tab.logs).network.iter_mut().filter(|request| !request.is_explained) {
            let Some(error) = &request.error else { continue };
            urls.extend(UNREACHED.iter().any(|kind| error.contains(kind)).then(|| request.url.clone()));
            request.is_explained = true;
        }
        self.explain(&urls).await;
    }

    async fn explain(&self, urls: &[String]) {
        let mut destinations = Vec::from_iter(urls.iter().filter_map(|url| destination(url)));
        destinations.retain(|(host, _)| !is_loopback(host));
        destinations.sort();
        destinations.dedup();
        let hub = self.tabs.hub;
        let Some(((host, _), up)) = destinations.first().zip(hub.sandbox.known()) else { return };
        if up.description.net == "none" {
            return self.call.note(format!(
                "The sandbox has no network (--net none), so it cannot reach {host}. Only the user can change that, \
                with \"--allow {host}\" after -- in \"aio-mcp install\" or \"aio-mcp serve\"."
            ));
        }
        let denials = blocking(move || Ok(last_denials(hub, &destinations).unwrap_or_default())).await;
        let aftermath = Aftermath { denials: denials.unwrap_or_default(), ..Aftermath::default() };
        denial_notes(&aftermath, hub.sandbox.name(), true).into_iter().for_each(|note| self.call.note(note));
    }

    /// `error` is Chromium's, such as `net::ERR_NAME_NOT_RESOLVED`.
    pub async fn failure(&self, url: &str, error: &str) -> Error {
        lock(&self.tab.logs)
            .network
            .iter_mut()
            .for_each(|request| request.is_explained |= request.error.is_some());
        self.explain(&[url.into()]).await;
        let failure = Error::new(format!("cannot load {}: {error:.100}", clipped(url, 200)));
        let hub = self.tabs.hub;
        let is_apart = hub.sandbox.known().is_some_and(|up| up.description.net != "host");
        let remedy: String = match (error, destination(url)) {
            (BY_POLICY, _) => "the policy refuses it".into(),
            ("net::ERR_CONNECTION_REFUSED", Some((host, port))) if is_loopback(&host) && is_apart => format!(
                "nothing listens on the sandbox's port {port}. If the server is on the host, the user can let it in \
                with: aio-run allow {} --host-port {port}",
                hub.sandbox.name()
            ),
            ("net::ERR_CERT_AUTHORITY_INVALID", _) => {
                "the site's authority is unknown. The user can name its file in the sandbox's SSL_CERT_FILE, which the \
                browser reads if p11-kit-modules is installed".into()
            }
            ("net::ERR_ABORTED", _) => "it has no content, or the browser cannot show its kind of address".into(),
            _ => return failure,
        };
        failure.with_remedy(remedy)
    }
}
