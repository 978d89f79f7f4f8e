//! Where a task goes on, from what its checkpoint and the group's offset say.

use std::cmp::Ordering;
use std::ops::Range;

use super::{Cluster, GroupOffset, Interrupted, Point};
use crate::config::StartFrom;
use crate::erasure_key::ErasureKey;
use crate::error::Error;
use crate::ids::{Generation, Offset, Place, Source, TaskId, TopicId};
use crate::orders::{Book, Growth};
use crate::record::Facts;
use crate::store::Log;
use crate::task::{Annex, Checkpoint, Mark, Obedience, Stamp};
use crate::topology::{Inlet, InletKind, Plan, StreamPlan};

/// A mistyped application id must not buy a week of answers again.
const MOST_UNASKED_BACKLOG: u64 = 100_000;

/// For an application that has never committed. `input` has every partition.
pub(crate) fn refuse_a_large_backlog(
    plan: &Plan,
    inlet: &Inlet,
    input: &[Place],
    cluster: &mut dyn Cluster,
) -> Result<(), Interrupted> {
    if plan.config.start_from.is_some() || !inlet.pays || inlet.kind != InletKind::Stream {
        return Ok(());
    }
    let waiting: u64 = cluster.extents(input)?.iter().map(|extent| extent.start.until(extent.end)).sum();
    if waiting <= MOST_UNASKED_BACKLOG {
        return Ok(());
    }
    Err(Error::Unsafe(format!(
        "the application {:?} has never committed, and {} holds {waiting} records: starting at the earliest would \
         make up to {waiting} paid calls. If the application id is mistyped, correct it. Otherwise set start_from \
         to earliest, latest or a time.",
        plan.config.application_id,
        plan.name(inlet.topic)
    ))
    .into())
}

/// What Kafka holds for one source of the task.
pub(super) struct Found {
    pub(super) committed: Option<GroupOffset>,
    pub(super) extent: Range<Offset>,
}

impl Found {
    pub(super) fn offset(&self) -> Option<Offset> {
        self.committed.as_ref().map(|committed| committed.offset)
    }
}

pub(super) struct Situation<'a> {
    pub(super) plan: &'a Plan,
    pub(super) facts: &'a Facts,
    pub(super) book: &'a Book,
    pub(super) task: TaskId,
    pub(super) input: Found,
    pub(super) letters: Found,
    /// Of the inlets after the first.
    pub(super) joined: Vec<Found>,
    /// The changelogs show that the task has run before.
    pub(super) has_history: bool,
}

impl Situation<'_> {
    /// The checkpoint to go on from, as the group's offsets leave it, and whether the stored one must be committed anew.
    pub(super) fn decide(
        &self,
        stored: Option<Checkpoint>,
        cluster: &mut dyn Cluster,
        unix_ms: i64,
    ) -> Result<(Checkpoint, bool), Interrupted> {
        if self.growth().is_some_and(|growth| !growth.is_done) {
            return Err(Error::Unsafe(format!(
                "partitions are being added to {}. If that was interrupted, run `{}` again.",
                self.plan.name(self.stream().input),
                self.plan.command("grow")
            ))
            .into());
        }
        let stamp = self.stamp_of(self.input.committed.as_ref())?;
        if stamp.is_some_and(Stamp::is_of_a_joined_input) {
            return Err(Error::Unsafe(format!(
                "{} was merged or joined with another input, under whose name its stores, ids and answers are kept. Declare \
                 that one first again, or leave all that behind with: {}",
                self.input_name(),
                self.reset_command(self.stream().input, self.input.offset().unwrap_or_default())
            ))
            .into());
        }
        stored.iter().try_for_each(|checkpoint| self.require_fit(checkpoint))?;
        let is_vouched_for = match &stored {
            Some(checkpoint) => stamp.is_none_or(|stamp| stamp.sequence == checkpoint.sequence),
            None => stamp.is_none() && (self.input.committed.is_some() || !self.has_history),
        };
        if !is_vouched_for {
            return Err(self.lost_changelog(self.stream().ledger).into());
        }
        let mut checkpoint = match stored {
            Some(checkpoint) => self.follow_the_group(self.check_topics(checkpoint, stamp)?)?,
            None => self.begin(cluster, unix_ms)?,
        };
        self.follow_letters(&mut checkpoint);
        self.follow_joined(&mut checkpoint, cluster, unix_ms)?;
        checkpoint.orders.key_print = self.plan.config.erasure_key.as_ref().map(ErasureKey::print);
        // A missing or cleared stamp is put back, so that a later loss of the ledger shows.
        Ok((checkpoint, stamp.is_none()))
    }

    /// Comes after the orders, which may accept what it would refuse.
    pub(super) fn require_sources(&self, checkpoint: &mut Checkpoint) -> Result<(), Error> {
        for (source, inlet) in self.stream().sources().skip(1) {
            let mark = checkpoint.annex.joined.get(self.plan.name(inlet.topic));
            mark.into_iter().try_for_each(|mark| self.require_present(source, mark))?;
        }
        let [input, letters] = &mut checkpoint.sources;
        self.require_present(Source::Input, input)?;
        let (topic, start) = (self.stream().dead_letters, self.letters.extent.start);
        match (letters.topic == self.facts[topic].id, self.stream().redrives) {
            (true, true) => self.require_present(Source::DeadLetters, letters)?,
            (true, false) => {}
            (false, false) => (*letters, checkpoint.first_letter) = (Mark::new(self.facts[topic].id, start, []), start),
            (false, true) => {
                return Err(Error::Unsafe(format!(
                    "{} is not the dead-letter topic that this application used before, so letters that waited for a \
                     redrive are out of reach. Name the old topic again, or give them up with: {}",
                    self.plan.name(topic),
                    self.skip_command("--dlq --to-earliest", topic, start)
                )));
            }
        }
        Ok(())
    }

    fn growth(&self) -> Option<Growth> {
        self.book.growths(self.plan.name(self.stream().input)).last().map(|(_, growth)| growth)
    }

    fn begin(&self, cluster: &mut dyn Cluster, unix_ms: i64) -> Result<Checkpoint, Interrupted> {
        let stream = self.stream();
        let (offset, began) = self.first_offset(Source::Input, cluster, unix_ms)?;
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
            account: Default::default(),
            annex: Annex::default(),
            first_letter: letters,
            orders: Obedience {
                topic: self.facts[stream.orders].id,
                read_to: self.book.end,
                served: self.book.end,
                ..Obedience::default()
            },
            sources: [
                Mark::new(self.facts[stream.input].id, offset, []),
                Mark::new(self.facts[stream.dead_letters].id, letters, []),
            ],
        })
    }

    pub(super) fn found(&self, source: Source) -> &Found {
        match source {
            Source::Input => &self.input,
            Source::DeadLetters => &self.letters,
            Source::Joined(_) => &self.joined[source.inlet() - 1],
        }
    }

    /// Of an input that the task has not read before, with the time that it was told to start from.
    pub(super) fn first_offset(
        &self,
        source: Source,
        cluster: &mut dyn Cluster,
        unix_ms: i64,
    ) -> Result<(Offset, Option<i64>), Interrupted> {
        let (inlet, found) = (self.stream().inlet(source), self.found(source));
        let point = match (inlet.kind, found.offset()) {
            (InletKind::Table, _) => Point::Start,
            (_, Some(offset)) => return Ok((offset, None)),
            (InletKind::Stream, None) => self.first_point(inlet, cluster)?,
            (_, None) => Point::Start,
        };
        Ok(match point {
            Point::Start => (found.extent.start, None),
            Point::End => (found.extent.end, Some(unix_ms)),
            Point::Time(time) => {
                let at = cluster.offsets_at(&[(inlet.topic, self.task.partition)], point)?;
                (at.into_iter().fold(found.extent.end, Offset::min), Some(time))
            }
        })
    }

    /// Once any partition has committed, the others start as it did, whatever the setting says now.
    fn first_point(&self, inlet: &Inlet, cluster: &mut dyn Cluster) -> Result<Point, Interrupted> {
        let input = inlet.topic;
        let all: Vec<_> = self.facts.places(input).collect();
        if let Some(committed) =
            cluster.glimpse_offsets(&all)?.iter().flatten().find(|committed| !committed.metadata.is_empty())
        {
            return Ok(self.stamp_of(Some(committed))?.and_then(|stamp| stamp.began).map_or(Point::Start, Point::Time));
        }
        refuse_a_large_backlog(self.plan, inlet, &all, cluster)?;
        Ok(match self.plan.config.start_from {
            Some(StartFrom::Latest) => Point::End,
            Some(StartFrom::Time(time)) => Point::Time(crate::time::unix_ms(time)),
            Some(StartFrom::Earliest) | None => Point::Start,
        })
    }

    fn check_topics(&self, mut checkpoint: Checkpoint, stamp: Option<Stamp>) -> Result<Checkpoint, Error> {
        let (stream, input) = (self.stream(), &self.facts[self.stream().input]);
        if checkpoint.input().topic != input.id {
            return Err(Error::Unsafe(format!(
                "{} was deleted and made again, so the offsets and ids that this application stored belong to other \
                 records. Start under a new application id.",
                self.plan.name(stream.input)
            )));
        }
        checkpoint.partitions = checkpoint.partitions.max(self.growth().map_or(0, |growth| growth.to));
        if checkpoint.partitions != input.partitions {
            return Err(Error::Unsafe(format!(
                "{} had {} partitions and now has {}, so keys no longer meet their state, ids and answers. Stop every \
                 instance, and run `{}`.",
                self.plan.name(stream.input),
                checkpoint.partitions,
                input.partitions,
                self.plan.command("grow")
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
        let topic = self.facts[stream.orders].id;
        if checkpoint.orders.topic != topic || checkpoint.orders.read_to > self.book.end {
            if !was_accepted {
                return Err(self.lost_changelog(stream.orders));
            }
            checkpoint.orders = Obedience { topic, ..Obedience::default() };
        }
        Ok(checkpoint)
    }

    /// An offset that differs from the checkpoint's was set by an operator.
    fn follow_the_group(&self, mut checkpoint: Checkpoint) -> Result<Checkpoint, Error> {
        let at = checkpoint.input().first_unfinished();
        let offset = self.input.offset().unwrap_or(at);
        match offset.cmp(&at) {
            Ordering::Equal => {}
            Ordering::Greater => self.skip(&mut checkpoint, &(at..offset)),
            Ordering::Less if self.stream().inlets[0].is_transit() => {}
            Ordering::Less if self.plan.feeds_a_store(self.stream()) && !self.plan.config.keep_state_on_replay => {
                return Err(Error::Unsafe(format!(
                    "the offset of {} was moved back from {at} to {offset}, but the stream's stores already reflect those \
                     records. Set keep_state_on_replay to apply them again, or undo it with: {}",
                    self.input_name(),
                    self.reset_command(self.stream().input, at)
                )));
            }
            Ordering::Less => self.replay(&mut checkpoint, offset),
        }
        Ok(checkpoint)
    }

    pub(super) fn skip(&self, checkpoint: &mut Checkpoint, offsets: &Range<Offset>) {
        tracing::warn!("{} skips from offset {} to {}", self.input_name(), offsets.start, offsets.end);
        checkpoint.give_up(offsets);
        checkpoint.sources[Source::Input.index()] = checkpoint.input().without(offsets);
    }

    pub(super) fn replay(&self, checkpoint: &mut Checkpoint, from: Offset) {
        checkpoint.give_up(&(from..Offset::MAX));
        checkpoint.generation.0 += 1;
        checkpoint.replays.push((checkpoint.generation, from..Offset::MAX));
        checkpoint.sources[Source::Input.index()] = checkpoint.input().rewound_to(from);
        tracing::info!("{} replays from offset {from}, as generation {}", self.input_name(), checkpoint.generation.0);
    }

    /// The application commits no offset for its dead letters, so one that is there is an
    /// operator's word to skip those below it.
    fn follow_letters(&self, checkpoint: &mut Checkpoint) {
        let (id, mark) =
            (self.facts[self.stream().dead_letters].id, &mut checkpoint.sources[Source::DeadLetters.index()]);
        if let Some(offset) = self.letters.offset() {
            *mark = if mark.topic == id { mark.skipped_to(offset) } else { Mark::new(id, offset, []) };
            checkpoint.first_letter = offset;
        }
    }

    fn require_present(&self, source: Source, mark: &Mark) -> Result<(), Error> {
        let topic = self.stream().source(source);
        let Range { start, end } = self.found(source).extent;
        let (name, at) = (self.name_of(source), mark.first_unfinished());
        if at < start {
            return Err(Error::Unsafe(format!(
                "{name} now starts at offset {start}, but this application stopped at {at}. Up to {} records were \
                 deleted before they were processed. To accept the gap and go on: {}",
                start.0 - at.0,
                match source {
                    Source::Input => self.skip_command("--to-earliest", topic, start),
                    Source::DeadLetters => self.skip_command("--dlq --to-earliest", topic, start),
                    Source::Joined(_) => self.reset_command(topic, start),
                }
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

    pub(super) fn stamp_of(&self, committed: Option<&GroupOffset>) -> Result<Option<Stamp>, Error> {
        committed.map_or(Ok(None), |committed| Stamp::read(&committed.metadata)).map_err(|_| {
            Error::Unsafe(format!("a later release committed the offset of {}. Run that release.", self.input_name()))
        })
    }

    fn lost_changelog(&self, topic: TopicId) -> Error {
        Error::Unsafe(format!(
            "{} has lost what this application stored for partition {}: it was deleted or cut, or its retention passed. \
             Going on could decide events twice, pay for them again, and forget dead letters or erasures. To accept \
             that: {}",
            self.plan.name(topic),
            self.task.partition,
            self.skip_command(
                "--lost-changelog",
                self.stream().input,
                self.input.offset().unwrap_or(self.input.extent.start)
            )
        ))
    }

    /// In the words of the program's own command, if it has one.
    fn skip_command(&self, how: &str, topic: TopicId, offset: Offset) -> String {
        match self.plan.config.program {
            Some(_) => self.plan.command(&format!("skip --partition {} {how}", self.task.partition)),
            None => self.reset_command(topic, offset),
        }
    }

    pub(super) fn reset_command(&self, topic: TopicId, offset: Offset) -> String {
        format!(
            "kafka-consumer-groups.sh --bootstrap-server {} --group {} --reset-offsets --topic {}:{} --to-offset {offset} --execute",
            self.plan.config.brokers,
            self.plan.config.application_id,
            self.plan.name(topic),
            self.task.partition
        )
    }

    pub(super) fn stream(&self) -> &StreamPlan {
        &self.plan.streams[self.task.stream]
    }

    fn input_name(&self) -> String {
        self.name_of(Source::Input)
    }

    pub(super) fn name_of(&self, source: Source) -> String {
        format!("{}[{}]", self.plan.name(self.stream().source(source)), self.task.partition)
    }
}
