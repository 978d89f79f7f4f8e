//! `antifraude` on purchases without a key, and on Avro.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode};
use serde_json::json;
use umavez::Topology;
use umavez::codec::{AvroWriter, Json, Registry, RegistryAccess};
use umavez_demo::RUNTIME;
use umavez_demo::process::{free_address, get};
use umavez_demo::provider::{Behaviour, Provider};

use crate::fleet::antifraude;
use crate::harness::*;

fn provider() -> Provider {
    Provider::start(([127, 0, 0, 1], 0).into(), Behaviour { errors: 0.0, ..Behaviour::default() }).unwrap()
}

#[test]
fn once_and_paid_once_for_a_keyless_purchase_that_comes_in_every_partition() {
    let (app, provider) = (App::new(4), provider());
    for (partition, id) in (0..4).flat_map(|partition| (0..50).map(move |id| (partition, id))) {
        let purchase = format!(r#"{{"eventId":"e{id}"}}"#);
        app.sender.send_with(|it| it.partition(partition).payload(purchase.as_bytes())).unwrap();
    }
    app.sender.flush().unwrap();
    let mut service = antifraude(&app, &provider.url(), app.dir.path());
    service.set("ANTIFRAUDE_ERASURE_KEY", "0123456789abcdef").start().unwrap();
    app.read(&app.output, 50);
    app.await_no_lag();
    let command = |arguments: &[&str]| {
        let output = service.with_settings(service.program()).args(arguments).arg("--json").output().unwrap();
        assert!(output.status.success(), "{output:?}");
        serde_json::from_slice::<serde_json::Value>(&output.stdout).unwrap()
    };
    let story = command(&["explain", "e7"]);
    assert_eq!(["records", "answers", "decisions"].map(|it| story[it].as_array().unwrap().len()), [4, 1, 1], "{story}");
    command(&["forget", "--id", "e7", "--yes"]);
    let effect = &command(&["replay", "--from-start", "--yes"])["effect"];
    assert_eq!(["events", "calls"].map(|it| effect[it].as_u64()), [Some(49), Some(0)], "{effect}");

    let decisions = app.read(&app.output, 99);
    service.stop().unwrap();
    assert_eq!((app.read(&app.output, 0).len(), provider.bill().billed), (99, 50));
    let keeps_its_partition = |row: &umavez_demo::kafka::Row| {
        row.header("umavez.origin").starts_with(&format!("{}:{}:", app.input, row.partition))
    };
    assert!(decisions.iter().all(|row| row.key.is_empty() && keeps_its_partition(row)));
}

const MONEY: &str = r#"{"type":"record","name":"Money","namespace":"shop","fields":[
    {"name":"amount","type":{"type":"bytes","logicalType":"decimal","precision":9,"scale":2}}]}"#;
const PURCHASE: &str = r#"{"type":"record","name":"Purchase","fields":[
    {"name":"eventId","type":"string"},{"name":"total","type":["null","shop.Money"]}]}"#;

/// It answers with `status` while that is not 200. The schema 1 refers to another, 2 is Protobuf, and 3 is any that is registered.
fn registry(status: Arc<AtomicU16>) -> String {
    let answer = move |Path(path): Path<String>, uri: axum::http::Uri, headers: HeaderMap| async move {
        let (code, body) = match &*path {
            _ if headers.get("authorization").is_none_or(|it| it != "Basic a2V5OnNlY3JldA==") => (401, json!({})),
            _ if status.load(Relaxed) != 200 => (status.load(Relaxed), json!({})),
            "schemas/ids/1" => (
                200,
                json!({"schema": PURCHASE, "references": [{"name": "shop.Money", "subject": "a/money", "version": 4}]}),
            ),
            // It was soft-deleted.
            "subjects/a/money/versions/4" if uri.query() == Some("deleted=true") => (200, json!({"schema": MONEY})),
            "schemas/ids/2" => (200, json!({"schema": "message P {}", "schemaType": "PROTOBUF"})),
            "subjects/out-value/versions" => (200, json!({"id": 3})),
            _ => (404, json!({"error_code": 40403})),
        };
        (StatusCode::from_u16(code).unwrap(), axum::Json(body))
    };
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    RUNTIME
        .spawn(axum::serve(listener, axum::Router::new().route("/{*path}", axum::routing::any(answer))).into_future());
    url
}

#[test]
fn avro_waits_out_an_outage_of_its_registry_and_keeps_a_decimals_digits() {
    let (app, provider, status, pages) =
        (App::new(1), provider(), Arc::new(AtomicU16::new(503)), free_address().unwrap());
    // The id e1, and 199.90.
    let purchase = |schema: u8| [&[0, 0, 0, 0, schema][..], b"\x04e1\x02\x04\x4e\x16"].concat();
    for value in
        [purchase(1), purchase(2), purchase(9), purchase(1)[..9].to_vec(), br#"{"eventId":"e2"}"#.to_vec(), purchase(1)]
    {
        app.sender.send("card", value).unwrap();
    }
    app.sender.send("card", b"\0\xff\xff\xff\xff").unwrap();
    app.sender.flush().unwrap();
    let mut service = antifraude(&app, &provider.url(), app.dir.path());
    service.set("ANTIFRAUDE_INPUT_FORMAT", "Avro").set("ANTIFRAUDE_REGISTRY_URL", registry(status.clone()));
    service.set("ANTIFRAUDE_REGISTRY_USER", "key").set("ANTIFRAUDE_REGISTRY_PASSWORD", "secret");
    service.set("ANTIFRAUDE_LISTEN", pages.to_string()).start().unwrap();
    wait_for("the diagnosis", || get(pages, "/status").is_ok_and(|(_, page)| page.contains("wait for their codec")));
    assert_says(&service.log(), &["paused, because the schema registry answers 503"]);
    // As from a proxy in front of it.
    status.store(404, Relaxed);
    std::thread::sleep(std::time::Duration::from_secs(2));
    assert_eq!([&app.output, &app.dlq].map(|topic| app.read(topic, 0).len()), [0, 0]);

    status.store(200, Relaxed);
    app.await_no_lag();
    let [decision] = &*app.read(&app.output, 1) else { panic!() };
    assert!(decision.value.ends_with(r#""purchase":{"eventId":"e1","total":{"amount":199.90}}}"#), "{decision:?}");
    let letters = app.read(&app.dlq, 5);
    for (letter, cause) in
        letters.iter().zip(["is not Avro", "has no schema 9", "does not fit", "zero byte", "no schema's id"])
    {
        assert_says(letter.header("__streams.errors.message"), &[cause]);
    }
    assert!(!service.log().contains("secret"));
    service.stop().unwrap();
}

#[test]
fn an_avro_sink_registers_its_schema_and_waits_until_it_can() {
    let (app, status) = (App::new(1), Arc::new(AtomicU16::new(500)));
    let mut access = RegistryAccess::new(registry(status.clone()));
    access.basic = Some(("key".into(), "secret".into()));
    let (topology, writer) =
        (Topology::new(), AvroWriter::new(&Registry::connect(access).unwrap(), "out-value", r#""long""#));
    topology.stream(&app.input, Json::<i64>::new()).to(&app.output, writer.unwrap());
    app.send([("k", "21"), ("k", "22")]);
    let instance = app.start(topology);
    wait_for("the pause", || instance.diagnosis().sentence.contains("codec"));
    status.store(200, Relaxed);
    assert_eq!(values(&app.read(&app.output, 2)), ["\0\0\0\0\x03*", "\0\0\0\0\x03,"]);
    stop(instance);
}
