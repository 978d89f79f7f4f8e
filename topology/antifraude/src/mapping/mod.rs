//! How to speak to a provider that does not take a purchase as it is. `docs/providers.md` describes the file.

mod expression;
mod template;

use std::collections::BTreeMap;

use expression::{Expression, value_of};
use hyper::{HeaderMap, Method};
use minijinja::Value;
use serde::Deserialize;
use template::{Template, as_form, as_text};
use umavez::CallError;
use umavez::codec::JsonText;

use crate::provider::{Meaning, Message, Response};
use crate::purchase::Purchase;

pub(crate) const SHIPPED: [(&str, &str); 3] = [
    ("minfraud", include_str!("../../mappings/minfraud.toml")),
    ("konduto", include_str!("../../mappings/konduto.toml")),
    ("stripe-radar", include_str!("../../mappings/stripe-radar.toml")),
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    encoding: Encoding,
    #[serde(default)]
    path: toml::value::Array,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    request: toml::Table,
    answer: AnswerSection,
    look_up: Option<LookUpSection>,
    #[serde(default)]
    rules: Vec<RuleSection>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Encoding {
    #[serde(alias = "JSON")]
    Json,
    Form,
    /// A `GET`, with the form after the URL.
    Query,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AnswerSection {
    score: String,
    safest: Option<f64>,
    riskiest: Option<f64>,
    #[serde(default)]
    no_score: Vec<toml::Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LookUpSection {
    #[serde(default)]
    path: toml::value::Array,
    #[serde(default)]
    query: toml::Table,
    score: Option<String>,
    not_found: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RuleSection {
    when: String,
    then: Consequence,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Consequence {
    NoScore,
    LookUp,
    Permanent,
    Transient,
    InDoubt,
    Throttled,
    Unavailable,
}

/// A kind of request, and where its answer has the score.
struct Exchange {
    encoding: Encoding,
    path: Template,
    fields: Template,
    score: Expression,
}

pub(crate) struct Mapping {
    pub(crate) headers: HeaderMap,
    call: Exchange,
    /// With what says that nothing was found.
    look_up: Option<(Exchange, Expression)>,
    rules: Vec<(Expression, Consequence)>,
    safest: f64,
    riskiest: f64,
    no_score: Vec<toml::Value>,
}

impl Mapping {
    pub(crate) fn new(text: &str) -> Result<Self, String> {
        let File { encoding, path, headers, request, answer, look_up, rules } =
            toml::from_str(text).map_err(|error| umavez_shell::describe(&error, text))?;
        let (safest, riskiest) = answer.safest.zip(answer.riskiest).filter(|(a, b)| (a - b).is_normal()).ok_or(
            "[answer] needs safest and riskiest, the two ends of the provider's scale. 0.75 may be of 1 or of 100",
        )?;
        let exchange = |encoding, path: toml::value::Array, fields: toml::Table, score: &str| {
            let (path, fields) = (Template::new(path.into())?, Template::new(fields.into())?);
            Ok::<_, String>(Exchange { encoding, path, fields, score: Expression::of_an_answer(score)? })
        };
        let look_up = look_up.map(|LookUpSection { path, query, score, not_found }| {
            if path.is_empty() && query.is_empty() {
                return Err("[look_up] needs a path or a query that names the event".into());
            }
            let not_found = Expression::of_an_answer(not_found.as_deref().unwrap_or("status == 404"))?;
            exchange(Encoding::Query, path, query, score.as_ref().unwrap_or(&answer.score)).map(|it| (it, not_found))
        });
        if look_up.is_none() && rules.iter().any(|rule| rule.then == Consequence::LookUp) {
            return Err("a rule says look-up, and there is no [look_up]".into());
        }
        let header = |(name, value): (&String, &String)| {
            let constant = if value.contains("{{") { Err("a header is a constant") } else { Ok(value) };
            let (name, mut value) = constant
                .and_then(|value| crate::settings::header(name, value))
                .map_err(|it| format!("{name}: {it}"))?;
            value.set_sensitive(!name.as_str().ends_with("version"));
            Ok::<_, String>((name, value))
        };
        let rules = rules.iter().map(|rule| Ok((Expression::of_an_answer(&rule.when)?, rule.then)));
        Ok(Self {
            headers: headers.iter().map(header).collect::<Result<_, _>>()?,
            look_up: look_up.transpose()?,
            call: exchange(encoding, path, request, &answer.score)?,
            rules: rules.collect::<Result<_, String>>()?,
            safest,
            riskiest,
            no_score: answer.no_score,
        })
    }

    pub(crate) fn can_look_up(&self) -> bool {
        self.look_up.is_some()
    }

    fn look_up(&self) -> Result<&(Exchange, Expression), CallError> {
        self.look_up.as_ref().ok_or_else(|| CallError::unavailable("the mapping has no [look_up]"))
    }

    pub(crate) fn message_to_call(&self, purchase: &Purchase) -> Result<Message, CallError> {
        self.call.message(purchase)
    }

    pub(crate) fn message_to_look_up(&self, purchase: &Purchase) -> Result<Message, CallError> {
        self.look_up()?.0.message(purchase)
    }

    pub(crate) fn read_call(&self, response: &Response) -> Result<Meaning, CallError> {
        self.read(&self.call, response, &context_of(response), true)
    }

    fn read(
        &self,
        exchange: &Exchange,
        response: &Response,
        context: &Value,
        is_a_call: bool,
    ) -> Result<Meaning, CallError> {
        for (when, then) in &self.rules {
            let applies = match then {
                Consequence::LookUp => is_a_call,
                // It is stored as paid, so an outage must not meet it by accident.
                Consequence::NoScore => response.status.is_success() || when.uses("status"),
                _ => true,
            };
            if applies && holds(when, context)? {
                let why = format!("the provider answered {}, and `{}`", response.status, when.source);
                return match then {
                    Consequence::NoScore => Ok(Meaning::Score(None)),
                    Consequence::LookUp => Ok(Meaning::Elsewhere),
                    Consequence::Permanent => Err(CallError::Permanent(why)),
                    Consequence::Transient => Err(CallError::RetryAfter(why, response.retry_after.unwrap_or_default())),
                    Consequence::InDoubt => Err(CallError::InDoubt(why, response.retry_after.unwrap_or_default())),
                    Consequence::Throttled => Err(CallError::Throttled(response.retry_after)),
                    Consequence::Unavailable => Err(CallError::Unavailable(why)),
                };
            }
        }
        self.score(exchange, response, context)
    }

    pub(crate) fn read_look_up(&self, response: &Response) -> Result<Meaning, CallError> {
        let ((exchange, not_found), context) = (self.look_up()?, context_of(response));
        if holds(not_found, &context)? {
            Ok(Meaning::Elsewhere)
        } else {
            self.read(exchange, response, &context, false)
        }
    }

    fn score(&self, exchange: &Exchange, response: &Response, context: &Value) -> Result<Meaning, CallError> {
        response.require_success()?;
        let (Self { safest, riskiest, .. }, source) = (self, &exchange.score.source);
        let broken = |kind| CallError::unusable(format_args!("the mapping's `{source}` fails on this answer: {kind}"));
        let found = exchange.score.evaluate(context).map_err(broken)?.unwrap_or_default();
        let given = expression::float(&found).ok();
        let says_none = |listed: &toml::Value| match listed {
            toml::Value::String(text) => found.as_str().is_some_and(|it| it.trim().eq_ignore_ascii_case(text)),
            number => given.is_some() && given == number.as_float().or(number.as_integer().map(|it| it as f64)),
        };
        if self.no_score.iter().any(says_none) {
            return Ok(Meaning::Score(None));
        }
        // Rounded, or 0.29 of 1 would be 28.999999999999996 and fall on the wrong side of a threshold.
        let share =
            given.map(|given| (given - safest) / (riskiest - safest)).filter(|share| (0.0..=1.0).contains(share));
        let score = share.map(|share| Meaning::Score(Some((share * 1e11).round().abs() / 1e9)));
        score.ok_or_else(|| {
            CallError::unusable(format_args!("the answer has no number from {safest} to {riskiest} at `{source}`"))
        })
    }
}

fn context_of(response: &Response) -> Value {
    let answer = JsonText::new(&response.body).ok().and_then(|text| serde_json::from_str(text.as_str()).ok());
    value_of(
        serde_json::json!({ "status": response.status.as_u16(), "answer": answer.unwrap_or(serde_json::Value::Null) }),
    )
}

fn holds(condition: &Expression, context: &Value) -> Result<bool, CallError> {
    let broken =
        |kind| CallError::unusable(format_args!("the mapping's `{}` fails on this answer: {kind}", condition.source));
    Ok(condition.evaluate(context).map_err(broken)?.is_some_and(|it| it.is_true()))
}

impl Exchange {
    fn message(&self, purchase: &Purchase) -> Result<Message, CallError> {
        let fields: serde_json::Value = serde_json::from_slice(&purchase.json)
            .map_err(|_| CallError::permanent("the purchase has a number out of range"))?;
        let context = value_of(serde_json::json!({ "id": &*purchase.event_id, "purchase": fields }));
        let (path, fields) = (self.path.fill(&context)?, self.fields.fill(&context)?);
        let segments = path.as_array().into_iter().flatten().map(as_text).collect();
        let (method, query, body) = match self.encoding {
            Encoding::Json => (Method::POST, None, Some(("application/json", fields.to_string().into()))),
            Encoding::Form => {
                (Method::POST, None, Some(("application/x-www-form-urlencoded", as_form(&fields).into())))
            }
            Encoding::Query => (Method::GET, Some(as_form(&fields)).filter(|it| !it.is_empty()), None),
        };
        Ok(Message { method, segments, query, body })
    }
}

#[cfg(test)]
mod tests;
