//! The join of two streams: values of one key that lie close together in time.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::series::{Entry, Shelf, soon_after};
use super::{LateRoute, NeedsGrace, event_time, has_passed, length, route_late, store_plan};
use crate::task::{Gate, Halt, Once, Pass, Skip, Step, TimerPlan};
use crate::topology::graph::{Node, Op, Port, Wiring};
use crate::topology::{Partitioned, Stream};

/// Pairs each value of one stream with every value of the other that has its key and is at most a span before or after
/// it. A pair has the later of their timestamps.
///
/// ```
/// use std::time::Duration;
/// use umavez::codec::Text;
/// use umavez::testing::{TestDriver, TestRecord};
///
/// let topology = umavez::Topology::new();
/// let (orders, payments) = (topology.stream("orders", Text), topology.stream("payments", Text));
/// let paid = orders.join_within(payments, Duration::from_secs(60)).grace(Duration::from_secs(5)).left("paid");
/// paid.map(|(order, payment)| format!("{order}: {payment:?}")).to("settled", Text);
///
/// let mut job = TestDriver::new(topology);
/// job.send_to("orders", &TestRecord::new("a", "bread").at(1000));
/// job.send_to("orders", &TestRecord::new("b", "milk").at(2000));
/// job.send_to("payments", &TestRecord::new("a", "card").at(30_000));
/// job.send_to("payments", &TestRecord::new("b", "cash").at(70_000));
/// job.run_until_idle();
/// assert_eq!(Vec::from_iter(job.output().iter().map(|it| it.text())), ["bread: Some(\"card\")", "milk: None"]);
/// ```
#[must_use = "choose `.inner(name)`, `.left(name)` or `.outer(name)`"]
pub struct JoinWindow<'t, L, R> {
    inputs: (Stream<'t, L>, Stream<'t, R>),
    span: Duration,
    grace: Duration,
    late: (Option<LateRoute<'t, L>>, Option<LateRoute<'t, R>>),
}

super::takes_grace!(JoinWindow<L, R>);

impl<'t, V: Send + 'static, K> Stream<'t, V, K> {
    /// Joins this stream, the left one, with another. Their topics must have equally many partitions.
    pub fn join_within<R: 'static, Other: Partitioned>(
        self,
        right: Stream<'t, R, Other>,
        span: Duration,
    ) -> NeedsGrace<JoinWindow<'t, V, R>>
    where
        K: Partitioned,
    {
        NeedsGrace(JoinWindow {
            inputs: (self.retyped(), right.retyped()),
            span,
            grace: Duration::ZERO,
            late: (None, None),
        })
    }
}

impl<'t, L, R> JoinWindow<'t, L, R>
where
    L: Clone + Serialize + DeserializeOwned + Send + 'static,
    R: Clone + Serialize + DeserializeOwned + Send + 'static,
{
    /// Gives `build` the left values whose window had closed when they came. They then go there instead of being joined
    /// with what is still kept. They are counted either way.
    pub fn late_left(mut self, build: impl FnOnce(Stream<'t, L>) + 't) -> Self {
        self.late.0 = Some(Box::new(build));
        self
    }

    /// The same for the right values.
    pub fn late_right(mut self, build: impl FnOnce(Stream<'t, R>) + 't) -> Self {
        self.late.1 = Some(Box::new(build));
        self
    }

    /// Only the pairs. The values wait in the store `name`.
    pub fn inner(self, name: &str) -> Stream<'t, (L, R)> {
        self.join(name, "an inner", [false, false], Option::zip)
    }

    /// Also each left value that has found no partner, once its window has closed.
    pub fn left(self, name: &str) -> Stream<'t, (L, Option<R>)> {
        self.join(name, "a left", [true, false], |left, right| Some((left?, right)))
    }

    /// Also each value of either side that has found none.
    pub fn outer(self, name: &str) -> Stream<'t, (Option<L>, Option<R>)> {
        self.join(name, "an outer", [true, true], |left, right| Some((left, right)))
    }

    /// `stands_alone` says for each side whether its values give a result with no partner.
    fn join<U: 'static>(
        self,
        name: &str,
        kind: &str,
        stands_alone: [bool; 2],
        pair: fn(Option<L>, Option<R>) -> Option<U>,
    ) -> Stream<'t, U> {
        let Self { inputs: (left, right), late: routes, .. } = self;
        let (topology, lag) = (left.topology, left.lag.max(right.lag));
        let span = length(topology, (name, "span"), self.span, 0);
        let delay = (span + length(topology, (name, "grace"), self.grace, 0) + 1).saturating_add(lag);
        let side = |side: u8, is_routed| Side {
            own: Shelf::new(name, side),
            other: Shelf::new(name, 1 - side),
            stands_alone: stands_alone[usize::from(side)],
            routes_late: is_routed,
            span,
            delay,
        };
        let sides = (side(0, routes.0.is_some()), side(1, routes.1.is_some()));
        let op = Op::Store(store_plan(name, format!("{kind} join within {span} ms")));
        let node = Node { op, inputs: vec![left.node, right.node_in(topology, left.node)], table: None };
        let (port, late) = (Port::default(), <(Port<L>, Port<R>)>::default());
        let (inputs, own, own_late) = ((left.port, right.port), port.clone(), late.clone());
        let node = topology.graph().add(node, move |wiring| {
            let (next, late) = (own.next(), (own_late.0.next(), own_late.1.next()));
            inputs.0.plug(sides.0.wire(wiring, pair, next.clone(), late.0));
            inputs.1.plug(sides.1.wire(wiring, move |own, other| pair(other, own), next, late.1));
        });
        route_late(routes.0, (topology, node), late.0, lag);
        route_late(routes.1, (topology, node), late.1, lag);
        Stream::at(topology, node, port, if stands_alone[0] { delay } else { lag })
    }
}

/// An entry's item is its value, and whether it still owes a result. It is kept for one more span after its window has
/// closed, since a partner that is not late may come until then.
struct Side {
    own: Shelf,
    other: Shelf,
    stands_alone: bool,
    routes_late: bool,
    span: i64,
    /// From a value's time to the stream time that closes its window.
    delay: i64,
}

/// Each partner, or none, with the result's timestamp.
type Partners<Other> = Vec<(i64, Option<Other>)>;

impl Side {
    fn wire<Own, Other, U: 'static>(
        self,
        wiring: &mut Wiring,
        pair: impl Fn(Option<Own>, Option<Other>) -> Option<U> + Send + Sync + 'static,
        next: Step<U>,
        late: Step<Own>,
    ) -> Step<Own>
    where
        Own: Clone + Serialize + DeserializeOwned + Send + 'static,
        Other: Clone + Serialize + DeserializeOwned + 'static,
    {
        let send = Arc::new(move |pass: &mut Pass<'_>, time, own, other| {
            pair(Some(own), other).map_or(Ok(()), |pair| pass.at_time(time, |pass| next(pass, pair)))
        });
        let (side, name) = (Arc::new(self), |side: &Self| format!("{}/{}", side.own.timers.as_str(), side.own.side));
        let (closing, send_alone, always) = (side.clone(), send.clone(), Once::new(&name(&side), true));
        wiring.timers.push(TimerPlan::new(side.own.timers.clone(), Some(side.delay), move |pass, time, _| {
            let alone = pass.once(&always, |pass| closing.close::<Own>(pass, time))?;
            alone.into_iter().try_for_each(|(time, own)| send_alone(pass, time, own, None))
        }));
        let once = Once::new(&name(&side), wiring.precedes_a_call);
        Gate::KeysTurn.before(move |pass, value: Own| {
            let (partners, is_late) = pass.once(&once, |pass| side.add::<Own, Other>(pass, &value))?;
            pass.skip(if pass.original().key.is_some() { Skip::Stored } else { Skip::Keyless })?;
            partners.into_iter().try_for_each(|(time, other)| send(pass, time, value.clone(), other))?;
            if !is_late {
                return Ok(());
            }
            pass.count_late();
            late(pass, value)
        })
    }

    fn kept<T>(&self, time: i64, value: T) -> Entry<(T, bool)> {
        Entry { time, due: soon_after(time + self.span, self.span), item: (value, false) }
    }

    /// Also says whether the record is late.
    fn add<Own, Other>(&self, pass: &mut Pass<'_>, value: &Own) -> Result<(Partners<Other>, bool), Halt>
    where
        Own: Clone + Serialize + DeserializeOwned,
        Other: Clone + Serialize + DeserializeOwned,
    {
        let time = event_time(pass)?;
        let alone = || Vec::from_iter(self.stands_alone.then_some((time, None)));
        if pass.original().key.is_none() {
            return Ok((alone(), false));
        }
        let is_late = has_passed(pass, time.saturating_add(self.delay));
        if is_late && self.routes_late {
            return Ok((Vec::new(), true));
        }
        let (times, mut partners) = (time - self.span..=time + self.span, Vec::new());
        let mut others = self.other.open::<(Other, bool)>(pass)?;
        let has_changed = others.edit(pass, &times, |entries| {
            let mut has_changed = false;
            for entry in entries.iter_mut().filter(|entry| times.contains(&entry.time)) {
                partners.push((entry.time, Some(entry.item.0.clone())));
                if std::mem::take(&mut entry.item.1) {
                    (entry.due, has_changed) = (self.kept(entry.time, ()).due, true);
                }
            }
            has_changed
        })?;
        if has_changed {
            others.save(pass)?;
        }
        let mut own = self.own.open(pass)?;
        own.push(match partners.is_empty() && self.stands_alone && !is_late {
            true => Entry { time, due: time, item: (value.clone(), true) },
            false => self.kept(time, value.clone()),
        });
        own.save(pass)?;
        partners.sort_by_key(|(time, _)| *time);
        partners.iter_mut().for_each(|(partner, _)| *partner = time.max(*partner));
        Ok((if partners.is_empty() && is_late { alone() } else { partners }, is_late))
    }

    /// Gives the values that have found no partner.
    fn close<Own: Clone + Serialize + DeserializeOwned>(
        &self,
        pass: &mut Pass<'_>,
        time: i64,
    ) -> Result<Vec<(i64, Own)>, Halt> {
        let (mut own, mut alone) = (self.own.open::<(Own, bool)>(pass)?, Vec::new());
        own.fire(pass, time, |Entry { time, item: (value, is_owed), .. }| {
            alone.extend(is_owed.then(|| (time, value.clone())));
            (is_owed && self.span > 0).then(|| self.kept(time, value))
        })?;
        own.save(pass).map(|()| alone)
    }
}
