//! An instance at a glance.

mod vitals;

use std::time::Duration;

pub(crate) use vitals::Vitals;

use crate::guard::{Bill, BreakerState, Weight};
use crate::ids::Partition;
use crate::task::{LetterStatus, Tally};

/// What an instance is doing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// It is in the group and has restored every partition it owns, which may be none.
    /// A provider's outage does not change this.
    pub ready: bool,
    /// An operator has paused all calls.
    pub paused: bool,
    /// How many partitions it owns.
    pub partitions: usize,
    /// Input records that are unread or unfinished, about a second ago.
    pub lag: u64,
    /// Records in memory that wait for an answer, their key's turn or their redrive.
    pub unfinished: usize,
    /// The age, by its timestamp, of the oldest input record that has no committed outcome.
    pub oldest_undecided: Option<Duration>,
    /// The dead letters of its partitions.
    pub letters: LetterStatus,
    /// What it has committed since it started.
    pub tally: Tally,
    /// How often it has had to drop its uncommitted work, as after an abort or a fence.
    pub recoveries: u64,
    /// One for each partition that it owns, in order.
    pub tasks: Vec<TaskStatus>,
    /// One for each external service.
    pub externals: Vec<ExternalStatus>,
    pub(crate) vitals: Vitals,
}

/// How the work on one partition is going.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TaskStatus {
    /// The stream's input topic.
    pub input: String,
    /// Of that topic.
    pub partition: Partition,
    /// Its lag is not known while it restores, and is given as zero.
    pub state: TaskState,
    /// As in [`Status`], for this partition.
    pub lag: u64,
    /// As in [`Status`], for this partition.
    pub unfinished: usize,
    /// As in [`Status`], for this partition.
    pub oldest_undecided: Option<Duration>,
    /// As in [`Status`], for this partition.
    pub letters: LetterStatus,
    /// How far event time has got, in milliseconds since 1970, where a step goes by it.
    pub stream_time: Option<i64>,
}

/// How far along a partition is with its owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum TaskState {
    /// Its stores are being brought up to date.
    Restoring,
    /// Its records are being processed.
    Running,
    /// It is being handed over.
    Leaving,
}

/// How the calls to one service are going.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExternalStatus {
    /// As given to [`Topology::external`](crate::Topology::external).
    pub name: String,
    /// Whether fresh records are let through.
    pub breaker: BreakerState,
    /// Attempts that have begun and not ended.
    pub calls_in_flight: usize,
    /// How many there may be, by what the provider has shown it can take.
    pub slots: usize,
    /// Of the partitions that this instance has now, since the application began.
    pub bill: Bill,
    /// By those partitions, in this day of UTC. Calls in doubt count at the price.
    pub spent_today: Weight,
    /// Records wait for a spending cap.
    pub is_capped: bool,
}

impl Status {
    /// Of two threads together. The breaker is the one that lets fewer calls through.
    pub(crate) fn merge(mut self, other: Self) -> Self {
        merge_each(&mut self.externals, other.externals, |own, other| {
            own.calls_in_flight += other.calls_in_flight;
            own.slots += other.slots;
            own.bill.add(other.bill);
            own.spent_today = own.spent_today.plus(other.spent_today);
            own.is_capped |= other.is_capped;
            if own.breaker == BreakerState::Closed || other.breaker == BreakerState::Open {
                own.breaker = other.breaker;
            }
        });
        self.tally.add(other.tally);
        self.tasks.extend(other.tasks);
        self.tasks.sort_by(|a, b| (&a.input, a.partition).cmp(&(&b.input, b.partition)));
        Self {
            ready: self.ready && other.ready,
            paused: self.paused || other.paused,
            partitions: self.partitions + other.partitions,
            lag: self.lag + other.lag,
            unfinished: self.unfinished + other.unfinished,
            oldest_undecided: self.oldest_undecided.max(other.oldest_undecided),
            letters: self.letters.plus(other.letters),
            recoveries: self.recoveries + other.recoveries,
            vitals: self.vitals.merge(other.vitals),
            ..self
        }
    }

    pub(crate) fn restoring(&self) -> usize {
        self.tasks.iter().filter(|task| task.state == TaskState::Restoring).count()
    }
}

/// A thread that has not reported yet has an empty list.
fn merge_each<T>(own: &mut Vec<T>, other: Vec<T>, merge: impl Fn(&mut T, T)) {
    if own.is_empty() {
        *own = other;
    } else {
        own.iter_mut().zip(other).for_each(|(own, other)| merge(own, other));
    }
}
