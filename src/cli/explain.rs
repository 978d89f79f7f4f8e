//! `explain`: one event's story, from Kafka alone.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::dlq::{LetterView, Payload};
use super::operator::Operator;
use super::page::{Bytes, Page, Report, Time, or_dash, row, word};
use super::terminal::Exit;
use super::trace::{Found, Sought};
use crate::error::{Error, require};
use crate::guard::Doubt;
use crate::ids::{Offset, Partition};
use crate::kafka::now;
use crate::orders::Erasures;
use crate::record::Cause;
use crate::store::{Key, Kind, Value, format, split_key};
use crate::task::{Claim, REPUBLISHED, origin_of};

#[doc(hidden)]
#[derive(Clone, Debug, clap::Args)]
pub struct Arguments {
    /// The event's id. Letter case matters
    #[arg(allow_negative_numbers = true)]
    id: String,
    /// Also show keys, values and headers
    #[arg(long)]
    payload: bool,
}

#[derive(Default, Serialize)]
struct Story {
    id: String,
    erased: bool,
    /// Where it first came, by the stored claim on its id.
    origins: BTreeSet<(Partition, Offset)>,
    records: Vec<Arrival>,
    answers: Vec<Answer>,
    /// The externals that may have billed a call whose answer was lost.
    in_doubt: Vec<String>,
    dead_letters: Vec<LetterView>,
    decisions: Vec<Decision>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Part {
    First,
    Duplicate,
    /// The same id with other content.
    Conflict,
    Republished,
    NotFinished,
    /// It was skipped, its id has expired, or the stream claims no ids.
    Passed,
}

#[derive(Serialize)]
struct Arrival {
    partition: Partition,
    offset: Offset,
    time: Option<Time>,
    part: Part,
    payload: Option<Payload>,
}

#[derive(PartialEq, Serialize)]
struct Answer {
    external: String,
    answer: Option<serde_json::Value>,
    bought: Option<Time>,
    expires: Option<Time>,
}

#[derive(Serialize)]
struct Decision {
    partition: Partition,
    offset: Offset,
    generation: Option<u32>,
    decision: Option<String>,
    payload: Option<Payload>,
}

pub(super) fn run(Arguments { id, payload }: Arguments, operator: &mut Operator) -> Result<Exit, Error> {
    require(operator.stream().has_ids, || {
        "this stream's records have no ids, since it has no dedup step and no call".into()
    })?;
    let mut story = Story { id, ..Story::default() };
    let mut partitions = read_ledger(operator, &mut story)?;
    // A record that was routed is in another partition than its claim.
    if partitions.is_empty() || operator.has_routed()? {
        partitions = operator.partitions();
    }
    if !story.erased {
        follow(operator, &partitions, payload, &mut story)?;
    }
    operator.terminal.print(&story);
    Ok(if story.is_empty() { Exit::NotFound } else { Exit::Success })
}

/// Gives the partitions that know the id.
fn read_ledger(operator: &mut Operator, story: &mut Story) -> Result<Vec<Partition>, Error> {
    let (erasures, id) = (operator.erasures()?, story.id.as_bytes());
    let digest = erasures.as_ref().map(|it| it.secret.digest(id));
    story.erased = erasures.zip(digest).is_some_and(|(it, digest)| it.have_id(&digest));
    let (mark, mut entries) = (digest.as_ref().map(Erasures::mark_of), BTreeMap::<(Partition, Key), (Value, _)>::new());
    let stretches = operator.stretches(operator.stream().ledger, &operator.partitions())?;
    operator.read(&stretches, |_, record| {
        let key = record.key.unwrap_or_default();
        if split_key(key).is_some_and(|(_, subject)| subject == id) || mark.as_deref() == Some(key) {
            entries.insert((record.partition, key.into()), (record.value.unwrap_or_default().into(), record.timestamp));
        }
        Ok(())
    })?;
    entries.retain(|_, (value, _)| !value.is_empty() && !format::has_expired(value, now().unix_ms));
    for ((_, key), (value, written)) in &entries {
        let external = Bytes::from(split_key(key).unwrap_or_default().0).to_string();
        match Kind::of(key) {
            Some(Kind::Erased) => story.erased = true,
            Some(Kind::Claim) => {
                let origin = Claim::read(value).map(|it| (it.partition, it.offset))?;
                story.origins.extend((origin.0.0 >= 0).then_some(origin));
            }
            Some(Kind::Answer) => {
                let service = operator.plan.externals.iter().find(|it| it.store(Kind::Answer).as_str() == external);
                let (answer, expires) = (service.and_then(|it| (it.show)(value)), format::deadline(value).map(Time));
                story.answers.push(Answer { external, answer, bought: written.map(Time), expires });
            }
            Some(Kind::Doubt) if Doubt::read(value)?.is_open() => story.in_doubt.push(external),
            _ => {}
        }
    }
    story.in_doubt.retain(|external| story.answers.iter().all(|it| it.external != *external));
    // A copy in another partition was written later.
    story.answers.sort_by_key(|it| (it.external.clone(), it.expires, it.bought));
    story.answers.dedup_by(|copy, first| (&copy.external, copy.expires) == (&first.external, first.expires));
    if story.erased {
        (story.origins, story.answers, story.in_doubt) = Default::default();
    }
    Ok(Vec::from_iter(entries.keys().map(|(partition, _)| *partition).collect::<BTreeSet<_>>()))
}

fn follow(
    operator: &mut Operator,
    partitions: &[Partition],
    shows_payload: bool,
    story: &mut Story,
) -> Result<(), Error> {
    let sought = Sought { ids: [story.id.clone().into_bytes()].into(), ..Sought::default() };
    let (checkpoints, input, gist, erasures) =
        (operator.checkpoints()?, operator.input().to_owned(), operator.gist, operator.erasures()?);
    operator.trace(&sought, (partitions, checkpoints.clone()), story.origins.clone(), |found| {
        match found {
            Found::Input(record)
                if erasures.as_ref().is_some_and(|it| it.cover(record)) && story.origins.is_empty() =>
            {
                story.erased = true
            }
            Found::Input(record) => {
                let (partition, offset) = (record.partition, record.offset);
                let part = match checkpoints.get(&partition).map(|it| it.input().left_of(&(offset..offset.next()))) {
                    _ if story.origins.contains(&(partition, offset)) => Part::First,
                    _ if record.headers.get(REPUBLISHED).is_some() => Part::Republished,
                    None | Some(1..) => Part::NotFinished,
                    _ if story.origins.is_empty() => Part::Passed,
                    _ => Part::Duplicate,
                };
                story.records.push(Arrival {
                    partition,
                    offset,
                    time: record.timestamp.map(Time),
                    part,
                    payload: shows_payload.then(|| Payload::of(record)),
                });
            }
            Found::Letter(letter, state) => {
                let is_its_record = |it: &&mut Arrival| (it.partition, it.offset) == (letter.partition, letter.origin);
                let conflict = story
                    .records
                    .iter_mut()
                    .find(is_its_record)
                    .filter(|_| letter.error == Cause::ConflictingId.name());
                conflict.into_iter().for_each(|arrival| arrival.part = Part::Conflict);
                story.dead_letters.push(LetterView::new(
                    letter,
                    state,
                    Some(story.id.as_bytes().into()),
                    shows_payload,
                ));
            }
            Found::Output(_, record) => story.decisions.push(Decision {
                partition: record.partition,
                offset: record.offset,
                generation: origin_of(record, &input).map(|(_, generation)| generation),
                decision: gist.zip(record.value).and_then(|(gist, value)| gist(value)),
                payload: shows_payload.then(|| Payload::of(record)),
            }),
        }
        Ok(())
    })?;
    if story.erased {
        *story = Story { id: std::mem::take(&mut story.id), erased: true, ..Story::default() };
    }
    story.records.sort_by_key(|it| (it.partition, it.offset));
    Ok(())
}

impl Story {
    fn is_empty(&self) -> bool {
        !self.erased
            && self.origins.is_empty()
            && self.records.is_empty()
            && self.answers.is_empty()
            && self.dead_letters.is_empty()
    }
}

impl Report for Story {
    fn show(&self, page: &mut Page) {
        if self.erased {
            return page.line(format_args!("{} has been erased.", self.id));
        } else if self.is_empty() {
            return page.line(format_args!(
                "No event has the id {}. Letter case matters, and a record that cannot be read has no id.",
                self.id
            ));
        }
        for (partition, offset) in &self.origins {
            page.line(format_args!("{} first came in partition {partition} at offset {offset}.", self.id));
        }
        page.line("");
        let rows = self
            .records
            .iter()
            .map(|it| row![format!("{}:{}", it.partition, it.offset), page.time(it.time), word(it.part)])
            .collect();
        page.table(["input", "time", "part"], rows);
        let answer =
            |it: &Answer| row![it.external, or_dash(it.answer.as_ref()), page.time(it.bought), page.time(it.expires)];
        let rows = self.answers.iter().map(answer).collect();
        page.table(["external", "answer", "bought", "kept until"], rows);
        self.in_doubt
            .iter()
            .for_each(|it| page.line(format_args!("A call to {it} is in doubt: it may have been billed.")));
        LetterView::table(&self.dead_letters, page);
        let decision = |it: &Decision| {
            row![format!("{}:{}", it.partition, it.offset), or_dash(it.generation), or_dash(it.decision.as_ref())]
        };
        page.table(["output", "generation", "decision"], self.decisions.iter().map(decision).collect());
        if self.decisions.is_empty() {
            page.line("The output topic has no decision for it.");
        }
        let inputs = self.records.iter().map(|it| ("Input", it.partition, it.offset, &it.payload));
        for (topic, partition, offset, payload) in
            inputs.chain(self.decisions.iter().map(|it| ("Output", it.partition, it.offset, &it.payload)))
        {
            payload.iter().for_each(|payload| payload.show(format_args!("{topic} {partition}:{offset}"), page));
        }
    }
}
