//! Runs restores, each with clients of its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::client::clients::Clients;
use super::client::patience::{Cancel, Patience};
use super::cluster::remote::Remote;
use super::cluster::topics::{self, Inputs};
use super::disk::leases::Leases;
use super::disk::rocks::Rocks;
use super::disk::write_behind::WriteBehind;
use super::group::takeover::Takeover;
use super::{Inbox, Worker};
use crate::engine::Event;
use crate::error::Error;
use crate::ids::TaskId;
use crate::restore::{Interrupted, restore};
use crate::task::Restored;
use crate::topology::Plan;

pub(super) struct Restorer {
    pub(super) plan: Arc<Plan>,
    pub(super) clients: Arc<Clients>,
    pub(super) rocks: Arc<Rocks>,
    pub(super) leases: Leases,
    /// Offsets that the restore under way has yet to read.
    pub(super) left: Arc<AtomicU64>,
}

impl Restorer {
    pub(super) fn start(self, inbox: Inbox) -> Result<Worker<(Vec<TaskId>, Cancel)>, Error> {
        Worker::start("restore", move |(tasks, cancel): (Vec<TaskId>, Cancel)| {
            inbox.report(Event::Restored(self.run(&tasks, cancel).unwrap_or_else(|interrupted| {
                if let Interrupted::Failed(error) = interrupted {
                    inbox.fail(error);
                }
                Vec::new()
            })));
            self.rocks.flush().unwrap_or_else(|error| inbox.fail(error));
        })
    }

    fn run(&self, tasks: &[TaskId], cancel: Cancel) -> Result<Vec<Restored>, Interrupted> {
        let Self { plan, clients, rocks, leases, left } = self;
        while !leases.take(tasks) {
            cancel.sleep(Duration::from_millis(5))?;
        }
        let (began, patience) = (Instant::now(), Patience { cancel, limit: None });
        let facts = topics::prepare(plan, clients, &patience, Inputs::Seen)?;
        let mut cluster = Remote::connect(plan, clients, patience)?;
        cluster.left = left.clone();
        Takeover { clients: clients.clone(), inquiry: cluster.inquiry.clone() }.start(tasks, &facts);

        // The tasks' buffers fill at about the same time.
        let storage = WriteBehind::start(rocks.clone(), tasks.len())?;
        let restored = restore(plan, &mut cluster, &storage, facts, tasks, super::now().unix_ms);
        let restored = storage.settle().map_err(Interrupted::from).and(restored);
        left.store(0, Relaxed);
        if let Ok(restored) = &restored {
            crate::telemetry::note_restore(cluster.records, began.elapsed());
            let partitions: Vec<_> = restored.iter().map(|restored| restored.task.partition.0).collect();
            tracing::info!(?partitions, records = cluster.records, took = ?began.elapsed(), "restored");
        }
        super::discard(cluster);
        restored
    }
}
