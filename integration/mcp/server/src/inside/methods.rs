//! What a program in the sandbox can ask for.

use std::sync::Arc;
use std::time::SystemTime;

use rmcp::ErrorData;
use rmcp::model::ErrorCode;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::SetOnce;

use crate::events::{Kind, Subscription};
use crate::hub::{Call, Failure, Fields, Hub};
use crate::ids::Ids;
use crate::protocol::result_of;

/// The policy has denied the call, or the tool has failed.
pub const REFUSED: ErrorCode = ErrorCode(-32000);

/// One connection's.
pub struct Caller {
    pub hub: &'static Hub,
    /// The start of the sandbox that it runs in.
    pub since: SystemTime,
    pub context_id: String,
    pub events: Arc<Subscription>,
    pub has_gone: SetOnce<()>,
}

pub fn is_offered(tool: &str) -> bool {
    ["shell_", "file_", "browser_", "vscode_"].iter().any(|family| tool.starts_with(family))
        && tool != "file_transfer"
}

impl Caller {
    pub async fn answer(&self, method: &str, mut params: Fields) -> Result<Value, ErrorData> {
        let meta = params.remove("_meta").unwrap_or_default();
        let ids = Ids::new(self.context_id.clone(), meta["traceparent"].as_str());
        match method {
            "ping" => Ok(json!({})),
            "discover" => Ok(self.discover().await),
            "subscribe" => self.subscribe(&ids, params),
            "unsubscribe" => {
                self.events.choose(Vec::new());
                Ok(json!({}))
            }
            "tools/list" => Ok(json!({"tools": Vec::from_iter(self.tools())})),
            "tools/call" => self.call_as_mcp(ids, params).await,
            tool => match self.call(ids, tool, params).await {
                Ok(fields) => Ok(fields.into()),
                Err(Failure::Refused(why)) => Err(ErrorData::new(REFUSED, why, None)),
                Err(Failure::Invalid(why)) if self.tools().any(|known| known.name == tool) => {
                    Err(ErrorData::invalid_params(why, None))
                }
                Err(Failure::Invalid(why)) => Err(ErrorData::new(ErrorCode::METHOD_NOT_FOUND, why, None)),
            },
        }
    }

    fn tools(&self) -> impl Iterator<Item = &'static rmcp::model::Tool> {
        self.hub.tools().iter().map(|tool| &tool.listing).filter(|tool| is_offered(&tool.name))
    }

    async fn discover(&self) -> Value {
        let hub = self.hub;
        let states = crate::blocking(|| Ok((hub.browser.state(), hub.editor.state()))).await.ok().unzip();
        let always = json!({"running": true});
        json!({
            "version": env!("CARGO_PKG_VERSION"),
            "components": {"shell": always, "file": always, "browser": states.0, "editor": states.1},
            "tools": Vec::from_iter(self.tools().map(|tool| &tool.name)),
            "events": Kind::ALL,
        })
    }

    fn subscribe(&self, ids: &Ids, params: Fields) -> Result<Value, ErrorData> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Wanted {
            #[serde(default)]
            kinds: Vec<String>,
        }
        let invalid = |why: String| ErrorData::invalid_params(why, None);
        let Wanted { kinds } = crate::tools::parse("subscribe", &params).map_err(invalid)?;
        let kind_of = |name: &String| {
            let known = Kind::ALL.map(Kind::name).join(", ");
            let found = Kind::ALL.into_iter().find(|kind| kind.name() == name);
            found.ok_or_else(|| invalid(format!("there is no event {name:.80?}, only: {known}")))
        };
        let named = kinds.iter().map(kind_of).collect::<Result<Vec<_>, _>>()?;
        let kinds = match named.is_empty() {
            true => Kind::usual(),
            false => Kind::ALL.into_iter().filter(|kind| named.contains(kind)).collect(),
        };
        let verdict = self.hub.judge_events();
        let (rule, said) = (verdict.rule, if verdict.allowed { "allowed" } else { "denied" });
        let record = json!({"tool": "subscribe", "via": "socket", "verdict": said, "rule": rule, "arguments": {"kinds": kinds}});
        self.hub.record_object("call", Some(ids), &record);
        if !verdict.allowed {
            return Err(ErrorData::new(REFUSED, verdict.reason, None));
        }
        self.events.choose(kinds.clone());
        Ok(json!({"kinds": kinds}))
    }

    async fn call_as_mcp(&self, ids: Ids, params: Fields) -> Result<Value, ErrorData> {
        #[derive(Deserialize)]
        struct Params {
            name: String,
            arguments: Option<Fields>,
        }
        let Params { name, arguments } =
            crate::tools::parse("tools/call", &params).map_err(|why| ErrorData::invalid_params(why, None))?;
        result_of(self.call(ids, &name, arguments.unwrap_or_default()).await).map(|result| json!(result))
    }

    async fn call(&self, ids: Ids, tool: &str, arguments: Fields) -> Result<Fields, Failure> {
        // A call may wait for one that its own command has made, so none waits for a place.
        let Ok(_place) = self.hub.inside.calls.try_acquire() else {
            let reason =
                format!("{} calls from the sandbox are running, which is the limit", super::MAX_CALLS);
            let record = json!({"tool": tool, "via": "socket", "verdict": "denied", "rule": "socket", "reason": reason});
            self.hub.record_object("call", Some(&ids), &record);
            return Err(Failure::Refused(reason));
        };
        let call = Call::from_inside(ids, self.since);
        let mut work = std::pin::pin!(self.hub.call(&call, tool, arguments));
        tokio::select! {
            outcome = &mut work => return outcome,
            _ = self.has_gone.wait() => call.cancel(),
        }
        work.await
    }
}
