//! A velocity rule before a paid call: each purchase is counted once and on time, even if an outage dead-letters its
//! call. Then `route_by`, which pays once for an id that is not tied to the key.
//!
//! `cargo run -p umavez --no-default-features --example velocity`

use std::time::Duration;

use umavez::codec::Text;
use umavez::testing::{Reply, Setup, TestDriver, TestRecord};
use umavez::{CallContext, CallError, Error, Guard, Topology};

const MINUTE: Duration = Duration::from_secs(60);

fn main() -> Result<(), Error> {
    counted_once_through_an_outage()?;
    paid_once_across_partitions()
}

fn counted_once_through_an_outage() -> Result<(), Error> {
    let topology = Topology::new();
    let risk = topology.external("risk-score", Guard::default(), fetch_score);
    topology
        .stream("purchases", Text)
        .trailing(10 * MINUTE)
        .grace(MINUTE)
        .count("velocity")
        .call(&risk, |(purchase, _)| purchase.clone())
        .map(|((purchase, recent), score)| format!("{purchase}: {recent} in 10 min, score {score}"))
        .to("decisions", Text);

    let mut job = TestDriver::new(topology);
    let purchase = |id, minute: i64| TestRecord::new("card-1", id).at(minute * 60_000);
    job.reply_to_all(|_| Reply::answer(12u8));
    job.reply("p2", [Reply::error(CallError::unavailable("the provider is down")), Reply::answer(80u8)]);
    for (id, minute) in [("p1", 1), ("p2", 2), ("p3", 3)] {
        job.send_record(&purchase(id, minute));
    }
    job.try_run_until_idle()?;
    // p2 is a dead letter, and p3 counts it all the same.
    assert_eq!(Vec::from_iter(job.dead_letters().iter().map(TestRecord::text)), ["p2"]);
    assert_eq!(show(&job, "decisions"), ["p1: 1 in 10 min, score 12", "p3: 3 in 10 min, score 12"]);

    // The letter falls due and is redriven, with the count that it had then. p4 is the fourth, not the fifth.
    job.advance(MINUTE);
    job.send_record(&purchase("p4", 4));
    job.try_run_until_idle()?;
    assert_eq!(show(&job, "decisions")[2..], ["p2: 2 in 10 min, score 80", "p4: 4 in 10 min, score 12"]);
    Ok(())
}

/// Each partition stores its own answers. Keyed by card, each would pay for the same shop without `route_by`.
fn paid_once_across_partitions() -> Result<(), Error> {
    let topology = Topology::new();
    let reputation = topology.external("shop-reputation", Guard::default(), fetch_score);
    topology
        .stream("shops-by-card", Text)
        .route_by(String::clone)
        .call(&reputation, String::clone)
        .map(|(shop, score)| format!("{shop}: {score}"))
        .to("reputations", Text);

    let mut job = TestDriver::with(topology, Setup { partitions: 4, ..Setup::default() })?;
    job.answer("bakery", 3u8);
    for card in 1..=6 {
        job.send(format!("card-{card}"), "bakery");
    }
    job.try_run_until_idle()?;
    assert_eq!(show(&job, "reputations"), ["bakery: 3"; 6]);
    println!("calls for the bakery: {}", job.calls("bakery"));
    assert_eq!(job.calls("bakery"), 1);
    Ok(())
}

/// The test driver never runs this: its replies are scripted.
async fn fetch_score<Request>(_: Request, _: CallContext) -> Result<u8, CallError> {
    Err(CallError::transient("a real one would ask a provider"))
}

/// Prints the values of a topic, and returns them.
fn show(job: &TestDriver, topic: &str) -> Vec<String> {
    let values = job.records(topic).iter().map(TestRecord::text).collect();
    println!("{topic}: {values:?}");
    values
}
