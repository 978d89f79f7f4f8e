//! What a restore asks of Kafka, real or modelled.

use std::ops::Range;

use crate::error::Error;
use crate::ids::{Offset, Place};
use crate::record::Record;

/// Each partition that is being read holds a fetch in memory.
pub(crate) const READ_AT_ONCE: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct GroupOffset {
    pub(crate) offset: Offset,
    pub(crate) metadata: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Point {
    Start,
    /// The high watermark, past transactions that are still open.
    End,
    /// The first record at or after this time, or else the end.
    Time(i64),
}

#[derive(Debug)]
pub(crate) enum Interrupted {
    /// The tasks are no longer wanted, or what was read of them is out of date.
    Cancelled,
    Failed(Error),
}

impl From<Interrupted> for Error {
    fn from(interrupted: Interrupted) -> Self {
        match interrupted {
            Interrupted::Cancelled => {
                Self::Kafka("a topic was cut while it was being read. Run the command again.".into())
            }
            Interrupted::Failed(error) => error,
        }
    }
}

impl From<Error> for Interrupted {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// What is still to be read of one partition.
pub(crate) struct Span {
    pub(crate) place: Place,
    pub(crate) left: Range<Offset>,
    /// The index of the task that it is read for.
    pub(super) owner: usize,
}

impl Span {
    pub(crate) fn new(place: Place, left: Range<Offset>) -> Self {
        Self { place, left, owner: 0 }
    }
}

/// When a read may end.
#[derive(Clone, Copy)]
pub(crate) enum Until {
    AllAreRead,
    /// So that a task with little to read need not wait for one with much.
    OneTaskIsRead,
}

impl Until {
    pub(crate) fn is_met(self, spans: &[Span]) -> bool {
        let is_read = |spans: &[Span]| spans.iter().all(|span| span.left.is_empty());
        is_read(spans) || matches!(self, Self::OneTaskIsRead) && spans.chunk_by(|a, b| a.owner == b.owner).any(is_read)
    }
}

pub(crate) type Reader<'a> = dyn FnMut(&Span, Record<'_>) -> Result<(), Error> + 'a;

/// Each call returns only once it has its answer, in the order of
/// the places.
pub(crate) trait Cluster {
    /// Waits until no open transaction could change them.
    fn stable_offsets(&mut self, places: &[Place]) -> Result<Vec<Option<GroupOffset>>, Interrupted>;

    /// Does not wait, so it suits partitions that others own.
    fn glimpse_offsets(&mut self, places: &[Place]) -> Result<Vec<Option<GroupOffset>>, Interrupted>;

    fn offsets_at(&mut self, places: &[Place], point: Point) -> Result<Vec<Offset>, Interrupted>;

    /// Reads the committed records of all the spans at once, and shortens each by what it has read.
    fn read(&mut self, spans: &mut [Span], until: Until, reader: &mut Reader<'_>) -> Result<(), Interrupted>;

    /// Deletes the records below `offset`, if Kafka allows it.
    fn cut(&mut self, place: Place, offset: Offset) -> Result<(), Interrupted>;

    /// From the start of each place to its end.
    fn extents(&mut self, places: &[Place]) -> Result<Vec<Range<Offset>>, Interrupted> {
        let (starts, ends) = (self.offsets_at(places, Point::Start)?, self.offsets_at(places, Point::End)?);
        Ok(starts.into_iter().zip(ends).map(|(start, end)| start..end).collect())
    }
}
