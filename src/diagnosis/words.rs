//! A finding as the person on call reads it.

use std::time::Duration;

use super::{Condition, Diagnosis, Finding};
use crate::guard::WhenOpen;
use crate::task::{LetterStatus, Queue};
use crate::topology::Plan;

/// To the second, from one second on.
fn time(ms: u64) -> impl std::fmt::Display {
    humantime::format_duration(if ms < 1000 { Duration::from_millis(ms) } else { Duration::from_secs(ms / 1000) })
}

fn age(age: Option<Duration>) -> impl std::fmt::Display {
    humantime::format_duration(Duration::from_secs(age.unwrap_or_default().as_secs()))
}

impl Diagnosis {
    /// The lag is not known while partitions are restored.
    pub(crate) fn new(finding: Finding, lag: Option<u64>, letters: LetterStatus, plan: &Plan) -> Self {
        let ([sentence, evidence, next_step], condition) = (finding.words(plan), finding.condition());
        let lag = match lag {
            None => String::new(),
            Some(0) => "There is no lag.".into(),
            Some(lag) => format!("The lag is {lag} record(s)."),
        };
        let evidence = [evidence, lag].into_iter().chain(of_letters(letters)).filter(|it| !it.is_empty()).collect();
        let step_for_letters = || step_for(letters, plan).filter(|_| condition == Condition::Healthy);
        Self {
            condition,
            sentence,
            evidence,
            next_step: Some(next_step).filter(|it| !it.is_empty()).or_else(step_for_letters),
        }
    }
}

fn of_letters(letters: LetterStatus) -> impl Iterator<Item = String> {
    let LetterStatus { waiting, from_outage, parked, .. } = letters;
    let origin = match from_outage {
        0 => "None coincides with an outage.".into(),
        all if all == waiting => "All coincide with an outage, and need only a redrive.".into(),
        some => format!("{some} coincide with an outage, and need only a redrive. {} do not.", waiting - some),
    };
    let (oldest_waiting, oldest_parked) = (age(letters.oldest_waiting), age(letters.oldest_parked));
    let sentences = [
        (waiting, format!("{waiting} dead letter(s) wait for a redrive, the oldest for {oldest_waiting}. {origin}")),
        (parked, format!("{parked} permanent dead letter(s) are parked, the oldest for {oldest_parked}.")),
    ];
    sentences.into_iter().filter(|(count, _)| *count > 0).map(|(_, sentence)| sentence)
}

fn step_for(letters: LetterStatus, plan: &Plan) -> Option<String> {
    let (list, redrive) = (plan.command("dlq list"), plan.command("dlq redrive --class transient"));
    match (letters.waiting, plan.config.redrive.automatic) {
        (0, _) => (letters.parked > 0).then(|| format!("Nothing is urgent. `{list}` shows why letters were parked.")),
        (_, true) => Some(format!("Nothing: the waiting letters are redriven by themselves. `{redrive}` does it now.")),
        (_, false) => Some(format!("The automatic redrive is off, so run `{redrive}`.")),
    }
}

impl Finding {
    /// The sentence, the evidence and the next step. The last two may be empty.
    fn words(self, plan: &Plan) -> [String; 3] {
        const BROKERS: &str = "Check the brokers and the network to them. Nothing is lost, and work resumes by itself.";
        let name = |external: usize| plan.externals.get(external).map_or("the provider", |it| &it.name);
        let list = plan.command("dlq list");
        macro_rules! words {
            ($($text:literal $(with $argument:expr)?),* $(,)?) => { [$(format!($text $(, $argument)?)),*] };
        }
        match self {
            Self::Healthy => words!["Nothing holds records up.", "", ""],
            Self::BadInput { letters, among, cause } => words![
                "Records are rejected for good, and the provider is healthy.",
                "{letters} of the last {among} became permanent dead letters, the latest as {}." with cause.name(),
                "See why with `{list} --class permanent`. After a fix, run `{}`." with plan.command("dlq redrive --class permanent"),
            ],
            Self::Slots { external, slots, percent, ms } => words![
                "The call slots for {} are full." with name(external),
                "Records waited for one of {slots} slots {percent}% of the time, and a call takes {}." with time(ms),
                "Raise max_in_flight if the provider can take more, or add instances, up to one for each partition.",
            ],
            Self::RateLimit { external, percent } => words![
                "The rate limit for {} is reached." with name(external),
                "Records waited for it {percent}% of the time. An instance has the share of its partitions.",
                "Raise calls_per_second if the provider allows it. More instances do not help.",
            ],
            Self::Cpu { is_calls, percent } => words![
                "The CPU is the limit.",
                "The {} busy {percent}% of the time." with if is_calls { "runtime that makes the calls was" } else { "thread that runs the steps was" },
                "Add instances{}, up to one for each partition." with if is_calls { "" } else { " or threads" },
            ],
            Self::Blocked { ms } => words![
                "A step or the disk blocks a processing thread.",
                "The thread has been silent for {}." with time(ms),
                "Check the disk. The log filter umavez::steps=trace names the record that a step hangs on.",
            ],
            Self::HotKey { queue: Queue { records, among, partition, offset } } => words![
                "One hot key holds its partition up, since a key's records go one at a time.",
                "{records} of partition {partition}'s {among} unfinished records have the key of offset {offset}.",
                "Give the producer a finer key, or put the call before the stateful step. More slots or instances do not help.",
            ],
            Self::Memory => words![
                "The memory for unfinished records is full.",
                "A partition admits no more, although calls could start.",
                "Raise the memory setting, or add instances.",
            ],
            Self::NoInstance => words!["No instance is running.", "The group has no member.", "Start an instance."],
            Self::CodecWaits { ms } => words![
                "Records wait for their codec, such as for a schema from its registry.",
                "A partition has been paused for {}." with time(ms),
                "Check the registry, its address and the credentials: the log has the error. Work resumes by itself.",
            ],
            Self::BreakerOpen { external } => words![
                "{} is down." with name(external),
                "Its breaker is open, so records {}." with match plan.externals.get(external).map(|it| it.guard.when_open) {
                    Some(WhenOpen::Pause) => "wait",
                    _ => "are not sent to it",
                },
                "Check the provider, its address and the credentials: the log has the error that opened it. Calls resume by themselves.",
            ],
            Self::Failing { external, percent } => words![
                "{} is failing." with name(external),
                "{percent}% of attempts failed or timed out.",
                "Check the provider. The log has the errors.",
            ],
            Self::Throttling { external, percent, slots } => words![
                "{} is throttling the calls." with name(external),
                "It answered {percent}% of attempts with 429, and calls are held to {slots} at once.",
                "Ask the provider for a higher limit. More slots or instances do not help.",
            ],
            Self::Congested { external, slots } => words![
                "{} is at its capacity." with name(external),
                "It only gets slower above {slots} calls at once, so calls are held to that.",
                "Ask the provider for more capacity. More slots or instances do not help.",
            ],
            Self::Slow { external, ms, usual_ms } => words![
                "{} is slow." with name(external),
                "A call takes {ms} ms, and usually {usual_ms} ms.",
                "Check the provider. If it is slow and not overloaded, a higher max_in_flight makes up for it.",
            ],
            Self::Joining => words!["The instance is joining or leaving the group.", "", "Wait a few seconds."],
            Self::Restoring { partitions, left } => words![
                "{partitions} partition(s) are being restored from their changelogs.",
                "{}" with if left > 0 { format!("{left} offsets are left to read.") } else { String::new() },
                "Wait. A state directory that outlives the process makes this short.",
            ],
            Self::Outside { ms } => words![
                "The instance is cut off from its group.",
                "It has been outside for {}." with time(ms),
                "{BROKERS}",
            ],
            Self::CommitsFail { recoveries } => words![
                "Commits to Kafka are failing.",
                "Uncommitted work was dropped {}." with if recoveries > 1 { format!("{recoveries} times in 30 s") } else { "and Kafka has not answered since".into() },
                "{BROKERS}",
            ],
            Self::CommitsSlow { ms } => {
                words!["Commits to Kafka are slow.", "One takes {}." with time(ms), "{BROKERS}"]
            }
            Self::JournalSlow { percent } => words![
                "Kafka is slow to acknowledge the journal.",
                "Calls waited for it {percent}% of the time.",
                "{BROKERS}",
            ],
            Self::RestoreStuck { ms } => words![
                "A restore stands still.",
                "It has read nothing for {}." with time(ms),
                "Check the brokers. kafka-transactions.sh find-hanging shows a transaction that hangs on a changelog.",
            ],
            Self::FlowSlow => words![
                "Fetching from Kafka or committing to it is the limit.",
                "Records have waited in Kafka for 10 s, and neither the calls, the CPU nor the memory hold them up.",
                "Check the brokers, their quotas and the network to them. If they are well, add instances.",
            ],
            Self::Withheld { ms } => words![
                "A producer of the input has left a transaction open.",
                "The records behind it have been unreadable for {}." with time(ms),
                "Check the input's producers. kafka-transactions.sh find-hanging shows one that will never end.",
            ],
            Self::NoCommits { partitions, ms } => words![
                "Instances are in the group, and do not commit.",
                "{partitions} partition(s) with lag had no commit in {}." with time(ms),
                "Look at their owners' pages: one may be in a long restore. One that has died is replaced when its session ends.",
            ],
            Self::Capped { external } => words![
                "The spending cap for {} is reached." with name(external),
                "",
                "Records wait for the next hour or day of UTC. To go on sooner, raise the cap and restart.",
            ],
            Self::Paused => {
                words!["An operator has paused the calls.", "", "`{}` lets them go on." with plan.command("resume")]
            }
        }
    }
}
