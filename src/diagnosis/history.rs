//! An instance's last ten minutes, one sample a second, and the symptoms that they show.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::{CallSymptoms, Condition, Finding, Symptoms, WINDOW, is_well_above, judge};
use crate::guard::{BreakerState, CallVitals};
use crate::status::{Status, Vitals};
use crate::task::Tally;
use crate::time::Now;

const KEPT: usize = 600;

/// Lag counts once it has lasted this long.
const PERSISTENCE: Duration = Duration::from_secs(5);

/// For what comes seldom: recoveries and bad records.
const LONG_WINDOW: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub(crate) struct Sample {
    pub(crate) at: Now,
    pub(crate) condition: Condition,
    pub(crate) is_outage: bool,
    pub(crate) lag: u64,
    pub(crate) letters_waiting: u64,
    pub(crate) vitals: Vitals,
    tally: Tally,
    recoveries: u64,
    is_restoring: bool,
}

/// A provider's latency when nothing is wrong. A slow spell hardly moves it, so it takes about an hour to become usual.
#[derive(Clone, Copy, Debug, Default)]
struct Usual {
    latency: Duration,
    seconds: u32,
}

impl Usual {
    const KNOWN_AFTER: u32 = 3;

    fn get(self) -> Option<Duration> {
        (self.seconds >= Self::KNOWN_AFTER).then_some(self.latency)
    }

    fn note(&mut self, latency: Duration) {
        let is_slow = self.get().is_some_and(|usual| is_well_above(latency, usual));
        self.seconds = (self.seconds + u32::from(!is_slow)).min(600);
        let weight = 1.0 / f64::from(if is_slow { 3600 } else { self.seconds });
        self.latency = self.latency.mul_f64(1.0 - weight) + latency.mul_f64(weight);
    }
}

#[derive(Debug)]
pub(crate) struct History {
    samples: VecDeque<Sample>,
    /// Indexed by external.
    usual: Vec<Usual>,
}

impl Sample {
    fn new(status: &Status, condition: Condition, at: Now) -> Self {
        Self {
            at,
            condition,
            is_outage: status.externals.iter().any(|it| it.breaker == BreakerState::Open),
            lag: status.lag,
            letters_waiting: status.letters.waiting,
            vitals: status.vitals.clone(),
            tally: status.tally,
            recoveries: status.recoveries,
            is_restoring: status.restoring() > 0,
        }
    }

    pub(crate) fn calls_since<'a>(&'a self, before: &'a Self) -> impl Iterator<Item = CallVitals> + 'a {
        paired(&self.vitals.calls, &before.vitals.calls).map(|(now, before)| now.since(before))
    }

    /// Of each stream.
    pub(crate) fn tallies_since<'a>(&'a self, before: &'a Self) -> impl Iterator<Item = Tally> + 'a {
        paired(&self.vitals.tallies, &before.vitals.tallies).map(|(now, before)| now.since(before))
    }
}

/// The first sample has empty lists.
fn paired<'a, T: Copy + Default>(now: &'a [T], before: &'a [T]) -> impl Iterator<Item = (&'a T, T)> {
    now.iter().zip(before.iter().copied().chain(std::iter::repeat(T::default())))
}

impl History {
    /// It begins with nothing done, so that the first second counts too.
    pub(crate) fn new(now: Now) -> Self {
        Self { samples: [Sample::new(&Status::default(), Condition::Restoring, now)].into(), usual: Vec::new() }
    }

    /// Once a second.
    pub(crate) fn note(&mut self, status: &Status, now: Now) -> Finding {
        let finding = self.finding(status, now);
        let mut sample = Sample::new(status, finding.condition(), now);
        sample.is_outage |= matches!(finding, Finding::BreakerOpen { .. } | Finding::Failing { .. });
        self.usual.resize(status.vitals.calls.len(), Usual::default());
        for (usual, calls) in
            self.usual.iter_mut().zip(self.samples.back().iter().flat_map(|it| sample.calls_since(it)))
        {
            calls.latency().into_iter().for_each(|latency| usual.note(latency));
        }
        self.samples.drain(..self.samples.len().saturating_sub(KEPT));
        self.samples.push_back(sample);
        finding
    }

    /// Each with the one before it.
    pub(crate) fn steps(&self) -> impl Iterator<Item = (&Sample, &Sample)> {
        self.samples.iter().zip(self.samples.iter().skip(1))
    }

    pub(crate) fn finding(&self, status: &Status, now: Now) -> Finding {
        judge(&self.symptoms(status, now))
    }

    fn within(&self, length: Duration, now: Instant) -> impl Iterator<Item = &Sample> + Clone {
        let older = self.samples.partition_point(|it| now.saturating_duration_since(it.at.instant) >= length);
        // From the last one that is that old, so that the whole length is covered.
        self.samples.range(older.saturating_sub(1)..)
    }

    fn symptoms(&self, status: &Status, now: Now) -> Symptoms {
        let present = Sample::new(status, Condition::Healthy, now);
        let age = |sample: &Sample| now.instant.saturating_duration_since(sample.at.instant);
        let [recent, start, long_ago] = [PERSISTENCE, WINDOW, LONG_WINDOW]
            .map(|length| self.within(length, now.instant).next().unwrap_or(&present));
        let lasted = |holds: &dyn Fn(&Sample) -> bool| {
            let newest_first = [&present].into_iter().chain(self.samples.iter().rev());
            newest_first.take_while(|it| holds(it)).last().map_or(Duration::ZERO, age)
        };
        let (vitals, lately) = (&status.vitals, status.tally.since(start.tally));
        let finished = status.tally.since(recent.tally);
        let busy = |work: usize| {
            let shares = self.within(PERSISTENCE, now.instant).map(|it| it.vitals.busy_percent[work]);
            shares.clone().sum::<u32>() / shares.count().max(1) as u32
        };
        let externals = status.externals.iter().zip(present.calls_since(start).zip(present.calls_since(recent)));
        let externals = externals.enumerate().map(|(index, (external, (calls, latest)))| CallSymptoms {
            breaker: external.breaker,
            is_capped: external.is_capped,
            slots: external.slots,
            usual_latency: self.usual.get(index).and_then(|usual| usual.get()),
            calls,
            held_shares: latest.held.map(|time| time.div_duration_f64(age(recent).max(PERSISTENCE))),
        });
        let commits = vitals.commits - start.vitals.commits;
        Symptoms {
            is_paused: status.paused,
            lag: status.lag,
            is_behind: lasted(&|it| it.lag > 0) >= PERSISTENCE && status.lag > finished.finished() - finished.redriven,
            unexplained_for: lasted(&|it| {
                it.vitals.fetchable > 0 && matches!(it.condition, Condition::Healthy | Condition::Kafka)
            }),
            withheld_for: vitals.withheld_for,
            stalled_for: vitals.stalled_for,
            letters_waiting: status.letters.waiting,
            set_aside: lately.transient_letters + lately.fallbacks,
            longest_queue: vitals.longest_queue,
            is_full: vitals.is_full,
            busy_percent: [0, 1].map(busy),
            silent_for: vitals.silent_for,
            commit_time: vitals
                .committing_for
                .max((vitals.commit_time - start.vitals.commit_time).div_f64(commits.max(1) as f64)),
            recoveries: status.recoveries - long_ago.recoveries,
            is_recovering: vitals.is_recovering,
            was_kafkas_fault: self.samples.back().is_some_and(|it| it.condition == Condition::Kafka),
            is_stopping: vitals.is_stopping,
            is_ejected: vitals.is_ejected,
            outside_for: (!vitals.is_in_group).then(|| lasted(&|it| !it.vitals.is_in_group)),
            restoring: status.restoring(),
            restore_left: vitals.restore_left,
            restore_still_for: lasted(&|it| it.is_restoring && it.vitals.restore_left == vitals.restore_left),
            rejected: (vitals.rejected.0 - long_ago.vitals.rejected.0, vitals.rejected.1),
            rejected_among: status.tally.since(long_ago.tally).finished(),
            externals: externals.collect(),
        }
    }
}
