//! How many attempts may start now: by the slots, the rate limit, and what the provider has shown it can take.

use std::time::{Duration, Instant};

use super::Holdup;
use super::congestion::Congestion;
use super::pacer::Pacer;
use super::policy::Guard;
use super::throttle::Throttle;

/// A thread that was held up this long still gets its rate, and no second has over 4% more.
const RATE_SLACK: Duration = Duration::from_millis(40);

pub(super) struct Load {
    guard: Guard,
    rate: Pacer,
    throttle: Throttle,
    throttled_rate: Pacer,
    congestion: Congestion,
    held_until: Instant,
    /// Of calls in flight, in this second and in the last one that had any.
    peaks: [usize; 2],
    second_began: Instant,
    slots: usize,
}

impl Load {
    pub(super) fn new(guard: Guard, now: Instant) -> Self {
        let mut load = Self {
            guard,
            rate: Pacer::new(now),
            throttle: Throttle::new(now),
            throttled_rate: Pacer::new(now),
            congestion: Congestion::new(guard.max_in_flight, guard.timeout, now),
            held_until: now,
            peaks: [0; 2],
            second_began: now,
            slots: guard.max_in_flight,
        };
        load.update(0.0, now);
        load
    }

    /// `share` is this thread's of the group's rate.
    pub(super) fn update(&mut self, share: f64, now: Instant) {
        self.rate.set(self.guard.calls_per_second.map(|rate| rate * share), RATE_SLACK);
        if self.guard.adapts {
            let (rate, latency) = self.throttle.pace(now);
            self.throttled_rate.set(rate, latency.max(RATE_SLACK / 4));
            self.slots = self.congestion.limit().min(self.throttle.limit(now).ceil() as usize);
        }
    }

    pub(super) fn slots(&self) -> usize {
        self.slots
    }

    /// If slots were no limit.
    pub(super) fn openings(&self, now: Instant) -> usize {
        if now < self.held_until { 0 } else { self.rate.openings(now).min(self.throttled_rate.openings(now)) }
    }

    /// `None` if a call could start.
    pub(super) fn holdup(&self, in_flight: usize, now: Instant) -> Option<Holdup> {
        if now < self.held_until || self.throttled_rate.openings(now) == 0 {
            Some(Holdup::Throttling)
        } else if in_flight < self.slots {
            (self.rate.openings(now) == 0).then_some(Holdup::RateLimit)
        } else if self.slots < self.congestion.limit() && self.guard.adapts {
            Some(Holdup::Throttling)
        } else if self.slots < self.guard.max_in_flight && self.congestion.has_found_a_capacity() {
            Some(Holdup::Congestion)
        } else {
            Some(Holdup::Slots)
        }
    }

    pub(super) fn next_opening(&self) -> Instant {
        [self.rate.next(), self.throttled_rate.next()].into_iter().flatten().fold(self.held_until, Instant::max)
    }

    /// `in_flight` includes it.
    pub(super) fn note_start(&mut self, in_flight: usize, now: Instant) {
        self.rate.note_call(now);
        self.throttled_rate.note_call(now);
        if self.second_began + Duration::from_secs(1) <= now {
            (self.peaks, self.second_began) = ([0, self.peaks[0]], now);
        }
        self.peaks[0] = self.peaks[0].max(in_flight);
    }

    fn peak(&self) -> usize {
        self.peaks[0].max(self.peaks[1])
    }

    pub(super) fn note_answer(&mut self, sent: Instant, now: Instant) {
        self.throttle.note_answer(now.saturating_duration_since(sent), now);
        self.congestion.note(sent, self.peak(), now);
    }

    pub(super) fn note_timeout(&mut self, sent: Instant, now: Instant) {
        self.congestion.note(sent, self.peak(), now);
    }

    /// True if the refusal is this guard's doing, and not its record's.
    pub(super) fn note_refusal(
        &mut self,
        sent: Instant,
        pause: Option<Duration>,
        is_another: bool,
        now: Instant,
    ) -> bool {
        let unsaid = if self.guard.adapts { Duration::ZERO } else { self.guard.retry.backoff };
        // One absurd `Retry-After` must not stop every other record for as long.
        let hold = pause.unwrap_or(unsaid).min(self.guard.deadline);
        self.held_until = self.held_until.max(now + hold);
        self.throttle.note_refusal(sent, self.peak(), hold, is_another, now);
        self.guard.adapts && self.throttle.is_overloading(now)
    }
}
