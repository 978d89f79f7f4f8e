//! A test's own topics, state directory and instances.

use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use rdkafka::admin::AdminOptions;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{Offset, TopicPartitionList};
use tempfile::TempDir;
use umavez::codec::{Ignored, Text};
use umavez::{CallContext, Config, Error, Guard, Instance, Topology};
use umavez_demo::RUNTIME;
use umavez_demo::kafka::{Cluster, Group, Reader, Row, Sender, TIMEOUT};
use umavez_demo::process::topics_of;

pub(crate) static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| {
    let brokers = std::env::var("UMAVEZ_TEST_BROKERS").unwrap_or_else(|_| "127.0.0.1:29092".into());
    Cluster::connect(&brokers).expect("these tests need Kafka: run scripts/test, or scripts/kafka start")
});

/// How the store `counts` keeps 99 for the key `a`.
pub(crate) const STORED_KEY: &[u8] = b"\x04\x06counts\x01a";
pub(crate) const NINETY_NINE: &[u8] = b"\x01\x63";

/// Only a broken test waits this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

#[track_caller]
pub(crate) fn wait_for(what: &str, mut has_happened: impl FnMut() -> bool) {
    let began = Instant::now();
    while !has_happened() {
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

pub(crate) fn stop(instance: Instance) {
    RUNTIME.block_on(instance.shutdown()).unwrap();
}

/// The error with which a start, or the instance that it gave, ends by itself.
pub(crate) fn refusal(started: Result<Instance, Error>) -> String {
    let ended =
        started.and_then(|instance| RUNTIME.block_on(async { instance.run_until(tokio::time::sleep(PATIENCE)).await }));
    ended.expect_err("the instance should have stopped").to_string()
}

#[track_caller]
pub(crate) fn assert_says(message: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| message.contains(part)), "{message}");
}

/// The transactional id of the instance that has this state directory.
pub(crate) fn identity(state_dir: &Path, application: &str) -> String {
    let file = std::fs::read_to_string(state_dir.join(application).join("instance")).unwrap();
    format!("{application}-{}", file.split_whitespace().last().unwrap())
}

pub(crate) fn values(rows: &[Row]) -> Vec<&str> {
    rows.iter().map(|row| &*row.value).collect()
}

#[derive(Clone, Default)]
pub(crate) struct Calls {
    total: Arc<AtomicUsize>,
    is_released: Arc<AtomicBool>,
}

impl Calls {
    pub(crate) fn total(&self) -> usize {
        self.total.load(Ordering::Relaxed)
    }

    /// Lets the calls for events that begin with `held` end.
    pub(crate) fn release(&self) {
        self.is_released.store(true, Ordering::Relaxed);
    }
}

pub(crate) struct App {
    pub(crate) cluster: &'static Cluster,
    pub(crate) id: String,
    pub(crate) input: String,
    pub(crate) output: String,
    pub(crate) dlq: String,
    pub(crate) dir: TempDir,
    pub(crate) sender: Sender,
}

impl App {
    pub(crate) fn new(partitions: i32) -> Self {
        Self::on(&CLUSTER, partitions, &[])
    }

    pub(crate) fn on(cluster: &'static Cluster, partitions: i32, settings: &[(&str, &str)]) -> Self {
        static SERIAL: AtomicUsize = AtomicUsize::new(0);
        let filter = std::env::var("RUST_LOG").unwrap_or_else(|_| "umavez=info,librdkafka=warn".into());
        _ = tracing_subscriber::fmt().with_test_writer().with_ansi(false).with_env_filter(filter).try_init();
        let id = format!(
            "umavez-test-{}-{:03}",
            jiff::Timestamp::now().as_microsecond(),
            SERIAL.fetch_add(1, Ordering::Relaxed)
        );
        let [input, output, dlq] = topics_of(&id);
        cluster.create_topic(&input, partitions, settings).unwrap();
        Self {
            sender: Sender::new(cluster, &input).unwrap(),
            dir: TempDir::new().unwrap(),
            cluster,
            id,
            input,
            output,
            dlq,
        }
    }

    pub(crate) fn internal(&self, suffix: &str) -> String {
        format!("{}-{}-{suffix}", self.id, self.input)
    }

    pub(crate) fn config(&self) -> Config {
        Config::new(&self.cluster.brokers, &self.id, self.dir.path())
    }

    pub(crate) fn try_start(&self, topology: Topology) -> Result<Instance, Error> {
        RUNTIME.block_on(topology.start(self.config()))
    }

    pub(crate) fn start(&self, topology: Topology) -> Instance {
        self.try_start(topology).unwrap()
    }

    pub(crate) fn start_with(&self, topology: Topology, change: impl FnOnce(&mut Config)) -> Instance {
        let mut config = self.config();
        change(&mut config);
        RUNTIME.block_on(topology.start(config)).unwrap()
    }

    pub(crate) fn start_another(&self, topology: Topology) -> Instance {
        self.start_with(topology, |config| config.state_dir.push("another"))
    }

    /// Runs until the group has no lag, and stops.
    pub(crate) fn drain(&self, topology: Topology) {
        let instance = self.start(topology);
        self.await_no_lag();
        stop(instance);
    }

    pub(crate) fn lose_disk(&self) {
        std::fs::remove_dir_all(self.dir.path()).unwrap();
    }

    pub(crate) fn counting(&self) -> Topology {
        let topology = Topology::new();
        let add_one = |(), count: &mut Option<u64>| *count.insert(count.unwrap_or(0) + 1);
        topology
            .stream(&self.input, Ignored)
            .dead_letters_to(&self.dlq)
            .stateful("counts", add_one)
            .to(&self.output, Text);
        topology
    }

    /// Writes each event again once its call has ended. The event `wait N` takes N milliseconds.
    pub(crate) fn calling(&self, calls: &Calls) -> Topology {
        let (topology, calls) = (Topology::new(), calls.clone());
        let guard = Guard { timeout: PATIENCE, deadline: PATIENCE, ..Guard::default() };
        let external = topology.external("echo", guard, move |event: String, _: CallContext| {
            calls.total.fetch_add(1, Ordering::Relaxed);
            let is_released = calls.is_released.clone();
            async move {
                while event.starts_with("held") && !is_released.load(Ordering::Relaxed) {
                    tokio::time::sleep(Duration::from_millis(10)).await;
                }
                assert_ne!(event, "panic");
                let wait = event.strip_prefix("wait ").map_or(0, |millis| millis.parse().unwrap());
                tokio::time::sleep(Duration::from_millis(wait)).await;
                Ok(event)
            }
        });
        let events = topology.stream(&self.input, Text).dead_letters_to(&self.dlq);
        events.call(&external, |event| event.clone()).map(|(_, echo)| echo).to(&self.output, Text);
        topology
    }

    pub(crate) fn send<'a>(&self, records: impl IntoIterator<Item = (&'a str, &'a str)>) {
        records.into_iter().for_each(|(key, value)| self.sender.send(key, value).unwrap());
        self.sender.flush().unwrap();
    }

    pub(crate) fn send_to(&self, partition: i32, key: &str, value: &str) {
        self.sender.send_with(|record| record.partition(partition).key(key).payload(value.as_bytes())).unwrap();
        self.sender.flush().unwrap();
    }

    /// In partition 0, as retention does.
    pub(crate) fn delete_input_before(&self, offset: i64) {
        let mut before = TopicPartitionList::new();
        before.add_partition_offset(&self.input, 0, Offset::Offset(offset)).unwrap();
        RUNTIME.block_on(self.cluster.admin.delete_records(&before, &AdminOptions::new())).unwrap();
    }

    pub(crate) fn grow_input(&self, partitions: usize) {
        let request = rdkafka::admin::NewPartitions::new(&self.input, partitions);
        RUNTIME.block_on(self.cluster.admin.create_partitions([&request], &AdminOptions::new())).unwrap()[0]
            .as_ref()
            .unwrap();
    }

    pub(crate) fn group(&self) -> Group<'static> {
        Group::new(self.cluster, &self.id, &self.input).unwrap()
    }

    #[track_caller]
    pub(crate) fn await_no_lag(&self) {
        let group = self.group();
        wait_for("no lag", || group.lag().is_ok_and(|lag| lag == 0));
    }

    /// Waits for at least `count` committed records, and gives all there are.
    #[track_caller]
    pub(crate) fn read(&self, topic: &str, count: usize) -> Vec<Row> {
        let mut reader = Reader::new(self.cluster, topic).unwrap();
        wait_for(&format!("{count} records in {topic}"), || reader.rows().unwrap().len() >= count);
        reader.rows().unwrap().to_vec()
    }
}

impl Drop for App {
    fn drop(&mut self) {
        _ = self.cluster.delete_topics(&self.id);
    }
}

/// Another transactional writer.
pub(crate) struct Rival(pub(crate) BaseProducer);

impl Rival {
    pub(crate) fn new(transactional_id: &str) -> Self {
        Self::on(&CLUSTER, transactional_id)
    }

    pub(crate) fn on(cluster: &Cluster, transactional_id: &str) -> Self {
        let producer: BaseProducer = cluster.settings().set("transactional.id", transactional_id).create().unwrap();
        producer.init_transactions(TIMEOUT).unwrap();
        Self(producer)
    }

    /// Leaves a transaction open, with one record in partition 0.
    pub(crate) fn write(&self, topic: &str, key: &[u8], value: &[u8]) -> &Self {
        self.write_to(topic, 0..1, key, value)
    }

    pub(crate) fn write_to(&self, topic: &str, partitions: Range<i32>, key: &[u8], value: &[u8]) -> &Self {
        self.0.begin_transaction().unwrap();
        partitions.for_each(|partition| {
            self.0.send(BaseRecord::to(topic).partition(partition).key(key).payload(value)).unwrap()
        });
        self.0.flush(TIMEOUT).unwrap();
        self
    }

    pub(crate) fn commit(&self) {
        self.0.commit_transaction(TIMEOUT).unwrap();
    }

    pub(crate) fn abort(&self) {
        self.0.abort_transaction(TIMEOUT).unwrap();
    }
}
