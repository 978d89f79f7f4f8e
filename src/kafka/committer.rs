//! Writes each batch in one transaction.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::producer::{DeliveryResult, Producer, ProducerContext};
use rdkafka::{Message, TopicPartitionList};

use super::client::clients::{Clients, TRANSACTION_TIMEOUT};
use super::client::connect;
use super::client::logger::{Logger, logs_through_logger};
use super::client::patience::{Patience, REQUEST_TIMEOUT, TWIN, code_of, hopeless};
use super::group::member::Member;
use super::group::tenure::Membership;
use super::native::Writer;
use super::{Inbox, Worker};
use crate::engine::{Batch, CommitEnd, Event};
use crate::error::Error;
use crate::hush::Hush;
use crate::ids::Offset;
use crate::record::{Facts, HeaderBuf, Outgoing};
use crate::restore::Interrupted;
use crate::store::Log;
use crate::sync::lock;
use crate::topology::{Plan, Role};

/// On each transaction's first record in a ledger: the transactional id, for whoever finds it left open.
pub(super) const WRITER_HEADER: &str = "umavez.writer";

/// Timeouts and takeovers cannot fence a producer this often. A member that is not static has no other sign of a twin.
const TWIN_FENCES: (usize, Duration) = (5, Duration::from_secs(30));

/// When the group's coordinator dies, librdkafka may give up its search for the new one and then wait for ever,
/// whatever its timeout. So offsets are sent from another thread, which can be left behind.
const OFFSETS_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) enum Order {
    /// With the latest that is known of the topics.
    Renew(Facts),
    /// With the membership in which its tasks were restored, and the instance's bulletin.
    Commit(Batch, Membership, Arc<str>),
}

/// Learns where the last record of each changelog landed.
struct Context {
    logger: Logger,
    ends: Mutex<Vec<[Option<Offset>; 2]>>,
}

logs_through_logger!(Context);

const UNTAGGED: usize = usize::MAX;

impl ProducerContext for Context {
    type DeliveryOpaque = usize;

    /// A failed delivery needs no note: it makes the commit fail.
    fn delivery(&self, result: &DeliveryResult<'_>, tag: usize) {
        if tag != UNTAGGED
            && let Ok(message) = result
            && let Some(end) = lock(&self.ends).as_flattened_mut().get_mut(tag)
        {
            // The offset of a retried write may be unknown. An older position only costs a catch-up.
            *end = Some(Offset(message.offset()).next()).filter(|&end| end > Offset(0));
        }
    }
}

/// One producer, and the thread that sends its offsets.
struct Line {
    writer: Writer<Context>,
    courier: Worker<Box<dyn FnOnce() + Send>>,
}

pub(super) struct Committer {
    plan: Arc<Plan>,
    clients: Arc<Clients>,
    member: Arc<Member>,
    inbox: Inbox,
    patience: Patience,
    max_batch_bytes: usize,
    line: Option<Line>,
    fences: VecDeque<Instant>,
    renewals: Hush,
}

impl Committer {
    pub(super) fn new(
        plan: Arc<Plan>,
        clients: Arc<Clients>,
        member: Arc<Member>,
        inbox: Inbox,
        patience: Patience,
    ) -> Self {
        Self {
            plan,
            clients,
            member,
            inbox,
            patience,
            max_batch_bytes: 0,
            line: None,
            fences: VecDeque::new(),
            renewals: Hush::default(),
        }
    }

    pub(super) fn obey(&mut self, order: Order) {
        match order {
            Order::Renew(facts) => {
                let written =
                    self.plan.streams.iter().flat_map(|stream| stream.topics()).filter(|&(role, topic)| {
                        role != Role::Global && (role != Role::Input || facts[topic].may_write)
                    });
                self.max_batch_bytes = written.map(|(_, topic)| facts[topic].max_bytes).min().unwrap_or(1);
                self.renew();
                self.inbox.report(Event::ProducerReady);
            }
            Order::Commit(batch, membership, bulletin) => {
                let (end, may_have_retried) = self.commit(&batch, &membership, &bulletin);
                let goes_on = !matches!(end, CommitEnd::Failed);
                if !goes_on {
                    self.look_for_a_twin();
                }
                self.inbox.report(Event::CommitEnded(end));
                if may_have_retried && goes_on {
                    if self.renewals.allows(super::now().unix_ms) {
                        tracing::info!("a transaction was slow to end, so the producer is renewed");
                    }
                    self.renew();
                }
            }
        }
    }

    fn look_for_a_twin(&mut self) {
        let (count, within) = TWIN_FENCES;
        let fatal = self.line.as_ref().and_then(|line| line.writer.producer().client().fatal_error());
        self.fences.retain(|fenced| fenced.elapsed() < within);
        self.fences.extend(matches!(fatal, Some((Code::Fenced, _))).then(Instant::now));
        if self.fences.len() >= count {
            self.inbox.fail(Error::Kafka(format!("the producer was fenced {count} times in {within:?}. {TWIN}")));
        }
    }

    fn renew(&mut self) {
        self.line.take().into_iter().for_each(super::discard);
        match self.connect() {
            Ok(line) => self.line = Some(line),
            Err(Interrupted::Failed(error)) => self.inbox.fail(error),
            Err(Interrupted::Cancelled) => {}
        }
    }

    fn connect(&self) -> Result<Line, Interrupted> {
        let settings = self.clients.transactional(&self.clients.identity, self.max_batch_bytes);
        let make = || -> Result<_, Error> {
            let producer =
                connect::create(&settings, Context { logger: self.clients.logger(), ends: Mutex::default() })?;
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
            connect::init_transactions(writer.producer(), &self.plan.topics, REQUEST_TIMEOUT)
        })?;
        Ok(Line { writer, courier: Worker::start("offsets", |errand: Box<dyn FnOnce() + Send>| errand())? })
    }

    /// Also says whether the transaction's end took long enough to hide a retry.
    fn commit(&self, batch: &Batch, membership: &Membership, bulletin: &str) -> (CommitEnd, bool) {
        let Some(line) = &self.line else { return (CommitEnd::Failed, false) };
        let producer = line.writer.producer();
        let written = self.write(line, batch, membership, bulletin);
        let ending = Instant::now();
        let end = match written.and_then(|()| producer.commit_transaction(TRANSACTION_TIMEOUT)) {
            Ok(()) => CommitEnd::Committed(std::mem::take(&mut lock(&producer.context().ends))),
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
        (end, connect::must_be_replaced(ending))
    }

    fn write(
        &self,
        Line { writer, courier }: &Line,
        batch: &Batch,
        membership: &Membership,
        bulletin: &str,
    ) -> KafkaResult<()> {
        let producer = writer.producer();
        producer.begin_transaction()?;
        *lock(&producer.context().ends) = vec![[None; 2]; batch.len()];
        let mut offsets = TopicPartitionList::with_capacity(batch.len());
        let mut signature = HeaderBuf::default();
        signature.add(WRITER_HEADER, &self.clients.identity);
        for (index, part) in batch.iter().enumerate() {
            for (log, records) in part.logs.iter().enumerate() {
                for (position, record) in records.iter().enumerate() {
                    let is_signed = log == Log::Ledger as usize && position == 0;
                    let record = if is_signed { Outgoing { headers: signature.view(), ..record } } else { record };
                    writer.send(record, if position + 1 == records.len() { 2 * index + log } else { UNTAGGED })?;
                }
            }
            part.outputs.iter().try_for_each(|record| writer.send(record, UNTAGGED))?;
            for (topic, offset, stamp) in part.offsets(&self.plan) {
                let mut element = offsets.add_partition(self.plan.name(topic), part.task.partition.0);
                element.set_offset(rdkafka::Offset::Offset(offset.0))?;
                let bulletin = if stamp.is_of_a_joined_input() { "" } else { bulletin };
                element.set_metadata(stamp.write(&self.clients.identity, bulletin));
            }
        }
        writer.flush(TRANSACTION_TIMEOUT)?;
        // Taken last, since a rebalance makes it stale.
        let proof = self.member.proof(membership).ok_or(KafkaError::Global(Code::AssignmentLost))?;
        let (producer, (reply, replied)) = (producer.clone(), mpsc::channel());
        courier.order(Box::new(move || {
            _ = reply.send(producer.send_offsets_to_transaction(&offsets, &proof, OFFSETS_TIMEOUT))
        }));
        replied.recv_timeout(OFFSETS_TIMEOUT).unwrap_or(Err(KafkaError::ConsumerCommit(Code::OperationTimedOut)))
    }
}
