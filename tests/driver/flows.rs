//! Branches, merges, sinks, repartitions and routes, and the description of them.

use umavez::codec::{CodecError, Decode, Json, Nullable, Text};
use umavez::testing::{Setup, TestDriver, TestRecord};
use umavez::{Guard, Headers, Topology};

use crate::jobs::*;

#[test]
fn branches_meet_again_and_a_sink_is_chosen_for_each_value() {
    let topology = Topology::new();
    let (large, small) = topology.stream("in", Json::<u32>::new()).branch(|it| *it >= 100);
    let all = large.map(|it| it + 1).merge(small).merge(topology.stream("more", Json::new()));
    all.to_one_of(["even", "odd"], |it| ["even", "odd", "other"][if *it == 7 { 2 } else { *it as usize % 2 }], Text);
    let mut job = TestDriver::new(topology);
    for (topic, value, time) in
        [("in", "100", 10), ("in", "2", 30), ("in", "7", 40), ("more", "5", 20), ("more", "x", 50)]
    {
        job.send_to(topic, &TestRecord::new("k", value).at(time));
    }
    job.run_until_idle();
    assert_eq!([texts(&job.records("odd")), texts(&job.records("even"))], [vec!["101", "5"], vec!["2"]]);
    assert_eq!(causes(&job), ["unwritable", "unreadable"]);
    assert_eq!(headers(&job.dead_letters(), "__streams.errors.topic"), ["in", "more"]);
}

#[test]
fn what_two_branches_do_with_a_record_commits_or_fails_together() {
    let topology = Topology::new();
    let risk = external(&topology, "risk", Guard::default());
    let (copies, calls) = topology.stream("in", Text).tee();
    copies.to("out", Text);
    calls.call(&risk, |it| id_of(it)).map(|(_, score)| score).to("scores", Text);
    let mut job = TestDriver::new(topology);
    job.reply_to_all(|_| failure());
    job.send("k", "e1");
    job.run_until_idle();
    assert_eq!(job.output(), []);
    job.reply_to_all(|_| score());
    job.advance(seconds(60));
    assert_eq!([texts(&job.output()), texts(&job.records("scores"))], [["e1"], ["7"]]);
}

#[test]
fn a_merged_inputs_letters_are_redriven_and_its_duplicates_dropped() {
    let topology = Topology::new();
    let risk = external(&topology, "risk", Guard::default());
    let both = topology.stream("in", Text).merge(topology.stream("more", Text));
    both.dedup_by(String::clone).call(&risk, String::clone).map(|(id, _)| id).to("out", Text);
    let mut job = TestDriver::new(topology);
    job.reply_to_all(|_| failure());
    // At the same offset of each.
    [("in", "e1"), ("more", "e1"), ("more", "e2")]
        .iter()
        .for_each(|(topic, id)| job.send_to(topic, &TestRecord::new(id, id)));
    job.run_until_idle();
    job.lose_disk();
    job.reply_to_all(|_| score());
    job.advance(seconds(60));
    let mut origins = headers(&job.output(), "umavez.origin");
    origins.sort();
    assert_eq!(origins, ["in:0:0", "more:0:1"]);
}

#[test]
fn a_replay_passes_a_dedup_after_a_repartition_and_two_values_of_one_record_do_not() {
    let topology = Topology::new();
    let words = topology.stream("in", Text).flat_map(|line| Vec::from_iter(line.split(' ').map(String::from)));
    words.key_by(String::clone).repartition("words", Text).dedup_by(String::clone).to("out", Text);
    let mut job = in_partitions(topology, 3);
    job.send("a", "to be to");
    job.run_until_idle();
    job.replay(0);
    job.run_until_idle();
    assert_eq!(headers(&job.output(), "umavez.generation"), ["0", "0", "1", "1"]);
    job.advance(seconds(31));
    assert_eq!(job.records("test-words-repartition"), []);
}

#[test]
fn a_replay_stops_where_a_store_after_a_repartition_would_count_again() {
    let topology = Topology::new();
    topology.stream("in", Text).key_by(String::clone).repartition("words", Text).count("counts");
    let mut job = TestDriver::new(topology);
    job.send("a", "word");
    job.run_until_idle();
    job.reset_offsets(0);
    assert!(refusal(&mut job).contains("keep_state_on_replay"));
}

fn routing(is_for_all: bool) -> TestDriver {
    let topology = Topology::new();
    let (risk, events) = (external(&topology, "risk", Guard::default()), topology.stream("in", Text));
    match is_for_all {
        true => events.route_by(String::clone).call(&risk, String::clone).map(|it| it.0).to("out", Text),
        false => {
            let once = events.route_keyless_by(String::clone).dedup_by(String::clone);
            once.call(&risk, String::clone).map(|it| it.0).to("out", Text)
        }
    }
    let mut job = in_partitions(topology, 4);
    job.reply_to_all(|_| score());
    job
}

#[test]
fn paid_once_across_partitions_where_records_are_routed_by_id() {
    let mut job = routing(true);
    (0..20).for_each(|key| job.send(key.to_string(), "shop"));
    job.run_until_idle();
    let place = |it: &TestRecord| (it.key.clone(), it.partition);
    let [mut inputs, mut outputs] = [job.records("in"), job.output()].map(|all| Vec::from_iter(all.iter().map(place)));
    inputs.sort();
    outputs.sort();
    assert_eq!((job.total_calls(), outputs), (1, inputs));
}

#[test]
fn routed_records_keep_pace_with_the_input_while_calls_are_the_limit() {
    let mut job = routing(true);
    job.reply_to_all(|_| score().after(seconds(1) / 10));
    (0..40_000).for_each(|id| job.send(format!("card-{id}"), id.to_string()));
    job.advance(seconds(20));
    let home = |it: &TestRecord| it.text();
    let routed = std::collections::HashSet::<_>::from_iter(job.records("test-in-routed").iter().map(home));
    let decided = job.output();
    let were_routed = decided.iter().filter(|it| routed.contains(&it.text())).count();
    assert!(decided.len() < 30_000 && 100 * were_routed > 57 * decided.len(), "{were_routed} of {}", decided.len());
}

#[test]
fn once_for_keyless_duplicates_in_every_partition_through_an_outage_and_a_replay() {
    let mut job = routing(false);
    job.reply_to_all(|_| failure());
    let record = |partition| TestRecord {
        key: None,
        partition: Some(partition),
        ..TestRecord::new("", "e1").with_header("own", "x")
    };
    let home = (0..4).map(|partition| {
        let mut probe = routing(false);
        probe.send_record(&record(partition));
        probe.run_until_idle();
        probe.status().tally.routed
    });
    let (routed, strangers): (u64, Vec<_>) =
        (home.clone().sum(), (0..4).zip(home).filter(|it| it.1 == 1).map(|it| it.0).collect());
    assert_eq!(routed, 3);
    strangers.iter().for_each(|&partition| job.send_record(&record(partition).at(5)));
    job.run_until_idle();
    let [letter] = &*job.dead_letters() else { panic!("{:?}", job.dead_letters()) };
    assert_eq!(letter.header("__streams.errors.partition"), Some(&*strangers[0].to_string()));
    assert_eq!(
        ["__streams.errors.topic", "own", "umavez.transit"].map(|it| letter.header(it)),
        [Some("in"), Some("x"), None]
    );

    job.reply_to_all(|_| score());
    job.advance(seconds(60));
    let calls = job.total_calls();
    job.replay(0);
    job.run_until_idle();
    let outputs = Vec::from_iter(job.output().into_iter().map(|it| (it.key, it.partition, it.timestamp)));
    assert_eq!((outputs, job.total_calls()), (vec![(None, Some(strangers[0]), Some(5)); 2], calls));
    assert_eq!(job.records("test-in-routed").len(), 3);
}

#[test]
fn a_codec_that_waits_pauses_its_partition_and_keeps_its_order() {
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
    static IS_READY: AtomicBool = AtomicBool::new(false);
    struct Waiting;
    impl Decode for Waiting {
        type Item = String;
        fn decode(&self, bytes: &[u8], headers: Headers<'_>) -> Result<String, CodecError> {
            let is_ready = IS_READY.load(Relaxed) || !bytes.ends_with(b"new");
            if is_ready { Text.decode(bytes, headers) } else { Err(CodecError::pending("the schema is on its way")) }
        }
    }
    let topology = Topology::new();
    topology.stream("in", Waiting).dedup_by(|it| id_of(it)).to("out", Text);
    let mut job = TestDriver::new(topology);
    [("a", "e1"), ("b", "e2 new"), ("c", "e2"), ("d", "e3")].iter().for_each(|(key, value)| job.send(key, value));
    job.advance(seconds(5));
    job.crash();
    job.advance(seconds(15));
    assert_eq!(
        (texts(&job.output()), job.dead_letters(), job.committed_offset(0)),
        (vec!["e1".into()], vec![], Some(1))
    );
    IS_READY.store(true, Relaxed);
    job.advance(seconds(1));
    assert_eq!(
        (texts(&job.output()), causes(&job)),
        (["e1", "e2 new", "e3"].map(String::from).into(), vec!["conflicting-id".into()])
    );
}

#[test]
fn a_topology_is_described_as_text_and_as_mermaid() {
    let topology = Topology::new();
    let (blocked, names) = (topology.global_table("blocked", Text), topology.table("names", Text));
    let (kept, _) =
        topology.stream("in", Text).left_join_global(&blocked, |it| Some(it.clone())).branch(|it| it.1.is_none());
    let by_value = kept.map(|it| it.0).key_by(String::clone).repartition("by-value", Text);
    by_value.join(&names).count("a \"b\" <c>").to_stream().to("out", Nullable(Text));
    let text = "Global tables
   1. global table blocked
Stream 1
   2. stream in
   3. left join (looks up 1)
   4. branch
   5. if true
   6. map
   7. key_by
   8. repartition by-value
Stream 2
   9. table names
  10. store names, a table of its topic
  11. repartitioned by-value (after 8)
  12. join (looks up 10)
  13. store a \"b\" <c>, a count
  14. to_stream
  15. to out
";
    assert_eq!(topology.describe().to_string(), text);
    let chart = topology.describe().mermaid();
    let lines = [
        "flowchart TD",
        "n2[(\"stream in\")]",
        "n13[\"store a #34;b#34; #60;c#62;, a count\"]",
        "n8 --> n11",
        "n10 -.-> n12",
    ];
    assert!(lines.iter().all(|line| chart.lines().any(|it| it.trim() == *line)), "{chart}");
}

#[test]
fn a_topology_that_cannot_work_is_refused_with_its_cause() {
    type Build = fn(&Topology);
    let cases: [(Build, &str); 9] = [
        (
            |it| it.stream("in", Text).tumbling(seconds(0)).grace(seconds(0)).count("n").finals().end(),
            "the size of \"n\"",
        ),
        (
            |it| it.stream("in", Text).hopping(seconds(1), seconds(2)).grace(seconds(0)).count("n").finals().end(),
            "must advance",
        ),
        (|it| it.stream("in", Text).flat_map(Some).route_keyless_by(String::clone).end(), "route at the start"),
        (
            |it| {
                let around = it.stream("in", Text).route_by(String::clone).repartition("r", Text);
                around.tumbling(seconds(1)).grace(seconds(0)).count("n").finals().end();
            },
            "would be late",
        ),
        (|it| it.stream("in", Text).repartition("r", Text).timed_by(|_| 1).end(), "move `timed_by`"),
        (|it| it.stream("in", Text).merge(it.stream("in", Text)).end(), "used twice"),
        (
            |it| it.stream("in", Text).dead_letters_to("a").merge(it.stream("b", Text).dead_letters_to("c")).end(),
            "one topic for dead",
        ),
        (|it| it.stream("in", Text).merge(Topology::new().stream("other", Text)).end(), "of one topology"),
        (
            |it| {
                let (direct, around) = it.stream("in", Text).tee();
                direct
                    .merge(around.repartition("r", Text))
                    .sessions(seconds(1))
                    .grace(seconds(0))
                    .count("n")
                    .finals()
                    .end();
            },
            "would wait for itself",
        ),
    ];
    for (build, cause) in cases {
        let topology = Topology::new();
        build(&topology);
        let refusal = TestDriver::with(topology, Setup::default()).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}
