//! Reads a purchase. Its schema is the producer's, so it stays text and only its id is taken out.

use std::sync::Arc;

use bytes::Bytes;
use umavez::Headers;
use umavez::codec::{CodecError, Decode, JsonText};

use crate::rules::Findings;

const LONGEST_ID: usize = 255;

#[derive(Clone, Debug)]
pub(crate) struct Purchase {
    pub(crate) event_id: Arc<str>,
    /// A valid JSON object.
    pub(crate) json: Bytes,
    /// Of all but the id, so that `7` and `"7"` are the same event.
    fingerprint: u64,
    pub(crate) findings: Findings,
}

impl Purchase {
    /// As JSON text.
    pub(crate) fn field(&self, path: &[String]) -> Option<&str> {
        JsonText::new(&self.json).ok()?.digest(path).ok()?.found
    }
}

pub(crate) struct PurchaseCodec {
    pub(crate) id_path: Vec<String>,
    /// Those that are scored. `None` for all.
    pub(crate) types: Option<Vec<String>>,
    pub(crate) type_path: Vec<String>,
}

/// The value as the text of a JSON object. `unquoted` may come to hold it.
fn object<'a>(bytes: &'a [u8], unquoted: &'a mut String) -> Result<JsonText<'a>, CodecError> {
    let mut text = JsonText::new(bytes)?;
    // Debezium's outbox router encodes the object once more, as a string.
    if text.as_str().starts_with('"') {
        *unquoted = serde_json::from_str(text.as_str())?;
        text = JsonText::new(unquoted.as_bytes())?;
    }
    if text.as_str().starts_with('{') { Ok(text) } else { Err(CodecError::new("the value is not a JSON object")) }
}

impl PurchaseCodec {
    /// Other types need no id, and with their type in a header need not be JSON. An event of no type is not
    /// skipped: a mistyped pointer would drop every purchase in silence.
    fn is_chosen(&self, text: &Result<JsonText<'_>, CodecError>, headers: Headers<'_>) -> Result<bool, CodecError> {
        let Some(types) = &self.types else { return Ok(true) };
        let field =
            text.clone().and_then(|text| Ok(text.digest(&self.type_path)?.found.filter(|&found| found != "null")));
        let own = match (field, ["eventType", "type", "ce_type"].into_iter().find_map(|name| headers.text(name))) {
            (Ok(Some(json)), _) => id_in_field(json).ok(),
            (_, Some(header)) => Some(header.into()),
            (field, None) => field.map(|_| None)?,
        };
        let own = own.map(|it| it.trim().to_lowercase()).filter(|it| !it.is_empty()).ok_or_else(|| {
            CodecError::new(
                "there is no event type: no text or integer in the value, nor a header eventType, type or ce_type",
            )
        })?;
        Ok(types.iter().any(|chosen| chosen.to_lowercase() == own))
    }
}

impl Decode for PurchaseCodec {
    /// `None` for an event of another type.
    type Item = Option<Purchase>;

    fn decode(&self, bytes: &[u8], headers: Headers<'_>) -> Result<Self::Item, CodecError> {
        let mut unquoted = String::new();
        let text = object(bytes, &mut unquoted);
        if !self.is_chosen(&text, headers)? {
            return Ok(None);
        }
        let text = text?;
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
        Ok(Some(Purchase {
            event_id,
            json: Bytes::copy_from_slice(text.as_str().as_bytes()),
            fingerprint: digest.fingerprint,
            findings: Findings::default(),
        }))
    }

    fn fingerprint(&self, purchase: &Self::Item, _: &[u8]) -> Result<u64, CodecError> {
        Ok(purchase.as_ref().map_or(0, |it| it.fingerprint))
    }
}

pub(crate) fn id_in_field(json: &str) -> Result<Arc<str>, CodecError> {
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
