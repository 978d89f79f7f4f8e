//! Where an instance's threads say how they are doing.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::now;
use crate::diagnosis::{Finding, History};
use crate::hush::Hush;
use crate::sync::lock;
use crate::telemetry::Gauges;
use crate::topology::Plan;
use crate::{Condition, Diagnosis, Status};

/// A thread that has been silent for so many ticks is not ready.
const UNREADY_AGE: u64 = 10;

/// Reads the status of an [`Instance`](crate::Instance), from any thread.
#[derive(Clone)]
pub struct Monitor {
    pub(crate) plan: Arc<Plan>,
    board: Arc<Mutex<Board>>,
}

struct Board {
    /// Indexed by thread.
    reports: Vec<Report>,
    calls_busy_percent: u32,
    history: History,
    gauges: Gauges,
    logged: Finding,
    changes: Hush,
}

#[derive(Clone, Default)]
struct Report {
    status: Status,
    /// In ticks, not in time, so that a freeze of the whole process adds nothing.
    age: u64,
    has_ended: bool,
}

impl Board {
    fn silence(&self) -> u64 {
        self.reports.iter().filter(|report| !report.has_ended).map(|report| report.age).max().unwrap_or(0)
    }

    fn status(&self) -> Status {
        let mut status = self.reports.iter().map(|it| it.status.clone()).reduce(Status::merge).unwrap_or_default();
        status.ready &= self.silence() < UNREADY_AGE && !self.reports.iter().any(|report| report.has_ended);
        status.vitals.silent_for = Duration::from_secs(self.silence());
        status.vitals.busy_percent[1] = self.calls_busy_percent;
        status
    }
}

impl Monitor {
    pub(super) fn new(plan: Arc<Plan>) -> Self {
        crate::telemetry::describe();
        let (reports, (calls_busy_percent, gauges, logged, changes)) =
            (vec![Report::default(); plan.config.threads], Default::default());
        let board = Board { reports, calls_busy_percent, history: History::new(now()), gauges, logged, changes };
        Self { plan, board: Arc::new(Mutex::new(board)) }
    }

    /// What the instance is doing, at most a fifth of a second ago, or twice that while it is idle.
    pub fn status(&self) -> Status {
        lock(&self.board).status()
    }

    /// Whose fault it is if records are held up or set aside, by the last 10 s.
    pub fn diagnosis(&self) -> Diagnosis {
        self.examine().1
    }

    pub(crate) fn examine(&self) -> (Status, Diagnosis) {
        let board = lock(&self.board);
        let status = board.status();
        let diagnosis = self.put_in_words(board.history.finding(&status, now()), &status);
        (status, diagnosis)
    }

    fn put_in_words(&self, finding: Finding, status: &Status) -> Diagnosis {
        Diagnosis::new(finding, status.ready.then_some(status.lag), status.letters, &self.plan)
    }

    #[cfg(feature = "pages")]
    pub(crate) fn with_history<T>(&self, read: impl FnOnce(&History) -> T) -> T {
        read(&lock(&self.board).history)
    }

    /// Gives the whole instance's finding.
    pub(super) fn publish(&self, thread: usize, status: Status) -> Finding {
        let mut board = lock(&self.board);
        (board.reports[thread].status, board.reports[thread].age) = (status, 0);
        board.history.finding(&board.status(), now())
    }

    pub(super) fn note_ended(&self, thread: usize) {
        let mut board = lock(&self.board);
        board.reports[thread].has_ended = true;
        let status = board.status();
        let condition = board.history.finding(&status, now()).condition();
        board.gauges.publish(&status, condition, &self.plan);
    }

    /// Once a second. Gives the most ticks for which a running thread has been silent.
    pub(super) fn tick(&self, calls_busy_percent: u32) -> u64 {
        let (mut board, now) = (lock(&self.board), now());
        board.calls_busy_percent = calls_busy_percent;
        board.reports.iter_mut().for_each(|report| report.age += 1);
        let status = board.status();
        let finding = board.history.note(&status, now);
        board.gauges.publish(&status, finding.condition(), &self.plan);
        // Restores have lines of their own.
        let is_news = !finding.is_like(board.logged) && finding.condition() != Condition::Restoring;
        let is_logged = is_news && (finding == Finding::Healthy || board.changes.allows(now.unix_ms));
        if is_logged {
            board.logged = finding;
        }
        let silence = board.silence();
        // A log that blocks must not take the pages with it.
        drop(board);
        if is_logged {
            log(self.put_in_words(finding, &status));
        }
        silence
    }
}

fn log(Diagnosis { condition, sentence, evidence, next_step }: Diagnosis) {
    let (diagnosis, evidence) = (condition.name(), evidence.join(" "));
    match condition {
        Condition::Healthy => tracing::info!(diagnosis, evidence, "{sentence}"),
        _ => tracing::warn!(diagnosis, evidence, next_step, "{sentence}"),
    }
}

impl std::fmt::Debug for Monitor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Monitor").field(&self.status()).finish()
    }
}
