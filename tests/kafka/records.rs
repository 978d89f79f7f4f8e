//! Records that a step or a broker will not take. None of them may stop its partition.

use rdkafka::message::{Header, OwnedHeaders};
use umavez::Topology;
use umavez::codec::Text;

use crate::harness::*;

fn causes(app: &App, count: usize) -> Vec<String> {
    app.read(&app.dlq, count).iter().map(|letter| letter.header("__streams.errors.exception").to_owned()).collect()
}

/// Writes as many `x` as each record says.
fn repeating(app: &App) -> Topology {
    let topology = Topology::new();
    let lengths = topology.stream(&app.input, Text).dead_letters_to(&app.dlq).try_map(|length| length.parse());
    lengths.map(|length| "x".repeat(length)).to(&app.output, Text);
    topology
}

#[test]
fn once_a_step_that_writes_and_then_fails_or_panics_leaves_only_its_dead_letter() {
    let app = App::new(1);
    let topology = || {
        let topology = Topology::new();
        topology
            .stream(&app.input, Text)
            .dead_letters_to(&app.dlq)
            .flat_map(|line| line.split(',').map(str::to_owned).collect::<Vec<_>>())
            .stateful("seen", |word, count: &mut Option<u64>| (word, *count.insert(count.unwrap_or(0) + 1)))
            .try_map(|(word, count)| {
                assert_ne!(word, "panic");
                if word == "fail" { Err("it failed") } else { Ok(count) }
            })
            .to(&app.output, Text);
        topology
    };
    app.send([("k", "ok"), ("k", "ok,fail"), ("k", "ok,panic")]);
    app.drain(topology());
    app.lose_disk();
    app.send([("k", "ok")]);
    app.drain(topology());
    assert_eq!(values(&app.read(&app.output, 2)), ["1", "2"]);
    assert_eq!(causes(&app, 2), ["step-failed", "panicked"]);
}

#[test]
fn a_call_that_panics_is_a_permanent_dead_letter() {
    let app = App::new(1);
    app.send([("k", "panic"), ("k", "after")]);
    app.drain(app.calling(&Calls::default()));
    assert_eq!(values(&app.read(&app.output, 1)), ["after"]);
    assert_eq!(app.read(&app.dlq, 1)[0].header("umavez.error.class"), "permanent");
}

#[test]
fn outputs_around_the_topics_size_limit_are_written_or_dead_lettered() {
    let app = App::new(1);
    CLUSTER
        .create_topic(&app.output, 1, &[("max.message.bytes", "10000"), ("compression.type", "uncompressed")])
        .unwrap();
    let lengths: Vec<_> =
        (9800..10_100).chain([2_000_000]).chain([1000; 500]).map(|length| length.to_string()).collect();
    app.send(lengths.iter().map(|length| ("k", &**length)));
    let mut config = app.config();
    config.kafka.set("compression.codec", "none");
    let instance = umavez_demo::RUNTIME.block_on(repeating(&app).start(config)).unwrap();
    app.await_no_lag();
    stop(instance);

    let output = app.read(&app.output, 500);
    assert!(output.iter().any(|row| row.value.len() == 9900));
    assert_eq!(causes(&app, lengths.len() - output.len()), vec!["too-large"; lengths.len() - output.len()]);
}

#[test]
fn a_timestamp_that_the_broker_would_refuse_is_replaced() {
    const HOUR: i64 = 3_600_000;
    let app = App::on(&CLUSTER, 1, &[("message.timestamp.after.max.ms", "999999999")]);
    CLUSTER.create_topic(&app.output, 1, &[("message.timestamp.before.max.ms", "7200000")]).unwrap();
    let now = jiff::Timestamp::now().as_millisecond();
    for hours in [-1, 3, -3] {
        app.sender.send_with(|record| record.key("k").payload(&b"1"[..]).timestamp(now + hours * HOUR)).unwrap();
    }
    app.sender.flush().unwrap();
    app.drain(repeating(&app));
    let hours: Vec<_> =
        app.read(&app.output, 3).iter().map(|row| (row.timestamp.unwrap() - now).div_euclid(HOUR)).collect();
    assert_eq!(hours, [-1, 0, 0]);
}

#[test]
fn a_record_with_no_key_for_a_compacted_output_is_a_dead_letter() {
    let app = App::new(1);
    CLUSTER.create_topic(&app.output, 3, &[("cleanup.policy", "compact")]).unwrap();
    app.sender.send_with(|record| record.payload(&b"1"[..])).unwrap();
    // Java's partitioner puts this key in partition 2 of 3.
    app.send([("a-little-bit-long-string", "2")]);
    app.drain(repeating(&app));
    let [row] = &*app.read(&app.output, 1) else { panic!() };
    assert_eq!((&*row.value, row.partition, causes(&app, 1)), ("xx", 2, vec!["unwritable".to_owned()]));
}

#[test]
fn a_header_whose_name_is_not_utf8_reaches_the_dead_letter_unchanged() {
    let app = App::new(1);
    let name = std::hint::black_box(b"\xff\xfe");
    #[allow(unsafe_code)]
    // SAFETY: rdkafka only copies the name's bytes, and has no other way to take them.
    let key = unsafe { str::from_utf8_unchecked(name) };
    let headers = OwnedHeaders::new()
        .insert(Header { key, value: Some("v") })
        .insert(Header::<&str> { key: "null", value: None });
    app.sender.send_with(|record| record.key("k").payload(&b"not a length"[..]).headers(headers)).unwrap();
    app.sender.flush().unwrap();

    // rdkafka's own reader would panic on it, so a second stream looks at the letter.
    let (topology, seen) = (repeating(&app), format!("{}.seen", app.id));
    let show = |header: umavez::Header<'_>| format!("{}={:?} ", header.name.escape_ascii(), header.value);
    topology
        .stream(&app.dlq, Text)
        .map_record(move |letter, _| letter.headers.iter().take(2).map(show).collect::<String>())
        .to(&seen, Text);
    let instance = app.start(topology);
    assert_eq!(values(&app.read(&seen, 1)), [r"\xff\xfe=Some([118]) null=None "]);
    stop(instance);
}

#[test]
fn input_in_every_compression_is_read() {
    use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
    let app = App::new(1);
    for codec in ["gzip", "snappy", "lz4", "zstd"] {
        let producer: BaseProducer = CLUSTER.settings().set("compression.codec", codec).create().unwrap();
        producer.send(BaseRecord::to(&app.input).key("k").payload(&"x".repeat(1000))).unwrap();
        producer.flush(umavez_demo::kafka::TIMEOUT).unwrap();
    }
    app.drain(app.counting());
    assert_eq!(values(&app.read(&app.output, 4)), ["1", "2", "3", "4"]);
}
