//! The settings of a guard.

use std::time::Duration;

use super::account::{Period, Weight};
use crate::error::{Error, require};
use crate::time::{DAY, LONGEST};

/// How one external service is called. The rate and the caps are the whole group's, and the rest each instance's.
///
/// ```
/// let guard = umavez::Guard { max_in_flight: 256, ..Default::default() };
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Guard {
    /// Calls at once, shared evenly among the instance's threads. Default: 64.
    pub max_in_flight: usize,
    /// Whether fewer are made at once while the provider answers 429, or slows down under the load. Calls then begin
    /// at 16 at once, and at most double with each round of answers. Default: true.
    pub adapts: bool,
    /// Requests a second, retries and look-ups included. Each instance takes the share of its partitions. Default: no limit.
    pub calls_per_second: Option<f64>,
    /// For one attempt. Default: 2 s.
    pub timeout: Duration,
    /// For all attempts and the pauses between them, but not for waiting for a slot. Default: 15 s.
    pub deadline: Duration,
    /// How long an answer is kept. Default: 30 days.
    pub expiry: Duration,
    /// Raise it when stored answers no longer do, as for a new model or another type. All are then bought again. Default: 1.
    pub version: u32,
    /// How long a stop or a handover waits for an attempt in flight. It is then abandoned, and in doubt.
    /// Default and most: 4 minutes, which the group still waits for.
    pub drain: Duration,
    /// What follows a call that was sent and whose answer was not kept.
    pub in_doubt: InDoubt,
    /// How long the provider may go on with a call beyond its timeout. Only after that is a look-up believed that
    /// finds nothing. Default: 3 s.
    pub settle_time: Duration,
    /// What becomes of records while the provider is down.
    pub when_open: WhenOpen,
    /// What a call weighs, in money or tokens, unless [`External::weighed_by`](crate::External::weighed_by) says more.
    /// Default: 1.
    pub price: f64,
    /// The most weight in an hour of UTC. Records then wait for the next one. Each instance may spend the share of
    /// its partitions. Default: no limit.
    pub cap_per_hour: Option<f64>,
    /// The same for a day.
    pub cap_per_day: Option<f64>,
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
            adapts: true,
            calls_per_second: None,
            version: 1,
            drain: LONGEST_DRAIN,
            in_doubt: InDoubt::Retry,
            settle_time: Duration::from_secs(3),
            when_open: WhenOpen::DeadLetter,
            price: 1.0,
            cap_per_hour: None,
            cap_per_day: None,
            retry: RetryPolicy::default(),
            breaker: BreakerPolicy::default(),
        }
    }
}

/// The group waits 5 minutes for a member to give its partitions back.
const LONGEST_DRAIN: Duration = Duration::from_secs(4 * 60);

/// What follows a timeout, a broken connection or a kill: the provider may have billed the call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum InDoubt {
    /// It is made again, under the same idempotency key. That is free where the provider honours the key.
    #[default]
    Retry,
    /// The provider is asked for the earlier answer first, by [`External::look_up_with`](crate::External::look_up_with).
    LookUp,
    /// It is not made again, and its record becomes a permanent dead letter. Only an operator's redrive repeats it.
    Park,
}

/// What becomes of a record when the breaker is open, or its retries are used up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WhenOpen {
    /// It becomes a transient dead letter, unless [`Stream::call_or_else`](crate::Stream::call_or_else) has a fallback.
    #[default]
    DeadLetter,
    /// It waits, so lag grows and order holds. It is given up only if it keeps failing while other calls succeed.
    Pause,
}

/// How the items of a [batch call](crate::Topology::batch_external) are gathered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Batching {
    /// The most items in one request.
    pub size: usize,
    /// How long an item waits for others.
    pub linger: Duration,
}

impl Batching {
    pub(crate) const NONE: Self = Self { size: 1, linger: Duration::ZERO };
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

    pub(crate) fn cap(&self, period: Period) -> Option<Weight> {
        [self.cap_per_hour, self.cap_per_day][period as usize].map(Weight::new)
    }

    pub(crate) fn has_a_cap(&self) -> bool {
        self.cap_per_hour.or(self.cap_per_day).is_some()
    }

    /// Whether intents are journalled. A cap needs them too, or calls that a kill loses would be spent unseen.
    pub(crate) fn announces(&self) -> bool {
        self.in_doubt != InDoubt::Retry || self.has_a_cap()
    }

    pub(super) fn validate(&self, external: &str, threads: usize) -> Result<(), Error> {
        let Self { retry, breaker, .. } = self;
        let sane = |duration| (Duration::from_millis(1)..=LONGEST).contains(&duration);
        let weighs = |value| (1e-6..=Weight::MOST).contains(&value);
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
            (
                self.calls_per_second.is_none_or(|rate| (1e-3..=1e9).contains(&rate)),
                "calls_per_second must be from 0.001 to a billion",
            ),
            (self.version > 0, "version must be at least 1"),
            (self.drain <= LONGEST_DRAIN, "drain must be at most 4 minutes, since the group waits only 5"),
            (self.settle_time <= DAY, "settle_time must be at most a day"),
            (weighs(self.price), "price must be from 0.000001 to 10^13"),
            (
                [self.cap_per_hour, self.cap_per_day].into_iter().flatten().all(weighs),
                "a cap must be from 0.000001 to 10^13",
            ),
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
