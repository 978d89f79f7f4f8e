//! Guards with a backlog, against providers of limited capacity, in virtual time.

use super::tests::{ask, dispatcher, serve};
use super::*;
use crate::guard::{Attempt, CallError, Response, Ticket};

#[derive(Clone, Copy, Debug)]
enum Limit {
    None,
    /// It answers 429 above so many calls at once.
    AtOnce(usize),
    /// The same above a rate, with a second's worth saved up.
    Bucket(f64),
    /// The same for each second of the clock.
    Window(usize),
    /// It has so many workers, and the rest wait.
    Queue(usize),
    /// Above so many calls at once, it gets less done in all.
    Thrashing(usize),
}

#[derive(Clone, Copy, Debug)]
struct Provider {
    limit: Limit,
    /// In seconds. Each call takes half to one and a half times that.
    latency: f64,
    retry_after: Option<Duration>,
}

#[derive(Debug, Default)]
struct Run {
    /// These two leave out the first third of the time.
    per_second: f64,
    error_share: f64,
    letters: usize,
}

const SLOTS: usize = 256;

/// `change` gives the provider as it is at each time.
fn run(guards: usize, seconds: f64, change: impl Fn(f64) -> Provider) -> Run {
    let (began, mut random) = (Instant::now(), fastrand::Rng::with_seed(4));
    let mut guards: Vec<_> =
        (0..guards).map(|_| dispatcher(Guard { max_in_flight: SLOTS, ..Guard::default() }, began)).collect();
    let (mut replies, mut workers, mut tokens, mut window) =
        (BTreeMap::<(Instant, usize, u64), (Ticket, bool)>::new(), Vec::new(), (0.0, 0.0), (0, 0));
    let (mut now, mut asked, mut at_work, mut result, mut errors) = (began, 0u64, 0, Run::default(), 0.0);
    while now < began + Duration::from_secs_f64(seconds) {
        let time = (now - began).as_secs_f64();
        let (provider, counts) = (change(time), f64::from(time > seconds / 3.0));
        while let Some(due) = replies.first_entry().filter(|it| it.key().0 <= now) {
            let ((_, guard, _), (ticket, is_served)) = due.remove_entry();
            let reply = if is_served { Ok(1u8) } else { Err(CallError::Throttled(provider.retry_after)) };
            at_work -= usize::from(is_served);
            errors += counts * f64::from(!is_served);
            guards[guard].handle_responses(&ticket, [Response::of(reply)].into(), Now { instant: now, unix_ms: 0 });
        }
        for (index, guard) in guards.iter_mut().enumerate() {
            for _ in 0..guard.appetite() {
                asked += 1;
                ask(guard, asked, now);
            }
            serve(guard, true, now);
            while let Some(verdict) = guard.poll_verdict() {
                result.per_second += counts * f64::from(verdict.failure.is_none()) / (seconds * 2.0 / 3.0);
                result.letters += usize::from(verdict.failure.is_some());
            }
            guard.notes.clear();
            while let Some(action) = guard.poll_action() {
                let Action::Start(Attempt { ticket, .. }) = action else {
                    errors += counts;
                    continue;
                };
                let mut takes = provider.latency * (0.5 + random.f64());
                let is_served = match provider.limit {
                    Limit::None => true,
                    Limit::AtOnce(most) => at_work < most,
                    Limit::Bucket(rate) => {
                        let saved = f64::min(tokens.0 + (time - tokens.1) * rate, rate.max(1.0));
                        tokens = (saved - f64::from(saved >= 1.0), time);
                        saved >= 1.0
                    }
                    Limit::Window(most) => {
                        window = (time as u64, if window.0 == time as u64 { window.1 + 1 } else { 1 });
                        window.1 <= most
                    }
                    Limit::Queue(count) => {
                        workers.resize(count, 0.0);
                        let free = workers.iter_mut().min_by(|a, b| f64::total_cmp(a, b)).unwrap();
                        *free = free.max(time) + takes;
                        takes = *free - time;
                        true
                    }
                    Limit::Thrashing(most) => {
                        takes *= ((at_work + 1) as f64 / most as f64).max(1.0).powi(2);
                        true
                    }
                };
                at_work += usize::from(is_served);
                let takes = Duration::from_secs_f64(if is_served { takes } else { 0.001 });
                replies.insert((now + takes, index, ticket.serial), (ticket, is_served));
            }
        }
        let timers = guards.iter().filter_map(|guard| guard.poll_timeout(now));
        now = timers.chain(replies.keys().next().map(|key| key.0)).min().unwrap();
    }
    Run { error_share: errors / (result.per_second * seconds * 2.0 / 3.0), ..result }
}

#[test]
fn it_settles_near_a_providers_capacity_with_few_errors_and_no_dead_letter() {
    let second = Some(Duration::from_secs(1));
    let cases = [
        (1, Limit::AtOnce(20), 0.2, None),
        (1, Limit::AtOnce(3), 0.05, None),
        (1, Limit::AtOnce(100), 0.5, second),
        (3, Limit::AtOnce(30), 0.2, None),
        (1, Limit::Bucket(100.0), 0.05, None),
        (1, Limit::Bucket(100.0), 0.001, second),
        (1, Limit::Bucket(5.0), 0.3, second),
        (3, Limit::Bucket(200.0), 0.1, None),
        (1, Limit::Window(100), 0.05, None),
        (1, Limit::Window(100), 0.05, second),
        (1, Limit::Queue(10), 0.1, None),
        (1, Limit::Queue(4), 0.3, None),
        (3, Limit::Queue(20), 0.15, None),
        (1, Limit::Thrashing(20), 0.1, None),
        (1, Limit::Thrashing(70), 0.3, None),
    ];
    let falls_short = |&(guards, limit, latency, retry_after): &(usize, Limit, f64, _)| {
        let capacity = match limit {
            Limit::Bucket(rate) => rate,
            Limit::Window(most) => most as f64,
            Limit::AtOnce(most) | Limit::Queue(most) | Limit::Thrashing(most) => most as f64 / latency,
            Limit::None => unreachable!(),
        };
        let run = run(guards, 240.0, |_| Provider { limit, latency, retry_after });
        println!(
            "{guards} on {limit:?}, {latency} s, {retry_after:?}: {:.3} of capacity, {run:.3?}",
            run.per_second / capacity
        );
        run.per_second < 0.9 * capacity || run.error_share > 0.03 || run.letters > 0
    };
    assert_eq!(cases.into_iter().filter(falls_short).count(), 0);
}

#[test]
fn a_healthy_provider_gets_every_slot_also_after_it_got_slower_or_lifted_its_limit() {
    let healthy = |latency| Provider { limit: Limit::None, latency, retry_after: None };
    for (before, after) in [
        (healthy(0.4), healthy(0.4)),
        (healthy(1.2), healthy(1.2)),
        (healthy(0.1), healthy(0.8)),
        (Provider { limit: Limit::AtOnce(10), ..healthy(0.4) }, healthy(0.4)),
        (Provider { limit: Limit::AtOnce(0), retry_after: Some(Duration::from_secs(2)), ..healthy(0.4) }, healthy(0.4)),
        (Provider { limit: Limit::Queue(40), ..healthy(0.4) }, healthy(0.4)),
    ] {
        let run = run(1, 180.0, |time| if time < 15.0 { before } else { after });
        let share = run.per_second * after.latency / SLOTS as f64;
        assert!(
            share > 0.98 && (run.letters == 0 || matches!(before.limit, Limit::AtOnce(0))),
            "{share} after {before:?}: {run:?}"
        );
    }
}
