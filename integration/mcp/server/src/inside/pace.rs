//! Slows the sandbox's requests down, so that they can neither keep the server busy nor flood the audit log.

use std::sync::Mutex;
use std::time::Duration;

use tokio::time::Instant;

use crate::lock;

/// What a request costs, and each of its bytes: 500 requests a second, or 1 MB.
const REQUEST: Duration = Duration::from_millis(2);
const BYTE: Duration = Duration::from_micros(1);
/// This much can be spent at once.
const BURST: Duration = Duration::from_secs(4);

/// When all that has been spent is paid off.
#[derive(Default)]
pub struct Pace(Mutex<Option<Instant>>);

impl Pace {
    pub async fn wait(&self, bytes: usize) {
        if let Some(delay) = self.spend(Instant::now(), bytes) {
            tokio::time::sleep(delay).await;
        }
    }

    fn spend(&self, now: Instant, bytes: usize) -> Option<Duration> {
        let mut paid = lock(&self.0);
        let due = paid.map_or(now, |paid| paid.max(now)) + REQUEST + BYTE * bytes as u32;
        (*paid.insert(due) - now).checked_sub(BURST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_passes_and_more_must_wait() {
        let (pace, now) = (Pace::default(), Instant::now());
        assert!((1..2000).all(|_| pace.spend(now, 0).is_none()));
        assert_eq!(pace.spend(now, 1_000_000), Some(Duration::from_secs(1)));
        assert_eq!(pace.spend(now + BURST, 0), None);
    }
}
