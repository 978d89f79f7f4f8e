//! The journal's records, and what a run of them adds up to.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{Account, Usage};
use crate::error::Error;
use crate::record::Record;
use crate::store::format::{self, FormatError};
use crate::store::{Key, Value};

/// A record is a list of these.
#[derive(Serialize, Deserialize)]
pub(crate) enum Entry {
    /// An answer or a doubt, as the ledger has it.
    Keep {
        key: ByteBuf,
        value: ByteBuf,
    },
    /// It comes first. Each engine has a random number, and counts its records: one may be written twice.
    Writer {
        writer: u64,
        record: u64,
    },
    /// A call for the answer under this key is about to be sent.
    Intent {
        serial: u64,
        key: ByteBuf,
    },
    /// The record tells all that came of that intent.
    Ended {
        serial: u64,
    },
    Used {
        external: String,
        usage: Usage,
    },
}

impl Entry {
    pub(crate) fn size(&self) -> usize {
        16 + match self {
            Self::Keep { key, value } => key.len() + value.len(),
            Self::Intent { key, .. } => key.len(),
            Self::Used { external, .. } => external.len() + size_of::<Usage>(),
            Self::Writer { .. } | Self::Ended { .. } => 0,
        }
    }
}

pub(crate) fn entries_in(record: Record<'_>) -> Result<Vec<Entry>, Error> {
    let (partition, offset) = (record.partition.0, record.offset.0);
    match format::decode(record.value.unwrap_or_default()) {
        Ok(entries) => Ok(entries),
        Err(error @ FormatError::Version(_)) => Err(Error::Unsafe(format!(
            "the journal cannot be read in partition {partition} at offset {offset}: {error}. Run that release."
        ))),
        Err(_) => {
            tracing::warn!(partition, offset, "skipping a journal record that is not ours");
            Ok(Vec::new())
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Reading {
    /// Perhaps never committed.
    pub(crate) to_keep: Vec<(Key, Value)>,
    /// Those that have not ended, by writer and serial. `None` where the end came first.
    pub(crate) intents: BTreeMap<(u64, u64), Option<Key>>,
    seen: BTreeSet<(u64, u64)>,
}

impl Reading {
    /// Adds to `account` what that does not reflect yet, and leaves its `journal_end` as it is.
    pub(crate) fn add(&mut self, record: Record<'_>, account: &mut Account) -> Result<(), Error> {
        let mut author = 0;
        for entry in entries_in(record)? {
            match entry {
                Entry::Writer { writer, record } if !self.seen.insert((writer, record)) => break,
                Entry::Writer { writer, .. } => author = writer,
                Entry::Keep { key, value } => self.to_keep.push((key.into_vec().into(), value.into_vec().into())),
                Entry::Intent { serial, key } => self.pair((author, serial), Some(key.into_vec().into())),
                Entry::Ended { serial } => self.pair((author, serial), None),
                Entry::Used { external, usage } if record.offset >= account.journal_end => {
                    account.add(&external, &usage)
                }
                Entry::Used { .. } => {}
            }
        }
        Ok(())
    }

    fn pair(&mut self, intent: (u64, u64), half: Option<Key>) {
        if self.intents.remove(&intent).is_none() {
            self.intents.insert(intent, half);
        }
    }
}

#[test]
fn stored_journal_records_never_change() {
    let mut usage = Usage::default();
    (usage.bill.paid, usage.bill.in_doubt) = (4, -1);
    usage.charge(crate::guard::Period::Day, crate::Weight(5), 86_400_000);
    let entries = vec![
        Entry::Writer { writer: 1, record: 2 },
        Entry::Keep { key: ByteBuf::from("k"), value: ByteBuf::from("vv") },
        Entry::Intent { serial: 3, key: ByteBuf::from("k") },
        Entry::Ended { serial: 3 },
        Entry::Used { external: "x".into(), usage },
    ];
    let golden = b"\x01\x05\x01\x01\x02\x00\x01k\x02vv\x02\x03\x01k\x03\x03\x04\x01x\x04\0\x01\0\0\0\0\x02\x05";
    assert_eq!(&*format::encode(&entries).unwrap(), golden);
}
