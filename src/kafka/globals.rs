//! Loads the global tables before the instance joins its group, and then follows their topics.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::client::clients::Clients;
use super::client::fetcher::Fetcher;
use super::client::logger::serve;
use super::client::patience::{Cancel, Patience};
use super::cluster::remote::Remote;
use super::disk::rocks::Rocks;
use super::{Inbox, now};
use crate::error::Error;
use crate::ids::TopicId;
use crate::record::{Facts, Feed, Fetched};
use crate::restore::{Interrupted, load_globals};
use crate::store::global::GlobalCopy;
use crate::topology::Plan;

const NAP: Duration = Duration::from_millis(500);
const FLUSH_INTERVAL: Duration = Duration::from_secs(30);

/// The most records read from one partition before the others get their turn.
const QUANTUM: usize = 4096;

pub(super) struct Globals {
    plan: Arc<Plan>,
    clients: Arc<Clients>,
    rocks: Arc<Rocks>,
    copies: Vec<(TopicId, GlobalCopy)>,
}

impl Globals {
    /// `None` if the topology has none.
    pub(super) fn load(
        plan: &Arc<Plan>,
        clients: &Clients,
        rocks: &Arc<Rocks>,
        facts: &Facts,
        cancel: &Cancel,
    ) -> Result<Option<Self>, Interrupted> {
        if plan.globals().is_empty() {
            return Ok(None);
        }
        let (began, clients) = (Instant::now(), Arc::new(clients.clone()));
        let mut cluster = Remote::connect(plan, &clients, Patience { cancel: cancel.clone(), limit: None })?;
        let copies = loop {
            match load_globals(plan, &mut cluster, &**rocks, facts, now().unix_ms) {
                // Retention took a segment while it was being read.
                Err(Interrupted::Cancelled) if !cancel.is_cancelled() => {}
                loaded => break loaded,
            }
        };
        super::discard(cluster);
        let copies = copies?;
        rocks.flush()?;
        tracing::info!(took = ?began.elapsed(), "loaded the global tables");
        Ok(Some(Self { plan: plan.clone(), clients, rocks: rocks.clone(), copies }))
    }

    pub(super) fn follow(self, inboxes: Vec<Inbox>, quit: Cancel) -> Result<JoinHandle<()>, Error> {
        super::spawn("globals", move || {
            let run = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| self.run(&quit)));
            let failure = run.unwrap_or_else(|_| Err(super::panicked())).err().filter(|_| !quit.is_cancelled());
            failure.into_iter().for_each(|error| inboxes.iter().for_each(|inbox| inbox.fail(error.clone())));
        })
    }

    fn run(mut self, quit: &Cancel) -> Result<(), Error> {
        let thread = std::thread::current();
        let mut fetcher =
            Fetcher::new(&self.plan, &self.clients.follower(), self.clients.logger(), move || thread.unpark())?;
        let places = self.copies.iter().enumerate().flat_map(|(index, (topic, copy))| {
            let name = self.plan.name(*topic);
            copy.positions().map(move |(partition, offset)| ((index, partition), name, partition, offset))
        });
        let mut followed = fetcher.start(places);
        let mut unflushed_since = None;
        while followed.is_ok() && !quit.is_cancelled() {
            followed = self.read(&mut fetcher).and_then(|has_read| {
                unflushed_since = unflushed_since.or(has_read.then(Instant::now));
                if !has_read {
                    serve(&fetcher.consumer);
                    std::thread::park_timeout(NAP);
                }
                unflushed_since
                    .take_if(|since| since.elapsed() >= FLUSH_INTERVAL)
                    .map_or(Ok(()), |_| self.rocks.flush())
            });
        }
        super::discard(fetcher);
        followed
    }

    /// True if there was anything.
    fn read(&mut self, fetcher: &mut Fetcher<(usize, crate::Partition)>) -> Result<bool, Error> {
        let mut has_read = vec![false; self.copies.len()];
        for (&(index, partition), reading) in &mut fetcher.readings {
            let copy = &mut self.copies[index].1;
            for _ in 0..QUANTUM {
                match reading.queue.next() {
                    Some(Fetched::Record(record)) => copy.add(&*self.rocks, record)?,
                    Some(Fetched::End(offset)) => copy.pass_to(partition, offset),
                    None => break,
                }
                has_read[index] = true;
            }
            if reading.check()?.is_some() {
                return Err(has_changed(&reading.to_string()));
            }
        }
        for (index, (_, copy)) in self.copies.iter_mut().enumerate().filter(|&(index, _)| has_read[index]) {
            let is_whole = fetcher.readings.iter().all(|((of, _), it)| *of != index || it.queue.is_at_its_end());
            copy.write(&*self.rocks, is_whole.then(|| now().unix_ms))?;
        }
        Ok(has_read.contains(&true))
    }
}

pub(super) fn has_changed(table: &str) -> Error {
    Error::Kafka(format!(
        "the global table {table} was cut, has grown or was made again. Start again, which loads it anew."
    ))
}
