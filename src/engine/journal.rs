//! Writes every answer to Kafka at once, outside any transaction, so that no abort or crash loses
//! what was paid for. The journal is never the truth: only a transaction picks the answer that stays.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::error::Error;
use crate::guard::Response;
use crate::ids::TaskId;
use crate::record::Record;
use crate::store::format::{self, FormatError};
use crate::store::{Key, Value};

/// Each partition written is a request to the broker, so answers this close together share one.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(8);

/// A journal record is a list of these.
#[derive(Serialize, Deserialize)]
enum Entry {
    Answer { key: ByteBuf, value: ByteBuf },
}

pub(crate) fn answers_in(record: Record<'_>) -> Result<Vec<(Key, Value)>, Error> {
    let (partition, offset) = (record.partition.0, record.offset.0);
    match format::decode::<Vec<Entry>>(record.value.unwrap_or_default()) {
        Ok(entries) => Ok(entries
            .into_iter()
            .map(|Entry::Answer { key, value }| (key.into_vec().into(), value.into_vec().into()))
            .collect()),
        Err(error @ FormatError::Version(_)) => Err(Error::Unsafe(format!(
            "the journal cannot be read in partition {partition} at offset {offset}: {error}. Run that release."
        ))),
        Err(_) => {
            tracing::warn!(partition, offset, "skipping a journal record that is not ours");
            Ok(Vec::new())
        }
    }
}

/// One record for a task's journal partition.
#[derive(Clone, Debug)]
pub(crate) struct JournalWrite {
    pub(crate) serial: usize,
    pub(crate) task: TaskId,
    pub(crate) bytes: Arc<[u8]>,
    answers: usize,
}

pub(super) struct Journal {
    unsent: BTreeMap<TaskId, Vec<Entry>>,
    unsent_answers: usize,
    sent: BTreeMap<usize, JournalWrite>,
    unacknowledged: usize,
    most_unacknowledged: usize,
    serial: usize,
    next_send: Instant,
    records: metrics::Counter,
}

impl Journal {
    pub(super) fn new(slots: usize, now: Instant) -> Self {
        let (unsent, sent) = Default::default();
        Self {
            unsent,
            unsent_answers: 0,
            sent,
            unacknowledged: 0,
            most_unacknowledged: slots,
            serial: 0,
            next_send: now,
            records: crate::telemetry::journal_records(),
        }
    }

    pub(super) fn add(&mut self, task: TaskId, key: &[u8], answer: &[u8]) {
        self.unsent
            .entry(task)
            .or_default()
            .push(Entry::Answer { key: ByteBuf::from(key), value: ByteBuf::from(answer) });
        self.unsent_answers += 1;
        self.unacknowledged += 1;
    }

    /// Whether a call may start: a kill loses every answer that Kafka has not acknowledged.
    pub(super) fn has_room(&self) -> bool {
        self.unacknowledged < self.most_unacknowledged
    }

    pub(super) fn poll_writes(&mut self, now: Instant) -> Vec<JournalWrite> {
        let would_hold_calls_back = self.unsent_answers * 2 >= self.most_unacknowledged;
        if self.unsent.is_empty() || (now < self.next_send && !would_hold_calls_back) {
            return Vec::new();
        }
        (self.next_send, self.unsent_answers) = (now + SHORTEST_INTERVAL, 0);
        let mut writes = Vec::new();
        for (task, entries) in std::mem::take(&mut self.unsent) {
            let mut rest = entries.as_slice();
            while let Some(chunk) = rest.split_off(..fitting(rest)).filter(|chunk| !chunk.is_empty()) {
                self.serial += 1;
                let bytes = format::encode(&chunk).unwrap_or_default().as_slice().into();
                writes.push(JournalWrite { serial: self.serial, task, bytes, answers: chunk.len() });
            }
        }
        self.records.increment(writes.len() as u64);
        self.sent.extend(writes.iter().map(|write| (write.serial, write.clone())));
        writes
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        (!self.unsent.is_empty()).then_some(self.next_send)
    }

    pub(super) fn handle_acknowledged(&mut self, serial: usize) -> Option<TaskId> {
        let write = self.sent.remove(&serial)?;
        self.unacknowledged -= write.answers;
        Some(write.task)
    }

    pub(super) fn sent(&self, serial: usize) -> Option<&JournalWrite> {
        self.sent.get(&serial)
    }

    pub(super) fn is_busy_for(&self, task: TaskId) -> bool {
        self.unsent.contains_key(&task) || self.sent.values().any(|write| write.task == task)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.unacknowledged == 0
    }
}

/// How many of the first entries make one record: at least one.
fn fitting(entries: &[Entry]) -> usize {
    let mut bytes = 0;
    let fits = |Entry::Answer { key, value }: &&Entry| {
        let fits = bytes < Response::LARGEST_ANSWER / 2;
        bytes += key.len() + value.len() + 16;
        fits
    };
    entries.iter().take_while(fits).count()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::Partition;

    const TASK: TaskId = TaskId { stream: 0, partition: Partition(0) };

    #[test]
    fn stored_journal_records_never_change() {
        let now = Instant::now();
        let mut journal = Journal::new(8, now);
        journal.add(TASK, b"k", b"vv");
        assert_eq!(&*journal.poll_writes(now)[0].bytes, b"\x01\x01\x00\x01k\x02vv");
    }

    #[test]
    fn large_answers_are_split_over_records_that_fit() {
        let now = Instant::now();
        let mut journal = Journal::new(8, now);
        (0..5).for_each(|_| journal.add(TASK, b"k", &[0; 200_000]));
        let answers: Vec<_> = journal.poll_writes(now).iter().map(|write| write.answers).collect();
        assert_eq!(answers, [2, 2, 1]);
    }
}
