//! A database that lasts for one command. It holds keys and answers, so none may be left behind.

use std::sync::Arc;
use std::time::Duration;

use super::rocks::{Expired, Rocks};
use super::state_dir::StateDir;
use crate::config::Config;
use crate::error::Error;
use crate::store::Storage;

const SCRATCH: &str = "umavez-scratch-";

pub(crate) struct Scratch {
    pub(crate) storage: Arc<dyn Storage>,
    _dir: tempfile::TempDir,
}

impl Scratch {
    pub(crate) fn new() -> Result<Self, Error> {
        delete_leftovers();
        let dir = tempfile::Builder::new().prefix(SCRATCH).tempdir().map_err(|error| {
            Error::Disk(format!("cannot make a temporary folder: {error}. Set TMPDIR to one that has room."))
        })?;
        let rocks = Rocks::open(StateDir::lock(&Config::new("", "copy", dir.path()))?, 64 << 20, Expired::Keep)?;
        Ok(Self { storage: Arc::new(rocks), _dir: dir })
    }
}

/// Of commands that were killed. A running one has the lock, unless it has only just begun.
fn delete_leftovers() {
    for entry in std::fs::read_dir(std::env::temp_dir()).into_iter().flatten().flatten() {
        let is_an_old_folder = |it: std::fs::Metadata| {
            it.is_dir() && it.modified().is_ok_and(|it| it.elapsed().is_ok_and(|age| age > Duration::from_secs(5)))
        };
        if entry.file_name().to_string_lossy().starts_with(SCRATCH)
            && entry.metadata().is_ok_and(is_an_old_folder)
            && std::fs::File::open(entry.path().join("copy/lock")).is_ok_and(|lock| lock.try_lock().is_ok())
        {
            _ = std::fs::remove_dir_all(entry.path());
        }
    }
}
