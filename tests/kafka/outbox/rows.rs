//! What is published of a row, and in what order.

use super::*;

#[test]
fn each_kind_of_id_and_payload_is_published_with_its_digits_unchanged_and_marked() {
    let mut shop = Shop::new("");
    let (uuid, payload) = ("0b7e0c1e-57a1-4c0e-9d6e-0123456789ab", r#"{"at": "São João", "amount": 199.90}"#);
    for (count, (id_type, id, payload_type)) in
        [("uuid", uuid, "jsonb"), ("text", "e''1", "json"), ("bigint", "7", "text"), ("integer", "8", "bytea")]
            .into_iter()
            .enumerate()
    {
        shop.run(&format!(
            "DROP TABLE IF EXISTS outbox_events; CREATE TABLE outbox_events (id {id_type} PRIMARY KEY, aggregate_id bigint, \
             event_type varchar(50), payload {payload_type}, created_at timestamp DEFAULT now(), status varchar(20) DEFAULT 'PENDING'); \
             INSERT INTO outbox_events VALUES ('{id}', 17, 'Paid', '{payload}')"
        ));
        shop.relay.start_as("leading");
        let rows = shop.published();
        let row = &rows[count];
        assert_eq!((rows.len(), &*row.key, &*row.value), (count + 1, "17", payload));
        assert_eq!((row.header("id"), row.header("eventType"), row.header_count), (&*id.replace("''", "'"), "Paid", 2));
        assert_eq!(shop.run("SELECT status FROM outbox_events"), ["PUBLISHED"]);
        shop.relay.service.stop().unwrap();
    }
}

#[test]
fn a_row_that_commits_late_is_not_skipped_and_its_open_transaction_stalls_nothing() {
    let mut shop = Shop::new(USERS_TABLE);
    shop.relay.start_as("leading");
    let (slow, undone) = (shop.postgres.session(), shop.postgres.session());
    slow.run(&format!("BEGIN; {}", inserts(&[("a", "1")]))).unwrap();
    undone.run(&format!("BEGIN; {}", inserts(&[("c", "0")]))).unwrap();
    shop.insert(&[("b", "2")]);
    assert_eq!(values(&shop.published()), ["2"]);
    undone.run("ROLLBACK").unwrap();
    slow.run("COMMIT").unwrap();
    assert_eq!(values(&shop.published()), ["2", "1"]);
}

#[test]
fn a_row_that_an_idle_transaction_has_locked_is_published_once_and_stalls_nothing() {
    let mut shop = Shop::new(USERS_TABLE);
    shop.insert(&[("a", "1"), ("a", "2")]);
    let idle = shop.postgres.session();
    idle.run("BEGIN; SELECT FROM outbox_events WHERE payload = '1' FOR UPDATE").unwrap();
    shop.relay.start_as("leading");
    shop.relay.catch_up();
    shop.insert(&[("a", "3")]);
    assert_eq!(values(&shop.published()), ["1", "2", "3"]);
    assert_eq!(shop.run("SELECT payload FROM outbox_events WHERE status = 'PENDING'"), ["1"]);
    idle.run("COMMIT").unwrap();
    assert_eq!(values(&shop.published()), ["1", "2", "3"]);
    assert_eq!(shop.session.count("outbox_events WHERE status = 'PENDING'").unwrap(), 0);
}

#[test]
fn rows_of_one_transaction_keep_the_order_of_their_statements_though_their_times_are_equal() {
    let mut shop = Shop::new(&USERS_TABLE.replace("timestamptz DEFAULT clock_timestamp", "timestamp(3) DEFAULT now"));
    let payloads = Vec::from_iter((0..60).rev().map(|n| n.to_string()));
    let statements = payloads
        .chunks(2)
        .map(|two| format!("SAVEPOINT s; {} RELEASE s; {}", inserts(&[("a", &two[0])]), inserts(&[("a", &two[1])])));
    shop.run(&format!("BEGIN; {} COMMIT", String::from_iter(statements)));
    shop.run("CREATE INDEX by_payload ON outbox_events (payload); CLUSTER outbox_events USING by_payload");
    assert_ne!(shop.run("SELECT payload FROM outbox_events WHERE status = 'PENDING' ORDER BY ctid"), payloads);
    shop.relay.start_as("leading");
    assert_eq!(values(&shop.published()), payloads);
    assert_says(&shop.relay.service.log(), &["Make its default clock_timestamp()"]);
}

#[test]
fn a_column_that_the_database_numbers_gives_the_order_though_a_transaction_began_earlier() {
    let mut shop = Shop::new(
        &USERS_TABLE
            .replace("clock_timestamp", "now")
            .replace("uuid PRIMARY KEY DEFAULT gen_random_uuid()", "bigserial"),
    );
    let waiter = shop.postgres.session();
    waiter.run("BEGIN").unwrap();
    shop.insert(&[("a", "1")]);
    waiter.run(&format!("{} COMMIT", inserts(&[("a", "2")]))).unwrap();
    shop.relay.start_as("leading");
    assert_eq!(values(&shop.published()), ["1", "2"]);
}

#[test]
fn debeziums_layout_is_routed_by_type_and_deleted_and_a_missing_topic_holds_only_its_rows() {
    let mut shop = Shop::new(
        "CREATE TABLE outbox (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), aggregatetype varchar(255), \
         aggregateid varchar(255), type varchar(255), payload jsonb)",
    );
    let [later, refunds] = ["later", "refunds"].map(|name| format!("{}.{name}", shop.app.id));
    CLUSTER.create_topic(&refunds, 8, &[]).unwrap();
    for row in [
        "'later', 'a', 'Paid', '1'",
        "'compras.autorizadas', 'a', 'Paid', '2'",
        "'compras.autorizadas', 'b', 'Paid', '3'",
        "'later', 'card-1', 'Refunded', '4'",
    ] {
        shop.run(&format!("INSERT INTO outbox (aggregatetype, aggregateid, type, payload) VALUES ({row})"));
    }
    shop.relay.set("PRESET", "debezium").set("TOPIC", &format!("{}.{{aggregate_type}}", shop.app.id));
    shop.relay.set("ROUTES", &format!("Refunded={refunds}")).start_as("leading");
    assert_eq!(values(&shop.published()), ["3"]);
    assert_eq!(shop.run("SELECT payload FROM outbox ORDER BY 1"), ["1", "2"]);
    assert_says(&shop.relay.service.log(), &[&later, "does not exist"]);

    let beside = umavez_demo::kafka::Sender::new(&CLUSTER, &refunds).unwrap();
    beside.send("card-1", "as Java's producer would").and_then(|()| beside.flush()).unwrap();
    let rows = shop.app.read(&refunds, 2);
    assert_eq!((&*rows[0].value, rows[0].partition), ("4", rows[1].partition));

    CLUSTER.create_topic(&later, 1, &[]).unwrap();
    assert_eq!(values(&shop.app.read(&later, 1)), ["1"]);
    assert_eq!(values(&shop.published()), ["3", "2"]);
    assert_eq!(shop.session.count("outbox").unwrap(), 0);
}

#[test]
fn the_recommended_trigger_wakes_the_relay_whatever_the_names_are() {
    let mut shop = Shop::new(r#"CREATE SCHEMA "My Shop""#);
    shop.relay.set("TABLE", "My Shop.Out'box").set("PAYLOAD_COLUMN", r#"da"ta"#).set("STATUS_PENDING", r"it's \new");
    shop.session.create_outbox(&shop.relay.service).unwrap();
    shop.relay
        .set("TABLE", r#""my shop"."out'box""#)
        .set("CHANNEL", "Out'box")
        .set("POLL_INTERVAL", "30s")
        .start_as("leading");
    // By polling alone these would take longer than a test waits.
    let (mut reader, mut inserted) = (umavez_demo::kafka::Reader::new(&CLUSTER, &shop.app.input).unwrap(), 0);
    wait_for("ten rows, each after the last was published", || {
        if reader.rows().unwrap().len() == inserted {
            std::thread::sleep(std::time::Duration::from_millis(100));
            shop.run(
                r#"INSERT INTO "My Shop"."Out'box" (aggregate_id, event_type, "da""ta") VALUES ('a', 'Paid', '1')"#,
            );
            inserted += 1;
        }
        inserted > 10
    });
}

#[test]
fn only_published_rows_that_are_old_enough_are_cleaned_up_in_each_partition() {
    let mut shop = Shop::new(&format!(
        "{} PARTITION BY HASH (id); CREATE TABLE even PARTITION OF outbox_events FOR VALUES WITH (MODULUS 2, REMAINDER 0); \
         CREATE TABLE odd PARTITION OF outbox_events FOR VALUES WITH (MODULUS 2, REMAINDER 1)",
        USERS_TABLE
    ));
    shop.run(
        "INSERT INTO outbox_events (aggregate_id, payload, status, created_at) SELECT 'a', to_jsonb(repeat('x', 500)), \
         (ARRAY['PUBLISHED', 'PUBLISHED', 'PUBLISHED', 'FAILED', 'PENDING'])[1 + n % 5], now() - n % 2 * interval '8 days' \
         FROM generate_series(1, 20000) n",
    );
    shop.relay.set("KEEP_PUBLISHED", "7d").start_as("leading");
    let old = "outbox_events WHERE status = 'PUBLISHED' AND created_at < now() - interval '7 days'";
    wait_for("the old rows to go", || shop.session.count(old).unwrap() == 0);
    assert_eq!((shop.published().len(), shop.session.count("outbox_events").unwrap()), (0, 14_000));
}

#[test]
fn bounded_memory_under_a_backlog_of_large_rows() {
    let mut shop = Shop::new(USERS_TABLE);
    shop.run("INSERT INTO outbox_events (aggregate_id, payload) SELECT n, to_jsonb(repeat('x', 100000)) FROM generate_series(1, 4000) n");
    shop.relay.start_as("leading");
    shop.relay.catch_up();
    assert_eq!(shop.session.count("outbox_events WHERE status = 'PUBLISHED'").unwrap(), 4000);
    let peak_kib = crate::fleet::memory_kib(&shop.relay.service, "VmHWM");
    assert!(peak_kib < 150 << 10, "{peak_kib} KiB for a backlog of 400 MB");
}
