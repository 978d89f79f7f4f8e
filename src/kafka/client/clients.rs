//! The settings of each Kafka client. Several of librdkafka's defaults lose data or time.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rdkafka::config::{ClientConfig, RDKafkaLogLevel};
use rdkafka::error::KafkaError;
use rdkafka::metadata::Metadata;

use super::logger::Logger;
use super::tokens::Tokens;
use crate::config::{Config, GroupProtocol};
use crate::error::{Error, require};
use crate::sync::lock;
use crate::topology::Plan;

/// Bounds how long a dead owner's open transaction holds up readers.
pub(in crate::kafka) const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(10);

const FETCH_BYTES: usize = 4 << 20;

/// A guarantee depends on each of these, or on its alias.
const RESERVED: [&str; 32] = [
    "acks",
    "allow.auto.create.topics",
    "auto.commit.enable",
    "auto.offset.reset",
    "batch.size",
    "bootstrap.servers",
    "check.crcs",
    "delivery.report.only.error",
    "delivery.timeout.ms",
    "enable.auto.commit",
    "enable.auto.offset.store",
    "enable.gapless.guarantee",
    "enable.idempotence",
    "enable.partition.eof",
    "group.id",
    "group.instance.id",
    "group.protocol",
    "group.protocol.type",
    "group.remote.assignor",
    "isolation.level",
    "message.max.bytes",
    "message.timeout.ms",
    "metadata.broker.list",
    "partition.assignment.strategy",
    "partitioner",
    "queue.buffering.max.kbytes",
    "request.required.acks",
    "retry.backoff.max.ms",
    "retry.backoff.ms",
    "test.mock.num.brokers",
    "transaction.timeout.ms",
    "transactional.id",
];

#[derive(Clone)]
pub(in crate::kafka) struct Clients {
    config: Config,
    tokens: Option<Arc<Tokens>>,
    /// The configured addresses and the brokers last heard of. A recovery makes new clients, which must connect
    /// even if it is the configured broker that died.
    bootstrap: Arc<Mutex<String>>,
    /// Of all the inputs, as last seen.
    partitions: Arc<AtomicUsize>,
    /// Both the transactional id and the static member id.
    pub(in crate::kafka) identity: String,
}

type Properties<'a> = &'a [(&'a str, &'a str)];

const CONSUMER: Properties<'_> = &[
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    // `earliest` would skip deleted input with only a warning.
    ("auto.offset.reset", "error"),
    ("check.crcs", "true"),
    ("retry.backoff.ms", "20"),
    ("group.protocol", "classic"),
];

impl Clients {
    pub(in crate::kafka) fn new(
        config: &Config,
        instance_id: &str,
        tokens: Option<Arc<Tokens>>,
    ) -> Result<Self, Error> {
        require(!config.brokers.trim().is_empty(), || {
            "brokers is empty: name at least one, such as localhost:9092".into()
        })?;
        for (name, value) in &config.kafka.0 {
            require(!RESERVED.contains(&name.strip_prefix("topic.").unwrap_or(name)), || {
                format!("the Kafka property {name} cannot be set: exactly-once processing depends on it. Remove it.")
            })?;
            // The error's own text would show the value, which may be a secret under a mistyped name.
            if let Err(KafkaError::ClientConfig(_, problem, ..)) =
                ClientConfig::new().set(name, value).create_native_config()
            {
                return Err(Error::Config(format!("the Kafka property {name} is not valid: {problem}")));
            }
        }
        let mut config = config.clone();
        if tokens.is_some() {
            let property = |name| config.kafka.0.get(name).map(|value: &String| value.to_ascii_lowercase());
            let mechanism = property("sasl.mechanism").or_else(|| property("sasl.mechanisms"));
            let uses_sasl = property("security.protocol").is_some_and(|protocol| protocol.starts_with("sasl"));
            require(uses_sasl && mechanism.is_none_or(|mechanism| mechanism == "oauthbearer"), || {
                "oauth is set: set the Kafka property security.protocol to sasl_ssl, and no other sasl.mechanism".into()
            })?;
            config.kafka.0.remove("sasl.mechanisms");
            config.kafka.set("sasl.mechanism", "OAUTHBEARER");
        }
        let bootstrap = Arc::new(Mutex::new(config.brokers.clone()));
        let identity = format!("{}-{instance_id}", config.application_id);
        Ok(Self { identity, config, tokens, bootstrap, partitions: Arc::default() })
    }

    pub(in crate::kafka) fn note_partitions(&self, partitions: usize) {
        self.partitions.store(partitions, Relaxed);
    }

    pub(in crate::kafka) fn note_brokers(&self, metadata: &Metadata) {
        let addresses = metadata.brokers().iter().map(|broker| match broker.host() {
            ipv6 if ipv6.contains(':') => format!(",[{ipv6}]:{}", broker.port()),
            host => format!(",{host}:{}", broker.port()),
        });
        *lock(&self.bootstrap) = self.config.brokers.clone() + &addresses.collect::<String>();
    }

    pub(in crate::kafka) fn of_thread(&self, thread: usize) -> Self {
        let suffix = if thread == 0 { String::new() } else { format!("-{thread}") };
        Self { identity: self.identity.clone() + &suffix, ..self.clone() }
    }

    /// Another application's id may begin with this one's, but does not go on with a UUID.
    pub(in crate::kafka) fn is_of_this_application(&self, identity: &str) -> bool {
        let instance = identity.strip_prefix(&self.config.application_id).and_then(|rest| rest.strip_prefix('-'));
        instance
            .and_then(|instance| instance.get(..uuid::fmt::Hyphenated::LENGTH))
            .is_some_and(|id| uuid::Uuid::try_parse(id).is_ok())
    }

    pub(in crate::kafka) fn logger(&self) -> Logger {
        Logger::new(self.tokens.clone())
    }

    /// The user's properties go over `tuning`, and cannot touch `fixed`.
    fn settings(&self, tuning: Properties<'_>, fixed: &[Properties<'_>]) -> ClientConfig {
        let bootstrap = lock(&self.bootstrap).clone();
        let common = [
            ("bootstrap.servers", bootstrap.as_str()),
            ("client.id", &self.config.application_id),
            ("allow.auto.create.topics", "false"),
            ("socket.nagle.disable", "true"),
            ("socket.keepalive.enable", "true"),
            ("reconnect.backoff.ms", "20"),
            ("reconnect.backoff.max.ms", "1000"),
            // A broker that hangs closes no connection, and the defaults would wait for it for minutes.
            ("socket.timeout.ms", "10000"),
            ("socket.connection.setup.timeout.ms", "10000"),
            ("topic.metadata.refresh.interval.ms", "10000"),
            ("coordinator.query.interval.ms", "5000"),
        ];
        let users = self.config.kafka.0.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let mut settings = ClientConfig::new();
        for (name, value) in common.into_iter().chain(tuning.iter().copied()).chain(users).chain(fixed.concat()) {
            settings.set(name, value);
        }
        settings.set_log_level(if settings.get("debug").is_some() {
            RDKafkaLogLevel::Debug
        } else {
            RDKafkaLogLevel::Warning
        });
        settings
    }

    pub(in crate::kafka) fn admin(&self) -> ClientConfig {
        self.settings(&[], &[])
    }

    /// Answers rebalances and supplies the group metadata that fences a transaction.
    pub(in crate::kafka) fn member(&self) -> ClientConfig {
        let group = ("group.id", self.config.application_id.as_str());
        if self.config.group_protocol == GroupProtocol::Consumer {
            // Not static: that member could neither leave, nor come back from a kill before its session ends.
            return self.settings(&[], &[CONSUMER, &[group, ("group.protocol", "consumer")]]);
        }
        let own =
            [group, ("group.instance.id", &self.identity), ("partition.assignment.strategy", "cooperative-sticky")];
        // Others hear of a rebalance by their heartbeats, so a partition that moves waits for one.
        let tuning = [("session.timeout.ms", "10000"), ("heartbeat.interval.ms", "250")];
        self.settings(&tuning, &[CONSUMER, &own])
    }

    /// Reads partitions that it is given by hand, and never joins the group.
    pub(in crate::kafka) fn reader(&self) -> ClientConfig {
        self.reader_with("20", 256 << 10)
    }

    /// The same for an engine. Calls hold its reading back anyway, and most of what an idle instance costs is fetches.
    pub(in crate::kafka) fn fetcher(&self, plan: &Plan) -> ClientConfig {
        if plan.externals.is_empty() { self.reader() } else { self.reader_with("60", 128 << 10) }
    }

    fn reader_with(&self, wait_ms: &str, most_bytes: usize) -> ClientConfig {
        // Each partition's queue holds a fetch, which takes ten times as much once librdkafka has unpacked it.
        let each = (FETCH_BYTES / self.partitions.load(Relaxed).max(1)).clamp(32 << 10, most_bytes).to_string();
        let tuning = [
            // A long poll on an idle partition holds up all others on its broker.
            ("fetch.wait.max.ms", wait_ms),
            ("fetch.queue.backoff.ms", "2"),
            ("fetch.error.backoff.ms", "100"),
            // These three are for each partition. The first counts only values, so the second bounds keys and headers.
            ("queued.max.messages.kbytes", "1024"),
            ("queued.min.messages", "256"),
            ("max.partition.fetch.bytes", &each),
            ("fetch.max.bytes", &FETCH_BYTES.to_string()),
        ];
        let own = [
            ("group.id", self.config.application_id.as_str()),
            ("isolation.level", "read_committed"),
            ("enable.partition.eof", "true"),
        ];
        self.settings(&tuning, &[CONSUMER, &own])
    }

    /// Has one partition, which is nearly always idle.
    pub(in crate::kafka) fn listener(&self) -> ClientConfig {
        self.reader_with("1000", 256 << 10)
    }

    /// Follows global tables. While a partition's queue is full, the others' long poll holds up its next fetch.
    pub(in crate::kafka) fn follower(&self) -> ClientConfig {
        self.reader_with("100", 256 << 10)
    }

    /// Asks for ends and offsets without waiting for open transactions. It restores nothing.
    pub(in crate::kafka) fn scout(&self) -> ClientConfig {
        self.settings(
            &[],
            &[CONSUMER, &[("group.id", &self.config.application_id), ("isolation.level", "read_uncommitted")]],
        )
    }

    /// librdkafka does not split a batch that is over its topic's limit, hence `max_batch_bytes`.
    pub(in crate::kafka) fn transactional(&self, identity: &str, max_batch_bytes: usize) -> ClientConfig {
        let tuning = [
            ("linger.ms", "20"),
            ("compression.codec", "lz4"),
            ("queue.buffering.max.messages", "50000"),
            ("batch.num.messages", "10000"),
        ];
        let (timeout, batch) =
            (TRANSACTION_TIMEOUT.as_millis().to_string(), max_batch_bytes.min(512 << 10).to_string());
        let own = [
            ("transactional.id", identity),
            // librdkafka refuses a longer one.
            ("socket.timeout.ms", &timeout),
            ("transaction.timeout.ms", &timeout),
            ("batch.size", &batch),
            // Each record is checked against its own topic's limit instead.
            ("message.max.bytes", "1000000000"),
            ("partitioner", "murmur2_random"),
        ];
        self.settings(&tuning, &[&own])
    }

    /// For an operator's commands.
    pub(in crate::kafka) fn publisher(&self, max_batch_bytes: usize) -> ClientConfig {
        let mut settings = self.transactional("", max_batch_bytes);
        settings.remove("transactional.id").remove("transaction.timeout.ms");
        settings.set("enable.idempotence", "true").set("queue.buffering.max.kbytes", "32768");
        settings.set("message.timeout.ms", "30000");
        settings
    }

    pub(in crate::kafka) fn journal(&self) -> ClientConfig {
        let own = [
            ("enable.idempotence", "true"),
            ("linger.ms", "0"),
            ("message.timeout.ms", "0"),
            ("batch.size", "500000"),
            ("queue.buffering.max.messages", "0"),
        ];
        self.settings(&[], &[&own])
    }
}
