//! Why a request got no answer, and whether another try may get one.

use std::io::{self, ErrorKind};

use aio_sys::{Cause, Error};
use ureq::Timeout;

const TRUST: &str = "if you trust its authority, add that to the system's certificates or set SSL_CERT_FILE";

/// `.context(..)` turns it into an [`Error`].
#[derive(Debug)]
pub struct Failure {
    pub error: Error,
    /// The same request may work a moment later.
    pub is_transient: bool,
    /// The server answered a TLS handshake with something else.
    pub is_not_tls: bool,
    /// Nothing answered, which on first contact means a wrong address more often than a passing fault.
    pub(crate) is_unreachable: bool,
}

impl Failure {
    pub fn lasting(what: impl Into<String>) -> Self {
        Error::new(what).into()
    }

    pub fn transient(what: impl Into<String>) -> Self {
        Self { is_transient: true, ..Self::lasting(what) }
    }

    fn unreachable(error: Error) -> Self {
        Self { is_unreachable: true, ..error.into() }
    }

    fn of_tls(error: &rustls::Error) -> Self {
        match error {
            rustls::Error::InvalidCertificate(rustls::CertificateError::UnknownIssuer) => {
                Error::new("the server's certificate is from an unknown authority").with_remedy(TRUST).into()
            }
            rustls::Error::InvalidMessage(_) => {
                Self { is_not_tls: true, ..Self::lasting("the server does not speak TLS") }
            }
            other => Self::lasting(format!("TLS failed: {other}")),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, is_transient: false, is_not_tls: false, is_unreachable: false }
    }
}

impl From<ureq::Error> for Failure {
    fn from(error: ureq::Error) -> Self {
        match error {
            ureq::Error::Io(error) => error.into(),
            ureq::Error::Rustls(error) => Self::of_tls(&error),
            ureq::Error::HostNotFound => Self::unreachable(Error::new("the host's name is unknown")),
            ureq::Error::Timeout(Timeout::Resolve) => {
                Self::unreachable(Error::new("looking up the host's name timed out"))
            }
            ureq::Error::Timeout(Timeout::Connect) => Self::transient("connecting timed out"),
            ureq::Error::Timeout(_) => Self::transient("the server stopped answering"),
            ureq::Error::Protocol(error) => Self::transient(format!("the answer is not valid HTTP: {error}")),
            ureq::Error::ConnectProxyFailed(why) => Self::lasting(format!("the proxy refused: {why}")),
            // Its text holds the whole address.
            ureq::Error::BadUri(_) => Self::lasting("the address is not valid"),
            other => Self::lasting(other.to_string()),
        }
    }
}

/// Also for the errors of a response's reader.
impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        let error = match error.downcast::<ureq::Error>() {
            Ok(inner) => return inner.into(),
            Err(error) => error,
        };
        if let Some(tls) = error.get_ref().and_then(|inner| inner.downcast_ref()) {
            return Self::of_tls(tls);
        }
        match error.kind() {
            ErrorKind::UnexpectedEof => Self::transient("the connection ended early"),
            ErrorKind::ConnectionReset | ErrorKind::ConnectionAborted | ErrorKind::BrokenPipe => {
                Self::transient("the connection was cut")
            }
            ErrorKind::TimedOut => Self::transient("the server stopped answering"),
            _ if error.raw_os_error().is_some() => {
                Self::unreachable(error.explain("the connection failed".into()))
            }
            // The standard library gives a failed look-up neither an errno nor a kind.
            _ if error.to_string().contains("lookup address") => {
                Self::unreachable(Error::new(error.to_string()))
            }
            _ => Self::lasting(error.to_string()),
        }
    }
}

impl Cause for Failure {
    fn explain(self, what: String) -> Error {
        self.error.explain(what)
    }
}
