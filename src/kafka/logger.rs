//! Sends a client's own messages to `tracing`, and remembers its last complaint.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

/// A client with no broker complains dozens of times a second.
const QUIET: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Logger(Mutex<Complaints>);

#[derive(Default)]
struct Complaints {
    last: String,
    logged_at: Option<Instant>,
}

impl Logger {
    pub(super) fn last_complaint(&self) -> String {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).last.clone()
    }
}

impl ClientContext for Logger {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        // `CONFWARN` is about a consumer's property given to a producer, and `FAIL` comes as an error too.
        if level as i32 <= RDKafkaLogLevel::Warning as i32 && !matches!(facility, "CONFWARN" | "FAIL") {
            tracing::warn!(target: "librdkafka", facility, "{message}");
        } else {
            tracing::debug!(target: "librdkafka", facility, "{message}");
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        if !matches!(
            error.rdkafka_error_code(),
            Some(RDKafkaErrorCode::AllBrokersDown | RDKafkaErrorCode::PartitionEOF)
        ) {
            let mut complaints = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            reason.clone_into(&mut complaints.last);
            if complaints.logged_at.is_none_or(|at| at.elapsed() >= QUIET) {
                complaints.logged_at = Some(Instant::now());
                tracing::warn!(target: "librdkafka", "{reason}");
            }
        }
    }
}

impl ConsumerContext for Logger {}

/// Gives a context with a field `logger` the same behaviour.
macro_rules! logs_through_logger {
    ($context:ty) => {
        impl rdkafka::ClientContext for $context {
            fn log(&self, level: rdkafka::config::RDKafkaLogLevel, facility: &str, message: &str) {
                self.logger.log(level, facility, message);
            }

            fn error(&self, error: rdkafka::error::KafkaError, reason: &str) {
                self.logger.error(error, reason);
            }
        }
    };
}
pub(super) use logs_through_logger;
