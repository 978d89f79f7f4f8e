//! A provider's health, as fresh records and redriven letters each see it.
//!
//! Letters have a breaker of their own. Their failures open only that one, so a heap of poison
//! never stops fresh traffic, and a provider that is down while no fresh traffic comes does not use
//! up their redrives. A success in either lane shows that the provider is back, and closes both.

use std::time::{Duration, Instant};

use super::breaker::{Breaker, BreakerState, Change, Permit, Sign};
use super::policy::Guard;

/// A letter probes only if no fresh record did within this time.
const FRESH_HEAD_START: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lane {
    Fresh,
    Letters,
}

impl Lane {
    pub(super) const BOTH: [Self; 2] = [Self::Fresh, Self::Letters];
}

pub(super) struct Health {
    fresh: Breaker,
    letters: Breaker,
    rest: Duration,
    /// Letters in flight at once: one more with each success, half after a failure.
    ramp: usize,
    widest_ramp: usize,
}

impl Health {
    pub(super) fn new(guard: &Guard, now: Instant) -> Self {
        Self {
            fresh: Breaker::new(guard.breaker, now),
            letters: Breaker::new(guard.breaker, now),
            rest: guard.breaker.rest,
            ramp: 1,
            // A quarter of the slots stays free for fresh records.
            widest_ramp: guard.max_in_flight - guard.max_in_flight / 4,
        }
    }

    pub(super) fn would_admit(&self, lane: Lane, now: Instant) -> bool {
        match lane {
            Lane::Fresh => self.fresh.would_admit(now),
            Lane::Letters => self.letters.would_admit(now) && !self.fresh.is_probing(),
        }
    }

    pub(super) fn admit(&mut self, lane: Lane) -> Permit {
        match lane {
            Lane::Fresh => self.fresh.admit(),
            Lane::Letters => self.letters.admit(),
        }
    }

    pub(super) fn record(&mut self, lane: Lane, permit: Permit, sign: Sign, now: Instant) {
        match lane {
            Lane::Fresh => match self.fresh.record(permit, sign, now) {
                Change::Opened => {
                    self.letters.open_until(now + self.rest + FRESH_HEAD_START);
                    self.ramp = 1;
                }
                Change::None | Change::Closed if sign == Sign::Healthy => self.letters.close(now),
                _ => {}
            },
            Lane::Letters => match (self.letters.record(permit, sign, now), sign) {
                (Change::Stale, _) | (_, Sign::Unclear) => {}
                (Change::Closed, _) => self.fresh.close(now),
                (_, Sign::Healthy) => self.ramp = (self.ramp + 1).min(self.widest_ramp),
                (_, Sign::Failing) => self.ramp = self.ramp.div_ceil(2),
            },
        }
    }

    pub(super) fn ramp(&self) -> usize {
        self.ramp
    }

    pub(super) fn rests_until(&self) -> [Option<Instant>; 2] {
        [&self.fresh, &self.letters].map(Breaker::rests_until)
    }

    pub(super) fn is_closed(&self, lane: Lane) -> bool {
        [&self.fresh, &self.letters][lane as usize].is_closed()
    }

    pub(super) fn state(&self, now: Instant) -> BreakerState {
        self.fresh.state(now)
    }
}
