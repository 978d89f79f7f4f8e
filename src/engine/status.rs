//! What the engine tells of itself.

use std::time::Duration;

use super::Engine;
use super::seats::Seat;
use crate::guard::{Outages, Period, Usage};
use crate::ids::{Source, TaskId};
use crate::status::{ExternalStatus, Status, TaskState, TaskStatus, Vitals};
use crate::task::{LetterStatus, Tally, Task};
use crate::time::{Now, age};

impl Engine {
    pub(crate) fn status(&self, now: Now) -> Status {
        let signs = self.seats.tasks().map(|task| &task.backlog().outages);
        let outages = Outages::pooled(signs.chain(self.dispatchers.iter().map(|it| it.outages())));
        let tasks: Vec<_> = self.seats.0.iter().map(|(&id, seat)| self.task_status(id, seat, &outages, now)).collect();
        let externals = self.plan.externals.iter().zip(&self.dispatchers).map(|(service, dispatcher)| {
            let accounts = || self.seats.tasks().map(Task::account);
            ExternalStatus {
                name: service.name.clone(),
                breaker: dispatcher.breaker_state(now.instant),
                calls_in_flight: dispatcher.calls_in_flight(),
                slots: dispatcher.slots(),
                bill: Usage::bill_of(accounts(), &service.name),
                spent_today: Usage::spent_by(accounts(), &service.name, Period::Day, now.unix_ms),
                is_capped: dispatcher.is_capped(),
            }
        });
        let (vitals, mut tally) = (self.vitals(now), Tally::default());
        vitals.tallies.iter().for_each(|&of_a_stream| tally.add(of_a_stream));
        Status {
            ready: vitals.is_in_group && self.seats.0.values().all(|seat| seat.task().is_some()),
            paused: self.heard.is_paused,
            partitions: tasks.len(),
            lag: tasks.iter().map(|task| task.lag).sum(),
            unfinished: tasks.iter().map(|task| task.unfinished).sum(),
            oldest_undecided: tasks.iter().filter_map(|task| task.oldest_undecided).max(),
            letters: tasks.iter().map(|task| task.letters).fold(LetterStatus::default(), LetterStatus::plus),
            recoveries: self.ownership.recoveries,
            externals: externals.collect(),
            tally,
            tasks,
            vitals,
        }
    }

    fn task_status(&self, id: TaskId, seat: &Seat, outages: &Outages, now: Now) -> TaskStatus {
        let unfinished = |source| seat.task().map_or(0, |task| task.unfinished(source));
        let undecided = seat.task().map(|task| [task.oldest_uncommitted(), self.cycle.oldest_of(id), seat.next_unread]);
        let backlog = seat.task().map(Task::backlog).or_else(|| self.last_backlogs.get(&id));
        TaskStatus {
            input: self.plan.name(self.plan.streams[id.stream].input).to_owned(),
            partition: id.partition,
            state: match seat.task() {
                _ if seat.is_leaving && !seat.returns => TaskState::Leaving,
                Some(_) => TaskState::Running,
                None => TaskState::Restoring,
            },
            lag: seat.lag(),
            unfinished: unfinished(Source::Input) + unfinished(Source::DeadLetters),
            oldest_undecided: undecided.into_iter().flatten().flatten().min().map(|it| age(it, now.unix_ms)),
            stream_time: seat.task().and_then(Task::stream_time),
            letters: backlog.map(|it| it.status(outages, now.unix_ms)).unwrap_or_default(),
        }
    }

    fn vitals(&self, now: Now) -> Vitals {
        let share = self.budget.unfinished(Source::Input, self.seats.0.len());
        let measures: [fn(&Task) -> usize; 3] = [Task::unfinished_bytes, Task::filling_bytes, |it| it.cache().bytes()];
        Vitals {
            calls: self.dispatchers.iter().map(|it| it.vitals(now.instant)).collect(),
            committing_for: self.cycle.committing_for(now.instant),
            is_recovering: self.ownership.is_recovering(),
            is_in_group: self.ownership.is_in_group(),
            is_stopping: self.ownership.is_stopping,
            fetchable: self.seats.0.values().filter(|seat| seat.withheld.is_none()).map(Seat::unread).sum(),
            withheld_for: self
                .seats
                .0
                .values()
                .filter_map(|seat| seat.withheld)
                .map(|(_, since)| now.instant.saturating_duration_since(since))
                .max()
                .unwrap_or_default(),
            stalled_for: self
                .seats
                .tasks()
                .filter_map(Task::stalled_since)
                .min()
                .map_or(Duration::ZERO, |it| age(it, now.unix_ms)),
            is_ejected: self.ownership.is_ejected,
            longest_queue: self.seats.tasks().filter_map(Task::longest_queue).max(),
            is_full: self.seats.tasks().any(|task| !task.has_room(Source::Input, share)),
            memory: measures.map(|measure| self.seats.sum(measure)),
            ..self.cycle.vitals.clone()
        }
    }
}
