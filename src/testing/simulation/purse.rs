//! Follows the money: paid once, and no decision without its answer.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::guard::Subject;
use crate::ids::TaskId;
use crate::store::Key;
use crate::testing::world::Pid;

#[derive(Default)]
pub(super) struct Purse {
    /// What a kill would lose: calls in flight, and answers that the journal lacks.
    at_risk: BTreeMap<Pid, BTreeMap<Key, (TaskId, Duration)>>,
    /// By their partition's owner. A zombie's answers may be passed over.
    journalled: BTreeSet<Key>,
    committed: BTreeMap<Key, u64>,
}

impl Purse {
    pub(super) fn note_call(&mut self, pid: Pid, subject: &Subject, is_owner: bool, slots: usize, now: Duration) {
        let Subject { task, key, id } = subject;
        assert!(is_owner, "one owner: a former owner calls for {id}");
        let is_known = self.journalled.contains(key) || self.committed.contains_key(key);
        assert!(!is_known, "paid once: {id} is asked for, and Kafka has its answer");
        let at_risk = self.at_risk.entry(pid).or_default();
        assert_eq!(at_risk.insert(key.clone(), (*task, now)), None, "paid once: {id} is asked for twice at once");
        assert!(at_risk.len() <= 2 * slots, "paid once: a kill would lose {} calls", at_risk.len());
    }

    pub(super) fn note_failed(&mut self, pid: Pid, key: &Key) {
        self.at_risk.entry(pid).or_default().remove(key);
    }

    /// Only a timeout or a drain's deadline excuses it.
    pub(super) fn note_cancelled(&mut self, pid: Pid, key: &Key, excused_after: Duration, now: Duration) {
        self.at_risk
            .entry(pid)
            .or_default()
            .retain(|at_risk, (_, began)| at_risk != key || now < *began + excused_after);
    }

    pub(super) fn note_journalled(&mut self, pid: Pid, key: Key, is_owner: bool) {
        self.note_failed(pid, &key);
        self.journalled.extend(is_owner.then_some(key));
    }

    pub(super) fn note_released(&mut self, pid: Pid, tasks: &[TaskId]) {
        let lost = self.at_risk.entry(pid).or_default().iter().find(|(_, (task, _))| tasks.contains(task));
        assert_eq!(lost.map(|(key, _)| key.escape_ascii().to_string()), None, "paid once: a handover drops an answer");
    }

    pub(super) fn note_committed(&mut self, key: Key, answer: u64) {
        let before = self.committed.insert(key, answer);
        assert!(before.is_none_or(|before| before == answer), "no decision without its answer: an answer changed");
    }

    pub(super) fn note_deleted(&mut self, key: &Key) {
        self.committed.remove(key);
        self.journalled.remove(key);
    }

    pub(super) fn note_used(&self, key: &Key, answer: u64) {
        assert_eq!(self.committed.get(key), Some(&answer), "no decision without its answer: {}", key.escape_ascii());
    }
}
