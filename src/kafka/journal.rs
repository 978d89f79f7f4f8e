//! The idempotent producer that writes the journal.

use std::sync::Arc;

use rdkafka::Message;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};

use super::Inbox;
use super::client::clients::Clients;
use super::client::connect;
use super::client::logger::{Logger, logs_through_logger};
use super::client::patience::{code_of, hopeless};
use crate::engine::Event;
use crate::engine::journal::JournalWrite;
use crate::error::Error;
use crate::ids::Offset;
use crate::topology::Plan;

struct Context {
    logger: Logger,
    inbox: Inbox,
}

logs_through_logger!(Context);

impl Context {
    /// The producer retries for ever by itself, so either it has died, or the topic is unfit.
    fn failed(&self, serial: usize, topic: &str, error: &KafkaError) {
        if matches!(
            code_of(error),
            Some(
                Code::Fatal
                    | Code::PurgeQueue
                    | Code::PurgeInflight
                    | Code::OutOfOrderSequenceNumber
                    | Code::UnknownProducerId
            )
        ) {
            return self.inbox.report(Event::Journalled(serial, None));
        }
        let otherwise =
            || Error::Kafka(format!("cannot write to {topic}: {error}. Starting again creates and checks the topic."));
        self.inbox.fail(hopeless(format_args!("write to {topic}"), error).unwrap_or_else(otherwise));
        // The instance is stopping, and must not wait for this record.
        self.inbox.report(Event::Journalled(serial, Some(Offset(-1))));
    }
}

impl ProducerContext for Context {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, serial: usize) {
        match result {
            Ok(message) => self.inbox.report(Event::Journalled(serial, Some(Offset(message.offset())))),
            Err((error, message)) => self.failed(serial, message.topic(), error),
        }
    }
}

pub(super) struct JournalWriter {
    plan: Arc<Plan>,
    clients: Arc<Clients>,
    producer: ThreadedProducer<Context>,
}

impl JournalWriter {
    /// `None` for a topology with no call.
    pub(super) fn connect(plan: &Arc<Plan>, clients: &Arc<Clients>, inbox: &Inbox) -> Result<Option<Self>, Error> {
        if plan.externals.is_empty() {
            return Ok(None);
        }
        let producer = make(clients, inbox)?;
        _ = connect::warm_up(producer.client(), &plan.topics);
        Ok(Some(Self { plan: plan.clone(), clients: clients.clone(), producer }))
    }

    pub(super) fn send(&mut self, write: &JournalWrite) -> Result<(), Error> {
        if let Some((_, reason)) = self.producer.client().fatal_error() {
            tracing::warn!(reason, "renewing the journal's producer");
            let renewed = make(&self.clients, &self.producer.context().inbox)?;
            super::discard(std::mem::replace(&mut self.producer, renewed));
        }
        let topic = self.plan.name(self.plan.streams[write.task.stream].journal.unwrap_or_default());
        let record = BaseRecord::<(), [u8], usize>::with_opaque_to(topic, write.serial)
            .partition(write.task.partition.0)
            .payload(&write.bytes);
        if let Err((error, _)) = self.producer.send(record) {
            self.producer.context().failed(write.serial, topic, &error);
        }
        Ok(())
    }
}

fn make(clients: &Clients, inbox: &Inbox) -> Result<ThreadedProducer<Context>, Error> {
    connect::create(&clients.journal(), Context { logger: clients.logger(), inbox: inbox.clone() })
}
