//! Tables: the latest value of each key, and the stream of its changes.

mod global;
mod joins;
mod sources;

use std::sync::Arc;

pub use global::GlobalTable;

use super::graph::{Node, NodeId, Op, Port};
use super::{Stream, Topology};
use crate::task::{Flow, Halt, Pass, Step};

/// The latest value of each key. It is kept with no step after it, and any number of steps may use it.
///
/// ```
/// use umavez::codec::{Json, Nullable};
///
/// let topology = umavez::Topology::new();
/// let totals = topology.stream("payments", Json::<u64>::new()).reduce("totals", |total, cents| total + cents);
/// totals.filter(|&cents| cents >= 1000).to_stream().to("large-totals", Nullable(Json::new()));
///
/// let mut job = umavez::testing::TestDriver::new(topology);
/// job.send("card-1", "600");
/// job.send("card-1", "700");
/// job.run_until_idle();
/// assert_eq!(Vec::from_iter(job.output().iter().map(|it| it.text())), ["1300"]);
/// ```
pub struct Table<'t, V> {
    topology: &'t Topology,
    node: NodeId,
    changes: Port<Change<V>>,
    get: Getter<V>,
    lag: i64,
}

/// The value before, and the value after.
type Change<V> = (Option<V>, Option<V>);

/// Gives the value of the record's key, with its timestamp. It needs the key's turn.
type Getter<V> = Arc<dyn Fn(&mut Pass<'_>) -> Result<Option<(i64, V)>, Halt> + Send + Sync>;

impl<'t, V: Clone + Send + 'static> Table<'t, V> {
    /// The keys whose value `keep` is true for. One whose value stops being so gets a tombstone.
    pub fn filter(&self, keep: impl Fn(&V) -> bool + Send + Sync + 'static) -> Self {
        self.view("filter", move |value| keep(&value).then_some(value), false)
    }

    /// Each value turned into another. Nothing is stored for it: `map` runs at each change and each look-up, so it must
    /// give the same result each time.
    pub fn map<U: Clone + Send + 'static>(&self, map: impl Fn(V) -> U + Send + Sync + 'static) -> Table<'t, U> {
        self.view("map", move |value| Some(map(value)), true)
    }

    /// Each new value, and `None` for a tombstone. [`Nullable`](crate::codec::Nullable) writes that as a null.
    pub fn to_stream(&self) -> Stream<'t, Option<V>> {
        self.listen("to_stream", |pass, (_, new), next| next(pass, new))
    }

    /// Each change, as the value before and the value after. A total by another key subtracts the one and adds the other.
    pub fn changes(&self) -> Stream<'t, (Option<V>, Option<V>)> {
        self.listen("changes", |pass, change, next| next(pass, change))
    }

    fn listen<U: 'static>(
        &self,
        name: &'static str,
        step: impl Fn(&mut Pass<'_>, Change<V>, &Step<U>) -> Flow + Send + Sync + 'static,
    ) -> Stream<'t, U> {
        Stream::at(self.topology, self.node, self.changes.clone(), self.lag).then(Op::Spread(name), step)
    }

    fn view<U: Clone + Send + 'static>(
        &self,
        name: &'static str,
        show: impl Fn(V) -> Option<U> + Send + Sync + 'static,
        passes_every_tombstone: bool,
    ) -> Table<'t, U> {
        let (show, get, changes) = (Arc::new(show), self.get.clone(), Port::default());
        let (input, own, shown) = (self.changes.clone(), changes.clone(), show.clone());
        let node = Node { op: Op::Spread(name), inputs: vec![self.node], table: None };
        let node = self.topology.graph().add(node, move |_| {
            let Some(next) = own.listeners() else { return };
            input.plug(Arc::new(move |pass, (old, new)| match (old.and_then(&*shown), new.and_then(&*shown)) {
                (None, None) if !passes_every_tombstone => Ok(()),
                change => next(pass, change),
            }));
        });
        let get: Getter<U> = Arc::new(move |pass| Ok(get(pass)?.and_then(|(time, value)| Some((time, show(value)?)))));
        Table { topology: self.topology, node, changes, get, lag: self.lag }
    }
}

impl<V> std::fmt::Debug for Table<'_, V> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Table").field(&std::any::type_name::<V>()).finish()
    }
}
