//! What a task writes in every transaction so that its next owner can go on.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::ids::{Generation, Offset};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    /// Also in the group offset's metadata, which so vouches for this checkpoint.
    pub(crate) sequence: u64,
    pub(crate) generation: Generation,
    /// Input offsets that each replay has read or will read.
    pub(crate) replays: Vec<(Generation, Range<Offset>)>,
    /// The time that the application was told to start from, if any.
    pub(crate) began: Option<i64>,
    /// The highest timestamp admitted.
    pub(crate) stream_time: Option<i64>,
    pub(crate) partitions: i32,
    /// Topic ids, indexed by log.
    pub(crate) log_topics: [Option<u128>; 2],
    /// Every answer below this offset of the journal is in the ledger.
    pub(crate) journal: Option<(u128, Offset)>,
    /// Indexed by source.
    pub(crate) sources: Vec<Mark>,
}

impl Checkpoint {
    /// Whether a replay decides this record anew, which makes its older dead letter void.
    pub(crate) fn is_replayed(&self, since: Generation, offset: Offset) -> bool {
        self.replays.iter().any(|(generation, range)| *generation > since && range.contains(&offset))
    }

    /// Notes that the present generation will never read these offsets.
    pub(crate) fn uncover(&mut self, hole: &Range<Offset>) {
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
    runs: Vec<(u64, u32)>,
}

impl Mark {
    /// `unfinished` ascends, and lies below `read_to`.
    pub(crate) fn new(topic: u128, read_to: Offset, unfinished: impl IntoIterator<Item = Range<Offset>>) -> Self {
        let mut runs = Vec::<(u64, u32)>::new();
        let mut end = 0;
        for range in unfinished {
            let (gap, length) = (range.start.0.abs_diff(end), range.end.0.abs_diff(range.start.0) as u32);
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
            *end = start.saturating_add(length.into());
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

    /// Gives up what is still to do below `offset`.
    pub(crate) fn skipped_to(&self, offset: Offset) -> Self {
        let left = self.unfinished().map(|run| run.start.max(offset)..run.end).filter(|run| !run.is_empty());
        Self::new(self.topic, self.read_to.max(offset), left)
    }
}

/// The metadata of a group offset. Kafka's reset tool clears it, which is how a reset shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub(crate) sequence: u64,
    /// Lets a partition that has yet to commit start where the others did.
    pub(crate) began: Option<i64>,
}

pub(crate) struct LaterRelease;

impl Stamp {
    pub(crate) fn write(self, transactional_id: &str) -> String {
        let began = self.began.map_or_else(|| "-".to_owned(), |began| began.to_string());
        format!("umavez 1 {} {began} {transactional_id}", self.sequence)
    }

    /// The transactional id that `write` was given.
    pub(crate) fn writer(metadata: &str) -> Option<&str> {
        metadata.strip_prefix("umavez 1 ")?.split(' ').nth(2)
    }

    /// `None` for metadata that another program wrote.
    pub(crate) fn read(metadata: &str) -> Result<Option<Self>, LaterRelease> {
        match *metadata.split(' ').collect::<Vec<_>>() {
            ["umavez", "1", sequence, began, _] => {
                Ok(Some(Self { sequence: sequence.parse().map_err(|_| LaterRelease)?, began: began.parse().ok() }))
            }
            ["umavez", ..] => Err(LaterRelease),
            _ => Ok(None),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::format;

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
            sources: vec![Mark::new(
                8,
                Offset(20),
                [10..11, 11..12, 15..16].map(|run| Offset(run.start)..Offset(run.end)),
            )],
        };
        let golden =
            b"\x01\x09\x01\x01\x01\x04\x10\x00\x01\x06\x08\x01\x05\x00\x01\x06\x0e\x01\x08\x28\x02\x0a\x02\x03\x01";
        assert_eq!(&*format::encode(&checkpoint).unwrap(), golden);
        assert_eq!(format::decode(golden), Ok(checkpoint));
    }

    #[test]
    fn stored_stamps_never_change() {
        for (stamp, text) in [
            (Stamp { sequence: 7, began: None }, "umavez 1 7 - app-x"),
            (Stamp { sequence: 7, began: Some(5) }, "umavez 1 7 5 app-x"),
        ] {
            assert_eq!((&*stamp.write("app-x"), Stamp::writer(text)), (text, Some("app-x")));
            assert_eq!(Stamp::read(text).ok(), Some(Some(stamp)));
        }
        assert_eq!(Stamp::read("").ok(), Some(None));
        assert!(Stamp::read("umavez 2 7 - app-x").is_err());
    }
}
