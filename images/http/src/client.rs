//! Sending a request. Redirects are followed here, so that every hop gets the same checks and its own proxy.

use std::env;
use std::io::Read;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use aio_sys::Error;
use ureq::http::header::{AUTHORIZATION, CONTENT_LENGTH, LOCATION, RETRY_AFTER};
use ureq::http::{HeaderMap, Method, Request, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, AsSendBody, Body, Proxy, ProxyProtocol, SendBody};

use crate::{Failure, is_loopback, parse_url, resolve, same_origin, shown};

/// For the look-up of a name, and again for the connection with its handshake.
const CONNECT: Duration = Duration::from_secs(20);
/// For the next byte in either direction.
const STALL: Duration = Duration::from_secs(60);
/// For all of an answer's headers, however steadily they trickle.
const HEADERS: Duration = Duration::from_secs(120);
const MAX_REDIRECTS: usize = 10;

pub type Response = ureq::http::Response<Body>;

pub enum Payload<'a> {
    None,
    Bytes(&'a [u8]),
    /// With its length. It cannot be sent twice, so a redirect is returned to the caller.
    Stream(&'a mut dyn Read, u64),
}

/// Safe to share between threads. It keeps connections open between requests.
pub struct Client {
    user_agent: String,
    plain_http_anywhere: bool,
    /// From then on, a host that cannot be reached is taken for a passing fault.
    had_answer: AtomicBool,
    plain: OnceLock<Agent>,
    /// Apart, since reading the system's certificates takes longer than a request on loopback.
    secure: OnceLock<Agent>,
}

impl Client {
    pub fn new(program: &str) -> Self {
        let user_agent = format!("{program}/{}", env!("CARGO_PKG_VERSION"));
        Self {
            user_agent,
            plain_http_anywhere: true,
            had_answer: false.into(),
            plain: OnceLock::new(),
            secure: OnceLock::new(),
        }
    }

    /// Refuses plain HTTP to any host but this machine.
    #[must_use]
    pub fn without_plain_http(self) -> Self {
        Self { plain_http_anywhere: false, ..self }
    }

    pub fn get(&self, url: &str) -> Result<Response, Failure> {
        self.send(&Method::GET, &parse_url(url)?, HeaderMap::new(), Payload::None)
    }

    /// Any status is an answer. [`ureq::ResponseExt::get_uri`] tells where it came from.
    pub fn send(
        &self,
        method: &Method,
        url: &Uri,
        mut headers: HeaderMap,
        mut payload: Payload<'_>,
    ) -> Result<Response, Failure> {
        let mut url = url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let mut request = Request::new(());
            (*request.method_mut(), *request.uri_mut()) = (method.clone(), url.clone());
            *request.headers_mut() = headers.clone();
            let response = match &mut payload {
                Payload::None => self.send_once(request)?,
                Payload::Bytes(bytes) => self.send_once(request.map(|()| *bytes))?,
                Payload::Stream(reader, length) => {
                    request.headers_mut().insert(CONTENT_LENGTH, (*length).into());
                    return self.send_once(request.map(|()| SendBody::from_reader(reader)));
                }
            };
            let is_redirect = match response.status().as_u16() {
                301..=303 => matches!(*method, Method::GET | Method::HEAD),
                status => status == 307 || status == 308,
            };
            let location = response.headers().get(LOCATION).and_then(|value| value.to_str().ok());
            let Some(location) = location.filter(|_| is_redirect) else { return Ok(response) };
            let next = Self::follow(&url, location)?;
            if !same_origin(&url, &next) {
                headers.remove(AUTHORIZATION);
            }
            url = next;
        }
        Err(Failure::lasting(format!("the server redirected more than {MAX_REDIRECTS} times")))
    }

    /// Cuts every connection, which wakes the threads that wait on one.
    pub fn hang_up(&self) {
        [&self.plain, &self.secure].into_iter().filter_map(OnceLock::get).cloned().for_each(Agent::shutdown);
    }

    /// Resolves an address that the server at `from` gave, unless it leads from outside into this machine.
    pub fn refer(from: &Uri, location: &str) -> Result<Uri, Failure> {
        match resolve(from, location)? {
            to if is_local(&to) && !is_local(from) => Err(misleads(from, &to, "is this machine")),
            to => Ok(to),
        }
    }

    /// Like [`refer`](Self::refer), and keeps to TLS.
    pub fn follow(from: &Uri, location: &str) -> Result<Uri, Failure> {
        match Self::refer(from, location)? {
            to if is_secure(from) && !is_secure(&to) => {
                Err(misleads(from, &to, "would drop TLS for plain HTTP"))
            }
            to => Ok(to),
        }
    }

    fn send_once(&self, request: Request<impl AsSendBody>) -> Result<Response, Failure> {
        let url = request.uri();
        let agent = if is_secure(url) {
            self.secure.get_or_init(|| self.agent(system_authorities()))
        } else if self.plain_http_anywhere || is_local(url) {
            self.plain.get_or_init(|| self.agent(Vec::new()))
        } else {
            let error = Error::new(format!("{} would be reached over plain HTTP", shown(url)));
            return Err(error.with_remedy("add --plain-http if you trust the network").into());
        };
        let answer = match proxy_for(url)? {
            None => agent.run(request),
            proxy => agent.run(agent.configure_request(request).proxy(proxy).build()),
        };
        let had_answer = self.had_answer.fetch_or(answer.is_ok(), Ordering::Relaxed);
        answer.map_err(Failure::from).map_err(|failure| Failure {
            is_transient: failure.is_transient || failure.is_unreachable && had_answer,
            ..failure
        })
    }

    fn agent(&self, authorities: Vec<Certificate<'static>>) -> Agent {
        #[allow(deprecated, reason = "the other provider needs cmake to build")]
        let provider = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(Arc::new(provider))
            .root_certs(RootCerts::Specific(Arc::new(authorities)));
        Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(&self.user_agent)
            .proxy(None)
            .http_status_as_error(false)
            .max_redirects(0)
            .max_idle_connections_per_host(8)
            .timeout_resolve(Some(CONNECT))
            .timeout_connect(Some(CONNECT))
            .timeout_recv_response(Some(HEADERS))
            .timeout_per_read(Some(STALL))
            .timeout_per_write(Some(STALL))
            .build()
            .new_agent()
    }
}

fn misleads(from: &Uri, to: &Uri, why: &str) -> Failure {
    Failure::lasting(format!("{} points to {}, which {why}", shown(from), shown(to)))
}

fn is_secure(url: &Uri) -> bool {
    url.scheme_str() == Some("https")
}

fn is_local(url: &Uri) -> bool {
    url.host().is_some_and(is_loopback)
}

/// `SSL_CERT_FILE` and `SSL_CERT_DIR` replace them.
fn system_authorities() -> Vec<Certificate<'static>> {
    rustls_native_certs::load_native_certs()
        .certs
        .iter()
        .map(|der| Certificate::from_der(der).to_owned())
        .collect()
}

/// ureq by itself takes one proxy for both schemes, and uses it for loopback too.
fn proxy_for(url: &Uri) -> Result<Option<Proxy>, Failure> {
    let own = if is_secure(url) { ["https_proxy", "HTTPS_PROXY"] } else { ["http_proxy", "HTTP_PROXY"] };
    let value_of = |name| Some((name, env::var(name).ok().filter(|value| !value.trim().is_empty())?));
    let Some((name, value)) = own.into_iter().chain(["all_proxy", "ALL_PROXY"]).find_map(value_of) else {
        return Ok(None);
    };
    if is_local(url) || Proxy::try_from_env().is_some_and(|proxy| proxy.is_no_proxy(url)) {
        return Ok(None);
    }
    match Proxy::new(value.trim()) {
        Ok(proxy) if matches!(proxy.protocol(), ProxyProtocol::Http | ProxyProtocol::Https) => {
            Ok(Some(proxy))
        }
        _ => Err(Failure::lasting(format!("{name} is not the address of an http or https proxy"))),
    }
}

/// The whole body, which must not be longer than `limit`.
pub fn read_body(response: Response, limit: u64) -> Result<Vec<u8>, Failure> {
    let mut body = Vec::new();
    response.into_body().into_reader().take(limit.saturating_add(1)).read_to_end(&mut body)?;
    if body.len() as u64 > limit {
        return Err(Failure::lasting(format!("the answer is larger than the limit of {limit} bytes")));
    }
    Ok(body)
}

/// How long the server asks its client to wait, if it says so in seconds.
pub fn retry_after(response: &Response) -> Option<Duration> {
    response.headers().get(RETRY_AFTER)?.to_str().ok()?.trim().parse().ok().map(Duration::from_secs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_address_leads_out_of_tls_or_into_this_machine() {
        let follows = |from, to| Client::follow(&parse_url(from).unwrap(), to).is_ok();
        assert!(follows("https://a.example/", "https://b.example/"));
        assert!(follows("http://localhost:1/", "http://127.0.0.1:2/"));
        assert!(!follows("https://a.example/", "http://a.example/"));
        assert!(!follows("http://a.example/", "http://127.0.0.1/"));
    }
}
