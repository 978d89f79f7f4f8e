//! Makes each stream's plan from its nodes.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Inlet, InletKind, NamedStep, Onward, Plan, REPARTITION, Role, StreamPlan, require_distinct, require_name};
use crate::error::Error;
use crate::ids::TopicId;
use crate::time::DAY;
use crate::topology::graph::{NodeId, Op, Wire, Wiring};
use crate::topology::layout::{Layout, Within};

/// In a stream's shape.
const ROUTED: &str = "routed";

fn is_a_call(op: &Op) -> bool {
    matches!(op, Op::Call(_))
}

fn has_ids(op: &Op) -> bool {
    matches!(op, Op::Call(_) | Op::Dedup(_))
}

impl Plan {
    pub(super) fn assemble(&mut self, layout: &Layout<'_>, wires: Vec<Wire>) -> Result<(), Error> {
        // The first topic is the one that clients ask a broker about, so it must be an input.
        self.topic_of(layout, layout.sources(&layout.streams[0])[0])?;
        let mut wirings = BTreeMap::new();
        for (id, wire) in wires.into_iter().enumerate().rev() {
            let Some(stream) = layout.stream_of(id) else { continue };
            let topics = match &layout.nodes[id].op {
                Op::Sink(topics) => topics.iter().map(|name| self.topic(name.clone())).collect::<Result<_, _>>()?,
                Op::Repartition(_) => vec![self.topic_of(layout, id)?],
                _ => Vec::new(),
            };
            let mut wiring = Wiring {
                precedes_a_call: layout.leads_to(id, Within::Stream, is_a_call),
                has_dedup: layout.streams[stream].iter().any(|&it| matches!(layout.nodes[it].op, Op::Dedup(_))),
                topics,
                ..Wiring::default()
            };
            wire(&mut wiring);
            wirings.insert(id, wiring);
        }
        for stream in 0..layout.streams.len() {
            let stream = self.stream(layout, stream, &mut wirings)?;
            let own = stream.topics().filter(|(role, _)| !matches!(role, Role::Onward | Role::Global));
            require_distinct("topic of one stream", own.map(|(_, topic)| self.name(topic)))?;
            self.streams.push(stream);
        }
        Ok(())
    }

    fn stream(
        &mut self,
        layout: &Layout<'_>,
        index: usize,
        wirings: &mut BTreeMap<NodeId, Wiring>,
    ) -> Result<StreamPlan, Error> {
        let (nodes, sources) = (&layout.streams[index], layout.sources(&layout.streams[index]));
        let (application, name) = (self.config.application_id.clone(), name_of(&layout.nodes[sources[0]].op));
        let internal = |suffix| format!("{application}-{name}-{suffix}");
        let mut inlets = Vec::new();
        for &id in &sources {
            let entry = wirings.get_mut(&id).and_then(|it| it.entry.take());
            inlets.extend(entry.map(|entry| self.inlet(layout, id, entry)).transpose()?);
        }
        let (mut steps, mut externals, mut outputs, mut onward, mut globals, mut timers) = Default::default();
        let (mut dead_letters, mut shape) = (format!("{name}.{application}.dlq"), BTreeMap::new());
        // The checkpoint is in the ledger too, and must outlast a long stop.
        let (mut retention, mut routes) = (30 * DAY, None);
        for &id in nodes {
            let (node, wiring) = (&layout.nodes[id], wirings.remove(&id).unwrap_or_default());
            Vec::extend(&mut timers, wiring.timers);
            if let Some(table) = node.table.filter(|&it| matches!(layout.nodes[it].op, Op::GlobalTable(_))) {
                add_once(&mut globals, self.topic_of(layout, table)?);
            }
            match &node.op {
                Op::Stream(topic) if id != sources[0] => _ = shape.insert(topic.clone(), "a joined input".into()),
                Op::DeadLettersTo(topic) => dead_letters.clone_from(topic),
                Op::Route(which) => {
                    routes = Some(*which);
                    let (topic, entry) = (self.topic(internal(ROUTED))?, inlets[0].entry.clone());
                    inlets.push(Inlet { topic, kind: InletKind::Routed, entry, is_timed: false, ..inlets[0] });
                    shape.insert(ROUTED.into(), "a route by id".into());
                }
                Op::Dedup(expiry) => {
                    Vec::push(&mut steps, NamedStep::Dedup);
                    retention = Duration::max(retention, *expiry);
                }
                Op::Call(external) => {
                    steps.push(NamedStep::Call(*external));
                    Vec::push(&mut externals, *external);
                    retention = retention.max(self.externals[external.0].guard.expiry);
                }
                Op::Store(store) => {
                    steps.push(NamedStep::Store(store.clone()));
                    shape.insert(store.name.clone(), store.shape.clone());
                }
                Op::Repartition(name) => {
                    let (is_timed, has_ids) = (layout.is_timed(id), layout.leads_to(id, Within::Topology, has_ids));
                    Vec::extend(&mut onward, wiring.topics.iter().map(|&topic| Onward { topic, is_timed, has_ids }));
                    shape.insert(format!("{name}{REPARTITION}"), "a repartition".into());
                }
                Op::Sink(_) => wiring.topics.into_iter().for_each(|topic| add_once(&mut outputs, topic)),
                _ => {}
            }
        }
        let has_stores = steps.iter().any(|step| matches!(step, NamedStep::Store(_)));
        Ok(StreamPlan {
            input: inlets[0].topic,
            model: self.topic_of(layout, model_of(layout, index))?,
            dead_letters: self.topic(dead_letters)?,
            ledger: self.topic(internal("changelog"))?,
            state: has_stores.then(|| self.topic(internal("state-changelog"))).transpose()?,
            journal: (!externals.is_empty()).then(|| self.topic(internal("journal"))).transpose()?,
            orders: self.topic(format!("{application}-umavez-orders"))?,
            has_ids: nodes.iter().any(|&id| has_ids(&layout.nodes[id].op)),
            redrives: !externals.is_empty() && self.config.redrive.automatic,
            downstream: layout.downstream(index).into_iter().collect(),
            inlets,
            outputs,
            onward,
            globals,
            steps,
            externals,
            timers,
            shape,
            retention,
            routes,
        })
    }

    fn inlet(&mut self, layout: &Layout<'_>, id: NodeId, entry: crate::task::Entry) -> Result<Inlet, Error> {
        let node = &layout.nodes[id];
        let kind = match (&node.op, node.inputs.first().and_then(|&writer| layout.stream_of(writer))) {
            (_, Some(writer)) => InletKind::Repartition(writer),
            (Op::Table(_), _) => InletKind::Table,
            _ => InletKind::Stream,
        };
        Ok(Inlet {
            topic: self.topic_of(layout, id)?,
            kind,
            entry,
            is_timed: layout.is_timed(id),
            has_own_time: layout.leads_to(id, Within::Stream, |op| matches!(op, Op::TimedBy)),
            pays: layout.leads_to(id, Within::Topology, is_a_call),
        })
    }

    /// Of a source or a repartition.
    fn topic_of(&mut self, layout: &Layout<'_>, id: NodeId) -> Result<TopicId, Error> {
        match &layout.nodes[id].op {
            op @ (Op::Repartition(_) | Op::Repartitioned(_)) => {
                self.topic(format!("{}-{}", self.config.application_id, name_of(op)))
            }
            op => self.topic(name_of(op)),
        }
    }

    fn topic(&mut self, name: String) -> Result<TopicId, Error> {
        require_name("the topic name", &name)?;
        Ok(self.find(&name).unwrap_or_else(|| {
            self.topics.push(name);
            TopicId(self.topics.len() - 1)
        }))
    }
}

fn name_of(op: &Op) -> String {
    match op {
        Op::Stream(topic) | Op::Table(topic) | Op::GlobalTable(topic) => topic.clone(),
        Op::Repartition(name) | Op::Repartitioned(name) => format!("{name}{REPARTITION}"),
        _ => String::new(),
    }
}

/// A repartition follows the topic that it is joined with, or else the one that its records came from.
fn model_of(layout: &Layout<'_>, stream: usize) -> NodeId {
    let sources = layout.sources(&layout.streams[stream]);
    let given = sources.iter().copied().find(|&id| layout.nodes[id].inputs.is_empty());
    // The oldest repartition was written by an older stream.
    given.unwrap_or_else(|| {
        layout.stream_of(layout.nodes[sources[0]].inputs[0]).map_or(sources[0], |writer| model_of(layout, writer))
    })
}

fn add_once(topics: &mut Vec<TopicId>, topic: TopicId) {
    topics.extend((!topics.contains(&topic)).then_some(topic));
}
