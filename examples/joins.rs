//! The four joins: a stream with a table, with a global table and with another stream, and a table with a table.
//!
//! `cargo run -p umavez --no-default-features --example joins`

use std::time::Duration;

use umavez::codec::{Nullable, Text};
use umavez::testing::{TestDriver, TestRecord};
use umavez::{Error, Topology};

fn main() -> Result<(), Error> {
    stream_with_table()?;
    stream_with_global_table()?;
    stream_with_stream()?;
    table_with_table()
}

/// The topics are read in the order of their timestamps, so each purchase meets the tier that its card had then.
fn stream_with_table() -> Result<(), Error> {
    let topology = Topology::new();
    let purchases = topology.stream("purchases", Text).join(&topology.table("tiers", Text));
    purchases.map(|(item, tier)| format!("{item} on {tier}")).to("with-tier", Text);

    let mut job = TestDriver::new(topology);
    send(&mut job, "tiers", &[("card-1", "silver", 1), ("card-1", "gold", 3)]);
    send(&mut job, "purchases", &[("card-1", "bread", 2), ("card-1", "milk", 4), ("unknown", "tea", 5)]);
    assert_eq!(run(job, "with-tier")?, ["bread on silver", "milk on gold"]);
    Ok(())
}

/// Every instance has the whole table, so a stream keyed by card can look up a shop with no repartition.
fn stream_with_global_table() -> Result<(), Error> {
    let topology = Topology::new();
    let blocked = topology.global_table("blocked-shops", Text);
    let visits = topology.stream("visits", Text).left_join_global(&blocked, |shop| Some(shop.clone()));
    visits.map(|(shop, reason)| format!("{shop}: {}", reason.as_deref().unwrap_or("allowed"))).to("checked", Text);

    let mut job = TestDriver::new(topology);
    send(&mut job, "blocked-shops", &[("casino", "too many chargebacks", 1)]);
    send(&mut job, "visits", &[("card-1", "bakery", 2), ("card-1", "casino", 3)]);
    assert_eq!(run(job, "checked")?, ["bakery: allowed", "casino: too many chargebacks"]);
    Ok(())
}

/// A pair comes out at once. An order with no payment within a minute comes out when its window has closed.
fn stream_with_stream() -> Result<(), Error> {
    let topology = Topology::new();
    let (orders, payments) = (topology.stream("orders", Text), topology.stream("payments", Text));
    let paid = orders.join_within(payments, Duration::from_secs(60)).grace(Duration::from_secs(5)).left("paid");
    paid.map(|(item, payment)| format!("{item}: {}", payment.as_deref().unwrap_or("unpaid"))).to("settled", Text);

    let mut job = TestDriver::new(topology);
    send(&mut job, "orders", &[("order-1", "bread", 1), ("order-2", "milk", 2)]);
    send(&mut job, "payments", &[("order-1", "by card", 30), ("order-2", "in cash", 90)]);
    assert_eq!(run(job, "settled")?, ["bread: by card", "milk: unpaid"]);
    Ok(())
}

/// Once both tables have a key, a change of either gives a new result.
fn table_with_table() -> Result<(), Error> {
    let topology = Topology::new();
    let cards = topology.table("tiers", Text).join(&topology.table("limits", Text));
    cards.map(|(tier, limit)| format!("{tier} up to {limit}")).to_stream().to("cards", Nullable(Text));

    let mut job = TestDriver::new(topology);
    send(&mut job, "tiers", &[("card-1", "silver", 1), ("card-1", "gold", 3)]);
    send(&mut job, "limits", &[("card-1", "500", 2), ("card-1", "900", 4)]);
    assert_eq!(run(job, "cards")?, ["silver up to 500", "gold up to 500", "gold up to 900"]);
    Ok(())
}

fn send(job: &mut TestDriver, topic: &str, records: &[(&str, &str, i64)]) {
    for (key, value, second) in records {
        job.send_to(topic, &TestRecord::new(key, value).at(second * 1000));
    }
}

/// Runs the job, prints the values of a topic, and returns them.
fn run(mut job: TestDriver, topic: &str) -> Result<Vec<String>, Error> {
    job.try_run_until_idle()?;
    let values = job.records(topic).iter().map(TestRecord::text).collect();
    println!("{topic}: {values:?}");
    Ok(values)
}
