//! The page's files, which are built in and hold no secret, and the headers that confine it.

use axum::extract::{Path, Request};
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderName, StatusCode};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Response};

use crate::protocol::http::host_of;

macro_rules! files {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../../console/", $name)))),*] };
}

static FILES: &[(&str, &str)] = &files![
    "api.js",
    "audit.js",
    "browser.js",
    "cards.js",
    "changes.js",
    "consent.js",
    "diff.js",
    "dom.js",
    "frames.js",
    "icon.svg",
    "keys.js",
    "main.js",
    "rows.js",
    "style.css",
    "terminal.js",
    "views.css"
];

pub async fn page() -> Html<&'static str> {
    Html(include_str!("../../../console/index.html"))
}

pub async fn file(Path(name): Path<String>) -> Response {
    let Some((_, content)) = FILES.iter().find(|(known, _)| *known == name) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let kind = match name.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        _ => "image/svg+xml",
    };
    ([(CONTENT_TYPE, kind)], *content).into_response()
}

pub async fn protect(request: Request, next: Next) -> Response {
    // Behind a tunnel, the port is not the listener's.
    let port = host_of(request.headers()).and_then(|host| host.port_u16()).unwrap_or(80);
    // `frame-src` also keeps a frame from going to any other site.
    let policy = format!(
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
        frame-src http://*.localhost:{port}; frame-ancestors 'none'; base-uri 'none'; form-action 'none'; \
        require-trusted-types-for 'script'; trusted-types 'none'"
    );
    let headers = [
        (CONTENT_SECURITY_POLICY, policy.as_str()),
        (REFERRER_POLICY, "no-referrer"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-store"),
        (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
        (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
    ];
    (headers, next.run(request).await).into_response()
}
