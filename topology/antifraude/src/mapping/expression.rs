//! A mapping's expressions, in MiniJinja's syntax. Each gives a value and never text to be parsed, so no purchase can
//! change the shape of a request.

use std::sync::LazyLock;

use minijinja::{Environment, Error, ErrorKind, UndefinedBehavior, Value};
use serde_json::Value as Json;

/// For requests, where a missing field must not become an empty text.
static STRICT: LazyLock<Environment<'static>> = LazyLock::new(|| environment(UndefinedBehavior::Strict));

/// For answers, which have other fields with each status.
static LENIENT: LazyLock<Environment<'static>> = LazyLock::new(|| environment(UndefinedBehavior::Chainable));

fn environment(behaviour: UndefinedBehavior) -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(behaviour);
    environment.add_filter("cents", cents);
    environment.add_filter("utc", utc);
    environment
}

fn defined(value: &Value) -> Result<&Value, Error> {
    if value.is_undefined() { Err(ErrorKind::UndefinedError.into()) } else { Ok(value) }
}

/// Up to 15 digits, the shortest spelling of the quotient is the exact one.
fn cents(value: &Value) -> Result<f64, Error> {
    let cents = match defined(value)?.as_str() {
        // As a text, `1.000` may be a thousand.
        Some(digits) => digits.trim().parse::<i64>().ok().map(|cents| cents as f64),
        None => value.is_number().then(|| f64::try_from(value.clone()).ok()).flatten(),
    };
    cents
        .filter(|cents| cents.fract() == 0.0 && cents.abs() < 1e15)
        .map(|cents| cents / 100.0)
        .ok_or_else(|| ErrorKind::InvalidOperation.into())
}

fn utc(value: &Value) -> Result<String, Error> {
    let time = defined(value)?.to_string().parse::<jiff::Timestamp>().map_err(|_| ErrorKind::InvalidOperation)?;
    Ok(time.strftime("%Y-%m-%dT%H:%M:%SZ").to_string())
}

/// A field that is null counts as missing.
pub(super) fn value_of(json: Json) -> Value {
    match json {
        Json::Null => Value::UNDEFINED,
        Json::Bool(value) => value.into(),
        Json::Number(number) => number.as_i128().map_or_else(|| number.as_f64().into(), Value::from),
        Json::String(text) => text.into(),
        Json::Array(items) => items.into_iter().map(value_of).collect::<Vec<_>>().into(),
        Json::Object(fields) => {
            let fields =
                fields.into_iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| (name, value_of(value)));
            fields.collect::<std::collections::BTreeMap<_, _>>().into()
        }
    }
}

pub(super) struct Expression {
    pub(super) source: String,
    compiled: minijinja::Expression<'static, 'static>,
}

impl Expression {
    pub(super) fn of_a_purchase(source: &str) -> Result<Self, String> {
        Self::new(source, &STRICT, ["purchase", "id"])
    }

    pub(super) fn of_an_answer(source: &str) -> Result<Self, String> {
        Self::new(source, &LENIENT, ["answer", "status"])
    }

    fn new(source: &str, environment: &'static Environment<'static>, names: [&str; 2]) -> Result<Self, String> {
        let source = source.trim().to_owned();
        let compiled =
            environment.compile_expression_owned(source.clone()).map_err(|error| format!("`{source}`: {error}"))?;
        match compiled.undeclared_variables(false).into_iter().filter(|it| !names.contains(&&**it)).min() {
            Some(unknown) => Err(format!("`{source}` uses {unknown}, but knows only {}", names.join(" and "))),
            None => Ok(Self { source, compiled }),
        }
    }

    /// `None` if it needs what is missing. An error has only its kind, since MiniJinja's text may quote a value.
    pub(super) fn evaluate(&self, context: &Value) -> Result<Option<Value>, ErrorKind> {
        match self.compiled.eval(context.clone()) {
            Ok(value) => Ok(Some(value).filter(|it| !it.is_undefined() && !it.is_none())),
            Err(error) if error.kind() == ErrorKind::UndefinedError => Ok(None),
            Err(error) => Err(error.kind()),
        }
    }
}
