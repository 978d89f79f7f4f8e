//! Runs a stream's steps away from any instance, with no call and no timer: to learn a record's ids, or what a replay
//! would do. It has a thread that may wait.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Tally;
use super::bench::{Arrival, Awaited, Workbench};
use super::letter::Trip;
use super::progress::Progress;
use super::redrive::ticket_key;
use super::settle::Filling;
use crate::error::Error;
use crate::ids::{Generation, Partition, TaskId};
use crate::orders::Erasures;
use crate::record::{Facts, Outgoing, Record};
use crate::store::{Key, Storage, format};
use crate::topology::Plan;

pub(crate) struct Rehearsal {
    plan: Arc<Plan>,
    storage: Arc<dyn Storage>,
    /// Its own partition's, and those of the partitions that records were routed to.
    benches: BTreeMap<Partition, Workbench>,
    erasures: Option<Arc<Erasures>>,
    filling: Filling,
    progress: Progress,
}

fn patiently<T>(plan: &Plan, mut attempt: impl FnMut() -> Result<Result<T, Awaited>, Error>) -> Result<T, Error> {
    let mut deadline = None;
    loop {
        match attempt()? {
            Ok(result) => return Ok(result),
            Err(Awaited(what))
                if *deadline.get_or_insert_with(|| Instant::now() + plan.config.connect_timeout) <= Instant::now() =>
            {
                return Err(Error::Kafka(format!(
                    "a record cannot be read yet: {what}. Try again once that is mended."
                )));
            }
            Err(_) => std::thread::sleep(Duration::from_millis(5)),
        }
    }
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
        let (filling, (benches, progress)) = (Filling::new(plan.clone(), facts, task, 0), Default::default());
        Self { plan, storage, benches, erasures, filling, progress }
    }

    fn bench(&mut self, partition: Partition) -> (&Plan, &mut Workbench, &mut Filling, &mut Progress) {
        let Self { plan, storage, benches, erasures, filling, progress } = self;
        let task = TaskId { partition, ..filling.task };
        let new = || Workbench::new(plan, &filling.facts, task, storage.clone(), erasures.clone());
        (plan, benches.entry(partition).or_insert_with(new), filling, progress)
    }

    /// The store keys of an input record's claims, or else of its first calls.
    pub(crate) fn ids(&mut self, record: Record<'_>) -> Result<Vec<Key>, Error> {
        self.ids_on(record, &Trip::first(record.offset, Generation(0)))
    }

    pub(super) fn ids_on(&mut self, record: Record<'_>, trip: &Trip) -> Result<Vec<Key>, Error> {
        let (plan, bench, ..) = self.bench(self.filling.task.partition);
        let arrival = Arrival { stream: &plan.streams[bench.task.stream], record, trip };
        patiently(plan, || Ok(bench.ids(arrival)))
    }

    pub(super) fn has_erased(&mut self, record: Record<'_>, trip: &Trip, unix_ms: i64) -> Result<bool, Error> {
        let (plan, bench, ..) = self.bench(self.filling.task.partition);
        let arrival = Arrival { stream: &plan.streams[bench.task.stream], record, trip };
        patiently(plan, || bench.has_erased(arrival, unix_ms))
    }

    /// `None` if the record has its outputs or its dead letter. Else it lacks answers, and would be the first to ask for so many.
    pub(crate) fn run(
        &mut self,
        record: Record<'_>,
        generation: Generation,
        unix_ms: i64,
    ) -> Result<Option<u64>, Error> {
        const MOST_CACHED: usize = 16 << 20;
        self.filling.outputs.clear();
        self.filling.report.timestamps.clear();
        if self.benches.values().map(|bench| bench.cache.bytes()).sum::<usize>() > MOST_CACHED {
            self.save()?;
        }
        let (_, bench, filling, _) = self.bench(record.partition);
        if ticket_key(record).map(|key| bench.cache.get_unexpired(&key, unix_ms)).transpose()?.flatten().is_some() {
            filling.report.tally.duplicates += 1;
            return Ok(None);
        }
        self.run_in(record.partition, record, &Trip::first(record.offset, generation), unix_ms)
    }

    fn run_in(
        &mut self,
        partition: Partition,
        record: Record<'_>,
        trip: &Trip,
        unix_ms: i64,
    ) -> Result<Option<u64>, Error> {
        let (plan, bench, filling, progress) = self.bench(partition);
        let arrival = Arrival { stream: &plan.streams[bench.task.stream], record, trip };
        patiently(plan, || {
            bench.begin(arrival, progress, true, unix_ms)?;
            Ok(progress.awaits.take().map_or(Ok(()), |what| Err(Awaited(what))))
        })?;
        if let Some(partition) = progress.route {
            return self.run_in(partition, record, trip, unix_ms);
        } else if bench.questions.is_empty() {
            _ = filling.settle(record, trip, progress, bench, unix_ms);
            return Ok(None);
        }
        bench.keep_effects(progress);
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

    /// So that the next rehearsal on the same copy finds what this one has done.
    pub(crate) fn save(&mut self) -> Result<(), Error> {
        std::mem::take(&mut self.benches).into_values().try_for_each(|mut bench| {
            bench.cache.log(|_, _| ());
            let snapshot = bench.cache.snapshot();
            self.storage.write(snapshot.space, &snapshot.entries)
        })
    }

    /// Of the last record.
    pub(crate) fn outputs(&self) -> impl Iterator<Item = Outgoing<'_>> {
        let outputs = &self.plan.streams[self.filling.task.stream].outputs;
        self.filling.outputs.iter().filter(|record| outputs.contains(&record.topic))
    }

    /// Of the records that lacked no answer.
    pub(crate) fn tally(&self) -> Tally {
        self.filling.report.tally
    }
}
