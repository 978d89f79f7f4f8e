//! What must be written to which partition when their number changes.

use std::ops::ControlFlow::Continue;

use serde::Serialize;

use crate::cli::page::Bytes;
use crate::error::Error;
use crate::ids::Partition;
use crate::store::{Kind, Space, Storage, StoreName, Value, format, split_key};
use crate::task::Claim;
use crate::topology::{Plan, Routes, StreamPlan};

const MOST_NAMED: usize = 1000;

#[derive(Default, Serialize)]
pub(super) struct Counts {
    pub(super) claims: u64,
    pub(super) answers: u64,
    erasure_marks: u64,
    pub(super) states: u64,
    pub(super) split_states: u64,
    pub(super) decided_twice: u64,
    pub(super) decided_twice_ids: Vec<Bytes>,
}

impl Counts {
    pub(super) fn total(&self) -> u64 {
        self.claims + self.answers + self.erasure_marks + self.states
    }
}

pub(super) struct Moves<'a> {
    pub(super) plan: &'a Plan,
    pub(super) stream: &'a StreamPlan,
    pub(super) storage: &'a dyn Storage,
    pub(super) from: i32,
    pub(super) to: i32,
    pub(super) unix_ms: i64,
}

impl Moves<'_> {
    fn space(&self, partition: Partition) -> Space {
        Space::new(self.plan.name(self.stream.input), partition)
    }

    fn unexpired(&self, partition: Partition, key: &[u8]) -> Result<Option<Value>, Error> {
        Ok(self.storage.get(self.space(partition), key)?.filter(|value| !format::has_expired(value, self.unix_ms)))
    }

    fn scan(
        &self,
        kind: Kind,
        mut visit: impl FnMut(Partition, &[u8], &[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        (0..self.to).map(Partition).try_for_each(|partition| {
            self.storage.scan(self.space(partition), &kind.only_key(), &mut |key, value| match Kind::expires(key)
                && format::has_expired(value, self.unix_ms)
            {
                true => Ok(Continue(())),
                false => visit(partition, key, value).map(Continue),
            })
        })
    }

    /// Every other partition that a key of this one may go to.
    fn heirs(&self, of: Partition) -> impl Iterator<Item = Partition> {
        let step =
            (1..=self.from).rev().find(|divisor| self.from % divisor == 0 && self.to % divisor == 0).unwrap_or(1);
        (of.0 % step..self.to).step_by(step as usize).map(Partition).filter(move |&heir| heir != of)
    }

    /// With the partition that each is in and the one that it belongs to.
    pub(super) fn moved_state(
        &self,
        mut visit: impl FnMut(Partition, Partition, &[u8], &[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        Kind::OF_STATE.into_iter().try_for_each(|kind| {
            self.scan(kind, |from, key, value| match split_key(key).map(|(_, it)| Partition::of_key(it, self.to)) {
                Some(to) if to != from => visit(from, to, key, value),
                _ => Ok(()),
            })
        })
    }

    /// Claims and answers stay where they are too, for replays and dead letters. Where one is there already, that one stays.
    pub(super) fn copies(
        &self,
        mut write: impl FnMut(Partition, &[u8], &[u8]) -> Result<(), Error>,
    ) -> Result<Counts, Error> {
        let (mut counts, claims) = (Counts::default(), StoreName::claims());
        let mut copy = |to, key: &[u8], value: &[u8], count: &mut u64| match self.unexpired(to, key)? {
            None => write(to, key, value).map(|()| *count += 1),
            Some(_) => Ok(()),
        };
        let home = |claim: &[u8]| Claim::read(claim).map(|it| it.key.map(|key| Partition::of_key(&key, self.to)));
        // Nothing tells by which id a claim's record was routed.
        let is_routed = |claim: &[u8]| {
            Claim::read(claim).map(|it| self.stream.routes.is_some_and(|all| all == Routes::All || it.key.is_none()))
        };
        self.scan(Kind::Claim, |from, key, value| {
            if is_routed(value)? {
                return self.heirs(from).try_for_each(|to| copy(to, key, value, &mut counts.claims));
            }
            let Some(to) = home(value)?.filter(|&to| to != from) else { return Ok(()) };
            let origin = |claim: &[u8]| Claim::read(claim).map(|it| (it.partition, it.offset));
            if let Some(other) = self.unexpired(to, key)?
                && origin(&other)? != origin(value)?
            {
                counts.decided_twice += 1;
                let id = split_key(key).filter(|_| counts.decided_twice_ids.len() < MOST_NAMED);
                counts.decided_twice_ids.extend(id.map(|(_, id)| id.into()));
            }
            copy(to, key, value, &mut counts.claims)
        })?;
        Kind::OF_CALLS.into_iter().try_for_each(|kind| {
            self.scan(kind, |from, key, value| {
                match self.unexpired(from, &claims.key(split_key(key).unwrap_or_default().1))? {
                    Some(claim) if !is_routed(&claim)? => home(&claim)?
                        .filter(|&to| to != from)
                        .map_or(Ok(()), |to| copy(to, key, value, &mut counts.answers)),
                    // Nothing tells which keys ask for it.
                    _ => self.heirs(from).try_for_each(|to| copy(to, key, value, &mut counts.answers)),
                }
            })
        })?;
        self.scan(Kind::Recent, |_, key, value| {
            copy(Partition::of_key(split_key(key).unwrap_or_default().1, self.to), key, value, &mut counts.answers)
        })?;
        self.scan(Kind::Erased, |from, key, value| {
            self.heirs(from).try_for_each(|to| copy(to, key, value, &mut counts.erasure_marks))
        })?;
        self.moved_state(|from, to, key, value| {
            let (home, there) = (
                Partition::of_key(split_key(key).unwrap_or_default().1, self.from),
                self.storage.get(self.space(to), key)?,
            );
            // A record that came too late for an earlier growth began it.
            if from != home && (there.is_some() || self.storage.get(self.space(home), key)?.is_some()) {
                counts.split_states += 1;
                return Ok(());
            }
            counts.split_states += u64::from(there.is_some_and(|other| *other != *value));
            counts.states += 1;
            write(to, key, value)
        })?;
        Ok(counts)
    }
}
