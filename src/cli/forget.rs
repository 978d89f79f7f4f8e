//! `forget`: erases keys and events. The order holds only their keyed hashes.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::operator::Operator;
use super::page::{Page, Report, Time, length, row};
use super::terminal::{Consent, Exit, Outcome, Wait};
use super::trace::{Found, Sought, Subjects};
use crate::error::{Error, require};
use crate::ids::Partition;
use crate::kafka::{Right, Topic, now};
use crate::orders::{Action, Erasure, Erasures};
use crate::restore::{Cluster, Point, Sweep};
use crate::store::{Kind, Log};
use crate::task::Claim;

const MOST_SUBJECTS: usize = 50_000;

/// An idle task writes once an hour, and only a write closes a segment.
const IDLE_MS: i64 = 60 * 60 * 1000;

#[doc(hidden)]
#[derive(Clone, Debug, clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    subjects: Subjects,
    /// Keys, one on each line. This keeps them out of the shell's history
    #[arg(long, value_name = "FILE")]
    keys_file: Option<PathBuf>,
    /// Event ids, one on each line
    #[arg(long, value_name = "FILE")]
    ids_file: Option<PathBuf>,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    wait: Wait,
}

#[derive(Default, Serialize)]
struct Effect {
    keys: usize,
    ids: usize,
    claims: usize,
    answers: usize,
    states: usize,
    /// From the instances' having done it until the brokers have compacted it away. `None` if nothing bounds that.
    changelogs_clean_within_ms: Option<i64>,
    left: Vec<Left>,
}

/// Records that are not the application's to erase.
#[derive(Serialize)]
struct Left {
    topic: String,
    records: u64,
    /// `None` if retention never takes them.
    until: Option<Time>,
}

fn lines(path: Option<&Path>) -> Result<Vec<String>, Error> {
    let Some(path) = path else { return Ok(Vec::new()) };
    let unreadable = |problem: &dyn std::fmt::Display| {
        Error::Config(format!("cannot read {}: {problem}. Give a UTF-8 text file.", path.display()))
    };
    let text = std::fs::read_to_string(path).map_err(|error| unreadable(&error))?;
    if text.contains('\0') {
        return Err(unreadable(&"it has NUL bytes, as UTF-16 does"));
    }
    let lines = text.trim_start_matches('\u{feff}').split(['\n', '\r']).map(str::trim);
    Ok(lines.filter(|line| !line.is_empty()).map(str::to_owned).collect())
}

pub(super) fn run(mut arguments: Arguments, operator: &mut Operator) -> Result<Exit, Error> {
    arguments.subjects.key.extend(lines(arguments.keys_file.as_deref())?);
    arguments.subjects.id.extend(lines(arguments.ids_file.as_deref())?);
    let sought = Sought::from(arguments.subjects);
    require((1..=MOST_SUBJECTS).contains(&(sought.keys.len() + sought.ids.len())), || {
        format!("name 1 to {MOST_SUBJECTS} keys or events, with --key, --id, --keys-file or --ids-file")
    })?;
    let Some(secret) = operator.plan.config.erasure_key.clone() else {
        return Err(Error::Config(
            "erasure_key is not set. What is erased is remembered by a hash under that secret: make one with `openssl rand -hex 32`, \
             and set it here and on every instance."
                .into(),
        ));
    };
    operator.erasures()?;
    let partitions = operator.partitions();
    let checkpoints = operator.checkpoints_of(&partitions)?;
    if checkpoints.values().any(|it| it.orders.key_print != Some(secret.print())) {
        return Err(Error::Unsafe(
            "the instances last ran without this erasure_key, and would stop at the order. Set it on every one, and restart them first.".into(),
        ));
    }
    let digests = |all: &BTreeSet<Vec<u8>>| all.iter().map(|it| secret.digest(it)).collect();
    let mut erasure =
        Erasure { key_print: secret.print(), keys: digests(&sought.keys), ids: digests(&sought.ids), ends: Vec::new() };
    let mut effect = Effect { keys: sought.keys.len(), ids: sought.ids.len(), ..Effect::default() };
    let origins = count_stored(operator, &partitions, Erasures::new([&erasure], Some(&secret))?, &mut effect)?;

    let mut left = [(0, None); 3];
    operator.trace(&sought, (&partitions, checkpoints), origins, |found| {
        let (index, record) = match found {
            Found::Input(record) => (0, record),
            Found::Letter(letter, _) => (1, letter.record),
            Found::Output(record) => (2, record),
        };
        left[index] = (left[index].0 + 1, left[index].1.max(record.timestamp));
    })?;
    let stream = operator.stream();
    for (topic, (records, newest)) in [stream.input, stream.dead_letters, stream.output].into_iter().zip(left) {
        let until =
            newest.zip(retention_ms(operator.topic(topic)?)).map(|(newest, kept)| Time(newest.saturating_add(kept)));
        effect.left.push(Left { topic: operator.plan.name(topic).to_owned(), records, until });
    }
    let logs =
        Log::BOTH.into_iter().filter_map(|log| stream.log(log)).map(|topic| operator.topic(topic).map(compaction_ms));
    effect.changelogs_clean_within_ms =
        logs.collect::<Result<Option<Vec<_>>, _>>()?.and_then(|all| all.into_iter().max());

    let places = |topic| partitions.iter().map(|&partition| (topic, partition)).collect::<Vec<_>>();
    let (input, journal) = (places(stream.input), stream.journal.map(places).unwrap_or_default());
    operator.terminal.clone().change(&effect, false, arguments.consent, || {
        erasure.ends = operator.session.remote.offsets_at(&input, Point::End)?;
        let ends = operator.session.remote.offsets_at(&journal, Point::End)?;
        let order = operator.order(Action::Forget(erasure))?;
        let outcome = operator.wait(order, arguments.wait, |_, checkpoint| u64::from(checkpoint.orders.journal_cut.0 > 0))?;
        if let Some(&(topic, _)) = journal.first().filter(|_| outcome == Outcome::Done)
            && operator.session.remote.offsets_at(&journal, Point::Start)?.iter().zip(&ends).any(|(start, end)| start < end)
        {
            return Err(Error::Kafka(format!(
                "the stores and changelogs are erased, but the instances could not delete from {}. Grant them the right {:?} on it, and run this again.",
                operator.plan.name(topic),
                Right::Delete
            )));
        }
        Ok(outcome)
    })
}

/// Gives where the erased events first came.
fn count_stored(
    operator: &mut Operator,
    partitions: &[Partition],
    erasures: Option<Erasures>,
    effect: &mut Effect,
) -> Result<BTreeSet<(Partition, crate::Offset)>, Error> {
    let (copy, mut origins) = (operator.copy(partitions, &Log::BOTH)?, BTreeSet::new());
    for (&partition, erasures) in partitions.iter().zip(erasures.iter().cycle()) {
        let mut sweep = Sweep::new(usize::MAX);
        sweep.erase(&*copy.storage, operator.space(partition), erasures)?;
        for (key, _) in sweep.changes {
            match Kind::of(&key) {
                Some(Kind::Claim) => {
                    let claim = Claim::read(&copy.storage.get(operator.space(partition), &key)?.unwrap_or_default())?;
                    origins.insert((Partition(claim.partition), claim.offset));
                    effect.claims += 1;
                }
                Some(Kind::Answer) => effect.answers += 1,
                Some(Kind::State) => effect.states += 1,
                _ => {}
            }
        }
    }
    Ok(origins)
}

/// A segment is deleted only when its last record is old enough.
fn retention_ms(topic: &Topic) -> Option<i64> {
    Some(topic.limit("retention.ms").saturating_add(topic.limit("segment.ms")))
        .filter(|&ms| ms < i64::MAX && topic.has_policy("delete"))
}

/// One compaction takes the value, and a later one the tombstone, which has the key.
fn compaction_ms(topic: &Topic) -> Option<i64> {
    let round = topic.limit("max.compaction.lag.ms").saturating_add(IDLE_MS);
    Some(round.saturating_mul(2).saturating_add(topic.limit("delete.retention.ms"))).filter(|&ms| ms < i64::MAX)
}

impl Report for Effect {
    fn show(&self, page: &mut Page) {
        let Self { keys, ids, claims, answers, states, .. } = self;
        page.line(format_args!("For {keys} key(s) and {ids} id(s), the stores hold {claims} event(s), {answers} answer(s) and {states} state(s)."));
        if claims + answers + states == 0 && self.left.iter().all(|it| it.records == 0) {
            page.line("NOTHING WAS FOUND. Check the spelling and the letter case.");
        }
        page.line("The instances erase these from their stores and the journal at once. This cannot be undone.");
        match self.changelogs_clean_within_ms {
            Some(ms) => {
                let by = page.time(Time(now().unix_ms.saturating_add(ms)));
                page.line(format_args!(
                    "While an instance runs, the changelogs are clean within {}: by {by}.",
                    length(ms)
                ));
            }
            None => page.line("The changelogs keep them for NO BOUNDED TIME: set their max.compaction.lag.ms."),
        }
        page.line("No replay, redrive or duplicate brings them back or pays for them. A key's later records are decided as usual.");
        page.line("");
        let until = |it: &Left, page: &mut Page| {
            if it.records > 0 && it.until.is_none() { "for ever".into() } else { page.time(it.until) }
        };
        let rows = self.left.iter().map(|it| row![it.topic, it.records, until(it, page)]).collect();
        page.table(["left in", "records", "until about"], rows);
    }
}
