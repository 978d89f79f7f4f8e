//! Reads what is committed to the output as it comes, and checks it.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rdkafka::Message;
use umavez_demo::kafka::Cluster;
use umavez_demo::purchases::number_of;
use xxhash_rust::xxh3::xxh3_64_with_seed as hash;

use crate::workloads::Job;

#[derive(Default)]
pub(crate) struct Seen {
    pub(crate) outputs: u64,
    pub(crate) breaches: BTreeSet<&'static str>,
    /// Of all outputs, whatever their order.
    pub(crate) digest: u64,
    /// Indexed by purchase.
    pub(crate) decided_at: Vec<Option<Instant>>,
    /// The longest silence of any one partition.
    pub(crate) stall: Duration,
    /// Indexed by card: its last count, or the number of its last purchase plus one.
    last_of_card: Vec<u32>,
    last_of_partition: HashMap<i32, Instant>,
}

#[derive(serde::Deserialize)]
struct Decision<'a> {
    #[serde(rename = "eventId")]
    event_id: &'a str,
}

fn slot<T: Default>(all: &mut Vec<T>, index: usize) -> &mut T {
    all.resize_with(all.len().max(index + 1), T::default);
    &mut all[index]
}

impl Seen {
    fn note(&mut self, job: Job, message: &impl Message, now: Instant) {
        self.outputs += 1;
        let before = self.last_of_partition.insert(message.partition(), now);
        self.stall = self.stall.max(now - before.unwrap_or(now));
        let (key, value) = (message.key().unwrap_or_default(), message.payload().unwrap_or_default());
        if let Job::Other(_) = job {
            let time = message.timestamp().to_millis().unwrap_or(0).cast_unsigned();
            self.digest = self.digest.wrapping_add(hash(value, hash(key, time)));
        } else {
            let breach = self.check(job, key, value, now).unwrap_or(Some("an output fits no input"));
            self.breaches.extend(breach);
        }
    }

    /// Gives what the output breaks, or `None` if it cannot be read.
    fn check(&mut self, job: Job, key: &[u8], value: &[u8], now: Instant) -> Option<Option<&'static str>> {
        let last = slot(&mut self.last_of_card, number_of(str::from_utf8(key).ok()?)?);
        if job == Job::Count {
            let count = str::from_utf8(value).ok()?.parse().ok()?;
            return Some((std::mem::replace(last, count) + 1 != count).then_some("exact counts"));
        }
        let number = number_of(serde_json::from_slice::<Decision<'_>>(value).ok()?.event_id)?;
        if slot(&mut self.decided_at, number).replace(now).is_some() {
            self.outputs -= 1;
            return Some(Some("one decision each"));
        }
        Some((std::mem::replace(last, number as u32 + 1) > number as u32).then_some("order per key"))
    }
}

/// Its thread ends when it is dropped.
#[derive(Default)]
pub(crate) struct Watcher(Arc<Mutex<Seen>>);

impl Watcher {
    pub(crate) fn start(cluster: &Cluster, topic: &str, job: Job) -> anyhow::Result<Self> {
        let (consumer, watcher) = (cluster.follow(topic)?, Self::default());
        let seen = Arc::downgrade(&watcher.0);
        std::thread::spawn(move || {
            while let Some(watcher) = seen.upgrade().map(Self) {
                // The end of a partition comes as an error, and a lasting one shows as missing outputs.
                if let Some(Ok(message)) = consumer.poll(Duration::from_millis(100)) {
                    watcher.seen().note(job, &message, Instant::now());
                }
            }
        });
        Ok(watcher)
    }

    pub(crate) fn seen(&self) -> MutexGuard<'_, Seen> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns once nothing has come for `period`.
    pub(crate) fn await_quiet(&self, period: Duration) {
        let mut last = None;
        while last.replace(self.seen().outputs) != last {
            std::thread::sleep(period);
        }
    }
}

#[test]
fn each_kind_of_breach_is_found() {
    let breaches = |job, values: &[&str]| {
        let mut seen = Seen::default();
        Vec::from_iter(values.iter().map(|it| seen.check(job, b"card-3", it.as_bytes(), Instant::now())))
    };
    assert_eq!(breaches(Job::Count, &["1", "2", "2", "x"]), [Some(None), Some(None), Some(Some("exact counts")), None]);
    let [zero, one, two] = [0, 1, 2].map(|number| format!(r#"{{"eventId":"ab-00{number}"}}"#));
    assert_eq!(
        breaches(Job::Antifraude, &[&zero, &two, &one, &two]),
        [None, None, Some("order per key"), Some("one decision each")].map(Some)
    );
}
