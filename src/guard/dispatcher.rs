//! Takes the questions for one external service from asked to answered or failed.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use smallvec::SmallVec;

use super::breaker::{BreakerState, Permit, Sign};
use super::call::{Attempt, CallContext, CallError, Question, Request, Subject, Ticket};
use super::health::{Health, Lane};
use super::policy::Guard;
use super::retry::Retrier;
use crate::ids::{ExternalId, TaskId};
use crate::task::{Cause, Failure, Slot};
use crate::telemetry::CallMetrics;

pub(crate) enum Action {
    Start(Attempt),
    Cancel(Ticket),
}

/// The end of a question, for the records that wait for it.
pub(crate) struct Verdict {
    pub(crate) task: TaskId,
    pub(crate) waiters: SmallVec<[Slot; 2]>,
    pub(crate) attempts: u32,
    /// `None` when the answer is in the store.
    pub(crate) failure: Option<Failure>,
}

struct Ask {
    request: Request,
    waiters: SmallVec<[Slot; 2]>,
    lane: Lane,
    phase: Phase,
    attempts: u32,
    /// One of them failed while this process stood still, and does not count.
    was_excused: bool,
    /// What is left of the deadline for all attempts.
    time_left: Duration,
    /// Its task is going away, so no retry follows the attempt in flight.
    is_last_attempt: bool,
}

/// A timer's time, and a serial that also names the attempt.
type Timer = (Instant, u64);

#[derive(Clone, Copy)]
enum Phase {
    Queued,
    InFlight { timer: Timer, began: Instant, permit: Permit, has_stalled: bool },
    Pausing { timer: Timer },
}

pub(crate) struct Dispatcher {
    external: ExternalId,
    name: String,
    guard: Guard,
    health: Health,
    retrier: Retrier,
    asks: IndexMap<Arc<Subject>, Ask, foldhash::fast::RandomState>,
    /// These two are indexed by lane.
    queues: [VecDeque<Arc<Subject>>; 2],
    in_flight: [usize; 2],
    timers: BTreeMap<Timer, Arc<Subject>>,
    serial: u64,
    throttled_until: Instant,
    actions: VecDeque<Action>,
    verdicts: VecDeque<Verdict>,
    metrics: CallMetrics,
}

impl Dispatcher {
    pub(crate) fn new(external: ExternalId, name: &str, guard: Guard, seed: u64, now: Instant) -> Self {
        Self {
            external,
            name: name.to_owned(),
            guard,
            health: Health::new(&guard, now),
            retrier: Retrier::new(guard.retry, seed, now),
            asks: IndexMap::default(),
            queues: Default::default(),
            in_flight: [0; 2],
            timers: BTreeMap::new(),
            serial: 0,
            throttled_until: now,
            actions: VecDeque::new(),
            verdicts: VecDeque::new(),
            metrics: CallMetrics::new(name),
        }
    }

    pub(crate) fn ask(&mut self, question: Question, waiter: Slot, lane: Lane) {
        let Question { subject, request, .. } = question;
        let ask = self.asks.entry(subject.clone()).or_insert_with(|| {
            self.queues[lane as usize].push_back(subject);
            let (waiters, time_left) = (SmallVec::new(), self.guard.deadline);
            Ask {
                request,
                waiters,
                lane,
                phase: Phase::Queued,
                attempts: 0,
                was_excused: false,
                time_left,
                is_last_attempt: false,
            }
        });
        ask.waiters.push(waiter);
        ask.is_last_attempt = false;
    }

    /// An answer settles its question even after its attempt timed out: it has been paid for.
    /// True if any record was waiting for it.
    pub(crate) fn handle_answer(&mut self, ticket: &Ticket, now: Instant) -> bool {
        self.metrics.answered.increment(1);
        let Some(ask) = self.asks.swap_remove(&ticket.subject) else { return false };
        let was_awaited = !ask.waiters.is_empty();
        match ask.phase {
            Phase::Queued => self.queues[ask.lane as usize].retain(|queued| *queued != ticket.subject),
            Phase::Pausing { timer } => drop(self.timers.remove(&timer)),
            Phase::InFlight { timer, .. } if timer.1 == ticket.serial => {
                self.land(ask.lane, ask.phase, Sign::Healthy, now)
            }
            Phase::InFlight { timer, .. } => {
                self.actions.push_back(Action::Cancel(Ticket { serial: timer.1, ..ticket.clone() }));
                self.land(ask.lane, ask.phase, Sign::Unclear, now);
            }
        }
        self.tell(&ticket.subject, ask, None);
        was_awaited
    }

    pub(crate) fn handle_error(&mut self, ticket: &Ticket, error: CallError, now: Instant) {
        let phase = self.asks.get(&ticket.subject).map(|ask| ask.phase);
        if !matches!(phase, Some(Phase::InFlight { timer, .. }) if timer.1 == ticket.serial) {
            return;
        }
        let (cause, sign, retry_after) = match error {
            CallError::Transient(_) => (Cause::CallFailed, Sign::Failing, Some(Duration::ZERO)),
            CallError::RetryAfter(_, pause) => (Cause::CallFailed, Sign::Failing, Some(pause)),
            CallError::Unavailable(_) => (Cause::Unavailable, Sign::Failing, None),
            CallError::Permanent(_) => (Cause::Refused, Sign::Unclear, None),
            CallError::Throttled(pause) => {
                // One absurd `Retry-After` must not stop every other record for as long.
                let hold = pause.unwrap_or(self.guard.retry.backoff).min(self.guard.deadline);
                self.throttled_until = self.throttled_until.max(now + hold);
                (Cause::Throttled, Sign::Unclear, Some(pause.unwrap_or_default()))
            }
        };
        self.fail(&ticket.subject, Failure::new(cause, format_args!("{}: {error}", self.name)), sign, retry_after, now);
    }

    pub(crate) fn fire_timers(&mut self, now: Instant) {
        while let Some(due) = self.timers.first_entry().filter(|timer| timer.key().0 <= now) {
            let ((_, serial), subject) = due.remove_entry();
            self.fire(subject, serial, now);
        }
    }

    /// Starts what may start, and fails what the breaker turns away. Without `may_call` questions wait.
    pub(crate) fn serve_queues(&mut self, may_call: bool, now: Instant) {
        for lane in [Lane::Fresh, Lane::Letters] {
            while !self.queues[lane as usize].is_empty() {
                let is_admitted = self.health.would_admit(lane, now);
                if is_admitted && !(may_call && self.has_slot(lane, now)) {
                    break;
                }
                let Some(subject) = self.queues[lane as usize].pop_front() else { break };
                if is_admitted {
                    self.start(subject, now);
                } else if let Some(ask) = self.asks.swap_remove(&subject) {
                    let failure = Failure::new(Cause::BreakerOpen, format_args!("{}: the breaker is open", self.name));
                    self.tell(&subject, ask, Some(Failure { uses_a_redrive: false, ..failure }));
                }
            }
        }
    }

    fn has_slot(&self, lane: Lane, now: Instant) -> bool {
        let within_ramp = lane == Lane::Fresh || self.in_flight[lane as usize] < self.health.ramp();
        within_ramp && self.calls_in_flight() < self.guard.max_in_flight && self.throttled_until <= now
    }

    fn start(&mut self, subject: Arc<Subject>, now: Instant) {
        let Some(ask) = self.asks.get_mut(&subject) else { return };
        if ask.attempts == 0 {
            self.retrier.note_first_attempt(now);
        } else {
            self.metrics.retries.increment(1);
        }
        self.serial += 1;
        let timer = (now + self.guard.timeout.min(ask.time_left), self.serial);
        ask.attempts = ask.attempts.saturating_add(1);
        ask.phase = Phase::InFlight { timer, began: now, permit: self.health.admit(ask.lane), has_stalled: false };
        self.in_flight[ask.lane as usize] += 1;
        self.timers.insert(timer, subject.clone());
        let future = (ask.request)(CallContext { subject: subject.clone(), attempt: ask.attempts, deadline: timer.0 });
        let ticket = Ticket { external: self.external, subject, serial: self.serial };
        self.actions.push_back(Action::Start(Attempt { ticket, future }));
    }

    fn fire(&mut self, subject: Arc<Subject>, serial: u64, now: Instant) {
        let Some(ask) = self.asks.get_mut(&subject) else { return };
        if let Phase::Pausing { .. } = ask.phase {
            ask.phase = Phase::Queued;
            // It has had its wait for a slot, and its key is held up.
            return self.queues[ask.lane as usize].push_front(subject);
        }
        self.actions.push_back(Action::Cancel(Ticket { external: self.external, subject: subject.clone(), serial }));
        let failure = Failure::new(Cause::Timeout, format_args!("{}: no answer in time", self.name));
        self.fail(&subject, failure, Sign::Failing, Some(Duration::ZERO), now);
    }

    /// Ends the attempt in flight. `retry_after` is `None` where a retry would be no use.
    fn fail(
        &mut self,
        subject: &Arc<Subject>,
        failure: Failure,
        sign: Sign,
        retry_after: Option<Duration>,
        now: Instant,
    ) {
        let Some(mut ask) = self.asks.swap_remove(subject) else { return };
        let Phase::InFlight { began, permit, has_stalled, .. } = ask.phase else { return };
        // The freeze may have broken its connection. Only once, or steps that keep blocking would pay for ever.
        let is_excused =
            has_stalled && sign == Sign::Failing && retry_after == Some(Duration::ZERO) && !ask.was_excused;
        self.metrics.failed(failure.cause);
        self.land(ask.lane, ask.phase, if is_excused { Sign::Unclear } else { sign }, now);
        if ask.is_last_attempt && retry_after.is_some() {
            // Its records stay unfinished, for the task's next owner.
            return;
        }
        if is_excused {
            (ask.was_excused, ask.phase) = (true, Phase::Queued);
            self.queues[ask.lane as usize].push_front(subject.clone());
            return drop(self.asks.insert(subject.clone(), ask));
        }
        let counted = ask.attempts - u32::from(ask.was_excused);
        ask.time_left = ask.time_left.saturating_sub(now.saturating_duration_since(began));
        let retry_after = retry_after.filter(|_| !permit.is_probe);
        match retry_after.and_then(|at_least| self.retrier.pause(counted, at_least, ask.time_left, now)) {
            Some(pause) => {
                self.serial += 1;
                let timer = (now + pause, self.serial);
                ask.time_left -= pause;
                ask.phase = Phase::Pausing { timer };
                self.timers.insert(timer, subject.clone());
                self.asks.insert(subject.clone(), ask);
            }
            None => self.tell(subject, ask, Some(Failure { uses_a_redrive: !permit.is_probe, ..failure })),
        }
    }

    /// Frees the slot of an attempt in flight, and shows the breaker how it went.
    fn land(&mut self, lane: Lane, phase: Phase, sign: Sign, now: Instant) {
        let Phase::InFlight { timer, began, permit, .. } = phase else { return };
        self.timers.remove(&timer);
        self.in_flight[lane as usize] -= 1;
        self.metrics.duration.record(now.saturating_duration_since(began));
        let was_closed = self.health.is_closed();
        self.health.record(lane, permit, sign, now);
        match (was_closed, self.health.is_closed()) {
            (true, false) => tracing::warn!(external = self.name, "the breaker opened: calls keep failing"),
            (false, true) => tracing::info!(external = self.name, "the breaker closed: the provider is back"),
            _ => {}
        }
    }

    fn tell(&mut self, subject: &Subject, ask: Ask, failure: Option<Failure>) {
        let Ask { waiters, attempts, .. } = ask;
        self.verdicts.push_back(Verdict { task: subject.task, waiters, attempts, failure });
    }

    /// Gives attempts in flight back the time for which this process stood still. Their answers may
    /// be waiting unread, and timing them all out would buy them again and open the breaker.
    /// Only once each, or steps that keep blocking would let a call hang for ever.
    pub(crate) fn handle_stall(&mut self, length: Duration) {
        for ask in self.asks.values_mut() {
            if let Phase::InFlight { timer, began, has_stalled, .. } = &mut ask.phase
                && !std::mem::replace(has_stalled, true)
                && let Some(subject) = self.timers.remove(timer)
            {
                (timer.0, *began) = (timer.0 + length, *began + length);
                self.timers.insert(*timer, subject);
            }
        }
    }

    /// Starts nothing more for a task. Its attempts in flight go on, as they may have been billed.
    pub(crate) fn wind_down(&mut self, task: TaskId) {
        self.queues.iter_mut().for_each(|queue| queue.retain(|subject| subject.task != task));
        self.asks.retain(|subject, ask| {
            if subject.task != task {
                return true;
            }
            ask.is_last_attempt = true;
            if let Phase::Pausing { timer } = ask.phase {
                self.timers.remove(&timer);
            }
            matches!(ask.phase, Phase::InFlight { .. })
        });
    }

    /// The same for a task whose records are gone from memory.
    pub(crate) fn forget(&mut self, task: TaskId) {
        self.wind_down(task);
        let of_task = self.asks.iter_mut().filter(|(subject, _)| subject.task == task);
        of_task.for_each(|(_, ask)| ask.waiters.clear());
        self.verdicts.retain(|verdict| verdict.task != task);
    }

    pub(crate) fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    pub(crate) fn poll_verdict(&mut self) -> Option<Verdict> {
        self.verdicts.pop_front()
    }

    pub(crate) fn poll_timeout(&self, now: Instant) -> Option<Instant> {
        let gates = [self.health.letters_rest_until(), Some(self.throttled_until)];
        let timer = self.timers.first_key_value().map(|(timer, _)| timer.0);
        gates.into_iter().flatten().filter(|&opens| opens > now).chain(timer).min()
    }

    /// How many fresh questions to take now.
    ///
    /// The queue is refilled in bursts. Each then comes from one partition, so its answers share
    /// journal records, and few records sit in memory without a call.
    pub(crate) fn appetite(&self) -> usize {
        let burst = self.guard.max_in_flight.max(32);
        if self.queues[Lane::Fresh as usize].len() < burst { burst } else { 0 }
    }

    /// Whether a letter's call would start at once, without making a fresh record wait.
    pub(crate) fn has_room_for_a_letter(&self, now: Instant) -> bool {
        !self.has_queued_calls() && self.has_slot(Lane::Letters, now) && self.health.would_admit(Lane::Letters, now)
    }

    /// False while the provider is taken to be down, when a letter can only be a probe.
    pub(crate) fn letters_flow(&self) -> bool {
        self.health.letters_flow()
    }

    pub(crate) fn is_busy_for(&self, task: TaskId) -> bool {
        self.asks.keys().any(|subject| subject.task == task)
    }

    pub(crate) fn has_queued_calls(&self) -> bool {
        !self.queues.iter().all(VecDeque::is_empty)
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.asks.is_empty()
    }

    pub(crate) fn calls_in_flight(&self) -> usize {
        self.in_flight.iter().sum()
    }

    pub(crate) fn breaker_state(&self, now: Instant) -> BreakerState {
        self.health.state(now)
    }
}

#[cfg(test)]
mod tests;
