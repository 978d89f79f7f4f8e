//! How far a source has been read, and which records below that are not finished.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;

use super::checkpoint::Mark;
use crate::ids::Offset;

pub(super) struct Tracker {
    read_to: Offset,
    unfinished: BTreeSet<Offset>,
    /// Unfinished at the checkpoint and not yet read again. All are above `unfinished`.
    to_redo: VecDeque<Range<Offset>>,
}

impl Tracker {
    pub(super) fn new(mark: &Mark) -> Self {
        Self { read_to: mark.read_to, unfinished: BTreeSet::new(), to_redo: mark.unfinished().collect() }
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
    pub(super) fn hold(&mut self, offset: Offset) {
        self.unfinished.insert(offset);
    }

    pub(super) fn finish(&mut self, offset: Offset) {
        self.unfinished.remove(&offset);
    }

    pub(super) fn held(&self) -> usize {
        self.unfinished.len()
    }

    pub(super) fn first_unfinished(&self) -> Offset {
        self.unfinished.first().copied().unwrap_or_else(|| self.position())
    }

    /// Of the next record to read.
    pub(super) fn position(&self) -> Offset {
        self.to_redo.front().map_or(self.read_to, |run| run.start)
    }

    pub(super) fn mark(&self, topic: u128) -> Mark {
        let held = self.unfinished.iter().map(|&offset| offset..offset.next());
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
            let mut mark = Mark::new(0, Offset(0), []);
            let mut finished = Vec::new();
            for (reads, slow) in rounds.into_iter().chain([(usize::MAX, 0)]) {
                let mut tracker = Tracker::new(&mark);
                for &offset in log.range(mark.first_unfinished().0..).take(reads) {
                    if !tracker.admit(Offset(offset)) {
                        continue;
                    }
                    tracker.hold(Offset(offset));
                    if slow >> (offset % 64) & 1 == 0 {
                        tracker.finish(Offset(offset));
                        finished.push(offset);
                    }
                }
                mark = tracker.mark(0);
                prop_assert!(log.range(..mark.first_unfinished().0).all(|offset| finished.contains(offset)));
                prop_assert!(!finished.contains(&mark.first_unfinished().0));
            }
            finished.sort_unstable();
            prop_assert_eq!(finished, Vec::from_iter(log));
        }
    }

    #[test]
    fn an_unfinished_record_that_compaction_removed_holds_nothing_back() {
        let mut tracker = Tracker::new(&Mark::new(0, Offset(10), [Offset(4)..Offset(5)]));
        assert!(!tracker.admit(Offset(6)));
        assert_eq!(tracker.mark(0).first_unfinished(), Offset(10));
    }
}
