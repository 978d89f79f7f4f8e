//! How partitions come and go: assignment, restore, handover, loss and recovery.

use std::time::{Duration, Instant};

use super::seats::{Phase, Seat};
use super::{Effect, Engine};
use crate::error::Error;
use crate::ids::TaskId;
use crate::task::{Restored, Task};
use crate::time::Now;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Producer {
    /// A new one is to be made at this time.
    Due(Instant),
    Renewing,
    /// It is being made, but a failure since calls for yet another.
    RenewingInVain,
    Ready,
}

/// One restore runs at a time, for every task that needs it.
struct Restore {
    tasks: Vec<TaskId>,
    is_cancelled: bool,
}

pub(super) struct Ownership {
    producer: Producer,
    pub(super) recoveries: u64,
    failures_in_a_row: u32,
    restore: Option<Restore>,
    owes_release: bool,
    has_joined: bool,
    pub(super) is_ejected: bool,
    pub(super) is_stopping: bool,
}

impl Ownership {
    pub(super) fn new(now: Instant) -> Self {
        let producer = Producer::Due(now);
        Self {
            producer,
            recoveries: 0,
            failures_in_a_row: 0,
            restore: None,
            owes_release: false,
            has_joined: false,
            is_ejected: false,
            is_stopping: false,
        }
    }

    pub(super) fn note_progress(&mut self) {
        self.failures_in_a_row = 0;
    }

    pub(super) fn poll_timeout(&self, now: Instant) -> Option<Instant> {
        match self.producer {
            Producer::Due(due) if due > now => Some(due),
            _ => None,
        }
    }

    pub(super) fn is_recovering(&self) -> bool {
        self.failures_in_a_row > 0
    }

    pub(super) fn is_in_group(&self) -> bool {
        self.has_joined && !self.is_stopping
    }
}

impl Engine {
    pub(super) fn assign(&mut self, tasks: Vec<TaskId>) {
        (self.ownership.has_joined, self.ownership.is_ejected) = (true, false);
        if !self.ownership.is_stopping {
            tasks.into_iter().for_each(|task| self.seats.assign(task));
        }
    }

    pub(super) fn revoke(&mut self, tasks: &[TaskId]) {
        self.ownership.owes_release = true;
        self.hand_over(tasks);
    }

    fn hand_over(&mut self, tasks: &[TaskId]) {
        self.wind_down(tasks);
        self.dispatchers.iter_mut().for_each(|dispatcher| dispatcher.drain(tasks));
    }

    pub(super) fn lose_all(&mut self) {
        (self.ownership.has_joined, self.ownership.owes_release) = (false, false);
        self.ownership.is_ejected = true;
        self.drop_tasks();
        self.wind_down(&self.seats.ids());
    }

    /// Begins a graceful stop: attempts in flight finish, and all that is finished commits.
    pub(crate) fn stop(&mut self) {
        self.ownership.is_stopping = true;
        self.hand_over(&self.seats.ids());
    }

    /// Stops with no further commit. Answers in flight still reach the journal.
    pub(crate) fn abandon(&mut self) {
        self.drop_tasks();
        self.stop();
    }

    pub(crate) fn has_stopped(&self) -> bool {
        let Ownership { is_stopping, restore, owes_release, .. } = &self.ownership;
        *is_stopping
            && restore.is_none()
            && !owes_release
            && self.seats.0.is_empty()
            && self.journal.is_idle()
            && !self.cycle.is_committing()
            && !self.saves.is_under_way()
    }

    /// Whether the task's local copy may yet be read or written.
    pub(crate) fn uses_storage_of(&self, task: TaskId) -> bool {
        self.seats.0.get(&task).is_some_and(|seat| seat.task().is_some() || !seat.is_leaving)
            || self.saves.is_under_way()
            || self.ownership.restore.as_ref().is_some_and(|restore| restore.tasks.contains(&task))
    }

    pub(super) fn wind_down(&mut self, tasks: &[TaskId]) {
        for &id in tasks {
            let Some(seat) = self.seats.0.get_mut(&id) else { continue };
            (seat.is_leaving, seat.returns) = (true, false);
            match seat.phase {
                Phase::Active(_) => self.effects.push_back(Effect::StopFetching(id)),
                _ => seat.phase = Phase::Waiting,
            }
            self.dispatchers.iter_mut().for_each(|dispatcher| dispatcher.wind_down(id));
        }
    }

    /// The one way on after an abort, a fence or a doubt: drop what is uncommitted, renew the
    /// producer, and believe Kafka.
    pub(super) fn recover(&mut self, now: Instant) {
        self.drop_tasks();
        self.standing.doubt();
        self.ownership.recoveries += 1;
        self.cycle.metrics.recoveries.increment(1);
        let failures = self.ownership.failures_in_a_row;
        self.ownership.failures_in_a_row = failures.saturating_add(1);
        let pause = Duration::from_millis(100) * ((1 << failures.min(6)) - 1);
        self.ownership.producer = match self.ownership.producer {
            Producer::Renewing | Producer::RenewingInVain => Producer::RenewingInVain,
            Producer::Due(_) | Producer::Ready => Producer::Due(now + pause),
        };
    }

    fn drop_tasks(&mut self) {
        self.cycle.drop_held_batch();
        self.held = Default::default();
        for (&id, seat) in &mut self.seats.0 {
            if let Phase::Active(task) = std::mem::replace(&mut seat.phase, Phase::Waiting) {
                self.last_backlogs.insert(id, task.backlog().clone());
                self.effects.push_back(Effect::StopFetching(id));
            }
            self.dispatchers.iter_mut().for_each(|dispatcher| dispatcher.forget(id));
        }
    }

    /// A restore keeps what it has read, so the next one goes on from there with the right tasks.
    fn cancel_outdated_restore(&mut self) {
        let Some(restore) = self.ownership.restore.as_mut().filter(|restore| !restore.is_cancelled) else { return };
        let is_wanted = |task| self.seats.0.get(task).is_some_and(|seat| matches!(seat.phase, Phase::Restoring));
        if !restore.tasks.iter().all(is_wanted) || self.seats.0.values().any(Seat::awaits_restore) {
            restore.is_cancelled = true;
            self.effects.push_back(Effect::CancelRestore);
        }
    }

    pub(super) fn producer_ready(&mut self) {
        if std::mem::replace(&mut self.ownership.producer, Producer::Ready) == Producer::RenewingInVain {
            self.renew_producer();
        }
    }

    fn renew_producer(&mut self) {
        self.ownership.producer = Producer::Renewing;
        self.effects.push_back(Effect::RenewProducer);
    }

    pub(super) fn activate(&mut self, restored: Vec<Restored>, now: Now) -> Result<(), Error> {
        (self.ownership.restore, self.cycle.last_activation) = (None, now.instant);
        let mut fetches = Vec::new();
        for mut restored in restored {
            let id = restored.task;
            let Some(seat) = self.seats.0.get_mut(&id).filter(|seat| matches!(seat.phase, Phase::Restoring)) else {
                continue;
            };
            self.heard.note_pause(restored.pause.0, restored.pause.1);
            restored.journal.to_keep.append(&mut seat.strays);
            // This engine's calls outlive a recovery, and it journals their ends itself.
            restored.journal.intents.retain(|&(writer, _), _| writer != self.journal.writer);
            let mut task = Task::new(self.plan.clone(), self.storage.clone(), restored, now.unix_ms)?;
            seat.stray_usages.drain(..).for_each(|(offset, usages)| task.handle_journalled(offset, &usages));
            fetches.extend(task.sources().map(|(source, from)| (id, source, from)));
            self.last_backlogs.remove(&id).into_iter().for_each(|backlog| task.assume(backlog));
            (seat.phase, seat.ends, seat.next_unread, seat.withheld) =
                (Phase::Active(Box::new(task)), Default::default(), None, None);
        }
        for unfinished in self.seats.0.values_mut().filter(|seat| matches!(seat.phase, Phase::Restoring)) {
            unfinished.phase = Phase::Waiting;
        }
        self.effects.push_back(Effect::Fetch(fetches));
        Ok(())
    }

    pub(super) fn advance_ownership(&mut self, now: Instant) {
        self.reseat_where_needed();
        self.cancel_outdated_restore();
        // A batch in flight may hold any task's work, and only its end says what is committed.
        if self.cycle.is_committing() {
            return;
        }
        self.release_what_is_done();
        match self.ownership.producer {
            Producer::Due(due) if due <= now && !self.ownership.is_stopping => self.renew_producer(),
            Producer::Ready => self.restore_what_waits(),
            _ => {}
        }
    }

    fn release_what_is_done(&mut self) {
        let is_done = |task: &Task| !task.has_changed() && task.cache().unsaved_bytes() == 0;
        let leaving = self.seats.0.iter().filter(|(_, seat)| seat.is_leaving);
        let done =
            leaving.filter(|&(&id, seat)| seat.task().is_none_or(is_done) && !self.has_calls_or_answers_under_way(id));
        for id in done.map(|(&id, _)| id).collect::<Vec<_>>() {
            match self.seats.0.remove(&id).filter(|seat| seat.returns) {
                Some(seat) => {
                    self.last_backlogs.extend(seat.task().map(|task| (id, task.backlog().clone())));
                    self.seats.assign(id);
                }
                None => drop(self.last_backlogs.remove(&id)),
            }
        }
        if self.ownership.owes_release && !self.seats.0.values().any(|seat| seat.is_leaving && !seat.returns) {
            self.ownership.owes_release = false;
            self.effects.push_back(Effect::Release);
        }
    }

    /// A restore must find on disk all that was being saved, and in the journal every answer that
    /// a dropped task held.
    fn restore_what_waits(&mut self) {
        if self.ownership.restore.is_some() || self.saves.is_under_way() {
            return;
        }
        let waiting: Vec<_> = self.seats.0.iter_mut().filter(|(_, seat)| seat.awaits_restore()).collect();
        if waiting.is_empty() || waiting.iter().any(|&(&id, _)| self.journal.is_busy_for(id)) {
            return;
        }
        let begin = |(&id, seat): (&TaskId, &mut Seat)| {
            seat.phase = Phase::Restoring;
            id
        };
        let tasks: Vec<_> = waiting.into_iter().map(begin).collect();
        self.effects.push_back(Effect::Restore(tasks.clone()));
        self.ownership.restore = Some(Restore { tasks, is_cancelled: false });
    }
}
