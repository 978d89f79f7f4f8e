//! Which dead letters a task takes up, and how one comes back through the input topic.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::bench::Arrival;
use super::letter::{Letter, REPUBLISHED, Sender, Trip, own_headers};
use super::progress::Progress;
use super::{Checkpoint, Task};
use crate::error::Error;
use crate::ids::{Generation, Offset, Source};
use crate::orders::Way;
use crate::record::{Outgoing, OwnedRecord, Record};
use crate::store::{Key, Kind, StoreName, format};
use crate::time::millis;
use crate::topology::InletKind;

/// Lets one copy of a republished letter pass as the record it once was. Whoever else writes such a copy, as a
/// mirror or a retrying producer may, finds the ticket taken. A ticket that is used up is stored as `None`.
#[derive(Serialize, Deserialize)]
struct Ticket {
    origin: Offset,
    timestamp: Option<i64>,
    generation: Generation,
    attempts: u32,
    redrives: u32,
    /// The offset of the copy that has it.
    holder: Option<Offset>,
}

/// Of a record that may be a republished letter.
pub(super) fn ticket_key(record: Record<'_>) -> Option<Key> {
    record.headers.get(REPUBLISHED).map(|token| StoreName::new(Kind::Ticket, "").key(token))
}

/// What the automatic redrive has yet to finish. It stands still while an ordered redrive is served.
pub(crate) struct Outstanding(Vec<Range<Offset>>);

impl Outstanding {
    pub(crate) fn new(checkpoint: &Checkpoint) -> Self {
        Self(checkpoint.sources[Source::DeadLetters.index()].to_do().collect())
    }

    pub(crate) fn has_redriven(&self, letter: &Letter<'_>) -> bool {
        letter.is_transient && !letter.record.offset.is_in(&self.0)
    }
}

impl Task {
    pub(super) fn admit_letter(&mut self, letter: Record<'_>, unix_ms: i64) -> Result<(), Error> {
        let stream = &self.plan.streams[self.id.stream];
        self.has_changed = true;
        let Some(letter) = Sender::of(&self.plan, stream).open(letter)? else { return Ok(()) };
        let ruling = self.rules.ruling(&letter).map(|(order, settlement)| (*order, settlement.way));
        let is_due = match &self.checkpoint.orders.errand {
            Some(errand) => {
                ruling.is_some_and(|(order, _)| order == errand.order) && !self.outstanding.has_redriven(&letter)
            }
            None => letter.is_transient && ruling.is_none(),
        };
        if !is_due {
            return Ok(());
        }
        if letter.is_of_the_input() && self.checkpoint.is_replayed(letter.trip.generation, letter.origin) {
            self.trackers[Source::DeadLetters.index()].hold(letter.record.offset, Default::default());
            self.replayed_letters.insert((letter.origin, letter.record.offset));
            return Ok(());
        }
        // A ticket does not say that a doubt was accepted.
        if matches!(ruling, Some((_, Way::Republish)))
            && !letter.trip.was_parked_in_doubt
            && letter.is_of_the_input()
            && stream.inlets[0].kind == InletKind::Stream
            && self.republish(&letter, unix_ms)?
        {
            return Ok(());
        }
        let written = letter.record.timestamp.map_or(unix_ms, |written| written.min(unix_ms));
        let wait = if ruling.is_some() { 0 } else { millis(self.plan.config.redrive.wait_after(letter.trip.redrives)) };
        self.trackers[Source::DeadLetters.index()].hold(letter.record.offset, Default::default());
        let record = OwnedRecord::new(letter.content(&mut self.letter_headers));
        self.letters.set(written.saturating_add(wait), self.waitlist.insert(record, letter.trip, Progress::default()));
        Ok(())
    }

    /// False if the input must not or would not take it. The letter is then redriven the usual way.
    fn republish(&mut self, letter: &Letter<'_>, unix_ms: i64) -> Result<bool, Error> {
        let (stream, Record { key, value, headers, partition, offset, .. }) =
            (&self.plan.streams[self.id.stream], letter.record);
        let (input, letters) = (&self.filling.facts[stream.input], self.filling.facts[stream.dead_letters].id);
        let (input, application) = (input.clone(), self.plan.config.application_id.as_bytes());
        let token = [application, &letters.to_be_bytes(), &partition.0.to_be_bytes(), &offset.0.to_be_bytes()].concat();
        let arrival = Arrival { stream, record: letter.content(&mut self.letter_headers), trip: &letter.trip };
        if self.bench.has_erased(arrival, unix_ms)?.unwrap_or(true) {
            return Ok(false);
        }
        self.letter_headers.clear();
        self.letter_headers.extend(own_headers(headers));
        self.letter_headers.add(REPUBLISHED, format!("{:016x}", xxhash_rust::xxh3::xxh3_64(&token)));
        let headers = self.letter_headers.view();
        // The time is new, or retention might take the copy at once.
        let copy =
            Outgoing { topic: stream.input, partition: Some(partition), timestamp: unix_ms, key, value, headers };
        // In a compacted topic the copy would replace its key's newer record.
        let is_taken = input.may_write && !input.is_compacted && copy.size() <= input.max_bytes;
        let Some(key) = ticket_key(Record { headers, ..letter.record }).filter(|_| is_taken) else { return Ok(false) };
        self.filling.outputs.push(copy);
        self.filling.report.tally.republished += 1;
        self.filling.report.letters.note_redriven(letter.trip.written);
        let Trip { generation, attempts, redrives, .. } = letter.trip;
        let (origin, timestamp, redrives) = (letter.origin, letter.timestamp, redrives.saturating_add(1));
        self.store_ticket(
            key,
            Some(Ticket { origin, timestamp, generation, attempts, redrives, holder: None }),
            unix_ms,
        );
        Ok(true)
    }

    fn store_ticket(&mut self, key: Key, ticket: Option<Ticket>, unix_ms: i64) {
        let deadline = unix_ms.saturating_add(self.bench.retention_ms);
        self.bench.cache.put(key, format::with_deadline(&format::encode(&ticket).unwrap_or_default(), deadline));
    }

    /// Admits an input record that has the header of a republished letter.
    pub(super) fn admit_copy(&mut self, key: Key, copy: Record<'_>, trip: Trip, unix_ms: i64) -> Result<(), Error> {
        // Another application's.
        let Some(stored) = self.bench.cache.get_unexpired(&key, unix_ms)? else {
            return self.admit(copy, trip, false, unix_ms);
        };
        let ticket: Option<Ticket> = format::decode_expiring(&stored).map_err(|error| {
            Error::Unsafe(format!(
                "a republished letter's ticket cannot be read: {error}. Run the release that wrote it."
            ))
        })?;
        let is_valid = |ticket: &Ticket| {
            ticket.holder.is_none_or(|holder| holder == copy.offset)
                && !self.checkpoint.is_replayed(ticket.generation, ticket.origin)
        };
        let Some(ticket @ Ticket { origin, timestamp, generation, attempts, redrives, .. }) = ticket.filter(is_valid)
        else {
            self.filling.report.tally.duplicates += 1;
            self.has_changed = true;
            return Ok(());
        };
        self.store_ticket(key, Some(Ticket { holder: Some(copy.offset), ..ticket }), unix_ms);
        let trip = Trip { generation, attempts, redrives, has_ticket: true, ..trip };
        self.admit(Record { offset: origin, timestamp, ..copy }, trip, false, unix_ms)
    }
}

#[test]
fn stored_tickets_never_change() {
    let ticket = Ticket {
        origin: Offset(1),
        timestamp: Some(2),
        generation: Generation(3),
        attempts: 4,
        redrives: 5,
        holder: None,
    };
    assert_eq!(&*format::encode(&Some(ticket)).unwrap(), b"\x01\x01\x02\x01\x04\x03\x04\x05\x00");
    assert_eq!(format::marker(9), format::with_deadline(&format::encode(&None::<Ticket>).unwrap(), 9));
}
