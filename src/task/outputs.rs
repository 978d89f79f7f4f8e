//! Turns a pass's staged values into records: their partitions, timestamps and headers.

use super::letter::{self, Sender, Trip};
use super::origin::add_origin;
use super::progress::{Progress, Skip};
use super::settle::{Filling, require_fit};
use super::transit::{Transit, lineage};
use crate::ids::{Generation, Partition};
use crate::record::{Cause, Failure, Header, Outgoing, Record};

fn is_trace_header(header: &Header<'_>) -> bool {
    const NAMES: [&str; 6] = ["traceparent", "tracestate", "baggage", "b3", "uber-trace-id", "x-amzn-trace-id"];
    let starts_with =
        |prefix: &[u8]| header.name.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix));
    NAMES.iter().any(|name| header.name.eq_ignore_ascii_case(name.as_bytes()))
        || starts_with(b"x-b3-")
        || starts_with(b"x-datadog-")
}

impl Filling {
    /// All of them or none.
    pub(super) fn write_outputs(
        &mut self,
        record: Record<'_>,
        trip: &Trip,
        progress: &Progress,
        unix_ms: i64,
    ) -> Result<(), Failure> {
        if let Some(partition) = progress.route {
            return self.write_routed(record, trip, partition, unix_ms);
        }
        let before = self.outputs.end();
        let mut staged = progress.outputs.iter().enumerate();
        let written = staged.try_for_each(|(index, output)| self.write_output(record, trip, index, output, unix_ms));
        written.inspect_err(|_| self.outputs.truncate(before))?;
        if trip.inlet.is_some() {
            self.count(record, progress);
        }
        Ok(())
    }

    fn count(&mut self, record: Record<'_>, progress: &Progress) {
        let tally = &mut self.report.tally;
        *match progress.skip {
            _ if !progress.outputs.is_empty() => &mut tally.written,
            None => &mut tally.filtered,
            Some(Skip::Duplicate) => &mut tally.duplicates,
            Some(Skip::Tombstone) => &mut tally.tombstones,
            Some(Skip::Keyless) => &mut tally.keyless,
            Some(Skip::Erased) => &mut tally.erased,
            Some(Skip::Stored) => &mut tally.stored,
        } += 1;
        if progress.outputs.is_empty() {
            return;
        }
        tally.fallbacks += u64::from(progress.has_fallen_back);
        match (self.report.timestamps.last_mut(), record.timestamp) {
            (Some((last, count)), Some(own)) if *last == own => *count += 1,
            (_, own) => self.report.timestamps.extend(own.map(|own| (own, 1))),
        }
    }

    fn write_output(
        &mut self,
        record: Record<'_>,
        trip: &Trip,
        index: usize,
        staged: Outgoing<'_>,
        unix_ms: i64,
    ) -> Result<(), Failure> {
        let (stream, topic) = (&self.plan.streams[self.task.stream], &self.facts[staged.topic]);
        let (key, timestamp) = (staged.key.or(record.key), Some(staged.timestamp).filter(|&it| it >= 0));
        if topic.is_compacted && key.is_none() {
            return Err(Failure::new(Cause::Unwritable, "the record has no key, and the output topic is compacted"));
        }
        self.headers.clear();
        self.headers.extend(record.headers.iter().filter(is_trace_header));
        let (onward, is_a_replay) =
            (stream.onward.iter().find(|it| it.topic == staged.topic), trip.generation > Generation(0));
        // A header costs librdkafka three allocations, more than a plain stateful step takes.
        match onward {
            Some(onward) if onward.has_ids || onward.is_timed || is_a_replay => {
                let (partition, offset) = trip.origin_of(record);
                let salt = [self.plan.name(staged.topic).as_bytes(), &(index as u64).to_be_bytes()].concat();
                let (generation, stream_time) = (trip.generation, trip.judged_at());
                Transit { generation, partition: lineage(partition, &salt), offset, timestamp, stream_time }
                    .add_to(&mut self.headers);
            }
            None if stream.has_ids || is_a_replay => self.headers.add_number(letter::GENERATION, trip.generation.0),
            _ => {}
        }
        if stream.has_ids && onward.is_none() && trip.inlet.is_some() {
            let input = Sender::of(&self.plan, stream).topic_of(trip.inlet);
            add_origin(&mut self.headers, &mut self.origin, input, record);
        }
        let keeps_its_key = staged.key.is_none() && (onward.is_none() || key.is_none());
        let partition = match keeps_its_key && topic.partitions == self.facts[stream.input].partitions {
            true => Some(record.partition),
            false => key.map(|key| Partition::of_key(key, topic.partitions)),
        };
        let (timestamp, headers) = (topic.timestamp_for(timestamp, unix_ms), self.headers.view());
        let output = Outgoing { partition, timestamp, key, headers, ..staged };
        require_fit("an output", output.size(), topic.max_bytes).map(|()| self.outputs.push(output))
    }

    fn write_routed(&mut self, record: Record<'_>, trip: &Trip, to: Partition, unix_ms: i64) -> Result<(), Failure> {
        let Record { partition, offset, timestamp, key, value, headers } = record;
        let topic = self.plan.streams[self.task.stream].routed().unwrap_or_default();
        self.headers.clear();
        self.headers.extend(headers.iter());
        Transit { generation: trip.generation, partition, offset, timestamp, stream_time: None }
            .add_to(&mut self.headers);
        let copy =
            Outgoing { topic, partition: Some(to), timestamp: unix_ms, key, value, headers: self.headers.view() };
        require_fit("its copy for another partition", copy.size(), self.facts[topic].max_bytes)?;
        self.outputs.push(copy);
        self.report.tally.routed += 1;
        Ok(())
    }
}
