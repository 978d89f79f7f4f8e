//! What is done on assignment, and after any failure: the one way into a task.
//!
//! The order matters. Reading the group's stable offsets waits out a former owner that can still
//! commit, so the changelogs' ends, read after that, are final.

mod cluster;
mod fit;
mod globals;
mod joined;
mod obey;
mod progress;
mod resume;
mod survey;
mod sweep;

use std::sync::Arc;

pub(crate) use cluster::{Cluster, GroupOffset, Interrupted, Point, READ_AT_ONCE, Reader, Span, Until};
pub(crate) use fit::stores_to_empty;
pub(crate) use globals::load_globals;
pub(crate) use progress::{Progress, Report, offsets_left};
pub(crate) use resume::refuse_a_large_backlog;
pub(crate) use survey::{Survey, read_book};
pub(crate) use sweep::Sweep;

use crate::budget::Budget;
use crate::error::Error;
use crate::ids::{Offset, TaskId};
use crate::orders::Erasures;
use crate::record::Facts;
use crate::store::{Key, Kind, Loader, Log, Positions, Storage};
use crate::task::{Checkpoint, Restored};
use crate::topology::Plan;

/// How many journal records are read where the checkpoint has no place in it: either topic was lost
/// then. That holds what can be uncommitted, where the whole journal could exceed any memory.
const JOURNAL_TAIL: i64 = 1000;

/// Gives at least one of the tasks. What was read for the others is kept, also after an interruption.
pub(crate) fn restore(
    plan: &Plan,
    cluster: &mut dyn Cluster,
    storage: &dyn Storage,
    facts: Facts,
    tasks: &[TaskId],
    unix_ms: i64,
) -> Result<Vec<Restored>, Interrupted> {
    let survey = Survey::take(plan, cluster, facts, tasks)?;
    let erasures =
        plan.streams.iter().map(|it| survey.book.erasures(plan.name(it.input), plan.config.erasure_key.as_ref()));
    let room = Budget(plan.config.memory_per_thread()).batch() / tasks.len().max(1);
    let job = Job { plan, storage, survey: &survey, erasures: erasures.collect::<Result<_, _>>()?, room, unix_ms };
    let resumed =
        job.catch_up(cluster, tasks)?.into_iter().map(|(task, positions)| job.resume(cluster, task, positions));
    let mut restored = match resumed.collect::<Result<Vec<_>, _>>() {
        // The partition has another owner by now, whose commits explain why offset and checkpoint disagree.
        Err(Interrupted::Failed(_)) if survey.is_outdated(cluster)? => Err(Interrupted::Cancelled),
        resumed => resumed,
    }?;
    job.read_journals(cluster, &mut restored)?;
    Ok(restored)
}

struct Job<'a> {
    plan: &'a Plan,
    storage: &'a dyn Storage,
    survey: &'a Survey<'a>,
    /// Indexed by stream.
    erasures: Vec<Option<Arc<Erasures>>>,
    /// For each task's deletions.
    room: usize,
    unix_ms: i64,
}

impl Job<'_> {
    fn checkpoint(&self, task: TaskId) -> Result<Option<Checkpoint>, Error> {
        self.storage
            .get(self.plan.space(task), &Kind::Checkpoint.only_key())?
            .as_deref()
            .map(Checkpoint::read)
            .transpose()
    }

    fn catch_up(&self, cluster: &mut dyn Cluster, tasks: &[TaskId]) -> Result<Vec<(TaskId, Positions)>, Interrupted> {
        let (mut loaders, mut spans) = (Vec::new(), Vec::new());
        for &task in tasks {
            let stream = &self.plan.streams[task.stream];
            let (ledger, state) = (self.survey.extent(stream.ledger, task), self.survey.extent(stream.state, task));
            let state_facts = stream.state.map(|topic| &self.survey.facts[topic]);
            let empty = Positions {
                ledger_topic: self.survey.facts[stream.ledger].id,
                state_topic: state_facts.map_or(0, |topic| topic.id),
                ledger: ledger.start,
                state: state.start,
                whole_at: self.unix_ms,
                orders: Offset(0),
            };
            let has_deletions =
                [self.erasures[task.stream].as_ref().map(|_| &self.survey.facts[stream.ledger]), state_facts];
            let tombstones_last_ms =
                has_deletions.map(|topic| topic.map_or(i64::MAX, |topic| topic.tombstones_last_ms));
            let mut loader =
                Loader::open(self.storage, self.plan.space(task), empty, [ledger.end, state.end], tombstones_last_ms)?;
            for (log, end) in [(Log::Ledger, ledger.end), (Log::State, state.end)] {
                if let Some(topic) = stream.log(log) {
                    spans.push(Span {
                        place: (topic, task.partition),
                        left: loader.missing(log, end),
                        owner: loaders.len(),
                    });
                }
            }
            loaders.push(loader);
        }
        // A buffer is copied a few times on its way to the disk, so none may be large.
        let bytes_each = self.plan.config.memory_per_thread() / 4 / tasks.len().max(8);
        let read = cluster.read(&mut spans, Until::OneTaskIsRead, &mut |span, record| {
            let is_ledger = span.place.0 == self.plan.streams[tasks[span.owner].stream].ledger;
            let loader = &mut loaders[span.owner];
            loader.load(if is_ledger { Log::Ledger } else { Log::State }, record)?;
            if loader.bytes() > bytes_each { loader.flush(self.storage) } else { Ok(()) }
        });
        if let Err(failed @ Interrupted::Failed(_)) = read {
            return Err(failed);
        }
        let mut whole = Vec::new();
        for ((&task, mut loader), spans) in tasks.iter().zip(loaders).zip(spans.chunk_by(|a, b| a.owner == b.owner)) {
            if Until::AllAreRead.is_met(spans) {
                loader.flush(self.storage)?;
                let orders = self.checkpoint(task)?.map_or(self.survey.book.end, |it| it.orders.read_to);
                whole.push((task, loader.finish(self.storage, self.unix_ms, orders)?));
            } else {
                loader.flush(self.storage)?;
            }
        }
        read.map(|()| whole)
    }

    fn resume(&self, cluster: &mut dyn Cluster, task: TaskId, positions: Positions) -> Result<Restored, Interrupted> {
        let stream = &self.plan.streams[task.stream];
        let (situation, stored) = (self.survey.situation(task, positions.state > Offset(0)), self.checkpoint(task)?);
        let (mut checkpoint, must_commit) = situation.decide(stored.clone(), cluster, self.unix_ms)?;
        self.cut_journal(cluster, task, &mut checkpoint)?;

        let rules = self.survey.book.rules(
            self.plan.name(stream.input),
            task.partition,
            self.survey.facts[stream.dead_letters].id,
        );
        let Sweep { changes, is_partial, .. } =
            situation.sweep(&checkpoint, self.storage, self.plan.space(task), self.room)?;
        if !is_partial {
            situation.take_shape(&mut checkpoint);
            situation.obey(&mut checkpoint);
            situation.require_sources(&mut checkpoint)?;
            situation.take_next_errand(&mut checkpoint, &rules);
        }
        Ok(Restored {
            task,
            facts: self.survey.facts.clone(),
            has_moved: must_commit || is_partial || stored.as_ref() != Some(&checkpoint),
            // The journal may be cut only once the answers that it alone has are committed.
            is_interim: is_partial || checkpoint.orders.must_cut_journal,
            checkpoint,
            positions,
            journal: Default::default(),
            changes,
            rules,
            has_letters: !self.survey.extent(stream.dead_letters, task).is_empty(),
            erasures: self.erasures[task.stream].clone(),
            pause: (self.survey.book.is_paused, self.survey.book.end),
        })
    }

    fn cut_journal(
        &self,
        cluster: &mut dyn Cluster,
        task: TaskId,
        checkpoint: &mut Checkpoint,
    ) -> Result<(), Interrupted> {
        let (journal, must_cut) =
            (self.plan.streams[task.stream].journal, std::mem::take(&mut checkpoint.orders.must_cut_journal));
        let (Some(topic), Some((id, committed))) = (journal, checkpoint.journal) else { return Ok(()) };
        let extent = self.survey.extent(topic, task);
        let is_due =
            id == self.survey.facts[topic].id && must_cut && (extent.start.next()..=extent.end).contains(&committed);
        if is_due { cluster.cut((topic, task.partition), committed) } else { Ok(()) }
    }

    fn read_journals(&self, cluster: &mut dyn Cluster, restored: &mut [Restored]) -> Result<(), Interrupted> {
        let mut spans = Vec::new();
        for (owner, Restored { task, checkpoint, .. }) in restored.iter_mut().enumerate() {
            let Some(topic) = self.plan.streams[task.stream].journal else { continue };
            let (id, extent) = (self.survey.facts[topic].id, self.survey.extent(topic, *task));
            let tail = Offset(extent.end.0 - JOURNAL_TAIL);
            let known =
                checkpoint.journal.filter(|&(known, _)| known == id && checkpoint.account.journal_end <= extent.end);
            let left = known.map_or(tail, |(_, offset)| offset).max(extent.start)..extent.end;
            checkpoint.journal = Some((id, left.start));
            if known.is_none() {
                checkpoint.account.journal_end = left.start;
            }
            spans.push(Span { place: (topic, task.partition), left, owner });
        }
        cluster.read(&mut spans, Until::AllAreRead, &mut |span, record| {
            let Restored { journal, checkpoint, .. } = &mut restored[span.owner];
            journal.add(record, &mut checkpoint.account)
        })?;
        for span in spans {
            let Restored { journal, checkpoint, erasures, is_interim, .. } = &mut restored[span.owner];
            checkpoint.account.journal_end = span.left.end;
            // The sweep saw only the stores, and an answer's id may be a key that it erased.
            let erasing = erasures.as_ref().filter(|_| *is_interim);
            let is_erased = |key: &Key| erasing.is_some_and(|it| it.have_key(&it.digest_of(key)));
            journal.to_keep.retain(|(key, _)| !is_erased(key));
            journal.intents.retain(|_, key| !key.as_ref().is_some_and(is_erased));
        }
        Ok(())
    }
}
