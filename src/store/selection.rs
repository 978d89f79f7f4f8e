//! The first entries of a range of keys, in the order of their bytes.

use std::collections::BTreeMap;
use std::ops::ControlFlow::{Break, Continue};

use super::{Key, Space, Storage, StoreName, Value};
use crate::error::Error;
use crate::ids::Partition;

const MOST_BYTES: usize = 4 << 20;

#[derive(Clone, Debug)]
pub(crate) struct Selection {
    from: Vec<u8>,
    /// Excluded. It comes down when there are more entries than fit.
    until: Option<Vec<u8>>,
    most: usize,
    bytes: usize,
    is_cut: bool,
    pub(crate) entries: BTreeMap<Vec<u8>, (Partition, Value)>,
    /// Those that were read.
    pub(crate) partitions: Vec<Partition>,
}

/// The least key above it.
pub(crate) fn after(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}

impl Selection {
    pub(crate) fn new(from: Vec<u8>, until: Option<Vec<u8>>, most: usize) -> Self {
        Self { from, until, most, bytes: 0, is_cut: false, entries: BTreeMap::new(), partitions: Vec::new() }
    }

    pub(crate) fn of_key(key: &[u8]) -> Self {
        Self::new(key.to_vec(), Some(after(key)), 1)
    }

    pub(super) fn only_key(&self) -> Option<Vec<u8>> {
        let rest = self.until.as_ref()?.strip_prefix(&*self.from)?;
        (rest == [0]).then(|| self.from.clone())
    }

    /// The first key of the range that did not fit.
    pub(crate) fn next(&self) -> Option<&[u8]> {
        self.until.as_deref().filter(|_| self.is_cut)
    }

    fn ends_by(&self, key: &[u8]) -> bool {
        self.until.as_deref().is_some_and(|until| until <= key)
    }

    pub(super) fn offer(&mut self, key: &[u8], partition: Partition, value: &[u8]) {
        if key < &*self.from || self.ends_by(key) || self.entries.contains_key(key) {
            return;
        }
        self.bytes += key.len() + value.len();
        self.entries.insert(key.to_vec(), (partition, Value::from_slice(value)));
        while self.entries.len() > self.most || self.bytes > MOST_BYTES && self.entries.len() > 1 {
            let Some((key, (_, value))) = self.entries.pop_last() else { break };
            self.bytes -= key.len() + value.len();
            (self.until, self.is_cut) = (Some(key), true);
        }
    }

    /// Of the same range, in other partitions.
    pub(crate) fn merge(self, other: Self) -> Self {
        let ends_sooner = other.next().is_some_and(|next| !self.ends_by(next));
        let (mut sooner, later) = if ends_sooner { (other, self) } else { (self, other) };
        later.entries.iter().for_each(|(key, (partition, value))| sooner.offer(key, *partition, value));
        sooner.partitions.extend(later.partitions);
        sooner.partitions.sort_unstable();
        sooner
    }

    /// On disk, keys are in the order of their lengths first. So the range is sought once for each length.
    pub(super) fn add_stored(
        &mut self,
        (storage, space, partition): (&dyn Storage, Space, Partition),
        store: &StoreName,
        is_outdated: impl Fn(&[u8]) -> bool,
    ) -> Result<(), Error> {
        let mut next: Option<Key> = Some(store.key(b""));
        while let Some(from) = next.take() {
            storage.scan(space, &from, &mut |stored, value| {
                let Some(key) = store.id_in(stored) else { return Ok(Break(())) };
                let start = store.first_key(key.len(), &self.from);
                if self.ends_by(key) {
                    next = Some(store.first_key(key.len() + 1, &self.from));
                } else if stored < &*start {
                    next = Some(start);
                } else if !is_outdated(stored) {
                    self.offer(key, partition, value);
                }
                Ok(if next.is_some() { Break(()) } else { Continue(()) })
            })?;
        }
        Ok(())
    }
}
