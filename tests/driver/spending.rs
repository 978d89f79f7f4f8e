//! The rate limit, the caps, weights and versions.

use umavez::codec::Text;
use umavez::testing::{Reply, Setup, TestDriver, TestRecord};
use umavez::{Guard, Topology};

use crate::jobs::*;

const HOUR: u64 = 3600;

fn four_partitions() -> Setup {
    Setup { partitions: 4, ..Setup::default() }
}

#[test]
fn the_rate_counts_retries_and_saves_nothing_up() {
    let mut job = job_with(Guard { calls_per_second: Some(50.0), ..Guard::default() }, four_partitions());
    job.advance(seconds(60));
    (0..20).for_each(|number| job.reply(&format!("e{number}"), [failure(), score()]));
    (0..200).for_each(|number| job.send(number.to_string(), format!("e{}", number * 37 % 200)));
    job.advance(seconds(2));
    assert!((98..=103).contains(&job.total_calls()), "{}", job.total_calls());
    job.run_until_idle();
    assert_eq!((job.output().len(), job.total_calls()), (200, 220));
}

#[test]
fn a_cap_holds_through_kills_is_open_to_one_busy_partition_and_begins_anew() {
    let guard =
        Guard { price: 0.1, cap_per_hour: Some(3.0), cap_per_day: Some(5.0), max_in_flight: 4, ..Guard::default() };
    let mut job = job_with(guard, four_partitions());
    for number in 0..70 {
        job.send_record(&TestRecord { partition: Some(2), ..TestRecord::new("card", format!("e{number}")) });
    }
    for _ in 0..3 {
        job.advance(millis(30));
        job.lose_disk();
    }
    assert!(job.total_calls() > 0);
    job.run_until_idle();
    let status = job.status().externals.remove(0);
    assert_eq!((status.is_capped, status.spent_today.to_string()), (true, "3".into()));
    // Intents that a kill left open count, though some were never sent.
    let first_hour = job.total_calls();
    assert!((18..=30).contains(&first_hour), "{first_hour}");
    job.advance(seconds(23 * HOUR));
    assert_eq!(job.total_calls(), first_hour + 20);
    job.advance(seconds(3 * HOUR));
    assert_eq!((job.output().len(), job.dead_letters().len(), job.status().externals[0].is_capped), (70, 0, false));
}

#[test]
fn a_cap_on_weights_is_overshot_by_at_most_the_calls_in_flight() {
    let topology = Topology::new();
    let guard = Guard { cap_per_day: Some(1000.0), max_in_flight: 4, ..Guard::default() };
    let tokens = external(&topology, "llm", guard).weighed_by(|&tokens| tokens.into());
    topology.stream("in", Text).call(&tokens, String::clone).map(|(_, tokens)| tokens).to("out", Text);
    let mut job = TestDriver::with(topology, four_partitions()).unwrap();
    job.reply_to_all(|id| Reply::answer(if id.len() < 3 { 10u8 } else { 90 }));
    send_many(&mut job, "e", 100);
    job.run_until_idle();
    let spent: f64 = job.output().iter().map(|it| it.text().parse::<f64>().unwrap()).sum();
    assert!((1000.0..1090.0).contains(&spent), "{spent}");
    assert_eq!(job.status().externals[0].bill.weight.to_f64(), spent);
}

#[test]
fn another_version_buys_answers_again_and_keeps_the_old_ones() {
    let of_version = |version| scoring(Guard { version, ..Guard::default() });
    let mut job = job();
    job.send("card", "e1");
    job.run_until_idle();
    job.answer("e1", 8u8);
    for version in [2, 1] {
        job.upgrade(of_version(version));
        job.replay(0);
        job.run_until_idle();
    }
    assert_eq!((texts(&job.output()).join(" "), job.status().externals[0].bill.paid), ("e1=7 e1=8 e1=7".into(), 2));
}
