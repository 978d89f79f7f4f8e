//! Kafka records as bytes: read, kept, and waiting to be written. And why one fails.

mod facts;
mod failure;
mod headers;
mod outbox;

pub(crate) use facts::{Facts, TopicFacts};
pub(crate) use failure::{Cause, Failure};
pub(crate) use headers::HeaderBuf;
pub use headers::{Header, Headers};
pub(crate) use outbox::{Outbox, Outgoing};

use crate::ids::{Offset, Partition};

/// A record as it is in Kafka. A redriven record is shown as it was in the input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record<'a> {
    /// The partition it was read from.
    pub partition: Partition,
    /// Its position there.
    pub offset: Offset,
    /// Milliseconds since 1970.
    pub timestamp: Option<i64>,
    /// What state and order are scoped to.
    pub key: Option<&'a [u8]>,
    /// `None` is a tombstone.
    pub value: Option<&'a [u8]>,
    /// In their order, repeated names included.
    pub headers: Headers<'a>,
}

/// A [`Record`] that owns its bytes, in one allocation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct OwnedRecord {
    partition: Partition,
    offset: Offset,
    timestamp: Option<i64>,
    shape: Shape,
    bytes: Box<[u8]>,
}

impl OwnedRecord {
    pub(crate) fn new(record: Record<'_>) -> Self {
        let Record { partition, offset, timestamp, key, value, headers } = record;
        let parts = [key.unwrap_or_default(), value.unwrap_or_default(), headers.packed()];
        Self { partition, offset, timestamp, shape: Shape::of(key, value, headers), bytes: parts.concat().into() }
    }

    pub(crate) fn view(&self) -> Record<'_> {
        let (key, value, headers) = self.shape.cut(&mut &*self.bytes);
        Record { partition: self.partition, offset: self.offset, timestamp: self.timestamp, key, value, headers }
    }

    pub(crate) fn size(&self) -> usize {
        self.bytes.len()
    }
}

/// The lengths of a key, a value and headers that lie one after another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Shape {
    key: Length,
    value: Length,
    headers: Length,
}

impl Shape {
    fn of(key: Option<&[u8]>, value: Option<&[u8]>, headers: Headers<'_>) -> Self {
        Self { key: Length::of(key), value: Length::of(value), headers: Length::of(Some(headers.packed())) }
    }

    fn cut<'a>(self, bytes: &mut &'a [u8]) -> (Option<&'a [u8]>, Option<&'a [u8]>, Headers<'a>) {
        let (key, value) = (self.key.cut(bytes), self.value.cut(bytes));
        (key, value, Headers::from_packed(self.headers.cut(bytes).unwrap_or_default()))
    }
}

/// The length of bytes that may be null. Kafka's own limit is 2 GiB, so it fits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Length(u32);

impl Length {
    const NULL: Self = Self(u32::MAX);

    fn of(bytes: Option<&[u8]>) -> Self {
        bytes.map_or(Self::NULL, |bytes| Self(bytes.len() as u32))
    }

    fn cut<'a>(self, bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
        if self == Self::NULL { None } else { bytes.split_off(..self.0 as usize) }
    }
}

/// What reading a partition gives.
#[derive(Debug)]
pub(crate) enum Fetched<'a> {
    Record(Record<'a>),
    /// No record is left below this offset: only transaction markers and aborted data were there.
    End(Offset),
}

/// The records of one partition that a driver has in hand.
pub(crate) trait Feed {
    fn next(&mut self) -> Option<Fetched<'_>>;

    /// What `next` would give.
    fn head(&mut self) -> Head;

    /// The keys of up to so many of the next records. It is only a hint, and may give fewer.
    fn keys_ahead(&mut self, _most: usize, _visit: &mut dyn FnMut(&[u8])) {}
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Head {
    /// With its timestamp.
    Record(Option<i64>),
    End,
    /// Nothing, and Kafka had no more at the last fetch.
    CaughtUp,
    /// Nothing, and more may be on its way.
    Unfetched,
}
