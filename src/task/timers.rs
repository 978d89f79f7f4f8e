//! Fires timers. Each is a pass of its own, which lines up among its key's records by the stream time that they were read
//! at. So a key's records and timers meet in the same order however long its calls take, and other keys do not wait.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::Task;
use super::letter::Trip;
use super::pass::{Flow, Gate, Pass};
use super::progress::Progress;
use super::writes::Write;
use crate::error::Error;
use crate::ids::{Slot, Source};
use crate::record::{Cause, Failure, Headers, OwnedRecord, Record};
use crate::store::{StoreName, Value, format};
use crate::topology::StreamPlan;

/// Is given the timer's time, and its stored value unless this is a redrive.
type Handler = Arc<dyn Fn(&mut Pass<'_>, i64, Option<&[u8]>) -> Flow + Send + Sync>;

/// A store whose entries fall due.
#[derive(Clone)]
pub(crate) struct TimerPlan {
    pub(super) store: StoreName,
    /// From an entry's time to the stream time at which it is due. `None` goes by the wall clock.
    pub(super) delay: Option<i64>,
    handler: Option<Handler>,
}

impl TimerPlan {
    pub(crate) fn new(
        store: StoreName,
        delay: Option<i64>,
        handler: impl Fn(&mut Pass<'_>, i64, Option<&[u8]>) -> Flow + Send + Sync + 'static,
    ) -> Self {
        Self { store, delay, handler: Some(Arc::new(handler)) }
    }

    /// Its entries are only deleted.
    pub(crate) fn expiry(store: StoreName, delay: i64) -> Self {
        Self { store, delay: Some(delay), handler: None }
    }

    fn fire(&self, pass: &mut Pass<'_>, time: i64) -> Flow {
        let mut stored = None;
        if pass.trip.source != Source::DeadLetters {
            let key = self.store.key_at(time, pass.record.key.unwrap_or_default());
            if stored.insert(pass.read(&key)?).is_empty() {
                return Ok(());
            }
            // A timer that fails is a dead letter from then on.
            pass.progress.writes.push(Write { key, value: Value::new(), is_kept: true, is_a_new_timer: false });
        }
        self.handler.as_ref().map_or(Ok(()), |handler| handler(pass, time, stored.as_deref()))
    }
}

/// The value of a timer's record, and so of its dead letter.
#[derive(Serialize, Deserialize)]
struct Firing {
    serial: u64,
    /// What its store's keys begin with.
    store: ByteBuf,
    time: i64,
}

impl Pass<'_> {
    pub(super) fn fire(&mut self, stream: &StreamPlan) -> Flow {
        let firing = format::decode::<Firing>(self.record.value.unwrap_or_default()).ok();
        let plan_of = |it: &Firing| stream.timers.iter().find(|plan| plan.store.prefix() == &**it.store);
        let Some((plan, time)) = firing.and_then(|it| Some((plan_of(&it)?, it.time))) else {
            return Err(Failure::new(Cause::Unreadable, "the topology has no step for this timer").into());
        };
        if Gate::KeysTurn.is_open(self) {
            return plan.fire(self, time);
        }
        let plan = plan.clone();
        Gate::KeysTurn.before(move |pass, time| plan.fire(pass, time))(self, time)
    }
}

impl Task {
    /// The index of its store, and when it is due. Of two that are due together, that of the earlier step comes first.
    pub(super) fn next_timer(&self, is_on_event_time: bool) -> Option<(i64, usize)> {
        let stores = self.plan.streams[self.id.stream].timers.iter().zip(&self.timing.as_ref()?.indices).enumerate();
        let meant = stores.filter(|(_, (plan, _))| plan.delay.is_some() == is_on_event_time);
        meant
            .filter_map(|(store, (plan, index))| Some((index.next()?.saturating_add(plan.delay.unwrap_or(0)), store)))
            .min()
    }

    fn due_on_event_time(&self) -> Option<usize> {
        let (due, store) = self.next_timer(true).filter(|(due, _)| Some(*due) <= self.checkpoint.stream_time)?;
        self.next_redo().is_none_or(|redo| Some(due) <= redo.stream_time).then_some(store)
    }

    /// Whether a record may be given the present stream time.
    pub(super) fn is_on_time(&self) -> bool {
        self.due_on_event_time().is_none() && self.next_redo().is_none()
    }

    /// The store whose timer must fire before anything more is read.
    pub(crate) fn due_timer(&self, unix_ms: i64) -> Option<usize> {
        let by_the_wall = || self.next_timer(false).filter(|(due, _)| *due <= unix_ms && self.next_redo().is_none());
        self.due_on_event_time().or_else(|| Some(by_the_wall()?.1))
    }

    pub(crate) fn fire_timer(&mut self, store: usize, unix_ms: i64) -> Result<(), Error> {
        let Some(index) = self.timing.as_mut().map(|timing| &mut timing.indices[store]) else { return Ok(()) };
        let Some((time, key)) = index.take(&self.bench.cache)? else { return Ok(()) };
        let plan = &self.plan.streams[self.id.stream].timers[store];
        if self.waitlist.is_free(Some(&key)) {
            let stored = plan.store.key_at(time, &key);
            if plan.handler.is_none() {
                self.bench.cache.put(stored, Value::new());
                self.filling.report.tally.timers += 1;
                return Ok(());
            } else if self.bench.cache.get(&stored)?.is_none() {
                return Ok(());
            }
        }
        let (record, trip) = self.firing(store, time, &key);
        self.admit(record.view(), trip, false, unix_ms)
    }

    fn firing(&mut self, store: usize, time: i64, key: &[u8]) -> (OwnedRecord, Trip) {
        let (plan, offset) = (&self.plan.streams[self.id.stream].timers[store], self.position(Source::Input));
        self.checkpoint.annex.timers_fired += 1;
        let firing =
            Firing { serial: self.checkpoint.annex.timers_fired, store: ByteBuf::from(plan.store.prefix()), time };
        let (value, partition, headers) =
            (format::encode(&firing).unwrap_or_default(), self.id.partition, Headers::default());
        let record = Record { partition, offset, timestamp: Some(time), key: Some(key), value: Some(&value), headers };
        let stream_time = plan.delay.map(|delay| time.saturating_add(delay)).or(self.checkpoint.stream_time);
        (
            OwnedRecord::new(record),
            Trip { inlet: None, turn: store as i64, stream_time, ..Trip::first(offset, self.checkpoint.generation) },
        )
    }

    /// Of the pass that has just been settled. Where its record waited, others of its key may have been read after a
    /// timer was due.
    pub(super) fn take_new_timers(&mut self, settled: Option<Slot>) {
        while let Some(stored) = self.bench.new_timers.pop() {
            let mut plans = self.plan.streams[self.id.stream].timers.iter().enumerate();
            let found = plans.find_map(|(store, plan)| Some((store, plan.delay, plan.store.timer_in(&stored)?)));
            let Some((store, delay, (time, key))) = found else { continue };
            match settled
                .zip(delay)
                .and_then(|(slot, delay)| self.waitlist.last_before(slot, (time.saturating_add(delay), store as i64)))
            {
                Some(ahead) => {
                    let ((record, trip), mut progress) = (self.firing(store, time, key), Progress::default());
                    let plan = self.plan.streams[self.id.stream].timers[store].clone();
                    // It runs only once it has its turn.
                    progress.parked.push(Box::new(move |pass| plan.fire(pass, time)));
                    let slot = self.waitlist.insert(record, trip, progress);
                    self.waitlist.cut_in(slot, ahead);
                }
                None => self.timing.iter_mut().for_each(|timing| timing.indices[store].add((time, key.into()))),
            }
        }
    }
}

#[test]
fn stored_firings_never_change() {
    let firing = Firing { serial: 1, store: ByteBuf::from(StoreName::timed("w", 1).prefix()), time: 2 };
    assert_eq!(&*format::encode(&firing).unwrap(), b"\x01\x01\x04\x0a\x01w\x01\x04");
}
