//! An instance at a glance.

use super::Engine;
use super::seats::Seat;
use crate::guard::{Bill, BreakerState, Period, Weight};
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
    pub(crate) fn merge(mut self, mut other: Self) -> Self {
        // One that has not reported yet names no external.
        if self.externals.is_empty() {
            std::mem::swap(&mut self.externals, &mut other.externals);
        }
        for (own, other) in self.externals.iter_mut().zip(other.externals) {
            own.calls_in_flight += other.calls_in_flight;
            own.slots += other.slots;
            own.bill.add(other.bill);
            own.spent_today = own.spent_today.plus(other.spent_today);
            own.is_capped |= other.is_capped;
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
        let externals = self.plan.externals.iter().zip(&self.dispatchers).map(|(service, dispatcher)| {
            let (mut bill, mut spent_today) = (Bill::default(), Weight::default());
            for usage in self.seats.tasks().map(|task| task.account().of(&service.name)) {
                bill.add(usage.bill);
                spent_today = spent_today.plus(usage.spent(Period::Day, now.unix_ms));
            }
            ExternalStatus {
                name: service.name.clone(),
                breaker: dispatcher.breaker_state(now.instant),
                calls_in_flight: dispatcher.calls_in_flight(),
                slots: dispatcher.slots(),
                bill,
                spent_today,
                is_capped: dispatcher.is_capped(),
            }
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
