//! Finds the concurrency above which a provider only gets slower.
//!
//! Latency alone cannot show that, since a provider may be slow for its own reasons. So when it rises, the limit is
//! halved as an experiment, and stays down only if latency falls with it.

use std::time::{Duration, Instant};

const FIRST_LIMIT: f64 = 16.0;

/// In seconds. What takes less is this process's own queueing as much as the provider's.
const NEGLIGIBLE: f64 = 0.02;

const SUSPECT: f64 = 1.5;
const TOLERATED: f64 = 1.08;
const STEP: f64 = 1.05;

#[derive(Clone, Copy)]
enum Mode {
    /// Nothing shows that load matters.
    Free,
    /// With the limit to go back to and the latency before the last halving, and whether an earlier one helped.
    Halving { limit: f64, latency: f64, has_helped: bool },
    /// Small steps around the capacity. `safe` is a limit that made calls no slower, and `streak` counts steps up.
    Tracking { safe: f64, streak: i32 },
}

/// The calls that were sent under the present limit.
struct Round {
    began: Instant,
    calls: u32,
    /// Of logarithms, so that a few slow calls weigh little.
    sum: f64,
    peak: usize,
}

pub(super) struct Congestion {
    most: f64,
    timeout: f64,
    limit: f64,
    mode: Mode,
    unloaded_latency: f64,
    round: Round,
}

impl Congestion {
    pub(super) fn new(most: usize, timeout: Duration, now: Instant) -> Self {
        let (most, timeout) = (most as f64, timeout.as_secs_f64());
        Self {
            most,
            timeout,
            limit: most.min(FIRST_LIMIT),
            mode: Mode::Free,
            // So that a provider that is congested from the first call on is found too.
            unloaded_latency: timeout / 2.0,
            round: Round { began: now, calls: 0, sum: 0.0, peak: 0 },
        }
    }

    pub(super) fn limit(&self) -> usize {
        self.limit.round() as usize
    }

    /// Otherwise a low limit is only the start, or an experiment.
    pub(super) fn has_found_a_capacity(&self) -> bool {
        matches!(self.mode, Mode::Tracking { .. } | Mode::Halving { has_helped: true, .. })
    }

    /// For an answer or a timeout. `peak` is the most calls that were in flight together of late.
    pub(super) fn note(&mut self, sent: Instant, peak: usize, now: Instant) {
        let took = now.saturating_duration_since(sent).as_secs_f64().max(NEGLIGIBLE);
        // This overshoots by a round of calls, which only a quick provider can take.
        if matches!(self.mode, Mode::Free) && self.limit < 2.0 * peak as f64 && took < self.timeout / 16.0 {
            self.limit = (self.limit + 1.0).min(self.most);
        }
        let round = &mut self.round;
        if sent < round.began {
            return;
        }
        (round.calls, round.sum, round.peak) = (round.calls + 1, round.sum + took.ln(), round.peak.max(peak));
        let latency = (round.sum / f64::from(round.calls)).exp();
        let is_plain = matches!(self.mode, Mode::Free) && latency <= SUSPECT * self.unloaded_latency
            || latency > self.timeout / 4.0;
        // The quickest answers come first, so a round takes at least as many as were in flight.
        if round.calls as usize >= round.peak.max(if is_plain { 20 } else { 100 }) {
            let used = self.limit.min(round.peak as f64);
            self.round = Round { began: now, calls: 0, sum: 0.0, peak: 0 };
            self.judge(latency, used);
        }
    }

    fn judge(&mut self, latency: f64, used: f64) {
        let ratio = latency / self.unloaded_latency;
        let halve = |has_helped| {
            (used / 2.0, Mode::Halving { limit: if has_helped { used } else { self.limit }, latency, has_helped })
        };
        let (limit, mode) = match self.mode {
            Mode::Halving { latency: before, .. } if latency < 0.85 * before && used > 1.0 => halve(true),
            Mode::Halving { limit, has_helped, .. } => {
                self.unloaded_latency = latency;
                (limit, if has_helped { Mode::Tracking { safe: limit, streak: 0 } } else { Mode::Free })
            }
            // A few calls at once overload nobody.
            Mode::Free if ratio > SUSPECT && used >= 4.0 => halve(false),
            // Latency may grow with the square of the load, and must stay short of the timeout.
            Mode::Free => {
                (self.limit.max((used * (0.6 * self.timeout / latency).sqrt().clamp(1.2, 2.0)).ceil()), Mode::Free)
            }
            Mode::Tracking { .. } if ratio > SUSPECT => halve(false),
            Mode::Tracking { safe, .. } if ratio > TOLERATED => {
                // It is not the load that makes it slower, then.
                if self.limit < 0.8 * safe || self.limit <= 1.0 {
                    self.unloaded_latency = latency;
                }
                (self.limit / STEP, Mode::Tracking { safe, streak: 0 })
            }
            Mode::Tracking { .. } if self.limit >= self.most || self.limit > 2.0 * used => (self.limit, Mode::Free),
            Mode::Tracking { safe, streak } => (
                (self.limit * STEP.powi(1 + streak.min(8).pow(2) / 6)).max(self.limit + 0.5),
                Mode::Tracking { safe, streak: streak + 1 },
            ),
        };
        if matches!(mode, Mode::Free) {
            self.unloaded_latency = self.unloaded_latency.min(latency);
        }
        (self.limit, self.mode) = (limit.clamp(1.0, self.most), mode);
    }
}
