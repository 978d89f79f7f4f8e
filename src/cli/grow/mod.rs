//! `grow`: adds partitions, and takes what is stored to where its key now goes.
//!
//! One order begins it, which keeps instances from starting, and a second one ends it. Each step between them
//! can be done twice.

mod conditions;
mod moves;

use serde::Serialize;

use super::operator::{Checkpoints, Operator};
use super::page::{Page, Report};
use super::terminal::{Consent, Exit, Outcome};
use crate::error::{Error, require};
use crate::ids::Partition;
use crate::kafka::{Publisher, now};
use crate::orders::{Action, Erasures, Growth};
use crate::record::{Outbox, Outgoing};
use crate::restore::{Sweep, stores_to_empty};
use crate::store::{Kind, Log, Storage};
use conditions::{require_consent_of_kafka, require_finished, require_javas_partitioner, require_stopped};
use moves::{Counts, Moves};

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
    /// Records that came by the old count and are not yet processed.
    strays: u64,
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
    if stream.has_joined_inputs() || stream.inlets[0].is_transit() {
        return refuse(
            "the stores of a stream with several inputs, or after a repartition, cannot be moved. Start under a new application id.",
        );
    }
    let (has, interrupted) = (operator.facts[stream.input].partitions, growths.last().filter(|it| !it.is_done));
    let done = growths.iter().filter(|it| it.is_done).map(|it| it.to).max();
    let Some(from) = checkpoints.values().map(|it| it.partitions).min().max(done) else {
        return refuse("no instance has worked on this input yet. Start one first.");
    };
    let to = arguments.to.or(interrupted.map(|it| it.to).filter(|_| has == from)).unwrap_or(has);
    require(has == from || to == has, || {
        format!("the input has grown to {has} already. Finish that first, without --to.")
    })?;
    let internal =
        [Some(stream.input), Some(stream.ledger), stream.state, stream.journal, stream.routed()].into_iter().flatten();
    let least = internal.map(|it| operator.facts[it].partitions).max().unwrap_or(has);
    require(to >= least, || format!("Kafka cannot take partitions away: --to must be {least} or more"))?;
    let names = operator
        .task_topics()
        .into_iter()
        .filter(|&it| operator.facts[it].partitions < to)
        .map(|it| plan.name(it).to_owned());
    let mut effect = Effect { from, to, input_has_grown: has > from, topics: names.collect(), ..Effect::default() };
    if to == from {
        // This calls off a growth that never reached the input.
        let call_off = || operator.order(Action::Grow(Growth { from, to, is_done: true })).map(|_| Outcome::Done);
        return operator.terminal.change(&effect, interrupted.is_none(), arguments.consent, call_off);
    }

    let require_rest = |operator: &mut Operator| {
        require_stopped(operator)?;
        if operator.checkpoints()? != checkpoints {
            return refuse("an instance has run meanwhile. Run this again.");
        }
        // Otherwise no instance can start, to finish anything.
        if has == from && interrupted.is_none() { require_finished(operator, &checkpoints) } else { Ok(()) }
    };
    require_rest(operator)?;
    require_consent_of_kafka(operator, to)?;
    require_javas_partitioner(
        operator,
        &growths.iter().flat_map(|it| [it.from, it.to]).chain([from, has]).collect::<Vec<_>>(),
    )?;
    let copy = operator.copy(&operator.partitions(), &Log::BOTH)?;
    delete_what_is_pending(operator, &*copy.storage, &checkpoints)?;
    let moves = Moves { plan: &plan, stream, storage: &*copy.storage, from, to, unix_ms: now().unix_ms };
    (effect.counts, effect.strays) = (moves.copies(|_, _, _| Ok(()))?, count_strays(operator, &checkpoints, to)?);

    operator.terminal.clone().change(&effect, false, arguments.consent, || {
        require_rest(operator)?;
        operator.order(Action::Grow(Growth { from, to, is_done: false }))?;
        carry_out(operator, &moves, &checkpoints, &effect).map_err(|error| {
            Error::Kafka(format!("{error} No instance can start until `{}` has been run again.", plan.command("grow")))
        })?;
        operator.terminal.note("Start the instances. Producers that kept running must restart, or they use the old count for some minutes.".into());
        Ok(Outcome::Done)
    })
}

fn carry_out(
    operator: &mut Operator,
    moves: &Moves<'_>,
    checkpoints: &Checkpoints,
    effect: &Effect,
) -> Result<(), Error> {
    let (&Effect { from, to, .. }, topics) = (effect, operator.task_topics());
    // One that joins from now on stops at the order.
    if operator.is_running()? || operator.checkpoints()? != *checkpoints {
        return refuse("an instance has started meanwhile.");
    }
    // The input first, so that as few records as possible come by the old count.
    topics.iter().try_for_each(|&topic| operator.session.admin.grow(topic, to, false))?;
    operator.session.refresh();
    let new: Vec<_> = (from..to).map(Partition).filter(|it| !checkpoints.contains_key(it)).collect();
    // A partition is usable only once its leader answers.
    topics.iter().try_for_each(|&topic| operator.stretches(topic, &new).map(drop))?;
    write(operator, moves, effect.counts.total())?;
    // A new partition has stores and no checkpoint, which without an offset would pass for a lost changelog.
    let starts =
        operator.stretches(operator.stream().input, &new)?.into_iter().map(|(place, extent)| (place, extent.start));
    if !new.is_empty() && !operator.session.set_offsets(&starts.collect())? {
        return refuse("an instance has joined the group, and will stop by itself.");
    }
    if let late @ 1.. = count_strays(operator, checkpoints, to)?.saturating_sub(effect.strays) {
        operator.terminal.note(format!("Producers were still writing. {}", strays_mean(late)));
    }
    operator.order(Action::Grow(Growth { from, to, is_done: true })).map(drop)
}

/// A new partition takes every earlier order and retirement as done, so what these delete must not be copied there.
fn delete_what_is_pending(operator: &Operator, copy: &dyn Storage, checkpoints: &Checkpoints) -> Result<(), Error> {
    for (&partition, checkpoint) in checkpoints {
        let pending = operator.pending(checkpoint).filter_map(Action::erasure);
        let erasures = Erasures::new(pending, operator.plan.config.erasure_key.as_ref())?;
        let (space, mut sweep, mut entries) = (operator.space(partition), Sweep::new(usize::MAX), Outbox::default());
        erasures.iter().try_for_each(|erasures| sweep.erase(copy, space, erasures))?;
        stores_to_empty(&operator.plan, operator.stream(), checkpoint)
            .try_for_each(|name| sweep.delete_state(copy, space, Some(name)))?;
        for (key, value) in &sweep.changes {
            entries.push(Outgoing::entry(key, Some(&**value).filter(|it| !it.is_empty())));
        }
        copy.write(space, &entries)?;
    }
    Ok(())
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

fn count_strays(operator: &mut Operator, checkpoints: &Checkpoints, to: i32) -> Result<u64, Error> {
    let mut stretches =
        operator.stretches(operator.stream().input, &checkpoints.keys().copied().collect::<Vec<_>>())?;
    stretches
        .iter_mut()
        .for_each(|((_, partition), it)| it.start = it.start.max(checkpoints[partition].input().first_unfinished()));
    let mut strays = 0;
    operator.read(&stretches, |_, record| {
        strays += u64::from(record.key.is_some_and(|key| Partition::of_key(key, to) != record.partition));
        Ok(())
    })?;
    Ok(strays)
}

fn strays_mean(strays: u64) -> String {
    format!(
        "{strays} unprocessed record(s) are in a partition that their key has left. Each is decided there, without its key's state, and a \
         duplicate of it would be decided and paid for twice."
    )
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
        if self.strays > 0 {
            page.line(strays_mean(self.strays));
        }
        if *from == 1 && !self.input_has_grown {
            page.line(
                "One partition cannot show how producers place keys. They must use Java's partitioner (murmur2).",
            );
        }
        if *split_states > 0 {
            page.line(format_args!(
                "{split_states} key(s) have a second state in another partition, which is dropped."
            ));
        }
    }
}
