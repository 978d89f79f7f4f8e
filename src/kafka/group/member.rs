//! The consumer that belongs to the group. It answers rebalances and never fetches, so a revoke
//! that waits for a handover does not stall the partitions that stay.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rdkafka::TopicPartitionList;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, ConsumerGroupMetadata};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::metadata::Metadata;
use rdkafka::types::RDKafkaRespErr;

use super::tenure::{Change, Membership, Reaction, Tenure};
use crate::config::GroupProtocol;
use crate::engine::Event;
use crate::error::Error;
use crate::hush::Hush;
use crate::ids::{Partition, TaskId};
use crate::kafka::client::clients::Clients;
use crate::kafka::client::connect;
use crate::kafka::client::logger::{Logger, logs_through_logger};
use crate::kafka::client::patience::{Cancel, REQUEST_TIMEOUT, TWIN, hopeless};
use crate::kafka::native::{Described, describe_topics, member_epoch, member_id};
use crate::kafka::{Inbox, Mail};
use crate::sync::lock;
use crate::topology::Plan;

const FIRST_COMPLAINT: Duration = Duration::from_secs(15);

/// A member can leave only once the rebalance under way has ended.
const LONGEST_LEAVE: Duration = Duration::from_secs(5);

/// librdkafka joins at most once a second, so under the classic protocol nobody can be given a revoked partition
/// sooner than that. Its owner goes on with it for most of that time.
const LINGER: Duration = Duration::from_millis(600);

/// Between polls, until the group has been still for `SETTLED`.
const POLL: Duration = Duration::from_millis(100);
const SETTLED: Duration = Duration::from_secs(3);

struct Context {
    logger: Logger,
    inbox: Inbox,
    /// Indexed by stream.
    inputs: Vec<String>,
    tenure: Mutex<Tenure>,
    owes_answer: AtomicBool,
    is_classic: bool,
    rebalances: AtomicUsize,
    /// A revoke, and when the engine is to hear of it.
    lingering: Mutex<Option<(Instant, Mail)>>,
}

logs_through_logger!(Context);

impl ConsumerContext for Context {
    fn rebalance(&self, consumer: &BaseConsumer<Self>, kind: RDKafkaRespErr, list: &mut TopicPartitionList) {
        let task_of = |element: rdkafka::topic_partition_list::TopicPartitionListElem<'_>| {
            let stream = self.inputs.iter().position(|input| input == element.topic())?;
            Some(TaskId { stream, partition: Partition(element.partition()) })
        };
        let tasks: Vec<_> = list.elements().into_iter().filter_map(task_of).collect();
        self.rebalances.fetch_add(1, SeqCst);
        crate::telemetry::note_rebalance();
        let is_assign = kind == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
        let change = match is_assign {
            true => Change::Assign(tasks.len()),
            false if consumer.assignment_lost() => Change::Lose(tasks.len()),
            false => Change::Revoke(tasks.len()),
        };
        // Held to the end, so that `close` finds a revoke either owed or answered.
        let mut tenure = lock(&self.tenure);
        let reaction = tenure.handle(change, member_id(consumer.client()));
        let mail = |event| Mail::Rebalanced(tenure.membership.clone(), event);
        self.owes_answer.store(!is_assign, SeqCst);
        match reaction {
            Reaction::PassOn if is_assign => self.assign(&tenure, tasks),
            Reaction::PassOn => {
                tracing::info!(partitions = ?numbers(&tasks), "handing over");
                let linger = if self.is_classic { LINGER } else { Duration::ZERO };
                return *lock(&self.lingering) = Some((Instant::now() + linger, mail(Event::Revoked(tasks))));
            }
            Reaction::Lose | Reaction::LoseAndUnsubscribe => {
                tracing::warn!("the group went on without this instance, which will rejoin");
                *lock(&self.lingering) = None;
                self.inbox.send(mail(Event::Lost));
                if reaction == Reaction::LoseAndUnsubscribe {
                    consumer.unsubscribe();
                }
            }
            Reaction::Subscribe => subscribe(consumer, None).unwrap_or_else(|error| self.inbox.fail(error)),
            Reaction::Ignore => {}
        }
        // A loss too: until it is answered, librdkafka sends heartbeats with no member id, and a broker
        // that still knows the instance takes those for a twin's.
        if is_assign {
            warn_if_failed(consumer.incremental_assign(&TopicPartitionList::new()));
        } else {
            answer_revoke(consumer);
        }
    }
}

impl Context {
    fn assign(&self, tenure: &Tenure, tasks: Vec<TaskId>) {
        tracing::info!(partitions = ?numbers(&tasks), "assigned");
        self.inbox.send(Mail::Rebalanced(tenure.membership.clone(), Event::Assigned(tasks)));
    }
}

fn numbers(tasks: &[TaskId]) -> Vec<i32> {
    tasks.iter().map(|task| task.partition.0).collect()
}

/// An assignment is a version and a list of topics, each with its name and a list of partitions.
fn count_assigned(assignment: &[u8]) -> Option<usize> {
    let mut rest = assignment.get(2..)?;
    let number = |rest: &mut &[u8], bytes| {
        Some(rest.split_off(..bytes)?.iter().fold(0, |sum, &byte| sum << 8 | usize::from(byte)))
    };
    let topics = number(&mut rest, 4)?;
    let count_of_topic = |_| {
        let name = number(&mut rest, 2)?;
        rest.split_off(..name)?;
        number(&mut rest, 4).filter(|count| rest.split_off(..count.saturating_mul(4)).is_some())
    };
    (0..topics).map(count_of_topic).sum()
}

fn subscribe(consumer: &BaseConsumer<Context>, extra: Option<&str>) -> Result<(), Error> {
    let inputs: Vec<_> = consumer.context().inputs.iter().map(String::as_str).chain(extra).collect();
    consumer.subscribe(&inputs).map_err(|error| Error::Kafka(format!("cannot subscribe: {error}. Start again.")))
}

fn answer_revoke(consumer: &BaseConsumer<Context>) {
    if consumer.context().owes_answer.swap(false, SeqCst) {
        warn_if_failed(consumer.incremental_unassign(&TopicPartitionList::new()));
    }
}

fn warn_if_failed(answered: Result<(), KafkaError>) {
    if let Err(error) = answered {
        tracing::warn!(%error, "cannot answer a rebalance");
    }
}

pub(in crate::kafka) struct Member(BaseConsumer<Context>);

impl Member {
    /// Joins the group, and stays until `quit`.
    pub(in crate::kafka) fn join(
        plan: &Plan,
        clients: &Clients,
        inbox: &Inbox,
        quit: &Cancel,
    ) -> Result<Arc<Self>, Error> {
        let context = Context {
            logger: clients.logger(),
            inbox: inbox.clone(),
            inputs: plan.streams.iter().map(|stream| plan.name(stream.input).to_owned()).collect(),
            tenure: Mutex::default(),
            owes_answer: AtomicBool::new(false),
            is_classic: plan.config.group_protocol == GroupProtocol::Classic,
            rebalances: AtomicUsize::new(0),
            lingering: Mutex::default(),
        };
        let settings = clients.member();
        let member = Arc::new(Self(connect::create(&settings, context)?));
        // A heartbeat goes out only when a poll comes after its interval has passed.
        let heartbeat = settings.get("heartbeat.interval.ms").and_then(|ms| ms.parse().ok()).unwrap_or(0);
        let settled_poll = Duration::from_millis(heartbeat).clamp(POLL, 5 * POLL) + POLL / 10;
        subscribe(&member.0, None)?;

        let (polled, quit) = (member.clone(), quit.clone());
        crate::kafka::spawn("member", move || {
            let (mut last_in_group, mut complaints) = (Instant::now(), Hush::default());
            let (mut rebalances, mut last_change) = (0, Instant::now());
            while !quit.is_cancelled() {
                polled.poll(if last_change.elapsed() < SETTLED { POLL } else { settled_poll });
                let context = polled.0.context();
                let has_joined = lock(&context.tenure).has_joined;
                if std::mem::replace(&mut rebalances, context.rebalances.load(SeqCst)) != rebalances || !has_joined {
                    last_change = Instant::now();
                }
                if has_joined {
                    last_in_group = Instant::now();
                } else if last_in_group.elapsed() >= FIRST_COMPLAINT && complaints.allows(crate::kafka::now().unix_ms) {
                    tracing::warn!(
                        "not in the group yet: its coordinator is down, it waits for another member, or the group \
                         protocol is consumer and the broker is older than 4.0"
                    );
                }
            }
        })?;
        Ok(member)
    }

    fn poll(&self, timeout: Duration) {
        if let Some((_, revoke)) = lock(&self.0.context().lingering).take_if(|(due, _)| *due <= Instant::now()) {
            self.0.context().inbox.send(revoke);
        }
        // Asking also wakes librdkafka's thread, which on its own may sleep for a second with a heartbeat due.
        let is_in_group = member_epoch(self.0.client()) > 0;
        if is_in_group && !self.0.context().is_classic {
            self.note_joined();
        }
        let Some(Err(error)) = self.0.poll(timeout) else { return };
        let stop = match self.0.client().fatal_error() {
            // Only here does it mean a twin. A commit gets it too when this member has just rejoined.
            Some((Code::FencedInstanceId, _)) => Some(Error::Kafka(format!("cannot stay in the group. {TWIN}"))),
            Some((code, reason)) => hopeless("stay in the group", &KafkaError::Global(code))
                .or_else(|| Some(Error::Kafka(format!("cannot stay in the group: {reason}. Start again.")))),
            None => hopeless("join the group", &error),
        };
        stop.into_iter().for_each(|error| self.0.context().inbox.fail(error));
    }

    /// Under KIP-848 nothing tells a member that it has joined, unless it is given a partition.
    fn note_joined(&self) {
        let context = self.0.context();
        let mut tenure = lock(&context.tenure);
        if !tenure.has_joined && tenure.handle(Change::Assign(0), member_id(self.0.client())) == Reaction::PassOn {
            context.assign(&tenure, Vec::new());
        }
    }

    /// What lets the broker refuse a former owner's commit. `None` once the partitions are lost.
    pub(in crate::kafka) fn proof(&self, done_in: &Membership) -> Option<ConsumerGroupMetadata> {
        let is_current = || {
            !done_in.id.is_empty()
                && !self.0.assignment_lost()
                && member_id(self.0.client()) == done_in.id
                && lock(&self.0.context().tenure).membership == *done_in
        };
        self.0.group_metadata().filter(|_| is_current())
    }

    pub(in crate::kafka) fn metadata(&self, topic: &str) -> KafkaResult<Metadata> {
        self.0.fetch_metadata(Some(topic), REQUEST_TIMEOUT)
    }

    pub(in crate::kafka) fn describe(&self, topics: &[String]) -> KafkaResult<Described> {
        describe_topics(self.0.client(), topics, REQUEST_TIMEOUT)
    }

    /// How many partitions have an owner. `None` unless this member may be what they wait for.
    ///
    /// A handover takes two rounds, and the member that gives partitions up must begin the second. If it is killed
    /// between them, its next process takes its place with no rebalance, and nobody would ever own those partitions.
    pub(in crate::kafka) fn count_owned_after_a_restart(&self, group: &str) -> Option<usize> {
        let Context { is_classic, rebalances, .. } = &**self.0.context();
        // Not by DescribeConsumerGroups: if that times out before it finds the coordinator, librdkafka 2.16 aborts the process.
        let list = (*is_classic && rebalances.load(SeqCst) == 1)
            .then(|| self.0.fetch_group_list(Some(group), REQUEST_TIMEOUT))?
            .ok()?;
        let members = list.groups().first().filter(|it| it.state() == "Stable")?.members();
        members.iter().map(|member| count_assigned(member.assignment()?)).sum()
    }

    /// A change of this is librdkafka's only way to begin a rebalance and give nothing up.
    pub(in crate::kafka) fn also_subscribe_to(&self, topic: Option<&str>) {
        let tenure = lock(&self.0.context().tenure);
        if tenure.is_member() {
            subscribe(&self.0, topic).unwrap_or_else(|error| self.0.context().inbox.fail(error));
        }
    }

    /// A revoke that came after a loss is not the one that is meant.
    pub(in crate::kafka) fn release(&self, meant_in: &Membership) {
        let tenure = lock(&self.0.context().tenure);
        if tenure.membership == *meant_in {
            answer_revoke(&self.0);
        }
    }

    /// A static member that merely closes keeps its partitions until its session ends.
    pub(in crate::kafka) fn leave(&self, deadline: Instant) {
        self.close();
        let (context, deadline) = (self.0.context(), deadline.min(Instant::now() + LONGEST_LEAVE));
        let wait_until = |has_happened: &dyn Fn() -> bool| {
            while !has_happened() && self.0.client().fatal_error().is_none() && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(2));
            }
        };
        wait_until(&|| lock(&context.tenure).has_joined);
        self.0.unsubscribe();
        // Under the other protocol the id stays.
        wait_until(&|| {
            (!context.is_classic || member_id(self.0.client()).is_empty()) && lock(&context.tenure).partitions == 0
        });
        // The request to leave follows the answer, and nothing tells when it has gone out.
        std::thread::sleep(Duration::from_millis(100));
    }

    fn close(&self) {
        lock(&self.0.context().tenure).close();
        answer_revoke(&self.0);
    }
}

impl Drop for Member {
    /// The consumer's own drop waits until a last revoke is answered.
    fn drop(&mut self) {
        self.close();
    }
}
