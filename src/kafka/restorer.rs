//! Answers a restore's questions from the real cluster.

use std::ops::Range;
use std::time::{Duration, Instant};

use rdkafka::TopicPartitionList;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::topic_partition_list::TopicPartitionListElem as Element;

use super::clients::{self, Clients};
use super::fetcher::Fetcher;
use super::logger::Logger;
use super::patience::{Patience, REQUEST_TIMEOUT};
use super::rocks::Rocks;
use super::topics;
use crate::error::Error;
use crate::ids::{Offset, TaskId};
use crate::record::{Feed, Fetched};
use crate::restore::{Cluster, GroupOffset, Interrupted, Place, Point, Reader, restore};
use crate::task::Restored;
use crate::topology::{Facts, Plan};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

pub(super) fn run(
    plan: &Plan,
    clients: &Clients,
    rocks: &Rocks,
    tasks: &[TaskId],
    patience: &Patience,
) -> Result<Vec<Restored>, Interrupted> {
    let (began, thread) = (Instant::now(), std::thread::current());
    let (scout, fetcher) =
        (clients::create(&clients.scout(), Logger::default())?, Fetcher::new(plan, clients, move || thread.unpark())?);
    clients::warm_up_consumer(&scout, plan);
    let mut cluster = Remote { plan, clients, patience, scout, fetcher, records: 0 };
    let restored = restore(plan, &mut cluster, rocks, tasks, super::driver::now().unix_ms);
    if restored.is_ok() {
        tracing::info!(partitions = tasks.len(), records = cluster.records, took = ?began.elapsed(), "restored");
    }
    super::discard((cluster.scout, cluster.fetcher));
    restored
}

/// Its clients last for one restore, so nothing that they prefetched stays in memory.
struct Remote<'a> {
    plan: &'a Plan,
    clients: &'a Clients,
    patience: &'a Patience,
    scout: BaseConsumer<Logger>,
    /// Names a partition by its span.
    fetcher: Fetcher<usize>,
    records: u64,
}

impl Remote<'_> {
    /// Sends a list of the places, and reads the reply for each one.
    fn ask<T>(
        &self,
        doing: &str,
        places: &[Place],
        offset: rdkafka::Offset,
        request: impl Fn(TopicPartitionList) -> KafkaResult<TopicPartitionList>,
        read: impl Fn(&Element<'_>) -> KafkaResult<T>,
    ) -> Result<Vec<T>, Interrupted> {
        self.patience.until_done(doing, || {
            self.fetcher.serve();
            _ = self.scout.poll(Duration::ZERO);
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

    fn group_offsets(
        &self,
        consumer: &BaseConsumer<Logger>,
        places: &[Place],
    ) -> Result<Vec<Option<GroupOffset>>, Interrupted> {
        let request = |list| consumer.committed_offsets(list, REQUEST_TIMEOUT);
        self.ask(
            "read the group's offsets, which wait for any open transaction of a former owner",
            places,
            rdkafka::Offset::Invalid,
            request,
            |element| {
                Ok(offset_of(element).map(|offset| GroupOffset { offset, metadata: element.metadata().to_owned() }))
            },
        )
    }
}

fn offset_of(element: &Element<'_>) -> Option<Offset> {
    element.offset().to_raw().filter(|&offset| offset >= 0).map(Offset)
}

impl Cluster for Remote<'_> {
    fn facts(&mut self) -> Result<Facts, Interrupted> {
        topics::prepare(self.plan, self.clients, self.patience)
    }

    fn stable_offsets(&mut self, places: &[Place]) -> Result<Vec<Option<GroupOffset>>, Interrupted> {
        self.group_offsets(&self.fetcher.consumer, places)
    }

    fn glimpse_offsets(&mut self, places: &[Place]) -> Result<Vec<Option<GroupOffset>>, Interrupted> {
        self.group_offsets(&self.scout, places)
    }

    fn offsets_at(&mut self, places: &[Place], point: Point) -> Result<Vec<Offset>, Interrupted> {
        let request = |list| self.scout.offsets_for_times(list, REQUEST_TIMEOUT);
        let known = |element: &Element<'_>| offset_of(element).ok_or(KafkaError::OffsetFetch(Code::OffsetNotAvailable));
        let ends = |at| self.ask("find the ends of partitions", places, at, request, known);
        match point {
            Point::Start => ends(rdkafka::Offset::Beginning),
            Point::End => ends(rdkafka::Offset::End),
            Point::Time(time) => {
                // Asked first, so that a record written between the two requests is not skipped.
                let ends = ends(rdkafka::Offset::End)?;
                let found =
                    self.ask("find offsets by time", places, rdkafka::Offset::Offset(time), request, |element| {
                        Ok(offset_of(element))
                    })?;
                Ok(found.into_iter().zip(ends).map(|(found, end)| found.unwrap_or(end)).collect())
            }
        }
    }

    fn read(&mut self, spans: &[(Place, Range<Offset>)], reader: &mut Reader<'_>) -> Result<(), Interrupted> {
        let mut left: Vec<_> = spans.iter().map(|(_, span)| span.clone()).collect();
        let unread = spans.iter().enumerate().filter(|(_, (_, span))| !span.is_empty());
        self.fetcher.start(
            unread.map(|(index, ((topic, partition), span))| (index, self.plan.name(*topic), *partition, span.start)),
        )?;
        let count = |left: &[Range<Offset>]| left.iter().map(|span| (span.end.0 - span.start.0).max(0)).sum::<i64>();
        let (mut next_report, mut last_reported) = (Instant::now() + PROGRESS_INTERVAL, count(&left));

        while left.iter().any(|span| !span.is_empty()) {
            if self.patience.cancel.is_cancelled() {
                return Err(Interrupted::Cancelled);
            }
            for (&index, reading) in &mut self.fetcher.readings {
                let span = &mut left[index];
                while !span.is_empty() {
                    match reading.queue.next() {
                        Some(Fetched::Record(record)) if record.offset < span.end => {
                            reader(index, record)?;
                            span.start = record.offset.next();
                            self.records += 1;
                        }
                        Some(Fetched::Record(record)) => span.start = record.offset,
                        // An open transaction makes the end come early, and then again.
                        Some(Fetched::End(offset)) => span.start = offset,
                        None => break,
                    }
                }
                if reading.check()?.is_some() {
                    let (topic, partition) = spans[index].0;
                    return Err(Error::Kafka(format!(
                        "{}[{partition}] was cut while it was being restored. Start again.",
                        self.plan.name(topic)
                    ))
                    .into());
                }
            }
            if next_report <= Instant::now() {
                next_report += PROGRESS_INTERVAL;
                self.fetcher.serve();
                let offsets_left = count(&left);
                if std::mem::replace(&mut last_reported, offsets_left) == offsets_left {
                    tracing::warn!(
                        offsets_left,
                        "the restore stands still: a broker is down, or a transaction on a changelog is open"
                    );
                } else {
                    tracing::info!(offsets_left, "restoring");
                }
            }
            if !self
                .fetcher
                .readings
                .iter()
                .any(|(&index, reading)| left[index].is_empty() || reading.queue.is_readable())
            {
                std::thread::park_timeout(Duration::from_millis(100));
            }
            self.fetcher.stop(|&index| left[index].is_empty())?;
        }
        Ok(())
    }
}
