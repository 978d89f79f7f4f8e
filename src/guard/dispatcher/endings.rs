//! What follows from the end of an attempt: for the bill, for the breaker, and for each of its questions.

use std::sync::Arc;
use std::time::Duration;

use super::flights::{Flight, Stake};
use super::{Action, Ask, Dispatcher, News, Note, Phase};
use crate::guard::account::{Bill, Weight};
use crate::guard::breaker::Sign;
use crate::guard::call::{CallError, Purpose, Response, Responses, Subject, Ticket};
use crate::guard::doubt::{Doubt, Finding};
use crate::guard::policy::{Guard, InDoubt};
use crate::record::{Cause, Failure};
use crate::store::Value;
use crate::time::{Now, millis};

/// An attempt's end for one question, with no answer.
struct Setback {
    failure: Failure,
    /// `None` where a retry would be no use.
    retry_after: Option<Duration>,
    may_be_billed: bool,
    /// It says nothing of the record, and so uses up no retry and no time.
    is_excused: bool,
}

impl Dispatcher {
    pub(crate) fn handle_responses(&mut self, ticket: &Ticket, responses: Responses, now: Now) {
        let Some(flight) = self.land(ticket.serial, now.instant) else { return self.handle_late(ticket, responses) };
        let is_answered = responses.iter().any(|it| matches!(it, Response::Answer(_)));
        if is_answered && ticket.purpose == Purpose::Call {
            self.last_success_began = self.last_success_began.max(Some(flight.began));
            self.load.note_answer(flight.began, now.instant);
            self.metrics.took(now.instant.saturating_duration_since(flight.began));
        }
        let refusal = responses.iter().filter_map(|it| match it {
            Response::Error(CallError::Throttled(pause)) => Some(*pause),
            _ => None,
        });
        let is_overloading = refusal.max().is_some_and(|pause| {
            let before = std::mem::replace(&mut self.last_refused, ticket.subjects.first().cloned());
            self.load.note_refusal(flight.began, pause, before != self.last_refused, now.instant)
        });
        let sign = match ticket.purpose {
            Purpose::Call if is_answered => Sign::Healthy,
            _ if responses.iter().any(Response::counts_against_the_provider) => self.sign_of_failure(&flight),
            // A provider's look-ups may work while its calls do not.
            _ => Sign::Unclear,
        };
        self.show_the_breaker(&flight, sign, now);
        for ((subject, &stake), response) in ticket.subjects.iter().zip(&flight.stakes).zip(responses) {
            let setback = match response {
                Response::Answer(value) => {
                    self.handle_answer(subject, value, ticket.purpose, Some(stake));
                    continue;
                }
                Response::NotFound => {
                    self.handle_not_found(subject, &flight, now);
                    continue;
                }
                Response::RefusedTogether => {
                    self.notes.push_back(Note::free(subject.clone(), News::Nothing, stake.intent));
                    if let Some(ask) = self.ask_to_go_on_with(subject, &flight) {
                        ask.trouble().goes_alone = true;
                        self.enqueue(subject.clone(), true);
                    }
                    continue;
                }
                Response::Error(error) => self.setback_for(&error, is_overloading),
                Response::Wasted(why) => {
                    Setback { may_be_billed: true, ..self.setback_for(&CallError::Permanent(why), false) }
                }
                Response::Unstorable(error) => self.setback_for(&CallError::unusable(error), false),
            };
            self.handle_setback(subject, stake, setback, &flight, now);
        }
    }

    /// An answer settles its question even after its attempt timed out: it has been paid for.
    fn handle_late(&mut self, ticket: &Ticket, responses: Responses) {
        for (subject, response) in ticket.subjects.iter().zip(responses) {
            if let Response::Answer(value) = response {
                self.handle_answer(subject, value, ticket.purpose, None);
            }
        }
    }

    pub(super) fn time_out(&mut self, serial: u64, now: Now) {
        let Some(flight) = self.land(serial, now.instant) else { return };
        self.actions.push_back(Action::Cancel(flight.ticket.clone()));
        let sign = if flight.is_draining { Sign::Unclear } else { self.sign_of_failure(&flight) };
        self.show_the_breaker(&flight, sign, now);
        if !flight.is_draining {
            self.load.note_timeout(flight.began, now.instant);
            self.metrics.took(now.instant.saturating_duration_since(flight.began));
        }
        for (subject, &stake) in flight.ticket.subjects.iter().zip(&flight.stakes) {
            let (failure, retry_after) = (self.failure(Cause::Timeout, "no answer in time"), Some(Duration::ZERO));
            let setback = Setback { failure, retry_after, may_be_billed: true, is_excused: flight.is_draining };
            self.handle_setback(subject, stake, setback, &flight, now);
        }
    }

    fn asks_of(&self, flight: &Flight) -> impl Iterator<Item = &Ask> {
        flight.ticket.subjects.iter().filter_map(|subject| self.asks.get(subject))
    }

    /// A freeze may have broken the connection, and a record that waits for the provider may be poison.
    fn sign_of_failure(&self, flight: &Flight) -> Sign {
        let says_little = |ask: &Ask| {
            flight.has_stalled && !ask.has(|it| it.has_stalled)
                || !flight.permit.is_probe && ask.has(|it| it.is_waiting)
        };
        if self.asks_of(flight).all(says_little) { Sign::Unclear } else { Sign::Failing }
    }

    /// `stake` is `None` for an attempt that has timed out.
    fn handle_answer(&mut self, subject: &Arc<Subject>, value: Value, purpose: Purpose, stake: Option<Stake>) {
        self.metrics.answered();
        let (weight, ask) = (self.service.weight_of(&value), self.asks.get(subject));
        self.heaviest = Weight(self.heaviest.0 - self.heaviest.0 / 16).max(weight);
        let paid = Bill { paid: 1, weight, ..Bill::default() };
        // A call in doubt was charged at the price.
        let settled = (Bill { in_doubt: -1, ..paid }, weight.minus(self.service.price()));
        let (bill, charge) = match (purpose, stake) {
            (Purpose::Call, Some(stake)) => (Bill { repeated: stake.is_repeat.into(), ..paid }, weight),
            // A look-up may have settled it first.
            _ if self.guard.in_doubt != InDoubt::LookUp || ask.is_some_and(Ask::is_in_doubt) => settled,
            _ => (Bill::default(), Weight(0)),
        };
        self.metrics.repeated.increment(bill.repeated);
        let news = News::Answer { value, is_awaited: ask.is_some_and(|ask| !ask.waiters.is_empty()) };
        if ask.is_some_and(|ask| matches!(ask.phase, Phase::Unannounced | Phase::Ready(_))) {
            self.unqueue(|queued| queued == &**subject);
        }
        self.notes.push_back(Note {
            subject: subject.clone(),
            news,
            ends: stake.and_then(|it| it.intent),
            bill,
            charge,
        });
        self.tell(subject.clone(), None);
    }

    /// `None` if it has been answered meanwhile, or its task is leaving. Its records then stay unfinished, for the next owner.
    fn ask_to_go_on_with(&mut self, subject: &Arc<Subject>, flight: &Flight) -> Option<&mut Ask> {
        let ask = self.asks.get(subject).filter(|ask| ask.phase == Phase::InFlight(flight.ticket.serial))?;
        if ask.is_last_attempt {
            self.remove(subject);
        }
        self.asks.get_mut(subject)
    }

    fn handle_not_found(&mut self, subject: &Arc<Subject>, flight: &Flight, now: Now) {
        let Some((doubt, settles_at)) =
            self.ask_to_go_on_with(subject, flight).and_then(|ask| ask.trouble().doubt.as_mut())
        else {
            return;
        };
        // The provider may still be at work on the call.
        if flight.sent < *settles_at {
            let until = now.instant.max(*settles_at);
            return self.pause(subject.clone(), until);
        }
        doubt.finding = Finding::NotBilled;
        let note = Note::free(subject.clone(), News::Doubt(*doubt), None);
        self.notes.push_back(Note { bill: Bill { in_doubt: -1, ..Bill::default() }, ..note });
        self.enqueue(subject.clone(), true);
    }

    fn setback_for(&self, error: &CallError, is_overloading: bool) -> Setback {
        let cause = error.cause();
        let retry_after = match *error {
            CallError::Transient(_) => Some(Duration::ZERO),
            CallError::RetryAfter(_, pause) | CallError::InDoubt(_, pause) => Some(pause),
            CallError::Throttled(pause) => Some(pause.unwrap_or_default()),
            CallError::Unavailable(_) | CallError::Unusable(_) | CallError::Permanent(_) => None,
        };
        Setback {
            failure: self.failure(cause, error),
            retry_after,
            may_be_billed: matches!(error, CallError::InDoubt(..) | CallError::Unusable(_)),
            is_excused: cause == Cause::Throttled && is_overloading,
        }
    }

    fn handle_setback(&mut self, subject: &Arc<Subject>, stake: Stake, setback: Setback, flight: &Flight, now: Now) {
        self.metrics.failed(setback.failure.cause);
        if setback.failure.cause.is_transient() && self.failures.allows(now.unix_ms) {
            tracing::warn!(cause = setback.failure.cause.name(), error = ?setback.failure.message, "a call failed");
        }
        if setback.may_be_billed && flight.ticket.purpose == Purpose::Call {
            let sent = now.unix_ms - millis(now.instant.saturating_duration_since(flight.began));
            let doubt = Doubt::after(self.asks.get(subject).and_then(Ask::doubt), sent);
            self.asks.get_mut(subject).into_iter().for_each(|ask| ask.raise(doubt, &self.guard, now));
            let (repeated, abandoned) = (stake.is_repeat.into(), flight.is_draining.into());
            self.metrics.abandoned.increment(abandoned);
            self.metrics.repeated.increment(repeated);
            self.metrics.in_doubt.increment(1);
            self.notes.push_back(Note {
                bill: Bill { in_doubt: 1, repeated, abandoned, ..Bill::default() },
                charge: self.service.price(),
                ..Note::free(subject.clone(), News::Doubt(doubt), stake.intent)
            });
        } else if stake.intent.is_some() {
            self.notes.push_back(Note::free(subject.clone(), News::Nothing, stake.intent));
        }
        if !setback.failure.cause.is_transient() {
            return self.tell(subject.clone(), Some(setback.failure));
        }
        let parks = self.guard.in_doubt == InDoubt::Park;
        let Some(ask) = self.ask_to_go_on_with(subject, flight) else { return };
        // Only one freeze is excused, or steps that keep blocking would pay for ever.
        let was_frozen = flight.has_stalled
            && setback.retry_after == Some(Duration::ZERO)
            && !std::mem::replace(&mut ask.trouble().has_stalled, true);
        if was_frozen || parks && ask.is_in_doubt() {
            return self.enqueue(subject.clone(), true);
        }
        match self.pause_before_retry(subject, &setback, flight, now) {
            Some(pause) => self.pause(subject.clone(), now.instant + pause),
            None => {
                self.tell(subject.clone(), Some(Failure { uses_a_redrive: !flight.permit.is_probe, ..setback.failure }))
            }
        }
    }

    fn pause_before_retry(
        &mut self,
        subject: &Subject,
        setback: &Setback,
        flight: &Flight,
        now: Now,
    ) -> Option<Duration> {
        const MOST_EXCUSES: u32 = 30;
        const LONGEST_WAIT: Duration = Duration::from_secs(60 * 60);
        let (waits, Guard { retry, breaker, deadline, .. }) = (self.waits_for_the_provider(flight.lane), self.guard);
        let ask = self.asks.get_mut(subject)?;
        let time_left = ask.time_left.saturating_sub(now.instant.saturating_duration_since(flight.began));
        let trouble = ask.trouble();
        let is_excused = setback.is_excused && trouble.excuses < MOST_EXCUSES;
        let count = if is_excused { &mut trouble.excuses } else { &mut trouble.failures };
        *count = count.saturating_add(1);
        let others_succeed =
            trouble.failed_at.replace(now.instant).is_some_and(|it| Some(it) <= self.last_success_began);
        trouble.strikes += u32::from(others_succeed && !is_excused);

        let pause = self.retrier.backoff(trouble.failures);
        let wanted = setback.retry_after.map(|at_least| pause.max(at_least)).filter(|&pause| pause < time_left);
        let may_retry = !flight.permit.is_probe && trouble.failures <= retry.retries;
        // The budget spares a failing provider. One that throttles is spared by the guard's slowing down.
        let is_free = setback.failure.cause == Cause::Throttled;
        if let Some(pause) = wanted.filter(|_| may_retry && (is_free || self.retrier.spend(now.instant))) {
            ask.time_left = if is_excused { ask.time_left } else { time_left - pause };
            return Some(pause);
        }
        trouble.is_waiting = waits && trouble.strikes < retry.retries.max(1);
        let pause = pause.min(breaker.rest).max(setback.retry_after.unwrap_or_default().min(LONGEST_WAIT));
        let pause = trouble.is_waiting.then_some(pause);
        ask.time_left = deadline;
        pause
    }
}
