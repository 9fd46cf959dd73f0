//! The HTTP listener: Streamable HTTP behind a token, the probes, and the console.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use aio_sys::{Context, Errno, Result};
use axum::Router;
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN, WWW_AUTHENTICATE};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use sha2::{Digest, Sha256};

use super::handler::Handler;
use super::{MAX_MESSAGE_BYTES, devtools, links};
use crate::hub::Hub;
use crate::sandbox::TOKEN_VARIABLE;
use crate::{console, ids, say};

pub struct Listener {
    socket: std::net::TcpListener,
    /// Its hash, so that the time of a comparison tells nothing.
    token: [u8; 32],
    is_local: bool,
    door: Option<console::Door>,
}

/// Returns the address that it has got.
fn bind(address: SocketAddr) -> Result<(SocketAddr, std::net::TcpListener)> {
    let bound = std::net::TcpListener::bind(address).and_then(|socket| Ok((socket.local_addr()?, socket)));
    bound.context(|| format!("cannot listen on {address}")).map_err(|error| match error.errno() {
        Some(Errno::ADDRINUSE) => error.with_remedy("choose another port; 0 takes a free one"),
        _ => error,
    })
}

pub async fn serve(socket: std::net::TcpListener, routes: Router) -> Result<()> {
    let serve = async {
        socket.set_nonblocking(true)?;
        // Accepted connections inherit it.
        rustix::net::sockopt::set_tcp_nodelay(&socket, true)?;
        axum::serve(tokio::net::TcpListener::from_std(socket)?, routes).await
    };
    serve.await.context(|| "cannot serve HTTP")
}

/// Serves a console and nothing else, unless the server has one. Returns its link.
pub fn open_console(hub: &'static Hub, port: u16) -> Result<&'static str> {
    if let Some(link) = hub.console_link.get() {
        return Ok(link);
    }
    let (address, socket) = bind((Ipv4Addr::LOCALHOST, port).into())?;
    let (door, link) = console::Door::open(address, address)?;
    let console = door.into_console(hub);
    let routes = console.routes().route_layer(from_fn_with_state(true, check_site)).with_state(hub);
    tokio::spawn(serve(socket, console.surround(routes)));
    Ok(hub.console_link.get_or_init(|| link))
}

impl Listener {
    pub fn bind(
        hub: &Hub,
        address: SocketAddr,
        published: Option<SocketAddr>,
        has_console: bool,
    ) -> Result<Self> {
        let (bound, socket) = bind(address)?;
        let address = published.unwrap_or(bound);
        let given = std::env::var(TOKEN_VARIABLE)
            .ok()
            .map(|token| token.trim().to_owned())
            .filter(|token| !token.is_empty());
        let token =
            given.map_or_else(|| ids::token().inspect(|token| say(format_args!("token: {token}"))), Ok)?;
        say(format_args!("listening on http://{address}/mcp"));
        let (door, link) = has_console.then(|| console::Door::open(bound, address)).transpose()?.unzip();
        if let Some(link) = link {
            say(format_args!("console: {}", hub.console_link.get_or_init(|| link)));
        }
        let is_local = address.ip().is_loopback();
        if !is_local {
            say("other machines can reach this, and the token travels in the clear; put TLS in front of it");
        }
        if rustix::fs::access(".", rustix::fs::Access::WRITE_OK) == Err(Errno::ACCESS) {
            let uid = hub.sandbox.caller.uid;
            say(format_args!(
                "uid {uid} may not write to this folder, so nothing can be applied; run as its owner"
            ));
        }
        Ok(Self { socket, token: Sha256::digest(token).into(), is_local, door })
    }

    pub async fn serve(self, hub: &'static Hub) -> Result<()> {
        // `check_site` covers the links too.
        let config = StreamableHttpServerConfig::default()
            .disable_allowed_hosts()
            .with_max_request_body_bytes(MAX_MESSAGE_BYTES);
        let mut sessions = LocalSessionManager::default();
        // A person may leave an agent alone for a long while.
        sessions.session_config.keep_alive = Some(std::time::Duration::from_secs(24 * 3600));
        let service = StreamableHttpService::new(move || Ok(Handler::new(hub)), Arc::new(sessions), config);
        let console = self.door.map(|door| door.into_console(hub));
        let routes = Router::new()
            .route_service("/mcp", service)
            .route_layer(from_fn(confirm_session_end))
            .route_layer(from_fn(super::notifications::end_unread_streams))
            .merge(devtools::routes())
            .route_layer(from_fn_with_state(self.token, check_token))
            .route(links::ROUTE, get(links::download).put(links::upload))
            .merge(console.map(console::Console::routes).unwrap_or_default())
            .route_layer(from_fn_with_state(self.is_local, check_site))
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(readiness))
            .with_state(hub);
        let routes = match console {
            Some(console) => console.surround(routes),
            None => routes,
        };
        serve(self.socket, routes).await
    }
}

/// A sandbox that has died is restarted here, since a server that is not ready gets no call that would.
async fn readiness(State(hub): State<&'static Hub>) -> (StatusCode, &'static str) {
    let is_up = async || matches!(tokio::task::spawn_blocking(|| hub.sandbox.up()).await, Ok(Ok(_)));
    match hub.opened.initialized() && is_up().await {
        true => (StatusCode::OK, "ready\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "the sandbox is not running\n"),
    }
}

/// rmcp answers it with 202, which the Python SDK reports as a failure.
async fn confirm_session_end(request: Request, next: Next) -> Response {
    match (request.method() == Method::DELETE, next.run(request).await) {
        (true, response) if response.status() == StatusCode::ACCEPTED => {
            StatusCode::NO_CONTENT.into_response()
        }
        (_, response) => response,
    }
}

async fn check_token(State(token): State<[u8; 32]>, request: Request, next: Next) -> Response {
    let given = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    match given {
        Some((scheme, given))
            if scheme.eq_ignore_ascii_case("bearer") && Sha256::digest(given.trim())[..] == token =>
        {
            next.run(request).await
        }
        _ => (
            StatusCode::UNAUTHORIZED,
            [(WWW_AUTHENTICATE, "Bearer")],
            "send the server's token as \"Authorization: Bearer TOKEN\"\n",
        )
            .into_response(),
    }
}

async fn check_site(State(is_local): State<bool>, request: Request, next: Next) -> Response {
    match is_own_site(request.headers(), is_local) {
        true => next.run(request).await,
        false => (StatusCode::FORBIDDEN, "the Host or the Origin is not this server's\n").into_response(),
    }
}

pub fn host_of(headers: &HeaderMap) -> Option<Authority> {
    Authority::try_from(headers.get(HOST)?.as_bytes()).ok()
}

/// A web page can give its own name this machine's address, and any page can send a request here.
fn is_own_site(headers: &HeaderMap, is_local: bool) -> bool {
    let Some(host) = host_of(headers) else {
        return false;
    };
    let address = host.host().trim_matches(['[', ']']).parse::<IpAddr>();
    let names_loopback =
        host.host().eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback());
    let is_same = |origin: &axum::http::HeaderValue| {
        ["http", "https"].iter().any(|scheme| *origin == format!("{scheme}://{host}"))
    };
    (names_loopback || !is_local) && headers.get_all(ORIGIN).iter().all(is_same)
}
