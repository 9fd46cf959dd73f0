//! Passes an HTTP request, or a WebSocket, on to a server in the sandbox.

use aio_sys::{Error, Result};
use axum::body::Body;
use axum::extract::Request;
use axum::http::{StatusCode, Version};
use axum::response::Response;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

/// Every header passes as it is, both ways. `kept` lives as long as the connection to `server`.
pub async fn forward(server: TcpStream, mut request: Request, kept: impl Send + 'static) -> Result<Response> {
    let failed = |error| Error::new(format!("the sandbox's server gave no HTTP answer: {error}"));
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(server)).await.map_err(failed)?;
    let (client_side, connection) =
        (hyper::upgrade::on(&mut request), tokio::spawn(connection.with_upgrades()));
    let mut response = sender.send_request(request).await.map_err(failed)?;
    let server_side =
        (response.status() == StatusCode::SWITCHING_PROTOCOLS).then(|| hyper::upgrade::on(&mut response));
    tokio::spawn(async move {
        let (_kept, _) = (kept, connection.await);
        if let Some(server_side) = server_side
            && let (Ok(client), Ok(server)) = tokio::join!(client_side, server_side)
        {
            let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(server)).await;
        }
    });
    // That of the connection to the client, which can stay open.
    *response.version_mut() = Version::HTTP_11;
    Ok(response.map(Body::new))
}
