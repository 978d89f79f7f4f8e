//! One partition of one stream: admits records, keeps each key's order, and fills a batch.

mod backlog;
mod bench;
mod census;
mod checkpoint;
mod claims;
mod clock;
mod erased;
mod fates;
mod intake;
mod letter;
mod memo;
mod money;
mod offsets;
mod origin;
mod outputs;
mod pass;
mod progress;
mod redrive;
mod rehearsal;
mod seal;
mod settle;
mod stamp;
mod state;
mod tally;
mod timer_index;
mod timers;
mod timing;
mod transit;
mod waitlist;
mod watermark;
mod writes;

use std::collections::BTreeSet;
use std::sync::Arc;

pub(crate) use backlog::Backlog;
pub use backlog::LetterStatus;
pub(crate) use census::Census;
pub(crate) use checkpoint::{Annex, Checkpoint, Errand, Mark, Obedience};
pub(crate) use claims::Claim;
pub(crate) use fates::{Letters, State};
pub(crate) use letter::{Letter, REPUBLISHED, Sender};
pub(crate) use memo::{Once, memos_of};
pub(crate) use origin::origin_of;
pub(crate) use pass::{Entry, Flow, Gate, Halt, Pass, Step, read_answer};
pub(crate) use progress::Skip;
pub(crate) use redrive::Outstanding;
pub(crate) use rehearsal::Rehearsal;
pub(crate) use seal::TaskBatch;
pub(crate) use settle::Report;
pub(crate) use stamp::Stamp;
pub(crate) use state::{misfit, read_state, storable, unstorable};
pub use tally::Tally;
pub(crate) use timers::TimerPlan;
pub(crate) use waitlist::Queue;

use bench::{Arrival, Workbench};
use letter::Trip;
use offsets::{Moment, Tracker};
use progress::Progress;
use settle::{Filling, Settled};
use waitlist::{Alarms, Waitlist};

use crate::error::Error;
use crate::guard::{Lane, Question, Verdict, journal};
use crate::hush::Hush;
use crate::ids::{Offset, Slot, Source, TaskId};
use crate::orders::{Erasures, Rules};
use crate::record::{Facts, HeaderBuf, OwnedRecord, Record};
use crate::store::{Cache, Key, Kind, Positions, Storage, Value};
use crate::time::millis;
use crate::topology::{Plan, StreamPlan};

/// Keeps the list of unfinished offsets in a checkpoint far below any topic's size limit.
const MOST_UNFINISHED: usize = 20_000;

/// How often a record that waits for its codec tries again.
const CODEC_PAUSE_MS: i64 = 20;

/// In the order of `Source::index`.
fn sources_of(stream: &StreamPlan) -> impl Iterator<Item = Source> {
    [Source::Input, Source::DeadLetters].into_iter().chain(stream.sources().skip(1).map(|(source, _)| source))
}

/// All that a task starts from.
#[derive(Debug)]
pub(crate) struct Restored {
    pub(crate) task: TaskId,
    pub(crate) facts: Facts,
    pub(crate) checkpoint: Checkpoint,
    /// The checkpoint is not the committed one, and must be before any record is read.
    pub(crate) has_moved: bool,
    pub(crate) positions: Positions,
    pub(crate) journal: journal::Reading,
    /// What orders delete from the stores, to be committed with the checkpoint.
    pub(crate) changes: Vec<(Key, Value)>,
    /// It reads nothing: after its first commit the orders need another restore.
    pub(crate) is_interim: bool,
    pub(crate) rules: Rules,
    /// The dead-letter partition is not empty.
    pub(crate) has_letters: bool,
    pub(crate) erasures: Option<Arc<Erasures>>,
    /// Whether calls are paused, by the orders below this offset.
    pub(crate) pause: (bool, Offset),
}

pub(crate) struct Task {
    id: TaskId,
    plan: Arc<Plan>,
    /// As last sealed, but for the account and stream time, which move here.
    checkpoint: Checkpoint,
    positions: Positions,
    journal_restored_to: Offset,
    doubted: money::Doubted,
    /// Indexed by source.
    trackers: Vec<Tracker>,
    /// How often it has gone from one input to another, and to which last.
    turn: (i64, Source),
    /// Only where a step goes by event time or has timers.
    timing: Option<timing::Timing>,
    rules: Rules,
    outstanding: Outstanding,
    count: census::Count,
    /// For the log.
    waits_in_place: Hush,
    is_interim: bool,
    bench: Workbench,
    filling: Filling,
    waitlist: Waitlist,
    /// Lent to each new pass, since most finish at once and give it back.
    spare: Progress,
    letter_headers: HeaderBuf,
    letters: Alarms,
    /// Letters whose record a replay is to decide, by input offset and then their own. They stay
    /// unfinished until it has, since an operator may yet move the replay past them.
    replayed_letters: BTreeSet<(Offset, Offset)>,
    waiting_in_place: Alarms,
    /// Nothing is read while any record waits for its codec. With since when one has.
    stalled: (usize, Option<i64>),
    questions: Vec<(Question, Slot, Lane)>,
    awaited_answers: usize,
    has_changed: bool,
    last_sealed: Option<i64>,
    must_commit_first: bool,
}

impl Task {
    pub(crate) fn new(
        plan: Arc<Plan>,
        storage: Arc<dyn Storage>,
        restored: Restored,
        unix_ms: i64,
    ) -> Result<Self, Error> {
        let Restored { task: id, facts, mut checkpoint, has_moved, positions, journal, changes, .. } = restored;
        let stream = &plan.streams[id.stream];
        let tracker = |source| {
            let name = plan.name(stream.source(source));
            let moments = checkpoint.annex.moments.get(name).filter(|_| stream.reads_in_order(source)).cloned();
            checkpoint.moving_mark(source, name).map(|mark| Tracker::new(mark, &moments.unwrap_or_default()))
        };
        let trackers: Vec<_> = sources_of(stream).filter_map(tracker).collect();
        let has_many_partitions = facts[stream.input].partitions > 32;
        let mut task = Self {
            id,
            positions,
            doubted: money::Doubted::read(&*storage, plan.space(id))?,
            journal_restored_to: checkpoint.account.journal_end,
            turn: (trackers.iter().map(Tracker::last_turn).max().unwrap_or(0) + 1, Source::Input),
            trackers,
            timing: None,
            stalled: (0, None),
            rules: restored.rules,
            outstanding: Outstanding::new(&checkpoint),
            count: census::Count::new(restored.has_letters, unix_ms),
            waits_in_place: Hush::default(),
            is_interim: restored.is_interim,
            checkpoint,
            bench: Workbench::new(&plan, &facts, id, storage, restored.erasures),
            filling: Filling::new(plan.clone(), facts, id, unix_ms),
            waitlist: Waitlist::new(has_many_partitions),
            spare: Progress::default(),
            letter_headers: HeaderBuf::default(),
            letters: Alarms::default(),
            replayed_letters: BTreeSet::new(),
            waiting_in_place: Alarms::default(),
            questions: Vec::new(),
            awaited_answers: 0,
            has_changed: has_moved,
            last_sealed: None,
            must_commit_first: has_moved,
            plan,
        };
        changes.into_iter().for_each(|(key, value)| task.bench.cache.put(key, value));
        task.begin_timing(unix_ms)?;
        journal.to_keep.into_iter().try_for_each(|(key, value)| task.keep(key, value, unix_ms))?;
        journal.intents.values().flatten().try_for_each(|key| task.inherit_intent(key, unix_ms))?;
        Ok(task)
    }

    /// What to fetch, and from where.
    pub(crate) fn sources(&self) -> impl Iterator<Item = (Source, Offset)> {
        let stream = &self.plan.streams[self.id.stream];
        let reads_letters = stream.redrives || self.checkpoint.orders.errand.is_some();
        let sources = sources_of(stream).filter(move |&source| reads_letters || source != Source::DeadLetters);
        sources.filter(|_| !self.is_interim).map(|source| (source, self.position(source)))
    }

    /// Notes an order that asks nothing of this task.
    pub(crate) fn pass_order(&mut self, offset: Offset) {
        if self.checkpoint.orders.read_to == offset {
            (self.checkpoint.orders.read_to, self.has_changed) = (offset.next(), true);
        }
    }

    pub(crate) fn needs_a_restore(&self, end_of_orders: Offset) -> bool {
        let Obedience { read_to, errand, .. } = &self.checkpoint.orders;
        let is_served = |errand: &Errand| self.trackers[Source::DeadLetters.index()].first_unfinished() >= errand.end;
        self.is_interim || *read_to < end_of_orders || errand.as_ref().is_some_and(is_served)
    }

    /// Kafka compacts only what a later write has closed, and an erasure must end within a stated time.
    pub(crate) fn nudge_compaction(&mut self) {
        if self.bench.erasures.is_some() && self.plan.streams[self.id.stream].state.is_some() {
            self.bench.cache.put(Kind::State.only_key(), Value::new());
        }
    }

    /// The admission bound. One record always fits, whatever its size.
    pub(crate) fn has_room(&self, source: Source, most_bytes: usize) -> bool {
        !self.must_commit_first
            && !self.is_interim
            && self.stalled.0 == 0
            && self.trackers[source.index()].held() < MOST_UNFINISHED
            && self.waitlist.load(source).bytes < most_bytes
    }

    /// `is_unclocked` if its event time is to move the stream time.
    fn admit(&mut self, record: Record<'_>, trip: Trip, is_unclocked: bool, unix_ms: i64) -> Result<(), Error> {
        let (stream, has_turn) = (&self.plan.streams[self.id.stream], self.waitlist.is_free(record.key));
        self.bench.begin(Arrival { stream, record, trip: &trip }, &mut self.spare, has_turn, unix_ms)?;
        let (own_time, is_stalled) = (self.spare.own_time, self.spare.awaits.is_some());
        if is_unclocked && !is_stalled {
            self.observe(trip.source, record.timestamp, own_time, unix_ms);
        }
        // Nothing but a call fails transiently, so this record cannot be made to wait in place.
        if self.spare.has_ended()
            && (has_turn || !self.spare.needs_turn())
            && self.filling.settle(record, &trip, &mut self.spare, &mut self.bench, unix_ms) == Settled::Done
        {
            self.has_changed = true;
            self.take_new_timers(None);
            return Ok(());
        }
        if trip.was_read() {
            self.trackers[trip.source.index()]
                .hold(trip.offset, Moment { turn: trip.turn, stream_time: trip.stream_time });
        }
        let progress = std::mem::replace(&mut self.spare, self.waitlist.spare());
        let slot = self.waitlist.insert(OwnedRecord::new(record), trip, progress);
        self.waitlist.get_mut(slot).is_unclocked = is_unclocked && is_stalled;
        self.waitlist.line_up(slot);
        self.collect_questions(slot, unix_ms)
    }

    /// A letter comes behind the timers that are due, as a fresh record does.
    pub(crate) fn next_letter_due(&self) -> Option<i64> {
        self.letters.next().filter(|_| self.stalled.0 == 0 && self.is_on_time())
    }

    pub(crate) fn next_retry_due(&self) -> Option<i64> {
        self.waiting_in_place.next()
    }

    /// Begins the pass of the letter that has been due longest, behind the records of its key.
    pub(crate) fn redrive_one(&mut self, unix_ms: i64) -> Result<(), Error> {
        let Some(slot) = self.next_letter_due().and_then(|_| self.letters.pop_due(unix_ms)) else { return Ok(()) };
        self.waitlist.get_mut(slot).trip.stream_time = self.checkpoint.stream_time;
        self.waitlist.line_up(slot);
        self.begin(slot, unix_ms)
    }

    pub(crate) fn retry_in_place(&mut self, unix_ms: i64) -> Result<(), Error> {
        while let Some(slot) = self.waiting_in_place.pop_due(unix_ms) {
            self.begin(slot, unix_ms)?;
        }
        Ok(())
    }

    fn begin(&mut self, slot: Slot, unix_ms: i64) -> Result<(), Error> {
        let waiting = self.waitlist.get_mut(slot);
        waiting.is_asleep = false;
        self.stalled.0 -= usize::from(waiting.progress.awaits.is_some());
        let (record, trip) = (waiting.record.view(), &waiting.trip);
        let arrival = Arrival { stream: &self.plan.streams[self.id.stream], record, trip };
        self.bench.begin(arrival, &mut waiting.progress, waiting.has_turn, unix_ms)?;
        if waiting.progress.awaits.is_none() && std::mem::take(&mut waiting.is_unclocked) {
            let (source, timestamp, own_time) = (trip.source, record.timestamp, waiting.progress.own_time);
            self.observe(source, timestamp, own_time, unix_ms);
        }
        self.collect_questions(slot, unix_ms)?;
        self.advance(slot, unix_ms)
    }

    pub(crate) fn handle_verdict(&mut self, verdict: &Verdict, unix_ms: i64) -> Result<(), Error> {
        for (index, &slot) in verdict.waiters.iter().enumerate() {
            let waiting = self.waitlist.get_mut(slot);
            waiting.awaited_answers -= 1;
            self.awaited_answers -= 1;
            waiting.trip.attempts = waiting.trip.attempts.saturating_add(verdict.attempts);
            match verdict.failure.clone() {
                Some(failure) if failure.cause.is_transient() => {
                    waiting.progress.failed_calls.push((verdict.subject.key.clone(), failure));
                }
                Some(failure) => waiting.progress.fail(failure),
                // It shared another's call.
                None => waiting.progress.cache_hits += u32::from(index > 0),
            }
            self.advance(slot, unix_ms)?;
        }
        Ok(())
    }

    /// Takes the record as far as it can go, and then each one behind it.
    fn advance(&mut self, slot: Slot, unix_ms: i64) -> Result<(), Error> {
        let mut next = Some(slot);
        while let Some(slot) = next.take() {
            let waiting = self.waitlist.get_mut(slot);
            if waiting.awaited_answers == 0 && !waiting.progress.parked.is_empty() {
                let stream = &self.plan.streams[self.id.stream];
                let arrival = Arrival { stream, record: waiting.record.view(), trip: &waiting.trip };
                self.bench.go_on(arrival, &mut waiting.progress, waiting.has_turn, unix_ms)?;
                self.collect_questions(slot, unix_ms)?;
            }
            let waiting = self.waitlist.get_mut(slot);
            if waiting.awaited_answers > 0 || !waiting.has_turn || waiting.is_asleep {
                break;
            }
            let trip = waiting.trip;
            match self.filling.settle(waiting.record.view(), &trip, &mut waiting.progress, &mut self.bench, unix_ms) {
                Settled::Done => {
                    self.has_changed = true;
                    if trip.was_read() {
                        self.trackers[trip.source.index()].finish(trip.offset);
                    }
                    self.take_new_timers(Some(slot));
                    next = self.waitlist.remove(slot);
                }
                Settled::WaitsInPlace => {
                    waiting.is_asleep = true;
                    let (partition, offset) = (self.id.partition.0, trip.offset.0);
                    if self.waits_in_place.allows(unix_ms) {
                        tracing::warn!(
                            partition,
                            offset,
                            "a record is too large for the dead-letter topic, and waits in place"
                        );
                    }
                    let wait = millis(self.plan.config.redrive.delay).max(1000);
                    self.waiting_in_place.set(unix_ms.saturating_add(wait), slot);
                }
            }
        }
        Ok(())
    }

    fn collect_questions(&mut self, slot: Slot, unix_ms: i64) -> Result<(), Error> {
        let waiting = self.waitlist.get_mut(slot);
        if let Some(what) = &waiting.progress.awaits {
            let since = *self.stalled.1.get_or_insert(unix_ms);
            if unix_ms - since >= 1000 && self.waits_in_place.allows(unix_ms) {
                tracing::warn!(partition = self.id.partition.0, "a partition is paused, because {what}");
            }
            waiting.is_asleep = true;
            self.stalled.0 += 1;
            self.waiting_in_place.set(unix_ms + CODEC_PAUSE_MS, slot);
        } else if self.stalled.0 == 0 {
            self.stalled.1 = None;
        }
        self.bench.add_doubts(&self.plan, &self.doubted, waiting.trip, unix_ms)?;
        let lane = if waiting.trip.source == Source::DeadLetters { Lane::Letters } else { Lane::Fresh };
        waiting.awaited_answers += self.bench.questions.len();
        self.awaited_answers += self.bench.questions.len();
        self.questions.extend(self.bench.questions.drain(..).map(|question| (question, slot, lane)));
        Ok(())
    }

    pub(crate) fn poll_questions(&mut self) -> impl Iterator<Item = (Question, Slot, Lane)> {
        self.questions.drain(..)
    }

    pub(crate) fn stalled_since(&self) -> Option<i64> {
        self.stalled.1
    }

    pub(crate) fn awaited_answers(&self) -> usize {
        self.awaited_answers
    }

    pub(crate) fn unfinished(&self, source: Source) -> usize {
        self.waitlist.load(source).records
    }

    pub(crate) fn unfinished_bytes(&self) -> usize {
        self.waitlist.load(Source::Input).bytes + self.waitlist.load(Source::DeadLetters).bytes
    }

    /// The least timestamp of the input records that are unfinished, or in the batch that is filling.
    pub(crate) fn oldest_uncommitted(&self) -> Option<i64> {
        self.waitlist.oldest_input().into_iter().chain(self.filling.report.oldest_input).min()
    }

    pub(crate) fn longest_queue(&self) -> Option<Queue> {
        self.waitlist.longest_queue()
    }

    pub(crate) fn position(&self, source: Source) -> Offset {
        self.trackers[source.index()].position()
    }

    /// Of an ordered redrive.
    pub(crate) fn unread_letters(&self) -> u64 {
        self.checkpoint.orders.errand.as_ref().map_or(0, |errand| self.position(Source::DeadLetters).until(errand.end))
    }

    pub(crate) fn cache(&self) -> &Cache {
        &self.bench.cache
    }

    pub(crate) fn cache_mut(&mut self) -> &mut Cache {
        &mut self.bench.cache
    }
}
