//! Steps that run in the same tasks, with their topics.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::ids::{ExternalId, Source, TopicId};
use crate::store::Log;
use crate::task::{Entry, TimerPlan};
use crate::topology::graph::{Routes, StorePlan};

/// Each partition number of its inputs is a task.
pub(crate) struct StreamPlan {
    /// That of the first inlet. It names the stream, and the group shares out its partitions.
    pub(crate) input: TopicId,
    pub(crate) inlets: Vec<Inlet>,
    /// The input whose size its missing topics take.
    pub(crate) model: TopicId,
    pub(crate) outputs: Vec<TopicId>,
    pub(crate) onward: Vec<Onward>,
    pub(crate) globals: Vec<TopicId>,
    pub(crate) dead_letters: TopicId,
    pub(crate) ledger: TopicId,
    /// Only with a stateful step.
    pub(crate) state: Option<TopicId>,
    /// Only with a call.
    pub(crate) journal: Option<TopicId>,
    /// The same for every stream.
    pub(crate) orders: TopicId,
    pub(crate) steps: Vec<NamedStep>,
    /// Those of its steps.
    pub(crate) externals: Vec<ExternalId>,
    pub(crate) routes: Option<Routes>,
    pub(crate) timers: Vec<TimerPlan>,
    /// What it has that a later topology must not drop or change unasked, by name.
    pub(crate) shape: BTreeMap<String, String>,
    /// The streams that its repartitions lead to.
    pub(crate) downstream: Vec<usize>,
    /// Its records have ids, by which an operator can follow them.
    pub(crate) has_ids: bool,
    /// How long the ledger and the journal must keep a record.
    pub(crate) retention: Duration,
    /// Only calls fail transiently, so other streams have nothing to redrive.
    pub(crate) redrives: bool,
}

/// A topic that a stream reads, and the steps that its records take.
pub(crate) struct Inlet {
    pub(crate) topic: TopicId,
    pub(crate) kind: InletKind,
    pub(crate) entry: Entry,
    /// Its records lead to a step on event time, here or after a repartition.
    pub(crate) is_timed: bool,
    /// A step gives their time, in the place of their timestamp.
    pub(crate) has_own_time: bool,
    /// They lead to a call.
    pub(crate) pays: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum InletKind {
    Stream,
    Table,
    /// Written by this stream.
    Repartition(usize),
    /// The first inlet's records, from the partitions that they came in.
    Routed,
}

/// A repartition topic, as its writer sees it.
#[derive(Clone, Copy)]
pub(crate) struct Onward {
    pub(crate) topic: TopicId,
    /// Its readers must be told the stream time.
    pub(crate) is_timed: bool,
    /// They must be told where each record came from.
    pub(crate) has_ids: bool,
}

/// A step that keeps something.
pub(crate) enum NamedStep {
    Dedup,
    Call(ExternalId),
    Store(StorePlan),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Input,
    Global,
    /// An input that only this application writes, and which it purges.
    Transit,
    /// Another stream's transit.
    Onward,
    Output,
    DeadLetters,
    Ledger,
    State,
    Journal,
    Orders,
}

impl Role {
    pub(crate) fn is_anothers(self) -> bool {
        matches!(self, Self::Input | Self::Global)
    }

    /// Whether each task has a partition of it.
    pub(crate) fn is_of_tasks(self) -> bool {
        !matches!(self, Self::Global | Self::Onward | Self::Output | Self::Orders)
    }
}

impl Inlet {
    pub(crate) fn is_transit(&self) -> bool {
        matches!(self.kind, InletKind::Repartition(_) | InletKind::Routed)
    }
}

impl StreamPlan {
    /// The inputs come first.
    pub(crate) fn topics(&self) -> impl Iterator<Item = (Role, TopicId)> {
        let role = |inlet: &Inlet| if inlet.is_transit() { Role::Transit } else { Role::Input };
        let inputs = self.inlets.iter().map(move |inlet| (role(inlet), inlet.topic));
        let globals = self.globals.iter().map(|&topic| (Role::Global, topic));
        let outputs = self.outputs.iter().map(|&topic| (Role::Output, topic));
        let onward = self.onward.iter().map(|it| (Role::Onward, it.topic));
        let own = [
            Some((Role::DeadLetters, self.dead_letters)),
            Some((Role::Ledger, self.ledger)),
            self.state.map(|topic| (Role::State, topic)),
            self.journal.map(|topic| (Role::Journal, topic)),
            Some((Role::Orders, self.orders)),
        ];
        inputs.chain(globals).chain(outputs).chain(onward).chain(own.into_iter().flatten())
    }

    /// The topics that must be there before its own can be made.
    pub(crate) fn given(&self) -> impl Iterator<Item = TopicId> {
        self.topics().filter(|(role, _)| role.is_anothers()).map(|(_, topic)| topic).chain([self.model])
    }

    /// A repartition keeps its size when the topic before it grows.
    pub(crate) fn model_among(&self, exists: impl Fn(TopicId) -> bool) -> TopicId {
        if exists(self.input) { self.input } else { self.model }
    }

    pub(crate) fn sources(&self) -> impl Iterator<Item = (Source, &Inlet)> {
        self.inlets.iter().enumerate().map(|(index, inlet)| (Source::of_inlet(index), inlet))
    }

    /// The first one, for the dead letters.
    pub(crate) fn inlet(&self, source: Source) -> &Inlet {
        &self.inlets[source.inlet()]
    }

    pub(crate) fn source(&self, source: Source) -> TopicId {
        if source == Source::DeadLetters { self.dead_letters } else { self.inlet(source).topic }
    }

    pub(crate) fn routed(&self) -> Option<TopicId> {
        self.inlets.last().filter(|inlet| inlet.kind == InletKind::Routed).map(|inlet| inlet.topic)
    }

    /// Whether it has inputs that must be read in step with the first.
    pub(crate) fn has_joined_inputs(&self) -> bool {
        self.inlets.iter().skip(1).any(|inlet| inlet.kind != InletKind::Routed)
    }

    pub(crate) fn is_timed(&self) -> bool {
        self.inlets.iter().any(|inlet| inlet.is_timed)
    }

    /// Whether the source is read in step with others, or for its event time. The rest are read as they come.
    pub(crate) fn reads_in_order(&self, source: Source) -> bool {
        source != Source::DeadLetters
            && self.inlet(source).kind != InletKind::Routed
            && (self.is_timed() || self.has_joined_inputs())
    }

    pub(crate) fn log(&self, log: Log) -> Option<TopicId> {
        match log {
            Log::Ledger => Some(self.ledger),
            Log::State => self.state,
        }
    }
}
