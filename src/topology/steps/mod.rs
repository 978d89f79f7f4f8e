//! The steps of a stream, by what they need.

mod call;
mod forks;
mod ids;
mod process;
mod sinks;
mod stateful;
mod stateless;

pub use call::{Recall, Sourced};
pub use process::{Context, Timer, Trigger};
