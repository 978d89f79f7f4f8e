//! How much of the time a thread or a runtime works. Time in which it wanted a core and got none counts too.

use std::time::{Duration, Instant};

pub(super) struct Busy {
    since: Instant,
    worked_before: Duration,
    percent: u32,
}

impl Busy {
    pub(super) fn new(worked: Duration, now: Instant) -> Self {
        Self { since: now, worked_before: worked, percent: 0 }
    }

    /// Of the last whole second. `worked` is a running total.
    pub(super) fn percent(&mut self, worked: Duration, now: Instant) -> u32 {
        let passed = now.saturating_duration_since(self.since);
        if passed >= Duration::from_secs(1) {
            let share = worked.saturating_sub(self.worked_before).div_duration_f64(passed);
            *self = Self { percent: (100.0 * share).min(100.0) as u32, ..Self::new(worked, now) };
        }
        self.percent
    }
}

/// By the mean of its workers.
pub(super) fn work_of(runtime: &tokio::runtime::Handle) -> Duration {
    let metrics = runtime.metrics();
    let total: Duration = (0..metrics.num_workers()).map(|worker| metrics.worker_total_busy_duration(worker)).sum();
    total / metrics.num_workers().max(1) as u32
}
