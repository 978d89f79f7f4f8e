//! Asks what only librdkafka's raw bindings tell: topics' ids, a group's members, and this client's rights.

use std::ffi::{CStr, c_char};
use std::ptr;
use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::bindings as sys;
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::types::RDKafkaRespErr as Status;

use crate::kafka::cluster::rights::Rights;

#[derive(Clone, Copy)]
pub(crate) struct Description {
    pub(crate) id: u128,
    pub(crate) partitions: i32,
    /// Of the partition that has the fewest.
    pub(crate) replicas: usize,
    pub(crate) rights: Rights,
}

pub(in crate::kafka) type Described = Vec<(String, Result<Description, RDKafkaErrorCode>)>;

pub(crate) struct Group {
    pub(crate) members: Vec<GroupMember>,
    pub(crate) rights: Rights,
}

pub(crate) struct GroupMember {
    /// The instance's identity, if it is a static member.
    pub(crate) name: String,
    pub(crate) host: String,
    pub(crate) partitions: Vec<(String, i32)>,
}

pub(in crate::kafka) fn describe_topics<C: ClientContext>(
    client: &Client<C>,
    names: &[String],
    timeout: Duration,
) -> KafkaResult<Described> {
    let names = names.iter().map(|name| super::c_string(name)).collect::<KafkaResult<Vec<_>>>()?;
    let mut names: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
    // SAFETY: the request copies its arguments, and its result is read while its event lives.
    unsafe {
        let topics = sys::rd_kafka_TopicCollection_of_topic_names(names.as_mut_ptr(), names.len());
        let send = |options, queue| sys::rd_kafka_DescribeTopics(client.native_ptr(), topics, options, queue);
        let described = request(client, timeout, send, |event| {
            let result = sys::rd_kafka_event_DescribeTopics_result(event);
            let topics = array(|count| sys::rd_kafka_DescribeTopics_result_topics(result, count).cast_const());
            Ok(topics
                .unwrap_or_default()
                .iter()
                .map(|&it| (text(sys::rd_kafka_TopicDescription_name(it)), topic(it)))
                .collect())
        });
        sys::rd_kafka_TopicCollection_destroy(topics);
        described
    }
}

pub(in crate::kafka) fn describe_group<C: ClientContext>(
    client: &Client<C>,
    name: &str,
    timeout: Duration,
) -> KafkaResult<Group> {
    let name = super::c_string(name)?;
    let mut names = [name.as_ptr()];
    // SAFETY: as for topics. Members are read up to their count.
    unsafe {
        let send = |options, queue| {
            sys::rd_kafka_DescribeConsumerGroups(client.native_ptr(), names.as_mut_ptr(), 1, options, queue)
        };
        request(client, timeout, send, |event| {
            let result = sys::rd_kafka_event_DescribeConsumerGroups_result(event);
            let groups = array(|count| sys::rd_kafka_DescribeConsumerGroups_result_groups(result, count).cast_const());
            let &group = groups.and_then(<[_]>::first).ok_or(KafkaError::AdminOp(RDKafkaErrorCode::BadMessage))?;
            match check(sys::rd_kafka_error_code(sys::rd_kafka_ConsumerGroupDescription_error(group))) {
                Err(RDKafkaErrorCode::GroupIdNotFound) => {
                    return Ok(Group { members: Vec::new(), rights: Rights::ALL });
                }
                checked => checked.map_err(KafkaError::AdminOp)?,
            }
            let members = 0..sys::rd_kafka_ConsumerGroupDescription_member_count(group);
            Ok(Group {
                members: members
                    .map(|index| member(sys::rd_kafka_ConsumerGroupDescription_member(group, index)))
                    .collect(),
                rights: rights(array(|count| {
                    sys::rd_kafka_ConsumerGroupDescription_authorized_operations(group, count)
                })),
            })
        })
    }
}

/// # Safety
/// `send` makes one admin request with the options and the queue.
unsafe fn request<C: ClientContext, T>(
    client: &Client<C>,
    timeout: Duration,
    send: impl FnOnce(*const sys::rd_kafka_AdminOptions_t, *mut sys::rd_kafka_queue_t),
    read: impl FnOnce(*mut sys::rd_kafka_event_t) -> KafkaResult<T>,
) -> KafkaResult<T> {
    let (client, timeout_ms) = (client.native_ptr(), i32::try_from(timeout.as_millis()).unwrap_or(i32::MAX));
    // SAFETY: a request always ends in one event on the queue, within its timeout. Everything made here is
    // destroyed here, after its last use. Options for any request take both settings, so neither gives an error.
    unsafe {
        let queue = sys::rd_kafka_queue_new(client);
        let options = sys::rd_kafka_AdminOptions_new(client, sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY);
        sys::rd_kafka_AdminOptions_set_request_timeout(options, timeout_ms, ptr::null_mut(), 0);
        sys::rd_kafka_AdminOptions_set_include_authorized_operations(options, 1);
        send(options, queue);
        let event = sys::rd_kafka_queue_poll(queue, -1);
        let status =
            if event.is_null() { Status::RD_KAFKA_RESP_ERR__TIMED_OUT } else { sys::rd_kafka_event_error(event) };
        let result = check(status).map_err(KafkaError::AdminOp).and_then(|()| read(event));
        sys::rd_kafka_event_destroy(event);
        sys::rd_kafka_AdminOptions_destroy(options);
        sys::rd_kafka_queue_destroy(queue);
        result
    }
}

fn check(status: Status) -> Result<(), RDKafkaErrorCode> {
    if status == Status::RD_KAFKA_RESP_ERR_NO_ERROR { Ok(()) } else { Err(status.into()) }
}

/// A broker that does not tell is taken to allow everything.
fn rights(operations: Option<&[sys::rd_kafka_AclOperation_t]>) -> Rights {
    operations.map_or(Rights::ALL, |operations| Rights::from_codes(operations.iter().map(|&it| it as u8)))
}

/// # Safety
/// `get` gives null, or an array that outlives `'a` and its length.
unsafe fn array<'a, T>(get: impl FnOnce(*mut usize) -> *const T) -> Option<&'a [T]> {
    let mut count = 0;
    let first = get(&raw mut count);
    // SAFETY: as the caller promises.
    (!first.is_null()).then(|| unsafe { std::slice::from_raw_parts(first, count) })
}

/// # Safety
/// `string` is null or a live C string.
unsafe fn text(string: *const c_char) -> String {
    // SAFETY: as the caller promises.
    if string.is_null() { String::new() } else { unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned() }
}

/// # Safety
/// `topic` belongs to a live event.
unsafe fn topic(topic: *const sys::rd_kafka_TopicDescription_t) -> Result<Description, RDKafkaErrorCode> {
    // SAFETY: all that is read belongs to the same event. A null error has the code of no error.
    unsafe {
        check(sys::rd_kafka_error_code(sys::rd_kafka_TopicDescription_error(topic)))?;
        let id = sys::rd_kafka_TopicDescription_topic_id(topic);
        let halves = [sys::rd_kafka_Uuid_most_significant_bits(id), sys::rd_kafka_Uuid_least_significant_bits(id)];
        let [high, low] = halves.map(|half| u128::from(half.cast_unsigned()));
        let partitions =
            array(|count| sys::rd_kafka_TopicDescription_partitions(topic, count).cast_const()).unwrap_or_default();
        let replicas =
            |&partition| array(|count| sys::rd_kafka_TopicPartitionInfo_replicas(partition, count).cast_const());
        Ok(Description {
            id: high << 64 | low,
            partitions: partitions.len() as i32,
            replicas: partitions.iter().map(|it| replicas(it).map_or(0, <[_]>::len)).min().unwrap_or(0),
            rights: rights(array(|count| sys::rd_kafka_TopicDescription_authorized_operations(topic, count))),
        })
    }
}

/// # Safety
/// `member` belongs to a live event.
unsafe fn member(member: *const sys::rd_kafka_MemberDescription_t) -> GroupMember {
    // SAFETY: all that is read belongs to the same event, and a list is read up to its count.
    unsafe {
        let list =
            sys::rd_kafka_MemberAssignment_partitions(sys::rd_kafka_MemberDescription_assignment(member)).as_ref();
        let elements = list.into_iter().flat_map(|list| (0..list.cnt as usize).map(|index| &*list.elems.add(index)));
        let instance =
            Some(text(sys::rd_kafka_MemberDescription_group_instance_id(member))).filter(|id| !id.is_empty());
        GroupMember {
            name: instance.unwrap_or_else(|| text(sys::rd_kafka_MemberDescription_consumer_id(member))),
            host: text(sys::rd_kafka_MemberDescription_host(member)).trim_start_matches('/').to_owned(),
            partitions: elements.map(|element| (text(element.topic), element.partition)).collect(),
        }
    }
}
