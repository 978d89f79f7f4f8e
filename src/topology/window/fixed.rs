//! Tumbling and hopping windows. Each open window is one stored entry, which is also the timer that closes it.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{
    Emit, LateRoute, NeedsGrace, Outlets, Results, Window, WindowResults, adding, counting, event_time, has_passed,
    length, reducing, store_plan,
};
use crate::store::StoreName;
use crate::task::{Gate, Halt, Once, Pass, Skip, TimerPlan, read_state, storable};
use crate::topology::{Partitioned, Stream};

/// A record changes every window that it falls in.
const MOST_OVERLAPPING: i64 = 10_000;

/// Windows of one size that begin at multiples of their advance, counted from 1970 in UTC.
///
/// ```
/// use std::time::Duration;
/// use umavez::codec::Text;
/// use umavez::testing::{TestDriver, TestRecord};
///
/// let topology = umavez::Topology::new();
/// topology
///     .stream("purchases", Text)
///     .tumbling(Duration::from_secs(60))
///     .grace(Duration::from_secs(5))
///     .late(|late| late.to("late-purchases", Text))
///     .count("each-minute")
///     .finals()
///     .map(|(window, count)| format!("{count} from {}", window.start))
///     .to("counts", Text);
///
/// let mut job = TestDriver::new(topology);
/// for time in [1000, 62_000, 59_000, 65_000, 2000] {
///     job.send_record(&TestRecord::new("card-1", "bread").at(time));
/// }
/// job.run_until_idle();
/// assert_eq!((&*job.records("counts")[0].text(), job.records("late-purchases").len()), ("2 from 0", 1));
/// ```
#[must_use = "choose `.count(name)`, `.reduce(…)` or `.aggregate(…)`"]
pub struct FixedWindows<'t, V> {
    input: Stream<'t, V>,
    size: Duration,
    advance: Duration,
    grace: Duration,
    late: Option<LateRoute<'t, V>>,
}

super::takes_grace!(FixedWindows<V>);

impl<'t, V: Send + 'static, K> Stream<'t, V, K> {
    /// Groups each key's values in windows of `size` that follow one another.
    pub fn tumbling(self, size: Duration) -> NeedsGrace<FixedWindows<'t, V>>
    where
        K: Partitioned,
    {
        self.hopping(size, size)
    }

    /// Groups each key's values in windows of `size`, of which one begins every `advance`.
    pub fn hopping(self, size: Duration, advance: Duration) -> NeedsGrace<FixedWindows<'t, V>>
    where
        K: Partitioned,
    {
        NeedsGrace(FixedWindows { input: self.retyped(), size, advance, grace: Duration::ZERO, late: None })
    }
}

impl<'t, V: Send + 'static> FixedWindows<'t, V> {
    /// Gives `build` the stream of the values that came after one of their windows had closed. They are counted either
    /// way, and still enter those of their windows that are open.
    pub fn late(self, build: impl FnOnce(Stream<'t, V>) + 't) -> Self {
        Self { late: Some(Box::new(build)), ..self }
    }

    /// How many values each window has, in the store `name`. Records without a key are counted and skipped.
    pub fn count(self, name: &str) -> WindowResults<'t, V, u64> {
        self.fold(name, "a count", counting)
    }

    /// Each window's first value, combined with every later one.
    pub fn reduce(self, name: &str, combine: impl Fn(V, V) -> V + Send + Sync + 'static) -> WindowResults<'t, V, V>
    where
        V: Clone + Serialize + DeserializeOwned,
    {
        self.fold(name, "a reduction", reducing(combine))
    }

    /// For each window, `A`'s default with every value added to it.
    pub fn aggregate<A>(self, name: &str, add: impl Fn(&mut A, &V) + Send + Sync + 'static) -> WindowResults<'t, V, A>
    where
        A: Default + Serialize + DeserializeOwned + Send + 'static,
    {
        self.fold(name, "an aggregate", adding(add))
    }

    fn fold<A: Serialize + DeserializeOwned + Send + 'static>(
        self,
        name: &str,
        what: &str,
        fold: impl Fn(Option<A>, &V) -> A + Send + Sync + 'static,
    ) -> WindowResults<'t, V, A> {
        let topology = self.input.topology;
        let size = length(topology, (name, "size"), self.size, 1);
        let advance = length(topology, (name, "advance"), self.advance, 1);
        topology.require(advance <= size && size / advance <= MOST_OVERLAPPING, || {
            format!(
                "the windows of {name:?} must advance by at most their size, and at least 1/{MOST_OVERLAPPING} of it"
            )
        });
        let closes_within = size + length(topology, (name, "grace"), self.grace, 0);
        let grid = Grid {
            store: StoreName::timed(name, 0),
            size,
            advance,
            delay: closes_within.saturating_add(self.input.lag),
        };
        WindowResults {
            plan: store_plan(name, format!("{what} in windows of {size} ms every {advance} ms")),
            wire: Box::new(move |wiring, outlets| {
                let (outlets, once) = (Arc::new(outlets), Once::new(grid.store.as_str(), wiring.precedes_a_call));
                wiring.timers.push(grid.closing(outlets.clone()));
                Gate::KeysTurn.before(move |pass, value| {
                    if pass.original().key.is_none() {
                        return pass.skip(Skip::Keyless);
                    }
                    let results = pass.once(&once, |pass| grid.add(pass, outlets.emit, |all| fold(all, &value)))?;
                    outlets.send(pass, results, Some(value))
                })
            }),
            input: self.input,
            late: self.late,
            closes_within,
        }
    }
}

/// An entry's time is its window's start, and its value the window's latest timestamp and its aggregate.
struct Grid {
    store: StoreName,
    size: i64,
    advance: i64,
    /// From a window's start to the stream time that closes it.
    delay: i64,
}

impl Grid {
    fn add<A: Serialize + DeserializeOwned>(
        &self,
        pass: &mut Pass<'_>,
        emit: Emit,
        fold: impl Fn(Option<A>) -> A,
    ) -> Result<Results<A>, Halt> {
        let (time, mut results) = (event_time(pass)?, Results { windows: Vec::new(), is_late: false });
        let first = (time - self.size + self.advance).max(0) / self.advance * self.advance;
        for start in (first..=time).step_by(self.advance as usize) {
            if has_passed(pass, start.saturating_add(self.delay)) {
                results.is_late = true;
                continue;
            }
            let (latest, all) = pass.window::<(i64, A)>(&self.store, start)?.unzip();
            let entry = (latest.unwrap_or(time).max(time), fold(all));
            pass.set_timer(&self.store, start, storable(&self.store, &entry)?, latest.is_none())?;
            if emit == Emit::Changes {
                results.windows.push((entry.0, Window { start, end: start + self.size }, Some(entry.1)));
            }
        }
        Ok(results)
    }

    fn closing<V: 'static, A: Serialize + DeserializeOwned + 'static>(&self, outlets: Arc<Outlets<V, A>>) -> TimerPlan {
        if outlets.emit == Emit::Changes {
            return TimerPlan::expiry(self.store.clone(), self.delay);
        }
        let (store, size, once) = (self.store.clone(), self.size, Once::new(self.store.as_str(), true));
        TimerPlan::new(self.store.clone(), Some(self.delay), move |pass, start, stored| {
            let windows = pass.once(&once, |_| {
                let window = Window { start, end: start + size };
                let entry = stored.map(|stored| read_state::<(i64, A)>(&store, stored)).transpose()?;
                Ok(Vec::from_iter(entry.map(|(latest, all)| (latest, window, Some(all)))))
            })?;
            outlets.send(pass, Results { windows, is_late: false }, None)
        })
    }
}
