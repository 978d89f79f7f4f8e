//! How the steps fall into streams: those that are joined by anything but a repartition run in the same tasks.

use std::collections::BTreeSet;

use super::graph::{Node, NodeId, Op};

pub(super) struct Layout<'a> {
    pub(super) nodes: &'a [Node],
    /// The nodes of each stream, ascending. A node that leads to no goal is in none, and neither is a global table.
    pub(super) streams: Vec<Vec<NodeId>>,
}

/// Whether a search goes on through repartitions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Within {
    Stream,
    Topology,
}

impl<'a> Layout<'a> {
    pub(super) fn new(nodes: &'a [Node]) -> Self {
        let mut is_needed: Vec<_> = nodes.iter().map(|node| node.op.is_a_goal()).collect();
        for (id, node) in nodes.iter().enumerate().rev() {
            node.inputs.iter().chain(&node.table).for_each(|&before| is_needed[before] |= is_needed[id]);
        }
        let mut streams = Vec::<Vec<NodeId>>::new();
        let runs = |&(id, node): &(NodeId, &Node)| is_needed[id] && !matches!(node.op, Op::GlobalTable(_));
        for (id, node) in nodes.iter().enumerate().filter(runs) {
            let before = node.inputs.iter().chain(&node.table).filter(|_| !matches!(node.op, Op::Repartitioned(_)));
            let met = streams.extract_if(.., |stream| before.clone().any(|it| stream.contains(it)));
            let joined: BTreeSet<_> = met.flatten().chain([id]).collect();
            streams.push(joined.into_iter().collect());
        }
        let mut layout = Self { nodes, streams: Vec::new() };
        streams.sort_by_key(|stream| layout.sources(stream).first().copied());
        layout.streams = streams;
        layout
    }

    /// The first names the stream and its internal topics, so a table that is joined later must not take its place.
    pub(super) fn sources(&self, stream: &[NodeId]) -> Vec<NodeId> {
        let rank = |&id: &NodeId| match self.nodes[id].op {
            Op::Stream(_) => Some((0, id)),
            Op::Repartitioned(_) => Some((1, id)),
            Op::Table(_) => Some((2, id)),
            _ => None,
        };
        stream.iter().filter_map(rank).collect::<BTreeSet<_>>().into_iter().map(|(_, id)| id).collect()
    }

    pub(super) fn stream_of(&self, node: NodeId) -> Option<usize> {
        self.streams.iter().position(|stream| stream.binary_search(&node).is_ok())
    }

    /// The nodes that its values may reach.
    pub(super) fn after(&self, from: NodeId, within: Within) -> impl Iterator<Item = (NodeId, &'a Op)> {
        let mut reached = BTreeSet::from([from]);
        self.nodes.iter().enumerate().skip(from + 1).filter_map(move |(id, node)| {
            let is_reached = node.inputs.iter().any(|input| reached.contains(input))
                && (within == Within::Topology || !matches!(node.op, Op::Repartitioned(_)))
                && self.stream_of(id).is_some();
            (is_reached && reached.insert(id)).then_some((id, &node.op))
        })
    }

    pub(super) fn leads_to(&self, from: NodeId, within: Within, is_meant: impl Fn(&Op) -> bool) -> bool {
        self.after(from, within).any(|(_, op)| is_meant(op))
    }

    /// The nodes of its stream whose values may reach it.
    pub(super) fn before(&self, node: NodeId) -> impl Iterator<Item = (NodeId, &'a Op)> {
        let stream = self.stream_of(node).map_or(&[][..], |stream| &self.streams[stream]);
        let reaches = move |&&id: &&NodeId| self.after(id, Within::Stream).any(|(it, _)| it == node);
        stream.iter().filter(reaches).map(|&id| (id, &self.nodes[id].op))
    }

    pub(super) fn is_timed(&self, from: NodeId) -> bool {
        self.leads_to(from, Within::Topology, |op| matches!(op, Op::Store(store) if store.is_timed()))
    }

    /// The streams that read what this one repartitions, and those that read theirs. It may be among them.
    pub(super) fn downstream(&self, of: usize) -> BTreeSet<usize> {
        let (mut found, mut to_visit) = (BTreeSet::new(), vec![of]);
        while let Some(stream) = to_visit.pop() {
            let is_fed =
                |node: &Node| matches!(node.op, Op::Repartitioned(_)) && self.stream_of(node.inputs[0]) == Some(stream);
            let readers = self.nodes.iter().enumerate().filter(|(_, node)| is_fed(node));
            to_visit.extend(readers.filter_map(|(id, _)| self.stream_of(id)).filter(|&it| found.insert(it)));
        }
        found
    }
}
