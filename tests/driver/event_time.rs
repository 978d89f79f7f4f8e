//! The traps of windows: bad timestamps, idleness, slow calls, outages, and state that must not grow.

use std::collections::BTreeMap;

use umavez::codec::{Json, Text};
use umavez::testing::{Reply, Setup, TestDriver, TestRecord};
use umavez::{CallError, Context, Guard, Stream, Timer, Topology, Trigger};

use crate::jobs::*;

/// Writes `START=COUNT` for each closed window of a second.
fn count_each_second(stream: Stream<'_, String>) {
    let windows = stream.tumbling(seconds(1)).grace(seconds(0)).late(|late| late.to("late", Text));
    windows.count("n").finals().map(|(window, count)| format!("{}={count}", window.start)).to("out", Text);
}

fn counting_each_second() -> Topology {
    let topology = Topology::new();
    count_each_second(topology.stream("in", Text));
    topology
}

fn send_at(job: &mut TestDriver, key: &str, times: &[i64]) {
    times.iter().for_each(|&time| job.send_record(&TestRecord::new(key, format!("{key}{time}")).at(time)));
}

fn out(job: &TestDriver) -> Vec<String> {
    texts(&job.records("out"))
}

/// How many keys a changelog has not deleted.
fn stored(job: &TestDriver) -> usize {
    let last: BTreeMap<_, _> =
        job.records("test-in-state-changelog").into_iter().map(|it| (it.key, it.value)).collect();
    last.values().flatten().count()
}

#[test]
fn one_timestamp_far_ahead_makes_nothing_late_in_the_past_or_the_future() {
    for ahead in [1_000_000_000_000, 4_000_000_000_000, i64::MAX / 2 - 1] {
        let mut job = TestDriver::new(counting_each_second());
        send_at(&mut job, "a", &[ahead, 1000, 1100, ahead]);
        job.run_until_idle();
        job.crash();
        send_at(&mut job, "a", &[1200, 2000, 1300]);
        job.run_until_idle();
        assert_eq!([out(&job), texts(&job.records("late"))], [["1000=3"], ["a1300"]]);
        assert_eq!(job.status().tally.late, 1);
    }
}

#[test]
fn a_producer_whose_clock_is_fast_does_not_make_the_others_late() {
    let mut job = TestDriver::new(counting_each_second());
    let now = job.now();
    send_at(&mut job, "fast", &[now + 300_000, now + 300_001, now + 3_000_000, now + 3_000_001]);
    send_at(&mut job, "right", &[now + 5]);
    job.run_until_idle();
    assert_eq!((job.status().tally.late, job.status().tally.ahead), (0, 2));
}

#[test]
fn a_record_with_no_usable_time_is_a_dead_letter() {
    let topology = Topology::new();
    count_each_second(topology.stream("in", Json::<i64>::new()).timed_by(|time| *time).map(|it| it.to_string()));
    let mut job = TestDriver::new(topology);
    ["1000", "-5", "1999", &i64::MAX.to_string(), "2000"].iter().for_each(|time| job.send("a", time));
    job.run_until_idle();
    assert_eq!((out(&job), causes(&job)), (vec!["1000=2".into()], vec!["step-failed".into(); 2]));
    assert_eq!(job.records("out")[0].timestamp, Some(1999));
}

#[test]
fn an_idle_partition_closes_its_windows_only_if_told_to() {
    let closed_after = |idle_after, wait| {
        let mut setup = Setup::default();
        setup.config.event_time.idle_after = idle_after;
        let mut job = TestDriver::with(counting_each_second(), setup).unwrap();
        send_at(&mut job, "a", &[1000]);
        job.advance(seconds(wait));
        out(&job)
    };
    assert_eq!([closed_after(None, 600), closed_after(Some(seconds(10)), 10)], [[""; 0]; 2]);
    assert_eq!(closed_after(Some(seconds(10)), 13), ["1000=1"]);
}

fn calling_then(rest: fn(Stream<'_, String>), partitions: u16) -> TestDriver {
    let topology = Topology::new();
    let risk = external(&topology, "risk", Guard { timeout: seconds(60), deadline: seconds(60), ..Guard::default() });
    rest(topology.stream("in", Text).call(&risk, String::clone).map(|(event, _)| event));
    let mut job = in_partitions(topology, partitions);
    job.reply_to_all(|_| score());
    job
}

#[test]
fn no_waiting_a_slow_call_is_not_late_and_keeps_only_its_own_keys_window_open() {
    let mut job = calling_then(count_each_second, 1);
    job.reply("slow1100", [score().after(seconds(30))]);
    send_at(&mut job, "slow", &[1000, 1100]);
    send_at(&mut job, "quick", &[1200, 5000]);
    job.advance(seconds(1));
    assert_eq!(out(&job), ["1000=1"]);
    job.crash();
    job.run_until_idle();
    assert_eq!((out(&job), job.records("late")), (vec!["1000=1".into(), "1000=2".into()], vec![]));
}

#[test]
fn a_slow_call_before_a_repartition_is_not_late_after_it() {
    let mut job = calling_then(|it| count_each_second(it.key_by(|_| "all").repartition("all", Text)), 3);
    job.advance(seconds(5));
    job.reply("slow1100", [score().after(seconds(30))]);
    for (partition, key, times) in [(0, "quick", [1200, 5000]), (1, "slow", [1000, 1100])] {
        let record =
            |time| TestRecord { partition: Some(partition), ..TestRecord::new(key, format!("{key}{time}")).at(time) };
        times.into_iter().for_each(|time| job.send_record(&record(time)));
    }
    job.run_until_idle();
    assert_eq!((out(&job), job.records("late")), (vec!["1000=3".into()], vec![]));
}

#[test]
fn final_results_are_not_late_for_the_next_window() {
    let topology = Topology::new();
    let each_second = topology.stream("in", Text).tumbling(seconds(1)).grace(seconds(2)).count("seconds").finals();
    let sums = each_second.map(|(_, count)| count).tumbling(seconds(3)).grace(seconds(0)).reduce("sums", |a, b| a + b);
    sums.finals().map(|(window, sum)| format!("{}={sum}", window.start)).to("out", Text);
    let mut job = TestDriver::new(topology);
    send_at(&mut job, "a", &[3000, 4500, 5999, 6000, 20_000]);
    job.run_until_idle();
    assert_eq!((out(&job), job.status().tally.late), (vec!["3000=3".into(), "6000=1".into()], 0));
}

fn velocity_then_call(velocity: fn(Stream<'_, String>) -> Stream<'_, String>) -> Vec<String> {
    let topology = Topology::new();
    let risk = external(&topology, "risk", Guard::default());
    velocity(topology.stream("in", Text)).call(&risk, |it| id_of(it)).map(|(it, _)| it).to("out", Text);
    let mut job = TestDriver::new(topology);
    job.reply_to_all(|_| score());
    job.reply("a2000", [vec![Reply::error(CallError::unavailable("402")); 2], vec![score()]].concat());
    send_at(&mut job, "a", &[1000, 2000, 3000, 60_000]);
    job.advance(seconds(40));
    job.lose_disk();
    send_at(&mut job, "a", &[61_000]);
    job.advance(seconds(200));
    assert_eq!((job.dead_letters().len(), job.status().tally.late), (2, 0));
    out(&job)
}

#[test]
fn once_a_purchase_counts_on_time_although_its_call_is_redriven_twice() {
    let trailing = velocity_then_call(|it| {
        it.trailing(seconds(10)).grace(seconds(1)).count("n").map(|(id, n)| format!("{id} {n}"))
    });
    assert_eq!(trailing, ["a1000 1", "a3000 3", "a60000 1", "a61000 2", "a2000 2"]);
    let marked = velocity_then_call(|it| it.stateful_once("n", |id, count| format!("{id} {}", add_one(count))));
    assert_eq!(marked, ["a1000 1", "a3000 3", "a60000 4", "a61000 5", "a2000 2"]);
}

#[test]
fn a_closed_window_whose_call_fails_is_redriven_with_its_result() {
    let topology = Topology::new();
    let risk = external(&topology, "risk", Guard::default());
    let finals = topology.stream("in", Text).tumbling(seconds(1)).grace(seconds(0)).count("n").finals();
    finals
        .map(|(window, n)| format!("w{} {n}", window.start))
        .call(&risk, |it| id_of(it))
        .map(|it| it.0)
        .to("out", Text);
    let mut job = TestDriver::new(topology);
    job.reply("w1000", [Reply::error(CallError::unavailable("402")), score()]);
    send_at(&mut job, "a", &[1000, 1500, 2000]);
    job.run_until_idle();
    assert_eq!(
        (headers(&job.dead_letters(), "__streams.errors.topic"), stored(&job)),
        (vec!["test-in-state-changelog".into()], 1)
    );
    job.lose_disk();
    job.advance(seconds(60));
    assert_eq!(out(&job), ["w1000 2"]);
}

#[test]
fn bounded_state_on_an_endless_stream_with_more_timers_than_memory_holds() {
    let kinds: [fn(Stream<'_, String>); 4] = [
        |it| it.hopping(seconds(2), seconds(1)).grace(seconds(1)).count("n").updates().end(),
        |it| it.sessions(seconds(1)).grace(seconds(1)).count("n").finals().end(),
        |it| it.trailing(seconds(1)).grace(seconds(1)).count("n").end(),
        |it| {
            let (left, right) = it.branch(|it| it.len() % 2 == 0);
            left.join_within(right, seconds(1)).grace(seconds(1)).outer("n").end();
        },
    ];
    for build in kinds {
        let (topology, mut setup) = (Topology::new(), Setup { partitions: 64, ..Setup::default() });
        build(topology.stream("in", Text));
        setup.config.memory = 16 << 20;
        let mut job = TestDriver::with(topology, setup).unwrap();
        let send = |job: &mut TestDriver, key: String, time| {
            job.send_record(&TestRecord { partition: Some(0), ..TestRecord::new(&key, &key).at(time) })
        };
        for round in 0..4 {
            (0..500).for_each(|key| send(&mut job, (key * 7 + round).to_string(), 1000 + round * 700 + key % 50));
            job.run_until_idle();
            if round % 2 == 0 { job.stop() } else { job.crash() }
        }
        assert!(stored(&job) >= 500);
        send(&mut job, "last".into(), 60_000);
        job.run_until_idle();
        assert_eq!((stored(&job), job.dead_letters()), (2, vec![]));
    }
}

#[test]
fn a_busy_keys_trailing_sum_is_that_of_its_records_in_any_order() {
    let topology = Topology::new();
    let recent = topology.stream("in", Json::<i64>::new()).trailing(millis(700)).grace(seconds(1));
    recent.aggregate("n", |it| *it, |sum, part| *sum += part).map(|(_, sum)| sum).to("out", Text);
    let (mut job, mut random) = (TestDriver::new(topology), fastrand::Rng::with_seed(1));
    let times: Vec<i64> = (1000..4000).map(|time| time - random.i64(0..100)).collect();
    times.iter().for_each(|&time| job.send_record(&TestRecord::new("hot", time.to_string()).at(time)));
    job.run_until_idle();
    let sum = |index: usize| {
        times[..=index].iter().filter(|&it| (times[index] - 699..=times[index]).contains(it)).sum::<i64>()
    };
    assert_eq!(out(&job), Vec::from_iter((0..times.len()).map(|index| sum(index).to_string())));
}

#[test]
fn a_closed_session_stays_closed_and_an_unpaired_value_waits_out_the_grace() {
    let topology = Topology::new();
    let sessions = topology.stream("in", Text).sessions(seconds(1)).grace(seconds(1)).count("n").finals();
    sessions.map(|(window, n)| format!("{}..{}={n}", window.start, window.end)).to("out", Text);
    let pairs = topology.stream("left", Text).join_within(topology.stream("right", Text), seconds(1)).grace(seconds(1));
    pairs.late_left(|late| late.to("late", Text)).left("n").map(|pair| format!("{pair:?}")).to("pairs", Text);
    let mut job = TestDriver::new(topology);
    send_at(&mut job, "a", &[1000, 3100, 1900, 9000]);
    for (topic, key, time) in
        [("left", "x", 4900), ("left", "x", 5000), ("left", "a", 3500), ("right", "a", 3600), ("left", "a", 2900)]
    {
        job.send_to(topic, &TestRecord::new(key, time.to_string()).at(time));
        job.run_until_idle();
    }
    assert_eq!(out(&job), ["1000..1000=1", "1900..1900=1", "3100..3100=1"]);
    assert_eq!([texts(&job.records("pairs")), texts(&job.records("late"))], [[r#"("3500", Some("3600"))"#], ["2900"]]);
}

#[test]
fn timers_on_the_wall_clock_fire_once_through_a_lost_disk_and_a_panic_in_one_is_a_dead_letter() {
    let topology = Topology::new();
    let remind = |trigger: Trigger<String>, key: &mut Context<'_, String, String>| match trigger {
        Trigger::Value(text) if text == "cancel" => {
            key.cancel_timer(Timer::WallClock(key.timestamp().unwrap() + 60_000))
        }
        Trigger::Value(text) => {
            *key.state = Some(text);
            key.set_timer(Timer::WallClock(key.timestamp().unwrap() + 60_000));
        }
        Trigger::Timer(_) => {
            let text = key.state.take().filter(|it| it != "panic").unwrap();
            key.emit(text);
        }
    };
    topology.stream("in", Text).process("reminders", remind).to("out", Text);
    let mut job = TestDriver::new(topology);
    [("a", "call back"), ("b", "never"), ("b", "cancel"), ("c", "panic")]
        .iter()
        .for_each(|(key, text)| job.send(key, text));
    job.advance(seconds(59));
    job.lose_disk();
    assert_eq!(out(&job), [""; 0]);
    job.advance(seconds(2));
    job.abort_next_commit();
    job.crash();
    job.advance(seconds(600));
    assert_eq!((out(&job), causes(&job)), (vec!["call back".into()], vec!["panicked".into()]));
}

#[test]
fn a_timer_that_sets_itself_again_lets_records_through() {
    let topology = Topology::new();
    let again = |trigger: Trigger<String>, key: &mut Context<'_, (), i64>| {
        key.set_timer(Timer::EventTime(if let Trigger::Timer(_) = trigger { 0 } else { 1000 }));
        key.emit(key.timestamp().unwrap());
    };
    topology.stream("in", Text).process("again", again).to("out", Text);
    let mut job = TestDriver::new(topology);
    send_at(&mut job, "a", &[900, 1002]);
    job.run_until_idle();
    assert_eq!(out(&job), ["900", "1002", "1000", "1001", "1002"]);
}

#[test]
fn erasing_a_key_takes_its_windows_and_their_timers() {
    let mut setup = Setup::default();
    setup.config.erasure_key = umavez::ErasureKey::new("0123456789abcdef").ok();
    let mut job = TestDriver::with(counting_each_second(), setup).unwrap();
    send_at(&mut job, "gone", &[1000, 1001]);
    send_at(&mut job, "kept", &[1002]);
    job.run_until_idle();
    job.forget_key("gone");
    job.run_until_idle();
    assert_eq!(stored(&job), 1);
    send_at(&mut job, "gone", &[1003, 5000]);
    job.run_until_idle();
    assert_eq!(out(&job), ["1000=1", "1000=1"]);
}

#[test]
fn a_replay_with_empty_stores_begins_its_event_time_anew() {
    let mut job = TestDriver::new(counting_each_second());
    send_at(&mut job, "a", &[1000, 1500, 2000]);
    job.run_until_idle();
    job.replay_with_empty_stores(0);
    job.run_until_idle();
    assert_eq!((out(&job), stored(&job)), (vec!["1000=2".into(); 2], 1));
}

#[test]
fn a_timer_that_is_set_in_the_past_opens_no_closed_window() {
    let topology = Topology::new();
    let look_back = |trigger: Trigger<String>, key: &mut Context<'_, (), String>| match trigger {
        Trigger::Value(value) if value == "a9000" => key.set_timer(Timer::EventTime(1500)),
        Trigger::Value(value) => key.emit(value),
        Trigger::Timer(_) => key.emit("timer".into()),
    };
    count_each_second(topology.stream("in", Text).process("back", look_back));
    let mut job = TestDriver::new(topology);
    send_at(&mut job, "a", &[1000, 2000, 9000]);
    job.run_until_idle();
    assert_eq!(
        (out(&job), texts(&job.records("late"))),
        (vec!["1000=1".into(), "2000=1".into()], vec!["timer".into()])
    );
}
