//! Steps that split a stream, or bring two together.

use std::sync::Arc;

use crate::task::{Flow, Pass, Step};
use crate::topology::Stream;
use crate::topology::graph::{Node, Op, Port};

impl<'t, V: Send + 'static, K> Stream<'t, V, K> {
    /// Splits the stream: the values for which `is_first` is true, and the rest. Split the rest again for more branches.
    /// What the branches do with one record commits or fails together.
    ///
    /// ```
    /// use umavez::codec::Json;
    ///
    /// let topology = umavez::Topology::new();
    /// let (large, small) = topology.stream("amounts", Json::<u64>::new()).branch(|cents| *cents >= 100_000);
    /// large.to("large", Json::new());
    /// small.to("small", Json::new());
    /// ```
    pub fn branch(self, is_first: impl Fn(&V) -> bool + Send + Sync + 'static) -> (Self, Self) {
        self.split("branch", ["if true", "if false"], move |pass, value, [first, rest]| {
            if is_first(&value) { first(pass, value) } else { rest(pass, value) }
        })
    }

    /// Gives each value to two streams.
    pub fn tee(self) -> (Self, Self)
    where
        V: Clone,
    {
        self.split("tee", ["first", "second"], |pass, value, [first, second]| {
            first(pass, value.clone()).and_then(|()| second(pass, value))
        })
    }

    fn split(
        self,
        name: &'static str,
        [first, second]: [&'static str; 2],
        step: impl Fn(&mut Pass<'_>, V, &[Step<V>; 2]) -> Flow + Send + Sync + 'static,
    ) -> (Self, Self) {
        let ports = <[Port<V>; 2]>::default();
        let own = ports.clone();
        let node = self.attach(Op::Spread(name), move |_| {
            let next = own.map(|port| port.next());
            Arc::new(move |pass, value| step(pass, value, &next))
        });
        let [one, other] = ports.map(|port| Self::at(self.topology, node, port, self.lag));
        (one.mark(Op::Plain(first)), other.mark(Op::Plain(second)))
    }

    /// The values of both streams. Their topics must have equally many partitions, and are read in the order of their
    /// timestamps.
    pub fn merge(self, other: Self) -> Self {
        let inputs = vec![self.node, other.node_in(self.topology, self.node)];
        let (ports, port) = ([self.port, other.port], Port::default());
        let own = port.clone();
        let node = self.topology.graph().add(Node { op: Op::Spread("merge"), inputs, table: None }, move |_| {
            let next = own.next();
            ports.iter().for_each(|input| input.plug(next.clone()));
        });
        Self::at(self.topology, node, port, self.lag.max(other.lag))
    }
}
