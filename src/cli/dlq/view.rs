//! Dead letters as they are shown: one by one, and counted by cause.

use std::fmt::Display;

use serde::Serialize;

use super::State;
use crate::cli::page::{Bytes, Page, Report, Time, or_dash, row, word};
use crate::ids::{Offset, Partition};
use crate::orders::Criteria;
use crate::record::Record;
use crate::task::Letter;

fn class(is_transient: bool) -> &'static str {
    if is_transient { "transient" } else { "permanent" }
}

#[derive(Serialize)]
pub(in crate::cli) struct Payload {
    key: Option<Bytes>,
    value: Option<Bytes>,
    headers: Vec<(Bytes, Option<Bytes>)>,
}

impl Payload {
    pub(in crate::cli) fn of(record: Record<'_>) -> Self {
        let headers = record.headers.iter().map(|it| (it.name.into(), it.value.map(Bytes::from))).collect();
        Self { key: record.key.map(Bytes::from), value: record.value.map(Bytes::from), headers }
    }

    pub(in crate::cli) fn show(&self, title: impl Display, page: &mut Page) {
        page.line(title);
        page.line(format_args!("  key: {}", or_dash(self.key.as_ref())));
        self.headers
            .iter()
            .for_each(|(name, value)| page.line(format_args!("  header {name}: {}", or_dash(value.as_ref()))));
        page.line(format_args!("  value: {}", or_dash(self.value.as_ref())));
    }
}

#[derive(Serialize)]
pub(in crate::cli) struct LetterView {
    partition: Partition,
    offset: Offset,
    written: Option<Time>,
    state: State,
    class: &'static str,
    error: String,
    message: String,
    id: Option<Bytes>,
    input_topic: String,
    input_partition: Partition,
    input_offset: Offset,
    generation: u32,
    attempts: u32,
    redrives: u32,
    truncated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    payload: Option<Payload>,
}

impl LetterView {
    /// Of an erased letter it shows neither the id nor the payload.
    pub(in crate::cli) fn new(letter: &Letter<'_>, state: State, id: Option<Bytes>, shows_payload: bool) -> Self {
        let Letter { record, trip, .. } = letter;
        Self {
            partition: record.partition,
            offset: record.offset,
            written: record.timestamp.map(Time),
            state,
            class: class(letter.is_transient),
            error: letter.error.to_owned(),
            message: letter.message.to_owned(),
            id: id.filter(|_| state != State::Erased),
            input_topic: letter.topic.to_owned(),
            input_partition: letter.partition,
            input_offset: letter.origin,
            generation: trip.generation.0,
            attempts: trip.attempts,
            redrives: trip.redrives,
            truncated: letter.is_truncated,
            payload: (shows_payload && state != State::Erased)
                .then(|| Payload::of(letter.content(&mut Default::default()))),
        }
    }

    fn place(&self) -> String {
        format!("{}:{}", self.partition, self.offset)
    }

    pub(in crate::cli) fn table(letters: &[Self], page: &mut Page) {
        let of = |it: &Self| {
            row![
                it.place(),
                page.time(it.written),
                word(it.state),
                it.error,
                it.redrives,
                or_dash(it.id.as_ref()),
                it.message
            ]
        };
        let rows = letters.iter().map(of).collect();
        page.table(["letter", "written", "state", "error", "redrives", "id", "message"], rows);
        for letter in letters {
            letter.payload.iter().for_each(|payload| payload.show(format_args!("Letter {}", letter.place()), page));
        }
    }
}

impl Report for LetterView {
    fn show(&self, page: &mut Page) {
        let written = page.time(self.written);
        let rows = vec![
            row!["state", word(self.state)],
            row!["written", written],
            row!["class", self.class],
            row!["error", self.error],
            row!["message", self.message],
            row!["id", or_dash(self.id.as_ref())],
            row!["input offset", self.input_offset],
            row!["generation", self.generation],
            row!["calls made", self.attempts],
            row!["redrives", self.redrives],
            row!["truncated", self.truncated],
        ];
        page.table(["letter", &self.place()], rows);
        self.payload.iter().for_each(|payload| payload.show("Payload", page));
    }
}

#[derive(Serialize)]
pub(super) struct Causes {
    pub(super) total: u64,
    causes: Vec<Count>,
    since: Option<Time>,
    until: Option<Time>,
}

#[derive(Serialize)]
struct Count {
    state: State,
    class: &'static str,
    error: String,
    letters: u64,
    oldest: Option<Time>,
    newest: Option<Time>,
}

impl Causes {
    pub(super) fn new(Criteria { written, .. }: &Criteria) -> Self {
        let [since, until] =
            [written.start, written.end].map(|time| (time != i64::MIN && time != i64::MAX).then_some(Time(time)));
        Self { total: 0, causes: Vec::new(), since, until }
    }

    pub(super) fn count(&mut self, letter: &Letter<'_>, state: State) {
        let (class, time) = (class(letter.is_transient), letter.record.timestamp.map(Time));
        self.total += 1;
        match self.causes.binary_search_by_key(&(state, class, letter.error), |it| (it.state, it.class, &it.error)) {
            Ok(index) => {
                let count = &mut self.causes[index];
                (count.letters, count.oldest, count.newest) =
                    (count.letters + 1, count.oldest.min(time), count.newest.max(time));
            }
            Err(index) => {
                self.causes.insert(
                    index,
                    Count { state, class, error: letter.error.to_owned(), letters: 1, oldest: time, newest: time },
                );
            }
        }
    }
}

impl Report for Causes {
    fn show(&self, page: &mut Page) {
        for (title, time) in
            [("Since", self.since), ("Until", self.until)].into_iter().filter(|(_, time)| time.is_some())
        {
            let time = page.time(time);
            page.line(format_args!("{title} {time}."));
        }
        let of = |it: &Count| {
            row![word(it.state), it.class, it.error, it.letters, page.time(it.oldest), page.time(it.newest)]
        };
        let rows = self.causes.iter().map(of).collect();
        page.table(["state", "class", "error", "letters", "oldest", "newest"], rows);
    }
}
