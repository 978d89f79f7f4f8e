//! A command's own copy of a stream's stores, from the changelogs. No instance's state directory is touched.

use std::collections::BTreeMap;

use super::operator::Operator;
use crate::error::Error;
use crate::ids::{Offset, Partition, TaskId};
use crate::kafka::Scratch;
use crate::restore::READ_AT_ONCE;
use crate::store::{Loader, Log, Positions, Space};

const MOST_BUFFERED: usize = 2 << 20;

impl Operator {
    pub(super) fn space(&self, partition: Partition) -> Space {
        self.plan.space(TaskId { stream: self.stream, partition })
    }

    pub(super) fn copy(&mut self, partitions: &[Partition], logs: &[Log]) -> Result<Scratch, Error> {
        let scratch = Scratch::new()?;
        let storage = &*scratch.storage;
        for &log in logs {
            let Some(topic) = self.stream().log(log) else { continue };
            for stretches in self.stretches(topic, partitions)?.chunks(READ_AT_ONCE) {
                let open = |partition| {
                    Loader::open(storage, self.space(partition), Positions::default(), [Offset::MAX; 2], [i64::MAX; 2])
                };
                let loaders = stretches.iter().map(|&((_, partition), _)| Ok((partition, open(partition)?)));
                let mut loaders = loaders.collect::<Result<BTreeMap<_, _>, Error>>()?;
                self.read(stretches, |_, record| {
                    let Some(loader) = loaders.get_mut(&record.partition) else { return Ok(()) };
                    loader.load(log, record)?;
                    if loader.bytes() > MOST_BUFFERED { loader.flush(storage) } else { Ok(()) }
                })?;
                loaders.values_mut().try_for_each(|loader| loader.flush(storage))?;
            }
        }
        Ok(scratch)
    }
}
