//! A mapping's expressions, in MiniJinja's syntax. Each gives a value and never text to be parsed, so no purchase can
//! change the shape of a request.

use std::sync::LazyLock;

use minijinja::{Environment, Error, ErrorKind, UndefinedBehavior, Value};
use serde_json::Value as Json;

/// Strict, so that what is missing never passes for an empty text or a score of 0.
static ENVIRONMENT: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.add_filter("cents", cents);
    environment.add_filter("utc", utc);
    // The built-in ones make 0 of what is null, false or missing.
    environment.add_filter("float", float);
    environment.add_filter("int", int);
    environment.add_filter("sum", |all: Value| all.try_iter()?.map(|it| float(&it)).sum::<Result<f64, Error>>());
    environment
});

fn defined(value: &Value) -> Result<&Value, Error> {
    if value.is_undefined() { Err(ErrorKind::UndefinedError.into()) } else { Ok(value) }
}

pub(super) fn float(value: &Value) -> Result<f64, Error> {
    let number = match defined(value)?.as_str() {
        Some(text) => text.trim().parse().ok(),
        None => value.is_number().then(|| f64::try_from(value.clone()).ok()).flatten(),
    };
    number.filter(|number: &f64| number.is_finite()).ok_or_else(|| ErrorKind::InvalidOperation.into())
}

/// As a text, `1.000` may be a thousand, and is refused.
fn int(value: &Value) -> Result<i64, Error> {
    let whole = match value.as_str() {
        Some(digits) => digits.trim().parse().ok(),
        None => value
            .as_i64()
            .filter(|_| value.is_number())
            .or(Some(float(value)?).filter(|it| it.fract() == 0.0 && it.abs() < 1e15).map(|it| it as i64)),
    };
    whole.ok_or_else(|| ErrorKind::InvalidOperation.into())
}

/// By ISO 4217's minor units. Up to 15 digits, the shortest spelling of the quotient is the exact one.
fn cents(value: &Value, currency: Option<String>) -> Result<f64, Error> {
    let per_unit = match currency.unwrap_or_default().trim().to_uppercase().as_str() {
        "BIF" | "CLP" | "DJF" | "GNF" | "ISK" | "JPY" | "KMF" | "KRW" | "PYG" | "RWF" | "UGX" | "UYI" | "VND"
        | "VUV" | "XAF" | "XOF" | "XPF" => 1.0,
        "BHD" | "IQD" | "JOD" | "KWD" | "LYD" | "OMR" | "TND" => 1000.0,
        _ => 100.0,
    };
    let cents = Some(int(value)?).filter(|cents| cents.unsigned_abs() < 10u64.pow(15));
    cents.map(|cents| cents as f64 / per_unit).ok_or_else(|| ErrorKind::InvalidOperation.into())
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
        Self::new(source, ["purchase", "id"])
    }

    pub(super) fn of_an_answer(source: &str) -> Result<Self, String> {
        Self::new(source, ["answer", "status"])
    }

    fn new(source: &str, names: [&str; 2]) -> Result<Self, String> {
        let source = source.trim().to_owned();
        let compiled =
            ENVIRONMENT.compile_expression_owned(source.clone()).map_err(|error| format!("`{source}`: {error}"))?;
        // MiniJinja would find these only once an answer has been paid for.
        let filters = source.split(['\'', '"']).step_by(2).flat_map(|code| code.split('|').skip(1));
        for filter in
            filters.filter_map(|rest| rest.trim_start().split(|it: char| !it.is_alphanumeric() && it != '_').next())
        {
            let tried =
                ENVIRONMENT.compile_expression_owned(format!("1 | {filter}")).and_then(|it| it.eval(Value::UNDEFINED));
            if tried.is_err_and(|error| error.kind() == ErrorKind::UnknownFilter) {
                return Err(format!("`{source}` uses {filter}, which is no filter"));
            }
        }
        match compiled.undeclared_variables(false).into_iter().filter(|it| !names.contains(&&**it)).min() {
            Some(unknown) => Err(format!("`{source}` uses {unknown}, but knows only {}", names.join(" and "))),
            None => Ok(Self { source, compiled }),
        }
    }

    pub(super) fn uses(&self, name: &str) -> bool {
        self.compiled.undeclared_variables(false).contains(name)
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
