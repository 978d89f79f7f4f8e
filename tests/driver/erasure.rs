//! What is erased leaves the stores, and nothing brings it back.

use std::collections::BTreeMap;

use umavez::codec::Text;
use umavez::testing::{Reply, Setup, TestDriver};
use umavez::{CallError, ErasureKey, Guard};

use crate::jobs::*;

fn setup() -> Setup {
    let mut setup = Setup::default();
    setup.config.erasure_key = ErasureKey::new("a secret of the test").ok();
    setup.config.memory = 16 << 20;
    setup
}

/// Whether the text is in what compaction would leave of the application's own topics.
fn is_kept(job: &TestDriver, topics: &[&str], text: &str) -> bool {
    let has = |bytes: &Option<Vec<u8>>| String::from_utf8_lossy(bytes.as_deref().unwrap_or_default()).contains(text);
    let orders = job.records("test-umavez-orders");
    let records = topics.iter().flat_map(|topic| job.records(topic)).enumerate();
    let latest: BTreeMap<_, _> = records.map(|(index, it)| (it.key.clone().ok_or(index), it)).collect();
    latest.values().chain(&orders).any(|it| it.value.is_some() && (has(&it.key) || has(&it.value)))
}

const STORES: [&str; 2] = ["test-in-changelog", "test-in-journal"];

#[test]
fn an_erased_key_leaves_and_no_replay_redrive_or_duplicate_brings_it_back() {
    let mut job = job_with(Guard::default(), setup());
    job.reply("gone-waiting", [Reply::error(CallError::unavailable("401")), score()]);
    ["gone-decided", "gone-waiting"].into_iter().for_each(|id| job.send("gone-card", id));
    job.send("other-card", "stays");
    job.run_until_idle();
    job.stop();
    job.send("gone-card", "gone-unread");
    assert!(is_kept(&job, &STORES, "gone-card") && is_kept(&job, &STORES[1..], "gone-decided"));

    job.forget_key("gone-card");
    job.redrive_to_source();
    ["gone-decided", "gone-unread"].into_iter().for_each(|id| job.send("gone-card", id));
    job.run_until_idle();
    job.replay(0);
    job.lose_disk();
    job.advance(seconds(3600));
    assert!(!is_kept(&job, &STORES, "gone") && is_kept(&job, &STORES, "stays"));
    assert_eq!(
        (texts(&job.output()), job.total_calls()),
        (["gone-decided=7", "stays=7", "stays=7"].map(String::from).into(), 3)
    );
    assert_eq!((job.status().tally.erased, job.records("in").len()), (5, 6));

    job.send("gone-card", "new-business");
    job.run_until_idle();
    assert_eq!(job.output().pop().unwrap().text(), "new-business=7");
}

#[test]
fn an_erased_event_leaves_and_the_rest_of_its_key_stays() {
    let mut job = job_with(Guard::default(), setup());
    ["gone", "stays"].into_iter().for_each(|id| job.send("card", id));
    job.run_until_idle();
    job.forget_id("gone");
    job.replay(0);
    job.advance(seconds(40 * 24 * 3600));
    job.send("card", "gone");
    job.run_until_idle();
    assert!(!is_kept(&job, &STORES, "gone"));
    assert_eq!(
        (texts(&job.output()), job.calls("gone")),
        (["gone=7", "stays=7", "stays=7"].map(String::from).into(), 1)
    );
}

#[test]
fn an_answer_with_no_claim_yet_is_erased_with_its_key() {
    let mut job = job_with(Guard::default(), setup());
    job.reply("gone-slow", [Reply::hang()]);
    ["gone-slow", "gone-behind"].into_iter().for_each(|id| job.send("card", id));
    job.advance(seconds(1));
    assert!(is_kept(&job, &STORES[..1], "gone-behind"));
    job.crash();
    job.forget_key("card");
    job.run_until_idle();
    assert!(!is_kept(&job, &STORES, "gone") && job.output().is_empty());
}

#[test]
fn a_key_with_more_events_than_one_transaction_takes_is_erased_whole() {
    let mut job = job_with(Guard::default(), setup());
    (0..12_000).for_each(|number| job.send("card", format!("gone{number}")));
    job.run_until_idle();
    job.forget_key("card");
    job.run_until_idle();
    assert!(!is_kept(&job, &STORES, "gone"));
}

#[test]
fn an_erased_keys_state_begins_anew() {
    let mut job = TestDriver::with(counting(), setup()).unwrap();
    ["gone", "gone", "stays"].into_iter().for_each(|key| job.send(key, ""));
    job.run_until_idle();
    job.forget_key("gone");
    job.run_until_idle();
    assert!(!is_kept(&job, &["test-in-state-changelog"], "gone"));
    // Only a later write lets Kafka compact the tombstone away.
    let writes = job.records("test-in-state-changelog").len();
    job.advance(seconds(3700));
    assert_eq!(job.records("test-in-state-changelog").len(), writes + 1);
    ["gone", "stays"].into_iter().for_each(|key| job.send(key, ""));
    job.run_until_idle();
    assert_eq!(texts(&job.output())[3..], ["1", "2"]);
}

#[test]
fn an_erased_event_does_not_go_back_into_state_that_comes_before_its_call() {
    let topology = umavez::Topology::new();
    let risk = external(&topology, "risk", Guard::default());
    let counted = topology.stream("in", Text).stateful("counts", |id, count| format!("{id} {}", add_one(count)));
    counted.call(&risk, |event| id_of(event)).map(|(event, _)| event).to("out", Text);
    let mut job = TestDriver::with(topology, setup()).unwrap();
    job.reply_to_all(|_| score());
    ["gone", "stays"].into_iter().for_each(|id| job.send("card", id));
    job.run_until_idle();
    job.forget_id("gone");
    job.replay_with_empty_stores(0);
    job.run_until_idle();
    assert_eq!(texts(&job.output()), ["gone 1", "stays 2", "stays 1"]);
}

#[test]
fn what_a_step_that_ran_once_gave_for_an_erased_event_leaves_and_that_of_its_neighbour_stays() {
    let topology = umavez::Topology::new();
    let risk = external(&topology, "risk", Guard::default());
    let events = topology.stream("in", Text).dedup_by(|event| id_of(event));
    let counted = events.stateful_once("counts", |event, count| format!("{event} is number {}", add_one(count)));
    counted.call(&risk, |event| id_of(event)).map(|(event, _)| event).to("out", Text);
    let mut job = TestDriver::with(topology, setup()).unwrap();
    job.reply_to_all(|_| Reply::error(CallError::permanent("422")));
    ["gone", "stays"].into_iter().for_each(|id| job.send("card", id));
    job.run_until_idle();
    assert!(is_kept(&job, &STORES, "gone is number 1"));
    job.forget_id("gone");
    job.run_until_idle();
    assert!(!is_kept(&job, &STORES, "gone") && is_kept(&job, &STORES, "stays is number 2"));
}
