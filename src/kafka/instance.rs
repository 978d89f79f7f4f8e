//! Starting a topology, and the handle that comes back.

use std::sync::{Arc, mpsc};

use futures_util::future::{Either, select};
use tokio::sync::oneshot;

use super::Monitor;
use super::client::patience::Cancel;
use super::client::tokens::Tokens;
use super::queries::{Reach, Store};
use super::supervisor::{Signal, Supervisor};
use crate::topology::Plan;
use crate::{Config, Diagnosis, Error, Status, Topology};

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
        let tokens = Tokens::start(&plan.config).await?;
        let (signals, starting, monitor) = (mpsc::channel(), Cancel::default(), Monitor::new(plan.clone()));
        let ((has_started, started), (has_ended, ended)) = (oneshot::channel(), oneshot::channel());
        // Made first, so that dropping this future stops whatever has begun.
        let mut run = Run { signals: signals.0.clone(), starting: starting.clone(), ended };

        let supervisor = Supervisor { plan, tokens, runtime, monitor: monitor.clone(), signals, starting };
        super::spawn("supervisor", move || _ = has_ended.send(supervisor.run(|reach| _ = has_started.send(reach))))?;
        match started.await {
            Ok(reach) => Ok(Instance { run, monitor, reach }),
            Err(_) => Err(run.end().await.err().unwrap_or_else(super::panicked)),
        }
    }
}

/// A running instance. Dropping it begins a graceful stop that nothing waits for.
///
/// ```no_run
/// # async fn run(topology: umavez::Topology, config: umavez::Config) -> Result<(), umavez::Error> {
/// let instance = topology.start(config).await?;
/// let diagnosis = instance.diagnosis();
/// println!("{}: {} The lag is {}.", diagnosis.condition.name(), diagnosis.sentence, instance.status().lag);
/// instance.run_until(umavez::termination()).await
/// # }
/// ```
#[must_use = "an instance stops when it is dropped: await `run_until`"]
pub struct Instance {
    run: Run,
    monitor: Monitor,
    reach: Arc<Reach>,
}

struct Run {
    signals: mpsc::Sender<Signal>,
    starting: Cancel,
    ended: oneshot::Receiver<Result<(), Error>>,
}

impl Instance {
    /// What it is doing, at most a fifth of a second ago, or twice that while it is idle.
    pub fn status(&self) -> Status {
        self.monitor.status()
    }

    /// Whose fault it is if records are held up or set aside, by the last 10 s.
    pub fn diagnosis(&self) -> Diagnosis {
        self.monitor.diagnosis()
    }

    /// A way to read the state of a [`stateful`](crate::Stream::stateful) step, from any task. Where two streams have
    /// stores of one name, say `INPUT/NAME`.
    ///
    /// # Errors
    /// If no store has that name, or its state is not an `S`.
    pub fn store<S: serde::de::DeserializeOwned>(&self, name: &str) -> Result<Store<S>, Error> {
        Store::find(self.reach.clone(), name)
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
        if let Either::Left((result, _)) = select(std::pin::pin!(self.run.end()), std::pin::pin!(signal)).await {
            return result;
        }
        self.shutdown().await
    }

    /// Lets the attempts in flight finish, commits, and leaves the group.
    ///
    /// # Errors
    /// Whatever stopped the instance sooner, or a stop that missed its deadline.
    pub async fn shutdown(mut self) -> Result<(), Error> {
        _ = self.run.signals.send(Signal::Stop);
        self.run.end().await
    }
}

impl Run {
    async fn end(&mut self) -> Result<(), Error> {
        (&mut self.ended).await.unwrap_or_else(|_| Err(super::panicked()))
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.starting.cancel();
        _ = self.signals.send(Signal::Stop);
    }
}

impl std::fmt::Debug for Instance {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Instance").field(&self.status()).finish()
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
