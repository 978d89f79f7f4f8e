//! The guarantees against real Apache Kafka, real RocksDB and real processes that get killed.
//!
//! `scripts/test` starts the broker. One binary holds them all, since each links RocksDB; the
//! package `antifraude` builds it, so that its program is always up to date.

#![allow(clippy::unwrap_used)]

mod changelogs;
mod harness;
mod processes;
mod records;
mod refusals;
mod transactions;
