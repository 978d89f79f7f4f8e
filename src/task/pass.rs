//! One record's way through the steps.
//!
//! A pass changes nothing outside its `Progress` until the record is settled, so a failure has
//! nothing to undo. Where it must wait, for an answer or for its key's turn, the rest of the way is
//! parked as a closure.

use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::bench::{Arrival, Workbench};
use super::claims::{Claims, Ruling};
use super::letter::Trip;
use super::progress::{Progress, Skip};
use super::writes::Write;
use crate::codec::{CodecError, Encode};
use crate::error::Error;
use crate::guard::Question;
use crate::ids::{Partition, TaskId, TopicId};
use crate::record::{Cause, Failure, Outgoing, Record};
use crate::store::{Key, Storage, StoreName, Value, format};
use crate::time::millis;
use crate::topology::StreamPlan;

pub(crate) type Flow = Result<(), Halt>;
pub(crate) type Step<V> = Arc<dyn Fn(&mut Pass<'_>, V) -> Flow + Send + Sync>;
pub(crate) type Entry = Arc<dyn Fn(&mut Pass<'_>) -> Flow + Send + Sync>;

pub(crate) enum Halt {
    Record(Box<Failure>),
    /// Not the record's fault, so never a dead letter.
    Instance(Box<Error>),
    /// For this, which a codec needs.
    Waits(Box<str>),
}

impl Halt {
    pub(crate) fn of_codec(cause: Cause, error: CodecError) -> Self {
        if error.is_pending() { Self::Waits(error.to_string().into()) } else { Failure::new(cause, error).into() }
    }
}

impl From<Failure> for Halt {
    fn from(failure: Failure) -> Self {
        Self::Record(Box::new(failure))
    }
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Instance(Box::new(error))
    }
}

/// What a step needs before it may run.
#[derive(Clone, Copy)]
pub(crate) enum Gate {
    /// Every earlier value of the same record has got past.
    InOrder,
    /// And every earlier record of the same key is settled.
    KeysTurn,
}

impl Gate {
    pub(crate) fn before<V: Send + 'static>(
        self,
        step: impl Fn(&mut Pass<'_>, V) -> Flow + Send + Sync + 'static,
    ) -> Step<V> {
        let step = Arc::new(step);
        Arc::new(move |pass, value| self.enter(&step, pass, value))
    }

    pub(super) fn is_open(self, pass: &Pass<'_>) -> bool {
        pass.progress.parked.is_empty() && (pass.has_turn || matches!(self, Self::InOrder))
    }

    fn enter<V: Send + 'static, S>(self, step: &Arc<S>, pass: &mut Pass<'_>, value: V) -> Flow
    where
        S: Fn(&mut Pass<'_>, V) -> Flow + Send + Sync + 'static,
    {
        if self.is_open(pass) {
            return step(pass, value);
        }
        let step = step.clone();
        pass.park(move |pass| self.enter(&step, pass, value))
    }
}

pub(crate) struct Pass<'a> {
    pub(super) record: Record<'a>,
    pub(super) trip: &'a Trip,
    /// These two are the present value's, which steps may have changed.
    new_key: Option<Key>,
    timestamp: Option<i64>,
    has_turn: bool,
    unix_ms: i64,
    pub(super) progress: &'a mut Progress,
    pub(super) bench: &'a mut Workbench,
    /// Set where the pass only collects the record's ids, and ends at each.
    pub(super) ids: Option<&'a mut Vec<Key>>,
}

impl<'a> Pass<'a> {
    pub(super) fn new(
        Arrival { record, trip, .. }: Arrival<'a>,
        has_turn: bool,
        unix_ms: i64,
        progress: &'a mut Progress,
        bench: &'a mut Workbench,
    ) -> Self {
        Self { record, trip, new_key: None, timestamp: record.timestamp, has_turn, unix_ms, progress, bench, ids: None }
    }

    pub(super) fn begin(&mut self, stream: &StreamPlan) -> Flow {
        match self.trip.inlet {
            Some(source) => (stream.inlet(source).entry)(self),
            None => self.fire(stream),
        }
    }

    /// With the present value's key and timestamp.
    pub(crate) fn record(&self) -> Record<'_> {
        Record { key: self.new_key.as_deref().or(self.record.key), timestamp: self.timestamp, ..self.record }
    }

    /// As it was read. State and order go by its key.
    pub(crate) fn original(&self) -> Record<'a> {
        self.record
    }

    pub(crate) fn task(&self) -> TaskId {
        self.bench.task
    }

    pub(crate) fn unix_ms(&self) -> i64 {
        self.unix_ms
    }

    /// As it was before the record was read.
    pub(crate) fn stream_time(&self) -> Option<i64> {
        self.trip.judged_at().max(self.progress.set_at)
    }

    pub(crate) fn note_set_at(&mut self, stream_time: Option<i64>) {
        self.progress.set_at = stream_time;
    }

    pub(crate) fn storage(&self) -> &dyn Storage {
        self.bench.cache.storage()
    }

    pub(crate) fn under_key(&mut self, key: Key, steps: impl FnOnce(&mut Self) -> Flow) -> Flow {
        let before = self.new_key.replace(key);
        let flow = steps(self);
        self.new_key = before;
        flow
    }

    pub(crate) fn at_time(&mut self, timestamp: i64, steps: impl FnOnce(&mut Self) -> Flow) -> Flow {
        let before = self.timestamp.replace(timestamp);
        let flow = steps(self);
        self.timestamp = before;
        flow
    }

    pub(crate) fn note_own_time(&mut self, time: i64) {
        self.progress.own_time = Some(time);
    }

    pub(crate) fn set_fingerprint(&mut self, fingerprint: u64) {
        self.progress.fingerprint = fingerprint;
    }

    pub(crate) fn skip(&mut self, why: Skip) -> Flow {
        self.progress.skip = self.progress.skip.filter(|&first| first == Skip::Erased).or(Some(why));
        Ok(())
    }

    pub(crate) fn count_late(&mut self) {
        self.progress.is_late = true;
    }

    pub(crate) fn park(&mut self, rest: impl FnOnce(&mut Pass<'_>) -> Flow + Send + 'static) -> Flow {
        let (new_key, timestamp) = (self.new_key.clone(), self.timestamp);
        self.progress.parked.push(Box::new(move |pass| {
            (pass.new_key, pass.timestamp) = (new_key, timestamp);
            rest(pass)
        }));
        Ok(())
    }

    /// False if the record is to be decided here: this is that partition, or it has been sent once, or its claim and
    /// answers are here from before the stream had a route.
    pub(crate) fn send_to_the_partition_of(&mut self, id: &str, claims: &StoreName) -> Result<bool, Error> {
        let (here, there) = (self.bench.task.partition, Partition::of_key(id.as_bytes(), self.bench.partitions));
        let (claim, fingerprint) = (claims.key(id.as_bytes()), self.progress.fingerprint);
        let leaves = self.ids.is_none()
            && self.record.partition == here
            && there != here
            && !Claims::has_settled(&mut self.bench.cache, &claim, fingerprint, self.unix_ms)?;
        self.progress.route = leaves.then_some(there);
        Ok(leaves)
    }

    /// Records whose id is missing must not share an answer, or pass for duplicates.
    /// `None` where the value goes no further.
    pub(crate) fn key_for_id(&mut self, store: &StoreName, id: &str) -> Result<Option<Key>, Halt> {
        const LONGEST_ID: usize = 4096;
        if !(1..=LONGEST_ID).contains(&id.len()) {
            return Err(Failure::new(
                Cause::BadId,
                format_args!("an id has {} bytes, not 1 to {LONGEST_ID}", id.len()),
            )
            .into());
        }
        let key = store.key(id.as_bytes());
        if let Some(ids) = &mut self.ids {
            ids.push(key);
        } else if self.bench.is_erased(&key, self.unix_ms)? {
            self.progress.skip = Some(Skip::Erased);
        } else {
            return Ok(Some(key));
        }
        Ok(None)
    }

    /// False if the record is a duplicate.
    pub(crate) fn claim(&mut self, key: Key, expiry: Duration) -> Result<bool, Halt> {
        let Workbench { cache, claims, .. } = self.bench;
        let lifetime = self.unix_ms..self.unix_ms.saturating_add(millis(expiry));
        let (partition, offset) = self.trip.origin_of(self.record);
        let (record, Progress { fingerprint, serial, .. }) =
            (Record { partition, offset, ..self.record }, &self.progress);
        let ruling = claims.claim(cache, &key, record, *fingerprint, *serial, lifetime)?;
        if ruling == Ruling::Passes {
            self.progress.claims.push(key);
        }
        Ok(ruling == Ruling::Passes)
    }

    pub(crate) fn stored(&mut self, key: &Key) -> Result<Option<Value>, Error> {
        self.bench.cache.get_unexpired(key, self.unix_ms)
    }

    pub(crate) fn take_failure(&mut self, key: &Key) -> Option<Failure> {
        let index = self.progress.failed_calls.iter().position(|(failed, _)| failed == key)?;
        Some(self.progress.failed_calls.swap_remove(index).1)
    }

    /// Keeps a value that expires for the record's key, if it has one and the ledger takes it.
    pub(crate) fn remember(&mut self, store: &StoreName, value: Value, is_new: bool) -> Result<(), Error> {
        let Some(key) = self.record.key.map(|key| store.key(key)) else { return Ok(()) };
        let size = Outgoing::entry(&key, Some(&value)).size();
        let kept = if is_new { None } else { self.stored(&key)? };
        let to_outlast = kept.and_then(|it| format::deadline(&it)).unwrap_or(self.unix_ms);
        if size <= self.bench.max_ledger_bytes && !format::has_expired(&value, to_outlast) {
            self.progress.writes.push(Write { key, value, is_kept: false, is_a_new_timer: false });
        }
        Ok(())
    }

    pub(crate) fn recall<A: DeserializeOwned>(&mut self, store: &StoreName) -> Result<Option<A>, Error> {
        let stored = self.record.key.map(|key| self.stored(&store.key(key))).transpose()?.flatten();
        stored.map(|stored| read_answer(store, &stored)).transpose()
    }

    pub(crate) fn count_fallback(&mut self) {
        self.progress.has_fallen_back = true;
    }

    pub(crate) fn count_cache_hit(&mut self) {
        self.progress.cache_hits += 1;
    }

    pub(crate) fn ask(&mut self, question: Question) {
        self.bench.questions.push(question);
    }

    pub(crate) fn output<V>(&mut self, topic: TopicId, codec: &impl Encode<V>, value: &V) -> Flow {
        let bytes = &mut self.bench.scratch;
        bytes.clear();
        codec.encode(value, bytes).map_err(|error| Halt::of_codec(Cause::Unwritable, error))?;
        let (key, value) = (self.new_key.as_deref(), (!codec.is_tombstone(value)).then_some(bytes.as_slice()));
        let timestamp = self.timestamp.unwrap_or(-1);
        self.progress.outputs.push(Outgoing { topic, timestamp, key, value, ..Outgoing::default() });
        Ok(())
    }
}

pub(crate) fn read_answer<A: DeserializeOwned>(store: &StoreName, stored: &[u8]) -> Result<A, Error> {
    format::decode_expiring(stored).map_err(|error| {
        Error::Unsafe(format!(
            "an answer stored under {:?} cannot be read: {error}. Run the program that wrote it, or raise the version in \
             its guard, which buys every answer again.",
            store.as_str()
        ))
    })
}
