//! Turns a purchase and its score into a decision. The same two always give the same bytes.

use std::collections::HashMap;
use std::io::Write;

use serde_json::value::RawValue;
use umavez::Sourced;
use umavez::codec::{CodecError, Encode};

use crate::provider::Score;
use crate::purchase::Purchase;

pub(crate) struct Decision {
    purchase: Purchase,
    score: f64,
    source: &'static str,
    threshold: f64,
    verdict: &'static str,
}

pub(crate) fn decide(purchase: Purchase, score: Sourced<Score>, threshold: f64) -> Result<Decision, &'static str> {
    let (score, source) = match score {
        Sourced::Provider(score) => (score, "provider"),
        Sourced::Fallback(score) => (score, "fallback"),
    };
    let score = score.ok_or("the provider has no score for this purchase")?;
    let verdict = if score >= threshold || purchase.findings.flag() { "flagged" } else { "approved" };
    Ok(Decision { purchase, score, source, threshold, verdict })
}

/// Of a decision as it is in the output topic.
pub(crate) fn verdict_in(output: &[u8]) -> Option<String> {
    #[derive(serde::Deserialize)]
    struct Written {
        decision: String,
    }
    serde_json::from_slice(output).ok().map(|Written { decision }| decision)
}

/// Copies the purchase as text, so every number keeps its digits.
pub(crate) struct DecisionCodec {
    /// Of the purchase. `None` keeps them all.
    pub(crate) fields: Option<Vec<String>>,
}

impl Encode<Decision> for DecisionCodec {
    fn encode(&self, decision: &Decision, out: &mut Vec<u8>) -> Result<(), CodecError> {
        let Decision { purchase, score, source, threshold, verdict } = decision;
        out.extend_from_slice(br#"{"eventId":"#);
        serde_json::to_writer(&mut *out, &*purchase.event_id)?;
        write!(out, r#","decision":"{verdict}","score":{score},"threshold":{threshold},"scoreSource":"{source}""#)
            .map_err(CodecError::new)?;
        if let Some((count, _)) = purchase.findings.velocity {
            write!(out, r#","velocity":{count}"#).map_err(CodecError::new)?;
        }
        if let Some(is_blocked) = purchase.findings.is_blocked {
            out.extend_from_slice(br#","blocked":"#);
            serde_json::to_writer(&mut *out, &is_blocked)?;
        }
        out.extend_from_slice(br#","purchase":"#);
        match &self.fields {
            None => out.extend_from_slice(&purchase.json),
            Some(fields) => {
                let all: HashMap<String, &RawValue> = serde_json::from_slice(&purchase.json)?;
                let listed = fields.iter().filter_map(|field| Some((field, all.get(field)?)));
                serde::Serializer::collect_map(&mut serde_json::Serializer::new(&mut *out), listed)?;
            }
        }
        out.push(b'}');
        Ok(())
    }
}
