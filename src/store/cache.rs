//! A task's stores as its steps see them: the newest value of every key.
//!
//! A change is *logged* with the next transaction, and *saved* to disk some transactions later, so
//! a busy key costs one changelog record a batch and far fewer disk writes. Until it is saved it
//! lives only here. The cache goes with its task after any failure, so it never needs to undo.

use std::hash::BuildHasher;
use std::ops::ControlFlow;
use std::sync::Arc;

use indexmap::IndexMap;
use indexmap::map::{Entry as Slot, RawEntryApiV1};
use smallvec::SmallVec;

use super::{Key, Kind, Log, Selection, Snapshot, Space, Storage, StoreName, Value, Visitor, format};
use crate::error::Error;
use crate::ids::Partition;
use crate::record::{Feed, Outbox};

/// How many records' entries `warm` loads.
pub(crate) const READ_AHEAD: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Unlogged,
    Logged,
    Saving,
    Saved,
}

/// How far a value of the key may have got. A deletion need go no further.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    Cache,
    Changelog,
    Disk,
}

struct Entry {
    /// Empty when deleted: a stored value has at least its version.
    value: Value,
    stage: Stage,
    reach: Reach,
}

const TABLE_AND_ALLOCATOR: usize = 112;

fn weight(key: &Key, value: &Value) -> usize {
    TABLE_AND_ALLOCATOR + key.len() + value.len()
}

/// How far the disk reaches in a timed store.
enum Frontier {
    /// It has something at this time.
    AtLeast(i64),
    /// From this time on, it has nothing that the cache lacks.
    Before(i64),
}

fn is_beyond_the_disk(frontiers: &[(StoreName, Frontier)], key: &Key) -> bool {
    frontiers.iter().any(|(store, frontier)| match frontier {
        Frontier::Before(from) => store.timer_in(key).is_some_and(|(time, _)| time >= *from),
        Frontier::AtLeast(_) => false,
    })
}

pub(crate) struct Cache {
    storage: Arc<dyn Storage>,
    space: Space,
    entries: IndexMap<Key, Entry, foldhash::fast::RandomState>,
    /// Indices into `entries`.
    unlogged: Vec<usize>,
    unlogged_bytes: usize,
    bytes: usize,
    saved_bytes: usize,
    frontiers: Vec<(StoreName, Frontier)>,
    changes: u64,
}

impl Cache {
    pub(crate) fn new(storage: Arc<dyn Storage>, space: Space) -> Self {
        let (entries, frontiers, unlogged) = Default::default();
        Self { storage, space, entries, frontiers, unlogged, unlogged_bytes: 0, bytes: 0, saved_bytes: 0, changes: 0 }
    }

    pub(crate) fn get(&mut self, key: &Key) -> Result<Option<Value>, Error> {
        if let Some(entry) = self.entries.get(key) {
            return Ok((!entry.value.is_empty()).then(|| Value::from_slice(&entry.value)));
        }
        if is_beyond_the_disk(&self.frontiers, key) {
            return Ok(None);
        }
        let stored = self.storage.get(self.space, key)?;
        // Answers and claims are seldom read twice.
        if let Some(value) = &stored
            && Kind::log_of(key) == Log::State
        {
            self.bytes += weight(key, value);
            self.saved_bytes += weight(key, value);
            self.entries.insert(
                Key::from_slice(key),
                Entry { value: Value::from_slice(value), stage: Stage::Saved, reach: Reach::Disk },
            );
        }
        Ok(stored)
    }

    /// Loads the entries of the next records into the processor's cache. Each look-up waits twice for main memory, and
    /// in these short loops many of them wait at once.
    pub(crate) fn warm(&self, store: &StoreName, feed: &mut dyn Feed) {
        const ALREADY_NEAR: usize = 1024;
        if self.entries.len() <= ALREADY_NEAR {
            return;
        }
        let mut hashes = SmallVec::<[u64; READ_AHEAD]>::new();
        feed.keys_ahead(READ_AHEAD, &mut |key| hashes.push(self.entries.hasher().hash_one(store.key(key))));
        let find = |&hash| self.entries.raw_entry_v1().index_from_hash(hash, |_| true);
        let found: SmallVec<[usize; READ_AHEAD]> = hashes.iter().filter_map(find).collect();
        for (key, entry) in found.into_iter().filter_map(|index| self.entries.get_index(index)) {
            std::hint::black_box((key.len(), entry.value.len(), entry.stage));
        }
    }

    /// Many keys of this time are about to be read. One look at the disk can spare each new one its own.
    pub(crate) fn expect_keys_at(&mut self, store: &StoreName, time: i64) -> Result<(), Error> {
        let index = self.frontiers.iter().position(|(own, _)| own.prefix() == store.prefix());
        if index.is_some_and(|index| !matches!(self.frontiers[index].1, Frontier::AtLeast(known) if known < time)) {
            return Ok(());
        }
        let mut frontier = Frontier::Before(time);
        self.storage.scan(self.space, &store.key_at(time, &[]), &mut |key, _| {
            store.timer_in(key).into_iter().for_each(|(found, _)| frontier = Frontier::AtLeast(found));
            Ok(ControlFlow::Break(()))
        })?;
        match index {
            Some(index) => self.frontiers[index].1 = frontier,
            None => self.frontiers.push((store.clone(), frontier)),
        }
        Ok(())
    }

    pub(crate) fn get_unexpired(&mut self, key: &Key, unix_ms: i64) -> Result<Option<Value>, Error> {
        Ok(self.get(key)?.filter(|value| !format::has_expired(value, unix_ms)))
    }

    pub(crate) fn select(
        &mut self,
        store: &StoreName,
        partition: Partition,
        selection: &mut Selection,
    ) -> Result<(), Error> {
        selection.partitions.push(partition);
        if let Some(key) = selection.only_key() {
            self.get(&store.key(&key))?.iter().for_each(|value| selection.offer(&key, partition, value));
            return Ok(());
        }
        for (key, entry) in &self.entries {
            store
                .id_in(key)
                .zip(entry.stored())
                .into_iter()
                .for_each(|(key, value)| selection.offer(key, partition, value));
        }
        selection.add_stored((&*self.storage, self.space, partition), store, |key| self.entries.contains_key(key))
    }

    pub(crate) fn storage(&self) -> &dyn Storage {
        &*self.storage
    }

    /// Those that have a value here, in no order.
    pub(crate) fn keys(&self) -> impl Iterator<Item = &[u8]> {
        self.entries.iter().filter(|(_, entry)| entry.stored().is_some()).map(|(key, _)| &**key)
    }

    /// As `Storage::scan`, over the keys that have no entry here.
    pub(crate) fn scan_stored(&self, from: &[u8], visit: &mut Visitor<'_>) -> Result<(), Error> {
        self.storage.scan(self.space, from, &mut |key, value| match self.entries.contains_key(key) {
            true => Ok(ControlFlow::Continue(())),
            false => visit(key, value),
        })
    }

    /// An empty value deletes the key.
    pub(crate) fn put(&mut self, key: Key, value: Value) {
        let added = weight(&key, &value);
        self.bytes += added;
        self.unlogged_bytes += added;
        self.changes += 1;
        match self.entries.entry(key) {
            Slot::Vacant(slot) => {
                self.unlogged.push(slot.index());
                let reach = if is_beyond_the_disk(&self.frontiers, slot.key()) { Reach::Cache } else { Reach::Disk };
                slot.insert(Entry { value, stage: Stage::Unlogged, reach });
            }
            Slot::Occupied(mut slot) => {
                let old = slot.insert(Entry { value, stage: Stage::Unlogged, reach: slot.get().reach });
                let removed = weight(slot.key(), &old.value);
                self.bytes -= removed;
                match old.stage {
                    Stage::Unlogged => return self.unlogged_bytes -= removed,
                    Stage::Saved => self.saved_bytes -= removed,
                    Stage::Logged | Stage::Saving => {}
                }
                self.unlogged.push(slot.index());
            }
        }
    }

    /// Hands each change since the last call to `log`, once per key.
    pub(crate) fn log(&mut self, mut log: impl FnMut(&[u8], Option<&[u8]>)) {
        self.unlogged.retain(|&index| {
            let Some((key, entry)) = self.entries.get_index_mut(index) else { return false };
            if entry.stored().is_some() || entry.reach > Reach::Cache {
                log(key, entry.stored());
            }
            (entry.stage, entry.reach) = (Stage::Logged, entry.reach.max(Reach::Changelog));
            entry.stored().is_none() && entry.reach < Reach::Disk
        });
        // The last first, since a removal moves the last entry.
        self.unlogged.sort_unstable();
        for (key, entry) in self.unlogged.drain(..).rev().filter_map(|index| self.entries.swap_remove_index(index)) {
            self.bytes -= weight(&key, &entry.value);
        }
        self.unlogged_bytes = 0;
    }

    /// The logged changes that the disk lacks. Take it right after `log`, and write it only once
    /// that transaction has committed.
    pub(crate) fn snapshot(&mut self) -> Snapshot {
        let logged = self.entries.iter().filter(|(_, entry)| entry.stage == Stage::Logged);
        let entries = Outbox::of_entries(logged.map(|(key, entry)| (&**key, entry.stored())));
        for entry in self.entries.values_mut().filter(|it| it.stage == Stage::Logged) {
            (entry.stage, entry.reach) = (Stage::Saving, Reach::Disk);
        }
        Snapshot { space: self.space, entries }
    }

    pub(crate) fn snapshot_saved(&mut self) {
        self.retain(|key, entry| {
            if entry.stage == Stage::Saving {
                entry.stage = Stage::Saved;
            }
            entry.stage != Stage::Saved || Kind::log_of(key) == Log::State && entry.stored().is_some()
        });
    }

    /// Forgets all that can be read from disk again.
    pub(crate) fn evict(&mut self) {
        self.frontiers.clear();
        self.retain(|_, entry| entry.stage != Stage::Saved);
        self.entries.shrink_to(self.entries.len() * 2);
    }

    fn retain(&mut self, keep: impl FnMut(&Key, &mut Entry) -> bool) {
        self.entries.retain(keep);
        self.unlogged.clear();
        (self.bytes, self.saved_bytes) = (0, 0);
        for (index, (key, entry)) in self.entries.iter().enumerate() {
            self.bytes += weight(key, &entry.value);
            match entry.stage {
                Stage::Unlogged => self.unlogged.push(index),
                Stage::Saved => self.saved_bytes += weight(key, &entry.value),
                Stage::Logged | Stage::Saving => {}
            }
        }
    }

    /// How often `put` has been called.
    pub(crate) fn changes(&self) -> u64 {
        self.changes
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn unsaved_bytes(&self) -> usize {
        self.bytes - self.saved_bytes
    }

    /// What `log` would add to a batch.
    pub(crate) fn unlogged_bytes(&self) -> usize {
        self.unlogged_bytes - self.unlogged.len() * (TABLE_AND_ALLOCATOR - Outbox::OVERHEAD)
    }
}

impl Entry {
    fn stored(&self) -> Option<&[u8]> {
        (!self.value.is_empty()).then_some(&self.value)
    }
}

#[test]
fn a_deletion_goes_only_as_far_as_a_value_may_have() {
    let mut cache = Cache::new(Arc::new(super::NoStorage), Space([0; Space::LENGTH]));
    let (store, value) = (StoreName::timed("w", 0), Value::from_slice(&[1]));
    let [unknown, saved, logged, cached] = [0, 5, 6, 7].map(|time| store.key_at(time, b"k"));
    cache.expect_keys_at(&store, 5).unwrap();
    cache.put(saved.clone(), value.clone());
    cache.log(|_, _| {});
    cache.snapshot();
    cache.snapshot_saved();
    cache.put(logged.clone(), value.clone());
    cache.log(|_, _| {});
    [&cached, &unknown].into_iter().for_each(|key| cache.put(key.clone(), value.clone()));

    [&cached, &unknown, &saved, &logged].into_iter().for_each(|key| cache.put(key.clone(), Value::new()));
    let mut in_the_changelog = Vec::new();
    cache.log(|key, _| in_the_changelog.push(Key::from_slice(key)));
    let on_disk: Vec<_> = cache.snapshot().entries.iter().filter_map(|it| it.key.map(Key::from_slice)).collect();
    cache.snapshot_saved();
    assert_eq!(in_the_changelog, [unknown.clone(), saved.clone(), logged]);
    assert_eq!(
        (on_disk.len(), on_disk.contains(&unknown), on_disk.contains(&saved), cache.bytes()),
        (2, true, true, 0)
    );
}
