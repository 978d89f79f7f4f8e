//! Brings a task's local copy up to the end of its changelogs.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Key, Kind, Log, Space, Storage, Value, format};
use crate::error::Error;
use crate::ids::Offset;
use crate::record::{Outbox, Outgoing, Record};

/// How far a local copy reflects its changelogs. It is written together with the data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Positions {
    /// Topic ids differ between clusters, and after a topic is made again.
    pub(crate) ledger_topic: u128,
    pub(crate) state_topic: u128,
    pub(crate) ledger: Offset,
    pub(crate) state: Offset,
    /// When the copy last lacked nothing, or when it was begun from nothing.
    pub(crate) whole_at: i64,
    /// It reflected every order below this offset then, so it holds nothing that those erased.
    pub(crate) orders: Offset,
}

impl Positions {
    pub(crate) fn of(&mut self, log: Log) -> &mut Offset {
        match log {
            Log::Ledger => &mut self.ledger,
            Log::State => &mut self.state,
        }
    }

    pub(crate) fn append_to(&self, entries: &mut Outbox) {
        let (key, value) = (Kind::Positions.only_key(), format::encode(self).unwrap_or_default());
        entries.push(Outgoing::entry(&key, Some(&value)));
    }

    /// Why a copy at these positions cannot be caught up, if so. `empty` is a copy of nothing.
    fn flaw(&self, empty: &Self, ends: [Offset; 2], tombstones_last_ms: [i64; 2]) -> Option<&'static str> {
        let (own, age) = ([self.ledger, self.state], empty.whole_at.saturating_sub(self.whole_at));
        // One marker follows the last record that a copy reflects.
        let may_miss_deletions = |log: usize| own[log].next() < ends[log] && age >= tombstones_last_ms[log];
        if (self.ledger_topic, self.state_topic) != (empty.ledger_topic, empty.state_topic) {
            Some("it was made from other changelog topics")
        } else if (0..2).any(|log| own[log] > ends[log]) {
            Some("it is ahead of its changelog")
        } else if (0..2).any(may_miss_deletions) {
            Some("the changelog may have forgotten deletions since")
        } else {
            None
        }
    }
}

pub(crate) struct Loader {
    space: Space,
    positions: Positions,
    /// Only the last value of a key is written.
    merged: foldhash::HashMap<Key, Value>,
    bytes: usize,
    changed: bool,
    has_loaded: bool,
}

impl Loader {
    /// Continues the local copy where that is safe, and else starts it again.
    /// `empty` holds the topic ids, the changelogs' first offsets and the time. The arrays are indexed by log.
    pub(crate) fn open(
        storage: &dyn Storage,
        space: Space,
        empty: Positions,
        ends: [Offset; 2],
        tombstones_last_ms: [i64; 2],
    ) -> Result<Self, Error> {
        let mut positions = empty;
        if let Some(stored) = storage.get(space, &Kind::Positions.only_key())? {
            let local = format::decode::<Positions>(&stored).ok();
            match local.map_or(Some("it cannot be read"), |local| local.flaw(&empty, ends, tombstones_last_ms)) {
                None => positions = local.unwrap_or(empty),
                Some(flaw) => {
                    tracing::warn!("rebuilding a partition's local state from Kafka: {flaw}");
                    storage.wipe(space)?;
                }
            }
        }
        // What retention took from the ledger has expired.
        positions.ledger = positions.ledger.max(empty.ledger);
        positions.state = positions.state.max(empty.state);
        Ok(Self { space, positions, merged: foldhash::HashMap::default(), bytes: 0, changed: false, has_loaded: false })
    }

    pub(crate) fn missing(&mut self, log: Log, end: Offset) -> Range<Offset> {
        *self.positions.of(log)..end
    }

    pub(crate) fn load(&mut self, log: Log, record: Record<'_>) -> Result<(), Error> {
        let Some(key) = record.key.filter(|key| Kind::of(key).is_some_and(|kind| kind != Kind::Positions)) else {
            return Err(Error::Unsafe(format!(
                "a changelog holds a record that this release did not write, in partition {} at offset {}. \
                 Run the release that wrote it, and let nothing else write to the application's topics.",
                record.partition, record.offset
            )));
        };
        let value = Value::from_slice(record.value.unwrap_or_default());
        self.bytes += value.len();
        match self.merged.insert(Key::from_slice(key), value) {
            Some(old) => self.bytes -= old.len(),
            None => self.bytes += size_of::<(Key, Value)>() + key.len(),
        }
        *self.positions.of(log) = record.offset.next();
        (self.changed, self.has_loaded) = (true, true);
        Ok(())
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn flush(&mut self, storage: &dyn Storage) -> Result<(), Error> {
        if !std::mem::take(&mut self.changed) {
            return Ok(());
        }
        let mut entries = Outbox::default();
        for (key, value) in self.merged.drain() {
            let value = (!value.is_empty()).then_some(&*value);
            entries.push(Outgoing::entry(&key, value));
        }
        self.bytes = 0;
        self.positions.append_to(&mut entries);
        storage.write(self.space, &entries)
    }

    /// Call it once both changelogs are read to their ends.
    pub(crate) fn finish(mut self, storage: &dyn Storage, unix_ms: i64, orders: Offset) -> Result<Positions, Error> {
        self.changed |= self.has_loaded || self.positions.orders != orders;
        (self.positions.whole_at, self.positions.orders) = (unix_ms, orders);
        self.flush(storage).map(|()| self.positions)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOCAL: Positions = Positions {
        ledger_topic: 1,
        state_topic: 2,
        ledger: Offset(10),
        state: Offset(20),
        whole_at: 1000,
        orders: Offset(3),
    };

    #[test]
    fn a_copy_is_continued_only_where_that_is_safe() {
        let flaw =
            |empty: Positions, ledger, state| LOCAL.flaw(&empty, [Offset(ledger), Offset(state)], [i64::MAX, 500]);
        assert_eq!(flaw(LOCAL, 50, 50), None);
        assert!(flaw(Positions { ledger_topic: 9, ..LOCAL }, 50, 50).is_some());
        assert!(flaw(Positions { state_topic: 9, ..LOCAL }, 50, 50).is_some());
        assert!(flaw(LOCAL, 9, 50).is_some());
        assert!(flaw(LOCAL, 50, 19).is_some());
        assert!(flaw(Positions { whole_at: 1500, ..LOCAL }, 50, 50).is_some());
        assert_eq!(flaw(Positions { whole_at: 1500, ..LOCAL }, 50, 21), None);
        assert!(LOCAL.flaw(&Positions { whole_at: 1500, ..LOCAL }, [Offset(50), Offset(21)], [500, 500]).is_some());
    }

    #[test]
    fn stored_positions_never_change() {
        assert_eq!(&*format::encode(&LOCAL).unwrap(), b"\x01\x01\x02\x14\x28\xfb\xd0\x07\x06");
    }
}
