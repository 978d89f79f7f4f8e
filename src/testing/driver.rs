//! The test driver as users see it.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::disk::Disk;
use super::fate::CommitFault;
use super::script::Script;
use super::world::{World, group_for};
use super::{Reply, TestRecord};
use crate::engine::Engine;
use crate::ids::{Offset, Partition, TopicId};
use crate::record::Outgoing;
use crate::restore::GroupOffset;
use crate::time::Now;
use crate::topology::{Plan, StreamPlan};
use crate::{Config, Error, Status, Topology};

/// The cluster and settings of a test.
#[derive(Clone, Debug)]
pub struct Setup {
    /// Of every topic. Default: 1.
    pub partitions: u16,
    /// Of every topic. Default: Kafka's, about 1 MiB.
    pub max_message_bytes: usize,
    /// The brokers, the state directory and the number of threads are not used. The application id defaults to `test`.
    pub config: Config,
}

impl Default for Setup {
    fn default() -> Self {
        Self { partitions: 1, max_message_bytes: 1_048_588, config: Config::new("test", "test", "") }
    }
}

/// One instance of a topology, with Kafka, its disk and its providers modelled in memory.
///
/// Nothing happens until [`run_until_idle`](Self::run_until_idle) or [`advance`](Self::advance) lets
/// virtual time pass. An external's own function is never run: its replies are scripted by call id.
/// Methods that name no topic mean those of the first stream.
///
/// # Panics
/// Methods panic where a test is at fault: on an invalid topology, an unknown topic, a call with no
/// scripted reply, or an error that stops the instance.
pub struct TestDriver {
    pub(super) world: World<Script>,
    disk: Arc<Disk>,
    pub(super) partitions: i32,
}

impl TestDriver {
    /// With one partition and default settings.
    pub fn new(topology: Topology) -> Self {
        expect(Self::with(topology, Setup::default()))
    }

    /// With another setup.
    ///
    /// # Errors
    /// If a real start would refuse the topology or the settings.
    pub fn with(topology: Topology, setup: Setup) -> Result<Self, Error> {
        let (mut plan, partitions) = (Plan::new(topology, setup.config)?, setup.partitions.max(1).into());
        plan.config.threads = 1;
        Ok(Self {
            world: World::new(plan, partitions, setup.max_message_bytes, Script::default()),
            disk: Disk::new(0),
            partitions,
        })
    }

    /// Appends a record to the input.
    pub fn send(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        self.send_record(&TestRecord::new(key, value));
    }

    /// The same, with headers, a timestamp or nulls.
    pub fn send_record(&mut self, record: &TestRecord) {
        self.append(self.stream().input, record);
    }

    /// Appends a record to any topic of the topology.
    pub fn send_to(&mut self, topic: &str, record: &TestRecord) {
        self.append(self.topic(topic), record);
    }

    fn append(&mut self, topic: TopicId, record: &TestRecord) {
        self.world.cluster.append(Outgoing {
            topic,
            partition: record.partition.map(Partition),
            timestamp: record.timestamp.unwrap_or(self.world.now().unix_ms),
            key: record.key.as_deref(),
            value: record.value.as_deref(),
            headers: record.packed_headers().view(),
        });
    }

    /// Answers every call for `id`; see [`Reply::answer`].
    pub fn answer<A: Serialize + DeserializeOwned>(&mut self, id: &str, answer: A) {
        self.reply(id, [Reply::answer(answer)]);
    }

    /// Scripts the next calls for `id`, in order. The last reply repeats.
    pub fn reply(&mut self, id: &str, replies: impl IntoIterator<Item = Reply>) {
        self.world.fate.by_id.insert(id.to_owned(), replies.into_iter().collect());
    }

    /// Replies to every id that has no script of its own.
    pub fn reply_to_all(&mut self, rule: impl FnMut(&str) -> Reply + 'static) {
        self.world.fate.otherwise = Some(Box::new(rule));
    }

    /// Replies to every look-up, with an answer, an error or [`Reply::not_found`].
    pub fn reply_to_look_ups(&mut self, rule: impl FnMut(&str) -> Reply + 'static) {
        self.world.fate.look_up = Some(Box::new(rule));
    }

    /// How often `id` was looked up, over all restarts.
    pub fn look_ups(&self, id: &str) -> usize {
        self.world.fate.look_ups.get(id).copied().unwrap_or(0)
    }

    /// The ids in each request so far. A batch has several, and ends with the slowest of their replies.
    pub fn requests(&self) -> &[Vec<String>] {
        &self.world.fate.requests
    }

    /// How many attempts were made for `id`, over all restarts.
    pub fn calls(&self, id: &str) -> usize {
        self.world.fate.calls.get(id).copied().unwrap_or(0)
    }

    /// How many attempts were made in all.
    pub fn total_calls(&self) -> usize {
        self.world.fate.calls.values().sum()
    }

    /// Runs until all input is read, every call has ended and all is committed. It does not wait
    /// for dead letters to fall due, nor for records that a pause, a cap or an outage holds.
    pub fn run_until_idle(&mut self) {
        expect(self.try_run_until_idle());
    }

    /// The same, for tests that expect the instance to stop. The next run starts it again.
    ///
    /// # Errors
    /// The error that stopped it.
    pub fn try_run_until_idle(&mut self) -> Result<(), Error> {
        self.run(Duration::MAX, Engine::is_idle)
    }

    /// Starts the instance if need be. An error ends it, as it would a real one.
    fn run(&mut self, limit: Duration, is_done: impl Fn(&Engine, Now) -> bool) -> Result<(), Error> {
        if self.world.processes.is_empty() {
            self.world.start(self.disk.clone());
        }
        self.world.run(limit, |world| {
            !world.failures.is_empty() || world.processes.values().all(|process| is_done(&process.engine, world.now()))
        });
        let Some((_, error)) = self.world.failures.drain(..).next() else { return Ok(()) };
        self.crash();
        Err(error)
    }

    /// Lets exactly this much virtual time pass.
    pub fn advance(&mut self, time: Duration) {
        expect(self.run(self.world.elapsed + time, |_, _| false));
    }

    /// The virtual time since the driver was made.
    pub fn elapsed(&self) -> Duration {
        self.world.elapsed
    }

    /// The virtual wall clock, in milliseconds since 1970. It starts at 2027-01-01T00:00:00Z.
    pub fn now(&self) -> i64 {
        self.world.now().unix_ms
    }

    /// Kills the instance, as `kill -9` does. The next run starts it again on the same disk.
    pub fn crash(&mut self) {
        self.world.processes.clear();
    }

    /// Kills the instance and destroys its state directory.
    pub fn lose_disk(&mut self) {
        self.crash();
        self.disk = Disk::new(self.disk.identity);
    }

    /// Stops the instance gracefully. The next run starts it again.
    pub fn stop(&mut self) {
        if let Some(&pid) = self.world.processes.keys().next() {
            self.world.stop(pid);
            expect(self.run(Duration::MAX, |_, _| false));
        }
    }

    /// Stops the instance gracefully, and has the next run start another version of the program.
    pub fn upgrade(&mut self, topology: Topology) {
        self.stop();
        let plan = expect(Plan::among(self.world.plan.topics.clone(), topology, self.world.plan.config.clone()));
        self.world.cluster.add_topics(&plan);
        self.world.group = group_for(&plan, self.partitions);
        self.world.plan = Arc::new(plan);
    }

    /// Aborts the next transaction that holds any work.
    pub fn abort_next_commit(&mut self) {
        self.world.fate.commit_faults.push_back(CommitFault::Abort);
    }

    /// Refuses the next transaction that holds any work, as Kafka does during a rebalance.
    pub fn refuse_next_commit(&mut self) {
        self.world.fate.commit_faults.push_back(CommitFault::Refuse);
    }

    /// Commits the next transaction that holds any work, and tells the instance that it failed.
    pub fn lose_next_commit_reply(&mut self) {
        self.world.fate.commit_faults.push_back(CommitFault::LoseReply);
    }

    /// Stops the instance and sets the group's offset on every input partition, as Kafka's reset
    /// tool does. A lower offset makes a replay.
    pub fn reset_offsets(&mut self, offset: i64) {
        self.stop();
        let input = self.stream().input;
        for place in (0..self.partitions).map(|partition| (input, Partition(partition))) {
            let extent = self.world.cluster.log(place).extent();
            let offset = Offset(offset).clamp(extent.start, extent.end);
            self.world.cluster.offsets.insert(place, GroupOffset { offset, metadata: String::new() });
        }
    }

    /// Deletes the records below `offset` in every partition of `topic`, as retention does.
    pub fn delete_records(&mut self, topic: &str, offset: i64) {
        let topic = self.topic(topic);
        (0..self.partitions)
            .for_each(|partition| self.world.cluster.log((topic, Partition(partition))).delete_before(Offset(offset)));
    }

    /// The committed records of the first sink so far, in the order they were committed.
    pub fn output(&self) -> Vec<TestRecord> {
        let first = self.world.plan.streams.iter().find_map(|stream| stream.outputs.first());
        first.map_or(Vec::new(), |&topic| self.read(topic))
    }

    /// The committed dead letters so far, redriven ones included.
    pub fn dead_letters(&self) -> Vec<TestRecord> {
        self.read(self.stream().dead_letters)
    }

    /// The committed records of any topic of the topology.
    pub fn records(&self, topic: &str) -> Vec<TestRecord> {
        self.read(self.topic(topic))
    }

    fn read(&self, topic: TopicId) -> Vec<TestRecord> {
        self.world.cluster.news(&mut 0).filter(|(of, _)| *of == topic).map(|(_, record)| record.into()).collect()
    }

    /// The group's offset in a partition of the input.
    pub fn committed_offset(&self, partition: i32) -> Option<i64> {
        self.world.cluster.offsets.get(&(self.stream().input, Partition(partition))).map(|committed| committed.offset.0)
    }

    /// What the instance would report now. Its tally begins anew at each start.
    pub fn status(&self) -> Status {
        self.world.processes.values().next().map(|process| process.engine.status(self.world.now())).unwrap_or_default()
    }

    fn stream(&self) -> &StreamPlan {
        &self.world.plan.streams[0]
    }

    fn topic(&self, name: &str) -> TopicId {
        let plan = &self.world.plan;
        plan.find(name).unwrap_or_else(|| panic!("the topology has no topic {name:?}, only {:?}", plan.topics))
    }
}

impl std::fmt::Debug for TestDriver {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("TestDriver").field("elapsed", &self.elapsed()).field("status", &self.status()).finish()
    }
}

fn expect<T>(result: Result<T, Error>) -> T {
    result.unwrap_or_else(|error| panic!("the instance stopped: {error}"))
}
