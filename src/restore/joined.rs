//! Where a task goes on in its inputs after the first.

use std::cmp::Ordering;

use super::resume::Situation;
use super::{Cluster, Interrupted};
use crate::error::Error;
use crate::ids::Source;
use crate::task::{Checkpoint, Mark};
use crate::topology::Inlet;

impl Situation<'_> {
    /// Comes before the stored shape is brought up to date.
    pub(super) fn follow_joined(
        &self,
        checkpoint: &mut Checkpoint,
        cluster: &mut dyn Cluster,
        unix_ms: i64,
    ) -> Result<(), Interrupted> {
        let mut stored = std::mem::take(&mut checkpoint.annex.joined);
        for (source, inlet) in self.stream().sources().skip(1) {
            let name = self.plan.name(inlet.topic);
            let mark = match stored.remove(name) {
                Some(mark) => self.follow(source, inlet, mark)?,
                None => self.begin_joined(source, inlet, cluster, unix_ms)?,
            };
            checkpoint.annex.joined.insert(name.to_owned(), mark);
        }
        Ok(())
    }

    fn begin_joined(
        &self,
        source: Source,
        inlet: &Inlet,
        cluster: &mut dyn Cluster,
        unix_ms: i64,
    ) -> Result<Mark, Interrupted> {
        let (found, name) = (self.found(source), self.plan.name(inlet.topic));
        if self.stamp_of(found.committed.as_ref())?.is_some_and(|stamp| !stamp.is_of_a_joined_input()) {
            return Err(Error::Unsafe(format!(
                "{name} was the first input of its stream, and its stores, ids and answers are kept under that name. Now {} \
                 comes first. Declare {name} first again, or leave all that behind with: {}",
                self.plan.name(self.stream().input),
                self.reset_command(inlet.topic, found.offset().unwrap_or_default())
            ))
            .into());
        }
        Ok(Mark::new(self.facts[inlet.topic].id, self.first_offset(source, cluster, unix_ms)?.0, []))
    }

    fn follow(&self, source: Source, inlet: &Inlet, mark: Mark) -> Result<Mark, Error> {
        let (found, id, at) = (self.found(source), self.facts[inlet.topic].id, mark.first_unfinished());
        let (name, is_stamped) = (self.name_of(source), self.stamp_of(found.committed.as_ref())?.is_some());
        let ordered = found.offset().filter(|_| !is_stamped);
        if mark.topic != id {
            return ordered.map(|offset| Mark::new(id, offset, [])).ok_or_else(|| {
                Error::Unsafe(format!(
                    "{name} was deleted and made again, and what was unread in it is lost. To accept that: {}",
                    self.reset_command(inlet.topic, found.extent.start)
                ))
            });
        }
        match ordered.map(|offset| (offset, offset.cmp(&at))) {
            Some((offset, Ordering::Greater)) => {
                tracing::warn!("{name} skips from offset {at} to {offset}");
                Ok(mark.skipped_to(offset))
            }
            // What is in transit was purged, and a reset of all the group's topics cannot mean it.
            Some((offset, Ordering::Less)) if !inlet.is_transit() => Err(Error::Unsafe(format!(
                "the offset of {name} was moved back from {at} to {offset}, but only a stream's first input can be replayed. \
                 Start under a new application id, or undo it with: {}",
                self.reset_command(inlet.topic, at)
            ))),
            _ => Ok(mark),
        }
    }
}
