//! The consumer that belongs to the group. It answers rebalances and never fetches, so a revoke
//! that waits for a handover does not stall the partitions that stay.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use rdkafka::TopicPartitionList;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, ConsumerGroupMetadata};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::types::RDKafkaRespErr;

use super::clients::{self, Clients};
use super::logger::{Logger, logs_through_logger};
use super::native::{Described, describe_topics, member_id};
use super::patience::{Cancel, REQUEST_TIMEOUT, hopeless};
use super::{Inbox, Mail};
use crate::engine::Event;
use crate::error::Error;
use crate::ids::{Partition, TaskId};
use crate::topology::Plan;

struct Context {
    logger: Logger,
    inbox: Inbox,
    /// Indexed by stream.
    inputs: Vec<String>,
    losses: AtomicU64,
    owes_answer: AtomicBool,
    /// Nothing more will be committed, so a revoke is answered at once.
    is_closing: AtomicBool,
    has_left: AtomicBool,
}

logs_through_logger!(Context);

impl ConsumerContext for Context {
    fn rebalance(&self, consumer: &BaseConsumer<Self>, kind: RDKafkaRespErr, list: &mut TopicPartitionList) {
        let task_of = |element: rdkafka::topic_partition_list::TopicPartitionListElem<'_>| {
            let stream = self.inputs.iter().position(|input| input == element.topic())?;
            Some(TaskId { stream, partition: Partition(element.partition()) })
        };
        let tasks: Vec<_> = list.elements().into_iter().filter_map(task_of).collect();
        let partitions: Vec<_> = tasks.iter().map(|task| task.partition.0).collect();
        let is_assign = kind == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
        let is_loss = !is_assign && consumer.assignment_lost();
        self.losses.fetch_add(is_loss.into(), SeqCst);
        self.inbox.send(Mail::Membership(membership(consumer)));
        if is_assign {
            tracing::info!(?partitions, "assigned");
            self.inbox.report(Event::Assigned(tasks));
            return warn_if_failed(consumer.incremental_assign(&TopicPartitionList::new()));
        }
        self.owes_answer.store(true, SeqCst);
        if self.is_closing.load(SeqCst) {
            answer_revoke(consumer);
            self.has_left.store(true, SeqCst);
        } else if is_loss {
            tracing::warn!(?partitions, "the group went on without this instance, which will rejoin");
            self.inbox.report(Event::Lost);
            // Until it is answered, librdkafka sends heartbeats with no member id, and a broker
            // that still knows the instance takes those for a twin's.
            answer_revoke(consumer);
        } else {
            tracing::info!(?partitions, "handing over");
            self.inbox.report(Event::Revoked(tasks));
        }
    }
}

/// An unbroken stretch in the group. Work counts only under the one it was done in, since the
/// broker does not check who owns a partition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Membership {
    /// A member evicted in mid-rebalance is never told of a loss, and only gets a new id.
    id: String,
    losses: u64,
}

fn membership(consumer: &BaseConsumer<Context>) -> Membership {
    Membership { id: member_id(consumer.client()), losses: consumer.context().losses.load(SeqCst) }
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

pub(super) struct Member(BaseConsumer<Context>);

impl Member {
    /// Joins the group, and stays until `quit`.
    pub(super) fn join(plan: &Plan, clients: &Clients, inbox: &Inbox, quit: &Cancel) -> Result<Arc<Self>, Error> {
        let inputs: Vec<_> = plan.streams.iter().map(|stream| plan.name(stream.input)).collect();
        let (logger, losses, owes_answer, is_closing, has_left) = Default::default();
        let context = Context {
            logger,
            inbox: inbox.clone(),
            inputs: inputs.iter().map(|&input| input.into()).collect(),
            losses,
            owes_answer,
            is_closing,
            has_left,
        };
        let member = Arc::new(Self(clients::create(&clients.member(), context)?));
        member.0.subscribe(&inputs).map_err(|error| Error::Kafka(format!("cannot subscribe: {error}")))?;

        let (polled, quit) = (member.clone(), quit.clone());
        super::spawn("member", move || {
            while !quit.is_cancelled() {
                polled.poll();
            }
        })?;
        Ok(member)
    }

    fn poll(&self) {
        let Some(Err(error)) = self.0.poll(Duration::from_millis(100)) else { return };
        let stop = match self.0.client().fatal_error() {
            Some((code, reason)) => hopeless("stay in the group", &KafkaError::Global(code))
                .or_else(|| Some(Error::Kafka(format!("cannot stay in the group: {reason}. Start again.")))),
            None => hopeless("join the group", &error),
        };
        stop.into_iter().for_each(|error| self.0.context().inbox.fail(error));
    }

    /// What lets the broker refuse a former owner's commit. `None` once the partitions are lost.
    pub(super) fn proof(&self, done_in: &Membership) -> Option<ConsumerGroupMetadata> {
        let is_current = || !done_in.id.is_empty() && !self.0.assignment_lost() && membership(&self.0) == *done_in;
        self.0.group_metadata().filter(|_| is_current())
    }

    pub(super) fn describe(&self, topics: &[String]) -> KafkaResult<Described> {
        describe_topics(self.0.client(), topics, REQUEST_TIMEOUT)
    }

    pub(super) fn release(&self) {
        answer_revoke(&self.0);
    }

    /// A static member that merely closes keeps its partitions until its session ends.
    pub(super) fn leave(&self, deadline: Instant) {
        let context = self.0.context();
        context.is_closing.store(true, SeqCst);
        answer_revoke(&self.0);
        self.0.unsubscribe();
        // No revoke comes to a member that has no partition.
        let deadline = deadline.min(Instant::now() + Duration::from_secs(1));
        while !context.has_left.load(SeqCst) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(2));
        }
        // The request to leave follows the answer, and nothing tells when it has gone out.
        std::thread::sleep(Duration::from_millis(100));
    }
}

impl Drop for Member {
    /// The consumer's own drop waits until a last revoke is answered.
    fn drop(&mut self) {
        self.0.context().is_closing.store(true, SeqCst);
        answer_revoke(&self.0);
    }
}
