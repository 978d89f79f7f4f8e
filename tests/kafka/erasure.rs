//! An erasure, looked for in the real topics and on the real disks.

use std::path::Path;

use umavez_demo::kafka::{Row, Sender};

use crate::commands::*;
use crate::fleet::*;
use crate::harness::*;

/// They share nothing with other data, so compression leaves them whole.
const CARD: &str = "QZXJKVWYQPZMXKJWVQ";
const EVENTS: [&str; 3] = ["WKZQJXVYPMZWQKXJ", "JYVQZKWXMPQJZVKW", "XPQWZJKYVMXQPWZK"];

fn is_on_disk(path: &Path, text: &str) -> bool {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flatten().any(|entry| is_on_disk(&entry.path(), text)),
        Err(_) => std::fs::read(path).is_ok_and(|bytes| bytes.windows(text.len()).any(|it| it == text.as_bytes())),
    }
}

fn purchase(id: &str) -> String {
    format!(r#"{{"eventId":"{id}"}}"#)
}

#[test]
fn an_erasure_request() {
    let (mut book, mut fleet) = (Runbook::open("An erasure request"), Fleet::on(&CLUSTER, Job::Antifraude, 2, clean()));
    let [changelog, journal] = ["changelog", "journal"].map(|suffix| fleet.app.internal(suffix));
    let hasty = [("cleanup.policy", "compact"), ("max.compaction.lag.ms", "1000"), ("delete.retention.ms", "1000")];
    CLUSTER.create_topic(&changelog, 4, &hasty).unwrap();
    // A claim of the card that has expired: gone from RocksDB, and still in the changelog.
    let expired = [b"\x01\0\0\0\0\0\0\0\x01\0\x01fingerpr\x01\x12", CARD.as_bytes()].concat();
    let (sender, key) = (Sender::new(&CLUSTER, &changelog).unwrap(), format!("\x03\0\x10{}", EVENTS[2]));
    sender.send_with(|record| record.partition(0).key(&key).payload(&expired)).and_then(|()| sender.flush()).unwrap();

    // Each instance has had every partition, so the one that does not own the card's has a copy too.
    for (instance, event) in EVENTS[..2].iter().enumerate() {
        fleet.app.send([(CARD, &*purchase(event))]);
        fleet.start(instance);
        fleet.send(100);
        fleet.await_outputs(101 * (instance + 1));
        fleet.stop_all();
        assert!(is_on_disk(&fleet.state_dir(instance), CARD));
    }
    assert_says(&fleet.say("forget --key a --yes").with_status(2), &["erasure_key is not set"]);
    fleet.set("ANTIFRAUDE_ERASURE_KEY", SECRET);
    assert_says(&fleet.say("forget --key a --yes").with_status(3), &["restart them"]);
    fleet.start_all();
    fleet.replayed_before = Some(jiff::Timestamp::now().as_millisecond());
    let load = fleet.begin_load();
    wait_for("the instances' secret", || fleet.say("forget --key a --dry-run").status == 0);

    let [keys, receipt] = ["keys", "receipt"].map(|name| fleet.app.dir.path().join(name).display().to_string());
    std::fs::write(&keys, format!("\u{feff}{CARD} \r\n\r\n")).unwrap();
    assert_says(
        &book.follow(&fleet, &[("KEYS", &keys), ("RECEIPT", &receipt)]),
        &["3 event(s), 2 answer(s)", "within 2h 3s"],
    );
    let receipt = std::fs::read_to_string(receipt).unwrap();
    let left = serde_json::from_str::<serde_json::Value>(&receipt).unwrap()["effect"]["left"].clone();
    assert_eq!([0, 1, 2].map(|topic| left[topic]["records"].as_u64().unwrap()), [2, 0, 2]);

    fleet.app.send([0, 2].map(|event| purchase(EVENTS[event])).iter().map(|it| (CARD, &**it)));
    fleet.ask("replay --from-start --yes");
    let names_it = |text: &str| EVENTS.iter().chain([&CARD]).any(|it| text.contains(it));
    let holds_it =
        |topic: &str| fleet.app.read(topic, 0).iter().any(|Row { key, value, .. }| names_it(key) || names_it(value));
    assert!(!names_it(&receipt) && !holds_it(&journal) && !holds_it(&format!("{}-umavez-orders", fleet.app.id)));
    wait_for("compaction", || !holds_it(&changelog));
    for instance in 0..2 {
        fleet.await_log(instance, "holds no erased data");
        assert!(!is_on_disk(&fleet.state_dir(instance), CARD) && !names_it(&fleet.instances[instance].log()));
    }
    assert_eq!(fleet.ask(&format!("explain {}", EVENTS[0]))["erased"], true);

    fleet.end_load(load);
    fleet.given_up.extend(EVENTS.map(String::from));
    fleet.finish(2, 0);
    assert_eq!(fleet.app.read(&fleet.app.output, 0).iter().filter(|row| row.key == CARD).count(), 2);
    assert_eq!(EVENTS.map(|id| fleet.provider.ledger().get(id).map_or(0, Vec::len)), [1, 1, 0]);

    fleet.set("ANTIFRAUDE_ERASURE_KEY", "another secret than before");
    fleet.start(0);
    assert_eq!(fleet.instances[0].wait().unwrap().code(), Some(2));
    fleet.await_log(0, "Set erasure_key");
}
