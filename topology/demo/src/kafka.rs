//! Kafka as an operator or another service uses it. Nothing here goes through umavez.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::Headers;
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};

use crate::RUNTIME;

/// For any one request.
pub const TIMEOUT: Duration = Duration::from_secs(30);

/// Tries until `attempt` succeeds, for up to `TIMEOUT`.
pub fn eventually<T, E>(mut attempt: impl FnMut() -> Result<T, E>) -> Result<T, E> {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        match attempt() {
            Err(_) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(50)),
            result => return result,
        }
    }
}

/// A cluster that has answered.
pub struct Cluster {
    /// The bootstrap addresses.
    pub brokers: String,
    /// For what has no method here.
    pub admin: AdminClient<DefaultClientContext>,
}

fn settings(brokers: &str) -> ClientConfig {
    // Keeps OpenSSL from freeing, at exit, what librdkafka's threads still use.
    openssl_sys::init();
    let mut settings = ClientConfig::new();
    settings
        .set("bootstrap.servers", brokers)
        .set("allow.auto.create.topics", "false")
        .set("reconnect.backoff.ms", "20");
    settings
}

impl Cluster {
    /// Fails if no broker answers.
    pub fn connect(brokers: &str) -> anyhow::Result<Self> {
        let admin: AdminClient<_> = settings(brokers).create()?;
        admin.inner().fetch_metadata(None, TIMEOUT).with_context(|| format!("no Kafka answers at {brokers}"))?;
        Ok(Self { brokers: brokers.to_owned(), admin })
    }

    /// The start of any client's settings.
    pub fn settings(&self) -> ClientConfig {
        settings(&self.brokers)
    }

    /// Does nothing if the topic exists, and returns once it is usable.
    pub fn create_topic(&self, name: &str, partitions: i32, settings: &[(&str, &str)]) -> anyhow::Result<()> {
        let topic = NewTopic::new(name, partitions, TopicReplication::Fixed(-1));
        let topic = settings.iter().fold(topic, |topic, (setting, value)| topic.set(setting, value));
        match eventually(|| RUNTIME.block_on(self.admin.create_topics([&topic], &AdminOptions::new())))?.pop() {
            Some(Err((_, code))) if code != RDKafkaErrorCode::TopicAlreadyExists => {
                bail!("cannot create {name}: {code}")
            }
            _ => eventually(|| self.extents(name)).map(drop),
        }
    }

    /// Deletes every topic whose name starts with `prefix`.
    pub fn delete_topics(&self, prefix: &str) -> anyhow::Result<()> {
        let names = || -> anyhow::Result<Vec<String>> {
            let metadata = self.admin.inner().fetch_metadata(None, TIMEOUT)?;
            Ok(metadata
                .topics()
                .iter()
                .map(|topic| topic.name().to_owned())
                .filter(|name| name.starts_with(prefix))
                .collect())
        };
        eventually(|| {
            let names = names()?;
            if names.is_empty() {
                return Ok(());
            }
            RUNTIME.block_on(
                self.admin.delete_topics(&names.iter().map(String::as_str).collect::<Vec<_>>(), &AdminOptions::new()),
            )?;
            bail!("cannot delete {names:?}")
        })
    }

    /// The first offset and the last stable offset of each partition.
    pub fn extents(&self, topic: &str) -> anyhow::Result<Vec<(i64, i64)>> {
        let client = self.admin.inner();
        let metadata = client.fetch_metadata(Some(topic), TIMEOUT)?;
        let count = metadata.topics().first().map(|topic| topic.partitions().len()).filter(|&count| count > 0);
        let count = count.with_context(|| format!("the topic {topic} does not exist"))?;
        Ok((0..count as i32)
            .map(|partition| client.fetch_watermarks(topic, partition, TIMEOUT))
            .collect::<Result<_, _>>()?)
    }

    /// Whether no transaction is open on the topic.
    pub fn is_stable(&self, topic: &str) -> anyhow::Result<bool> {
        let (extents, eager) = (self.extents(topic)?, self.consumer("reader", "read_uncommitted")?);
        let ends = (0..).zip(&extents).map(|(partition, _)| eager.fetch_watermarks(topic, partition, TIMEOUT));
        Ok(ends.collect::<Result<Vec<_>, _>>()? == extents)
    }

    /// Reads the whole of a topic that exists or soon will, with `read_committed`.
    pub fn follow(&self, topic: &str) -> anyhow::Result<BaseConsumer> {
        let (consumer, mut list) = (self.consumer("reader", "read_committed")?, TopicPartitionList::new());
        list.add_partition_range(topic, 0, eventually(|| self.extents(topic))?.len() as i32 - 1);
        list.set_all_offsets(Offset::Beginning)?;
        consumer.fetch_metadata(Some(topic), TIMEOUT)?;
        consumer.assign(&list)?;
        Ok(consumer)
    }

    fn consumer(&self, group: &str, isolation: &str) -> anyhow::Result<BaseConsumer> {
        let mut settings = self.settings();
        settings.set("group.id", group).set("isolation.level", isolation).set("enable.auto.commit", "false");
        settings.set("enable.partition.eof", "true").set("fetch.wait.max.ms", "20");
        Ok(settings.set("fetch.queue.backoff.ms", "10").create()?)
    }
}

/// A consumer group on one topic, as Kafka's own tools see it.
pub struct Group<'a> {
    cluster: &'a Cluster,
    topic: String,
    consumer: BaseConsumer,
}

impl<'a> Group<'a> {
    /// Does not join it.
    pub fn new(cluster: &'a Cluster, group: &str, topic: &str) -> anyhow::Result<Self> {
        Ok(Self { cluster, topic: topic.to_owned(), consumer: cluster.consumer(group, "read_uncommitted")? })
    }

    /// For each partition, its committed offset (or else its first) and its end.
    pub fn positions(&self) -> anyhow::Result<Vec<(i64, i64)>> {
        let extents = self.cluster.extents(&self.topic)?;
        let offsets = self.committed(extents.len() as i32)?.into_iter();
        Ok(offsets.zip(extents).map(|(offset, (start, end))| (offset.unwrap_or(start), end)).collect())
    }

    /// Of the topic's first `partitions`, in one request.
    pub fn committed(&self, partitions: i32) -> anyhow::Result<Vec<Option<i64>>> {
        let mut list = TopicPartitionList::new();
        list.add_partition_range(&self.topic, 0, partitions - 1);
        let committed = self.consumer.committed_offsets(list, TIMEOUT)?;
        Ok(committed.elements().iter().map(|element| element.offset().to_raw().filter(|&it| it >= 0)).collect())
    }

    /// The sum over the partitions.
    pub fn lag(&self) -> anyhow::Result<i64> {
        Ok(self.positions()?.iter().map(|(offset, end)| (end - offset).max(0)).sum())
    }

    /// As `kafka-consumer-groups.sh --reset-offsets --to-earliest`: it needs the group to be empty.
    pub fn reset_to_earliest(&self) -> anyhow::Result<()> {
        self.reset_to(&self.cluster.extents(&self.topic)?.into_iter().map(|(start, _)| start).collect::<Vec<_>>())
    }

    /// The same, to one offset for each partition.
    pub fn reset_to(&self, offsets: &[i64]) -> anyhow::Result<()> {
        let mut list = TopicPartitionList::new();
        for (partition, &offset) in offsets.iter().enumerate() {
            list.add_partition_offset(&self.topic, partition as i32, Offset::Offset(offset))?;
        }
        eventually(|| self.consumer.commit(&list, CommitMode::Sync)).context("cannot reset the group's offsets")
    }
}

/// Writes to one topic.
pub struct Sender {
    topic: String,
    producer: BaseProducer<FirstFailure>,
}

#[derive(Default)]
struct FirstFailure(OnceLock<KafkaError>);

impl ClientContext for FirstFailure {}

impl ProducerContext for FirstFailure {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            self.0.get_or_init(|| error.clone());
        }
    }
}

impl Sender {
    /// Partitions by key as Java does.
    pub fn new(cluster: &Cluster, topic: &str) -> anyhow::Result<Self> {
        Self::lingering(cluster, topic, Duration::from_millis(1))
    }

    /// The same, with batches that grow for so long.
    pub fn lingering(cluster: &Cluster, topic: &str, linger: Duration) -> anyhow::Result<Self> {
        let mut settings = cluster.settings();
        settings
            .set("enable.idempotence", "true")
            .set("partitioner", "murmur2_random")
            .set("linger.ms", linger.as_millis().to_string())
            .set("compression.codec", "lz4");
        Ok(Self { topic: topic.to_owned(), producer: settings.create_with_context(FirstFailure::default())? })
    }

    /// Queues a record.
    pub fn send(&self, key: &str, value: impl AsRef<[u8]>) -> anyhow::Result<()> {
        self.send_with(|record| record.key(key).payload(value.as_ref()))
    }

    /// Queues the record that `fill` makes of an empty one.
    pub fn send_with<'a>(
        &'a self,
        fill: impl FnOnce(BaseRecord<'a, str, [u8]>) -> BaseRecord<'a, str, [u8]>,
    ) -> anyhow::Result<()> {
        if self.producer.in_flight_count() > 50_000 {
            self.flush()?;
        }
        self.producer.send(fill(BaseRecord::to(&self.topic))).map_err(|(error, _)| error.into())
    }

    /// Waits until Kafka has all that was queued.
    pub fn flush(&self) -> anyhow::Result<()> {
        let deadline = Instant::now() + TIMEOUT;
        while self.producer.in_flight_count() > 0 && Instant::now() < deadline {
            self.producer.poll(Duration::from_millis(2));
        }
        match self.producer.context().0.get() {
            None if self.producer.in_flight_count() == 0 => Ok(()),
            None => Err(anyhow!("Kafka takes no records for {}", self.topic)),
            Some(error) => Err(anyhow!("cannot write to {}: {error}", self.topic)),
        }
    }
}

/// A committed record.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Row {
    pub partition: i32,
    pub offset: i64,
    pub timestamp: Option<i64>,
    pub key: String,
    pub value: String,
    pub headers: HashMap<String, String>,
    /// With repeated names.
    pub header_count: usize,
}

impl Row {
    /// Empty if there is none.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }
}

/// Reads a whole topic with `read_committed`, and keeps what it read.
pub struct Reader<'a> {
    cluster: &'a Cluster,
    topic: String,
    consumer: BaseConsumer,
    rows: Vec<Row>,
}

impl<'a> Reader<'a> {
    /// Waits for the topic to exist.
    pub fn new(cluster: &'a Cluster, topic: &str) -> anyhow::Result<Self> {
        Ok(Self { cluster, topic: topic.to_owned(), consumer: cluster.follow(topic)?, rows: Vec::new() })
    }

    /// Every record committed by now, in each partition's order.
    pub fn rows(&mut self) -> anyhow::Result<&[Row]> {
        // A partition whose leader has just changed tells no offsets.
        let (extents, deadline) = (eventually(|| self.cluster.extents(&self.topic))?, Instant::now() + TIMEOUT);
        while Instant::now() < deadline {
            let positions = self.consumer.position()?;
            let is_read = |element: &rdkafka::topic_partition_list::TopicPartitionListElem<'_>| {
                let (start, end) = extents[element.partition() as usize];
                element.offset().to_raw().unwrap_or(0).max(start) >= end
            };
            if positions.elements().iter().all(is_read) {
                return Ok(&self.rows);
            }
            while let Some(Ok(message)) = self.consumer.poll(Duration::from_millis(2)) {
                let text = |bytes: Option<&[u8]>| String::from_utf8_lossy(bytes.unwrap_or_default()).into_owned();
                let headers = message.headers().into_iter().flat_map(Headers::iter);
                self.rows.push(Row {
                    partition: message.partition(),
                    offset: message.offset(),
                    timestamp: message.timestamp().to_millis(),
                    key: text(message.key()),
                    value: text(message.payload()),
                    header_count: message.headers().map_or(0, Headers::count),
                    headers: headers.map(|header| (header.key.to_owned(), text(header.value))).collect(),
                });
            }
        }
        bail!("cannot read {} to its end", self.topic)
    }
}
