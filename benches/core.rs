//! The core on the test driver: admission, steps, stores, the guard and sealing, with no I/O.
//! The time includes the driver's model of Kafka, which stores each record written.

#![allow(missing_docs)]

use std::time::Duration;

use criterion::{BatchSize, BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use serde::{Deserialize, Serialize};
use umavez::codec::{Ignored, Json, Text};
use umavez::testing::{Reply, Setup, TestDriver, TestRecord};
use umavez::{CallContext, Guard, StartFrom, Topology};

/// A record comes each millisecond, so a key has one in each.
const WINDOW: Duration = Duration::from_secs(5);

#[derive(Clone, Serialize, Deserialize)]
struct Purchase {
    id: String,
    cents: u64,
    merchant: String,
}

fn counting() -> Topology {
    let topology = Topology::new();
    topology
        .stream("in", Ignored)
        .stateful("counts", |(), count: &mut Option<u64>| *count.insert(count.unwrap_or(0) + 1))
        .to("out", Text);
    topology
}

fn windowing() -> Topology {
    let topology = Topology::new();
    let windows = topology.stream("in", Ignored).tumbling(WINDOW).grace(Duration::ZERO);
    windows.count("counts").finals().map(|(_, count)| count).to("out", Text);
    topology
}

fn joining() -> Topology {
    let topology = Topology::new();
    let (left, right) =
        topology.stream("in", Text).branch(|value| value.bytes().fold(0, |parity, byte| parity ^ byte) % 2 == 0);
    left.join_within(right, WINDOW).grace(Duration::ZERO).inner("pairs").map(|(left, _)| left).to("out", Text);
    topology
}

fn scoring() -> Topology {
    let topology = Topology::new();
    let guard = Guard { max_in_flight: 256, ..Guard::default() };
    let risk = topology.external("risk", guard, |_: Purchase, _: CallContext| async { Ok(0.0) });
    let purchases = topology.stream("in", Json::<Purchase>::new()).dedup_by(|purchase| purchase.id.clone());
    purchases.call(&risk, |purchase| purchase.id.clone()).to("out", Json::<(Purchase, f64)>::new());
    topology
}

fn loaded(topology: Topology, records: u64) -> TestDriver {
    let mut setup = Setup { partitions: 8, ..Setup::default() };
    setup.config.start_from = Some(StartFrom::Earliest);
    let mut job = TestDriver::with(topology, setup).expect("a valid topology");
    job.reply_to_all(|_| Reply::answer(12.5));
    for number in 0..records {
        let purchase = format!(r#"{{"id":"{number:036}","cents":{number},"merchant":"Padaria São João"}}"#);
        job.send_record(&TestRecord::new(format!("card-{}", number % 5000), purchase).at(1 + number as i64));
    }
    job
}

fn replaying(records: u64) -> TestDriver {
    let mut job = loaded(scoring(), records);
    job.run_until_idle();
    job.reset_offsets(0);
    job
}

fn core(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("core");
    group.sample_size(10);
    for records in [10_000, 100_000] {
        group.throughput(Throughput::Elements(records));
        let jobs: [(_, &dyn Fn() -> TestDriver); 5] = [
            ("count", &|| loaded(counting(), records)),
            ("window", &|| loaded(windowing(), records)),
            ("join", &|| loaded(joining(), records)),
            ("call", &|| loaded(scoring(), records)),
            ("replay", &|| replaying(records)),
        ];
        for (name, prepare) in jobs {
            group.bench_function(BenchmarkId::new(name, records), |bencher| {
                bencher.iter_batched_ref(prepare, TestDriver::run_until_idle, BatchSize::PerIteration);
            });
        }
    }
    group.finish();
}

criterion_group!(benches, core);
criterion_main!(benches);
