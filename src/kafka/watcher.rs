//! Notices a topic that is deleted, is made again or grows under a running instance. librdkafka would wait
//! for it in silence, or go on reading it at the old offsets. It also keeps the list of brokers fresh, and finds
//! partitions that the group has left with no owner.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::error::RDKafkaErrorCode as Code;

use super::Inbox;
use super::clients::Clients;
use super::member::Member;
use super::patience::Cancel;
use crate::engine::Event;
use crate::error::Error;
use crate::record::Facts;
use crate::topology::Plan;

const INTERVAL: Duration = Duration::from_secs(5);

pub(super) fn start(
    plan: Arc<Plan>,
    facts: &Facts,
    clients: Arc<Clients>,
    member: Arc<Member>,
    inbox: Inbox,
    quit: Cancel,
) -> Result<(), Error> {
    let mut known: Vec<_> = facts.0.iter().map(|topic| (topic.id, topic.partitions)).collect();
    let mut next_look = Instant::now() + INTERVAL;
    let mut misses = vec![0; known.len()];
    let (mut looks_with_orphans, mut was_whole) = (0, false);
    let watch = move || {
        while !quit.is_cancelled() {
            std::thread::sleep(Duration::from_millis(500));
            if Instant::now() < next_look {
                continue;
            }
            next_look = Instant::now() + INTERVAL;
            member.metadata(&plan.topics[0]).iter().for_each(|metadata| clients.note_brokers(metadata));
            let all: i32 = plan.streams.iter().map(|stream| known[stream.input.0].1).sum();
            let owned = (!was_whole).then(|| member.count_owned_after_a_restart(&plan.config.application_id)).flatten();
            let has_orphans = owned.is_some_and(|owned| owned < all as usize);
            was_whole |= owned.is_some() && !has_orphans;
            match std::mem::take(&mut looks_with_orphans) {
                2 => member.also_subscribe_to(None),
                // Not at the first look, which may fall within an ordinary handover.
                1 if has_orphans => {
                    tracing::warn!("some partitions have no owner; asking the group for a rebalance");
                    member.also_subscribe_to(Some(plan.name(plan.streams[0].orders)));
                    looks_with_orphans = 2;
                }
                _ => looks_with_orphans = has_orphans.into(),
            }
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
                        inbox.fail(super::globals::has_changed(&name));
                    }
                    tracing::warn!(topic = name, "a topic was made again or has grown; checking what that means");
                    inbox.report(Event::Doubt);
                }
            }
        }
    };
    super::spawn("watch", watch).map(drop)
}
