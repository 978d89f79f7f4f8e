//! Waiting for Kafka: for as long as it takes, but never in silence, and never where only a person
//! can help.

use std::fmt::Display;
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};

use crate::error::Error;
use crate::hush::Hush;
use crate::restore::Interrupted;
use crate::sync::lock;

/// For one request, after which a cancellation is noticed.
pub(in crate::kafka) const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);

const FIRST_COMPLAINT: Duration = Duration::from_secs(5);

pub(in crate::kafka) const TWIN: &str = "Another process runs with this instance's identity, on a copy of its state directory. \
                               Give each instance a state directory of its own, which may be empty.";

#[derive(Clone, Default)]
pub(crate) struct Cancel(Arc<(Mutex<bool>, Condvar)>);

impl Cancel {
    pub(crate) fn cancel(&self) {
        *lock(&self.0.0) = true;
        self.0.1.notify_all();
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        *lock(&self.0.0)
    }

    /// Ends early if it is cancelled.
    pub(crate) fn sleep(&self, length: Duration) -> Result<(), Interrupted> {
        drop(self.0.1.wait_timeout_while(lock(&self.0.0), length, |is_cancelled| !*is_cancelled));
        self.check()
    }

    pub(crate) fn check(&self) -> Result<(), Interrupted> {
        if self.is_cancelled() { Err(Interrupted::Cancelled) } else { Ok(()) }
    }
}

pub(in crate::kafka) fn code_of(error: &KafkaError) -> Option<Code> {
    match error {
        KafkaError::AdminOp(code) => Some(*code),
        KafkaError::Transaction(error) => Some(error.code()),
        other => other.rdkafka_error_code(),
    }
}

/// The error to stop with, if trying again cannot help.
pub(in crate::kafka) fn hopeless(doing: impl Display, error: &KafkaError) -> Option<Error> {
    let advice = match code_of(error)? {
        Code::TopicAuthorizationFailed
        | Code::GroupAuthorizationFailed
        | Code::ClusterAuthorizationFailed
        | Code::TransactionalIdAuthorizationFailed => "Grant this application's principal the right to it.",
        Code::InvalidTransactionTimeout => "Raise the broker's transaction.max.timeout.ms to 10 s or more.",
        Code::InvalidSessionTimeout => "Set the Kafka property session.timeout.ms to a value that the broker allows.",
        Code::InconsistentGroupProtocol => "Another kind of consumer uses this group: choose another application id.",
        Code::UnsupportedFeature | Code::UnsupportedVersion => "Use a newer broker.",
        _ => return None,
    };
    Some(Error::Kafka(format!("cannot {doing}: {error}. {advice}")))
}

#[derive(Clone, Default)]
pub(in crate::kafka) struct Patience {
    pub(in crate::kafka) cancel: Cancel,
    /// For each wait. A running instance has none: it outwaits any outage.
    pub(in crate::kafka) limit: Option<Duration>,
}

impl Patience {
    pub(in crate::kafka) fn until_done<T>(
        &self,
        doing: &str,
        mut attempt: impl FnMut() -> KafkaResult<T>,
    ) -> Result<T, Interrupted> {
        let began = Instant::now();
        let mut complaints = Hush::default();
        let mut pause = Duration::from_millis(10);
        while !self.cancel.is_cancelled() {
            let error = match attempt() {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            if let Some(error) = hopeless(doing, &error) {
                return Err(error.into());
            }
            if self.limit.is_some_and(|limit| limit <= began.elapsed()) {
                return Err(Error::Kafka(format!("cannot {doing}: {error}.")).into());
            }
            if began.elapsed() >= FIRST_COMPLAINT && complaints.allows(crate::kafka::now().unix_ms) {
                tracing::warn!(%error, "still trying to {doing}");
            }
            self.cancel.sleep(pause)?;
            pause = (pause * 2).min(Duration::from_millis(200));
        }
        Err(Interrupted::Cancelled)
    }
}
