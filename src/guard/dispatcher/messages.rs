//! What passes between a dispatcher and its engine.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::guard::account::{Bill, Weight};
use crate::guard::call::{Attempt, Subject, Ticket};
use crate::guard::doubt::Doubt;
use crate::ids::Slot;
use crate::record::Failure;
use crate::store::Value;

pub(crate) enum Action {
    Start(Attempt),
    Cancel(Ticket),
}

/// The end of a question, for the records that wait for it.
pub(crate) struct Verdict {
    pub(crate) subject: Arc<Subject>,
    pub(crate) waiters: SmallVec<[Slot; 2]>,
    pub(crate) attempts: u32,
    /// `None` when the answer is in the store.
    pub(crate) failure: Option<Failure>,
}

/// What the journal and the store must learn, before any verdict is acted on.
pub(crate) struct Note {
    pub(crate) subject: Arc<Subject>,
    pub(crate) news: News,
    /// The serial of the intent that this ends.
    pub(crate) ends: Option<u64>,
    pub(crate) bill: Bill,
    /// Against the caps.
    pub(crate) charge: Weight,
}

pub(crate) enum News {
    /// With its serial. The call waits for `handle_announced`.
    Intent(u64),
    /// Nothing was sent, or nothing was billed.
    Nothing,
    Answer {
        value: Value,
        is_awaited: bool,
    },
    Doubt(Doubt),
}

impl Note {
    pub(super) fn free(subject: Arc<Subject>, news: News, ends: Option<u64>) -> Self {
        Self { subject, news, ends, bill: Bill::default(), charge: Weight::default() }
    }
}

/// What the engine allows.
#[derive(Clone, Copy, Default)]
pub(crate) struct Terms {
    /// By an operator.
    pub(crate) is_paused: bool,
    /// The group still counts on this instance.
    pub(crate) is_sure: bool,
    pub(crate) journal_has_room: bool,
    /// Of the group's partitions, and so of its rate.
    pub(crate) share: f64,
    /// What is left under the caps, if there are any.
    pub(crate) budget: Option<Weight>,
}

impl Terms {
    pub(super) fn is_capped(self) -> bool {
        self.share > 0.0 && self.budget == Some(Weight(0))
    }
}
