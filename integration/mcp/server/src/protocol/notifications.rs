//! Events as MCP has them: log messages, and updates of one resource.
#![allow(deprecated, reason = "before 2026-07-28, log messages are how a server tells a client something")]

use std::sync::{Arc, Mutex, OnceLock};

use axum::body::Body;
use axum::extract::Request;
use axum::http::Method;
use axum::middleware::Next;
use axum::response::Response;
use futures_util::{StreamExt, stream};
use rmcp::model::{
    ListResourcesResult, LoggingLevel, LoggingMessageNotificationParam, ReadResourceResult, Resource,
    ResourceContents, ResourceUpdatedNotification, ResourceUpdatedNotificationParam, ServerNotification,
};
use rmcp::service::SubscriptionContext;
use rmcp::{ErrorData, Peer, RoleServer};
use serde_json::json;
use tokio::sync::mpsc;
use tokio::task::AbortHandle;

use crate::events::{Event, Kind, Subscription};
use crate::hub::Hub;
use crate::lock;

const URI: &str = "aio://events";
const JSON: &str = "application/json";
const MAX_UNREAD: usize = 256;

/// Sends a client events until it is dropped.
pub struct Feed(AbortHandle);

/// The feeds of a client that has a session.
#[derive(Default)]
pub struct Feeds {
    /// Unset until the client has a level, its own or the default.
    pub log: OnceLock<Mutex<Option<Feed>>>,
    pub resource: Mutex<Option<Feed>>,
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Feed {
    fn start(
        events: Arc<Subscription>,
        peer: Peer<RoleServer>,
        form: fn(&Event) -> ServerNotification,
    ) -> Self {
        let send = async move { while peer.send_notification(form(&*events.next().await)).await.is_ok() {} };
        Self(tokio::spawn(send).abort_handle())
    }

    pub fn log(hub: &Hub, context_id: &str, peer: &Peer<RoleServer>, level: LoggingLevel) -> Option<Self> {
        let kinds = match level {
            LoggingLevel::Debug => Kind::ALL.into(),
            LoggingLevel::Info => Kind::usual(),
            _ => return None,
        };
        Some(Self::start(hub.events.subscribe(context_id, kinds), peer.clone(), as_log))
    }
}

impl Feeds {
    pub fn subscribe(&self, hub: &Hub, context_id: &str, peer: &Peer<RoleServer>) {
        let events = hub.events.subscribe(context_id, Kind::usual());
        *lock(&self.resource) = Some(Feed::start(events, peer.clone(), as_update));
    }
}

fn as_log(event: &Event) -> ServerNotification {
    let level = if event.kind == Kind::PageConsole { LoggingLevel::Debug } else { LoggingLevel::Info };
    let message = LoggingMessageNotificationParam::new(level, json!(event)).with_logger("events");
    ServerNotification::LoggingMessageNotification(rmcp::model::Notification::new(message))
}

fn as_update(event: &Event) -> ServerNotification {
    let mut update = ResourceUpdatedNotification::new(ResourceUpdatedNotificationParam::new(URI));
    let mut meta = rmcp::model::NotificationMetaObject::new();
    meta.insert("aio/event".into(), json!(event));
    update.extensions.insert(meta);
    ServerNotification::ResourceUpdatedNotification(update)
}

pub fn is_event(notification: &ServerNotification) -> bool {
    use ServerNotification::{LoggingMessageNotification, ResourceUpdatedNotification};
    matches!(notification, LoggingMessageNotification(_) | ResourceUpdatedNotification(_))
}

pub fn is_known(uri: &str) -> bool {
    uri == URI
}

pub fn check(uri: &str) -> Result<(), ErrorData> {
    let unknown = || ErrorData::resource_not_found(format!("the only resource is {URI}"), None);
    is_known(uri).then_some(()).ok_or_else(unknown)
}

pub fn list() -> ListResourcesResult {
    let about = "The sandbox's latest page loads, downloads, file changes, job exits and editor saves.";
    ListResourcesResult::with_all_items(vec![
        Resource::new(URI, "events").with_description(about).with_mime_type(JSON),
    ])
}

pub fn read(hub: &Hub) -> ReadResourceResult {
    let events = Vec::from_iter(hub.events.recent().iter().map(|event| json!(**event)));
    let text = json!({"events": events}).to_string();
    ReadResourceResult::new(vec![ResourceContents::text(text, URI).with_mime_type(JSON)])
}

pub async fn listen(events: Arc<Subscription>, context: &SubscriptionContext) {
    let is_asked = context.accepted().resource_subscriptions.iter().flatten().any(|uri| is_known(uri));
    let send = async { while context.sink().send(as_update(&*events.next().await)).await.is_ok() {} };
    tokio::select! {
        () = send, if is_asked => {}
        () = context.cancelled() => {}
    }
}

/// rmcp holds up a session's calls while its event stream is not read, so such a stream is ended instead.
pub async fn end_unread_streams(request: Request, next: Next) -> Response {
    if request.method() != Method::GET {
        return next.run(request).await;
    }
    next.run(request).await.map(|body| {
        let ((queue, mut queued), mut events) = (mpsc::channel(MAX_UNREAD), body.into_data_stream());
        tokio::spawn(async move {
            let pass_on =
                async { while events.next().await.is_some_and(|event| queue.try_send(event).is_ok()) {} };
            tokio::select! { () = pass_on => {}, () = queue.closed() => {} }
        });
        Body::from_stream(stream::poll_fn(move |context| queued.poll_recv(context)))
    })
}
