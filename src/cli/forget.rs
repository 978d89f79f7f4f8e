//! `forget`: erases keys and events. The order holds only their keyed hashes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::operator::Operator;
use super::page::{Page, Report, Time, length, row};
use super::terminal::{Consent, Exit, Outcome, Wait};
use super::trace::{Found, Sought, Subjects};
use crate::engine::REFRESH;
use crate::error::{Error, require};
use crate::ids::{Offset, Partition};
use crate::kafka::{Right, Topic, now};
use crate::orders::{Action, Erasure, Erasures};
use crate::record::Outgoing;
use crate::restore::{Cluster, Point, Sweep};
use crate::store::{Key, Kind, Log, Storage, format, split_key};
use crate::task::Claim;
use crate::time::{DAY, millis};

const MOST_SUBJECTS: usize = 50_000;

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
    /// The stream claims no ids, so nothing shows which answers are a key's alone.
    may_keep_answers: bool,
    /// From the instances' having done it until the brokers have compacted it away. `None` if nothing bounds that.
    changelogs_clean_within_ms: Option<i64>,
    /// If the instances do it now.
    changelogs_clean_by: Option<Time>,
    left: Vec<Left>,
    /// Still in the changelog, though an instance's store may have dropped them. So no instance would find them.
    #[serde(skip)]
    expired: Vec<(Partition, Key)>,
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
    if partitions.len() < operator.facts[operator.stream().input].partitions as usize {
        let grow = operator.plan.command("grow");
        return Err(Error::Unsafe(format!(
            "the input has grown, and its new partitions would be missed. Run `{grow}` first."
        )));
    }
    let checkpoints = operator.checkpoints_of(&partitions)?;
    if checkpoints.values().any(|it| it.orders.key_print != Some(secret.print())) {
        return Err(Error::Unsafe(
            "the instances last ran without this erasure_key, and would stop at the order. Set it on every one, and restart them first.".into(),
        ));
    }
    let digests = |all: &BTreeSet<Vec<u8>>| all.iter().map(|it| secret.digest(it)).collect();
    let mut erasure = Erasure {
        key_print: secret.print(),
        keys: digests(&sought.keys),
        ids: digests(&sought.ids),
        ends: vec![Offset::MAX; partitions.len()],
    };
    let mut effect = Effect { keys: sought.keys.len(), ids: sought.ids.len(), ..Effect::default() };
    let (copy, mut identifier) = (operator.copy(&partitions, &Log::BOTH)?, operator.identifier()?);
    let claims = count_stored(operator, &*copy.storage, &erasure, &mut effect)?;
    let (origins, mut events): (_, BTreeSet<_>) = claims.into_iter().unzip();

    let (plan, mut left) = (operator.plan.clone(), BTreeMap::<_, (u64, _)>::new());
    let stream = &plan.streams[operator.stream];
    operator.trace(&sought, (&partitions, checkpoints), origins, |found| {
        let (topic, record) = match found {
            Found::Input(record) => {
                events.extend(identifier.ids(record)?.into_iter().map(|claim| (record.partition, claim)));
                (stream.input, record)
            }
            Found::Letter(letter, _) => (stream.dead_letters, letter.record),
            Found::Output(topic, record) => (topic, record),
        };
        let (records, newest) = left.entry(topic).or_default();
        (*records, *newest) = (*records + 1, record.timestamp.max(*newest));
        Ok(())
    })?;
    let is_scattered = operator.has_routed()? || operator.book.growths(operator.input()).next().is_some();
    let orphans = orphans(operator, &*copy.storage, &events, is_scattered)?;
    if !orphans.is_empty() {
        erasure.ids.extend(orphans.iter().map(|id| secret.digest(id)));
        count_stored(operator, &*copy.storage, &erasure, &mut effect)?;
    }
    drop(copy);
    // No instance will find these claims, to mark their events as erased.
    let unmarked = effect.expired.iter().filter(|(_, key)| Kind::of(key) == Some(Kind::Claim));
    erasure.ids.extend(unmarked.map(|(_, key)| secret.digest(split_key(key).unwrap_or_default().1)));
    effect.may_keep_answers =
        !sought.keys.is_empty() && events.iter().any(|(_, key)| Kind::of(key) == Some(Kind::Answer));
    for topic in [stream.input, stream.dead_letters].into_iter().chain(stream.outputs.iter().copied()) {
        let (records, newest) = left.remove(&topic).unwrap_or_default();
        let until =
            newest.zip(retention_ms(operator.topic(topic)?)).map(|(newest, kept)| Time(newest.saturating_add(kept)));
        effect.left.push(Left { topic: operator.plan.name(topic).to_owned(), records, until });
    }
    let logs =
        Log::BOTH.into_iter().filter_map(|log| stream.log(log)).map(|topic| operator.topic(topic).map(compaction_ms));
    effect.changelogs_clean_within_ms =
        logs.collect::<Result<Option<Vec<_>>, _>>()?.and_then(|all| all.into_iter().max());
    effect.changelogs_clean_by = effect.changelogs_clean_within_ms.map(|ms| Time(now().unix_ms.saturating_add(ms)));

    if !effect.expired.is_empty() && !operator.facts[stream.ledger].may_write {
        let name = operator.plan.name(stream.ledger);
        return Err(Error::Kafka(format!(
            "this principal lacks the right Write on {name}, which erasing expired entries needs. Grant it."
        )));
    }

    let places = |topic| partitions.iter().map(|&partition| (topic, partition)).collect::<Vec<_>>();
    let (input, journal) = (places(stream.input), stream.journal.map(places).unwrap_or_default());
    operator.terminal.clone().change(&effect, false, arguments.consent, || {
        erasure.ends = operator.session.remote.offsets_at(&input, Point::End)?;
        let ends = operator.session.remote.offsets_at(&journal, Point::End)?;
        let order = operator.order(Action::Forget(erasure))?;
        delete_expired(operator, &effect.expired)?;
        let outcome = operator.wait(order, arguments.wait, |_, checkpoint| u64::from(checkpoint.orders.must_cut_journal))?;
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

/// An event's place in the input, and its claim's place in the ledger.
type Event = ((Partition, Offset), (Partition, Key));

fn count_stored(
    operator: &Operator,
    storage: &dyn Storage,
    erasure: &Erasure,
    effect: &mut Effect,
) -> Result<Vec<Event>, Error> {
    let Some(erasures) = Erasures::new([erasure], operator.plan.config.erasure_key.as_ref())? else {
        return Ok(Vec::new());
    };
    let mut events = Vec::new();
    *effect = Effect { keys: effect.keys, ids: effect.ids, ..Effect::default() };
    for partition in operator.partitions() {
        let (space, mut sweep) = (operator.space(partition), Sweep::new(usize::MAX));
        sweep.erase(storage, space, &erasures)?;
        for (key, _) in sweep.changes.into_iter().filter(|(_, value)| value.is_empty()) {
            let value = storage.get(space, &key)?.unwrap_or_default();
            match Kind::of(&key) {
                Some(Kind::Claim) => {
                    events.push((Claim::read(&value).map(|it| (it.partition, it.offset))?, (partition, key.clone())))
                }
                Some(Kind::Answer | Kind::Doubt | Kind::Recent) => effect.answers += 1,
                _ => effect.states += 1,
            }
            if Kind::expires(&key) && is_about_to_expire(&value) {
                effect.expired.push((partition, key));
            }
        }
    }
    effect.claims = events.len();
    Ok(events)
}

/// The instances may not carry the order out at once.
fn is_about_to_expire(value: &[u8]) -> bool {
    format::has_expired(value, now().unix_ms + millis(DAY))
}

/// The ids of those events that have an answer, and no claim by which an instance would find it.
fn orphans(
    operator: &Operator,
    storage: &dyn Storage,
    events: &BTreeSet<(Partition, Key)>,
    is_scattered: bool,
) -> Result<BTreeSet<Vec<u8>>, Error> {
    let mut orphans = BTreeSet::new();
    // A route takes an event to another partition, and a growth copies an answer with no claim to any that may need it.
    let all = operator.partitions();
    let claims = events.iter().filter(|(_, key)| Kind::of(key) == Some(Kind::Claim));
    let places = claims
        .flat_map(|(own, claim)| all.iter().filter(move |it| is_scattered || *it == own).map(move |it| (it, claim)));
    for (partition, claim) in places {
        let (space, id) = (operator.space(*partition), split_key(claim).unwrap_or_default().1);
        if storage.get(space, claim)?.is_none_or(|it| is_about_to_expire(&it)) {
            let services = operator.stream().externals.iter().map(|it| &operator.plan.externals[it.0]);
            for store in services.flat_map(|service| Kind::OF_CALLS.map(|kind| service.store(kind))) {
                let answer = storage.get(space, &store.key(id))?;
                orphans.extend(
                    answer
                        .filter(|it| !is_about_to_expire(it) || storage.get(space, claim) == Ok(None))
                        .map(|_| id.to_vec()),
                );
            }
        }
    }
    Ok(orphans)
}

fn delete_expired(operator: &Operator, expired: &[(Partition, Key)]) -> Result<(), Error> {
    let (topic, timestamp) = (operator.stream().ledger, now().unix_ms);
    let publisher = operator.session.publisher(&operator.plan.topics, operator.facts[topic].max_bytes)?;
    for (partition, key) in expired {
        publisher.send(Outgoing {
            topic,
            partition: Some(*partition),
            timestamp,
            key: Some(key),
            ..Outgoing::default()
        })?;
    }
    Ok(publisher.flush().map(drop)?)
}

/// A segment is deleted only when its last record is old enough.
fn retention_ms(topic: &Topic) -> Option<i64> {
    Some(topic.limit("retention.ms").saturating_add(topic.limit("segment.ms")))
        .filter(|&ms| ms < i64::MAX && topic.has_policy("delete"))
}

/// One compaction takes the value, and a later one the tombstone, which has the key.
fn compaction_ms(topic: &Topic) -> Option<i64> {
    // Only a write closes a segment, and an idle task writes this seldom.
    let round = topic.limit("max.compaction.lag.ms").saturating_add(millis(REFRESH));
    Some(round.saturating_mul(2).saturating_add(topic.limit("delete.retention.ms"))).filter(|&ms| ms < i64::MAX)
}

impl Report for Effect {
    fn show(&self, page: &mut Page) {
        let Self { keys, ids, claims, answers, states, .. } = self;
        page.line(format_args!("For {keys} key(s) and {ids} id(s), the stores hold {claims} event(s), {answers} answer(s) and {states} state(s)."));
        if claims + answers + states == 0 && self.left.iter().all(|it| it.records == 0) {
            page.line("NOTHING WAS FOUND. Check the spelling and the letter case.");
        }
        if self.may_keep_answers {
            page.line("This stream has no dedup step, so a key's ANSWERS STAY unless their id is that key. Name their ids too.");
        }
        page.line("The instances erase these from their stores and the journal at once. This cannot be undone.");
        match self.changelogs_clean_within_ms {
            Some(ms) => {
                let by = page.time(self.changelogs_clean_by);
                page.line(format_args!(
                    "While an instance runs, the changelogs are clean within {}: by {by}.",
                    length(ms)
                ));
            }
            None => page.line("The changelogs keep them for NO BOUNDED TIME: set their max.compaction.lag.ms."),
        }
        page.line("No replay or redrive brings them back or pays for them, nor a duplicate until its id would have expired. A key's later records are decided as usual.");
        page.line("");
        let until = |it: &Left, page: &mut Page| {
            if it.records > 0 && it.until.is_none() { "for ever".into() } else { page.time(it.until) }
        };
        let rows = self.left.iter().map(|it| row![it.topic, it.records, until(it, page)]).collect();
        page.table(["left in", "records", "until about"], rows);
        page.line("The topics of trials, and whatever the provider was sent, are not counted and not erased.");
    }
}
