//! A task's answers, claims, keyed state and checkpoint: in memory, on disk and in the changelogs.

mod cache;
pub(crate) mod format;
pub(crate) mod global;
mod key;
mod loader;
mod selection;

pub(crate) use cache::{Cache, READ_AHEAD};
pub(crate) use format::Value;
pub(crate) use key::{Key, Kind, Space, StoreName, split_key};
pub(crate) use loader::{Loader, Positions};
pub(crate) use selection::{Selection, after};

use std::ops::ControlFlow;

use crate::error::Error;
use crate::record::Outbox;

/// The two changelogs of a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Log {
    /// Answers, claims and the checkpoint. Entries expire, and only an erasure deletes any.
    Ledger,
    /// The topology's own stores.
    State,
}

impl Log {
    pub(crate) const BOTH: [Self; 2] = [Self::Ledger, Self::State];
}

/// The local copy of the changelogs. It is only ever given committed data.
pub(crate) trait Storage: Send + Sync {
    fn get(&self, space: Space, key: &[u8]) -> Result<Option<Value>, Error>;

    /// Writes all the keys and values or none. No key comes with two values, and a null value deletes its key.
    fn write(&self, space: Space, entries: &Outbox) -> Result<(), Error>;

    fn wipe(&self, space: Space) -> Result<(), Error>;

    /// In the order of the keys, to the last one of `from`'s kind.
    fn scan(&self, space: Space, from: &[u8], visit: &mut Visitor<'_>) -> Result<(), Error>;
}

pub(crate) type Visitor<'a> = dyn FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>, Error> + 'a;

/// What a task changed since it last saved, with the changelog positions that this reflects.
#[derive(Debug)]
pub(crate) struct Snapshot {
    pub(crate) space: Space,
    pub(crate) entries: Outbox,
}

/// Holds nothing, for steps that are run only as far as a record's id.
pub(crate) struct NoStorage;

impl Storage for NoStorage {
    fn get(&self, _: Space, _: &[u8]) -> Result<Option<Value>, Error> {
        Ok(None)
    }

    fn write(&self, _: Space, _: &Outbox) -> Result<(), Error> {
        Ok(())
    }

    fn wipe(&self, _: Space) -> Result<(), Error> {
        Ok(())
    }

    fn scan(&self, _: Space, _: &[u8], _: &mut Visitor<'_>) -> Result<(), Error> {
        Ok(())
    }
}
