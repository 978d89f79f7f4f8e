//! All that the models leave open: how long things take, what goes wrong, and what the provider says.
//! A test's script decides it, or a seed.

use std::time::Duration;

use super::Reply;
use super::world::{Pid, World};
use crate::engine::Batch;
use crate::guard::{Subject, Ticket};
use crate::ids::TaskId;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Hop {
    /// An effect's first request to Kafka.
    Request,
    /// Each further exchange with Kafka.
    Step,
    Disk,
}

#[derive(Clone, Copy)]
#[cfg_attr(not(test), expect(dead_code))]
pub(super) enum CommitFault {
    Abort,
    Refuse,
    LoseReply,
    /// The instance is told that it failed, and the request to commit arrives after that.
    CommitLate,
    /// The instance is told that it failed, and the transaction stays open.
    LeaveOpen,
}

#[derive(Clone, Copy)]
pub(super) enum Chance {
    /// Between two effects, or two writes to the disk.
    Crash,
    /// The engine's thread lets more mail gather.
    SkipTurn,
    /// A cancelled call's response was on its way already.
    LateResponse,
    JournalFails,
    /// A restore stops reading for a while.
    ReadPauses,
    /// A new owner ends the transactions that are open on its partitions.
    TakesOver,
}

/// What a process has just done.
#[derive(Clone, Copy)]
#[cfg_attr(not(test), expect(dead_code))]
pub(super) enum Sight<'a> {
    Called(&'a Ticket),
    CallCancelled(&'a Ticket),
    CallFailed(&'a Subject),
    Journalled,
    Committed(&'a Batch),
    WroteToDisk,
    /// It gave these tasks back, or stopped gracefully with them.
    Released(&'a [TaskId]),
}

pub(super) trait Fate: Sized + 'static {
    fn delay(&mut self, hop: Hop) -> Duration;

    fn reply_to(&mut self, id: &str) -> Reply;

    fn reply_to_look_up(&mut self, id: &str) -> Reply;

    fn commit_fault(&mut self, batch: &Batch) -> Option<CommitFault>;

    fn happens(&mut self, _: Chance) -> bool {
        false
    }

    fn witness(_: &mut World<Self>, _: Pid, _: Sight<'_>) {}
}
