//! A replay to another topic. It runs in the command, with the command's settings, and the instances know nothing of it.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Gist;
use super::operator::Operator;
use super::page::{Bytes, Page, Report, or_dash, row};
use super::replay::Scope;
use super::terminal::{Consent, Exit, Outcome};
use super::trace::first_id;
use crate::error::{Error, require};
use crate::ids::{Offset, Partition};
use crate::kafka::{Blueprint, Publisher, Sizing, now};
use crate::record::{HeaderBuf, Outbox, Outgoing};
use crate::store::{Space, Storage};
use crate::task::origin_of;
use crate::topology::{Role, require_name};

/// On each output: when the trial began, which tells two in one topic apart.
const RUN: &str = "umavez.trial";
/// `same`, `changed` or `unknown`.
const VERDICT: &str = "umavez.trial.verdict";

#[derive(Serialize)]
struct Proposal<'a> {
    #[serde(flatten)]
    scope: &'a Scope,
    output_topic: &'a str,
}

#[derive(Serialize)]
struct Results<'a> {
    #[serde(flatten)]
    proposal: &'a Proposal<'a>,
    same: u64,
    changed: u64,
    /// By what they were and what they would be.
    changes: BTreeMap<String, u64>,
    not_compared: BTreeMap<&'static str, u64>,
    changed_events: Vec<Event>,
    not_compared_events: Vec<Event>,
}

#[derive(Serialize)]
struct Event {
    partition: Partition,
    offset: Offset,
    id: Option<Bytes>,
    finding: String,
}

pub(super) fn run(
    operator: &mut Operator,
    scope: &Scope,
    topic: &str,
    limit: usize,
    consent: Consent,
) -> Result<Exit, Error> {
    require_name("the topic name", topic)?;
    require(operator.plan.find(topic).is_none(), || {
        format!("{topic} is one of the application's own topics. A trial needs another.")
    })?;
    require(operator.stream().timers.is_empty() || operator.stream().has_ids, || {
        "a trial fires no timers and closes no windows, so it cannot show what this stream would write".into()
    })?;
    let (terminal, proposal) = (operator.terminal.clone(), Proposal { scope, output_topic: topic });
    let held_back = terminal.propose(&proposal, scope.is_empty(), consent)?;
    if let Some(outcome) = held_back.filter(|&outcome| outcome != Outcome::DryRun) {
        return Ok(terminal.conclude(&proposal, outcome));
    }
    let publisher = held_back.is_none().then(|| open(operator, topic)).transpose()?;
    let copy = scope.copy(operator)?;
    let (earlier, gist, has_ids) = (copy.storage.clone(), operator.gist, operator.stream().has_ids);
    note_earlier_outputs(operator, scope, &*earlier)?;

    let (changes, not_compared, changed_events, not_compared_events) = Default::default();
    let mut results = Results {
        proposal: &proposal,
        same: 0,
        changed: 0,
        changes,
        not_compared,
        changed_events,
        not_compared_events,
    };
    let (timestamp, mut headers, mut passed_over) = (now().unix_ms, HeaderBuf::default(), BTreeMap::new());
    scope.rehearse(operator, copy, |rehearsal, record, calls| {
        let before = earlier.get(space(record.partition), &record.offset.0.to_be_bytes())?;
        let after = rehearsal.outputs().fold(Vec::new(), |all, output| summed_up(all, output.value, gist));
        // Erased records are nobody's business, and the others never had a decision.
        let tally = rehearsal.tally();
        let is_erased = passed_over.insert(record.partition, tally.erased).unwrap_or(0) < tally.erased;
        let (verdict, finding) = match before.as_deref() {
            _ if calls.is_some() => ("unknown", Err("no stored answer")),
            None if after.is_empty() => return Ok(()),
            _ if is_erased => return Ok(()),
            None if !has_ids => ("unknown", Err("this stream's outputs do not name their records")),
            None => ("unknown", Err("no earlier decision in the output topic")),
            Some(before) if before == after => ("same", Ok(None)),
            Some(before) => ("changed", Ok(Some(describe(before, &after, gist)))),
        };
        let mut name = |events: &mut Vec<Event>, finding: &str| {
            if events.len() < limit {
                let (partition, offset, finding) = (record.partition, record.offset, finding.to_owned());
                events.push(Event { partition, offset, id: first_id(&rehearsal.ids(record)?), finding });
            }
            Ok::<_, Error>(())
        };
        match finding {
            Ok(None) => results.same += 1,
            Ok(Some(change)) => {
                results.changed += 1;
                name(&mut results.changed_events, &change)?;
                *results.changes.entry(change).or_default() += 1;
            }
            Err(why) => {
                name(&mut results.not_compared_events, why)?;
                *results.not_compared.entry(why).or_default() += 1;
            }
        }
        let Some(publisher) = &publisher else { return Ok(()) };
        rehearsal.outputs().try_for_each(|output| {
            headers.clear();
            headers.extend(output.headers.iter());
            headers.add_number(RUN, timestamp);
            headers.add(VERDICT, verdict);
            // The time is new, or retention might take the record at once.
            publisher.send(Outgoing { partition: None, timestamp, headers: headers.view(), ..output })
        })
    })?;
    publisher.as_ref().map(Publisher::flush).transpose()?;
    terminal.show(&results);
    Ok(terminal.conclude(&results, held_back.unwrap_or(Outcome::Done)))
}

/// It writes to the trial's topic what names the output.
fn open(operator: &Operator, topic: &str) -> Result<Publisher, Error> {
    let (stream, admin) = (operator.stream(), &operator.session.admin);
    let output = stream.outputs.iter().copied().max_by_key(|&it| operator.facts[it].max_bytes).unwrap_or(stream.input);
    if !admin.exists(topic)? {
        let sizing = Sizing::of(operator.topic(output)?, admin.brokers()?);
        admin.create(&[Blueprint::new(topic, Role::Output, stream, sizing)], false)?.into_iter().try_for_each(Err)?;
    }
    let mut topics = operator.plan.topics.clone();
    stream.outputs.iter().for_each(|it| topics[it.0] = topic.to_owned());
    operator.session.publisher(&topics, operator.facts[output].max_bytes)
}

/// No input has this name.
fn space(partition: Partition) -> Space {
    Space::new(" outputs", partition)
}

/// Adds one of a record's outputs to what is compared of them.
fn summed_up(mut all: Vec<u8>, value: Option<&[u8]>, gist: Option<Gist>) -> Vec<u8> {
    let value = value.unwrap_or_default();
    let own = match gist {
        Some(gist) => gist(value).unwrap_or_else(|| "unreadable".into()),
        None => format!("{:016x}", xxhash_rust::xxh3::xxh3_64(value)),
    };
    all.extend([if all.is_empty() { "" } else { "," }, &own].concat().bytes());
    all
}

fn describe(before: &[u8], after: &[u8], gist: Option<Gist>) -> String {
    match (gist, Bytes::from(before), Bytes::from(after)) {
        (None, ..) if after.is_empty() => "no output".into(),
        (None, ..) => "another output".into(),
        (Some(_), before, _) if after.is_empty() => format!("{before} -> no output"),
        (Some(_), before, after) => format!("{before} -> {after}"),
    }
}

/// A record's outputs follow one another in a partition, and a later generation's come later.
fn note_earlier_outputs(operator: &mut Operator, scope: &Scope, earlier: &dyn Storage) -> Result<(), Error> {
    let (input, gist) = (operator.input().to_owned(), operator.gist);
    let mut unsaved = BTreeMap::<(Partition, Offset), (u32, Vec<u8>)>::new();
    let save = |unsaved: BTreeMap<(Partition, Offset), (u32, Vec<u8>)>| {
        let mut batches = BTreeMap::<_, Outbox>::new();
        for ((partition, offset), (_, value)) in &unsaved {
            batches.entry(*partition).or_default().push(Outgoing::entry(&offset.0.to_be_bytes(), Some(value)));
        }
        batches.iter().try_for_each(|(&partition, entries)| earlier.write(space(partition), entries))
    };
    let stretches = operator.output_stretches()?;
    operator.read_so_many_at_once(1, &stretches, |_, record| {
        let Some((origin, generation)) = origin_of(record, &input).filter(|&((it, offset), _)| scope.has(it, offset))
        else {
            return Ok(());
        };
        if unsaved.len() >= 100_000 && !unsaved.contains_key(&origin) {
            save(std::mem::take(&mut unsaved))?;
        }
        let so_far = unsaved.remove(&origin).filter(|(of, _)| *of == generation).unwrap_or_default().1;
        unsaved.insert(origin, (generation, summed_up(so_far, record.value, gist)));
        Ok(())
    })?;
    save(unsaved)
}

impl Report for Proposal<'_> {
    fn show(&self, page: &mut Page) {
        self.scope.show(page);
        page.line(format_args!(
            "This is a trial, with this command's settings. It makes no call, and writes only {}.",
            self.output_topic
        ));
    }
}

impl Report for Results<'_> {
    fn show(&self, page: &mut Page) {
        page.line("");
        let events = self.changed_events.iter().chain(&self.not_compared_events);
        let events = events.map(|it| row![it.partition, it.offset, or_dash(it.id.as_ref()), it.finding]);
        page.table(["partition", "offset", "id", "finding"], events.collect());
        let counts = self.changes.iter().map(|(change, count)| row![change, count]);
        page.table(
            ["finding", "events"],
            counts.chain(self.not_compared.iter().map(|(why, count)| row![why, count])).collect(),
        );
        let (same, changed, unknown) = (self.same, self.changed, self.not_compared.values().sum::<u64>());
        page.line(format_args!(
            "{changed} decision(s) would change, {same} would not, and {unknown} could not be compared."
        ));
    }
}
