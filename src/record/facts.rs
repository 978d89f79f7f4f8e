//! What the cluster says of the plan's topics.

use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::ids::{Partition, Place, TopicId};

/// Indexed by topic.
#[derive(Clone, Debug)]
pub(crate) struct Facts(pub(crate) Arc<[TopicFacts]>);

impl Facts {
    /// All its partitions.
    pub(crate) fn places(&self, topic: TopicId) -> impl Iterator<Item = Place> + use<> {
        (0..self[topic].partitions).map(move |partition| (topic, Partition(partition)))
    }
}

impl std::ops::Index<TopicId> for Facts {
    type Output = TopicFacts;

    fn index(&self, topic: TopicId) -> &TopicFacts {
        &self.0[topic.0]
    }
}

#[derive(Clone, Debug)]
pub(crate) struct TopicFacts {
    /// Another for a topic that was deleted and made again.
    pub(crate) id: u128,
    pub(crate) partitions: i32,
    pub(crate) max_bytes: usize,
    pub(crate) is_compacted: bool,
    /// How far a timestamp may be from the broker's clock, in milliseconds.
    pub(crate) timestamp_skew: RangeInclusive<i64>,
    pub(crate) tombstones_last_ms: i64,
    pub(crate) may_write: bool,
}

impl TopicFacts {
    /// The record's own timestamp, unless the broker might refuse it by the time it is sent.
    pub(crate) fn timestamp_for(&self, own: Option<i64>, unix_ms: i64) -> i64 {
        const MARGIN_MS: i64 = 60_000;
        let (before, after) = (*self.timestamp_skew.start(), *self.timestamp_skew.end());
        let safe = before - (before / 2).max(-MARGIN_MS)..=after - (after / 2).min(MARGIN_MS);
        own.filter(|&own| own > 0 && safe.contains(&own.saturating_sub(unix_ms))).unwrap_or(unix_ms)
    }
}
