//! Each diagnosis is caused for real, and read from `/status` and from the `status` command.

use std::net::SocketAddr;
use std::time::Duration;

use serde_json::Value;
use umavez::codec::Text;
use umavez::{CallContext, Condition, Guard, Instance, Topology};
use umavez_demo::process::{Signal, free_address, get};
use umavez_demo::provider::Behaviour;

use crate::commands::*;
use crate::fleet::*;
use crate::harness::*;
use crate::proxy::{Api, Side};

pub(crate) fn taking(ms: u64) -> Behaviour {
    Behaviour { latency: Duration::from_millis(ms), errors: 0.0, slow: 0.0, ..Behaviour::default() }
}

/// One instance that is not started, and the address of its pages.
pub(crate) fn watched(settings: &[(&str, &str)]) -> (Fleet, SocketAddr) {
    let (mut fleet, pages) = (Fleet::on(&CLUSTER, Job::Antifraude, 1, clean()), free_address().unwrap());
    fleet.provider.behave(taking(20));
    fleet.set("ANTIFRAUDE_LISTEN", &pages.to_string());
    settings.iter().for_each(|(name, value)| fleet.set(&format!("ANTIFRAUDE_{name}"), value));
    (fleet, pages)
}

fn says(report: &Value, diagnosis: &str, words: &str) -> bool {
    report["diagnosis"] == diagnosis && ["sentence", "evidence"].iter().any(|it| report[it].to_string().contains(words))
}

#[track_caller]
pub(crate) fn await_status(pages: SocketAddr, diagnosis: &str, words: &str) -> Value {
    let mut report = Value::Null;
    wait_for(&format!("{diagnosis}: {words}"), || {
        let new: Value = get(pages, "/status").map_or(Value::Null, |(_, page)| serde_json::from_str(&page).unwrap());
        if new["sentence"] != report["sentence"] {
            println!("/status: {} {}", new["sentence"], new["evidence"]);
        }
        report = new;
        says(&report, diagnosis, words)
    });
    report
}

#[track_caller]
fn await_command(fleet: &Fleet, diagnosis: &str, words: &str) {
    wait_for(&format!("the command's {diagnosis}: {words}"), || says(&fleet.ask("status"), diagnosis, words));
}

#[track_caller]
fn await_both(fleet: &Fleet, pages: SocketAddr, diagnosis: &str, words: &str) -> Value {
    let report = await_status(pages, diagnosis, words);
    await_command(fleet, diagnosis, words);
    report
}

#[test]
fn an_outage_is_the_providers_fault_and_its_letters_are_still_known_after_a_lost_disk() {
    let (mut fleet, pages) = watched(&[("REDRIVE", "false")]);
    fleet.begin_work(100);
    await_both(&fleet, pages, "healthy", "no lag");
    fleet.provider.set_down(true);
    fleet.send(500);
    fleet.app.await_no_lag();
    assert_eq!(await_both(&fleet, pages, "provider", "500 dead letter(s) wait")["lag"], 0);
    assert_says(
        &fleet.say("status").with_status(0),
        &["PROVIDER: risk-score is down", "need only a redrive", "Next: "],
    );

    fleet.provider.set_down(false);
    fleet.stop_all();
    await_command(&fleet, "capacity", "No instance is running");
    std::fs::remove_dir_all(fleet.state_dir(0)).unwrap();
    fleet.start(0);
    await_status(pages, "healthy", "500 dead letter(s) wait");
    let report = await_both(&fleet, pages, "healthy", "All coincide with an outage");
    let line = report["next_step"].as_str().unwrap().split('`').nth(1).unwrap().strip_prefix("antifraude ").unwrap();
    fleet.ask(&format!("{line} --yes"));
    wait_for("no letter", || await_status(pages, "healthy", "no lag")["letters"]["waiting"] == 0);
    fleet.finish(1, 0);
}

#[test]
fn lag_is_blamed_on_the_slots_and_then_on_a_provider_that_slows_down_or_throttles() {
    let (mut fleet, pages) = watched(&[("MAX_IN_FLIGHT", "4"), ("WHEN_OPEN", "pause")]);
    fleet.provider.behave(taking(100));
    fleet.start(0);
    fleet.send(20_000);
    assert!(await_both(&fleet, pages, "capacity", "call slots")["oldest_undecided_ms"].as_u64() >= Some(5000));
    fleet.provider.behave(taking(600));
    await_both(&fleet, pages, "provider", "is slow");
    fleet.provider.behave(Behaviour { capacity: Some(1), ..taking(100) });
    await_both(&fleet, pages, "provider", "is throttling");
    fleet.provider.set_down(true);
    await_both(&fleet, pages, "provider", "is down");
    // No dead letter says why.
    fleet.await_log(0, "503 Service Unavailable");
}

#[test]
fn lag_is_blamed_on_the_rate_limit_and_then_on_a_pause() {
    let (mut fleet, pages) = watched(&[("CALLS_PER_SECOND", "20")]);
    fleet.start(0);
    fleet.send(10_000);
    await_both(&fleet, pages, "capacity", "rate limit");
    fleet.ask("pause");
    await_both(&fleet, pages, "paused", "An operator");
    // Nothing is fetched now.
    fleet.send(10_000);
    wait_for("the lag to grow", || await_status(pages, "paused", "")["lag"].as_u64() > Some(15_000));
}

#[test]
fn malformed_records_are_bad_input_and_none_of_their_text_is_shown() {
    let (mut fleet, pages) = watched(&[]);
    fleet.begin_work(100);
    fleet.app.send([("card-4111", "card;4111"); 5]);
    await_both(&fleet, pages, "bad-input", "the latest as unreadable");
    let shown = ["/status", "/history", "/metrics"].map(|path| get(pages, path).unwrap().1);
    assert!(!shown.concat().contains("card"), "{shown:?}");
}

#[test]
fn commits_that_do_not_go_through_are_kafkas_fault() {
    let (mut fleet, pages) = watched(&[]);
    let proxy = fleet.proxy(0);
    fleet.begin_work(100);
    let load = fleet.begin_load();
    fleet.await_outputs(200);
    let held = proxy.trap(Api::EndTxn, Side::Request).wait();
    await_status(pages, "kafka", "Commits to Kafka are slow");
    proxy.set_down(true);
    held.hang_up();
    await_status(pages, "kafka", "cut off from its group");
    proxy.set_down(false);
    await_status(pages, "healthy", "");
    fleet.end_load(load);
}

#[test]
fn the_command_blames_an_owner_that_is_in_the_group_and_does_not_commit() {
    let (mut fleet, pages) = watched(&[("KAFKA_SESSION_TIMEOUT_MS", "120000")]);
    fleet.begin_work(100);
    await_both(&fleet, pages, "healthy", "no lag");
    fleet.instances[0].signal(Signal::STOP).unwrap();
    fleet.send(100);
    await_command(&fleet, "kafka", "do not commit");
}

#[test]
fn the_command_never_blames_a_healthy_group_for_a_record_that_came_while_it_looked() {
    let (mut fleet, pages) = watched(&[]);
    fleet.provider.behave(taking(0));
    fleet.begin_work(10);
    await_status(pages, "healthy", "no lag");
    for round in 0..20 {
        let command = fleet.command("status --json").stdout(std::process::Stdio::piped()).spawn().unwrap();
        std::thread::sleep(Duration::from_millis(15 * round));
        fleet.send(1);
        let report = String::from_utf8(command.wait_with_output().unwrap().stdout).unwrap();
        assert!(report.contains("diagnosis") && !report.contains("do not commit"), "{report}");
    }
}

#[test]
fn records_behind_a_producers_open_transaction_are_lag_and_at_first_nobodys_fault() {
    let app = App::new(1);
    let (instance, producer) = (app.start(app.counting()), Rival::new(&format!("{}-upstream", app.id)));
    app.send([("a", "")]);
    app.read(&app.output, 1);
    producer.write(&app.input, b"a", b"");
    wait_for("the lag", || instance.status().lag == 1);
    std::thread::sleep(Duration::from_secs(12));
    assert!(!instance.diagnosis().sentence.contains("Fetching"), "{:?}", instance.diagnosis());
    producer.commit();
    wait_for("no lag", || instance.status().lag == 0);
    stop(instance);
}

#[track_caller]
fn await_capacity(instance: &Instance, words: &str) {
    wait_for(words, || {
        let diagnosis = instance.diagnosis();
        diagnosis.condition == Condition::Capacity && diagnosis.sentence.contains(words)
    });
}

#[test]
fn lag_is_blamed_on_the_cpu_or_on_one_hot_key() {
    let (app, topology) = (App::new(1), Topology::new());
    let work = |event: String| {
        // It sleeps, to leave the cores to other tests. The engine cannot tell.
        std::thread::sleep(Duration::from_micros(if event == "heavy" { 500 } else { 0 }));
        event
    };
    let echo = topology.external("echo", Guard::default(), |event: String, _: CallContext| async move {
        tokio::time::sleep(Duration::from_millis(100)).await;
        Ok(event)
    });
    let light = topology.stream(&app.input, Text).dead_letters_to(&app.dlq).map(work).filter(|event| event != "heavy");
    let serial = light.stateful("seen", |event, _: &mut Option<u8>| event);
    serial.call(&echo, String::clone).map(|(_, echo)| echo).to(&app.output, Text);
    let events: Vec<_> = (0..2000).map(|number| number.to_string()).collect();
    app.send(std::iter::repeat_n(("any", "heavy"), 25_000).chain(events.iter().map(|event| ("hot", &**event))));
    let instance = app.start(topology);
    await_capacity(&instance, "CPU");
    await_capacity(&instance, "hot key");
    stop(instance);
}
