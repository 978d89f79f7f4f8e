//! The shape of a request: tables, lists and constants, with an expression wherever the purchase has a say.

use minijinja::{ErrorKind, Value};
use serde_json::Value as Json;
use umavez::CallError;

use super::expression::Expression;

pub(super) enum Template {
    Constant(Json),
    Expression(Box<Expression>),
    List(Vec<Self>),
    /// With whether each field may be missing.
    Table(Vec<(String, bool, Self)>),
}

pub(super) enum Gap {
    Missing(String),
    Wrong(CallError),
}

impl From<Gap> for CallError {
    fn from(gap: Gap) -> Self {
        match gap {
            Gap::Missing(source) => Self::permanent(format_args!("the purchase has no value for `{source}`")),
            Gap::Wrong(error) => error,
        }
    }
}

impl Template {
    pub(super) fn new(value: toml::Value) -> Result<Self, String> {
        Ok(match value {
            toml::Value::String(text) if text.contains("{{") => {
                let source =
                    text.trim().strip_prefix("{{").and_then(|it| it.strip_suffix("}}")).filter(|it| !it.contains("{{"));
                let mixed = || format!("`{text}` must be one whole {{{{ expression }}}}. Join texts inside it, with ~");
                Self::Expression(Expression::of_a_purchase(source.ok_or_else(mixed)?)?.into())
            }
            toml::Value::Array(items) => Self::List(items.into_iter().map(Self::new).collect::<Result<_, _>>()?),
            toml::Value::Table(fields) => {
                let field = |(name, value): (String, _)| {
                    Ok((name.trim_end_matches('?').to_owned(), name.ends_with('?'), Self::new(value)?))
                };
                Self::Table(fields.into_iter().map(field).collect::<Result<_, String>>()?)
            }
            toml::Value::Datetime(time) => Self::Constant(time.to_string().into()),
            constant => Self::Constant(serde_json::to_value(constant).map_err(|error| error.to_string())?),
        })
    }

    pub(super) fn fill(&self, context: &Value) -> Result<Json, Gap> {
        match self {
            Self::Constant(value) => Ok(value.clone()),
            Self::Expression(expression) => {
                let value = expression.evaluate(context).map_err(|kind| Gap::Wrong(fault(&expression.source, kind)))?;
                let value = value.ok_or_else(|| Gap::Missing(expression.source.clone()))?;
                serde_json::to_value(value)
                    .map_err(|_| Gap::Wrong(fault(&expression.source, ErrorKind::InvalidOperation)))
            }
            Self::List(items) => items.iter().map(|item| item.fill(context)).collect(),
            Self::Table(fields) => {
                let mut filled = serde_json::Map::new();
                for (name, is_optional, template) in fields {
                    match template.fill(context) {
                        Err(Gap::Missing(_)) if *is_optional => {}
                        // All its fields were optional.
                        Ok(Json::Object(inner))
                            if inner.is_empty() && matches!(template, Self::Table(it) if !it.is_empty()) => {}
                        value => _ = filled.insert(name.clone(), value?),
                    }
                }
                Ok(filled.into())
            }
        }
    }
}

fn fault(source: &str, kind: ErrorKind) -> CallError {
    match kind {
        // No purchase is to blame, so none is parked.
        ErrorKind::UnknownFilter | ErrorKind::UnknownTest | ErrorKind::UnknownMethod | ErrorKind::UnknownFunction => {
            CallError::unavailable(format_args!("the mapping's `{source}` has an {kind}"))
        }
        _ => CallError::permanent(format_args!("the purchase's value does not suit `{source}`")),
    }
}

pub(super) fn as_text(value: &Json) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// Nested fields are `a[b][0]`, as Stripe, Rails and PHP read them.
pub(super) fn as_form(fields: &Json) -> String {
    fn add(form: &mut form_urlencoded::Serializer<'_, String>, name: &str, value: &Json) {
        let inner =
            |part: &dyn std::fmt::Display| if name.is_empty() { part.to_string() } else { format!("{name}[{part}]") };
        match value {
            Json::Object(fields) => fields.iter().for_each(|(field, value)| add(form, &inner(field), value)),
            Json::Array(items) => items.iter().enumerate().for_each(|(index, value)| add(form, &inner(&index), value)),
            Json::Null => {}
            value => _ = form.append_pair(name, &as_text(value)),
        }
    }
    let mut form = form_urlencoded::Serializer::new(String::new());
    add(&mut form, "", fields);
    form.finish()
}
