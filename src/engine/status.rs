//! An instance at a glance.

use super::Engine;
use super::seats::Seat;
use crate::guard::BreakerState;
use crate::ids::Source;
use crate::telemetry::Tally;
use crate::time::Now;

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
    /// Input records that are unread or unfinished, as of the last fetch.
    pub lag: u64,
    /// Records in memory that wait for an answer, their key's turn or their redrive.
    pub unfinished: usize,
    /// What it has committed since it started.
    pub tally: Tally,
    /// How often it has had to drop its uncommitted work, as after an abort or a fence.
    pub recoveries: u64,
    /// One for each external service.
    pub externals: Vec<ExternalStatus>,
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
}

impl Status {
    /// Of two threads together. The breaker is the one that lets fewer calls through.
    pub(crate) fn merge(mut self, mut other: Self) -> Self {
        // One that has not reported yet names no external.
        if self.externals.is_empty() {
            std::mem::swap(&mut self.externals, &mut other.externals);
        }
        for (own, other) in self.externals.iter_mut().zip(other.externals) {
            own.calls_in_flight += other.calls_in_flight;
            if own.breaker == BreakerState::Closed || other.breaker == BreakerState::Open {
                own.breaker = other.breaker;
            }
        }
        self.tally.add(other.tally);
        Self {
            ready: self.ready && other.ready,
            paused: self.paused || other.paused,
            partitions: self.partitions + other.partitions,
            lag: self.lag + other.lag,
            unfinished: self.unfinished + other.unfinished,
            recoveries: self.recoveries + other.recoveries,
            ..self
        }
    }
}

impl Engine {
    pub(crate) fn status(&self, now: Now) -> Status {
        let unfinished = |source| self.seats.sum(|task| task.unfinished(source));
        let externals = self.plan.externals.iter().zip(&self.dispatchers).map(|(service, dispatcher)| ExternalStatus {
            name: service.store.as_str().to_owned(),
            breaker: dispatcher.breaker_state(now.instant),
            calls_in_flight: dispatcher.calls_in_flight(),
        });
        Status {
            ready: self.ownership.is_in_group() && self.seats.0.values().all(|seat| seat.task().is_some()),
            paused: self.heard.is_paused,
            partitions: self.seats.0.len(),
            lag: self.seats.0.values().map(Seat::unread).sum::<u64>() + unfinished(Source::Input) as u64,
            unfinished: unfinished(Source::Input) + unfinished(Source::DeadLetters),
            tally: self.cycle.tally,
            recoveries: self.ownership.recoveries,
            externals: externals.collect(),
        }
    }
}
