//! What is stored of a call that was sent, and whose answer was not kept.

use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::store::{Value, format};

/// Of two for one id, the greater is the newer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Doubt {
    /// The call was sent before this time.
    pub(crate) since: i64,
    pub(crate) finding: Finding,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Finding {
    Open,
    /// A look-up has shown it.
    NotBilled,
    /// An operator has redriven its parked letter.
    Accepted,
}

impl Doubt {
    /// Newer than `before`, whatever the clocks of two machines say.
    pub(crate) fn after(before: Option<Self>, unix_ms: i64) -> Self {
        Self { since: before.map_or(unix_ms, |it| unix_ms.max(it.since.saturating_add(1))), finding: Finding::Open }
    }

    pub(crate) fn is_open(self) -> bool {
        self.finding == Finding::Open
    }

    /// Then another call for its id counts as a repeat.
    pub(crate) fn may_be_billed(self) -> bool {
        self.finding != Finding::NotBilled
    }

    pub(crate) fn stored(self, deadline: i64) -> Value {
        format::with_deadline(&format::encode(&self).unwrap_or_default(), deadline)
    }

    pub(crate) fn read(stored: &[u8]) -> Result<Self, Error> {
        format::decode_expiring(stored).map_err(|error| {
            Error::Unsafe(format!(
                "the mark of a call in doubt cannot be read: {error}. Run the release that wrote it."
            ))
        })
    }
}

#[test]
fn stored_doubts_never_change() {
    let doubt = Doubt { since: 3, finding: Finding::Accepted };
    assert_eq!(&*doubt.stored(9), b"\x01\0\0\0\0\0\0\0\x09\x06\x02");
    assert!(Doubt::after(Some(doubt), 1) > doubt);
}
