//! What a task writes in every transaction so that its next owner can go on.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::clock::Clock;
use super::offsets::Moments;
use crate::error::Error;
use crate::guard::Account;
use crate::ids::{Generation, Offset, Source};
use crate::store::{Value, format};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    /// Also in the group offset's metadata, which so vouches for this checkpoint.
    pub(crate) sequence: u64,
    pub(crate) generation: Generation,
    /// Input offsets that each replay has read or will read.
    pub(crate) replays: Vec<(Generation, Range<Offset>)>,
    /// The time that the application was told to start from, if any.
    pub(crate) began: Option<i64>,
    /// Only where a step goes by it.
    pub(crate) stream_time: Option<i64>,
    pub(crate) partitions: i32,
    /// Topic ids, indexed by log.
    pub(crate) log_topics: [Option<u128>; 2],
    /// Below this offset of the journal, every answer is in the ledger, and every intent has ended or is a doubt there.
    pub(crate) journal: Option<(u128, Offset)>,
    /// Indexed by source.
    pub(crate) sources: [Mark; 2],
    /// Nothing is known of the dead letters below this: they came before the task began, or were skipped.
    pub(crate) first_letter: Offset,
    pub(crate) orders: Obedience,
    pub(crate) account: Account,
    /// Stored after the rest, and only if it holds anything.
    #[serde(skip)]
    pub(crate) annex: Annex,
}

/// What only streams with stores, several inputs or event time need.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Annex {
    /// Of the topology that wrote the stores.
    pub(crate) shape: BTreeMap<String, String>,
    /// The inputs after the first, by topic.
    pub(crate) joined: BTreeMap<String, Mark>,
    pub(crate) clock: Option<Clock>,
    /// By topic.
    pub(crate) moments: BTreeMap<String, Moments>,
    pub(crate) timers_fired: u64,
}

/// How far an operator's orders have been carried out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Obedience {
    /// The id of their topic.
    pub(crate) topic: u128,
    pub(crate) read_to: Offset,
    /// Every redrive that was ordered below this is finished.
    pub(crate) served: Offset,
    pub(crate) errand: Option<Errand>,
    /// For an erasure, once this checkpoint is committed.
    pub(crate) must_cut_journal: bool,
    /// Of the owner's erasure key, so that no erasure is ordered that it could not carry out.
    pub(crate) key_print: Option<u32>,
}

/// An ordered redrive that is under way. The dead letters are read for it alone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Errand {
    pub(crate) order: Offset,
    pub(crate) mark: Mark,
    pub(crate) end: Offset,
}

impl Checkpoint {
    pub(crate) fn read(stored: &[u8]) -> Result<Self, Error> {
        let (checkpoint, annex) = format::decode_with_rest(stored).map_err(|error| {
            Error::Unsafe(format!("a checkpoint cannot be read: {error}. Run the release that wrote it."))
        })?;
        Ok(Self { annex: annex.unwrap_or_default(), ..checkpoint })
    }

    pub(crate) fn stored(&self) -> Value {
        let has_annex = self.annex != Annex::default();
        if has_annex { format::encode(&(self, &self.annex)) } else { format::encode(self) }.unwrap_or_default()
    }

    pub(crate) fn input(&self) -> &Mark {
        &self.sources[Source::Input.index()]
    }

    /// The position that moves as the task reads the source.
    pub(super) fn moving_mark(&mut self, source: Source, topic: &str) -> Option<&mut Mark> {
        let [input, letters] = &mut self.sources;
        match source {
            Source::Input => Some(input),
            Source::DeadLetters => Some(self.orders.errand.as_mut().map_or(letters, |errand| &mut errand.mark)),
            Source::Joined(_) => self.annex.joined.get_mut(topic),
        }
    }

    /// Notes that the present generation will never read what it has yet to do of these offsets.
    pub(crate) fn give_up(&mut self, offsets: &Range<Offset>) {
        for run in self.input().clone().to_do() {
            self.uncover(&(run.start.max(offsets.start)..run.end.min(offsets.end)));
        }
    }

    /// Whether a replay decides this record anew, which makes its older dead letter void.
    pub(crate) fn is_replayed(&self, since: Generation, offset: Offset) -> bool {
        self.replays.iter().any(|(generation, range)| *generation > since && range.contains(&offset))
    }

    fn uncover(&mut self, hole: &Range<Offset>) {
        let split = |(generation, range): (Generation, Range<Offset>)| {
            let parts = match generation == self.generation && !hole.is_empty() {
                true => [range.start..range.end.min(hole.start), range.start.max(hole.end)..range.end],
                false => [range, Offset(0)..Offset(0)],
            };
            parts.into_iter().filter(|part| !part.is_empty()).map(move |part| (generation, part))
        };
        self.replays = std::mem::take(&mut self.replays).into_iter().flat_map(split).collect();
    }
}

/// A position in one source.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub(crate) topic: u128,
    pub(crate) read_to: Offset,
    /// Runs of unfinished offsets, each as its distance from the last one's end and its length.
    runs: Vec<(u64, u64)>,
}

impl Mark {
    /// `unfinished` ascends, and lies below `read_to`.
    pub(crate) fn new(topic: u128, read_to: Offset, unfinished: impl IntoIterator<Item = Range<Offset>>) -> Self {
        let mut runs = Vec::<(u64, u64)>::new();
        let mut end = 0;
        for range in unfinished {
            let (gap, length) = (range.start.0.abs_diff(end), range.end.0.abs_diff(range.start.0));
            match runs.last_mut() {
                Some((_, last)) if gap == 0 => *last += length,
                _ => runs.push((gap, length)),
            }
            end = range.end.0;
        }
        Self { topic, read_to, runs }
    }

    pub(crate) fn unfinished(&self) -> impl Iterator<Item = Range<Offset>> {
        self.runs.iter().scan(0i64, |end, &(gap, length)| {
            let start = end.saturating_add_unsigned(gap);
            *end = start.saturating_add_unsigned(length);
            Some(Offset(start)..Offset(*end))
        })
    }

    pub(crate) fn first_unfinished(&self) -> Offset {
        self.unfinished().next().map_or(self.read_to, |run| run.start)
    }

    /// Everything still to do: the unfinished runs, and all that is unread.
    pub(crate) fn to_do(&self) -> impl Iterator<Item = Range<Offset>> {
        self.unfinished().chain([self.read_to..Offset::MAX])
    }

    /// How many of these offsets are still to do.
    pub(crate) fn left_of(&self, offsets: &Range<Offset>) -> u64 {
        self.to_do().map(|run| run.start.max(offsets.start).until(run.end.min(offsets.end))).sum()
    }

    /// Gives up what is still to do below `offset`.
    pub(crate) fn skipped_to(&self, offset: Offset) -> Self {
        self.without(&(Offset(0)..offset))
    }

    pub(crate) fn without(&self, hole: &Range<Offset>) -> Self {
        let read_to = self.read_to.max(hole.end);
        let parts =
            |run: Range<Offset>| [run.start..run.end.min(hole.start), run.start.max(hole.end)..run.end.min(read_to)];
        Self::new(self.topic, read_to, self.to_do().flat_map(parts).filter(|run| !run.is_empty()))
    }

    /// Everything from `offset` on is to do again.
    pub(crate) fn rewound_to(&self, offset: Offset) -> Self {
        Self::new(
            self.topic,
            offset,
            self.unfinished().map(|run| run.start..run.end.min(offset)).filter(|run| !run.is_empty()),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_checkpoints_never_change() {
        let checkpoint = Checkpoint {
            sequence: 9,
            generation: Generation(1),
            replays: vec![(Generation(1), Offset(2)..Offset(8))],
            began: None,
            stream_time: Some(3),
            partitions: 4,
            log_topics: [Some(5), None],
            journal: Some((6, Offset(7))),
            sources: [
                Mark::new(8, Offset(20), [10..11, 11..12, 15..16].map(|run| Offset(run.start)..Offset(run.end))),
                Mark::new(9, Offset(1), []),
            ],
            first_letter: Offset(1),
            orders: Obedience {
                topic: 1,
                read_to: Offset(2),
                served: Offset(3),
                errand: Some(Errand { order: Offset(4), mark: Mark::new(9, Offset(5), []), end: Offset(6) }),
                must_cut_journal: true,
                key_print: Some(8),
            },
            account: Account {
                journal_end: Offset(8),
                externals: vec![("x".into(), Default::default())],
                cache_hits: 2,
                duplicates: 3,
            },
            annex: Annex::default(),
        };
        let golden =
            b"\x01\x09\x01\x01\x01\x04\x10\x00\x01\x06\x08\x01\x05\x00\x01\x06\x0e\x08\x28\x02\x0a\x02\x03\x01\
              \x09\x02\x00\x02\x01\x04\x06\x01\x08\x09\x0a\x00\x0c\x01\x01\x08\x10\x01\x01x\0\0\0\0\0\0\0\0\0\x02\x03";
        assert_eq!((&*checkpoint.stored(), Checkpoint::read(golden)), (&golden[..], Ok(checkpoint.clone())));

        let annex = Annex {
            shape: [("s".into(), "t".into())].into(),
            joined: [("j".into(), Mark::new(1, Offset(2), []))].into(),
            clock: Some(Clock { highest: Some(3), leap: None, holds: [("r".into(), vec![4])].into() }),
            moments: [("j".into(), vec![[5, 1, 6]])].into(),
            timers_fired: 7,
        };
        let golden = [
            &golden[..],
            b"\x01\x01s\x01t\x01\x01j\x01\x04\0\x01\x01\x06\0\x01\x01r\x01\x08\x01\x01j\x01\x0a\x02\x0c\x07",
        ]
        .concat();
        let checkpoint = Checkpoint { annex, ..checkpoint };
        assert_eq!((&*checkpoint.stored(), Checkpoint::read(&golden)), (&*golden, Ok(checkpoint.clone())));
    }
}
