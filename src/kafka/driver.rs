//! The processing thread: feeds the engine, and hands its effects to whoever carries them out.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::busy::Busy;
use super::caller::Caller;
use super::client::clients::Clients;
use super::client::fetcher::Fetcher;
use super::client::logger::serve;
use super::client::patience::{Cancel, Patience};
use super::cluster::ends::Ends;
use super::cluster::watcher;
use super::committer::{Committer, Order};
use super::disk::leases::Leases;
use super::disk::rocks::Rocks;
use super::disk::saver;
use super::group::bulletin::{BULLETIN_INTERVAL_MS, Bulletin, Herald};
use super::group::member::Member;
use super::group::tenure::Membership;
use super::journal::JournalWriter;
use super::restorer::Restorer;
use super::{Inbox, Mail, Worker, census, now, purger};
use crate::diagnosis::Finding;
use crate::engine::{Effect, Engine, Event, STALL};
use crate::error::Error;
use crate::hush::Hush;
use crate::ids::{Offset, Place, Source, TaskId};
use crate::record::{Facts, Feed};
use crate::status::Status;
use crate::store::Snapshot;
use crate::task::Census;
use crate::time::{Now, age};
use crate::topology::Plan;

const CHORES_INTERVAL: Duration = Duration::from_millis(200);

/// With no work and no call in flight, the chores wait so much longer, or for the next mail.
const IDLE_DELAY: Duration = Duration::from_millis(200);

/// One partition is read first for so long. The calls in flight are then of few, and their answers share journal records.
const TURN: Duration = Duration::from_millis(50);

/// What a stop that has missed its deadline still gives RocksDB, which must not be at work when the process ends.
const LAST_WRITE: Duration = Duration::from_millis(500);

/// What the start has made ready.
pub(super) struct Prepared {
    pub(super) plan: Arc<Plan>,
    pub(super) clients: Arc<Clients>,
    pub(super) rocks: Arc<Rocks>,
    pub(super) facts: Facts,
    pub(super) leases: Leases,
    /// Ends the threads that hold no order.
    pub(super) quit: Cancel,
}

pub(super) struct Driver {
    plan: Arc<Plan>,
    facts: Facts,
    engine: Engine,
    member: Arc<Member>,
    membership: Membership,
    fetcher: Fetcher<(TaskId, Source)>,
    ends: Ends,
    journal: Option<JournalWriter>,
    caller: Caller,
    committer: Worker<Order>,
    restorer: Worker<(Vec<TaskId>, Cancel)>,
    saver: Worker<Vec<Snapshot>>,
    counter: Worker<Census>,
    purger: Worker<Vec<(Place, Offset)>>,
    restore: Cancel,
    restore_left: Arc<AtomicU64>,
    herald: Herald,
    bulletin: Arc<str>,
    /// Since the start: all but the waits for mail.
    worked: Duration,
    busy: Busy,
    leases: Leases,
    /// Set once the instance is stopping.
    deadline: Option<Instant>,
    failure: Option<Error>,
    /// Whose it is to be read first, and until when.
    turn: (usize, Instant),
}

impl Driver {
    pub(super) fn new(prepared: Prepared, inbox: &Inbox, runtime: &tokio::runtime::Handle) -> Result<Self, Error> {
        let Prepared { plan, clients, rocks, facts, leases, quit } = prepared;
        let member = Member::join(&plan, &clients, inbox, &quit)?;
        watcher::start(plan.clone(), &facts, clients.clone(), member.clone(), inbox.clone(), quit.clone())?;
        let patience = Patience { cancel: quit.clone(), limit: None };
        let mut committer = Committer::new(plan.clone(), clients.clone(), member.clone(), inbox.clone(), patience);
        let (woken, restore_left) = (inbox.clone(), Arc::<AtomicU64>::default());
        let fetcher =
            Fetcher::new(&plan, &clients.fetcher(&plan), clients.logger(), move || woken.send(Mail::Fetched))?;
        Ok(Self {
            engine: Engine::new(plan.clone(), rocks.clone(), fastrand::u64(..), now()),
            ends: Ends::start(plan.clone(), fetcher.consumer.clone(), inbox.clone(), quit.clone())?,
            fetcher,
            journal: JournalWriter::connect(&plan, &clients, inbox)?,
            caller: Caller::new(runtime, inbox.clone()),
            committer: Worker::start("commit", move |order| committer.obey(order))?,
            purger: purger::start(plan.clone(), clients.clone(), quit.clone())?,
            counter: census::start(plan.clone(), clients.clone(), inbox.clone(), quit)?,
            restorer: Restorer {
                plan: plan.clone(),
                clients,
                rocks: rocks.clone(),
                leases: leases.clone(),
                left: restore_left.clone(),
            }
            .start(inbox.clone())?,
            saver: saver::start(rocks, inbox.clone())?,
            restore: Cancel::default(),
            restore_left,
            herald: Herald::default(),
            bulletin: Arc::default(),
            worked: Duration::ZERO,
            busy: Busy::new(Duration::ZERO, Instant::now()),
            deadline: None,
            failure: None,
            membership: Membership::default(),
            turn: (0, Instant::now()),
            plan,
            facts,
            member,
            leases,
        })
    }

    pub(super) fn run(mut self, mailbox: &Receiver<Mail>, publish: impl Fn(Status) -> Finding) -> Result<(), Error> {
        let (mut next_chores, mut last_turn, mut is_busy) = (Instant::now(), now(), true);
        let (mut mail, mut stalls, mut has_had_work) = (Vec::new(), Hush::default(), true);
        while !self.engine.has_stopped() {
            let before = now();
            if next_chores <= before.instant {
                next_chores = before.instant + CHORES_INTERVAL;
                // They may have been billed, and their guards see to it that they end.
                if let Some(deadline) = self.deadline.as_mut().filter(|_| self.engine.has_calls_in_flight()) {
                    *deadline = (before.instant + self.plan.time_after_calls()).max(*deadline);
                }
                if self.deadline.is_some_and(|deadline| deadline <= before.instant) {
                    return self.give_up();
                }
                self.do_chores(before.instant);
                let finding = publish(self.status(before));
                // What the chores leave to do must not wait for mail.
                (is_busy, has_had_work) = (true, false);
                self.announce(finding, before.unix_ms);
            }
            let chores = if has_had_work { next_chores } else { next_chores + IDLE_DELAY };
            let wake = || self.engine.poll_timeout(before).map_or(chores, |wake| wake.min(chores));
            let first = (!is_busy).then(|| mailbox.recv_timeout(wake().saturating_duration_since(before.instant)));
            let now = now();
            let last = std::mem::replace(&mut last_turn, now);
            // Only the wall clock runs on while a machine is suspended.
            let slept = age(last.unix_ms, now.unix_ms);
            let gap = now.instant - last.instant;
            self.worked += if first.is_some() { before.instant - last.instant } else { gap };
            if gap.max(slept) >= STALL {
                if stalls.allows(now.unix_ms) {
                    tracing::warn!(gap = ?gap.max(slept), "processing stood still: the process was frozen, or a step blocked");
                }
                self.handle(Event::Stalled(gap), now);
            }
            // Before any timer, so that an answer that is here already does not time out.
            // Only what has come by now: the answer to a query brings the next one, which would leave no time for work.
            mail.extend(first.into_iter().flatten().chain(mailbox.try_iter()));
            has_had_work |= !mail.is_empty();
            mail.drain(..).for_each(|mail| self.open(mail, now));
            is_busy = self.work(now).unwrap_or_else(|error| {
                self.fail(error);
                true
            });
            has_had_work |= is_busy || self.engine.has_calls_in_flight();
        }
        publish(self.status(now()));
        let deadline = self.deadline.unwrap_or_else(Instant::now);
        self.member.leave(deadline);
        self.close(deadline).map_or(Ok(()), Err)
    }

    /// Gives what made the instance stop, if that was an error.
    fn close(self, deadline: Instant) -> Option<Error> {
        self.restore.cancel();
        super::discard((self.fetcher, self.ends, self.journal, self.member));
        // They hold the state directory, which must be free when this returns.
        self.restorer.finish(deadline + LAST_WRITE);
        self.saver.finish(deadline + LAST_WRITE);
        self.failure
    }

    fn give_up(self) -> Result<(), Error> {
        let timeout = self.plan.config.shutdown_timeout;
        Err(self.close(Instant::now()).unwrap_or_else(|| {
            Error::Kafka(format!(
                "the stop took longer than {timeout:?}, so Kafka is not answering. What was not committed is done again at \
                 the next start."
            ))
        }))
    }

    fn do_chores(&mut self, now: Instant) {
        serve(&self.fetcher.consumer);
        self.return_leases();
        let mut backed_up = Vec::new();
        for (&(task, source), reading) in &mut self.fetcher.readings {
            if source == Source::Input {
                self.engine.note_unread(task, reading.queue.next_timestamp(), reading.queue.is_at_its_end(), now);
            }
            if source != Source::DeadLetters {
                self.engine.note_input_end(task, source, reading.queue.end());
                backed_up.extend(reading.queue.is_readable().then_some((task, source)));
            }
        }
        self.ends.ask_if_due(backed_up, now);
        let workers =
            [self.committer.has_died(), self.restorer.has_died(), self.saver.has_died(), self.counter.has_died()];
        if workers.contains(&true) || self.ends.has_died() || self.purger.has_died() {
            self.fail(super::panicked());
        }
    }

    fn status(&mut self, now: Now) -> Status {
        let mut status = self.engine.status(now);
        status.vitals.restore_left = self.restore_left.load(Relaxed);
        status.vitals.busy_percent[0] = self.busy.percent(self.worked, now.instant);
        status
    }

    fn announce(&mut self, finding: Finding, unix_ms: i64) {
        let bulletin = Bulletin { at: unix_ms, address: self.plan.config.address.clone(), finding: Some(finding) };
        self.bulletin = bulletin.write().into();
        self.engine.announce(self.herald.has_news(finding, unix_ms), unix_ms - BULLETIN_INTERVAL_MS);
    }

    fn return_leases(&self) {
        self.leases.keep_only(|task| self.engine.uses_storage_of(task));
    }

    fn open(&mut self, mail: Mail, now: Now) {
        match mail {
            Mail::Fetched => {}
            Mail::Rebalanced(membership, event) => {
                self.membership = membership;
                self.handle(event, now);
            }
            Mail::Query(query) => self.engine.handle_query(*query, now).unwrap_or_else(|error| self.fail(error)),
            Mail::Ends(ends) => {
                self.ends.note_answered(now.instant);
                ends.into_iter().for_each(|((task, source), end)| self.engine.note_input_end(task, source, end));
            }
            Mail::Failed(error) => self.fail(error),
            Mail::Stop if self.deadline.is_some() => {}
            Mail::Stop => {
                tracing::info!("stopping");
                self.deadline = Some(now.instant + self.plan.config.shutdown_timeout);
                self.engine.stop();
            }
            Mail::Responses(responses) => {
                for (ticket, response) in responses {
                    self.caller.note_ended(&ticket);
                    self.handle(Event::Responded(ticket, response), now);
                }
            }
            Mail::Event(event) => {
                if let Event::Restored(restored) = &event
                    && let Some(latest) = restored.first()
                {
                    self.facts = latest.facts.clone();
                }
                self.handle(event, now);
            }
        }
    }

    fn handle(&mut self, event: Event, now: Now) {
        self.engine.handle(event, now).unwrap_or_else(|error| self.fail(error));
    }

    fn fail(&mut self, error: Error) {
        if self.failure.is_none() {
            tracing::error!("stopping: {error}");
            self.failure = Some(error);
        }
        self.deadline.get_or_insert(Instant::now() + self.plan.config.shutdown_timeout);
        self.engine.abandon();
    }

    /// True if there may be more to do at once.
    fn work(&mut self, now: Now) -> Result<bool, Error> {
        self.engine.refill_slots(now)?;
        self.carry_out_effects(now)?;
        self.engine.advance(now)?;
        self.carry_out_effects(now)?;
        self.read(now)
    }

    fn read(&mut self, now: Now) -> Result<bool, Error> {
        // Each partition goes first in turn, or the last ones would starve when memory is short.
        if self.turn.1 <= now.instant {
            self.turn = (self.turn.0.wrapping_add(1), now.instant + TURN);
        }
        let mut readings: Vec<_> = self.fetcher.readings.iter_mut().collect();
        let mut tasks: Vec<_> = readings.chunk_by_mut(|(a, _), (b, _)| a.0 == b.0).collect();
        let (first, mut is_busy) = (self.turn.0.checked_rem(tasks.len()).unwrap_or(0), false);
        tasks.rotate_left(first);
        for readings in tasks.into_iter().filter(|readings| readings.iter().any(|(_, it)| it.queue.is_readable())) {
            let task = readings[0].0.0;
            let feeds = readings.iter_mut().map(|((_, source), it)| (*source, &mut it.queue as &mut dyn Feed));
            let has_taken = self.engine.read(task, &mut feeds.collect::<SmallVec<[_; 4]>>(), now)?;
            is_busy |= has_taken;
            for (&(_, source), reading) in readings.iter_mut().map(|(name, reading)| (*name, reading)) {
                if has_taken && source != Source::DeadLetters {
                    self.engine.note_input_end(task, source, reading.queue.end());
                }
                if reading.check()?.is_some() {
                    return self.engine.handle(Event::Doubt, now).map(|()| true);
                }
            }
        }
        Ok(is_busy)
    }

    fn carry_out_effects(&mut self, now: Now) -> Result<(), Error> {
        while let Some(effect) = self.engine.poll_effect() {
            match effect {
                Effect::RenewProducer => self.committer.order(Order::Renew(self.facts.clone())),
                Effect::Commit(batch) => {
                    self.committer.order(Order::Commit(batch, self.membership.clone(), self.bulletin.clone()))
                }
                Effect::Restore(tasks) => {
                    self.restore = Cancel::default();
                    self.restorer.order((tasks, self.restore.clone()));
                }
                Effect::CancelRestore => self.restore.cancel(),
                Effect::Save(snapshots) => self.saver.order(snapshots),
                Effect::Fetch(from) => self.fetcher.start(from.into_iter().map(|(task, source, offset)| {
                    (
                        (task, source),
                        self.plan.name(self.plan.streams[task.stream].source(source)),
                        task.partition,
                        offset,
                    )
                }))?,
                Effect::StopFetching(task) => self.fetcher.stop(|&(fetched, _)| fetched == task)?,
                Effect::Call(attempt) => self.caller.start(attempt, now.instant),
                Effect::CancelCall(ticket) => self.caller.cancel(&ticket),
                Effect::Journal(write) => self.journal.as_mut().map_or(Ok(()), |journal| journal.send(&write))?,
                Effect::CountLetters(census) => self.counter.order(census),
                Effect::Purge(offsets) => self.purger.order(offsets),
                Effect::Release => {
                    self.return_leases();
                    self.member.release(&self.membership);
                }
            }
        }
        let is_gone = || {
            Error::Config("the tokio runtime ended before the instance. Await `run_until` or `shutdown` first.".into())
        };
        self.caller.launch().then_some(()).ok_or_else(is_gone)
    }
}
