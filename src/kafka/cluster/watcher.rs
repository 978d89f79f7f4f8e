//! Notices a topic that is deleted, is made again or grows under a running instance. librdkafka would wait
//! for it in silence, or go on reading it at the old offsets. Its looks also keep the list of brokers fresh.

use std::sync::Arc;
use std::time::Duration;

use rdkafka::error::RDKafkaErrorCode as Code;

use crate::engine::Event;
use crate::error::Error;
use crate::kafka::Inbox;
use crate::kafka::client::clients::Clients;
use crate::kafka::client::patience::Cancel;
use crate::kafka::group::member::Member;
use crate::kafka::group::orphans::Orphans;
use crate::record::Facts;
use crate::topology::Plan;

const INTERVAL: Duration = Duration::from_secs(5);

pub(in crate::kafka) fn start(
    plan: Arc<Plan>,
    facts: &Facts,
    clients: Arc<Clients>,
    member: Arc<Member>,
    inbox: Inbox,
    quit: Cancel,
) -> Result<(), Error> {
    let mut known: Vec<_> = facts.0.iter().map(|topic| (topic.id, topic.partitions)).collect();
    let mut misses = vec![0; known.len()];
    let mut orphans = Orphans::default();
    let watch = move || {
        while quit.sleep(INTERVAL).is_ok() {
            member.metadata(&plan.topics[0]).iter().for_each(|metadata| clients.note_brokers(metadata));
            let all: i32 = plan.streams.iter().map(|stream| known[stream.input.0].1).sum();
            orphans.look(&plan, &member, all as usize);
            for (name, described) in member.describe(&plan.topics).unwrap_or_default() {
                let Some(topic) = plan.find(&name) else { continue };
                // Not at the first miss: a broker that has just started may not know the topic yet.
                misses[topic.0] =
                    if matches!(described, Err(Code::UnknownTopicOrPartition)) { misses[topic.0] + 1 } else { 0 };
                if misses[topic.0] == 3 && plan.is_an_input(topic) {
                    inbox.fail(Error::Unsafe(format!(
                        "the input topic {name} was deleted. Create it, and start under a new application id."
                    )));
                }
                let Ok(now) = described else { continue };
                if std::mem::replace(&mut known[topic.0], (now.id, now.partitions)) != known[topic.0] {
                    if plan.globals().contains(&topic) {
                        inbox.fail(crate::kafka::globals::has_changed(&name));
                    }
                    tracing::warn!(topic = name, "a topic was made again or has grown; checking what that means");
                    inbox.report(Event::Doubt);
                }
            }
        }
    };
    crate::kafka::spawn("watch", watch).map(drop)
}
