//! When a provider was down, which tells the dead letters of an outage from the others.

use std::ops::RangeInclusive;

use crate::time::overlap;

/// A letter that was written this close to a sign of an outage belongs to it. By default a breaker shows itself every 30 s.
const REACH_MS: i64 = 60_000;

/// As far as they are known.
#[derive(Clone, Debug, Default)]
pub(crate) struct Outages(Vec<RangeInclusive<i64>>);

impl Outages {
    const MOST: usize = 64;

    pub(crate) fn note(&mut self, unix_ms: i64) {
        self.add(unix_ms.saturating_sub(REACH_MS)..=unix_ms.saturating_add(REACH_MS));
    }

    pub(crate) fn pooled<'a>(all: impl Iterator<Item = &'a Self>) -> Self {
        let mut pool = Self::default();
        all.for_each(|outages| pool.merge(outages));
        pool
    }

    pub(crate) fn meet(&self, span: &RangeInclusive<i64>) -> bool {
        self.0.iter().any(|outage| overlap(outage, span))
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|span| self.add(span.clone()));
    }

    fn add(&mut self, new: RangeInclusive<i64>) {
        let met = self.0.extract_if(.., |span| overlap(span, &new));
        let whole = met.fold(new.clone(), |a, b| *a.start().min(b.start())..=*a.end().max(b.end()));
        self.0.insert(self.0.partition_point(|span| span.start() < whole.start()), whole);
        self.0.drain(..self.0.len().saturating_sub(Self::MOST));
    }
}
