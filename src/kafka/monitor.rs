//! Where an instance's threads say how they are doing.

use std::sync::{Arc, Mutex};

use super::lock;
use crate::Status;

/// A thread that has been silent for so many ticks is not ready.
const UNREADY_AGE: u64 = 10;

/// Reads the status of an [`Instance`](crate::Instance), from any thread.
#[derive(Clone, Debug)]
pub struct Monitor(Arc<Mutex<Vec<Report>>>);

#[derive(Clone, Debug, Default)]
struct Report {
    status: Status,
    /// In ticks, not in time, so that a freeze of the whole process adds nothing.
    age: u64,
    has_ended: bool,
}

impl Monitor {
    pub(super) fn new(threads: usize) -> Self {
        Self(Arc::new(Mutex::new(vec![Report::default(); threads])))
    }

    /// What the instance is doing, at most a fifth of a second ago.
    pub fn status(&self) -> Status {
        sum(&lock(&self.0))
    }

    pub(super) fn publish(&self, thread: usize, status: Status) {
        self.change(|reports| (reports[thread].status, reports[thread].age) = (status, 0));
    }

    pub(super) fn note_ended(&self, thread: usize) {
        self.change(|reports| (reports[thread].status.ready, reports[thread].has_ended) = (false, true));
    }

    fn change(&self, change: impl FnOnce(&mut [Report])) {
        let mut reports = lock(&self.0);
        change(&mut reports);
        crate::telemetry::publish(&sum(&reports));
    }

    /// Gives the most ticks for which a running thread has been silent.
    pub(super) fn tick(&self) -> u64 {
        self.change(|reports| {
            for report in reports {
                report.age += 1;
                report.status.ready &= report.age < UNREADY_AGE;
            }
        });
        lock(&self.0).iter().filter(|report| !report.has_ended).map(|report| report.age).max().unwrap_or(0)
    }
}

fn sum(reports: &[Report]) -> Status {
    reports.iter().map(|report| report.status.clone()).reduce(Status::merge).unwrap_or_default()
}
