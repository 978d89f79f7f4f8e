//! Slots, timeouts, retries and the breaker, as records meet them.

use std::time::Duration;

use umavez::testing::{Reply, Setup, TestDriver};
use umavez::{BreakerState, CallError, Guard, RetryPolicy};

use crate::jobs::*;

fn breaker(job: &TestDriver) -> BreakerState {
    job.status().externals[0].breaker
}

#[test]
fn calls_stay_within_the_slots_and_waiting_for_one_is_no_timeout() {
    let mut job = job_with(Guard { max_in_flight: 2, ..Guard::default() }, Setup::default());
    job.reply_to_all(|_| score().after(seconds(1)));
    send_many(&mut job, "e", 40);
    job.advance(millis(500));
    assert_eq!(job.total_calls(), 2);
    job.run_until_idle();
    assert_eq!((job.output().len(), job.total_calls(), job.elapsed().as_secs()), (40, 40, 20));
}

#[test]
fn each_kind_of_error_has_its_attempts_and_its_letter() {
    for (reply, calls, cause, class) in [
        (failure(), 4, "call-failed", "transient"),
        (Reply::hang(), 4, "timeout", "transient"),
        (Reply::error(CallError::Throttled(None)), 4, "throttled", "transient"),
        (Reply::error(CallError::unavailable("401")), 1, "unavailable", "transient"),
        (Reply::error(CallError::permanent("422")), 1, "refused", "permanent"),
    ] {
        let mut job = job();
        job.reply("e1", [reply]);
        job.send("a", "e1");
        job.run_until_idle();
        let [letter] = &*job.dead_letters() else { panic!("{cause}") };
        assert_eq!((job.calls("e1"), letter.header("umavez.error.attempts")), (calls, Some(&*calls.to_string())));
        assert_eq!(
            (letter.header("__streams.errors.exception"), letter.header("umavez.error.class")),
            (Some(cause), Some(class))
        );
    }
}

#[test]
fn the_deadline_ends_all_attempts() {
    let retry = RetryPolicy { retries: 100, ..RetryPolicy::default() };
    let mut job = job_with(Guard { deadline: seconds(5), retry, ..Guard::default() }, Setup::default());
    job.reply("e1", [Reply::hang()]);
    job.send("a", "e1");
    job.run_until_idle();
    assert_eq!((job.calls("e1"), job.elapsed().as_secs()), (3, 5));
}

#[test]
fn an_answer_its_timeout_and_a_retry_on_one_instant_give_one_outcome_and_no_further_call() {
    // The retry of `other` falls due just as the answer of `e1` comes and its attempt times out.
    let retry = RetryPolicy { backoff: seconds(1), jitter: 0.0, ..RetryPolicy::default() };
    let mut job = job_with(Guard { retry, ..Guard::default() }, Setup::default());
    job.reply("e1", [score().after(seconds(2)), Reply::answer(99u8)]);
    job.reply("other", [failure().after(seconds(1)), score()]);
    job.send("a", "e1");
    job.send("b", "other");
    job.advance(seconds(600));
    assert_eq!(texts(&job.output()), ["e1=7", "other=7"]);
    assert_eq!((job.calls("e1"), job.dead_letters().len()), (1, 0));
}

#[test]
fn retry_after_is_obeyed_and_a_429_holds_back_every_call() {
    for (error, others_wait) in
        [(CallError::Throttled(Some(seconds(3))), true), (CallError::RetryAfter("503".into(), seconds(3)), false)]
    {
        let mut job = job();
        job.reply("e1", [Reply::error(error), score()]);
        job.send("a", "e1");
        job.advance(seconds(1));
        job.send("b", "e2");
        job.advance(millis(1900));
        assert_eq!((job.calls("e1"), job.calls("e2")), (1, usize::from(!others_wait)));
        job.advance(millis(200));
        assert_eq!(job.output().len(), 2);
    }
}

#[test]
fn a_retry_after_beyond_the_deadline_ends_the_attempts_and_the_rest_go_on() {
    let mut job = job();
    job.reply("e1", [Reply::error(CallError::Throttled(Some(Duration::MAX)))]);
    job.send("a", "e1");
    job.run_until_idle();
    job.send("b", "e2");
    job.advance(seconds(16));
    assert_eq!(
        (job.calls("e1"), causes(&job), texts(&job.output())),
        (1, vec!["throttled".into()], vec!["e2=7".into()])
    );
}

#[test]
fn refusals_and_throttling_never_open_the_breaker() {
    for error in [CallError::permanent("400"), CallError::Throttled(None)] {
        let mut job = job();
        job.reply_to_all(move |_| Reply::error(error.clone()));
        send_many(&mut job, "e", 100);
        job.run_until_idle();
        let first_letters = headers(&job.dead_letters(), "umavez.redrives").iter().filter(|it| *it == "0").count();
        assert_eq!((first_letters, breaker(&job)), (100, BreakerState::Closed));
    }
}

fn job_with_open_breaker() -> TestDriver {
    let mut setup = Setup::default();
    setup.config.redrive.automatic = false;
    let mut job = job_with(Guard::default(), setup);
    outage(&mut job);
    assert_eq!(breaker(&job), BreakerState::Open);
    job.reply_to_all(|_| score());
    job
}

#[test]
fn an_open_breaker_makes_no_call_and_lets_one_probe_through_after_its_rest() {
    let mut job = job_with_open_breaker();
    let before = job.total_calls();
    send_many(&mut job, "resting", 50);
    job.advance(seconds(30));
    assert_eq!((job.total_calls() - before, breaker(&job)), (0, BreakerState::HalfOpen));
    send_many(&mut job, "probing", 50);
    job.run_until_idle();
    assert_eq!((job.total_calls() - before, breaker(&job)), (1, BreakerState::Closed));
    assert_eq!(job.dead_letters().len(), 30 + 50 + 49);
}

#[test]
fn a_probe_that_is_refused_hangs_or_is_dropped_is_followed_by_another() {
    for (probe, is_dropped) in
        [(Reply::error(CallError::permanent("400")), false), (Reply::hang(), false), (Reply::hang(), true)]
    {
        let mut job = job_with_open_breaker();
        job.advance(seconds(30));
        job.reply("probe", [probe]);
        job.send("a", "probe");
        if is_dropped {
            // This record's commit fails, which drops the task that waits for the probe.
            job.abort_next_commit();
            job.send("b", "turned-away");
        }
        job.advance(seconds(33));
        assert_eq!(job.calls("probe"), 1);
        job.send("c", "next");
        job.run_until_idle();
        assert_eq!((texts(&job.output()), breaker(&job)), (vec!["next=7".into()], BreakerState::Closed));
    }
}

#[test]
fn a_slow_success_from_before_the_breaker_opened_is_kept_but_closes_nothing() {
    let mut job = job();
    job.reply("early", [score().after(millis(1900))]);
    job.send("a", "early");
    outage(&mut job);
    assert_eq!((texts(&job.output()), breaker(&job)), (vec!["early=7".into()], BreakerState::Open));
}

#[test]
fn a_provider_that_got_slower_under_quiet_traffic_still_gets_every_slot() {
    let mut job = job();
    for number in 0..300 {
        job.reply_to_all(move |_| score().after(millis(if number < 40 { 300 } else { 700 })));
        job.send("card", format!("quiet{number}"));
        job.advance(seconds(2));
    }
    send_many(&mut job, "e", 3000);
    job.advance(seconds(30));
    assert_eq!(job.status().externals[0].calls_in_flight, 64);
}
