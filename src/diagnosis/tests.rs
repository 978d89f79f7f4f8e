//! Each finding is caused in the real core, in virtual time. Those that only the Kafka driver measures are given.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::*;
use crate::codec::{CodecError, Text};
use crate::status::Status;
use crate::testing::{Reply, Setup, TestDriver, TestRecord};
use crate::time::Now;
use crate::topology::Plan;
use crate::{CallContext, CallError, Guard, Topology, WhenOpen};

const SECOND: Duration = Duration::from_secs(1);

fn topology(guard: Guard, is_serial: bool) -> Topology {
    let topology = Topology::new();
    let risk = topology.external("risk", guard, |_: String, _: CallContext| async { Ok(0u8) });
    let mut events = topology.stream("in", Text).try_map(|it| if it == "bad" { Err("bad") } else { Ok(it) });
    if is_serial {
        events = events.stateful("seen", |event, _: &mut Option<u8>| event);
    }
    events.call(&risk, String::clone).map(|(_, score)| score).to("out", Text);
    topology
}

struct Ward {
    job: TestDriver,
    history: History,
    began: Instant,
    sent: u32,
    keys: u32,
    /// Every condition since this was last emptied.
    seen: Vec<Condition>,
    driver: fn(&mut Status),
}

fn answer(ms: u64) -> Reply {
    Reply::answer(7u8).after(Duration::from_millis(ms))
}

impl Ward {
    fn new(guard: Guard) -> Self {
        Self::of(TestDriver::new(topology(guard, false)))
    }

    /// Has had 10 s of light and healthy traffic, from a provider that takes 100 ms.
    fn of(mut job: TestDriver) -> Self {
        job.reply_to_all(|_| answer(100));
        let began = Instant::now();
        let (history, seen) = (History::new(Now { instant: began, unix_ms: 0 }), Vec::new());
        let mut ward = Self { job, history, seen, began, sent: 0, keys: u32::MAX, driver: |_| () };
        assert_eq!(ward.run(10, 10), Finding::Healthy);
        ward
    }

    fn run(&mut self, seconds: u32, rate: u32) -> Finding {
        let mut finding = Finding::Healthy;
        for _ in 0..seconds {
            for tenth in 0..10 {
                for _ in rate * tenth / 10..rate * (tenth + 1) / 10 {
                    self.sent += 1;
                    self.job.send((self.sent % self.keys).to_string(), self.sent.to_string());
                }
                self.job.advance(SECOND / 10);
            }
            let mut status = self.job.status();
            (self.driver)(&mut status);
            finding = self.history.note(&status, Now { instant: self.began + self.job.elapsed(), unix_ms: 0 });
            self.seen.push(finding.condition());
        }
        finding
    }

    fn words(&self, finding: Finding) -> String {
        let plan = Plan::new(topology(Guard::default(), false), Setup::default().config).unwrap();
        let status = self.job.status();
        let Diagnosis { sentence, evidence, next_step, .. } =
            Diagnosis::new(finding, Some(status.lag), status.letters, &plan);
        [sentence, evidence.join(" "), next_step.unwrap_or_default()].join(" ")
    }
}

fn slots(max_in_flight: usize) -> Guard {
    Guard { max_in_flight, ..Guard::default() }
}

#[test]
fn a_load_near_the_limit_with_a_few_errors_and_one_slow_call_is_healthy_throughout() {
    let mut ward = Ward::new(Guard { timeout: 60 * SECOND, deadline: 60 * SECOND, ..Guard::default() });
    let mut random = fastrand::Rng::with_seed(1);
    ward.job.reply("200", [answer(40_000)]);
    ward.job.reply_to_all(
        move |_| if random.u8(..50) == 0 { Reply::error(CallError::transient("503")) } else { answer(100) },
    );
    ward.run(20, 550);
    ward.job.send("key", "bad");
    ward.run(2, 550);
    ward.run(20, 0);
    assert!(ward.seen.iter().all(|&it| it == Condition::Healthy), "{:?}", ward.seen);
}

#[test]
fn an_open_breaker_is_the_providers_fault_with_no_lag_and_its_letters_need_only_a_redrive() {
    let mut ward = Ward::new(Guard::default());
    ward.job.reply_to_all(|_| Reply::error(CallError::transient("503")));
    let finding = ward.run(20, 100);
    assert_eq!((finding, ward.job.status().lag), (Finding::BreakerOpen { external: 0 }, 0));
    assert!(ward.words(finding).contains("2000 dead letter(s) wait for a redrive, the oldest for 19s. All coincide"));
    ward.job.reply_to_all(|_| answer(100));
    assert_eq!((ward.run(60, 10), ward.job.status().letters.waiting), (Finding::Healthy, 0));
    let outage: Vec<_> = ward.history.steps().map(|(_, it)| it.is_outage).collect();
    assert!(outage[11..39].iter().all(|&it| it) && !outage[9] && !outage[45]);
}

#[test]
fn a_letter_from_a_healthy_time_does_not_coincide_with_an_outage() {
    let mut ward = Ward::new(Guard::default());
    ward.job.reply("101", [Reply::error(CallError::transient("503"))]);
    let finding = ward.run(5, 10);
    assert!(finding == Finding::Healthy && ward.words(finding).contains("None coincides with an outage"));
}

#[test]
fn a_codec_that_waits_for_its_schema_is_named_until_it_has_it() {
    static IS_DOWN: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);
    struct Fetching;
    impl crate::codec::Decode for Fetching {
        type Item = u8;
        fn decode(&self, _: &[u8], _: crate::Headers<'_>) -> Result<u8, CodecError> {
            if IS_DOWN.load(Relaxed) { Err(CodecError::pending("no schema yet")) } else { Ok(1) }
        }
    }
    let topology = Topology::new();
    topology.stream("in", Fetching).to("out", Text);
    let mut ward = Ward::of(TestDriver::new(topology));
    IS_DOWN.store(true, Relaxed);
    let finding = ward.run(5, 10);
    assert!(matches!(finding, Finding::CodecWaits { ms: 4000..=5000 }), "{finding:?}");
    IS_DOWN.store(false, Relaxed);
    assert_eq!((ward.run(20, 10), ward.job.dead_letters().len()), (Finding::Healthy, 0));
}

#[test]
fn an_open_breaker_with_lag_is_the_providers_fault() {
    let mut ward = Ward::new(Guard { when_open: WhenOpen::Pause, ..Guard::default() });
    ward.job.reply_to_all(|_| Reply::hang());
    assert_eq!((ward.run(20, 100), ward.job.status().letters.waiting), (Finding::BreakerOpen { external: 0 }, 0));
}

#[test]
fn failures_that_do_not_open_the_breaker_are_the_providers_fault_once_records_suffer() {
    let mut ward = Ward::new(Guard::default());
    ward.job.reply_to_all(|id| {
        if id.ends_with(['1', '4', '7']) { Reply::error(CallError::unavailable("403")) } else { answer(100) }
    });
    assert!(matches!(ward.run(15, 100), Finding::Failing { percent: 29..=31, .. }));
}

#[test]
fn lag_with_latency_well_above_the_usual_is_the_providers_fault_and_stays_so() {
    let mut ward = Ward::new(slots(8));
    ward.job.reply_to_all(|_| answer(400));
    ward.run(15, 50);
    ward.seen.clear();
    assert!(matches!(ward.run(300, 20), Finding::Slow { ms: 400, usual_ms: 100..=130, .. }));
    assert!(ward.seen.iter().all(|&it| it == Condition::Provider));
}

#[test]
fn a_provider_that_hangs_within_a_long_timeout_is_slow() {
    let mut ward = Ward::new(Guard { timeout: 90 * SECOND, deadline: 90 * SECOND, ..Guard::default() });
    ward.job.reply_to_all(|_| Reply::hang());
    assert!(matches!(ward.run(15, 50), Finding::Slow { ms: 15_000, .. }));
}

#[test]
fn lag_with_429s_is_the_providers_fault() {
    let (mut ward, mut calls) = (Ward::new(Guard::default()), 0);
    ward.job.reply_to_all(move |_| {
        calls += 1;
        if calls % 100 == 0 { Reply::error(CallError::Throttled(Some(SECOND))) } else { answer(100) }
    });
    assert!(matches!(ward.run(30, 400), Finding::Throttling { .. }));
}

#[test]
fn lag_with_a_healthy_provider_names_what_is_full() {
    let mut ward = Ward::new(slots(8));
    assert!(matches!(ward.run(15, 200), Finding::Slots { slots: 8, percent: 90.., ms: 100, .. }));
    ward.driver = |status| status.vitals.busy_percent = [20, 97];
    assert_eq!(ward.run(6, 200), Finding::Cpu { is_calls: true, percent: 97 });
    ward.driver = |_| ();
    assert_eq!(ward.run(40, 0), Finding::Healthy);

    let mut ward = Ward::new(Guard { calls_per_second: Some(50.0), ..Guard::default() });
    assert!(matches!(ward.run(15, 200), Finding::RateLimit { percent: 100, .. }));

    let mut ward = Ward::of(TestDriver::new(topology(Guard::default(), true)));
    ward.keys = 3;
    let finding = ward.run(15, 150);
    assert!(matches!(finding, Finding::HotKey { queue: Queue { records: 600..610, .. }, .. }), "{finding:?}");

    let mut setup = Setup { partitions: 50, ..Setup::default() };
    setup.config.memory = 16 << 20;
    let mut ward = Ward::of(TestDriver::with(topology(Guard::default(), false), setup).unwrap());
    let large = |number| TestRecord {
        partition: Some(0),
        ..TestRecord::new(format!("{number:30000}"), format!("large {number}"))
    };
    (0..200).for_each(|number| ward.job.send_record(&large(number)));
    assert_eq!(ward.run(6, 0), Finding::Memory);
}

#[test]
fn commits_that_keep_failing_are_kafkas_fault_and_a_single_abort_is_not() {
    let mut ward = Ward::new(Guard::default());
    ward.job.abort_next_commit();
    assert_eq!(ward.run(3, 10), Finding::Healthy);
    (0..5).for_each(|_| ward.job.abort_next_commit());
    assert!(matches!(ward.run(5, 10), Finding::CommitsFail { recoveries: 3.. }));
    assert_eq!(ward.run(35, 10), Finding::Healthy);
    (0..2000).for_each(|_| ward.job.refuse_next_commit());
    assert!(matches!(ward.run(4, 10), Finding::CommitsSlow { ms: 3000.. }));
}

#[test]
fn permanent_letters_are_bad_input_only_while_the_provider_is_healthy() {
    let mut ward = Ward::new(Guard::default());
    (0..5).for_each(|_| ward.job.send("key", "bad"));
    assert_eq!(ward.run(1, 0), Finding::BadInput { letters: 5, among: 105, cause: Cause::StepFailed });
    ward.job.reply_to_all(|_| Reply::error(CallError::unavailable("401")));
    assert_eq!(ward.run(2, 100).condition(), Condition::Provider);
}

#[test]
fn a_pause_and_a_cap_explain_their_lag() {
    let mut ward = Ward::new(Guard { cap_per_hour: Some(200.0), ..Guard::default() });
    assert_eq!(ward.run(15, 50), Finding::Capped { external: 0 });
    let mut ward = Ward::new(slots(8));
    ward.job.pause();
    assert_eq!(ward.run(30, 100), Finding::Paused);
    ward.job.resume();
    ward.seen.clear();
    ward.run(10, 0);
    assert_eq!(ward.seen[1..], [Condition::Capacity; 9]);
}

#[test]
fn what_lasts_too_long_becomes_kafkas_fault() {
    let after = |seconds| {
        let time = seconds * SECOND;
        [
            Symptoms { outside_for: Some(time), ..Symptoms::default() },
            Symptoms { restoring: 2, restore_still_for: time, ..Symptoms::default() },
            Symptoms { restoring: 2, restore_still_for: time, is_recovering: true, ..Symptoms::default() },
            Symptoms { lag: 9, is_behind: true, unexplained_for: time, ..Symptoms::default() },
            Symptoms { lag: 9, is_behind: true, withheld_for: 10 * time, ..Symptoms::default() },
            Symptoms { outside_for: Some(time), is_stopping: true, ..Symptoms::default() },
        ]
        .map(|symptoms| judge(&symptoms).condition().name())
    };
    assert_eq!(after(4), ["restoring", "restoring", "restoring", "healthy", "healthy", "restoring"]);
    assert_eq!(after(29), ["restoring", "restoring", "kafka", "kafka", "healthy", "restoring"]);
    assert_eq!(after(30), ["kafka", "kafka", "kafka", "kafka", "kafka", "restoring"]);
}

#[test]
fn a_dying_connection_to_kafka_never_passes_for_a_restore() {
    let failed = Symptoms { was_kafkas_fault: true, is_recovering: true, restoring: 4, ..Symptoms::default() };
    let ejected = Symptoms { is_ejected: true, outside_for: Some(Duration::ZERO), ..Symptoms::default() };
    assert_eq!([&failed, &ejected].map(|it| judge(it).condition()), [Condition::Kafka; 2]);
    assert_eq!(judge(&Symptoms { restore_left: 9, ..failed }).condition(), Condition::Restoring);
}
