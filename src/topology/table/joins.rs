//! Joins that look up a table by the record's key: of a stream, or of another table.

use std::sync::Arc;

use super::{Change, Getter, Table};
use crate::task::{Gate, Step};
use crate::topology::graph::{Node, Op, Port};
use crate::topology::stream::node_in;
use crate::topology::{Partitioned, Stream};

/// Gives nothing where the kind of join needs a side that is missing.
type Pair<L, R, U> = fn(Option<L>, Option<R>) -> Option<U>;

fn inner<L, R>(left: Option<L>, right: Option<R>) -> Option<(L, R)> {
    left.zip(right)
}

fn left<L, R>(left: Option<L>, right: Option<R>) -> Option<(L, Option<R>)> {
    Some((left?, right))
}

fn outer<L, R>(left: Option<L>, right: Option<R>) -> Option<(Option<L>, Option<R>)> {
    (left.is_some() || right.is_some()).then_some((left, right))
}

impl<'t, V: Send + 'static, K> Stream<'t, V, K> {
    /// Pairs each value with what `table` has for its key, and drops those for which it has nothing.
    ///
    /// The two are read in the order of their timestamps, and at equal ones the table first. A change of the table gives
    /// no result by itself.
    ///
    /// ```
    /// use umavez::codec::Text;
    /// use umavez::testing::{TestDriver, TestRecord};
    ///
    /// let topology = umavez::Topology::new();
    /// let holders = topology.table("cards", Text);
    /// topology.stream("purchases", Text).join(&holders).map(|(what, who)| format!("{who}: {what}")).to("named", Text);
    ///
    /// let mut job = TestDriver::new(topology);
    /// job.send_to("purchases", &TestRecord::new("card-1", "bread").at(2000));
    /// job.send_to("cards", &TestRecord::new("card-1", "first holder").at(1000));
    /// job.send_to("cards", &TestRecord::new("card-1", "second holder").at(3000));
    /// job.run_until_idle();
    /// assert_eq!(job.output()[0].text(), "first holder: bread");
    /// ```
    pub fn join<W: 'static>(self, table: &Table<'t, W>) -> Stream<'t, (V, W)>
    where
        K: Partitioned,
    {
        self.look_up("join", table, inner)
    }

    /// The same, with `None` where it has nothing or the record has no key.
    pub fn left_join<W: 'static>(self, table: &Table<'t, W>) -> Stream<'t, (V, Option<W>)>
    where
        K: Partitioned,
    {
        self.look_up("left join", table, left)
    }

    fn look_up<W: 'static, U: 'static>(
        self,
        name: &'static str,
        table: &Table<'t, W>,
        pair: Pair<V, W, U>,
    ) -> Stream<'t, U> {
        let (get, looked_up) = (table.get.clone(), node_in(self.topology, (table.topology, table.node), self.node));
        let joined = self.retyped().link(Op::LookUp(name), move |_, next: Step<U>| {
            Gate::KeysTurn.before(move |pass, value| {
                pair(Some(value), get(pass)?.map(|(_, row)| row)).map_or(Ok(()), |pair| next(pass, pair))
            })
        });
        joined.topology.graph().nodes[joined.node].table = Some(looked_up);
        joined
    }
}

impl<'t, L: Clone + Send + 'static> Table<'t, L> {
    /// The keys that both tables have, with both values. A change of either gives a change of this.
    pub fn join<R: Clone + Send + 'static>(&self, right: &Table<'t, R>) -> Table<'t, (L, R)> {
        self.combine("join", right, inner, [false, false])
    }

    /// The keys of this table.
    pub fn left_join<R: Clone + Send + 'static>(&self, right: &Table<'t, R>) -> Table<'t, (L, Option<R>)> {
        self.combine("left join", right, left, [true, false])
    }

    /// The keys of either.
    pub fn outer_join<R: Clone + Send + 'static>(&self, right: &Table<'t, R>) -> Table<'t, (Option<L>, Option<R>)> {
        self.combine("outer join", right, outer, [true, true])
    }

    /// `stands_alone` says for each side whether its rows give a result with no partner.
    fn combine<R: Clone + Send + 'static, U: Clone + Send + 'static>(
        &self,
        name: &'static str,
        right: &Table<'t, R>,
        pair: Pair<L, R, U>,
        stands_alone: [bool; 2],
    ) -> Table<'t, U> {
        let inputs = vec![self.node, node_in(self.topology, (right.topology, right.node), self.node)];
        let (ports, changes) = ((self.changes.clone(), right.changes.clone()), Port::default());
        let (own, getters) = (changes.clone(), (self.get.clone(), right.get.clone()));
        let node = self.topology.graph().add(Node { op: Op::LookUp(name), inputs, table: None }, move |_| {
            let Some(next) = own.listeners() else { return };
            ports.1.plug(side(getters.0, stands_alone[1], move |own, other| pair(other, own), next.clone()));
            ports.0.plug(side(getters.1, stands_alone[0], pair, next));
        });
        let getters = (self.get.clone(), right.get.clone());
        let get: Getter<U> = Arc::new(move |pass| {
            let ((left_time, left), (right_time, right)) = (getters.0(pass)?.unzip(), getters.1(pass)?.unzip());
            Ok(left_time.max(right_time).zip(pair(left, right)))
        });
        Table { topology: self.topology, node, changes, get, lag: self.lag.max(right.lag) }
    }
}

fn side<Own: Send + 'static, Other: Clone + 'static, U: 'static>(
    get_other: Getter<Other>,
    stands_alone: bool,
    pair: impl Fn(Option<Own>, Option<Other>) -> Option<U> + Send + Sync + 'static,
    next: Step<Change<U>>,
) -> Step<Change<Own>> {
    Gate::KeysTurn.before(move |pass, (old, new): Change<Own>| {
        let (time, other) = get_other(pass)?.unzip();
        if other.is_none() && (!stands_alone || old.is_none() && new.is_none()) {
            return Ok(());
        }
        let change = (pair(old, other.clone()), pair(new, other));
        pass.at_time(time.max(pass.record().timestamp).unwrap_or(-1), |pass| next(pass, change))
    })
}
