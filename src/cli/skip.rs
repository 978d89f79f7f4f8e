//! `skip`: gives up records, on purpose.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::Serialize;

use super::operator::Operator;
use super::page::{Page, Report, row};
use super::terminal::{Consent, Exit, Outcome, Wait};
use crate::error::{Error, require};
use crate::ids::{Offset, Partition, Source};
use crate::orders::Action;
use crate::restore::{Cluster, GroupOffset};

#[doc(hidden)]
#[derive(Clone, Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true))]
pub struct Arguments {
    /// Partitions, separated by commas [default: all]
    #[arg(long, short, value_delimiter = ',')]
    partition: Vec<i32>,
    /// The one record at this offset. Those around it are still processed
    #[arg(long, group = "what", requires = "partition", value_parser = clap::value_parser!(i64).range(0..))]
    offset: Option<i64>,
    /// Every record below this offset
    #[arg(long, group = "what", requires = "partition", value_name = "OFFSET", value_parser = clap::value_parser!(i64).range(0..))]
    to_offset: Option<i64>,
    /// What retention has deleted
    #[arg(long, group = "what")]
    to_earliest: bool,
    /// With --to-earliest: dead letters that were deleted, or whose topic was replaced
    #[arg(long, conflicts_with_all = ["offset", "to_offset", "lost_changelog"])]
    dlq: bool,
    /// Go on without what a changelog has lost. The group must be stopped
    #[arg(long, group = "what")]
    lost_changelog: bool,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    wait: Wait,
}

#[derive(Serialize)]
struct Effect {
    topic: String,
    partitions: Vec<Skipped>,
}

#[derive(Serialize)]
struct Skipped {
    partition: Partition,
    from: Offset,
    /// Not included.
    to: Offset,
    /// At most: transaction markers have offsets too.
    records: u64,
}

pub(super) fn run(arguments: Arguments, operator: &mut Operator) -> Result<Exit, Error> {
    let partitions = operator.choose_partitions(&arguments.partition)?;
    require(partitions.len() == 1 || arguments.offset.or(arguments.to_offset).is_none(), || {
        "an offset belongs to one partition: name only that".into()
    })?;
    if arguments.lost_changelog {
        return accept_loss(operator, &partitions, arguments.consent);
    }
    let source = if arguments.dlq { Source::DeadLetters } else { Source::Input };
    let (topic, checkpoints) = (operator.stream().source(source), operator.checkpoints_of(&partitions)?);
    let (id, mut effect) =
        (operator.facts[topic].id, Effect { topic: operator.plan.name(topic).to_owned(), partitions: Vec::new() });
    for ((_, partition), extent) in operator.stretches(topic, &partitions)? {
        let mark = &checkpoints[&partition].sources[source.index()];
        let offsets = match arguments.offset.map(Offset) {
            Some(offset) => offset..offset.next(),
            None if mark.topic != id => Offset(0)..extent.start,
            None => mark.first_unfinished()..arguments.to_offset.map_or(extent.start, Offset),
        };
        require(offsets.end <= extent.end, || format!("{}[{partition}] ends at offset {}", effect.topic, extent.end))?;
        let records = mark.left_of(&offsets);
        if records > 0 || mark.topic != id && arguments.dlq {
            effect.partitions.push(Skipped { partition, from: offsets.start, to: offsets.end, records });
        }
    }
    operator.terminal.clone().change(&effect, effect.partitions.is_empty(), arguments.consent, || {
        let offsets = effect.partitions.iter().map(|it| (it.partition, it.from..it.to)).collect();
        operator.wait(operator.order(Action::Skip { source, topic: id, offsets })?, arguments.wait, |_, _| 0)
    })
}

impl Report for Effect {
    fn show(&self, page: &mut Page) {
        let rows = self.partitions.iter().map(|it| row![it.partition, it.from, it.to, it.records]);
        page.table(["partition", "from offset", "up to", "records"], rows.collect());
        match self.partitions.iter().map(|it| it.records).sum::<u64>() {
            _ if self.partitions.is_empty() => {
                page.line(format_args!("No such record of {} is left to process.", self.topic))
            }
            records => page.line(format_args!(
                "Up to {records} record(s) of {} will get no decision and no dead letter.",
                self.topic
            )),
        }
    }
}

#[derive(Serialize)]
struct Loss {
    offsets: BTreeMap<Partition, Offset>,
}

/// An offset without the application's metadata vouches for no checkpoint.
fn accept_loss(operator: &mut Operator, partitions: &[Partition], consent: Consent) -> Result<Exit, Error> {
    let effect = Loss { offsets: positions(operator, partitions)? };
    operator.terminal.clone().change(&effect, false, consent, || {
        // Any other offset than the present one would be a replay or a skip.
        let offsets =
            positions(operator, partitions)?.into_iter().map(|(it, offset)| ((operator.stream().input, it), offset));
        operator.session.set_offsets(&offsets.collect())?.then_some(Outcome::Done).ok_or_else(not_stopped)
    })
}

fn not_stopped() -> Error {
    Error::Unsafe("Kafka takes this only from a group with no member. Stop every instance first.".into())
}

fn positions(operator: &mut Operator, partitions: &[Partition]) -> Result<BTreeMap<Partition, Offset>, Error> {
    if operator.is_running()? {
        return Err(not_stopped());
    }
    let (places, extents): (Vec<_>, Vec<_>) =
        operator.stretches(operator.stream().input, partitions)?.into_iter().unzip();
    let (committed, checkpoints) = (operator.session.remote.stable_offsets(&places)?, operator.checkpoints()?);
    let position = |((partition, committed), extent): ((&Partition, Option<GroupOffset>), Range<Offset>)| {
        let stored = checkpoints.get(partition).map(|it| it.input().first_unfinished());
        (*partition, committed.map(|it| it.offset).or(stored).unwrap_or(extent.start))
    };
    Ok(partitions.iter().zip(committed).zip(extents).map(position).collect())
}

impl Report for Loss {
    fn show(&self, page: &mut Page) {
        page.table(
            ["partition", "goes on at"],
            self.offsets.iter().map(|(partition, offset)| row![partition, offset]).collect(),
        );
        page.line("Where a changelog was lost, a duplicate may be decided again, a replay pays again, waiting dead letters are given up and state is gone.");
        page.line("If the topic of orders was lost, so are every erasure and pause, and letters that were redriven or discarded count as open again.");
    }
}
