//! Carries questions from tasks to their guards, and answers back to the store and the journal.

use super::journal::Intent;
use super::seats::Seat;
use super::{Effect, Engine};
use crate::error::Error;
use crate::guard::{Bill, Dispatcher, News, Note, Response, Responses, Ticket, Weight};
use crate::ids::{ExternalId, Offset, TaskId};
use crate::store::{Kind, format};
use crate::task::{Task, unstorable};
use crate::time::{Now, millis};

/// Must follow every run of a task's steps before the next event. An answer that came in between
/// would find nobody waiting, and the question would then buy it again.
pub(super) fn pass_questions_on(seat: &mut Seat, dispatchers: &mut [Dispatcher], now: Now) {
    let is_leaving = seat.is_leaving;
    let questions = seat.task_mut().into_iter().flat_map(Task::poll_questions);
    for (question, waiter, lane) in questions.filter(|_| !is_leaving) {
        dispatchers[question.external.0].ask(question, waiter, lane, now);
    }
}

impl Engine {
    pub(super) fn handle_responses(&mut self, ticket: &Ticket, responses: Responses, now: Now) -> Result<(), Error> {
        let misfit = responses.iter().find_map(|it| match it {
            Response::Unstorable(error) => Some(unstorable(&self.plan.externals[ticket.external.0].name, error)),
            _ => None,
        });
        self.dispatchers[ticket.external.0].handle_responses(ticket, responses, now);
        self.take_notes(ticket.external, now)?;
        misfit.map_or(Ok(()), Err)
    }

    /// The urgent part of `advance`: fills the slots that answers freed, and journals the answers.
    /// A driver that carries these effects out first keeps the provider busy while steps run.
    pub(crate) fn refill_slots(&mut self, now: Now) -> Result<(), Error> {
        for external in (0..self.dispatchers.len()).map(ExternalId) {
            // A call that times out is charged, which changes the terms.
            self.dispatchers[external.0].fire_timers(now);
            self.take_notes(external, now)?;
            let (terms, dispatcher) = (self.terms(external, now), &mut self.dispatchers[external.0]);
            dispatcher.serve(terms, now.instant);
            self.effects.extend(std::iter::from_fn(|| dispatcher.poll_action()).map(Effect::from));
            self.take_notes(external, now)?;
        }
        self.journal.is_awaited = self.dispatchers.iter().any(Dispatcher::awaits_the_journal);
        self.effects.extend(self.journal.poll_writes(now.instant).into_iter().map(Effect::Journal));
        Ok(())
    }

    fn take_notes(&mut self, external: ExternalId, now: Now) -> Result<(), Error> {
        while let Some(note) = self.dispatchers[external.0].poll_note() {
            self.take_note(external, note, now.unix_ms)?;
        }
        Ok(())
    }

    fn take_note(&mut self, external: ExternalId, note: Note, unix_ms: i64) -> Result<(), Error> {
        let (Note { subject, news, ends, bill, charge }, service) = (note, &self.plan.externals[external.0]);
        let (task, deadline) = (subject.task, unix_ms.saturating_add(millis(service.guard.expiry)));
        let is_answer = matches!(news, News::Answer { .. });
        let to_keep = match news {
            News::Intent(serial) => {
                let end = self.seats.task(task).map_or(Offset(0), |task| task.account().journal_end);
                self.journal.announce(Intent(external, serial), subject, end);
                return Ok(());
            }
            News::Nothing => None,
            News::Answer { value, is_awaited } => {
                Some((subject.key.clone(), format::with_deadline(&value, deadline), is_awaited))
            }
            News::Doubt(doubt) => Some((Kind::Doubt.beside(&subject.key), doubt.stored(deadline), false)),
        };
        let mut pen = self.journal.pen(task, is_answer);
        to_keep.iter().for_each(|(key, value, _)| pen.keep(key, value));
        ends.into_iter().for_each(|serial| pen.end(Intent(external, serial)));
        if bill != Bill::default() {
            pen.usage(&service.name).bill.add(bill);
        }
        if charge > Weight(0) {
            self.charge(external, task, charge, unix_ms);
        }
        let (Some((key, value, is_awaited)), Some(seat)) = (to_keep, self.seats.0.get_mut(&task)) else {
            return Ok(());
        };
        match seat.task_mut() {
            Some(task) if is_awaited => task.keep_first_answer(key, value),
            Some(task) => task.keep(key, value, unix_ms)?,
            None => seat.strays.push((key, value)),
        }
        Ok(())
    }

    pub(super) fn handle_journalled(&mut self, serial: usize, offset: Option<Offset>) {
        let Some(offset) = offset else {
            return self.effects.extend(self.journal.sent(serial).cloned().map(Effect::Journal));
        };
        let Some((task, contents)) = self.journal.handle_acknowledged(serial) else { return };
        for (Intent(external, serial), subject) in contents.intents {
            self.dispatchers[external.0].handle_announced(subject, serial);
        }
        let Some(seat) = self.seats.0.get_mut(&task) else { return };
        match seat.task_mut() {
            Some(task) => task.handle_journalled(offset, &contents.usages),
            None => seat.stray_usages.push((offset, contents.usages)),
        }
    }

    pub(super) fn advance_calls(&mut self, now: Now) -> Result<(), Error> {
        for seat in self.seats.0.values_mut().filter(|seat| !seat.is_leaving) {
            seat.task_mut().map_or(Ok(()), |task| task.retry_in_place(now.unix_ms))?;
        }
        self.exchange(now)?;
        // In bursts from one task, whose answers then share journal records.
        while let Some((id, room)) = self.next_to_redrive(now) {
            let Some(task) = self.seats.task_mut(id) else { break };
            (0..room).try_for_each(|_| task.redrive_one(now.unix_ms))?;
            self.exchange(now)?;
        }
        Ok(())
    }

    /// Runs until neither tasks nor guards have anything for the other.
    fn exchange(&mut self, now: Now) -> Result<(), Error> {
        let mut told_any = true;
        while std::mem::take(&mut told_any) {
            self.seats.0.values_mut().for_each(|seat| pass_questions_on(seat, &mut self.dispatchers, now));
            self.refill_slots(now)?;
            while let Some(verdict) = self.dispatchers.iter_mut().find_map(Dispatcher::poll_verdict) {
                told_any = true;
                self.seats
                    .task_mut(verdict.subject.task)
                    .map_or(Ok(()), |task| task.handle_verdict(&verdict, now.unix_ms))?;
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

    /// The task with the letter that has been due longest, so each probe is another letter, and how many it may begin.
    fn next_to_redrive(&self, now: Now) -> Option<(TaskId, usize)> {
        let due = self
            .seats
            .staying()
            .filter_map(|(id, task)| Some((task.next_letter_due().filter(|&due| due <= now.unix_ms)?, id)));
        let room = |id| self.dispatchers_of(id).map(|guard| guard.room_for_letters(now.instant)).min().unwrap_or(1);
        let callable = due.map(|(due, id)| (due, id, room(id))).filter(|&(.., room)| room > 0);
        callable.min().filter(|_| self.room() > 0 && !self.heard.is_paused).map(|(_, id, room)| (id, room))
    }

    /// While a provider is down, letters stay unread, but for finding one to probe with.
    pub(super) fn wants_letters(&self, id: TaskId, now: Now) -> bool {
        let next_due = self.seats.task(id).and_then(Task::next_letter_due);
        let lacks_a_probe = next_due.is_none_or(|due| due > now.unix_ms);
        self.dispatchers_of(id)
            .all(|guard| guard.letters_flow() || (lacks_a_probe && guard.room_for_letters(now.instant) > 0))
    }

    pub(super) fn has_calls_or_answers_under_way(&self, task: TaskId) -> bool {
        self.journal.is_busy_for(task) || self.dispatchers.iter().any(|dispatcher| dispatcher.is_busy_for(task))
    }
}
