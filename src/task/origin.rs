//! The header of an output that says where its record is in the input.

use super::letter::GENERATION;
use crate::ids::{Offset, Partition};
use crate::record::{HeaderBuf, Record};

const HEADER: &str = "umavez.origin";

/// `text` only spares an allocation.
pub(super) fn add_origin(headers: &mut HeaderBuf, text: &mut String, input: &str, record: Record<'_>) {
    let (mut partition, mut offset) = (itoa::Buffer::new(), itoa::Buffer::new());
    text.clear();
    text.extend([input, ":", partition.format(record.partition.0), ":", offset.format(record.offset.0)]);
    headers.add(HEADER, text);
}

/// Where an output's record is in `input`, and the output's generation.
pub(crate) fn origin_of(output: Record<'_>, input: &str) -> Option<((Partition, Offset), u32)> {
    let (partition, offset) = output.headers.text(HEADER)?.strip_prefix(input)?.strip_prefix(':')?.split_once(':')?;
    Some((
        (Partition(partition.parse().ok()?), Offset(offset.parse().ok()?)),
        output.headers.text(GENERATION)?.parse().ok()?,
    ))
}
