//! An order to redrive or discard dead letters. It names them by a rule, so a million cost no more than one.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::ids::{Offset, Partition};
use crate::task::Letter;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Way {
    Redrive,
    /// Through the input topic.
    Republish,
    Discard,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Criteria {
    pub(crate) is_transient: Option<bool>,
    /// Empty for any.
    pub(crate) errors: Vec<String>,
    pub(crate) written: Range<i64>,
}

impl Criteria {
    pub(crate) fn are_met_by(&self, letter: &Letter<'_>) -> bool {
        self.is_transient.is_none_or(|is_transient| is_transient == letter.is_transient)
            && (self.errors.is_empty() || self.errors.iter().any(|error| error == letter.error))
            && self.written.contains(&letter.record.timestamp.unwrap_or(0))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Settlement {
    pub(crate) way: Way,
    /// The id of the dead-letter topic.
    pub(crate) topic: u128,
    pub(crate) criteria: Criteria,
    /// Ascending runs, of permanent letters and of transient ones. They end before any letter that is written later.
    pub(crate) offsets: BTreeMap<Partition, [Vec<Range<Offset>>; 2]>,
}

impl Settlement {
    pub(crate) fn names(&self, letter: &Letter<'_>) -> bool {
        // A letter that lost its value would pass for a tombstone.
        (self.way == Way::Discard || !letter.is_truncated)
            && self
                .offsets
                .get(&letter.record.partition)
                .is_some_and(|runs| letter.record.offset.is_in(&runs[usize::from(letter.is_transient)]))
            && self.criteria.are_met_by(letter)
    }

    /// From its first letter in the partition to its last.
    pub(crate) fn span(&self, partition: Partition) -> Option<Range<Offset>> {
        let spans = self.offsets.get(&partition)?.iter().filter_map(|runs| Some(runs.first()?.start..runs.last()?.end));
        spans.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
    }

    pub(super) fn only(&self, partition: Partition) -> Option<Self> {
        let offsets = [(partition, self.offsets.get(&partition)?.clone())].into();
        Some(Self { offsets, criteria: self.criteria.clone(), ..*self })
    }
}
