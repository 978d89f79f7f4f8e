//! What an operator tells a running application, through one topic that is kept for ever.
//!
//! An order is one record, so it is given whole or not at all. Each task carries it out once, in its next
//! restore, and its checkpoint says how far it has got. No order holds a key, an id or a payload.

mod book;
mod erasure;
mod settlement;

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

pub(crate) use book::{Book, Growth, Rules};
pub(crate) use erasure::{Erasure, Erasures};
pub(crate) use settlement::{Criteria, Settlement, Way};

use crate::error::Error;
use crate::ids::{Offset, Partition, Source, TopicId};
use crate::record::{Outgoing, Record};
use crate::store::format;

/// The key of every order. A record without it was sent to the topic by mistake.
const KEY: &[u8] = b"umavez";

/// `order` is encoded.
pub(crate) fn record(topic: TopicId, order: &[u8], timestamp: i64) -> Outgoing<'_> {
    Outgoing { topic, partition: Some(Partition(0)), timestamp, ..Outgoing::entry(KEY, Some(order)) }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Order {
    Pause,
    Resume,
    /// For the stream that reads this input.
    For(String, Action),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Action {
    /// Each range ends where the application then was. It only tells a command when the replay is over.
    Replay {
        offsets: BTreeMap<Partition, Range<Offset>>,
        resets_state: bool,
    },
    /// `topic` is the id of the source's topic.
    Skip {
        source: Source,
        topic: u128,
        offsets: BTreeMap<Partition, Range<Offset>>,
    },
    Settle(Settlement),
    Forget(Erasure),
    Grow(Growth),
}

impl Action {
    pub(crate) fn erasure(&self) -> Option<&Erasure> {
        if let Self::Forget(erasure) = self { Some(erasure) } else { None }
    }
}

impl Order {
    /// `None` for a record that is no order.
    pub(crate) fn read(record: Record<'_>) -> Result<Option<Self>, Error> {
        let decoded = (record.key == Some(KEY)).then(|| format::decode(record.value.unwrap_or_default()));
        decoded.transpose().map_err(|error| {
            Error::Unsafe(format!(
                "the order at offset {} cannot be read: {error}. Run the release that gave it.",
                record.offset
            ))
        })
    }

    /// Whether the task has anything to carry out.
    pub(crate) fn concerns(&self, stream: &str, partition: Partition) -> bool {
        match self {
            Self::For(input, action) if input == stream => match action {
                Action::Replay { offsets, .. } | Action::Skip { offsets, .. } => offsets.contains_key(&partition),
                Action::Settle(settlement) => settlement.offsets.contains_key(&partition),
                Action::Forget(_) | Action::Grow(_) => true,
            },
            _ => false,
        }
    }
}

#[test]
fn stored_orders_never_change() {
    let of = |action| Order::For("in".into(), action);
    let (partition, run) = (Partition(1), Offset(2)..Offset(3));
    let criteria = Criteria { is_transient: Some(true), errors: vec!["e".into()], written: 4..5 };
    let settlement = Settlement {
        way: Way::Discard,
        topic: 6,
        criteria,
        offsets: [(partition, [vec![], vec![run.clone()]])].into(),
    };
    let erasure = Erasure { key_print: 7, keys: vec![[b'k'; 16]], ids: vec![[b'i'; 16]], ends: vec![Offset(8)] };
    let golden: [(_, &[u8]); 7] = [
        (Order::Pause, b"\x01\x00"),
        (Order::Resume, b"\x01\x01"),
        (
            of(Action::Replay { offsets: [(partition, run.clone())].into(), resets_state: true }),
            b"\x01\x02\x02in\x00\x01\x02\x04\x06\x01",
        ),
        (
            of(Action::Skip { source: Source::DeadLetters, topic: 6, offsets: [(partition, run)].into() }),
            b"\x01\x02\x02in\x01\x01\x06\x01\x02\x04\x06",
        ),
        (
            of(Action::Settle(settlement)),
            b"\x01\x02\x02in\x02\x02\x06\x01\x01\x01\x01e\x08\x0a\x01\x02\x00\x01\x04\x06",
        ),
        (of(Action::Forget(erasure)), b"\x01\x02\x02in\x03\x07\x01kkkkkkkkkkkkkkkk\x01iiiiiiiiiiiiiiii\x01\x10"),
        (of(Action::Grow(Growth { from: 1, to: 2, is_done: true })), b"\x01\x02\x02in\x04\x02\x04\x01"),
    ];
    for (order, bytes) in golden {
        assert_eq!((&*format::encode(&order).unwrap(), format::decode(bytes)), (bytes, Ok(order)));
    }
}
