//! What each step does, and what a failed pass leaves behind.

use serde::{Deserialize, Serialize};
use umavez::codec::{Binary, Json, Nullable, Text};
use umavez::testing::{Reply, Setup, TestDriver, TestRecord};
use umavez::{CallError, Guard, Topology};

use crate::jobs::*;

fn words(line: String) -> Vec<String> {
    line.split(',').map(str::to_owned).collect()
}

fn copying() -> Topology {
    let topology = Topology::new();
    topology.stream("in", Nullable(Binary)).to("out", Nullable(Binary));
    topology
}

#[test]
fn steps_run_in_order_and_skips_are_counted() {
    let topology = Topology::new();
    topology
        .stream("in", Text)
        .flat_map(words)
        .filter(|word| word != "no")
        .stateful("seen", |word, count| (word, add_one(count)))
        .with_key(Text)
        .map_record(|record, (key, (word, count))| {
            format!("{}:{word}:{count}@{}", key.unwrap_or_default(), record.offset)
        })
        .to("out", Text);
    let mut job = TestDriver::new(topology);
    job.send("k", "a,no,b");
    job.send("k", "no");
    job.send_record(&TestRecord { value: None, ..TestRecord::new("k", "") });
    job.send_record(&TestRecord { key: None, ..TestRecord::new("", "c") });
    job.run_until_idle();
    assert_eq!(texts(&job.output()), ["k:a:1@0", "k:b:2@0"]);
    let tally = job.status().tally;
    assert_eq!([tally.written, tally.filtered, tally.tombstones, tally.keyless], [1; 4]);
}

#[test]
fn a_step_that_fails_or_panics_after_writing_leaves_only_its_dead_letter() {
    let topology = Topology::new();
    topology
        .stream("in", Text)
        .flat_map(words)
        .stateful("seen", |word, count| (word, add_one(count)))
        .try_map(|(word, count)| match &*word {
            "fail" => Err("it failed"),
            "panic" => panic!("a secret"),
            _ => Ok(count),
        })
        .to("out", Text);
    let mut job = TestDriver::new(topology);
    ["ok", "ok,fail", "ok,panic", "ok"].into_iter().for_each(|line| job.send("k", line));
    job.run_until_idle();
    assert_eq!(texts(&job.output()), ["1", "2"]);
    assert_eq!(texts(&job.dead_letters()), ["ok,fail", "ok,panic"]);
    assert_eq!(
        headers(&job.dead_letters(), "__streams.errors.message"),
        ["it failed", "a step panicked; standard error says where"]
    );
}

#[test]
fn values_of_one_record_keep_their_order_through_two_calls() {
    let topology = Topology::new();
    let [first, second] = ["first", "second"].map(|name| external(&topology, name, Guard::default()));
    topology
        .stream("in", Text)
        .flat_map(words)
        .call(&first, |word| word.clone())
        .map(|(word, _)| word)
        .call(&second, |word| format!("again {word}"))
        .map(|(word, _)| word)
        .to("out", Text);
    let mut job = TestDriver::new(topology);
    job.reply_to_all(|id| score().after(millis(if id.ends_with("slow") { 500 } else { 10 })));
    job.send("k", "cached");
    job.run_until_idle();
    job.send("k", "slow,cached,quick");
    job.run_until_idle();
    assert_eq!(texts(&job.output()), ["cached", "slow", "cached", "quick"]);
    assert_eq!(job.total_calls(), 6);
}

#[test]
fn state_before_a_call_is_undone_when_the_call_fails() {
    let topology = Topology::new();
    let risk = external(&topology, "risk", Guard::default());
    topology
        .stream("in", Text)
        .stateful("seen", |id, count| format!("{id} {}", add_one(count)))
        .call(&risk, |event| id_of(event))
        .map(|(event, _)| event)
        .to("out", Text);
    let mut job = TestDriver::new(topology);
    job.reply_to_all(|_| score());
    job.reply("refused", [Reply::error(CallError::permanent("422"))]);
    ["e1", "refused", "e2"].into_iter().for_each(|id| job.send("k", id));
    job.run_until_idle();
    assert_eq!(texts(&job.output()), ["e1 1", "e2 2"]);
}

#[test]
fn deleted_state_stays_deleted() {
    let topology = Topology::new();
    let toggle = |value: String, state: &mut Option<String>| {
        std::mem::replace(state, Some(value).filter(|value| value != "delete"))
    };
    topology.stream("in", Text).stateful("last", toggle).to("out", Nullable(Text));
    let mut job = TestDriver::new(topology);
    for (value, fault) in [
        ("a", TestDriver::stop as fn(&mut _)),
        ("delete", TestDriver::crash),
        ("delete", TestDriver::lose_disk),
        ("b", TestDriver::stop),
    ] {
        job.send("k", value);
        job.run_until_idle();
        fault(&mut job);
    }
    assert_eq!(
        job.output().into_iter().map(|record| record.value).collect::<Vec<_>>(),
        [None, Some(b"a".to_vec()), None, None]
    );
}

#[test]
fn state_that_would_not_read_back_stops_the_instance_before_it_is_stored() {
    let topology = Topology::new();
    topology
        .stream("in", Text)
        .stateful("any", |text, state| *state = Some(serde_json::Value::String(text)))
        .map(|()| "")
        .to("out", Text);
    let mut job = TestDriver::new(topology);
    job.send("k", "v");
    assert!(refusal(&mut job).starts_with("a value for \"any\" cannot be stored"));
    assert_eq!(job.records("test-in-state-changelog"), []);
}

#[test]
fn json_duplicates_ignore_spelling_and_errors_never_quote_the_payload() {
    #[derive(Serialize, Deserialize)]
    struct Order {
        id: String,
        cents: u32,
    }
    let topology = Topology::new();
    topology.stream("in", Json::<Order>::new()).dedup_by(|order| order.id.clone()).to("out", Json::new());
    let mut job = TestDriver::new(topology);
    for value in [
        r#"{"id":"a","cents":1}"#,
        "\u{feff}{ \"cents\": 1,\r\n \"id\": \"a\" }",
        r#"{"id":"b","cents":"4111"}"#,
        r#"{"id":"c"}"#,
        r#"{"id":"","cents":1}"#,
    ] {
        job.send("k", value);
    }
    job.run_until_idle();
    assert_eq!(texts(&job.output()), [r#"{"id":"a","cents":1}"#]);
    assert_eq!(causes(&job), ["unreadable", "unreadable", "bad-id"]);
    let messages = headers(&job.dead_letters(), "__streams.errors.message");
    assert!(!messages[0].contains("4111") && messages[1].contains("missing field `cents`"), "{messages:?}");
}

#[test]
fn an_id_repeated_within_one_record_passes_once_in_a_replay_too() {
    let topology = Topology::new();
    topology.stream("in", Text).flat_map(words).dedup_by(|word| word.clone()).to("out", Text);
    let mut job = TestDriver::new(topology);
    job.send("k", "a,b,a");
    job.run_until_idle();
    job.reset_offsets(0);
    job.run_until_idle();
    assert_eq!(texts(&job.output()), ["a", "b", "a", "b"]);
}

#[test]
fn an_output_keeps_its_key_its_trace_and_any_timestamp_that_the_broker_takes() {
    let mut job = TestDriver::new(copying());
    let record = TestRecord::new("k", "v").with_header("TraceParent", "00-1").with_header("secret", "s");
    for timestamp in [1234, i64::MAX, 0] {
        job.send_record(&TestRecord { timestamp: Some(timestamp), ..record.clone() });
    }
    job.run_until_idle();
    let [old, future, zero] = &*job.output() else { panic!("{:?}", job.output()) };
    let expected = TestRecord {
        partition: Some(0),
        timestamp: Some(1234),
        ..TestRecord::new("k", "v").with_header("TraceParent", "00-1")
    };
    assert_eq!(old, &expected);
    assert!(future.timestamp == zero.timestamp && (1235..i64::MAX).contains(&zero.timestamp.unwrap()));
}

#[test]
fn a_record_too_large_for_any_topic_loses_only_what_it_must() {
    let mut job = TestDriver::with(copying(), Setup { max_message_bytes: 5000, ..Setup::default() }).unwrap();
    let large = "x".repeat(5000);
    job.send_record(&TestRecord::new("k", &large).with_header("mine", "kept"));
    job.send_record(&TestRecord::new("k", &large).with_header("mine", &large));
    job.send(&large, "v");
    job.send("k", "after");
    job.run_until_idle();
    assert_eq!(texts(&job.output()), ["after"]);
    assert_eq!(headers(&job.dead_letters(), "umavez.truncated"), ["value", "value,headers", "value,headers,key"]);
    assert_eq!(headers(&job.dead_letters(), "mine"), ["kept", "-", "-"]);
}

#[test]
fn one_streams_output_can_be_anothers_input() {
    let topology = copying();
    topology.stream("out", Text).map(|text| text.to_uppercase()).to("loud", Text);
    let mut job = TestDriver::new(topology);
    job.send("k", "v");
    job.run_until_idle();
    assert_eq!(texts(&job.records("loud")), ["V"]);
}

#[test]
fn a_topology_that_cannot_work_is_refused_with_the_reason() {
    let refusal = |topology| TestDriver::with(topology, Setup::default()).unwrap_err().to_string();
    let ending_in = |output| {
        let topology = Topology::new();
        topology.stream("in", Text).to(output, Text);
        topology
    };
    let twice = Topology::new();
    twice.stream("in", Text).stateful("s", |_, n| add_one(n)).stateful("s", |_, n| add_one(n)).to("out", Text);
    let late = Topology::new();
    late.stream("in", Text).stateful("s", |_, n| add_one(n)).dedup_by(u64::to_string).to("out", Text);
    assert!(refusal(late).contains("move the dedup step"));
    assert!(refusal(Topology::new()).contains("no stream"));
    assert!(refusal(ending_in("in")).contains("\"in\" is used twice"));
    assert!(refusal(ending_in("saída")).contains("not valid in Kafka"));
    assert!(refusal(twice).contains("each store needs its own name"));
    assert!(refusal(scoring(Guard { max_in_flight: 0, ..Guard::default() })).contains("max_in_flight"));
}
