//! Lets tasks take records and fire timers, as far as there is room.

use std::time::Duration;

use smallvec::SmallVec;

use super::{Engine, calls};
use crate::error::Error;
use crate::ids::{Source, TaskId};
use crate::record::{Feed, Head};
use crate::task::Task;
use crate::time::Now;
use crate::topology::InletKind;

/// The most records read from one partition before the others get their turn.
const QUANTUM: usize = 1024;

/// The same for changes of state: a record can fall in thousands of windows.
const QUANTUM_OF_CHANGES: u64 = 16 * QUANTUM as u64;

/// A commit that takes this long may mean that fetches fail too, and that an input only seems to be idle.
const OUT_OF_REACH: Duration = Duration::from_millis(250);

pub(crate) type Feeds<'a> = [(Source, &'a mut dyn Feed)];

/// What a task may take on in one turn.
struct Allowance {
    unfinished_bytes: usize,
    filling_bytes: usize,
    awaited_answers: usize,
    changes: u64,
}

impl Allowance {
    fn admits(&self, task: &Task, source: Source) -> bool {
        task.has_room(source, self.unfinished_bytes)
            && task.filling_bytes() < self.filling_bytes
            && task.awaited_answers() < self.awaited_answers
            && task.cache().changes() < self.changes
    }
}

impl Engine {
    /// Admits records from all the task's feeds while there is room. True if it took any.
    pub(crate) fn read(&mut self, id: TaskId, feeds: &mut Feeds<'_>, now: Now) -> Result<bool, Error> {
        let (mut in_order, mut has_taken) = (SmallVec::<[(Source, &mut dyn Feed); 2]>::new(), false);
        // Routed records are older than the input's, which would leave them no room while calls are the limit.
        let stream = &self.plan.streams[id.stream];
        feeds.sort_by_key(|&(source, _)| {
            source == Source::DeadLetters || stream.inlet(source).kind != InletKind::Routed
        });
        for (source, feed) in feeds {
            if self.plan.streams[id.stream].reads_in_order(*source) {
                in_order.push((*source, &mut **feed));
            } else if feed.head() != Head::CaughtUp {
                has_taken |= self.read_as_they_come(id, *source, *feed, now)?;
            }
        }
        Ok(has_taken | (!in_order.is_empty() && self.read_in_order(id, &mut in_order, now)?))
    }

    fn allowance(&self, id: TaskId, source: Source, now: Now) -> Option<Allowance> {
        let task = self.seats.0.get(&id).filter(|seat| !seat.is_leaving)?.task()?;
        let (unfinished_bytes, is_fresh) =
            (self.budget.unfinished(source, self.seats.0.len()), source != Source::DeadLetters);
        let awaited_answers = if is_fresh { self.most_awaited(id) } else { usize::MAX };
        // Before `room`, which visits every task.
        let is_open = task.awaited_answers() < awaited_answers
            && task.has_room(source, unfinished_bytes)
            && (is_fresh || self.wants_letters(id, now));
        let allowance = is_open.then(|| Allowance {
            unfinished_bytes,
            filling_bytes: task.filling_bytes() + self.room(),
            awaited_answers,
            changes: task.cache().changes() + QUANTUM_OF_CHANGES,
        });
        allowance.filter(|it| it.admits(task, source))
    }

    fn read_as_they_come(&mut self, id: TaskId, source: Source, feed: &mut dyn Feed, now: Now) -> Result<bool, Error> {
        let Some((allowance, task)) = self.allowance(id, source, now).zip(self.seats.task_mut(id)) else {
            return Ok(false);
        };
        let mut taken = 0;
        while taken < QUANTUM
            && allowance.admits(task, source)
            && let Some(fetched) = feed.next()
        {
            task.handle_fetched(source, fetched, now.unix_ms)?;
            task.read_ahead(feed, taken);
            taken += 1;
        }
        self.pass_questions_on(id, now);
        Ok(taken > 0)
    }

    /// With no feed it only fires timers.
    fn read_in_order(&mut self, id: TaskId, feeds: &mut Feeds<'_>, now: Now) -> Result<bool, Error> {
        let allowance = self.allowance(id, Source::Input, now);
        let Some(task) = self.seats.task_mut(id) else { return Ok(false) };
        let mut heads: SmallVec<[_; 2]> = feeds.iter_mut().map(|(source, feed)| (*source, feed.head())).collect();
        let mut taken = 0;
        while let Some(allowance) = allowance.as_ref().filter(|it| taken < QUANTUM && it.admits(task, Source::Input)) {
            if let Some(store) = task.due_timer(now.unix_ms) {
                task.fire_timer(store, now.unix_ms)?;
            } else {
                let chosen = task.choose(&heads, now.unix_ms).filter(|&index| allowance.admits(task, heads[index].0));
                let Some((index, (source, feed))) = chosen.map(|index| (index, &mut feeds[index])) else { break };
                let Some(fetched) = feed.next() else { break };
                task.handle_fetched(*source, fetched, now.unix_ms)?;
                task.read_ahead(*feed, taken);
                heads[index].1 = feed.head();
            }
            taken += 1;
        }
        if !heads.is_empty() {
            task.note_caught_up(heads.iter().all(|(_, head)| *head == Head::CaughtUp), now.unix_ms);
        }
        self.pass_questions_on(id, now);
        Ok(taken > 0)
    }

    fn pass_questions_on(&mut self, id: TaskId, now: Now) {
        self.seats
            .0
            .get_mut(&id)
            .into_iter()
            .for_each(|seat| calls::pass_questions_on(seat, &mut self.dispatchers, now));
    }

    /// How many more bytes the filling batch and the caches can take.
    pub(super) fn room(&self) -> usize {
        let in_batch = self.budget.batch().saturating_sub(self.seats.sum(Task::filling_bytes));
        in_batch.min(self.most_cached().saturating_sub(self.seats.sum(|task| task.cache().unsaved_bytes())))
    }

    pub(super) fn tasks_with_timers_to_fire(&self, now: Now) -> impl Iterator<Item = TaskId> {
        let due = self.seats.staying().filter(move |(_, task)| task.due_timer(now.unix_ms).is_some());
        due.map(|(id, _)| id).filter(move |&id| self.allowance(id, Source::Input, now).is_some())
    }

    pub(super) fn advance_time(&mut self, now: Now) -> Result<(), Error> {
        let is_in_reach = self.standing.is_sure(now.instant) && self.cycle.committing_for(now.instant) < OUT_OF_REACH;
        for (id, seat) in self.seats.0.iter_mut().filter(|(_, seat)| !seat.is_leaving) {
            // An input behind an open transaction is silent, but not idle.
            let stream = &self.plan.streams[id.stream];
            let is_behind = stream.is_timed() && seat.unread_in(|source| !stream.inlet(source).is_transit()) > 0;
            let Some(task) = seat.task_mut() else { continue };
            if is_behind {
                task.note_caught_up(false, now.unix_ms);
            }
            task.tick(is_in_reach, now.unix_ms);
        }
        let due: Vec<_> = self.tasks_with_timers_to_fire(now).collect();
        due.into_iter().try_for_each(|id| self.read_in_order(id, &mut [], now).map(drop))
    }
}
