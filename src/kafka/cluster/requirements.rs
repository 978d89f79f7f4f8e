//! How each topic is to be set up, and what makes one unfit.

use std::collections::HashMap;

use super::rights::Right;
use crate::error::Error;
use crate::guard::Response;
use crate::ids::TopicId;
use crate::kafka::native::Description;
use crate::record::TopicFacts;
use crate::time::{DAY, millis};
use crate::topology::{InletKind, Plan, Role, StreamPlan};

/// Room for the headers of a dead letter, or for what a step adds.
pub(crate) const HEADROOM: i64 = 64 << 10;
const LEAST_INTERNAL_BYTES: i64 = 2 * Response::LARGEST_ANSWER as i64;
const LEAST_LETTER_BYTES: i64 = 4 << 10;

pub(crate) struct Topic {
    pub(crate) description: Description,
    /// Empty without the right to read them.
    pub(crate) settings: HashMap<String, String>,
}

impl Topic {
    /// Where a limit is unset or -1 there is none.
    pub(crate) fn limit(&self, setting: &str) -> i64 {
        self.settings.get(setting).and_then(|value| value.parse().ok()).filter(|&limit| limit >= 0).unwrap_or(i64::MAX)
    }

    pub(crate) fn has_policy(&self, policy: &str) -> bool {
        self.settings.get("cleanup.policy").is_some_and(|policies| policies.contains(policy))
    }

    /// Whether retention leaves a record for this long.
    fn keeps_for(&self, ms: i64) -> bool {
        !self.has_policy("delete") || self.limit("retention.ms") >= ms && self.limit("retention.bytes") == i64::MAX
    }

    pub(in crate::kafka) fn facts(&self) -> TopicFacts {
        let skew = |setting| self.limit(setting).min(self.limit("message.timestamp.difference.max.ms"));
        TopicFacts {
            id: self.description.id,
            partitions: self.description.partitions,
            max_bytes: self.limit("max.message.bytes").min(900_000_000) as usize,
            is_compacted: self.has_policy("compact"),
            timestamp_skew: -skew("message.timestamp.before.max.ms")..=skew("message.timestamp.after.max.ms"),
            tombstones_last_ms: self.limit("delete.retention.ms"),
            may_write: self.description.rights.allow(Right::Write),
        }
    }
}

/// What the other topics of a stream follow.
#[derive(Clone, Copy)]
pub(crate) struct Sizing {
    pub(crate) partitions: i32,
    pub(crate) input_bytes: i64,
    pub(crate) replicas: i32,
}

impl Sizing {
    pub(crate) fn of(input: &Topic, brokers: usize) -> Self {
        let input_bytes = Some(input.limit("max.message.bytes")).filter(|&limit| limit < i64::MAX).unwrap_or(0);
        Self { partitions: input.description.partitions, input_bytes, replicas: brokers.clamp(1, 3) as i32 }
    }
}

/// A topic as it should be created.
#[derive(serde::Serialize)]
pub(crate) struct Blueprint {
    pub(crate) name: String,
    pub(crate) partitions: i32,
    pub(crate) replicas: i32,
    pub(crate) settings: std::collections::BTreeMap<&'static str, String>,
}

impl Blueprint {
    pub(crate) fn new(name: &str, role: Role, stream: &StreamPlan, sizing: Sizing) -> Self {
        let Sizing { partitions, input_bytes, replicas } = sizing;
        let max_bytes = input_bytes.max(LEAST_INTERNAL_BYTES).saturating_add(HEADROOM).min(i32::MAX.into());
        let mut settings = vec![
            ("min.insync.replicas", (replicas - 1).max(1).to_string()),
            ("unclean.leader.election.enable", "false".into()),
            ("max.message.bytes", max_bytes.to_string()),
        ];
        let cleanup = match role {
            Role::Input | Role::Global | Role::Output => None,
            Role::DeadLetters => Some(("delete", millis(30 * DAY))),
            Role::Journal => Some(("delete", millis(stream.retention))),
            Role::Ledger => Some(("compact,delete", millis(stream.retention))),
            Role::State => Some(("compact", -1)),
            Role::Orders | Role::Transit | Role::Onward => Some(("delete", -1)),
        };
        if let Some((policy, retention)) = cleanup {
            let retention = [("retention.ms", retention.to_string()), ("retention.bytes", "-1".into())];
            settings.extend([("cleanup.policy", policy.into())].into_iter().chain(retention));
        }
        let a_day = |setting| (setting, millis(DAY).to_string());
        if matches!(role, Role::Ledger | Role::State | Role::Journal | Role::Transit) {
            // Only closed segments are compacted or deleted, and a restore reads all that is left.
            settings.extend([("segment.bytes", (64 << 20).to_string()), a_day("segment.ms")]);
        }
        if matches!(role, Role::Ledger | Role::State) {
            // These two bound how long an erasure takes.
            settings.extend(["max.compaction.lag.ms", "delete.retention.ms"].map(a_day));
        }
        let partitions = if role == Role::Orders { 1 } else { partitions };
        Self { name: name.to_owned(), partitions, replicas, settings: settings.into_iter().collect() }
    }

    pub(crate) fn settings_text(&self) -> String {
        self.settings.iter().map(|(setting, value)| format!("{setting}={value}")).collect::<Vec<_>>().join(" ")
    }
}

/// Everything about one topic that keeps an instance from starting. The input has `needs` partitions.
pub(crate) fn flaws(
    plan: &Plan,
    stream: &StreamPlan,
    (role, id): (Role, TopicId),
    topic: &Topic,
    needs: i32,
) -> Vec<Error> {
    let (name, has) = (plan.name(id), topic.description.partitions);
    if topic.settings.is_empty() {
        let advice = "Grant this application's principal the right DescribeConfigs on it";
        return vec![Error::Kafka(format!("the settings of the topic {name} cannot be read. {advice}."))];
    }
    let mut flaws = Vec::new();
    let mut rule = |holds: bool, why: &str, setting: &str| {
        flaws.extend((!holds).then(|| Error::Config(format!("the topic {name} {why}. Set its {setting}."))));
    };
    let is_a_table = stream.inlets.iter().any(|inlet| inlet.topic == id && inlet.kind == InletKind::Table);
    match role {
        Role::Input if has != needs => {
            return vec![Error::Config(format!(
                "{name} has {has} partitions and {} has {needs}, but topics that are merged or joined need equally many. Put \
                 a `repartition` before the join, or look the topic up as a global table.",
                plan.name(stream.input)
            ))];
        }
        Role::Input | Role::Global if role == Role::Global || is_a_table => {
            let keeps_its_rows = topic.has_policy("compact") || topic.keeps_for(i64::MAX);
            rule(keeps_its_rows, "is read as a table, but drops its rows as they age", "cleanup.policy to compact");
            return flaws;
        }
        Role::Input | Role::Global | Role::Output | Role::Onward => return Vec::new(),
        Role::DeadLetters | Role::Journal | Role::Orders | Role::Transit => rule(
            !topic.has_policy("compact"),
            "is compacted, which would drop records that are still needed",
            "cleanup.policy to delete",
        ),
        Role::State => rule(
            topic.has_policy("compact") && !topic.has_policy("delete"),
            "could lose state, or grow without end",
            "cleanup.policy to compact",
        ),
        Role::Ledger => {
            rule(topic.has_policy("compact"), "is not compacted", "cleanup.policy to compact,delete");
            let retention = millis(stream.retention);
            let setting = format!("retention.ms to {retention} or more, and its retention.bytes to -1");
            rule(topic.keeps_for(retention), "would drop answers and ids before they expire", &setting);
        }
    }
    let least = if role == Role::DeadLetters { LEAST_LETTER_BYTES } else { LEAST_INTERNAL_BYTES };
    let setting = format!("max.message.bytes to {least} or more");
    rule(topic.limit("max.message.bytes") >= least, "takes only small records", &setting);
    match role {
        Role::Orders => rule(topic.keeps_for(i64::MAX), "would forget erasures", "retention.ms and retention.bytes to -1"),
        // Its records keep their event time, which retention would go by.
        Role::Transit if has == needs => {
            rule(topic.keeps_for(i64::MAX), "could drop records before they are read", "retention.ms and retention.bytes to -1")
        }
        Role::DeadLetters => rule(
            has >= needs,
            &format!("has {has} partitions, fewer than the input"),
            &format!("partitions to {needs} or more, or if the input has grown run `{}`", plan.command("grow")),
        ),
        _ if has != needs => flaws.push(Error::Unsafe(format!(
            "{} has {needs} partitions but {name} has {has}. If the input has grown, keys no longer meet their state, ids \
             and answers: stop every instance, and run `{}`.",
            plan.name(stream.input),
            plan.command("grow")
        ))),
        _ => {}
    }
    flaws
}
