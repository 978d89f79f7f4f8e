//! The guarantees against real Apache Kafka, real RocksDB and real processes that get killed.
//!
//! `scripts/test` starts the broker. One binary holds them all, since each links RocksDB; the
//! package `antifraude` builds it, so that its program is always up to date.

#![allow(clippy::unwrap_used)]

mod brokers;
mod changelogs;
mod commands;
mod diagnosis;
mod erasure;
mod fleet;
mod group;
mod harness;
mod inputs;
mod kills;
mod letters;
mod money;
mod operators;
mod outages;
mod outbox;
mod processes;
mod providers;
mod proxy;
mod queries;
mod records;
mod refusals;
mod restores;
mod rights;
mod runbook;
mod security;
mod signals;
mod stores;
mod terminal;
mod transactions;
mod vendors;
