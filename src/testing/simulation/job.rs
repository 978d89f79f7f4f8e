//! The topology and the settings that a seed runs.

use std::future::pending;
use std::time::Duration;

use crate::codec::Text;
use crate::topology::Plan;
use crate::{
    Batching, BreakerPolicy, CallContext, CallError, Config, Guard, InDoubt, Redrive, Sourced, Topology, WhenOpen,
};

/// A key's state is deleted when its count gets here, so that changelogs hold tombstones.
pub(super) const HIGHEST_COUNT: u8 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    Call,
    Count,
    CallThenCount,
    CountThenCall,
}

/// A record's value is its event's id. An output is `ID ANSWER COUNT`, with 0 for what the shape lacks, and for a fallback.
#[derive(Clone, Copy, Debug)]
pub(super) struct Job {
    pub(super) shape: Shape,
    pub(super) partitions: i32,
    pub(super) slots: usize,
    pub(super) memory: usize,
    pub(super) batch: usize,
    pub(super) in_doubt: InDoubt,
    pub(super) when_open: WhenOpen,
    pub(super) falls_back: bool,
    pub(super) calls_per_second: Option<f64>,
    pub(super) cap_per_hour: Option<usize>,
    pub(super) drain: Duration,
}

impl Job {
    pub(super) fn choose(random: &mut fastrand::Rng) -> Self {
        Self {
            shape: [Shape::Call, Shape::Count, Shape::CallThenCount, Shape::CountThenCall][random.usize(..4)],
            partitions: random.i32(1..=4),
            slots: random.usize(2..=6),
            // Far below what users may set, so that a few records fill every bound.
            memory: [6 << 10, 40 << 10, 16 << 20][random.usize(..3)],
            batch: [1, 1, 3][random.usize(..3)],
            in_doubt: [InDoubt::Retry, InDoubt::LookUp, InDoubt::Park][random.usize(..3)],
            when_open: [WhenOpen::DeadLetter, WhenOpen::DeadLetter, WhenOpen::Pause][random.usize(..3)],
            falls_back: random.u8(..4) == 0,
            calls_per_second: (random.u8(..5) == 0).then_some(4.0),
            cap_per_hour: (random.u8(..8) == 0).then_some(24),
            drain: Duration::from_millis([300, 60_000, 60_000][random.usize(..3)]),
        }
    }

    /// Whether a stop may cut a call short.
    pub(super) fn abandons(self) -> bool {
        self.drain < Guard::default().timeout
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
        let topology = Topology::new();
        let breaker = BreakerPolicy { failures_in_a_row: 5, rest: Duration::from_secs(2), ..BreakerPolicy::default() };
        let Self { in_doubt, when_open, calls_per_second, drain, .. } = self;
        let guard = Guard {
            max_in_flight: self.slots,
            cap_per_hour: self.cap_per_hour.map(|cap| cap as f64),
            breaker,
            in_doubt,
            when_open,
            calls_per_second,
            drain,
            ..Guard::default()
        };
        let batching = Batching { size: self.batch, linger: Duration::from_millis(20) };
        let risk =
            topology.batch_external("risk", guard, batching, |_| pending::<Result<Vec<Result<u64, _>>, CallError>>());
        let risk = risk.look_up_with(|_, _: CallContext| pending());
        let count = |(id, answer, _): (String, u64, u8), state: &mut Option<u8>| {
            let count = state.unwrap_or(0) + 1;
            *state = (count < HIGHEST_COUNT).then_some(count);
            (id, answer, count)
        };
        let mut events = topology.stream("in", Text).dedup_by(String::clone).map(|id| (id, 0, 0));
        if matches!(self.shape, Shape::Count | Shape::CountThenCall) {
            events = events.stateful("counts", count);
        }
        if self.shape != Shape::Count && self.falls_back {
            let called = events.call_or_else(
                &risk,
                |event| event.0.clone(),
                crate::Recall::within(Duration::from_secs(20)),
                |_, last| last,
            );
            events = called
                .map(|((id, _, count), answer)| (id, if let Sourced::Provider(it) = answer { it } else { 0 }, count));
        } else if self.shape != Shape::Count {
            events = events.call(&risk, |event| event.0.clone()).map(|((id, _, count), answer)| (id, answer, count));
        }
        if self.shape == Shape::CallThenCount {
            events = events.stateful("counts", count);
        }
        events.map(|(id, answer, count)| format!("{id} {answer} {count}")).to("out", Text);
        topology
    }
}
