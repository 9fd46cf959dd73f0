//! Answers one client's requests.
#![allow(
    deprecated,
    reason = "clients before 2026-07-28 get events as log messages, or by `resources/subscribe`"
)]

use std::sync::Arc;
use std::time::Duration;

use axum::http::request::Parts;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, CustomRequest, CustomResult,
    ErrorCode, Implementation, ListResourcesResult, ListToolsResult, LoggingLevel, PaginatedRequestParams,
    ProgressNotificationParam, ReadResourceRequestParams, ReadResourceResponse, ServerCapabilities,
    ServerConfig, SetLevelRequestParams, SubscribeRequestParams, SubscriptionFilter,
    UnsubscribeRequestParams,
};
use rmcp::service::{NotificationContext, RequestContext, SubscriptionContext};
use rmcp::{ErrorData, Peer, RoleServer, ServerHandler};
use serde_json::Value;
use tokio::time::{Instant, sleep_until};

use super::notifications::{self, Feed, Feeds};
use crate::catalog::META_KEY;
use crate::events::Kind;
use crate::hub::{Call, Failure, Fields, Hub};
use crate::ids::{self, Ids};
use crate::lock;

pub const CONSOLE_METHOD: &str = "aio/console";
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);
const INSTRUCTIONS: &str = "These tools act inside a sandbox that has the user's project and tools, so commands need no \
    permission. Use them for all shell and file work. The browser and the editor share the shell's files and localhost. If you were not given the project's CLAUDE.md or AGENTS.md, read it \
    with file_read first. The network reaches only what the user has allowed. When a result's `notes` name something that \
    was denied, pass the remedy on to the user instead of working around it. Files outside the project never reach the user. ";
const ON_REVIEW: &str = "Changes to the project usually stay in the sandbox, where no other tool sees them, until the user \
    runs `aio-run diff` and `aio-run apply`. Say so when you finish.";
const ON_WRITE: &str = "Changes to the project reach the user's own files at once.";

pub struct Handler {
    hub: &'static Hub,
    context_id: String,
    feeds: Feeds,
    /// It has come by the socket that only the user's own commands reach.
    is_user: bool,
}

impl Handler {
    pub fn new(hub: &'static Hub) -> Self {
        Self { hub, context_id: ids::short(), feeds: Feeds::default(), is_user: false }
    }

    pub fn for_user(hub: &'static Hub) -> Self {
        Self { is_user: true, ..Self::new(hub) }
    }

    fn check_events(&self) -> Result<(), ErrorData> {
        let verdict = self.hub.judge_events();
        verdict.allowed.then_some(()).ok_or_else(|| ErrorData::invalid_request(verdict.reason, None))
    }

    fn log_feed(&self, peer: &Peer<RoleServer>, level: LoggingLevel) -> Option<Feed> {
        self.check_events().ok().and_then(|()| Feed::log(self.hub, &self.context_id, peer, level))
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
        let offered =
            ServerCapabilities::builder().enable_logging().enable_resources().enable_resources_subscribe();
        ServerConfig::new(offered.enable_tools().build())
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
        Ok(ListToolsResult::with_all_items(self.hub.listings().cloned().collect()))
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
        let _feed = context.meta.log_level().and_then(|level| self.log_feed(&context.peer, level));
        let (hub, own) = (self.hub, call.clone());
        if let Some(wish) = context.meta.get(META_KEY).filter(|_| self.is_user) {
            let _ = call.wish.set(wish.clone());
        }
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
        result_of(outcome.unwrap_or_else(|_| Err(Failure::Refused("the server is shutting down".into()))))
            .map(Into::into)
    }

    async fn on_initialized(&self, context: NotificationContext<RoleServer>) {
        self.feeds.log.get_or_init(|| self.log_feed(&context.peer, LoggingLevel::Info).into());
    }

    async fn set_level(
        &self,
        request: SetLevelRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<(), ErrorData> {
        *lock(self.feeds.log.get_or_init(Default::default)) = self.log_feed(&context.peer, request.level);
        Ok(())
    }

    async fn list_resources(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListResourcesResult, ErrorData> {
        Ok(notifications::list())
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<ReadResourceResponse, ErrorData> {
        notifications::check(&request.uri).and(self.check_events())?;
        Ok(notifications::read(self.hub).into())
    }

    async fn subscribe(
        &self,
        request: SubscribeRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<(), ErrorData> {
        notifications::check(&request.uri).and(self.check_events())?;
        self.feeds.subscribe(self.hub, &self.context_id, &context.peer);
        Ok(())
    }

    async fn unsubscribe(
        &self,
        request: UnsubscribeRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<(), ErrorData> {
        notifications::check(&request.uri).map(|()| *lock(&self.feeds.resource) = None)
    }

    fn accepted_subscription_filter(&self, requested: &SubscriptionFilter) -> Option<SubscriptionFilter> {
        let mut accepted = requested.clone();
        let is_served = |uri: &String| notifications::is_known(uri) && self.check_events().is_ok();
        accepted.resource_subscriptions.iter_mut().for_each(|uris| uris.retain(is_served));
        Some(accepted)
    }

    async fn listen(&self, context: SubscriptionContext) -> Result<(), ErrorData> {
        notifications::listen(self.hub.events.subscribe(&self.context_id, Kind::usual()), &context).await;
        Ok(())
    }

    async fn on_custom_request(
        &self,
        request: CustomRequest,
        _: RequestContext<RoleServer>,
    ) -> Result<CustomResult, ErrorData> {
        if self.is_user && request.method == CONSOLE_METHOD {
            let port = request.params.and_then(|params| params["port"].as_u64()?.try_into().ok());
            let link = super::http::open_console(self.hub, port.unwrap_or(0));
            let link = link.map_err(|error| ErrorData::internal_error(error.to_string(), None))?;
            return Ok(CustomResult(serde_json::json!({"link": link})));
        }
        let error = format!("there is no method {:.100}", request.method);
        Err(ErrorData::new(ErrorCode::METHOD_NOT_FOUND, error, None))
    }
}

pub fn result_of(outcome: Result<Fields, Failure>) -> Result<CallToolResult, ErrorData> {
    let mut fields = match outcome {
        Ok(fields) => fields,
        Err(Failure::Refused(why)) => return Ok(CallToolResult::error(vec![ContentBlock::text(why)])),
        Err(Failure::Invalid(why)) => return Err(ErrorData::invalid_params(why, None)),
    };
    let Some(image) = fields.remove("image") else { return Ok(CallToolResult::structured(fields.into())) };
    let [data, kind] = ["data", "mime_type"].map(|name| image[name].as_str().unwrap_or_default());
    Ok(CallToolResult::success(vec![
        ContentBlock::image(data, kind),
        ContentBlock::text(Value::from(fields).to_string()),
    ]))
}
