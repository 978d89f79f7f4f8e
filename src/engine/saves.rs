//! The disk trails the commits: when the caches are saved, and when they give up what is saved.

use std::time::{Duration, Instant};

use super::seats::Seat;
use super::{Effect, Engine};
use crate::ids::TaskId;
use crate::store::Snapshot;
use crate::task::{Task, TaskBatch};

/// What a restart must read from the changelogs is bounded by these two.
const SAVE_INTERVAL: Duration = Duration::from_secs(30);
const MOST_UNSAVED_RECORDS: usize = 1_000_000;

pub(super) struct Saves {
    is_under_way: bool,
    next: Instant,
    unsaved_records: usize,
}

impl Saves {
    pub(super) fn new(now: Instant) -> Self {
        Self { is_under_way: false, next: now + SAVE_INTERVAL, unsaved_records: 0 }
    }

    pub(super) fn is_under_way(&self) -> bool {
        self.is_under_way
    }

    pub(super) fn note_sealed(&mut self, batch: &[TaskBatch]) {
        self.unsaved_records += batch.iter().flat_map(|part| &part.logs).map(|log| log.len()).sum::<usize>();
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        (!self.is_under_way && self.unsaved_records > 0).then_some(self.next)
    }
}

impl Engine {
    /// In bytes, for all tasks together.
    pub(super) fn most_cached(&self) -> usize {
        if self.dispatchers.is_empty() { self.budget.cache_without_calls() } else { self.budget.cache() }
    }

    pub(super) fn take_due_snapshots(&mut self, now: Instant) -> Vec<(TaskId, Snapshot)> {
        let unsaved = |task: &Task| task.cache().unsaved_bytes();
        let is_about_to_leave = |(&id, seat): (&TaskId, &Seat)| {
            seat.is_leaving
                && seat.task().is_some_and(|task| unsaved(task) > 0)
                && !self.has_calls_or_answers_under_way(id)
        };
        let is_due = self.saves.next <= now
            || self.saves.unsaved_records >= MOST_UNSAVED_RECORDS
            || self.seats.sum(unsaved) >= self.most_cached() / 2
            || self.seats.0.iter().any(is_about_to_leave);
        if self.saves.is_under_way || !is_due {
            return Vec::new();
        }
        (self.saves.next, self.saves.unsaved_records) = (now + SAVE_INTERVAL, 0);
        self.seats
            .tasks_mut()
            .filter(|(_, task)| unsaved(task) > 0)
            .map(|(id, task)| (id, task.cache_mut().snapshot()))
            .collect()
    }

    pub(super) fn save(&mut self, snapshots: Vec<(TaskId, Snapshot)>) {
        let vouched = snapshots.into_iter().filter_map(|(id, mut snapshot)| {
            self.seats.task(id)?.vouch_for(&mut snapshot);
            Some(snapshot)
        });
        let snapshots: Vec<_> = vouched.collect();
        if !snapshots.is_empty() {
            self.saves.is_under_way = true;
            self.effects.push_back(Effect::Save(snapshots));
        }
    }

    pub(super) fn handle_saved(&mut self) {
        self.saves.is_under_way = false;
        self.seats.tasks_mut().for_each(|(_, task)| task.cache_mut().snapshot_saved());
    }

    pub(super) fn trim_caches(&mut self) {
        let (all, unsaved) =
            (self.seats.sum(|task| task.cache().bytes()), self.seats.sum(|task| task.cache().unsaved_bytes()));
        if all > self.most_cached() && all - unsaved > self.most_cached() / 8 {
            self.seats.tasks_mut().for_each(|(_, task)| task.cache_mut().evict());
        }
    }
}
