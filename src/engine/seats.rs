//! The partitions that this instance owns, and how far along each one is.

use std::collections::BTreeMap;
use std::time::Instant;

use crate::guard::Usage;
use crate::ids::{Offset, Source, TaskId};
use crate::store::{Key, Value};
use crate::task::Task;

pub(super) struct Seat {
    pub(super) phase: Phase,
    /// It admits nothing and starts no call, and is released once its work is committed.
    pub(super) is_leaving: bool,
    /// It leaves only to be restored again here.
    pub(super) returns: bool,
    /// Answers that came while there was no task to keep them.
    pub(super) strays: Vec<(Key, Value)>,
    /// The same for journal records that Kafka acknowledged then.
    pub(super) stray_usages: Vec<(Offset, Vec<(String, Usage)>)>,
    /// Of its inputs.
    pub(super) ends: BTreeMap<Source, Offset>,
    pub(super) next_unread: Option<i64>,
    /// Where, and since when, a producer's open transaction keeps the rest of the input from being read.
    pub(super) withheld: Option<(Offset, Instant)>,
}

/// Waiting → Restoring → Active, and from any of them back to Waiting after a failure.
pub(super) enum Phase {
    Waiting,
    Restoring,
    Active(Box<Task>),
}

impl Seat {
    pub(super) fn task(&self) -> Option<&Task> {
        if let Phase::Active(task) = &self.phase { Some(task) } else { None }
    }

    pub(super) fn task_mut(&mut self) -> Option<&mut Task> {
        if let Phase::Active(task) = &mut self.phase { Some(task) } else { None }
    }

    pub(super) fn awaits_restore(&self) -> bool {
        matches!(self.phase, Phase::Waiting) && !self.is_leaving
    }

    /// Input records that are not yet read.
    pub(super) fn unread(&self) -> u64 {
        self.unread_in(|_| true)
    }

    pub(super) fn unread_in(&self, is_meant: impl Fn(Source) -> bool) -> u64 {
        let ends = self.ends.iter().filter(|(source, _)| is_meant(**source));
        self.task().map_or(0, |task| ends.map(|(&source, &end)| task.position(source).until(end)).sum())
    }

    pub(super) fn lag(&self) -> u64 {
        self.unread() + self.task().map_or(0, |task| task.unfinished(Source::Input) as u64)
    }
}

#[derive(Default)]
pub(super) struct Seats(pub(super) BTreeMap<TaskId, Seat>);

impl Seats {
    pub(super) fn assign(&mut self, task: TaskId) {
        let vacant = || Seat {
            phase: Phase::Waiting,
            is_leaving: false,
            returns: false,
            strays: Vec::new(),
            stray_usages: Vec::new(),
            ends: BTreeMap::new(),
            next_unread: None,
            withheld: None,
        };
        // One that was lost may still be here, waiting for its calls.
        self.0.entry(task).or_insert_with(vacant).is_leaving = false;
    }

    pub(super) fn task(&self, task: TaskId) -> Option<&Task> {
        self.0.get(&task)?.task()
    }

    pub(super) fn task_mut(&mut self, task: TaskId) -> Option<&mut Task> {
        self.0.get_mut(&task)?.task_mut()
    }

    pub(super) fn tasks(&self) -> impl Iterator<Item = &Task> {
        self.0.values().filter_map(Seat::task)
    }

    pub(super) fn tasks_mut(&mut self) -> impl Iterator<Item = (TaskId, &mut Task)> {
        self.0.iter_mut().filter_map(|(&id, seat)| Some((id, seat.task_mut()?)))
    }

    /// The active tasks that may take on more work.
    pub(super) fn staying(&self) -> impl Iterator<Item = (TaskId, &Task)> {
        self.0.iter().filter(|(_, seat)| !seat.is_leaving).filter_map(|(&id, seat)| Some((id, seat.task()?)))
    }

    pub(super) fn sum(&self, measure: impl Fn(&Task) -> usize) -> usize {
        self.tasks().map(measure).sum()
    }

    pub(super) fn ids(&self) -> Vec<TaskId> {
        self.0.keys().copied().collect()
    }
}
