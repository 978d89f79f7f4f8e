//! One partition in memory.

use std::ops::Range;

use crate::ids::{Offset, Partition};
use crate::record::{Feed, Fetched, Head, Outgoing, OwnedRecord, Record};

/// Markers, and records that were aborted or compacted away, are gaps between offsets.
#[derive(Default)]
pub(super) struct Log {
    records: Vec<OwnedRecord>,
    start: Offset,
    end: Offset,
}

impl Log {
    pub(super) const EMPTY: &Self = &Self { records: Vec::new(), start: Offset(0), end: Offset(0) };

    fn index_of(&self, offset: Offset) -> usize {
        self.records.partition_point(|record| record.view().offset < offset)
    }

    pub(super) fn from(&self, offset: Offset) -> impl Iterator<Item = Record<'_>> {
        self.records[self.index_of(offset)..].iter().map(OwnedRecord::view)
    }

    pub(super) fn extent(&self) -> Range<Offset> {
        self.start..self.end
    }

    pub(super) fn append(&mut self, partition: Partition, record: Outgoing<'_>) -> Offset {
        let (offset, Outgoing { timestamp, key, value, headers, .. }) = (self.end, record);
        let timestamp = Some(timestamp);
        self.records.push(OwnedRecord::new(Record { partition, offset, timestamp, key, value, headers }));
        self.end = offset.next();
        offset
    }

    pub(super) fn append_marker(&mut self) {
        self.end = self.end.next();
    }

    pub(super) fn remove(&mut self, offset: Offset) {
        if self.from(offset).next().is_some_and(|record| record.offset == offset) {
            self.records.remove(self.index_of(offset));
        }
    }

    pub(super) fn delete_before(&mut self, offset: Offset) {
        self.start = offset.clamp(self.start, self.end);
        self.records.drain(..self.index_of(offset));
    }
}

/// Reads a log up to `end`.
pub(super) struct Cursor<'a> {
    pub(super) log: &'a Log,
    pub(super) position: &'a mut Offset,
    pub(super) end: Offset,
}

impl Feed for Cursor<'_> {
    fn next(&mut self) -> Option<Fetched<'_>> {
        if *self.position >= self.end {
            return None;
        }
        let record = self.log.from(*self.position).next().filter(|record| record.offset < self.end);
        *self.position = record.map_or(self.end, |record| record.offset.next());
        Some(record.map_or(Fetched::End(self.end), Fetched::Record))
    }

    fn head(&mut self) -> Head {
        match self.log.from(*self.position).next().filter(|record| record.offset < self.end) {
            Some(record) => Head::Record(record.timestamp),
            None if *self.position < self.end => Head::End,
            None => Head::CaughtUp,
        }
    }
}
