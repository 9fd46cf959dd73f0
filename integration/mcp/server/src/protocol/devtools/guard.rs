//! The policy and the audit log for one client: whether it may connect, and what becomes of each command.

use std::sync::Arc;
use std::time::Instant;

use aio_rules::{Policy, complete_url};
use aio_sys::{Error, Result, fail};
use axum::http::{HeaderMap, StatusCode};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{Refusal, refusal};
use crate::browser::Browser;
use crate::hub::{Call, Fields, Hub, milliseconds_since};
use crate::ids::{self, Ids};
use crate::look::Look;

/// What rules call a connection.
const TOOL: &str = "browser_cdp";
/// Its rules are applied to each address, so they keep no client out.
const JUDGED_BY_ADDRESS: &str = "browser_navigate";
/// Of the parameters that are judged, which take many times their size once they are parsed.
const MAX_JUDGED_BYTES: usize = 4 << 20;
/// In one command. Each is judged and logged.
const MAX_FILES: usize = 1000;
const FLAT_ONLY: &str =
    "only flat sessions are served; attach with \"flatten\": true, and send a \"sessionId\"";

pub struct Guard {
    hub: &'static Hub,
    ids: Ids,
    endpoint: String,
    /// The last that has let the client in.
    policy: Arc<Policy>,
    /// Until its end is recorded.
    began: Option<Instant>,
}

pub enum Ruling {
    Pass,
    /// The browser gets the parameters as they were judged, since it might read the client's text in another way.
    PassAs(Value),
    NewContext(Value),
    Downloads(Value),
    Disconnect,
}

impl Guard {
    pub async fn admit(hub: &'static Hub, headers: &HeaderMap, endpoint: &str) -> Result<Self, Refusal> {
        let unavailable = |error| refusal(StatusCode::SERVICE_UNAVAILABLE, error);
        hub.open().await.map_err(unavailable)?;
        let ids = Ids::new(ids::short(), headers.get("traceparent").and_then(|value| value.to_str().ok()));
        let mut guard = Self { hub, ids, endpoint: endpoint.into(), policy: hub.policy(), began: None };
        let verdict = guard.judge_connection().map_err(unavailable)?;
        let mut record = json!({"tool": TOOL, "rule": verdict.rule, "arguments": {"endpoint": endpoint}});
        record["verdict"] = if verdict.allowed { "allowed" } else { "denied" }.into();
        if !verdict.allowed {
            record["reason"] = verdict.reason.as_str().into();
        }
        hub.record("call", Some(&guard.ids), &fields(record)).map_err(unavailable)?;
        if !verdict.allowed {
            return Err(refusal(StatusCode::FORBIDDEN, verdict.reason));
        }
        guard.began = Some(Instant::now());
        Ok(guard)
    }

    /// A client can do what any browser tool can, so a rule that denies one keeps it out.
    fn judge_connection(&self) -> Result<aio_rules::Verdict> {
        let up = self.hub.sandbox.started()?;
        let own = self.hub.judge(&up, TOOL, fields(json!({"endpoint": self.endpoint})));
        let denial = (self.hub.tools().iter().map(|tool| &*tool.listing.name))
            .filter(|name| name.starts_with("browser_") && *name != JUDGED_BY_ADDRESS)
            .map(|name| self.hub.judge(&up, name, Fields::new()))
            .find(|verdict| !verdict.allowed && verdict.rule != "default");
        Ok(match denial {
            Some(mut denial) if own.allowed => {
                denial.reason.insert_str(0, "A CDP client can do all that the browser tools can. ");
                denial
            }
            _ => own,
        })
    }

    /// Fails if the policy has changed, and no longer lets the client in.
    pub async fn recheck(&mut self) -> Result<()> {
        let policy = self.hub.policy();
        if !Arc::ptr_eq(&policy, &self.policy) {
            let verdict = self.judge_connection()?;
            if !verdict.allowed {
                return Err(Error::new(verdict.reason));
            }
            self.policy = policy;
            // Getting the browser makes it hold links and redirects to the new rules.
            if self.hub.browser.peek().is_some_and(|browser| !browser.cdp.has_ended()) {
                Browser::of(self.hub).await?;
            }
        }
        Ok(())
    }

    pub async fn rule_on(&self, method: &str, params: &RawValue) -> Result<Ruling> {
        let parse = || self.parse(method, params);
        let refuse = |why| Err(self.refusal(method, why));
        match method {
            "Browser.close" => Ok(Ruling::Disconnect),
            "Browser.setDownloadBehavior" | "Page.setDownloadBehavior" => parse().map(Ruling::Downloads),
            "Target.createBrowserContext" => parse().map(Ruling::NewContext),
            "Page.navigate"
            | "Target.createTarget"
            | "Network.loadNetworkResource"
            | "Fetch.continueRequest"
            | "Network.continueInterceptedRequest" => {
                let params = parse()?;
                self.check_address(method, &params).await.map(|()| Ruling::PassAs(params))
            }
            "DOM.setFileInputFiles" | "Input.dispatchDragEvent" => {
                let params = parse()?;
                self.check_files(method, &params).await.map(|()| Ruling::PassAs(params))
            }
            "Target.attachToTarget" | "Target.setAutoAttach" => match parse()? {
                params if params["flatten"] == true => Ok(Ruling::PassAs(params)),
                params if method == "Target.setAutoAttach" && params["autoAttach"] == false => {
                    Ok(Ruling::PassAs(params))
                }
                _ => refuse(FLAT_ONLY),
            },
            "Target.sendMessageToTarget" => refuse(FLAT_ONLY),
            "Target.exposeDevToolsProtocol"
            | "Target.openDevTools"
            | "Target.setRemoteLocations"
            | "Tethering.bind"
            | "Extensions.loadUnpacked"
            | "PWA.install"
            | "PWA.launch"
            | "PWA.launchFilesInApp" => refuse("the policy would not see what it leads to"),
            "Browser.crash" | "Browser.crashGpuProcess" => refuse("the browser is shared with the agent"),
            _ => Ok(Ruling::Pass),
        }
    }

    /// It is logged.
    fn refusal(&self, method: &str, why: &str) -> Error {
        let reason = format!("{method} is refused: {why}");
        let record =
            json!({"tool": TOOL, "verdict": "denied", "reason": reason, "arguments": {"method": method}});
        self.hub.record_object("call", Some(&self.next_ids()), &record);
        Error::new(reason)
    }

    fn parse(&self, method: &str, params: &RawValue) -> Result<Value> {
        if params.get().len() > MAX_JUDGED_BYTES {
            let why = format!("its parameters are judged, and can have {} MiB", MAX_JUDGED_BYTES >> 20);
            return Err(self.refusal(method, &why));
        }
        match serde_json::from_str(params.get()) {
            Ok(Value::Null) => Ok(json!({})),
            Ok(params @ Value::Object(_)) => Ok(params),
            Ok(_) => fail!("the parameters of {method} are not an object"),
            Err(error) => fail!("the parameters of {method} cannot be read: {error}"),
        }
    }

    async fn check_address(&self, method: &str, params: &Value) -> Result<()> {
        let Some(url) = params["url"].as_str().filter(|url| !url.is_empty()) else { return Ok(()) };
        // The policy reads "file:80/a" as a host and a port, where the browser sees a scheme.
        if scheme_of(url) != scheme_of(&complete_url(url)) {
            return Err(self.refusal(method, "the address needs its scheme, as in http://localhost:3000"));
        }
        self.permit(method, "browser_navigate", json!({"url": url}))?;
        if matches!(method, "Page.navigate" | "Target.createTarget") {
            self.look_at_host().await?;
        }
        if let Some(browser) = self.hub.browser.peek().filter(|_| method == "Page.navigate") {
            browser.await_set_up().await;
        }
        Ok(())
    }

    async fn check_files(&self, method: &str, params: &Value) -> Result<()> {
        let lists = [&params["files"], &params["data"]["files"]];
        let paths = Vec::from_iter(lists.into_iter().filter_map(Value::as_array).flatten());
        if paths.len() > MAX_FILES {
            return Err(self.refusal(method, &format!("it can name {MAX_FILES} files")));
        }
        let has_rules = self.policy.restricts("file_read");
        for path in &paths {
            // The browser and the policy would start from different folders.
            if !path.as_str().is_some_and(|path| path.starts_with('/') && !path.contains('\0')) {
                return Err(self.refusal(method, "each file needs its absolute path in the sandbox"));
            }
            self.permit(method, "file_read", json!({"path": path}))?;
            // A folder would bring the files in it past the rules.
            let first_byte = json!({"direction": "download", "path": path, "length": 1});
            if has_rules && let Err(error) = self.hub.files.transfer(first_byte).await {
                let why =
                    format!("under a policy with rules on files it takes files only, one by one: {error}");
                return Err(self.refusal(method, &why));
            }
            tokio::task::yield_now().await;
        }
        if !paths.is_empty() {
            self.look_at_host().await?;
        }
        Ok(())
    }

    /// As with a tool, nothing happens that the log has not taken.
    fn permit(&self, method: &str, tool: &str, arguments: Value) -> Result<()> {
        let ids = self.next_ids();
        self.hub.permit(&ids, tool, arguments.clone())?;
        let record =
            json!({"tool": tool, "verdict": "allowed", "cdp_method": method, "arguments": arguments});
        self.hub.record("call", Some(&ids), &fields(record))
    }

    /// A script may just have written the page or the file.
    async fn look_at_host(&self) -> Result<()> {
        let call = Call::new(self.ids.clone(), None);
        Look::take(self.hub, &call).await?;
        call.take_notes().into_iter().for_each(|note| self.hub.sandbox.note(note));
        Ok(())
    }

    fn next_ids(&self) -> Ids {
        Ids { request_id: ids::short(), ..self.ids.clone() }
    }

    /// Records how the connection has ended. Only the first end counts.
    pub fn end(&mut self, outcome: Result<&str, String>) {
        let Some(began) = self.began.take() else { return };
        let mut record = json!({"tool": TOOL, "duration_ms": milliseconds_since(began)});
        match outcome {
            Ok(how) => record["result"] = json!({"end": how}),
            Err(why) => record["error"] = why.into(),
        }
        self.hub.record_object("result", Some(&self.ids), &record);
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.end(Err("the connection was cut off".into()));
    }
}

fn scheme_of(url: &str) -> Option<String> {
    url.split_once(':').map(|(scheme, _)| scheme.replace(|letter| letter <= ' ', "").to_ascii_lowercase())
}

fn fields(object: Value) -> Fields {
    if let Value::Object(fields) = object { fields } else { Fields::new() }
}
