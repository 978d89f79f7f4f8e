//! Every order that an application has been given, and what they add up to.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Action, Erasures, Order, Settlement, Way};
use crate::erasure_key::ErasureKey;
use crate::error::Error;
use crate::ids::{Offset, Partition};
use crate::record::Record;
use crate::task::Letter;

/// One order begins a change of the partition count, and a second one ends it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Growth {
    pub(crate) from: i32,
    pub(crate) to: i32,
    pub(crate) is_done: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Book {
    /// Each with its offset and its time.
    orders: Vec<(Offset, i64, Order)>,
    /// After the last order.
    pub(crate) end: Offset,
    pub(crate) is_paused: bool,
}

impl Book {
    pub(crate) fn add(&mut self, record: Record<'_>) -> Result<(), Error> {
        match Order::read(record)? {
            None => return Ok(()),
            Some(Order::Pause) => self.is_paused = true,
            Some(Order::Resume) => self.is_paused = false,
            Some(order) => self.orders.push((record.offset, record.timestamp.unwrap_or(0), order)),
        }
        self.end = record.offset.next();
        Ok(())
    }

    /// Those for the stream of `input`, from `since` on.
    pub(crate) fn actions(&self, input: &str, since: Offset) -> impl Iterator<Item = (Offset, &Action)> {
        let later = &self.orders[self.orders.partition_point(|(offset, ..)| *offset < since)..];
        later.iter().filter_map(move |(offset, _, order)| match order {
            Order::For(stream, action) if stream == input => Some((*offset, action)),
            _ => None,
        })
    }

    pub(crate) fn time_of(&self, action: Offset) -> i64 {
        self.orders.iter().find(|(offset, ..)| *offset == action).map_or(0, |&(_, time, _)| time)
    }

    pub(crate) fn growths(&self, input: &str) -> impl Iterator<Item = (Offset, Growth)> {
        self.actions(input, Offset(0)).filter_map(|(offset, action)| match action {
            Action::Grow(growth) => Some((offset, *growth)),
            _ => None,
        })
    }

    /// `None` if nothing has been erased.
    pub(crate) fn erasures(&self, input: &str, key: Option<&ErasureKey>) -> Result<Option<Arc<Erasures>>, Error> {
        let erasures = self.actions(input, Offset(0)).filter_map(|(_, action)| action.erasure());
        Ok(Erasures::new(erasures, key)?.map(Arc::new))
    }

    /// `letters` is the id of the dead-letter topic.
    pub(crate) fn rules(&self, input: &str, partition: Partition, letters: u128) -> Rules {
        let own = self.actions(input, Offset(0)).filter_map(|(offset, action)| match action {
            Action::Settle(it) if it.topic == letters => Some((offset, it.only(partition)?)),
            _ => None,
        });
        Rules(own.collect())
    }
}

/// The redrives and discards that name one partition's letters, each with its order's offset.
#[derive(Clone, Debug, Default)]
pub(crate) struct Rules(pub(crate) Vec<(Offset, Settlement)>);

impl Rules {
    /// A letter belongs to the first order that names it, so a second one cannot redrive it again. But a discard
    /// calls off a redrive that is still to come.
    pub(crate) fn ruling(&self, letter: &Letter<'_>) -> Option<&(Offset, Settlement)> {
        self.0.iter().filter(|(_, it)| it.names(letter)).min_by_key(|(_, it)| it.way != Way::Discard)
    }
}
