//! What a pass has done so far. None of it reaches the stores or the batch until its record is settled.

use smallvec::SmallVec;

use super::memo::Memo;
use super::pass::{Flow, Pass};
use super::writes::Writes;
use crate::ids::Partition;
use crate::record::{Failure, Outbox};
use crate::store::Key;

pub(super) type Parked = Box<dyn FnOnce(&mut Pass<'_>) -> Flow + Send>;

/// Why a record gives no output.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Skip {
    Tombstone,
    Duplicate,
    Keyless,
    Erased,
    /// A table, a window or a join has taken it.
    Stored,
}

#[derive(Default)]
pub(super) struct Progress {
    pub(super) parked: SmallVec<[Parked; 1]>,
    /// With a key only where it is not the record's. The rest is added when the record is settled.
    pub(super) outputs: Outbox,
    pub(super) writes: Writes,
    pub(super) claims: Vec<Key>,
    pub(super) memo: Memo,
    /// The partition that is to decide the record instead.
    pub(super) route: Option<Partition>,
    pub(super) skip: Option<Skip>,
    pub(super) failure: Option<Failure>,
    /// Of calls, by their answer's key. The step that asked decides what follows.
    pub(super) failed_calls: Vec<(Key, Failure)>,
    /// What a codec waits for. The pass must begin again later.
    pub(super) awaits: Option<String>,
    /// The event time that a step took from the value.
    pub(super) own_time: Option<i64>,
    /// The stream time at which its timer was set, which may be after it was due.
    pub(super) set_at: Option<i64>,
    pub(super) cache_hits: u32,
    pub(super) has_fallen_back: bool,
    pub(super) is_late: bool,
    pub(super) fingerprint: u64,
    pub(super) serial: u64,
}

impl Progress {
    pub(super) fn begin(&mut self, serial: u64) {
        (self.serial, self.skip, self.failure, self.cache_hits, self.own_time) = (serial, None, None, 0, None);
        self.discard();
    }

    /// Leaves only its claims.
    pub(super) fn discard(&mut self) {
        self.writes.clear();
        self.memo.clear();
        (self.awaits, self.set_at) = (None, None);
        self.undo();
    }

    fn undo(&mut self) {
        self.parked.clear();
        self.failed_calls.clear();
        (self.has_fallen_back, self.is_late, self.route) = (false, false, None);
        self.outputs.clear();
        self.writes.undo();
    }

    pub(super) fn fail(&mut self, failure: Failure) {
        self.undo();
        // A record that is wrong for good stays so, whatever else went wrong with it.
        if self.failure.as_ref().is_none_or(|first| first.cause.is_transient()) {
            self.failure = Some(failure);
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.parked.is_empty() && self.awaits.is_none()
    }

    /// Whether settling it now could overtake an earlier record of its key.
    pub(super) fn needs_turn(&self) -> bool {
        let may_wait_in_place = self.failure.as_ref().is_some_and(|failure| failure.cause.is_transient());
        !self.outputs.is_empty() || !self.writes.is_empty() || may_wait_in_place
    }
}
