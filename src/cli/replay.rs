//! `replay`: decides past events again, as the next generation.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::Serialize;

use super::operator::{Checkpoints, Operator, Stretch};
use super::page::{Page, Report, Time, row};
use super::terminal::{Consent, Exit, Outcome, Wait};
use super::{times, trial};
use crate::error::{Error, require};
use crate::ids::{Generation, Offset, Partition};
use crate::kafka::{Scratch, now};
use crate::orders::Action;
use crate::record::Record;
use crate::restore::{Cluster, Point, load_globals};
use crate::store::Log;
use crate::task::{Checkpoint, Rehearsal};

/// A replay that one this recent covers is taken for the same command, run again.
const SAME_COMMAND_MS: i64 = 60 * 60 * 1000;

type Offsets = BTreeMap<Partition, Range<Offset>>;

#[doc(hidden)]
#[derive(Clone, Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("start").required(true))]
pub struct Arguments {
    /// From a time, such as "2027-01-02 10:30", "yesterday 14:00" or "2h ago"
    #[arg(long, group = "start", value_name = "TIME", allow_hyphen_values = true)]
    from: Option<String>,
    /// From this offset in each partition
    #[arg(long, group = "start", value_name = "OFFSET", value_parser = clap::value_parser!(i64).range(0..))]
    from_offset: Option<i64>,
    /// From the oldest record that Kafka has
    #[arg(long, group = "start")]
    from_start: bool,
    /// Partitions, separated by commas [default: all]
    #[arg(long, short, value_delimiter = ',')]
    partition: Vec<i32>,
    /// What becomes of the topology's own stores, if it has any
    #[arg(long, ignore_case = true)]
    state: Option<State>,
    /// Replay even though a replay of the last hour covered the same records
    #[arg(long)]
    again: bool,
    /// Make it a trial: use stored answers only, write only this topic, and report what would change
    #[arg(long, value_name = "TOPIC", conflicts_with_all = ["again", "wait"])]
    output_topic: Option<String>,
    /// How many of a trial's changed events to name, and as many of those that it could not compare
    #[arg(long, value_name = "COUNT", default_value_t = 20, requires = "output_topic")]
    limit: usize,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    wait: Wait,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
enum State {
    /// The records count again, on top of the present state
    Keep,
    /// The stores are emptied first
    Reset,
}

/// The records that are meant.
#[derive(Serialize)]
pub(super) struct Scope {
    from_time: Option<Time>,
    state: Option<State>,
    pub(super) partitions: Vec<Part>,
}

#[derive(Serialize)]
pub(super) struct Part {
    pub(super) partition: Partition,
    from: Offset,
    /// How far the application has read.
    to: Offset,
    generation: Generation,
    /// Retention has taken what came before, some of which may have been meant.
    is_cut: bool,
}

#[derive(Serialize)]
struct Effect<'a> {
    #[serde(flatten)]
    scope: &'a Scope,
    /// Decided again: from stored answers, with no need for one, or after a call.
    events: u64,
    cached: u64,
    calls: u64,
    /// An answer that is lacking hides the calls after it.
    may_call_more: bool,
    duplicates: u64,
    dead_letters: u64,
    erased: u64,
}

pub(super) fn run(arguments: Arguments, operator: &mut Operator) -> Result<Exit, Error> {
    let partitions = operator.choose_partitions(&arguments.partition)?;
    let checkpoints = operator.checkpoints_of(&partitions)?;
    let scope = Scope::find(&arguments, operator, &partitions, &checkpoints)?;
    if let Some(topic) = &arguments.output_topic {
        return trial::run(operator, &scope, topic, arguments.limit, arguments.consent);
    }
    let offsets: Offsets = scope.partitions.iter().map(|it| (it.partition, it.from..it.to)).collect();
    let resets_state = scope.state == Some(State::Reset);
    let is_the_same = |(order, action): (_, &Action)| {
        let Action::Replay { offsets: earlier, resets_state: reset } = action else { return None };
        let covers = offsets.iter().all(|(it, own)| earlier.get(it).is_some_and(|earlier| earlier.start <= own.start));
        // After a later replay, the position says nothing of this one.
        let is_superseded = |partition| {
            let mut later = operator.book.actions(operator.input(), Offset::next(order));
            later.any(|(_, it)| matches!(it, Action::Replay { offsets, .. } if offsets.contains_key(&partition)))
        };
        let is_recent = now().unix_ms - operator.book.time_of(order) < SAME_COMMAND_MS
            || checkpoints.iter().any(|(&it, checkpoint)| {
                checkpoint.orders.read_to <= order || left(order, earlier, it, checkpoint) > 0 && !is_superseded(it)
            });
        (*reset == resets_state && covers && is_recent && !arguments.again).then(|| (order, earlier.clone()))
    };
    let same = operator.book.actions(operator.input(), Offset(0)).filter_map(is_the_same).last();
    let wait = |operator: &mut Operator, order, offsets: &Offsets| {
        operator.wait(order, operator.unless_paused(arguments.wait), |partition, checkpoint| {
            left(order, offsets, partition, checkpoint)
        })
    };
    if let Some((order, earlier)) = same {
        operator.terminal.note("No new replay was ordered: one that covers these records is under way, or began within the last hour. For another, add --again.".into());
        let outcome = if arguments.consent.dry_run { Outcome::NothingToDo } else { wait(operator, order, &earlier)? };
        return Ok(operator
            .terminal
            .conclude(&scope, if outcome == Outcome::Done { Outcome::NothingToDo } else { outcome }));
    }

    let mut effect = Effect {
        scope: &scope,
        events: 0,
        cached: 0,
        calls: 0,
        duplicates: 0,
        dead_letters: 0,
        erased: 0,
        may_call_more: operator.stream().externals.len() > 1,
    };
    let copy = scope.copy(operator)?;
    for tally in scope.rehearse(operator, copy, |_, _, calls| {
        (effect.events, effect.calls) = (effect.events + u64::from(calls.is_some()), effect.calls + calls.unwrap_or(0));
        Ok(())
    })? {
        effect.events += tally.written + tally.stored + tally.filtered;
        effect.cached += tally.cache_hits;
        effect.duplicates += tally.duplicates;
        effect.dead_letters += tally.permanent_letters;
        effect.erased += tally.erased;
    }
    let is_empty = scope.is_empty() && !resets_state;
    operator.terminal.clone().change(&effect, is_empty, arguments.consent, || {
        let order = operator.order(Action::Replay { offsets: offsets.clone(), resets_state })?;
        wait(operator, order, &offsets)
    })
}

/// How many offsets of a partition a replay has yet to finish.
fn left(order: Offset, offsets: &Offsets, partition: Partition, checkpoint: &Checkpoint) -> u64 {
    let is_pending = checkpoint.orders.read_to <= order;
    offsets
        .get(&partition)
        .map_or(0, |it| if is_pending { it.start.until(it.end) } else { checkpoint.input().left_of(it) })
}

impl Scope {
    fn find(
        arguments: &Arguments,
        operator: &mut Operator,
        partitions: &[Partition],
        checkpoints: &Checkpoints,
    ) -> Result<Self, Error> {
        let (plan, stream) = (&operator.plan, operator.stream());
        require(!stream.inlets[0].is_transit(), || {
            "a repartition is purged as it is read. Replay the stream that writes it.".into()
        })?;
        let (has_state, feeds_another) =
            (plan.feeds_a_store(stream), stream.downstream.iter().any(|&it| plan.streams[it].state.is_some()));
        require(
            arguments.state != Some(State::Reset) || !has_state || !feeds_another && !stream.has_joined_inputs(),
            || {
                "a replay of this input cannot rebuild stores that other inputs feed too, or that are after a repartition. Start under a new application id.".into()
            },
        )?;
        require(!has_state || arguments.state.is_some(), || {
            "this stream has stores, which already reflect these records. Add --state reset to empty them first, or --state keep to count the records again.".into()
        })?;
        let from_time =
            arguments.from.as_ref().map(|text| times::read("--from", text, &operator.terminal.zone)).transpose()?;
        require(from_time.is_none_or(|time| time.0 <= now().unix_ms), || {
            "that time is in the future. Check it and its zone.".into()
        })?;
        let (places, extents): (Vec<_>, Vec<_>) =
            operator.stretches(operator.stream().input, partitions)?.into_iter().unzip();
        let wanted = match from_time {
            Some(time) => operator.session.remote.offsets_at(&places, Point::Time(time.0))?,
            None => vec![Offset(arguments.from_offset.unwrap_or(0)); places.len()],
        };
        let part = |((&partition, extent), wanted): ((&Partition, Range<Offset>), Offset)| {
            let (from, checkpoint) = (wanted.max(extent.start), &checkpoints[&partition]);
            let is_cut = extent.start > Offset(0)
                && (wanted < extent.start || from_time.is_some() && wanted == extent.start)
                && !arguments.from_start;
            let to = checkpoint.input().read_to.min(extent.end).max(from);
            Part { partition, from, to, generation: Generation(checkpoint.generation.0 + u32::from(from < to)), is_cut }
        };
        let parts: Vec<_> = partitions.iter().zip(extents).zip(wanted).map(part).collect();

        if let Some((growth, _)) = operator.book.growths(operator.input()).last().filter(|_| has_state) {
            let grown = operator.session.remote.offsets_at(&places, Point::Time(operator.book.time_of(growth)))?;
            if parts.iter().zip(grown).any(|(part, grown)| part.from < grown) {
                return Err(Error::Unsafe(
                    "the input has grown since, and older records are no longer in the partition that has their key's state. Replay from a later time.".into(),
                ));
            }
        }
        Ok(Self { from_time, state: arguments.state.filter(|_| has_state), partitions: parts })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.partitions.iter().all(|part| part.from == part.to)
    }

    pub(super) fn has(&self, partition: Partition, offset: Offset) -> bool {
        let part =
            self.partitions.binary_search_by_key(&partition, |it| it.partition).map(|index| &self.partitions[index]);
        part.is_ok_and(|part| (part.from..part.to).contains(&offset))
    }

    /// The stores as the replay would find them.
    pub(super) fn copy(&self, operator: &mut Operator) -> Result<Scratch, Error> {
        let partitions: Vec<_> = self.partitions.iter().filter(|it| it.from < it.to).map(|it| it.partition).collect();
        let partitions = if operator.has_routed()? { operator.partitions() } else { partitions };
        let copy =
            operator.copy(&partitions, if self.state == Some(State::Keep) { &Log::BOTH } else { &[Log::Ledger] })?;
        load_globals(&operator.plan, &mut operator.session.remote, &*copy.storage, &operator.facts, now().unix_ms)?;
        Ok(copy)
    }

    /// `visit` is also given what `Rehearsal::run` says.
    pub(super) fn rehearse(
        &self,
        operator: &mut Operator,
        copy: Scratch,
        mut visit: impl FnMut(&mut Rehearsal, Record<'_>, Option<u64>) -> Result<(), Error>,
    ) -> Result<Vec<crate::Tally>, Error> {
        let (erasures, unix_ms, mut tallies) = (operator.erasures()?, now().unix_ms, Vec::new());
        // One at a time, so that only one has a cache.
        for part in &self.partitions {
            let (plan, facts, task) = (operator.plan.clone(), operator.facts.clone(), operator.task(part.partition));
            let mut rehearsal = Rehearsal::new(plan, facts, task, copy.storage.clone(), erasures.clone());
            let stretch: Stretch = ((operator.stream().input, part.partition), part.from..part.to);
            operator.read(&[stretch], |_, record| {
                let calls = rehearsal.run(record, part.generation, unix_ms)?;
                visit(&mut rehearsal, record, calls)
            })?;
            rehearsal.save()?;
            tallies.push(rehearsal.tally());
        }
        Ok(tallies)
    }
}

impl Report for Scope {
    fn show(&self, page: &mut Page) {
        if self.from_time.is_some() {
            let time = page.time(self.from_time);
            page.line(format_args!("From {time}:"));
        }
        let rows = self.partitions.iter().map(|it| row![it.partition, it.from, it.to, it.generation.0]);
        page.table(["partition", "from offset", "up to", "generation"], rows.collect());
        if self.partitions.iter().any(|it| it.is_cut) {
            page.line("Retention has taken older records, so a partition begins at the first that is left.");
        }
    }
}

impl Report for Effect<'_> {
    fn show(&self, page: &mut Page) {
        let Self { scope, events, cached, calls, duplicates, dead_letters, erased, may_call_more } = self;
        let at_least = if *may_call_more && *calls > 0 { "at least " } else { "" };
        scope.show(page);
        page.line(format_args!("{events} event(s) will be decided again, and written to the output a second time."));
        page.line(format_args!("{cached} answer(s) are cached, and {at_least}{calls} call(s) will be paid."));
        page.line(format_args!("{duplicates} duplicate(s) and {erased} erased record(s) are left out, and {dead_letters} will be dead letters."));
        match scope.state {
            Some(State::Keep) => page.line("The stores are kept, so these records count in them again."),
            Some(State::Reset) => page.line("The stores of these partitions are emptied first."),
            None => {}
        }
    }
}
