//! Writes every answer to Kafka at once, outside any transaction, so that no abort or crash loses
//! what was paid for. The journal is never the truth: only a transaction picks the answer that stays.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_bytes::ByteBuf;

use crate::guard::journal::Entry;
use crate::guard::{Response, Subject, Usage};
use crate::ids::{ExternalId, Offset, TaskId};
use crate::store::format;

/// Each partition written is a request to the broker, so entries this close together share one.
const INTERVAL: Duration = Duration::from_millis(8);

/// While the answers are few beside the calls in flight, which a kill loses anyway.
const QUIET_INTERVAL: Duration = Duration::from_millis(32);

/// While a call waits for nothing but its intent.
const URGENT_INTERVAL: Duration = Duration::from_millis(3);

/// One record for a task's journal partition.
#[derive(Clone, Debug)]
pub(crate) struct JournalWrite {
    pub(crate) serial: usize,
    pub(crate) task: TaskId,
    pub(crate) bytes: Arc<[u8]>,
}

/// As its guard numbers it.
#[derive(Clone, Copy)]
pub(super) struct Intent(pub(super) ExternalId, pub(super) u64);

impl Intent {
    /// Among those of all guards. A topology has fewer than 256.
    fn serial(self) -> u64 {
        self.1 << 8 | self.0.0 as u64
    }
}

/// What a record's acknowledgement means.
#[derive(Default)]
pub(super) struct Contents {
    answers: usize,
    ended: Vec<u64>,
    pub(super) intents: Vec<(Intent, Arc<Subject>)>,
    pub(super) usages: Vec<(String, Usage)>,
}

#[derive(Default)]
struct Draft {
    entries: Vec<Entry>,
    bytes: usize,
    contents: Contents,
}

pub(super) struct Journal {
    pub(super) writer: u64,
    /// Only the last of a task's is added to.
    unsent: BTreeMap<TaskId, Vec<Draft>>,
    unsent_answers: usize,
    unsent_intents: usize,
    sent: BTreeMap<usize, (JournalWrite, Contents)>,
    /// Those whose end Kafka lacks, each with an offset that it is not below.
    open_intents: BTreeMap<(TaskId, u64), Offset>,
    unacknowledged: usize,
    most_unacknowledged: usize,
    serial: usize,
    last_send: Option<Instant>,
    pub(super) is_awaited: bool,
    records: metrics::Counter,
}

/// Adds to one record, so that an answer, the end of its intent and its cost are written together or not at all.
pub(super) struct Pen<'a>(&'a mut Draft);

impl Pen<'_> {
    fn write(&mut self, entry: Entry) {
        self.0.bytes += entry.size();
        self.0.entries.push(entry);
    }

    pub(super) fn keep(&mut self, key: &[u8], value: &[u8]) {
        self.write(Entry::Keep { key: ByteBuf::from(key), value: ByteBuf::from(value) });
    }

    pub(super) fn end(&mut self, intent: Intent) {
        self.write(Entry::Ended { serial: intent.serial() });
        self.0.contents.ended.push(intent.serial());
    }

    pub(super) fn usage(&mut self, external: &str) -> &mut Usage {
        let usages = &mut self.0.contents.usages;
        let index = usages.iter().position(|(name, _)| name == external).unwrap_or_else(|| {
            usages.push((external.to_owned(), Usage::default()));
            usages.len() - 1
        });
        &mut usages[index].1
    }
}

impl Journal {
    /// `capacity` is how many calls may be in flight.
    pub(super) fn new(writer: u64, capacity: usize) -> Self {
        let (unsent, sent, open_intents) = Default::default();
        Self {
            writer,
            unsent,
            unsent_answers: 0,
            unsent_intents: 0,
            sent,
            open_intents,
            unacknowledged: 0,
            most_unacknowledged: capacity,
            serial: 0,
            last_send: None,
            is_awaited: false,
            records: crate::telemetry::journal_records(),
        }
    }

    pub(super) fn pen(&mut self, task: TaskId, is_for_an_answer: bool) -> Pen<'_> {
        let drafts = self.unsent.entry(task).or_default();
        if drafts.last().is_none_or(|draft| draft.bytes >= Response::LARGEST_ANSWER / 2) {
            drafts.push(Draft::default());
        }
        let (last, answers) = (drafts.len() - 1, usize::from(is_for_an_answer));
        drafts[last].contents.answers += answers;
        self.unsent_answers += answers;
        self.unacknowledged += answers;
        Pen(&mut drafts[last])
    }

    /// `end` is where the task's journal is known to reach.
    pub(super) fn announce(&mut self, intent: Intent, subject: Arc<Subject>, end: Offset) {
        self.open_intents.insert((subject.task, intent.serial()), end);
        self.unsent_intents += 1;
        let mut pen = self.pen(subject.task, false);
        pen.write(Entry::Intent { serial: intent.serial(), key: ByteBuf::from(&*subject.key) });
        pen.0.contents.intents.push((intent, subject));
    }

    /// The task's next owner must read from here, to learn of every call that may be in flight.
    pub(super) fn oldest_intent(&self, task: TaskId) -> Option<Offset> {
        self.open_intents.range((task, 0)..=(task, u64::MAX)).map(|(_, offset)| *offset).min()
    }

    /// What each task has used of an external, and Kafka has not acknowledged.
    pub(super) fn usages(&self, external: &str) -> impl Iterator<Item = (TaskId, &Usage)> {
        let unsent = self.unsent.iter().flat_map(|(&task, drafts)| drafts.iter().map(move |it| (task, &it.contents)));
        let all = unsent.chain(self.sent.values().map(|(write, contents)| (write.task, contents)));
        all.filter_map(move |(task, it)| Some((task, &it.usages.iter().find(|(name, _)| name == external)?.1)))
    }

    /// Whether a call may start: a kill loses every answer that Kafka has not acknowledged.
    pub(super) fn has_room(&self) -> bool {
        self.unacknowledged < self.most_unacknowledged
    }

    pub(super) fn poll_writes(&mut self, now: Instant) -> Vec<JournalWrite> {
        let would_hold_calls_back = self.unsent_answers.max(self.unsent_intents) * 2 >= self.most_unacknowledged;
        if self.unsent.is_empty() || (self.poll_timeout().is_some_and(|due| now < due) && !would_hold_calls_back) {
            return Vec::new();
        }
        (self.last_send, self.unsent_answers, self.unsent_intents) = (Some(now), 0, 0);
        let mut writes = Vec::new();
        for (task, drafts) in std::mem::take(&mut self.unsent) {
            for Draft { entries, contents, .. } in drafts {
                self.serial += 1;
                let author = Entry::Writer { writer: self.writer, record: self.serial as u64 };
                let used = contents.usages.iter().cloned().map(|(external, usage)| Entry::Used { external, usage });
                let entries: Vec<_> = [author].into_iter().chain(entries).chain(used).collect();
                let bytes = format::encode(&entries).unwrap_or_default().as_slice().into();
                let write = JournalWrite { serial: self.serial, task, bytes };
                self.sent.insert(self.serial, (write.clone(), contents));
                writes.push(write);
            }
        }
        self.records.increment(writes.len() as u64);
        writes
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        let interval = match self.unsent_intents {
            0 if self.unsent_answers * 8 < self.most_unacknowledged => QUIET_INTERVAL,
            1.. if self.is_awaited => URGENT_INTERVAL,
            _ => INTERVAL,
        };
        self.last_send.filter(|_| !self.unsent.is_empty()).map(|last| last + interval)
    }

    pub(super) fn handle_acknowledged(&mut self, serial: usize) -> Option<(TaskId, Contents)> {
        let (write, contents) = self.sent.remove(&serial)?;
        self.unacknowledged -= contents.answers;
        contents.ended.iter().for_each(|&intent| _ = self.open_intents.remove(&(write.task, intent)));
        Some((write.task, contents))
    }

    pub(super) fn sent(&self, serial: usize) -> Option<&JournalWrite> {
        self.sent.get(&serial).map(|(write, _)| write)
    }

    pub(super) fn is_busy_for(&self, task: TaskId) -> bool {
        self.unsent.contains_key(&task) || self.sent.values().any(|(write, _)| write.task == task)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.unsent.is_empty() && self.sent.is_empty()
    }
}

#[test]
fn large_answers_are_split_over_records_that_fit() {
    let (mut journal, task) = (Journal::new(1, 8), TaskId { stream: 0, partition: crate::Partition(0) });
    (0..5).for_each(|_| journal.pen(task, true).keep(b"k", &[0; 200_000]));
    let answers: Vec<_> = journal.poll_writes(Instant::now()).iter().map(|write| write.bytes.len() / 200_000).collect();
    assert_eq!(answers, [2, 2, 1]);
}

#[test]
fn answers_wait_longer_for_company_only_while_they_are_under_an_eighth_of_the_slots() {
    let (mut journal, task) = (Journal::new(1, 64), TaskId { stream: 0, partition: crate::Partition(0) });
    let began = Instant::now();
    journal.pen(task, true);
    assert_eq!(journal.poll_writes(began).len(), 1);
    let mut wait_after = |answers| {
        (0..answers).for_each(|_| _ = journal.pen(task, true));
        journal.poll_timeout().map(|due| due - began)
    };
    assert_eq!([wait_after(7), wait_after(1)], [Some(QUIET_INTERVAL), Some(INTERVAL)]);
}
