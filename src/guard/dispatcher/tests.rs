//! The races that a driver's channel allows: a result that was sent before its attempt timed out,
//! and is handled after.

use super::*;
use crate::guard::{Batching, Bill, CallError, Response, RetryPolicy, Ticket};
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
    let (guard, now) = (Guard { retry, ..Guard::default() }, Instant::now());
    let mut dispatcher = dispatcher(guard, now);
    ask(&mut dispatcher, 1, now);
    serve(&mut dispatcher, true, now);
    let ticket = actions(&mut dispatcher).1.unwrap();
    serve(&mut dispatcher, true, now + guard.timeout);
    assert_eq!(actions(&mut dispatcher).0, ["cancel"]);
    (dispatcher, ticket, now + guard.timeout)
}

pub(super) fn dispatcher(guard: Guard, now: Instant) -> Dispatcher {
    let call: crate::guard::AttemptFn = Arc::new(|_| Box::pin(std::future::pending()));
    let service = Service {
        name: "risk".into(),
        guard,
        batching: Batching::NONE,
        call,
        look_up: None,
        weigh: None,
        show: |_| None,
    };
    Dispatcher::new(ExternalId(0), service.into(), 1, 1, now)
}

pub(super) fn ask(dispatcher: &mut Dispatcher, id: u64, now: Instant) {
    let task = TaskId { stream: 0, partition: Partition(0) };
    let subject = Arc::new(Subject { task, key: id.to_be_bytes()[..].into(), id: String::new() });
    let question = Question { external: ExternalId(0), subject, request: Box::new(()), doubt: None, trace: None };
    dispatcher.ask(question, Slot::default(), Lane::Fresh, at(now));
}

fn at(instant: Instant) -> Now {
    Now { instant, unix_ms: 0 }
}

pub(super) fn serve(dispatcher: &mut Dispatcher, is_sure: bool, now: Instant) {
    dispatcher.fire_timers(at(now));
    dispatcher.serve(Terms { is_sure, journal_has_room: true, share: 1.0, ..Terms::default() }, now);
}

fn respond(dispatcher: &mut Dispatcher, ticket: &Ticket, result: Result<u8, CallError>, now: Instant) {
    dispatcher.handle_responses(ticket, [Response::of(result)].into(), at(now));
}

#[test]
fn a_late_answer_is_the_one_outcome_wherever_the_retry_has_got_to() {
    // The retry is still pausing, is queued, or is in flight.
    for (elapsed, may_start, expected) in [
        (Duration::ZERO, true, &["answered"][..]),
        (BACKOFF, false, &["answered"]),
        (BACKOFF, true, &["start", "answered"]),
    ] {
        let (mut dispatcher, ticket, now) = timed_out();
        serve(&mut dispatcher, may_start, now + elapsed);
        respond(&mut dispatcher, &ticket, Ok(7), now + elapsed);
        let (done, retry) = actions(&mut dispatcher);
        assert_eq!(done, expected);

        retry.iter().for_each(|retry| respond(&mut dispatcher, retry, Ok(8), now + elapsed));
        let mut bill = Bill::default();
        std::iter::from_fn(|| dispatcher.poll_note()).for_each(|note| bill.add(note.bill));
        assert_eq!(
            (bill.paid, bill.repeated, bill.in_doubt),
            (1 + u64::from(retry.is_some()), retry.is_some().into(), 0)
        );
        serve(&mut dispatcher, true, now + Duration::from_secs(3600));
        assert_eq!((actions(&mut dispatcher).0.len(), dispatcher.calls_in_flight()), (0, 0));
        assert!(dispatcher.is_idle(now) && dispatcher.room_for_letters(now) > 0);
    }
}

#[test]
fn a_retry_after_of_any_length_ends_the_attempts_and_overflows_nothing() {
    for error in [CallError::RetryAfter("503".into(), Duration::MAX), CallError::Throttled(Some(Duration::MAX))] {
        let (mut dispatcher, _, now) = timed_out();
        serve(&mut dispatcher, true, now + BACKOFF);
        let ticket = actions(&mut dispatcher).1.unwrap();
        respond(&mut dispatcher, &ticket, Err(error), now + BACKOFF);
        assert_eq!(actions(&mut dispatcher).0, ["failed"]);
    }
}

#[test]
fn a_late_error_does_not_pass_for_the_retrys() {
    let (mut dispatcher, ticket, now) = timed_out();
    serve(&mut dispatcher, true, now + BACKOFF);
    respond(&mut dispatcher, &ticket, Err(CallError::permanent("400")), now + BACKOFF);
    assert_eq!((actions(&mut dispatcher).0, dispatcher.calls_in_flight()), (vec!["start"], 1));
}

#[test]
fn time_for_which_the_process_stood_still_is_given_back_once() {
    let (mut dispatcher, _, now) = timed_out();
    let (began, stall) = (now + BACKOFF, Duration::from_secs(60));
    serve(&mut dispatcher, true, began);
    dispatcher.handle_stall(stall);
    dispatcher.handle_stall(stall);
    serve(&mut dispatcher, true, began + stall);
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
        serve(&mut dispatcher, true, now);
        let Some(ticket) = actions(&mut dispatcher).1 else { break };
        made += 1;
        dispatcher.handle_stall(BACKOFF);
        respond(&mut dispatcher, &ticket, Err(CallError::transient("reset")), now);
        now += 10 * BACKOFF;
    }
    assert_eq!(made, 1 + RetryPolicy::default().retries + 1);
}
