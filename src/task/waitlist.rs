//! A task's unfinished records, and whose turn it is for each key.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use slab::Slab;

use super::letter::Trip;
use super::pass::Progress;
use crate::ids::{Offset, Partition, Source};
use crate::record::OwnedRecord;
use crate::store::Key;

const MOST_SPARES: usize = 256;
const LARGEST_SPARE: usize = 1024;

/// Names an unfinished record within its task.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Slot(usize);

pub(super) struct Unfinished {
    pub(super) record: OwnedRecord,
    pub(super) trip: Trip,
    pub(super) progress: Progress,
    pub(super) awaited_answers: usize,
    pub(super) has_turn: bool,
    /// It waits for a time, and then its pass begins anew.
    pub(super) is_asleep: bool,
    next_of_key: Option<Slot>,
}

impl Unfinished {
    /// The raw bytes, their decoded form, and then the request or the output.
    fn weight(&self) -> usize {
        const BOOKKEEPING: usize = 700;
        3 * self.record.size() + BOOKKEEPING
    }
}

/// The unfinished records of one key, and where the first of them is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub(crate) struct Queue {
    pub(crate) records: usize,
    /// The partition's unfinished input records.
    pub(crate) among: usize,
    pub(crate) partition: Partition,
    pub(crate) offset: Offset,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Load {
    pub(super) records: usize,
    pub(super) bytes: usize,
}

#[derive(Default)]
pub(super) struct Waitlist {
    records: Slab<Unfinished>,
    last_of_key: foldhash::HashMap<Key, Slot>,
    /// Indexed by source.
    loads: [Load; 2],
    /// Of removed records, for their allocations.
    spares: Vec<Progress>,
}

impl Waitlist {
    pub(super) fn is_free(&self, key: Option<&[u8]>) -> bool {
        self.last_of_key.is_empty() || key.is_none_or(|key| !self.last_of_key.contains_key(key))
    }

    pub(super) fn insert(&mut self, record: OwnedRecord, trip: Trip, progress: Progress) -> Slot {
        let unfinished = Unfinished {
            record,
            trip,
            progress,
            awaited_answers: 0,
            has_turn: false,
            is_asleep: false,
            next_of_key: None,
        };
        let load = &mut self.loads[trip.source as usize];
        load.records += 1;
        load.bytes += unfinished.weight();
        Slot(self.records.insert(unfinished))
    }

    /// Puts the record behind the others of its key.
    pub(super) fn line_up(&mut self, slot: Slot) {
        let key = self.records[slot.0].record.view().key.map(Key::from_slice);
        match key.and_then(|key| self.last_of_key.insert(key, slot)) {
            Some(ahead) => self.records[ahead.0].next_of_key = Some(slot),
            None => self.records[slot.0].has_turn = true,
        }
    }

    /// Removes a record that has its turn, and gives the turn to the one it returns.
    pub(super) fn remove(&mut self, slot: Slot) -> Option<Slot> {
        let gone = self.records.remove(slot.0);
        let load = &mut self.loads[gone.trip.source as usize];
        load.records -= 1;
        load.bytes -= gone.weight();
        match (gone.next_of_key, gone.record.view().key) {
            (Some(next), _) => self.records[next.0].has_turn = true,
            (None, Some(key)) => drop(self.last_of_key.remove(key)),
            (None, None) => {}
        }
        if self.spares.len() < MOST_SPARES && gone.progress.outputs.capacity() <= LARGEST_SPARE {
            self.spares.push(gone.progress);
        }
        gone.next_of_key
    }

    pub(super) fn spare(&mut self) -> Progress {
        self.spares.pop().unwrap_or_default()
    }

    pub(super) fn get_mut(&mut self, slot: Slot) -> &mut Unfinished {
        &mut self.records[slot.0]
    }

    pub(super) fn oldest_input(&self) -> Option<i64> {
        let of_input = self.records.iter().filter(|(_, it)| it.trip.source == Source::Input);
        of_input.filter_map(|(_, it)| it.record.view().timestamp).min()
    }

    pub(super) fn longest_queue(&self) -> Option<Queue> {
        let queue = |first: &Unfinished| {
            let all = std::iter::successors(Some(first), |it| it.next_of_key.map(|next| &self.records[next.0]));
            let (records, first) = (all.count(), first.record.view());
            Queue { records, among: self.load(Source::Input).records, partition: first.partition, offset: first.offset }
        };
        self.records.iter().filter(|(_, it)| it.has_turn && it.next_of_key.is_some()).map(|(_, it)| queue(it)).max()
    }

    pub(super) fn load(&self, source: Source) -> Load {
        self.loads[source as usize]
    }
}

/// Records that sleep until a wall-clock time, the earliest first and else in the order they came.
#[derive(Default)]
pub(super) struct Alarms {
    heap: BinaryHeap<Reverse<(i64, u64, Slot)>>,
    set: u64,
}

impl Alarms {
    pub(super) fn set(&mut self, unix_ms: i64, slot: Slot) {
        self.set += 1;
        self.heap.push(Reverse((unix_ms, self.set, slot)));
    }

    pub(super) fn next(&self) -> Option<i64> {
        self.heap.peek().map(|Reverse((due, ..))| *due)
    }

    pub(super) fn pop_due(&mut self, unix_ms: i64) -> Option<Slot> {
        self.next().filter(|&due| due <= unix_ms)?;
        self.heap.pop().map(|Reverse((.., slot))| slot)
    }
}
