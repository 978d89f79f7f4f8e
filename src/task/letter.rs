//! The headers of a dead letter: how they are written, and what a redrive reads from them.

use std::str::FromStr;

use super::transit::{Transit, lineage};
use crate::error::Error;
use crate::ids::{Generation, Offset, Partition, Source};
use crate::record::{Failure, Header, HeaderBuf, Headers, Record};
use crate::topology::{Plan, StreamPlan};

// The first five are the ones that Kafka Streams writes.
const TOPIC: &str = "__streams.errors.topic";
const PARTITION: &str = "__streams.errors.partition";
const OFFSET: &str = "__streams.errors.offset";
const EXCEPTION: &str = "__streams.errors.exception";
const MESSAGE: &str = "__streams.errors.message";
const VERSION: &str = "umavez.version";
const CLASS: &str = "umavez.error.class";
const ATTEMPTS: &str = "umavez.error.attempts";
const REDRIVES: &str = "umavez.redrives";
const APPLICATION: &str = "umavez.application";
pub(super) const GENERATION: &str = "umavez.generation";
const TIMESTAMP: &str = "umavez.timestamp";
/// The partition that a record was sent to by its id, which is its letter's.
const ROUTED: &str = "umavez.routed";
pub(super) const TRUNCATED: &str = "umavez.truncated";

/// On a letter's copy in the input topic.
pub(crate) const REPUBLISHED: &str = "umavez.republished";

const ADDED: [&str; 15] = [
    ROUTED,
    REPUBLISHED,
    TOPIC,
    PARTITION,
    OFFSET,
    EXCEPTION,
    MESSAGE,
    VERSION,
    CLASS,
    ATTEMPTS,
    REDRIVES,
    APPLICATION,
    GENERATION,
    TIMESTAMP,
    TRUNCATED,
];

const THIS_VERSION: u32 = 1;

/// How a record came to this pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Trip {
    pub(super) source: Source,
    /// Whose steps it takes. `None` for a timer, whose source is the input unless it comes from a letter.
    pub(crate) inlet: Option<Source>,
    /// In that source. The record itself shows its offset in the input.
    pub(super) offset: Offset,
    pub(crate) generation: Generation,
    /// Calls made for it in all its passes.
    pub(crate) attempts: u32,
    /// Before this pass.
    pub(crate) redrives: u32,
    /// It is a republished letter.
    pub(super) has_ticket: bool,
    /// When its letter was written, if it comes from one.
    pub(super) written: i64,
    /// Its letter is for a call in doubt. Only an operator redrives such a one.
    pub(super) was_parked_in_doubt: bool,
    /// Its place among the records of other inputs. For a timer it is that of its store among the others.
    pub(super) turn: i64,
    /// The stream time before it was read. Timers up to it come first.
    pub(super) stream_time: Option<i64>,
    /// What a record of a repartition tells of itself.
    pub(super) transit: Option<Transit>,
}

impl Trip {
    pub(super) fn first(offset: Offset, generation: Generation) -> Self {
        Self {
            source: Source::Input,
            inlet: Some(Source::Input),
            offset,
            generation,
            attempts: 0,
            redrives: 0,
            has_ticket: false,
            written: 0,
            was_parked_in_doubt: false,
            turn: 0,
            stream_time: None,
            transit: None,
        }
    }

    /// The stream time by which it may be late.
    pub(super) fn judged_at(&self) -> Option<i64> {
        self.stream_time.max(self.transit.and_then(|transit| transit.stream_time))
    }

    /// What tells the record from every other that its task may see, and is the same in a replay or a redrive.
    pub(super) fn origin_of(&self, record: Record<'_>) -> (Partition, Offset) {
        match (self.transit, self.inlet) {
            (Some(transit), _) => (transit.partition, transit.offset),
            (None, Some(Source::Input)) => (record.partition, record.offset),
            (None, Some(joined)) => (lineage(record.partition, &[joined.inlet() as u8]), record.offset),
            (None, None) => (lineage(record.partition, record.value.unwrap_or_default()), record.offset),
        }
    }

    /// Whether a tracker has its offset.
    pub(super) fn was_read(&self) -> bool {
        self.inlet.is_some() || self.source == Source::DeadLetters
    }
}

/// A dead letter of this stream, as its headers describe it.
pub(crate) struct Letter<'a> {
    /// As it is in the dead-letter topic.
    pub(crate) record: Record<'a>,
    pub(crate) trip: Trip,
    /// These four are the input record's. A timer's topic is the changelog that held it.
    pub(crate) topic: &'a str,
    pub(crate) partition: Partition,
    pub(crate) origin: Offset,
    pub(crate) timestamp: Option<i64>,
    pub(crate) is_transient: bool,
    pub(crate) is_truncated: bool,
    pub(crate) error: &'a str,
    pub(crate) message: &'a str,
}

impl<'a> Letter<'a> {
    /// The record as it was in the input.
    pub(crate) fn content(&self, headers: &'a mut HeaderBuf) -> Record<'a> {
        headers.clear();
        headers.extend(own_headers(self.record.headers));
        let Self { partition, origin: offset, timestamp, .. } = *self;
        Record { partition, offset, timestamp, headers: headers.view(), ..self.record }
    }

    /// Whether its record was read from the first input by the task that has the letter.
    pub(crate) fn is_of_the_input(&self) -> bool {
        self.trip.inlet == Some(Source::Input) && self.partition == self.record.partition
    }
}

/// Whose letters they are.
#[derive(Clone, Copy)]
pub(crate) struct Sender<'a> {
    plan: &'a Plan,
    stream: &'a StreamPlan,
}

/// The headers that the record had in the input.
pub(super) fn own_headers(headers: Headers<'_>) -> impl Iterator<Item = Header<'_>> {
    headers.iter().filter(|header| !ADDED.iter().any(|added| added.as_bytes() == header.name))
}

impl<'a> Sender<'a> {
    pub(crate) fn of(plan: &'a Plan, stream: &'a StreamPlan) -> Self {
        Self { plan, stream }
    }

    pub(super) fn topic_of(self, inlet: Option<Source>) -> &'a str {
        let topic = inlet.map(|source| self.stream.source(source)).or(self.stream.state);
        topic.map_or("", |topic| self.plan.name(topic))
    }

    pub(super) fn describe(
        self,
        (record, here): (Record<'_>, Partition),
        trip: Trip,
        failure: &Failure,
        is_transient: bool,
        headers: &mut HeaderBuf,
    ) {
        if record.partition != here {
            headers.add_number(ROUTED, here.0);
        }
        headers.add(TOPIC, self.topic_of(trip.inlet));
        headers.add_number(PARTITION, record.partition.0);
        headers.add_number(OFFSET, record.offset.0);
        headers.add(EXCEPTION, failure.cause.name());
        headers.add(MESSAGE, &failure.message);
        headers.add_number(VERSION, THIS_VERSION);
        headers.add(CLASS, if is_transient { "transient" } else { "permanent" });
        headers.add_number(ATTEMPTS, trip.attempts);
        headers.add_number(REDRIVES, trip.redrives);
        headers.add(APPLICATION, &self.plan.config.application_id);
        headers.add_number(GENERATION, trip.generation.0);
        headers.add_number(TIMESTAMP, record.timestamp.unwrap_or(-1));
    }

    /// `None` for a record that is not this stream's letter.
    pub(crate) fn open(self, record: Record<'_>) -> Result<Option<Letter<'_>>, Error> {
        let mut values = [None; ADDED.len()];
        for Header { name, value } in record.headers.iter() {
            if let Some(index) = ADDED.iter().position(|added| added.as_bytes() == name) {
                values[index] = value.and_then(|value| str::from_utf8(value).ok());
            }
        }
        let text = |name| values[ADDED.iter().position(|&added| added == name)?];
        let mut inlets = self.stream.sources().map(|(source, _)| Some(source)).chain(self.stream.state.map(|_| None));
        let (Some(topic), true) = (text(TOPIC), text(APPLICATION) == Some(&self.plan.config.application_id)) else {
            return Ok(None);
        };
        let Some(inlet) = inlets.find(|&inlet| self.topic_of(inlet) == topic) else { return Ok(None) };
        // Skipping it would lose its event.
        if number(text(VERSION)).is_some_and(|version: u32| version > THIS_VERSION) {
            let place = format_args!(
                "{}[{}] at offset {}",
                self.plan.name(self.stream.dead_letters),
                record.partition,
                record.offset
            );
            return Err(Error::Unsafe(format!("a later release wrote the dead letter in {place}. Run that release.")));
        }
        let letter = || {
            let trip = Trip {
                source: Source::DeadLetters,
                inlet,
                transit: inlet
                    .filter(|&it| self.stream.inlet(it).is_transit())
                    .map_or(Ok(None), |_| Transit::read(record))
                    .ok()?,
                attempts: number(text(ATTEMPTS))?,
                redrives: number(text(REDRIVES))?,
                written: record.timestamp.unwrap_or(0),
                was_parked_in_doubt: text(EXCEPTION) == Some(crate::record::Cause::InDoubt.name()),
                ..Trip::first(record.offset, Generation(number(text(GENERATION))?))
            };
            Some(Letter {
                record,
                trip,
                topic,
                partition: Partition(number(text(PARTITION))?),
                origin: Offset(number(text(OFFSET))?),
                timestamp: Some(number(text(TIMESTAMP))?).filter(|&timestamp| timestamp >= 0),
                is_transient: text(CLASS)? == "transient",
                is_truncated: text(TRUNCATED).is_some(),
                error: text(EXCEPTION).unwrap_or_default(),
                message: text(MESSAGE).unwrap_or_default(),
            })
        };
        Ok(letter().filter(|_| number(text(ROUTED).or(text(PARTITION))) == Some(record.partition.0)))
    }
}

fn number<T: FromStr>(text: Option<&str>) -> Option<T> {
    text?.parse().ok()
}
