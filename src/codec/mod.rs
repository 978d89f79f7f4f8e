//! How bytes in Kafka become values, and values become bytes.
//!
//! [`Json`], [`Text`] and [`Binary`] cover the usual cases, and the feature `avro` adds `Avro`. For another format, implement
//! [`Decode`] or [`Encode`].

#[cfg(feature = "avro")]
mod avro;
mod json;
mod json_text;

use std::fmt::Display;
use std::io::Write;

#[cfg(feature = "avro")]
pub use avro::{Avro, AvroWriter, Registry, RegistryAccess};
pub use json::Json;
pub use json_text::{Digest, JsonText};

use crate::record::Headers;

/// Reads the values of a source.
pub trait Decode: Send + Sync + 'static {
    /// What the stream's first step gets.
    type Item: Send + 'static;

    /// Reads one value.
    ///
    /// # Errors
    /// An error makes the record a permanent dead letter.
    fn decode(&self, bytes: &[u8], headers: Headers<'_>) -> Result<Self::Item, CodecError>;

    /// What a null value reads as. By default nothing: the record is counted and skipped.
    fn tombstone(&self) -> Option<Self::Item> {
        None
    }

    /// A hash that is equal for equal content, by which [`dedup_by`](crate::Stream::dedup_by) tells
    /// a duplicate from a reused id. It is stored, so it must not change between releases.
    ///
    /// # Errors
    /// An error makes the record a permanent dead letter.
    fn fingerprint(&self, _item: &Self::Item, bytes: &[u8]) -> Result<u64, CodecError> {
        Ok(xxhash_rust::xxh3::xxh3_64(bytes))
    }
}

/// Writes the values of a sink.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot write a `{V}`",
    note = "`Json` writes what is `Serialize`, `Text` what is `Display`, `Binary` what is `AsRef<[u8]>`"
)]
pub trait Encode<V>: Send + Sync + 'static {
    /// Appends one value to `out`.
    ///
    /// # Errors
    /// An error makes the record a permanent dead letter.
    fn encode(&self, value: &V, out: &mut Vec<u8>) -> Result<(), CodecError>;

    /// Whether to write a null instead.
    fn is_tombstone(&self, _value: &V) -> bool {
        false
    }
}

/// Why a value cannot be read or written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{sentence}")]
pub struct CodecError {
    sentence: String,
    is_pending: bool,
}

impl CodecError {
    /// The sentence goes into the dead letter's headers and the log, so keep the payload out of it.
    pub fn new(sentence: impl Display) -> Self {
        Self { sentence: sentence.to_string(), is_pending: false }
    }

    /// The codec lacks something that it is fetching in the background, such as a schema. This makes no dead letter: the
    /// record's partition pauses, and the record is tried again every 20 ms.
    pub fn pending(sentence: impl Display) -> Self {
        Self { sentence: sentence.to_string(), is_pending: true }
    }

    /// Whether it was made with [`pending`](Self::pending).
    pub fn is_pending(&self) -> bool {
        self.is_pending
    }

    pub(crate) fn within(self, place: impl Display) -> Self {
        Self { sentence: format!("in {place}, {}", self.sentence), ..self }
    }
}

/// One codec for both ends of a repartition.
pub(crate) struct Shared<C>(pub(crate) std::sync::Arc<C>);

impl<C: Decode> Decode for Shared<C> {
    type Item = C::Item;

    fn decode(&self, bytes: &[u8], headers: Headers<'_>) -> Result<C::Item, CodecError> {
        self.0.decode(bytes, headers)
    }

    fn tombstone(&self) -> Option<C::Item> {
        self.0.tombstone()
    }

    fn fingerprint(&self, item: &C::Item, bytes: &[u8]) -> Result<u64, CodecError> {
        self.0.fingerprint(item, bytes)
    }
}

impl<V, C: Encode<V>> Encode<V> for Shared<C> {
    fn encode(&self, value: &V, out: &mut Vec<u8>) -> Result<(), CodecError> {
        self.0.encode(value, out)
    }

    fn is_tombstone(&self, value: &V) -> bool {
        self.0.is_tombstone(value)
    }
}

/// UTF-8 text. Reads a `String`, and writes anything that is `Display`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Text;

impl Decode for Text {
    type Item = String;

    fn decode(&self, bytes: &[u8], _: Headers<'_>) -> Result<String, CodecError> {
        utf8(bytes).map(str::to_owned)
    }

    fn fingerprint(&self, text: &String, _: &[u8]) -> Result<u64, CodecError> {
        Ok(xxhash_rust::xxh3::xxh3_64(text.as_bytes()))
    }
}

impl<V: Display> Encode<V> for Text {
    fn encode(&self, value: &V, out: &mut Vec<u8>) -> Result<(), CodecError> {
        write!(out, "{value}").map_err(CodecError::new)
    }
}

/// A byte order mark says how the text was saved, and is no part of it.
fn utf8(bytes: &[u8]) -> Result<&str, CodecError> {
    let text = str::from_utf8(bytes)
        .map_err(|error| CodecError::new(format_args!("the text is not UTF-8 from byte {}", error.valid_up_to())))?;
    Ok(text.strip_prefix('\u{feff}').unwrap_or(text))
}

/// Bytes as they are. Reads a `Vec<u8>`, and writes anything that is `AsRef<[u8]>`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Binary;

impl Decode for Binary {
    type Item = Vec<u8>;

    fn decode(&self, bytes: &[u8], _: Headers<'_>) -> Result<Vec<u8>, CodecError> {
        Ok(bytes.to_vec())
    }
}

impl<V: AsRef<[u8]>> Encode<V> for Binary {
    fn encode(&self, value: &V, out: &mut Vec<u8>) -> Result<(), CodecError> {
        out.extend_from_slice(value.as_ref());
        Ok(())
    }
}

/// Reads every value, a null too, as `()`: for streams that need only the key.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ignored;

impl Decode for Ignored {
    type Item = ();

    fn decode(&self, _: &[u8], _: Headers<'_>) -> Result<(), CodecError> {
        Ok(())
    }

    fn tombstone(&self) -> Option<()> {
        Some(())
    }
}

/// Wraps a codec so that a null value is `None`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Nullable<C>(pub C);

impl<C: Decode> Decode for Nullable<C> {
    type Item = Option<C::Item>;

    fn decode(&self, bytes: &[u8], headers: Headers<'_>) -> Result<Self::Item, CodecError> {
        self.0.decode(bytes, headers).map(Some)
    }

    fn tombstone(&self) -> Option<Self::Item> {
        Some(None)
    }

    fn fingerprint(&self, item: &Self::Item, bytes: &[u8]) -> Result<u64, CodecError> {
        item.as_ref().map_or(Ok(0), |item| self.0.fingerprint(item, bytes))
    }
}

impl<V, C: Encode<V>> Encode<Option<V>> for Nullable<C> {
    fn encode(&self, value: &Option<V>, out: &mut Vec<u8>) -> Result<(), CodecError> {
        value.as_ref().map_or(Ok(()), |value| self.0.encode(value, out))
    }

    fn is_tombstone(&self, value: &Option<V>) -> bool {
        value.is_none()
    }
}
