//! Whose fault it is: symptoms are judged to a finding, which is then put into words.

mod history;
mod rules;
#[cfg(test)]
mod tests;
mod words;

use serde::{Deserialize, Serialize};

pub(crate) use history::{History, Sample};
pub(crate) use rules::{CallSymptoms, Symptoms, WINDOW, is_well_above, judge};

use crate::record::Cause;
use crate::task::Queue;

/// What is wrong, if anything, why that is thought, and what to do. It holds no payload and no key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Diagnosis {
    /// In one word.
    #[serde(rename = "diagnosis")]
    pub condition: Condition,
    /// In one sentence.
    pub sentence: String,
    /// The measurements that it rests on, each as a sentence.
    pub evidence: Vec<String>,
    /// `None` where nothing is to be done. Commands stand between backticks.
    pub next_step: Option<String>,
}

/// The kinds of [`Diagnosis`], from the least urgent to the one that explains all others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Condition {
    /// Records are decided as they come.
    Healthy,
    /// Records become permanent dead letters, and the provider is well.
    BadInput,
    /// Records come faster than this application is set up to take them.
    Capacity,
    /// An external service is down, failing, slow or throttling.
    Provider,
    /// An instance is joining the group, or bringing its stores up to date.
    Restoring,
    /// Kafka does not take commits or give records, or is slow to.
    Kafka,
    /// An operator or a spending cap has stopped the calls.
    Paused,
}

impl Condition {
    pub(crate) const ALL: [Self; 7] =
        [Self::Healthy, Self::BadInput, Self::Capacity, Self::Provider, Self::Restoring, Self::Kafka, Self::Paused];

    /// As in JSON and in metrics, such as `bad-input`.
    pub fn name(self) -> &'static str {
        ["healthy", "bad-input", "capacity", "provider", "restoring", "kafka", "paused"][self as usize]
    }
}

impl Serialize for Condition {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// A cause with its figures. It travels in the group's offsets as JSON, and a reader passes over one that it does not
/// know. `external` is an index into the plan.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Finding {
    #[default]
    Healthy,
    BadInput {
        letters: u64,
        among: u64,
        cause: Cause,
    },
    Slots {
        external: usize,
        slots: usize,
        percent: u32,
        ms: u64,
    },
    RateLimit {
        external: usize,
        percent: u32,
    },
    Cpu {
        is_calls: bool,
        percent: u32,
    },
    Blocked {
        ms: u64,
    },
    HotKey {
        queue: Queue,
    },
    Memory,
    /// Only a command finds this.
    NoInstance,
    CodecWaits {
        ms: u64,
    },
    BreakerOpen {
        external: usize,
    },
    Failing {
        external: usize,
        percent: u32,
    },
    Throttling {
        external: usize,
        percent: u32,
        slots: usize,
    },
    Congested {
        external: usize,
        slots: usize,
    },
    Slow {
        external: usize,
        ms: u64,
        usual_ms: u64,
    },
    Joining,
    Restoring {
        partitions: usize,
        left: u64,
    },
    Outside {
        ms: u64,
    },
    CommitsFail {
        recoveries: u64,
    },
    CommitsSlow {
        ms: u64,
    },
    JournalSlow {
        percent: u32,
    },
    RestoreStuck {
        ms: u64,
    },
    FlowSlow,
    Withheld {
        ms: u64,
    },
    /// Only a command finds this.
    NoCommits {
        partitions: usize,
        ms: u64,
    },
    Capped {
        external: usize,
    },
    Paused,
}

impl Finding {
    pub(crate) fn condition(self) -> Condition {
        use Finding::*;
        match self {
            Healthy => Condition::Healthy,
            BadInput { .. } => Condition::BadInput,
            Slots { .. } | RateLimit { .. } | Cpu { .. } | Blocked { .. } | HotKey { .. } | Memory | NoInstance => {
                Condition::Capacity
            }
            BreakerOpen { .. }
            | Failing { .. }
            | Throttling { .. }
            | Congested { .. }
            | Slow { .. }
            | CodecWaits { .. } => Condition::Provider,
            Joining | Restoring { .. } => Condition::Restoring,
            Outside { .. } | CommitsFail { .. } | CommitsSlow { .. } | JournalSlow { .. } => Condition::Kafka,
            RestoreStuck { .. } | FlowSlow | Withheld { .. } | NoCommits { .. } => Condition::Kafka,
            Capped { .. } | Paused => Condition::Paused,
        }
    }

    /// Whatever the figures.
    pub(crate) fn is_like(self, other: Self) -> bool {
        std::mem::discriminant(&self) == std::mem::discriminant(&other)
    }
}
