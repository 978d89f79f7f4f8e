//! Finds the load above which a provider answers 429, and stays just below it.
//!
//! The load is counted in calls at once, and may be a fraction: 0.5 is a call half of the time. So one number serves
//! for a provider that limits its rate and for one that limits concurrency.

use std::time::{Duration, Instant};

use super::window::Window;

const STEP: f64 = 0.05;
const LONGEST_PATIENCE: Duration = Duration::from_secs(120);
const MEMORY: Duration = Duration::from_secs(30);

/// Below this, a whole call is too coarse a step, and calls are paced.
const FINE: f64 = 16.0;

/// The limit after the last refusal. It creeps up for `patience`, and then ever faster.
#[derive(Clone, Copy)]
struct Retreat {
    /// The load that was refused.
    from: f64,
    to: f64,
    began: Instant,
    /// The end of any pause that the provider asked for.
    resumed: Instant,
    patience: Duration,
}

pub(super) struct Throttle {
    retreat: Option<Retreat>,
    /// The mean of late, in seconds.
    latency: f64,
    answers: u32,
    /// The load of answered calls, as of the last of them.
    served: (f64, Instant),
    /// Those of another record than the one before.
    refusals: Window,
}

impl Throttle {
    pub(super) fn new(now: Instant) -> Self {
        Self { retreat: None, latency: 0.1, answers: 0, served: (0.0, now), refusals: Window::new(MEMORY, now) }
    }

    pub(super) fn limit(&self, now: Instant) -> f64 {
        self.retreat.map_or(f64::INFINITY, |Retreat { to, resumed, patience, .. }| {
            let creep = now.saturating_duration_since(resumed).div_duration_f64(patience).powi(3);
            // The sum lets an instance with a small share gain on one with a large share.
            to * (STEP * creep).exp() + creep * self.slowest()
        })
    }

    /// In calls a second, and how long a call takes.
    pub(super) fn pace(&self, now: Instant) -> (Option<f64>, Duration) {
        let limit = self.limit(now);
        ((limit < FINE).then_some(limit / self.latency), Duration::from_secs_f64(self.latency))
    }

    /// One call a second.
    fn slowest(&self) -> f64 {
        self.latency.min(1.0)
    }

    fn span(&self) -> f64 {
        (2.0 * self.latency).max(1.0)
    }

    fn served(&self, now: Instant) -> f64 {
        self.served.0 * (-now.saturating_duration_since(self.served.1).as_secs_f64() / self.span()).exp()
    }

    pub(super) fn note_answer(&mut self, took: Duration, now: Instant) {
        self.answers = (self.answers + 1).min(200);
        let took = took.as_secs_f64().max(1e-6);
        self.latency += (took - self.latency) / f64::from(self.answers);
        self.served = (self.served(now) + took / self.span(), now);
    }

    /// `peak` is the most calls that were in flight together of late, and `hold` the pause that the provider asks for.
    pub(super) fn note_refusal(&mut self, sent: Instant, peak: usize, hold: Duration, is_another: bool, now: Instant) {
        if is_another {
            self.refusals.add(false, now);
        }
        let mut retreat = match self.retreat {
            // It was sent before the limit fell, and only shows by how much the load was too high.
            Some(it) if sent < it.began => Retreat { to: it.to - (it.from * STEP).min(1.0), ..it },
            earlier => {
                let from = self.limit(now).min(peak as f64);
                let least = Duration::from_secs_f64(self.span());
                // Where the provider's limit has held still, it is tried less often: each try costs a hold.
                // One that refuses everything is down, and has shown no limit.
                let is_served = self.answers > 0 && now < self.served.1 + 3 * least + hold.min(least);
                let has_held = |it: &Retreat| (0.8..1.25).contains(&(from / it.from)) && is_served;
                let patience = match earlier.filter(has_held) {
                    Some(it) => (2 * it.patience).min((4 * least).max(hold.saturating_mul(60).min(LONGEST_PATIENCE))),
                    None => least,
                };
                // A hold hides all but a few of the refusals that the load would get.
                let step = match self.served(now) / from {
                    ..0.5 if !hold.is_zero() => 4.0 * STEP,
                    _ if patience > 4 * least => STEP / 2.0,
                    _ => STEP,
                };
                Retreat { from, to: from * (1.0 - step), began: now, resumed: now, patience }
            }
        };
        let proven = (self.served(now) * (1.0 - STEP)).min(retreat.from);
        retreat.to = retreat.to.max(retreat.from / 8.0).max(proven).max(self.slowest());
        retreat.resumed = retreat.resumed.max(now + hold);
        self.retreat = Some(retreat);
    }

    /// Whether refusals are this guard's doing, since many records get them.
    pub(super) fn is_overloading(&mut self, now: Instant) -> bool {
        self.refusals.counts(now).all >= 6
    }
}
