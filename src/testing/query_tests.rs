//! What a query of a store gives, and when.

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, TryRecvError, channel};
use std::time::Duration;

use proptest::prelude::*;

use super::{Setup, TestDriver};
use crate::Topology;
use crate::codec::Text;
use crate::engine::Query;
use crate::store::{Kind, Selection, StoreName, format};

/// Keeps each key's last value, and deletes it for an empty one. A second store has other values.
fn job() -> TestDriver {
    let topology = Topology::new();
    let keep = |value: String, last: &mut Option<String>| *last = Some(value).filter(|it| !it.is_empty());
    let stream = topology.stream("in", Text).stateful("last", keep);
    stream.stateful("later", |(), state: &mut Option<u8>| *state.insert(0)).to("out", Text);
    let mut job = TestDriver::with(topology, Setup { partitions: 3, ..Setup::default() }).unwrap();
    job.run_until_idle();
    job
}

fn ask(job: &mut TestDriver, selection: Selection) -> Receiver<Selection> {
    let ((reply, replied), now) = (channel(), job.world.now());
    let (store, reply) = (StoreName::new(Kind::State, "last"), Box::new(move |found| reply.send(found).unwrap()));
    let engine = &mut job.world.processes.values_mut().next().unwrap().engine;
    engine.handle_query(Query { stream: 0, store, partition: None, selection, reply }, now).unwrap();
    replied
}

fn entries(found: &Selection) -> Vec<(Vec<u8>, String)> {
    found.entries.iter().map(|(key, (_, value))| (key.clone(), format::decode(value).unwrap())).collect()
}

#[test]
fn a_value_is_given_only_once_it_is_committed_and_never_if_it_is_aborted() {
    let mut job = job();
    (0..20).for_each(|_| job.refuse_next_commit());
    job.abort_next_commit();
    job.send("a", "1");
    job.advance(Duration::from_millis(10));
    let in_flight = ask(&mut job, Selection::of_key(b"a"));
    job.send("a", "2");
    job.advance(Duration::from_millis(10));
    let filling = ask(&mut job, Selection::of_key(b"a"));
    assert_eq!([&in_flight, &filling].map(|it| it.try_recv().err()), [Some(TryRecvError::Empty); 2]);
    job.run_until_idle();
    assert_eq!([&in_flight, &filling].map(|it| it.try_recv().err()), [Some(TryRecvError::Disconnected); 2]);
    assert_eq!(entries(&ask(&mut job, Selection::of_key(b"a")).try_recv().unwrap()), [(b"a".into(), "2".into())]);
}

#[test]
fn an_instance_that_may_have_been_replaced_commits_before_it_answers() {
    let mut job = job();
    job.advance(Duration::from_secs(60));
    let asked = ask(&mut job, Selection::of_key(b"a"));
    assert!(asked.try_recv().is_err());
    job.run_until_idle();
    assert!(asked.try_recv().unwrap().entries.is_empty());
}

#[test]
fn an_instance_outside_the_group_gives_no_answer_and_not_an_empty_one() {
    let mut job = job();
    let (now, process) = (job.world.now(), job.world.processes.values_mut().next().unwrap());
    process.engine.handle(crate::engine::Event::Lost, now).and_then(|()| process.engine.advance(now)).unwrap();
    assert_eq!(ask(&mut job, Selection::new(Vec::new(), None, 9)).try_recv().err(), Some(TryRecvError::Disconnected));
}

fn key() -> impl Strategy<Value = Vec<u8>> {
    let short = prop::collection::vec(prop::sample::select(vec![0, 1, 255]), 0..4);
    (short, prop::sample::select(vec![0, 0, 0, 252, 300])).prop_map(|(key, more)| [key, vec![1; more]].concat())
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn a_range_read_in_pages_is_that_of_a_sorted_map(
        rounds in prop::collection::vec(prop::collection::vec((key(), "[ab]?"), 0..25), 2),
        from in key(),
        until in prop::option::of(key()),
        limit in 1..6usize,
    ) {
        let (mut job, mut model) = (job(), BTreeMap::new());
        // The first round ends on disk, and the second in memory.
        for round in rounds {
            job.stop();
            round.iter().for_each(|(key, value)| job.send(key, value));
            model.extend(round);
            job.run_until_idle();
        }
        model.retain(|key, value| !value.is_empty() && from <= *key && until.as_ref().is_none_or(|until| key < until));
        let (mut next, mut read) = (Some(from), Vec::new());
        while let Some(from) = next {
            let (selection, halves) = (Selection::new(from, until.clone(), limit), read.len() % 2 == 0);
            let asked = ask(&mut job, selection.clone());
            job.run_until_idle();
            let found = asked.try_recv().unwrap();
            let found = if halves { selection.merge(found) } else { found.merge(selection) };
            prop_assert!(found.entries.len() == limit || found.next().is_none() && found.entries.len() < limit);
            read.extend(entries(&found));
            next = found.next().map(<[u8]>::to_vec);
        }
        prop_assert_eq!(read, Vec::from_iter(model));
    }
}
