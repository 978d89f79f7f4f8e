//! Instances of the real engine among the models, in virtual time.
//!
//! Whatever takes time is a step on one agenda, so anything can happen between two steps.

mod commit;
mod membership;
mod operator;
mod process;
mod restore;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use process::Process;

use super::cluster::MemoryCluster;
use super::fate::{Fate, Hop};
use super::group::Group;
use crate::error::Error;
use crate::ids::{Partition, TaskId};
use crate::time::{Now, millis};
use crate::topology::Plan;

/// 2027-01-01T00:00:00Z.
const BEGINNING_MS: i64 = 1_798_761_600_000;

/// Each start of an instance has another.
pub(super) type Pid = u64;

type Step<F> = Box<dyn FnOnce(&mut World<F>)>;

pub(super) struct World<F> {
    pub(super) plan: Arc<Plan>,
    pub(super) cluster: MemoryCluster,
    pub(super) group: Group,
    pub(super) fate: F,
    pub(super) processes: BTreeMap<Pid, Process>,
    /// What has made processes stop.
    pub(super) failures: Vec<(Pid, Error)>,
    pub(super) elapsed: Duration,
    /// How many restores are under way, those of dead processes included.
    pub(super) restores: usize,
    agenda: BTreeMap<(Duration, u64), Step<F>>,
    began: Instant,
    serial: u64,
}

pub(super) fn group_for(plan: &Plan, partitions: i32) -> Group {
    let of_stream = |stream| (0..partitions).map(move |partition| TaskId { stream, partition: Partition(partition) });
    Group::new((0..plan.streams.len()).flat_map(of_stream).collect())
}

impl<F: Fate> World<F> {
    pub(super) fn new(plan: Plan, partitions: i32, max_bytes: usize, fate: F) -> Self {
        Self {
            cluster: MemoryCluster::new(&plan, partitions, max_bytes),
            group: group_for(&plan, partitions),
            plan: Arc::new(plan),
            fate,
            processes: BTreeMap::new(),
            failures: Vec::new(),
            elapsed: Duration::ZERO,
            restores: 0,
            agenda: BTreeMap::new(),
            began: Instant::now(),
            serial: 0,
        }
    }

    pub(super) fn now(&self) -> Now {
        Now { instant: self.began + self.elapsed, unix_ms: BEGINNING_MS + millis(self.elapsed) }
    }

    pub(super) fn after(&mut self, delay: Duration, step: impl FnOnce(&mut Self) + 'static) {
        self.schedule(self.elapsed + delay, Box::new(step));
    }

    fn schedule(&mut self, time: Duration, step: Step<F>) {
        self.serial += 1;
        self.agenda.insert((time, self.serial), step);
    }

    /// A step of a process's own: it waits while the process cannot take it, and dies with it.
    fn later(&mut self, pid: Pid, hop: Hop, step: impl FnOnce(&mut Self) + 'static) {
        let time = self.elapsed + self.fate.delay(hop);
        self.schedule_for(pid, time, hop != Hop::Disk, Box::new(step));
    }

    fn schedule_for(&mut self, pid: Pid, time: Duration, needs_kafka: bool, step: Step<F>) {
        let try_it = move |world: &mut Self| match world.processes.get(&pid).map(|it| it.is_held_until(needs_kafka)) {
            Some(time) if time > world.elapsed => world.schedule_for(pid, time, needs_kafka, step),
            Some(_) => step(world),
            None => {}
        };
        self.schedule(time, Box::new(try_it));
    }

    /// Runs until `is_done`, or until `limit` has elapsed since the beginning. A step may call it too.
    pub(super) fn run(&mut self, limit: Duration, is_done: impl Fn(&Self) -> bool) {
        loop {
            while self.take_due_steps() | self.turn_processes() {}
            if is_done(self) {
                return;
            }
            let awake = self.processes.values().filter(|process| process.is_held_until(false) <= self.elapsed);
            let timers = awake.filter_map(|process| process.engine.poll_timeout(self.now())).map(|it| it - self.began);
            match timers.chain(self.agenda.first_key_value().map(|((time, _), _)| *time)).min() {
                Some(next) if next <= limit => self.elapsed = self.elapsed.max(next),
                _ => return self.elapsed = self.elapsed.max(limit),
            }
        }
    }

    fn take_due_steps(&mut self) -> bool {
        let mut moved = false;
        while let Some(due) = self.agenda.first_entry().filter(|due| due.key().0 <= self.elapsed) {
            due.remove()(self);
            moved = true;
        }
        moved
    }

    fn turn_processes(&mut self) -> bool {
        let (mut moved, mut next) = (false, 0);
        while let Some((&pid, _)) = self.processes.range(next..).next() {
            moved |= self.turn(pid);
            next = pid + 1;
        }
        moved
    }
}
