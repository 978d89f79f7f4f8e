//! Where a task goes on, from what its checkpoint and the group's offset say.

use std::cmp::Ordering;
use std::ops::Range;

use super::{Cluster, GroupOffset, Interrupted, Point};
use crate::config::StartFrom;
use crate::error::Error;
use crate::ids::{Generation, Offset, Partition, Source, TaskId, TopicId};
use crate::store::{Log, format};
use crate::task::{Checkpoint, Mark, Stamp};
use crate::topology::{Facts, Plan, StreamPlan};

/// A mistyped application id must not buy a week of answers again.
const MOST_UNASKED_BACKLOG: i64 = 100_000;

/// What Kafka holds for one source of the task.
pub(super) struct Found {
    pub(super) committed: Option<GroupOffset>,
    pub(super) extent: Range<Offset>,
}

impl Found {
    fn offset(&self) -> Option<Offset> {
        self.committed.as_ref().map(|committed| committed.offset)
    }
}

pub(super) struct Situation<'a> {
    pub(super) plan: &'a Plan,
    pub(super) facts: &'a Facts,
    pub(super) task: TaskId,
    pub(super) input: Found,
    pub(super) letters: Found,
    /// The changelogs show that the task has run before.
    pub(super) has_history: bool,
}

impl Situation<'_> {
    /// The checkpoint to go on from, and whether it differs from the stored one.
    pub(super) fn decide(
        &self,
        stored: Option<&[u8]>,
        cluster: &mut dyn Cluster,
        unix_ms: i64,
    ) -> Result<(Checkpoint, bool), Interrupted> {
        let stored: Option<Checkpoint> = stored.map(format::decode).transpose().map_err(|error| {
            Error::Unsafe(format!(
                "the checkpoint of {} cannot be read: {error}. Run the release that wrote it.",
                self.input_name()
            ))
        })?;
        let stamp = self.stamp_of(self.input.committed.as_ref())?;
        let is_vouched_for = match &stored {
            Some(checkpoint) => {
                checkpoint.sources.len() == 2 && stamp.is_none_or(|stamp| stamp.sequence == checkpoint.sequence)
            }
            None => stamp.is_none() && (self.input.committed.is_some() || !self.has_history),
        };
        if !is_vouched_for {
            return Err(self.lost_changelog(self.stream().ledger).into());
        }
        let mut checkpoint = match stored.clone() {
            Some(checkpoint) => self.follow_the_group(self.check_topics(checkpoint, stamp)?)?,
            None => self.begin(cluster, unix_ms)?,
        };
        self.follow_letters(&mut checkpoint)?;
        for &source in self.stream().sources() {
            self.require_present(source, &checkpoint.sources[source as usize])?;
        }
        // A missing or cleared stamp is put back, so that a later loss of the ledger shows.
        let has_moved = stamp.is_none() || stored.as_ref() != Some(&checkpoint);
        Ok((checkpoint, has_moved))
    }

    fn begin(&self, cluster: &mut dyn Cluster, unix_ms: i64) -> Result<Checkpoint, Interrupted> {
        let stream = self.stream();
        let (offset, began) = match self.input.offset() {
            Some(offset) => (offset, None),
            None => match self.first_point(cluster)? {
                Point::Start => (self.input.extent.start, None),
                Point::End => (self.input.extent.end, Some(unix_ms)),
                point @ Point::Time(time) => {
                    let found = cluster.offsets_at(&[(stream.input, self.task.partition)], point)?;
                    (found.into_iter().fold(self.input.extent.end, Offset::min), Some(time))
                }
            },
        };
        let letters = self.letters.offset().unwrap_or(self.letters.extent.end);
        Ok(Checkpoint {
            sequence: 0,
            generation: Generation(0),
            replays: Vec::new(),
            began,
            stream_time: None,
            partitions: self.facts[stream.input].partitions,
            log_topics: Log::BOTH.map(|log| stream.log(log).map(|topic| self.facts[topic].id)),
            journal: None,
            sources: vec![
                Mark::new(self.facts[stream.input].id, offset, []),
                Mark::new(self.facts[stream.dead_letters].id, letters, []),
            ],
        })
    }

    /// Once any partition has committed, the others start as it did, whatever the setting says now.
    fn first_point(&self, cluster: &mut dyn Cluster) -> Result<Point, Interrupted> {
        let input = self.stream().input;
        let all: Vec<_> = (0..self.facts[input].partitions).map(|partition| (input, Partition(partition))).collect();
        if let Some(committed) =
            cluster.glimpse_offsets(&all)?.iter().flatten().find(|committed| !committed.metadata.is_empty())
        {
            return Ok(self.stamp_of(Some(committed))?.and_then(|stamp| stamp.began).map_or(Point::Start, Point::Time));
        }
        match self.plan.config.start_from {
            Some(StartFrom::Latest) => return Ok(Point::End),
            Some(StartFrom::Time(time)) => return Ok(Point::Time(crate::time::unix_ms(time))),
            None if self.stream().journal.is_some() => {}
            Some(StartFrom::Earliest) | None => return Ok(Point::Start),
        }
        let sum = |offsets: Vec<Offset>| offsets.iter().map(|offset| offset.0).sum::<i64>();
        let waiting = sum(cluster.offsets_at(&all, Point::End)?) - sum(cluster.offsets_at(&all, Point::Start)?);
        if waiting <= MOST_UNASKED_BACKLOG {
            return Ok(Point::Start);
        }
        Err(Error::Unsafe(format!(
            "the application {:?} has never committed, and {} holds {waiting} records: starting at the earliest would \
             make up to {waiting} paid calls. If the application id is mistyped, correct it. Otherwise set start_from \
             to earliest, latest or a time.",
            self.plan.config.application_id,
            self.plan.name(input)
        ))
        .into())
    }

    fn check_topics(&self, mut checkpoint: Checkpoint, stamp: Option<Stamp>) -> Result<Checkpoint, Error> {
        let (stream, input) = (self.stream(), &self.facts[self.stream().input]);
        if checkpoint.sources[Source::Input as usize].topic != input.id {
            return Err(Error::Unsafe(format!(
                "{} was deleted and made again, so the offsets and ids that this application stored belong to other \
                 records. Start under a new application id.",
                self.plan.name(stream.input)
            )));
        }
        if checkpoint.partitions != input.partitions {
            return Err(Error::Unsafe(format!(
                "{} had {} partitions and now has {}, so keys no longer meet their state, ids and answers. Start under \
                 a new application id, with start_from set to the time of the change.",
                self.plan.name(stream.input),
                checkpoint.partitions,
                input.partitions
            )));
        }
        let was_accepted = stamp.is_none() && self.input.committed.is_some();
        for log in Log::BOTH {
            let Some(topic) = stream.log(log) else { continue };
            let before = checkpoint.log_topics[log as usize].replace(self.facts[topic].id);
            if before.is_some_and(|before| before != self.facts[topic].id) && !was_accepted {
                return Err(self.lost_changelog(topic));
            }
        }
        Ok(checkpoint)
    }

    /// An offset that differs from the checkpoint's was set by an operator.
    fn follow_the_group(&self, mut checkpoint: Checkpoint) -> Result<Checkpoint, Error> {
        let mark = checkpoint.sources[Source::Input as usize].clone();
        let Some(offset) = self.input.offset() else { return Ok(checkpoint) };
        checkpoint.sources[Source::Input as usize] = match offset.cmp(&mark.first_unfinished()) {
            Ordering::Equal => return Ok(checkpoint),
            Ordering::Greater => {
                tracing::warn!("{} skips from offset {} to {offset}", self.input_name(), mark.first_unfinished());
                mark.to_do().for_each(|run| checkpoint.uncover(&(run.start..run.end.min(offset))));
                mark.skipped_to(offset)
            }
            Ordering::Less if self.stream().state.is_some() && !self.plan.config.keep_state_on_replay => {
                return Err(Error::Unsafe(format!(
                    "the offset of {} was moved back from {} to {offset}, but the stream's stores already reflect those \
                     records. Set keep_state_on_replay to apply them again, start under a new application id for empty \
                     stores, or undo it with: {}",
                    self.input_name(),
                    mark.first_unfinished(),
                    self.reset_command(self.stream().input, mark.first_unfinished())
                )));
            }
            Ordering::Less => {
                mark.to_do().for_each(|run| checkpoint.uncover(&run));
                checkpoint.generation.0 += 1;
                checkpoint.replays.push((checkpoint.generation, offset..Offset::MAX));
                tracing::info!(
                    "{} replays from offset {offset}, as generation {}",
                    self.input_name(),
                    checkpoint.generation.0
                );
                Mark::new(mark.topic, offset, [])
            }
        };
        Ok(checkpoint)
    }

    /// The application commits no offset for its dead letters, so one that is there is an
    /// operator's word to skip those below it.
    fn follow_letters(&self, checkpoint: &mut Checkpoint) -> Result<(), Error> {
        let (topic, mark) = (self.stream().dead_letters, &mut checkpoint.sources[Source::DeadLetters as usize]);
        let id = self.facts[topic].id;
        match self.letters.offset() {
            Some(offset) if mark.topic == id => *mark = mark.skipped_to(offset),
            Some(offset) => *mark = Mark::new(id, offset, []),
            None if mark.topic == id || !self.stream().redrives => {}
            None => {
                return Err(Error::Unsafe(format!(
                    "{} is not the dead-letter topic that this application used before, so letters that waited for a \
                     redrive are out of reach. Name the old topic again, or give them up with: {}",
                    self.plan.name(topic),
                    self.reset_command(topic, self.letters.extent.start)
                )));
            }
        }
        Ok(())
    }

    fn require_present(&self, source: Source, mark: &Mark) -> Result<(), Error> {
        let topic = self.stream().source(source);
        let Range { start, end } = if source == Source::Input { &self.input } else { &self.letters }.extent;
        let (name, at) = (format!("{}[{}]", self.plan.name(topic), self.task.partition), mark.first_unfinished());
        if at < start {
            return Err(Error::Unsafe(format!(
                "{name} now starts at offset {start}, but this application stopped at {at}. Up to {} records were \
                 deleted before they were processed. To accept the gap and go on: {}",
                start.0 - at.0,
                self.reset_command(topic, start)
            )));
        }
        if mark.read_to > end {
            return Err(Error::Unsafe(format!(
                "{name} ends at offset {end}, but this application is at {}. Either the group's offset was set past the \
                 end, and must be set again, or Kafka lost records, and a new application id is needed.",
                mark.read_to
            )));
        }
        Ok(())
    }

    fn stamp_of(&self, committed: Option<&GroupOffset>) -> Result<Option<Stamp>, Error> {
        committed.map_or(Ok(None), |committed| Stamp::read(&committed.metadata)).map_err(|_| {
            Error::Unsafe(format!("a later release committed the offset of {}. Run that release.", self.input_name()))
        })
    }

    fn lost_changelog(&self, topic: TopicId) -> Error {
        Error::Unsafe(format!(
            "{}[{}] has lost what this application stored: it was deleted or cut, or its retention passed. Going on \
             could decide events twice, pay for them again and forget dead letters. To accept that: {}",
            self.plan.name(topic),
            self.task.partition,
            self.reset_command(self.stream().input, self.input.offset().unwrap_or(self.input.extent.start))
        ))
    }

    fn reset_command(&self, topic: TopicId, offset: Offset) -> String {
        format!(
            "kafka-consumer-groups.sh --bootstrap-server {} --group {} --reset-offsets --topic {}:{} --to-offset {offset} --execute",
            self.plan.config.brokers,
            self.plan.config.application_id,
            self.plan.name(topic),
            self.task.partition
        )
    }

    fn stream(&self) -> &StreamPlan {
        &self.plan.streams[self.task.stream]
    }

    fn input_name(&self) -> String {
        format!("{}[{}]", self.plan.name(self.stream().input), self.task.partition)
    }
}
