//! The headers of a dead letter: how they are written, and what a redrive reads from them.

use std::str::FromStr;

use super::Failure;
use crate::ids::{Generation, Offset, Source};
use crate::record::{Header, HeaderBuf, Headers, Record};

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
pub(super) const TRUNCATED: &str = "umavez.truncated";

const ADDED: [&str; 13] = [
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
pub(super) struct Trip {
    pub(super) source: Source,
    /// In that source. The record itself shows its offset in the input.
    pub(super) offset: Offset,
    pub(super) generation: Generation,
    /// Calls made for it in all its passes.
    pub(super) attempts: u32,
    /// Before this pass.
    pub(super) redrives: u32,
}

/// Whose letters they are.
#[derive(Clone, Copy)]
pub(super) struct Sender<'a> {
    pub(super) application: &'a str,
    pub(super) topic: &'a str,
}

/// The headers that the record had in the input.
pub(super) fn own_headers(headers: Headers<'_>) -> impl Iterator<Item = Header<'_>> {
    headers.iter().filter(|header| !ADDED.iter().any(|added| added.as_bytes() == header.name))
}

impl Sender<'_> {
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

    /// Whether a later release wrote the letter for this stream. Skipping it would lose its event.
    pub(super) fn is_from_a_later_release(self, letter: Record<'_>) -> bool {
        self.sent(letter) && number(letter, VERSION).is_some_and(|version: u32| version > THIS_VERSION)
    }

    fn sent(self, letter: Record<'_>) -> bool {
        let has = |name, value| letter.headers.text(name) == Some(value);
        has(APPLICATION, self.application) && has(TOPIC, self.topic)
    }

    /// The input record inside a transient letter of this sender, or `None` for any other letter.
    pub(super) fn open<'a>(self, letter: Record<'a>, headers: &'a mut HeaderBuf) -> Option<(Record<'a>, Trip)> {
        let is_ours = self.sent(letter) && number(letter, PARTITION) == Some(letter.partition.0);
        if !is_ours || letter.headers.text(CLASS) != Some("transient") {
            return None;
        }
        let trip = Trip {
            source: Source::DeadLetters,
            offset: letter.offset,
            generation: Generation(number(letter, GENERATION)?),
            attempts: number(letter, ATTEMPTS)?,
            redrives: number(letter, REDRIVES)?,
        };
        let timestamp = Some(number(letter, TIMESTAMP)?).filter(|&timestamp| timestamp >= 0);
        headers.clear();
        headers.extend(own_headers(letter.headers));
        Some((Record { offset: Offset(number(letter, OFFSET)?), timestamp, headers: headers.view(), ..letter }, trip))
    }
}

fn number<T: FromStr>(letter: Record<'_>, name: &str) -> Option<T> {
    letter.headers.text(name)?.parse().ok()
}
