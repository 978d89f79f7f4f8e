//! A changed topology on the state that the last one stored.

use umavez::Topology;
use umavez::codec::{Nullable, Text};
use umavez::testing::{TestDriver, TestRecord};

use crate::jobs::*;

type Build = fn(&Topology);

fn built(build: Build) -> Topology {
    let topology = Topology::new();
    build(&topology);
    topology
}

fn windows(topology: &Topology, name: &str, size: u64, grace: u64) {
    let counts = topology.stream("in", Text).tumbling(seconds(size)).grace(seconds(grace)).count(name);
    counts.updates().map(|(_, count)| count).to("out", Text);
}

/// After a record for each input, and the upgrade.
fn upgraded(before: Build, inputs: &[&str], after: Build) -> TestDriver {
    let mut job = TestDriver::new(built(before));
    inputs.iter().for_each(|topic| job.send_to(topic, &TestRecord::new("k", "v").at(1000)));
    job.run_until_idle();
    job.upgrade(built(after));
    job
}

#[test]
fn nothing_silent_a_topology_that_no_longer_fits_is_refused_with_advice() {
    let copy: Build = |it| it.stream("in", Text).to("out", Text);
    let merged: Build = |it| it.stream("in", Text).merge(it.stream("more", Text)).to("out", Text);
    let swapped: Build = |it| it.stream("more", Text).merge(it.stream("in", Text)).to("out", Text);
    let cases: [(Build, &[&str], Build, &str); 9] = [
        (
            |it| windows(it, "n", 1, 0),
            &["in"],
            |it| windows(it, "n", 2, 0),
            "windows of 1000 ms every 1000 ms, and is now",
        ),
        (|it| windows(it, "n", 1, 0), &["in"], |it| drop(it.stream("in", Text).count("n")), "and is now a count."),
        (|it| windows(it, "n", 1, 0), &["in"], |it| windows(it, "other", 1, 0), "add `topology.retire(\"n\")`"),
        (|it| it.stream("in", Text).repartition("r", Text).end(), &["in"], copy, "add `topology.retire(\"r\")`"),
        (
            |it| it.stream("in", Text).stateful("n", |_, n| add_one(n)).end(),
            &["in"],
            |it| it.stream("in", Text).repartition("r", Text).stateful("n", |_, n| add_one(n)).end(),
            "now after a repartition",
        ),
        (merged, &["in", "more"], copy, "\"more\" was a joined input"),
        (merged, &["in", "more"], swapped, "Declare that one first again"),
        (copy, &["in"], swapped, "Declare in first again"),
        (copy, &["in"], |it| drop(it.table("in", Text)), "would lack the rows"),
    ];
    for (before, inputs, after, advice) in cases {
        let refusal = refusal(&mut upgraded(before, inputs, after));
        assert!(refusal.contains(advice), "{refusal}");
    }
}

#[test]
fn another_grace_keeps_the_windows_and_a_retired_store_is_deleted() {
    let mut job = upgraded(|it| windows(it, "n", 1, 0), &["in"], |it| windows(it, "n", 1, 5));
    let count_again = |job: &mut TestDriver| {
        job.send_record(&TestRecord::new("k", "v").at(1000));
        job.run_until_idle();
    };
    count_again(&mut job);
    job.upgrade(built(|it| {
        windows(it, "other", 2, 0);
        it.retire("n");
    }));
    count_again(&mut job);
    let deleted = job.records("test-in-state-changelog").into_iter().filter(|it| it.value.is_none()).count();
    assert_eq!((texts(&job.output()), deleted), (["1", "2", "1"].map(String::from).into(), 1));
}

#[test]
fn a_streams_last_store_does_not_come_back_once_it_is_retired() {
    let table: Build = |it| it.stream("in", Text).count("n").to_stream().to("out", Nullable(Text));
    let plain: Build = |it| {
        let count = |_, count: &mut Option<u64>| *count.insert(count.unwrap_or(0) + 1);
        it.stream("in", Text).stateful("n", count).to("out", Text);
    };
    let none: Build = |it| it.stream("in", Text).end();
    let another: Build = |it| it.stream("in", Text).count("other").to_stream().end();
    for (counting, between) in [(table, None), (plain, None), (plain, Some(none)), (plain, Some(another))] {
        let mut job = upgraded(counting, &["in"], |it| {
            it.stream("in", Text).end();
            it.retire("n");
        });
        job.run_until_idle();
        if let Some(between) = between {
            job.upgrade(built(between));
            job.run_until_idle();
        }
        let again = built(counting);
        again.retire("other");
        job.upgrade(again);
        for _ in 0..2 {
            job.send("k", "v");
            job.run_until_idle();
            job.lose_disk();
        }
        assert_eq!(texts(&job.output()), ["1", "1", "2"]);
    }
}

#[test]
fn a_table_that_is_joined_later_is_read_from_its_start_and_the_stream_goes_on() {
    let before: Build = |it| {
        it.stream("in", Text).to("out", Text);
        it.stream("feed", Text).to("names", Text);
    };
    let mut job = upgraded(before, &["in", "feed"], |it| {
        let names = it.table("names", Text);
        it.stream("in", Text).join(&names).map(|(own, name)| format!("{own} {name}")).to("out", Text);
    });
    job.send("k", "w");
    job.run_until_idle();
    assert_eq!(texts(&job.output()), ["v", "w v"]);
}

#[test]
fn paid_once_for_records_that_were_decided_before_their_stream_had_a_route() {
    let topology = |is_routed: bool| {
        let topology = Topology::new();
        let (risk, events) = (external(&topology, "risk", umavez::Guard::default()), topology.stream("in", Text));
        let events = if is_routed { events.route_keyless_by(String::clone) } else { events };
        events.dedup_by(String::clone).call(&risk, String::clone).map(|it| it.0).to("out", Text);
        topology
    };
    let mut job = in_partitions(topology(false), 4);
    job.reply_to_all(|_| score());
    for id in (0..20).chain(0..20) {
        job.send_record(&TestRecord { key: None, partition: Some(0), ..TestRecord::new("", id.to_string()) });
    }
    job.run_until_idle();
    job.upgrade(topology(true));
    job.replay(0);
    job.run_until_idle();
    assert_eq!((job.output().len(), job.total_calls()), (40, 20));
}
