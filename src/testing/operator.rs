//! An operator's orders in the test driver. Each is for every partition of the first stream, and is carried out
//! in the next run.

use super::TestDriver;
use crate::ids::{Offset, Partition, Source};
use crate::orders::{Action, Order, Way};

impl TestDriver {
    /// Stops all calls, as the command `pause` does.
    pub fn pause(&mut self) {
        self.world.give(&Order::Pause);
    }

    /// Lets them go on.
    pub fn resume(&mut self) {
        self.world.give(&Order::Resume);
    }

    /// Replays from `offset`, on top of the topology's own stores.
    pub fn replay(&mut self, offset: i64) {
        self.world.order(Action::Replay { offsets: self.for_all(Offset(offset)..Offset::MAX), resets_state: false });
    }

    /// The same, with those stores emptied first.
    pub fn replay_with_empty_stores(&mut self, offset: i64) {
        self.world.order(Action::Replay { offsets: self.for_all(Offset(offset)..Offset::MAX), resets_state: true });
    }

    /// Gives up the input records at these offsets.
    pub fn skip(&mut self, offsets: std::ops::Range<i64>) {
        let topic = self.world.cluster.facts[self.world.plan.streams[0].input].id;
        let offsets = self.for_all(Offset(offsets.start)..Offset(offsets.end));
        self.world.order(Action::Skip { source: Source::Input, topic, offsets });
    }

    /// Redrives every dead letter that is not settled, permanent ones too.
    pub fn redrive(&mut self) {
        self.world.settle_all(Way::Redrive);
    }

    /// The same, through the input topic.
    pub fn redrive_to_source(&mut self) {
        self.world.settle_all(Way::Republish);
    }

    /// Gives up every dead letter that is not settled.
    pub fn discard(&mut self) {
        self.world.settle_all(Way::Discard);
    }

    /// Erases a key, with its events. The setup needs an erasure key.
    pub fn forget_key(&mut self, key: impl AsRef<[u8]>) {
        self.world.forget(&[key.as_ref()], &[]);
    }

    /// Erases an event. The setup needs an erasure key.
    pub fn forget_id(&mut self, id: &str) {
        self.world.forget(&[], &[id.as_bytes()]);
    }

    fn for_all<T: Clone>(&self, value: T) -> std::collections::BTreeMap<Partition, T> {
        (0..self.partitions).map(|partition| (Partition(partition), value.clone())).collect()
    }
}
