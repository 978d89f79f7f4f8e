//! The earliest timers of one store, in order. The store has them all, so memory holds a bounded number.

use std::collections::BTreeSet;
use std::ops::ControlFlow::{Break, Continue};

use crate::error::Error;
use crate::store::{Cache, Key, StoreName};

/// A time, and a record's key.
pub(super) type Timer = (i64, Key);

pub(super) struct TimerIndex {
    store: StoreName,
    /// Some may have been cancelled. It is empty only if there is no horizon.
    earliest: BTreeSet<Timer>,
    /// Every timer before this is in `earliest` or has been taken from it.
    horizon: Option<Timer>,
    /// How many are loaded at once. It holds at most twice as many.
    batch: usize,
}

impl TimerIndex {
    pub(super) fn load(store: StoreName, batch: usize, cache: &Cache) -> Result<Self, Error> {
        let mut index = Self { store, earliest: BTreeSet::new(), horizon: Some((i64::MIN, Key::new())), batch };
        index.refill(cache).map(|()| index)
    }

    pub(super) fn next(&self) -> Option<i64> {
        self.earliest.first().map(|(time, _)| *time)
    }

    pub(super) fn take(&mut self, cache: &Cache) -> Result<Option<Timer>, Error> {
        let first = self.earliest.pop_first();
        self.refill(cache).map(|()| first)
    }

    pub(super) fn add(&mut self, timer: Timer) {
        if self.horizon.as_ref().is_none_or(|horizon| is_before(&timer, horizon)) {
            self.earliest.insert(timer);
            self.shed();
        }
    }

    fn shed(&mut self) {
        if self.earliest.len() > 2 * self.batch {
            let mut all = Vec::from_iter(std::mem::take(&mut self.earliest));
            all.select_nth_unstable_by(self.batch, |a, b| place(a).cmp(&place(b)));
            self.horizon = all.drain(self.batch..).next();
            self.earliest = all.into_iter().collect();
        }
    }

    fn refill(&mut self, cache: &Cache) -> Result<(), Error> {
        let Some(from) = self.horizon.take_if(|_| self.earliest.is_empty()) else { return Ok(()) };
        let store = self.store.clone();
        let timer_in = |key: &[u8]| store.timer_in(key).map(|(time, key)| (time, Key::from_slice(key)));
        cache.scan_stored(&store.key_at(from.0, &from.1), &mut |key, _| {
            let Some(timer) = timer_in(key) else { return Ok(Break(())) };
            if self.earliest.len() == self.batch {
                self.horizon = Some(timer);
                return Ok(Break(()));
            }
            Ok(Continue(_ = self.earliest.insert(timer)))
        })?;
        cache.keys().filter_map(timer_in).filter(|timer| !is_before(timer, &from)).for_each(|timer| self.add(timer));
        Ok(())
    }
}

/// On disk, keys of one time are in the order of their lengths first.
fn place((time, key): &Timer) -> (i64, usize, &[u8]) {
    (*time, key.len(), key)
}

fn is_before(timer: &Timer, other: &Timer) -> bool {
    place(timer) < place(other)
}
