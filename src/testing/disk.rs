//! A state directory in memory.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::error::Error;
use crate::record::Outbox;
use crate::store::{Key, Space, Storage, Value};

type Spaces = HashMap<[u8; Space::LENGTH], HashMap<Key, Value>>;

#[derive(Default)]
pub(super) struct Disk(Mutex<Spaces>);

impl Disk {
    fn spaces(&self) -> MutexGuard<'_, Spaces> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Storage for Disk {
    fn get(&self, space: Space, key: &[u8]) -> Result<Option<Value>, Error> {
        Ok(self.spaces().get(&space.0).and_then(|entries| entries.get(key)).cloned())
    }

    fn write(&self, space: Space, entries: &Outbox) -> Result<(), Error> {
        let mut spaces = self.spaces();
        let stored = spaces.entry(space.0).or_default();
        for entry in entries.iter() {
            let key = Key::from_slice(entry.key.unwrap_or_default());
            match entry.value {
                Some(value) => stored.insert(key, Value::from_slice(value)),
                None => stored.remove(&key),
            };
        }
        Ok(())
    }

    fn wipe(&self, space: Space) -> Result<(), Error> {
        self.spaces().remove(&space.0);
        Ok(())
    }
}
