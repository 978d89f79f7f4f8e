//! Rows that can never be published.

use umavez_demo::process::metric;

use super::*;

const SMALL: &[(&str, &str)] = &[("max.message.bytes", "2000")];

fn insert_one_too_large(shop: &Shop) {
    shop.insert(&[
        ("card-a", "1"),
        ("card-a", &format!(r#""s3cret{}""#, "x".repeat(2000))),
        ("card-a", "3"),
        ("card-b", "4"),
    ]);
}

#[test]
fn a_failed_row_holds_back_only_its_aggregate_through_a_restart_until_it_is_mended() {
    let mut shop = Shop::with(USERS_TABLE, SMALL);
    insert_one_too_large(&shop);
    shop.relay.start_as("leading");
    assert_eq!(values(&shop.published()), ["1", "4"]);
    let failed = shop.run("SELECT id || ' ' || status FROM outbox_events WHERE status LIKE 'FAILED%'").concat();
    let (id, status) = failed.split_once(' ').unwrap();
    assert_eq!(status, format!("FAILED: too large: {} takes records of up to 2000 bytes", shop.app.input));
    let log = shop.relay.service.log();
    assert_says(&log, &[id, "too large"]);
    assert!(!log.contains("s3cret") && !log.contains("card-a"), "{log}");
    assert_eq!(metric(&get(shop.relay.pages, "/metrics").unwrap().1, "outbox_failed_total"), 1.0);

    shop.relay.start_as("leading");
    shop.insert(&[("card-a", "5"), ("card-b", "6")]);
    // Long enough for a review, which must not let the aggregate go.
    std::thread::sleep(std::time::Duration::from_secs(4));
    assert_eq!(values(&shop.published()), ["1", "4", "6"]);
    assert_eq!(shop.relay.status()["stuckRows"], 1);

    shop.run(&format!("UPDATE outbox_events SET payload = '2', status = 'PENDING' WHERE id = '{id}'"));
    assert_eq!(values(&shop.app.read(&shop.app.input, 6)), ["1", "4", "6", "2", "3", "5"]);
    wait_for("the gauge to fall", || shop.relay.status()["stuckRows"] == 0);
}

#[test]
fn a_locked_row_is_published_once_although_its_aggregate_is_held_behind_it() {
    let mut shop = Shop::with(USERS_TABLE, SMALL);
    insert_one_too_large(&shop);
    let idle = shop.postgres.session();
    idle.run("BEGIN; SELECT FROM outbox_events WHERE payload = '1' FOR UPDATE").unwrap();
    shop.relay.start_as("leading");
    shop.relay.catch_up();
    shop.insert(&[("card-b", "5")]);
    assert_eq!(values(&shop.published()), ["1", "4", "5"]);
    idle.run("COMMIT; DELETE FROM outbox_events WHERE status LIKE 'FAILED%'").unwrap();
    assert_eq!(values(&shop.app.read(&shop.app.input, 4)), ["1", "4", "5", "3"]);
}

#[test]
fn a_failure_is_marked_as_far_as_the_table_allows_and_deleting_the_row_frees_its_aggregate() {
    let short = USERS_TABLE.replace("status text", "status varchar(17)");
    let checked =
        format!("{USERS_TABLE}; ALTER TABLE outbox_events ADD CHECK (status IN ('PENDING', 'PUBLISHED', 'FAILED'))");
    let no_label =
        format!("CREATE TYPE s AS ENUM ('PENDING', 'PUBLISHED'); {}", USERS_TABLE.replace("status text", "status s"));
    let with_reason = format!("{USERS_TABLE}; ALTER TABLE outbox_events ADD failure_reason varchar(9)");
    for (schema, shown, expected) in [
        (short, "status", "FAILED: too large"),
        (checked, "status", "FAILED"),
        (no_label, "status", "PENDING"),
        (with_reason, "status || '/' || failure_reason", "FAILED/too large"),
    ] {
        let mut shop = Shop::with(&schema, SMALL);
        insert_one_too_large(&shop);
        shop.relay.start_as("leading");
        assert_eq!(values(&shop.published()), ["1", "4"]);
        let large = "FROM outbox_events WHERE length(payload::text) > 2000";
        assert_eq!(shop.run(&format!("SELECT {shown} {large}")), [expected]);
        shop.run(&format!("DELETE {large}"));
        assert_eq!(values(&shop.app.read(&shop.app.input, 3)), ["1", "4", "3"]);
        assert_eq!(shop.relay.service.log().matches("a row cannot be published").count(), 1);
    }
}

#[test]
fn each_kind_of_row_that_kafka_would_refuse_or_misread_is_failed() {
    let mut shop = Shop::with(
        &USERS_TABLE.replace("PRIMARY KEY", ""),
        &[("cleanup.policy", "compact"), ("max.message.bytes", "30000000")],
    );
    shop.run(
        "ALTER TABLE outbox_events ALTER event_type SET DEFAULT 'autorizadas'; \
         INSERT INTO outbox_events (aggregate_id, payload) VALUES ('a', NULL), (NULL, '1'), ('c', to_jsonb(repeat('x', 17000000))); \
         INSERT INTO outbox_events (aggregate_id, payload, event_type) VALUES ('d', '1', 'não pode'), ('e', '1', NULL); \
         INSERT INTO outbox_events (aggregate_id, payload, id) VALUES ('f', '1', NULL), ('g', '7', gen_random_uuid())",
    );
    shop.relay.set("TOPIC", &format!("{}.compras.{{event_type}}", shop.app.id)).start_as("leading");
    assert_eq!(values(&shop.published()), ["7"]);
    let reasons = shop
        .run("SELECT split_part(status, ': ', 2) FROM outbox_events WHERE status <> 'PUBLISHED' ORDER BY created_at");
    assert_eq!(reasons, ["no payload", "no key", "too large", "bad topic", "bad topic", "no id"]);
}

#[test]
fn a_mended_row_goes_before_those_behind_it_though_only_its_statement_told_their_order() {
    let mut shop = Shop::with(&USERS_TABLE.replace("clock_timestamp", "now"), SMALL);
    shop.run("INSERT INTO outbox_events (aggregate_id, payload) VALUES ('a', to_jsonb(repeat('x', 2000))), ('a', '2')");
    shop.relay.start_as("leading");
    assert_eq!(shop.published().len(), 0);
    shop.run("UPDATE outbox_events SET payload = '1', status = 'PENDING' WHERE status <> 'PENDING'");
    assert_eq!(values(&shop.app.read(&shop.app.input, 2)), ["1", "2"]);
}

#[test]
fn a_row_with_the_same_id_and_place_in_another_partition_is_not_taken_for_the_published_one() {
    let mut shop = Shop::new(&format!(
        "{} PARTITION BY LIST (aggregate_id); CREATE TABLE a PARTITION OF outbox_events FOR VALUES IN ('a'); \
         CREATE TABLE b PARTITION OF outbox_events DEFAULT; \
         INSERT INTO outbox_events (id, aggregate_id, payload) VALUES (1, 'a', '1'), (1, 'b', NULL)",
        USERS_TABLE.replace("uuid PRIMARY KEY DEFAULT gen_random_uuid()", "int")
    ));
    shop.relay.start_as("leading");
    assert_eq!(values(&shop.published()), ["1"]);
    assert_eq!(shop.run("SELECT left(status, 6) FROM outbox_events ORDER BY aggregate_id"), ["PUBLIS", "FAILED"]);
}
