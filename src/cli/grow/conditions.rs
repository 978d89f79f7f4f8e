//! What must hold before stores are moved.

use super::refuse;
use crate::cli::operator::{Checkpoints, Operator};
use crate::error::Error;
use crate::ids::{Offset, Partition};
use crate::kafka::Right;
use crate::orders::Action;
use crate::store::Log;

/// So many of each partition's last records must agree with Java's partitioner.
const RECENT: i64 = 1000;

pub(super) fn require_stopped(operator: &Operator) -> Result<(), Error> {
    match operator.is_running()? {
        true => refuse(
            "stores cannot move while instances use them. Stop the producers, wait for no lag, and stop every instance.",
        ),
        false => Ok(()),
    }
}

/// Before the first order, after which no instance starts.
pub(super) fn require_consent_of_kafka(operator: &Operator, to: i32) -> Result<(), Error> {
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
        operator.session.admin.grow(topic, to, true)?;
    }
    Ok(())
}

pub(super) fn require_finished(operator: &mut Operator, checkpoints: &Checkpoints) -> Result<(), Error> {
    let partitions = operator.partitions();
    let left = |((_, partition), extent): (_, std::ops::Range<Offset>)| {
        checkpoints.get(&partition).map_or(extent.start, |it| it.input().first_unfinished()).until(extent.end)
    };
    let mut lag: u64 = operator.stretches(operator.stream().input, &partitions)?.into_iter().map(left).sum();
    if let Some(topic) = operator.stream().routed() {
        for ((_, partition), extent) in operator.stretches(topic, &partitions)? {
            let mark = checkpoints.get(&partition).and_then(|it| it.annex.joined.get(operator.plan.name(topic)));
            lag += mark.map_or(extent.start, |it| it.first_unfinished()).until(extent.end);
        }
    }
    if lag > 0 || checkpoints.values().flat_map(|it| operator.pending(it)).any(|it| !matches!(it, Action::Grow(_))) {
        return refuse(format!(
            "the application has a lag of {lag}, or orders to carry out. Stop the producers, and let it finish first: a record that waits would no longer meet its key's stores."
        ));
    }
    // Claims and answers are copied, so a letter still finds them. State is moved.
    if operator.stream().state.is_some() {
        let (mut letters, stretches) =
            (operator.letters(checkpoints.clone())?, operator.stretches(operator.stream().dead_letters, &partitions)?);
        operator.read(&stretches, |_, record| match letters.open(record)? {
            Some((_, state)) if state.is_open() => {
                refuse("a dead letter would no longer meet its key's state. Redrive or discard them all first.")
            }
            _ => Ok(()),
        })?;
    }
    Ok(())
}

/// `counts` are the numbers of partitions that the input has had.
pub(super) fn require_javas_partitioner(operator: &mut Operator, counts: &[i32]) -> Result<(), Error> {
    let (input, name) = (operator.stream().input, operator.input().to_owned());
    let mut stretches =
        operator.stretches(input, &(0..operator.facts[input].partitions).map(Partition).collect::<Vec<_>>())?;
    stretches.iter_mut().for_each(|(_, it)| it.start = it.start.max(Offset(it.end.0 - RECENT)));
    operator.read(&stretches, |_, record| match record.key {
        Some(key) if counts.iter().all(|&count| Partition::of_key(key, count) != record.partition) => refuse(format!(
            "the record in {name}[{}] at offset {} is not where Java's partitioner (murmur2) puts its key, so nobody can tell where keys will go. \
             librdkafka's producers need partitioner=murmur2_random.",
            record.partition, record.offset
        )),
        _ => Ok(()),
    })
}
