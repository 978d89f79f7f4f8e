//! A workload's input topics, and what writes to them.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use umavez_demo::kafka::{Cluster, Sender};
use umavez_demo::purchases::{Generator, Mix, Sink};

use crate::workloads::{Job, Workload};

/// Of the backlog's records, in each millisecond of event time.
const DENSITY: i64 = 10;

/// Of [`Input::trickle`], in records a second.
const STEADY_RATE: f64 = 1000.0;

/// Dropping it deletes its topics.
pub(crate) struct Input<'a> {
    cluster: &'a Cluster,
    pub(crate) topic: String,
    generator: Generator,
    /// Of each purchase after the backlog.
    pub(crate) sent_at: Vec<Instant>,
}

/// Gives the backlog a past, so that windows do not depend on how fast it was written.
struct Backdated {
    sender: Sender,
    first_ms: i64,
    written: AtomicI64,
}

impl Sink for Backdated {
    fn send(&self, key: &str, value: &str) -> anyhow::Result<()> {
        let time = self.first_ms + self.written.fetch_add(1, Relaxed) / DENSITY;
        self.sender.send_with(|record| record.key(key).payload(value.as_bytes()).timestamp(time))
    }

    fn flush(&self) -> anyhow::Result<()> {
        self.sender.flush()
    }
}

impl<'a> Input<'a> {
    pub(crate) fn fill(cluster: &'a Cluster, workload: &Workload) -> anyhow::Result<Self> {
        let Workload { job, records, keys, note_bytes, partitions, .. } = *workload;
        let (topic, duplicates) = (crate::unique_name(), if job == Job::Antifraude { 0.02 } else { 0.0 });
        let mix = Mix { cards: keys, duplicates, malformed: 0.0, id_bytes: 36, note_bytes, seed: 1 };
        let first_ms = jiff::Timestamp::now().as_millisecond() - 2 * records as i64 / DENSITY;
        cluster.create_topic(&topic, partitions, &[])?;
        if matches!(job, Job::Other(name) if name.ends_with("join")) {
            fill_table(cluster, &format!("{topic}-table"), workload, first_ms - 1)?;
        }
        let linger = Duration::from_millis(if records == 0 { 0 } else { 20 });
        let sender = Sender::lingering(cluster, &topic, linger)?;
        let mut generator = match records {
            0 => Generator::new(sender, mix),
            _ => Generator::new(Backdated { sender, first_ms, written: AtomicI64::new(0) }, mix),
        };
        // The producer's queue is bounded in bytes too.
        let step = (100_000_000 / (1000 + note_bytes)) as u64;
        while generator.sent() < records {
            generator.send(step.min(records - generator.sent()))?;
        }
        Ok(Self { cluster, topic, generator, sent_at: Vec::new() })
    }

    /// Distinct purchases.
    pub(crate) fn sent(&self) -> u64 {
        self.generator.sent()
    }

    pub(crate) fn add(&mut self, records: u64) -> anyhow::Result<()> {
        self.sent_at.extend((0..records).map(|_| Instant::now()));
        self.generator.send(records)
    }

    pub(crate) fn trickle(&mut self, goes_on: impl Fn() -> bool) -> anyhow::Result<()> {
        let (began, before) = (Instant::now(), self.sent());
        while goes_on() {
            self.add(before + (began.elapsed().as_secs_f64() * STEADY_RATE) as u64 - self.sent())?;
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }
}

/// A row of 20 bytes for each card.
fn fill_table(cluster: &Cluster, topic: &str, workload: &Workload, time: i64) -> anyhow::Result<()> {
    cluster.create_topic(topic, workload.partitions, &[("cleanup.policy", "compact")])?;
    let sender = Sender::new(cluster, topic)?;
    for card in 0..workload.keys {
        let (key, row) = (format!("card-{card}"), format!("row-{card:016}"));
        sender.send_with(|record| record.key(&*key).payload(row.as_bytes()).timestamp(time))?;
    }
    sender.flush()
}

impl Drop for Input<'_> {
    fn drop(&mut self) {
        // A topic that stays harms no later run.
        _ = self.cluster.delete_topics(&self.topic);
    }
}
