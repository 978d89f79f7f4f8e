//! Prepares an instance, runs its processing threads, and ends them all when one ends.

use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::busy::{Busy, work_of};
use super::client::clients::Clients;
use super::client::connect::reach_a_broker;
use super::client::patience::{Cancel, Patience};
use super::client::tokens::Tokens;
use super::cluster::topics;
use super::cluster::topics::Inputs;
use super::disk::janitor::Janitor;
use super::disk::leases::Leases;
use super::disk::rocks::{Expired, Rocks};
use super::disk::state_dir::StateDir;
use super::driver::{Driver, Prepared};
use super::globals::Globals;
use super::group::directory::Directory;
use super::listener::Listener;
use super::queries::Reach;
use super::{Inbox, Mail, Monitor};
use crate::Error;
use crate::budget::Budget;
use crate::restore::Interrupted;
use crate::topology::Plan;

const TICK: Duration = Duration::from_secs(1);

/// A thread that is silent for this long hangs in a step or on its disk, and keeps its partitions from others.
const HUNG: Duration = Duration::from_secs(5 * 60);

pub(super) enum Signal {
    Stop,
    Ended(usize, Result<(), Error>),
}

pub(super) struct Supervisor {
    pub(super) plan: Arc<Plan>,
    pub(super) tokens: Option<Arc<Tokens>>,
    pub(super) runtime: tokio::runtime::Handle,
    pub(super) monitor: Monitor,
    pub(super) signals: (Sender<Signal>, Receiver<Signal>),
    pub(super) starting: Cancel,
}

/// However the instance ends, no thread must go on holding partitions.
struct Threads {
    inboxes: Vec<Inbox>,
    quit: Cancel,
    janitor: Option<(JoinHandle<()>, Weak<Rocks>)>,
    globals: Option<JoinHandle<()>>,
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.quit.cancel();
        self.stop();
        // These hold the state directory, which must be free when the instance has ended.
        if let Some(thread) = self.globals.take() {
            thread.thread().unpark();
            _ = thread.join();
        }
        if let Some((thread, rocks)) = self.janitor.take() {
            rocks.upgrade().iter().for_each(|rocks| rocks.halt());
            thread.thread().unpark();
            _ = thread.join();
        }
    }
}

impl Threads {
    fn stop(&self) {
        self.inboxes.iter().for_each(|inbox| inbox.send(Mail::Stop));
    }
}

impl Supervisor {
    pub(super) fn run(self, has_started: impl FnOnce(Arc<Reach>)) -> Result<(), Error> {
        let mut threads = Threads { inboxes: Vec::new(), quit: Cancel::default(), janitor: None, globals: None };
        let result = match self.start(&mut threads) {
            Ok(reach) => {
                has_started(reach.clone());
                self.supervise(&threads, Some(&reach), Ok(()))
            }
            Err(Interrupted::Failed(error)) => self.supervise(&threads, None, Err(error)),
            Err(Interrupted::Cancelled) => Ok(()),
        };
        (0..self.plan.config.threads).for_each(|thread| self.monitor.note_ended(thread));
        result
    }

    fn start(&self, threads: &mut Threads) -> Result<Arc<Reach>, Interrupted> {
        let (plan, config) = (&self.plan, &self.plan.config);
        let dir = StateDir::lock(config)?;
        let clients = Clients::new(config, &dir.instance_id, self.tokens.clone())?;
        let rocks = Arc::new(Rocks::open(dir, Budget(config.memory).rocksdb(), Expired::Drop)?);
        tracing::info!(instance = clients.identity, state = %rocks.dir.path.display(), brokers = config.brokers, "starting");
        tracing::info!(
            "a graceful stop may take {:?}: allow more before a kill, as with terminationGracePeriodSeconds",
            plan.longest_stop()
        );
        let patience = Patience { cancel: self.starting.clone(), limit: Some(config.connect_timeout) };
        reach_a_broker(plan, &clients, &patience)?;
        let (facts, leases) = (topics::prepare(plan, &clients, &patience, Inputs::NotYetSeen)?, Leases::default());
        let globals = Globals::load(plan, &clients, &rocks, &facts, &self.starting)?;

        for thread in 0..config.threads {
            let (sender, mailbox) = mpsc::channel();
            let prepared = Prepared {
                plan: plan.clone(),
                clients: Arc::new(clients.of_thread(thread)),
                rocks: rocks.clone(),
                facts: facts.clone(),
                leases: leases.of(thread),
                quit: threads.quit.clone(),
            };
            let driver = Driver::new(prepared, &Inbox(sender.clone()), &self.runtime)?;
            let (monitor, signals) = (self.monitor.clone(), self.signals.0.clone());
            super::spawn("engine", move || {
                let run = || driver.run(&mailbox, |status| monitor.publish(thread, status));
                let ended = std::panic::catch_unwind(std::panic::AssertUnwindSafe(run));
                _ = signals.send(Signal::Ended(thread, ended.unwrap_or_else(|_| Err(super::panicked()))));
            })?;
            threads.inboxes.push(Inbox(sender));
        }
        threads.globals = globals.map(|it| it.follow(threads.inboxes.clone(), threads.quit.clone())).transpose()?;
        let ((erased, news), quit, weak) = (mpsc::channel(), threads.quit.clone(), Arc::downgrade(&rocks));
        let (leases, monitor) = (leases.of(config.threads), self.monitor.clone());
        let janitor = Janitor { plan: plan.clone(), facts: facts.clone(), rocks, leases, monitor, quit: quit.clone() };
        threads.janitor = Some((super::spawn("janitor", move || janitor.run(&news))?, weak));
        let directory = Directory::new(plan.clone(), Arc::new(clients.clone()), &facts);
        Listener { plan: plan.clone(), clients, inboxes: threads.inboxes.clone(), erased, quit }.start()?;
        let proofs = plan.streams.iter().map(|_| Arc::default()).collect();
        Ok(Arc::new(Reach { plan: plan.clone(), facts, inboxes: threads.inboxes.clone(), directory, proofs }))
    }

    fn supervise(&self, threads: &Threads, reach: Option<&Reach>, mut result: Result<(), Error>) -> Result<(), Error> {
        let (mut running, mut is_stopping) = (threads.inboxes.len(), result.is_err());
        let mut calls = Busy::new(work_of(&self.runtime), Instant::now());
        while running > 0 {
            if is_stopping {
                threads.stop();
            }
            match self.signals.1.recv_timeout(TICK) {
                Ok(Signal::Stop) => is_stopping = true,
                Ok(Signal::Ended(thread, ended)) => {
                    self.monitor.note_ended(thread);
                    (running, is_stopping, result) = (running - 1, true, result.and(ended));
                }
                Err(_) => {
                    reach.iter().for_each(|reach| reach.directory.serve());
                    // A thread is also silent while it leaves the group.
                    let patience = if is_stopping { self.plan.config.shutdown_timeout + TICK } else { HUNG };
                    if self.monitor.tick(calls.percent(work_of(&self.runtime), Instant::now())) > patience.as_secs() {
                        return result.and(Err(Error::Unsafe(format!(
                            "a processing thread has hung for {patience:?}, in a step or on the disk. Steps must not \
                             block: move what waits into a call. The log filter umavez::steps=trace names the record. End this \
                             process; what was not committed is done again."
                        ))));
                    }
                }
            }
        }
        result
    }
}
