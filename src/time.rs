//! The time, as a driver hands it to the core.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

/// No setting may be longer, so adding one to an `Instant` cannot overflow.
pub(crate) const LONGEST: Duration = Duration::from_secs(100 * 365 * DAY.as_secs());
pub(crate) const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// One reading of both clocks: timers use the first, stored data the second.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Now {
    pub(crate) instant: Instant,
    pub(crate) unix_ms: i64,
}

pub(crate) fn millis(duration: Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)
}

pub(crate) fn unix_ms(time: std::time::SystemTime) -> i64 {
    time.duration_since(std::time::UNIX_EPOCH).map_or(0, millis)
}

/// Zero for a time that another clock has put in the future.
pub(crate) fn age(of: i64, unix_ms: i64) -> Duration {
    Duration::from_millis(unix_ms.saturating_sub(of).try_into().unwrap_or(0))
}

pub(crate) fn overlap(a: &RangeInclusive<i64>, b: &RangeInclusive<i64>) -> bool {
    a.start() <= b.end() && b.start() <= a.end()
}
