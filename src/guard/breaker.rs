//! Stops calls to a provider that keeps failing, and tries one at a time until it recovers.

use std::time::Instant;

use super::policy::BreakerPolicy;
use super::window::Window;

/// Whether a provider is being called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BreakerState {
    /// Calls go through.
    Closed,
    /// Calls are turned away.
    Open,
    /// One call may go, or has gone, to see whether the provider is back.
    HalfOpen,
}

/// What a call's result says about the provider.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sign {
    Healthy,
    Failing,
    /// The request was at fault, or was throttled.
    Unclear,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Permit {
    era: u64,
    pub(super) is_probe: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Change {
    /// The call began before the last change of state.
    Stale,
    None,
    Opened,
    Closed,
}

enum State {
    Closed { streak: u32, calls: Window },
    Open { until: Instant },
    Probing,
}

pub(super) struct Breaker {
    policy: BreakerPolicy,
    state: State,
    era: u64,
}

impl Breaker {
    pub(super) fn new(policy: BreakerPolicy, now: Instant) -> Self {
        Self { policy, state: State::Closed { streak: 0, calls: Window::new(policy.window, now) }, era: 0 }
    }

    pub(super) fn would_admit(&self, now: Instant) -> bool {
        match self.state {
            State::Closed { .. } => true,
            State::Open { until } => until <= now,
            State::Probing => false,
        }
    }

    /// Take a permit only if `would_admit`.
    pub(super) fn admit(&mut self) -> Permit {
        let is_probe = !self.is_closed();
        if is_probe {
            self.enter(State::Probing);
        }
        Permit { era: self.era, is_probe }
    }

    /// A permit from before the last change of state is ignored: a slow old call must not pass for
    /// the probe.
    pub(super) fn record(&mut self, permit: Permit, sign: Sign, now: Instant) -> Change {
        if permit.era != self.era {
            return Change::Stale;
        }
        match (&mut self.state, sign) {
            (State::Closed { .. }, Sign::Unclear) | (State::Open { .. }, _) => return Change::None,
            (State::Closed { streak, calls }, _) => {
                let failed = sign == Sign::Failing;
                *streak = if failed { *streak + 1 } else { 0 };
                calls.add(failed, now);
                let recent = calls.counts(now);
                let mostly_failing = recent.all >= u64::from(self.policy.min_calls)
                    && recent.marked as f64 > self.policy.failure_ratio * recent.all as f64;
                if !(failed && (mostly_failing || *streak >= self.policy.failures_in_a_row)) {
                    return Change::None;
                }
            }
            (State::Probing, Sign::Failing) => {}
            (State::Probing, Sign::Unclear) => {
                self.open_until(now);
                return Change::None;
            }
            (State::Probing, Sign::Healthy) => {
                self.close(now);
                return Change::Closed;
            }
        }
        self.open_until(now + self.policy.rest);
        Change::Opened
    }

    pub(super) fn open_until(&mut self, until: Instant) {
        self.enter(State::Open { until });
    }

    pub(super) fn close(&mut self, now: Instant) {
        if !self.is_closed() {
            self.enter(State::Closed { streak: 0, calls: Window::new(self.policy.window, now) });
        }
    }

    fn enter(&mut self, state: State) {
        self.state = state;
        self.era += 1;
    }

    pub(super) fn is_closed(&self) -> bool {
        matches!(self.state, State::Closed { .. })
    }

    pub(super) fn is_probing(&self) -> bool {
        matches!(self.state, State::Probing)
    }

    pub(super) fn rests_until(&self) -> Option<Instant> {
        if let State::Open { until } = self.state { Some(until) } else { None }
    }

    pub(super) fn state(&self, now: Instant) -> BreakerState {
        match self.state {
            State::Closed { .. } => BreakerState::Closed,
            State::Open { until } if now < until => BreakerState::Open,
            State::Open { .. } | State::Probing => BreakerState::HalfOpen,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const REST: Duration = Duration::from_secs(30);

    fn call(breaker: &mut Breaker, sign: Sign, times: u32, now: Instant) {
        for _ in 0..times {
            assert!(breaker.would_admit(now));
            let permit = breaker.admit();
            breaker.record(permit, sign, now);
        }
    }

    fn breaker() -> (Breaker, Instant) {
        let now = Instant::now();
        (Breaker::new(BreakerPolicy::default(), now), now)
    }

    #[test]
    fn it_opens_at_the_twentieth_failure_in_a_row_and_rests() {
        let (mut breaker, now) = breaker();
        call(&mut breaker, Sign::Healthy, 1000, now);
        call(&mut breaker, Sign::Failing, 20, now);
        assert!(!breaker.would_admit(now + REST - Duration::from_millis(1)));
        assert!(breaker.would_admit(now + REST));
    }

    #[test]
    fn it_opens_when_over_half_of_recent_calls_fail() {
        let (mut breaker, now) = breaker();
        call(&mut breaker, Sign::Healthy, 1000, now);
        let later = now + REST;
        for _ in 0..10 {
            call(&mut breaker, Sign::Healthy, 1, later);
            call(&mut breaker, Sign::Failing, 1, later);
        }
        assert!(breaker.is_closed());
        call(&mut breaker, Sign::Failing, 1, later);
        assert_eq!(breaker.state(later), BreakerState::Open);
    }

    #[test]
    fn only_one_probe_goes_and_an_unclear_one_is_followed_by_another() {
        let (mut breaker, now) = breaker();
        call(&mut breaker, Sign::Failing, 20, now);
        let probe = breaker.admit();
        assert!(!breaker.would_admit(now + REST));
        breaker.record(probe, Sign::Unclear, now + REST);
        call(&mut breaker, Sign::Healthy, 1, now + REST);
        assert!(breaker.is_closed());
    }

    #[test]
    fn results_of_calls_from_before_it_opened_change_nothing() {
        let (mut breaker, now) = breaker();
        let old = breaker.admit();
        call(&mut breaker, Sign::Failing, 20, now);
        assert_eq!(breaker.record(old, Sign::Healthy, now), Change::Stale);
        let probe = breaker.admit();
        for sign in [Sign::Healthy, Sign::Failing, Sign::Unclear] {
            breaker.record(old, sign, now + REST);
            assert!(breaker.is_probing());
        }
        breaker.record(probe, Sign::Healthy, now + REST);
        for _ in 0..20 {
            breaker.record(old, Sign::Failing, now + REST);
        }
        assert!(breaker.is_closed());
    }
}
