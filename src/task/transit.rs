//! What a record carries from one task to another, through a repartition or a route.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::ids::{Generation, Offset, Partition};
use crate::record::{HeaderBuf, Record};
use crate::store::format;

/// Always a record's last header.
const HEADER: &str = "umavez.transit";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Transit {
    pub(super) generation: Generation,
    /// These two are its origin.
    pub(super) partition: Partition,
    pub(super) offset: Offset,
    /// Its event time, which the broker may not take as a timestamp.
    pub(super) timestamp: Option<i64>,
    /// Of the task that read it first, just before.
    pub(super) stream_time: Option<i64>,
}

impl Transit {
    pub(super) fn add_to(&self, headers: &mut HeaderBuf) {
        headers.add(HEADER, format::encode(self).unwrap_or_default());
    }

    pub(super) fn read(record: Record<'_>) -> Result<Option<Self>, Error> {
        read_header(record, HEADER)
    }
}

pub(super) fn read_header<T: DeserializeOwned>(record: Record<'_>, name: &str) -> Result<Option<T>, Error> {
    record.headers.get(name).map(|value| format::decode(value).map_err(|_| foreign(record))).transpose()
}

pub(super) fn foreign(record: Record<'_>) -> Error {
    Error::Unsafe(format!(
        "a repartition or route holds a record that this release did not write, in partition {} at offset {}. Run the \
         release that wrote it, and let nothing else write to the application's topics.",
        record.partition, record.offset
    ))
}

/// Stands for the partition in an origin that is not simply a place in the first input. It is negative, as no real one is.
pub(super) fn lineage(of: Partition, way: &[u8]) -> Partition {
    Partition(xxhash_rust::xxh3::xxh3_64_with_seed(way, of.0 as u64) as i32 | i32::MIN)
}

#[test]
fn stored_transits_never_change() {
    let partition = lineage(Partition(3), b"way");
    let transit = Transit {
        generation: Generation(1),
        partition: Partition(2),
        offset: Offset(3),
        timestamp: Some(4),
        stream_time: None,
    };
    assert_eq!(
        (&*format::encode(&transit).unwrap(), partition),
        (&b"\x01\x01\x04\x06\x01\x08\x00"[..], Partition(-263_913_401))
    );
}
