//! Keeps an instance's threads from using one task's local copy at the same time. A thread that has lost a
//! partition may still be saving or restoring it when the group gives it to another.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use crate::ids::TaskId;
use crate::sync::lock;

/// One thread's view.
#[derive(Clone, Default)]
pub(in crate::kafka) struct Leases {
    holders: Arc<Mutex<BTreeMap<TaskId, usize>>>,
    thread: usize,
}

impl Leases {
    pub(in crate::kafka) fn of(&self, thread: usize) -> Self {
        Self { holders: self.holders.clone(), thread }
    }

    /// All or none.
    pub(in crate::kafka) fn take(&self, tasks: &[TaskId]) -> bool {
        let mut holders = lock(&self.holders);
        let are_free = tasks.iter().all(|task| holders.get(task).is_none_or(|&holder| holder == self.thread));
        holders.extend(tasks.iter().filter(|_| are_free).map(|&task| (task, self.thread)));
        are_free
    }

    pub(in crate::kafka) fn keep_only(&self, is_used: impl Fn(TaskId) -> bool) {
        lock(&self.holders).retain(|&task, holder| *holder != self.thread || is_used(task));
    }
}

#[test]
fn a_task_passes_to_another_thread_only_once_its_holder_is_done() {
    let [a, b] = [0, 1].map(|partition| TaskId { stream: 0, partition: crate::Partition(partition) });
    let first = Leases::default();
    let second = first.of(1);
    assert!(first.take(&[a]) && !second.take(&[b, a]) && first.take(&[a, b]));
    second.keep_only(|_| false);
    first.keep_only(|task| task == b);
    assert!(second.take(&[a]) && !second.take(&[b]));
}
