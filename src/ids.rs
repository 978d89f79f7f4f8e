//! The numbers that must not be mistaken for one another.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// A position in a Kafka partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Offset(pub i64);

impl Offset {
    pub(crate) const MAX: Self = Self(i64::MAX);

    pub(crate) fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    /// `runs` ascend.
    pub(crate) fn is_in(self, runs: &[Range<Self>]) -> bool {
        runs.get(runs.partition_point(|run| run.end <= self)).is_some_and(|run| run.start <= self)
    }

    /// How many offsets lie from here to `end`.
    pub(crate) fn until(self, end: Self) -> u64 {
        u64::try_from(end.0.saturating_sub(self.0)).unwrap_or(0)
    }
}

impl fmt::Display for Offset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The number of a Kafka partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Partition(pub i32);

impl Partition {
    /// Where Java's producer puts the key, as does librdkafka's with `partitioner=murmur2_random`.
    pub(crate) fn of_key(key: &[u8], partitions: i32) -> Self {
        Self((murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7fff_ffff).cast_signed() % partitions)
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// How many times a task's input has been replayed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Generation(pub(crate) u32);

/// A topic's place in the plan.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct TopicId(pub(crate) usize);

/// An external service's place in the plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ExternalId(pub(crate) usize);

/// The unit of ownership: one partition of one stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct TaskId {
    pub(crate) stream: usize,
    pub(crate) partition: Partition,
}

/// Names an unfinished record within its task.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Slot(pub(crate) usize);

pub(crate) type Place = (TopicId, Partition);

/// Where a task reads records from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum Source {
    Input,
    DeadLetters,
    /// A later inlet of the stream, by its index.
    Joined(u8),
}

impl Source {
    pub(crate) fn of_inlet(index: usize) -> Self {
        if index == 0 { Self::Input } else { Self::Joined(index as u8) }
    }

    pub(crate) fn inlet(self) -> usize {
        if let Self::Joined(index) = self { index.into() } else { 0 }
    }

    /// The input, the dead letters, and then the later inlets.
    pub(crate) fn index(self) -> usize {
        if self == Self::Input { 0 } else { 1 + self.inlet() }
    }
}

#[test]
fn keys_go_where_java_puts_them() {
    // The hashes are those of Kafka's own UtilsTest.
    for (key, hash) in [("21", -973_932_308i32), ("foobar", -790_332_482), ("abc", 479_470_107)] {
        assert_eq!(Partition::of_key(key.as_bytes(), 1_000_003), Partition((hash & i32::MAX) % 1_000_003));
    }
}
