//! Relays that are killed, frozen or cut off at the worst moments.

use umavez_demo::process::Signal;

use super::*;
use crate::proxy::{Api, Proxy, Side};

fn through_a_proxy(shop: &mut Shop) -> Proxy {
    let proxy = Proxy::start(&CLUSTER);
    shop.relay.set("BROKERS", &proxy.address).start_as("leading");
    proxy
}

#[test]
fn a_row_is_marked_only_after_kafka_has_committed_it_and_a_kill_in_between_repeats_it_with_its_id() {
    let mut shop = Shop::new(USERS_TABLE);
    let proxy = through_a_proxy(&mut shop);
    for (payload, api, side, copies) in [
        ("1", Api::Produce, Side::Request, 1),
        ("2", Api::EndTxn, Side::Request, 1),
        ("3", Api::EndTxn, Side::Response, 2),
    ] {
        let trap = proxy.trap(api, side);
        shop.insert(&[("a", payload)]);
        let held = trap.wait();
        std::thread::sleep(std::time::Duration::from_millis(300));
        shop.relay.service.kill();
        held.hang_up();
        let id = shop.run("SELECT id FROM outbox_events WHERE status = 'PENDING'");
        shop.relay.start_as("leading");
        let rows = shop.published().into_iter().filter(|row| row.value == payload);
        assert_eq!(Vec::from_iter(rows.map(|row| row.header("id").to_owned())), vec![id.concat(); copies]);
    }
}

#[test]
fn a_frozen_former_leader_cannot_reorder_events() {
    let mut shop = Shop::new(USERS_TABLE);
    let mut successor = shop.postgres.relay(&shop.app, "second");
    let proxy = Proxy::start(&CLUSTER);
    // A topic that is new to it makes it take its name in Kafka again, with the row in hand: it then fences its successor.
    for relay in [&mut shop.relay, &mut successor] {
        relay.set("TOPIC", &shop.app.input.replace("autorizadas", "{event_type}"));
    }
    shop.run("ALTER TABLE outbox_events ALTER event_type SET DEFAULT 'autorizadas'");
    let mut expected = Vec::new();
    for api in [Api::InitProducerId, Api::AddPartitionsToTxn, Api::Produce, Api::EndTxn] {
        shop.relay.set("BROKERS", &proxy.address).start_as("leading");
        successor.start_as("standby");
        let [first, second] = [0, 1].map(|step| (expected.len() + step).to_string());
        let trap = proxy.trap(api, Side::Request);
        shop.insert(&[("a", &first)]);
        let held = trap.wait();
        shop.relay.service.signal(Signal::STOP).unwrap();
        shop.insert(&[("a", &second)]);
        successor.catch_up();

        drop(held);
        shop.relay.service.signal(Signal::CONT).unwrap();
        shop.relay.await_state("standby");
        std::thread::sleep(std::time::Duration::from_secs(1));
        successor.service.stop().unwrap();
        expected.extend([first, second]);
        assert_eq!(values(&shop.published()), expected, "{api:?}");
    }
}

#[test]
fn kafka_or_postgresql_going_away_costs_only_a_pause() {
    let mut shop = Shop::new(USERS_TABLE);
    let proxy = through_a_proxy(&mut shop);
    proxy.set_down(true);
    shop.insert(&[("a", "1"), ("a", "2")]);
    shop.relay.await_state("paused");
    assert_eq!(["/healthz", "/readyz"].map(|path| get(shop.relay.pages, path).unwrap().0), [200, 503]);
    assert_eq!(shop.session.count("outbox_events WHERE status = 'PENDING'").unwrap(), 2);
    proxy.set_down(false);
    assert_eq!(values(&shop.published()), ["1", "2"]);

    succeed(&mut shop.postgres.script("kill"));
    shop.relay.await_state("paused");
    // Nor need it be there at the start.
    shop.relay.start_as("paused");
    succeed(&mut shop.postgres.script("up"));
    shop.postgres.session().run(&inserts(&[("a", "3")])).unwrap();
    assert_eq!(values(&shop.published()), ["1", "2", "3"]);
    assert_eq!(get(shop.relay.pages, "/readyz").unwrap().0, 200);
}

#[test]
fn a_graceful_stop_in_the_middle_of_a_backlog_repeats_nothing() {
    const ROWS: usize = 60_000;
    let mut shop = Shop::new(USERS_TABLE);
    shop.run(&format!(
        "INSERT INTO outbox_events (aggregate_id, payload) SELECT 'a', to_jsonb(n) FROM generate_series(1, {ROWS}) n"
    ));
    let proxy = Proxy::start(&CLUSTER);
    let trap = proxy.trap(Api::EndTxn, Side::Response);
    shop.relay.set("BROKERS", &proxy.address).service.start().unwrap();
    let held = trap.wait();
    shop.relay.service.signal(Signal::TERM).unwrap();
    wait_for("the stop to begin", || shop.relay.service.log().contains("stopping"));
    drop(held);
    assert!(shop.relay.service.wait().unwrap().success());
    assert!((1..ROWS).contains(&shop.session.count("outbox_events WHERE status = 'PENDING'").unwrap()));
    shop.relay.start_as("leading");
    assert!(shop.published().iter().map(|row| row.value.parse::<usize>().unwrap()).eq(1..=ROWS));
}

#[test]
fn a_migration_in_the_middle_of_a_backlog_gets_its_lock_and_repeats_nothing() {
    const ROWS: usize = 60_000;
    let mut shop = Shop::new(USERS_TABLE);
    shop.run(&format!(
        "INSERT INTO outbox_events (aggregate_id, payload) SELECT 'a', to_jsonb(repeat('x', 1000)) FROM generate_series(1, {ROWS})"
    ));
    let proxy = Proxy::start(&CLUSTER);
    let trap = proxy.trap(Api::EndTxn, Side::Response);
    shop.relay.set("BROKERS", &proxy.address).service.start().unwrap();
    let (held, migration) = (trap.wait(), shop.postgres.session());
    std::thread::scope(|scope| {
        let migrated =
            scope.spawn(|| migration.run("SET lock_timeout = '30s'; ALTER TABLE outbox_events ADD note text"));
        wait_for("the migration to wait", || shop.session.count("pg_locks WHERE NOT granted").unwrap() > 0);
        drop(held);
        migrated.join().unwrap().unwrap();
    });
    assert_eq!(shop.published().len(), ROWS);
}
