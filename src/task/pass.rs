//! One record's way through the steps.
//!
//! A pass changes nothing outside its `Progress` until the record is settled, so a failure has
//! nothing to undo. Where it must wait, for an answer or for its key's turn, the rest of the way is
//! parked as a closure.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use smallvec::SmallVec;

use super::claims::{Claims, Ruling};
use super::{Cause, Failure};
use crate::codec::Encode;
use crate::error::Error;
use crate::guard::Question;
use crate::ids::TaskId;
use crate::orders::Erasures;
use crate::record::{Outbox, Outgoing, Record};
use crate::store::format::{self, FormatError};
use crate::store::{Cache, Key, Kind, Space, Storage, StoreName, Value};
use crate::time::millis;
use crate::topology::{Facts, Plan};

pub(crate) type Flow = Result<(), Halt>;
pub(crate) type Step<V> = Arc<dyn Fn(&mut Pass<'_>, V) -> Flow + Send + Sync>;
pub(crate) type Entry = Box<dyn Fn(&mut Pass<'_>) -> Flow + Send + Sync>;
type Parked = Box<dyn FnOnce(&mut Pass<'_>) -> Flow + Send>;

pub(crate) enum Halt {
    Record(Box<Failure>),
    /// Not the record's fault, so never a dead letter.
    Instance(Box<Error>),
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

#[derive(Clone, Copy)]
pub(crate) enum Skip {
    Tombstone,
    Duplicate,
    Keyless,
    Erased,
}

/// What a pass has done so far.
#[derive(Default)]
pub(super) struct Progress {
    pub(super) parked: SmallVec<[Parked; 1]>,
    /// Only the values; the rest is added when the record is settled.
    pub(super) outputs: Outbox,
    pub(super) writes: Vec<(Key, Value)>,
    pub(super) claims: Vec<Key>,
    pub(super) skip: Option<Skip>,
    pub(super) failure: Option<Failure>,
    /// Of calls, by their answer's key. The step that asked decides what follows.
    pub(super) failed_calls: Vec<(Key, Failure)>,
    pub(super) cache_hits: u32,
    pub(super) has_fallen_back: bool,
    fingerprint: u64,
    serial: u64,
}

impl Progress {
    fn undo(&mut self) {
        self.parked.clear();
        self.failed_calls.clear();
        self.has_fallen_back = false;
        self.outputs.clear();
        self.writes.clear();
    }

    /// Ends the pass: its changes of state and its claims go to the stores.
    pub(super) fn keep_effects(&mut self, bench: &mut Workbench) {
        self.writes.drain(..).for_each(|(key, value)| bench.cache.put(key, value));
        self.claims.drain(..).for_each(|key| bench.claims.settle(key, &mut bench.cache));
        self.undo();
    }

    pub(super) fn fail(&mut self, failure: Failure) {
        self.undo();
        // A record that is wrong for good stays so, whatever else went wrong with it.
        if self.failure.as_ref().is_none_or(|first| first.cause.is_transient()) {
            self.failure = Some(failure);
        }
    }

    /// Whether settling it now could overtake an earlier record of its key.
    pub(super) fn needs_turn(&self) -> bool {
        let may_wait_in_place = self.failure.as_ref().is_some_and(|failure| failure.cause.is_transient());
        !self.outputs.is_empty() || !self.writes.is_empty() || may_wait_in_place
    }
}

/// What all the passes of a task share.
pub(super) struct Workbench {
    pub(super) task: TaskId,
    pub(super) cache: Cache,
    pub(super) claims: Claims,
    /// Asked by the last run.
    pub(super) questions: Vec<Question>,
    pub(super) erasures: Option<Arc<Erasures>>,
    pub(super) answer_stores: Vec<StoreName>,
    pub(super) retention_ms: i64,
    max_ledger_bytes: usize,
    max_state_bytes: usize,
    scratch: Vec<u8>,
    passes: u64,
}

impl Workbench {
    pub(super) fn new(
        plan: &Plan,
        facts: &Facts,
        task: TaskId,
        storage: Arc<dyn Storage>,
        erasures: Option<Arc<Erasures>>,
    ) -> Self {
        let stream = &plan.streams[task.stream];
        Self {
            task,
            cache: Cache::new(storage, Space::new(plan.name(stream.input), task.partition)),
            claims: Claims::new(facts[stream.ledger].max_bytes),
            questions: Vec::new(),
            erasures,
            answer_stores: stream.externals.iter().map(|id| plan.externals[id.0].store(Kind::Answer)).collect(),
            retention_ms: millis(stream.retention),
            max_ledger_bytes: facts[stream.ledger].max_bytes,
            max_state_bytes: stream.state.map_or(0, |topic| facts[topic].max_bytes),
            scratch: Vec::new(),
            passes: 0,
        }
    }

    /// The store keys of the record's claims, or else of its first calls. It changes nothing.
    pub(super) fn ids(&mut self, entry: &Entry, record: Record<'_>) -> Vec<Key> {
        let (mut progress, mut ids) = (Progress::default(), Vec::new());
        let mut pass =
            Pass { record, has_turn: true, unix_ms: 0, progress: &mut progress, bench: self, ids: Some(&mut ids) };
        _ = catch_unwind(AssertUnwindSafe(|| entry(&mut pass)));
        ids
    }

    /// Begins a pass at `entry`, or else goes on with what it parked.
    pub(super) fn run(
        &mut self,
        entry: Option<&Entry>,
        record: Record<'_>,
        progress: &mut Progress,
        has_turn: bool,
        unix_ms: i64,
    ) -> Result<(), Error> {
        // The last of these lines names a record that hangs or kills the process.
        tracing::trace!(target: "umavez::steps", partition = record.partition.0, offset = record.offset.0, "running");
        if entry.is_some() {
            self.passes += 1;
            (progress.serial, progress.skip, progress.failure, progress.cache_hits) = (self.passes, None, None, 0);
        }
        if let Some(entry) = entry
            && self.erase_if_covered(entry, record, unix_ms)?
        {
            progress.skip = Some(Skip::Erased);
            return Ok(());
        }
        let mut pass = Pass { record, has_turn, unix_ms, progress, bench: self, ids: None };
        let flow = catch_unwind(AssertUnwindSafe(|| match entry {
            Some(entry) => entry(&mut pass),
            None => std::mem::take(&mut pass.progress.parked).into_iter().try_for_each(|parked| parked(&mut pass)),
        }));
        let failure = match flow {
            Ok(Ok(())) => {
                // A stateful step may have come before the id.
                if matches!(progress.skip, Some(Skip::Erased))
                    && progress.outputs.is_empty()
                    && progress.parked.is_empty()
                {
                    progress.writes.clear();
                }
                return Ok(());
            }
            Ok(Err(Halt::Instance(error))) => return Err(*error),
            Ok(Err(Halt::Record(failure))) => *failure,
            // A panic's own text often quotes the payload.
            Err(_) => Failure::new(Cause::Panicked, "a step panicked; standard error says where"),
        };
        self.questions.clear();
        progress.fail(failure);
        Ok(())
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

    fn enter<V: Send + 'static, S>(self, step: &Arc<S>, pass: &mut Pass<'_>, value: V) -> Flow
    where
        S: Fn(&mut Pass<'_>, V) -> Flow + Send + Sync + 'static,
    {
        if pass.progress.parked.is_empty() && (pass.has_turn || matches!(self, Self::InOrder)) {
            return step(pass, value);
        }
        let step = step.clone();
        pass.park(move |pass| self.enter(&step, pass, value))
    }
}

pub(crate) struct Pass<'a> {
    record: Record<'a>,
    has_turn: bool,
    unix_ms: i64,
    progress: &'a mut Progress,
    bench: &'a mut Workbench,
    /// Set where the pass only collects the record's ids, and ends at each.
    ids: Option<&'a mut Vec<Key>>,
}

impl<'a> Pass<'a> {
    pub(crate) fn record(&self) -> Record<'a> {
        self.record
    }

    pub(crate) fn task(&self) -> TaskId {
        self.bench.task
    }

    pub(crate) fn set_fingerprint(&mut self, fingerprint: u64) {
        self.progress.fingerprint = fingerprint;
    }

    pub(crate) fn skip(&mut self, why: Skip) -> Flow {
        self.progress.skip = Some(why);
        Ok(())
    }

    pub(crate) fn park(&mut self, rest: impl FnOnce(&mut Pass<'_>) -> Flow + Send + 'static) -> Flow {
        self.progress.parked.push(Box::new(rest));
        Ok(())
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
        let ruling =
            claims.claim(cache, &key, self.record, self.progress.fingerprint, self.progress.serial, lifetime)?;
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
        let size = Outgoing { key: Some(&key), value: Some(&value), ..Outgoing::default() }.size();
        let kept = if is_new { None } else { self.stored(&key)? };
        let to_outlast = kept.and_then(|it| format::deadline(&it)).unwrap_or(self.unix_ms);
        if size <= self.bench.max_ledger_bytes && !format::has_expired(&value, to_outlast) {
            self.progress.writes.push((key, value));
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

    /// `None` if the record has no key.
    pub(crate) fn update_state<S: Serialize + DeserializeOwned, U>(
        &mut self,
        store: &StoreName,
        update: impl FnOnce(&mut Option<S>) -> U,
    ) -> Result<Option<U>, Halt> {
        let Some(key) = self.record.key.map(|key| store.key(key)) else { return Ok(None) };
        let staged = self.progress.writes.iter().position(|(written, _)| *written == key);
        let before = match staged {
            Some(index) => self.progress.writes[index].1.clone(),
            None => self.bench.cache.get(&key)?.unwrap_or_default(),
        };
        let state = (!before.is_empty()).then(|| format::decode(&before)).transpose();
        let mut state = state.map_err(|error| misfit(store, &error))?;
        let result = update(&mut state);
        let after = state.as_ref().map(format::encode_checked).transpose();
        let after = after.map_err(|error| unstorable(store.as_str(), &error))?.unwrap_or_default();
        if after != before {
            let size = Outgoing { key: Some(&key), value: Some(&after), ..Outgoing::default() }.size();
            super::settle::require_fit("its state", size, self.bench.max_state_bytes)?;
            match staged {
                Some(index) => self.progress.writes[index].1 = after,
                None => self.progress.writes.push((key, after)),
            }
        }
        Ok(Some(result))
    }

    pub(crate) fn output<V>(&mut self, codec: &impl Encode<V>, value: &V) -> Flow {
        let bytes = &mut self.bench.scratch;
        bytes.clear();
        codec.encode(value, bytes).map_err(|error| Failure::new(Cause::Unwritable, error))?;
        let value = (!codec.is_tombstone(value)).then_some(bytes.as_slice());
        self.progress.outputs.push(Outgoing { value, ..Outgoing::default() });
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

pub(crate) fn misfit(store: &StoreName, error: &FormatError) -> Error {
    Error::Unsafe(format!(
        "a value stored under {:?} cannot be read: {error}. Run the program that wrote it, or choose a new name \
         to start again from nothing.",
        store.as_str()
    ))
}

pub(crate) fn unstorable(name: &str, error: &FormatError) -> Error {
    Error::Config(format!("a value for {name:?} cannot be stored: {error}. Use a plain struct or enum."))
}
