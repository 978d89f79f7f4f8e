//! Counts of recent events, in constant memory.

use std::time::{Duration, Instant};

const BUCKETS: usize = 10;

/// How many events fell in about the last `length`, and how many of those were marked.
pub(super) struct Window {
    bucket_length: Duration,
    /// The newest first.
    buckets: [Counts; BUCKETS],
    newest_began: Instant,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Counts {
    pub(super) all: u64,
    pub(super) marked: u64,
}

impl Window {
    pub(super) fn new(length: Duration, now: Instant) -> Self {
        Self { bucket_length: length / BUCKETS as u32, buckets: Default::default(), newest_began: now }
    }

    pub(super) fn add(&mut self, marked: bool, now: Instant) {
        self.slide(now);
        self.buckets[0].all += 1;
        self.buckets[0].marked += u64::from(marked);
    }

    pub(super) fn counts(&mut self, now: Instant) -> Counts {
        self.slide(now);
        let sum = |count: fn(&Counts) -> u64| self.buckets.iter().map(count).sum();
        Counts { all: sum(|bucket| bucket.all), marked: sum(|bucket| bucket.marked) }
    }

    fn slide(&mut self, now: Instant) {
        for _ in 0..BUCKETS {
            if now < self.newest_began + self.bucket_length {
                return;
            }
            self.newest_began += self.bucket_length;
            self.buckets.rotate_right(1);
            self.buckets[0] = Counts::default();
        }
        self.newest_began = now;
    }
}
