//! This thread's part of the group's rate limits and spending caps: that of the partitions it works on.
//!
//! Each partition has an even share of a cap, and carries what it has spent to its next owner. A busy one borrows from
//! the others of its thread. The loan is charged to the lender, so no rebalance lets a share be spent twice.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::Engine;
use crate::guard::{Period, Terms, Weight};
use crate::ids::{ExternalId, TaskId};
use crate::task::Task;
use crate::time::Now;

impl Engine {
    fn callers_of(&self, external: ExternalId) -> impl Iterator<Item = (TaskId, &Task)> {
        self.seats.staying().filter(move |(id, _)| self.plan.streams[id.stream].externals.contains(&external))
    }

    /// In the whole group, and at least one.
    fn count_callers(&self, external: ExternalId) -> u64 {
        let streams = self.plan.streams.iter().filter(|stream| stream.externals.contains(&external));
        let count = |task: &Task| streams.map(|it| u64::from(task.facts()[it.input].partitions.unsigned_abs())).sum();
        self.seats.tasks().next().map_or(0, count).max(1)
    }

    /// What each task has left of its share, which is negative where it has overshot. `None` without that cap.
    fn rooms(&self, external: ExternalId, period: Period, unix_ms: i64) -> Option<BTreeMap<TaskId, i128>> {
        let service = &self.plan.externals[external.0];
        let share = i128::from(service.guard.cap(period)?.0 / self.count_callers(external)).max(1);
        let room = |task: &Task| share - i128::from(task.account().of(&service.name).spent(period, unix_ms).0);
        let mut rooms: BTreeMap<_, _> = self.callers_of(external).map(|(id, task)| (id, room(task))).collect();
        for (task, usage) in self.journal.usages(&service.name) {
            rooms.entry(task).and_modify(|room| *room -= i128::from(usage.spent(period, unix_ms).0));
        }
        Some(rooms)
    }

    pub(super) fn terms(&self, external: ExternalId, now: Now) -> Terms {
        let guard = &self.plan.externals[external.0].guard;
        let is_shared = guard.calls_per_second.is_some() || guard.has_a_cap();
        let share = || self.callers_of(external).count() as f64 / self.count_callers(external) as f64;
        let left = |period| self.rooms(external, period, now.unix_ms).map(|rooms| rooms.values().sum::<i128>());
        Terms {
            is_paused: self.heard.is_paused,
            is_sure: self.standing.is_sure(now.instant),
            journal_has_room: self.journal.has_room(),
            share: if is_shared { share() } else { 1.0 },
            budget: Period::BOTH.into_iter().filter_map(left).min().map(weight),
        }
    }

    pub(super) fn charge(&mut self, external: ExternalId, payer: TaskId, charge: Weight, unix_ms: i64) {
        for period in Period::BOTH {
            let (mut rooms, mut owed) = (self.rooms(external, period, unix_ms).unwrap_or_default(), charge);
            let name = &self.plan.externals[external.0].name;
            let own = rooms.remove(&payer).map_or(Weight(0), weight);
            // One lender at a time, so that few partitions' journals are written.
            for (lender, room) in rooms {
                let loan = owed.minus(own).min(weight(room));
                if loan > Weight(0) {
                    self.journal.pen(lender, false).usage(name).charge(period, loan, unix_ms);
                    owed = owed.minus(loan);
                }
            }
            self.journal.pen(payer, false).usage(name).charge(period, owed, unix_ms);
        }
    }

    /// When a cap that is reached may have room again.
    pub(super) fn next_period(&self, now: Now) -> Option<Instant> {
        let is_capped = self.dispatchers.iter().any(|guard| guard.is_capped());
        is_capped.then(|| now.instant + Duration::from_millis(Period::Hour.millis_left(now.unix_ms)))
    }
}

fn weight(room: i128) -> Weight {
    Weight(room.clamp(0, u64::MAX.into()) as u64)
}
