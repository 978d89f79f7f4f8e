//! The commands on an application with a store of its own: the example `operated`.

use std::collections::HashMap;

use umavez_demo::kafka::Sender;
use umavez_demo::purchases::{Generator, Mix};

use crate::commands::*;
use crate::fleet::*;
use crate::harness::*;

fn few_cards() -> Mix {
    Mix { cards: 50, duplicates: 0.0, ..clean() }
}

fn counting(events: u64) -> Fleet {
    let mut fleet = Fleet::on(&CLUSTER, Job::OperatedCount, 2, few_cards());
    fleet.set("COUNT_ERASURE_KEY", SECRET);
    fleet.begin_work(events);
    fleet
}

/// Of all keys together.
fn last_counts(fleet: &Fleet, outputs: usize) -> u64 {
    let last: HashMap<_, _> =
        fleet.app.read(&fleet.app.output, outputs).into_iter().map(|row| (row.key, row.value)).collect();
    last.values().map(|count| count.parse::<u64>().unwrap()).sum()
}

#[test]
fn a_replay_keeps_or_resets_the_stores_and_an_erasure_empties_a_keys() {
    let fleet = counting(1000);
    assert_says(&fleet.say("replay --from-start --yes").with_status(2), &["--state reset"]);
    fleet.ask("replay --from-start --state keep --yes");
    assert_eq!(last_counts(&fleet, 2000), 2000);
    fleet.ask("replay --from-start --state reset --yes");
    assert_eq!(last_counts(&fleet, 3000), 1000);
    assert_eq!(fleet.ask("forget --key card-7 --yes")["effect"]["states"], 1);
    fleet.app.send([("card-7", "")]);
    assert_eq!(fleet.app.read(&fleet.app.output, 3001).iter().rfind(|row| row.key == "card-7").unwrap().value, "1");
}

#[test]
fn state_follows_its_key_through_a_growth_that_is_killed_and_run_again() {
    let mut fleet = counting(1000);
    fleet.stop_all();
    let mut command = fleet.command("grow --to 7 --yes").stdout(std::process::Stdio::null()).spawn().unwrap();
    let mut orders = umavez_demo::kafka::Reader::new(&CLUSTER, &format!("{}-umavez-orders", fleet.app.id)).unwrap();
    while orders.rows().unwrap().is_empty() {
        assert!(command.try_wait().unwrap().is_none_or(|status| status.success()));
    }
    _ = command.kill().and_then(|()| command.wait());
    if orders.rows().unwrap().len() == 1 {
        fleet.start(0);
        assert!(!fleet.instances[0].wait().unwrap().success());
        fleet.await_log(0, "operated grow");
    }
    fleet.ask("grow --yes");
    fleet.start_all();
    fleet.generator = Generator::new(Sender::new(&CLUSTER, &fleet.app.input).unwrap(), few_cards());
    fleet.send(1000);
    assert_says(&fleet.say("replay --from-start --state reset --yes").with_status(3), &["has grown since"]);
    fleet.await_outputs(2000);
    fleet.finish(1, 0);
    assert_eq!(CLUSTER.extents(&fleet.app.input).unwrap().len(), 7);
}

#[test]
fn grow_moves_nothing_of_a_retired_store_whose_name_has_come_back() {
    let mut fleet = counting(1000);
    fleet.stop_all();
    let moved = |fleet: &Fleet| fleet.ask("grow --to 7 --dry-run")["effect"]["states"].as_u64().unwrap();
    assert!(moved(&fleet) > 0);
    let without = umavez::Topology::new();
    without.stream(&fleet.app.input, umavez::codec::Ignored).end();
    without.retire("counts");
    fleet.send(1);
    fleet.app.drain(without);
    assert_eq!(moved(&fleet), 0);
}

#[test]
fn grow_refuses_an_input_that_another_partitioner_wrote() {
    let mut fleet = counting(100);
    (0..2).for_each(|partition| fleet.app.send_to(partition, "card-7", ""));
    fleet.app.await_no_lag();
    fleet.stop_all();
    assert_says(&fleet.say("grow --to 8 --yes").with_status(3), &["murmur2"]);
    assert_eq!(CLUSTER.extents(&fleet.app.input).unwrap().len(), 4);
}
