//! What every client's context does: sends its messages to `tracing`, remembers its last complaint, and
//! gives it the OAuth token.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::client::OAuthToken;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{DeliveryResult, ProducerContext};

use super::tokens::Tokens;
use crate::hush::Hush;
use crate::kafka::now;
use crate::sync::lock;

pub(in crate::kafka) struct Logger {
    complaints: Mutex<Complaints>,
    tokens: Option<Arc<Tokens>>,
    messages: AtomicU64,
}

#[derive(Default)]
struct Complaints {
    last: String,
    /// A client with no broker complains dozens of times a second.
    errors: Hush,
    warnings: Hush,
}

impl Logger {
    pub(in crate::kafka) fn new(tokens: Option<Arc<Tokens>>) -> Self {
        Self { complaints: Mutex::default(), tokens, messages: AtomicU64::new(0) }
    }

    pub(in crate::kafka) fn last_complaint(&self) -> String {
        lock(&self.complaints).last.clone()
    }
}

impl ClientContext for Logger {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn generate_oauth_token(&self, _: Option<&str>) -> Result<OAuthToken, Box<dyn std::error::Error>> {
        Ok(self.tokens.as_ref().ok_or("OAUTHBEARER needs a source of tokens: set `Config::oauth`")?.current())
    }

    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.messages.fetch_add(1, Relaxed);
        // `CONFWARN` is about a consumer's property given to a producer, `FAIL` comes as an error too, and the
        // committer reports what matters of `GETPID` and `TXNERR`: a refusal in a rebalance does not.
        if level as i32 <= RDKafkaLogLevel::Warning as i32
            && !matches!(facility, "CONFWARN" | "FAIL" | "GETPID" | "TXNERR")
            && lock(&self.complaints).warnings.allows(now().unix_ms)
        {
            tracing::warn!(target: "librdkafka", facility, "{message}");
        } else {
            tracing::debug!(target: "librdkafka", facility, "{message}");
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.messages.fetch_add(1, Relaxed);
        if !matches!(
            error.rdkafka_error_code(),
            Some(RDKafkaErrorCode::AllBrokersDown | RDKafkaErrorCode::PartitionEOF)
        ) {
            let mut complaints = lock(&self.complaints);
            reason.clone_into(&mut complaints.last);
            if complaints.errors.allows(now().unix_ms) {
                tracing::warn!(target: "librdkafka", "{reason}");
            }
        }
    }
}

impl ConsumerContext for Logger {}

/// Lets a consumer log, and refresh its credentials. No record comes this way. With no broker it queues
/// complaints all the time, which would fill the memory.
pub(in crate::kafka) fn serve(consumer: &BaseConsumer<Logger>) {
    // A poll handles one event, and does not say whether it did.
    let messages = || consumer.context().messages.load(Relaxed);
    for _ in 0..1000 {
        let before = messages();
        (0..4).for_each(|_| _ = consumer.poll(Duration::ZERO));
        if messages() == before {
            return;
        }
    }
}

impl ProducerContext for Logger {
    type DeliveryOpaque = usize;

    fn delivery(&self, _: &DeliveryResult<'_>, _: usize) {}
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
pub(in crate::kafka) use logs_through_logger;
