//! How steps read and change what is stored for the record's key.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::pass::{Flow, Halt, Pass};
use super::settle::require_fit;
use super::writes::Write;
use crate::error::Error;
use crate::record::Outgoing;
use crate::store::format::{self, FormatError};
use crate::store::{Key, StoreName, Value};

impl Pass<'_> {
    /// Empty if there is none.
    pub(super) fn read(&mut self, key: &Key) -> Result<Value, Error> {
        match self.progress.writes.last_of(key) {
            Some(write) => Ok(Value::from_slice(&write.value)),
            None => Ok(self.bench.cache.get(key)?.unwrap_or_default()),
        }
    }

    pub(super) fn write(&mut self, key: Key, value: Value, is_a_new_timer: bool) -> Flow {
        let size = Outgoing::entry(&key, Some(&value)).size();
        require_fit("its state", size, self.bench.max_state_bytes)?;
        match self.progress.writes.last_of(&key).filter(|write| !write.is_kept) {
            Some(write) => (write.value, write.is_a_new_timer) = (value, write.is_a_new_timer || is_a_new_timer),
            None => self.progress.writes.push(Write { key, value, is_kept: false, is_a_new_timer }),
        }
        Ok(())
    }

    fn read_as<T: DeserializeOwned>(&mut self, store: &StoreName, key: Option<Key>) -> Result<Option<T>, Halt> {
        let stored = key.map(|key| self.read(&key)).transpose()?.filter(|stored| !stored.is_empty());
        Ok(stored.map(|stored| read_state(store, &stored)).transpose()?)
    }

    fn state_key(&self, store: &StoreName, suffix: &[u8]) -> Option<Key> {
        let mut key = store.key(self.record.key?);
        key.extend_from_slice(suffix);
        Some(key)
    }

    pub(crate) fn state<T: DeserializeOwned>(&mut self, store: &StoreName, suffix: &[u8]) -> Result<Option<T>, Halt> {
        self.read_as(store, self.state_key(store, suffix))
    }

    /// As it is stored, for a reader that borrows from it.
    pub(crate) fn stored_state(&mut self, store: &StoreName) -> Result<Option<Value>, Error> {
        let Some(key) = self.record.key else { return Ok(None) };
        Ok(Some(self.read(&store.key(key))?).filter(|stored| !stored.is_empty()))
    }

    /// An empty value deletes it.
    pub(crate) fn put_state(&mut self, store: &StoreName, suffix: &[u8], value: Value) -> Flow {
        self.state_key(store, suffix).map_or(Ok(()), |key| self.write(key, value, false))
    }

    /// `None` if the record has no key.
    pub(crate) fn update_state<S: Serialize + DeserializeOwned, U>(
        &mut self,
        store: &StoreName,
        update: impl FnOnce(&mut Option<S>) -> U,
    ) -> Result<Option<U>, Halt> {
        let Some(key) = self.state_key(store, &[]) else { return Ok(None) };
        let before = self.read(&key)?;
        let mut state = (!before.is_empty()).then(|| read_state(store, &before)).transpose()?;
        let result = update(&mut state);
        let after = state.as_ref().map(|state| storable(store, state)).transpose()?.unwrap_or_default();
        if after != before {
            self.write(key, after, false)?;
        }
        Ok(Some(result))
    }

    /// The key's entry at a time that many keys share.
    pub(crate) fn window<T: DeserializeOwned>(&mut self, store: &StoreName, start: i64) -> Result<Option<T>, Halt> {
        self.bench.cache.expect_keys_at(store, start)?;
        self.read_as(store, self.record.key.map(|key| store.key_at(start, key)))
    }

    /// `is_new` may be false only if the timer is known to be set.
    pub(crate) fn set_timer(&mut self, store: &StoreName, time: i64, value: Value, is_new: bool) -> Flow {
        self.record.key.map_or(Ok(()), |key| self.write(store.key_at(time, key), value, is_new))
    }

    pub(crate) fn cancel_timer(&mut self, store: &StoreName, time: i64) -> Flow {
        let Some(key) = self.record.key.map(|key| store.key_at(time, key)) else { return Ok(()) };
        if self.read(&key)?.is_empty() { Ok(()) } else { self.write(key, Value::new(), false) }
    }
}

pub(crate) fn read_state<'a, T: Deserialize<'a>>(store: &StoreName, stored: &'a [u8]) -> Result<T, Error> {
    format::decode(stored).map_err(|error| misfit(store.as_str(), &error))
}

pub(crate) fn storable<T: Serialize + DeserializeOwned>(store: &StoreName, value: &T) -> Result<Value, Error> {
    format::encode_checked(value).map_err(|error| unstorable(store.as_str(), &error))
}

pub(crate) fn misfit(name: &str, error: &FormatError) -> Error {
    Error::Unsafe(format!(
        "a value stored under {name:?} cannot be read: {error}. Run the program that wrote it, or choose a new name \
         to start again from nothing."
    ))
}

pub(crate) fn unstorable(name: &str, error: &FormatError) -> Error {
    Error::Config(format!("a value for {name:?} cannot be stored: {error}. Use a plain struct or enum."))
}
