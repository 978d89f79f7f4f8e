//! The only `unsafe` code: what librdkafka has and rdkafka does not expose, or exposes too slowly.
//!
//! - Reading and writing here cost about 1 µs a record less than the safe calls.
//! - The safe `flush` sleeps 100 ms whenever a record is in flight.
//! - The safe headers panic on a name that is not UTF-8.
//! - No safe call gives a topic's id.

#![allow(unsafe_code)]

mod describe;
mod queue;
mod writer;

use std::ffi::CString;

pub(super) use describe::{Description, describe_topics};
pub(super) use queue::Queue;
use rdkafka::error::KafkaResult;
pub(super) use writer::Writer;

fn c_string(text: &str) -> KafkaResult<CString> {
    Ok(CString::new(text)?)
}
