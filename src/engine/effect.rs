//! What the engine asks of its driver, and what the driver reports back.

use std::sync::Arc;
use std::time::Duration;

use super::journal::JournalWrite;
use crate::guard::{Action, Attempt, Responses, Ticket};
use crate::ids::{Offset, Place, Source, TaskId};
use crate::orders::Order;
use crate::store::Snapshot;
use crate::task::{Backlog, Census, Restored, TaskBatch};

/// The work of one transaction.
pub(crate) type Batch = Arc<[TaskBatch]>;

/// Carry these out in order. Where one names an event, report that exactly once.
pub(crate) enum Effect {
    /// Make a new transactional producer, which ends what the old one left open. Then `ProducerReady`.
    RenewProducer,
    /// Run `restore` for these tasks. Then `Restored`, with those that it finished.
    Restore(Vec<TaskId>),
    CancelRestore,
    Fetch(Vec<(TaskId, Source, Offset)>),
    StopFetching(TaskId),
    /// Then `Responded`, unless it is cancelled first.
    Call(Attempt),
    CancelCall(Ticket),
    /// Then `Journalled`.
    Journal(JournalWrite),
    /// Then `CommitEnded`.
    Commit(Batch),
    /// Write these to the storage, durably. Then `Saved`.
    Save(Vec<Snapshot>),
    /// Show it every record of its places. Then `Counted`, with nothing if they could not be read.
    CountLetters(Census),
    /// Delete the records below these offsets of repartitions and routes, if Kafka allows it.
    Purge(Vec<(Place, Offset)>),
    /// Answer the group's revoke: nothing more will be sent for those partitions.
    Release,
}

impl From<Action> for Effect {
    fn from(action: Action) -> Self {
        match action {
            Action::Start(attempt) => Self::Call(attempt),
            Action::Cancel(ticket) => Self::CancelCall(ticket),
        }
    }
}

#[derive(Debug)]
pub(crate) enum Event {
    Assigned(Vec<TaskId>),
    /// The group wants these back, and waits for `Release`.
    Revoked(Vec<TaskId>),
    /// Every partition may have another owner already. The driver sees to it that a batch in flight cannot commit,
    /// and has answered any revoke.
    Lost,
    ProducerReady,
    Restored(Vec<Restored>),
    /// Each order, from the first or from any that came before the start.
    Ordered(Offset, Arc<Order>),
    /// The tasks may no longer match Kafka: a topic was cut, made again or grown.
    Doubt,
    /// The driver did not run for this long, as when the process is frozen.
    Stalled(Duration),
    Responded(Ticket, Responses),
    /// The record's offset, or `None` if it must be sent again.
    Journalled(usize, Option<Offset>),
    CommitEnded(CommitEnd),
    Saved,
    Counted(Vec<(TaskId, Backlog)>),
}

#[derive(Debug)]
pub(crate) enum CommitEnd {
    /// For each task of the batch and each log, the offset after its last record.
    Committed(Vec<[Option<Offset>; 2]>),
    /// Aborted, only because the group was rebalancing.
    Refused,
    /// Aborted or in doubt.
    Failed,
}
