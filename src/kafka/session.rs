//! Kafka as an operator's command uses it: outside the group, and with no instance's identity or state.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::{Message, TopicPartitionList};

use super::client::clients::Clients;
use super::client::connect;
use super::client::connect::reach_a_broker;
use super::client::logger::{Logger, logs_through_logger};
use super::client::patience::{Cancel, Patience, REQUEST_TIMEOUT, code_of, hopeless};
use super::client::tokens::Tokens;
use super::cluster::inquiry::View;
use super::cluster::remote::Remote;
use super::cluster::topics::Admin;
use super::discard;
use super::native::Writer;
use crate::error::Error;
use crate::ids::{Offset, Place};
use crate::record::Outgoing;
use crate::restore::{Cluster, Interrupted, Point};
use crate::sync::lock;
use crate::topology::Plan;

pub(crate) struct Session {
    pub(crate) admin: Admin,
    pub(crate) remote: Remote,
    plan: Arc<Plan>,
    clients: Arc<Clients>,
    patience: Patience,
}

impl Session {
    /// It must be used on the thread that opens it.
    pub(crate) fn open(plan: Arc<Plan>, tokens: Option<Arc<Tokens>>, cancel: Cancel) -> Result<Self, Error> {
        let clients = Arc::new(Clients::new(&plan.config, "operator", tokens)?);
        let patience = Patience { cancel, limit: Some(plan.config.connect_timeout) };
        reach_a_broker(&plan, &clients, &patience)?;
        let admin = Admin::connect(&plan, &clients, &patience)?;
        Ok(Self { admin, remote: Remote::connect(&plan, &clients, patience.clone())?, plan, clients, patience })
    }

    /// What can be read now: each ends before any open transaction.
    pub(crate) fn stable_extents(&mut self, places: &[Place]) -> Result<Vec<Range<Offset>>, Interrupted> {
        let starts = self.remote.offsets_at(places, Point::Start)?;
        let ends = self.remote.inquiry.ends(View::Stable, places, rdkafka::Offset::End)?;
        Ok(starts.into_iter().zip(ends).map(|(start, end)| start..end).collect())
    }

    /// Shows the consumers partitions that have been added.
    pub(crate) fn refresh(&self) {
        self.remote.inquiry.consumers.iter().for_each(|consumer| connect::warm_up_consumer(consumer, &self.plan));
    }

    pub(crate) fn sleep(&self, length: Duration) -> Result<(), Interrupted> {
        self.patience.cancel.sleep(length)
    }

    /// As Kafka's reset tool does. False if the group has members, when the broker refuses it.
    pub(crate) fn set_offsets(&self, offsets: &BTreeMap<Place, Offset>) -> Result<bool, Interrupted> {
        self.patience.until_done("set the group's offsets", || {
            let mut list = TopicPartitionList::new();
            for (&(topic, partition), offset) in offsets {
                list.add_partition_offset(self.plan.name(topic), partition.0, rdkafka::Offset::Offset(offset.0))?;
            }
            match self.remote.inquiry.consumers[View::Latest as usize].commit(&list, CommitMode::Sync) {
                Err(error) if matches!(code_of(&error), Some(Code::UnknownMemberId | Code::RebalanceInProgress)) => {
                    Ok(false)
                }
                committed => committed.map(|()| true),
            }
        })
    }

    /// Under an id that no instance has.
    pub(crate) fn try_transactions(&self) -> Result<(), Interrupted> {
        let id = &self.clients.identity;
        let producer: ThreadedProducer<_> = connect::create(&self.clients.transactional(id, 1), self.clients.logger())?;
        let tried = self.patience.until_done(&format!("use transactional ids such as {id}"), || {
            connect::init_transactions(&producer, &self.plan.topics, REQUEST_TIMEOUT)
        });
        discard(producer);
        tried
    }

    /// `topics` are those that records will name by their index.
    pub(crate) fn publisher(&self, topics: &[String], max_batch_bytes: usize) -> Result<Publisher, Error> {
        let context = Receipts { logger: self.clients.logger(), last: Mutex::new(Ok(Offset(0))) };
        let producer: ThreadedProducer<_> = connect::create(&self.clients.publisher(max_batch_bytes), context)?;
        _ = connect::warm_up(producer.client(), &self.plan.topics);
        let writer = Writer::new(producer, topics).map_err(|error| unwritten("Kafka", &error))?;
        Ok(Publisher { writer, topics: topics.to_vec(), cancel: self.patience.cancel.clone() })
    }
}

/// Where the last record landed, or the first failure.
struct Receipts {
    logger: Logger,
    last: Mutex<Result<Offset, Error>>,
}

logs_through_logger!(Receipts);

impl ProducerContext for Receipts {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, _: usize) {
        let mut last = lock(&self.last);
        if last.is_ok() {
            *last = result.as_ref().map(|it| Offset(it.offset())).map_err(|(error, it)| unwritten(it.topic(), error));
        }
    }
}

fn unwritten(topic: &str, error: &KafkaError) -> Error {
    let otherwise = || Error::Kafka(format!("cannot write to {topic}: {error}. Run the command again."));
    hopeless(format_args!("write to {topic}"), error).unwrap_or_else(otherwise)
}

/// Writes outside any transaction.
pub(crate) struct Publisher {
    writer: Writer<Receipts>,
    topics: Vec<String>,
    cancel: Cancel,
}

impl Publisher {
    pub(crate) fn send(&self, record: Outgoing<'_>) -> Result<(), Error> {
        self.cancel.check()?;
        self.writer.send(record, 0).map_err(|error| unwritten(&self.topics[record.topic.0], &error))
    }

    /// Gives the offset of the last record.
    pub(crate) fn flush(&self) -> Result<Offset, Interrupted> {
        // Each record has a timeout of its own.
        while self.writer.flush(Duration::from_millis(200)).is_err() {
            self.cancel.check()?;
        }
        Ok(lock(&self.writer.producer().context().last).clone()?)
    }
}
