//! The state directory, and RocksDB in it.

pub(super) mod janitor;
pub(super) mod leases;
pub(super) mod rocks;
pub(super) mod saver;
#[cfg(feature = "cli")]
pub(super) mod scratch;
pub(super) mod state_dir;
pub(super) mod write_behind;
