//! The core through the public test driver: no broker, virtual time.

mod guard;
mod invariants;
mod jobs;
mod random;
mod redrive;
mod replay;
mod steps;
