//! The headers of a dead letter: how they are written, and what a redrive reads from them.

use std::str::FromStr;

use super::Failure;
use crate::error::Error;
use crate::ids::{Generation, Offset, Source};
use crate::record::{Header, HeaderBuf, Headers, Record};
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
pub(crate) const GENERATION: &str = "umavez.generation";
const TIMESTAMP: &str = "umavez.timestamp";
pub(super) const TRUNCATED: &str = "umavez.truncated";

/// On a letter's copy in the input topic.
pub(crate) const REPUBLISHED: &str = "umavez.republished";
/// On an output: where its record is in the input.
pub(crate) const ORIGIN: &str = "umavez.origin";

const ADDED: [&str; 14] = [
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
}

impl Trip {
    pub(super) fn first(offset: Offset, generation: Generation) -> Self {
        Self {
            source: Source::Input,
            offset,
            generation,
            attempts: 0,
            redrives: 0,
            has_ticket: false,
            written: 0,
            was_parked_in_doubt: false,
        }
    }
}

/// A dead letter of this stream, as its headers describe it.
pub(crate) struct Letter<'a> {
    /// As it is in the dead-letter topic.
    pub(crate) record: Record<'a>,
    pub(crate) trip: Trip,
    /// These two are the input record's.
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
        Record { offset: self.origin, timestamp: self.timestamp, headers: headers.view(), ..self.record }
    }
}

/// Whose letters they are.
#[derive(Clone, Copy)]
pub(crate) struct Sender<'a> {
    application: &'a str,
    topic: &'a str,
    letters: &'a str,
}

/// The headers that the record had in the input.
pub(super) fn own_headers(headers: Headers<'_>) -> impl Iterator<Item = Header<'_>> {
    headers.iter().filter(|header| !ADDED.iter().any(|added| added.as_bytes() == header.name))
}

impl<'a> Sender<'a> {
    pub(crate) fn of(plan: &'a Plan, stream: &StreamPlan) -> Self {
        let (topic, letters) = (plan.name(stream.input), plan.name(stream.dead_letters));
        Self { application: &plan.config.application_id, topic, letters }
    }

    pub(super) fn describe(
        self,
        record: Record<'_>,
        trip: Trip,
        failure: &Failure,
        is_transient: bool,
        headers: &mut HeaderBuf,
    ) {
        headers.add(TOPIC, self.topic);
        headers.add_number(PARTITION, record.partition.0);
        headers.add_number(OFFSET, record.offset.0);
        headers.add(EXCEPTION, failure.cause.name());
        headers.add(MESSAGE, &failure.message);
        headers.add_number(VERSION, THIS_VERSION);
        headers.add(CLASS, if is_transient { "transient" } else { "permanent" });
        headers.add_number(ATTEMPTS, trip.attempts);
        headers.add_number(REDRIVES, trip.redrives);
        headers.add(APPLICATION, self.application);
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
        if (text(APPLICATION), text(TOPIC)) != (Some(self.application), Some(self.topic)) {
            return Ok(None);
        }
        // Skipping it would lose its event.
        if number(text(VERSION)).is_some_and(|version: u32| version > THIS_VERSION) {
            let place = format_args!("{}[{}] at offset {}", self.letters, record.partition, record.offset);
            return Err(Error::Unsafe(format!("a later release wrote the dead letter in {place}. Run that release.")));
        }
        let letter = || {
            let trip = Trip {
                source: Source::DeadLetters,
                attempts: number(text(ATTEMPTS))?,
                redrives: number(text(REDRIVES))?,
                written: record.timestamp.unwrap_or(0),
                was_parked_in_doubt: text(EXCEPTION) == Some(super::Cause::InDoubt.name()),
                ..Trip::first(record.offset, Generation(number(text(GENERATION))?))
            };
            Some(Letter {
                record,
                trip,
                origin: Offset(number(text(OFFSET))?),
                timestamp: Some(number(text(TIMESTAMP))?).filter(|&timestamp| timestamp >= 0),
                is_transient: text(CLASS)? == "transient",
                is_truncated: text(TRUNCATED).is_some(),
                error: text(EXCEPTION).unwrap_or_default(),
                message: text(MESSAGE).unwrap_or_default(),
            })
        };
        Ok(letter().filter(|_| number(text(PARTITION)) == Some(record.partition.0)))
    }
}

fn number<T: FromStr>(text: Option<&str>) -> Option<T> {
    text?.parse().ok()
}
