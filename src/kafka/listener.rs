//! Follows the topic of orders, and tells every engine of the instance.
//!
//! It has a consumer of its own: an idle partition among the busy ones would slow their fetches.

use std::sync::Arc;
use std::time::Duration;

use super::Inbox;
use super::client::clients::Clients;
use super::client::fetcher::Fetcher;
use super::client::logger::serve;
use super::client::patience::Cancel;
use super::disk::janitor::Erased;
use crate::engine::Event;
use crate::error::Error;
use crate::ids::{Offset, Partition};
use crate::orders::{Action, Order};
use crate::record::{Feed, Fetched};
use crate::topology::Plan;

const NAP: Duration = Duration::from_millis(500);

pub(super) struct Listener {
    pub(super) plan: Arc<Plan>,
    pub(super) clients: Clients,
    pub(super) inboxes: Vec<Inbox>,
    pub(super) erased: std::sync::mpsc::Sender<Erased>,
    pub(super) quit: Cancel,
}

impl Listener {
    pub(super) fn start(self) -> Result<(), Error> {
        let listen =
            move || self.run().unwrap_or_else(|error| self.inboxes.iter().for_each(|it| it.fail(error.clone())));
        super::spawn("orders", listen).map(drop)
    }

    fn run(&self) -> Result<(), Error> {
        let (thread, topic) = (std::thread::current(), self.plan.name(self.plan.streams[0].orders));
        let mut fetcher =
            Fetcher::new(&self.plan, &self.clients.listener(), self.clients.logger(), move || thread.unpark())?;
        let (mut erased, mut is_news) = (Erased::new(), false);
        while !self.quit.is_cancelled() {
            let Some(reading) = fetcher.readings.get_mut(&()) else {
                fetcher.start([((), topic, Partition(0), Offset(0))])?;
                continue;
            };
            while let Some(fetched) = reading.queue.next() {
                let Fetched::Record(record) = fetched else {
                    // Only now is it known which erasures are the last.
                    _ = std::mem::take(&mut is_news).then(|| self.erased.send(erased.clone()));
                    continue;
                };
                let Some(order) = Order::read(record)?.map(Arc::new) else { continue };
                if let Order::For(input, Action::Forget(_)) = &*order {
                    erased.insert(input.clone(), (record.offset, record.timestamp));
                    is_news = true;
                }
                self.inboxes.iter().for_each(|inbox| inbox.report(Event::Ordered(record.offset, order.clone())));
            }
            if reading.check()?.is_some() {
                // The next restore judges what has become of the topic.
                fetcher.stop(|()| true)?;
                std::thread::sleep(NAP);
            } else if !reading.queue.is_readable() {
                serve(&fetcher.consumer);
                std::thread::park_timeout(NAP);
            }
        }
        Ok(())
    }
}
