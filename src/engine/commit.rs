//! The commit cycle: while one batch commits the next fills.

use std::time::{Duration, Instant};

use super::seats::Seat;
use super::{Batch, CommitEnd, Effect, Engine};
use crate::hush::Hush;
use crate::ids::TaskId;
use crate::status::Vitals;
use crate::store::Snapshot;
use crate::task::{Tally, Task, TaskBatch};
use crate::telemetry::CommitMetrics;
use crate::time::Now;

/// The broker writes a transaction's markers after it answers. A transaction begun sooner is
/// turned away, and librdkafka then waits 20 ms.
pub(crate) const PAUSE_BETWEEN_COMMITS: Duration = Duration::from_millis(5);

/// Under a backlog nobody gains from a quick commit, and a longer batch costs less per record.
/// With more than so many records unread, a batch grows for so long.
const BACKLOG: (u64, Duration) = (2000, Duration::from_millis(100));
const DEEP_BACKLOG: (u64, Duration) = (100_000, Duration::from_millis(400));

/// Idle tasks commit too, so that their offsets and checkpoints outlive retention.
pub(crate) const REFRESH: Duration = Duration::from_secs(60 * 60);

/// A member whose handover has outlasted the group's patience is refused for ever, and hears why only once it lets go.
const LONGEST_REFUSAL: Duration = Duration::from_secs(10);

struct InFlight {
    batch: Batch,
    /// The state as of this batch, to be saved once it is committed.
    snapshots: Vec<(TaskId, Snapshot)>,
    /// The driver does not have it: it was refused, and goes again after the pause.
    is_held: bool,
}

pub(super) struct Cycle {
    in_flight: Option<InFlight>,
    sealed_at: Instant,
    pub(super) last_activation: Instant,
    next_commit: Instant,
    next_refresh: Instant,
    failures: Hush,
    /// The part that commits make.
    pub(super) vitals: Vitals,
    pub(super) metrics: CommitMetrics,
}

impl Cycle {
    pub(super) fn new(streams: usize, now: Instant) -> Self {
        Self {
            in_flight: None,
            sealed_at: now,
            last_activation: now,
            next_commit: now,
            next_refresh: now + REFRESH,
            failures: Hush::default(),
            vitals: Vitals { tallies: vec![Tally::default(); streams], ..Vitals::default() },
            metrics: CommitMetrics::new(),
        }
    }

    pub(super) fn is_committing(&self) -> bool {
        self.in_flight.is_some()
    }

    pub(super) fn committing_for(&self, now: Instant) -> Duration {
        if self.is_committing() { now.saturating_duration_since(self.sealed_at) } else { Duration::ZERO }
    }

    /// The least timestamp of the task's input records in the batch in flight.
    pub(super) fn oldest_of(&self, task: TaskId) -> Option<i64> {
        self.in_flight.as_ref()?.batch.iter().find(|part| part.task == task)?.report.oldest_input
    }

    fn account_for(&mut self, batch: &Batch, now: Now) {
        let (took, vitals) = (now.instant.saturating_duration_since(self.sealed_at), &mut self.vitals);
        (vitals.commits, vitals.commit_time) = (vitals.commits + 1, vitals.commit_time + took);
        self.metrics.committed(batch.iter().map(|part| &part.report), took, now.unix_ms);
        for TaskBatch { task, report, .. } in batch.iter() {
            vitals.tallies[task.stream].add(report.tally);
            vitals.rejected = (vitals.rejected.0 + report.rejected.0, report.rejected.1.or(vitals.rejected.1));
        }
        if let Some((task, failure)) =
            batch.iter().find_map(|part| Some((part.task, part.report.last_failure.as_ref()?)))
            && self.failures.allows(now.unix_ms)
        {
            let Tally { transient_letters, permanent_letters, .. } = vitals.tallies[task.stream];
            let (cause, latest) = (failure.cause.name(), &failure.message);
            tracing::warn!(transient_letters, permanent_letters, cause, ?latest, "records are failing");
        }
    }

    /// A refused batch must never go again once its tasks are gone.
    pub(super) fn drop_held_batch(&mut self) {
        self.in_flight.take_if(|in_flight| in_flight.is_held);
    }
}

impl Engine {
    /// Whether to commit even with nothing new, to learn if calls may start.
    fn must_check_standing(&self, now: Instant) -> bool {
        !self.standing.is_sure(now) && self.dispatchers.iter().any(|guard| guard.wants_to_call(now))
    }

    /// Commits carry the instance's bulletin. This has some go out where no work would: for each new partition, for
    /// each with lag, and for any one if `has_news`.
    pub(crate) fn announce(&mut self, mut has_news: bool, quiet_since: i64) {
        for seat in self.seats.0.values_mut().filter(|seat| !seat.is_leaving) {
            let has_lag = seat.lag() > 0;
            let Some(task) = seat.task_mut() else { continue };
            if std::mem::take(&mut has_news) || task.last_sealed().is_none_or(|it| has_lag && it <= quiet_since) {
                task.touch();
            }
        }
    }

    /// When the filling batch is due, if it is worth a transaction.
    fn seal_time(&self, now: Instant) -> Option<Instant> {
        let is_urgent = |seat: &Seat| seat.is_leaving || seat.task().is_some_and(Task::must_commit_first);
        let letters: u64 = self.seats.tasks().map(Task::unread_letters).sum();
        let unread = self.seats.0.values().map(Seat::unread).sum::<u64>() + letters;
        let can_grow = unread > BACKLOG.0
            && self.room() > 0
            && !self.must_check_standing(now)
            && !self.seats.0.values().any(is_urgent);
        // Only a store's changes merge, and a query's answer waits for the batch.
        let gains = self.plan.streams.iter().any(|it| it.state.is_some()) && self.held.for_filling.is_empty();
        let (_, longest) = if unread > DEEP_BACKLOG.0 && gains { DEEP_BACKLOG } else { BACKLOG };
        // A task that has just come has had its silence.
        let growth = longest.min(self.cycle.sealed_at.saturating_duration_since(self.cycle.last_activation));
        let grown = if can_grow { self.cycle.sealed_at + growth } else { self.cycle.sealed_at };
        (self.must_check_standing(now) || self.seats.tasks().any(Task::has_changed))
            .then(|| self.cycle.next_commit.max(grown))
    }

    pub(super) fn commit_timeout(&self, now: Instant) -> Option<Instant> {
        match &self.cycle.in_flight {
            Some(in_flight) => in_flight.is_held.then_some(self.cycle.next_commit),
            None => self
                .seal_time(now)
                .or_else(|| self.saves.poll_timeout().into_iter().chain([self.cycle.next_refresh]).min()),
        }
    }

    pub(super) fn advance_commits(&mut self, now: Now) {
        self.trim_caches();
        self.effects.extend(self.purge.poll(now.instant).map(Effect::Purge));
        if let Some(in_flight) = &mut self.cycle.in_flight {
            if in_flight.is_held && self.cycle.next_commit <= now.instant {
                in_flight.is_held = false;
                self.effects.push_back(Effect::Commit(in_flight.batch.clone()));
            }
            return;
        }
        self.begin_census(now.unix_ms);
        let seal_time = self.seal_time(now.instant);
        if seal_time.is_some_and(|due| now.instant < due) {
            return;
        }
        let is_refresh = self.cycle.next_refresh <= now.instant;
        if is_refresh {
            self.cycle.next_refresh = now.instant + REFRESH;
            self.seats.tasks_mut().for_each(|(_, task)| task.nudge_compaction());
        }
        // Any one task will do to check the standing.
        let mut needs_one = seal_time.is_some() && !self.seats.tasks().any(Task::has_changed);
        let sealed = self
            .seats
            .tasks_mut()
            .filter(|(_, task)| is_refresh || task.has_changed() || std::mem::take(&mut needs_one));
        let batch: Vec<_> = sealed.map(|(id, task)| task.seal(self.journal.oldest_intent(id), now.unix_ms)).collect();
        self.saves.note_sealed(&batch);
        let snapshots = self.take_due_snapshots(now.instant);
        if batch.is_empty() {
            return self.save(snapshots);
        }
        let batch = Batch::from(batch);
        self.cycle.sealed_at = now.instant;
        self.standing.note_sealed(now.instant);
        self.held.note_sealed();
        self.cycle.in_flight = Some(InFlight { batch: batch.clone(), snapshots, is_held: false });
        self.effects.push_back(Effect::Commit(batch));
    }

    pub(super) fn handle_commit_end(&mut self, end: CommitEnd, now: Now) {
        let Some(InFlight { batch, snapshots, .. }) = self.cycle.in_flight.take() else { return };
        self.cycle.next_commit = now.instant + PAUSE_BETWEEN_COMMITS;
        match end {
            CommitEnd::Committed(ends) => {
                for (part, ends) in batch.iter().zip(ends) {
                    self.seats.task_mut(part.task).into_iter().for_each(|task| task.handle_committed(part, ends));
                }
                self.ownership.note_progress();
                self.standing.note_committed();
                self.held.note_committed();
                self.cycle.account_for(&batch, now);
                self.purge.note_committed(&self.plan, &batch, now.instant);
                self.save(snapshots);
            }
            CommitEnd::Refused
                if now.instant < self.cycle.sealed_at + LONGEST_REFUSAL
                    && batch.iter().all(|part| self.seats.task(part.task).is_some()) =>
            {
                self.cycle.metrics.refused.increment(1);
                self.cycle.in_flight = Some(InFlight { batch, snapshots, is_held: true });
            }
            CommitEnd::Refused | CommitEnd::Failed => {
                self.cycle.metrics.failed.increment(1);
                self.recover(now.instant);
            }
        }
    }
}
