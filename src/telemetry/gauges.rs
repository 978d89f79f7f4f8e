//! An instance's status as gauges.

use std::collections::BTreeSet;
use std::time::Duration;

use metrics::gauge;

use crate::ids::Partition;
use crate::status::{Status, TaskState};
use crate::task::LetterStatus;
use crate::topology::Plan;
use crate::{BreakerState, Condition};

#[derive(Default)]
pub(crate) struct Gauges {
    shown: BTreeSet<(String, Partition)>,
}

impl Gauges {
    pub(crate) fn publish(&mut self, status: &Status, condition: Condition, plan: &Plan) {
        for each in Condition::ALL {
            gauge!("umavez_diagnosis", "diagnosis" => each.name()).set(u8::from(each == condition));
        }
        gauge!("umavez_ready").set(u8::from(status.ready));
        gauge!("umavez_paused").set(u8::from(status.paused));
        gauge!("umavez_partitions").set(status.partitions as f64);
        gauge!("umavez_restoring_partitions").set(status.restoring() as f64);
        gauge!("umavez_restore_remaining_offsets").set(status.vitals.restore_left as f64);
        gauge!("umavez_lag_records").set(status.lag as f64);
        gauge!("umavez_unfinished_records").set(status.unfinished as f64);
        gauge!("umavez_memory_limit_bytes").set(plan.config.memory as f64);
        for (part, bytes) in ["records", "batch", "cache"].into_iter().zip(status.vitals.memory) {
            gauge!("umavez_memory_bytes", "part" => part).set(bytes as f64);
        }
        for (work, percent) in ["steps", "calls"].into_iter().zip(status.vitals.busy_percent) {
            gauge!("umavez_busy_ratio", "work" => work).set(f64::from(percent) / 100.0);
        }
        for (external, service) in status.externals.iter().zip(&plan.externals) {
            let name = [("external", external.name.clone())];
            gauge!("umavez_calls_in_flight", &name).set(external.calls_in_flight as f64);
            gauge!("umavez_call_slots", &name).set(external.slots as f64);
            gauge!("umavez_bill_paid_calls", &name).set(external.bill.paid as f64);
            gauge!("umavez_bill_repeated_calls", &name).set(external.bill.repeated as f64);
            gauge!("umavez_bill_in_doubt_calls", &name).set(external.bill.in_doubt as f64);
            gauge!("umavez_bill_weight", &name).set(external.bill.weight.to_f64());
            gauge!("umavez_spent_today", &name).set(external.spent_today.to_f64());
            service.guard.cap_per_day.into_iter().for_each(|cap| gauge!("umavez_cap_per_day", &name).set(cap));
            gauge!("umavez_cap_reached", &name).set(u8::from(external.is_capped));
            gauge!("umavez_breaker_open", &name).set(u8::from(external.breaker != BreakerState::Closed));
        }
        let mut lost = std::mem::take(&mut self.shown);
        for task in status.tasks.iter().filter(|task| task.state != TaskState::Restoring) {
            let place = (task.input.clone(), task.partition);
            show(&place, task.lag, task.oldest_undecided, task.letters);
            lost.remove(&place);
            self.shown.insert(place);
        }
        // `metrics` cannot remove a series. At zero it adds nothing to a sum, until the exporter drops it as idle.
        lost.iter().for_each(|place| show(place, 0, None, LetterStatus::default()));
    }
}

fn show((topic, partition): &(String, Partition), lag: u64, oldest: Option<Duration>, letters: LetterStatus) {
    let place = [("topic", topic.clone()), ("partition", partition.to_string())];
    gauge!("umavez_partition_lag_records", &place).set(lag as f64);
    gauge!("umavez_oldest_undecided_age_seconds", &place).set(oldest.unwrap_or_default());
    let LetterStatus { waiting, oldest_waiting, parked, oldest_parked, .. } = letters;
    for (state, count, oldest) in [("waiting", waiting, oldest_waiting), ("parked", parked, oldest_parked)] {
        let labels = [&place[..], &[("state", state.to_owned())]].concat();
        gauge!("umavez_dead_letters", &labels).set(count as f64);
        gauge!("umavez_dead_letter_oldest_age_seconds", &labels).set(oldest.unwrap_or_default());
    }
}
