//! Attempts in flight. Each takes one slot, and carries one question or a batch of them.

use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::{Action, Dispatcher, Line, Phase, Queue, Timer};
use crate::guard::breaker::{Permit, Sign};
use crate::guard::call::{Attempt, CallContext, Items, Purpose, Ticket};
use crate::guard::doubt::Doubt;
use crate::guard::health::Lane;
use crate::guard::policy::InDoubt;
use crate::ids::TaskId;
use crate::time::Now;

pub(super) struct Flight {
    pub(super) ticket: Ticket,
    /// In the order of the ticket's subjects.
    pub(super) stakes: SmallVec<[Stake; 1]>,
    pub(super) lane: Lane,
    timer: Timer,
    /// Later than `sent` by a freeze, which is not the provider's time.
    pub(super) began: Instant,
    pub(super) sent: Instant,
    pub(super) permit: Permit,
    pub(super) has_stalled: bool,
    /// Its timer is the deadline of a stop or a handover.
    pub(super) is_draining: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Stake {
    pub(super) intent: Option<u64>,
    /// An earlier call for it may have been billed.
    pub(super) is_repeat: bool,
}

impl Dispatcher {
    /// How many items could start now, if `more_slots` were free besides.
    pub(super) fn openings(&self, lane: Lane, more_slots: usize, now: Instant) -> usize {
        if self.terms.is_paused || !self.health.would_admit(lane, now) {
            return 0;
        }
        let mut slots = self.load.slots().saturating_sub(self.flights.len());
        if lane == Lane::Letters {
            slots = slots.min(self.health.ramp().saturating_sub(self.lines[lane as usize].flights));
        }
        let flights = (slots + more_slots).min(self.load.openings(now));
        let items = if self.health.is_closed(lane) { flights * self.service.batching.size } else { flights.min(1) };
        let affordable =
            |budget: u64| budget.div_ceil(self.heaviest.0.max(1)).saturating_sub(self.items_in_flight as u64);
        self.terms.budget.map_or(items, |budget| affordable(budget.0).min(items as u64) as usize)
    }

    /// `None` if a batch would not wait for more.
    pub(super) fn lingers_until(&self, queue: &Queue) -> Option<Instant> {
        let batching = self.service.batching;
        let first = queue.front().filter(|_| queue.len() < batching.size)?;
        Some(self.asks.get(first)?.asked_at + batching.linger)
    }

    /// False if nothing could start.
    pub(super) fn launch(&mut self, lane: Lane, now: Instant) -> bool {
        let Line { ready, announcing, .. } = &self.lines[lane as usize];
        // What is announced has lingered, and waits only for the rest of its batch.
        let may_linger = *announcing > 0 || !self.guard.announces();
        if ready.is_empty() || may_linger && self.lingers_until(ready).is_some_and(|until| now < until) {
            return false;
        }
        let most = self.openings(lane, 0, now).min(self.service.batching.size);
        let (serial, mut purpose, mut timeout) = (self.serial + 1, Purpose::Call, Duration::ZERO);
        let (line, mut subjects, mut stakes) = (&mut self.lines[lane as usize], SmallVec::new(), SmallVec::new());
        while stakes.len() < most
            && let Some(ask) = line.ready.front().and_then(|subject| self.asks.get_mut(subject))
        {
            let goes_alone = ask.purpose(&self.guard) == Purpose::LookUp || ask.has(|it| it.goes_alone);
            if goes_alone && !stakes.is_empty() {
                break;
            }
            (purpose, timeout) = (ask.purpose(&self.guard), timeout.max(ask.time_left));
            let intent = if let Phase::Ready(intent) = ask.phase { intent } else { None };
            let is_repeat = ask.doubt().is_some_and(Doubt::may_be_billed);
            stakes.push(Stake { intent, is_repeat });
            subjects.extend(line.ready.pop_front());
            ask.phase = Phase::InFlight(serial);
            match (purpose, ask.attempts) {
                (Purpose::LookUp, _) => self.metrics.look_ups.increment(1),
                (Purpose::Call, 0) => self.retrier.note_first_attempt(now),
                (Purpose::Call, _) => self.metrics.retries.increment(1),
            }
            ask.attempts = ask.attempts.saturating_add(u32::from(purpose == Purpose::Call));
            if goes_alone {
                break;
            }
        }
        if stakes.is_empty() {
            return false;
        }
        self.serial = serial;
        let (ticket, permit) = (Ticket { external: self.external, serial, purpose, subjects }, self.health.admit(lane));
        // An attempt that the deadline cut short would be in doubt.
        let timeout =
            if self.guard.in_doubt == InDoubt::Retry { timeout.min(self.guard.timeout) } else { self.guard.timeout };
        let timer = (now + timeout, serial);
        self.start(Flight {
            ticket,
            stakes,
            lane,
            timer,
            began: now,
            sent: now,
            permit,
            has_stalled: false,
            is_draining: false,
        });
        true
    }

    fn start(&mut self, flight: Flight) {
        let Flight { ticket, timer, began, .. } = &flight;
        let items = ticket.subjects.iter().filter_map(|subject| {
            let ask = self.asks.get(subject)?;
            let (attempt, trace) = (ask.attempts.max(1), ask.trace.clone());
            let context = CallContext { subject: subject.clone(), attempt, deadline: timer.0, trace };
            Some((&*ask.request, context))
        });
        let look_up = self.service.look_up.as_ref().filter(|_| ticket.purpose == Purpose::LookUp);
        let future = look_up.unwrap_or(&self.service.call)(items.collect::<Items<'_>>());
        self.actions.push_back(Action::Start(Attempt { ticket: ticket.clone(), future }));
        self.timers.insert(*timer, None);
        self.lines[flight.lane as usize].flights += 1;
        self.items_in_flight += flight.stakes.len();
        self.load.note_start(self.flights.len() + 1, *began);
        if self.guard.announces() {
            self.recent_starts.add(false, *began);
            self.foresight_ends = Some(*began + super::intents::FORESIGHT);
        }
        self.flights.insert(ticket.serial, flight);
    }

    /// Frees its slot. `None` if it has timed out.
    pub(super) fn land(&mut self, serial: u64, now: Instant) -> Option<Flight> {
        let flight = self.flights.swap_remove(&serial)?;
        self.timers.remove(&flight.timer);
        self.lines[flight.lane as usize].flights -= 1;
        self.items_in_flight -= flight.stakes.len();
        self.metrics.duration.record(now.saturating_duration_since(flight.began));
        Some(flight)
    }

    pub(super) fn show_the_breaker(&mut self, flight: &Flight, sign: Sign, now: Now) {
        let (external, was_closed) = (&self.service.name, self.health.is_closed(Lane::Fresh));
        self.health.record(flight.lane, flight.permit, sign, now.instant);
        if !self.health.is_closed(Lane::Fresh) {
            self.outages.note(now.unix_ms);
        }
        match (was_closed, self.health.is_closed(Lane::Fresh)) {
            (true, false) => {
                tracing::warn!(external, "the breaker opened: calls keep failing");
                // So that the next line says how.
                self.failures = Default::default();
            }
            (false, true) => tracing::info!(external, "the breaker closed: the provider is back"),
            _ => {}
        }
    }

    /// Gives attempts in flight back the time for which this process stood still. Their answers may
    /// be waiting unread, and timing them all out would buy them again and open the breaker.
    /// Only once each, or steps that keep blocking would let a call hang for ever.
    pub(crate) fn handle_stall(&mut self, length: Duration) {
        for flight in self.flights.values_mut().filter(|flight| !flight.has_stalled) {
            self.timers.remove(&flight.timer);
            (flight.timer.0, flight.began, flight.has_stalled) = (flight.timer.0 + length, flight.began + length, true);
            self.timers.insert(flight.timer, None);
        }
    }

    /// The group or the program waits for these tasks, so their attempts get no longer than the guard's `drain`.
    pub(crate) fn drain(&mut self, tasks: &[TaskId]) {
        self.draining.extend(tasks);
    }

    pub(super) fn set_drain_deadlines(&mut self, now: Instant) {
        let (tasks, deadline) = (std::mem::take(&mut self.draining), now + self.guard.drain);
        if tasks.is_empty() {
            return;
        }
        for flight in self.flights.values_mut().filter(|flight| deadline < flight.timer.0) {
            if flight.ticket.subjects.iter().any(|subject| tasks.contains(&subject.task)) {
                self.timers.remove(&flight.timer);
                (flight.timer.0, flight.is_draining) = (deadline, true);
                self.timers.insert(flight.timer, None);
            }
        }
    }
}
