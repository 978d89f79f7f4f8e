//! Instances that join, leave, freeze and come back.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use umavez::codec::Text;
use umavez::{BreakerPolicy, CallContext, CallError, GroupProtocol, Guard, Instance, RetryPolicy, Topology};
use umavez_demo::process::Signal;
use umavez_demo::provider::{Behaviour, Provider};

use crate::fleet::*;
use crate::harness::*;
use crate::proxy::{Api, Proxy, Side};

#[track_caller]
fn await_shares<const N: usize>(instances: [&Instance; N], shares: [usize; N]) {
    let share = |instance: &Instance| Some(instance.status()).filter(|it| it.ready).map(|it| it.partitions);
    wait_for("the partitions to be shared out", || instances.map(share) == shares.map(Some));
}

/// Over all its starts.
fn restored_records(fleet: &Fleet, instance: usize) -> usize {
    let log = fleet.instances[instance].log();
    log.split(" records=").skip(1).map(|rest| rest.split(' ').next().unwrap().parse::<usize>().unwrap()).sum()
}

/// Each revoke meets records that were fetched and not admitted, which the audit must not miss.
fn join_and_leave_under_a_backlog(protocol: &str, threads: &str) {
    let mut fleet = Fleet::new(Job::Antifraude, 2);
    for instance in &mut fleet.instances {
        instance.set("ANTIFRAUDE_GROUP_PROTOCOL", protocol).set("ANTIFRAUDE_THREADS", threads);
    }
    let mut step = |change: &dyn Fn(&mut Fleet)| {
        let outputs = fleet.outputs();
        fleet.send(5000);
        change(&mut fleet);
        fleet.await_outputs(outputs + 500);
    };
    step(&|fleet| fleet.start(0));
    step(&|fleet| {
        fleet.start(1);
        fleet.await_log(1, "restored");
    });
    step(&|fleet| fleet.instances[0].stop().unwrap());
    step(&|fleet| fleet.restart(0));
    fleet.finish(1, 0);
    assert!(fleet.instances.iter().all(|instance| !instance.log().contains("went on without")));
}

#[test]
fn paid_once_instances_join_and_leave_under_a_backlog_with_slow_calls_in_flight() {
    join_and_leave_under_a_backlog("classic", "1");
}

#[test]
fn paid_once_the_same_under_the_consumer_protocol() {
    join_and_leave_under_a_backlog("consumer", "1");
}

#[test]
fn paid_once_the_same_with_two_threads_each() {
    join_and_leave_under_a_backlog("classic", "2");
}

#[test]
fn no_waiting_partitions_that_stay_go_on_while_a_handover_waits_for_its_calls() {
    let (app, calls) = (App::new(2), Calls::default());
    let first = app.start(app.calling(&calls));
    (0..2).for_each(|partition| app.send_to(partition, "slow", "held"));
    wait_for("both calls", || calls.total() == 2);
    let second = app.start_another(app.calling(&calls));
    let mut pairs = 0;
    // One of each pair goes to the partition that is being handed over, which admits nothing once that begins.
    let mut send_a_pair = || {
        let before = app.read(&app.output, 0).len();
        pairs += 1;
        (0..2).for_each(|partition| app.send_to(partition, "quick", &format!("{pairs} {partition}")));
        2 * pairs - app.read(&app.output, before + 1).len()
    };
    wait_for("ten to be left waiting while as many are decided", || send_a_pair() >= 10);
    calls.release();
    await_shares([&first, &second], [1, 1]);
    app.await_no_lag();
    assert_eq!((app.read(&app.output, 2 + 2 * pairs).len(), calls.total()), (2 + 2 * pairs, 2 + 2 * pairs));
    assert_eq!(first.status().recoveries, 0);
    [first, second].into_iter().for_each(stop);
}

#[test]
fn honest_offsets_one_unfinished_record_keeps_its_place_through_any_number_of_rebalances() {
    let (app, is_stuck) = (App::new(1), Arc::new(AtomicBool::new(true)));
    let topology = || {
        let (topology, is_stuck) = (Topology::new(), is_stuck.clone());
        let retry = RetryPolicy { retries: u32::MAX, backoff: Duration::from_millis(50), ..RetryPolicy::default() };
        let breaker = BreakerPolicy { failures_in_a_row: u32::MAX, failure_ratio: 1.0, ..BreakerPolicy::default() };
        let guard = Guard { retry, breaker, deadline: 10 * PATIENCE, ..Guard::default() };
        let echo = topology.external("echo", guard, move |event: String, _: CallContext| {
            let fails = event == "stuck" && is_stuck.load(Ordering::Relaxed);
            async move { if fails { Err(CallError::transient("not yet")) } else { Ok(event) } }
        });
        topology.stream(&app.input, Text).call(&echo, String::clone).map(|(_, echo)| echo).to(&app.output, Text);
        topology
    };
    app.send([("a", "before"), ("b", "stuck"), ("c", "after")]);
    let mut owner = app.start(topology());
    app.read(&app.output, 2);
    for round in 0..5 {
        let next = app.start_with(topology(), |config| config.state_dir.push(round.to_string()));
        stop(std::mem::replace(&mut owner, next));
        wait_for("the record to be read again", || owner.status().unfinished == 1);
        assert_eq!(app.group().positions().unwrap(), [(1, 3)]);
    }
    is_stuck.store(false, Ordering::Relaxed);
    app.await_no_lag();
    stop(owner);
    assert_eq!(values(&app.read(&app.output, 3))[2..], ["stuck"]);
}

#[test]
fn once_a_partition_that_comes_back_catches_up_on_its_local_state() {
    let mut fleet = Fleet::new(Job::Count, 2);
    fleet.start(0);
    fleet.send(20_000);
    fleet.await_all();
    fleet.start(1);
    fleet.await_log(1, "restored");
    fleet.send(200);
    fleet.await_all();
    fleet.instances[1].stop().unwrap();
    fleet.send(200);
    fleet.finish(1, 0);

    let restored = |instance| restored_records(&fleet, instance);
    assert!((1..500).contains(&restored(0)) && restored(1) > 2000, "{} and {}", restored(0), restored(1));
}

#[test]
fn threads_share_the_partitions_and_one_status() {
    let app = App::new(6);
    let keys: Vec<_> = (0..60).map(|key| key.to_string()).collect();
    let round = || app.send(keys.iter().map(|key| (&**key, "")));
    let first = app.start_with(app.counting(), |config| config.threads = 2);
    round();
    let second = app.start_another(app.counting());
    await_shares([&first, &second], [4, 2]);
    round();
    app.await_no_lag();
    wait_for("the tallies", || first.status().tally.written + second.status().tally.written == 120);
    stop(second);
    round();
    app.await_no_lag();
    stop(first);
    assert_counts(&app.read(&app.input, 180), &app.read(&app.output, 180));
}

#[test]
fn local_state_a_restart_after_a_kill_causes_no_rebalance_and_only_catches_up() {
    let mut fleet = Fleet::new(Job::Count, 2);
    let bystander = fleet.proxy(1);
    fleet.start(0);
    fleet.send(20_000);
    fleet.await_all();
    // The handover saves its state.
    fleet.start(1);
    fleet.await_log(1, "restored");
    fleet.send(100);
    fleet.await_all();
    let joins = bystander.requests(Api::JoinGroup);
    fleet.restart(0);
    fleet.send(100);
    fleet.await_all();
    std::thread::sleep(Duration::from_secs(1));
    assert_eq!(bystander.requests(Api::JoinGroup), joins);
    fleet.finish(1, 1);
    assert!(restored_records(&fleet, 0) < 500, "{}", restored_records(&fleet, 0));
}

fn freeze_past_the_session(protocol: &str) {
    let mut fleet = Fleet::new(Job::Antifraude, 2);
    // Its calls fail while it is frozen, so it wakes to free slots, an empty journal and a queue of questions.
    let behaviour = Behaviour { latency: Duration::from_secs(6), slow: 0.0, errors: 1.0, ..Behaviour::default() };
    let slow = Provider::start(([127, 0, 0, 1], 0).into(), behaviour).unwrap();
    fleet.instances[0].set("ANTIFRAUDE_PROVIDER_URL", slow.url()).set("ANTIFRAUDE_ADAPT", "false");
    fleet.instances.iter_mut().for_each(|instance| _ = instance.set("ANTIFRAUDE_GROUP_PROTOCOL", protocol));
    // Kafka's first word to it is held back, so that it cannot learn of its loss in time to hide a fault.
    let proxy = fleet.proxy(0);
    fleet.send(1000);
    fleet.start(0);
    wait_for("every slot to be taken", || slow.bill().calls == SLOTS);
    fleet.instances[0].signal(Signal::STOP).unwrap();
    fleet.start(1);
    fleet.await_all();

    proxy.set_down(true);
    fleet.instances[0].signal(Signal::CONT).unwrap();
    fleet.await_log(0, "processing stood still");
    std::thread::sleep(Duration::from_secs(1));
    proxy.set_down(false);
    fleet.await_log(0, "the group went on without this instance");
    wait_for("it to rejoin", || {
        fleet.instances[0].log().rsplit("went on without").next().unwrap().contains("restored")
    });
    assert_eq!(slow.bill().calls, SLOTS);
    assert!(!fleet.instances[0].log().contains("the breaker opened"));
    fleet.finish(1, 0);
}

#[test]
fn one_owner_a_frozen_instance_wakes_commits_nothing_starts_no_call_and_rejoins() {
    freeze_past_the_session("classic");
}

#[test]
fn one_owner_the_same_under_the_consumer_protocol() {
    freeze_past_the_session("consumer");
}

/// librdkafka tells such a member of no loss, and lets it claim the partitions that it had meant to keep.
#[test]
fn one_owner_an_instance_evicted_while_it_hands_over_gives_up_all_its_partitions() {
    let (app, calls, proxy) = (App::new(4), Calls::default(), Proxy::start(&CLUSTER));
    let first = app.start_with(app.calling(&calls), |config| config.brokers = proxy.address.clone());
    (0..4).for_each(|partition| app.send_to(partition, "slow", "held"));
    wait_for("the calls", || calls.total() == 4);
    let trap = proxy.trap(Api::SyncGroup, Side::Response);
    let others_calls = Calls::default();
    let second = app.start_another(app.calling(&others_calls));
    drop(trap.wait());
    await_shares([&second], [0]);
    std::thread::sleep(Duration::from_millis(500));
    proxy.set_down(true);
    await_shares([&second], [4]);
    others_calls.release();
    let round =
        |name: &str| (0..4).for_each(|partition| app.send_to(partition, "quick", &format!("{name} {partition}")));
    round("meanwhile");
    app.await_no_lag();

    let (trap, heartbeats) = (proxy.trap(Api::JoinGroup, Side::Request), proxy.requests(Api::Heartbeat));
    proxy.set_down(false);
    // If its handover ended before a heartbeat was refused, only the answer to its join would tell it.
    wait_for("a refused heartbeat", || proxy.requests(Api::Heartbeat) >= heartbeats + 2);
    calls.release();
    let held = trap.wait();
    wait_for("it to give up its claims", || first.status().partitions == 0);
    drop(held);
    await_shares([&first, &second], [2, 2]);
    round("after");
    app.await_no_lag();
    [first, second].into_iter().for_each(stop);
    assert_eq!(app.read(&app.output, 12).len(), 12);
}

#[test]
fn a_twin_on_a_copied_state_directory_ends_with_a_clear_message() {
    for protocol in [GroupProtocol::Classic, GroupProtocol::Consumer] {
        let app = App::new(2);
        let original = app.start_with(app.counting(), |config| config.group_protocol = protocol);
        await_shares([&original], [2]);
        let copy = app.dir.path().join("copy");
        std::fs::create_dir_all(copy.join(&app.id)).unwrap();
        std::fs::copy(app.dir.path().join(&app.id).join("instance"), copy.join(&app.id).join("instance")).unwrap();
        let twin =
            app.start_with(app.counting(), |config| (config.group_protocol, config.state_dir) = (protocol, copy));

        let ends = [original, twin].map(|instance| {
            let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
            (umavez_demo::RUNTIME.spawn(instance.run_until(stopped)), stop)
        });
        wait_for("one of them to end", || {
            (0..2).for_each(|partition| app.send_to(partition, &partition.to_string(), ""));
            ends.iter().any(|(end, _)| end.is_finished())
        });
        let messages = ends.map(|(end, stop)| {
            drop(stop);
            format!("{:?}", umavez_demo::RUNTIME.block_on(end).unwrap())
        });
        assert!(messages.concat().contains("on a copy of its state directory"), "{messages:?}");
        let survivor = app.start_with(app.counting(), |config| config.group_protocol = protocol);
        app.await_no_lag();
        stop(survivor);
        let input = app.read(&app.input, 0);
        assert_counts(&input, &app.read(&app.output, input.len()));
    }
}

#[test]
fn a_stop_in_mid_rebalance_ends_the_process() {
    let mut fleet = Fleet::new(Job::Antifraude, 2);
    let proxy = fleet.proxy(0);
    fleet.start(0);
    fleet.send(100);
    fleet.await_all();
    let trap = proxy.trap(Api::JoinGroup, Side::Response);
    fleet.send(2000);
    fleet.start(1);
    let held = trap.wait();
    // A batch in hand cannot commit without the rebalance, and is given up.
    fleet.instances[0].stop().unwrap();
    held.hang_up();
    fleet.finish(1, 0);
}

#[test]
fn an_instance_that_is_stopped_while_it_joins_leaves_no_member_behind() {
    let app = App::new(2);
    let start = |dir: &str| {
        app.start_with(app.counting(), |config| {
            config.state_dir.push(dir);
            // Far longer than the test waits.
            config.kafka.set("session.timeout.ms", "290000");
        })
    };
    let first = start("first");
    await_shares([&first], [2]);
    stop(start("second"));
    (0..2).for_each(|partition| app.send_to(partition, &partition.to_string(), ""));
    app.read(&app.output, 2);
    stop(first);
    app.group().reset_to_earliest().unwrap();
}

#[test]
fn a_step_that_never_returns_does_not_keep_a_stop_from_ending() {
    let (app, topology, is_stuck) = (App::new(1), Topology::new(), Arc::new(AtomicBool::new(false)));
    let flag = is_stuck.clone();
    let hang = move |_| -> String {
        flag.store(true, Ordering::Relaxed);
        loop {
            std::thread::park();
        }
    };
    topology.stream(&app.input, Text).map(hang).to(&app.output, Text);
    let instance = app.start_with(topology, |config| config.shutdown_timeout = Duration::from_secs(1));
    app.send([("a", "b")]);
    wait_for("the step", || is_stuck.load(Ordering::Relaxed));
    let error = umavez_demo::RUNTIME.block_on(instance.shutdown()).unwrap_err();
    assert!(error.to_string().contains("Steps must not block"), "{error}");
}

#[test]
fn partitions_get_an_owner_after_a_kill_between_the_two_rounds_of_a_handover() {
    let mut fleet = Fleet::new(Job::Antifraude, 2);
    // The handover waits for these calls.
    fleet.provider.behave(Behaviour { latency: Duration::from_secs(8), errors: 0.0, ..Behaviour::default() });
    fleet.restart(0);
    fleet.send(200);
    wait_for("calls", || fleet.provider.bill().calls > 0);
    fleet.restart(1);
    fleet.await_log(0, "handing over");
    fleet.provider.behave(Behaviour::default());
    fleet.restart(0);
    wait_for("a complaint", || fleet.instances.iter().any(|it| it.log().contains("have no owner")));
    fleet.await_all();
    // Through the rebalance that undoes the first one's cause.
    std::thread::sleep(Duration::from_secs(7));
    fleet.send(200);
    fleet.finish(1, 1);
}
