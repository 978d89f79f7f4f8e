//! A stream, and how a step is added to it. Each step is a closure that hands its results to the next one.

use std::marker::PhantomData;
use std::sync::Arc;

use super::Topology;
use super::graph::{Node, NodeId, Op, Port, Wiring};
use crate::codec::Decode;
use crate::record::{Cause, Record};
use crate::task::{Flow, Halt, Pass, Skip, Step};

/// Values of type `V` on their way from topics to topics. `K` says whether their key is still the one that chose their
/// partition.
///
/// Steps run on the instance's processing thread, so they must not block. A step that panics makes
/// its record a permanent dead letter, and undoes the record's outputs and changes of state.
#[must_use = "a stream does nothing until it ends in `.to(topic, codec)`"]
pub struct Stream<'t, V, K = InputKey> {
    pub(super) topology: &'t Topology,
    pub(super) node: NodeId,
    pub(super) port: Port<V>,
    /// By how much the steps so far hold results back, in milliseconds of event time. A later window waits as much longer.
    pub(super) lag: i64,
    key: PhantomData<K>,
}

/// The records are in the partition of their key.
#[derive(Debug)]
pub enum InputKey {}

/// The records of one key may be in any partition.
#[derive(Debug)]
pub enum Rekeyed {}

/// What a step with state needs of a stream's key.
///
/// ```compile_fail,E0277
/// use umavez::codec::Text;
///
/// umavez::Topology::new().stream("words", Text).key_by(String::clone).count("counts");
/// ```
#[diagnostic::on_unimplemented(
    message = "this step keeps state for each key, but the records of one key are no longer in one partition",
    label = "add `.repartition(\"NAME\", codec)` before this step",
    note = "after `key_by` or `route_by`, a repartition brings the records of each key together again"
)]
pub trait Partitioned: sealed::Sealed {}

impl Partitioned for InputKey {}

mod sealed {
    pub trait Sealed {}
    impl Sealed for super::InputKey {}
}

impl<'t, V: Send + 'static> Stream<'t, V> {
    pub(super) fn read<C: Decode<Item = V>>(topology: &'t Topology, op: Op, inputs: Vec<NodeId>, codec: C) -> Self {
        let port = Port::default();
        let own = port.clone();
        let node = topology.graph().add(Node { op, inputs, table: None }, move |wiring| {
            let (next, has_dedup) = (own.next(), wiring.has_dedup);
            wiring.entry = Some(Arc::new(move |pass| {
                let Record { value, headers, .. } = pass.original();
                let unreadable = |error| Halt::of_codec(Cause::Unreadable, error);
                let item = match value {
                    Some(bytes) => codec.decode(bytes, headers).map_err(unreadable)?,
                    None => match codec.tombstone() {
                        Some(item) => item,
                        None => return pass.skip(Skip::Tombstone),
                    },
                };
                if has_dedup {
                    pass.set_fingerprint(codec.fingerprint(&item, value.unwrap_or_default()).map_err(unreadable)?);
                }
                next(pass, item)
            }));
        });
        Self::at(topology, node, port, 0)
    }
}

impl<'t, V: 'static, K> Stream<'t, V, K> {
    pub(super) fn at(topology: &'t Topology, node: NodeId, port: Port<V>, lag: i64) -> Self {
        Self { topology, node, port, lag, key: PhantomData }
    }

    pub(super) fn retyped<Other>(self) -> Stream<'t, V, Other> {
        Stream::at(self.topology, self.node, self.port, self.lag)
    }

    /// Adds a step that leads to the ports that `wire` holds.
    pub(super) fn attach(&self, op: Op, wire: impl FnOnce(&mut Wiring) -> Step<V> + Send + 'static) -> NodeId {
        let (input, node) = (self.port.clone(), Node { op, inputs: vec![self.node], table: None });
        self.topology.graph().add(node, move |wiring| input.plug(wire(wiring)))
    }

    /// Adds a step that leads to one other.
    pub(super) fn link<U: 'static>(
        self,
        op: Op,
        link: impl FnOnce(&mut Wiring, Step<U>) -> Step<V> + Send + 'static,
    ) -> Stream<'t, U, K> {
        let port = Port::default();
        let own = port.clone();
        Stream::at(self.topology, self.attach(op, move |wiring| link(wiring, own.next())), port, self.lag)
    }

    pub(super) fn then<U: 'static>(
        self,
        op: Op,
        step: impl Fn(&mut Pass<'_>, V, &Step<U>) -> Flow + Send + Sync + 'static,
    ) -> Stream<'t, U, K> {
        self.link(op, |_, next| Arc::new(move |pass, value| step(pass, value, &next)))
    }

    /// Only shows in the plan.
    pub(super) fn mark(self, op: Op) -> Self {
        self.link(op, |_, next| next)
    }

    /// Two steps meet only within one topology.
    pub(super) fn node_in(&self, topology: &Topology, instead: NodeId) -> NodeId {
        node_in(topology, (self.topology, self.node), instead)
    }
}

/// `instead` keeps the graph sound until the start refuses it.
pub(super) fn node_in(topology: &Topology, (own, node): (&Topology, NodeId), instead: NodeId) -> NodeId {
    let is_there = std::ptr::eq(topology, own);
    topology.require(is_there, || "streams and tables that are merged or joined must be of one topology".into());
    if is_there { node } else { instead }
}

impl<V, K> std::fmt::Debug for Stream<'_, V, K> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Stream").field(&std::any::type_name::<V>()).finish()
    }
}
