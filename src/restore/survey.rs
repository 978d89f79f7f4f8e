//! What Kafka says of some tasks before their changelogs are read: offsets, extents and orders.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::resume::{Found, Situation};
use super::{Cluster, GroupOffset, Interrupted, Span, Until};
use crate::error::Error;
use crate::ids::{Offset, Partition, Place, Source, TaskId, TopicId};
use crate::orders::Book;
use crate::record::Facts;
use crate::task::Checkpoint;
use crate::topology::{Plan, Role};

pub(crate) struct Survey<'a> {
    pub(super) plan: &'a Plan,
    pub(super) facts: Facts,
    pub(super) book: Book,
    committed: BTreeMap<Place, Option<GroupOffset>>,
    extents: BTreeMap<Place, Range<Offset>>,
}

impl<'a> Survey<'a> {
    pub(crate) fn take(
        plan: &'a Plan,
        cluster: &mut dyn Cluster,
        facts: Facts,
        tasks: &[TaskId],
    ) -> Result<Self, Interrupted> {
        let places = |is_meant: fn(Role) -> bool| {
            let of_task = |&TaskId { stream, partition }| {
                let topics = plan.streams[stream].topics().filter(move |&(role, _)| is_meant(role));
                topics.map(move |(role, topic)| (topic, if role == Role::Orders { Partition(0) } else { partition }))
            };
            Vec::from_iter(tasks.iter().flat_map(of_task).collect::<BTreeSet<_>>())
        };
        let (sources, all) = (
            places(|role| matches!(role, Role::Input | Role::Transit | Role::DeadLetters)),
            places(|role| role.is_of_tasks() || role == Role::Orders),
        );
        let committed = sources.iter().copied().zip(cluster.stable_offsets(&sources)?).collect();
        let extents: BTreeMap<_, _> = all.iter().copied().zip(cluster.extents(&all)?).collect();
        let book = read_book(
            plan,
            cluster,
            extents.get(&(plan.streams[0].orders, Partition(0))).cloned().unwrap_or_default(),
        )?;
        Ok(Self { plan, facts, book, committed, extents })
    }

    /// Whether anybody has committed since.
    pub(super) fn is_outdated(&self, cluster: &mut dyn Cluster) -> Result<bool, Interrupted> {
        Ok(!cluster.stable_offsets(&Vec::from_iter(self.committed.keys().copied()))?.iter().eq(self.committed.values()))
    }

    /// Empty for a topic that the stream does not have.
    pub(super) fn extent(&self, topic: impl Into<Option<TopicId>>, task: TaskId) -> Range<Offset> {
        topic.into().and_then(|topic| self.extents.get(&(topic, task.partition))).cloned().unwrap_or_default()
    }

    pub(super) fn situation(&self, task: TaskId, has_state: bool) -> Situation<'_> {
        let stream = &self.plan.streams[task.stream];
        let found = |source| Found {
            committed: self.committed.get(&(stream.source(source), task.partition)).cloned().flatten(),
            extent: self.extent(stream.source(source), task),
        };
        Situation {
            plan: self.plan,
            facts: &self.facts,
            book: &self.book,
            task,
            input: found(Source::Input),
            letters: found(Source::DeadLetters),
            joined: stream.sources().skip(1).map(|(source, _)| found(source)).collect(),
            has_history: self.extent(stream.ledger, task).start > Offset(0) || has_state,
        }
    }

    /// Fails as the task's next restore would, with this as its last checkpoint.
    pub(crate) fn foresee(
        &self,
        cluster: &mut dyn Cluster,
        task: TaskId,
        stored: Option<Checkpoint>,
    ) -> Result<(), Interrupted> {
        let situation = self.situation(task, false);
        let (mut checkpoint, _) = situation.decide(stored, cluster, 0)?;
        situation.obey(&mut checkpoint);
        Ok(situation.require_sources(&mut checkpoint)?)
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
