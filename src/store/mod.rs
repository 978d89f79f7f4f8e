//! A task's answers, claims, keyed state and checkpoint: in memory, on disk and in the changelogs.

mod cache;
pub(crate) mod format;
pub(crate) mod journal;
mod key;
mod loader;

pub(crate) use cache::Cache;
pub(crate) use format::Value;
pub(crate) use key::{Key, Kind, Space, StoreName, split_key};
pub(crate) use loader::{Loader, Positions};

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

    /// Writes all the keys and values or none. A null value deletes its key.
    fn write(&self, space: Space, entries: &Outbox) -> Result<(), Error>;

    fn wipe(&self, space: Space) -> Result<(), Error>;

    /// In the order of the keys.
    fn scan(&self, space: Space, kind: Kind, visit: &mut Visitor<'_>) -> Result<(), Error>;
}

pub(crate) type Visitor<'a> = dyn FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>, Error> + 'a;

/// What a task changed since it last saved, with the changelog positions that this reflects.
#[derive(Debug)]
pub(crate) struct Snapshot {
    pub(crate) space: Space,
    pub(crate) entries: Outbox,
}
