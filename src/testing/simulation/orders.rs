//! An operator who gives orders to the running group, and what each entitles the oracle to expect.

use std::collections::BTreeMap;

use super::Simulation;
use super::faults::KEYS;
use super::outcomes::Outcomes;
use crate::ids::{Offset, Partition};
use crate::orders::{Action, Order, Way};
use crate::testing::world::Pid;

#[derive(Clone, Copy)]
enum Expectation {
    Replay(Offset),
    /// With the end of the input.
    Erasure(u8, Offset),
}

#[derive(Default)]
pub(super) struct Desk {
    /// By partition, and by the order's offset.
    pending: BTreeMap<(Partition, Offset), Expectation>,
    /// As each partition's last checkpoint has it.
    obeyed: BTreeMap<Partition, Offset>,
    paused_at: Option<Offset>,
    pub(super) has_republished: bool,
    pub(super) has_skipped: bool,
}

impl Desk {
    pub(super) fn has_a_replay_pending(&self) -> bool {
        self.pending.values().any(|it| matches!(it, Expectation::Replay(_)))
    }

    /// Whether the partition's owner has confirmed a pause that still holds.
    pub(super) fn is_paused(&self, partition: Partition) -> bool {
        self.paused_at.is_some_and(|order| self.obeyed.get(&partition).is_some_and(|&obeyed| obeyed > order))
    }

    pub(super) fn is_clear(&self) -> bool {
        self.pending.is_empty()
    }

    /// Comes before the transaction's records.
    pub(super) fn note_checkpoint(&mut self, partition: Partition, obeyed: Offset, outcomes: &mut Outcomes) {
        self.obeyed.insert(partition, obeyed);
        for (_, expectation) in self.pending.extract_if((partition, Offset(0))..(partition, obeyed), |_, _| true) {
            match expectation {
                Expectation::Replay(from) => outcomes.note_replay(from),
                Expectation::Erasure(key, end) => outcomes.note_erasure(key, end),
            }
        }
    }
}

/// As the commands require.
fn have_all_begun(world: &Simulation) -> bool {
    world.fate.oracle.desk.obeyed.len() == world.fate.job.partitions as usize
}

pub(super) fn pause(world: &mut Simulation, _: Pid) {
    if world.fate.oracle.desk.paused_at.is_none() {
        world.fate.oracle.desk.paused_at = Some(world.give(&Order::Pause));
        let length = world.fate.up_to_ms(15_000);
        world.after(length, |world| {
            world.give(&Order::Resume);
            world.fate.oracle.desk.paused_at = None;
        });
    }
}

/// The oracle can follow one move of a partition's offset at a time.
pub(super) fn replay(world: &mut Simulation, _: Pid) {
    let partition = Partition(world.fate.random.i32(0..world.fate.job.partitions));
    let oracle = &world.fate.oracle;
    let is_free = !world.fate.is_halted && !oracle.desk.has_a_replay_pending();
    if let Some(Offset(committed @ 1..)) =
        oracle.outcomes.get(&partition).and_then(Outcomes::settled_offset).filter(|_| is_free)
    {
        let from = Offset(world.fate.random.i64(0..committed));
        let order =
            world.order(Action::Replay { offsets: [(partition, from..Offset(committed))].into(), resets_state: false });
        world.fate.oracle.desk.pending.insert((partition, order), Expectation::Replay(from));
    }
}

pub(super) fn redrive(world: &mut Simulation, _: Pid) {
    if have_all_begun(world) {
        // A skip would give up a copy in the input, and the oracle would not know.
        let republishes = world.fate.random.bool() && !world.fate.oracle.desk.has_skipped;
        world.fate.oracle.desk.has_republished |= republishes;
        world.fate.ledger.has_redriven = true;
        world.settle_all(if republishes { Way::Republish } else { Way::Redrive });
        for (partition, end) in (0..).map(Partition).zip(world.ends(world.plan.streams[0].dead_letters)) {
            world.fate.oracle.outcomes.entry(partition).or_default().note_redrive(end);
        }
    }
}

pub(super) fn forget(world: &mut Simulation, _: Pid) {
    if have_all_begun(world) {
        let key = world.fate.random.u8(..KEYS as u8);
        let (order, partition) = (world.forget(&[&[key]], &[]), i32::from(key) % world.fate.job.partitions);
        let end = world.ends(world.plan.streams[0].input)[partition as usize];
        world.fate.oracle.desk.pending.insert((Partition(partition), order), Expectation::Erasure(key, end));
    }
}
