//! A rate with a burst, for what the sandbox can make the server do or log.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::lock;

pub struct Budget {
    per_second: f64,
    burst: Duration,
    /// When all that has been spent is paid off.
    paid: Mutex<Instant>,
}

impl Budget {
    pub fn new(per_second: usize, burst: usize) -> Self {
        let per_second = per_second as f64;
        Self {
            per_second,
            burst: Duration::from_secs_f64(burst as f64 / per_second),
            paid: Instant::now().into(),
        }
    }

    pub fn spend(&self, amount: usize) {
        let mut paid = lock(&self.paid);
        *paid = Instant::now().max(*paid) + Duration::from_secs_f64(amount as f64 / self.per_second);
    }

    /// How long it takes until more may be spent, if it does.
    pub fn debt(&self) -> Option<Duration> {
        lock(&self.paid).checked_duration_since(Instant::now() + self.burst)
    }

    pub async fn take(&self, amount: usize) {
        self.spend(amount);
        if let Some(debt) = self.debt() {
            tokio::time::sleep(debt).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_passes_and_more_must_wait() {
        let budget = Budget::new(1, 1000);
        budget.spend(999);
        assert_eq!(budget.debt(), None);
        budget.spend(501);
        assert!((400..=500).contains(&budget.debt().unwrap().as_secs()));
    }
}
