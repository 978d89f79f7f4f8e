//! Carries out the engine's effects against the models, each after a little virtual time.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::cluster::{Cursor, MemoryCluster};
use super::disk::Disk;
use super::script::Script;
use crate::engine::{CommitEnd, Effect, Engine, Event};
use crate::error::Error;
use crate::ids::{Offset, Partition, Source, TaskId};
use crate::record::Outgoing;
use crate::restore::{Interrupted, restore};
use crate::store::Storage;
use crate::time::{Now, millis};
use crate::topology::Plan;

const ROUND_TRIP: Duration = Duration::from_millis(1);

/// 2027-01-01T00:00:00Z.
const BEGINNING_MS: i64 = 1_798_761_600_000;

#[derive(Clone, Copy)]
pub(super) enum CommitFault {
    Abort,
    Refuse,
    LoseReply,
}

enum Pending {
    Effect(Effect),
    Event(Event),
}

/// All that a kill destroys.
struct Process {
    engine: Engine,
    positions: BTreeMap<(TaskId, Source), Offset>,
    pending: BTreeMap<(Instant, u64), Pending>,
}

pub(super) struct World {
    pub(super) plan: Arc<Plan>,
    pub(super) cluster: MemoryCluster,
    pub(super) disk: Arc<Disk>,
    pub(super) script: Script,
    pub(super) commit_faults: VecDeque<CommitFault>,
    pub(super) partitions: i32,
    /// Started when time next runs.
    process: Option<Process>,
    began: Instant,
    pub(super) elapsed: Duration,
    serial: u64,
}

impl World {
    pub(super) fn new(plan: Plan, partitions: i32, max_bytes: usize) -> Self {
        Self {
            cluster: MemoryCluster::new(&plan, partitions, max_bytes),
            plan: Arc::new(plan),
            disk: Arc::default(),
            script: Script::default(),
            commit_faults: VecDeque::new(),
            partitions,
            process: None,
            began: Instant::now(),
            elapsed: Duration::ZERO,
            serial: 0,
        }
    }

    pub(super) fn now(&self) -> Now {
        Now { instant: self.began + self.elapsed, unix_ms: BEGINNING_MS + millis(self.elapsed) }
    }

    pub(super) fn engine(&self) -> Option<&Engine> {
        self.process.as_ref().map(|process| &process.engine)
    }

    pub(super) fn kill(&mut self) {
        self.process = None;
    }

    pub(super) fn stop(&mut self) -> Result<(), Error> {
        let Some(process) = &mut self.process else { return Ok(()) };
        process.engine.stop();
        self.run(Duration::MAX, Engine::has_stopped)?;
        self.kill();
        Ok(())
    }

    /// Runs until `is_done`, or until `limit` has elapsed since the beginning. An error ends the
    /// process, as it would a real one.
    pub(super) fn run(&mut self, limit: Duration, is_done: impl Fn(&Engine) -> bool) -> Result<(), Error> {
        let mut process = self.process.take().map_or_else(|| self.start(), Ok)?;
        loop {
            while self.step(&mut process)? {}
            if is_done(&process.engine) {
                break;
            }
            let next_pending = process.pending.first_key_value().map(|((due, _), _)| *due);
            let next = next_pending.into_iter().chain(process.engine.poll_timeout(self.now())).min();
            match next.map(|next| next - self.began).filter(|&next| next <= limit) {
                Some(next) => self.elapsed = self.elapsed.max(next),
                None => break self.elapsed = limit,
            }
        }
        self.process = Some(process);
        Ok(())
    }

    fn start(&mut self) -> Result<Process, Error> {
        let mut engine = Engine::new(self.plan.clone(), self.disk.clone(), self.serial, self.now());
        let of_stream =
            |stream| (0..self.partitions).map(move |partition| TaskId { stream, partition: Partition(partition) });
        engine.handle(Event::Assigned((0..self.plan.streams.len()).flat_map(of_stream).collect()), self.now())?;
        Ok(Process { engine, positions: BTreeMap::new(), pending: BTreeMap::new() })
    }

    /// One turn of a driver's loop. True if anything happened.
    fn step(&mut self, process: &mut Process) -> Result<bool, Error> {
        let (now, mut moved) = (self.now(), false);
        while let Some(due) = process.pending.first_entry().filter(|due| due.key().0 <= now.instant) {
            let event = match due.remove() {
                Pending::Effect(effect) => self.complete(effect)?,
                Pending::Event(event) => Some(event),
            };
            event.map_or(Ok(()), |event| process.engine.handle(event, now))?;
            moved = true;
        }
        process.engine.advance(now)?;
        moved |= self.begin_effects(process);
        for (&(task, source), position) in &mut process.positions {
            let log = self.cluster.log((self.plan.streams[task.stream].source(source), task.partition));
            if *position < log.extent().start {
                process.engine.handle(Event::Doubt, now)?;
                moved = true;
                break;
            }
            if source == Source::Input {
                process.engine.note_input_end(task, log.extent().end);
            }
            moved |= process.engine.read(task, source, &mut Cursor { log, position }, now)?;
        }
        Ok(moved)
    }

    fn begin_effects(&mut self, process: &mut Process) -> bool {
        let mut moved = false;
        while let Some(effect) = process.engine.poll_effect() {
            moved = true;
            let (delay, pending) = match effect {
                Effect::Fetch(from) => {
                    process.positions.extend(from.into_iter().map(|(task, source, offset)| ((task, source), offset)));
                    continue;
                }
                Effect::StopFetching(task) => {
                    process.positions.retain(|(fetched, _), _| *fetched != task);
                    continue;
                }
                Effect::CancelCall(cancelled) => {
                    let is_cancelled = |it: &Pending| matches!(it, Pending::Event(Event::Responded(ticket, _)) if ticket.id() == cancelled.id());
                    process.pending.retain(|_, pending| !is_cancelled(pending));
                    continue;
                }
                Effect::Call(attempt) => {
                    let id = &attempt.ticket.subject.id;
                    let Some(reply) = self.script.reply_to(id) else {
                        panic!(
                            "the topology made a call for {id:?}, and no reply is scripted: use `answer`, `reply` or `reply_to_all`"
                        );
                    };
                    let Some(response) = reply.response else { continue };
                    (reply.delay.min(crate::time::LONGEST), Pending::Event(Event::Responded(attempt.ticket, response)))
                }
                effect => (ROUND_TRIP, Pending::Effect(effect)),
            };
            self.serial += 1;
            process.pending.insert((self.now().instant + delay, self.serial), pending);
        }
        moved
    }

    fn complete(&mut self, effect: Effect) -> Result<Option<Event>, Error> {
        let unix_ms = self.now().unix_ms;
        Ok(Some(match effect {
            Effect::RenewProducer => Event::ProducerReady,
            Effect::Restore(tasks) => match restore(&self.plan, &mut self.cluster, &*self.disk, &tasks, unix_ms) {
                Ok(restored) => Event::Restored(restored),
                Err(Interrupted::Cancelled) => Event::Restored(Vec::new()),
                Err(Interrupted::Failed(error)) => return Err(error),
            },
            Effect::Journal(write) => {
                let topic = self.plan.streams[write.task.stream].journal.unwrap_or_default();
                let (partition, value) = (Some(write.task.partition), Some(&*write.bytes));
                let offset = self.cluster.append(Outgoing {
                    topic,
                    partition,
                    timestamp: unix_ms,
                    value,
                    ..Outgoing::default()
                });
                Event::Journalled(write.serial, Some(offset))
            }
            Effect::Commit(batch) => {
                // Users mean the commit of their records, not that of a starting position.
                let has_work = batch
                    .iter()
                    .any(|part| !part.outputs.is_empty() || part.logs.iter().map(|log| log.len()).sum::<usize>() > 1);
                Event::CommitEnded(match self.commit_faults.pop_front_if(|_| has_work) {
                    None => CommitEnd::Committed(self.cluster.commit(&self.plan, &batch)),
                    Some(CommitFault::LoseReply) => {
                        self.cluster.commit(&self.plan, &batch);
                        CommitEnd::Failed
                    }
                    Some(fault) => {
                        self.cluster.write_markers(&batch);
                        if matches!(fault, CommitFault::Refuse) { CommitEnd::Refused } else { CommitEnd::Failed }
                    }
                })
            }
            Effect::Save(snapshots) => {
                snapshots.iter().try_for_each(|snapshot| self.disk.write(snapshot.space, &snapshot.entries))?;
                Event::Saved
            }
            _ => return Ok(None),
        }))
    }
}
