//! Records waiting to be written, with no allocation per record.

use super::{Headers, Shape};
use crate::ids::{Partition, TopicId};

/// A record on its way to Kafka.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Outgoing<'a> {
    pub(crate) topic: TopicId,
    /// `None` leaves the choice to the key, as Java's producer makes it.
    pub(crate) partition: Option<Partition>,
    pub(crate) timestamp: i64,
    pub(crate) key: Option<&'a [u8]>,
    pub(crate) value: Option<&'a [u8]>,
    pub(crate) headers: Headers<'a>,
}

impl<'a> Outgoing<'a> {
    /// Of a store. No value deletes the key.
    pub(crate) fn entry(key: &'a [u8], value: Option<&'a [u8]>) -> Self {
        Self { key: Some(key), value, ..Self::default() }
    }

    /// At least the size of an uncompressed batch that holds only this record.
    pub(crate) fn size(&self) -> usize {
        const BATCH_AND_RECORD_FRAMING: usize = 61 + 36;
        let fields = self.key.map_or(0, <[u8]>::len) + self.value.map_or(0, <[u8]>::len);
        BATCH_AND_RECORD_FRAMING + fields + self.headers.packed().len()
    }
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    topic: u32,
    /// Negative for none.
    partition: Partition,
    timestamp: i64,
    shape: Shape,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Outbox {
    entries: Vec<Entry>,
    bytes: Vec<u8>,
}

impl Outbox {
    /// What a record takes here, beside its bytes.
    pub(crate) const OVERHEAD: usize = size_of::<Entry>();

    /// With just the room for these entries of a store. One that doubles leaves as much again to the allocator.
    pub(crate) fn of_entries<'a>(entries: impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + Clone) -> Self {
        let size = |(count, bytes), (key, value): (&[u8], Option<&[u8]>)| {
            (count + 1, bytes + key.len() + value.map_or(0, <[u8]>::len))
        };
        // The positions follow them.
        let (count, bytes) = entries.clone().fold((1, 128), size);
        let mut all = Self { entries: Vec::with_capacity(count), bytes: Vec::with_capacity(bytes) };
        entries.for_each(|(key, value)| all.push(Outgoing::entry(key, value)));
        all
    }

    pub(crate) fn push(&mut self, record: Outgoing<'_>) {
        let Outgoing { topic, partition, timestamp, key, value, headers } = record;
        let (topic, partition) = (topic.0 as u32, partition.unwrap_or(Partition(-1)));
        self.entries.push(Entry { topic, partition, timestamp, shape: Shape::of(key, value, headers) });
        for part in [key.unwrap_or_default(), value.unwrap_or_default(), headers.packed()] {
            self.bytes.extend_from_slice(part);
        }
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = Outgoing<'_>> {
        let mut rest = self.bytes.as_slice();
        self.entries.iter().map(move |&Entry { topic, partition, timestamp, shape }| {
            let (key, value, headers) = shape.cut(&mut rest);
            let (topic, partition) = (TopicId(topic as usize), (partition.0 >= 0).then_some(partition));
            Outgoing { topic, partition, timestamp, key, value, headers }
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(crate) fn memory(&self) -> usize {
        self.bytes.len() + self.entries.len() * Self::OVERHEAD
    }

    pub(crate) fn capacity(&self) -> usize {
        self.bytes.capacity() + self.entries.capacity() * Self::OVERHEAD
    }

    pub(crate) fn end(&self) -> (usize, usize) {
        (self.entries.len(), self.bytes.len())
    }

    /// To an earlier `end`.
    pub(crate) fn truncate(&mut self, (entries, bytes): (usize, usize)) {
        self.entries.truncate(entries);
        self.bytes.truncate(bytes);
    }

    pub(crate) fn clear(&mut self) {
        self.entries.clear();
        self.bytes.clear();
    }

    /// Hands the records over, and keeps room for as many again.
    pub(crate) fn take(&mut self) -> Self {
        let entries = Vec::with_capacity(self.entries.len());
        let bytes = Vec::with_capacity(self.bytes.len());
        std::mem::replace(self, Self { entries, bytes })
    }
}
