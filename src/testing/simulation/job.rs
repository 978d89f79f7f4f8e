//! The topology and the settings that a seed runs.

use std::time::Duration;

use crate::codec::Text;
use crate::topology::Plan;
use crate::{BreakerPolicy, CallContext, CallError, Config, Guard, Redrive, Topology};

/// A key's state is deleted when its count gets here, so that changelogs hold tombstones.
pub(super) const HIGHEST_COUNT: u8 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    Call,
    Count,
    CallThenCount,
    CountThenCall,
}

/// A record's value is its event's id. An output is `ID ANSWER COUNT`, with 0 for what the shape lacks.
#[derive(Clone, Copy, Debug)]
pub(super) struct Job {
    pub(super) shape: Shape,
    pub(super) partitions: i32,
    pub(super) slots: usize,
    pub(super) memory: usize,
}

impl Job {
    pub(super) fn choose(random: &mut fastrand::Rng) -> Self {
        Self {
            shape: [Shape::Call, Shape::Count, Shape::CallThenCount, Shape::CountThenCall][random.usize(..4)],
            partitions: random.i32(1..=4),
            slots: random.usize(2..=6),
            // Far below what users may set, so that a few records fill every bound.
            memory: [6 << 10, 40 << 10, 16 << 20][random.usize(..3)],
        }
    }

    pub(super) fn plan(self) -> Plan {
        let mut config = Config::new("", "app", "");
        config.redrive = Redrive { delay: Duration::from_secs(1), ..Redrive::default() };
        config.keep_state_on_replay = true;
        config.erasure_key = crate::ErasureKey::new("the simulation's secret").ok();
        let mut plan = Plan::new(self.topology(), config).unwrap();
        plan.config.memory = self.memory;
        plan
    }

    fn topology(self) -> Topology {
        let mut topology = Topology::new();
        let breaker = BreakerPolicy { failures_in_a_row: 5, rest: Duration::from_secs(2), ..BreakerPolicy::default() };
        let guard = Guard { max_in_flight: self.slots, breaker, ..Guard::default() };
        let risk =
            topology.external("risk", guard, |_, _: CallContext| std::future::pending::<Result<u64, CallError>>());
        let count = |(id, answer, _): (String, u64, u8), state: &mut Option<u8>| {
            let count = state.unwrap_or(0) + 1;
            *state = (count < HIGHEST_COUNT).then_some(count);
            (id, answer, count)
        };
        let mut events = topology.stream("in", Text).dedup_by(String::clone).map(|id| (id, 0, 0));
        if matches!(self.shape, Shape::Count | Shape::CountThenCall) {
            events = events.stateful("counts", count);
        }
        if self.shape != Shape::Count {
            events = events.call(&risk, |event| event.0.clone()).map(|((id, _, count), answer)| (id, answer, count));
        }
        if self.shape == Shape::CallThenCount {
            events = events.stateful("counts", count);
        }
        events.map(|(id, answer, count)| format!("{id} {answer} {count}")).to("out", Text);
        topology
    }
}
