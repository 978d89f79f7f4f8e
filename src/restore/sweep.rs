//! Finds what a task must delete from its stores, for an erasure or for a replay that resets them.

use std::collections::BTreeSet;
use std::ops::ControlFlow::{Break, Continue};

use crate::error::Error;
use crate::orders::Erasures;
use crate::store::{Key, Kind, Space, Storage, Value, format, split_key};
use crate::task::{Claim, memos_of};

/// Changes for one transaction.
#[derive(Debug, Default)]
pub(crate) struct Sweep {
    /// An empty value deletes its key.
    pub(crate) changes: Vec<(Key, Value)>,
    /// They did not all fit. Commit these, and sweep again.
    pub(crate) is_partial: bool,
    room: usize,
}

impl Sweep {
    pub(crate) fn new(bytes: usize) -> Self {
        Self { room: bytes, ..Self::default() }
    }

    fn change(&mut self, key: Key, value: Value) {
        const IN_THE_CACHE_AND_THE_BATCH: usize = 200;
        self.room = self.room.saturating_sub(IN_THE_CACHE_AND_THE_BATCH + 2 * key.len());
        self.changes.push((key, value));
    }

    /// Visits the entries of a kind until the room is used up.
    fn visit(
        &mut self,
        storage: &dyn Storage,
        space: Space,
        kind: Kind,
        mut visit: impl FnMut(&mut Self, &[u8], &[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        storage.scan(space, &kind.only_key(), &mut |key, value| {
            self.is_partial |= self.room == 0 && !self.changes.is_empty();
            if self.is_partial { Ok(Break(())) } else { visit(self, key, value).map(Continue) }
        })
    }

    /// Of the store with this name, or of all.
    pub(crate) fn delete_state(
        &mut self,
        storage: &dyn Storage,
        space: Space,
        store: Option<&str>,
    ) -> Result<(), Error> {
        self.delete_state_where(storage, space, |key| {
            store.is_none_or(|it| split_key(key).unwrap_or_default().0 == it.as_bytes())
        })
    }

    fn delete_state_where(
        &mut self,
        storage: &dyn Storage,
        space: Space,
        is_meant: impl Fn(&[u8]) -> bool,
    ) -> Result<(), Error> {
        Kind::OF_STATE.into_iter().try_for_each(|kind| {
            self.visit(storage, space, kind, |sweep, key, _| {
                if is_meant(key) {
                    sweep.change(key.into(), Value::new());
                }
                Ok(())
            })
        })
    }

    /// A key's events are known by their claims, and an event's answers by its id.
    pub(crate) fn erase(&mut self, storage: &dyn Storage, space: Space, erasures: &Erasures) -> Result<(), Error> {
        let (mut events, mut their_keys) = (foldhash::HashSet::default(), foldhash::HashSet::default());
        let mut their_memos = BTreeSet::new();
        self.visit(storage, space, Kind::Claim, |sweep, key, value| {
            let Claim { key: record_key, partition, offset, .. } = Claim::read(value)?;
            let is_of_key = record_key.as_ref().is_some_and(|it| erasures.cover_key(it, partition, offset));
            let id = erasures.digest_of(key);
            if is_of_key {
                events.insert(id);
                sweep.change(Erasures::mark_of(&id), format::marker(format::deadline(value).unwrap_or(i64::MAX)));
            }
            if is_of_key || erasures.have_id(&id) {
                their_memos.extend(record_key.as_ref().map(|it| memos_of(it, partition, offset)));
                their_keys.extend(record_key.map(|it| erasures.secret.digest(&it)));
                sweep.change(key.into(), Value::new());
            }
            Ok(())
        })?;
        // Whatever the room: once its claim is gone, nothing leads to an answer.
        let none = foldhash::HashSet::default();
        for (kind, found) in
            [(Kind::Answer, &events), (Kind::Doubt, &events), (Kind::Recent, &their_keys), (Kind::Memo, &none)]
        {
            storage.scan(space, &kind.only_key(), &mut |key, _| {
                let id = erasures.digest_of(key);
                let is_their_memo = kind == Kind::Memo
                    && their_memos.range(..=Key::from_slice(key)).next_back().is_some_and(|it| key.starts_with(it));
                if is_their_memo || found.contains(&id) || erasures.have_id(&id) || erasures.have_key(&id) {
                    self.change(key.into(), Value::new());
                }
                Ok(Continue(()))
            })?;
        }
        self.delete_state_where(storage, space, |key| erasures.have_key(&erasures.digest_of(key)))
    }
}
