//! Asks for the ids and partition counts of topics.

use std::ffi::CStr;
use std::ptr;
use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::bindings as sys;
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::types::RDKafkaRespErr as Status;

#[derive(Clone, Copy)]
pub(in crate::kafka) struct Description {
    pub(in crate::kafka) id: u128,
    pub(in crate::kafka) partitions: i32,
}

pub(in crate::kafka) type Described = Vec<(String, Result<Description, RDKafkaErrorCode>)>;

pub(in crate::kafka) fn describe_topics<C: ClientContext>(
    client: &Client<C>,
    names: &[String],
    timeout: Duration,
) -> KafkaResult<Described> {
    let names = names.iter().map(|name| super::c_string(name)).collect::<KafkaResult<Vec<_>>>()?;
    let mut names: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
    let (client, timeout_ms) = (client.native_ptr(), i32::try_from(timeout.as_millis()).unwrap_or(i32::MAX));
    // SAFETY: the request copies its arguments, and always ends in one event on the queue, within its
    // timeout. Everything made here is destroyed here, after its last use.
    unsafe {
        let queue = sys::rd_kafka_queue_new(client);
        let topics = sys::rd_kafka_TopicCollection_of_topic_names(names.as_mut_ptr(), names.len());
        let options =
            sys::rd_kafka_AdminOptions_new(client, sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS);
        sys::rd_kafka_AdminOptions_set_request_timeout(options, timeout_ms, ptr::null_mut(), 0);
        sys::rd_kafka_DescribeTopics(client, topics, options, queue);
        let event = sys::rd_kafka_queue_poll(queue, -1);
        let described = read(event);
        sys::rd_kafka_event_destroy(event);
        sys::rd_kafka_AdminOptions_destroy(options);
        sys::rd_kafka_TopicCollection_destroy(topics);
        sys::rd_kafka_queue_destroy(queue);
        described
    }
}

/// # Safety
/// `event` is null, or the live result of a DescribeTopics request.
unsafe fn read(event: *mut sys::rd_kafka_event_t) -> KafkaResult<Described> {
    // SAFETY: all that is read belongs to the event, and arrays are read up to their counts.
    unsafe {
        match if event.is_null() { Status::RD_KAFKA_RESP_ERR__TIMED_OUT } else { sys::rd_kafka_event_error(event) } {
            Status::RD_KAFKA_RESP_ERR_NO_ERROR => {}
            status => return Err(KafkaError::AdminOp(status.into())),
        }
        let mut count = 0;
        let topics = sys::rd_kafka_DescribeTopics_result_topics(
            sys::rd_kafka_event_DescribeTopics_result(event),
            &raw mut count,
        );
        let describe = |index| {
            let topic = *topics.add(index);
            let name = CStr::from_ptr(sys::rd_kafka_TopicDescription_name(topic)).to_string_lossy().into_owned();
            // A null error has the code of no error.
            let status = sys::rd_kafka_error_code(sys::rd_kafka_TopicDescription_error(topic));
            if status != Status::RD_KAFKA_RESP_ERR_NO_ERROR {
                return (name, Err(status.into()));
            }
            let (id, mut partitions) = (sys::rd_kafka_TopicDescription_topic_id(topic), 0);
            sys::rd_kafka_TopicDescription_partitions(topic, &raw mut partitions);
            let halves = [sys::rd_kafka_Uuid_most_significant_bits(id), sys::rd_kafka_Uuid_least_significant_bits(id)];
            let [high, low] = halves.map(|half| u128::from(half.cast_unsigned()));
            (name, Ok(Description { id: high << 64 | low, partitions: partitions as i32 }))
        };
        Ok((0..count).map(describe).collect())
    }
}
