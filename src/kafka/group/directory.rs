//! Finds the instance that has a partition, by the bulletin of its last commit.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::bulletin::Bulletin;
use crate::error::Error;
use crate::ids::{Partition, Place};
use crate::kafka::client::clients::Clients;
use crate::kafka::client::connect;
use crate::kafka::client::patience::{Cancel, Patience};
use crate::kafka::cluster::inquiry::{Inquiry, View};
use crate::kafka::discard;
use crate::record::Facts;
use crate::sync::lock;
use crate::topology::Plan;

/// Kafka is asked at most this often, however many queries there are.
const FRESH: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_secs(5);

/// The instance that has a key's partition.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Owner {
    /// Of the stream's input.
    pub partition: Partition,
    /// It is this instance.
    pub is_local: bool,
    /// Its [`Config::address`](crate::Config::address).
    pub address: Option<String>,
}

pub(in crate::kafka) struct Directory {
    plan: Arc<Plan>,
    clients: Arc<Clients>,
    places: Vec<Place>,
    /// Made at the first question, which most programs never ask.
    known: Mutex<Option<Known>>,
}

struct Known {
    inquiry: Inquiry,
    /// The addresses of the other instances.
    owners: BTreeMap<Place, Option<String>>,
    asked_at: Option<Instant>,
}

impl Directory {
    pub(in crate::kafka) fn new(plan: Arc<Plan>, clients: Arc<Clients>, facts: &Facts) -> Self {
        let inputs = plan.streams.iter().filter(|stream| stream.state.is_some()).map(|stream| stream.input);
        let places = inputs.flat_map(|input| facts.places(input)).collect();
        Self { plan, clients, places, known: Mutex::default() }
    }

    /// `None` if no other instance has committed for it last. It blocks.
    pub(in crate::kafka) fn other_owner(&self, place: Place) -> Result<Option<Owner>, Error> {
        let mut guard = lock(&self.known);
        let known = match &mut *guard {
            Some(known) => known,
            None => guard.insert(Known { inquiry: self.connect()?, owners: BTreeMap::new(), asked_at: None }),
        };
        if known.asked_at.is_none_or(|at| at.elapsed() >= FRESH) {
            // So that those who wait for the lock do not each wait for a dead broker too.
            known.owners.clear();
            let offsets = known.inquiry.group_offsets(View::Latest, &self.places);
            known.asked_at = Some(Instant::now());
            for (&place, offset) in self.places.iter().zip(offsets?) {
                let bulletin = offset.as_ref().and_then(|it| Bulletin::read(&it.metadata));
                let others = bulletin.filter(|(writer, _)| !writer.starts_with(&self.clients.identity));
                known.owners.extend(others.map(|(_, bulletin)| (place, bulletin.address)));
            }
        }
        Ok(known.owners.get(&place).map(|address| Owner {
            partition: place.1,
            is_local: false,
            address: address.clone(),
        }))
    }

    fn connect(&self) -> Result<Inquiry, Error> {
        let scout = Arc::new(connect::create(&self.clients.scout(), self.clients.logger())?);
        connect::warm_up_consumer(&scout, &self.plan);
        let patience = Patience { cancel: Cancel::default(), limit: Some(PATIENCE) };
        Ok(Inquiry { plan: self.plan.clone(), patience, consumers: [scout.clone(), scout] })
    }

    /// A client that nobody polls piles its complaints up in memory.
    pub(in crate::kafka) fn serve(&self) {
        self.known.try_lock().iter().for_each(|known| known.iter().for_each(|it| it.inquiry.serve()));
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        lock(&self.known).take().into_iter().for_each(discard);
    }
}
