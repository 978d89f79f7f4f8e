//! Ends a transaction that a former owner has left open, which would hold up the restore and every reader
//! of the output until the broker times it out.
//!
//! Nothing depends on this but time. An owner that is fenced while it lives merely recovers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::producer::ThreadedProducer;

use crate::ids::{Offset, Place, TaskId};
use crate::kafka::client::clients::{Clients, TRANSACTION_TIMEOUT};
use crate::kafka::client::connect;
use crate::kafka::client::fetcher::Fetcher;
use crate::kafka::client::patience::REQUEST_TIMEOUT;
use crate::kafka::cluster::inquiry::{Inquiry, View};
use crate::kafka::committer::WRITER_HEADER;
use crate::record::{Facts, Feed, Fetched};
use crate::restore::Interrupted;
use crate::task::Stamp;
use crate::topology::{Plan, Role};

/// The markers of a transaction that has ended are written well within this.
const GRACE: Duration = Duration::from_millis(200);

/// A transaction that names no writer may be another program's, and the guess a healthy former owner.
const GRACE_FOR_A_GUESS: Duration = Duration::from_secs(1);

pub(in crate::kafka) struct Takeover {
    pub(in crate::kafka) clients: Arc<Clients>,
    pub(in crate::kafka) inquiry: Inquiry,
}

impl Takeover {
    /// Runs beside the restore.
    pub(in crate::kafka) fn start(mut self, tasks: &[TaskId], facts: &Facts) {
        self.inquiry.patience.limit = Some(TRANSACTION_TIMEOUT);
        let (tasks, facts) = (tasks.to_vec(), facts.clone());
        _ = crate::kafka::spawn("takeover", move || {
            if let Err(Interrupted::Failed(error)) = self.run(&tasks, &facts) {
                tracing::warn!("a former owner's transaction, if there is one, is left to time out: {error}");
            }
        });
    }

    fn run(&self, tasks: &[TaskId], facts: &Facts) -> Result<(), Interrupted> {
        let plan = &self.inquiry.plan;
        let inputs: Vec<_> = tasks.iter().map(|task| (plan.streams[task.stream].input, task.partition)).collect();
        // At once, since this instance will soon be the last committer itself.
        let committed = self.inquiry.group_offsets(View::Latest, &inputs)?;
        let written: Vec<_> = tasks.iter().map(|&task| written_by(plan, facts, task)).collect();
        let places = Vec::from_iter(written.iter().flatten().copied().collect::<BTreeSet<_>>());
        let ends = self.inquiry.ends(View::Latest, &places, rdkafka::Offset::End)?;
        let mut seen = BTreeSet::from([self.clients.identity.clone()]);
        let began = Instant::now();
        // Several owners may have died in turn.
        loop {
            std::thread::sleep(GRACE);
            let stable = places.iter().zip(self.inquiry.ends(View::Stable, &places, rdkafka::Offset::End)?).zip(&ends);
            let open: BTreeMap<_, _> = stable.filter(|((_, stable), end)| stable < end).map(|(open, _)| open).collect();
            let (mut signed, mut writers) = (Vec::new(), Vec::new());
            for ((task, written), committed) in tasks.iter().zip(&written).zip(&committed) {
                let ledger = (plan.streams[task.stream].ledger, task.partition);
                if let Some(&offset) = open.get(&ledger) {
                    signed.push((ledger, offset));
                } else if written.iter().any(|place| open.contains_key(place)) {
                    // The best guess for a transaction that died before it reached the ledger.
                    writers.extend(committed.as_ref().and_then(|it| Stamp::writer(&it.metadata)).map(str::to_owned));
                }
            }
            let waits_to_guess = !writers.is_empty() && began.elapsed() < GRACE_FOR_A_GUESS;
            if waits_to_guess {
                writers.clear();
            }
            writers.extend(self.writers_at(signed)?);
            // Whoever can write to these topics must not be able to have another application fenced.
            writers.retain(|writer| self.clients.is_of_this_application(writer) && seen.insert(writer.clone()));
            if writers.is_empty() && !waits_to_guess {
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
        let (plan, mut writers) = (&self.inquiry.plan, Vec::new());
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
        crate::kafka::discard(fetcher);
        Ok(writers)
    }

    fn fence(&self, writer: &str) {
        tracing::info!(writer, "ending a transaction that a former owner left open");
        let made = connect::create(&self.clients.transactional(writer, 1), self.clients.logger());
        let Ok::<ThreadedProducer<_>, _>(producer) = made else { return };
        let fenced = connect::init_transactions(&producer, &self.inquiry.plan.topics, TRANSACTION_TIMEOUT);
        fenced.unwrap_or_else(|error| tracing::warn!(writer, %error, "cannot end it, so it is left to time out"));
    }
}

/// The partitions that the task's owner is sure to have written to, if to any.
fn written_by(plan: &Plan, facts: &Facts, task: TaskId) -> Vec<Place> {
    let stream = &plan.streams[task.stream];
    let is_its_own = |&(role, topic): &(Role, _)| match role {
        Role::Input | Role::Global | Role::Transit | Role::Onward | Role::Journal | Role::Orders => false,
        Role::Output => facts[topic].partitions == facts[stream.input].partitions,
        Role::DeadLetters | Role::Ledger | Role::State => true,
    };
    stream.topics().filter(is_its_own).map(|(_, topic)| (topic, task.partition)).collect()
}
