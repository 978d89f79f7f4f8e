//! Hands records to a producer, with no look-up of the topic's name for each.

use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::time::Duration;

use rdkafka::bindings::{self as sys, rd_kafka_vtype_t as Field, rd_kafka_vu_s__bindgen_ty_1 as Argument};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::producer::{Producer, ProducerContext, ThreadedProducer};
use rdkafka::types::RDKafkaRespErr as Status;

use crate::record::Outgoing;

/// The context's opaque is a plain number, so librdkafka may drop it unseen.
pub(in crate::kafka) struct Writer<C: ProducerContext<DeliveryOpaque = usize> + 'static> {
    /// Indexed by topic.
    topics: Vec<NonNull<sys::rd_kafka_topic_t>>,
    producer: ThreadedProducer<C>,
}

// SAFETY: librdkafka's topic handles may be used from any thread.
unsafe impl<C: ProducerContext<DeliveryOpaque = usize>> Send for Writer<C> {}

fn memory(bytes: Option<&[u8]>) -> Argument {
    let (ptr, size) = bytes.map_or((ptr::null_mut(), 0), |bytes| (bytes.as_ptr().cast_mut().cast(), bytes.len()));
    Argument { mem: sys::rd_kafka_vu_s__bindgen_ty_1__bindgen_ty_1 { ptr, size } }
}

impl<C: ProducerContext<DeliveryOpaque = usize>> Writer<C> {
    pub(in crate::kafka) fn new(producer: ThreadedProducer<C>, topics: &[String]) -> KafkaResult<Self> {
        let mut writer = Self { topics: Vec::new(), producer };
        for name in topics {
            let name = super::c_string(name)?;
            // SAFETY: the client and the name are valid; a null configuration means the client's own.
            let topic = unsafe { sys::rd_kafka_topic_new(writer.client(), name.as_ptr(), ptr::null_mut()) };
            writer
                .topics
                .push(NonNull::new(topic).ok_or(KafkaError::MessageProduction(RDKafkaErrorCode::InvalidArgument))?);
        }
        Ok(writer)
    }

    fn client(&self) -> *mut sys::rd_kafka_t {
        self.producer.client().native_ptr()
    }

    pub(in crate::kafka) fn producer(&self) -> &ThreadedProducer<C> {
        &self.producer
    }

    /// Waits while the producer's queue is full. `tag` comes back in the delivery report.
    pub(in crate::kafka) fn send(&self, record: Outgoing<'_>, tag: usize) -> KafkaResult<()> {
        let headers = if record.headers.packed().is_empty() { ptr::null_mut() } else { native_headers(record) };
        let field = |vtype, u| sys::rd_kafka_vu_t { vtype, u };
        let fields = [
            field(Field::RD_KAFKA_VTYPE_RKT, Argument { rkt: self.topics[record.topic.0].as_ptr() }),
            field(
                Field::RD_KAFKA_VTYPE_PARTITION,
                Argument { i32_: record.partition.map_or(-1, |partition| partition.0) },
            ),
            field(Field::RD_KAFKA_VTYPE_MSGFLAGS, Argument { i: sys::RD_KAFKA_MSG_F_COPY | sys::RD_KAFKA_MSG_F_BLOCK }),
            field(Field::RD_KAFKA_VTYPE_TIMESTAMP, Argument { i64_: record.timestamp }),
            field(Field::RD_KAFKA_VTYPE_KEY, memory(record.key)),
            field(Field::RD_KAFKA_VTYPE_VALUE, memory(record.value)),
            field(Field::RD_KAFKA_VTYPE_OPAQUE, Argument { ptr: ptr::without_provenance_mut::<c_void>(tag) }),
            field(Field::RD_KAFKA_VTYPE_HEADERS, Argument { headers }),
        ];
        // SAFETY: each argument has its field's type, and the bytes are copied during the call.
        // librdkafka owns the headers after a success; after an error they and the error are ours.
        unsafe {
            let error = sys::rd_kafka_produceva(self.client(), fields.as_ptr(), fields.len());
            if error.is_null() {
                return Ok(());
            }
            let code = sys::rd_kafka_error_code(error);
            sys::rd_kafka_error_destroy(error);
            if !headers.is_null() {
                sys::rd_kafka_headers_destroy(headers);
            }
            Err(KafkaError::MessageProduction(code.into()))
        }
    }

    /// Sends what lingers, and returns once every delivery has been reported.
    pub(in crate::kafka) fn flush(&self, timeout: Duration) -> KafkaResult<()> {
        // SAFETY: the client is valid, and the producer's own thread serves the reports.
        match unsafe { sys::rd_kafka_flush(self.client(), i32::try_from(timeout.as_millis()).unwrap_or(i32::MAX)) } {
            Status::RD_KAFKA_RESP_ERR_NO_ERROR => Ok(()),
            status => Err(KafkaError::Flush(status.into())),
        }
    }
}

fn native_headers(record: Outgoing<'_>) -> *mut sys::rd_kafka_headers_t {
    // SAFETY: librdkafka copies each name and value, whose lengths are given.
    unsafe {
        let all = sys::rd_kafka_headers_new(2);
        for header in record.headers.iter() {
            let (value, size) = header.value.map_or((ptr::null(), 0), |value| (value.as_ptr(), value.len()));
            sys::rd_kafka_header_add(
                all,
                header.name.as_ptr().cast(),
                header.name.len().cast_signed(),
                value.cast(),
                size.cast_signed(),
            );
        }
        all
    }
}

impl<C: ProducerContext<DeliveryOpaque = usize>> Drop for Writer<C> {
    fn drop(&mut self) {
        // SAFETY: the handles are ours, and the producer is dropped only after this.
        self.topics.drain(..).for_each(|topic| unsafe { sys::rd_kafka_topic_destroy(topic.as_ptr()) });
    }
}
