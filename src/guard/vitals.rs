//! What a guard measures of its calls, for a diagnosis and as metrics.

use std::time::Duration;

use metrics::{Counter, Histogram, counter, histogram};

use crate::record::Cause;

/// What keeps fresh records' calls from starting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Holdup {
    Slots,
    RateLimit,
    /// The guard keeps below the load at which the provider answers 429.
    Throttling,
    /// Or below the one at which it only gets slower.
    Congestion,
    /// The journal's acknowledgements, or a commit that shows that this instance is still in the group.
    Kafka,
}

impl Holdup {
    pub(crate) const ALL: [Self; 5] = [Self::Slots, Self::RateLimit, Self::Throttling, Self::Congestion, Self::Kafka];
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct CallVitals {
    /// These three count items of attempts. A permanent refusal is none of them.
    pub(crate) answered: u64,
    pub(crate) failed: u64,
    pub(crate) throttled: u64,
    /// Attempts that were answered or timed out, and how long they took together.
    pub(crate) timed: u64,
    pub(crate) time: Duration,
    /// The age of the oldest attempt in flight now.
    pub(crate) longest_flight: Duration,
    /// Indexed by holdup.
    pub(crate) held: [Duration; 5],
}

impl CallVitals {
    pub(crate) fn add(&mut self, other: Self) {
        self.answered += other.answered;
        self.failed += other.failed;
        self.throttled += other.throttled;
        self.timed += other.timed;
        self.time += other.time;
        self.longest_flight = self.longest_flight.max(other.longest_flight);
        self.held.iter_mut().zip(other.held).for_each(|(own, other)| *own += other);
    }

    pub(crate) fn since(self, before: Self) -> Self {
        Self {
            answered: self.answered - before.answered,
            failed: self.failed - before.failed,
            throttled: self.throttled - before.throttled,
            timed: self.timed - before.timed,
            time: self.time - before.time,
            longest_flight: self.longest_flight,
            held: std::array::from_fn(|holdup| self.held[holdup].saturating_sub(before.held[holdup])),
        }
    }

    pub(crate) fn latency(&self) -> Option<Duration> {
        (self.timed > 0).then(|| self.time.div_f64(self.timed as f64))
    }
}

pub(crate) struct CallMetrics {
    pub(crate) vitals: CallVitals,
    answered: Counter,
    /// Registered from the start, or Prometheus would miss the first of each.
    failed: [(Cause, Counter); 5],
    pub(crate) retries: Counter,
    pub(crate) look_ups: Counter,
    pub(crate) abandoned: Counter,
    pub(crate) repeated: Counter,
    pub(crate) in_doubt: Counter,
    pub(crate) duration: Histogram,
}

impl CallMetrics {
    pub(crate) fn new(external: &str) -> Self {
        let label = [("external", external.to_owned())];
        let calls = |result: &'static str| counter!("umavez_calls_total", "external" => external.to_owned(), "result" => result);
        let causes = [Cause::CallFailed, Cause::Timeout, Cause::Throttled, Cause::Unavailable, Cause::Refused];
        Self {
            vitals: CallVitals::default(),
            answered: calls("answered"),
            failed: causes.map(|cause| (cause, calls(cause.name()))),
            retries: counter!("umavez_call_retries_total", &label),
            look_ups: counter!("umavez_look_ups_total", &label),
            abandoned: counter!("umavez_calls_abandoned_total", &label),
            repeated: counter!("umavez_calls_repeated_total", &label),
            in_doubt: counter!("umavez_calls_in_doubt_total", &label),
            duration: histogram!("umavez_call_duration_seconds", &label),
        }
    }

    pub(crate) fn answered(&mut self) {
        self.answered.increment(1);
        self.vitals.answered += 1;
    }

    pub(crate) fn failed(&mut self, cause: Cause) {
        self.failed.iter().filter(|(of, _)| *of == cause).for_each(|(_, counter)| counter.increment(1));
        match cause {
            Cause::Throttled => self.vitals.throttled += 1,
            _ => self.vitals.failed += u64::from(cause.is_transient()),
        }
    }

    /// Of an attempt that was answered or timed out. Errors often come at once, and would hide a slow provider.
    pub(crate) fn took(&mut self, time: Duration) {
        (self.vitals.timed, self.vitals.time) = (self.vitals.timed + 1, self.vitals.time + time);
    }
}
