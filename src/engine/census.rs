//! Has the dead letters of the tasks counted, one census at a time.

use super::{Effect, Engine};
use crate::ids::TaskId;
use crate::task::{Backlog, Census};

impl Engine {
    /// No batch may be in flight.
    pub(super) fn begin_census(&mut self, unix_ms: i64) {
        if self.is_counting {
            return;
        }
        let mut census = Census::default();
        self.seats.tasks_mut().for_each(|(_, task)| task.join_census(&mut census, unix_ms));
        self.is_counting = !census.places().is_empty();
        self.effects.extend(self.is_counting.then_some(Effect::CountLetters(census)));
    }

    pub(super) fn handle_counted(&mut self, counted: Vec<(TaskId, Backlog)>, unix_ms: i64) {
        self.is_counting = false;
        for (id, found) in counted {
            self.seats.task_mut(id).into_iter().for_each(|task| task.handle_counted(found.clone()));
        }
        self.seats.tasks_mut().for_each(|(_, task)| task.count_again_soon(unix_ms));
    }
}
