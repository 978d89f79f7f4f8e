//! Processes that are killed at each step of a commit, and at random.

use std::sync::mpsc::TryRecvError;
use std::time::Duration;

use umavez_demo::kafka::Sender;
use umavez_demo::process::Signal;
use umavez_demo::purchases::{Generator, Mix};

use crate::brokers::Brokers;
use crate::fleet::*;
use crate::harness::*;
use crate::proxy::{Api, Side};

fn kill_at_each_step(job: Job) {
    let mut fleet = Fleet::on(&CLUSTER, job, 1, Mix { cards: 40, malformed: 0.005, ..Mix::default() });
    let (proxy, ledger, output) = (fleet.proxy(0), fleet.app.internal("changelog"), fleet.app.output.clone());
    let steps = [
        (Api::AddPartitionsToTxn, ""),
        (Api::Produce, &ledger),
        (Api::Produce, &output),
        (Api::AddOffsetsToTxn, ""),
        (Api::TxnOffsetCommit, ""),
        (Api::EndTxn, ""),
        (Api::InitProducerId, ""),
        (Api::OffsetFetch, ""),
    ];
    for (api, topic) in steps {
        for side in [Side::Request, Side::Response] {
            fleet.start(0);
            let outputs = fleet.outputs();
            fleet.send(100);
            fleet.await_outputs(outputs + 1);
            // These two come at a start, which follows a kill with work in hand.
            let is_recovery = matches!(api, Api::InitProducerId | Api::OffsetFetch);
            let trap = proxy.trap_containing(api, side, topic);
            fleet.send(300);
            if is_recovery {
                fleet.start(0);
            }
            let held = trap.wait();
            fleet.instances[0].kill();
            held.hang_up();
        }
    }
    fleet.start(0);
    let report = fleet.finish(1, 2 * steps.len() + 4);
    assert!(job == Job::Count || report.duplicates > 0 && report.malformed > 0 && report.paid_again > 0, "{report:?}");
}

#[test]
fn once_in_order_and_paid_once_through_a_kill_at_each_step_of_a_commit() {
    kill_at_each_step(Job::Antifraude);
}

#[test]
fn once_counts_are_exact_through_a_kill_at_each_step_of_a_commit() {
    kill_at_each_step(Job::Count);
}

#[test]
fn paid_once_answers_that_were_never_committed_outlive_the_process_and_its_disk() {
    let mut fleet = Fleet::new(Job::Antifraude, 1);
    let proxy = fleet.proxy(0);
    fleet.start(0);
    fleet.send(10);
    fleet.await_all();
    let trap = proxy.trap(Api::EndTxn, Side::Request);
    fleet.send(500);
    let held = trap.wait();
    // Calls stop by themselves once nothing has been committed for 5 s.
    std::thread::sleep(Duration::from_secs(8));
    assert!(fleet.provider.bill().billed > 3 * SLOTS && fleet.outputs() == 10, "{:?}", fleet.provider.bill());
    fleet.instances[0].kill();
    held.hang_up();
    std::fs::remove_dir_all(fleet.state_dir(0).join(&fleet.app.id).join("rocksdb")).unwrap();
    fleet.start(0);
    fleet.finish(1, 0);
}

/// `scripts/chaos` sets these.
pub(crate) fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |number| number.parse().expect(name))
}

fn strike_at_random(job: Job, settings: &[(&str, &str)]) {
    let (faults, seed) = (setting("UMAVEZ_CHAOS_FAULTS", 6) as usize, setting("UMAVEZ_CHAOS_SEED", 1));
    let (mut fleet, mut random) = (Fleet::new(job, 3), fastrand::Rng::with_seed(seed));
    let first = random.usize(..6);
    for instance in &mut fleet.instances {
        settings.iter().for_each(|(name, value)| _ = instance.set(name, value));
    }
    fleet.start_all();
    // From a second source, so that a fault meets a transaction even where work takes no time.
    let sender = Sender::new(&CLUSTER, &fleet.app.input).unwrap();
    let (ended, has_ended) = std::sync::mpsc::channel::<()>();
    let trickle = std::thread::spawn(move || {
        let mut generator = Generator::new(sender, Mix { seed: 2, ..Mix::default() });
        generator.send_steadily(400, u64::MAX, || has_ended.try_recv() == Err(TryRecvError::Empty)).unwrap();
    });
    for fault in first..first + faults {
        let (outputs, victim) = (fleet.outputs(), random.usize(..3));
        fleet.send(2000);
        fleet.await_outputs(outputs + 1);
        let mut pause = |millis| std::thread::sleep(Duration::from_millis(random.u64(millis)));
        pause(0..400);
        println!("seed {seed}: fault {} on instance {victim}", fault % 6);
        match fault % 6 {
            0 => {}
            1 => {
                fleet.instances[victim].kill();
                pause(0..14_000);
            }
            2 => {
                fleet.instances[victim].kill();
                _ = std::fs::remove_dir_all(fleet.state_dir(victim));
            }
            3 => {
                fleet.instances[victim].signal(Signal::STOP).unwrap();
                pause(1000..16_000);
                fleet.instances[victim].signal(Signal::CONT).unwrap();
                continue;
            }
            4 => fleet.instances[victim].stop().unwrap(),
            _ => {
                fleet.start(victim);
                pause(0..600);
            }
        }
        fleet.restart(victim);
    }
    drop(ended);
    trickle.join().unwrap();
    fleet.finish(1, faults + faults / 6 + 1);
}

#[test]
fn once_in_order_and_paid_once_in_a_group_under_chaos() {
    strike_at_random(Job::Antifraude, &[]);
}

#[test]
fn once_the_same_under_chaos_with_two_threads_each_and_the_consumer_protocol() {
    strike_at_random(Job::Antifraude, &[("ANTIFRAUDE_THREADS", "2"), ("ANTIFRAUDE_GROUP_PROTOCOL", "consumer")]);
}

#[test]
fn once_counts_are_exact_in_a_group_under_chaos() {
    strike_at_random(Job::Count, &[]);
}

/// This broker never times a transaction out, so only the new owner can end it.
#[test]
fn one_owner_a_takeover_ends_the_transaction_that_a_dead_owner_left_open() {
    let brokers = Brokers::new();
    let cluster = brokers.start(1, "transaction.abort.timed.out.transaction.cleanup.interval.ms=3600000");
    std::thread::scope(|scope| {
        for case in ["before its end", "in its first transaction", "before it reached the changelog"] {
            scope.spawn(move || {
                let mut fleet = Fleet::on(cluster, Job::Count, 2, Mix::default());
                let proxy = fleet.proxy(1);
                fleet.start(0);
                fleet.send(100);
                fleet.await_all();
                let first = (case == "in its first transaction").then(|| proxy.trap(Api::EndTxn, Side::Request));
                fleet.start(1);
                fleet.await_log(1, "restored");
                let trap = first.unwrap_or_else(|| {
                    fleet.send(100);
                    fleet.await_all();
                    proxy.trap(
                        if case == "before its end" { Api::EndTxn } else { Api::AddPartitionsToTxn },
                        Side::Request,
                    )
                });
                fleet.send(100);
                let held = trap.wait();
                fleet.instances[1].kill();
                let killed = std::time::Instant::now();
                held.hang_up();
                if case == "before it reached the changelog" {
                    let rival = Rival::on(cluster, &identity(&fleet.state_dir(1), &fleet.app.id));
                    rival.write_to(&fleet.app.output, 0..4, b"stray", b"1");
                }
                fleet.await_all();
                println!("{case}: taken over after {:?}", killed.elapsed());
                fleet.finish(1, 1);
                assert!(
                    fleet.instances[0].log().contains("ending a transaction that a former owner left open"),
                    "{case}"
                );
            });
        }
    });
}

/// KAFKA-17754: a copy of the request to commit one transaction arrives in the middle of the next.
#[test]
fn once_a_delayed_request_to_commit_cannot_end_the_next_transaction() {
    let mut fleet = Fleet::new(Job::Count, 1);
    let proxy = fleet.proxy(0);
    fleet.start(0);
    fleet.send(10);
    fleet.await_all();

    let trap = proxy.trap(Api::EndTxn, Side::Request);
    fleet.app.send([("key", "")]);
    let delayed = trap.wait();
    delayed.hang_up();
    fleet.await_all();

    // The next transaction has written its records, and not yet its offsets.
    let trap = proxy.trap(Api::AddOffsetsToTxn, Side::Request);
    fleet.app.send([("key", "")]);
    let next = trap.wait();
    let response = delayed.deliver_late();
    fleet.instances[0].kill();
    next.hang_up();
    fleet.start(0);
    fleet.finish(1, 1);
    // It ends in its error code, and then in no tagged field if the version is flexible.
    let refusals = [47, 90].map(|code| [0, code]);
    assert!(
        response[response.len() - 3..].windows(2).any(|code| refusals.contains(&[code[0], code[1]])),
        "{response:?}"
    );
}
