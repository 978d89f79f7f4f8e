//! Brokers that die, one at a time and all together.

use std::time::Duration;

use umavez_demo::process::Signal;
use umavez_demo::purchases::Mix;

use crate::brokers::Brokers;
use crate::fleet::*;
use crate::harness::*;
use crate::proxy::{Api, Proxy, Side};

/// Calls go on for 5 s after the last commit at most.
const LEASE_AND_MORE: Duration = Duration::from_secs(7);

/// Every leader and both coordinators are on one of the three, and move on when it dies.
#[test]
fn once_and_paid_once_while_three_brokers_die_in_turn_and_then_all_at_once() {
    let brokers = Brokers::new();
    // A quicker failover than Kafka's 9 s, to keep the test short.
    let cluster = brokers.start(3, "broker.session.timeout.ms=4000\nbroker.heartbeat.interval.ms=500");
    let mut fleet = Fleet::on(cluster, Job::Antifraude, 2, Mix::default());
    // They know only the first, and must make new clients while it is dead.
    let first = cluster.brokers.split(',').next().unwrap();
    fleet.instances.iter_mut().for_each(|instance| _ = instance.set("ANTIFRAUDE_BROKERS", first));
    fleet.start_all();
    let strike = |fleet: &mut Fleet, nodes: &[usize]| {
        let outputs = fleet.outputs();
        fleet.send(6000);
        fleet.await_outputs(outputs + 1);
        nodes.iter().for_each(|&node| brokers.kill(node));
    };
    let all_in_sync = || {
        let metadata = cluster.admin.inner().fetch_metadata(None, Duration::from_secs(5));
        metadata.is_ok_and(|it| it.topics().iter().flat_map(|topic| topic.partitions()).all(|it| it.isr().len() == 3))
    };
    for node in 1..=3 {
        strike(&mut fleet, &[node]);
        if node == 1 {
            Rival::on(cluster, &identity(&fleet.state_dir(0), &fleet.app.id));
        }
        fleet.await_all();
        brokers.up(node);
        wait_for("the replicas to catch up", all_in_sync);
    }
    // On a starved machine a failover may outlast the session, which counts as a kill.
    let losses: usize = fleet.instances.iter().map(|instance| instance.log().matches("went on without").count()).sum();
    assert!(fleet.provider.bill().billed_again <= losses * 2 * SLOTS, "{:?}", fleet.provider.bill());

    strike(&mut fleet, &[1, 2, 3]);
    std::thread::sleep(LEASE_AND_MORE);
    let calls = fleet.provider.bill().calls;
    std::thread::sleep(Duration::from_secs(6));
    assert_eq!(fleet.provider.bill().calls, calls);
    std::thread::scope(|scope| {
        (1..=3).for_each(|node| {
            _ = scope.spawn({
                let brokers = &brokers;
                move || brokers.up(node)
            })
        })
    });
    // Both sessions have ended, so partitions may change hands before their answers reach the journal.
    fleet.finish(1, losses + 2);
}

#[test]
fn without_kafka_no_call_starts_and_a_stop_ends_at_its_deadline() {
    let mut fleet = Fleet::new(Job::Antifraude, 1);
    let proxy = fleet.proxy(0);
    // Calls that fail put nothing in the journal, which would hold the next ones back.
    fleet.instances[0]
        .set("ANTIFRAUDE_BREAKER_REST", "10ms")
        .set("ANTIFRAUDE_RETRIES", "1000")
        .set("ANTIFRAUDE_RETRY_BACKOFF", "1ms");
    fleet.instances[0]
        .set("ANTIFRAUDE_BREAKER_FAILURES_IN_A_ROW", "1000000")
        .set("ANTIFRAUDE_BREAKER_FAILURE_RATIO", "1");
    fleet.instances[0].set("ANTIFRAUDE_SHUTDOWN_TIMEOUT", "2s");
    fleet.instances[0].set("ANTIFRAUDE_DEADLINE", "1h").set("ANTIFRAUDE_RETRY_BUDGET_PER_SECOND", "100000");
    fleet.send(8000);
    fleet.start(0);
    fleet.await_outputs(500);
    fleet.provider.set_down(true);
    std::thread::sleep(Duration::from_millis(1500));
    proxy.set_down(true);
    std::thread::sleep(LEASE_AND_MORE);
    let calls = fleet.provider.bill().calls;
    std::thread::sleep(Duration::from_secs(3));
    assert_eq!(fleet.provider.bill().calls, calls);

    fleet.instances[0].signal(Signal::TERM).unwrap();
    assert!(matches!(fleet.instances[0].wait().unwrap().code(), Some(0 | 1)));
    fleet.provider.set_down(false);
    proxy.set_down(false);

    // With a commit in hand, the stop cannot be a clean one.
    let trap = proxy.trap(Api::EndTxn, Side::Request);
    fleet.start(0);
    let held = trap.wait();
    proxy.set_down(true);
    fleet.instances[0].signal(Signal::TERM).unwrap();
    assert_eq!(fleet.instances[0].wait().unwrap().code(), Some(1));
    fleet.await_log(0, "the stop took longer than 2s");
    held.hang_up();
    proxy.set_down(false);
    fleet.instances[0].set("ANTIFRAUDE_SHUTDOWN_TIMEOUT", "25s");
    fleet.start(0);
    fleet.finish(1, 2);
}

#[test]
fn bounded_memory_while_kafka_is_gone_with_a_backlog_in_hand() {
    let mut fleet = Fleet::new(Job::Count, 1);
    let (proxy, keys) =
        (fleet.proxy(0), (0..8000).map(|key: u32| key.to_string() + &"x".repeat(100_000)).collect::<Vec<_>>());
    fleet.app.send(keys.iter().map(|key| (&**key, "")));
    // Fetches go on while the commit hangs, and then nothing does.
    let trap = proxy.trap_containing(Api::Produce, Side::Response, &fleet.app.output);
    fleet.start(0);
    let held = trap.wait();
    std::thread::sleep(Duration::from_secs(3));
    proxy.set_down(true);
    held.hang_up();
    std::thread::sleep(Duration::from_secs(12));
    let peak_kib = memory_kib(&fleet.instances[0], "VmHWM");
    assert!(peak_kib < 450 << 10, "{peak_kib} KiB for a backlog of 800 MB");
    proxy.set_down(false);
    fleet.app.await_no_lag();
}

#[test]
fn paid_once_work_resumes_after_the_coordinator_disappears_while_offsets_are_sent() {
    let mut fleet = Fleet::new(Job::Antifraude, 1);
    let proxy = fleet.proxy(0);
    fleet.start(0);
    // Shorter than the session and the transaction's timeout, and longer than both.
    for (side, seconds) in [(Side::Request, 1), (Side::Response, 1), (Side::Response, 22)] {
        let outputs = fleet.outputs();
        fleet.send(500);
        fleet.await_outputs(outputs + 1);
        let trap = proxy.trap(Api::TxnOffsetCommit, side);
        fleet.send(1000);
        let held = trap.wait();
        proxy.set_down(true);
        held.hang_up();
        std::thread::sleep(Duration::from_secs(seconds));
        proxy.set_down(false);
        fleet.await_all();
    }
    fleet.finish(1, 0);
}

/// librdkafka does not search again, and its call would never return.
#[test]
fn once_a_commit_whose_search_for_the_coordinator_fails_does_not_hang() {
    let (app, proxy) = (App::new(1), Proxy::start(&CLUSTER));
    let trap = proxy.trap(Api::AddOffsetsToTxn, Side::Response);
    app.send([("a", "")]);
    let instance = app.start_with(app.counting(), |config| {
        config.brokers = proxy.address.clone();
        // Nobody else asks for the coordinator meanwhile.
        config.kafka.set("coordinator.query.interval.ms", "600000");
    });
    let added = trap.wait();
    // The clients of the restore have asked by then.
    std::thread::sleep(Duration::from_secs(1));
    let trap = proxy.trap(Api::FindCoordinator, Side::Response);
    drop(added);
    // The error code follows the length, the correlation id and the throttle time.
    const NOT_COORDINATOR: i16 = 16;
    trap.wait().pass_on_as(|frame| frame[12..14].copy_from_slice(&NOT_COORDINATOR.to_be_bytes()));
    assert_eq!(values(&app.read(&app.output, 1)), ["1"]);
    stop(instance);
}

#[test]
fn once_a_producer_whose_id_has_expired_is_renewed() {
    let brokers = Brokers::new();
    let expiry = "transactional.id.expiration.ms=1000\ntransaction.remove.expired.transaction.cleanup.interval.ms=200";
    let app = App::on(brokers.start(1, expiry), 1, &[]);
    let instance = app.start(app.counting());
    for count in 1..=3 {
        app.send([("a", "")]);
        app.read(&app.output, count);
        std::thread::sleep(Duration::from_secs(2));
    }
    assert!(instance.status().recoveries > 0, "the id did not expire");
    stop(instance);
    assert_eq!((values(&app.read(&app.output, 3)), app.group().lag().unwrap()), (vec!["1", "2", "3"], 0));
}

#[test]
fn nothing_silent_input_deleted_under_a_running_instance_stops_it() {
    let (app, proxy) = (App::new(1), Proxy::start(&CLUSTER));
    let instance = app.start_with(app.counting(), |config| config.brokers = proxy.address.clone());
    app.send([("a", "")]);
    app.read(&app.output, 1);
    proxy.set_down(true);
    app.send([("a", "lost"), ("a", "lost"), ("a", "kept")]);
    app.delete_input_before(3);
    proxy.set_down(false);
    assert_says(&refusal(Ok(instance)), &["Up to 2 records were deleted before they were processed", "--to-offset 3"]);
}
