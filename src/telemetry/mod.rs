//! Every metric of the library. They go to whichever `metrics` recorder the program installed.

mod gauges;
mod help;
mod tally;

use std::time::Duration;

use metrics::{Counter, Histogram, counter, histogram};

pub(crate) use gauges::Gauges;
pub(crate) use help::describe;
pub use tally::Tally;

use crate::record::Cause;
use crate::status::CallVitals;
use crate::task::Report;
use crate::time::age;

pub(crate) struct CommitMetrics {
    /// In the order of `Tally::fields`.
    tally: [Counter; 17],
    commits: Counter,
    duration: Histogram,
    end_to_end: Histogram,
    pub(crate) recoveries: Counter,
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
            end_to_end: histogram!("umavez_end_to_end_latency_seconds"),
            recoveries: counter!("umavez_recoveries_total"),
            refused: counter!("umavez_transactions_total", "result" => "refused"),
            failed: counter!("umavez_transactions_total", "result" => "failed"),
        }
    }

    pub(crate) fn committed<'a>(&self, reports: impl Iterator<Item = &'a Report>, took: Duration, unix_ms: i64) {
        self.commits.increment(1);
        self.duration.record(took);
        let mut tally = Tally::default();
        for report in reports {
            tally.add(report.tally);
            report.timestamps.iter().for_each(|&(time, count)| self.end_to_end.record_many(age(time, unix_ms), count));
        }
        for (counter, (_, count)) in self.tally.iter().zip(tally.fields()) {
            counter.increment(*count);
        }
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

pub(crate) fn journal_records() -> Counter {
    counter!("umavez_journal_records_total")
}

pub(crate) fn note_rebalance() {
    counter!("umavez_rebalances_total").increment(1);
}

pub(crate) fn note_restore(records: u64, took: Duration) {
    counter!("umavez_restored_records_total").increment(records);
    histogram!("umavez_restore_duration_seconds").record(took);
}
