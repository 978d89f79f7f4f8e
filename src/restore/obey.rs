//! Carries out the orders that a task's checkpoint does not yet reflect.

use super::resume::Situation;
use super::sweep::Sweep;
use crate::error::Error;
use crate::ids::{Offset, Source};
use crate::orders::{Action, Erasures, Rules, Way};
use crate::store::{Space, Storage};
use crate::task::{Checkpoint, Errand, Mark};

impl Situation<'_> {
    fn pending(&self, since: Offset) -> impl Iterator<Item = &Action> {
        self.book.actions(self.plan.name(self.stream().input), since).map(|(_, action)| action)
    }

    /// No record is read between two pending orders, so their deletions can all come first.
    pub(super) fn sweep(
        &self,
        checkpoint: &Checkpoint,
        storage: &dyn Storage,
        space: Space,
        room: usize,
    ) -> Result<Sweep, Error> {
        let (mut sweep, mut erasures, mut resets) = (Sweep::new(room), Vec::new(), false);
        for action in self.pending(checkpoint.orders.read_to) {
            match action {
                Action::Forget(erasure) => erasures.push(erasure),
                Action::Replay { offsets, resets_state: true } => resets |= offsets.contains_key(&self.task.partition),
                _ => {}
            }
        }
        if let Some(erasures) = Erasures::new(erasures, self.plan.config.erasure_key.as_ref())? {
            sweep.erase(storage, space, &erasures)?;
        }
        if resets {
            sweep.delete_state(storage, space, None)?;
        }
        super::stores_to_empty(self.plan, self.stream(), checkpoint)
            .try_for_each(|name| sweep.delete_state(storage, space, Some(name)))?;
        Ok(sweep)
    }

    /// All but the deletions.
    pub(super) fn obey(&self, checkpoint: &mut Checkpoint) {
        let partition = &self.task.partition;
        for action in self.pending(checkpoint.orders.read_to) {
            match action {
                Action::Replay { offsets, resets_state } => {
                    if *resets_state && offsets.contains_key(partition) {
                        (checkpoint.annex.clock, checkpoint.annex.moments) = Default::default();
                    }
                    // Retention may have moved on since the order was given.
                    let from = offsets.get(partition).map(|it| it.start.max(self.input.extent.start));
                    if let Some(from) = from.filter(|&from| from < checkpoint.input().read_to) {
                        self.replay(checkpoint, from);
                    }
                }
                Action::Skip { source, topic, offsets } if *topic == self.facts[self.stream().source(*source)].id => {
                    let Some(offsets) = offsets.get(partition).cloned() else { continue };
                    let mark = &mut checkpoint.sources[Source::DeadLetters.index()];
                    match source {
                        Source::Input => self.skip(checkpoint, &offsets),
                        Source::DeadLetters if mark.topic == *topic => *mark = mark.without(&offsets),
                        Source::Joined(_) => {}
                        Source::DeadLetters => {
                            (*mark, checkpoint.first_letter) = (Mark::new(*topic, offsets.end, []), Offset(0))
                        }
                    }
                }
                Action::Forget(_) => checkpoint.orders.must_cut_journal = self.stream().journal.is_some(),
                Action::Skip { .. } | Action::Settle(_) | Action::Grow(_) => {}
            }
        }
        checkpoint.orders.read_to = self.book.end;
    }

    /// Redrives that were ordered are served one at a time, in order.
    pub(super) fn take_next_errand(&self, checkpoint: &mut Checkpoint, rules: &Rules) {
        let orders = &mut checkpoint.orders;
        let under_way = orders.errand.take();
        for (order, settlement) in rules.0.iter().filter(|(_, it)| it.way != Way::Discard) {
            let Some(span) = settlement.span(self.task.partition).filter(|_| *order >= orders.served) else { continue };
            let mark = under_way.as_ref().filter(|errand| errand.order == *order).map(|errand| errand.mark.clone());
            let mark = mark.unwrap_or_else(|| Mark::new(settlement.topic, span.start, []));
            if mark.first_unfinished() < span.end.min(self.letters.extent.start) {
                tracing::warn!(partition = self.task.partition.0, "retention took dead letters before their redrive");
            }
            let mark = mark.skipped_to(self.letters.extent.start);
            if mark.first_unfinished() < span.end {
                return orders.errand = Some(Errand { order: *order, mark, end: span.end });
            }
            orders.served = order.next();
        }
    }
}
