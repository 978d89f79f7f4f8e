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
    /// All have a later time than the first of `earliest`. They are sorted in together, which costs far less.
    later: Vec<Timer>,
    least_later: i64,
    /// Every timer before this is in one of those two, or has been taken.
    horizon: Option<Timer>,
    /// How many are loaded at once. It holds at most twice as many.
    batch: usize,
}

impl TimerIndex {
    pub(super) fn load(store: StoreName, batch: usize, cache: &Cache) -> Result<Self, Error> {
        let ((earliest, later), horizon) = (Default::default(), Some((i64::MIN, Key::new())));
        let mut index = Self { store, earliest, later, least_later: i64::MAX, horizon, batch };
        index.refill(cache).map(|()| index)
    }

    pub(super) fn next(&self) -> Option<i64> {
        self.earliest.first().map(|(time, _)| *time)
    }

    pub(super) fn take(&mut self, cache: &Cache) -> Result<Option<Timer>, Error> {
        let first = self.earliest.pop_first();
        if self.next().is_none_or(|next| self.least_later <= next) {
            self.sort_in();
        }
        self.refill(cache).map(|()| first)
    }

    pub(super) fn add(&mut self, timer: Timer) {
        if self.horizon.as_ref().is_some_and(|horizon| !is_before(&timer, horizon)) {
            return;
        }
        if self.next().is_some_and(|next| next < timer.0) {
            self.least_later = self.least_later.min(timer.0);
            self.later.push(timer);
        } else {
            self.earliest.insert(timer);
        }
        if self.earliest.len() + self.later.len() > 2 * self.batch {
            self.sort_in();
            self.shed();
        }
    }

    fn sort_in(&mut self) {
        let mut later = std::mem::take(&mut self.later);
        self.least_later = i64::MAX;
        later.sort_unstable();
        if self.earliest.is_empty() { self.earliest = BTreeSet::from_iter(later) } else { self.earliest.extend(later) }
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

#[test]
fn timers_are_taken_in_order_of_time_and_once_each_however_they_are_added() {
    use crate::store::{NoStorage, Space, Value};

    for seed in 0..50 {
        let mut cache = Cache::new(std::sync::Arc::new(NoStorage), Space([0; Space::LENGTH]));
        let (store, mut random) = (StoreName::timed("t", 0), fastrand::Rng::with_seed(seed));
        let (mut index, mut all) = (TimerIndex::load(store.clone(), 8, &cache).unwrap(), BTreeSet::new());
        for step in 0..400 {
            if step < 250 && random.u8(..3) > 0 {
                let timer = (step / 10 + random.i64(0..12), Key::from_slice(&[random.u8(..6)]));
                cache.put(store.key_at(timer.0, &timer.1), Value::from_slice(&[1]));
                all.insert(timer.clone());
                index.add(timer);
            } else {
                let first = all.pop_first();
                assert_eq!(index.take(&cache).unwrap(), first, "seed {seed}");
                first.into_iter().for_each(|(time, key)| cache.put(store.key_at(time, &key), Value::new()));
            }
            assert!(index.earliest.len() + index.later.len() <= 16);
        }
    }
}
