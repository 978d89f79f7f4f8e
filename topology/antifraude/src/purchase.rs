//! Reads a purchase. Its schema is the producer's, so it stays text and only its id is taken out.

use std::sync::Arc;

use bytes::Bytes;
use umavez::Headers;
use umavez::codec::{CodecError, Decode, JsonText};

const LONGEST_ID: usize = 255;

#[derive(Clone, Debug)]
pub(crate) struct Purchase {
    pub(crate) event_id: Arc<str>,
    /// A valid JSON object.
    pub(crate) json: Bytes,
    /// Of all but the id, so that `7` and `"7"` are the same event.
    fingerprint: u64,
}

pub(crate) struct PurchaseCodec {
    pub(crate) id_path: Vec<String>,
}

impl Decode for PurchaseCodec {
    type Item = Purchase;

    fn decode(&self, bytes: &[u8], headers: Headers<'_>) -> Result<Purchase, CodecError> {
        let (mut text, unquoted): (_, String);
        text = JsonText::new(bytes)?;
        // Debezium's outbox router encodes the object once more, as a string.
        if text.as_str().starts_with('"') {
            unquoted = serde_json::from_str(text.as_str())?;
            text = JsonText::new(unquoted.as_bytes())?;
        }
        if !text.as_str().starts_with('{') {
            return Err(CodecError::new("the value is not a JSON object"));
        }
        let digest = text.digest(&self.id_path)?;
        let event_id = match digest.found.filter(|&found| found != "null") {
            Some(field) => id_in_field(field)?,
            None => id_in_headers(headers)?,
        };
        if !(1..=LONGEST_ID).contains(&event_id.len()) {
            return Err(CodecError::new(format_args!(
                "the event id has {} bytes, not 1 to {LONGEST_ID}",
                event_id.len()
            )));
        }
        Ok(Purchase {
            event_id,
            json: Bytes::copy_from_slice(text.as_str().as_bytes()),
            fingerprint: digest.fingerprint,
        })
    }

    fn fingerprint(&self, purchase: &Purchase, _: &[u8]) -> Result<u64, CodecError> {
        Ok(purchase.fingerprint)
    }
}

fn id_in_field(json: &str) -> Result<Arc<str>, CodecError> {
    if json.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-') {
        return Ok(json.into());
    }
    if let Ok(unescaped) = serde_json::from_str::<&str>(json) {
        return Ok(unescaped.into());
    }
    let id = serde_json::from_str::<String>(json)
        .map_err(|_| CodecError::new("the event id is neither a string nor an integer"))?;
    Ok(id.into())
}

fn id_in_headers(headers: Headers<'_>) -> Result<Arc<str>, CodecError> {
    let id = headers.get("eventId").or_else(|| headers.get("id"));
    let id =
        id.ok_or_else(|| CodecError::new("there is no event id: not in the value, nor in a header eventId or id"))?;
    Ok(str::from_utf8(id).map_err(|_| CodecError::new("the event id in the header is not UTF-8"))?.into())
}
