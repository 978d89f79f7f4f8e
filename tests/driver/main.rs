//! The core through the public test driver: no broker, virtual time.

mod erasure;
mod guard;
mod invariants;
mod jobs;
mod orders;
mod random;
mod redrive;
mod replay;
mod steps;
