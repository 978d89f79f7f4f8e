//! How far a source has been read, and which records below that are not finished.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use super::checkpoint::Mark;
use crate::ids::Offset;

/// When a record was read, among those of all a task's inputs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Moment {
    /// How often the task had gone from one input to another.
    pub(super) turn: i64,
    pub(super) stream_time: Option<i64>,
}

/// Of a mark's unfinished records: for each change, how far the offset, the turn and the stream time have moved.
pub(crate) type Moments = Vec<[i64; 3]>;

/// Stands for no stream time in `Moments`.
const NEVER: i64 = -1;

pub(super) struct Tracker {
    read_to: Offset,
    unfinished: BTreeMap<Offset, Moment>,
    /// Unfinished at the checkpoint and not yet read again. All are above `unfinished`.
    to_redo: VecDeque<Range<Offset>>,
    /// Their moments, from each offset at which that changes.
    redo_moments: BTreeMap<Offset, Moment>,
}

impl Tracker {
    pub(super) fn new(mark: &Mark, moments: &[[i64; 3]]) -> Self {
        let changes = moments.iter().scan([0i64; 3], |sum, step| {
            *sum = std::array::from_fn(|part| sum[part].wrapping_add(step[part]));
            Some((Offset(sum[0]), Moment { turn: sum[1], stream_time: (sum[2] != NEVER).then_some(sum[2]) }))
        });
        let (to_redo, redo_moments) = (mark.unfinished().collect(), changes.collect());
        Self { read_to: mark.read_to, unfinished: BTreeMap::new(), to_redo, redo_moments }
    }

    /// When the record was first read, if it is one to read again.
    pub(super) fn redo_moment(&self, offset: Offset) -> Option<Moment> {
        let is_redone = offset < self.read_to && !self.to_redo.is_empty();
        is_redone.then(|| self.redo_moments.range(..=offset).next_back()).flatten().map(|(_, moment)| *moment)
    }

    pub(super) fn last_turn(&self) -> i64 {
        self.redo_moments.last_key_value().map_or(0, |(_, moment)| moment.turn)
    }

    pub(super) fn moments(&self) -> Moments {
        let next = self.to_redo.front().and_then(|run| Some((run.start, self.redo_moment(run.start)?)));
        let later = self.redo_moments.range(self.position().next()..).filter(|_| next.is_some());
        let copied = |(&offset, &moment): (&Offset, &Moment)| (offset, moment);
        let (mut moments, mut last) = (Moments::new(), [0; 3]);
        for (offset, moment) in self.unfinished.iter().map(copied).chain(next).chain(later.map(copied)) {
            let own = [offset.0, moment.turn, moment.stream_time.unwrap_or(NEVER)];
            if moments.is_empty() || own[1..] != last[1..] {
                moments.push(std::array::from_fn(|part| own[part] - last[part]));
                last = own;
            }
        }
        moments
    }

    /// Notes that the record was read. False if it is finished already.
    pub(super) fn admit(&mut self, offset: Offset) -> bool {
        self.pass_to(offset);
        if offset == self.read_to {
            self.read_to = offset.next();
            return true;
        }
        self.to_redo.front().is_some_and(|run| run.start == offset) && self.pass_to(offset.next())
    }

    /// Notes that no record is left below `offset`. True if that is news.
    pub(super) fn pass_to(&mut self, offset: Offset) -> bool {
        let mut moved = offset > self.read_to;
        self.read_to = self.read_to.max(offset);
        // Compaction may have removed an unfinished record.
        while let Some(run) = self.to_redo.pop_front_if(|run| run.start < offset) {
            moved = true;
            if offset < run.end {
                self.to_redo.push_front(offset..run.end);
            }
        }
        moved
    }

    /// For a record that was admitted and could not be finished at once.
    pub(super) fn hold(&mut self, offset: Offset, moment: Moment) {
        self.unfinished.insert(offset, moment);
    }

    pub(super) fn finish(&mut self, offset: Offset) {
        self.unfinished.remove(&offset);
    }

    pub(super) fn held(&self) -> usize {
        self.unfinished.len()
    }

    pub(super) fn first_unfinished(&self) -> Offset {
        self.unfinished.keys().next().copied().unwrap_or_else(|| self.position())
    }

    /// Of the next record to read.
    pub(super) fn position(&self) -> Offset {
        self.to_redo.front().map_or(self.read_to, |run| run.start)
    }

    pub(super) fn mark(&self, topic: u128) -> Mark {
        let held = self.unfinished.keys().map(|&offset| offset..offset.next());
        Mark::new(topic, self.read_to, held.chain(self.to_redo.iter().cloned()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        /// Each round starts from the last one's mark, reads some records and finishes some.
        #[test]
        fn every_record_is_finished_once_over_any_restarts(
            log in prop::collection::btree_set(0..200i64, 0..60),
            rounds in prop::collection::vec((0..70usize, any::<u64>()), 0..6),
        ) {
            let (mut mark, mut times) = (Mark::new(0, Offset(0), []), Moments::new());
            let time_of = |offset: i64| Moment { turn: offset / 11, stream_time: (offset >= 20).then_some(offset / 7) };
            let mut finished = Vec::new();
            for (reads, slow) in rounds.into_iter().chain([(usize::MAX, 0)]) {
                let mut tracker = Tracker::new(&mark, &times);
                for &offset in log.range(mark.first_unfinished().0..).take(reads) {
                    let earlier = tracker.redo_moment(Offset(offset));
                    if !tracker.admit(Offset(offset)) {
                        continue;
                    }
                    prop_assert_eq!(earlier, (offset < mark.read_to.0).then(|| time_of(offset)));
                    tracker.hold(Offset(offset), time_of(offset));
                    if slow >> (offset % 64) & 1 == 0 {
                        tracker.finish(Offset(offset));
                        finished.push(offset);
                    }
                }
                (mark, times) = (tracker.mark(0), tracker.moments());
                prop_assert!(log.range(..mark.first_unfinished().0).all(|offset| finished.contains(offset)));
                prop_assert!(!finished.contains(&mark.first_unfinished().0));
            }
            finished.sort_unstable();
            prop_assert_eq!(finished, Vec::from_iter(log));
        }
    }

    #[test]
    fn an_unfinished_record_that_compaction_removed_holds_nothing_back() {
        let mut tracker = Tracker::new(&Mark::new(0, Offset(10), [Offset(4)..Offset(5)]), &[]);
        assert!(!tracker.admit(Offset(6)));
        assert_eq!(tracker.mark(0).first_unfinished(), Offset(10));
    }
}
