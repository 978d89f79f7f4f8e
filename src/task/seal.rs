//! Closes a task's share of a batch, and learns what became of it.

use super::settle::Report;
use super::{Checkpoint, Stamp, Task};
use crate::ids::{Offset, Source, TaskId, TopicId};
use crate::record::{Outbox, Outgoing};
use crate::store::{Kind, Log, Snapshot};
use crate::topology::Plan;

/// All that one task writes in one transaction.
#[derive(Debug)]
pub(crate) struct TaskBatch {
    pub(crate) task: TaskId,
    /// Dead letters too.
    pub(crate) outputs: Outbox,
    /// Indexed by log. The ledger has at least the checkpoint.
    pub(crate) logs: [Outbox; 2],
    /// The first unfinished record of the input.
    pub(crate) offset: Offset,
    /// The same for each later input that has had any record.
    pub(crate) joined: Vec<(TopicId, Offset)>,
    pub(crate) stamp: Stamp,
    sealed_at: i64,
    pub(crate) report: Report,
}

impl TaskBatch {
    /// What the group's offsets become.
    pub(crate) fn offsets(&self, plan: &Plan) -> impl Iterator<Item = (TopicId, Offset, Stamp)> {
        let joined = self.joined.iter().map(|&(topic, offset)| (topic, offset, self.stamp.joined()));
        [(plan.streams[self.task.stream].input, self.offset, self.stamp)].into_iter().chain(joined)
    }
}

impl Task {
    /// A change of a store counts even where its record waits: until it is logged, it hides the value that a snapshot needs.
    pub(crate) fn has_changed(&self) -> bool {
        self.has_changed || self.bench.cache.unlogged_bytes() > 0
    }

    /// Has it commit, even with nothing new.
    pub(crate) fn touch(&mut self) {
        self.has_changed = true;
    }

    pub(crate) fn last_sealed(&self) -> Option<i64> {
        self.last_sealed
    }

    pub(crate) fn must_commit_first(&self) -> bool {
        self.must_commit_first
    }

    pub(crate) fn filling_bytes(&self) -> usize {
        self.filling.outputs.memory() + self.bench.cache.unlogged_bytes()
    }

    /// The journal must be read from `oldest_intent`, if there is one.
    pub(crate) fn seal(&mut self, oldest_intent: Option<Offset>, unix_ms: i64) -> TaskBatch {
        self.hold_back_downstream(unix_ms);
        let Checkpoint { journal, account, .. } = &mut self.checkpoint;
        if let Some((_, offset)) = journal {
            *offset = oldest_intent.unwrap_or(Offset::MAX).min(account.journal_end).max(*offset);
        }
        account.cache_hits += self.filling.report.tally.cache_hits;
        account.duplicates += self.filling.report.tally.duplicates;
        (self.has_changed, self.last_sealed) = (false, Some(unix_ms));
        self.filling.sealed_at = unix_ms.max(self.filling.sealed_at + 1);
        self.checkpoint.sequence += 1;
        let offset = self.trackers[Source::Input.index()].first_unfinished();
        for (_, letter) in self.replayed_letters.extract_if(..(offset, Offset(0)), |_| true) {
            self.trackers[Source::DeadLetters.index()].finish(letter);
        }
        let (stream, mut joined) = (&self.plan.streams[self.id.stream], Vec::new());
        self.checkpoint.annex.moments.clear();
        for (source, tracker) in super::sources_of(stream).zip(&self.trackers) {
            let (topic, name) = (stream.source(source), self.plan.name(stream.source(source)));
            self.checkpoint.moving_mark(source, name).into_iter().for_each(|mark| *mark = tracker.mark(mark.topic));
            if matches!(source, Source::Joined(_)) && tracker.first_unfinished() > Offset(0) {
                joined.push((topic, tracker.first_unfinished()));
            }
            let moments = stream.reads_in_order(source).then(|| tracker.moments()).filter(|it| !it.is_empty());
            self.checkpoint.annex.moments.extend(moments.map(|it| (name.to_owned(), it)));
        }
        self.bench.cache.put(Kind::Checkpoint.only_key(), self.checkpoint.stored());

        let mut logs = <[Outbox; 2]>::default();
        let envelope = Outgoing { partition: Some(self.id.partition), timestamp: unix_ms, ..Outgoing::default() };
        self.bench.cache.log(|key, value| {
            let log = Kind::log_of(key);
            if let Some(topic) = stream.log(log) {
                logs[log as usize].push(Outgoing { topic, key: Some(key), value, ..envelope });
            }
        });
        TaskBatch {
            task: self.id,
            outputs: self.filling.outputs.take(),
            logs,
            offset,
            joined,
            stamp: Stamp { sequence: self.checkpoint.sequence, began: self.checkpoint.began },
            sealed_at: unix_ms,
            report: std::mem::take(&mut self.filling.report),
        }
    }

    /// `ends` has, for each log that the batch wrote, the offset after its last record.
    pub(crate) fn handle_committed(&mut self, batch: &TaskBatch, ends: [Option<Offset>; 2]) {
        // Not the present time: this process may have been frozen since, while another owner went on.
        self.positions.whole_at = batch.sealed_at;
        self.positions.orders = self.checkpoint.orders.read_to;
        self.must_commit_first = false;
        self.count.handle_committed(&batch.report.letters);
        for (log, end) in Log::BOTH.into_iter().zip(ends) {
            let position = self.positions.of(log);
            *position = end.unwrap_or(*position);
        }
    }

    /// Marks a snapshot with the positions of the transaction that has just committed it.
    pub(crate) fn vouch_for(&self, snapshot: &mut Snapshot) {
        self.positions.append_to(&mut snapshot.entries);
    }
}
