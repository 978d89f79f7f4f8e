//! A table of which every instance has the whole, and the steps that look it up.

use std::sync::Arc;

use super::sources::decode_stored;
use crate::codec::Decode;
use crate::store::global;
use crate::task::{Halt, Pass};
use crate::topology::graph::{Node, NodeId, Op};
use crate::topology::stream::node_in;
use crate::topology::{Stream, Topology};

type Getter<V> = Arc<dyn Fn(&Pass<'_>, &[u8]) -> Result<Option<V>, Halt> + Send + Sync>;

/// Made by [`Topology::global_table`].
pub struct GlobalTable<'t, V> {
    topology: &'t Topology,
    node: NodeId,
    get: Getter<V>,
}

impl<'t, V> GlobalTable<'t, V> {
    pub(in crate::topology) fn read<C: Decode<Item = V>>(topology: &'t Topology, topic: String, codec: C) -> Self {
        let node = Node { op: Op::GlobalTable(topic.clone()), inputs: Vec::new(), table: None };
        let (node, space) = (topology.graph().add(node, |_| ()), global::space(&topic));
        let get: Getter<V> = Arc::new(move |pass, key| {
            global::get(pass.storage(), space, key)?.map(|bytes| decode_stored(&codec, &topic, &bytes)).transpose()
        });
        Self { topology, node, get }
    }
}

impl<'t, V: Send + 'static, K> Stream<'t, V, K> {
    /// Pairs each value with what `table` has for the key that `key` gives, and drops those for which it has nothing.
    /// A row that the table's codec cannot read makes the record a permanent dead letter.
    pub fn join_global<W: 'static, Id: AsRef<[u8]>>(
        self,
        table: &GlobalTable<'t, W>,
        key: impl Fn(&V) -> Option<Id> + Send + Sync + 'static,
    ) -> Stream<'t, (V, W), K> {
        self.look_up_global("join", table, key, |value, row| Some((value, row?)))
    }

    /// The same, with `None` where it has nothing.
    pub fn left_join_global<W: 'static, Id: AsRef<[u8]>>(
        self,
        table: &GlobalTable<'t, W>,
        key: impl Fn(&V) -> Option<Id> + Send + Sync + 'static,
    ) -> Stream<'t, (V, Option<W>), K> {
        self.look_up_global("left join", table, key, |value, row| Some((value, row)))
    }

    fn look_up_global<W: 'static, Id: AsRef<[u8]>, U: 'static>(
        self,
        name: &'static str,
        table: &GlobalTable<'t, W>,
        key: impl Fn(&V) -> Option<Id> + Send + Sync + 'static,
        pair: fn(V, Option<W>) -> Option<U>,
    ) -> Stream<'t, U, K> {
        let (get, looked_up) = (table.get.clone(), node_in(self.topology, (table.topology, table.node), self.node));
        let joined = self.then(Op::Spread(name), move |pass, value, next| {
            let row = key(&value).map(|key| get(pass, key.as_ref())).transpose()?.flatten();
            pair(value, row).map_or(Ok(()), |pair| next(pass, pair))
        });
        joined.topology.graph().nodes[joined.node].table = Some(looked_up);
        joined
    }
}

impl<V> std::fmt::Debug for GlobalTable<'_, V> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("GlobalTable").field(&std::any::type_name::<V>()).finish()
    }
}
