//! The consumer group: this instance's place in it, and what it learns of the others.

pub(super) mod bulletin;
pub(super) mod directory;
pub(super) mod member;
pub(super) mod orphans;
pub(super) mod takeover;
pub(super) mod tenure;
