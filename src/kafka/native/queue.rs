//! One partition's own queue of fetched records. Leaving it unread is back-pressure.

use std::ffi::{CStr, CString, c_void};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rdkafka::bindings as sys;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::types::RDKafkaRespErr as Status;

use crate::ids::{Offset, Partition};
use crate::kafka::client::logger::Logger;
use crate::record::{Feed, Fetched, Head, Header, HeaderBuf, Record};

const BATCH: usize = 256;

struct Bell {
    has_rung: AtomicBool,
    wake: Box<dyn Fn() + Send + Sync>,
}

pub(in crate::kafka) struct Queue {
    native: NonNull<sys::rd_kafka_queue_t>,
    /// Taken from the queue and ours to destroy. Those before `next` have been handed out.
    messages: Vec<*mut sys::rd_kafka_message_t>,
    next: usize,
    may_have_more: bool,
    is_at_its_end: bool,
    /// librdkafka allocates to unpack them, even for a record that has none.
    pub(in crate::kafka) skips_headers: bool,
    headers: HeaderBuf,
    fault: Option<RDKafkaErrorCode>,
    bell: Arc<Bell>,
    topic: CString,
    partition: Partition,
    /// Must outlive the queue and its messages.
    consumer: Arc<BaseConsumer<Logger>>,
}

// SAFETY: librdkafka's queues and messages may be used from any thread.
unsafe impl Send for Queue {}

unsafe extern "C" fn ring(_: *mut sys::rd_kafka_t, bell: *mut c_void) {
    // SAFETY: this is the queue's bell, and `drop` removes the callback before the bell goes.
    let bell = unsafe { &*bell.cast::<Bell>() };
    if !bell.has_rung.swap(true, Ordering::AcqRel) {
        (bell.wake)();
    }
}

/// # Safety
/// `data` is null, or points to `length` bytes that outlive `'a`.
unsafe fn bytes<'a>(data: *const c_void, length: usize) -> Option<&'a [u8]> {
    // SAFETY: as the caller promises.
    (!data.is_null()).then(|| unsafe { std::slice::from_raw_parts(data.cast(), length) })
}

impl Queue {
    /// Call it before the partition is assigned, and keep one queue a partition. `wake` is called
    /// on a librdkafka thread when records come.
    pub(in crate::kafka) fn split(
        consumer: &Arc<BaseConsumer<Logger>>,
        topic: &str,
        partition: Partition,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> KafkaResult<Self> {
        let topic = super::c_string(topic)?;
        let bell = Arc::new(Bell { has_rung: AtomicBool::new(false), wake: Box::new(wake) });
        // SAFETY: the client and the name are valid, and a handle is used only if it is not null.
        let native = unsafe {
            let client = consumer.client().native_ptr();
            // Opening a topic looks for its leaders at once, where a queue alone would wait a second.
            let opened = NonNull::new(sys::rd_kafka_topic_new(client, topic.as_ptr(), ptr::null_mut()));
            let native = sys::rd_kafka_queue_get_partition(client, topic.as_ptr(), partition.0);
            opened.into_iter().for_each(|opened| sys::rd_kafka_topic_destroy(opened.as_ptr()));
            let native =
                NonNull::new(native).ok_or(KafkaError::MessageConsumption(RDKafkaErrorCode::UnknownPartition))?;
            sys::rd_kafka_queue_forward(native.as_ptr(), ptr::null_mut());
            sys::rd_kafka_queue_cb_event_enable(native.as_ptr(), Some(ring), Arc::as_ptr(&bell).cast_mut().cast());
            native
        };
        let (messages, headers, consumer) = (Vec::with_capacity(BATCH), HeaderBuf::default(), consumer.clone());
        Ok(Self {
            native,
            messages,
            next: 0,
            may_have_more: true,
            is_at_its_end: false,
            skips_headers: false,
            headers,
            fault: None,
            bell,
            topic,
            partition,
            consumer,
        })
    }

    /// False if `next` is sure to give nothing.
    pub(in crate::kafka) fn is_readable(&self) -> bool {
        self.next < self.messages.len() || self.may_have_more || self.bell.has_rung.load(Ordering::Acquire)
    }

    /// An error met while reading. Nothing more is read until it is taken.
    pub(in crate::kafka) fn take_fault(&mut self) -> Option<RDKafkaErrorCode> {
        self.fault.take()
    }

    /// The high watermark that the last fetch reported.
    pub(in crate::kafka) fn end(&self) -> Offset {
        let (mut low, mut high) = (0, 0);
        let client = self.consumer.client().native_ptr();
        // SAFETY: every pointer is valid for the call, which only reads a cache.
        unsafe {
            sys::rd_kafka_get_watermark_offsets(
                client,
                self.topic.as_ptr(),
                self.partition.0,
                &raw mut low,
                &raw mut high,
            )
        };
        Offset(high.max(0))
    }

    /// Of the record that `next` would give, if one has been fetched.
    pub(in crate::kafka) fn next_timestamp(&mut self) -> Option<i64> {
        let native = self.peek()?;
        // SAFETY: the message lives until `release`. One that reports an error has no timestamp.
        Some(unsafe { sys::rd_kafka_message_timestamp(native, ptr::null_mut()) }).filter(|&it| it >= 0)
    }

    /// All that is committed has been read. Any record beyond is behind an open transaction.
    pub(in crate::kafka) fn is_at_its_end(&self) -> bool {
        self.is_at_its_end && !self.is_readable()
    }

    fn peek(&mut self) -> Option<*mut sys::rd_kafka_message_t> {
        if self.next == self.messages.len() {
            self.refill();
        }
        self.messages.get(self.next).copied()
    }

    fn refill(&mut self) {
        self.release();
        if !self.bell.has_rung.swap(false, Ordering::AcqRel) && !self.may_have_more {
            return;
        }
        // SAFETY: `messages` has room for `BATCH`, and librdkafka fills as many as it returns.
        unsafe {
            let count = sys::rd_kafka_consume_batch_queue(self.native.as_ptr(), 0, self.messages.as_mut_ptr(), BATCH);
            self.messages.set_len(usize::try_from(count).unwrap_or(0));
            // The bell rings only when the queue stops being empty.
            self.may_have_more = sys::rd_kafka_queue_length(self.native.as_ptr()) > 0;
        }
    }

    fn release(&mut self) {
        // SAFETY: each message is ours, and no record borrows from it while `self` is borrowed mutably.
        self.messages.drain(..).for_each(|message| unsafe { sys::rd_kafka_message_destroy(message) });
        self.next = 0;
    }

    fn read_headers(&mut self, message: *const sys::rd_kafka_message_t) {
        self.headers.clear();
        let mut all = ptr::null_mut();
        let (mut name, mut value, mut size) = (ptr::null(), ptr::null(), 0);
        // SAFETY: the headers belong to the live message, and each is read only if librdkafka set it.
        unsafe {
            if sys::rd_kafka_message_headers(message, &raw mut all) != Status::RD_KAFKA_RESP_ERR_NO_ERROR {
                return;
            }
            for index in 0.. {
                if sys::rd_kafka_header_get_all(all, index, &raw mut name, &raw mut value, &raw mut size)
                    != Status::RD_KAFKA_RESP_ERR_NO_ERROR
                {
                    return;
                }
                self.headers.push(Header { name: CStr::from_ptr(name).to_bytes(), value: bytes(value, size) });
            }
        }
    }
}

impl Feed for Queue {
    fn next(&mut self) -> Option<Fetched<'_>> {
        if self.fault.is_some() {
            return None;
        }
        // librdkafka reaches past the public fields, so it is given the pointer and not a reference.
        let native = self.peek()?;
        // SAFETY: the message lives until `release`, which needs this borrow of `self` to have ended.
        let message = unsafe { &*native };
        self.next += 1;
        self.is_at_its_end = message.err == Status::RD_KAFKA_RESP_ERR__PARTITION_EOF;
        match message.err {
            Status::RD_KAFKA_RESP_ERR_NO_ERROR if self.skips_headers => {}
            Status::RD_KAFKA_RESP_ERR_NO_ERROR => self.read_headers(native),
            Status::RD_KAFKA_RESP_ERR__PARTITION_EOF => return Some(Fetched::End(Offset(message.offset))),
            fault => {
                self.fault = Some(fault.into());
                return None;
            }
        }
        // SAFETY: as above; a message's key and payload have the lengths it states.
        let (timestamp, key, value) = unsafe {
            let timestamp = sys::rd_kafka_message_timestamp(native, ptr::null_mut());
            (timestamp, bytes(message.key, message.key_len), bytes(message.payload, message.len))
        };
        let (partition, offset, headers) = (self.partition, Offset(message.offset), self.headers.view());
        Some(Fetched::Record(Record {
            partition,
            offset,
            timestamp: (timestamp >= 0).then_some(timestamp),
            key,
            value,
            headers,
        }))
    }

    fn head(&mut self) -> Head {
        // SAFETY: the message lives until `release`.
        match self.peek().map(|native| unsafe { (*native).err }) {
            _ if self.fault.is_some() => Head::Unfetched,
            Some(Status::RD_KAFKA_RESP_ERR_NO_ERROR) => Head::Record(self.next_timestamp()),
            Some(_) => Head::End,
            None if self.is_at_its_end => Head::CaughtUp,
            None => Head::Unfetched,
        }
    }

    fn keys_ahead(&mut self, most: usize, visit: &mut dyn FnMut(&[u8])) {
        self.peek();
        for &native in self.messages[self.next..].iter().take(most) {
            // SAFETY: the message lives until `release`, and its key is null or has the length it states.
            unsafe { bytes((*native).key, (*native).key_len) }.into_iter().for_each(&mut *visit);
        }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.release();
        // SAFETY: the handle is ours. Removing the callback takes the lock under which it is called.
        unsafe {
            sys::rd_kafka_queue_cb_event_enable(self.native.as_ptr(), None, ptr::null_mut());
            sys::rd_kafka_queue_destroy(self.native.as_ptr());
        }
    }
}
