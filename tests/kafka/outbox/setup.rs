//! What the relay refuses at its start, and TLS.

use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};

use super::*;

#[test]
fn a_setup_that_cannot_work_is_refused_with_advice_before_anything_is_published() {
    let mut shop = Shop::new(&format!("{USERS_TABLE}; CREATE USER reader; GRANT SELECT ON outbox_events TO reader"));
    shop.insert(&[("a", "1")]);
    let (url, topic) = (shop.postgres.url.clone(), shop.app.input.clone());
    for (name, wrong, right, says) in [
        ("TABLE", "outbox", "", "there is no table outbox"),
        ("PAYLOAD_COLUMN", "body", "", "Set OUTBOX_PAYLOAD_COLUMN to one of id, aggregate_id"),
        ("STATUS_PENDING", "pending", "", "have the status PENDING"),
        ("TOPIC", &format!("{topic}-2"), &*topic, "does not exist"),
        ("KAFKA_ACKS", "1", "", "acks cannot be set"),
        ("DATABASE_URL", &url.replace("postgres@", "reader@"), &url, "Grant this user"),
        ("DATABASE_URL", &url.replace("postgres@", "nobody:s3cret@"), &url, "Check OUTBOX_DATABASE_URL"),
        ("DATABASE_URL", &format!("{url}?sslmode=require"), &url, "does not support TLS"),
    ] {
        let refusal = shop.relay.set(name, wrong).refusal(2);
        assert!(refusal.contains(says) && !refusal.contains("s3cret"), "{refusal}");
        shop.relay.set(name, right);
    }
    shop.run(
        "GRANT UPDATE ON outbox_events TO reader; ALTER TABLE outbox_events ENABLE ROW LEVEL SECURITY, ADD large oid",
    );
    assert_says(&shop.relay.set("PAYLOAD_COLUMN", "large").refusal(2), &["large object"]);
    shop.relay.set("PAYLOAD_COLUMN", "").set("DATABASE_URL", &url.replace("postgres@", "reader@"));
    assert_says(&shop.relay.refusal(2), &["BYPASSRLS"]);
    shop.relay.set("DATABASE_URL", &url);
    assert_eq!(CLUSTER.extents(&topic).unwrap(), [(0, 0)]);

    shop.run("ALTER TABLE outbox_events ADD CHECK (status IN ('PENDING', 'SENT'))");
    assert_says(&shop.relay.refusal(1), &["published rows cannot be marked", "check constraint"]);
    shop.run(
        "CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.updated_at = now(); RETURN NEW; END'; \
         CREATE TRIGGER touch BEFORE UPDATE ON outbox_events FOR EACH ROW EXECUTE FUNCTION touch()",
    );
    assert_says(&shop.relay.set("STATUS_PUBLISHED", "SENT").refusal(1), &["cannot be marked", "updated_at"]);
    shop.run("DROP TRIGGER touch ON outbox_events");
    shop.relay.start_as("leading");
    assert_eq!(values(&shop.published()), ["1", "1", "1"]);
}

#[test]
fn tls_checks_the_server_as_its_mode_says_and_gives_a_client_certificate() {
    let mut shop =
        Shop::new(&format!("{USERS_TABLE}; CREATE USER relay PASSWORD 'p@ss?'; GRANT ALL ON outbox_events TO relay"));
    let data = std::path::PathBuf::from(shop.run("SHOW data_directory").concat());
    let owner = data.metadata().unwrap();
    let [server, _, client] = ["server", "other", "relay"].map(|name| {
        let [key, certificate] = ["key", "crt"].map(|kind| data.join(format!("{name}.{kind}")));
        let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -addext subjectAltName=IP:127.0.0.1 -subj";
        let mut openssl = Command::new("openssl");
        succeed(openssl.args(request.split(' ')).arg(format!("/CN={name}")).arg("-keyout").arg(&key).arg("-out").arg(&certificate));
        std::fs::set_permissions(&key, PermissionsExt::from_mode(0o600)).unwrap();
        chown(&key, Some(owner.uid()), None).unwrap();
        data.join(name).display().to_string()
    });
    let rules =
        "hostssl all relay 127.0.0.1/32 scram-sha-256 clientcert=verify-full\nhost all postgres 127.0.0.1/32 trust\n";
    std::fs::write(data.join("pg_hba.conf"), rules).unwrap();
    for statement in
        ["ALTER SYSTEM SET ssl = on", "ALTER SYSTEM SET ssl_ca_file = 'relay.crt'", "SELECT pg_reload_conf()"]
    {
        shop.run(statement);
    }
    wait_for("the reload", || shop.postgres.session().run("SHOW ssl").unwrap() == ["on"]);

    let port = shop.postgres.port;
    let url = |host: &str, tls: &str| {
        format!("postgres://relay@{host}:{port}/postgres?sslcert={client}.crt&sslkey={client}.key&{tls}")
    };
    let (ours, others) =
        (format!("sslrootcert={server}.crt"), format!("sslrootcert={}", data.join("other.crt").display()));
    shop.relay.set("DATABASE_PASSWORD", "p@ss?");
    let by_name = "hostaddr=127.0.0.1";
    for (host, tls) in [
        ("127.0.0.1", "sslmode=verify-full".into()),
        ("127.0.0.1", format!("sslmode=require&{others}")),
        ("localhost", format!("sslmode=verify-full&{ours}&{by_name}")),
    ] {
        assert_says(&shop.relay.set("DATABASE_URL", &url(host, &tls)).refusal(2), &["certificate verify failed"]);
    }
    let accepted = [
        ("127.0.0.1", format!("sslmode=verify-full&{ours}")),
        ("localhost", format!("sslmode=verify-ca&{ours}&{by_name}")),
        ("127.0.0.1", "sslmode=require&channel_binding=require".into()),
        ("127.0.0.1", String::new()),
    ];
    for (index, (host, tls)) in accepted.iter().enumerate() {
        shop.insert(&[("a", "1")]);
        shop.relay.set("DATABASE_URL", &url(host, tls)).start_as("leading");
        assert_eq!(shop.published().len(), index + 1);
        shop.relay.service.stop().unwrap();
    }
}
