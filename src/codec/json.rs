//! JSON through serde.

use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::error::Category;

use super::{CodecError, Decode, Encode, JsonText, utf8};
use crate::record::Headers;

/// JSON, read into and written from a `T`. A leading byte order mark is ignored, and values that
/// differ only in field order and white space count as duplicates.
pub struct Json<T>(PhantomData<fn() -> T>);

impl<T> Json<T> {
    /// The codec for `T`.
    pub const fn new() -> Self {
        Self(PhantomData)
    }
}

impl<T> Default for Json<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> std::fmt::Debug for Json<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Json<{}>", std::any::type_name::<T>())
    }
}

impl<T: DeserializeOwned + Send + 'static> Decode for Json<T> {
    type Item = T;

    fn decode(&self, bytes: &[u8], _: Headers<'_>) -> Result<T, CodecError> {
        Ok(serde_json::from_str(utf8(bytes)?)?)
    }

    fn fingerprint(&self, _: &T, bytes: &[u8]) -> Result<u64, CodecError> {
        Ok(JsonText::new(bytes)?.digest(&[])?.fingerprint)
    }
}

impl<T: Serialize + 'static> Encode<T> for Json<T> {
    fn encode(&self, value: &T, out: &mut Vec<u8>) -> Result<(), CodecError> {
        serde_json::to_writer(out, value)
            .map_err(|_| CodecError::new("the value has no JSON form; map keys must be strings"))
    }
}

/// serde quotes the value that it rejects, which may be card data, so its text is mostly dropped.
impl From<serde_json::Error> for CodecError {
    fn from(error: serde_json::Error) -> Self {
        let text = error.to_string();
        match error.classify() {
            Category::Data if !text.starts_with("missing field") => Self::new(format_args!(
                "the JSON has a value of the wrong type or range at line {} column {}",
                error.line(),
                error.column()
            )),
            _ => Self::new(format_args!("the JSON cannot be read: {text}")),
        }
    }
}
