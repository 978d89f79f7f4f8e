//! The steps of a topology as they are declared, and the wires that join them once all are known.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::guard::Service;
use crate::ids::{ExternalId, TopicId};
use crate::sync::lock;
use crate::task::{Entry, Step, TimerPlan};

/// A node's inputs have lower numbers than it has.
pub(super) type NodeId = usize;

pub(super) struct Node {
    pub(super) op: Op,
    /// Whose values it gets.
    pub(super) inputs: Vec<NodeId>,
    /// The table that it looks up.
    pub(super) table: Option<NodeId>,
}

#[derive(Clone)]
pub(super) enum Op {
    Stream(String),
    Table(String),
    GlobalTable(String),
    /// One value for each, or none.
    Plain(&'static str),
    /// Any number of values for each, or a way to several steps.
    Spread(&'static str),
    LookUp(&'static str),
    DeadLettersTo(String),
    TimedBy,
    Route(Routes),
    Dedup(Duration),
    Call(ExternalId),
    Store(StorePlan),
    /// Writes the topic of this name.
    Repartition(String),
    /// Reads it.
    Repartitioned(String),
    Sink(Vec<String>),
    End,
}

/// Which records are sent to the partition of their id.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Routes {
    All,
    Keyless,
}

/// A step that keeps state under a name.
#[derive(Clone, Debug)]
pub(crate) struct StorePlan {
    pub(crate) name: String,
    /// What it is, in words. It is stored, and state that was written under other words does not fit.
    pub(crate) shape: String,
    pub(crate) holds: Holds,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Holds {
    /// A state of this type for each key.
    State(&'static str),
    /// The same, with timers.
    TimedState(&'static str),
    /// A timestamp and a value of this type for each key.
    Rows(&'static str),
    Windows,
}

impl StorePlan {
    pub(crate) const PLAIN: &str = "a state";

    pub(super) fn new(name: &str, shape: impl Into<String>, holds: Holds) -> Self {
        Self { name: name.to_owned(), shape: shape.into(), holds }
    }

    pub(super) fn is_timed(&self) -> bool {
        matches!(self.holds, Holds::TimedState(_) | Holds::Windows)
    }
}

impl Op {
    /// It is of use with no step after it.
    pub(super) fn is_a_goal(&self) -> bool {
        matches!(self, Self::Sink(_) | Self::End | Self::Store(StorePlan { holds: Holds::Rows(_), .. }))
    }

    /// Records may wait at it, and so leave it out of order.
    pub(super) fn may_wait(&self) -> bool {
        matches!(self, Self::Call(_) | Self::Store(_) | Self::LookUp(_))
    }
}

/// What the plan tells a step as it is wired, and what the step gives back.
#[derive(Default)]
pub(super) struct Wiring {
    /// A call follows it, whose failure must not undo it.
    pub(super) precedes_a_call: bool,
    pub(super) has_dedup: bool,
    /// Those that it writes.
    pub(super) topics: Vec<TopicId>,
    pub(super) entry: Option<Entry>,
    pub(super) timers: Vec<TimerPlan>,
}

pub(super) type Wire = Box<dyn FnOnce(&mut Wiring) + Send>;

/// Where the steps that follow a node plug in. They are wired before it is.
pub(super) struct Port<V>(Arc<Mutex<Vec<Step<V>>>>);

impl<V> Default for Port<V> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<V> Clone for Port<V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<V: 'static> Port<V> {
    pub(super) fn plug(&self, step: Step<V>) {
        lock(&self.0).push(step);
    }

    /// Of a stream, which has at most one.
    pub(super) fn next(&self) -> Step<V> {
        lock(&self.0).pop().unwrap_or_else(|| Arc::new(|_, _| Ok(())))
    }

    /// All of them as one step, in the order they were declared.
    pub(super) fn listeners(&self) -> Option<Step<V>>
    where
        V: Clone,
    {
        let before = |later: Step<V>, earlier: Step<V>| -> Step<V> {
            Arc::new(move |pass, value: V| earlier(pass, value.clone()).and_then(|()| later(pass, value)))
        };
        lock(&self.0).drain(..).reduce(before)
    }
}

#[derive(Default)]
pub(super) struct Graph {
    pub(super) nodes: Vec<Node>,
    /// Indexed by node.
    pub(super) wires: Vec<Wire>,
    pub(super) externals: Vec<Arc<Service>>,
    pub(super) retired: Vec<String>,
    /// Mistakes in the steps' arguments. The start reports them.
    pub(super) problems: Vec<String>,
}

impl Graph {
    pub(super) fn add(&mut self, node: Node, wire: impl FnOnce(&mut Wiring) + Send + 'static) -> NodeId {
        self.nodes.push(node);
        self.wires.push(Box::new(wire));
        self.nodes.len() - 1
    }

    pub(super) fn enlist(&mut self, service: &Arc<Service>) -> ExternalId {
        ExternalId(self.externals.iter().position(|known| Arc::ptr_eq(known, service)).unwrap_or_else(|| {
            self.externals.push(service.clone());
            self.externals.len() - 1
        }))
    }
}
