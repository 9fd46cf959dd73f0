//! Answers one client's requests.

use std::sync::Arc;
use std::time::Duration;

use axum::http::request::Parts;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, CustomRequest, CustomResult,
    ErrorCode, Implementation, ListToolsResult, PaginatedRequestParams, ProgressNotificationParam,
    ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::Value;
use tokio::time::{Instant, sleep_until};

use crate::hub::{Call, Failure, Fields, Hub};
use crate::ids::{self, Ids};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
const INSTRUCTIONS: &str = "These tools act inside a sandbox that has the user's project and tools, so commands need no \
    permission. Use them for all shell and file work. If you were not given the project's CLAUDE.md or AGENTS.md, read it \
    with file_read first. The network reaches only what the user has allowed. When a result's `notes` name something that \
    was denied, pass the remedy on to the user instead of working around it. Files outside the project never reach the user. ";
const ON_REVIEW: &str = "Changes to the project usually stay in the sandbox, where no other tool sees them, until the user \
    runs `aio-run diff` and `aio-run apply`. Say so when you finish.";
const ON_WRITE: &str = "Changes to the project reach the user's own files at once.";

pub struct Handler {
    hub: &'static Hub,
    context_id: String,
}

impl Handler {
    pub fn new(hub: &'static Hub) -> Self {
        Self { hub, context_id: ids::short() }
    }
}

/// A call whose client has gone must not run on.
struct CancelOnDrop(Arc<Call>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("aio-mcp", env!("CARGO_PKG_VERSION")))
            .with_instructions(
                [INSTRUCTIONS, if self.hub.writes_through { ON_WRITE } else { ON_REVIEW }].concat(),
            )
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(
            self.hub.tools().iter().map(|tool| tool.listing.clone()).collect(),
        ))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let http = context.extensions.get::<Parts>();
        let host = http.and_then(|parts| parts.headers.get("host")?.to_str().ok());
        // Without a session, each request has a handler of its own.
        let is_lone = http.is_some_and(|parts| !parts.headers.contains_key("mcp-session-id"));
        let context_id = if is_lone { &self.hub.id } else { &self.context_id };
        let call = Call::new(
            Ids::new(context_id.clone(), context.meta.get_traceparent()),
            host.map(|host| format!("http://{host}")),
        );
        let (hub, own) = (self.hub, call.clone());
        // It is logged to its end, whatever becomes of the request.
        let mut work = tokio::spawn(async move {
            hub.call(&own, &request.name, request.arguments.unwrap_or_default()).await
        });
        let _guard = CancelOnDrop(call.clone());
        let (started, token) = (Instant::now(), context.meta.get_progress_token());
        let mut ticks = 1;
        let outcome = loop {
            tokio::select! {
                biased;
                outcome = &mut work => break outcome,
                () = context.ct.cancelled(), if !call.is_cancelled() => call.cancel(),
                () = async { sleep_until(started + PROGRESS_INTERVAL * ticks).await }, if token.is_some() => {
                    let Some(token) = token.clone() else { continue };
                    let line = call.job().map(|job| job.last_line()).filter(|line| !line.is_empty());
                    let progress = ProgressNotificationParam::new(token, ticks.into());
                    let _ = context.peer.notify_progress(progress.with_message(line.unwrap_or_else(|| "running".into()))).await;
                    ticks += 1;
                }
            }
        };
        match outcome.unwrap_or_else(|_| Err(Failure::Refused("the server is shutting down".into()))) {
            Ok(fields) => Ok(result_of(fields).into()),
            Err(Failure::Refused(why)) => Ok(CallToolResult::error(vec![ContentBlock::text(why)]).into()),
            Err(Failure::Invalid(why)) => Err(ErrorData::invalid_params(why, None)),
        }
    }

    async fn on_custom_request(
        &self,
        request: CustomRequest,
        _: RequestContext<RoleServer>,
    ) -> Result<CustomResult, ErrorData> {
        let error = format!("there is no method {:.100}", request.method);
        Err(ErrorData::new(ErrorCode::METHOD_NOT_FOUND, error, None))
    }
}

fn result_of(mut fields: Fields) -> CallToolResult {
    let Some(image) = fields.remove("image") else { return CallToolResult::structured(fields.into()) };
    let [data, kind] = ["data", "mime_type"].map(|name| image[name].as_str().unwrap_or_default());
    CallToolResult::success(vec![
        ContentBlock::image(data, kind),
        ContentBlock::text(Value::from(fields).to_string()),
    ])
}
