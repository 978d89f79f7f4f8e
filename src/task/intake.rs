//! Which input a task reads next, and what it makes of each kind of record.

use super::letter::Trip;
use super::offsets::Moment;
use super::transit::{self, Transit};
use super::watermark::Watermark;
use super::{Task, redrive};
use crate::error::Error;
use crate::ids::Source;
use crate::record::{Feed, Fetched, Head, Record};
use crate::store::READ_AHEAD;
use crate::time::millis;
use crate::topology::InletKind;

impl Task {
    /// The index of the one to read among the heads of all such sources. `None` while the next record is not known.
    pub(crate) fn choose(&self, heads: &[(Source, Head)], unix_ms: i64) -> Option<usize> {
        if let Some(index) = heads.iter().position(|(_, head)| *head == Head::End) {
            return Some(index);
        }
        let (stream, is_redoing) = (&self.plan.streams[self.id.stream], self.next_redo().is_some());
        let plausible = ..=unix_ms.saturating_add(millis(self.plan.config.event_time.longest_leap));
        let mut first = None;
        for (index, &(source, head)) in heads.iter().enumerate() {
            let redo = is_redoing.then(|| self.redo_moment(source)).flatten();
            match head {
                _ if is_redoing && redo.is_none() => {}
                Head::Unfetched => return None,
                Head::CaughtUp | Head::End => {}
                // A time that cannot be must not hold up the records behind it.
                Head::Record(time) => {
                    let is_a_stream = stream.inlet(source).kind != InletKind::Table;
                    let rank = (redo, time.filter(|it| plausible.contains(it)), is_a_stream, index);
                    first = Some(first.map_or(rank, |first| rank.min(first)));
                }
            }
        }
        first.map(|(.., index)| index)
    }

    /// Call it after each record, with how many came before it in this turn. A turn of few records gains nothing from it.
    pub(crate) fn read_ahead(&self, feed: &mut dyn Feed, taken: usize) {
        if taken % READ_AHEAD == READ_AHEAD - 1 {
            self.bench.keyed_stores.iter().for_each(|store| self.bench.cache.warm(store, feed));
        }
    }

    fn redo_moment(&self, source: Source) -> Option<Moment> {
        let tracker = &self.trackers[source.index()];
        tracker.redo_moment(tracker.position())
    }

    /// The records that were unfinished at the checkpoint come first, in their order and at the stream times they had.
    pub(super) fn next_redo(&self) -> Option<Moment> {
        (0..self.trackers.len() - 1).filter_map(|inlet| self.redo_moment(Source::of_inlet(inlet))).min()
    }

    pub(crate) fn handle_fetched(&mut self, source: Source, fetched: Fetched<'_>, unix_ms: i64) -> Result<(), Error> {
        let tracker = &mut self.trackers[source.index()];
        let record = match fetched {
            Fetched::Record(record) => record,
            Fetched::End(offset) => {
                self.has_changed |= tracker.pass_to(offset);
                return Ok(());
            }
        };
        let redo = tracker.redo_moment(record.offset);
        if !tracker.admit(record.offset) {
            self.has_changed = true;
            return Ok(());
        } else if source == Source::DeadLetters {
            return self.admit_letter(record, unix_ms);
        }
        if redo.is_none() && std::mem::replace(&mut self.turn.1, source) != source {
            self.turn.0 += 1;
        }
        let Moment { turn, stream_time } =
            redo.unwrap_or(Moment { turn: self.turn.0, stream_time: self.checkpoint.stream_time });
        let trip = Trip {
            turn,
            source,
            inlet: Some(source),
            stream_time,
            ..Trip::first(record.offset, self.checkpoint.generation)
        };
        let inlet = self.plan.streams[self.id.stream].inlet(source);
        let is_unclocked = inlet.is_timed && redo.is_none();
        match inlet.kind {
            InletKind::Repartition(_) => self.admit_repartitioned(record, trip, unix_ms),
            InletKind::Routed => self.admit_routed(record, trip, unix_ms),
            _ => match redrive::ticket_key(record).filter(|_| source == Source::Input) {
                Some(ticket) => self.admit_copy(ticket, record, trip, unix_ms),
                None => self.admit(record, trip, is_unclocked, unix_ms),
            },
        }
    }

    fn admit_repartitioned(&mut self, record: Record<'_>, trip: Trip, unix_ms: i64) -> Result<(), Error> {
        if let Some(watermark) = Watermark::read(record)? {
            self.hear(trip.source, watermark);
            self.has_changed = true;
            return Ok(());
        }
        let Some(transit @ Transit { generation, timestamp, .. }) = Transit::read(record)? else {
            return self.admit(record, trip, false, unix_ms);
        };
        self.admit(Record { timestamp, ..record }, Trip { generation, transit: Some(transit), ..trip }, false, unix_ms)
    }

    /// As the record that it was in the input.
    fn admit_routed(&mut self, record: Record<'_>, trip: Trip, unix_ms: i64) -> Result<(), Error> {
        let Transit { generation, partition, offset, timestamp, .. } =
            Transit::read(record)?.ok_or_else(|| transit::foreign(record))?;
        let mut headers = std::mem::take(&mut self.letter_headers);
        headers.clear();
        headers.extend(record.headers.iter().take(record.headers.iter().count() - 1));
        let record = Record { partition, offset, timestamp, headers: headers.view(), ..record };
        let admitted = self.admit(record, Trip { inlet: Some(Source::Input), generation, ..trip }, false, unix_ms);
        self.letter_headers = headers;
        admitted
    }
}
