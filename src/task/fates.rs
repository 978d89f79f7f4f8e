//! What has become of each dead letter, by its partition's checkpoint and the orders.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::Serialize;

use super::{Checkpoint, Letter, Mark, Outstanding, Rehearsal, Sender};
use crate::error::Error;
use crate::ids::{Offset, Partition, TaskId};
use crate::orders::{Erasures, Rules, Way};
use crate::record::{Facts, HeaderBuf, Record};
use crate::store::{Key, NoStorage};
use crate::topology::Plan;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum State {
    /// Transient, and not yet redriven.
    Waiting,
    /// Permanent.
    Parked,
    /// Its redrive has been ordered.
    Queued,
    /// If that failed, a newer letter says so.
    Redriven,
    Discarded,
    /// A replay decides its record instead.
    Replayed,
    Erased,
    /// Transient, and from before a changelog was lost or letters were skipped. It is never redriven.
    Unknown,
}

impl State {
    pub(crate) fn is_open(self) -> bool {
        matches!(self, Self::Waiting | Self::Parked | Self::Queued)
    }
}

struct Account {
    checkpoint: Checkpoint,
    rules: Rules,
    outstanding: Outstanding,
    /// What is left of the redrive that is under way.
    errand: Vec<Range<Offset>>,
}

pub(crate) struct Letters {
    plan: Arc<Plan>,
    stream: usize,
    accounts: BTreeMap<Partition, Account>,
    identifier: Rehearsal,
    headers: HeaderBuf,
    unix_ms: i64,
}

impl Letters {
    pub(crate) fn new(
        plan: &Arc<Plan>,
        facts: &Facts,
        stream: usize,
        partitions: impl IntoIterator<Item = (Partition, Checkpoint, Rules)>,
        erasures: Option<Arc<Erasures>>,
        unix_ms: i64,
    ) -> Self {
        let (topic, task) = (facts[plan.streams[stream].dead_letters].id, TaskId { stream, partition: Partition(0) });
        let account = |(partition, mut checkpoint, rules): (Partition, Checkpoint, Rules)| {
            let [_, mark] = &mut checkpoint.sources;
            if mark.topic != topic {
                (*mark, checkpoint.first_letter) = (Mark::new(topic, Offset(0), []), Offset(0));
            }
            let errand = checkpoint.orders.errand.iter().flat_map(|errand| errand.mark.to_do()).collect();
            (partition, Account { rules, outstanding: Outstanding::new(&checkpoint), errand, checkpoint })
        };
        Self {
            plan: plan.clone(),
            stream,
            accounts: partitions.into_iter().map(account).collect(),
            identifier: Rehearsal::new(plan.clone(), facts.clone(), task, Arc::new(NoStorage), erasures),
            headers: HeaderBuf::default(),
            unix_ms,
        }
    }

    /// `None` for a record that is not this stream's letter.
    pub(crate) fn open<'a>(&mut self, record: Record<'a>) -> Result<Option<(Letter<'a>, State)>, Error> {
        let Some(letter) = Sender::of(&self.plan, &self.plan.streams[self.stream]).open(record)? else {
            return Ok(None);
        };
        let state = match self.accounts.get(&record.partition) {
            _ if self.identifier.has_erased(letter.content(&mut self.headers), &letter.trip, self.unix_ms)? => {
                Some(State::Erased)
            }
            account => account.and_then(|account| account.state_of(&letter)),
        };
        let state = state.unwrap_or(if letter.is_transient { State::Waiting } else { State::Parked });
        Ok(Some((letter, state)))
    }

    pub(crate) fn has_a_ruling(&self, letter: &Letter<'_>) -> bool {
        self.accounts.get(&letter.record.partition).is_some_and(|account| account.rules.ruling(letter).is_some())
    }

    pub(crate) fn ids(&mut self, letter: &Letter<'_>) -> Result<Vec<Key>, Error> {
        self.identifier.ids_on(letter.content(&mut self.headers), &letter.trip)
    }
}

impl Account {
    /// `None` while it is open.
    fn state_of(&self, letter: &Letter<'_>) -> Option<State> {
        let orders = &self.checkpoint.orders;
        let is_served = |order: Offset| {
            order < orders.served
                || orders
                    .errand
                    .as_ref()
                    .is_some_and(|it| it.order == order && !letter.record.offset.is_in(&self.errand))
        };
        match self.rules.ruling(letter) {
            Some((_, settlement)) if settlement.way == Way::Discard => Some(State::Discarded),
            Some(&(order, _)) if is_served(order) => Some(State::Redriven),
            _ if letter.is_of_the_input() && self.checkpoint.is_replayed(letter.trip.generation, letter.origin) => {
                Some(State::Replayed)
            }
            _ if letter.is_transient && letter.record.offset < self.checkpoint.first_letter => Some(State::Unknown),
            _ if self.outstanding.has_redriven(letter) => Some(State::Redriven),
            ruling => ruling.map(|_| State::Queued),
        }
    }
}
