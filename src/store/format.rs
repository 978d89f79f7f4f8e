//! Stored values: a version byte, a deadline where they expire, then bincode.
//!
//! bincode is no longer maintained, so no other module names it, and golden bytes pin its output.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

/// A claim, or a small row with its time, needs no allocation, and no second miss of the processor's cache.
pub(crate) type Value = SmallVec<[u8; 40]>;

const VERSION: u8 = 1;

/// Bounds what a corrupt length can make the decoder allocate.
const LARGEST: usize = 64 << 20;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum FormatError {
    #[error("it has format version {0}, which only a later release reads")]
    Version(u8),
    #[error("it does not fit the type that reads it")]
    Mismatch,
    #[error("bincode cannot write its type, as with `#[serde(flatten)]`")]
    Unwritable,
    #[error(
        "bincode cannot read its type back, as with `serde_json::Value`, `#[serde(untagged)]`, \
         `#[serde(tag)]` or `#[serde(skip_serializing_if)]`"
    )]
    Unreadable,
}

fn config() -> impl bincode::config::Config {
    bincode::config::standard().with_limit::<LARGEST>()
}

struct Growing(Value);

impl bincode::enc::write::Writer for Growing {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> Result<(), bincode::error::EncodeError> {
        match bytes {
            // serde hands a `Vec<u8>` over one byte at a time.
            &[byte] => self.0.push(byte),
            _ => self.0.extend_from_slice(bytes),
        }
        Ok(())
    }
}

fn read<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, FormatError> {
    match bincode::serde::borrow_decode_from_slice(body, config()) {
        Ok((value, length)) if length == body.len() => Ok(value),
        _ => Err(FormatError::Mismatch),
    }
}

fn body(stored: &[u8]) -> Result<&[u8], FormatError> {
    match stored.split_first() {
        Some((&VERSION, body)) => Ok(body),
        Some((&other, _)) => Err(FormatError::Version(other)),
        None => Err(FormatError::Mismatch),
    }
}

pub(crate) fn encode(value: &impl Serialize) -> Result<Value, FormatError> {
    let mut stored = Growing(Value::from_slice(&[VERSION]));
    bincode::serde::encode_into_writer(value, &mut stored, config()).map_err(|_| FormatError::Unwritable)?;
    Ok(stored.0)
}

pub(crate) fn decode<'a, T: Deserialize<'a>>(stored: &'a [u8]) -> Result<T, FormatError> {
    read(body(stored)?)
}

/// A value, and a second that may follow it.
pub(crate) fn decode_with_rest<T: DeserializeOwned, R: DeserializeOwned>(
    stored: &[u8],
) -> Result<(T, Option<R>), FormatError> {
    let body = body(stored)?;
    let (value, length) = bincode::serde::decode_from_slice(body, config()).map_err(|_| FormatError::Mismatch)?;
    Ok((value, (length < body.len()).then(|| read(&body[length..])).transpose()?))
}

/// Encodes a user's type, and proves that it reads back: a value that does not would stop its
/// partition for good once committed.
pub(crate) fn encode_checked<T: Serialize + DeserializeOwned>(value: &T) -> Result<Value, FormatError> {
    let stored = encode(value)?;
    decode::<T>(&stored).map_err(|_| FormatError::Unreadable)?;
    Ok(stored)
}

/// Turns what `encode` gave into a value that expires.
pub(crate) fn with_deadline(stored: &[u8], unix_ms: i64) -> Value {
    let mut expiring = Value::with_capacity(stored.len() + size_of::<i64>());
    expiring.push(VERSION);
    expiring.extend_from_slice(&unix_ms.to_be_bytes());
    expiring.extend_from_slice(stored.get(1..).unwrap_or_default());
    expiring
}

pub(crate) fn without_deadline(expiring: &[u8]) -> Value {
    [VERSION].iter().chain(expiring.iter().skip(1 + size_of::<i64>())).copied().collect()
}

pub(crate) fn expiring_sooner(expiring: &[u8], by_ms: i64) -> Value {
    with_deadline(&without_deadline(expiring), deadline(expiring).unwrap_or(0).saturating_sub(by_ms))
}

/// A value that says nothing but its deadline.
pub(crate) fn marker(unix_ms: i64) -> Value {
    with_deadline(&[VERSION, 0], unix_ms)
}

pub(crate) fn deadline(expiring: &[u8]) -> Option<i64> {
    body(expiring).ok()?.first_chunk().copied().map(i64::from_be_bytes)
}

/// A value that cannot be read is not expired: reading it must fail, not buy it again.
pub(crate) fn has_expired(expiring: &[u8], unix_ms: i64) -> bool {
    deadline(expiring).is_some_and(|deadline| deadline <= unix_ms)
}

pub(crate) fn decode_expiring<T: DeserializeOwned>(expiring: &[u8]) -> Result<T, FormatError> {
    read(body(expiring)?.get(size_of::<i64>()..).ok_or(FormatError::Mismatch)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_values_never_change() {
        let value = (300u64, -2i32, 12.5f64, "é".to_owned(), Some(true), vec![1u8, 2]);
        let golden = b"\x01\xfb\x2c\x01\x03\0\0\0\0\0\0\x29\x40\x02\xc3\xa9\x01\x01\x02\x01\x02";
        assert_eq!(&*encode(&value).unwrap(), golden);
        assert_eq!(decode(golden), Ok(value));
        assert_eq!(&*with_deadline(&encode(&7u8).unwrap(), 0x0102), b"\x01\0\0\0\0\0\0\x01\x02\x07");
    }

    #[test]
    fn a_value_expires_at_its_deadline() {
        let value = with_deadline(&encode(&7u8).unwrap(), 1000);
        assert!(!has_expired(&value, 999));
        assert!(has_expired(&value, 1000));
        assert_eq!(decode_expiring(&value), Ok(7u8));
    }

    #[test]
    fn another_version_or_type_is_refused() {
        assert_eq!(decode::<u8>(b"\x02\x07"), Err(FormatError::Version(2)));
        assert!(!has_expired(b"\x02\0\0\0\0\0\0\0\0", 1000));
        assert_eq!(decode::<u8>(&encode(&(1u8, 2u8)).unwrap()), Err(FormatError::Mismatch));
        assert_eq!(decode::<String>(b"\x01\xfd\xff\xff\xff\xff\xff\xff\xff\x0f"), Err(FormatError::Mismatch));
        assert_eq!(encode_checked(&serde_json::json!({"a": 1})), Err(FormatError::Unreadable));
    }
}
