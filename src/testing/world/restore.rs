//! Runs the real restore, which blocks. While it waits for an answer, the rest of the world runs.
//! So restores that overlap end in reverse order: an earlier one waits for a later one.

use std::time::Duration;

use super::{Pid, World};
use crate::engine::Event;
use crate::ids::{Offset, Place, TaskId};
use crate::record::{Feed, Fetched};
use crate::restore::{Cluster, GroupOffset, Interrupted, Point, Reader, Span, Until, restore};
use crate::testing::cluster::MemoryCluster;
use crate::testing::fate::{Chance, Fate, Hop, Sight};
use crate::testing::log::{Cursor, Log};

impl<F: Fate> World<F> {
    pub(super) fn restore(&mut self, pid: Pid, tasks: &[TaskId]) {
        if self.fate.happens(Chance::TakesOver) {
            let ledgers = tasks.iter().map(|task| (self.plan.streams[task.stream].ledger, task.partition));
            let writers: Vec<_> = ledgers.flat_map(|place| self.cluster.writers_of(place)).collect();
            let own = self.processes[&pid].mount.disk.identity;
            writers.into_iter().filter(|&writer| writer != own).for_each(|writer| _ = self.cluster.fence(writer));
        }
        let (plan, mount, unix_ms) = (self.plan.clone(), self.processes[&pid].mount.clone(), self.now().unix_ms);
        self.restores += 1;
        let facts = self.cluster.facts.clone();
        let restored = restore(&plan, &mut Client { world: self, pid }, &*mount, facts, tasks, unix_ms);
        self.restores -= 1;
        F::witness(self, pid, Sight::WroteToDisk);
        self.later(pid, Hop::Step, move |world| {
            if let Err(Interrupted::Failed(error)) = &restored {
                world.check(pid, Err(error.clone()));
            }
            world.tell(pid, Event::Restored(restored.unwrap_or_default()));
        });
    }
}

struct Client<'a, F> {
    world: &'a mut World<F>,
    pid: Pid,
}

impl<F: Fate> Client<'_, F> {
    /// One round trip, which Kafka answers once it `is_ready`.
    fn ask(&mut self, is_ready: impl Fn(&MemoryCluster) -> bool) -> Result<&mut MemoryCluster, Interrupted> {
        let (pid, delay) = (self.pid, self.world.fate.delay(Hop::Step));
        let is_cancelled = |world: &World<F>| world.processes.get(&pid).is_none_or(|it| it.is_restore_cancelled);
        let has_reply = |world: &World<F>| {
            let is_listening = world.processes.get(&pid).is_none_or(|it| it.is_held_until(true) <= world.elapsed);
            is_listening && (is_cancelled(world) || is_ready(&world.cluster))
        };
        if !delay.is_zero() {
            self.world.run(self.world.elapsed + delay, |_| false);
        }
        if !has_reply(self.world) {
            self.world.run(Duration::MAX, has_reply);
        }
        if is_cancelled(self.world) { Err(Interrupted::Cancelled) } else { Ok(&mut self.world.cluster) }
    }
}

impl<F: Fate> Cluster for Client<'_, F> {
    fn stable_offsets(&mut self, places: &[Place]) -> Result<Vec<Option<GroupOffset>>, Interrupted> {
        let cluster = self.ask(|cluster| places.iter().all(|&place| cluster.is_offset_stable(place)))?;
        Ok(places.iter().map(|place| cluster.offsets.get(place).cloned()).collect())
    }

    fn glimpse_offsets(&mut self, places: &[Place]) -> Result<Vec<Option<GroupOffset>>, Interrupted> {
        let cluster = self.ask(|_| true)?;
        Ok(places.iter().map(|place| cluster.offsets.get(place).cloned()).collect())
    }

    fn offsets_at(&mut self, places: &[Place], point: Point) -> Result<Vec<Offset>, Interrupted> {
        let find = |log: &Log| match point {
            Point::Start => log.extent().start,
            Point::End => log.extent().end,
            Point::Time(time) => log
                .from(Offset(0))
                .find(|record| record.timestamp >= Some(time))
                .map_or(log.extent().end, |record| record.offset),
        };
        let cluster = self.ask(|_| true)?;
        Ok(places.iter().map(|&place| find(cluster.log(place))).collect())
    }

    fn cut(&mut self, place: Place, offset: Offset) -> Result<(), Interrupted> {
        self.ask(|_| true).map(|cluster| cluster.log(place).delete_before(offset))
    }

    fn read(&mut self, spans: &mut [Span], until: Until, reader: &mut Reader<'_>) -> Result<(), Interrupted> {
        while !until.is_met(spans) {
            let end_of =
                |span: &Span, cluster: &MemoryCluster| cluster.stable_extent(span.place).end.min(span.left.end);
            self.ask(|cluster| spans.iter().any(|span| span.left.start < end_of(span, cluster)))?;
            let World { cluster, fate, .. } = &mut *self.world;
            for span in &mut *spans {
                let (mut position, end) = (span.left.start, end_of(span, cluster));
                let mut cursor = Cursor { log: cluster.log(span.place), position: &mut position, end };
                while !fate.happens(Chance::ReadPauses)
                    && let Some(Fetched::Record(record)) = cursor.next()
                {
                    reader(span, record)?;
                }
                span.left.start = position;
            }
        }
        Ok(())
    }
}
