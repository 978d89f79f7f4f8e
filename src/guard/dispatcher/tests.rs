//! The races that a driver's channel allows: a result that was sent before its attempt timed out,
//! and is handled after.

use super::*;
use crate::guard::RetryPolicy;
use crate::ids::Partition;

const BACKOFF: Duration = Duration::from_secs(1);

/// What it asks for, in short, and the ticket of the last attempt that it starts.
fn actions(dispatcher: &mut Dispatcher) -> (Vec<&'static str>, Option<Ticket>) {
    let mut started = None;
    let name = |action| match action {
        Action::Start(attempt) => {
            started = Some(attempt.ticket);
            "start"
        }
        Action::Cancel(_) => "cancel",
    };
    let mut names: Vec<_> = std::iter::from_fn(|| dispatcher.poll_action()).map(name).collect();
    let verdicts = std::iter::from_fn(|| dispatcher.poll_verdict());
    names.extend(verdicts.map(|verdict| if verdict.failure.is_none() { "answered" } else { "failed" }));
    (names, started)
}

/// A question whose first attempt has just timed out.
fn timed_out() -> (Dispatcher, Ticket, Instant) {
    let retry = RetryPolicy { backoff: BACKOFF, jitter: 0.0, ..RetryPolicy::default() };
    let (guard, now, external) = (Guard { retry, ..Guard::default() }, Instant::now(), ExternalId(0));
    let mut dispatcher = Dispatcher::new(external, "risk", guard, 1, now);
    let subject =
        Arc::new(Subject { task: TaskId { stream: 0, partition: Partition(0) }, key: [1][..].into(), id: "e1".into() });
    let request: Request = Box::new(|_| Box::pin(std::future::pending()));
    dispatcher.ask(Question { external, subject, request }, Slot::default(), Lane::Fresh);
    advance(&mut dispatcher, true, now);
    let ticket = actions(&mut dispatcher).1.unwrap();
    advance(&mut dispatcher, true, now + guard.timeout);
    assert_eq!(actions(&mut dispatcher).0, ["cancel"]);
    (dispatcher, ticket, now + guard.timeout)
}

fn advance(dispatcher: &mut Dispatcher, may_call: bool, now: Instant) {
    dispatcher.fire_timers(now);
    dispatcher.serve_queues(may_call, now);
}

#[test]
fn a_late_answer_is_the_one_outcome_wherever_the_retry_has_got_to() {
    // The retry is still pausing, is queued, or is in flight.
    for (elapsed, may_start, expected) in [
        (Duration::ZERO, true, &["answered"][..]),
        (BACKOFF, false, &["answered"]),
        (BACKOFF, true, &["start", "cancel", "answered"]),
    ] {
        let (mut dispatcher, ticket, now) = timed_out();
        advance(&mut dispatcher, may_start, now + elapsed);
        assert!(dispatcher.handle_answer(&ticket, now + elapsed));
        let (done, retry) = actions(&mut dispatcher);
        assert_eq!(done, expected);

        assert!(retry.is_none_or(|retry| !dispatcher.handle_answer(&retry, now + elapsed)));
        advance(&mut dispatcher, true, now + Duration::from_secs(3600));
        assert_eq!((actions(&mut dispatcher).0.len(), dispatcher.calls_in_flight()), (0, 0));
        assert!(dispatcher.is_idle() && dispatcher.has_room_for_a_letter(now));
    }
}

#[test]
fn a_late_error_does_not_pass_for_the_retrys() {
    let (mut dispatcher, ticket, now) = timed_out();
    advance(&mut dispatcher, true, now + BACKOFF);
    dispatcher.handle_error(&ticket, CallError::permanent("400"), now + BACKOFF);
    assert_eq!((actions(&mut dispatcher).0, dispatcher.calls_in_flight()), (vec!["start"], 1));
}

#[test]
fn time_for_which_the_process_stood_still_is_given_back_once() {
    let (mut dispatcher, _, now) = timed_out();
    let (began, stall) = (now + BACKOFF, Duration::from_secs(60));
    advance(&mut dispatcher, true, began);
    dispatcher.handle_stall(stall);
    dispatcher.handle_stall(stall);
    advance(&mut dispatcher, true, began + stall);
    assert_eq!(actions(&mut dispatcher).0, ["start"]);
    assert_eq!(dispatcher.poll_timeout(began + stall), Some(began + stall + Guard::default().timeout));
}

#[test]
fn an_attempt_that_fails_across_a_freeze_is_made_again_and_does_not_count() {
    let (mut dispatcher, _, now) = timed_out();
    let mut now = now + BACKOFF;
    let mut made = 1;
    // Every attempt spans a freeze, and only the first of them is excused.
    loop {
        advance(&mut dispatcher, true, now);
        let Some(ticket) = actions(&mut dispatcher).1 else { break };
        made += 1;
        dispatcher.handle_stall(BACKOFF);
        dispatcher.handle_error(&ticket, CallError::transient("reset"), now);
        now += 10 * BACKOFF;
    }
    assert_eq!(made, 1 + RetryPolicy::default().retries + 1);
}
