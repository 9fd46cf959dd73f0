//! One repository of a registry, as the OCI distribution specification has it.

mod challenge;
mod credentials;
mod login;
mod parallel;
mod retry;

use std::sync::Mutex;
use std::time::Duration;

use aio_http::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use aio_http::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri};
use aio_http::{
    Client, Payload, Response, ResponseExt, is_loopback, parse_url, read_body, retry_after, same_origin,
    shown,
};
use aio_store::Reference;
use aio_sys::{Error, Result};
use serde::Deserialize;

use crate::args::TransferArgs;
use crate::progress::Progress;
use challenge::Challenge;
use login::Login;
pub use login::with_query;
use retry::Retries;
pub use retry::Setback;

const HUB: &str = "docker.io";
pub const DIGEST_HEADER: &str = "docker-content-digest";
const MAX_COMPLAINT_BYTES: u64 = 64 << 10;
const MAX_COMPLAINT_CHARS: usize = 200;
/// The first can be answered by a token of another thread, which has expired by the time it arrives.
const MAX_CHALLENGES: usize = 2;

pub enum Access {
    Pull,
    Push,
}

pub struct Registry {
    pub progress: Progress,
    client: Client,
    /// `/v2/REPOSITORY/`.
    base: Uri,
    login: Mutex<Login>,
    retries: Retries,
}

impl Registry {
    pub fn connect(reference: &Reference, access: Access, args: &TransferArgs) -> Result<Self, Setback> {
        let client = Client::new("aio-image");
        let client = if args.plain_http { client } else { client.without_plain_http() };
        let (progress, retries) = (Progress::new(args.quiet), Retries::default());
        let Reference { registry, repository, .. } = reference;
        let host = host_of(registry);
        let may_be_plain = args.plain_http || is_loopback(host);
        let scheme =
            if may_be_plain { retries.run(&progress, || scheme_of(&client, host))? } else { "https" };
        let base = parse_url(&format!("{scheme}://{host}/v2/{repository}/"))?;
        let actions = match access {
            Access::Pull => "pull",
            Access::Push => "pull,push",
        };
        let login = Login::new(registry, base.clone(), format!("repository:{repository}:{actions}")).into();
        Ok(Self { progress, client, base, login, retries })
    }

    /// The address of `path` in the repository.
    pub fn url(&self, path: impl std::fmt::Display) -> Result<Uri, Setback> {
        Ok(parse_url(&format!("{}{path}", self.base))?)
    }

    /// Repeats `attempt` while it fails for a reason that may pass.
    pub fn retrying<T>(&self, attempt: impl FnMut() -> Result<T, Setback>) -> Result<T, Setback> {
        self.retries.run(&self.progress, attempt)
    }

    /// Returns false if the transfer is cancelled.
    pub fn pause(&self, time: Duration) -> bool {
        self.retries.pause(time)
    }

    /// One request, with the login that it turns out to need. A refusal of access is an error.
    pub fn send(
        &self,
        method: &Method,
        url: &Uri,
        headers: &[(HeaderName, &str)],
        mut payload: Payload<'_>,
    ) -> Result<Response, Setback> {
        let mut challenges = 0;
        loop {
            let (authorization, round) = self.login.lock().unwrap().current(&self.client)?;
            let response = self.send_once(method, url, headers, authorization, &mut payload)?;
            let status = response.status();
            if status != StatusCode::UNAUTHORIZED && status != StatusCode::FORBIDDEN {
                return Ok(response);
            }
            // Only the registry itself may say where the credentials go.
            if !same_origin(response.get_uri(), &self.base) {
                let other = shown(response.get_uri());
                return Err(
                    Error::new(format!("the registry points to {other}, which answered {status}")).into()
                );
            }
            let offers = response.headers().get_all(WWW_AUTHENTICATE).iter().flat_map(|value| value.to_str());
            // Repeating a wrong password could lock the account.
            let is_worth_it = |challenge: &Challenge| {
                challenges < MAX_CHALLENGES && (round == 0 || *challenge != Challenge::Basic)
            };
            let Some(challenge) = Challenge::best(offers).filter(is_worth_it) else {
                let why = format!("{status}{}", complaint(response));
                return Err(self.login.lock().unwrap().refusal(&why).into());
            };
            challenges += 1;
            self.login.lock().unwrap().challenged(&self.client, challenge, round)?;
            if matches!(payload, Payload::Stream(..)) {
                return Err(Setback::transient("the login expired during an upload"));
            }
        }
    }

    fn send_once(
        &self,
        method: &Method,
        url: &Uri,
        headers: &[(HeaderName, &str)],
        authorization: Option<HeaderValue>,
        payload: &mut Payload<'_>,
    ) -> Result<Response, Setback> {
        let mut map = HeaderMap::new();
        for (name, value) in headers {
            map.insert(name, value.parse().map_err(|_| Error::new(format!("{value:?} is no valid {name}")))?);
        }
        map.extend(
            authorization.filter(|_| same_origin(url, &self.base)).map(|value| (AUTHORIZATION, value)),
        );
        let lent = match payload {
            Payload::None => Payload::None,
            Payload::Bytes(bytes) => Payload::Bytes(bytes),
            Payload::Stream(reader, length) => Payload::Stream(reader, *length),
        };
        self.client.send(method, url, map, lent).map_err(|failure| self.advise(failure))
    }

    fn advise(&self, mut failure: aio_http::Failure) -> Setback {
        if failure.is_not_tls && self.base.scheme_str() == Some("https") {
            failure.error = failure.error.with_remedy("add --plain-http if you trust the network");
        }
        failure.into()
    }
}

/// Makes any status but success a setback, in the registry's own words.
pub fn success(response: Response) -> Result<Response, Setback> {
    if response.status().is_success() {
        return Ok(response);
    }
    let (status, wait) = (response.status(), retry_after(&response));
    Err(Setback::of_status(status, wait, &complaint(response)))
}

pub fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// `: message` from an error's body, or nothing.
fn complaint(response: Response) -> String {
    #[derive(Deserialize)]
    struct Complaints {
        errors: Vec<Complaint>,
    }
    #[derive(Deserialize)]
    struct Complaint {
        message: String,
    }
    let body = read_body(response, MAX_COMPLAINT_BYTES).unwrap_or_default();
    let first =
        serde_json::from_slice::<Complaints>(&body).ok().and_then(|all| all.errors.into_iter().next());
    first.map(|Complaint { message }| format!(": {message:.MAX_COMPLAINT_CHARS$}")).unwrap_or_default()
}

fn host_of(registry: &str) -> &str {
    if registry == HUB { "registry-1.docker.io" } else { registry }
}

/// Plain HTTP goes first: a TLS server turns it down at once, while a plain one may wait for more of a handshake.
fn scheme_of(client: &Client, host: &str) -> Result<&'static str, Setback> {
    let ping = |scheme| client.get(&format!("{scheme}://{host}/v2/"));
    let is_plain = |answer: &Response| {
        answer.status() != StatusCode::BAD_REQUEST && answer.get_uri().scheme_str() == Some("http")
    };
    if ping("http").as_ref().is_ok_and(is_plain) {
        return Ok("http");
    }
    match ping("https") {
        Ok(_) => Ok("https"),
        Err(failure) if failure.is_not_tls => Ok("http"),
        Err(failure) => Err(failure.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_name_is_on_docker_hub() {
        let place = |text: &str| {
            let reference: Reference = text.parse().unwrap();
            format!("{}/{}", host_of(&reference.registry), reference.repository)
        };
        assert_eq!(place("python:3.12-slim"), "registry-1.docker.io/library/python");
        assert_eq!(place("index.docker.io/some/tool"), "registry-1.docker.io/some/tool");
        assert_eq!(place("registry.example:5000/tool"), "registry.example:5000/tool");
    }
}
