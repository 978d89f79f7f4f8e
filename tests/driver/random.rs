//! Random histories of one instance, each of which must end with every event decided once.

use std::collections::{HashMap, HashSet};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use umavez::codec::Text;
use umavez::testing::{Reply, Setup, TestDriver};
use umavez::{Guard, Topology};

use crate::jobs::*;

#[derive(Clone, Debug)]
enum Act {
    /// The event's number also gives its key, so a repeat is a duplicate.
    Send(u8),
    Wait(u64),
    Outage(bool),
    Abort,
    Refuse,
    LoseReply,
    Stop,
    Crash,
    LoseDisk,
}

fn acts() -> impl Strategy<Value = Vec<Act>> {
    let faults = [
        Act::Abort,
        Act::Refuse,
        Act::LoseReply,
        Act::Stop,
        Act::Crash,
        Act::LoseDisk,
        Act::Outage(true),
        Act::Outage(false),
    ];
    let act = prop_oneof![
        12 => (0..80u8).prop_map(Act::Send),
        6 => (0..40u64).prop_map(Act::Wait),
        1 => (0..40_000u64).prop_map(Act::Wait),
        4 => prop::sample::select(faults.to_vec()),
    ];
    prop::collection::vec(act, 0..200)
}

/// Writes `id count`, with the count taken before the call or after it.
fn topology(counts_first: bool) -> Topology {
    let topology = Topology::new();
    let risk = external(&topology, "risk", Guard { max_in_flight: 4, ..Guard::default() });
    let count = |id, count: &mut _| format!("{id} {}", add_one(count));
    let events = topology.stream("in", Text).dedup_by(|id| id.clone());
    if counts_first {
        events.stateful("counts", count).call(&risk, |event| id_of(event)).map(|(event, _)| event).to("out", Text);
    } else {
        events.call(&risk, |id| id.clone()).map(|(id, _)| id).stateful("counts", count).to("out", Text);
    }
    topology
}

proptest! {
    #![proptest_config(Config { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn every_event_is_decided_once_in_order_and_paid_once(acts in acts(), counts_first: bool) {
        let mut job = TestDriver::with(topology(counts_first), Setup { partitions: 2, ..Setup::default() }).unwrap();
        let (is_down, billed) = (std::rc::Rc::new(std::cell::Cell::new(false)), std::rc::Rc::new(std::cell::Cell::new(0)));
        let (down, bill) = (is_down.clone(), billed.clone());
        job.reply_to_all(move |id| -> Reply {
            bill.set(bill.get() + usize::from(!down.get()));
            if down.get() { failure() } else { score() }.after(millis(id.parse::<u64>().unwrap() * 7 % 60))
        });
        let (mut sent, mut kills) = (Vec::new(), 0);
        for act in acts {
            kills += usize::from(matches!(act, Act::Crash | Act::LoseDisk));
            match act {
                Act::Send(event) => {
                    job.send([event % 5], event.to_string());
                    sent.extend((!sent.contains(&event)).then_some(event));
                }
                Act::Wait(time) => job.advance(millis(time)),
                Act::Outage(down) => is_down.set(down),
                Act::Abort => job.abort_next_commit(),
                Act::Refuse => job.refuse_next_commit(),
                Act::LoseReply => job.lose_next_commit_reply(),
                Act::Stop => job.stop(),
                Act::Crash => job.crash(),
                Act::LoseDisk => job.lose_disk(),
            }
        }
        is_down.set(false);
        job.advance(seconds(3 * 3600));

        let redriven: HashSet<_> = texts(&job.dead_letters()).into_iter().collect();
        let (mut decided, mut counts, mut last_of_key) = (Vec::new(), HashMap::new(), HashMap::new());
        for text in texts(&job.output()) {
            let (id, count) = text.split_once(' ').unwrap();
            let event: u8 = id.parse().unwrap();
            let expected = counts.entry(event % 5).and_modify(|count| *count += 1).or_insert(1);
            prop_assert_eq!(count, expected.to_string());
            if !redriven.contains(id) {
                let position = sent.iter().position(|&other| other == event);
                prop_assert!(last_of_key.insert(event % 5, position).flatten() < position);
            }
            decided.push(event);
        }
        prop_assert!(billed.get() <= sent.len() + kills * 8, "{} billed for {} events", billed.get(), sent.len());
        decided.sort_unstable();
        sent.sort_unstable();
        prop_assert_eq!(decided, sent);
    }
}
