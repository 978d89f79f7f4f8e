//! Whether a failed attempt is made again, and when.

use std::time::{Duration, Instant};

use super::policy::RetryPolicy;
use super::window::Window;
use crate::time::LONGEST;

const BUDGET_WINDOW: Duration = Duration::from_secs(10);

pub(super) struct Retrier {
    policy: RetryPolicy,
    /// Retries are the marked ones.
    attempts: Window,
    random: fastrand::Rng,
}

impl Retrier {
    pub(super) fn new(policy: RetryPolicy, seed: u64, now: Instant) -> Self {
        Self { policy, attempts: Window::new(BUDGET_WINDOW, now), random: fastrand::Rng::with_seed(seed) }
    }

    pub(super) fn note_first_attempt(&mut self, now: Instant) {
        self.attempts.add(false, now);
    }

    /// The pause after so many failed attempts.
    pub(super) fn backoff(&mut self, attempts: u32) -> Duration {
        let doubled = self.policy.backoff.saturating_mul(2u32.saturating_pow(attempts.saturating_sub(1)));
        doubled.min(LONGEST).mul_f64(1.0 + self.policy.jitter * (2.0 * self.random.f64() - 1.0))
    }

    /// False if the budget has no retry left.
    pub(super) fn spend(&mut self, now: Instant) -> bool {
        let recent = self.attempts.counts(now);
        let earned = self.policy.budget_ratio * (recent.all - recent.marked) as f64;
        let granted = f64::from(self.policy.budget_per_second) * BUDGET_WINDOW.as_secs_f64();
        let allowed = (recent.marked + 1) as f64 <= earned + granted;
        if allowed {
            self.attempts.add(true, now);
        }
        allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_and_vary_by_a_quarter() {
        let mut retrier = Retrier::new(RetryPolicy::default(), 1, Instant::now());
        for (attempts, middle) in [(1, 200), (2, 400), (3, 800)] {
            let pauses: Vec<_> = (0..500).map(|_| retrier.backoff(attempts).as_millis()).collect();
            let (least, most) = (*pauses.iter().min().unwrap(), *pauses.iter().max().unwrap());
            assert!((middle * 75 / 100..middle * 80 / 100).contains(&least), "{least}");
            assert!((middle * 120 / 100..=middle * 125 / 100).contains(&most), "{most}");
        }
    }

    #[test]
    fn backoff_never_overflows() {
        let now = Instant::now();
        for backoff in [Duration::from_millis(1), Duration::from_millis(200), LONGEST] {
            let policy = RetryPolicy { retries: u32::MAX, backoff, jitter: 1.0, ..RetryPolicy::default() };
            let mut retrier = Retrier::new(policy, 1, now);
            for attempts in (0..200).chain([u32::MAX - 1, u32::MAX]) {
                assert!(retrier.backoff(attempts) <= 2 * LONGEST);
            }
        }
    }

    #[test]
    fn the_budget_is_a_fifth_of_recent_calls_plus_ten_a_second() {
        let now = Instant::now();
        let mut retrier = Retrier::new(RetryPolicy::default(), 1, now);
        (0..1000).for_each(|_| retrier.note_first_attempt(now));
        let mut granted = |now| (0..1000).filter(|_| retrier.spend(now)).count();
        assert_eq!(granted(now), 200 + 100);
        assert_eq!(granted(now + Duration::from_secs(9)), 0);
        assert_eq!(granted(now + Duration::from_secs(10)), 100);
    }
}
