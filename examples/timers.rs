//! Watches for unpaid orders with `process`: state and timers for each key. A timer on the wall clock sends a reminder
//! even if no record comes. One on event time expires the order, at the same place in the input in every run.
//!
//! `cargo run -p umavez --no-default-features --example timers`

use std::time::Duration;

use serde::{Deserialize, Serialize};
use umavez::codec::Text;
use umavez::testing::{TestDriver, TestRecord};
use umavez::{Context, Error, Timer, Topology, Trigger};

const MINUTE_MS: i64 = 60_000;

/// The times of an order's timers, kept so that a payment can cancel them.
#[derive(Serialize, Deserialize)]
struct Unpaid {
    remind_at: i64,
    expire_at: i64,
}

fn watch(trigger: Trigger<String>, order: &mut Context<'_, Unpaid, String>) {
    let id = String::from_utf8_lossy(order.key()).into_owned();
    match trigger {
        Trigger::Value(event) if event == "placed" => {
            forget(order);
            let placed_at = order.timestamp().unwrap_or(order.wall_clock());
            let unpaid = Unpaid { remind_at: order.wall_clock() + MINUTE_MS, expire_at: placed_at + 5 * MINUTE_MS };
            order.set_timer(Timer::WallClock(unpaid.remind_at));
            order.set_timer(Timer::EventTime(unpaid.expire_at));
            *order.state = Some(unpaid);
        }
        Trigger::Value(_paid) => forget(order),
        Trigger::Timer(Timer::WallClock(_)) => order.emit(format!("remind {id}")),
        Trigger::Timer(Timer::EventTime(_)) => {
            forget(order);
            order.emit(format!("expire {id}"));
        }
    }
}

/// Deletes the order's state, and cancels its timers.
fn forget(order: &mut Context<'_, Unpaid, String>) {
    if let Some(unpaid) = order.state.take() {
        order.cancel_timer(Timer::WallClock(unpaid.remind_at));
        order.cancel_timer(Timer::EventTime(unpaid.expire_at));
    }
}

fn main() -> Result<(), Error> {
    let topology = Topology::new();
    topology.stream("orders", Text).process("unpaid", watch).to("actions", Text);

    let mut job = TestDriver::new(topology);
    job.send("order-1", "placed");
    job.send("order-2", "placed");
    job.send("order-1", "paid");
    job.try_run_until_idle()?;

    // Timers commit with the state, so they outlive the instance and its disk.
    job.lose_disk();

    // Six minutes pass on the wall clock. With no record, event time stands still.
    job.advance(Duration::from_secs(6 * 60));
    assert_eq!(show(&job, "actions"), ["remind order-2"]);

    // A record of any key in the partition moves it on.
    job.send("order-3", "placed");
    job.try_run_until_idle()?;
    assert_eq!(show(&job, "actions"), ["remind order-2", "expire order-2"]);
    Ok(())
}

/// Prints the values of a topic, and returns them.
fn show(job: &TestDriver, topic: &str) -> Vec<String> {
    let values = job.records(topic).iter().map(TestRecord::text).collect();
    println!("{topic}: {values:?}");
    values
}
