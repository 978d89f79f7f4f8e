//! The only `unsafe` code: what librdkafka has and rdkafka does not expose, or exposes too slowly.
//!
//! - Reading and writing here cost about 1 µs a record less than the safe calls.
//! - The safe `flush` sleeps 100 ms whenever a record is in flight.
//! - The safe headers panic on a name that is not UTF-8.
//! - No safe call gives a topic's id, or a member's id and epoch, or serves a client that nobody polls.

#![allow(unsafe_code)]

mod describe;
mod queue;
mod writer;

use std::ffi::{CStr, CString};

use rdkafka::client::{Client, OAuthToken};
use rdkafka::{ClientContext, bindings as sys};

pub(super) use describe::{Described, Description, Group, describe_group, describe_topics};
pub(super) use queue::Queue;
use rdkafka::error::KafkaResult;
pub(super) use writer::Writer;

/// Empty while the consumer is not in its group.
pub(super) fn member_id<C: ClientContext>(client: &Client<C>) -> String {
    // SAFETY: the client is valid, and the string, if any, is ours to read and free.
    unsafe {
        let id = sys::rd_kafka_memberid(client.native_ptr());
        if id.is_null() {
            return String::new();
        }
        let copy = CStr::from_ptr(id).to_string_lossy().into_owned();
        sys::rd_kafka_mem_free(client.native_ptr(), id.cast());
        copy
    }
}

/// Positive while the consumer is in its group.
pub(super) fn member_epoch<C: ClientContext>(client: &Client<C>) -> i32 {
    // SAFETY: the client is valid, and the metadata, if any, is ours to read and destroy.
    unsafe {
        let metadata = sys::rd_kafka_consumer_group_metadata(client.native_ptr());
        if metadata.is_null() {
            return 0;
        }
        let epoch = sys::rd_kafka_consumer_group_metadata_generation_id(metadata);
        sys::rd_kafka_consumer_group_metadata_destroy(metadata);
        epoch
    }
}

/// A token that librdkafka refuses shows as a failure to connect.
pub(super) fn set_token<C: ClientContext>(client: &Client<C>, token: &OAuthToken) {
    let (Ok(value), Ok(principal)) = (c_string(&token.token), c_string(&token.principal_name)) else { return };
    let (client, mut problem) = (client.native_ptr(), [0; 256]);
    // SAFETY: the client is valid, the strings are copied, there is no extension, and `problem` has its length.
    unsafe {
        sys::rd_kafka_oauthbearer_set_token(
            client,
            value.as_ptr(),
            token.lifetime_ms,
            principal.as_ptr(),
            std::ptr::null_mut(),
            0,
            problem.as_mut_ptr(),
            problem.len(),
        );
    }
}

/// An admin client queues its complaints, and has no way to poll for them.
pub(super) fn drop_events<C: ClientContext>(client: &Client<C>) {
    // SAFETY: the client is valid, and the handle and each event are ours to destroy.
    unsafe {
        let queue = sys::rd_kafka_queue_get_main(client.native_ptr());
        while let Some(event) = std::ptr::NonNull::new(sys::rd_kafka_queue_poll(queue, 0)) {
            sys::rd_kafka_event_destroy(event.as_ptr());
        }
        sys::rd_kafka_queue_destroy(queue);
    }
}

fn c_string(text: &str) -> KafkaResult<CString> {
    Ok(CString::new(text)?)
}

#[cfg(test)]
mod tests {
    use std::ffi::{c_int, c_void};

    use rdkafka::producer::BaseProducer;

    unsafe extern "C" {
        safe fn atexit(handler: extern "C" fn()) -> c_int;
        fn OPENSSL_init_crypto(options: u64, settings: *const c_void) -> c_int;
    }

    /// A failure shows as an abort of the test program, after its last test.
    #[test]
    fn openssl_is_not_torn_down_at_exit_under_the_threads_of_a_client() {
        extern "C" fn check() {
            // SAFETY: the settings may be null. It answers 0 once OpenSSL has been cleaned up.
            assert_eq!(unsafe { OPENSSL_init_crypto(0, std::ptr::null()) }, 1, "OpenSSL was cleaned up at exit");
        }
        // Handlers run last to first, so this one follows any that the client's start adds.
        assert_eq!(atexit(check), 0);
        let context = rdkafka::producer::DefaultProducerContext;
        let _: BaseProducer = crate::kafka::client::connect::create(&rdkafka::ClientConfig::new(), context).unwrap();
    }
}
