//! The core of an instance, with no I/O: it is given events and the time, and gives effects.
//!
//! A driver loops: `handle` what happened, `read` what has been fetched, `advance`, carry out
//! `poll_effect`, and sleep until `poll_timeout`. The Kafka driver and the test driver do only that.

mod calls;
mod census;
mod commit;
mod effect;
pub(crate) mod journal;
mod orders;
mod ownership;
mod purge;
mod queries;
mod reading;
mod saves;
mod seats;
mod shares;
mod standing;
mod status;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use commit::{PAUSE_BETWEEN_COMMITS, REFRESH};
pub(crate) use effect::{Batch, CommitEnd, Effect, Event};
pub(crate) use queries::Query;
pub(crate) use standing::LEASE;

use commit::Cycle;
use journal::Journal;
use orders::Heard;
use ownership::Ownership;
use purge::Purge;
use saves::Saves;
use seats::Seats;
use standing::Standing;

use crate::budget::Budget;
use crate::error::Error;
use crate::guard::Dispatcher;
use crate::ids::{ExternalId, Offset, Source, TaskId};
use crate::store::Storage;
use crate::task::{Backlog, Task};
use crate::time::{LONGEST, Now};
use crate::topology::Plan;

/// A driver reports a gap this long between two of its turns. It is far shorter than any session.
pub(crate) const STALL: Duration = Duration::from_secs(1);

pub(crate) struct Engine {
    plan: Arc<Plan>,
    storage: Arc<dyn Storage>,
    budget: Budget,
    seats: Seats,
    ownership: Ownership,
    standing: Standing,
    heard: Heard,
    /// Indexed by external. Calls outlive the tasks that asked for them.
    dispatchers: Vec<Dispatcher>,
    journal: Journal,
    cycle: Cycle,
    saves: Saves,
    purge: Purge,
    held: queries::Held,
    /// One census runs at a time.
    is_counting: bool,
    /// Of tasks that were dropped or restored again here. They stand in until the next census has ended.
    last_backlogs: BTreeMap<TaskId, Backlog>,
    effects: VecDeque<Effect>,
}

impl Engine {
    /// The engine of one thread, with its share of the memory and the slots. No two have the same `seed`.
    pub(crate) fn new(plan: Arc<Plan>, storage: Arc<dyn Storage>, seed: u64, now: Now) -> Self {
        let dispatcher =
            |(index, service)| Dispatcher::new(ExternalId(index), service, plan.config.threads, seed, now.instant);
        let dispatchers: Vec<_> = plan.externals.iter().cloned().enumerate().map(dispatcher).collect();
        Self {
            storage,
            budget: Budget(plan.config.memory_per_thread()),
            seats: Seats::default(),
            ownership: Ownership::new(now.instant),
            standing: Standing::new(now.instant),
            heard: Heard::default(),
            journal: Journal::new(seed, dispatchers.iter().map(Dispatcher::capacity).sum()),
            dispatchers,
            cycle: Cycle::new(plan.streams.len(), now.instant),
            saves: Saves::new(now.instant),
            purge: Purge::default(),
            held: queries::Held::default(),
            is_counting: false,
            last_backlogs: BTreeMap::new(),
            effects: VecDeque::new(),
            plan,
        }
    }

    /// After an error from any method, call `abandon`.
    pub(crate) fn handle(&mut self, event: Event, now: Now) -> Result<(), Error> {
        match event {
            Event::Assigned(tasks) => self.assign(tasks),
            Event::Revoked(tasks) => self.revoke(&tasks),
            Event::Lost => self.lose_all(),
            Event::ProducerReady => self.producer_ready(),
            Event::Restored(restored) => self.activate(restored, now)?,
            Event::Ordered(offset, order) => self.handle_order(offset, &order),
            Event::Doubt => self.recover(now.instant),
            Event::Stalled(length) => {
                self.standing.doubt();
                self.dispatchers.iter_mut().for_each(|guard| guard.handle_stall(length));
            }
            Event::Responded(ticket, responses) => self.handle_responses(&ticket, responses, now)?,
            Event::Journalled(serial, offset) => self.handle_journalled(serial, offset),
            Event::CommitEnded(end) => self.handle_commit_end(end, now),
            Event::Saved => self.handle_saved(),
            Event::Counted(counted) => self.handle_counted(counted, now.unix_ms),
        }
        Ok(())
    }

    /// Where a task's input ends. The news may be older than the last.
    pub(crate) fn note_input_end(&mut self, task: TaskId, source: Source, end: Offset) {
        if let Some(seat) = self.seats.0.get_mut(&task) {
            let known = seat.ends.entry(source).or_default();
            *known = end.max(*known);
        }
    }

    /// With the timestamp of the first record that has been fetched and not read, and whether all that is committed is read.
    pub(crate) fn note_unread(&mut self, task: TaskId, next: Option<i64>, is_at_the_end: bool, now: Instant) {
        let Some(seat) = self.seats.0.get_mut(&task) else { return };
        let position = seat.task().map(|it| it.position(Source::Input));
        let held_at = position.filter(|at| is_at_the_end && seat.ends.get(&Source::Input).is_some_and(|end| at < end));
        let since = |at| seat.withheld.filter(|(before, _)| *before == at).unwrap_or((at, now));
        (seat.next_unread, seat.withheld) = (next, held_at.map(since));
    }

    /// Does all that is due.
    pub(crate) fn advance(&mut self, now: Now) -> Result<(), Error> {
        self.advance_time(now)?;
        self.advance_calls(now)?;
        self.advance_ownership(now.instant);
        // A task that has begun to leave withdraws its intents.
        if self.dispatchers.iter().any(Dispatcher::has_notes) {
            self.refill_slots(now)?;
        }
        self.advance_commits(now);
        Ok(())
    }

    pub(crate) fn has_calls_in_flight(&self) -> bool {
        self.dispatchers.iter().any(|guard| guard.calls_in_flight() > 0)
    }

    pub(crate) fn poll_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    /// When `advance` next has something to do, if no event comes first.
    pub(crate) fn poll_timeout(&self, now: Now) -> Option<Instant> {
        let guards = self.dispatchers.iter().filter_map(|dispatcher| dispatcher.poll_timeout(now.instant));
        let alarms_of =
            |task: &Task| [task.next_letter_due(), task.next_retry_due(), task.next_wall_timer(), task.next_tick()];
        let alarms = self.seats.staying().flat_map(|(_, task)| alarms_of(task)).flatten();
        let is_ticking = self.seats.staying().any(|(_, task)| task.next_tick().is_some_and(|due| due <= now.unix_ms));
        // A letter that is due already waits for a slot or a breaker, not for the time.
        let alarm = alarms.filter(|&due| due > now.unix_ms).min();
        let alarm = alarm.map(|due| now.instant + Duration::from_millis(due.abs_diff(now.unix_ms)).min(LONGEST));
        let others = [
            alarm,
            (is_ticking || self.tasks_with_timers_to_fire(now).next().is_some()).then_some(now.instant),
            self.next_period(now),
            self.journal.poll_timeout(),
            self.ownership.poll_timeout(now.instant),
            self.commit_timeout(now.instant),
            self.purge.poll_timeout(),
        ];
        guards.chain(others.into_iter().flatten()).min()
    }

    /// Whether nothing is under way but waiting for letters to fall due, for a pause to end, or for the provider.
    pub(crate) fn is_idle(&self, now: Now) -> bool {
        self.dispatchers.iter().all(|guard| guard.is_idle(now.instant))
            && self.journal.is_idle()
            && !self.cycle.is_committing()
            && !self.saves.is_under_way()
            && !self.is_counting
            && self.tasks_with_timers_to_fire(now).next().is_none()
            && !self.seats.tasks().any(|task| task.owes_a_watermark(now.unix_ms))
            && self.seats.0.values().all(|seat| !seat.is_leaving && seat.task().is_some_and(|task| !task.has_changed()))
    }
}
