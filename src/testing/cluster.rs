//! Kafka's logs, offsets and transactions, in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::log::Log;
use crate::ids::{Offset, Partition, Place, TopicId};
use crate::record::{Facts, Outgoing, Record, TopicFacts};
use crate::restore::GroupOffset;
use crate::topology::Plan;

/// A transactional id, which is also a static member's.
pub(super) type Identity = u64;

/// One producer of an identity. A later one fences it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Producer {
    identity: Identity,
    epoch: u64,
}

pub(super) struct Fenced;

#[derive(Default)]
struct Transaction {
    records: Vec<(Place, Offset)>,
    offsets: Vec<(Place, GroupOffset)>,
}

pub(super) struct MemoryCluster {
    pub(super) facts: Facts,
    logs: BTreeMap<Place, Log>,
    pub(super) offsets: BTreeMap<Place, GroupOffset>,
    /// Every topic's records, in the order they were committed.
    history: Vec<(Place, Offset)>,
    epochs: BTreeMap<Identity, u64>,
    open: BTreeMap<Identity, Transaction>,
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
            may_write: true,
        };
        let (logs, offsets, history, epochs, open) = Default::default();
        Self { facts: Facts((0..plan.topics.len()).map(topic).collect()), logs, offsets, history, epochs, open }
    }

    pub(super) fn log(&mut self, place: Place) -> &mut Log {
        self.logs.entry(place).or_default()
    }

    pub(super) fn view(&self, place: Place) -> &Log {
        self.logs.get(&place).unwrap_or(Log::EMPTY)
    }

    /// Creates those of the plan's topics that are new.
    pub(super) fn add_topics(&mut self, plan: &Plan) {
        let like_the_first = |index| TopicFacts { id: index as u128 + 1, ..self.facts[TopicId(0)].clone() };
        let topic = |index| self.facts.0.get(index).cloned().unwrap_or_else(|| like_the_first(index));
        self.facts = Facts((0..plan.topics.len()).map(topic).collect());
    }

    /// What a `read_committed` reader can reach: it ends at the first record of an open transaction.
    pub(super) fn stable_extent(&self, place: Place) -> Range<Offset> {
        let extent = self.logs.get(&place).map(Log::extent).unwrap_or_default();
        let firsts = self.open.values().filter_map(|open| open.records.iter().find(|record| record.0 == place));
        extent.start..firsts.map(|record| record.1).fold(extent.end, Offset::min)
    }

    /// Whose open transactions have written to this partition, or hold an offset for it.
    pub(super) fn writers_of(&self, place: Place) -> impl Iterator<Item = Identity> {
        let touches = move |open: &Transaction| {
            open.records.iter().any(|it| it.0 == place) || open.offsets.iter().any(|it| it.0 == place)
        };
        self.open.iter().filter(move |(_, open)| touches(open)).map(|(&identity, _)| identity)
    }

    pub(super) fn is_offset_stable(&self, place: Place) -> bool {
        self.open.values().flat_map(|open| &open.offsets).all(|pending| pending.0 != place)
    }

    fn store(&mut self, record: Outgoing<'_>) -> (Place, Offset) {
        let by_key = Partition::of_key(record.key.unwrap_or_default(), self.facts[record.topic].partitions);
        let place = (record.topic, record.partition.unwrap_or(by_key));
        (place, self.log(place).append(place.1, record))
    }

    /// Outside any transaction.
    pub(super) fn append(&mut self, record: Outgoing<'_>) -> Offset {
        let stored = self.store(record);
        self.history.push(stored);
        stored.1
    }

    /// Aborts what the identity has open, as both a new producer and a transaction's timeout do.
    pub(super) fn fence(&mut self, identity: Identity) -> Producer {
        self.close(identity, false);
        let epoch = self.epochs.entry(identity).or_default();
        *epoch += 1;
        Producer { identity, epoch: *epoch }
    }

    fn transaction_of(&mut self, producer: Producer) -> Result<&mut Transaction, Fenced> {
        if self.epochs.get(&producer.identity) != Some(&producer.epoch) {
            return Err(Fenced);
        }
        Ok(self.open.entry(producer.identity).or_default())
    }

    pub(super) fn write(&mut self, producer: Producer, record: Outgoing<'_>) -> Result<Offset, Fenced> {
        self.transaction_of(producer)?;
        let stored = self.store(record);
        self.transaction_of(producer)?.records.push(stored);
        Ok(stored.1)
    }

    pub(super) fn stage_offset(&mut self, producer: Producer, place: Place, offset: GroupOffset) -> Result<(), Fenced> {
        self.transaction_of(producer).map(|open| open.offsets.push((place, offset)))
    }

    pub(super) fn commit(&mut self, producer: Producer) -> Result<(), Fenced> {
        self.transaction_of(producer).map(drop).map(|()| self.close(producer.identity, true))
    }

    pub(super) fn abort(&mut self, producer: Producer) -> Result<(), Fenced> {
        self.transaction_of(producer).map(drop).map(|()| self.close(producer.identity, false))
    }

    /// Where the producer's open transaction begins, which tells it from its other ones.
    pub(super) fn open_transaction(&self, producer: Producer) -> Option<(Place, Offset)> {
        self.open.get(&producer.identity)?.records.first().copied()
    }

    fn close(&mut self, identity: Identity, commits: bool) {
        let Transaction { records, offsets } = self.open.remove(&identity).unwrap_or_default();
        for place in records.iter().map(|record| record.0).collect::<BTreeSet<_>>() {
            self.log(place).append_marker();
        }
        if commits {
            self.history.extend(records);
            self.offsets.extend(offsets);
        } else {
            records.into_iter().rev().for_each(|(place, offset)| self.log(place).remove(offset));
        }
    }

    /// What has been committed after the first `seen` records, which it moves on.
    pub(super) fn news(&self, seen: &mut usize) -> impl Iterator<Item = (TopicId, Record<'_>)> + use<'_> {
        self.history[std::mem::replace(seen, self.history.len())..].iter().filter_map(|(place, offset)| {
            let record = self.logs.get(place)?.from(*offset).next().filter(|record| record.offset == *offset)?;
            Some((place.0, record))
        })
    }
}
