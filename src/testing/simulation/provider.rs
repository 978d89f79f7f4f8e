//! The provider's own ledger, against which the policies for doubts, the rate, the cap and the account are judged.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use super::job::Job;
use crate::testing::world::Pid;
use crate::{Bill, InDoubt};

#[derive(Default)]
pub(super) struct Ledger {
    /// The first answer that was billed for each id, and from when a look-up finds it.
    answers: BTreeMap<String, (u64, Duration)>,
    billed: u64,
    /// The hour of the last bill, and how many it has had.
    this_hour: (u64, usize),
    recent_requests: VecDeque<(Duration, Pid)>,
    /// An operator has ordered a redrive, which may repeat a parked call.
    pub(super) has_redriven: bool,
    /// The account need not agree: a former owner's late news may be counted twice.
    pub(super) is_blurred: bool,
    pub(super) now: Duration,
}

impl Ledger {
    pub(super) fn note_request(&mut self, pid: Pid, job: Job) {
        const WINDOW: Duration = Duration::from_secs(4);
        let Some(rate) = job.calls_per_second else { return };
        self.recent_requests.push_back((self.now, pid));
        self.recent_requests.retain(|(time, _)| *time + WINDOW > self.now);
        // A process may make one at once, and so may a partition's new owner.
        let processes = self.recent_requests.iter().map(|(_, pid)| pid).collect::<BTreeSet<_>>().len();
        let most = (rate * WINDOW.as_secs_f64() * 1.05) as usize + processes + job.partitions as usize;
        assert!(self.recent_requests.len() <= most, "the rate: {} requests in {WINDOW:?}", self.recent_requests.len());
    }

    pub(super) fn note_call(&self, id: &str, job: Job) {
        let may_repeat = job.in_doubt == InDoubt::Retry || job.in_doubt == InDoubt::Park && self.has_redriven;
        assert!(may_repeat || !self.answers.contains_key(id), "never twice: {id} is asked for, and has been billed");
    }

    pub(super) fn bill(&mut self, id: &str, answer: u64, takes: Duration, job: Job) {
        self.answers.entry(id.to_owned()).or_insert((answer, self.now + takes));
        self.billed += 1;
        let hour = self.now.as_secs() / 3600;
        self.this_hour = (hour, if self.this_hour.0 == hour { self.this_hour.1 + 1 } else { 1 });
        // The calls in flight, of two instances.
        let is_within = job.cap_per_hour.is_none_or(|cap| self.this_hour.1 <= cap + 2 * job.slots * job.batch);
        assert!(is_within, "the cap: {} calls in an hour", self.this_hour.1);
    }

    pub(super) fn erase(&mut self, id: &str) {
        self.answers.remove(id);
    }

    pub(super) fn look_up(&self, id: &str) -> Option<u64> {
        self.answers.get(id).filter(|(_, from)| *from <= self.now).map(|(answer, _)| *answer)
    }

    pub(super) fn check(&self, bill: Bill, job: Job) {
        let knows_every_call = job.in_doubt != InDoubt::Retry || job.cap_per_hour.is_some();
        let most = if knows_every_call { bill.paid.saturating_add_signed(bill.in_doubt) } else { u64::MAX };
        let agrees = self.is_blurred || (bill.paid..=most).contains(&self.billed);
        assert!(agrees, "the account: {} calls were billed, and it says {bill:?}", self.billed);
    }
}
