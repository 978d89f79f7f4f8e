//! Counts a card's purchases in tumbling, hopping and session windows. The records' timestamps close a window, once
//! they have passed its end by the grace period.
//!
//! `cargo run -p umavez --no-default-features --example windows`

use std::time::Duration;

use umavez::codec::Text;
use umavez::testing::{TestDriver, TestRecord};
use umavez::{Error, Topology, Window};

const MINUTE: Duration = Duration::from_secs(60);
const GRACE: Duration = Duration::from_secs(10);

fn main() -> Result<(), Error> {
    tumbling()?;
    hopping()?;
    sessions()
}

/// One result for each minute, when it closes.
fn tumbling() -> Result<(), Error> {
    let topology = Topology::new();
    let minutes = topology.stream("purchases", Text).tumbling(MINUTE).grace(GRACE).late(|late| late.to("late", Text));
    minutes.count("each-minute").finals().map(in_words).to("tumbling", Text);

    // 50 comes out of order, within the grace period. 70 closes the first minute, so 55 is late.
    let job = run(topology, &[5, 65, 50, 70, 55, 130])?;
    assert_eq!(show(&job, "tumbling"), ["0..60 s: 2", "60..120 s: 2"]);
    assert_eq!(show(&job, "late"), ["purchase at 55 s"]);
    Ok(())
}

/// A minute begins every 30 seconds, so each purchase updates two windows.
fn hopping() -> Result<(), Error> {
    let topology = Topology::new();
    let minutes = topology.stream("purchases", Text).hopping(MINUTE, MINUTE / 2).grace(GRACE);
    minutes.count("overlapping").updates().map(in_words).to("hopping", Text);

    let job = run(topology, &[40, 65])?;
    assert_eq!(show(&job, "hopping"), ["0..60 s: 1", "30..90 s: 1", "30..90 s: 2", "60..120 s: 1"]);
    Ok(())
}

/// A session ends where the card has been silent for more than a minute.
fn sessions() -> Result<(), Error> {
    let topology = Topology::new();
    let visits = topology.stream("purchases", Text).sessions(MINUTE).grace(GRACE);
    visits.count("visits").finals().map(in_words).to("sessions", Text);

    // 10 and 75 begin two sessions, and 45 makes them one. The session of 400 is still open.
    let job = run(topology, &[10, 75, 45, 200, 400])?;
    assert_eq!(show(&job, "sessions"), ["10..75 s: 3", "200..200 s: 1"]);
    Ok(())
}

fn in_words((window, count): (Window, u64)) -> String {
    format!("{}..{} s: {count}", window.start / 1000, window.end / 1000)
}

/// Sends one card's purchases, made at these seconds, in this order.
fn run(topology: Topology, seconds: &[i64]) -> Result<TestDriver, Error> {
    let mut job = TestDriver::new(topology);
    for second in seconds {
        job.send_record(&TestRecord::new("card-1", format!("purchase at {second} s")).at(second * 1000));
    }
    job.try_run_until_idle()?;
    Ok(job)
}

/// Prints the values of a topic, and returns them.
fn show(job: &TestDriver, topic: &str) -> Vec<String> {
    let values = job.records(topic).iter().map(TestRecord::text).collect();
    println!("{topic}: {values:?}");
    values
}
