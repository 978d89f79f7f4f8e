//! Steps that run once. Where their record then fails, their changes of state commit with its dead letter and their
//! results are kept, so that the redrive gets those and changes nothing again.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_bytes::{ByteBuf, Bytes};

use super::bench::{Arrival, Workbench};
use super::pass::{Halt, Pass};
use super::state::{misfit, unstorable};
use crate::error::Error;
use crate::ids::{Offset, Partition, Source};
use crate::store::{Key, Kind, StoreName, Value, format};

/// Each part of a memo is a record of the ledger, beside a key that fitted one already.
const PART: usize = 256 << 10;

/// A step's name, and whether it runs once.
pub(crate) struct Once {
    name: Arc<str>,
    is_needed: bool,
}

impl Once {
    pub(crate) fn new(name: &str, is_needed: bool) -> Self {
        Self { name: name.into(), is_needed }
    }
}

/// What such steps gave in a record's passes, in order.
#[derive(Default)]
pub(super) struct Memo {
    results: Vec<(Arc<str>, Value)>,
    /// The indices of those from an earlier pass that this one has yet to use.
    unused: Vec<usize>,
    stored_parts: usize,
}

impl Memo {
    pub(super) fn clear(&mut self) {
        self.results.clear();
        self.unused.clear();
        self.stored_parts = 0;
    }
}

impl Pass<'_> {
    /// `step` must not hand values on.
    pub(crate) fn once<T: Serialize + DeserializeOwned>(
        &mut self,
        once: &Once,
        step: impl FnOnce(&mut Self) -> Result<T, Halt>,
    ) -> Result<T, Halt> {
        let Memo { results, unused, .. } = &mut self.progress.memo;
        if let Some(place) = unused.iter().position(|&index| results[index].0 == once.name) {
            return Ok(format::decode(&results[unused.remove(place)].1).map_err(|error| misfit(&once.name, &error))?);
        }
        let first = self.progress.writes.len();
        let result = step(self)?;
        // With no key there is no state.
        if once.is_needed && self.record.key.is_some() {
            let stored = format::encode_checked(&result).map_err(|error| unstorable(&once.name, &error))?;
            self.progress.memo.results.push((once.name.clone(), stored));
            self.progress.writes.keep_from(first);
        }
        Ok(result)
    }
}

/// It begins with the record's key, by which an erasure finds it.
fn key_of(Arrival { record, trip, .. }: Arrival<'_>, part: usize) -> Key {
    // Not the origin in a transit, which several records may share.
    let (partition, offset) = super::letter::Trip { transit: None, ..*trip }.origin_of(record);
    key_with(record.key.unwrap_or_default(), &(partition, offset, trip.generation, part))
}

/// What the keys of an input record's memos begin with.
pub(crate) fn memos_of(record_key: &[u8], partition: Partition, offset: Offset) -> Key {
    key_with(record_key, &(partition, offset))
}

fn key_with(record_key: &[u8], suffix: &impl Serialize) -> Key {
    let mut key = StoreName::new(Kind::Memo, "").key(record_key);
    key.extend_from_slice(&format::encode(suffix).unwrap_or_default());
    key
}

impl Workbench {
    pub(super) fn recall(&mut self, arrival: Arrival<'_>, memo: &mut Memo, unix_ms: i64) -> Result<(), Error> {
        if arrival.trip.source != Source::DeadLetters && !arrival.trip.has_ticket || arrival.stream.state.is_none() {
            return Ok(());
        }
        let (mut whole, unreadable) = (Vec::new(), |error| misfit("a step that ran once", &error));
        while let Some(part) = self.cache.get_unexpired(&key_of(arrival, memo.stored_parts), unix_ms)? {
            whole.extend(format::decode_expiring::<ByteBuf>(&part).map_err(unreadable)?);
            memo.stored_parts += 1;
        }
        if !whole.is_empty() {
            let results: Vec<(String, ByteBuf)> = format::decode(&whole).map_err(unreadable)?;
            memo.results.extend(results.into_iter().map(|(name, result)| (name.into(), Value::from_slice(&result))));
            memo.unused.extend(0..memo.results.len());
        }
        Ok(())
    }

    /// Keeps the memo of a pass that has failed, and ends that of one that has not.
    pub(super) fn file(&mut self, arrival: Arrival<'_>, memo: &Memo, has_failed: bool, unix_ms: i64) {
        if memo.results.is_empty() {
            return;
        } else if !has_failed {
            // Only an erasure deletes from the ledger.
            return (0..memo.stored_parts).for_each(|part| self.cache.put(key_of(arrival, part), format::marker(0)));
        }
        let results = Vec::from_iter(memo.results.iter().map(|(name, result)| (&**name, Bytes::new(result))));
        let deadline = unix_ms.saturating_add(self.retention_ms);
        for (part, bytes) in format::encode(&results).unwrap_or_default().chunks(PART).enumerate() {
            let value = format::with_deadline(&format::encode(&Bytes::new(bytes)).unwrap_or_default(), deadline);
            self.cache.put(key_of(arrival, part), value);
        }
    }
}
