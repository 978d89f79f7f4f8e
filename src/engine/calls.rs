//! Carries questions from tasks to their guards, and answers back to the store and the journal.

use super::seats::Seat;
use super::{Effect, Engine};
use crate::error::Error;
use crate::guard::{CallError, Dispatcher, Response, Ticket};
use crate::ids::{Offset, TaskId};
use crate::store::format;
use crate::task::{Task, unstorable};
use crate::time::{Now, millis};

/// Must follow every run of a task's steps before the next event. An answer that came in between
/// would find nobody waiting, and the question would then buy it again.
pub(super) fn pass_questions_on(seat: &mut Seat, dispatchers: &mut [Dispatcher]) {
    let is_leaving = seat.is_leaving;
    let questions = seat.task_mut().into_iter().flat_map(Task::poll_questions);
    for (question, waiter, lane) in questions.filter(|_| !is_leaving) {
        dispatchers[question.external.0].ask(question, waiter, lane);
    }
}

impl Engine {
    pub(super) fn handle_response(&mut self, ticket: &Ticket, response: Response, now: Now) -> Result<(), Error> {
        let (service, dispatcher) = (&self.plan.externals[ticket.external.0], &mut self.dispatchers[ticket.external.0]);
        match response {
            Response::Answer(answer) => {
                let (task, key) = (ticket.subject.task, ticket.subject.key.clone());
                let answer = format::with_deadline(&answer, now.unix_ms.saturating_add(millis(service.guard.expiry)));
                let was_awaited = dispatcher.handle_answer(ticket, now.instant);
                self.journal.add(task, &key, &answer);
                if let Some(seat) = self.seats.0.get_mut(&task) {
                    match seat.task_mut() {
                        Some(task) if was_awaited => task.keep_first_answer(key, answer),
                        Some(task) => task.keep_answer(key, answer, now.unix_ms)?,
                        None => seat.strays.push((key, answer)),
                    }
                }
            }
            Response::Error(error) => dispatcher.handle_error(ticket, error, now.instant),
            Response::Unstorable(error) => {
                dispatcher.handle_error(ticket, CallError::unavailable(&error), now.instant);
                return Err(unstorable(&service.store, &error));
            }
        }
        Ok(())
    }

    pub(super) fn handle_journalled(&mut self, serial: usize, offset: Option<Offset>) {
        let Some(offset) = offset else {
            return self.effects.extend(self.journal.sent(serial).cloned().map(Effect::Journal));
        };
        if let Some(task) = self.journal.handle_acknowledged(serial).and_then(|task| self.seats.task_mut(task)) {
            task.handle_journalled(offset.next());
        }
    }

    pub(super) fn advance_calls(&mut self, now: Now) -> Result<(), Error> {
        for seat in self.seats.0.values_mut().filter(|seat| !seat.is_leaving) {
            seat.task_mut().map_or(Ok(()), |task| task.retry_in_place(now.unix_ms))?;
        }
        self.exchange(now)?;
        // One at a time, since each letter's call changes whether there is room for the next.
        while let Some(task) = self.next_to_redrive(now).and_then(|id| self.seats.task_mut(id)) {
            task.redrive_one(now.unix_ms)?;
            self.exchange(now)?;
        }
        Ok(())
    }

    /// Runs until neither tasks nor guards have anything for the other.
    fn exchange(&mut self, now: Now) -> Result<(), Error> {
        let mut told_any = true;
        while std::mem::take(&mut told_any) {
            self.seats.0.values_mut().for_each(|seat| pass_questions_on(seat, &mut self.dispatchers));
            self.refill_slots(now);
            while let Some(verdict) = self.dispatchers.iter_mut().find_map(Dispatcher::poll_verdict) {
                told_any = true;
                self.seats.task_mut(verdict.task).map_or(Ok(()), |task| task.handle_verdict(&verdict, now.unix_ms))?;
            }
        }
        Ok(())
    }

    fn dispatchers_of(&self, task: TaskId) -> impl Iterator<Item = &Dispatcher> {
        self.plan.streams[task.stream].externals.iter().map(|external| &self.dispatchers[external.0])
    }

    /// How many answers a task's input may make it wait for. While others keep the provider busy it
    /// still gets one a commit, so that it is never starved and records that need no call flow.
    pub(super) fn most_awaited(&self, id: TaskId) -> usize {
        let Some(task) = self.seats.task(id) else { return 0 };
        let appetite = self.dispatchers_of(id).map(Dispatcher::appetite).min().unwrap_or(1);
        (task.awaited_answers() + appetite).max(usize::from(!task.has_changed()))
    }

    /// The task with the letter that has been due longest, so each probe is another letter.
    fn next_to_redrive(&self, now: Now) -> Option<TaskId> {
        let due = self
            .seats
            .staying()
            .filter_map(|(id, task)| Some((task.next_letter_due().filter(|&due| due <= now.unix_ms)?, id)));
        let callable =
            due.filter(|&(_, id)| self.dispatchers_of(id).all(|guard| guard.has_room_for_a_letter(now.instant)));
        callable.min().filter(|_| self.room() > 0 && !self.heard.is_paused).map(|(_, id)| id)
    }

    /// While a provider is down, letters stay unread, but for finding one to probe with.
    pub(super) fn wants_letters(&self, id: TaskId, now: Now) -> bool {
        let next_due = self.seats.task(id).and_then(Task::next_letter_due);
        let lacks_a_probe = next_due.is_none_or(|due| due > now.unix_ms);
        self.dispatchers_of(id)
            .all(|guard| guard.letters_flow() || (lacks_a_probe && guard.has_room_for_a_letter(now.instant)))
    }

    pub(super) fn has_calls_or_answers_under_way(&self, task: TaskId) -> bool {
        self.journal.is_busy_for(task) || self.dispatchers.iter().any(|dispatcher| dispatcher.is_busy_for(task))
    }
}
