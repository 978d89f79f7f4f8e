//! Dead letters, and how they come back.

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;

use umavez::testing::{Reply, Setup, TestDriver, TestRecord};
use umavez::{BreakerState, CallError, Guard};

use crate::jobs::*;

fn unavailable() -> Reply {
    Reply::error(CallError::unavailable("401"))
}

#[test]
fn a_letter_has_the_inputs_bytes_and_headers_that_do_not_pile_up() {
    let mut job = job();
    job.reply("e1", [unavailable(), unavailable(), score()]);
    let mut record = TestRecord { timestamp: Some(1234), ..TestRecord::new(b"\xff", "e1") }
        .with_header(b"\xff\xfe", "x")
        .with_header("b3", "trace");
    record.headers.push((b"null".to_vec(), None));
    job.send_record(&record);
    job.advance(seconds(200));

    let [first, second] = &*job.dead_letters() else { panic!("{:?}", job.dead_letters()) };
    assert_eq!((&second.key, &second.value, &second.headers[..3]), (&record.key, &record.value, &*record.headers));
    let added = |letter: &TestRecord| {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        letter.headers[3..]
            .iter()
            .map(|(name, value)| format!("{}={}\n", text(name), text(value.as_ref().unwrap())))
            .collect::<String>()
    };
    let stored_form = "__streams.errors.topic=in\n__streams.errors.partition=0\n__streams.errors.offset=0\n\
        __streams.errors.exception=unavailable\n__streams.errors.message=risk: 401\numavez.version=1\n\
        umavez.error.class=transient\numavez.error.attempts=1\numavez.redrives=0\numavez.application=test\n\
        umavez.generation=0\numavez.timestamp=1234\n";
    assert_eq!(added(first), stored_form);
    assert_eq!(added(second), stored_form.replace("attempts=1", "attempts=2").replace("redrives=0", "redrives=1"));
    let [output] = &*job.output() else { panic!() };
    assert_eq!(
        (output.timestamp, output.header("b3"), output.header("umavez.generation")),
        (Some(1234), Some("trace"), Some("0"))
    );
}

#[test]
fn redrives_wait_four_times_longer_each_and_the_fifth_failure_parks() {
    let mut job = job();
    job.reply("e1", [unavailable()]);
    job.send("a", "e1");
    job.advance(seconds(7 * 24 * 3600));
    let letters = job.dead_letters();
    let waits: Vec<_> =
        letters.windows(2).map(|pair| (pair[1].timestamp.unwrap() - pair[0].timestamp.unwrap()) / 1000).collect();
    assert_eq!(waits, [30, 120, 480, 1920, 7680]);
    assert_eq!(headers(&letters, "umavez.error.class")[4..], ["transient", "permanent"]);
}

#[test]
fn letters_are_decided_once_with_no_fresh_traffic_through_any_restart() {
    for moment in (30_900..31_200).step_by(7) {
        let mut job = job();
        outage(&mut job);
        job.reply_to_all(|_| score());
        job.send("lost0", "lost0");
        job.advance(millis(moment) - job.elapsed());
        job.lose_disk();
        job.advance(seconds(60));
        let decided: HashSet<_> = texts(&job.output()).into_iter().collect();
        assert_eq!((decided.len(), job.output().len()), (30, 30), "at {moment} ms");
    }
}

#[test]
fn a_long_outage_costs_one_probe_a_rest_each_another_letter_and_no_redrive() {
    let mut job = job_with(Guard::default(), Setup { partitions: 3, ..Setup::default() });
    outage(&mut job);
    let probes = Rc::new(RefCell::new(Vec::new()));
    let seen = probes.clone();
    job.reply_to_all(move |id| {
        seen.borrow_mut().push(id.to_owned());
        failure()
    });
    job.advance(seconds(620));
    let probes = probes.take();
    assert_eq!((probes.len(), probes.iter().collect::<HashSet<_>>().len()), (20, 20));
    job.advance(seconds(24 * 3600));
    assert!(headers(&job.dead_letters(), "umavez.redrives").iter().all(|redrives| redrives == "0"));
    job.reply_to_all(|_| score());
    job.advance(seconds(120));
    assert_eq!(job.output().len(), 30);
}

#[test]
fn while_the_breaker_is_open_letters_stay_in_kafka() {
    let mut job = job();
    outage(&mut job);
    send_many(&mut job, "turned-away", 5000);
    job.advance(seconds(20));
    assert_eq!((job.dead_letters().len(), job.status().unfinished), (5030, 0));
}

#[test]
fn letters_that_keep_failing_never_open_the_breaker_for_fresh_records() {
    let mut job = job();
    outage(&mut job);
    job.reply_to_all(|id| if id.starts_with("lost") { failure() } else { score() });
    job.advance(seconds(30));
    for number in 0..100 {
        job.send("card", format!("fresh{number}"));
        job.advance(seconds(5));
        assert_eq!(job.status().externals[0].breaker, BreakerState::Closed);
    }
    assert_eq!(job.output().len(), 100);
    assert!(job.calls("lost0") > 4);
}

#[test]
fn redrives_ramp_up_and_leave_slots_for_fresh_records() {
    let mut job = job_with(Guard { max_in_flight: 8, ..Guard::default() }, Setup::default());
    outage(&mut job);
    send_many(&mut job, "turned-away", 200);
    job.reply_to_all(|_| score().after(seconds(1)));
    job.advance(millis(31_500) - job.elapsed());
    let in_flight: Vec<_> =
        (0..7).map(|_| (job.status().externals[0].calls_in_flight, job.advance(seconds(1))).0).collect();
    assert_eq!(in_flight, [1, 1, 2, 4, 6, 6, 6]);
    job.send("card", "fresh");
    job.advance(millis(1));
    assert_eq!(job.calls("fresh"), 1);
}

#[test]
fn only_its_own_transient_letters_are_redriven() {
    let mut job = job();
    job.reply("e1", [unavailable(), score()]);
    job.send("a", "e1");
    job.run_until_idle();
    let letter = TestRecord { value: Some(b"forged".to_vec()), ..job.dead_letters().remove(0) };
    for (name, value) in [
        ("umavez.application", "other"),
        ("__streams.errors.topic", "other"),
        ("umavez.error.class", "permanent"),
        ("umavez.redrives", "many"),
    ] {
        job.send_to(DLQ, &letter.clone().with_header(name, value));
    }
    job.send_to(DLQ, &TestRecord::new("a", "no headers"));
    job.advance(seconds(3600));
    assert_eq!(texts(&job.output()), ["e1=7"]);
    job.send_to(DLQ, &letter.with_header("umavez.version", "2"));
    assert!(refusal(&mut job).starts_with("a later release wrote the dead letter"));
}

#[test]
fn a_transient_record_too_large_for_the_dlq_waits_in_place_and_keeps_its_order() {
    let mut job: TestDriver = job_with(Guard::default(), Setup { max_message_bytes: 5000, ..Setup::default() });
    job.reply("large", [unavailable(), unavailable(), score()]);
    job.send("a", format!("large {}", "x".repeat(4900)));
    job.send("a", "behind");
    job.send("b", "other");
    job.advance(seconds(45));
    assert_eq!((texts(&job.output()), job.committed_offset(0)), (vec!["other=7".into()], Some(0)));
    job.advance(seconds(20));
    assert_eq!(texts(&job.output()), ["other=7", "large=7", "behind=7"]);
    assert_eq!(job.dead_letters(), []);
}
