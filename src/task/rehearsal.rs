//! Runs a stream's steps away from any instance, with no call: to learn a record's ids, or what a replay would do.

use std::sync::Arc;

use super::letter::Trip;
use super::pass::{Progress, Workbench};
use super::redrive::ticket_key;
use super::settle::Filling;
use crate::error::Error;
use crate::ids::{Generation, TaskId};
use crate::orders::Erasures;
use crate::record::{Outgoing, Record};
use crate::store::{Key, Storage, format};
use crate::telemetry::Tally;
use crate::topology::{Facts, Plan};

pub(crate) struct Rehearsal {
    plan: Arc<Plan>,
    storage: Arc<dyn Storage>,
    bench: Workbench,
    filling: Filling,
    progress: Progress,
}

impl Rehearsal {
    /// It writes to `storage`, which must be a copy of its own.
    pub(crate) fn new(
        plan: Arc<Plan>,
        facts: Facts,
        task: TaskId,
        storage: Arc<dyn Storage>,
        erasures: Option<Arc<Erasures>>,
    ) -> Self {
        let bench = Workbench::new(&plan, &facts, task, storage.clone(), erasures);
        Self {
            filling: Filling::new(plan.clone(), facts, task, 0),
            plan,
            storage,
            bench,
            progress: Progress::default(),
        }
    }

    /// The store keys of the record's claims, or else of its first calls.
    pub(crate) fn ids(&mut self, record: Record<'_>) -> Vec<Key> {
        self.bench.ids(&self.plan.streams[self.bench.task.stream].entry, record)
    }

    pub(crate) fn has_erased(&mut self, record: Record<'_>, unix_ms: i64) -> Result<bool, Error> {
        self.bench.has_erased(&self.plan.streams[self.bench.task.stream].entry, record, unix_ms)
    }

    /// `None` if the record has its outputs or its dead letter. Else it lacks answers, and would be the first to ask for so many.
    pub(crate) fn run(
        &mut self,
        record: Record<'_>,
        generation: Generation,
        unix_ms: i64,
    ) -> Result<Option<u64>, Error> {
        const MOST_CACHED: usize = 16 << 20;
        let Self { plan, storage, bench, filling, progress } = self;
        filling.outputs.clear();
        filling.report.timestamps.clear();
        if bench.cache.bytes() > MOST_CACHED {
            bench.cache.log(|_, _| ());
            let snapshot = bench.cache.snapshot();
            storage.write(snapshot.space, &snapshot.entries)?;
            bench.cache.snapshot_saved();
            bench.cache.evict();
        }
        if ticket_key(record).map(|key| bench.cache.get_unexpired(&key, unix_ms)).transpose()?.flatten().is_some() {
            filling.report.tally.duplicates += 1;
            return Ok(None);
        }
        bench.run(Some(&plan.streams[bench.task.stream].entry), record, progress, true, unix_ms)?;
        if bench.questions.is_empty() {
            _ = filling.settle(record, Trip::first(record.offset, generation), progress, bench, unix_ms);
            return Ok(None);
        }
        progress.keep_effects(bench);
        let mut calls = 0;
        for question in std::mem::take(&mut bench.questions) {
            // No kind of key begins with this.
            let asked = Key::from_iter([0].into_iter().chain(question.subject.key.iter().copied()));
            if bench.cache.get(&asked)?.is_none() {
                bench.cache.put(asked, format::marker(i64::MAX));
                calls += 1;
            }
        }
        Ok(Some(calls))
    }

    /// Of the last record.
    pub(crate) fn outputs(&self) -> impl Iterator<Item = Outgoing<'_>> {
        let output = self.plan.streams[self.bench.task.stream].output;
        self.filling.outputs.iter().filter(move |record| record.topic == output)
    }

    /// Of the records that lacked no answer.
    pub(crate) fn tally(&self) -> Tally {
        self.filling.report.tally
    }
}
