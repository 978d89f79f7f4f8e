//! How processes come into the group and drop out of it.

use std::collections::VecDeque;
use std::time::Duration;

use super::{Pid, World};
use crate::engine::Event;
use crate::ids::TaskId;
use crate::testing::fate::{Fate, Hop, Sight};
use crate::testing::group::{MemberId, Notice};

const SESSION: Duration = Duration::from_secs(10);

/// The group as a process knows it, which may be out of date.
#[derive(Default)]
pub(super) struct Membership {
    pub(super) id: Option<MemberId>,
    tasks: Vec<TaskId>,
    /// Until these are released, the client passes on nothing more.
    revoked: Option<Vec<TaskId>>,
    unread: VecDeque<Notice>,
}

impl<F: Fate> World<F> {
    pub(super) fn join(&mut self, pid: Pid) {
        self.later(pid, Hop::Step, move |world| {
            world.group.join(world.processes[&pid].mount.disk.identity, pid);
            world.send_notices();
        });
    }

    pub(in crate::testing) fn send_notices(&mut self) {
        for notice in std::mem::take(&mut self.group.notices) {
            let pid = notice.to;
            self.with(pid, |process| process.membership.unread.push_back(notice));
            self.later(pid, Hop::Step, move |world| world.read_notice(pid));
        }
    }

    fn read_notice(&mut self, pid: Pid) {
        let Some(known) = self.processes.get_mut(&pid).map(|process| &mut process.membership) else { return };
        let Some(Notice { member, event, .. }) = known.unread.pop_front_if(|_| known.revoked.is_none()) else { return };
        known.id = Some(member);
        match &event {
            Event::Assigned(tasks) => known.tasks.extend(tasks),
            Event::Revoked(tasks) => {
                known.tasks.retain(|task| !tasks.contains(task));
                known.revoked = Some(tasks.clone());
            }
            _ => {
                (known.id, known.tasks) = (None, Vec::new());
                self.join(pid);
            }
        }
        self.tell(pid, event);
    }

    pub(super) fn release(&mut self, pid: Pid) {
        let Some(known) = self.processes.get_mut(&pid).map(|process| &mut process.membership) else { return };
        let (Some(member), Some(tasks), unread) = (known.id, known.revoked.take(), known.unread.len()) else { return };
        F::witness(self, pid, Sight::Released(&tasks));
        (0..unread).for_each(|_| self.later(pid, Hop::Step, move |world| world.read_notice(pid)));
        self.later(pid, Hop::Step, move |world| {
            world.group.release(member);
            world.send_notices();
        });
    }

    pub(super) fn leave(&mut self, pid: Pid) {
        let tasks = self.processes.get(&pid).map(|process| process.membership.tasks.clone()).unwrap_or_default();
        F::witness(self, pid, Sight::Released(&tasks));
        self.processes.remove(&pid);
        self.evict(pid);
    }

    fn evict(&mut self, pid: Pid) {
        self.group.remove(pid);
        self.send_notices();
    }

    pub(in crate::testing) fn kill(&mut self, pid: Pid) {
        self.processes.remove(&pid);
        self.after(SESSION, move |world| world.evict(pid));
    }
}

#[cfg(test)]
impl<F: Fate> World<F> {
    pub(in crate::testing) fn freeze(&mut self, pid: Pid, length: Duration) {
        let until = self.elapsed + length;
        self.with(pid, |process| process.frozen_until = process.frozen_until.max(until));
        // A driver sees the gap before anything else, and nothing else happens in between.
        if length >= crate::engine::STALL {
            self.tell(pid, Event::Stalled(length));
        }
        self.fall_silent(pid, length);
    }

    /// The process runs and reaches its provider, but not Kafka.
    pub(in crate::testing) fn cut_off(&mut self, pid: Pid, length: Duration) {
        let until = self.elapsed + length;
        self.with(pid, |process| process.cut_off_until = process.cut_off_until.max(until));
        self.fall_silent(pid, length);
    }

    fn fall_silent(&mut self, pid: Pid, length: Duration) {
        self.after(length, |_| ());
        if length > SESSION {
            self.after(SESSION, move |world| world.evict(pid));
        }
    }
}
