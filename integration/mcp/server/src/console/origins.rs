//! The origins of what the sandbox serves: `editor-SECRET.localhost` and `PORT-SECRET.localhost`, on the server's own
//! listener. A browser takes each such name for the loopback, and for a site of its own.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::sync::Mutex;
use std::time::SystemTime;

use aio_profiles::{Hosts, Pattern, Ports, Rule};
use aio_sys::{Error, Result, fail};
use axum::Router;
use axum::extract::{Path, Request, State};
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, HOST, LOCATION, ORIGIN, REFERER, REFERRER_POLICY,
    X_CONTENT_TYPE_OPTIONS, X_FRAME_OPTIONS,
};
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;

use super::{Console, answer};
use crate::hub::{Call, Hub};
use crate::look::Look;
use crate::protocol::http;
use crate::{blocking, editor, ids, lock, proxy, sockets};

const MAX_CONNECTIONS: usize = 256;
/// More would make too long a header.
const MAX_SOURCES: usize = 200;
/// VS Code's service worker answers for these names with the sandbox's files, as for a preview of Markdown.
const WEBVIEW_FILES: &str = " https://*.vscode-resource.vscode-cdn.net";

pub struct Origins {
    key: String,
    port: u16,
    /// Why no origin is handed out.
    problem: Option<String>,
    /// The same port of `::1`, which a browser tries first. Whoever held it would be sent the secret names.
    twin: Mutex<Option<TcpListener>>,
    connections: Semaphore,
}

#[derive(Clone, Copy)]
enum Served {
    Editor,
    Port(u16),
}

impl Served {
    fn named(name: &str) -> Option<Self> {
        match name {
            "editor" => Some(Self::Editor),
            _ => name.parse().ok().filter(|port| *port > 0).map(Self::Port),
        }
    }
}

impl Origins {
    pub fn new(address: SocketAddr) -> Result<Self> {
        let (ip, port) = (address.ip(), address.port());
        let other: Option<SocketAddr> = match address {
            _ if ip == Ipv4Addr::LOCALHOST || ip == Ipv4Addr::UNSPECIFIED => {
                Some((Ipv6Addr::LOCALHOST, port).into())
            }
            _ if ip == Ipv6Addr::LOCALHOST => Some((Ipv4Addr::LOCALHOST, port).into()),
            _ => None,
        };
        let (twin, problem) = match other.map(|other| (other, TcpListener::bind(other))) {
            Some((other, Err(error))) if error.kind() == std::io::ErrorKind::AddrInUse => {
                (None, Some(format!("another program listens on {other}, and would get its requests")))
            }
            // Otherwise the machine has no such address.
            Some((_, twin)) => (twin.ok(), None),
            None if ip.is_unspecified() => (None, None),
            None => (None, Some(format!("the server listens on {ip}, which is not localhost"))),
        };
        let connections = Semaphore::new(MAX_CONNECTIONS);
        Ok(Self { key: ids::token()?, port, problem, twin: twin.into(), connections })
    }

    /// A page that knows its own cannot work out another's.
    fn host_of(&self, name: &str) -> String {
        format!("{name}-{:.32}.localhost", format!("{:x}", Sha256::digest(format!("{}/{name}", self.key))))
    }

    fn served_at(&self, host: &str) -> Option<Served> {
        let (name, _) = host.split_once('-')?;
        Served::named(name).filter(|_| Sha256::digest(host) == Sha256::digest(self.host_of(name)))
    }

    /// A client that is given `localhost` may come to either address.
    pub fn serve_twin(&self, routes: Router) {
        let Some(socket) = lock(&self.twin).take() else { return };
        tokio::spawn(http::serve(socket, routes));
    }
}

/// Whether some server may have handed it out. Any other name below `localhost` may be a proxy's.
fn has_shape_of_origin(host: &str) -> bool {
    let host = host.to_ascii_lowercase();
    let halves =
        host.trim_end_matches('.').strip_suffix(".localhost").and_then(|label| label.split_once('-'));
    halves.is_some_and(|(name, secret)| {
        Served::named(name).is_some()
            && secret.len() == 32
            && secret.bytes().all(|byte| byte.is_ascii_hexdigit())
    })
}

/// Tells the console the host name of the editor, or of a port.
pub async fn hand_out(State(console): State<&'static Console>, Path(name): Path<String>) -> Response {
    answer(match (&console.origins.problem, Served::named(&name)) {
        (Some(problem), _) => {
            Err(Error::new(problem).with_remedy("give --http another port of the loopback"))
        }
        (_, None) => Err(Error::new("a port is a number from 1 to 65535")),
        (_, Some(_)) => Ok(json!({"host": console.origins.host_of(&name)})),
    })
}

/// Takes every request for one of the sandbox's origins away from the server's own routes.
pub async fn divert(State(console): State<&'static Console>, request: Request, next: Next) -> Response {
    let Some(host) = http::host_of(request.headers()).filter(|host| has_shape_of_origin(host.host())) else {
        return next.run(request).await;
    };
    let Some(served) = console.origins.served_at(host.host()) else {
        return refusal(
            StatusCode::FORBIDDEN,
            "This address is not of the server that runs now. Open it from the console.",
        );
    };
    let origin = format!("http://{host}");
    if !is_own_or_visit(&request, &origin) {
        return refusal(StatusCode::FORBIDDEN, "Another site may not use this one.");
    }
    let answered = async {
        console.hub.open().await?;
        // A page that is left open keeps asking, which must not undo the user's stop.
        let Some(since) = console.hub.sandbox.named.started_at() else {
            let remedy = format!("start it with \"aio-run start {}\"", console.hub.sandbox.name());
            return Err(Error::new("the sandbox is stopped").with_remedy(remedy));
        };
        let policy = blocking(move || content_policy(console.hub, served)).await?;
        let mut response = match served {
            Served::Editor => editor::serve_person(console.hub, request).await,
            Served::Port(port) => preview(console, since, port, &origin, request).await?,
        };
        confine(response.headers_mut(), &policy);
        Ok(response)
    };
    answered.await.unwrap_or_else(|error: Error| refusal(StatusCode::BAD_GATEWAY, &error.to_string()))
}

fn refusal(status: StatusCode, why: &str) -> Response {
    (status, [(X_CONTENT_TYPE_OPTIONS, "nosniff"), (CACHE_CONTROL, "no-store")], format!("{why}\n"))
        .into_response()
}

fn is_visit(request: &Request) -> bool {
    request.method() == Method::GET
        && request.headers().get("sec-fetch-mode").is_some_and(|mode| mode == "navigate")
}

/// Even a site that has learnt the name can only show the page, as the console does.
fn is_own_or_visit(request: &Request, origin: &str) -> bool {
    let headers = request.headers();
    let site = headers.get("sec-fetch-site");
    let is_own = |given: &HeaderValue| {
        given == origin || given == "null" && site.is_some_and(|site| site == "same-origin")
    };
    is_visit(request)
        || headers.get_all(ORIGIN).iter().all(is_own)
            && site.is_none_or(|site| site == "same-origin" || site == "none")
}

/// The port's server is told that it is `localhost:PORT`, which is all that many accept.
async fn preview(
    console: &'static Console,
    since: SystemTime,
    port: u16,
    origin: &str,
    mut request: Request,
) -> Result<Response> {
    let hub = console.hub;
    if port == console.origins.port && blocking(move || is_hosts_port(hub, since, port)).await? {
        fail!("port {port} is this server's own");
    }
    let Ok(permit) = console.origins.connections.try_acquire() else {
        fail!("the previews have {MAX_CONNECTIONS} connections open, which is the limit")
    };
    if is_visit(&request) {
        Look::take(hub, &Call::from_inside(console.ids(), since)).await?;
    }
    let (inner, headers) = (format!("http://localhost:{port}"), request.headers_mut());
    HeaderValue::try_from(format!("localhost:{port}"))
        .into_iter()
        .for_each(|host| _ = headers.insert(HOST, host));
    for name in [ORIGIN, REFERER] {
        if !rebase(headers, &name, origin, &inner) && name == REFERER {
            headers.remove(name);
        }
    }
    let server = sockets::dial(hub, Some(since), port).await?;
    let mut response = proxy::forward(server, request, permit).await?;
    for host in ["localhost", "127.0.0.1", "0.0.0.0", "[::1]"] {
        rebase(response.headers_mut(), &LOCATION, &format!("http://{host}:{port}"), origin);
    }
    Ok(response)
}

fn is_hosts_port(hub: &Hub, since: SystemTime, port: u16) -> Result<bool> {
    Ok(hub.sandbox.up_for(Some(since))?.description.net == "host"
        || hub.sandbox.named.settings()?.reach.host_ports.iter().any(|shared| shared.0 == port))
}

/// Returns whether the header had an address of the origin `from`.
fn rebase(headers: &mut HeaderMap, name: &HeaderName, from: &str, to: &str) -> bool {
    let rest = headers.get(name).and_then(|value| value.to_str().ok()?.strip_prefix(from));
    let rest = rest.filter(|rest| rest.is_empty() || rest.starts_with(['/', '?', '#']));
    let value = rest.and_then(|rest| HeaderValue::try_from(format!("{to}{rest}")).ok());
    value.map(|value| headers.insert(name, value)).is_some()
}

/// Lets the person's browser load for a page about what the sandbox could load itself.
fn content_policy(hub: &Hub, served: Served) -> Result<String> {
    let source = |rule: &Rule| {
        let Rule::One(Pattern { hosts, ports }) = rule else { return None };
        let host = match hosts {
            Hosts::Name(name) => name.to_string(),
            Hosts::Below(name) => format!("*.{name}"),
            Hosts::Range(_) => return None,
        };
        let port = match *ports {
            Ports::Span(first, last) if first == last => format!(":{first}"),
            ports if ports.contains(443) => String::new(),
            _ => return None,
        };
        Some(format!(" https://{host}{port} wss://{host}{port}"))
    };
    let outside = match hub.sandbox.known().as_ref().map(|up| up.description.net.as_str()) {
        Some("bridge" | "host") => " https: wss:".into(),
        Some("restricted") => {
            hub.sandbox.named.settings()?.reach.rules.iter().filter_map(source).take(MAX_SOURCES).collect()
        }
        _ => String::new(),
    };
    let webviews = if matches!(served, Served::Editor) { WEBVIEW_FILES } else { "" };
    Ok(format!(
        "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:{webviews}{outside}; form-action 'self'{outside}"
    ))
}

fn confine(headers: &mut HeaderMap, policy: &str) {
    // The secret name is what keeps other sites from framing it, and the console must be able to.
    headers.remove(X_FRAME_OPTIONS);
    let framable = |own: &HeaderValue| {
        let kept =
            own.to_str().ok()?.split(';').filter(|part| !part.trim_start().starts_with("frame-ancestors"));
        Some(Vec::from_iter(kept).join(";"))
    };
    let own = Vec::from_iter(headers.get_all(CONTENT_SECURITY_POLICY).iter().filter_map(framable));
    headers.remove(CONTENT_SECURITY_POLICY);
    for policy in own.iter().map(String::as_str).chain([policy]).filter(|policy| !policy.is_empty()) {
        HeaderValue::try_from(policy)
            .into_iter()
            .for_each(|value| _ = headers.append(CONTENT_SECURITY_POLICY, value));
    }
    // A link or a script of another site would otherwise tell it the name.
    headers.insert(REFERRER_POLICY, HeaderValue::from_static("same-origin"));
}
