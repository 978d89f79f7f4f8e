//! Gets erased data off this instance's disk: out of its copies of partitions that others own now, and out of
//! RocksDB's files, where a deletion only hides a value.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use super::leases::Leases;
use super::rocks::Rocks;
use crate::error::Error;
use crate::ids::{Offset, Partition, TaskId};
use crate::kafka::Monitor;
use crate::kafka::client::patience::Cancel;
use crate::record::Facts;
use crate::store::{Kind, Positions, Storage, format};
use crate::topology::Plan;

/// Names the erasures that the state directory is clean of.
const RECEIPT: &str = "erased";

/// By input: the offset and the time of its last erasure.
pub(in crate::kafka) type Erased = BTreeMap<String, (Offset, Option<i64>)>;

pub(in crate::kafka) struct Janitor {
    pub(in crate::kafka) plan: Arc<Plan>,
    pub(in crate::kafka) facts: Facts,
    pub(in crate::kafka) rocks: Arc<Rocks>,
    pub(in crate::kafka) leases: Leases,
    pub(in crate::kafka) monitor: Monitor,
    pub(in crate::kafka) quit: Cancel,
}

impl Janitor {
    /// It never ends its rounds, since a restore that is cut short can leave erased data at any time.
    pub(in crate::kafka) fn run(self, news: &Receiver<Erased>) {
        let mut erased = Erased::new();
        while !self.quit.is_cancelled() {
            erased = news.try_iter().last().unwrap_or(erased);
            // Until it is ready, it is not known which copies this instance will use.
            let cleaned = if !erased.is_empty() && self.monitor.status().ready { self.clean(&erased) } else { Ok(()) };
            self.leases.keep_only(|_| false);
            let failure = cleaned.err().filter(|_| !self.quit.is_cancelled());
            failure.iter().for_each(|error| tracing::error!("erased data is still on this disk: {error}"));
            std::thread::park_timeout(Duration::from_secs(if failure.is_some() { 600 } else { 1 }));
        }
    }

    fn clean(&self, erased: &Erased) -> Result<(), Error> {
        let (path, receipt) = (self.rocks.dir.path.join(RECEIPT), format!("1 {}\n", serde_json::json!(erased)));
        let note = |text: &str| {
            std::fs::write(&path, text)
                .map_err(|error| Error::Disk(format!("cannot write {}: {error}", path.display())))
        };
        for (stream, input) in self.plan.streams.iter().map(|stream| stream.input).enumerate() {
            let Some(&(order, _)) = erased.get(self.plan.name(input)) else { continue };
            for partition in (0..self.facts[input].partitions).map(Partition) {
                let space = self.plan.space(TaskId { stream, partition });
                let stored = self.rocks.get(space, &Kind::Positions.only_key())?;
                if stored.is_none_or(|it| format::decode::<Positions>(&it).is_ok_and(|it| it.orders > order)) {
                    continue;
                }
                note("")?;
                // A task of this instance has yet to save the erasure.
                if !self.leases.take(&[TaskId { stream, partition }]) {
                    return Ok(());
                }
                self.rocks.wipe(space)?;
            }
        }
        self.leases.keep_only(|_| false);
        if !std::fs::read_to_string(&path).is_ok_and(|found| found == receipt) {
            self.rocks.rewrite_files().and_then(|()| note(&receipt))?;
            tracing::info!("the state directory holds no erased data");
        }
        Ok(())
    }
}
