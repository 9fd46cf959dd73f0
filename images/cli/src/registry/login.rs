//! Answering a registry's challenge, and keeping the answer fresh.

use std::time::{Duration, Instant};

use aio_http::http::header::{AUTHORIZATION, CONTENT_TYPE};
use aio_http::http::{HeaderMap, HeaderValue, Method, Uri};
use aio_http::{Client, Payload, Response, parse_url, read_body, retry_after, shown};
use aio_sys::{Error, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use super::Setback;
use super::challenge::Challenge;
use super::credentials::{Credentials, Secret};

const MAX_ANSWER_BYTES: u64 = 1 << 20;
/// What the protocol gives a token that does not say.
const USUAL_SECONDS: u64 = 60;
const MAX_SECONDS: u64 = 24 * 3600;

pub struct Login {
    registry: String,
    origin: Uri,
    /// All that this run needs, so that one token serves it.
    scope: String,
    /// Looked up at the first challenge, since a helper may ask the user.
    credentials: Option<Credentials>,
    challenge: Option<Challenge>,
    header: Option<HeaderValue>,
    stale_at: Option<Instant>,
    /// Counts the answers, by which a thread tells that another has renewed the header already.
    round: u64,
}

#[derive(Deserialize)]
struct Grant {
    token: Option<String>,
    access_token: Option<String>,
    expires_in: Option<serde_json::Value>,
}

impl Login {
    pub fn new(registry: &str, origin: Uri, scope: String) -> Self {
        let registry = registry.into();
        Self {
            registry,
            origin,
            scope,
            credentials: None,
            challenge: None,
            header: None,
            stale_at: None,
            round: 0,
        }
    }

    /// The `Authorization` header to send now, and its round.
    pub fn current(&mut self, client: &Client) -> Result<(Option<HeaderValue>, u64), Setback> {
        if self.stale_at.is_some_and(|at| at <= Instant::now()) {
            self.renew(client)?;
        }
        Ok((self.header.clone(), self.round))
    }

    /// The header of `round` got `challenge`.
    pub fn challenged(&mut self, client: &Client, challenge: Challenge, round: u64) -> Result<(), Setback> {
        if round != self.round {
            return Ok(());
        }
        self.challenge = Some(challenge);
        self.renew(client)
    }

    /// `why` is the registry's own word on it.
    pub fn refusal(&self, why: &str) -> Error {
        let error = Error::new(format!("{} denied access ({why})", self.registry));
        let Some(Credentials { account, .. }) = &self.credentials else { return error };
        error.with_remedy(format!("{account}: check the name, or run \"docker login {}\"", self.registry))
    }

    fn renew(&mut self, client: &Client) -> Result<(), Setback> {
        let credentials = match &mut self.credentials {
            Some(known) => known,
            unknown => unknown.insert(Credentials::find(&self.registry)?),
        };
        let secret = credentials.secret.clone();
        let (header, lifetime) = match (&self.challenge, &secret) {
            (_, Some(Secret::Token(token))) => (header_of("Bearer", token)?, None),
            (Some(Challenge::Bearer { realm, service, scope }), _) => {
                let mut form: Vec<_> = service.iter().map(|service| ("service", service.as_str())).collect();
                let asked = scope.iter().flat_map(|scope| scope.split_whitespace());
                let more = asked.filter(|asked| !self.scope.starts_with(asked));
                form.extend([self.scope.as_str()].into_iter().chain(more).map(|scope| ("scope", scope)));
                let (header, lifetime) = self.fetch_token(client, realm, form, secret.as_ref())?;
                (header, Some(lifetime))
            }
            (_, Some(Secret::Password { user, password })) => (basic(user, password)?, None),
            _ => return Err(self.refusal("it wants a user name and password").into()),
        };
        self.header = Some(header);
        self.stale_at = lifetime.map(|lifetime| Instant::now() + lifetime.mul_f32(0.8));
        self.round += 1;
        Ok(())
    }

    fn fetch_token(
        &self,
        client: &Client,
        realm: &str,
        form: Vec<(&str, &str)>,
        secret: Option<&Secret>,
    ) -> Result<(HeaderValue, Duration), Setback> {
        // Whether it may be plain HTTP is for the client to say.
        let realm = Client::refer(&self.origin, realm)?;
        let asking = || format!("cannot get a token from {}", shown(&realm));
        let response = ask_realm(client, &realm, form, secret).map_err(|setback| setback.during(asking()))?;
        match response.status().as_u16() {
            200 => {}
            400 | 401 | 403 => {
                return Err(self.refusal(&format!("its token server answered {}", response.status())).into());
            }
            _ => {
                return Err(
                    Setback::of_status(response.status(), retry_after(&response), "").during(asking())
                );
            }
        }
        let grant = serde_json::from_slice::<Grant>(&read_body(response, MAX_ANSWER_BYTES)?).ok();
        let granted = grant.and_then(|Grant { token, access_token, expires_in }| {
            let token = [token, access_token].into_iter().flatten().find(|token| !token.is_empty())?;
            Some((token, expires_in.and_then(|value| value.as_u64()).filter(|seconds| *seconds > 0)))
        });
        let (token, seconds) = granted.ok_or_else(|| Error::new(format!("{}: it sent none", asking())))?;
        Ok((
            header_of("Bearer", &token)?,
            Duration::from_secs(seconds.unwrap_or(USUAL_SECONDS).min(MAX_SECONDS)),
        ))
    }
}

/// An identity token is traded in a form. Any other request for a token is a query.
fn ask_realm(
    client: &Client,
    realm: &Uri,
    form: Vec<(&str, &str)>,
    secret: Option<&Secret>,
) -> Result<Response, Setback> {
    let mut headers = HeaderMap::new();
    let Some(Secret::Identity(token)) = secret else {
        if let Some(Secret::Password { user, password }) = secret {
            headers.insert(AUTHORIZATION, basic(user, password)?);
        }
        return Ok(client.send(&Method::GET, &with_query(realm, &form)?, headers, Payload::None)?);
    };
    let (scopes, mut form): (Vec<_>, Vec<_>) = form.into_iter().partition(|(name, _)| *name == "scope");
    let scopes = scopes.iter().map(|(_, scope)| *scope).collect::<Vec<_>>().join(" ");
    form.extend([("scope", scopes.as_str()), ("client_id", "aio-image")]);
    form.extend([("grant_type", "refresh_token"), ("refresh_token", token)]);
    let body = encoded(&form);
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded"));
    // As a stream, so that no redirect carries it to another host.
    Ok(client.send(
        &Method::POST,
        realm,
        headers,
        Payload::Stream(&mut body.as_bytes(), body.len() as u64),
    )?)
}

fn basic(user: &str, password: &str) -> Result<HeaderValue> {
    header_of("Basic", &STANDARD.encode(format!("{user}:{password}")))
}

fn header_of(scheme: &str, secret: &str) -> Result<HeaderValue> {
    let mut value = HeaderValue::try_from(format!("{scheme} {secret}"))
        .map_err(|_| Error::new("the token holds characters that HTTP does not allow"))?;
    value.set_sensitive(true);
    Ok(value)
}

/// Adds to whatever query `url` has.
pub fn with_query(url: &Uri, pairs: &[(&str, &str)]) -> Result<Uri, Setback> {
    Ok(parse_url(&format!("{url}{}{}", if url.query().is_some() { '&' } else { '?' }, encoded(pairs)))?)
}

fn encoded(pairs: &[(&str, &str)]) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    let pair = |(name, value): &(&str, &str)| format!("{name}={}", utf8_percent_encode(value, RESERVED));
    pairs.iter().map(pair).collect::<Vec<_>>().join("&")
}
