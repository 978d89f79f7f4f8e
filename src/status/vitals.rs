//! The measurements behind a diagnosis. Counts and times run from the instance's start, unless they say "now".

use std::time::Duration;

use super::merge_each;
use crate::guard::CallVitals;
use crate::record::Cause;
use crate::task::{Queue, Tally};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Vitals {
    /// Indexed by stream.
    pub(crate) tallies: Vec<Tally>,
    /// Indexed by external.
    pub(crate) calls: Vec<CallVitals>,
    pub(crate) commits: u64,
    pub(crate) commit_time: Duration,
    /// The age of the transaction that is under way now.
    pub(crate) committing_for: Duration,
    /// Nothing has been committed since the last recovery.
    pub(crate) is_recovering: bool,
    pub(crate) is_in_group: bool,
    /// The group has gone on without it, and it is not back.
    pub(crate) is_ejected: bool,
    pub(crate) is_stopping: bool,
    /// Unread records now, but for those behind a producer's open transaction.
    pub(crate) fetchable: u64,
    /// The longest that such a transaction has kept a partition waiting.
    pub(crate) withheld_for: Duration,
    /// The longest that a partition has waited for a codec now.
    pub(crate) stalled_for: Duration,
    /// Permanent letters that are their record's fault, and the cause of the last.
    pub(crate) rejected: (u64, Option<Cause>),
    /// Of the keys whose records wait for each other now.
    pub(crate) longest_queue: Option<Queue>,
    /// A partition has as many unfinished records as the memory allows.
    pub(crate) is_full: bool,
    /// In bytes: unfinished records, the filling batch and the caches.
    pub(crate) memory: [usize; 3],
    // The rest come from the Kafka driver.
    pub(crate) restore_left: u64,
    /// The share of the last second for which the busiest processing thread worked, and the calls' runtime.
    pub(crate) busy_percent: [u32; 2],
    /// For which a processing thread has not reported.
    pub(crate) silent_for: Duration,
}

impl Vitals {
    pub(super) fn merge(mut self, other: Self) -> Self {
        merge_each(&mut self.tallies, other.tallies, Tally::add);
        merge_each(&mut self.calls, other.calls, CallVitals::add);
        Self {
            commits: self.commits + other.commits,
            commit_time: self.commit_time + other.commit_time,
            committing_for: self.committing_for.max(other.committing_for),
            is_recovering: self.is_recovering || other.is_recovering,
            is_in_group: self.is_in_group && other.is_in_group,
            is_ejected: self.is_ejected || other.is_ejected,
            is_stopping: self.is_stopping || other.is_stopping,
            fetchable: self.fetchable + other.fetchable,
            withheld_for: self.withheld_for.max(other.withheld_for),
            stalled_for: self.stalled_for.max(other.stalled_for),
            rejected: (self.rejected.0 + other.rejected.0, self.rejected.1.or(other.rejected.1)),
            longest_queue: self.longest_queue.max(other.longest_queue),
            is_full: self.is_full || other.is_full,
            memory: std::array::from_fn(|part| self.memory[part] + other.memory[part]),
            restore_left: self.restore_left + other.restore_left,
            busy_percent: self.busy_percent.max(other.busy_percent),
            silent_for: self.silent_for.max(other.silent_for),
            ..self
        }
    }
}
