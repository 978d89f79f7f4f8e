//! Windows on event time.
//!
//! A record is late by the stream time before it was read. Timers close windows, and take their turn among a key's
//! records by that same time. So no result depends on how long a call took.

mod fixed;
mod join;
mod series;
mod sessions;
mod trailing;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use fixed::FixedWindows;
pub use join::JoinWindow;
pub use sessions::Sessions;
pub use trailing::Trailing;

use super::graph::{Holds, NodeId, Op, Port, StorePlan, Wiring};
use super::{Stream, Topology};
use crate::record::{Cause, Failure};
use crate::task::{Flow, Halt, Pass, Skip, Step};
use crate::time::{LONGEST, millis};

/// In milliseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Window {
    /// Its first millisecond.
    pub start: i64,
    /// The first millisecond after a tumbling or hopping window, and the time of a session's last record.
    pub end: i64,
}

/// Windows that have yet to be told how long to wait for records that come out of order.
#[derive(Debug)]
#[must_use = "give the windows their grace period, with `.grace(duration)`"]
pub struct NeedsGrace<W>(W);

/// No choice is safe for every stream, so there is no default.
macro_rules! takes_grace {
    ($windows:ident<$($value:ident),*>) => {
        impl<'t, $($value),*> super::NeedsGrace<$windows<'t, $($value),*>> {
            /// How far a record may be behind the stream time, beyond what its window allows, and not be late. Final
            /// results wait as long.
            pub fn grace(mut self, grace: std::time::Duration) -> $windows<'t, $($value),*> {
                self.0.grace = grace;
                self.0
            }
        }

        impl<$($value),*> std::fmt::Debug for $windows<'_, $($value),*> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($windows)).field("grace", &self.grace).finish_non_exhaustive()
            }
        }
    };
}
use takes_grace;

/// In milliseconds. The start refuses one that is below `least`, too long, or has a fraction.
fn length(topology: &Topology, (name, what): (&str, &str), length: Duration, least: i64) -> i64 {
    let is_valid = millis(length) >= least && length <= LONGEST && length.subsec_nanos().is_multiple_of(1_000_000);
    topology.require(is_valid, || {
        format!("the {what} of {name:?} must be whole milliseconds, from {least} ms to 100 years")
    });
    millis(length.min(LONGEST)).max(least)
}

/// With room for any window around it.
fn event_time(pass: &Pass<'_>) -> Result<i64, Halt> {
    let time = pass.record().timestamp.filter(|time| (0..i64::MAX / 2).contains(time));
    time.ok_or_else(|| {
        Failure::new(Cause::StepFailed, "a window needs an event time from 1970 on, and it has none").into()
    })
}

/// Whether what is due at this stream time had passed when the record was read.
fn has_passed(pass: &Pass<'_>, due: i64) -> bool {
    pass.stream_time().is_some_and(|time| time >= due)
}

/// What a step on windows gives for one value or one timer.
#[derive(Serialize, Deserialize)]
struct Results<A> {
    /// Each with its timestamp. `None` takes back a session that has become part of another.
    windows: Vec<(i64, Window, Option<A>)>,
    is_late: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Emit {
    Changes,
    Finals,
}

type Wire<V, A> = Box<dyn FnOnce(&mut Wiring, Outlets<V, A>) -> Step<V> + Send>;

/// An aggregate of each window of each key. Choose which of its values go on.
#[must_use = "choose `.updates()`, `.changes()` or `.finals()`"]
pub struct WindowResults<'t, V, A> {
    input: Stream<'t, V>,
    late: Option<LateRoute<'t, V>>,
    plan: StorePlan,
    /// How long after its timestamp a window may close.
    closes_within: i64,
    wire: Wire<V, A>,
}

/// Builds the stream that a step's late values take.
type LateRoute<'t, V> = Box<dyn FnOnce(Stream<'t, V>) + 't>;

/// Gives the stream of a step's late values to its builder, if it has one.
fn route_late<'t, V: 'static>(route: Option<LateRoute<'t, V>>, from: (&'t Topology, NodeId), port: Port<V>, lag: i64) {
    route.into_iter().for_each(|build| build(Stream::at(from.0, from.1, port.clone(), lag).mark(Op::Plain("late"))));
}

struct Outlets<V, A> {
    emit: Emit,
    next: Step<(Window, Option<A>)>,
    late: Step<V>,
}

impl<V, A> Outlets<V, A> {
    fn send(&self, pass: &mut Pass<'_>, results: Results<A>, value: Option<V>) -> Flow {
        pass.skip(Skip::Stored)?;
        for (time, window, aggregate) in results.windows {
            pass.at_time(time, |pass| (self.next)(pass, (window, aggregate)))?;
        }
        let Some(value) = value.filter(|_| results.is_late) else { return Ok(()) };
        pass.count_late();
        (self.late)(pass, value)
    }
}

impl<'t, V: Send + 'static, A: Send + 'static> WindowResults<'t, V, A> {
    /// The new aggregate, for each window that a value falls in. Its timestamp is the window's latest.
    pub fn updates(self) -> Stream<'t, (Window, A)> {
        self.emit(Emit::Changes, |(window, aggregate)| Some((window, aggregate?)))
    }

    /// The same, and `None` for each session that has become part of a longer one.
    pub fn changes(self) -> Stream<'t, (Window, Option<A>)> {
        self.emit(Emit::Changes, Some)
    }

    /// Only each window's last aggregate, once the stream time has closed it.
    pub fn finals(self) -> Stream<'t, (Window, A)> {
        let delay = self.closes_within;
        let mut finals = self.emit(Emit::Finals, |(window, aggregate)| Some((window, aggregate?)));
        finals.lag = finals.lag.saturating_add(delay);
        finals
    }

    fn emit<U: 'static>(self, emit: Emit, show: fn((Window, Option<A>)) -> Option<U>) -> Stream<'t, U> {
        let (Self { input, late: route, plan, wire, .. }, late) = (self, Port::default());
        let (own, lag) = (late.clone(), input.lag);
        let results = input.link(Op::Store(plan), move |wiring, shown: Step<U>| {
            let next: Step<_> = std::sync::Arc::new(move |pass, it| show(it).map_or(Ok(()), |it| shown(pass, it)));
            wire(wiring, Outlets { emit, next, late: own.next() })
        });
        route_late(route, (results.topology, results.node), late, lag);
        results
    }
}

impl<V, A> std::fmt::Debug for WindowResults<'_, V, A> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("WindowResults").field(&self.plan.name).finish()
    }
}

/// `shape` leaves out what may change under stored state: the grace period, and which results go on.
fn store_plan(name: &str, shape: String) -> StorePlan {
    StorePlan::new(name, shape, Holds::Windows)
}

/// The folds of `count`, `reduce` and `aggregate`.
fn counting<V>(count: Option<u64>, _: &V) -> u64 {
    count.unwrap_or(0) + 1
}

fn reducing<V: Clone>(combine: impl Fn(V, V) -> V) -> impl Fn(Option<V>, &V) -> V {
    move |all, value| match all {
        Some(all) => combine(all, value.clone()),
        None => value.clone(),
    }
}

fn adding<V, A: Default>(add: impl Fn(&mut A, &V)) -> impl Fn(Option<A>, &V) -> A {
    move |all, value| {
        let mut all = all.unwrap_or_default();
        add(&mut all, value);
        all
    }
}
