//! What cannot be handled stops the instance with a message that says what to do.

use std::time::Duration;

use rdkafka::admin::{AdminOptions, NewPartitions};
use umavez::Config;
use umavez_demo::RUNTIME;
use umavez_demo::kafka::{Group, eventually};
use umavez_demo::process::free_address;

use crate::harness::*;

/// An application that has counted one record, and stopped.
fn used_app() -> App {
    let app = App::new(1);
    app.send([("a", "")]);
    app.drain(app.counting());
    app
}

fn start_with(app: &App, change: impl FnOnce(&mut Config)) -> String {
    let mut config = app.config();
    change(&mut config);
    refusal(RUNTIME.block_on(app.counting().start(config)))
}

#[test]
fn an_unreachable_broker_ends_the_start() {
    let address = free_address().unwrap().to_string();
    let message = start_with(&App::new(1), |config| {
        (config.brokers, config.connect_timeout) = (address.clone(), Duration::from_secs(2))
    });
    assert_says(&message, &["cannot reach Kafka at", &address, "Connection refused"]);
}

#[test]
fn a_property_that_would_break_a_guarantee_or_does_not_exist_is_refused() {
    let app = App::new(1);
    for name in ["isolation.level", "topic.acks", "sasl.pasword"] {
        let message = start_with(&app, |config| _ = config.kafka.set(name, "s3cret"));
        assert!(message.contains(name) && !message.contains("s3cret"), "{message}");
    }
}

#[test]
fn a_missing_input_is_not_created() {
    let app = App::new(1);
    CLUSTER.delete_topics(&app.input).unwrap();
    assert_says(&refusal(app.try_start(app.counting())), &[&app.input, "does not exist"]);
}

#[test]
fn nothing_silent_a_topic_that_is_unfit_for_its_part_is_refused() {
    for (suffix, partitions, settings, says) in [
        ("changelog", 2, &[][..], "is not compacted"),
        ("changelog", 2, &[("cleanup.policy", "compact,delete")], "before they expire"),
        ("state-changelog", 2, &[("cleanup.policy", "compact,delete")], "could lose state"),
        ("dlq", 1, &[], "fewer than the input"),
        ("dlq", 2, &[("cleanup.policy", "compact")], "is compacted"),
    ] {
        let app = App::new(2);
        let topic = if suffix == "dlq" { app.dlq.clone() } else { app.internal(suffix) };
        CLUSTER.create_topic(&topic, partitions, settings).unwrap();
        assert_says(&refusal(app.try_start(app.counting())), &[&topic, says, "Set its"]);
    }
}

#[test]
fn nothing_silent_input_lost_to_retention_stops_until_the_gap_is_accepted() {
    let app = used_app();
    app.send([("a", "lost"), ("a", "lost"), ("a", "kept")]);
    app.delete_input_before(3);
    assert_says(&refusal(app.try_start(app.counting())), &["now starts at offset 3", "stopped at 1", "--to-offset 3"]);

    app.group().reset_to_earliest().unwrap();
    app.drain(app.counting());
    assert_eq!(values(&app.read(&app.output, 2)), ["1", "2"]);
}

#[test]
fn nothing_silent_a_lost_changelog_stops_the_instance() {
    for suffix in ["changelog", "state-changelog"] {
        let app = used_app();
        CLUSTER.delete_topics(&app.internal(suffix)).unwrap();
        assert_says(
            &refusal(app.try_start(app.counting())),
            &[&app.internal(suffix), "has lost what this application stored", "--to-offset 1"],
        );
        // The way on that it gives.
        app.group().reset_to(&[1]).unwrap();
        app.send([("b", "")]);
        app.drain(app.counting());
        assert_eq!(values(&app.read(&app.output, 2)), ["1", "1"]);
    }
}

#[test]
fn nothing_silent_a_recreated_input_stops_the_instance_running_or_not() {
    let app = used_app();
    let running = app.start(app.counting());
    wait_for("readiness", || running.status().ready);
    CLUSTER.delete_topics(&app.input).unwrap();
    CLUSTER.create_topic(&app.input, 1, &[]).unwrap();
    let sender = umavez_demo::kafka::Sender::new(&CLUSTER, &app.input).unwrap();
    (0..3).for_each(|_| sender.send("a", "").unwrap());
    sender.flush().unwrap();
    assert_says(&refusal(Ok(running)), &[&app.input]);
    assert_says(&refusal(app.try_start(app.counting())), &["was deleted and made again", "new application id"]);
    assert_eq!(values(&app.read(&app.output, 1)), ["1"]);
}

#[test]
fn nothing_silent_a_grown_input_stops_the_instance_running_or_not() {
    let app = used_app();
    let running = app.start(app.counting());
    wait_for("readiness", || running.status().ready);
    let more = [&app.input, &app.dlq].map(|topic| NewPartitions::new(topic, 2));
    RUNTIME.block_on(CLUSTER.admin.create_partitions(&more, &AdminOptions::new())).unwrap();
    eventually(|| CLUSTER.extents(&app.input).ok().filter(|extents| extents.len() == 2).ok_or(())).unwrap();
    for started in [Ok(running), Err(())] {
        let started = started.or_else(|()| app.try_start(app.counting()));
        assert_says(&refusal(started), &["has 2 partitions", "run `grow`"]);
    }
}

#[test]
fn nothing_silent_state_from_other_topics_is_rebuilt_not_believed() {
    let app = used_app();
    // As on another cluster: the same names, and nothing behind them.
    CLUSTER.delete_topics(&app.id).unwrap();
    CLUSTER.create_topic(&app.input, 1, &[]).unwrap();
    let sender = umavez_demo::kafka::Sender::new(&CLUSTER, &app.input).unwrap();
    // Another instance first makes the new changelogs longer than the old copy's positions.
    (0..20).for_each(|key| sender.send(&key.to_string(), "").unwrap());
    sender.flush().unwrap();
    let other = app.start_another(app.counting());
    app.await_no_lag();
    stop(other);
    sender.send("a", "").and_then(|()| sender.flush()).unwrap();
    app.drain(app.counting());
    assert_eq!(values(&app.read(&app.output, 21)), ["1"; 21]);
}

#[test]
fn nothing_silent_a_deleted_input_stops_a_running_instance_even_with_no_partition() {
    let app = used_app();
    let owner = app.start(app.counting());
    wait_for("the owner", || owner.status().ready);
    let spare = app.start_another(app.counting());
    wait_for("the spare", || spare.status().ready);
    CLUSTER.delete_topics(&app.input).unwrap();
    [owner, spare]
        .into_iter()
        .for_each(|instance| assert_says(&refusal(Ok(instance)), &["the input topic", &app.input]));
}

#[test]
fn nothing_silent_an_offset_past_the_end_a_foreign_changelog_record_or_a_damaged_identity_is_refused() {
    let app = used_app();
    app.group().reset_to(&[50]).unwrap();
    assert_says(&refusal(app.try_start(app.counting())), &["ends at offset 1", "is at 50", "must be set again"]);
    app.group().reset_to(&[1]).unwrap();

    Rival::new(&format!("{}-other", app.id)).write(&app.internal("changelog"), b"foreign", b"").commit();
    assert_says(&refusal(app.try_start(app.counting())), &["did not write", "let nothing else write"]);

    std::fs::write(app.dir.path().join(&app.id).join("instance"), "").unwrap();
    assert_says(&refusal(app.try_start(app.counting())), &["is damaged", "Delete it"]);
}

#[test]
fn nothing_silent_a_replaced_dead_letter_topic_stops_the_instance_and_a_lost_journal_costs_nothing() {
    let (app, calls) = (App::new(1), Calls::default());
    app.send([("a", "first")]);
    app.drain(app.calling(&calls));
    CLUSTER.delete_topics(&app.internal("journal")).unwrap();
    app.send([("a", "first"), ("a", "second")]);
    app.drain(app.calling(&calls));
    assert_eq!(calls.total(), 2);

    CLUSTER.delete_topics(&app.dlq).unwrap();
    assert_says(&refusal(app.try_start(app.calling(&calls))), &[&app.dlq, "letters that waited", "--to-offset 0"]);
    Group::new(&CLUSTER, &app.id, &app.dlq).unwrap().reset_to_earliest().unwrap();
    app.send([("a", "third")]);
    app.drain(app.calling(&calls));
}
