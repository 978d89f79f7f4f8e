//! The real driver: librdkafka, RocksDB and tokio around the engine.
//!
//! Each processing thread runs an engine, as a member of the group. Whatever can block has a thread of
//! its own, takes orders over a channel, and reports to its engine's one inbox.

mod busy;
mod caller;
mod census;
mod client;
mod cluster;
mod committer;
mod disk;
mod driver;
mod globals;
mod group;
mod instance;
mod journal;
mod listener;
mod monitor;
mod native;
mod purger;
mod queries;
mod restorer;
#[cfg(feature = "cli")]
mod session;
mod sole_writer;
mod supervisor;

use std::sync::mpsc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant, SystemTime};

pub use group::directory::Owner;
pub use instance::{Instance, termination};
pub use monitor::Monitor;
pub use queries::{Entries, QueryError, Store};
pub use sole_writer::{Message, Refusal, SoleWriter};
#[cfg(feature = "cli")]
pub(crate) use {
    client::patience::Cancel,
    client::tokens::Tokens,
    cluster::requirements::{Blueprint, HEADROOM, Sizing, Topic, flaws},
    cluster::rights::Right,
    cluster::topics::{Sights, Unseen},
    disk::scratch::Scratch,
    group::bulletin::{BULLETIN_INTERVAL_MS, Bulletin},
    session::{Publisher, Session},
};

use crate::engine::{Event, Query};
use crate::error::Error;
use crate::guard::{Responses, Ticket};
use crate::time::{Now, unix_ms};

enum Mail {
    Event(Event),
    Responses(Vec<(Ticket, Responses)>),
    /// A partition's queue has records.
    Fetched,
    /// With the membership that holds from now on.
    Rebalanced(group::tenure::Membership, Event),
    Ends(cluster::ends::Found),
    Query(Box<Query>),
    Stop,
    Failed(Error),
}

/// Where other threads report. Mail for an engine that has ended is dropped.
#[derive(Clone)]
struct Inbox(mpsc::Sender<Mail>);

impl Inbox {
    fn send(&self, mail: Mail) {
        _ = self.0.send(mail);
    }

    fn report(&self, event: Event) {
        self.send(Mail::Event(event));
    }

    fn fail(&self, error: Error) {
        self.send(Mail::Failed(error));
    }
}

pub(crate) fn now() -> Now {
    Now { instant: Instant::now(), unix_ms: unix_ms(SystemTime::now()) }
}

pub(crate) fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>, Error> {
    let thread = std::thread::Builder::new().name(format!("umavez-{name}"));
    thread.spawn(work).map_err(|error| {
        Error::Config(format!("cannot start a thread: {error}. Raise the limit on processes or memory."))
    })
}

pub(crate) fn panicked() -> Error {
    Error::Unsafe("a thread of umavez panicked. Start again, and report what standard error says.".into())
}

/// Dropping a client waits for its threads and its broker, with no deadline.
fn discard(client: impl Send + 'static) {
    _ = spawn("discard", move || drop(client));
}

/// A thread that carries out orders one at a time, until this is dropped.
struct Worker<Order> {
    orders: mpsc::Sender<Order>,
    thread: JoinHandle<()>,
}

impl<Order: Send + 'static> Worker<Order> {
    fn start(name: &str, mut obey: impl FnMut(Order) + Send + 'static) -> Result<Self, Error> {
        let (orders, received) = mpsc::channel();
        Ok(Self { orders, thread: spawn(name, move || received.into_iter().for_each(&mut obey))? })
    }

    fn order(&self, order: Order) {
        _ = self.orders.send(order);
    }

    fn has_died(&self) -> bool {
        self.thread.is_finished()
    }

    fn finish(self, deadline: Instant) {
        drop(self.orders);
        while !self.thread.is_finished() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}
