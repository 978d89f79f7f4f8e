//! What every client's context does: sends its messages to `tracing`, remembers its last complaint, and
//! gives it the OAuth token.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rdkafka::ClientContext;
use rdkafka::client::OAuthToken;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{DeliveryResult, ProducerContext};

use super::lock;
use super::tokens::Tokens;

/// A client with no broker complains dozens of times a second.
const QUIET: Duration = Duration::from_secs(10);

pub(super) struct Logger {
    complaints: Mutex<Complaints>,
    tokens: Option<Arc<Tokens>>,
}

#[derive(Default)]
struct Complaints {
    last: String,
    logged_at: Option<Instant>,
}

impl Logger {
    pub(super) fn new(tokens: Option<Arc<Tokens>>) -> Self {
        Self { complaints: Mutex::default(), tokens }
    }

    pub(super) fn last_complaint(&self) -> String {
        lock(&self.complaints).last.clone()
    }
}

impl ClientContext for Logger {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn generate_oauth_token(&self, _: Option<&str>) -> Result<OAuthToken, Box<dyn std::error::Error>> {
        Ok(self.tokens.as_ref().ok_or("OAUTHBEARER needs a source of tokens: set `Config::oauth`")?.current())
    }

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
            let mut complaints = lock(&self.complaints);
            reason.clone_into(&mut complaints.last);
            if complaints.logged_at.is_none_or(|at| at.elapsed() >= QUIET) {
                complaints.logged_at = Some(Instant::now());
                tracing::warn!(target: "librdkafka", "{reason}");
            }
        }
    }
}

impl ConsumerContext for Logger {}

impl ProducerContext for Logger {
    type DeliveryOpaque = ();

    fn delivery(&self, _: &DeliveryResult<'_>, (): ()) {}
}

/// Gives a context with a field `logger` the same behaviour.
macro_rules! logs_through_logger {
    ($context:ty) => {
        impl rdkafka::ClientContext for $context {
            const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

            fn generate_oauth_token(
                &self,
                settings: Option<&str>,
            ) -> Result<rdkafka::client::OAuthToken, Box<dyn std::error::Error>> {
                self.logger.generate_oauth_token(settings)
            }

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
