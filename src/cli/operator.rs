//! One stream as Kafka shows it, and the way to give its tasks an order.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::terminal::{Outcome, Terminal, Wait};
use super::{Gist, Start};
use crate::error::{Error, require};
use crate::ids::{Offset, Partition, Place, TaskId, TopicId};
use crate::kafka::{Session, Sights, Topic, now};
use crate::orders::{self, Action, Book, Erasures, Order};
use crate::record::{Facts, Record};
use crate::restore::{Cluster, Interrupted, Point, READ_AT_ONCE, Span, Until, read_book};
use crate::store::{Kind, format};
use crate::task::{Checkpoint, Letters};
use crate::topology::{Plan, StreamPlan};

pub(super) type Checkpoints = BTreeMap<Partition, Checkpoint>;
pub(super) type Stretch = (Place, Range<Offset>);

pub(super) fn choose_stream(plan: &Plan, input: Option<&str>) -> Result<usize, Error> {
    let inputs: Vec<_> = plan.streams.iter().map(|stream| plan.name(stream.input)).collect();
    let chosen = input.map_or((inputs.len() == 1).then_some(0), |input| inputs.iter().position(|&it| it == input));
    chosen.ok_or_else(|| {
        Error::Config(format!("say which stream is meant, with --stream and one of: {}", inputs.join(", ")))
    })
}

pub(super) struct Operator {
    pub(super) plan: Arc<Plan>,
    pub(super) session: Session,
    pub(super) terminal: Rc<Terminal>,
    pub(super) gist: Option<Gist>,
    pub(super) stream: usize,
    pub(super) facts: Facts,
    /// As of the command's start.
    pub(super) book: Book,
    sights: Sights,
}

impl Operator {
    pub(super) fn new(start: &Start, mut session: Session, stream: usize) -> Result<Self, Error> {
        let (plan, sights) = (start.plan.clone(), session.admin.look(&[])?);
        let facts = session.admin.facts(&sights)?;
        let extent = session.stable_extents(&[(plan.streams[stream].orders, Partition(0))])?.pop().unwrap_or_default();
        let book = read_book(&plan, &mut session.remote, extent)?;
        Ok(Self { plan, session, terminal: start.terminal.clone(), gist: start.gist, stream, facts, book, sights })
    }

    pub(super) fn stream(&self) -> &StreamPlan {
        &self.plan.streams[self.stream]
    }

    pub(super) fn input(&self) -> &str {
        self.plan.name(self.stream().input)
    }

    pub(super) fn task(&self, partition: Partition) -> TaskId {
        TaskId { stream: self.stream, partition }
    }

    pub(super) fn topic(&self, topic: TopicId) -> Result<&Topic, Error> {
        self.session.admin.require(topic, &self.sights)
    }

    /// Those that the checkpoint does not reflect.
    pub(super) fn pending(&self, checkpoint: &Checkpoint) -> impl Iterator<Item = &Action> {
        self.book.actions(self.input(), checkpoint.orders.read_to).map(|(_, action)| action)
    }

    pub(super) fn erasures(&self) -> Result<Option<Arc<Erasures>>, Error> {
        self.book.erasures(self.input(), self.plan.config.erasure_key.as_ref())
    }

    pub(super) fn letters(&self, checkpoints: Checkpoints) -> Result<Letters, Error> {
        let topic = self.facts[self.stream().dead_letters].id;
        let with_rules =
            |(partition, checkpoint)| (partition, checkpoint, self.book.rules(self.input(), partition, topic));
        let partitions = checkpoints.into_iter().map(with_rules);
        Ok(Letters::new(&self.plan, &self.facts, self.stream, partitions, self.erasures()?, now().unix_ms))
    }

    /// The topics that have a partition for each task.
    pub(super) fn task_topics(&self) -> Vec<TopicId> {
        self.stream().topics().filter(|(role, _)| role.is_of_tasks()).map(|(_, it)| it).collect()
    }

    /// Those that every topic of a task has, which may be fewer than a grown input's.
    pub(super) fn partitions(&self) -> Vec<Partition> {
        (0..self.task_topics().iter().map(|&it| self.facts[it].partitions).min().unwrap_or(0)).map(Partition).collect()
    }

    /// Whether any record has been sent to another partition by its id.
    pub(super) fn has_routed(&mut self) -> Result<bool, Error> {
        let Some(topic) = self.stream().routed() else { return Ok(false) };
        Ok(self.stretches(topic, &self.partitions())?.iter().any(|(_, extent)| extent.end > Offset(0)))
    }

    /// Every partition of every output.
    pub(super) fn output_stretches(&mut self) -> Result<Vec<Stretch>, Error> {
        self.stretches_of(self.stream().outputs.iter().flat_map(|&topic| self.facts.places(topic)).collect())
    }

    fn stretches_of(&mut self, places: Vec<Place>) -> Result<Vec<Stretch>, Error> {
        let extents = self.session.stable_extents(&places)?;
        Ok(places.into_iter().zip(extents).collect())
    }

    /// All, if none is named.
    pub(super) fn choose_partitions(&self, named: &[i32]) -> Result<Vec<Partition>, Error> {
        let all = self.partitions();
        named.iter().try_for_each(|&it| {
            require(all.contains(&Partition(it)), || {
                format!("{} has the partitions 0 to {}, not {it}", self.input(), all.len() - 1)
            })
        })?;
        Ok(all.into_iter().filter(|it| named.is_empty() || named.contains(&it.0)).collect())
    }

    /// All that can be read of a topic's partitions now.
    pub(super) fn stretches(&mut self, topic: TopicId, partitions: &[Partition]) -> Result<Vec<Stretch>, Error> {
        self.stretches_of(partitions.iter().map(|&partition| (topic, partition)).collect())
    }

    /// With a progress bar. The partitions' records come mixed.
    pub(super) fn read(
        &mut self,
        stretches: &[Stretch],
        visit: impl FnMut(TopicId, Record<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.read_so_many_at_once(READ_AT_ONCE, stretches, visit)
    }

    pub(super) fn read_so_many_at_once(
        &mut self,
        at_once: usize,
        stretches: &[Stretch],
        mut visit: impl FnMut(TopicId, Record<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let doing =
            stretches.first().map_or(String::new(), |((topic, _), _)| format!("Reading {}", self.plan.name(*topic)));
        let bar = self.terminal.progress(&doing, stretches.iter().map(|(_, it)| it.start.until(it.end)).sum());
        let mut unshown = 0;
        for some in stretches.chunks(at_once) {
            let mut spans: Vec<_> = some.iter().map(|(place, offsets)| Span::new(*place, offsets.clone())).collect();
            let mut reader = |span: &Span, record: Record<'_>| {
                unshown += span.left.start.until(record.offset.next());
                if unshown >= 1024 {
                    bar.inc(std::mem::take(&mut unshown));
                }
                visit(span.place.0, record)
            };
            while let Err(interrupted) = self.session.remote.read(&mut spans, Until::AllAreRead, &mut reader) {
                if !matches!(interrupted, Interrupted::Cancelled) || !self.pass_what_retention_took(&mut spans)? {
                    return Err(interrupted.into());
                }
            }
        }
        Ok(())
    }

    /// False if it took nothing that is still to be read.
    fn pass_what_retention_took(&mut self, spans: &mut [Span]) -> Result<bool, Error> {
        let starts =
            self.session.remote.offsets_at(&spans.iter().map(|span| span.place).collect::<Vec<_>>(), Point::Start)?;
        let behind =
            spans.iter_mut().zip(starts).filter(|(span, start)| !span.left.is_empty() && span.left.start < *start);
        Ok(behind.map(|(span, start)| span.left.start = start).count() > 0)
    }

    /// Of the partitions that have one. It is near the end of the ledger, so that is searched from there.
    pub(super) fn checkpoints(&mut self) -> Result<Checkpoints, Error> {
        let (mut unread, mut window) = (self.stretches(self.stream().ledger, &self.partitions())?, 8i64);
        let (key, mut found) = (Kind::Checkpoint.only_key(), Checkpoints::new());
        while !unread.is_empty() {
            let cut_tail = |(place, offsets): &mut Stretch| {
                let start = Offset(offsets.end.0.saturating_sub(window)).max(offsets.start);
                Span::new(*place, start..std::mem::replace(&mut offsets.end, start))
            };
            for some in unread.iter_mut().map(cut_tail).collect::<Vec<_>>().chunks_mut(4 * READ_AT_ONCE) {
                self.session.remote.read(some, Until::AllAreRead, &mut |_, record| {
                    if record.key == Some(&key) {
                        found.insert(record.partition, Checkpoint::read(record.value.unwrap_or_default())?);
                    }
                    Ok(())
                })?;
            }
            unread.retain(|((_, partition), offsets)| !offsets.is_empty() && !found.contains_key(partition));
            window = window.saturating_mul(16);
        }
        Ok(found)
    }

    /// A task that begins takes every order before it as done, so each of these must have begun.
    pub(super) fn checkpoints_of(&mut self, partitions: &[Partition]) -> Result<Checkpoints, Error> {
        let mut all = self.checkpoints()?;
        let take = |partition: &Partition| {
            let never_ran = || {
                Error::Unsafe(format!("no instance has worked on {}[{partition}] yet. Start one first.", self.input()))
            };
            Ok((*partition, all.remove(partition).ok_or_else(never_ran)?))
        };
        partitions.iter().map(take).collect()
    }

    pub(super) fn is_running(&self) -> Result<bool, Error> {
        Ok(!self.session.admin.group()?.members.is_empty())
    }

    /// Gives the order's offset.
    pub(super) fn give(&self, order: &Order) -> Result<Offset, Error> {
        let (topic, value) = (self.stream().orders, format::encode(order).unwrap_or_default());
        let record = orders::record(topic, &value, now().unix_ms);
        require(record.size() <= self.facts[topic].max_bytes, || {
            "that is too much for one order. Do it in parts.".into()
        })?;
        let publisher = self.session.publisher(&self.plan.topics, self.facts[topic].max_bytes)?;
        publisher.send(record)?;
        Ok(publisher.flush()?)
    }

    pub(super) fn order(&self, action: Action) -> Result<Offset, Error> {
        self.give(&Order::For(self.input().to_owned(), action))
    }

    /// Until every task has taken the order, and has no work `left` for it.
    pub(super) fn wait(
        &mut self,
        order: Offset,
        Wait { wait }: Wait,
        left: impl Fn(Partition, &Checkpoint) -> u64,
    ) -> Result<Outcome, Error> {
        let (began, bar) = (Instant::now(), self.terminal.progress("Waiting for the instances", 0));
        while wait != Some(Duration::ZERO) {
            let is_running = self.is_running()?;
            let left_of =
                |(&partition, it): (_, &Checkpoint)| u64::from(it.orders.read_to <= order) + left(partition, it);
            let left = self.checkpoints()?.iter().map(left_of).sum();
            bar.set_length(bar.length().unwrap_or(0).max(left));
            bar.set_position(bar.length().unwrap_or(left) - left);
            if left == 0 && is_running {
                return Ok(Outcome::Done);
            } else if !is_running {
                self.terminal.note("No instance is running.".into());
                break;
            } else if wait.is_some_and(|limit| began.elapsed() >= limit) {
                return Ok(Outcome::Unfinished);
            }
            self.session.sleep((began.elapsed() / 10).clamp(Duration::from_millis(20), Duration::from_secs(1)))?;
        }
        Ok(Outcome::Ordered)
    }

    /// For work that cannot end during a pause.
    pub(super) fn unless_paused(&self, wait: Wait) -> Wait {
        if !self.book.is_paused {
            return wait;
        }
        self.terminal
            .note(format!("Calls are paused, so this may not finish before `{}`.", self.plan.command("resume")));
        Wait { wait: wait.wait.or(Some(Duration::ZERO)) }
    }
}
