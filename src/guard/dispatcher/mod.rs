//! Takes the questions for one external service from asked to answered or failed.

mod ask;
mod endings;
mod flights;
mod holdups;
mod intents;
mod messages;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use smallvec::SmallVec;

use super::account::Weight;
use super::breaker::BreakerState;
use super::call::{Purpose, Question, Subject};
use super::health::{Health, Lane};
use super::load::Load;
use super::policy::{Guard, InDoubt, WhenOpen};
use super::retry::Retrier;
use super::service::Service;
use super::window::Window;
use crate::guard::{CallMetrics, Holdup, Outages};
use crate::hush::Hush;
use crate::ids::{ExternalId, Slot, TaskId};
use crate::record::{Cause, Failure};
use crate::time::Now;
use ask::{Ask, Line, Phase, Queue, Timer};
use flights::Flight;
pub(crate) use messages::{Action, News, Note, Terms, Verdict};

pub(crate) struct Dispatcher {
    external: ExternalId,
    service: Arc<Service>,
    /// This thread's share.
    guard: Guard,
    terms: Terms,
    health: Health,
    retrier: Retrier,
    load: Load,
    asks: IndexMap<Arc<Subject>, Ask, foldhash::fast::RandomState>,
    /// Indexed by lane.
    lines: [Line; 2],
    flights: IndexMap<u64, Flight, foldhash::fast::RandomState>,
    items_in_flight: usize,
    /// `None` is a flight's timeout.
    timers: BTreeMap<Timer, Option<Arc<Subject>>>,
    serial: u64,
    recent_starts: Window,
    /// When the intents that went ahead are withdrawn, if no call has started since.
    foresight_ends: Option<Instant>,
    /// Of the latest call that was answered.
    last_success_began: Option<Instant>,
    last_refused: Option<Arc<Subject>>,
    /// Of the recent answers. A call in flight is taken to weigh as much.
    heaviest: Weight,
    draining: Vec<TaskId>,
    actions: VecDeque<Action>,
    notes: VecDeque<Note>,
    verdicts: VecDeque<Verdict>,
    metrics: CallMetrics,
    /// What keeps fresh calls from starting, and since when that has not been counted.
    holdup: Option<(Holdup, Instant)>,
    outages: Outages,
    /// For the log.
    failures: Hush,
}

impl Dispatcher {
    pub(crate) fn new(external: ExternalId, service: Arc<Service>, threads: usize, seed: u64, now: Instant) -> Self {
        let guard = service.guard.share(threads);
        Self {
            external,
            guard,
            terms: Terms::default(),
            health: Health::new(&guard, now),
            retrier: Retrier::new(guard.retry, seed, now),
            load: Load::new(guard, now),
            asks: IndexMap::default(),
            lines: Default::default(),
            flights: IndexMap::default(),
            items_in_flight: 0,
            timers: BTreeMap::new(),
            serial: 0,
            recent_starts: Window::new(intents::FORESIGHT, now),
            foresight_ends: None,
            last_success_began: None,
            last_refused: None,
            heaviest: service.price(),
            draining: Vec::new(),
            actions: VecDeque::new(),
            notes: VecDeque::new(),
            verdicts: VecDeque::new(),
            metrics: CallMetrics::new(&service.name),
            holdup: None,
            outages: Outages::default(),
            failures: Hush::default(),
            service,
        }
    }

    pub(crate) fn ask(&mut self, question: Question, waiter: Slot, lane: Lane, now: Now) {
        let Question { subject, request, doubt, trace, .. } = question;
        let mut is_new = false;
        let ask = self.asks.entry(subject.clone()).or_insert_with(|| {
            is_new = true;
            Ask {
                request,
                trace,
                waiters: SmallVec::new(),
                lane,
                phase: Phase::Unannounced,
                asked_at: now.instant,
                attempts: 0,
                time_left: self.guard.deadline,
                is_last_attempt: false,
                trouble: None,
            }
        });
        ask.waiters.push(waiter);
        ask.is_last_attempt = false;
        // An attempt that outlived its task may not know of another owner's call.
        if let Some(doubt) = doubt.filter(|_| doubt > ask.doubt()) {
            ask.raise(doubt, &self.guard, now);
        }
        if is_new {
            self.enqueue(subject, false);
        }
    }

    /// For a question that is in no queue, timer or flight.
    fn enqueue(&mut self, subject: Arc<Subject>, goes_first: bool) {
        let Some(ask) = self.asks.get_mut(&subject) else { return };
        if self.guard.in_doubt == InDoubt::Park && ask.is_in_doubt() {
            let message =
                "a call was sent and its answer was lost. It may have been billed, and only a redrive repeats it";
            return self.tell(subject, Some(self.failure(Cause::InDoubt, message)));
        }
        let (line, is_look_up) = (&mut self.lines[ask.lane as usize], ask.purpose(&self.guard) == Purpose::LookUp);
        let queue;
        (ask.phase, queue) = match self.guard.announces() && !is_look_up {
            true => (Phase::Unannounced, &mut line.unannounced),
            false => (Phase::Ready(None), &mut line.ready),
        };
        if goes_first { queue.push_front(subject) } else { queue.push_back(subject) }
    }

    fn pause(&mut self, subject: Arc<Subject>, until: Instant) {
        let Some(ask) = self.asks.get_mut(&subject) else { return };
        self.serial += 1;
        ask.phase = Phase::Pausing((until, self.serial));
        self.timers.insert((until, self.serial), Some(subject));
    }

    /// Forgets a question that is in no queue.
    fn remove(&mut self, subject: &Arc<Subject>) -> Option<Ask> {
        let ask = self.asks.swap_remove(subject)?;
        match ask.phase {
            Phase::Pausing(timer) => drop(self.timers.remove(&timer)),
            Phase::Announcing(intent) | Phase::Ready(Some(intent)) => {
                self.lines[ask.lane as usize].announcing -= usize::from(ask.phase == Phase::Announcing(intent));
                self.notes.push_back(Note::free(subject.clone(), News::Nothing, Some(intent)));
            }
            Phase::Unannounced | Phase::Ready(None) | Phase::InFlight(_) => {}
        }
        Some(ask)
    }

    fn unqueue(&mut self, is_meant: impl Fn(&Subject) -> bool) {
        let queues = self.lines.iter_mut().flat_map(|line| [&mut line.unannounced, &mut line.ready]);
        queues.for_each(|queue| queue.retain(|subject| !is_meant(subject)));
    }

    fn failure(&self, cause: Cause, message: impl std::fmt::Display) -> Failure {
        Failure::new(cause, format_args!("{}: {message}", self.service.name))
    }

    fn tell(&mut self, subject: Arc<Subject>, failure: Option<Failure>) {
        if let Some(Ask { waiters, attempts, .. }) = self.remove(&subject) {
            self.verdicts.push_back(Verdict { subject, waiters, attempts, failure });
        }
    }

    pub(crate) fn fire_timers(&mut self, now: Now) {
        self.set_drain_deadlines(now.instant);
        while let Some(due) = self.timers.first_entry().filter(|timer| timer.key().0 <= now.instant) {
            match due.remove_entry() {
                ((_, serial), None) => self.time_out(serial, now),
                // A retry has had its wait for a slot. One that keeps failing must not be every probe.
                (_, Some(subject)) => {
                    let is_waiting = self.asks.get(&subject).is_some_and(|ask| ask.has(|it| it.is_waiting));
                    self.enqueue(subject, !is_waiting);
                }
            }
        }
    }

    /// Starts what may start, and fails what the breaker turns away.
    pub(crate) fn serve(&mut self, terms: Terms, now: Instant) {
        self.note_cap(terms);
        self.terms = terms;
        self.load.update(terms.share, now);
        for lane in Lane::BOTH {
            while terms.is_sure && terms.journal_has_room && self.launch(lane, now) {}
            self.turn_away(lane, now);
        }
        if self.guard.announces() {
            self.announce(now);
        }
        self.note_holdup(now);
    }

    fn note_cap(&self, next: Terms) {
        let external = &self.service.name;
        match [self.terms, next].map(Terms::is_capped) {
            [false, true] => tracing::warn!(external, "the spending cap is reached: records wait for the next period"),
            [true, false] if next.share > 0.0 => tracing::info!(external, "there is room under the spending cap again"),
            _ => {}
        }
    }

    fn waits_for_the_provider(&self, lane: Lane) -> bool {
        self.guard.when_open == WhenOpen::Pause && lane == Lane::Fresh
    }

    /// Even an open breaker turns nothing away during a pause.
    fn turn_away(&mut self, lane: Lane, now: Instant) {
        if self.health.would_admit(lane, now) || self.waits_for_the_provider(lane) || self.is_stopped() {
            return;
        }
        let line = &mut self.lines[lane as usize];
        for subject in line.ready.drain(..).chain(line.unannounced.drain(..)).collect::<Vec<_>>() {
            let failure = self.failure(Cause::BreakerOpen, "the breaker is open");
            self.tell(subject, Some(Failure { uses_a_redrive: false, ..failure }));
        }
    }

    /// Starts nothing more for a task. Its attempts in flight go on, as they may have been billed.
    pub(crate) fn wind_down(&mut self, task: TaskId) {
        self.unqueue(|subject| subject.task == task);
        let of_task = self.asks.iter_mut().filter(|(subject, _)| subject.task == task);
        let unsent = of_task.filter_map(|(subject, ask)| {
            ask.is_last_attempt = true;
            (!matches!(ask.phase, Phase::InFlight(_))).then(|| subject.clone())
        });
        unsent.collect::<Vec<_>>().iter().for_each(|subject| drop(self.remove(subject)));
    }

    /// The same for a task whose records are gone from memory.
    pub(crate) fn forget(&mut self, task: TaskId) {
        self.wind_down(task);
        let of_task = self.asks.iter_mut().filter(|(subject, _)| subject.task == task);
        of_task.for_each(|(_, ask)| ask.waiters.clear());
        self.verdicts.retain(|verdict| verdict.subject.task != task);
    }

    pub(crate) fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    pub(crate) fn has_notes(&self) -> bool {
        !self.notes.is_empty()
    }

    pub(crate) fn poll_note(&mut self) -> Option<Note> {
        self.notes.pop_front()
    }

    pub(crate) fn poll_verdict(&mut self) -> Option<Verdict> {
        self.verdicts.pop_front()
    }

    pub(crate) fn poll_timeout(&self, now: Instant) -> Option<Instant> {
        // So that a high rate does not wake the thread for every call.
        const SHORTEST_SLEEP: Duration = Duration::from_millis(2);
        let opening = Some(self.load.next_opening()).filter(|&it| it > now).map(|it| it.max(now + SHORTEST_SLEEP));
        let queues = self.lines.iter().flat_map(|line| [&line.unannounced, &line.ready]);
        let gates = queues
            .map(|queue| self.lingers_until(queue))
            .chain(self.health.rests_until())
            .chain([opening, self.foresight_ends]);
        let timer = self.timers.first_key_value().map(|(timer, _)| timer.0);
        gates.flatten().filter(|&opens| opens > now).chain(timer).min()
    }

    /// The most items in flight.
    pub(crate) fn capacity(&self) -> usize {
        self.guard.max_in_flight * self.service.batching.size
    }

    /// How many fresh questions to take now.
    ///
    /// The queue holds one for each slot, so few records sit in memory without a call. It is refilled a few at a
    /// time, since answers wait meanwhile and their slots stay empty.
    pub(crate) fn appetite(&self) -> usize {
        const FEW: usize = 32;
        let (wanted, line) = (self.capacity().max(FEW), &self.lines[Lane::Fresh as usize]);
        let queued = if self.guard.announces() { line.unannounced.len() } else { line.ready.len() };
        if queued < wanted { wanted + FEW - queued } else { 0 }
    }

    /// How many letters' calls would start at once, without making a fresh record wait.
    pub(crate) fn room_for_letters(&self, now: Instant) -> usize {
        let [fresh, letters] = self.lines.each_ref().map(Line::queued);
        if fresh > 0 { 0 } else { self.openings(Lane::Letters, 0, now).saturating_sub(letters) }
    }

    /// False while the provider is taken to be down, when a letter can only be a probe.
    pub(crate) fn letters_flow(&self) -> bool {
        self.health.is_closed(Lane::Letters)
    }

    pub(crate) fn is_busy_for(&self, task: TaskId) -> bool {
        let flying = self.flights.values().flat_map(|flight| &flight.ticket.subjects);
        let mut all = self.asks.keys().chain(flying).chain(self.notes.iter().map(|note| &note.subject));
        all.any(|subject| subject.task == task)
    }

    /// By an operator or a cap.
    fn is_stopped(&self) -> bool {
        self.terms.is_paused || self.terms.is_capped()
    }

    pub(crate) fn is_capped(&self) -> bool {
        self.terms.is_capped()
    }

    pub(crate) fn wants_to_call(&self, now: Instant) -> bool {
        let is_wanted = |&lane: &Lane| self.lines[lane as usize].queued() > 0 && self.health.would_admit(lane, now);
        !self.is_stopped() && Lane::BOTH.iter().any(is_wanted)
    }

    /// Whether nothing is under way but waiting for the provider, an operator or a cap.
    pub(crate) fn is_idle(&self, now: Instant) -> bool {
        let is_stuck = self.is_stopped()
            || self.breaker_state(now) == BreakerState::Open && self.waits_for_the_provider(Lane::Fresh);
        self.flights.is_empty()
            && (is_stuck || self.asks.values().all(|ask| ask.has(|it| it.is_waiting && it.strikes == 0)))
    }

    pub(crate) fn calls_in_flight(&self) -> usize {
        self.flights.len()
    }

    pub(crate) fn slots(&self) -> usize {
        self.load.slots()
    }

    pub(crate) fn breaker_state(&self, now: Instant) -> BreakerState {
        self.health.state(now)
    }
}

#[cfg(test)]
mod capacity_tests;
#[cfg(test)]
mod tests;
