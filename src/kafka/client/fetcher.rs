//! The consumer that reads partitions by hand, each through a queue of its own.

use std::collections::BTreeMap;
use std::sync::Arc;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{ClientConfig, TopicPartitionList};

use super::connect;
use super::logger::Logger;
use super::patience::hopeless;
use crate::error::Error;
use crate::hush::Hush;
use crate::ids::{Offset, Partition};
use crate::kafka::native::Queue;
use crate::topology::Plan;

type Wake = Arc<dyn Fn() + Send + Sync>;

pub(in crate::kafka) struct Reading {
    pub(in crate::kafka) queue: Queue,
    topic: String,
    partition: Partition,
    complaints: Hush,
}

/// The position is no longer in the log. Only a restore can say what that means.
pub(in crate::kafka) struct OutOfRange;

impl std::fmt::Display for Reading {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}[{}]", self.topic, self.partition)
    }
}

impl Reading {
    /// Looks at the error that stopped the queue, if any.
    pub(in crate::kafka) fn check(&mut self) -> Result<Option<OutOfRange>, Error> {
        let Some(code) = self.queue.take_fault() else { return Ok(None) };
        let (doing, error) = (format!("read {self}"), KafkaError::MessageConsumption(code));
        match code {
            Code::AutoOffsetReset
            | Code::OffsetOutOfRange
            | Code::LogTruncation
            | Code::UnknownTopicOrPartition
            | Code::UnknownTopicId => {
                tracing::warn!(%error, "cannot {doing}");
                Ok(Some(OutOfRange))
            }
            // librdkafka goes on after such a batch, and its records would be skipped.
            Code::BadMessage | Code::BadCompression | Code::NotImplemented | Code::InvalidMessage => {
                Err(Error::Kafka(format!(
                    "cannot {doing}: {error}. A batch is damaged: start again, and if it stays so, move the group's offset past it."
                )))
            }
            _ => {
                if self.complaints.allows(crate::kafka::now().unix_ms) {
                    tracing::warn!(%error, "still trying to {doing}");
                }
                hopeless(doing, &error).map_or(Ok(None), Err)
            }
        }
    }
}

/// `Name` is what its user calls a partition.
pub(in crate::kafka) struct Fetcher<Name> {
    pub(in crate::kafka) readings: BTreeMap<Name, Reading>,
    pub(in crate::kafka) consumer: Arc<BaseConsumer<Logger>>,
    wake: Wake,
}

impl<Name: Ord> Fetcher<Name> {
    pub(in crate::kafka) fn new(
        plan: &Plan,
        settings: &ClientConfig,
        logger: Logger,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let consumer = Arc::new(connect::create(settings, logger)?);
        connect::warm_up_consumer(&consumer, plan);
        Ok(Self { readings: BTreeMap::new(), consumer, wake: Arc::new(wake) })
    }

    pub(in crate::kafka) fn start<'a>(
        &mut self,
        from: impl IntoIterator<Item = (Name, &'a str, Partition, Offset)>,
    ) -> Result<(), Error> {
        let mut list = TopicPartitionList::new();
        let split = |(name, topic, partition, offset): (Name, &str, Partition, Offset)| -> KafkaResult<()> {
            let wake = self.wake.clone();
            let queue = Queue::split(&self.consumer, topic, partition, move || wake())?;
            self.readings
                .insert(name, Reading { queue, topic: topic.to_owned(), partition, complaints: Hush::default() });
            list.add_partition_offset(topic, partition.0, rdkafka::Offset::Offset(offset.0))
        };
        from.into_iter().try_for_each(split).and_then(|()| self.consumer.incremental_assign(&list)).map_err(refused)
    }

    pub(in crate::kafka) fn stop(&mut self, is_meant: impl Fn(&Name) -> bool) -> Result<(), Error> {
        let mut list = TopicPartitionList::new();
        for (_, reading) in self.readings.extract_if(.., |name, _| is_meant(name)) {
            list.add_partition(&reading.topic, reading.partition.0);
        }
        if list.count() == 0 { Ok(()) } else { self.consumer.incremental_unassign(&list).map_err(refused) }
    }
}

fn refused(error: KafkaError) -> Error {
    Error::Kafka(format!("the consumer refused a change of partitions: {error}. Start again."))
}
