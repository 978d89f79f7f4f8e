//! Finds the plan's topics, creates those that are missing, and refuses those that are unfit.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use futures_executor::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::metadata::Metadata;

use super::clients::{self, Clients};
use super::logger::Logger;
use super::native::{Description, describe_topics, drop_events};
use super::patience::{Patience, REQUEST_TIMEOUT};
use super::tokens::sign_in;
use crate::error::{Error, require};
use crate::guard::Response;
use crate::ids::TopicId;
use crate::restore::Interrupted;
use crate::time::{DAY, millis};
use crate::topology::{Facts, Plan, Role, StreamPlan, TopicFacts};

/// Room for the headers of a dead letter, or for what a step adds.
const HEADROOM: i64 = 64 << 10;
const LEAST_INTERNAL_BYTES: i64 = 2 * Response::LARGEST_ANSWER as i64;
const LEAST_LETTER_BYTES: i64 = 4 << 10;

struct Topic {
    description: Description,
    settings: HashMap<String, String>,
}

impl Topic {
    /// Where a limit is unset or -1 there is none.
    fn limit(&self, setting: &str) -> i64 {
        self.settings.get(setting).and_then(|value| value.parse().ok()).filter(|&limit| limit >= 0).unwrap_or(i64::MAX)
    }

    fn has_policy(&self, policy: &str) -> bool {
        self.settings.get("cleanup.policy").is_some_and(|policies| policies.contains(policy))
    }

    fn facts(&self) -> TopicFacts {
        let skew = |setting| self.limit(setting).min(self.limit("message.timestamp.difference.max.ms"));
        TopicFacts {
            id: self.description.id,
            partitions: self.description.partitions,
            max_bytes: self.limit("max.message.bytes").min(900_000_000) as usize,
            is_compacted: self.has_policy("compact"),
            timestamp_skew: -skew("message.timestamp.before.max.ms")..=skew("message.timestamp.after.max.ms"),
            tombstones_last_ms: self.limit("delete.retention.ms"),
        }
    }
}

pub(super) fn prepare(plan: &Plan, clients: &Clients, patience: &Patience) -> Result<Facts, Interrupted> {
    let admin = Admin { client: clients::create(&clients.admin(), clients.logger())?, plan, patience };
    let facts = admin.prepare();
    super::discard(admin.client);
    facts
}

struct Admin<'a> {
    client: AdminClient<Logger>,
    plan: &'a Plan,
    patience: &'a Patience,
}

impl Admin<'_> {
    fn prepare(&self) -> Result<Facts, Interrupted> {
        let mut topics = self.look(&[], self.patience)?;
        let inputs: Vec<_> = self.plan.streams.iter().map(|stream| stream.input).collect();
        // A running instance has seen its inputs, and a broker that has just started may not know them yet.
        if self.patience.deadline.is_none() && inputs.iter().any(|input| topics[input.0].is_none()) {
            let a_while = Patience { deadline: Some(Instant::now() + 3 * REQUEST_TIMEOUT), ..self.patience.clone() };
            topics = self.look(&inputs, &a_while).or_else(|_| self.look(&[], self.patience))?;
        }
        // In order, since one stream's output may be the next one's input.
        for stream in &self.plan.streams {
            let Some(input) = &topics[stream.input.0] else {
                let name = self.plan.name(stream.input);
                return Err(Error::Config(format!(
                    "the input topic {name} does not exist. Check its name, or create it."
                ))
                .into());
            };
            let missing: Vec<_> = stream.topics().filter(|(_, topic)| topics[topic.0].is_none()).collect();
            if !missing.is_empty() {
                self.create(stream, input, &missing)?;
                topics = self.look(&stream.topics().map(|(_, topic)| topic).collect::<Vec<_>>(), self.patience)?;
            }
        }
        let topics: Vec<_> = topics.into_iter().flatten().collect();
        require(topics.len() == self.plan.topics.len(), || {
            "a topic was deleted while the others were created. Start again.".into()
        })?;
        for stream in &self.plan.streams {
            stream.topics().try_for_each(|(role, topic)| check(self.plan, stream, role, topic, &topics))?;
        }
        Ok(Facts(topics.iter().map(Topic::facts).collect()))
    }

    /// Comes before each request. Those go to the broker that the last metadata named, which may have died.
    fn refresh(&self) -> KafkaResult<Metadata> {
        drop_events(self.client.inner());
        sign_in(self.client.inner());
        self.client.inner().fetch_metadata(Some(&self.plan.topics[0]), REQUEST_TIMEOUT)
    }

    /// A topic is not usable when its creation returns, so this waits for those that are `expected`.
    fn look(&self, expected: &[TopicId], patience: &Patience) -> Result<Vec<Option<Topic>>, Interrupted> {
        let doing = format!("describe the topics {} and their configuration", self.plan.topics.join(", "));
        patience.until_done(&doing, || {
            self.refresh()?;
            let mut topics: Vec<_> = self.plan.topics.iter().map(|_| None).collect();
            for (name, description) in describe_topics(self.client.inner(), &self.plan.topics, REQUEST_TIMEOUT)? {
                let Some(topic) = self.plan.find(&name) else { continue };
                match description {
                    Ok(description) => topics[topic.0] = Some(Topic { description, settings: HashMap::new() }),
                    Err(Code::UnknownTopicOrPartition) if !expected.contains(&topic) => {}
                    Err(code) => return Err(KafkaError::AdminOp(code)),
                }
            }
            self.read_settings(&mut topics).map(|()| topics)
        })
    }

    fn read_settings(&self, topics: &mut [Option<Topic>]) -> KafkaResult<()> {
        let found = self
            .plan
            .topics
            .iter()
            .zip(topics)
            .filter_map(|(name, topic)| Some((ResourceSpecifier::Topic(name), topic.as_mut()?)));
        let (names, topics): (Vec<_>, Vec<_>) = found.unzip();
        if names.is_empty() {
            return Ok(());
        }
        for (topic, described) in
            topics.into_iter().zip(block_on(self.client.describe_configs(&names, &options(REQUEST_TIMEOUT)))?)
        {
            let entries = described.map_err(KafkaError::AdminOp)?.entries.into_iter();
            topic.settings = entries.filter_map(|entry| Some((entry.name, entry.value?))).collect();
            if topic.settings.is_empty() {
                return Err(KafkaError::AdminOp(Code::UnknownTopicOrPartition));
            }
        }
        Ok(())
    }

    fn create(&self, stream: &StreamPlan, input: &Topic, missing: &[(Role, TopicId)]) -> Result<(), Interrupted> {
        let replicas =
            self.patience.until_done("count the brokers", || self.refresh())?.brokers().len().clamp(1, 3) as i32;
        let partitions = input.description.partitions;
        let settings: Vec<_> = missing.iter().map(|&(role, _)| settings_for(role, stream, input, replicas)).collect();
        let new_topic =
            |(&(_, topic), settings): (_, &'_ Vec<(&'static str, String)>)| (self.plan.name(topic), settings.clone());
        let wanted: Vec<_> = missing.iter().zip(&settings).map(new_topic).collect();
        let requests = wanted.iter().map(|(name, settings)| {
            let topic = NewTopic::new(name, partitions, TopicReplication::Fixed(replicas));
            settings.iter().fold(topic, |topic, (setting, value)| topic.set(setting, value))
        });
        let requests: Vec<_> = requests.collect();
        let results = self.patience.until_done("create topics", || {
            self.refresh()?;
            block_on(self.client.create_topics(&requests, &options(3 * REQUEST_TIMEOUT)))
        })?;
        for (result, (name, settings)) in results.into_iter().zip(&wanted) {
            match result {
                Ok(_) => tracing::info!(topic = name, partitions, replicas, "created a topic"),
                Err((_, Code::TopicAlreadyExists)) => {}
                Err((_, code)) => {
                    let settings: Vec<_> =
                        settings.iter().map(|(setting, value)| format!("{setting}={value}")).collect();
                    let advice = format_args!("Create it with {partitions} partitions and {}", settings.join(" "));
                    return Err(Error::Kafka(format!(
                        "the topic {name} is missing and cannot be created: {code}. {advice}"
                    ))
                    .into());
                }
            }
        }
        Ok(())
    }
}

fn options(timeout: Duration) -> AdminOptions {
    AdminOptions::new().request_timeout(Some(timeout)).operation_timeout(Some(timeout * 2 / 3))
}

fn settings_for(role: Role, stream: &StreamPlan, input: &Topic, replicas: i32) -> Vec<(&'static str, String)> {
    let max_bytes =
        input.limit("max.message.bytes").max(LEAST_INTERNAL_BYTES).saturating_add(HEADROOM).min(i32::MAX.into());
    let mut settings = vec![
        ("min.insync.replicas", (replicas - 1).max(1).to_string()),
        ("unclean.leader.election.enable", "false".into()),
        ("max.message.bytes", max_bytes.to_string()),
    ];
    let (policy, retention) = match role {
        Role::Input | Role::Output => return settings,
        Role::DeadLetters => ("delete", Some(30 * DAY)),
        Role::Journal => ("delete", Some(stream.retention)),
        Role::Ledger => ("compact,delete", Some(stream.retention)),
        Role::State => ("compact", None),
    };
    settings.extend([("cleanup.policy", policy.into()), ("retention.bytes", "-1".into())]);
    settings.extend(retention.map(|retention| ("retention.ms", millis(retention).to_string())));
    if role != Role::DeadLetters {
        // Only closed segments are compacted or deleted, and a restore reads all that is left.
        settings.extend([("segment.bytes", (64 << 20).to_string()), ("segment.ms", millis(DAY).to_string())]);
    }
    settings
}

fn check(plan: &Plan, stream: &StreamPlan, role: Role, id: TopicId, topics: &[Topic]) -> Result<(), Error> {
    let (topic, name) = (&topics[id.0], plan.name(id));
    let (has, needs) = (topic.description.partitions, topics[stream.input.0].description.partitions);
    let rule =
        |holds, why: &str, setting: &str| require(holds, || format!("the topic {name} {why}. Set its {setting}."));
    let takes = |least| {
        rule(
            topic.limit("max.message.bytes") >= least,
            "takes only small records",
            &format!("max.message.bytes to {least} or more"),
        )
    };
    match role {
        Role::Input | Role::Output => return Ok(()),
        Role::DeadLetters | Role::Journal => rule(
            !topic.has_policy("compact"),
            "is compacted, which would drop records that are still needed",
            "cleanup.policy to delete",
        )?,
        Role::State => {
            rule(
                topic.has_policy("compact") && !topic.has_policy("delete"),
                "could lose state, or grow without end",
                "cleanup.policy to compact",
            )?;
        }
        Role::Ledger => {
            rule(topic.has_policy("compact"), "is not compacted", "cleanup.policy to compact,delete")?;
            let keeps =
                topic.limit("retention.ms") >= millis(stream.retention) && topic.limit("retention.bytes") == i64::MAX;
            let setting =
                format!("retention.ms to {} or more, and its retention.bytes to -1", millis(stream.retention));
            rule(keeps || !topic.has_policy("delete"), "would drop answers and ids before they expire", &setting)?;
        }
    }
    if role == Role::DeadLetters {
        rule(
            has >= needs,
            &format!("has {has} partitions, fewer than the input"),
            &format!("partitions to {needs} or more"),
        )?;
        return takes(LEAST_LETTER_BYTES);
    }
    if has != needs {
        return Err(Error::Unsafe(format!(
            "{} has {needs} partitions but {name} has {has}. If the input has grown, keys no longer meet their state, ids \
             and answers: start under a new application id, with start_from set to the time of the change.",
            plan.name(stream.input)
        )));
    }
    takes(LEAST_INTERNAL_BYTES)
}
