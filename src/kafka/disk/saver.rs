//! Writes committed snapshots to the disk.

use std::sync::Arc;

use super::rocks::Rocks;
use crate::engine::Event;
use crate::error::Error;
use crate::kafka::{Inbox, Worker};
use crate::store::{Snapshot, Storage};

pub(in crate::kafka) fn start(rocks: Arc<Rocks>, inbox: Inbox) -> Result<Worker<Vec<Snapshot>>, Error> {
    Worker::start("save", move |snapshots: Vec<Snapshot>| {
        let written = snapshots.into_iter().try_for_each(|snapshot| rocks.write(snapshot.space, &snapshot.entries));
        // Told first, so that the tasks are gone before they could take their changes for saved.
        written.and_then(|()| rocks.flush()).unwrap_or_else(|error| inbox.fail(error));
        inbox.report(Event::Saved);
    })
}
