//! A transaction, one request at a time.

use std::time::Duration;

use super::{Pid, World};
use crate::engine::{Batch, CommitEnd, Event};
use crate::ids::Offset;
use crate::record::Outbox;
use crate::restore::GroupOffset;
use crate::testing::cluster::{Fenced, Producer};
use crate::testing::fate::{CommitFault, Fate, Hop, Sight};
use crate::testing::group::MemberId;

/// The timeout, and half of the broker's sweep.
const TIMEOUT: Duration = Duration::from_secs(15);

struct Commit {
    pid: Pid,
    producer: Producer,
    member: Option<MemberId>,
    batch: Batch,
    ends: Vec<[Option<Offset>; 2]>,
}

impl<F: Fate> World<F> {
    pub(super) fn renew_producer(&mut self, pid: Pid) {
        self.later(pid, Hop::Request, move |world| {
            let producer = world.cluster.fence(world.processes[&pid].mount.disk.identity);
            world.with(pid, |process| process.producer = Some(producer));
            world.later(pid, Hop::Step, move |world| world.tell(pid, Event::ProducerReady));
        });
    }

    pub(super) fn commit(&mut self, pid: Pid, batch: Batch) {
        let process = &self.processes[&pid];
        let Some(producer) = process.producer else { return self.end(pid, CommitEnd::Failed) };
        let commit = Commit { pid, producer, member: process.membership.id, batch, ends: Vec::new() };
        self.later(pid, Hop::Request, |world| world.write_changelogs(commit));
    }

    /// Gives the offset after the last record.
    fn write(&mut self, producer: Producer, records: &Outbox) -> Result<Option<Offset>, Fenced> {
        records.iter().try_fold(None, |_, record| Ok(Some(self.cluster.write(producer, record)?.next())))
    }

    fn write_changelogs(&mut self, commit: Commit) {
        let Commit { pid, producer, .. } = commit;
        let logs = commit.batch.iter().map(|part| &part.logs);
        let ends = logs.map(|[ledger, state]| Ok([self.write(producer, ledger)?, self.write(producer, state)?]));
        let Ok::<_, Fenced>(ends) = ends.collect() else { return self.end(pid, CommitEnd::Failed) };
        let (transaction, identity) =
            (self.cluster.open_transaction(producer), self.processes[&pid].mount.disk.identity);
        self.after(TIMEOUT, move |world| {
            if world.cluster.open_transaction(producer) == transaction {
                world.cluster.fence(identity);
            }
        });
        self.later(pid, Hop::Step, move |world| world.write_outputs(Commit { ends, ..commit }));
    }

    fn write_outputs(&mut self, commit: Commit) {
        if commit.batch.iter().any(|part| self.write(commit.producer, &part.outputs).is_err()) {
            return self.end(commit.pid, CommitEnd::Failed);
        }
        let generation = self.group.generation;
        self.later(commit.pid, Hop::Step, move |world| world.send_offsets(commit, generation));
    }

    /// As the broker does, this checks the member and not who owns the partitions.
    fn send_offsets(&mut self, commit: Commit, generation: u64) {
        if !commit.member.is_some_and(|member| self.group.has(member)) {
            return self.abort(&commit, CommitEnd::Failed);
        }
        if generation != self.group.generation {
            return self.abort(&commit, CommitEnd::Refused);
        }
        let staged = commit.batch.iter().try_for_each(|part| {
            part.offsets(&self.plan).try_for_each(|(topic, offset, stamp)| {
                let offset = GroupOffset { offset, metadata: stamp.write("test", "") };
                self.cluster.stage_offset(commit.producer, (topic, part.task.partition), offset)
            })
        });
        if staged.is_err() {
            return self.end(commit.pid, CommitEnd::Failed);
        }
        self.later(commit.pid, Hop::Step, |world| world.conclude(commit));
    }

    fn conclude(&mut self, commit: Commit) {
        let pid = commit.pid;
        match self.fate.commit_fault(&commit.batch) {
            None if self.land(&commit) => return self.end(pid, CommitEnd::Committed(commit.ends)),
            Some(CommitFault::Abort) => return self.abort(&commit, CommitEnd::Failed),
            Some(CommitFault::Refuse) => return self.abort(&commit, CommitEnd::Refused),
            Some(CommitFault::LoseReply) => _ = self.land(&commit),
            Some(CommitFault::CommitLate) => {
                let delay = 3 * self.fate.delay(Hop::Request);
                self.after(delay, move |world| _ = world.land(&commit));
            }
            None | Some(CommitFault::LeaveOpen) => {}
        }
        self.end(pid, CommitEnd::Failed);
    }

    fn land(&mut self, commit: &Commit) -> bool {
        let has_landed = self.cluster.commit(commit.producer).is_ok();
        if has_landed {
            F::witness(self, commit.pid, Sight::Committed(&commit.batch));
        }
        has_landed
    }

    fn abort(&mut self, commit: &Commit, end: CommitEnd) {
        let end = self.cluster.abort(commit.producer).map_or(CommitEnd::Failed, |()| end);
        self.end(commit.pid, end);
    }

    fn end(&mut self, pid: Pid, end: CommitEnd) {
        self.later(pid, Hop::Step, move |world| world.tell(pid, Event::CommitEnded(end)));
    }
}
