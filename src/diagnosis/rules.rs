//! The thresholds, and the order in which causes are ruled out. `docs/monitoring.md` states both.

use std::time::Duration;

use super::Finding;
use crate::guard::{BreakerState, CallVitals, Holdup};
use crate::record::Cause;
use crate::task::Queue;

/// Over which rates, shares and means are taken.
pub(crate) const WINDOW: Duration = Duration::from_secs(10);

const SLOW_COMMIT: Duration = Duration::from_secs(2);
/// A rebalance may well cost one.
const MANY_RECOVERIES: u64 = 3;
const LONG_RECOVERY: Duration = Duration::from_secs(5);
/// A former owner's open transaction can hold a restore up for 20 s.
const STUCK_RESTORE: Duration = Duration::from_secs(30);
/// The group may first have to wait out a dead member's session.
const LONG_OUTSIDE: Duration = Duration::from_secs(30);
/// Some producers keep each transaction open for a minute or more.
const LONG_TRANSACTION: Duration = Duration::from_secs(5 * 60);
/// The first fetch of a schema takes far less.
const LONG_CODEC_WAIT: Duration = Duration::from_secs(2);
const BLOCKED: Duration = Duration::from_secs(5);

const FAILING_PERCENT: u32 = 20;
const THROTTLED_PERCENT: u32 = 5;
/// Fewer than this say nothing of a provider.
const FEW_CALLS: u64 = 10;
/// Of the last 5 s.
const HELD_SHARE: f64 = 0.2;
const BUSY_PERCENT: u32 = 85;
const REJECTED_PERCENT: u32 = 1;
const LONG_QUEUE: usize = 20;

pub(crate) fn is_well_above(latency: Duration, usual: Duration) -> bool {
    latency >= (2 * usual).max(usual + Duration::from_millis(50))
}

/// What an instance shows now. Counts are of the last `WINDOW`, unless they say otherwise.
#[derive(Debug, Default)]
pub(crate) struct Symptoms {
    pub(crate) is_paused: bool,
    pub(crate) lag: u64,
    /// There has been lag for 5 s, and more records wait than were finished in that time.
    pub(crate) is_behind: bool,
    /// For which there have been records to fetch, and nothing else was to blame.
    pub(crate) unexplained_for: Duration,
    pub(crate) withheld_for: Duration,
    pub(crate) stalled_for: Duration,
    pub(crate) letters_waiting: u64,
    /// Records that got a transient letter or a fallback.
    pub(crate) set_aside: u64,
    pub(crate) longest_queue: Option<Queue>,
    pub(crate) is_full: bool,
    /// Of steps, and of calls.
    pub(crate) busy_percent: [u32; 2],
    pub(crate) silent_for: Duration,
    /// The mean, or the age of the one under way.
    pub(crate) commit_time: Duration,
    /// In 30 s.
    pub(crate) recoveries: u64,
    pub(crate) is_recovering: bool,
    /// A second ago.
    pub(crate) was_kafkas_fault: bool,
    pub(crate) is_stopping: bool,
    pub(crate) is_ejected: bool,
    pub(crate) outside_for: Option<Duration>,
    pub(crate) restoring: usize,
    pub(crate) restore_left: u64,
    pub(crate) restore_still_for: Duration,
    /// These two in 30 s.
    pub(crate) rejected: (u64, Option<Cause>),
    pub(crate) rejected_among: u64,
    pub(crate) externals: Vec<CallSymptoms>,
}

#[derive(Debug)]
pub(crate) struct CallSymptoms {
    pub(crate) breaker: BreakerState,
    pub(crate) is_capped: bool,
    pub(crate) slots: usize,
    pub(crate) usual_latency: Option<Duration>,
    pub(crate) calls: CallVitals,
    /// Of the last 5 s, by holdup. Those of several threads add up.
    pub(crate) held_shares: [f64; 5],
}

fn percent(part: u64, whole: u64) -> u32 {
    (100 * part / whole.max(1)).min(100) as u32
}

fn ms(duration: Duration) -> u64 {
    crate::time::millis(duration).unsigned_abs()
}

impl CallSymptoms {
    fn share(&self, part: u64) -> u32 {
        let CallVitals { answered, failed, throttled, .. } = self.calls;
        percent(part, (answered + failed + throttled).max(FEW_CALLS))
    }

    /// A provider that hangs ends no call.
    fn latency(&self) -> Duration {
        self.calls.latency().unwrap_or(self.calls.longest_flight)
    }
}

pub(crate) fn judge(symptoms: &Symptoms) -> Finding {
    let rules = [Symptoms::pause, Symptoms::kafka, Symptoms::restore, Symptoms::outage, Symptoms::lag, Symptoms::input];
    rules.into_iter().find_map(|rule| rule(symptoms)).unwrap_or_default()
}

impl Symptoms {
    fn any_external(&self, rule: impl Fn(usize, &CallSymptoms) -> Option<Finding>) -> Option<Finding> {
        self.externals.iter().enumerate().find_map(|(external, it)| rule(external, it))
    }

    fn pause(&self) -> Option<Finding> {
        let capped = || self.any_external(|external, it| it.is_capped.then_some(Finding::Capped { external }));
        self.is_paused.then_some(Finding::Paused).or_else(capped)
    }

    fn kafka(&self) -> Option<Finding> {
        // A commit that was slow and has now failed is no better news.
        let is_unanswered = self.restore_still_for >= LONG_RECOVERY
            || self.was_kafkas_fault && self.restoring > 0 && self.restore_left == 0;
        // Its other figures are stale, and would blame the commit that it has not heard the end of.
        if self.silent_for >= BLOCKED {
            Some(Finding::Blocked { ms: ms(self.silent_for) })
        } else if self.recoveries >= MANY_RECOVERIES || self.is_recovering && is_unanswered {
            Some(Finding::CommitsFail { recoveries: self.recoveries })
        } else if self.commit_time >= SLOW_COMMIT {
            Some(Finding::CommitsSlow { ms: ms(self.commit_time) })
        } else if self.restore_still_for >= STUCK_RESTORE {
            Some(Finding::RestoreStuck { ms: ms(self.restore_still_for) })
        } else {
            self.outside_for
                .filter(|&time| !self.is_stopping && (self.is_ejected || time >= LONG_OUTSIDE))
                .map(|time| Finding::Outside { ms: ms(time) })
        }
    }

    fn restore(&self) -> Option<Finding> {
        let restoring = Finding::Restoring { partitions: self.restoring, left: self.restore_left };
        self.outside_for.map(|_| Finding::Joining).or((self.restoring > 0).then_some(restoring))
    }

    /// Dead letters and fallbacks keep the lag near zero.
    fn outage(&self) -> Option<Finding> {
        let is_felt = self.is_behind || self.set_aside > 0;
        if self.stalled_for >= LONG_CODEC_WAIT {
            return Some(Finding::CodecWaits { ms: ms(self.stalled_for) });
        }
        self.any_external(|external, it| {
            let (failed, throttled) = (it.share(it.calls.failed), it.share(it.calls.throttled));
            if it.breaker != BreakerState::Closed && (is_felt || self.lag + self.letters_waiting > 0) {
                Some(Finding::BreakerOpen { external })
            } else if is_felt && failed >= FAILING_PERCENT {
                Some(Finding::Failing { external, percent: failed })
            } else {
                let throttling = Finding::Throttling { external, percent: throttled, slots: it.slots };
                (is_felt && throttled >= THROTTLED_PERCENT).then_some(throttling)
            }
        })
    }

    /// A busy CPU comes first, since it also makes calls look slow and fills their slots.
    fn lag(&self) -> Option<Finding> {
        let withheld = (self.withheld_for >= LONG_TRANSACTION).then(|| Finding::Withheld { ms: ms(self.withheld_for) });
        let causes = [Self::cpu, Self::latency, Self::holdup, Self::records];
        causes.into_iter().filter(|_| self.is_behind).find_map(|cause| cause(self)).or(withheld)
    }

    fn cpu(&self) -> Option<Finding> {
        let [steps, calls] = self.busy_percent;
        (steps.max(calls) >= BUSY_PERCENT)
            .then_some(Finding::Cpu { is_calls: calls > steps, percent: steps.max(calls) })
    }

    fn latency(&self) -> Option<Finding> {
        self.any_external(|external, it| {
            let usual =
                it.usual_latency.filter(|&usual| is_well_above(it.latency(), usual) && self.lag >= FEW_CALLS)?;
            Some(Finding::Slow { external, ms: ms(it.latency()), usual_ms: ms(usual) })
        })
    }

    /// What calls have waited for most.
    fn holdup(&self) -> Option<Finding> {
        let all = (0..self.externals.len()).flat_map(|external| Holdup::ALL.map(|holdup| (external, holdup)));
        let shares =
            all.map(|(external, holdup)| (external, holdup, self.externals[external].held_shares[holdup as usize]));
        let (external, holdup, share) = shares.max_by(|a, b| a.2.total_cmp(&b.2)).filter(|it| it.2 >= HELD_SHARE)?;
        let it = &self.externals[external];
        let (slots, percent) = (it.slots, (100.0 * share.min(1.0)).round() as u32);
        Some(match holdup {
            Holdup::Slots => Finding::Slots { external, slots, percent, ms: ms(it.latency()) },
            Holdup::RateLimit => Finding::RateLimit { external, percent },
            Holdup::Throttling => Finding::Throttling { external, percent: it.share(it.calls.throttled), slots },
            Holdup::Congestion => Finding::Congested { external, slots },
            Holdup::Kafka => Finding::JournalSlow { percent },
        })
    }

    /// Calls could start, so the records do not get that far.
    fn records(&self) -> Option<Finding> {
        let hot = self.longest_queue.filter(|queue| queue.records >= LONG_QUEUE.max(queue.among / 10));
        let by_elimination = (self.unexplained_for >= WINDOW).then_some(Finding::FlowSlow);
        hot.map(|queue| Finding::HotKey { queue }).or(self.is_full.then_some(Finding::Memory)).or(by_elimination)
    }

    fn input(&self) -> Option<Finding> {
        let ((letters, cause), among) = (self.rejected, self.rejected_among);
        cause.filter(|_| percent(letters, among) >= REJECTED_PERCENT).map(|cause| Finding::BadInput {
            letters,
            among,
            cause,
        })
    }
}
