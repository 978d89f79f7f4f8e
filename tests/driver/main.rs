//! The core through the public test driver: no broker, virtual time.

mod backlog;
mod batches;
mod conformance;
mod doubts;
mod erasure;
mod event_time;
mod flows;
mod guard;
mod invariants;
mod jobs;
mod orders;
mod outages;
mod random;
mod redrive;
mod replay;
mod spending;
mod steps;
mod upgrades;
