//! The settings of an instance.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use crate::erasure_key::ErasureKey;
use crate::error::{Error, require};
use crate::oauth::OAuth;
use crate::time::LONGEST;

/// Where an instance runs and within which bounds. Make one with [`Config::new`], then set fields.
///
/// ```
/// let mut config = umavez::Config::new("kafka-1:9093,kafka-2:9093", "risk", "/var/lib/risk");
/// config.memory = 512 << 20;
/// config.kafka.set("security.protocol", "ssl").set("ssl.ca.location", "/etc/kafka/ca.pem");
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// Bootstrap addresses, separated by commas.
    pub brokers: String,
    /// The consumer group, and the prefix of internal topics and transactional ids.
    pub application_id: String,
    /// Holds RocksDB and the instance's identity, in a folder named after the application.
    /// Each instance needs its own.
    pub state_dir: PathBuf,
    /// Where an application that has never committed starts. If unset it starts at the earliest
    /// record, but refuses when over 100,000 are waiting and the stream makes calls.
    pub start_from: Option<StartFrom>,
    /// When transient dead letters are tried again.
    pub redrive: Redrive,
    /// Lets a replay by Kafka's reset tool run on top of the present state of the topology's own stores.
    /// Otherwise such a replay stops the instance, because it would count the same records again.
    pub keep_state_on_replay: bool,
    /// How records move the stream time, which closes windows and fires timers.
    pub event_time: EventTime,
    /// Bytes for unfinished records, batches, caches and RocksDB. Default: 128 MiB.
    pub memory: usize,
    /// How many threads run steps. Each is a member of the group, and gets an even share of `memory`
    /// and of the call slots, so one with no partition wastes its share. Default: 1.
    pub threads: usize,
    /// How the group shares out partitions. Default: [`GroupProtocol::Classic`].
    pub group_protocol: GroupProtocol,
    /// How long the start waits for a broker. Default: 30 s.
    pub connect_timeout: Duration,
    /// How long a graceful stop may take. Default: 25 s.
    /// Calls in flight are waited for beyond it, up to their guard's `drain`.
    pub shutdown_timeout: Duration,
    /// librdkafka properties for every client, such as those of TLS and SASL.
    pub kafka: KafkaProperties,
    /// Where tokens come from, for brokers that ask for SASL/OAUTHBEARER.
    pub oauth: Option<OAuth>,
    /// Lets keys and events be erased. Every instance and every operator needs the same one.
    pub erasure_key: Option<ErasureKey>,
    /// The name of the program, if it has the operator's commands. Errors then name those, not Kafka's scripts.
    pub program: Option<String>,
    /// Where other instances can reach this one's own server, such as `10.0.0.7:8080`. The library does not listen
    /// there: it only tells those who ask which instance owns a key. At most 255 bytes.
    pub address: Option<String>,
}

impl Config {
    /// The default settings.
    pub fn new(brokers: impl Into<String>, application_id: impl Into<String>, state_dir: impl Into<PathBuf>) -> Self {
        Self {
            brokers: brokers.into(),
            application_id: application_id.into(),
            state_dir: state_dir.into(),
            start_from: None,
            redrive: Redrive::default(),
            keep_state_on_replay: false,
            event_time: EventTime::default(),
            memory: 128 << 20,
            threads: 1,
            group_protocol: GroupProtocol::Classic,
            connect_timeout: Duration::from_secs(30),
            shutdown_timeout: Duration::from_secs(25),
            kafka: KafkaProperties::default(),
            oauth: None,
            erasure_key: None,
            program: None,
            address: None,
        }
    }

    pub(crate) fn memory_per_thread(&self) -> usize {
        self.memory / self.threads
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        require((1..=256).contains(&self.threads), || "threads must be from 1 to 256".into())?;
        require(self.memory_per_thread() >= 16 << 20, || "memory must be at least 16 MiB for each thread".into())?;
        require(self.address.as_ref().is_none_or(|it| it.len() <= 255), || {
            "the address must be at most 255 bytes".into()
        })?;
        let longest = self.connect_timeout.max(self.shutdown_timeout).max(self.redrive.delay);
        let longest = longest.max(self.event_time.idle_after.unwrap_or_default());
        require(longest <= LONGEST, || "timeouts and the redrive delay must be under 100 years".into())?;
        require(self.redrive.limit > 0, || {
            "the redrive limit must be at least 1; to have no redrives, turn them off".into()
        })
    }
}

/// Kafka's two protocols for consumer groups. The guarantees are the same under both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupProtocol {
    /// A restart causes no rebalance, and a dead instance is replaced after 10 s.
    Classic,
    /// KIP-848, for Kafka 4.0 and later. A rebalance waits only for the instances that it concerns, but the
    /// broker sets the pace: by default a killed instance's partitions wait 45 s, even if it restarts.
    Consumer,
}

/// The first position of a new application.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StartFrom {
    /// The oldest record that Kafka still has.
    Earliest,
    /// The records written from now on.
    Latest,
    /// The first record with this timestamp or a later one.
    Time(SystemTime),
}

/// When transient dead letters are decided by themselves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Redrive {
    /// Whether they are at all. Default: yes.
    pub automatic: bool,
    /// The least wait before a first redrive. Each further one waits four times as long.
    /// Default: 30 s.
    pub delay: Duration,
    /// A letter that fails this many redrives is parked as permanent. Default: 5.
    pub limit: u32,
}

impl Default for Redrive {
    fn default() -> Self {
        Self { automatic: true, delay: Duration::from_secs(30), limit: 5 }
    }
}

impl Redrive {
    pub(crate) fn wait_after(&self, redrives: u32) -> Duration {
        self.delay.saturating_mul(4u32.saturating_pow(redrives)).min(LONGEST)
    }
}

/// How records move a partition's stream time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EventTime {
    /// A timestamp further than this ahead of the stream time moves it only if the next record's is too. One this far
    /// ahead of the wall clock never does. Default: 10 minutes.
    pub longest_leap: Duration,
    /// Once a partition has had no record for this long, its stream time runs on with the wall clock, so that its windows
    /// close. Records that a stalled producer sends afterwards may then be late. Default: never.
    pub idle_after: Option<Duration>,
}

impl Default for EventTime {
    fn default() -> Self {
        Self { longest_leap: Duration::from_secs(600), idle_after: None }
    }
}

/// librdkafka properties. Those that a guarantee depends on are refused at the start.
/// `Debug` shows only the names, since values may be secrets.
#[derive(Clone, Default)]
pub struct KafkaProperties(pub(crate) BTreeMap<String, String>);

impl KafkaProperties {
    /// Sets one property, such as `security.protocol`.
    pub fn set(&mut self, name: impl Into<String>, value: impl Into<String>) -> &mut Self {
        self.0.insert(name.into(), value.into());
        self
    }
}

impl fmt::Debug for KafkaProperties {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}
