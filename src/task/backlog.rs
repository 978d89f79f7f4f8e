//! How many dead letters are open and since when, in bounded memory.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::{Letter, State};
use crate::guard::Outages;
use crate::record::Cause;
use crate::time::age;

/// The dead letters that are not settled. Those from before a partition came to this instance are counted in the
/// background, and are missing for the first moments.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LetterStatus {
    /// Transient ones, and those whose redrive has been ordered.
    pub waiting: u64,
    /// Of those, the ones that were written during an outage, and so need only a redrive.
    pub from_outage: u64,
    /// Since it was written.
    pub oldest_waiting: Option<Duration>,
    /// Permanent ones.
    pub parked: u64,
    /// Since it was written.
    pub oldest_parked: Option<Duration>,
}

impl LetterStatus {
    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            waiting: self.waiting + other.waiting,
            from_outage: self.from_outage + other.from_outage,
            oldest_waiting: self.oldest_waiting.max(other.oldest_waiting),
            parked: self.parked + other.parked,
            oldest_parked: self.oldest_parked.max(other.oldest_parked),
        }
    }
}

/// Counts by time, in spans that widen as they get many. A count may be negative, so that it also holds changes.
#[derive(Clone, Debug, Default)]
struct Heap {
    counts: BTreeMap<i64, i64>,
    /// A span is two to this power, in milliseconds.
    width: u32,
}

impl Heap {
    const MOST_SPANS: usize = 512;

    fn add(&mut self, unix_ms: i64, count: i64) {
        let span = unix_ms >> self.width << self.width;
        let sum = self.counts.entry(span).or_default();
        *sum += count;
        if *sum == 0 {
            self.counts.remove(&span);
        } else if self.counts.len() > Self::MOST_SPANS {
            self.widen(self.width + 1);
        }
    }

    fn widen(&mut self, width: u32) {
        self.width = width;
        std::mem::take(&mut self.counts).into_iter().for_each(|(span, count)| self.add(span, count));
    }

    fn merge(&mut self, other: &Self) {
        if self.width < other.width {
            self.widen(other.width);
        }
        other.counts.iter().for_each(|(&span, &count)| self.add(span, count));
    }

    /// The newest first. Where the broker sets timestamps, a letter is taken out at a later time than it was put in.
    fn spans(&self) -> impl Iterator<Item = (RangeInclusive<i64>, u64)> {
        let (mut owed, mut left) = (0, self.counts.values().sum::<i64>());
        self.counts.iter().rev().filter_map(move |(&start, &count)| {
            let open = (count - owed).min(left).max(0);
            (owed, left) = ((owed - count).max(0), left - open);
            (open > 0).then(|| (start..=start.saturating_add((1 << self.width) - 1), open.unsigned_abs()))
        })
    }
}

/// Of one partition, or a change to that.
#[derive(Clone, Debug, Default)]
pub(crate) struct Backlog {
    waiting: Heap,
    parked: Heap,
    pub(crate) outages: Outages,
}

impl Backlog {
    pub(crate) fn count(&mut self, letter: &Letter<'_>, state: State) {
        self.add(letter.error == Cause::BreakerOpen.name(), state, letter.record.timestamp.unwrap_or(0));
    }

    fn add(&mut self, was_turned_away: bool, state: State, written: i64) {
        if was_turned_away {
            self.outages.note(written);
        }
        match state {
            State::Waiting | State::Queued => self.waiting.add(written, 1),
            State::Parked => self.parked.add(written, 1),
            _ => {}
        }
    }

    pub(super) fn note_written(&mut self, cause: Cause, is_transient: bool, written: i64) {
        self.add(cause == Cause::BreakerOpen, if is_transient { State::Waiting } else { State::Parked }, written);
    }

    pub(super) fn note_redriven(&mut self, written: i64) {
        self.waiting.add(written, -1);
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.waiting.merge(&other.waiting);
        self.parked.merge(&other.parked);
        self.outages.merge(&other.outages);
    }

    /// `outages` are those of every partition, since a quiet one may have seen no sign of its own.
    pub(crate) fn status(&self, outages: &Outages, unix_ms: i64) -> LetterStatus {
        let oldest = |heap: &Heap| heap.spans().last().map(|(span, _)| age(*span.start(), unix_ms));
        LetterStatus {
            waiting: self.waiting.spans().map(|(_, count)| count).sum(),
            from_outage: self.waiting.spans().filter(|(span, _)| outages.meet(span)).map(|(_, count)| count).sum(),
            oldest_waiting: oldest(&self.waiting),
            parked: self.parked.spans().map(|(_, count)| count).sum(),
            oldest_parked: oldest(&self.parked),
        }
    }
}

#[test]
fn counts_stay_exact_in_bounded_memory_and_only_letters_near_an_outage_belong_to_it() {
    let (mut backlog, mut change, end) = (Backlog::default(), Backlog::default(), 10_000_000);
    for written in (0..end).step_by(100) {
        backlog.note_written(if written < 9_000_000 { Cause::Timeout } else { Cause::BreakerOpen }, true, written);
    }
    (0..end / 2).step_by(100).for_each(|written| change.note_redriven(written));
    backlog.merge(&change);
    let (status, span) = (backlog.status(&backlog.outages, end), 2 * end as u64 / Heap::MOST_SPANS as u64);
    assert!(backlog.waiting.counts.len() <= Heap::MOST_SPANS);
    assert_eq!((status.waiting, status.parked, status.oldest_parked), (50_000, 0, None));
    assert!((10_600..10_600 + span / 100).contains(&status.from_outage), "{status:?}");
    assert!((5_000_000..5_000_000 + u128::from(span)).contains(&status.oldest_waiting.unwrap().as_millis()));
}

#[test]
fn letters_leave_the_count_although_the_broker_gave_them_other_times() {
    for skew in [-7i64, 7] {
        let mut backlog = Backlog::default();
        [100, 200, 300].into_iter().for_each(|written| backlog.note_written(Cause::Timeout, true, written));
        let mut left_after = |written| {
            backlog.note_redriven(written + skew);
            backlog.status(&Outages::default(), 400).waiting
        };
        assert_eq!([100, 200, 300].map(&mut left_after), [2, 1, 0]);
    }
}
