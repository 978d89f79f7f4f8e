//! An Avro value as JSON: the same bytes each time, with its fields in order and every digit of a decimal.

use std::collections::BTreeMap;

use apache_avro::types::Value;
use apache_avro::{BigDecimal, Schema};

use serde::ser::{Error, Serialize, Serializer};
use serde_json::value::RawValue;

use super::registry::Known;

/// Bounds the digits that a few bytes can ask for.
const MOST_DIGITS: u64 = 1000;

#[derive(Clone, Copy)]
pub(super) struct AsJson<'a> {
    pub(super) value: &'a Value,
    pub(super) schema: &'a Schema,
    pub(super) known: &'a Known,
}

fn number<S: Serializer>(decimal: &BigDecimal, json: S) -> Result<S::Ok, S::Error> {
    let (digits, scale) = decimal.as_bigint_and_scale();
    if digits.bits() > 3 * MOST_DIGITS || scale.unsigned_abs() > MOST_DIGITS {
        return Err(S::Error::custom("too many digits"));
    }
    RawValue::from_string(decimal.to_plain_string()).map_err(S::Error::custom)?.serialize(json)
}

impl Serialize for AsJson<'_> {
    fn serialize<S: Serializer>(&self, json: S) -> Result<S::Ok, S::Error> {
        let part = |value, schema| AsJson { value, schema, ..*self };
        let unfit = || S::Error::custom("the value does not fit");
        match (self.value, self.schema) {
            (value, Schema::Ref { name }) => part(value, self.known.names.get(name).ok_or_else(unfit)?).serialize(json),
            (Value::Union(index, value), Schema::Union(union)) => {
                part(value, union.variants().get(*index as usize).ok_or_else(unfit)?).serialize(json)
            }
            (Value::Record(fields), Schema::Record(record)) => json.collect_map(
                fields.iter().zip(&record.fields).map(|((name, it), field)| (name, part(it, &field.schema))),
            ),
            (Value::Array(items), Schema::Array(array)) => {
                json.collect_seq(items.iter().map(|it| part(it, &array.items)))
            }
            (Value::Map(entries), Schema::Map(map)) => {
                BTreeMap::from_iter(entries.iter().map(|(key, it)| (key, part(it, &map.types)))).serialize(json)
            }
            (Value::Decimal(digits), Schema::Decimal(decimal)) => {
                number(&BigDecimal::new(digits.clone().into(), decimal.scale as i64), json)
            }
            (Value::BigDecimal(decimal), _) => number(decimal, json),
            (Value::String(text), _) => json.serialize_str(text),
            (Value::Float(float), _) if float.is_finite() => json.serialize_f32(*float),
            (value, _) => serde_json::Value::try_from(value.clone()).map_err(|_| unfit())?.serialize(json),
        }
    }
}
