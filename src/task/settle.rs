//! Puts a finished pass into the next transaction: its outputs and state, or its dead letter.
//!
//! Nothing goes in that the broker would refuse, or the batch would abort on every try.

use std::sync::Arc;

use super::bench::{Arrival, Workbench};
use super::letter::{self, Sender, Trip};
use super::progress::{Progress, Skip};
use super::redrive::ticket_key;
use super::{Backlog, Tally};
use crate::ids::{Source, TaskId};
use crate::record::{Cause, Facts, Failure, HeaderBuf, Outbox, Outgoing, Record};
use crate::store::format;
use crate::topology::Plan;

pub(super) fn require_fit(what: &str, size: usize, limit: usize) -> Result<(), Failure> {
    if size <= limit {
        return Ok(());
    }
    Err(Failure::new(Cause::TooLarge, format_args!("{what} takes {size} bytes, and the topic for it allows {limit}")))
}

#[derive(PartialEq, Eq)]
#[must_use]
pub(super) enum Settled {
    Done,
    /// It failed transiently and is too large for the dead-letter topic.
    WaitsInPlace,
}

/// What a task's share of a batch means to those who watch, once it is committed.
#[derive(Debug, Default)]
pub(crate) struct Report {
    pub(crate) tally: Tally,
    pub(crate) letters: Backlog,
    /// Permanent letters that are their record's fault, and the cause of the last.
    pub(crate) rejected: (u64, Option<Cause>),
    /// Of the records that were written, each with how many in a row have it.
    pub(crate) timestamps: Vec<(i64, usize)>,
    pub(crate) oldest_input: Option<i64>,
    /// A sample for the log.
    pub(crate) last_failure: Option<Failure>,
}

/// A task's share of the batch that is filling.
pub(super) struct Filling {
    pub(super) plan: Arc<Plan>,
    pub(super) facts: Facts,
    pub(super) task: TaskId,
    /// These two are for their allocations.
    pub(super) headers: HeaderBuf,
    pub(super) origin: String,
    pub(super) outputs: Outbox,
    pub(super) report: Report,
    /// Of the batch before. This one's letters get later timestamps, so that a census can tell them apart.
    pub(super) sealed_at: i64,
}

impl Filling {
    pub(super) fn new(plan: Arc<Plan>, facts: Facts, task: TaskId, unix_ms: i64) -> Self {
        let ((headers, origin, outputs, report), sealed_at) = (Default::default(), unix_ms - 1);
        Self { origin, plan, facts, task, headers, outputs, report, sealed_at }
    }

    /// Leaves `progress` ready for another pass.
    pub(super) fn settle(
        &mut self,
        record: Record<'_>,
        trip: &Trip,
        progress: &mut Progress,
        bench: &mut Workbench,
        unix_ms: i64,
    ) -> Settled {
        if progress.failure.is_none()
            && let Err(failure) = self.write_outputs(record, trip, progress, unix_ms)
        {
            progress.fail(failure);
        }
        let has_failed = progress.failure.is_some();
        if let Some(failure) = progress.failure.take() {
            let settled = self.write_letter(record, *trip, &failure, unix_ms);
            self.report.last_failure = Some(failure);
            if settled == Settled::WaitsInPlace {
                return settled;
            }
        }
        let arrival = Arrival { stream: &self.plan.streams[self.task.stream], record, trip };
        bench.file(arrival, &progress.memo, has_failed, unix_ms);
        self.report.tally.late += u64::from(progress.is_late);
        self.report.tally.timers += u64::from(!trip.was_read());
        bench.keep_effects(progress);
        if let Some(key) = trip.has_ticket.then(|| ticket_key(record)).flatten() {
            bench.cache.put(key, format::marker(unix_ms.saturating_add(bench.retention_ms)));
        }
        self.report.tally.cache_hits += u64::from(progress.cache_hits);
        self.report.tally.redriven += u64::from(trip.source == Source::DeadLetters || trip.has_ticket);
        match (trip.source, record.timestamp) {
            (Source::Input | Source::Joined(_), Some(own)) if trip.was_read() => {
                self.report.oldest_input = Some(self.report.oldest_input.map_or(own, |it| it.min(own)))
            }
            (Source::DeadLetters, _) if !matches!(progress.skip, Some(Skip::Erased)) => {
                self.report.letters.note_redriven(trip.written)
            }
            _ => {}
        }
        Settled::Done
    }

    fn write_letter(&mut self, record: Record<'_>, mut trip: Trip, failure: &Failure, unix_ms: i64) -> Settled {
        let stream = &self.plan.streams[self.task.stream];
        let sender = Sender::of(&self.plan, stream);
        if trip.source == Source::DeadLetters && failure.uses_a_redrive {
            trip.redrives = trip.redrives.saturating_add(1);
        }
        let is_transient = failure.cause.is_transient() && trip.redrives < self.plan.config.redrive.limit;
        let written = unix_ms.max(self.sealed_at + 1);

        // The value goes first, then the headers, then the key.
        for (dropped, what) in ["", "value", "value,headers", "value,headers,key"].into_iter().enumerate() {
            self.headers.clear();
            self.headers.extend(letter::own_headers(record.headers).filter(|_| dropped < 2));
            sender.describe((record, self.task.partition), trip, failure, is_transient, &mut self.headers);
            if dropped > 0 {
                self.headers.add(letter::TRUNCATED, what);
            }
            let letter = Outgoing {
                topic: stream.dead_letters,
                partition: Some(self.task.partition),
                timestamp: written,
                key: record.key.filter(|_| dropped < 3),
                value: record.value.filter(|_| dropped < 1),
                headers: self.headers.view(),
            };
            if letter.size() <= self.facts[stream.dead_letters].max_bytes || dropped == 3 {
                self.outputs.push(letter);
                break;
            }
            if is_transient {
                return Settled::WaitsInPlace;
            }
        }
        *if is_transient {
            &mut self.report.tally.transient_letters
        } else {
            &mut self.report.tally.permanent_letters
        } += 1;
        self.report.letters.note_written(failure.cause, is_transient, written);
        if !failure.cause.is_transient() && failure.cause != Cause::InDoubt {
            self.report.rejected = (self.report.rejected.0 + 1, Some(failure.cause));
        }
        Settled::Done
    }
}
