//! Asks the cluster for offsets: the group's, and the ends of partitions.

use std::sync::Arc;

use rdkafka::TopicPartitionList;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::topic_partition_list::TopicPartitionListElem as Element;

use crate::ids::{Offset, Place};
use crate::kafka::client::logger::{Logger, serve};
use crate::kafka::client::patience::{Patience, REQUEST_TIMEOUT};
use crate::restore::{GroupOffset, Interrupted};
use crate::topology::Plan;

#[derive(Clone, Copy)]
pub(in crate::kafka) enum View {
    /// Waits for an open transaction, or stops at it.
    Stable,
    Latest,
}

#[derive(Clone)]
pub(in crate::kafka) struct Inquiry {
    pub(in crate::kafka) plan: Arc<Plan>,
    pub(in crate::kafka) patience: Patience,
    /// Indexed by view: `read_committed` and `read_uncommitted`.
    pub(in crate::kafka) consumers: [Arc<BaseConsumer<Logger>>; 2],
}

impl Inquiry {
    pub(in crate::kafka) fn group_offsets(
        &self,
        view: View,
        places: &[Place],
    ) -> Result<Vec<Option<GroupOffset>>, Interrupted> {
        let doing = "read the group's offsets, which wait for any open transaction of a former owner";
        let request = |list| self.consumers[view as usize].committed_offsets(list, REQUEST_TIMEOUT);
        self.ask(doing, places, rdkafka::Offset::Invalid, request, |element| {
            Ok(offset_of(element).map(|offset| GroupOffset { offset, metadata: element.metadata().to_owned() }))
        })
    }

    /// `end` is `Beginning` or `End`.
    pub(in crate::kafka) fn ends(
        &self,
        view: View,
        places: &[Place],
        end: rdkafka::Offset,
    ) -> Result<Vec<Offset>, Interrupted> {
        let request = |list| self.consumers[view as usize].offsets_for_times(list, REQUEST_TIMEOUT);
        self.ask("find the ends of partitions", places, end, request, |element| {
            offset_of(element).ok_or(KafkaError::OffsetFetch(Code::OffsetNotAvailable))
        })
    }

    pub(in crate::kafka) fn offsets_by_time(
        &self,
        places: &[Place],
        time: i64,
    ) -> Result<Vec<Option<Offset>>, Interrupted> {
        let request = |list| self.consumers[View::Latest as usize].offsets_for_times(list, REQUEST_TIMEOUT);
        self.ask("find offsets by time", places, rdkafka::Offset::Offset(time), request, |it| Ok(offset_of(it)))
    }

    pub(in crate::kafka) fn serve(&self) {
        self.consumers.iter().for_each(|consumer| serve(consumer));
    }

    /// Sends a list of the places, and reads the reply for each one.
    fn ask<T>(
        &self,
        doing: &str,
        places: &[Place],
        offset: rdkafka::Offset,
        request: impl Fn(TopicPartitionList) -> KafkaResult<TopicPartitionList>,
        read: impl Fn(&Element<'_>) -> KafkaResult<T>,
    ) -> Result<Vec<T>, Interrupted> {
        if places.is_empty() {
            return Ok(Vec::new());
        }
        self.patience.until_done(doing, || {
            self.serve();
            let mut list = TopicPartitionList::with_capacity(places.len());
            places.iter().try_for_each(|&(topic, partition)| {
                list.add_partition_offset(self.plan.name(topic), partition.0, offset)
            })?;
            let reply = request(list)?;
            let answer = |&(topic, partition): &Place| {
                let element = reply
                    .find_partition(self.plan.name(topic), partition.0)
                    .ok_or(KafkaError::OffsetFetch(Code::UnknownPartition))?;
                element.error().and_then(|()| read(&element))
            };
            places.iter().map(answer).collect()
        })
    }
}

fn offset_of(element: &Element<'_>) -> Option<Offset> {
    element.offset().to_raw().filter(|&offset| offset >= 0).map(Offset)
}
