//! A state directory in memory.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Bound;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use super::cluster::Identity;
use crate::error::Error;
use crate::record::Outbox;
use crate::store::{Key, Space, Storage, Value, Visitor};
use crate::sync::lock;

type Spaces = HashMap<[u8; Space::LENGTH], BTreeMap<Key, Value>>;

pub(super) struct Disk {
    pub(super) identity: Identity,
    spaces: Mutex<Spaces>,
}

impl Disk {
    pub(super) fn new(identity: Identity) -> Arc<Self> {
        Arc::new(Self { identity, spaces: Mutex::default() })
    }

    pub(super) fn spaces(&self) -> MutexGuard<'_, Spaces> {
        lock(&self.spaces)
    }
}

/// One process's use of a disk.
pub(super) struct Mount {
    pub(super) disk: Arc<Disk>,
    has_failed: AtomicBool,
}

impl Mount {
    pub(super) fn new(disk: Arc<Disk>) -> Arc<Self> {
        Arc::new(Self { disk, has_failed: AtomicBool::new(false) })
    }

    /// Nothing is read or written from now on.
    pub(super) fn fail(&self) {
        self.has_failed.store(true, Ordering::Relaxed);
    }

    fn spaces(&self) -> Result<MutexGuard<'_, Spaces>, Error> {
        match self.has_failed.load(Ordering::Relaxed) {
            true => Err(Error::Disk("the modelled disk has failed".into())),
            false => Ok(self.disk.spaces()),
        }
    }
}

impl Storage for Mount {
    fn get(&self, space: Space, key: &[u8]) -> Result<Option<Value>, Error> {
        Ok(self.spaces()?.get(&space.0).and_then(|entries| entries.get(key)).cloned())
    }

    fn write(&self, space: Space, entries: &Outbox) -> Result<(), Error> {
        let mut spaces = self.spaces()?;
        let stored = spaces.entry(space.0).or_default();
        debug_assert_eq!(HashSet::<_>::from_iter(entries.iter().map(|it| it.key)).len(), entries.len());
        for entry in entries.iter() {
            let key = Key::from_slice(entry.key.unwrap_or_default());
            match entry.value {
                Some(value) => stored.insert(key, Value::from_slice(value)),
                None => stored.remove(&key),
            };
        }
        Ok(())
    }

    fn scan(&self, space: Space, from: &[u8], visit: &mut Visitor<'_>) -> Result<(), Error> {
        // A visitor may read the disk itself, so the lock is not held while it runs.
        let mut after = Bound::Included(Key::from_slice(from));
        loop {
            let next = self.spaces()?.get(&space.0).and_then(|entries| {
                entries.range((after, Bound::Unbounded)).next().map(|(key, value)| (key.clone(), value.clone()))
            });
            match next.filter(|(key, _)| key.first() == from.first()) {
                Some((key, value)) if visit(&key, &value)?.is_continue() => after = Bound::Excluded(key),
                _ => return Ok(()),
            }
        }
    }

    fn wipe(&self, space: Space) -> Result<(), Error> {
        self.spaces()?.remove(&space.0);
        Ok(())
    }
}
