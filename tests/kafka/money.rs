//! The policies for doubts, outages, rates and caps, judged by the provider's own ledger.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use serde_json::Value;
use umavez_demo::audit::event_id;
use umavez_demo::provider::Behaviour;

use crate::commands::*;
use crate::fleet::*;
use crate::harness::*;

fn fleet(size: usize, settings: &[(&str, &str)], behaviour: Behaviour) -> Fleet {
    let mut fleet = Fleet::on(&CLUSTER, Job::Antifraude, size, clean());
    settings.iter().for_each(|(name, value)| fleet.set(&format!("ANTIFRAUDE_{name}"), value));
    fleet.provider.behave(behaviour);
    fleet
}

fn bill(fleet: &Fleet) -> Value {
    fleet.ask("status")["account"]["externals"][0].clone()
}

/// Each kill comes while calls are in flight.
fn kill_three_times(fleet: &mut Fleet) {
    fleet.start_all();
    for kill in 0..3 {
        let billed = fleet.provider.bill().billed;
        fleet.send(1000);
        wait_for("more calls", || fleet.provider.bill().billed > billed + 300);
        fleet.restart(kill % 2);
    }
    fleet.send(1000);
}

#[test]
fn paid_once_look_ups_leave_no_call_paid_twice_through_kills_and_resets() {
    let mut fleet =
        fleet(2, &[("IN_DOUBT", "lookup"), ("PRICE", "0.05")], Behaviour { resets: 0.01, ..Behaviour::default() });
    kill_three_times(&mut fleet);
    let report = fleet.finish(1, 0);
    let (billed, account) = (fleet.provider.bill(), fleet.ask("status")["account"].clone());
    assert!((60..800).contains(&billed.look_ups), "{billed:?}");
    let line = ["paid", "weight", "repeated", "in_doubt"].map(|field| account["externals"][0][field].as_f64().unwrap());
    assert_eq!((line, billed.billed), ([4000.0, 200.0, 0.0, 0.0], 4000));
    assert_eq!(account["saved_as_duplicates"], report.duplicates);

    fleet.ask("replay --from-start --yes");
    fleet.start(0);
    fleet.finish(2, 0);
    assert!(fleet.ask("status")["account"]["saved_by_cache"].as_u64() >= Some(4000));
}

#[test]
fn paid_once_park_leaves_no_call_paid_twice_until_a_redrive() {
    let mut fleet = fleet(2, &[("IN_DOUBT", "park")], Behaviour::default());
    kill_three_times(&mut fleet);
    fleet.app.await_no_lag();
    let letters = fleet.app.read(&fleet.app.dlq, 1);
    let parked: HashSet<_> = letters
        .iter()
        .filter(|it| it.header("__streams.errors.exception") == "in-doubt")
        .filter_map(event_id)
        .collect();
    fleet.await_outputs(4000 - parked.len());
    let (before, billed) = (bill(&fleet), fleet.provider.bill());
    assert!((1..=3 * 3 * SLOTS).contains(&parked.len()) && billed.billed_again == 0, "{} {billed:?}", parked.len());
    assert_eq!((&before["paid"], &before["in_doubt"]), (&(4000 - parked.len()).into(), &parked.len().into()));
    let story = fleet.say(&format!("explain {}", parked.iter().next().unwrap())).with_status(0);
    assert_says(&story, &["is in doubt"]);

    fleet.ask("dlq redrive --error in-doubt --yes");
    assert!(fleet.finish(1, 3).paid_again <= parked.len());
    assert_eq!(bill(&fleet)["repeated"], parked.len());
}

#[test]
fn the_account_of_retries_agrees_with_the_providers_ledger() {
    let mut fleet = fleet(1, &[], Behaviour { resets: 0.05, ..Behaviour::default() });
    fleet.begin_work(1000);
    fleet.finish(1, 1);
    let (line, billed) = (bill(&fleet), fleet.provider.bill());
    assert!(billed.billed_again > 20);
    assert_eq!(
        ["paid", "repeated", "in_doubt"].map(|field| line[field].clone()),
        [1000, billed.billed_again, billed.billed - 1000]
    );
}

#[test]
fn order_holds_and_nothing_is_dead_lettered_through_an_outage_under_pause() {
    let mut fleet = fleet(2, &[("WHEN_OPEN", "pause")], Behaviour::default());
    fleet.begin_work(200);
    fleet.provider.set_down(true);
    fleet.send(1000);
    (0..2).for_each(|instance| fleet.await_log(instance, "the breaker opened"));
    fleet.restart(0);
    std::thread::sleep(Duration::from_secs(4));
    assert!(fleet.app.group().lag().unwrap() >= 1000);
    fleet.provider.set_down(false);
    fleet.finish(1, 0);
    assert!(fleet.app.read(&fleet.app.dlq, 0).is_empty());
}

#[test]
fn three_instances_together_keep_to_the_rate() {
    let mut fleet = fleet(3, &[("CALLS_PER_SECOND", "100")], Behaviour::default());
    fleet.start_all();
    let began = Instant::now();
    fleet.send(800);
    fleet.await_outputs(400);
    // A slow machine only makes this easier to meet.
    assert!(fleet.provider.bill().calls as f64 <= 105.0 * began.elapsed().as_secs_f64());
    fleet.finish(1, 0);
}

#[test]
fn a_cap_holds_through_kills_and_rebalances_until_it_is_raised() {
    // Midnight would lift it.
    wait_for("a day that lasts", || jiff::Timestamp::now().as_second() % 86_400 < 86_400 - 100);
    let mut fleet =
        fleet(2, &[("CAP_PER_DAY", "50"), ("PRICE", "0.05"), ("CALLS_PER_SECOND", "200")], Behaviour::default());
    fleet.send(2000);
    fleet.start(0);
    fleet.await_outputs(200);
    fleet.restart(0);
    fleet.restart(1);
    wait_for("the cap", || bill(&fleet)["spent_today"].as_f64() >= Some(50.0));
    fleet.stop_all();
    fleet.restart(1);
    fleet.await_log(1, "the spending cap is reached");
    fleet.stop_all();
    let (billed, doubts) = (fleet.provider.bill().billed, bill(&fleet)["in_doubt"].as_u64().unwrap() as usize);
    assert!((1000 - doubts..=1000 + 4).contains(&billed), "{billed}");
    assert!(fleet.app.read(&fleet.app.dlq, 0).is_empty());
    assert_says(&fleet.say("status").with_status(0), &["of 50"]);

    fleet.set("ANTIFRAUDE_CAP_PER_DAY", "500");
    fleet.set("ANTIFRAUDE_CALLS_PER_SECOND", "");
    fleet.start_all();
    fleet.finish(1, 1);
}

#[test]
fn a_provider_that_throttles_causes_few_errors_and_no_dead_letter() {
    let mut fleet = fleet(1, &[], Behaviour { capacity: Some(10), errors: 0.0, ..Behaviour::default() });
    fleet.begin_work(1500);
    fleet.finish(1, 0);
    let billed = fleet.provider.bill();
    assert!(billed.calls - billed.billed < 100 && fleet.app.read(&fleet.app.dlq, 0).is_empty(), "{billed:?}");
}

#[test]
fn a_stop_waits_for_long_calls_beyond_its_timeout_or_abandons_them_at_the_drain() {
    for (drain, grace, abandoned) in [("", "65s", 0), ("1s", "6s", 4)] {
        let settings = [("TIMEOUT", "60s"), ("DRAIN", drain), ("SHUTDOWN_TIMEOUT", "5s"), ("IN_DOUBT", "lookup")];
        let mut fleet = fleet(
            1,
            &settings,
            Behaviour { latency: Duration::from_secs(14), errors: 0.0, slow: 0.0, ..Behaviour::default() },
        );
        fleet.start_all();
        fleet.await_log(0, &format!("a graceful stop may take {grace}"));
        fleet.send(4);
        wait_for("the calls", || fleet.provider.bill().calls == 4);
        fleet.stop_all();
        assert_eq!((fleet.outputs(), &bill(&fleet)["abandoned"]), (4 - abandoned, &abandoned.into()));
        fleet.restart(0);
        fleet.finish(1, 0);
    }
}
