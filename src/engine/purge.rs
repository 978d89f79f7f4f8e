//! What has been read of repartitions and routes is deleted, a while after its commit.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::Batch;
use crate::ids::{Offset, Place};
use crate::topology::Plan;

const DELAY: Duration = Duration::from_secs(30);

/// When the next one is due, and how far it goes.
#[derive(Default)]
pub(super) struct Purge(Option<(Instant, BTreeMap<Place, Offset>)>);

impl Purge {
    pub(super) fn note_committed(&mut self, plan: &Plan, batch: &Batch, now: Instant) {
        for part in batch.iter() {
            let inlets = &plan.streams[part.task.stream].inlets;
            let is_transit = |topic| inlets.iter().any(|it| it.topic == topic && it.is_transit());
            for (topic, offset, _) in part.offsets(plan).filter(|&(topic, ..)| is_transit(topic)) {
                let (_, offsets) = self.0.get_or_insert_with(|| (now + DELAY, BTreeMap::new()));
                offsets.insert((topic, part.task.partition), offset);
            }
        }
    }

    pub(super) fn poll(&mut self, now: Instant) -> Option<Vec<(Place, Offset)>> {
        self.0.take_if(|(due, _)| *due <= now).map(|(_, offsets)| offsets.into_iter().collect())
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.0.as_ref().map(|(due, _)| *due)
    }
}
