//! Tests a topology with no broker: in virtual time, with scripted answers, through crashes.
//!
//! The driver runs the same core as a real instance. Only Kafka, the disk and the calls are models.

mod cluster;
mod disk;
mod driver;
mod fate;
mod group;
mod log;
mod operator;
#[cfg(test)]
mod query_tests;
mod record;
mod script;
#[cfg(test)]
mod simulation;
mod world;

pub use driver::{Setup, TestDriver};
pub use record::TestRecord;
pub use script::Reply;

/// Property tests that try the same cases on every run.
#[cfg(test)]
pub(crate) fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
