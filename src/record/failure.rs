//! Why a record's pass failed.

use std::fmt::Display;

/// The kind of error that a dead letter names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Cause {
    Unreadable,
    BadId,
    ConflictingId,
    StepFailed,
    Panicked,
    Unwritable,
    TooLarge,
    Refused,
    InDoubt,
    CallFailed,
    Timeout,
    Throttled,
    Unavailable,
    BreakerOpen,
}

impl Cause {
    pub(crate) const ALL: [Self; 14] = {
        use Cause::*;
        [
            Unreadable,
            BadId,
            ConflictingId,
            StepFailed,
            Panicked,
            Unwritable,
            TooLarge,
            Refused,
            InDoubt,
            CallFailed,
            Timeout,
            Throttled,
            Unavailable,
            BreakerOpen,
        ]
    };

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Unreadable => "unreadable",
            Self::BadId => "bad-id",
            Self::ConflictingId => "conflicting-id",
            Self::StepFailed => "step-failed",
            Self::Panicked => "panicked",
            Self::Unwritable => "unwritable",
            Self::TooLarge => "too-large",
            Self::Refused => "refused",
            Self::InDoubt => "in-doubt",
            Self::CallFailed => "call-failed",
            Self::Timeout => "timeout",
            Self::Throttled => "throttled",
            Self::Unavailable => "unavailable",
            Self::BreakerOpen => "breaker-open",
        }
    }

    pub(crate) fn is_transient(self) -> bool {
        matches!(self, Self::CallFailed | Self::Timeout | Self::Throttled | Self::Unavailable | Self::BreakerOpen)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub(crate) cause: Cause,
    pub(crate) message: String,
    /// False when the record never had a fair try: it was turned away, or was the probe.
    pub(crate) uses_a_redrive: bool,
}

impl Failure {
    pub(crate) fn new(cause: Cause, message: impl Display) -> Self {
        const LONGEST_MESSAGE: usize = 500;
        let mut message = message.to_string();
        message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
        Self { cause, message, uses_a_redrive: true }
    }
}
