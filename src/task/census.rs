//! Keeps a task's count of its open dead letters.
//!
//! Commits change it as they write and redrive letters. Orders, former owners and retention change it unseen, so the
//! topic is read through when the task begins, which it does after every order, and then each hour.

use std::collections::BTreeMap;

use super::{Backlog, Letters, Task};
use crate::error::Error;
use crate::ids::{Partition, Place, TaskId};
use crate::record::Record;

const INTERVAL_MS: i64 = 60 * 60_000;

pub(super) struct Count {
    backlog: Backlog,
    /// What has been committed since the census that is under way began.
    changes: Option<Backlog>,
    due: i64,
    /// When the task began.
    had_letters: bool,
}

impl Count {
    pub(super) fn new(has_letters: bool, unix_ms: i64) -> Self {
        Self {
            backlog: Backlog::default(),
            changes: None,
            had_letters: has_letters,
            due: unix_ms + if has_letters { 0 } else { INTERVAL_MS },
        }
    }

    pub(super) fn handle_committed(&mut self, change: &Backlog) {
        self.changes.iter_mut().chain([&mut self.backlog]).for_each(|backlog| backlog.merge(change));
    }
}

/// A reading of some tasks' dead letters, as of their last commits.
#[derive(Default)]
pub(crate) struct Census(BTreeMap<Place, Sheet>);

struct Sheet {
    task: TaskId,
    letters: Letters,
    /// Later letters are not committed yet, and will come as changes.
    written_by: i64,
    found: Backlog,
}

impl Census {
    pub(crate) fn places(&self) -> Vec<Place> {
        self.0.keys().copied().collect()
    }

    pub(crate) fn add(&mut self, place: Place, record: Record<'_>) -> Result<(), Error> {
        let Some(sheet) = self.0.get_mut(&place).filter(|it| record.timestamp <= Some(it.written_by)) else {
            return Ok(());
        };
        sheet.letters.open(record)?.into_iter().for_each(|(letter, state)| sheet.found.count(&letter, state));
        Ok(())
    }

    pub(crate) fn finish(self) -> Vec<(TaskId, Backlog)> {
        self.0.into_values().map(|sheet| (sheet.task, sheet.found)).collect()
    }
}

impl Task {
    /// If it is due. All that the task has sealed must be committed.
    pub(crate) fn join_census(&mut self, census: &mut Census, unix_ms: i64) {
        let place: (_, Partition) = (self.plan.streams[self.id.stream].dead_letters, self.id.partition);
        // Two streams may share a dead-letter topic, and then take turns.
        if unix_ms < self.count.due || self.is_interim || census.0.contains_key(&place) {
            return;
        }
        (self.count.due, self.count.changes) = (unix_ms + INTERVAL_MS, Some(Backlog::default()));
        let accounts = [(self.id.partition, self.checkpoint.clone(), self.rules.clone())];
        let erasures = self.bench.erasures.clone();
        let letters = Letters::new(&self.plan, &self.filling.facts, self.id.stream, accounts, erasures, unix_ms);
        let (task, written_by) = (self.id, self.filling.sealed_at);
        census.0.insert(place, Sheet { task, letters, written_by, found: Backlog::default() });
    }

    /// Until its first census, if it is to have one at once.
    pub(crate) fn assume(&mut self, backlog: Backlog) {
        if self.count.had_letters {
            self.count.backlog = backlog;
        }
    }

    /// A task that began after the census did ignores it.
    pub(crate) fn handle_counted(&mut self, mut found: Backlog) {
        if let Some(changes) = self.count.changes.take() {
            found.merge(&changes);
            self.count.backlog = found;
        }
    }

    /// It could not be read.
    pub(crate) fn count_again_soon(&mut self, unix_ms: i64) {
        if self.count.changes.take().is_some() {
            self.count.due = unix_ms + INTERVAL_MS / 60;
        }
    }

    pub(crate) fn backlog(&self) -> &Backlog {
        &self.count.backlog
    }
}
