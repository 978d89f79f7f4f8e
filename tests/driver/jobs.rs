//! The topologies that these tests run, and ways to read their results.

use std::time::Duration;

use umavez::codec::{Ignored, Text};
use umavez::testing::{Reply, Setup, TestDriver, TestRecord};
use umavez::{CallContext, CallError, External, Guard, Topology};

pub(crate) const DLQ: &str = "in.test.dlq";

pub(crate) fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub(crate) fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// The id of `e1 anything` is `e1`.
pub(crate) fn id_of(value: &str) -> String {
    value.split(' ').next().unwrap_or_default().to_owned()
}

pub(crate) fn external(topology: &Topology, name: &str, guard: Guard) -> External<String, u8> {
    topology
        .external(name, guard, |_, _: CallContext| async { Err(CallError::permanent("the driver never runs this")) })
        .look_up_with(|_, _| std::future::pending())
}

/// Writes `id=score` for each event.
pub(crate) fn scoring(guard: Guard) -> Topology {
    let topology = Topology::new();
    let risk = external(&topology, "risk", guard);
    topology
        .stream("in", Text)
        .dedup_by(|event| id_of(event))
        .call(&risk, |event| id_of(event))
        .map(|(event, score)| format!("{}={score}", id_of(&event)))
        .to("out", Text);
    topology
}

pub(crate) fn add_one(count: &mut Option<u64>) -> u64 {
    *count.insert(count.unwrap_or(0) + 1)
}

pub(crate) fn counting() -> Topology {
    let topology = Topology::new();
    topology.stream("in", Ignored).stateful("counts", |(), count| add_one(count)).to("out", Text);
    topology
}

/// `scoring`, with a provider that answers 7.
pub(crate) fn job() -> TestDriver {
    job_with(Guard::default(), Setup::default())
}

pub(crate) fn job_with(guard: Guard, setup: Setup) -> TestDriver {
    let mut job = TestDriver::with(scoring(guard), setup).expect("valid settings");
    job.reply_to_all(|_| score());
    job
}

pub(crate) fn score() -> Reply {
    Reply::answer(7u8)
}

pub(crate) fn failure() -> Reply {
    Reply::error(CallError::transient("503"))
}

/// Sends events `{prefix}0`, `{prefix}1`, … each under a key of its own.
pub(crate) fn send_many(job: &mut TestDriver, prefix: &str, count: usize) {
    (0..count).map(|number| format!("{prefix}{number}")).for_each(|id| job.send(&id, &id));
}

/// Leaves the provider down, the breaker open and 30 transient letters.
pub(crate) fn outage(job: &mut TestDriver) {
    job.reply_to_all(|_| failure());
    send_many(job, "lost", 30);
    job.run_until_idle();
}

pub(crate) fn texts(records: &[TestRecord]) -> Vec<String> {
    records.iter().map(TestRecord::text).collect()
}

pub(crate) fn headers(records: &[TestRecord], name: &str) -> Vec<String> {
    records.iter().map(|record| record.header(name).unwrap_or("-").to_owned()).collect()
}

pub(crate) fn causes(job: &TestDriver) -> Vec<String> {
    headers(&job.dead_letters(), "__streams.errors.exception")
}

pub(crate) fn refusal(job: &mut TestDriver) -> String {
    job.try_run_until_idle().expect_err("the instance should stop").to_string()
}

pub(crate) fn in_partitions(topology: Topology, partitions: u16) -> TestDriver {
    TestDriver::with(topology, Setup { partitions, ..Setup::default() }).expect("a valid topology")
}
