//! Kafka in memory, as a `read_committed` reader sees it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::engine::Batch;
use crate::ids::{Offset, Partition, TopicId};
use crate::record::{Feed, Fetched, Outgoing, OwnedRecord, Record};
use crate::restore::{Cluster, GroupOffset, Interrupted, Place, Point, Reader};
use crate::topology::{Facts, Plan, TopicFacts};

#[derive(Default)]
pub(super) struct Log {
    records: Vec<OwnedRecord>,
    start: Offset,
    /// Past the last record where markers or aborted records follow it.
    end: Offset,
}

impl Log {
    pub(super) fn from(&self, offset: Offset) -> impl Iterator<Item = Record<'_>> {
        let first = self.records.partition_point(|record| record.view().offset < offset);
        self.records[first..].iter().map(OwnedRecord::view)
    }

    pub(super) fn extent(&self) -> Range<Offset> {
        self.start..self.end
    }

    pub(super) fn delete_before(&mut self, offset: Offset) {
        self.start = offset.clamp(self.start, self.end);
        self.records.retain(|record| record.view().offset >= offset);
    }
}

pub(super) struct MemoryCluster {
    facts: Facts,
    logs: BTreeMap<Place, Log>,
    pub(super) offsets: BTreeMap<Place, GroupOffset>,
    /// Every topic's records, in the order they were committed.
    history: Vec<(Place, Offset)>,
}

impl MemoryCluster {
    pub(super) fn new(plan: &Plan, partitions: i32, max_bytes: usize) -> Self {
        const HOUR_MS: i64 = 3_600_000;
        let topic = |index| TopicFacts {
            id: index as u128 + 1,
            partitions,
            max_bytes,
            is_compacted: false,
            timestamp_skew: -i64::MAX..=HOUR_MS,
            tombstones_last_ms: 24 * HOUR_MS,
        };
        let facts = Facts((0..plan.topics.len()).map(topic).collect());
        Self { facts, logs: BTreeMap::new(), offsets: BTreeMap::new(), history: Vec::new() }
    }

    pub(super) fn log(&mut self, place: Place) -> &mut Log {
        self.logs.entry(place).or_default()
    }

    fn place_of(&self, record: &Outgoing<'_>) -> Place {
        let hash = xxhash_rust::xxh3::xxh3_64(record.key.unwrap_or_default());
        let by_key = Partition((hash % self.facts[record.topic].partitions as u64) as i32);
        (record.topic, record.partition.unwrap_or(by_key))
    }

    pub(super) fn append(&mut self, record: Outgoing<'_>) -> Offset {
        let (place, Outgoing { timestamp, key, value, headers, .. }) = (self.place_of(&record), record);
        let log = self.log(place);
        let offset = log.end;
        log.records.push(OwnedRecord::new(Record {
            partition: place.1,
            offset,
            timestamp: Some(timestamp),
            key,
            value,
            headers,
        }));
        log.end = offset.next();
        self.history.push((place, offset));
        offset
    }

    /// Gives what `CommitEnd::Committed` carries.
    pub(super) fn commit(&mut self, plan: &Plan, batch: &Batch) -> Vec<[Option<Offset>; 2]> {
        let mut ends = Vec::new();
        for part in batch.iter() {
            part.outputs.iter().for_each(|record| _ = self.append(record));
            ends.push(
                part.logs.each_ref().map(|log| log.iter().fold(None, |_, record| Some(self.append(record).next()))),
            );
            let committed = GroupOffset { offset: part.offset, metadata: part.stamp.write("test") };
            self.offsets.insert((plan.streams[part.task.stream].input, part.task.partition), committed);
        }
        self.write_markers(batch);
        ends
    }

    pub(super) fn write_markers(&mut self, batch: &Batch) {
        let records =
            batch.iter().flat_map(|part| part.logs.iter().chain([&part.outputs])).flat_map(|records| records.iter());
        for place in records.map(|record| self.place_of(&record)).collect::<BTreeSet<_>>() {
            let log = self.log(place);
            log.end = log.end.next();
        }
    }

    pub(super) fn records(&self, topic: TopicId) -> impl Iterator<Item = Record<'_>> {
        let of_topic = self.history.iter().filter(move |(place, _)| place.0 == topic);
        of_topic.filter_map(|(place, offset)| {
            self.logs.get(place)?.from(*offset).next().filter(|record| record.offset == *offset)
        })
    }
}

impl Cluster for MemoryCluster {
    fn facts(&mut self) -> Result<Facts, Interrupted> {
        Ok(self.facts.clone())
    }

    fn stable_offsets(&mut self, places: &[Place]) -> Result<Vec<Option<GroupOffset>>, Interrupted> {
        self.glimpse_offsets(places)
    }

    fn glimpse_offsets(&mut self, places: &[Place]) -> Result<Vec<Option<GroupOffset>>, Interrupted> {
        Ok(places.iter().map(|place| self.offsets.get(place).cloned()).collect())
    }

    fn offsets_at(&mut self, places: &[Place], point: Point) -> Result<Vec<Offset>, Interrupted> {
        let find = |log: &Log| match point {
            Point::Start => log.start,
            Point::End => log.end,
            Point::Time(time) => log
                .from(log.start)
                .find(|record| record.timestamp >= Some(time))
                .map_or(log.end, |record| record.offset),
        };
        Ok(places.iter().map(|&place| find(self.log(place))).collect())
    }

    fn read(&mut self, spans: &[(Place, Range<Offset>)], reader: &mut Reader<'_>) -> Result<(), Interrupted> {
        for (index, (place, span)) in spans.iter().enumerate() {
            let mut records = self.log(*place).from(span.start).take_while(|record| record.offset < span.end);
            records.try_for_each(|record| reader(index, record))?;
        }
        Ok(())
    }
}

pub(super) struct Cursor<'a> {
    pub(super) log: &'a Log,
    pub(super) position: &'a mut Offset,
}

impl Feed for Cursor<'_> {
    fn next(&mut self) -> Option<Fetched<'_>> {
        if *self.position >= self.log.end {
            return None;
        }
        let record = self.log.from(*self.position).next();
        *self.position = record.map_or(self.log.end, |record| record.offset.next());
        Some(record.map_or(Fetched::End(self.log.end), Fetched::Record))
    }
}
