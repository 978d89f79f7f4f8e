//! A topology joined with its settings: checked, and with every topic named.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use super::Topology;
use super::stream::Finished;
use crate::config::Config;
use crate::error::{Error, require};
use crate::guard::Service;
use crate::ids::{ExternalId, Source, TopicId};
use crate::store::Log;
use crate::task::Entry;
use crate::time::{DAY, LONGEST};

pub(crate) struct Plan {
    pub(crate) config: Config,
    pub(crate) streams: Vec<StreamPlan>,
    pub(crate) externals: Vec<Arc<Service>>,
    pub(crate) topics: Vec<String>,
}

/// One source with its steps. Each partition of it is a task.
pub(crate) struct StreamPlan {
    pub(crate) entry: Entry,
    pub(crate) input: TopicId,
    pub(crate) output: TopicId,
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
    /// Its records have ids, by which an operator can follow them.
    pub(crate) has_ids: bool,
    /// How long the ledger and the journal must keep a record.
    pub(crate) retention: Duration,
    /// Only calls fail transiently, so other streams have nothing to redrive.
    pub(crate) redrives: bool,
}

/// A step that keeps something.
pub(crate) enum NamedStep {
    Dedup,
    Call(ExternalId),
    /// With the name of its state's type.
    Store(String, &'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Input,
    Output,
    DeadLetters,
    Ledger,
    State,
    Journal,
    Orders,
}

impl StreamPlan {
    /// The input comes first.
    pub(crate) fn topics(&self) -> impl Iterator<Item = (Role, TopicId)> {
        let always = [
            (Role::Input, self.input),
            (Role::Output, self.output),
            (Role::DeadLetters, self.dead_letters),
            (Role::Ledger, self.ledger),
        ];
        let state = self.state.map(|topic| (Role::State, topic));
        let journal = self.journal.map(|topic| (Role::Journal, topic));
        always.into_iter().chain(state).chain(journal).chain([(Role::Orders, self.orders)])
    }

    pub(crate) fn source(&self, source: Source) -> TopicId {
        match source {
            Source::Input => self.input,
            Source::DeadLetters => self.dead_letters,
        }
    }

    pub(crate) fn log(&self, log: Log) -> Option<TopicId> {
        match log {
            Log::Ledger => Some(self.ledger),
            Log::State => self.state,
        }
    }
}

impl Plan {
    pub(crate) fn new(topology: Topology, config: Config) -> Result<Self, Error> {
        config.validate()?;
        require_name("the application id", &config.application_id)?;
        require(!topology.streams.is_empty(), || {
            "the topology has no stream; end one with `.to(topic, codec)`".into()
        })?;
        require(topology.externals.len() < 256, || "a topology may have at most 255 externals".into())?;
        topology.externals.iter().try_for_each(|service| service.validate(config.threads))?;
        require_distinct("external", topology.externals.iter().map(|service| service.name.as_str()))?;
        require_distinct("input topic", topology.streams.iter().map(|stream| stream.outline.input.as_str()))?;

        let mut plan = Self { config, streams: Vec::new(), externals: topology.externals, topics: Vec::new() };
        for stream in topology.streams {
            plan.add(stream)?;
        }
        Ok(plan)
    }

    fn add(&mut self, Finished { outline, output, entry }: Finished) -> Result<(), Error> {
        let (application, input) = (self.config.application_id.clone(), &outline.input);
        let (mut stores, mut externals, mut dedups_late) = (Vec::new(), Vec::new(), false);
        for (index, step) in outline.steps.iter().enumerate() {
            match step {
                // Records may wait at the others, and so leave them out of order.
                NamedStep::Dedup => dedups_late |= index > 0,
                NamedStep::Call(external) => externals.push(*external),
                NamedStep::Store(name, _) => stores.push(name.as_str()),
            }
        }
        require_distinct("store", stores.iter().copied())?;
        require(outline.claim_expiries.len() <= 1, || format!("the stream of {input} may have only one dedup step"))?;
        require(!dedups_late, || {
            format!(
                "in the stream of {input}, move the dedup step before any call or stateful step, where records are still in order"
            )
        })?;
        require(outline.claim_expiries.iter().all(|expiry| (DAY / 24..=LONGEST).contains(expiry)), || {
            format!("the dedup step of {input} must remember ids for 1 hour to 100 years")
        })?;

        let expiries = externals.iter().map(|id| self.externals[id.0].guard.expiry);
        // The checkpoint is in the ledger too, and must outlast a long stop.
        let retention = expiries.chain(outline.claim_expiries.iter().copied()).fold(30 * DAY, Duration::max);
        let has_calls = !externals.is_empty();
        let internal = |suffix| format!("{application}-{input}-{suffix}");
        let stream = StreamPlan {
            entry,
            input: self.topic(input.clone())?,
            output: self.topic(output)?,
            dead_letters: self.topic(outline.dead_letters.unwrap_or_else(|| format!("{input}.{application}.dlq")))?,
            ledger: self.topic(internal("changelog"))?,
            state: (!stores.is_empty()).then(|| self.topic(internal("state-changelog"))).transpose()?,
            journal: has_calls.then(|| self.topic(internal("journal"))).transpose()?,
            orders: self.topic(format!("{application}-umavez-orders"))?,
            has_ids: has_calls || !outline.claim_expiries.is_empty(),
            steps: outline.steps,
            externals,
            retention,
            redrives: has_calls && self.config.redrive.automatic,
        };
        require_distinct("topic of one stream", stream.topics().map(|(_, topic)| self.name(topic)))?;
        self.streams.push(stream);
        Ok(())
    }

    fn topic(&mut self, name: String) -> Result<TopicId, Error> {
        require_name("the topic name", &name)?;
        Ok(self.find(&name).unwrap_or_else(|| {
            self.topics.push(name);
            TopicId(self.topics.len() - 1)
        }))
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

pub(crate) fn require_name(what: &str, name: &str) -> Result<(), Error> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    require((1..=249).contains(&name.len()) && name.bytes().all(is_legal) && !matches!(name, "." | ".."), || {
        format!("{what} {name:?} is not valid in Kafka: use 1 to 249 ASCII letters, digits, '.', '_' and '-'")
    })
}

fn require_distinct<'a>(what: &str, mut names: impl Iterator<Item = &'a str>) -> Result<(), Error> {
    let mut seen = BTreeSet::new();
    names.try_for_each(|name| {
        require(seen.insert(name), || format!("{name:?} is used twice, but each {what} needs its own name"))
    })
}

/// What the cluster says of the plan's topics.
#[derive(Clone, Debug)]
pub(crate) struct Facts(pub(crate) Arc<[TopicFacts]>);

impl std::ops::Index<TopicId> for Facts {
    type Output = TopicFacts;

    fn index(&self, topic: TopicId) -> &TopicFacts {
        &self.0[topic.0]
    }
}

#[derive(Clone, Debug)]
pub(crate) struct TopicFacts {
    /// Another for a topic that was deleted and made again.
    pub(crate) id: u128,
    pub(crate) partitions: i32,
    pub(crate) max_bytes: usize,
    pub(crate) is_compacted: bool,
    /// How far a timestamp may be from the broker's clock, in milliseconds.
    pub(crate) timestamp_skew: RangeInclusive<i64>,
    pub(crate) tombstones_last_ms: i64,
    pub(crate) may_write: bool,
}

impl TopicFacts {
    /// The record's own timestamp, unless the broker might refuse it by the time it is sent.
    pub(crate) fn timestamp_for(&self, own: Option<i64>, unix_ms: i64) -> i64 {
        const MARGIN_MS: i64 = 60_000;
        let (before, after) = (*self.timestamp_skew.start(), *self.timestamp_skew.end());
        let safe = before - (before / 2).max(-MARGIN_MS)..=after - (after / 2).min(MARGIN_MS);
        own.filter(|&own| own > 0 && safe.contains(&own.saturating_sub(unix_ms))).unwrap_or(unix_ms)
    }
}
