//! Starting a topology, and the handle that comes back.

use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};

use futures_util::future::{Either, select};
use rdkafka::consumer::{BaseConsumer, Consumer};
use tokio::sync::oneshot;

use super::clients::{self, Clients};
use super::driver::{Driver, Prepared};
use super::logger::Logger;
use super::patience::{Cancel, Patience};
use super::rocks::Rocks;
use super::state_dir::StateDir;
use super::{Inbox, Mail, topics};
use crate::engine::Budget;
use crate::restore::Interrupted;
use crate::topology::Plan;
use crate::{Config, Error, Status, Topology};

impl Topology {
    /// Locks the state directory, checks and creates the topics, and joins the group. Restoring and
    /// processing go on in the background, and calls run on the current tokio runtime.
    ///
    /// # Errors
    /// If a setting is invalid, the state directory is in use, no broker answers within
    /// `connect_timeout`, or a topic is missing or unfit.
    pub async fn start(self, config: Config) -> Result<Instance, Error> {
        let plan = Arc::new(Plan::new(self, config)?);
        let runtime =
            tokio::runtime::Handle::try_current().map_err(|_| Error::Config("`start` needs a tokio runtime".into()))?;
        let (sender, mailbox) = mpsc::channel();
        let ((has_started, started), (has_ended, ended)) = (oneshot::channel(), oneshot::channel());
        // Made first, so that dropping this future stops whatever has begun.
        let mut instance =
            Instance { inbox: Inbox(sender), starting: Cancel::default(), monitor: Monitor(Arc::default()), ended };

        let (inbox, cancel, monitor) = (instance.inbox.clone(), instance.starting.clone(), instance.monitor());
        super::spawn("engine", move || {
            let result = match prepare(plan, cancel).and_then(|prepared| Ok(Driver::new(prepared, &inbox, &runtime)?)) {
                Ok(driver) => {
                    _ = has_started.send(());
                    driver.run(&mailbox, &monitor)
                }
                Err(Interrupted::Failed(error)) => Err(error),
                Err(Interrupted::Cancelled) => Ok(()),
            };
            monitor.publish(Status { ready: false, ..monitor.status() });
            _ = has_ended.send(result);
        })?;
        if started.await.is_err() {
            instance.end().await?;
        }
        Ok(instance)
    }
}

fn prepare(plan: Arc<Plan>, cancel: Cancel) -> Result<Prepared, Interrupted> {
    let config = &plan.config;
    let dir = StateDir::lock(config)?;
    let clients = Arc::new(Clients::new(config, &dir.instance_id)?);
    let rocks = Arc::new(Rocks::open(dir, Budget(config.memory).rocksdb())?);
    tracing::info!(instance = clients.identity, state = %rocks.dir.path.display(), brokers = config.brokers, "starting");
    let patience = |cancel| Patience { cancel, deadline: Some(Instant::now() + config.connect_timeout) };
    reach_a_broker(&plan, &clients, &patience(cancel.clone()))?;
    let facts = topics::prepare(&plan, &clients, &patience(cancel))?;
    Ok(Prepared { plan, clients, rocks, facts })
}

/// A request only says that it timed out. Why is in the client's complaints.
fn reach_a_broker(plan: &Plan, clients: &Clients, patience: &Patience) -> Result<(), Interrupted> {
    let scout: BaseConsumer<Logger> = clients::create(&clients.scout(), Logger::default())?;
    let reached = patience.until_done(&format!("reach Kafka at {}", plan.config.brokers), || {
        let metadata = scout.fetch_metadata(Some(&plan.topics[0]), Duration::from_secs(1));
        while metadata.is_err() && scout.poll(Duration::from_millis(5)).is_some() {}
        metadata.map(drop)
    });
    let complaint = scout.context().last_complaint();
    super::discard(scout);
    reached.map_err(|interrupted| match interrupted {
        Interrupted::Failed(error) => Error::Kafka(format!(
            "{error} {complaint}. Check that it runs, its address, and the TLS and SASL settings."
        ))
        .into(),
        Interrupted::Cancelled => Interrupted::Cancelled,
    })
}

/// A running instance. Dropping it begins a graceful stop that nothing waits for.
#[must_use = "an instance stops when it is dropped: await `run_until`"]
pub struct Instance {
    inbox: Inbox,
    starting: Cancel,
    monitor: Monitor,
    ended: oneshot::Receiver<Result<(), Error>>,
}

impl Instance {
    /// What it is doing, at most a fifth of a second ago.
    pub fn status(&self) -> Status {
        self.monitor.status()
    }

    /// A way to read the status from elsewhere, such as a health endpoint.
    pub fn monitor(&self) -> Monitor {
        self.monitor.clone()
    }

    /// Runs until `signal` completes, and then stops as [`shutdown`](Self::shutdown) does.
    ///
    /// # Errors
    /// Whatever stopped the instance sooner, or a stop that missed its deadline.
    pub async fn run_until(mut self, signal: impl Future) -> Result<(), Error> {
        if let Either::Left((result, _)) = select(std::pin::pin!(self.end()), std::pin::pin!(signal)).await {
            return result;
        }
        self.shutdown().await
    }

    /// Lets the attempts in flight finish, commits, and leaves the group.
    ///
    /// # Errors
    /// Whatever stopped the instance sooner, or a stop that missed its deadline.
    pub async fn shutdown(mut self) -> Result<(), Error> {
        self.inbox.send(Mail::Stop);
        self.end().await
    }

    async fn end(&mut self) -> Result<(), Error> {
        let panicked =
            |_| Err(Error::Unsafe("umavez panicked. Start again, and report what standard error says.".into()));
        (&mut self.ended).await.unwrap_or_else(panicked)
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        self.starting.cancel();
        self.inbox.send(Mail::Stop);
    }
}

impl std::fmt::Debug for Instance {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Instance").field(&self.status()).finish()
    }
}

/// Reads the status of an [`Instance`], from any thread.
#[derive(Clone, Debug)]
pub struct Monitor(Arc<Mutex<Status>>);

impl Monitor {
    /// What the instance is doing, at most a fifth of a second ago.
    pub fn status(&self) -> Status {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(super) fn publish(&self, status: Status) {
        crate::telemetry::publish(&status);
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = status;
    }
}

/// Completes on SIGTERM or Ctrl-C. It installs the handlers when it is first polled.
pub async fn termination() {
    #[cfg(unix)]
    if let Ok(mut terminate) = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate()) {
        select(std::pin::pin!(terminate.recv()), std::pin::pin!(tokio::signal::ctrl_c())).await;
        return;
    }
    _ = tokio::signal::ctrl_c().await;
}
