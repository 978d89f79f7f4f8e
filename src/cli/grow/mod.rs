//! `grow`: adds partitions, and takes what is stored to where its key now goes.
//!
//! One order begins it, which keeps instances from starting, and a second one ends it. Each step between them
//! can be done twice.

mod moves;

use serde::Serialize;

use super::dlq::{Letters, State};
use super::operator::{Checkpoints, Operator};
use super::page::{Page, Report};
use super::terminal::{Consent, Exit, Outcome};
use crate::error::{Error, require};
use crate::ids::{Offset, Partition};
use crate::kafka::{Publisher, Right, now};
use crate::orders::{Action, Growth};
use crate::record::Outgoing;
use crate::store::{Kind, Log};
use moves::{Counts, Moves, partition_of};

/// So many of each partition's last records must agree with Java's partitioner.
const RECENT: i64 = 1000;

#[doc(hidden)]
#[derive(Clone, Debug, clap::Args)]
pub struct Arguments {
    /// The new number of partitions [default: the input's, if it has grown already]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(i32).range(2..=100_000))]
    to: Option<i32>,
    #[command(flatten)]
    consent: Consent,
}

#[derive(Default, Serialize)]
struct Effect {
    from: i32,
    to: i32,
    input_has_grown: bool,
    topics: Vec<String>,
    #[serde(flatten)]
    counts: Counts,
}

fn refuse<T>(reason: impl Into<String>) -> Result<T, Error> {
    Err(Error::Unsafe(reason.into()))
}

pub(super) fn run(arguments: Arguments, operator: &mut Operator) -> Result<Exit, Error> {
    let (plan, checkpoints) = (operator.plan.clone(), operator.checkpoints()?);
    let (stream, growths) =
        (&plan.streams[operator.stream], Vec::from_iter(operator.book.growths(operator.input()).map(|(_, it)| it)));
    let (has, interrupted) = (operator.facts[stream.input].partitions, growths.last().filter(|it| !it.is_done));
    let done = growths.iter().filter(|it| it.is_done).map(|it| it.to);
    let Some(from) = checkpoints.values().map(|it| it.partitions).chain(done).max() else {
        return refuse("no instance has worked on this input yet. Start one first.");
    };
    let least = has.max(interrupted.map_or(0, |it| it.to));
    let to = arguments.to.unwrap_or(least);
    require(to >= least, || format!("Kafka cannot take partitions away: --to must be {least} or more"))?;
    let topics = operator.task_topics();
    let names = topics.iter().filter(|&&it| operator.facts[it].partitions < to).map(|&it| plan.name(it).to_owned());
    let mut effect = Effect { from, to, input_has_grown: has > from, topics: names.collect(), ..Effect::default() };
    if to == from {
        return operator.terminal.change(&effect, true, arguments.consent, || Ok(Outcome::NothingToDo));
    }

    require_stopped(operator)?;
    require_rights(operator, to)?;
    // Otherwise no instance can start, to finish anything.
    if has == from && interrupted.is_none() {
        require_finished(operator, &checkpoints)?;
    }
    let counts: Vec<_> = growths.iter().flat_map(|it| [it.from, it.to]).chain([from, has]).collect();
    require_javas_partitioner(operator, &counts)?;
    let copy = operator.copy(&operator.partitions(), &Log::BOTH)?;
    let moves = Moves { plan: &plan, stream, storage: &*copy.storage, sizes: [from, has, to], unix_ms: now().unix_ms };
    effect.counts = moves.copies(|_, _, _| Ok(()))?;

    operator.terminal.clone().change(&effect, false, arguments.consent, || {
        operator.order(Action::Grow(Growth { from, to, is_done: false }))?;
        require_stopped(operator)?;
        if operator.checkpoints()? != checkpoints {
            return refuse("an instance has run meanwhile. None can start now: run this again.");
        }
        // The input first, so that as few records as possible come by the old count.
        topics.iter().try_for_each(|&topic| operator.session.admin.grow(topic, to))?;
        write(operator, &moves, effect.counts.total())?;
        let new: Vec<_> = (from..to).map(Partition).collect();
        // A new partition has stores and no checkpoint, which without an offset would pass for a lost changelog.
        let starts = operator.stretches(stream.input, &new)?.into_iter().map(|(place, extent)| (place, extent.start));
        if !operator.session.set_offsets(&starts.collect())? {
            return refuse("an instance has joined the group, and will stop by itself. Then run this again.");
        }
        note_strays(operator, &checkpoints, to)?;
        operator.order(Action::Grow(Growth { from, to, is_done: true }))?;
        operator.terminal.note(
            "Restart the input's producers, so that they use the new count at once, and then start the instances."
                .into(),
        );
        Ok(Outcome::Done)
    })
}

fn require_stopped(operator: &Operator) -> Result<(), Error> {
    match operator.is_running()? {
        true => refuse(
            "stores cannot move while instances use them. Stop the producers, wait for no lag, and stop every instance.",
        ),
        false => Ok(()),
    }
}

/// Before the first order, after which no instance starts.
fn require_rights(operator: &Operator, to: i32) -> Result<(), Error> {
    let logs = Log::BOTH.map(|log| operator.stream().log(log));
    for topic in operator.task_topics() {
        let description = operator.topic(topic)?.description;
        let needed = [(Right::Alter, description.partitions < to), (Right::Write, logs.contains(&Some(topic)))];
        if let Some((right, _)) =
            needed.into_iter().find(|&(right, is_needed)| is_needed && !description.rights.allow(right))
        {
            return Err(Error::Kafka(format!(
                "this principal lacks the right {right:?} on {}. Grant it.",
                operator.plan.name(topic)
            )));
        }
    }
    Ok(())
}

fn require_finished(operator: &mut Operator, checkpoints: &Checkpoints) -> Result<(), Error> {
    let partitions = operator.partitions();
    let left = |((_, partition), extent): (_, std::ops::Range<Offset>)| {
        checkpoints.get(&partition).map_or(extent.start, |it| it.input().first_unfinished()).until(extent.end)
    };
    let lag: u64 = operator.stretches(operator.stream().input, &partitions)?.into_iter().map(left).sum();
    let is_pending = |it: &crate::task::Checkpoint| {
        operator.book.actions(operator.input(), it.orders.read_to).any(|(_, action)| !matches!(action, Action::Grow(_)))
    };
    if lag > 0 || checkpoints.values().any(is_pending) {
        return refuse(format!(
            "the application has a lag of {lag}, or orders to carry out. Stop the producers, and let it finish first: a record that waits would no longer meet its key's stores."
        ));
    }
    // Claims and answers are copied, so a letter still finds them. State is moved.
    if operator.stream().state.is_some() {
        let (mut letters, stretches) = (
            Letters::new(operator, checkpoints.clone())?,
            operator.stretches(operator.stream().dead_letters, &partitions)?,
        );
        operator.read(&stretches, |_, record| match letters.open(record)? {
            Some((_, State::Waiting | State::Parked | State::Queued)) => {
                refuse("a dead letter would no longer meet its key's state. Redrive or discard them all first.")
            }
            _ => Ok(()),
        })?;
    }
    Ok(())
}

/// `counts` are the numbers of partitions that the input has had.
fn require_javas_partitioner(operator: &mut Operator, counts: &[i32]) -> Result<(), Error> {
    let (input, name) = (operator.stream().input, operator.input().to_owned());
    let mut stretches =
        operator.stretches(input, &(0..operator.facts[input].partitions).map(Partition).collect::<Vec<_>>())?;
    stretches.iter_mut().for_each(|(_, it)| it.start = it.start.max(Offset(it.end.0 - RECENT)));
    operator.read(&stretches, |_, record| match record.key {
        Some(key) if counts.iter().all(|&count| partition_of(key, count) != record.partition) => refuse(format!(
            "the record in {name}[{}] at offset {} is not where Java's partitioner (murmur2) puts its key, so nobody can tell where keys will go. \
             librdkafka's producers need partitioner=murmur2_random.",
            record.partition, record.offset
        )),
        _ => Ok(()),
    })
}

fn write(operator: &Operator, moves: &Moves<'_>, total: u64) -> Result<(), Error> {
    let stream = operator.stream();
    let max_bytes = Log::BOTH.iter().filter_map(|&log| stream.log(log)).map(|it| operator.facts[it].max_bytes).min();
    let (publisher, bar) = (
        operator.session.publisher(&operator.plan.topics, max_bytes.unwrap_or(1))?,
        operator.terminal.progress("Copying", total),
    );
    let send = |publisher: &Publisher, partition, key: &[u8], value: Option<&[u8]>| {
        let topic = stream.log(Kind::log_of(key)).unwrap_or(stream.ledger);
        publisher.send(Outgoing {
            topic,
            partition: Some(partition),
            timestamp: moves.unix_ms,
            key: Some(key),
            value,
            ..Outgoing::default()
        })
    };
    moves.copies(|partition, key, value| send(&publisher, partition, key, Some(value)).map(|()| bar.inc(1)))?;
    // State is deleted only once it is safe in its new place.
    publisher.flush()?;
    moves.moved_state(|from, _, key, _| send(&publisher, from, key, None))?;
    Ok(publisher.flush().map(drop)?)
}

/// Records that came by the old count and are not yet processed.
fn note_strays(operator: &mut Operator, checkpoints: &Checkpoints, to: i32) -> Result<(), Error> {
    let mut stretches =
        operator.stretches(operator.stream().input, &checkpoints.keys().copied().collect::<Vec<_>>())?;
    stretches
        .iter_mut()
        .for_each(|((_, partition), it)| it.start = it.start.max(checkpoints[partition].input().first_unfinished()));
    let mut strays = 0;
    operator.read(&stretches, |_, record| {
        strays += u64::from(record.key.is_some_and(|key| partition_of(key, to) != record.partition));
        Ok(())
    })?;
    if strays > 0 {
        operator.terminal.note(format!(
            "{strays} unprocessed record(s) are in a partition that their key has left. Each is decided there, without its key's state, and a \
             duplicate of it would be decided and paid for twice."
        ));
    }
    let erases = |it: &crate::task::Checkpoint| {
        operator.book.actions(operator.input(), it.orders.read_to).any(|(_, it)| matches!(it, Action::Forget(_)))
    };
    if checkpoints.values().any(erases) {
        operator
            .terminal
            .note("An erasure was pending, and the copies escape it. Give it again once the instances run.".into());
    }
    Ok(())
}

impl Report for Effect {
    fn show(&self, page: &mut Page) {
        let (
            Self { from, to, .. },
            Counts { claims, answers, states, split_states, decided_twice, decided_twice_ids, .. },
        ) = (self, &self.counts);
        if from == to {
            return page.line(format_args!("The application has {to} partition(s). For more, add --to."));
        }
        page.line(format_args!("From {from} to {to} partitions. This cannot be undone."));
        self.topics.iter().for_each(|topic| page.line(format_args!("  {topic} grows")));
        page.line(format_args!(
            "{claims} id(s) and {answers} answer(s) are copied, and the state of {states} key(s) moves."
        ));
        if self.input_has_grown {
            page.line(format_args!("The input has grown already. {decided_twice} event(s) came in two partitions, and may have been decided twice."));
            decided_twice_ids.iter().for_each(|id| page.line(format_args!("  {id}")));
        }
        if *split_states > 0 {
            page.line(format_args!(
                "{split_states} key(s) began a second state in their new partition. The older one replaces it."
            ));
        }
    }
}
