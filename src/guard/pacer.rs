//! Spaces calls out to a rate.

use std::time::{Duration, Instant};

use crate::time::LONGEST;

pub(super) struct Pacer {
    /// When the next call is due. One that is late lets those behind it catch up.
    next: Instant,
    /// Between two calls, and how much lateness is made up for. `None` sets no limit.
    pace: Option<(Duration, Duration)>,
}

impl Pacer {
    pub(super) fn new(now: Instant) -> Self {
        Self { next: now, pace: None }
    }

    pub(super) fn set(&mut self, per_second: Option<f64>, slack: Duration) {
        let interval = |rate: f64| Duration::try_from_secs_f64(1.0 / rate).unwrap_or(LONGEST).min(LONGEST);
        self.pace = per_second.map(|rate| (interval(rate).max(Duration::from_nanos(1)), slack));
    }

    pub(super) fn openings(&self, now: Instant) -> usize {
        let Some((interval, slack)) = self.pace else { return usize::MAX };
        now.checked_duration_since(self.next).map_or(0, |late| 1 + late.min(slack).div_duration_f64(interval) as usize)
    }

    pub(super) fn note_call(&mut self, now: Instant) {
        if let Some((interval, slack)) = self.pace {
            self.next = now - now.saturating_duration_since(self.next).min(slack) + interval;
        }
    }

    pub(super) fn next(&self) -> Option<Instant> {
        self.pace.map(|_| self.next)
    }
}
