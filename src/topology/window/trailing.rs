//! The window that ends at each record.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::series::{Entry, Shelf, soon_after};
use super::{LateRoute, NeedsGrace, event_time, has_passed, length, route_late, store_plan};
use crate::task::{Gate, Halt, Once, Pass, Step, TimerPlan};
use crate::topology::graph::{Op, Port};
use crate::topology::{Partitioned, Stream};

/// For each value, those of its key that have been read and lie less than a span before it, and itself.
///
/// No value is dropped. One whose key is missing or empty has only itself, and a late one has what is still kept.
///
/// ```
/// use std::time::Duration;
/// use umavez::codec::Text;
/// use umavez::testing::{TestDriver, TestRecord};
///
/// let topology = umavez::Topology::new();
/// let recent = topology.stream("purchases", Text).trailing(Duration::from_secs(600)).grace(Duration::from_secs(60));
/// recent.count("velocity").map(|(_, count)| count).to("counts", Text);
///
/// let mut job = TestDriver::new(topology);
/// for minute in [1, 5, 10, 14] {
///     job.send_record(&TestRecord::new("card-1", "bread").at(minute * 60_000));
/// }
/// job.run_until_idle();
/// assert_eq!(Vec::from_iter(job.output().iter().map(|it| it.text())), ["1", "2", "3", "3"]);
/// ```
#[must_use = "choose `.count(name)` or `.aggregate(…)`"]
pub struct Trailing<'t, V> {
    input: Stream<'t, V>,
    span: Duration,
    grace: Duration,
    late: Option<LateRoute<'t, V>>,
}

super::takes_grace!(Trailing<V>);

impl<'t, V: Send + 'static, K> Stream<'t, V, K> {
    /// Attaches to each value an aggregate of its key's last `span`.
    pub fn trailing(self, span: Duration) -> NeedsGrace<Trailing<'t, V>>
    where
        K: Partitioned,
    {
        NeedsGrace(Trailing { input: self.retyped(), span, grace: Duration::ZERO, late: None })
    }
}

impl<'t, V: Send + 'static> Trailing<'t, V> {
    /// Gives `build` the stream of the values that are more than the grace period behind the stream time. They then go
    /// there instead of on with an aggregate that may be incomplete. They count for later values either way.
    pub fn late(self, build: impl FnOnce(Stream<'t, V>) + 't) -> Self {
        Self { late: Some(Box::new(build)), ..self }
    }

    /// Pairs each value with how many there are, using the store `name`.
    pub fn count(self, name: &str) -> Stream<'t, (V, u64)> {
        self.fold(name, "a count", |_| 1, |all, more| *all += more)
    }

    /// Pairs each value with the parts of them all, added up in the order they came. `part` says what is kept of one
    /// value. `add` is also given sums of parts, so it must be associative.
    pub fn aggregate<A: Clone + Serialize + DeserializeOwned + 'static>(
        self,
        name: &str,
        part: impl Fn(&V) -> A + Send + Sync + 'static,
        add: impl Fn(&mut A, &A) + Send + Sync + 'static,
    ) -> Stream<'t, (V, A)> {
        self.fold(name, "an aggregate", part, add)
    }

    fn fold<A: Clone + Serialize + DeserializeOwned + 'static>(
        self,
        name: &str,
        what: &str,
        part: impl Fn(&V) -> A + Send + Sync + 'static,
        add: impl Fn(&mut A, &A) + Send + Sync + 'static,
    ) -> Stream<'t, (V, A)> {
        let (topology, lag) = (self.input.topology, self.input.lag);
        let span = length(topology, (name, "span"), self.span, 1);
        let grace = length(topology, (name, "grace"), self.grace, 0).saturating_add(lag);
        let (trail, late) = (Arc::new(Trail { shelf: Shelf::new(name, 0), span, grace }), Port::default());
        let (own, is_routed) = (late.clone(), self.late.is_some());
        // Another span only changes which entries count.
        let plan = store_plan(name, format!("{what} in a trailing window"));
        let paired = self.input.link(Op::Store(plan), move |wiring, next: Step<(V, A)>| {
            let (late, once) = (own.next(), Once::new(trail.shelf.timers.as_str(), wiring.precedes_a_call));
            wiring.timers.push(trail.clone().expiry::<A>());
            Gate::KeysTurn.before(move |pass, value| {
                let (aggregate, is_late) = pass.once(&once, |pass| trail.add(pass, part(&value), &add))?;
                if is_late {
                    pass.count_late();
                }
                if is_late && is_routed { late(pass, value) } else { next(pass, (value, aggregate)) }
            })
        });
        route_late(self.late, (topology, paired.node), late, lag);
        paired
    }
}

struct Trail {
    shelf: Shelf,
    span: i64,
    grace: i64,
}

fn add_to<A: Clone>(sum: &mut Option<A>, part: &A, add: impl Fn(&mut A, &A)) {
    match sum {
        Some(sum) => add(sum, part),
        None => *sum = Some(part.clone()),
    }
}

impl Trail {
    /// Also says whether the record is late.
    fn add<A: Clone + Serialize + DeserializeOwned>(
        &self,
        pass: &mut Pass<'_>,
        part: A,
        add: impl Fn(&mut A, &A),
    ) -> Result<(A, bool), Halt> {
        if pass.original().key.is_none_or(<[u8]>::is_empty) {
            return Ok((part, false));
        }
        let (time, mut series, mut sum) = (event_time(pass)?, self.shelf.open::<A>(pass)?, None);
        series.push(Entry { time, due: soon_after(time, self.span), item: part.clone() });
        series.read(pass, &(time - self.span + 1..=time), |part| add_to(&mut sum, part, &add))?;
        series.save_with_sums(pass, |entries| {
            let mut sum = None;
            entries.iter().for_each(|entry| add_to(&mut sum, &entry.item, &add));
            sum
        })?;
        Ok((sum.unwrap_or(part), has_passed(pass, (time + 1).saturating_add(self.grace))))
    }

    fn expiry<A: Serialize + DeserializeOwned>(self: Arc<Self>) -> TimerPlan {
        TimerPlan::new(self.shelf.timers.clone(), Some(self.span.saturating_add(self.grace)), move |pass, time, _| {
            let mut series = self.shelf.open::<A>(pass)?;
            series.fire(pass, time, |_| None).and_then(|()| series.save(pass))
        })
    }
}
