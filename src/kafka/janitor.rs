//! Gets erased data off this instance's disk: out of its copies of partitions that others own now, and out of
//! RocksDB's files, where a deletion only hides a value.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use super::Monitor;
use super::leases::Leases;
use super::patience::Cancel;
use super::rocks::Rocks;
use crate::error::Error;
use crate::ids::{Offset, Partition, TaskId};
use crate::store::{Kind, Space, Storage};
use crate::task::Checkpoint;
use crate::topology::{Facts, Plan};

/// Names the erasures that the state directory is clean of.
const RECEIPT: &str = "erased";

/// By input: the offset and the time of its last erasure.
pub(super) type Erased = BTreeMap<String, (Offset, Option<i64>)>;

pub(super) struct Janitor {
    pub(super) plan: Arc<Plan>,
    pub(super) facts: Facts,
    pub(super) rocks: Arc<Rocks>,
    pub(super) leases: Leases,
    pub(super) monitor: Monitor,
    pub(super) quit: Cancel,
}

impl Janitor {
    pub(super) fn run(self, news: &Receiver<Erased>) {
        let mut due = None;
        while !self.quit.is_cancelled() {
            due = news.try_iter().last().or(due);
            // Until it is ready, it is not known which copies this instance will use.
            if let Some(erased) = due.as_ref().filter(|_| self.monitor.status().ready) {
                let cleaned = self.clean(erased).inspect_err(|error| {
                    tracing::error!("erased data stays on this disk until the next start: {error}");
                });
                due.take_if(|_| cleaned != Ok(false));
            }
            self.leases.keep_only(|_| false);
            std::thread::park_timeout(Duration::from_secs(1));
        }
    }

    /// False while a task of this instance has yet to save the erasure.
    fn clean(&self, erased: &Erased) -> Result<bool, Error> {
        let (path, receipt) = (self.rocks.dir.path.join(RECEIPT), format!("1 {}\n", serde_json::json!(erased)));
        if std::fs::read_to_string(&path).is_ok_and(|found| found == receipt) {
            return Ok(true);
        }
        for (stream, input) in self.plan.streams.iter().map(|stream| stream.input).enumerate() {
            let Some(&(order, _)) = erased.get(self.plan.name(input)) else { continue };
            for partition in (0..self.facts[input].partitions).map(Partition) {
                let space = Space::new(self.plan.name(input), partition);
                let stored = self.rocks.get(space, &Kind::Checkpoint.only_key())?;
                if stored.is_some_and(|it| Checkpoint::read(&it).is_ok_and(|it| it.orders.read_to > order)) {
                    continue;
                }
                if !self.leases.take(&[TaskId { stream, partition }]) {
                    return Ok(false);
                }
                self.rocks.wipe(space)?;
            }
        }
        self.leases.keep_only(|_| false);
        self.rocks.rewrite_files();
        // A stop cuts the rewriting short.
        if !self.quit.is_cancelled() {
            std::fs::write(&path, receipt)
                .map_err(|error| Error::Disk(format!("cannot write {}: {error}", path.display())))?;
            tracing::info!("the state directory holds no erased data");
        }
        Ok(true)
    }
}
