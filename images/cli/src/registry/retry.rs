//! Which failures are worth another try, and the waits between tries.

use std::sync::{Condvar, Mutex};
use std::time::Duration;

use aio_http::Failure;
use aio_http::http::StatusCode;
use aio_sys::{Cause, Error};

use crate::progress::Progress;

const TRIES: u32 = 5;
/// It doubles with each try.
const FIRST_WAIT: Duration = Duration::from_millis(250);
/// A server that asks for more gets no further try.
const MAX_WAIT: Duration = Duration::from_secs(60);

pub struct Setback {
    pub error: Box<Error>,
    /// The least wait before another try, if one makes sense.
    pub retry: Option<Duration>,
    /// The try got further than any before it, so the count starts again.
    pub advanced: bool,
}

impl Setback {
    pub fn transient(what: impl Into<String>) -> Self {
        Failure::transient(what).into()
    }

    pub fn of_status(status: StatusCode, retry_after: Option<Duration>, detail: &str) -> Self {
        let error = Error::new(format!("the server answered {status}{detail}"));
        let is_transient = matches!(status.as_u16(), 408 | 429 | 500 | 502..=504 | 520..=524);
        Self { retry: is_transient.then(|| retry_after.unwrap_or_default()), ..error.into() }
    }

    #[must_use]
    pub fn during(self, what: String) -> Self {
        Self { error: self.error.explain(what).into(), ..self }
    }
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self { error: error.into(), retry: None, advanced: false }
    }
}

impl From<Failure> for Setback {
    fn from(failure: Failure) -> Self {
        Self { retry: failure.is_transient.then_some(Duration::ZERO), ..failure.error.into() }
    }
}

impl Cause for Setback {
    fn explain(self, what: String) -> Error {
        self.error.explain(what)
    }
}

/// Shared by the threads of one transfer, so that one's failure ends the others' waits.
#[derive(Default)]
pub struct Retries {
    cancelled: Mutex<bool>,
    wake: Condvar,
}

impl Retries {
    pub fn cancel(&self) {
        *self.cancelled.lock().unwrap() = true;
        self.wake.notify_all();
    }

    /// Returns false if the transfer is cancelled.
    pub fn pause(&self, time: Duration) -> bool {
        !*self
            .wake
            .wait_timeout_while(self.cancelled.lock().unwrap(), time, |cancelled| !*cancelled)
            .unwrap()
            .0
    }

    pub fn run<T>(
        &self,
        progress: &Progress,
        mut attempt: impl FnMut() -> Result<T, Setback>,
    ) -> Result<T, Setback> {
        let mut failures = 0;
        loop {
            let setback = match attempt() {
                Ok(done) => return Ok(done),
                Err(setback) => setback,
            };
            failures = if setback.advanced { 1 } else { failures + 1 };
            let Some(asked) = setback.retry else { return Err(setback) };
            if asked > MAX_WAIT {
                let remedy = format!("it asks to try again in {}", humantime::format_duration(asked));
                return Err(Setback { error: setback.error.with_remedy(remedy).into(), ..setback });
            }
            if failures == TRIES || !self.pause(Duration::ZERO) {
                return Err(setback.during(format!("gave up after {failures} tries")));
            }
            let wait = asked.max(FIRST_WAIT * (1 << (failures - 1)));
            progress.say(format_args!("{}; trying again in {wait:?}", setback.error));
            if !self.pause(wait) {
                return Err(setback);
            }
        }
    }
}
