//! A task's unfinished records, and whose turn it is for each key.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use slab::Slab;

use super::letter::Trip;
use super::progress::Progress;
use crate::ids::{Offset, Partition, Slot, Source};
use crate::record::OwnedRecord;
use crate::store::Key;

const FEW: usize = 16;
const MOST_SPARES: usize = 256;
const LARGEST_SPARE: usize = 1024;

pub(super) struct Unfinished {
    pub(super) record: OwnedRecord,
    pub(super) trip: Trip,
    pub(super) progress: Progress,
    pub(super) awaited_answers: usize,
    pub(super) has_turn: bool,
    /// It waits for a time, and then its pass begins anew.
    pub(super) is_asleep: bool,
    /// Its event time is still to be told to the clock.
    pub(super) is_unclocked: bool,
    next_of_key: Option<Slot>,
}

fn lane(source: Source) -> usize {
    usize::from(source == Source::DeadLetters)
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
    /// Of fresh records and of letters.
    loads: [Load; 2],
    /// Of removed records, for their allocations.
    spares: Vec<Progress>,
    /// Then it keeps little memory while it is empty, since each in turn takes a whole burst of calls.
    is_one_of_many: bool,
}

impl Waitlist {
    pub(super) fn new(is_one_of_many: bool) -> Self {
        Self { is_one_of_many, ..Self::default() }
    }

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
            is_unclocked: false,
            next_of_key: None,
        };
        let load = &mut self.loads[lane(trip.source)];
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

    /// The last of `first` and those behind it that comes before a timer, given with its store. `None` if all do.
    pub(super) fn last_before(&self, first: Slot, (due, store): (i64, i64)) -> Option<Slot> {
        let comes_later = |slot: Slot| {
            let trip = &self.records[slot.0].trip;
            (trip.stream_time, if trip.was_read() { i64::MAX } else { trip.turn }) > (Some(due), store)
        };
        let mut last = first;
        while !comes_later(self.records[last.0].next_of_key?) {
            last = self.records[last.0].next_of_key?;
        }
        Some(last)
    }

    /// `ahead` is not the last of its key.
    pub(super) fn cut_in(&mut self, slot: Slot, ahead: Slot) {
        self.records[slot.0].next_of_key = self.records[ahead.0].next_of_key.replace(slot);
    }

    /// The least stream time of a fresh record or a timer, if there is any.
    pub(super) fn least_stream_time(&self) -> Option<Option<i64>> {
        self.records.iter().filter(|(_, it)| lane(it.trip.source) == 0).map(|(_, it)| it.trip.stream_time).min()
    }

    /// Removes a record that has its turn, and gives the turn to the one it returns.
    pub(super) fn remove(&mut self, slot: Slot) -> Option<Slot> {
        let gone = self.records.remove(slot.0);
        let load = &mut self.loads[lane(gone.trip.source)];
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
        if self.is_one_of_many && self.records.is_empty() && self.records.capacity() > FEW {
            *self = Self::new(true);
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
        let of_input = self.records.iter().filter(|(_, it)| lane(it.trip.source) == 0 && it.trip.was_read());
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
        self.loads[lane(source)]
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
