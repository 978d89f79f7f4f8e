//! Finds the plan's topics, creates those that are missing, and refuses those that are unfit.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_executor::block_on;
use rdkafka::TopicPartitionList;
use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::metadata::Metadata;

use super::requirements::{Blueprint, Sizing, Topic, flaws};
use super::rights::Right;
use crate::error::Error;
use crate::ids::{Offset, Place, TopicId};
use crate::kafka::client::clients::Clients;
use crate::kafka::client::connect;
use crate::kafka::client::logger::Logger;
use crate::kafka::client::patience::{Patience, REQUEST_TIMEOUT, hopeless};
use crate::kafka::client::tokens::sign_in;
use crate::kafka::native::{Group, describe_group, describe_topics, drop_events};
use crate::record::Facts;
use crate::restore::Interrupted;
use crate::topology::{InletKind, Plan, Role, StreamPlan};

/// Why a topic cannot be seen.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unseen {
    Missing,
    Forbidden,
}

/// Indexed by topic.
pub(crate) type Sights = Vec<Result<Topic, Unseen>>;

/// Whether the inputs have been there before.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::kafka) enum Inputs {
    NotYetSeen,
    Seen,
}

pub(in crate::kafka) fn prepare(
    plan: &Arc<Plan>,
    clients: &Clients,
    patience: &Patience,
    inputs: Inputs,
) -> Result<Facts, Interrupted> {
    let admin = Admin::connect(plan, clients, patience)?;
    let facts = admin.prepare(inputs);
    crate::kafka::discard(admin);
    let inlets = plan.streams.iter().flat_map(|stream| &stream.inlets).filter(|it| it.kind != InletKind::Routed);
    facts.inspect(|facts| clients.note_partitions(inlets.map(|inlet| facts[inlet.topic].partitions as usize).sum()))
}

pub(crate) struct Admin {
    client: AdminClient<Logger>,
    plan: Arc<Plan>,
    patience: Patience,
}

impl Admin {
    pub(in crate::kafka) fn connect(plan: &Arc<Plan>, clients: &Clients, patience: &Patience) -> Result<Self, Error> {
        Ok(Self {
            client: connect::create(&clients.admin(), clients.logger())?,
            plan: plan.clone(),
            patience: patience.clone(),
        })
    }

    fn prepare(&self, seen: Inputs) -> Result<Facts, Interrupted> {
        let (plan, mut sights) = (&*self.plan, self.look(&[])?);
        let inputs: Vec<_> = (0..plan.topics.len()).map(TopicId).filter(|&it| plan.is_an_input(it)).collect();
        // A broker that has just started may not know them yet.
        if seen == Inputs::Seen && inputs.iter().any(|input| sights[input.0].is_err()) {
            let a_while = Patience { limit: Some(3 * REQUEST_TIMEOUT), ..self.patience.clone() };
            sights = self.look_with(&inputs, &a_while).or_else(|_| self.look(&[]))?;
        }
        let mut unprepared: Vec<_> = plan.streams.iter().collect();
        while !unprepared.is_empty() {
            // One stream's output may be another's input.
            let is_missing = |topic: TopicId| matches!(sights[topic.0], Err(Unseen::Missing));
            let lacking = |stream: &StreamPlan| stream.given().find(|&it| is_missing(it));
            let stream = unprepared.remove(unprepared.iter().position(|it| lacking(it).is_none()).unwrap_or(0));
            let input =
                self.require(lacking(stream).unwrap_or_else(|| stream.model_among(|it| !is_missing(it))), &sights)?;
            let missing: Vec<_> =
                stream.topics().filter(|&(role, it)| role != Role::Onward && is_missing(it)).collect();
            if !missing.is_empty() {
                let sizing = Sizing::of(input, self.brokers()?);
                let wanted: Vec<_> =
                    missing.iter().map(|&(role, it)| Blueprint::new(plan.name(it), role, stream, sizing)).collect();
                self.create(&wanted, false)?.into_iter().try_for_each(Err)?;
                sights =
                    self.look(&Vec::from_iter(stream.topics().filter(|it| it.0 != Role::Onward).map(|it| it.1)))?;
            }
        }
        for stream in &plan.streams {
            let needs = self.require(stream.input, &sights)?.description.partitions;
            for (role, id) in stream.topics() {
                flaws(plan, stream, (role, id), self.require(id, &sights)?, needs).into_iter().try_for_each(Err)?;
            }
        }
        Ok(self.facts(&sights)?)
    }

    pub(crate) fn facts(&self, sights: &Sights) -> Result<Facts, Error> {
        (0..sights.len())
            .map(|id| self.require(TopicId(id), sights).map(Topic::facts))
            .collect::<Result<_, _>>()
            .map(Facts)
    }

    pub(crate) fn require<'a>(&self, topic: TopicId, sights: &'a Sights) -> Result<&'a Topic, Error> {
        let name = self.plan.name(topic);
        sights[topic.0].as_ref().map_err(|unseen| match unseen {
            Unseen::Forbidden => {
                let refusal = KafkaError::AdminOp(Code::TopicAuthorizationFailed);
                hopeless(format_args!("describe the topic {name}"), &refusal).unwrap_or_else(crate::kafka::panicked)
            }
            Unseen::Missing if self.plan.is_an_input(topic) => {
                Error::Config(format!("the input topic {name} does not exist. Check its name, or create it."))
            }
            Unseen::Missing => Error::Config(format!(
                "the topic {name} does not exist. Check the application id and the topics' names, or start an instance, \
                 which creates it."
            )),
        })
    }

    fn refresh(&self) -> KafkaResult<Metadata> {
        refresh(&self.client, &self.plan.topics[0])
    }

    fn ask<T>(&self, doing: &str, request: impl Fn() -> KafkaResult<T>) -> Result<T, Interrupted> {
        self.patience.until_done(doing, || self.refresh().and_then(|_| request()))
    }

    pub(crate) fn brokers(&self) -> Result<usize, Interrupted> {
        Ok(self.patience.until_done("count the brokers", || self.refresh())?.brokers().len())
    }

    pub(crate) fn group(&self) -> Result<Group, Interrupted> {
        let name = &self.plan.config.application_id;
        self.ask(&format!("describe the group {name}"), || describe_group(self.client.inner(), name, REQUEST_TIMEOUT))
    }

    /// A topic is not usable when its creation returns, so this waits for those that are `expected`.
    pub(crate) fn look(&self, expected: &[TopicId]) -> Result<Sights, Interrupted> {
        self.look_with(expected, &self.patience)
    }

    fn look_with(&self, expected: &[TopicId], patience: &Patience) -> Result<Sights, Interrupted> {
        let doing = format!("describe the topics {} and their configuration", self.plan.topics.join(", "));
        patience.until_done(&doing, || {
            let sights = look_at(&self.client, &self.plan.topics)?;
            match expected.iter().any(|topic| matches!(sights[topic.0], Err(Unseen::Missing))) {
                true => Err(KafkaError::AdminOp(Code::UnknownTopicOrPartition)),
                false => Ok(sights),
            }
        })
    }

    /// Of a topic that need not be the plan's.
    pub(crate) fn exists(&self, name: &str) -> Result<bool, Interrupted> {
        let described = self.ask(&format!("describe {name}"), || {
            describe_topics(self.client.inner(), &[name.into()], REQUEST_TIMEOUT)
        })?;
        Ok(described.iter().any(|(_, it)| it.is_ok()))
    }

    /// Gives an error for each topic that the broker refuses. With `is_a_test` it creates none.
    pub(crate) fn create(&self, wanted: &[Blueprint], is_a_test: bool) -> Result<Vec<Error>, Interrupted> {
        let requests = wanted.iter().map(|Blueprint { name, partitions, replicas, settings }| {
            let topic = NewTopic::new(name, *partitions, TopicReplication::Fixed(*replicas));
            settings.iter().fold(topic, |topic, (setting, value)| topic.set(setting, value))
        });
        let (requests, options) = (requests.collect::<Vec<_>>(), options(3 * REQUEST_TIMEOUT).validate_only(is_a_test));
        let results = self.ask("create topics", || block_on(self.client.create_topics(&requests, &options)))?;
        let mut refusals = Vec::new();
        for (result, topic @ Blueprint { name, partitions, replicas, .. }) in results.into_iter().zip(wanted) {
            match result {
                Ok(_) if !is_a_test => tracing::info!(topic = name, partitions, replicas, "created a topic"),
                Ok(_) | Err((_, Code::TopicAlreadyExists)) => {}
                Err((_, code)) => refusals.push(Error::Kafka(format!(
                    "the topic {name} is missing and cannot be created: {code}. Create it with {partitions} partitions and {}",
                    topic.settings_text()
                ))),
            }
        }
        Ok(refusals)
    }

    /// Returns once the topic has at least so many partitions. With `is_a_test` it only asks whether it could.
    pub(crate) fn grow(&self, topic: TopicId, partitions: i32, is_a_test: bool) -> Result<(), Interrupted> {
        let name = &self.plan.topics[topic.0..=topic.0];
        let refusal = self.ask(&format!("add partitions to {}", name[0]), || {
            let described = describe_topics(self.client.inner(), name, REQUEST_TIMEOUT)?;
            if described.iter().any(|(_, it)| it.is_ok_and(|it| it.partitions >= partitions)) {
                return Ok(None);
            }
            let (request, options) = (
                NewPartitions::new(&name[0], partitions as usize),
                options(3 * REQUEST_TIMEOUT).validate_only(is_a_test),
            );
            let refusal = block_on(self.client.create_partitions([&request], &options))?
                .pop()
                .and_then(Result::err)
                .map(|(_, code)| code);
            if is_a_test { Ok(refusal) } else { Err(KafkaError::AdminOp(refusal.unwrap_or(Code::UnknownPartition))) }
        })?;
        refusal.map_or(Ok(()), |code| {
            Err(Error::Kafka(format!(
                "Kafka would not give {} {partitions} partitions: {code}. Ask for fewer.",
                name[0]
            ))
            .into())
        })
    }

    pub(in crate::kafka) fn delete_before(&self, what: &str, offsets: &[(Place, Offset)]) -> Result<(), Interrupted> {
        let a_while = Patience { limit: Some(10 * REQUEST_TIMEOUT), ..self.patience.clone() };
        let names: BTreeSet<_> = offsets.iter().map(|((topic, _), _)| self.plan.name(*topic)).collect();
        a_while.until_done(&format!("delete {what} from {}", Vec::from_iter(names).join(", ")), || {
            self.refresh()?;
            let mut list = TopicPartitionList::new();
            for &((topic, partition), offset) in offsets {
                list.add_partition_offset(self.plan.name(topic), partition.0, rdkafka::Offset::Offset(offset.0))?;
            }
            let reply = block_on(self.client.delete_records(&list, &options(REQUEST_TIMEOUT)))?;
            reply.elements().iter().try_for_each(|element| element.error())
        })
    }
}

/// Comes before each request. Those go to the broker that the last metadata named, which may have died.
fn refresh(client: &AdminClient<Logger>, topic: &str) -> KafkaResult<Metadata> {
    drop_events(client.inner());
    sign_in(client.inner());
    client.inner().fetch_metadata(Some(topic), REQUEST_TIMEOUT)
}

/// In the order of `names`, of which there is at least one.
pub(in crate::kafka) fn look_at(client: &AdminClient<Logger>, names: &[String]) -> KafkaResult<Sights> {
    refresh(client, &names[0])?;
    let mut sights: Sights = names.iter().map(|_| Err(Unseen::Missing)).collect();
    for (name, description) in describe_topics(client.inner(), names, REQUEST_TIMEOUT)? {
        let Some(index) = names.iter().position(|it| *it == name) else { continue };
        match description {
            Ok(description) => sights[index] = Ok(Topic { description, settings: HashMap::new() }),
            Err(Code::TopicAuthorizationFailed) => sights[index] = Err(Unseen::Forbidden),
            Err(Code::UnknownTopicOrPartition) => {}
            Err(code) => return Err(KafkaError::AdminOp(code)),
        }
    }
    read_settings(client, names, &mut sights).map(|()| sights)
}

fn read_settings(client: &AdminClient<Logger>, names: &[String], sights: &mut Sights) -> KafkaResult<()> {
    let found = names.iter().zip(sights);
    let found = found.filter_map(|(name, topic)| Some((ResourceSpecifier::Topic(name), topic.as_mut().ok()?)));
    let (names, topics): (Vec<_>, Vec<_>) = found.unzip();
    if names.is_empty() {
        return Ok(());
    }
    for (topic, described) in
        topics.into_iter().zip(block_on(client.describe_configs(&names, &options(REQUEST_TIMEOUT)))?)
    {
        let entries = described.map_err(KafkaError::AdminOp)?.entries.into_iter();
        topic.settings = entries.filter_map(|entry| Some((entry.name, entry.value?))).collect();
        // rdkafka drops the error of each topic.
        if topic.settings.is_empty() && topic.description.rights.allow(Right::DescribeConfigs) {
            return Err(KafkaError::AdminOp(Code::UnknownTopicOrPartition));
        }
    }
    Ok(())
}

fn options(timeout: Duration) -> AdminOptions {
    AdminOptions::new().request_timeout(Some(timeout)).operation_timeout(Some(timeout * 2 / 3))
}
