//! Follows keys and ids through the input, the dead letters and the output.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::operator::{Checkpoints, Operator};
use super::page::Bytes;
use crate::error::Error;
use crate::ids::{Offset, Partition, Source, TopicId};
use crate::record::Record;
use crate::store::{Key, NoStorage, split_key};
use crate::task::{Letter, Rehearsal, State, origin_of};

/// Keys and ids as they are typed.
#[derive(Clone, Debug, Default, clap::Args)]
pub(super) struct Subjects {
    /// A record's key, such as a card. It may be given several times
    #[arg(long, allow_hyphen_values = true)]
    pub(super) key: Vec<String>,
    /// A key that is not text
    #[arg(long, value_name = "HEX", value_parser = |text: &str| hex::decode(text.trim()).map(Vec::into_boxed_slice))]
    key_hex: Vec<Box<[u8]>>,
    /// An event's id. It may be given several times
    #[arg(long, allow_hyphen_values = true)]
    pub(super) id: Vec<String>,
}

#[derive(Default)]
pub(super) struct Sought {
    pub(super) keys: BTreeSet<Vec<u8>>,
    pub(super) ids: BTreeSet<Vec<u8>>,
}

impl From<Subjects> for Sought {
    fn from(Subjects { key, key_hex, id }: Subjects) -> Self {
        let keys = key.into_iter().map(String::into_bytes).chain(key_hex.into_iter().map(Vec::from));
        Self { keys: keys.collect(), ids: id.into_iter().map(String::into_bytes).collect() }
    }
}

impl Sought {
    /// `ids` gives the record's, and is called only if they matter.
    pub(super) fn has(&self, record: Record<'_>, ids: impl FnOnce() -> Result<Vec<Key>, Error>) -> Result<bool, Error> {
        Ok(record.key.is_some_and(|key| self.keys.contains(key)) || !self.ids.is_empty() && self.has_id(&ids()?))
    }

    pub(super) fn has_id(&self, keys: &[Key]) -> bool {
        keys.iter().filter_map(|key| split_key(key)).any(|(_, id)| self.ids.contains(id))
    }
}

pub(super) fn first_id(keys: &[Key]) -> Option<Bytes> {
    Some(split_key(keys.first()?)?.1.into())
}

pub(super) enum Found<'a> {
    Input(Record<'a>),
    Letter(&'a Letter<'a>, State),
    Output(TopicId, Record<'a>),
}

impl Operator {
    /// It has no stores, so it serves only to learn records' ids and whether they are erased.
    pub(super) fn identifier(&self) -> Result<Rehearsal, Error> {
        Ok(Rehearsal::new(
            self.plan.clone(),
            self.facts.clone(),
            self.task(Partition(0)),
            Arc::new(NoStorage),
            self.erasures()?,
        ))
    }

    /// `origins` are places in the input that are known to belong, though retention may have taken their records.
    pub(super) fn trace(
        &mut self,
        sought: &Sought,
        (partitions, checkpoints): (&[Partition], Checkpoints),
        mut origins: BTreeSet<(Partition, Offset)>,
        mut visit: impl FnMut(Found<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (plan, mut letters) = (self.plan.clone(), self.letters(checkpoints)?);
        let stream = &plan.streams[self.stream];
        let (stretches, mut identifier) = (self.stretches(stream.input, partitions)?, self.identifier()?);
        self.read(&stretches, |_, record| {
            if sought.has(record, || identifier.ids(record))? {
                origins.insert((record.partition, record.offset));
                visit(Found::Input(record))?;
            }
            Ok(())
        })?;
        let stretches = self.stretches(stream.dead_letters, partitions)?;
        self.read(&stretches, |_, record| {
            let Some((letter, state)) = letters.open(record)? else { return Ok(()) };
            let origin = (letter.trip.inlet == Some(Source::Input)).then_some((letter.partition, letter.origin));
            if origin.is_some_and(|it| origins.contains(&it)) || sought.has(record, || letters.ids(&letter))? {
                origins.extend(origin);
                visit(Found::Letter(&letter, state))?;
            }
            Ok(())
        })?;
        // An output keeps its partition only while the topics have equally many.
        let stretches = self.output_stretches()?;
        self.read(&stretches, |topic, record| {
            let is_of_an_origin =
                origin_of(record, plan.name(stream.input)).is_some_and(|(it, _)| origins.contains(&it));
            if is_of_an_origin || sought.has(record, || Ok(Vec::new()))? {
                visit(Found::Output(topic, record))?;
            }
            Ok(())
        })
    }
}
