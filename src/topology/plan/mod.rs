//! A topology joined with its settings: checked, wired, and with every topic named.

mod assemble;
mod rules;
mod stream;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use stream::{Inlet, InletKind, NamedStep, Onward, Role, StreamPlan};

use super::Topology;
use super::layout::Layout;
use crate::config::Config;
use crate::error::{Error, require};
use crate::guard::Service;
use crate::ids::{TaskId, TopicId};
use crate::store::Space;

pub(crate) struct Plan {
    pub(crate) config: Config,
    pub(crate) streams: Vec<StreamPlan>,
    pub(crate) externals: Vec<Arc<Service>>,
    pub(crate) topics: Vec<String>,
    /// Names whose stored state is to be deleted.
    pub(crate) retired: Vec<String>,
}

/// After its name, in the names of its topic and of its part of a shape.
pub(crate) const REPARTITION: &str = "-repartition";

impl Plan {
    pub(crate) fn space(&self, task: TaskId) -> Space {
        Space::new(self.name(self.streams[task.stream].input), task.partition)
    }

    pub(crate) fn new(topology: Topology, config: Config) -> Result<Self, Error> {
        Self::among(Vec::new(), topology, config)
    }

    /// The `topics` keep their numbers.
    pub(crate) fn among(topics: Vec<String>, topology: Topology, config: Config) -> Result<Self, Error> {
        let graph = topology.into_graph();
        config.validate()?;
        require_name("the application id", &config.application_id)?;
        graph.problems.into_iter().try_for_each(|problem| Err(Error::Config(problem)))?;
        require(graph.externals.len() < 256, || "a topology may have at most 255 externals".into())?;
        graph.externals.iter().try_for_each(|service| service.validate(config.threads))?;
        require_distinct("external", graph.externals.iter().map(|service| service.name.as_str()))?;
        let layout = Layout::new(&graph.nodes);
        rules::check(&layout, &graph.retired)?;

        let mut plan = Self { config, streams: Vec::new(), externals: graph.externals, topics, retired: graph.retired };
        plan.assemble(&layout, graph.wires)?;
        Ok(plan)
    }

    pub(crate) fn globals(&self) -> Vec<TopicId> {
        let all: BTreeSet<_> = self.streams.iter().flat_map(|stream| &stream.globals).copied().collect();
        all.into_iter().collect()
    }

    pub(crate) fn roles_of(&self, topic: TopicId) -> impl Iterator<Item = Role> {
        self.streams.iter().flat_map(StreamPlan::topics).filter(move |&(_, it)| it == topic).map(|(role, _)| role)
    }

    /// Whether it is read, and its owner must have made it.
    pub(crate) fn is_an_input(&self, topic: TopicId) -> bool {
        self.roles_of(topic).any(Role::is_anothers)
    }

    /// Whether its records change a store, here or after a repartition.
    pub(crate) fn feeds_a_store(&self, stream: &StreamPlan) -> bool {
        stream.state.is_some() || stream.downstream.iter().any(|&it| self.streams[it].state.is_some())
    }

    pub(crate) fn find(&self, name: &str) -> Option<TopicId> {
        self.topics.iter().position(|known| known == name).map(TopicId)
    }

    /// What a stop still has once its last call has ended.
    pub(crate) fn time_after_calls(&self) -> Duration {
        self.config.shutdown_timeout.min(Duration::from_secs(5))
    }

    pub(crate) fn longest_stop(&self) -> Duration {
        let drains = self.externals.iter().map(|it| it.guard.timeout.min(it.guard.drain) + self.time_after_calls());
        drains.fold(self.config.shutdown_timeout, Duration::max)
    }

    /// An operator's command, as it is typed.
    pub(crate) fn command(&self, arguments: &str) -> String {
        self.config.program.as_ref().map_or_else(|| arguments.to_owned(), |program| format!("{program} {arguments}"))
    }

    pub(crate) fn name(&self, topic: TopicId) -> &str {
        &self.topics[topic.0]
    }
}

pub(crate) fn is_a_kafka_name(name: &str) -> bool {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    (1..=249).contains(&name.len()) && name.bytes().all(is_legal) && !matches!(name, "." | "..")
}

pub(crate) fn require_name(what: &str, name: &str) -> Result<(), Error> {
    require(is_a_kafka_name(name), || {
        format!("{what} {name:?} is not valid in Kafka: use 1 to 249 ASCII letters, digits, '.', '_' and '-'")
    })
}

fn require_distinct<'a>(what: &str, mut names: impl Iterator<Item = &'a str>) -> Result<(), Error> {
    let mut seen = BTreeSet::new();
    names.try_for_each(|name| {
        require(seen.insert(name), || format!("{name:?} is used twice, but each {what} needs its own name"))
    })
}
