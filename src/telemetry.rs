//! Every metric of the library. They go to whichever `metrics` recorder the program installed.

use std::time::Duration;

use metrics::{Counter, Histogram, counter, histogram};

use crate::task::Cause;

/// What became of records. Only committed work is counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tally {
    /// Records that gave at least one output.
    pub written: u64,
    /// Records of which the steps left nothing.
    pub filtered: u64,
    /// Records that `dedup_by` dropped.
    pub duplicates: u64,
    /// Null values that were skipped.
    pub tombstones: u64,
    /// Records that a stateful step skipped for lack of a key.
    pub keyless: u64,
    /// Records that were skipped because their key or id has been erased.
    pub erased: u64,
    /// Dead letters that will be redriven.
    pub transient_letters: u64,
    /// Dead letters that will not.
    pub permanent_letters: u64,
    /// Of the above, passes that came out of the dead-letter topic.
    pub redriven: u64,
    /// Dead letters that were written back to the input.
    pub republished: u64,
    /// Calls that a stored answer, or another record's call, saved.
    pub cache_hits: u64,
    /// Of the written records, those that used a fallback.
    pub fallbacks: u64,
}

impl Tally {
    fn fields(&mut self) -> [(&'static str, &mut u64); 12] {
        [
            ("written", &mut self.written),
            ("filtered", &mut self.filtered),
            ("duplicate", &mut self.duplicates),
            ("tombstone", &mut self.tombstones),
            ("keyless", &mut self.keyless),
            ("erased", &mut self.erased),
            ("transient_letter", &mut self.transient_letters),
            ("permanent_letter", &mut self.permanent_letters),
            ("umavez_redrives_total", &mut self.redriven),
            ("umavez_republished_total", &mut self.republished),
            ("umavez_cache_hits_total", &mut self.cache_hits),
            ("umavez_fallbacks_total", &mut self.fallbacks),
        ]
    }

    pub(crate) fn add(&mut self, mut other: Self) {
        for ((_, sum), (_, count)) in self.fields().into_iter().zip(other.fields()) {
            *sum += *count;
        }
    }
}

pub(crate) struct CommitMetrics {
    /// In the order of `Tally::fields`.
    tally: [Counter; 12],
    commits: Counter,
    duration: Histogram,
    pub(crate) refused: Counter,
    pub(crate) failed: Counter,
}

impl CommitMetrics {
    pub(crate) fn new() -> Self {
        let register = |name: &'static str| match name.starts_with("umavez_") {
            true => counter!(name),
            false => counter!("umavez_records_total", "outcome" => name),
        };
        Self {
            tally: Tally::default().fields().map(|(name, _)| register(name)),
            commits: counter!("umavez_transactions_total", "result" => "committed"),
            duration: histogram!("umavez_transaction_duration_seconds"),
            refused: counter!("umavez_transactions_total", "result" => "refused"),
            failed: counter!("umavez_transactions_total", "result" => "failed"),
        }
    }

    pub(crate) fn committed(&self, mut tally: Tally, took: Duration) {
        self.commits.increment(1);
        self.duration.record(took);
        for (counter, (_, count)) in self.tally.iter().zip(tally.fields()) {
            counter.increment(*count);
        }
    }
}

pub(crate) struct CallMetrics {
    external: String,
    pub(crate) answered: Counter,
    pub(crate) retries: Counter,
    pub(crate) look_ups: Counter,
    pub(crate) abandoned: Counter,
    pub(crate) duration: Histogram,
}

impl CallMetrics {
    pub(crate) fn new(external: &str) -> Self {
        let external = external.to_owned();
        Self {
            answered: counter!("umavez_calls_total", "external" => external.clone(), "result" => "answered"),
            retries: counter!("umavez_call_retries_total", "external" => external.clone()),
            look_ups: counter!("umavez_look_ups_total", "external" => external.clone()),
            abandoned: counter!("umavez_calls_abandoned_total", "external" => external.clone()),
            duration: histogram!("umavez_call_duration_seconds", "external" => external.clone()),
            external,
        }
    }

    pub(crate) fn failed(&self, cause: Cause) {
        counter!("umavez_calls_total", "external" => self.external.clone(), "result" => cause.name()).increment(1);
    }
}

pub(crate) fn journal_records() -> Counter {
    counter!("umavez_journal_records_total")
}

pub(crate) fn publish(status: &crate::Status) {
    metrics::gauge!("umavez_ready").set(u8::from(status.ready));
    metrics::gauge!("umavez_paused").set(u8::from(status.paused));
    metrics::gauge!("umavez_partitions").set(status.partitions as f64);
    metrics::gauge!("umavez_lag_records").set(status.lag as f64);
    metrics::gauge!("umavez_unfinished_records").set(status.unfinished as f64);
    for external in &status.externals {
        let name = [("external", external.name.clone())];
        metrics::gauge!("umavez_calls_in_flight", &name).set(external.calls_in_flight as f64);
        metrics::gauge!("umavez_call_slots", &name).set(external.slots as f64);
        metrics::gauge!("umavez_bill_paid_calls", &name).set(external.bill.paid as f64);
        metrics::gauge!("umavez_bill_repeated_calls", &name).set(external.bill.repeated as f64);
        metrics::gauge!("umavez_bill_in_doubt_calls", &name).set(external.bill.in_doubt as f64);
        metrics::gauge!("umavez_bill_weight", &name).set(external.bill.weight.to_f64());
        metrics::gauge!("umavez_spent_today", &name).set(external.spent_today.to_f64());
        metrics::gauge!("umavez_cap_reached", &name).set(u8::from(external.is_capped));
        metrics::gauge!("umavez_breaker_open", &name).set(u8::from(external.breaker != crate::BreakerState::Closed));
    }
}
