//! Carries stream time through a repartition.
//!
//! Records of several tasks meet there in any order, and one that waits for a call comes late. So each task tells every
//! partition how far it has got, and a reader's stream time waits for the slowest.

use serde::{Deserialize, Serialize};

use super::transit::read_header;
use crate::error::Error;
use crate::ids::Partition;
use crate::record::{HeaderBuf, Record};
use crate::store::format;

const HEADER: &str = "umavez.watermark";

/// A record with nothing but a header.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Watermark {
    pub(super) from: Partition,
    pub(super) stream_time: Option<i64>,
    /// What it sends from now on is not late at this stream time, unless it was late when it was read.
    pub(super) hold: i64,
}

impl Watermark {
    pub(super) fn add_to(&self, headers: &mut HeaderBuf) {
        headers.add(HEADER, format::encode(self).unwrap_or_default());
    }

    pub(super) fn read(record: Record<'_>) -> Result<Option<Self>, Error> {
        read_header(record, HEADER)
    }
}

/// Where a task stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Standing {
    pub(super) watermark: Watermark,
    /// It has nothing to read or to finish.
    pub(super) has_nothing_to_do: bool,
    /// Nor have the tasks before it, so its hold follows the wall clock.
    pub(super) is_idle: bool,
}

/// Progress is told one tick late. A task that was idle and has since begun on older records so has the time to say so.
#[derive(Default)]
pub(super) struct Teller {
    told: Option<Standing>,
    sampled: Option<Standing>,
}

impl Teller {
    pub(super) fn tick(&mut self, now: Standing) -> Option<Watermark> {
        let mut before = self.sampled.replace(now)?;
        before.watermark.hold = before.watermark.hold.min(now.watermark.hold);
        (self.told.replace(before) != Some(before)).then_some(before.watermark)
    }

    /// Whether a task at this stream time has promised too much.
    pub(super) fn has_told_beyond(&self, time: i64) -> bool {
        self.told.is_some_and(|told| told.watermark.hold > time)
    }

    /// Takes back a hold that is too high.
    pub(super) fn retract_to(&mut self, hold: i64) -> Option<Watermark> {
        let told = self.told.as_mut().filter(|told| told.watermark.hold > hold)?;
        (told.watermark.hold, told.is_idle) = (hold, false);
        Some(told.watermark)
    }

    /// Whether only the wall clock has moved since it last told.
    pub(super) fn has_told(&self, now: Standing) -> bool {
        self.told.is_some_and(|told| {
            let has_no_news = told.is_idle && now.is_idle || told.watermark.hold == now.watermark.hold;
            has_no_news && told.watermark.stream_time == now.watermark.stream_time
        })
    }
}

#[test]
fn stored_watermarks_never_change() {
    let watermark = Watermark { from: Partition(1), stream_time: Some(2), hold: 3 };
    assert_eq!(&*format::encode(&watermark).unwrap(), b"\x01\x02\x01\x04\x06");
}
