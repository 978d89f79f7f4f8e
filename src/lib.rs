//! Exactly-once stream processing on Kafka, made for calling a slow, flaky, paid service for every
//! record: each event is decided once, whatever dies, and no answer is bought twice.
//!
//! Describe the work as a [`Topology`], test it in a [`TestDriver`](testing::TestDriver), and run it
//! with `Topology::start`. Every process that starts with the same application id takes a share of
//! the partitions.
//!
//! ```
//! use umavez::codec::Text;
//! use umavez::testing::TestDriver;
//! use umavez::{CallContext, CallError, Guard, Topology};
//!
//! async fn fetch_score(order: String, _: CallContext) -> Result<u8, CallError> {
//!     Err(CallError::transient("a real one would send the order to a provider"))
//! }
//!
//! let topology = Topology::new();
//! let risk = topology.external("risk-score", Guard::default(), fetch_score);
//! topology
//!     .stream("orders", Text)
//!     .dedup_by(|order| order.clone())
//!     .call(&risk, |order| order.clone())
//!     .map(|(order, score)| format!("{order} scored {score}"))
//!     .to("scored", Text);
//!
//! let mut job = TestDriver::new(topology);
//! job.answer("order-1", 12u8);
//! job.send("card-1", "order-1");
//! job.abort_next_commit();
//! job.run_until_idle();
//! assert_eq!(job.output()[0].text(), "order-1 scored 12");
//! assert_eq!(job.calls("order-1"), 1);
//! ```
//!
//! The library installs no logger, metrics recorder, port or signal handler by itself. It logs
//! through `tracing` and counts through `metrics`.
//!
//! | Feature | Default | Adds |
//! |---|---|---|
//! | `kafka` | yes | `Topology::start`, and with it librdkafka and RocksDB. The test driver needs neither |
//! | `cli` | yes | The operator's commands, for any program |
//! | `pages` | yes | `Pages`: probes, metrics and the status page over HTTP |
//! | `avro` | no | `codec::Avro` and `AvroWriter`, with Confluent's Schema Registry |
//! | `opentelemetry` | no | A span for each attempt of a traced record, to the global tracer |

// Parts of the core serve only the Kafka driver or the commands; the full build still finds what nothing uses.
#![cfg_attr(not(all(feature = "cli", feature = "pages")), allow(dead_code, unused_imports))]

mod budget;
#[cfg(feature = "cli")]
pub mod cli;
pub mod codec;
mod config;
mod diagnosis;
mod engine;
mod erasure_key;
mod error;
mod guard;
mod hush;
mod ids;
#[cfg(feature = "kafka")]
mod kafka;
mod oauth;
mod orders;
#[cfg(feature = "pages")]
mod pages;
mod record;
mod restore;
mod status;
mod store;
mod sync;
mod task;
mod telemetry;
pub mod testing;
mod time;
mod topology;
mod trace;

pub use config::{Config, EventTime, GroupProtocol, KafkaProperties, Redrive, StartFrom};
pub use diagnosis::{Condition, Diagnosis};
pub use erasure_key::ErasureKey;
pub use error::Error;
pub use guard::{
    Batching, Bill, BreakerPolicy, BreakerState, CallContext, CallError, Guard, InDoubt, RetryPolicy, Weight, WhenOpen,
};
pub use ids::{Offset, Partition};
#[cfg(feature = "kafka")]
pub use kafka::{Entries, Instance, Message, Monitor, Owner, QueryError, Refusal, SoleWriter, Store, termination};
pub use oauth::{OAuth, OAuthToken};
#[cfg(feature = "pages")]
pub use pages::Pages;
pub use record::{Header, Headers, Record};
pub use status::{ExternalStatus, Status, TaskState, TaskStatus};
pub use task::{LetterStatus, Tally};
pub use topology::{
    Context, Description, External, FixedWindows, GlobalTable, InputKey, JoinWindow, NeedsGrace, Partitioned, Recall,
    Rekeyed, Sessions, Sourced, Stream, Table, Timer, Topology, Trailing, Trigger, Window, WindowResults,
};

#[cfg(all(doctest, feature = "kafka"))]
#[doc = include_str!("../docs/library.md")]
struct ExamplesInTheManual;

#[test]
fn the_readme_shows_the_first_example_whole() {
    let example = include_str!("../examples/count.rs");
    assert!(include_str!("../README.md").contains(example) && example.lines().count() <= 25);
}
