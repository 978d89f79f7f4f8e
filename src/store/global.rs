//! An instance's copy of a global table: each key's last value as the topic has it.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Key, Kind, Space, Storage, Value, format};
use crate::error::Error;
use crate::ids::{Offset, Partition};
use crate::record::{Outbox, Outgoing, Record, TopicFacts};

/// No task has this partition.
pub(crate) fn space(topic: &str) -> Space {
    Space::new(topic, Partition(-1))
}

fn key_of(key: &[u8]) -> Key {
    let mut stored = Kind::State.only_key();
    stored.extend_from_slice(key);
    stored
}

pub(crate) fn get(storage: &dyn Storage, space: Space, key: &[u8]) -> Result<Option<Value>, Error> {
    storage.get(space, &key_of(key))
}

/// Written together with the values.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Reflected {
    topic: u128,
    /// By partition.
    offsets: Vec<Offset>,
    /// When the copy last lacked nothing, or when it was begun from nothing.
    whole_at: i64,
}

pub(crate) struct GlobalCopy {
    space: Space,
    reflected: Reflected,
    /// Only the last value of a key is written.
    unwritten: foldhash::HashMap<Key, Option<Value>>,
    bytes: usize,
}

impl GlobalCopy {
    /// Continues the copy where that is safe, and else starts it again. `extents` are those of all the partitions.
    pub(crate) fn open(
        storage: &dyn Storage,
        (name, topic): (&str, &TopicFacts),
        extents: &[Range<Offset>],
        unix_ms: i64,
    ) -> Result<Self, Error> {
        let (space, offsets) = (space(name), extents.iter().map(|extent| extent.start).collect());
        let stored = storage.get(space, &Kind::Positions.only_key())?;
        let can_go_on = |it: &Reflected| {
            let own = || it.offsets.iter().zip(extents);
            let has_every_deletion = unix_ms.saturating_sub(it.whole_at) < topic.tombstones_last_ms
                || own().all(|(offset, extent)| *offset == extent.end);
            (it.topic, it.offsets.len()) == (topic.id, extents.len())
                && own().all(|(offset, extent)| (extent.start..=extent.end).contains(offset))
                && has_every_deletion
        };
        let reflected = stored.as_ref().and_then(|it| format::decode(it).ok()).filter(can_go_on);
        if stored.is_some() && reflected.is_none() {
            tracing::warn!(
                table = name,
                "loading a global table anew: its topic has changed, or may have forgotten deletions"
            );
            storage.wipe(space)?;
        }
        let reflected = reflected.unwrap_or(Reflected { topic: topic.id, offsets, whole_at: unix_ms });
        Ok(Self { space, reflected, unwritten: foldhash::HashMap::default(), bytes: 0 })
    }

    pub(crate) fn positions(&self) -> impl Iterator<Item = (Partition, Offset)> {
        (0..).map(Partition).zip(self.reflected.offsets.iter().copied())
    }

    /// A record with no key is passed over.
    pub(crate) fn add(&mut self, storage: &dyn Storage, record: Record<'_>) -> Result<(), Error> {
        const MOST_UNWRITTEN: usize = 4 << 20;
        self.pass_to(record.partition, record.offset.next());
        let Some(key) = record.key.map(key_of) else { return Ok(()) };
        self.bytes += size_of::<(Key, Value)>() + key.len() + record.value.map_or(0, <[u8]>::len);
        self.unwritten.insert(key, record.value.map(Value::from_slice));
        if self.bytes > MOST_UNWRITTEN { self.write(storage, None) } else { Ok(()) }
    }

    pub(crate) fn pass_to(&mut self, partition: Partition, offset: Offset) {
        self.reflected.offsets.get_mut(partition.0 as usize).into_iter().for_each(|own| *own = offset.max(*own));
    }

    /// With the time, if every partition has been read to its end.
    pub(crate) fn write(&mut self, storage: &dyn Storage, whole_at: Option<i64>) -> Result<(), Error> {
        (self.reflected.whole_at, self.bytes) = (whole_at.unwrap_or(self.reflected.whole_at), 0);
        let (mut entries, reflected) = (Outbox::default(), format::encode(&self.reflected).ok());
        for (key, value) in self.unwritten.drain().chain([(Kind::Positions.only_key(), reflected)]) {
            entries.push(Outgoing::entry(&key, value.as_deref()));
        }
        storage.write(self.space, &entries)
    }
}

#[test]
fn stored_global_positions_never_change() {
    let reflected = Reflected { topic: 1, offsets: vec![Offset(2)], whole_at: 3 };
    assert_eq!((&*format::encode(&reflected).unwrap(), &*key_of(b"k")), (&b"\x01\x01\x01\x04\x06"[..], &b"\x04k"[..]));
}
