//! The low-level step: keyed state and timers.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::store::{Kind, StoreName, format};
use crate::task::{Flow, Gate, Halt, Once, Pass, Skip, Step, TimerPlan};
use crate::topology::graph::{Holds, Op, StorePlan};
use crate::topology::{Partitioned, Stream};

/// A time at which a [`process`](Stream::process) step runs again for a key, in milliseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timer {
    /// Once the stream time has reached it, and before any record that is read after that.
    EventTime(i64),
    /// Once the instance's clock has.
    WallClock(i64),
}

/// Why a [`process`](Stream::process) step runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger<V> {
    /// A value has come.
    Value(V),
    /// A timer of the key is due.
    Timer(Timer),
}

/// What a [`process`](Stream::process) step sees and does, for one key.
#[derive(Debug)]
pub struct Context<'a, S, U> {
    /// `None` at first, and leaving `None` deletes it.
    pub state: &'a mut Option<S>,
    key: &'a [u8],
    timestamp: Option<i64>,
    stream_time: Option<i64>,
    wall_clock: i64,
    results: Vec<U>,
    /// In order, each with whether it is set.
    timers: Vec<(Timer, bool)>,
}

impl<S, U> Context<'_, S, U> {
    /// The key.
    pub fn key(&self) -> &[u8] {
        self.key
    }

    /// The event time of the value, or the time of the timer. Results get it too.
    pub fn timestamp(&self) -> Option<i64> {
        self.timestamp
    }

    /// As it was before the value was read, or when the timer fell due. `None` at first.
    pub fn stream_time(&self) -> Option<i64> {
        self.stream_time
    }

    /// The instance's clock.
    pub fn wall_clock(&self) -> i64 {
        self.wall_clock
    }

    /// Hands a result to the next step.
    pub fn emit(&mut self, result: U) {
        self.results.push(result);
    }

    /// A key has each timer at most once. One that is due already fires next; but a timer can set only later ones on its
    /// own clock, and an earlier time is taken for the next millisecond.
    pub fn set_timer(&mut self, timer: Timer) {
        self.timers.push((timer, true));
    }

    /// Does nothing if it is not set.
    pub fn cancel_timer(&mut self, timer: Timer) {
        self.timers.push((timer, false));
    }
}

struct Process<U, F> {
    step: F,
    state: StoreName,
    /// On event time, and on the wall clock.
    timers: [StoreName; 2],
    once: Once,
    lag: i64,
    next: Step<U>,
}

impl<U: Serialize + DeserializeOwned, F> Process<U, F> {
    fn run<V, S: Serialize + DeserializeOwned>(&self, pass: &mut Pass<'_>, trigger: Trigger<V>) -> Flow
    where
        F: Fn(Trigger<V>, &mut Context<'_, S, U>),
    {
        let Some(key) = pass.original().key else { return pass.skip(Skip::Keyless) };
        let (timestamp, wall_clock) = (pass.record().timestamp, pass.unix_ms());
        let fired = if let Trigger::Timer(timer) = trigger { Some(timer) } else { None };
        let stream_time = pass.stream_time().map(|time| time.saturating_sub(self.lag));
        let results = pass.once(&self.once, |pass| {
            let step = |state: &mut _| {
                let (results, timers) = Default::default();
                let mut context = Context { state, key, timestamp, stream_time, wall_clock, results, timers };
                (self.step)(trigger, &mut context);
                (context.results, context.timers)
            };
            let (results, timers) = pass.update_state(&self.state, step)?.unwrap_or_default();
            timers.into_iter().try_for_each(|(timer, is_set)| self.change(pass, timer, is_set, fired))?;
            Ok(results)
        })?;
        pass.skip(Skip::Stored)?;
        results.into_iter().try_for_each(|result| (self.next)(pass, result))
    }

    fn change(&self, pass: &mut Pass<'_>, timer: Timer, is_set: bool, fired: Option<Timer>) -> Result<(), Halt> {
        let place = |timer| match timer {
            Timer::EventTime(time) => (0, time),
            Timer::WallClock(time) => (1, time),
        };
        let (clock, time) = place(timer);
        if !is_set {
            return pass.cancel_timer(&self.timers[clock], time);
        }
        // Or it would fire for ever, and no record would be read again.
        let Some(time) = fired
            .map(place)
            .filter(|it| it.0 == clock)
            .map_or(Some(time), |(_, fired)| fired.checked_add(1).map(|next| time.max(next)))
        else {
            return Ok(());
        };
        pass.set_timer(&self.timers[clock], time, format::encode(&pass.stream_time()).unwrap_or_default(), true)
    }
}

impl<'t, V: Send + 'static, K> Stream<'t, V, K> {
    /// Runs `step` for each value and each timer of a key, one at a time, with the state that the store `name` holds for
    /// it. State, timers and results commit together, and outlive crashes and handovers. Records without a key are counted
    /// and skipped.
    ///
    /// ```
    /// use umavez::codec::Text;
    /// use umavez::testing::{TestDriver, TestRecord};
    /// use umavez::{Context, Timer, Trigger};
    ///
    /// let topology = umavez::Topology::new();
    /// let watch = |trigger: Trigger<String>, order: &mut Context<'_, i64, String>| match trigger {
    ///     Trigger::Value(event) if event == "placed" => {
    ///         let deadline = *order.state.insert(order.timestamp().unwrap_or(0) + 60_000);
    ///         order.set_timer(Timer::EventTime(deadline));
    ///     }
    ///     Trigger::Value(_) => order.state.take().into_iter().for_each(|it| order.cancel_timer(Timer::EventTime(it))),
    ///     Trigger::Timer(_) => order.state.take().into_iter().for_each(|_| order.emit("unpaid".into())),
    /// };
    /// topology.stream("orders", Text).process("deadlines", watch).to("reminders", Text);
    ///
    /// let mut job = TestDriver::new(topology);
    /// for (order, event, time) in [("a", "placed", 1000), ("b", "placed", 2000), ("a", "paid", 3000), ("c", "paid", 70_000)] {
    ///     job.send_record(&TestRecord::new(order, event).at(time));
    /// }
    /// job.run_until_idle();
    /// assert_eq!(Vec::from_iter(job.output().iter().map(|it| it.key.clone())), [Some(b"b".to_vec())]);
    /// ```
    pub fn process<S, U>(
        self,
        name: &str,
        step: impl Fn(Trigger<V>, &mut Context<'_, S, U>) + Send + Sync + 'static,
    ) -> Stream<'t, U>
    where
        K: Partitioned,
        S: Serialize + DeserializeOwned,
        U: Serialize + DeserializeOwned + 'static,
    {
        let plan = StorePlan::new(name, "a state with timers", Holds::TimedState(std::any::type_name::<S>()));
        let (name, lag) = (name.to_owned(), self.lag);
        self.retyped().link(Op::Store(plan), move |wiring, next: Step<U>| {
            let timers = [0, 1].map(|clock| StoreName::timed(&name, clock));
            let (state, once) = (StoreName::new(Kind::State, &name), Once::new(&name, wiring.precedes_a_call));
            let process = Arc::new(Process { step, state, timers: timers.clone(), once, lag, next });
            for (store, timer) in timers.into_iter().zip([Timer::EventTime, Timer::WallClock]) {
                let (process, delay) = (process.clone(), (timer(0) == Timer::EventTime(0)).then_some(lag));
                wiring.timers.push(TimerPlan::new(store, delay, move |pass, time, stored| {
                    // Or the results of one that was set in the past could open a closed window again.
                    pass.note_set_at(stored.and_then(|it| format::decode(it).ok()?));
                    process.run(pass, Trigger::Timer(timer(time)))
                }));
            }
            Gate::KeysTurn.before(move |pass, value| process.run(pass, Trigger::Value(value)))
        })
    }
}
