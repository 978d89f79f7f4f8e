//! Which record owns an id, so that every other one with that id is a duplicate or a conflict.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::pass::Halt;
use super::settle::require_fit;
use crate::error::Error;
use crate::ids::{Offset, Partition};
use crate::record::{Cause, Failure, Outgoing, Record};
use crate::store::{Cache, Key, Value, format};

/// `K` is borrowed when written and owned when read.
#[derive(Serialize, Deserialize)]
pub(crate) struct Claim<K> {
    pub(crate) partition: Partition,
    pub(crate) offset: Offset,
    fingerprint: [u8; 8],
    /// Lets claims be erased by key, and follow their key to another partition.
    pub(crate) key: Option<K>,
}

impl Claim<serde_bytes::ByteBuf> {
    pub(crate) fn read(stored: &[u8]) -> Result<Self, Error> {
        format::decode_expiring(stored).map_err(|error| {
            Error::Unsafe(format!("a stored id cannot be read: {error}. Run the release that wrote it."))
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ruling {
    Passes,
    Duplicate,
}

/// The claim of an unfinished record.
struct Held {
    value: Value,
    pass: u64,
    is_stored: bool,
}

pub(super) struct Claims {
    held: foldhash::HashMap<Key, Held>,
    max_bytes: usize,
}

impl Claims {
    pub(super) fn new(max_bytes: usize) -> Self {
        Self { held: foldhash::HashMap::default(), max_bytes }
    }

    pub(super) fn claim(
        &mut self,
        cache: &mut Cache,
        key: &Key,
        record: Record<'_>,
        fingerprint: u64,
        pass: u64,
        lifetime: Range<i64>,
    ) -> Result<Ruling, Halt> {
        let own = Claim {
            partition: record.partition,
            offset: record.offset,
            fingerprint: fingerprint.to_be_bytes(),
            key: record.key.map(serde_bytes::Bytes::new),
        };
        if let Some(held) = self.held.get_mut(key) {
            let ruling = own.judge(&held.value)?;
            // Two values of one record may have the same id.
            let is_first_in_pass = ruling == Ruling::Passes && std::mem::replace(&mut held.pass, pass) != pass;
            return Ok(if is_first_in_pass { Ruling::Passes } else { Ruling::Duplicate });
        }
        let held = match cache.get_unexpired(key, lifetime.start)? {
            Some(stored) if own.judge(&stored)? == Ruling::Duplicate => return Ok(Ruling::Duplicate),
            Some(value) => Held { value, pass, is_stored: true },
            None => {
                let value = format::with_deadline(&format::encode(&own).unwrap_or_default(), lifetime.end);
                let size = Outgoing::entry(key, Some(&value)).size();
                require_fit("its key", size, self.max_bytes)?;
                Held { value, pass, is_stored: false }
            }
        };
        self.held.insert(key.clone(), held);
        Ok(Ruling::Passes)
    }

    /// Whether a record with this id and content has been settled here.
    pub(super) fn has_settled(cache: &mut Cache, key: &Key, fingerprint: u64, unix_ms: i64) -> Result<bool, Error> {
        let claim = cache.get_unexpired(key, unix_ms)?.map(|stored| Claim::read(&stored)).transpose()?;
        Ok(claim.is_some_and(|claim| claim.fingerprint == fingerprint.to_be_bytes()))
    }

    pub(super) fn is_held(&self, key: &Key) -> bool {
        self.held.contains_key(key)
    }

    /// A claim is stored only with its record's outcome. Were it stored sooner, skipping that
    /// record would leave its event impossible to send again.
    pub(super) fn settle(&mut self, key: Key, cache: &mut Cache) {
        if let Some(Held { value, is_stored: false, .. }) = self.held.remove(&key) {
            cache.put(key, value);
        }
    }
}

impl<K> Claim<K> {
    fn judge(&self, first: &[u8]) -> Result<Ruling, Halt> {
        let first = Claim::read(first)?;
        if (first.partition, first.offset) == (self.partition, self.offset) {
            Ok(Ruling::Passes)
        } else if first.fingerprint == self.fingerprint {
            Ok(Ruling::Duplicate)
        } else {
            let message = format_args!("the record at offset {} has the same id and other content", first.offset);
            Err(Failure::new(Cause::ConflictingId, message).into())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_claims_never_change() {
        let key = Some(serde_bytes::Bytes::new(b"k"));
        let claim = Claim { partition: Partition(3), offset: Offset(5), fingerprint: *b"12345678", key };
        assert_eq!(&*format::encode(&claim).unwrap(), b"\x01\x06\x0a12345678\x01\x01k");
    }
}
