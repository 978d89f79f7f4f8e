//! What all the passes of a task share, and how one is run.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::claims::Claims;
use super::letter::Trip;
use super::pass::{Halt, Pass};
use super::progress::{Progress, Skip};
use super::writes::Write;
use crate::error::Error;
use crate::guard::Question;
use crate::ids::TaskId;
use crate::orders::Erasures;
use crate::record::{Cause, Facts, Failure, Record};
use crate::store::{Cache, Key, Kind, Storage, StoreName};
use crate::time::millis;
use crate::topology::{Holds, NamedStep, Plan, StreamPlan};

pub(super) struct Workbench {
    pub(super) task: TaskId,
    pub(super) partitions: i32,
    pub(super) cache: Cache,
    pub(super) claims: Claims,
    /// Asked by the last run.
    pub(super) questions: Vec<Question>,
    /// The store keys of the timers that the last pass to end has set.
    pub(super) new_timers: Vec<Key>,
    pub(super) erasures: Option<Arc<Erasures>>,
    pub(super) answer_stores: Vec<StoreName>,
    /// The first few that hold one entry for each record key.
    pub(super) keyed_stores: Vec<StoreName>,
    pub(super) retention_ms: i64,
    pub(super) max_ledger_bytes: usize,
    pub(super) max_state_bytes: usize,
    pub(super) scratch: Vec<u8>,
    passes: u64,
}

/// A record, and how it came.
#[derive(Clone, Copy)]
pub(super) struct Arrival<'a> {
    pub(super) stream: &'a StreamPlan,
    pub(super) record: Record<'a>,
    pub(super) trip: &'a Trip,
}

/// What a codec waits for.
pub(super) struct Awaited(pub(super) String);

impl Workbench {
    pub(super) fn new(
        plan: &Plan,
        facts: &Facts,
        task: TaskId,
        storage: Arc<dyn Storage>,
        erasures: Option<Arc<Erasures>>,
    ) -> Self {
        let stream = &plan.streams[task.stream];
        let keyed = stream.steps.iter().filter_map(|step| match step {
            NamedStep::Store(store) if store.holds != Holds::Windows => Some(StoreName::new(Kind::State, &store.name)),
            _ => None,
        });
        Self {
            task,
            keyed_stores: keyed.take(2).collect(),
            partitions: facts[stream.input].partitions,
            cache: Cache::new(storage, plan.space(task)),
            claims: Claims::new(facts[stream.ledger].max_bytes),
            questions: Vec::new(),
            new_timers: Vec::new(),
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
    pub(super) fn ids(&mut self, arrival: Arrival<'_>) -> Result<Vec<Key>, Awaited> {
        let (mut progress, mut ids) = (Progress::default(), Vec::new());
        let mut pass = Pass::new(arrival, true, 0, &mut progress, self);
        pass.ids = Some(&mut ids);
        match catch_unwind(AssertUnwindSafe(|| pass.begin(arrival.stream))) {
            Ok(Err(Halt::Waits(what))) => Err(Awaited(what.into())),
            _ => Ok(ids),
        }
    }

    pub(super) fn begin(
        &mut self,
        arrival: Arrival<'_>,
        progress: &mut Progress,
        has_turn: bool,
        unix_ms: i64,
    ) -> Result<(), Error> {
        self.passes += 1;
        progress.begin(self.passes);
        match self.erase_if_covered(arrival, unix_ms)? {
            Ok(false) => {}
            Ok(true) => progress.skip = Some(Skip::Erased),
            Err(Awaited(what)) => progress.awaits = Some(what),
        }
        if progress.skip.is_some() || progress.awaits.is_some() {
            return Ok(());
        }
        self.recall(arrival, &mut progress.memo, unix_ms)?;
        self.run(arrival, progress, has_turn, unix_ms, |pass| pass.begin(arrival.stream))
    }

    /// With what the pass has parked.
    pub(super) fn go_on(
        &mut self,
        arrival: Arrival<'_>,
        progress: &mut Progress,
        has_turn: bool,
        unix_ms: i64,
    ) -> Result<(), Error> {
        let parked = std::mem::take(&mut progress.parked);
        self.run(arrival, progress, has_turn, unix_ms, |pass| parked.into_iter().try_for_each(|rest| rest(pass)))
    }

    fn run(
        &mut self,
        arrival: Arrival<'_>,
        progress: &mut Progress,
        has_turn: bool,
        unix_ms: i64,
        steps: impl FnOnce(&mut Pass<'_>) -> Result<(), Halt>,
    ) -> Result<(), Error> {
        let Record { partition, offset, .. } = arrival.record;
        // The last of these lines names a record that hangs or kills the process.
        tracing::trace!(target: "umavez::steps", partition = partition.0, offset = offset.0, "running");
        let mut pass = Pass::new(arrival, has_turn, unix_ms, progress, self);
        match catch_unwind(AssertUnwindSafe(|| steps(&mut pass))) {
            Ok(Ok(())) => {
                // A stateful step may have come before the id. A timer must go, whatever became of its results.
                if progress.skip == Some(Skip::Erased)
                    && progress.outputs.is_empty()
                    && progress.parked.is_empty()
                    && arrival.trip.inlet.is_some()
                {
                    progress.writes.clear();
                }
                return Ok(());
            }
            Ok(Err(Halt::Instance(error))) => return Err(*error),
            Ok(Err(Halt::Waits(what))) => {
                progress.discard();
                progress.awaits = Some(what.into());
            }
            Ok(Err(Halt::Record(failure))) => progress.fail(*failure),
            // A panic's own text often quotes the payload.
            Err(_) => progress.fail(Failure::new(Cause::Panicked, "a step panicked; standard error says where")),
        }
        self.questions.clear();
        Ok(())
    }

    /// Ends a pass: its changes of state and its claims go to the stores.
    pub(super) fn keep_effects(&mut self, progress: &mut Progress) {
        self.new_timers.clear();
        for Write { key, value, is_a_new_timer, .. } in progress.writes.drain() {
            self.new_timers.extend((is_a_new_timer && !value.is_empty()).then(|| Key::from_slice(&key)));
            self.cache.put(key, value);
        }
        progress.claims.drain(..).for_each(|key| self.claims.settle(key, &mut self.cache));
        progress.discard();
    }
}
