//! What is done on assignment, and after any failure: the one way into a task.
//!
//! The order matters. Reading the group's stable offsets waits out a former owner that can still
//! commit, so the changelogs' ends, read after that, are final.

mod obey;
mod progress;
mod resume;
mod sweep;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

pub(crate) use progress::{Progress, Report};
use resume::{Found, Situation};
pub(crate) use sweep::Sweep;

use crate::engine::journal;
use crate::error::Error;
use crate::ids::{Offset, Partition, Source, TaskId, TopicId};
use crate::orders::{Book, Erasures};
use crate::record::Record;
use crate::store::{Key, Kind, Loader, Log, Positions, Space, Storage};
use crate::task::{Checkpoint, Restored};
use crate::topology::{Facts, Plan};

/// How many journal records are read where the checkpoint has no place in it: either topic was lost
/// then. That holds what can be uncommitted, where the whole journal could exceed any memory.
const JOURNAL_TAIL: i64 = 1000;

pub(crate) type Place = (TopicId, Partition);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct GroupOffset {
    pub(crate) offset: Offset,
    pub(crate) metadata: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Point {
    Start,
    /// The high watermark, past transactions that are still open.
    End,
    /// The first record at or after this time, or else the end.
    Time(i64),
}

#[derive(Debug)]
pub(crate) enum Interrupted {
    /// The tasks are no longer wanted, or what was read of them is out of date.
    Cancelled,
    Failed(Error),
}

impl From<Interrupted> for Error {
    fn from(interrupted: Interrupted) -> Self {
        match interrupted {
            Interrupted::Cancelled => {
                Self::Kafka("a topic was cut while it was being read. Run the command again.".into())
            }
            Interrupted::Failed(error) => error,
        }
    }
}

impl From<Error> for Interrupted {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// What is still to be read of one partition.
pub(crate) struct Span {
    pub(crate) place: Place,
    pub(crate) left: Range<Offset>,
    /// The index of the task that it is read for.
    owner: usize,
}

impl Span {
    pub(crate) fn new(place: Place, left: Range<Offset>) -> Self {
        Self { place, left, owner: 0 }
    }
}

/// When a read may end.
#[derive(Clone, Copy)]
pub(crate) enum Until {
    AllAreRead,
    /// So that a task with little to read need not wait for one with much.
    OneTaskIsRead,
}

impl Until {
    pub(crate) fn is_met(self, spans: &[Span]) -> bool {
        let is_read = |spans: &[Span]| spans.iter().all(|span| span.left.is_empty());
        is_read(spans) || matches!(self, Self::OneTaskIsRead) && spans.chunk_by(|a, b| a.owner == b.owner).any(is_read)
    }
}

pub(crate) type Reader<'a> = dyn FnMut(&Span, Record<'_>) -> Result<(), Error> + 'a;

/// What a restore asks of Kafka. Each call returns only once it has its answer, in the order of
/// the places.
pub(crate) trait Cluster {
    /// Waits until no open transaction could change them.
    fn stable_offsets(&mut self, places: &[Place]) -> Result<Vec<Option<GroupOffset>>, Interrupted>;

    /// Does not wait, so it suits partitions that others own.
    fn glimpse_offsets(&mut self, places: &[Place]) -> Result<Vec<Option<GroupOffset>>, Interrupted>;

    fn offsets_at(&mut self, places: &[Place], point: Point) -> Result<Vec<Offset>, Interrupted>;

    /// Reads the committed records of all the spans at once, and shortens each by what it has read.
    fn read(&mut self, spans: &mut [Span], until: Until, reader: &mut Reader<'_>) -> Result<(), Interrupted>;

    /// Deletes the records below `offset`, if Kafka allows it.
    fn cut(&mut self, place: Place, offset: Offset) -> Result<(), Interrupted>;

    /// From the start of each place to its end.
    fn extents(&mut self, places: &[Place]) -> Result<Vec<Range<Offset>>, Interrupted> {
        let (starts, ends) = (self.offsets_at(places, Point::Start)?, self.offsets_at(places, Point::End)?);
        Ok(starts.into_iter().zip(ends).map(|(start, end)| start..end).collect())
    }
}

/// `extent` is that of the topic of orders.
pub(crate) fn read_book(plan: &Plan, cluster: &mut dyn Cluster, extent: Range<Offset>) -> Result<Book, Interrupted> {
    let (topic, mut book) = (plan.streams[0].orders, Book::default());
    if extent.start > Offset(0) {
        return Err(Error::Unsafe(format!(
            "{} has lost its first orders, so erased data and settled dead letters could come back. To accept that, \
             delete the topic, start again, and give any pause or erasure anew.",
            plan.name(topic)
        ))
        .into());
    }
    cluster
        .read(&mut [Span::new((topic, Partition(0)), extent)], Until::AllAreRead, &mut |_, record| book.add(record))?;
    Ok(book)
}

/// Gives at least one of the tasks. What was read for the others is kept, also after an interruption.
pub(crate) fn restore(
    plan: &Plan,
    cluster: &mut dyn Cluster,
    storage: &dyn Storage,
    facts: Facts,
    tasks: &[TaskId],
    unix_ms: i64,
) -> Result<Vec<Restored>, Interrupted> {
    let places = |topics: fn(&crate::topology::StreamPlan) -> Vec<TopicId>| -> Vec<Place> {
        let of_task =
            |task: &TaskId| topics(&plan.streams[task.stream]).into_iter().zip(std::iter::repeat(task.partition));
        let distinct: std::collections::BTreeSet<_> = tasks.iter().flat_map(of_task).collect();
        distinct.into_iter().collect()
    };
    let sources = places(|stream| vec![stream.input, stream.dead_letters]);
    let offsets = cluster.stable_offsets(&sources)?;
    let committed = sources.iter().copied().zip(offsets.iter().cloned()).collect();
    let mut all = places(|stream| {
        [stream.input, stream.dead_letters, stream.ledger]
            .into_iter()
            .chain(stream.state)
            .chain(stream.journal)
            .collect()
    });
    let orders = (plan.streams[0].orders, Partition(0));
    all.push(orders);
    let extents: BTreeMap<_, _> = all.iter().copied().zip(cluster.extents(&all)?).collect();
    let book = read_book(plan, cluster, extents[&orders].clone())?;
    let erasures = plan.streams.iter().map(|it| book.erasures(plan.name(it.input), plan.config.erasure_key.as_ref()));
    let erasures = erasures.collect::<Result<_, _>>()?;

    let job = Job { plan, storage, facts, committed, extents, book, erasures, unix_ms };
    let resumed =
        job.catch_up(cluster, tasks)?.into_iter().map(|(task, positions)| job.resume(cluster, task, positions));
    let mut restored = match resumed.collect::<Result<Vec<_>, _>>() {
        // The partition has another owner by now, whose commits explain why offset and checkpoint disagree.
        Err(Interrupted::Failed(_)) if cluster.stable_offsets(&sources)? != offsets => Err(Interrupted::Cancelled),
        resumed => resumed,
    }?;
    job.read_journals(cluster, &mut restored)?;
    Ok(restored)
}

struct Job<'a> {
    plan: &'a Plan,
    storage: &'a dyn Storage,
    facts: Facts,
    committed: BTreeMap<Place, Option<GroupOffset>>,
    extents: BTreeMap<Place, Range<Offset>>,
    book: Book,
    /// Indexed by stream.
    erasures: Vec<Option<Arc<Erasures>>>,
    unix_ms: i64,
}

impl Job<'_> {
    /// Empty for a topic that the stream does not have.
    fn extent(&self, topic: impl Into<Option<TopicId>>, task: TaskId) -> Range<Offset> {
        topic.into().and_then(|topic| self.extents.get(&(topic, task.partition))).cloned().unwrap_or_default()
    }

    fn space(&self, task: TaskId) -> Space {
        Space::new(self.plan.name(self.plan.streams[task.stream].input), task.partition)
    }

    fn catch_up(&self, cluster: &mut dyn Cluster, tasks: &[TaskId]) -> Result<Vec<(TaskId, Positions)>, Interrupted> {
        let (mut loaders, mut spans) = (Vec::new(), Vec::new());
        for &task in tasks {
            let stream = &self.plan.streams[task.stream];
            let (ledger, state) = (self.extent(stream.ledger, task), self.extent(stream.state, task));
            let state_facts = stream.state.map(|topic| &self.facts[topic]);
            let empty = Positions {
                ledger_topic: self.facts[stream.ledger].id,
                state_topic: state_facts.map_or(0, |topic| topic.id),
                ledger: ledger.start,
                state: state.start,
                whole_at: self.unix_ms,
            };
            let has_deletions = [self.erasures[task.stream].as_ref().map(|_| &self.facts[stream.ledger]), state_facts];
            let tombstones_last_ms =
                has_deletions.map(|topic| topic.map_or(i64::MAX, |topic| topic.tombstones_last_ms));
            let mut loader =
                Loader::open(self.storage, self.space(task), empty, [ledger.end, state.end], tombstones_last_ms)?;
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
        let bytes_each = self.plan.config.memory_per_thread() / 4 / tasks.len().max(1);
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
                whole.push((task, loader.finish(self.storage, self.unix_ms)?));
            } else {
                loader.flush(self.storage)?;
            }
        }
        read.map(|()| whole)
    }

    fn resume(&self, cluster: &mut dyn Cluster, task: TaskId, positions: Positions) -> Result<Restored, Interrupted> {
        let stream = &self.plan.streams[task.stream];
        let found = |source| Found {
            committed: self.committed.get(&(stream.source(source), task.partition)).cloned().flatten(),
            extent: self.extent(stream.source(source), task),
        };
        let situation = Situation {
            plan: self.plan,
            facts: &self.facts,
            book: &self.book,
            journal_end: self.extent(stream.journal, task).end,
            task,
            input: found(Source::Input),
            letters: found(Source::DeadLetters),
            has_history: self.extent(stream.ledger, task).start > Offset(0) || positions.state > Offset(0),
        };
        let stored = self.storage.get(self.space(task), &Kind::Checkpoint.only_key())?;
        let stored = stored.as_deref().map(Checkpoint::read).transpose()?;
        let (mut checkpoint, must_commit) = situation.decide(stored.clone(), cluster, self.unix_ms)?;
        self.cut_journal(cluster, task, &mut checkpoint)?;

        let rules = self.book.rules(self.plan.name(stream.input), task.partition, self.facts[stream.dead_letters].id);
        let Sweep { changes, is_partial, .. } = situation.sweep(&checkpoint, self.storage, self.space(task))?;
        if !is_partial {
            situation.obey(&mut checkpoint);
            situation.require_sources(&mut checkpoint)?;
            situation.take_next_errand(&mut checkpoint, &rules);
        }
        Ok(Restored {
            task,
            facts: self.facts.clone(),
            has_moved: must_commit || is_partial || stored.as_ref() != Some(&checkpoint),
            // The journal may be cut only once the answers that it alone has are committed.
            is_interim: is_partial || checkpoint.orders.journal_cut > Offset(0),
            checkpoint,
            positions,
            answers: Vec::new(),
            changes,
            rules,
            erasures: self.erasures[task.stream].clone(),
            pause: (self.book.is_paused, self.book.end),
        })
    }

    fn cut_journal(
        &self,
        cluster: &mut dyn Cluster,
        task: TaskId,
        checkpoint: &mut Checkpoint,
    ) -> Result<(), Interrupted> {
        let (journal, cut) =
            (self.plan.streams[task.stream].journal, std::mem::take(&mut checkpoint.orders.journal_cut));
        let is_committed =
            |topic| checkpoint.journal.is_some_and(|(id, offset)| id == self.facts[topic].id && cut <= offset);
        let journal = journal.filter(|&topic| is_committed(topic) && self.extent(topic, task).start < cut);
        journal.map_or(Ok(()), |topic| cluster.cut((topic, task.partition), cut))
    }

    fn read_journals(&self, cluster: &mut dyn Cluster, restored: &mut [Restored]) -> Result<(), Interrupted> {
        let mut spans = Vec::new();
        for (owner, Restored { task, checkpoint, .. }) in restored.iter_mut().enumerate() {
            let Some(topic) = self.plan.streams[task.stream].journal else { continue };
            let (id, extent) = (self.facts[topic].id, self.extent(topic, *task));
            let tail = Offset(extent.end.0 - JOURNAL_TAIL);
            let known = checkpoint
                .journal
                .replace((id, extent.end))
                .filter(|&(known, offset)| known == id && offset <= extent.end);
            let left = known.map_or(tail, |(_, offset)| offset).max(extent.start)..extent.end;
            spans.push(Span { place: (topic, task.partition), left, owner });
        }
        cluster.read(&mut spans, Until::AllAreRead, &mut |span, record| {
            let Restored { answers, erasures, is_interim, .. } = &mut restored[span.owner];
            // The sweep saw only the stores, and an answer's id may be a key that it erased.
            let erasing = erasures.as_ref().filter(|_| *is_interim);
            let is_erased = |key: &Key| erasing.is_some_and(|it| it.have_key(&it.digest_of(key)));
            answers.extend(journal::answers_in(record)?.into_iter().filter(|(key, _)| !is_erased(key)));
            Ok(())
        })
    }
}
