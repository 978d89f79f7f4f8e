//! The settings of a guard.

use std::time::Duration;

use crate::error::{Error, require};
use crate::time::{DAY, LONGEST};

/// How one external service is called, by one instance.
///
/// ```
/// let guard = umavez::Guard { max_in_flight: 256, ..Default::default() };
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Guard {
    /// Calls at once, shared evenly among the instance's threads. Default: 64.
    pub max_in_flight: usize,
    /// For one attempt. Default: 2 s.
    pub timeout: Duration,
    /// For all attempts and the pauses between them, but not for waiting for a slot. Default: 15 s.
    pub deadline: Duration,
    /// How long an answer is kept. Default: 30 days.
    pub expiry: Duration,
    /// What follows a failed attempt.
    pub retry: RetryPolicy,
    /// When to stop calling.
    pub breaker: BreakerPolicy,
}

impl Default for Guard {
    fn default() -> Self {
        Self {
            max_in_flight: 64,
            timeout: Duration::from_secs(2),
            deadline: Duration::from_secs(15),
            expiry: 30 * DAY,
            retry: RetryPolicy::default(),
            breaker: BreakerPolicy::default(),
        }
    }
}

/// Retries with exponential back-off, within a budget that keeps them from swamping the provider.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RetryPolicy {
    /// Attempts after the first. Default: 3.
    pub retries: u32,
    /// The first pause. Each further one is twice as long. Default: 200 ms.
    pub backoff: Duration,
    /// By what share a pause varies, either way. Default: 0.25.
    pub jitter: f64,
    /// Retries allowed for each call of the last 10 s. Default: 0.2.
    pub budget_ratio: f64,
    /// Retries allowed a second on top of those. Default: 10.
    pub budget_per_second: u32,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self { retries: 3, backoff: Duration::from_millis(200), jitter: 0.25, budget_ratio: 0.2, budget_per_second: 10 }
    }
}

/// When the breaker opens, and for how long.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BreakerPolicy {
    /// It opens after this many failures in a row. Default: 20.
    pub failures_in_a_row: u32,
    /// It also opens when more than this share of the calls in `window` failed. Default: 0.5.
    pub failure_ratio: f64,
    /// The fewest calls in `window` for the share to count. Default: 20.
    pub min_calls: u32,
    /// Default: 30 s.
    pub window: Duration,
    /// How long it stays open before one probe. Default: 30 s.
    pub rest: Duration,
}

impl Default for BreakerPolicy {
    fn default() -> Self {
        let half_a_minute = Duration::from_secs(30);
        Self { failures_in_a_row: 20, failure_ratio: 0.5, min_calls: 20, window: half_a_minute, rest: half_a_minute }
    }
}

impl Guard {
    /// The guard of each of so many threads.
    pub(crate) fn share(mut self, threads: usize) -> Self {
        self.max_in_flight /= threads;
        self.retry.budget_per_second = self.retry.budget_per_second.div_ceil(threads as u32);
        self
    }

    pub(crate) fn validate(&self, external: &str, threads: usize) -> Result<(), Error> {
        let Self { retry, breaker, .. } = self;
        let sane = |duration| (Duration::from_millis(1)..=LONGEST).contains(&duration);
        let share = |value| (0.0..=1.0).contains(&value);
        [
            ((1..=1_000_000).contains(&self.max_in_flight), "max_in_flight must be from 1 to 1,000,000"),
            (self.max_in_flight >= threads, "max_in_flight must be at least the number of threads, which share it"),
            (sane(self.timeout), "timeout must be from 1 ms to 100 years"),
            (
                sane(self.deadline) && self.deadline >= self.timeout,
                "deadline must be at least the timeout, and under 100 years",
            ),
            (sane(self.expiry) && self.expiry >= DAY / 24, "expiry must be from 1 hour to 100 years"),
            (sane(retry.backoff), "the retry backoff must be from 1 ms to 100 years"),
            (share(retry.jitter), "the retry jitter must be from 0 to 1"),
            (retry.budget_ratio >= 0.0, "the retry budget_ratio must be 0 or more"),
            (breaker.failures_in_a_row > 0, "the breaker's failures_in_a_row must be at least 1"),
            (share(breaker.failure_ratio), "the breaker's failure_ratio must be from 0 to 1"),
            (sane(breaker.window), "the breaker's window must be from 1 ms to 100 years"),
            (sane(breaker.rest), "the breaker's rest must be from 1 ms to 100 years"),
        ]
        .into_iter()
        .try_for_each(|(valid, rule)| require(valid, || format!("in the guard of {external}, {rule}")))
    }
}
