//! A consumer group's coordinator: cooperative, sticky, with static members.

use std::collections::BTreeMap;

use super::cluster::Identity;
use super::world::Pid;
use crate::engine::Event;
use crate::ids::TaskId;

/// Names one unbroken stretch in the group.
pub(super) type MemberId = u64;

pub(super) struct Notice {
    pub(super) to: Pid,
    pub(super) member: MemberId,
    pub(super) event: Event,
}

struct Member {
    pid: Pid,
    id: MemberId,
    kept: Vec<TaskId>,
    /// Still its own, until it answers.
    revoked: Vec<TaskId>,
}

#[derive(Default)]
pub(super) struct Group {
    members: BTreeMap<Identity, Member>,
    unowned: Vec<TaskId>,
    pub(super) generation: u64,
    last_id: MemberId,
    pub(super) notices: Vec<Notice>,
}

impl Member {
    fn notice(&self, event: Event) -> Notice {
        Notice { to: self.pid, member: self.id, event }
    }

    fn revoke(&mut self, count: usize) -> Notice {
        self.revoked = self.kept.drain(..count).collect();
        self.notice(Event::Revoked(self.revoked.clone()))
    }
}

impl Group {
    pub(super) fn new(tasks: Vec<TaskId>) -> Self {
        Self { unowned: tasks, ..Self::default() }
    }

    pub(super) fn has(&self, id: MemberId) -> bool {
        self.members.values().any(|member| member.id == id)
    }

    /// A member of the same identity is replaced, and its partitions are inherited.
    pub(super) fn join(&mut self, identity: Identity, pid: Pid) {
        self.last_id += 1;
        let kept = self.members.remove(&identity).map_or(Vec::new(), |old| [old.kept, old.revoked].concat());
        let member = Member { pid, id: self.last_id, kept, revoked: Vec::new() };
        self.notices.push(member.notice(Event::Assigned(member.kept.clone())));
        self.members.insert(identity, member);
        self.rebalance();
    }

    /// Also for a member whose session has ended, which is told once it listens again.
    pub(super) fn remove(&mut self, pid: Pid) {
        for (_, member) in self.members.extract_if(.., |_, member| member.pid == pid) {
            self.notices.push(member.notice(Event::Lost));
            self.unowned.extend([member.kept, member.revoked].concat());
        }
        self.rebalance();
    }

    pub(super) fn release(&mut self, id: MemberId) {
        for member in self.members.values_mut().filter(|member| member.id == id) {
            self.unowned.append(&mut member.revoked);
        }
        self.rebalance();
    }

    fn rebalance(&mut self) {
        let notices = self.notices.len();
        let mut gains = BTreeMap::<_, Vec<_>>::new();
        while let Some((&identity, member)) = self.members.iter_mut().min_by_key(|(_, member)| member.kept.len())
            && member.revoked.is_empty()
            && let Some(task) = self.unowned.pop()
        {
            member.kept.push(task);
            gains.entry(identity).or_default().push(task);
        }
        for (identity, tasks) in gains {
            self.notices.push(self.members[&identity].notice(Event::Assigned(tasks)));
        }
        if self.members.values().all(|member| member.revoked.is_empty()) {
            let least = self.members.values().map(|member| member.kept.len()).min().unwrap_or(0);
            let richest = self.members.values_mut().max_by_key(|member| member.kept.len());
            let richest = richest.filter(|member| member.kept.len() > least + 1);
            self.notices.extend(richest.map(|member| member.revoke((member.kept.len() - least) / 2)));
        }
        self.generation += u64::from(self.notices.len() > notices);
    }
}

#[cfg(test)]
impl Group {
    pub(super) fn owner_of(&self, task: TaskId) -> Option<Pid> {
        let owns = |member: &&Member| member.kept.contains(&task) || member.revoked.contains(&task);
        self.members.values().find(owns).map(|member| member.pid)
    }

    /// Takes back a partition for no reason, as a real assignor sometimes does. It may return at once.
    pub(super) fn unsettle(&mut self, pid: Pid) {
        let can_give = |member: &&mut Member| member.pid == pid && member.revoked.is_empty() && !member.kept.is_empty();
        self.notices.extend(self.members.values_mut().find(can_give).map(|member| member.revoke(1)));
        self.generation += 1;
    }
}
