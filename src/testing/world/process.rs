//! One instance: what its driver does for the engine.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::membership::Membership;
use super::{Pid, World};
use crate::engine::journal::JournalWrite;
use crate::engine::{Effect, Engine, Event};
use crate::error::Error;
use crate::guard::{Purpose, Response, Ticket};
use crate::ids::{Offset, Partition, Source, TaskId, TopicId};
use crate::orders::Order;
use crate::record::{Feed, Outgoing};
use crate::store::global::GlobalCopy;
use crate::store::{Snapshot, Storage};
use crate::task::Census;
use crate::testing::Reply;
use crate::testing::cluster::{MemoryCluster, Producer};
use crate::testing::disk::{Disk, Mount};
use crate::testing::fate::{Chance, Fate, Hop, Sight};
use crate::testing::log::Cursor;
use crate::time::LONGEST;

/// All that a kill destroys.
pub(in crate::testing) struct Process {
    pub(in crate::testing) engine: Engine,
    pub(in crate::testing) mount: Arc<Mount>,
    pub(super) membership: Membership,
    pub(super) producer: Option<Producer>,
    pub(super) is_restore_cancelled: bool,
    pub(super) frozen_until: Duration,
    pub(super) cut_off_until: Duration,
    positions: BTreeMap<(TaskId, Source), Offset>,
    globals: Vec<(TopicId, GlobalCopy)>,
    next_order: Offset,
    calls: BTreeSet<(usize, u64)>,
    unwritten: VecDeque<JournalWrite>,
    reports: VecDeque<Event>,
}

impl Process {
    pub(super) fn is_held_until(&self, needs_kafka: bool) -> Duration {
        if needs_kafka { self.frozen_until.max(self.cut_off_until) } else { self.frozen_until }
    }
}

impl Drop for Process {
    /// Its restore may still be on the stack, and must write nothing more.
    fn drop(&mut self) {
        self.mount.fail();
    }
}

impl<F: Fate> World<F> {
    pub(in crate::testing) fn start(&mut self, disk: Arc<Disk>) -> Pid {
        self.serial += 1;
        let (pid, mount) = (self.serial, Mount::new(disk));
        let engine = Engine::new(self.plan.clone(), mount.clone(), pid, self.now());
        let (membership, producer, is_restore_cancelled, frozen_until, cut_off_until, positions, calls) =
            Default::default();
        let process = Process {
            engine,
            mount,
            membership,
            producer,
            is_restore_cancelled,
            frozen_until,
            cut_off_until,
            positions,
            globals: Vec::new(),
            next_order: Offset(0),
            calls,
            unwritten: VecDeque::new(),
            reports: VecDeque::new(),
        };
        self.processes.insert(pid, process);
        let loaded = self.open_globals(pid);
        self.check(pid, loaded);
        self.join(pid);
        pid
    }

    /// Its first turn loads them, before it can have a partition.
    fn open_globals(&mut self, pid: Pid) -> Result<(), Error> {
        let unix_ms = self.now().unix_ms;
        let Some(process) = self.processes.get_mut(&pid) else { return Ok(()) };
        self.plan.globals().into_iter().try_for_each(|topic| {
            let facts = &self.cluster.facts[topic];
            let extents =
                Vec::from_iter((0..facts.partitions).map(|it| self.cluster.view((topic, Partition(it))).extent()));
            let copy = GlobalCopy::open(&*process.mount, (self.plan.name(topic), facts), &extents, unix_ms)?;
            process.globals.push((topic, copy));
            Ok(())
        })
    }

    pub(super) fn with(&mut self, pid: Pid, change: impl FnOnce(&mut Process)) {
        if let Some(process) = self.processes.get_mut(&pid) {
            change(process);
        }
    }

    pub(in crate::testing) fn stop(&mut self, pid: Pid) {
        self.with(pid, |process| process.engine.stop());
    }

    pub(super) fn tell(&mut self, pid: Pid, event: Event) {
        let now = self.now();
        let handled = self.processes.get_mut(&pid).map(|process| process.engine.handle(event, now));
        self.check(pid, handled.unwrap_or(Ok(())));
    }

    pub(super) fn check(&mut self, pid: Pid, result: Result<(), Error>) {
        if let (Err(error), Some(process)) = (result, self.processes.get_mut(&pid)) {
            process.engine.abandon();
            self.failures.push((pid, error));
        }
    }

    /// One turn of a driver's loop. True if anything happened.
    pub(super) fn turn(&mut self, pid: Pid) -> bool {
        let now = self.now();
        let Some(process) = self.processes.get_mut(&pid).filter(|it| it.frozen_until <= self.elapsed) else {
            return false;
        };
        if self.fate.happens(Chance::SkipTurn) {
            return true;
        }
        let advanced = process.engine.refill_slots(now).and_then(|()| process.engine.advance(now));
        let mut moved = advanced.is_err();
        self.check(pid, advanced);
        while let Some(effect) = self.processes.get_mut(&pid).and_then(|process| process.engine.poll_effect()) {
            moved = true;
            if self.fate.happens(Chance::Crash) { self.kill(pid) } else { self.begin(pid, effect) }
        }
        let read = self.read(pid);
        moved |= read != Ok(false);
        self.check(pid, read.map(drop));
        if self.processes.get(&pid).is_some_and(|process| process.engine.has_stopped()) {
            self.leave(pid);
        }
        moved
    }

    fn read(&mut self, pid: Pid) -> Result<bool, Error> {
        let (now, mut moved) = (self.now(), false);
        let Some(process) = self.processes.get_mut(&pid).filter(|it| it.cut_off_until <= self.elapsed) else {
            return Ok(false);
        };
        let news = self.cluster.log((self.plan.streams[0].orders, Partition(0))).from(process.next_order).next();
        if let Some(record) = news {
            (process.next_order, moved) = (record.offset.next(), true);
            let event = Order::read(record)?.map(|order| Event::Ordered(record.offset, Arc::new(order)));
            event.map_or(Ok(()), |event| process.engine.handle(event, now))?;
        }
        for (topic, copy) in &mut process.globals {
            moved |= follow(&self.cluster, &process.mount, *topic, copy, now.unix_ms)?;
        }
        let mut cursors = Vec::new();
        for (&(task, source), position) in &mut process.positions {
            let place = (self.plan.streams[task.stream].source(source), task.partition);
            let stable = self.cluster.stable_extent(place);
            if *position < stable.start {
                return process.engine.handle(Event::Doubt, now).map(|()| true);
            }
            if source != Source::DeadLetters {
                process.engine.note_input_end(task, source, stable.end);
            }
            cursors.push((task, source, Cursor { log: self.cluster.view(place), position, end: stable.end }));
        }
        for cursors in cursors.chunk_by_mut(|a, b| a.0 == b.0) {
            let task = cursors[0].0;
            let mut feeds: Vec<_> = cursors.iter_mut().map(|(_, source, it)| (*source, it as &mut dyn Feed)).collect();
            moved |= process.engine.read(task, &mut feeds, now)?;
        }
        Ok(moved)
    }

    fn begin(&mut self, pid: Pid, effect: Effect) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        match effect {
            Effect::RenewProducer => self.renew_producer(pid),
            Effect::Commit(batch) => self.commit(pid, batch),
            Effect::Restore(tasks) => {
                process.is_restore_cancelled = false;
                self.later(pid, Hop::Request, move |world| world.restore(pid, &tasks));
            }
            Effect::CancelRestore => process.is_restore_cancelled = true,
            Effect::Fetch(from) => {
                process.positions.extend(from.into_iter().map(|(task, source, offset)| ((task, source), offset)));
            }
            Effect::StopFetching(task) => process.positions.retain(|(fetched, _), _| *fetched != task),
            Effect::Call(attempt) => {
                process.calls.insert(attempt.ticket.id());
                self.call(pid, attempt.ticket);
            }
            Effect::CancelCall(ticket) => {
                if !self.fate.happens(Chance::LateResponse) {
                    process.calls.remove(&ticket.id());
                }
                F::witness(self, pid, Sight::CallCancelled(&ticket));
            }
            Effect::Journal(write) => {
                // An idempotent producer keeps its records in order, and their reports.
                process.unwritten.push_back(write);
                self.later(pid, Hop::Request, move |world| world.journal(pid));
            }
            Effect::Save(snapshots) => self.later(pid, Hop::Disk, move |world| world.save(pid, &snapshots)),
            Effect::CountLetters(census) => self.count_letters(pid, census),
            Effect::Purge(offsets) => {
                offsets.into_iter().for_each(|(place, it)| self.cluster.log(place).delete_before(it))
            }
            Effect::Release => self.release(pid),
        }
    }

    fn call(&mut self, pid: Pid, ticket: Ticket) {
        F::witness(self, pid, Sight::Called(&ticket));
        let reply_to = if ticket.purpose == Purpose::Call { F::reply_to } else { F::reply_to_look_up };
        let replies: Vec<_> = ticket.subjects.iter().map(|subject| reply_to(&mut self.fate, &subject.id)).collect();
        let delay = replies.iter().map(|reply| reply.delay).max().unwrap_or_default();
        let Some(responses) = Reply::responses(replies) else { return };
        let respond = move |world: &mut Self| {
            if world.processes.get_mut(&pid).is_some_and(|process| process.calls.remove(&ticket.id())) {
                for (subject, _) in
                    ticket.subjects.iter().zip(&responses).filter(|(_, it)| !matches!(it, Response::Answer(_)))
                {
                    F::witness(world, pid, Sight::CallFailed(subject));
                }
                world.tell(pid, Event::Responded(ticket, responses));
            }
        };
        self.schedule_for(pid, self.elapsed + delay.min(LONGEST), false, Box::new(respond));
    }

    fn journal(&mut self, pid: Pid) {
        let Some(write) = self.processes.get_mut(&pid).and_then(|process| process.unwritten.pop_front()) else {
            return;
        };
        let record = Outgoing {
            topic: self.plan.streams[write.task.stream].journal.unwrap_or_default(),
            partition: Some(write.task.partition),
            timestamp: self.now().unix_ms,
            value: Some(&write.bytes),
            ..Outgoing::default()
        };
        let offset = (!self.fate.happens(Chance::JournalFails)).then(|| self.cluster.append(record));
        F::witness(self, pid, Sight::Journalled);
        let ended = Event::Journalled(write.serial, offset.filter(|_| !self.fate.happens(Chance::JournalFails)));
        self.with(pid, |process| process.reports.push_back(ended));
        self.later(pid, Hop::Step, move |world| {
            let report = world.processes.get_mut(&pid).and_then(|process| process.reports.pop_front());
            report.into_iter().for_each(|report| world.tell(pid, report));
        });
    }

    fn count_letters(&mut self, pid: Pid, mut census: Census) {
        let read = census.places().into_iter().try_for_each(|place| {
            self.cluster.log(place).from(Offset(0)).try_for_each(|record| census.add(place, record))
        });
        self.check(pid, read);
        self.later(pid, Hop::Request, move |world| world.tell(pid, Event::Counted(census.finish())));
    }

    fn save(&mut self, pid: Pid, snapshots: &[Snapshot]) {
        for snapshot in snapshots {
            let Some(process) = self.processes.get(&pid) else { return };
            let written = process.mount.write(snapshot.space, &snapshot.entries);
            self.check(pid, written);
            F::witness(self, pid, Sight::WroteToDisk);
            if self.fate.happens(Chance::Crash) {
                self.kill(pid);
            }
        }
        self.tell(pid, Event::Saved);
    }
}

/// True if the global table had news.
fn follow(
    cluster: &MemoryCluster,
    disk: &Mount,
    topic: TopicId,
    copy: &mut GlobalCopy,
    unix_ms: i64,
) -> Result<bool, Error> {
    let left =
        copy.positions().map(|(partition, from)| (partition, from..cluster.stable_extent((topic, partition)).end));
    let left: Vec<_> = left.filter(|(_, offsets)| !offsets.is_empty()).collect();
    for (partition, offsets) in &left {
        let mut records =
            cluster.view((topic, *partition)).from(offsets.start).take_while(|it| it.offset < offsets.end);
        records.try_for_each(|record| copy.add(disk, record))?;
        copy.pass_to(*partition, offsets.end);
    }
    if left.is_empty() { Ok(false) } else { copy.write(disk, Some(unix_ms)).map(|()| true) }
}
