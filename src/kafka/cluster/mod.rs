//! What the topics must be, and what Kafka says of them.

pub(super) mod ends;
pub(super) mod inquiry;
pub(super) mod remote;
pub(super) mod requirements;
pub(super) mod rights;
pub(super) mod topics;
pub(super) mod watcher;
