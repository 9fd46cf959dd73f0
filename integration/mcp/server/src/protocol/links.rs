//! Short-lived links that stream one file out of the sandbox, or into it.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use aio_files::{FileTool, Transfer};
use aio_sys::{Error, Result};
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_SECURITY_POLICY, CONTENT_TYPE,
    X_CONTENT_TYPE_OPTIONS,
};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::hub::{Fields, Hub};
use crate::ids::{self, Ids};
use crate::lock;

pub const ROUTE: &str = "/files/{token}";
const LIFE: Duration = Duration::from_secs(300);
const MAX_LINKS: usize = 1024;
const PIECE_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Links(Mutex<HashMap<String, Link>>);

#[derive(Clone)]
struct Link {
    is_upload: bool,
    /// It starts at the root or at `~`, since the working directory may change.
    path: Value,
    sha256: Value,
    size: u64,
    ids: Ids,
    made: Instant,
}

impl Links {
    /// `arguments` are those of a valid `file_transfer`.
    pub async fn offer(&self, hub: &Hub, origin: &str, ids: &Ids, arguments: Fields) -> Result<Fields> {
        let (arguments, cwd) =
            (Value::from(arguments), hub.sandbox.known().map(|up| hub.shell.cwd(&up)).unwrap_or_default());
        let given = arguments["path"].as_str().unwrap_or_default();
        let path =
            if given.starts_with("~/") { given.into() } else { json!(cwd.join(given).to_string_lossy()) };
        let is_upload = arguments["direction"] == "upload";
        let mut result = match is_upload {
            true => Fields::new(),
            false => hub.files.transfer(json!({"direction": "download", "path": path, "length": 0})).await?,
        };
        result.retain(|name, _| !["data", "next_offset"].contains(&name.as_str()));
        let (sha256, size) = (
            result.get("sha256").unwrap_or(&arguments["sha256"]).clone(),
            result.get("size").and_then(Value::as_u64),
        );
        let (mut links, token) = (lock(&self.0), ids::token()?);
        links.retain(|_, link| link.made.elapsed() < LIFE);
        if links.len() >= MAX_LINKS {
            return Err(Error::new(format!("{MAX_LINKS} links are open, which is the limit"))
                .with_remedy("wait until some have expired"));
        }
        result.insert("url".into(), format!("{origin}{}", ROUTE.replace("{token}", &token)).into());
        links.insert(
            token,
            Link { is_upload, path, sha256, size: size.unwrap_or(0), ids: ids.clone(), made: Instant::now() },
        );
        Ok(result)
    }

    /// A link for an upload works once.
    fn find(&self, token: &str, is_upload: bool) -> Option<Link> {
        let mut links = lock(&self.0);
        let link = links
            .get(token)
            .filter(|link| link.is_upload == is_upload && link.made.elapsed() < LIFE)
            .cloned();
        link.inspect(|_| drop(is_upload.then(|| links.remove(token))))
    }
}

fn gone() -> Response {
    (StatusCode::NOT_FOUND, "there is no such link, or it has expired\n").into_response()
}

pub async fn download(State(hub): State<&'static Hub>, Path(token): Path<String>) -> Response {
    let Some(link) = hub.links.find(&token, false) else { return gone() };
    hub.record_object(
        "job",
        Some(&link.ids),
        &json!({"tool": Transfer::NAME, "message": "the link was fetched"}),
    );
    // The content is the sandbox's, so no browser may show it as a page of this origin.
    let headers = [
        (CONTENT_TYPE, "application/octet-stream".into()),
        (CONTENT_DISPOSITION, "attachment".into()),
        (CONTENT_SECURITY_POLICY, "sandbox".into()),
        (X_CONTENT_TYPE_OPTIONS, "nosniff".into()),
        (CACHE_CONTROL, "no-store".into()),
        (CONTENT_LENGTH, link.size.to_string()),
    ];
    let next = move |(link, offset, mut hash): (Link, u64, Sha256)| async move {
        if offset == link.size {
            return Ok(None);
        }
        let length = (link.size - offset).min(PIECE_BYTES as u64);
        let piece = hub
            .files
            .transfer(json!({"direction": "download", "path": link.path, "offset": offset, "length": length}))
            .await?;
        let bytes = piece
            .get("data")
            .and_then(|data| BASE64_STANDARD.decode(data.as_str()?).ok())
            .unwrap_or_default();
        hash.update(&bytes);
        // Without its last piece, the client cannot take another file for the one that was promised.
        if bytes.len() as u64 != length
            || offset + length == link.size && link.sha256 != format!("{:x}", hash.clone().finalize())
        {
            return Err(Error::new("the file has changed"));
        }
        Ok(Some((bytes, (link, offset + length, hash))))
    };
    (headers, Body::from_stream(stream::try_unfold((link, 0, Sha256::new()), next))).into_response()
}

pub async fn upload(State(hub): State<&'static Hub>, Path(token): Path<String>, body: Body) -> Response {
    let Some(link) = hub.links.find(&token, true) else { return gone() };
    let store = async {
        let (mut chunks, mut piece, mut offset) = (body.into_data_stream(), Vec::new(), 0);
        loop {
            let chunk =
                chunks.next().await.transpose().map_err(|_| Error::new("the upload was cut short"))?;
            piece.extend(chunk.iter().flatten());
            if chunk.is_none() || piece.len() >= PIECE_BYTES {
                let (data, last) = (BASE64_STANDARD.encode(&piece), chunk.is_none());
                let sha256 = if last { &link.sha256 } else { &Value::Null };
                let arguments = json!({"direction": "upload", "path": link.path, "offset": offset, "data": data, "last": last, "sha256": sha256});
                let stored = hub.files.transfer(arguments).await?;
                if last {
                    return Ok::<_, Error>(Value::from(stored));
                }
                offset += std::mem::take(&mut piece).len();
            }
        }
    };
    let (status, outcome) = match store.await {
        Ok(result) => (StatusCode::OK, json!({"tool": Transfer::NAME, "result": result})),
        Err(error) => {
            (StatusCode::UNPROCESSABLE_ENTITY, json!({"tool": Transfer::NAME, "error": error.to_string()}))
        }
    };
    hub.record_object("job", Some(&link.ids), &outcome);
    let answer = outcome.get("result").unwrap_or(&outcome);
    (status, [(CONTENT_TYPE, "application/json")], format!("{answer}\n")).into_response()
}
