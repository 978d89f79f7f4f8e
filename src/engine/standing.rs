//! Whether the group still counts on this instance. One that may have been replaced starts no call,
//! since the new owner would pay for the same answers.
//!
//! librdkafka does not tell when a heartbeat last succeeded, so the evidence is a transaction that Kafka accepts.

use std::time::{Duration, Instant};

/// From the sealing of that transaction. It is half a session: a call may take as long again to begin.
pub(crate) const LEASE: Duration = Duration::from_secs(5);

pub(super) struct Standing {
    sure_until: Option<Instant>,
    /// Of the batch in flight, unless a doubt has arisen since.
    sealed_at: Option<Instant>,
}

impl Standing {
    /// No session that begins now can end within the lease.
    pub(super) fn new(now: Instant) -> Self {
        Self { sure_until: Some(now + LEASE), sealed_at: None }
    }

    pub(super) fn is_sure(&self, now: Instant) -> bool {
        self.sure_until.is_some_and(|until| now < until)
    }

    pub(super) fn doubt(&mut self) {
        (self.sure_until, self.sealed_at) = (None, None);
    }

    pub(super) fn note_sealed(&mut self, now: Instant) {
        self.sealed_at = Some(now);
    }

    pub(super) fn note_committed(&mut self) {
        self.sure_until = self.sealed_at.take().map(|sealed_at| sealed_at + LEASE);
    }
}

#[test]
fn only_a_transaction_sealed_after_a_doubt_ends_it_and_only_for_a_while() {
    let now = Instant::now();
    let mut standing = Standing::new(now);
    standing.note_sealed(now);
    standing.doubt();
    standing.note_committed();
    assert!(!standing.is_sure(now));
    standing.note_sealed(now);
    standing.note_committed();
    assert!(standing.is_sure(now + LEASE / 2) && !standing.is_sure(now + LEASE));
}
