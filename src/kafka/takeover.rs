//! Ends a transaction that a former owner has left open, which would hold up the restore and every reader
//! of the output until the broker times it out.
//!
//! Nothing depends on this but time. An owner that is fenced while it lives merely recovers.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::producer::{Producer, ThreadedProducer};

use super::clients::{self, Clients, TRANSACTION_TIMEOUT};
use super::committer::WRITER_HEADER;
use super::fetcher::Fetcher;
use super::inquiry::Inquiry;
use super::patience::REQUEST_TIMEOUT;
use crate::ids::{Offset, TaskId};
use crate::record::{Feed, Fetched};
use crate::restore::{Interrupted, Place};
use crate::task::Stamp;
use crate::topology::{Facts, Role};

/// The markers of a transaction that has ended are written well within this.
const GRACE: Duration = Duration::from_millis(200);

pub(super) struct Takeover {
    pub(super) clients: Arc<Clients>,
    /// `read_committed`.
    pub(super) stable: Inquiry,
    /// `read_uncommitted`.
    pub(super) latest: Inquiry,
}

impl Takeover {
    /// Runs beside the restore.
    pub(super) fn start(mut self, tasks: &[TaskId], facts: &Facts) {
        for inquiry in [&mut self.stable, &mut self.latest] {
            inquiry.patience.deadline = Some(Instant::now() + TRANSACTION_TIMEOUT);
        }
        let written_by = |&task: &TaskId| {
            let stream = &self.stable.plan.streams[task.stream];
            let is_its_own = |&(role, topic): &(Role, _)| match role {
                Role::Input | Role::Journal => false,
                Role::Output => facts[topic].partitions == facts[stream.input].partitions,
                Role::DeadLetters | Role::Ledger | Role::State => true,
            };
            stream.topics().filter(is_its_own).map(|(_, topic)| (task, (topic, task.partition))).collect::<Vec<_>>()
        };
        let (tasks, places): (Vec<_>, Vec<_>) = tasks.iter().flat_map(written_by).unzip();
        _ = super::spawn("takeover", move || {
            if let Err(Interrupted::Failed(error)) = self.run(&tasks, &places) {
                tracing::warn!("a former owner's transaction, if there is one, is left to time out: {error}");
            }
        });
    }

    /// `tasks` has the task of each place.
    fn run(&self, tasks: &[TaskId], places: &[Place]) -> Result<(), Interrupted> {
        let ends = self.latest.ends(places, rdkafka::Offset::End)?;
        let mut seen = BTreeSet::from([self.clients.identity.clone()]);
        // Several owners may have died in turn.
        loop {
            std::thread::sleep(GRACE);
            let stable = self.stable.ends(places, rdkafka::Offset::End)?;
            let mut blocked: Vec<_> = (0..places.len()).filter(|&index| stable[index] < ends[index]).collect();
            let is_ledger = |index: usize| places[index].0 == self.stable.plan.streams[tasks[index].stream].ledger;
            let named: Vec<_> = blocked.iter().filter(|&&index| is_ledger(index)).map(|&index| tasks[index]).collect();
            blocked.retain(|&index| is_ledger(index) || !named.contains(&tasks[index]));

            let (on_ledgers, elsewhere): (Vec<_>, Vec<_>) = blocked.into_iter().partition(|&index| is_ledger(index));
            let mut writers =
                self.writers_at(on_ledgers.iter().map(|&index| (places[index], stable[index])).collect())?;
            writers.extend(self.last_committers(elsewhere.iter().map(|&index| tasks[index]))?);
            // Whoever can write to these topics must not be able to have another application fenced.
            writers.retain(|writer| self.clients.is_of_this_application(writer) && seen.insert(writer.clone()));
            if writers.is_empty() {
                return Ok(());
            }
            std::thread::scope(|scope| {
                writers.iter().for_each(|writer| drop(scope.spawn(|| self.fence(writer))));
            });
        }
    }

    /// A transaction's first record in a ledger names its writer, who may never have committed there.
    fn writers_at(&self, records: Vec<(Place, Offset)>) -> Result<Vec<String>, Interrupted> {
        if records.is_empty() {
            return Ok(Vec::new());
        }
        let (plan, mut writers) = (&self.stable.plan, Vec::new());
        let mut fetcher = Fetcher::new(plan, &self.clients.scout(), self.clients.logger(), || ())?;
        fetcher.start(records.into_iter().map(|(place, offset)| (place, plan.name(place.0), place.1, offset)))?;
        let deadline = Instant::now() + REQUEST_TIMEOUT;
        for reading in fetcher.readings.values_mut() {
            while Instant::now() < deadline {
                if let Some(Fetched::Record(record)) = reading.queue.next() {
                    writers.extend(record.headers.text(WRITER_HEADER).map(str::to_owned));
                    break;
                }
                std::thread::sleep(Duration::from_millis(5));
            }
        }
        super::discard(fetcher);
        Ok(writers)
    }

    /// The best guess for a transaction that died before it reached the ledger.
    fn last_committers(&self, tasks: impl Iterator<Item = TaskId>) -> Result<Vec<String>, Interrupted> {
        let input = |task: TaskId| (self.latest.plan.streams[task.stream].input, task.partition);
        let inputs = Vec::from_iter(tasks.map(input).collect::<BTreeSet<_>>());
        let committed = if inputs.is_empty() { Vec::new() } else { self.latest.group_offsets(&inputs)? };
        Ok(committed.iter().flatten().filter_map(|it| Stamp::writer(&it.metadata)).map(str::to_owned).collect())
    }

    fn fence(&self, writer: &str) {
        tracing::info!(writer, "ending a transaction that a former owner left open");
        let made = clients::create(&self.clients.transactional(writer, 1), self.clients.logger());
        let Ok::<ThreadedProducer<_>, _>(producer) = made else { return };
        let fenced = clients::warm_up(producer.client(), &self.stable.plan)
            .and_then(|()| producer.init_transactions(TRANSACTION_TIMEOUT));
        fenced.unwrap_or_else(|error| tracing::warn!(writer, %error, "cannot end it, so it is left to time out"));
    }
}
