//! The library's metrics, but for those of calls, which the guard keeps. They go to whichever `metrics` recorder the program installed.

mod gauges;
mod help;

use std::time::Duration;

use metrics::{Counter, Histogram, counter, histogram};

pub(crate) use gauges::Gauges;
pub(crate) use help::describe;

use crate::task::{Report, Tally};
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
