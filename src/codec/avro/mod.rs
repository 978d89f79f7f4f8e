//! Avro as Confluent's serializers write it: a zero byte, the schema's id in four bytes, and the datum.

mod as_json;
mod client;
mod registry;

use std::marker::PhantomData;

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::writer::datum::GenericDatumWriter;
use serde::Serialize;

pub use client::RegistryAccess;
pub use registry::Registry;

use super::{CodecError, Decode, Encode};
use crate::error::Error;
use crate::record::Headers;

/// Reads each value with the schema that it names, and hands it as JSON to another codec, such as [`Json`](super::Json).
///
/// A union is its branch, an enum its symbol, a decimal a number with all its digits, a time or a date Avro's integer, and
/// bytes an array. Fields that an older schema lacks need `#[serde(default)]` or an `Option`.
///
/// ```
/// use umavez::codec::{Avro, Json, Registry, Text};
///
/// let registry = Registry::fixed([(7, r#"{"type":"record","name":"P","fields":[{"name":"cents","type":"long"}]}"#)])?;
/// let topology = umavez::Topology::new();
/// let purchases = topology.stream("purchases", Avro::new(&registry, Json::<serde_json::Value>::new()));
/// purchases.to("as-json", Text);
///
/// let mut job = umavez::testing::TestDriver::new(topology);
/// job.send("card-1", [0, 0, 0, 0, 7, 84]);
/// job.run_until_idle();
/// assert_eq!(job.output()[0].text(), r#"{"cents":42}"#);
/// # Ok::<(), umavez::Error>(())
/// ```
#[derive(Debug)]
pub struct Avro<C> {
    registry: Registry,
    json: C,
}

impl<C: Decode> Avro<C> {
    /// `json` reads the JSON.
    pub fn new(registry: &Registry, json: C) -> Self {
        Self { registry: registry.clone(), json }
    }

    /// The library's own errors may quote the value, so their text is left out.
    fn to_json(&self, bytes: &[u8]) -> Result<Vec<u8>, CodecError> {
        let Some((&[0, a, b, c, d], mut datum)) = bytes.split_first_chunk() else {
            return Err(CodecError::new(
                "the value does not begin with a zero byte and a schema's id, as Confluent's Avro does",
            ));
        };
        let id = u32::from_be_bytes([a, b, c, d]);
        let known = self.registry.schema(id)?;
        let reader = GenericDatumReader::builder(&known.schema).writer_schemata(known.all()).and_then(|it| it.build());
        let value = reader.and_then(|reader| reader.read_value(&mut datum)).ok().filter(|_| datum.is_empty());
        let value = value.ok_or_else(|| {
            CodecError::new(format_args!(
                "the value does not fit its schema {id}, or is too large or too deeply nested"
            ))
        })?;
        serde_json::to_vec(&as_json::AsJson { value: &value, schema: &known.schema, known: &known })
            .map_err(|_| CodecError::new("the value has a number that JSON cannot hold, such as NaN"))
    }
}

impl<C: Decode> Decode for Avro<C> {
    type Item = C::Item;

    fn decode(&self, bytes: &[u8], headers: Headers<'_>) -> Result<C::Item, CodecError> {
        self.json.decode(&self.to_json(bytes)?, headers)
    }

    fn tombstone(&self) -> Option<C::Item> {
        self.json.tombstone()
    }

    /// Of the content, so that the same event under a later id of its schema is a duplicate.
    fn fingerprint(&self, item: &C::Item, bytes: &[u8]) -> Result<u64, CodecError> {
        self.json.fingerprint(item, &self.to_json(bytes)?)
    }
}

/// Writes each `T` with one schema, which it registers under a subject before the first.
pub struct AvroWriter<T> {
    registry: Registry,
    request: registry::Request,
    schema: Schema,
    value: PhantomData<fn(T)>,
}

impl<T> AvroWriter<T> {
    /// By Confluent's convention the subject is `TOPIC-value`.
    ///
    /// # Errors
    /// If the schema is not valid.
    pub fn new(registry: &Registry, subject: &str, schema: &str) -> Result<Self, Error> {
        let parsed = Schema::parse_str(schema)
            .map_err(|error| Error::Config(format!("the schema of {subject} is not valid: {error}")))?;
        let request = registry::Request::Register { subject: subject.into(), schema: schema.into() };
        Ok(Self { registry: registry.clone(), request, schema: parsed, value: PhantomData })
    }
}

impl<T: Serialize + 'static> Encode<T> for AvroWriter<T> {
    fn encode(&self, value: &T, out: &mut Vec<u8>) -> Result<(), CodecError> {
        out.push(0);
        out.extend_from_slice(&self.registry.id(&self.request, &self.schema)?.to_be_bytes());
        let written = GenericDatumWriter::builder(&self.schema).build().and_then(|writer| writer.write_ser(out, value));
        written
            .map(drop)
            .map_err(|_| CodecError::new("the value does not fit the Avro schema that it is to be written with"))
    }
}

impl<T> std::fmt::Debug for AvroWriter<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "AvroWriter<{}>", std::any::type_name::<T>())
    }
}
