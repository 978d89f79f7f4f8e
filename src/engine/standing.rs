//! Whether the group still counts on this instance. One that may have been replaced starts no call,
//! since the new owner would pay for the same answers.

/// Only a transaction that Kafka accepts shows it, and only one sealed after the doubt arose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    Sure,
    Unsure,
    /// The batch in flight will tell.
    Checking,
}

impl Standing {
    pub(super) fn note_sealed(&mut self) {
        if *self == Self::Unsure {
            *self = Self::Checking;
        }
    }

    pub(super) fn note_committed(&mut self) {
        if *self == Self::Checking {
            *self = Self::Sure;
        }
    }
}
