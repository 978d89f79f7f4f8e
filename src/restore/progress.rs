//! How far a restore has got, and how long it will take.

use std::time::{Duration, Instant};

use super::Span;

const REPORT_INTERVAL: Duration = Duration::from_secs(5);

/// Beginning a restore again costs a fraction of this.
const LONG: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Report {
    Moving { percent: u64, offsets_left: u64, time_left: Duration },
    StandingStill { since: Duration },
}

/// It counts offsets, since nobody knows how many records compaction has left.
pub(crate) struct Progress {
    began: Instant,
    total: u64,
    next_report: Instant,
    /// What was left at the last report that showed a change, and when that was.
    last_change: (u64, Instant),
    /// What was left up to `LONG` ago, and when.
    sample: (u64, Instant),
}

pub(crate) fn offsets_left(spans: &[Span]) -> u64 {
    spans.iter().map(|span| span.left.start.until(span.left.end)).sum()
}

impl Progress {
    pub(crate) fn new(spans: &[Span], now: Instant) -> Self {
        let total = offsets_left(spans);
        Self { began: now, total, next_report: now + REPORT_INTERVAL, last_change: (total, now), sample: (total, now) }
    }

    pub(crate) fn poll_report(&mut self, spans: &[Span], now: Instant) -> Option<Report> {
        if now < self.next_report {
            return None;
        }
        self.next_report = now + REPORT_INTERVAL;
        let left = offsets_left(spans);
        if left >= self.last_change.0 {
            return Some(Report::StandingStill { since: Duration::from_secs((now - self.last_change.1).as_secs()) });
        }
        self.last_change = (left, now);
        let time_left = Duration::from_secs(((now - self.began).as_secs_f64() * self.odds_against(left)).ceil() as u64);
        Some(Report::Moving { percent: 100 - (100 * left).div_ceil(self.total), offsets_left: left, time_left })
    }

    /// What is left for each offset that is read.
    fn odds_against(&self, left: u64) -> f64 {
        left as f64 / self.total.saturating_sub(left).max(1) as f64
    }

    /// Whether tasks that are read should begin without the others: those will take long, or are stuck.
    pub(crate) fn is_long(&mut self, spans: &[Span], now: Instant) -> bool {
        let (spent, left) = (now - self.began, offsets_left(spans));
        // The rate of late counts too, since a compacted start passes many offsets at once.
        let sample = (now - self.sample.1 >= LONG).then(|| std::mem::replace(&mut self.sample, (left, now)));
        sample.is_some_and(|(before, _)| left > before.saturating_sub(left))
            || spent >= LONG / 4 && spent.as_secs_f64() * self.odds_against(left) >= LONG.as_secs_f64()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::Offset;

    fn at(offset: i64) -> [Span; 1] {
        [Span { place: Default::default(), left: Offset(offset)..Offset(1000), owner: 0 }]
    }

    #[test]
    fn it_reports_the_time_left_and_for_how_long_it_has_stood_still() {
        let (began, seconds) = (Instant::now(), Duration::from_secs);
        let mut progress = Progress::new(&at(0), began);
        let mut report = |offset, time| progress.poll_report(&at(offset), began + seconds(time));
        assert_eq!(report(100, 4), None);
        assert_eq!(report(200, 5), Some(Report::Moving { percent: 20, offsets_left: 800, time_left: seconds(20) }));
        assert_eq!(report(200, 10), Some(Report::StandingStill { since: seconds(5) }));
        assert_eq!(report(200, 15), Some(Report::StandingStill { since: seconds(10) }));
    }

    #[test]
    fn a_restore_is_long_if_much_is_left_or_the_last_of_it_is_slow() {
        let began = Instant::now();
        let after = |millis| began + Duration::from_millis(millis);
        let is_long = |offset, millis| Progress::new(&at(0), began).is_long(&at(offset), after(millis));
        assert_eq!([is_long(0, 100), is_long(100, 300), is_long(900, 900)], [false, true, false]);
        let mut progress = Progress::new(&at(0), began);
        let slowing = [(900, 1000), (970, 2000), (975, 2500), (980, 3000)];
        assert_eq!(slowing.map(|(offset, ms)| progress.is_long(&at(offset), after(ms))), [false, false, false, true]);
    }
}
