//! The status and the history as JSON. `docs/monitoring.md` describes both.

use std::time::Duration;

use serde_json::{Value, json};

use crate::diagnosis::{History, Sample};
use crate::kafka::now;
use crate::time::millis;
use crate::topology::{InletKind, NamedStep, Plan};
use crate::{
    BreakerState, Condition, Diagnosis, ExternalStatus, Guard, LetterStatus, Monitor, Status, Tally, TaskStatus,
};

#[derive(serde::Serialize)]
pub(super) struct StatusView {
    #[serde(flatten)]
    diagnosis: Diagnosis,
    #[serde(flatten)]
    figures: Value,
}

pub(super) fn status(monitor: Option<&Monitor>) -> StatusView {
    let (status, diagnosis) = monitor.map_or_else(|| (Status::default(), starting()), Monitor::examine);
    let plan = monitor.map(|monitor| &*monitor.plan);
    let guards = plan.iter().flat_map(|plan| &plan.externals).map(|service| &service.guard);
    let figures = json!({
        "application": plan.map_or("", |plan| &plan.config.application_id),
        "time_ms": now().unix_ms,
        "ready": status.ready,
        "paused": status.paused,
        "lag": status.lag,
        "unfinished": status.unfinished,
        "oldest_undecided_ms": status.oldest_undecided.map(millis),
        "letters": letters(status.letters),
        "tally": status.tally,
        "streams": plan.map(|plan| streams(plan, &status.vitals.tallies)).unwrap_or_default(),
        "tasks": Vec::from_iter(status.tasks.iter().map(task)),
        "externals": Vec::from_iter(status.externals.iter().zip(guards).map(external)),
    });
    StatusView { diagnosis, figures }
}

fn starting() -> Diagnosis {
    Diagnosis {
        condition: Condition::Restoring,
        sentence: "The instance is starting: it connects to Kafka and checks the topics.".into(),
        evidence: Vec::new(),
        next_step: Some("Wait. If no broker answers, it stops and its log says why.".into()),
    }
}

fn streams(plan: &Plan, tallies: &[Tally]) -> Vec<Value> {
    let step = |step: &NamedStep| match step {
        NamedStep::Dedup => json!({ "kind": "dedup", "name": null }),
        NamedStep::Call(external) => json!({ "kind": "call", "name": plan.externals[external.0].name }),
        NamedStep::Store(store) => json!({ "kind": "store", "name": store.name }),
    };
    let streams = plan.streams.iter().enumerate().map(|(index, stream)| {
        let joined = stream.inlets.iter().skip(1).filter(|it| it.kind != InletKind::Routed);
        let outputs = stream.outputs.iter().copied().chain(stream.onward.iter().map(|it| it.topic));
        let outputs: Vec<_> = outputs.map(|it| plan.name(it)).collect();
        json!({
            "input": plan.name(stream.input),
            "joined": Vec::from_iter(joined.map(|it| plan.name(it.topic))),
            "output": outputs.first(),
            "outputs": outputs,
            "dead_letters": plan.name(stream.dead_letters),
            "steps": Vec::from_iter(stream.steps.iter().map(step)),
            "tally": tallies.get(index).copied().unwrap_or_default(),
        })
    });
    streams.collect()
}

fn task(task: &TaskStatus) -> Value {
    json!({
        "input": task.input,
        "partition": task.partition,
        "state": task.state,
        "lag": task.lag,
        "unfinished": task.unfinished,
        "oldest_undecided_ms": task.oldest_undecided.map(millis),
        "letters": letters(task.letters),
        "stream_time_ms": task.stream_time,
    })
}

fn letters(letters: LetterStatus) -> Value {
    json!({
        "waiting": letters.waiting,
        "from_outage": letters.from_outage,
        "oldest_waiting_ms": letters.oldest_waiting.map(millis),
        "parked": letters.parked,
        "oldest_parked_ms": letters.oldest_parked.map(millis),
    })
}

fn external((external, guard): (&ExternalStatus, &Guard)) -> Value {
    let mut bill = json!(external.bill);
    bill["weight"] = external.bill.weight.to_f64().into();
    json!({
        "name": external.name,
        "breaker": match external.breaker {
            BreakerState::Closed => "closed",
            BreakerState::Open => "open",
            BreakerState::HalfOpen => "half-open",
        },
        "calls_in_flight": external.calls_in_flight,
        "slots": external.slots,
        "bill": bill,
        "spent_today": external.spent_today.to_f64(),
        "cap_per_hour": guard.cap_per_hour,
        "cap_per_day": guard.cap_per_day,
        "is_capped": external.is_capped,
    })
}

pub(super) fn history(history: &History, since: i64) -> Vec<Value> {
    history
        .steps()
        .filter(|(_, sample)| sample.at.unix_ms > since)
        .map(|(before, sample)| point(before, sample))
        .collect()
}

fn point(before: &Sample, sample: &Sample) -> Value {
    let tenths = |figure: f64| (figure * 10.0).round() / 10.0;
    let rate = |count: u64| tenths(count as f64 / (sample.at.instant - before.at.instant).as_secs_f64());
    let streams = sample.tallies_since(before).map(|tally| {
        json!({
            "finished": rate(tally.finished()),
            "written": rate(tally.written),
            "duplicates": rate(tally.duplicates),
            "skipped": rate(tally.skipped()),
            "letters": rate(tally.transient_letters + tally.permanent_letters),
            "redriven": rate(tally.redriven),
            "cache_hits": rate(tally.cache_hits),
        })
    });
    let externals = sample.calls_since(before).map(|calls| {
        json!({
            "answered": rate(calls.answered),
            "failed": rate(calls.failed),
            "throttled": rate(calls.throttled),
            "latency_ms": calls.latency().map(|it| tenths(it.div_duration_f64(Duration::from_millis(1)))),
        })
    });
    json!({
        "time_ms": sample.at.unix_ms,
        "diagnosis": sample.condition,
        "is_outage": sample.is_outage,
        "lag": sample.lag,
        "letters_waiting": sample.letters_waiting,
        "streams": Vec::from_iter(streams),
        "externals": Vec::from_iter(externals),
    })
}
