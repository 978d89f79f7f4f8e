//! Reads two versions of an Avro schema into one type, and writes Avro again, framed as Confluent's serializers do.
//!
//! `cargo run -p umavez --no-default-features --features avro --example avro`

use serde::{Deserialize, Serialize};
use umavez::codec::{Avro, AvroWriter, Json, Registry};
use umavez::testing::{TestDriver, TestRecord};
use umavez::{Error, Topology};

const PURCHASE_V1: &str = r#"{"type": "record", "name": "Purchase", "fields": [{"name": "cents", "type": "long"}]}"#;
const PURCHASE_V2: &str = r#"{"type": "record", "name": "Purchase", "fields": [
    {"name": "cents", "type": "long"},
    {"name": "currency", "type": "string", "default": "BRL"}
]}"#;
const RECEIPT: &str = r#"{"type": "record", "name": "Receipt", "fields": [{"name": "total", "type": "string"}]}"#;

#[derive(Deserialize)]
struct Purchase {
    cents: i64,
    /// Each value is read with the schema that it names, and the first has no currency.
    currency: Option<String>,
}

#[derive(Serialize)]
struct Receipt {
    total: String,
}

fn receipt(Purchase { cents, currency }: Purchase) -> Receipt {
    Receipt { total: format!("{cents} {} cents", currency.as_deref().unwrap_or("BRL")) }
}

fn main() -> Result<(), Error> {
    // With a server, this is `Registry::connect(RegistryAccess::new(url))`.
    let registry = Registry::fixed([(1, PURCHASE_V1), (2, PURCHASE_V2), (3, RECEIPT)])?;
    let topology = Topology::new();
    topology
        .stream("purchases", Avro::new(&registry, Json::<Purchase>::new()))
        .map(receipt)
        .to("receipts", AvroWriter::new(&registry, "receipts-value", RECEIPT)?);

    // Avro writes a small number, or a string's length, as one byte of twice its value.
    let mut job = TestDriver::new(topology);
    job.send("card-1", framed(1, &[2 * 42]));
    job.send("card-1", framed(2, &[2 * 50, 2 * 3, b'E', b'U', b'R']));
    job.send("card-1", framed(9, &[2 * 42]));
    job.try_run_until_idle()?;

    let receipts = Vec::from_iter(job.records("receipts").into_iter().filter_map(|record| record.value));
    receipts.iter().for_each(|bytes| println!("receipt: {}", bytes.escape_ascii()));
    assert_eq!(receipts, [framed(3, b"\x1842 BRL cents"), framed(3, b"\x1850 EUR cents")]);

    // An id that the registry does not have makes a dead letter. An outage of the registry would only pause.
    let letters = job.dead_letters();
    let reasons = Vec::from_iter(letters.iter().filter_map(reason));
    println!("dead letters: {reasons:?}");
    assert_eq!(reasons, ["there is no schema 9"]);
    Ok(())
}

/// A zero byte, the schema's id, and the datum.
fn framed(schema: u32, datum: &[u8]) -> Vec<u8> {
    [&[0][..], &schema.to_be_bytes(), datum].concat()
}

fn reason(letter: &TestRecord) -> Option<&str> {
    letter.header("__streams.errors.message")
}
