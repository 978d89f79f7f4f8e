//! Writes each batch in one transaction.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::producer::{DeliveryResult, Producer, ProducerContext};
use rdkafka::{Message, TopicPartitionList};

use super::Inbox;
use super::clients::{self, Clients, SHORTEST_RETRY, TRANSACTION_TIMEOUT};
use super::logger::{Logger, logs_through_logger};
use super::member::{Member, Membership};
use super::native::Writer;
use super::patience::{Patience, REQUEST_TIMEOUT, code_of, hopeless};
use crate::engine::{Batch, CommitEnd, Event};
use crate::error::Error;
use crate::ids::Offset;
use crate::restore::Interrupted;
use crate::topology::{Facts, Plan, Role};

pub(super) enum Order {
    /// With the latest that is known of the topics.
    Renew(Facts),
    /// With the membership in which its tasks were restored.
    Commit(Batch, Membership),
}

/// Learns where the last record of each changelog landed.
#[derive(Default)]
struct Context {
    logger: Logger,
    ends: Mutex<Vec<[Option<Offset>; 2]>>,
}

logs_through_logger!(Context);

const UNTAGGED: usize = usize::MAX;

impl Context {
    fn ends(&self) -> MutexGuard<'_, Vec<[Option<Offset>; 2]>> {
        self.ends.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ProducerContext for Context {
    type DeliveryOpaque = usize;

    /// A failed delivery needs no note: it makes the commit fail.
    fn delivery(&self, result: &DeliveryResult<'_>, tag: usize) {
        if tag != UNTAGGED
            && let Ok(message) = result
            && let Some(end) = self.ends().as_flattened_mut().get_mut(tag)
        {
            // The offset of a retried write may be unknown. An older position only costs a catch-up.
            *end = Some(Offset(message.offset()).next()).filter(|&end| end > Offset(0));
        }
    }
}

pub(super) struct Committer {
    plan: Arc<Plan>,
    clients: Arc<Clients>,
    member: Arc<Member>,
    inbox: Inbox,
    patience: Patience,
    max_batch_bytes: usize,
    writer: Option<Writer<Context>>,
}

impl Committer {
    pub(super) fn new(
        plan: Arc<Plan>,
        clients: Arc<Clients>,
        member: Arc<Member>,
        inbox: Inbox,
        patience: Patience,
    ) -> Self {
        Self { plan, clients, member, inbox, patience, max_batch_bytes: 0, writer: None }
    }

    pub(super) fn obey(&mut self, order: Order) {
        match order {
            Order::Renew(facts) => {
                let written = self
                    .plan
                    .streams
                    .iter()
                    .flat_map(|stream| stream.topics())
                    .filter(|&(role, _)| role != Role::Input);
                self.max_batch_bytes = written.map(|(_, topic)| facts[topic].max_bytes).min().unwrap_or(1);
                self.renew();
                self.inbox.report(Event::ProducerReady);
            }
            Order::Commit(batch, membership) => {
                let (end, may_have_retried) = self.commit(&batch, &membership);
                let goes_on = !matches!(end, CommitEnd::Failed);
                self.inbox.report(Event::CommitEnded(end));
                // librdkafka repeats EndTxn in silence, and the first copy, if only delayed, would end
                // the next transaction (KAFKA-17754). A new epoch makes the broker refuse it.
                if may_have_retried && goes_on {
                    tracing::info!("a transaction was slow to end, so the producer is renewed");
                    self.renew();
                }
            }
        }
    }

    fn renew(&mut self) {
        self.writer.take().into_iter().for_each(super::discard);
        match self.connect() {
            Ok(writer) => self.writer = Some(writer),
            Err(Interrupted::Failed(error)) => self.inbox.fail(error),
            Err(Interrupted::Cancelled) => {}
        }
    }

    fn connect(&self) -> Result<Writer<Context>, Interrupted> {
        let settings = self.clients.transactional(self.max_batch_bytes);
        let make = || -> Result<_, Error> {
            let producer = clients::create(&settings, Context::default())?;
            Writer::new(producer, &self.plan.topics)
                .map_err(|error| Error::Kafka(format!("cannot make a producer: {error}")))
        };
        let mut writer = make()?;
        self.patience.until_done("begin using transactions", || {
            if writer.producer().client().fatal_error().is_some()
                && let Ok(new) = make()
            {
                super::discard(std::mem::replace(&mut writer, new));
            }
            clients::warm_up(writer.producer().client(), &self.plan)?;
            writer.producer().init_transactions(REQUEST_TIMEOUT)
        })?;
        Ok(writer)
    }

    /// Also says whether the transaction's end took long enough to hide a retry.
    fn commit(&self, batch: &Batch, membership: &Membership) -> (CommitEnd, bool) {
        let Some(writer) = &self.writer else { return (CommitEnd::Failed, false) };
        let producer = writer.producer();
        let written = self.write(writer, batch, membership);
        let ending = Instant::now();
        let end = match written.and_then(|()| producer.commit_transaction(TRANSACTION_TIMEOUT)) {
            Ok(()) => CommitEnd::Committed(std::mem::take(&mut producer.context().ends())),
            Err(error) => {
                let is_stale = matches!(code_of(&error), Some(Code::IllegalGeneration | Code::RebalanceInProgress));
                // Where this fails, the next producer ends the transaction, only more slowly.
                if producer.abort_transaction(Duration::from_secs(1)).is_ok() && is_stale {
                    CommitEnd::Refused
                } else {
                    tracing::warn!(%error, "a transaction failed; going back to the last commit");
                    hopeless("commit", &error).into_iter().for_each(|error| self.inbox.fail(error));
                    CommitEnd::Failed
                }
            }
        };
        (end, ending.elapsed() >= SHORTEST_RETRY)
    }

    fn write(&self, writer: &Writer<Context>, batch: &Batch, membership: &Membership) -> KafkaResult<()> {
        let producer = writer.producer();
        producer.begin_transaction()?;
        *producer.context().ends() = vec![[None; 2]; batch.len()];
        let mut offsets = TopicPartitionList::with_capacity(batch.len());
        for (index, part) in batch.iter().enumerate() {
            part.outputs.iter().try_for_each(|record| writer.send(record, UNTAGGED))?;
            for (log, records) in part.logs.iter().enumerate() {
                let tag = |position: usize| if position + 1 == records.len() { 2 * index + log } else { UNTAGGED };
                records.iter().enumerate().try_for_each(|(position, record)| writer.send(record, tag(position)))?;
            }
            let mut offset =
                offsets.add_partition(self.plan.name(self.plan.streams[part.task.stream].input), part.task.partition.0);
            offset.set_offset(rdkafka::Offset::Offset(part.offset.0))?;
            offset.set_metadata(part.stamp.write(&self.clients.identity));
        }
        writer.flush(TRANSACTION_TIMEOUT)?;
        // Taken last, since a rebalance makes it stale.
        let proof = self.member.proof(membership).ok_or(KafkaError::Global(Code::AssignmentLost))?;
        producer.send_offsets_to_transaction(&offsets, &proof, TRANSACTION_TIMEOUT)
    }
}
