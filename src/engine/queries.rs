//! Answers a program's questions about its stores, with committed values only.
//!
//! Memory has just the newest value of a key. So that is read at once, and held back until it has been committed.

use super::Engine;
use crate::error::Error;
use crate::ids::{Partition, TaskId};
use crate::store::{Selection, StoreName};
use crate::time::Now;

pub(crate) struct Query {
    pub(crate) stream: usize,
    pub(crate) store: StoreName,
    /// `None` for all that this engine has.
    pub(crate) partition: Option<Partition>,
    pub(crate) selection: Selection,
    /// It is dropped uncalled outside the group, if a partition is being restored, or what was read is not committed after all.
    pub(crate) reply: Reply,
}

pub(crate) type Reply = Box<dyn FnOnce(Selection) + Send>;

#[derive(Default)]
pub(super) struct Held {
    pub(super) for_filling: Vec<(Reply, Selection)>,
    pub(super) for_committing: Vec<(Reply, Selection)>,
}

impl Held {
    pub(super) fn note_sealed(&mut self) {
        self.for_committing.append(&mut self.for_filling);
    }

    pub(super) fn note_committed(&mut self) {
        self.for_committing.drain(..).for_each(|(reply, selection)| reply(selection));
    }
}

impl Engine {
    pub(crate) fn handle_query(&mut self, query: Query, now: Now) -> Result<(), Error> {
        let Query { stream, store, partition, mut selection, reply } = query;
        if !self.ownership.is_in_group() {
            return Ok(());
        }
        let is_meant = |id: &TaskId| id.stream == stream && partition.is_none_or(|it| it == id.partition);
        let mut has_changed = false;
        for (id, seat) in self.seats.0.iter_mut().filter(|(id, _)| is_meant(id)) {
            // Without a recent commit, the partition may have another owner and newer values.
            let is_unsure = !self.standing.is_sure(now.instant);
            let Some(task) = seat.task_mut() else { return Ok(()) };
            task.cache_mut().select(&store, id.partition, &mut selection)?;
            if is_unsure {
                task.touch();
            }
            has_changed |= task.has_changed();
        }
        if has_changed {
            self.held.for_filling.push((reply, selection));
        } else if self.cycle.is_committing() && !selection.partitions.is_empty() {
            self.held.for_committing.push((reply, selection));
        } else {
            reply(selection);
        }
        Ok(())
    }
}
