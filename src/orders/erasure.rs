//! What has been erased, known only by keyed hashes.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::erasure_key::{Digest, ErasureKey};
use crate::error::Error;
use crate::ids::{Offset, Partition};
use crate::record::Record;
use crate::store::{Key, Kind, StoreName, split_key};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Erasure {
    pub(crate) key_print: u32,
    pub(crate) keys: Vec<Digest>,
    pub(crate) ids: Vec<Digest>,
    /// Of the input's partitions when the order was given. A key's later records are new business.
    pub(crate) ends: Vec<Offset>,
}

/// Several erasures together.
#[derive(Debug)]
pub(crate) struct Erasures {
    pub(crate) secret: ErasureKey,
    keys: foldhash::HashMap<Digest, Arc<[Offset]>>,
    ids: foldhash::HashSet<Digest>,
}

impl Erasures {
    pub(crate) fn new<'a>(
        erasures: impl IntoIterator<Item = &'a Erasure>,
        secret: Option<&ErasureKey>,
    ) -> Result<Option<Self>, Error> {
        let (mut all, print) = (None, secret.map(ErasureKey::print));
        for Erasure { key_print, keys, ids, ends } in erasures {
            let Some(secret) = secret.filter(|_| print == Some(*key_print)) else {
                return Err(Error::Config(
                    "this application has erased data, and a replay could bring it back without the secret that was \
                     used. Set erasure_key to that secret."
                        .into(),
                ));
            };
            let empty = || Self { secret: secret.clone(), keys: Default::default(), ids: Default::default() };
            let (all, ends) = (all.get_or_insert_with(empty), Arc::<[Offset]>::from(&**ends));
            all.keys.extend(keys.iter().map(|&key| (key, ends.clone())));
            all.ids.extend(ids);
        }
        Ok(all)
    }

    /// Whether the record was in the input when its key was erased.
    pub(crate) fn cover(&self, record: Record<'_>) -> bool {
        record.key.is_some_and(|key| self.cover_key(key, record.partition, record.offset))
    }

    pub(crate) fn cover_key(&self, key: &[u8], partition: Partition, offset: Offset) -> bool {
        let ends = self.have_keys().then(|| self.keys.get(&self.secret.digest(key))).flatten();
        // An origin that is no place in the first input has no end to compare with.
        ends.is_some_and(|ends| partition.0 < 0 || ends.get(partition.0 as usize).is_some_and(|&end| offset < end))
    }

    /// Of the id or the record key in a store key.
    pub(crate) fn digest_of(&self, key: &[u8]) -> Digest {
        self.secret.digest(split_key(key).unwrap_or_default().1)
    }

    pub(crate) fn have_keys(&self) -> bool {
        !self.keys.is_empty()
    }

    pub(crate) fn have_key(&self, key: &Digest) -> bool {
        self.keys.contains_key(key)
    }

    pub(crate) fn have_id(&self, id: &Digest) -> bool {
        self.ids.contains(id)
    }

    /// Where the ledger remembers an id that was erased with its key, in the place of its claim.
    pub(crate) fn mark_of(id: &Digest) -> Key {
        StoreName::new(Kind::Erased, "").key(id)
    }
}
