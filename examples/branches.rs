//! Merges two topics, splits the stream in two, and chooses a sink for each record. Also prints the topology, as text
//! and as a Mermaid chart.
//!
//! `cargo run -p umavez --no-default-features --example branches`

use umavez::codec::{Json, Text};
use umavez::testing::{TestDriver, TestRecord};
use umavez::{Error, Topology};

fn payments() -> Topology {
    let topology = Topology::new();
    let in_shops = topology.stream("in-shops", Json::<i64>::new());
    let online = topology.stream("online", Json::<i64>::new());

    let (refunds, purchases) = in_shops.merge(online).branch(|&cents| cents < 0);
    // Only outputs and state are exactly once: after a crash, `inspect` may see a record again.
    refunds.inspect(|cents| println!("saw a refund: {cents}")).map(i64::abs).to("refunds", Text);
    // The topics are listed so that the start can check them all.
    purchases.to_one_of(["large", "small"], |&cents| if cents >= 100_000 { "large" } else { "small" }, Text);
    topology
}

fn main() -> Result<(), Error> {
    let topology = payments();
    let description = topology.describe();
    println!("{description}\n{}", description.mermaid());
    assert_eq!(description.to_string(), STEPS);
    assert!(description.mermaid().contains("n1 --> n3\n  n2 --> n3"));

    let mut job = TestDriver::new(topology);
    job.send_to("in-shops", &TestRecord::new("card-1", "450").at(1000));
    job.send_to("in-shops", &TestRecord::new("card-2", "1200").at(4000));
    job.send_to("online", &TestRecord::new("card-1", "990").at(2000));
    job.send_to("online", &TestRecord::new("card-3", "250000").at(3000));
    job.send_to("online", &TestRecord::new("card-1", "-990").at(5000));
    job.try_run_until_idle()?;

    // Merged topics are read in the order of their timestamps.
    assert_eq!(show(&job, "small"), ["450", "990", "1200"]);
    assert_eq!(show(&job, "large"), ["250000"]);
    assert_eq!(show(&job, "refunds"), ["990"]);
    Ok(())
}

const STEPS: &str = "\
Stream 1
   1. stream in-shops
   2. stream online
   3. merge (after 1 and 2)
   4. branch
   5. if true
   6. if false (after 4)
   7. inspect (after 5)
   8. map
   9. to refunds
  10. to large or small (after 6)
";

/// Prints the values of a topic, and returns them.
fn show(job: &TestDriver, topic: &str) -> Vec<String> {
    let values = job.records(topic).iter().map(TestRecord::text).collect();
    println!("{topic}: {values:?}");
    values
}
