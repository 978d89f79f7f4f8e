//! What happens to a group from outside: its input, its machines, the log cleaner and its operator.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::{Simulation, oracle, orders};
use crate::ids::{Offset, Partition};
use crate::record::{Facts, Outgoing};
use crate::restore::GroupOffset;
use crate::testing::disk::Disk;
use crate::testing::world::Pid;
use crate::time::millis;

pub(super) const KEYS: usize = 9;
const TOMBSTONES_LAST: Duration = Duration::from_secs(15);

type Fault = fn(&mut Simulation, Pid);

/// So many of the first are no operator's doing.
const ACCIDENTS: usize = 8;

const FAULTS: [Fault; 13] = [
    |world, pid| world.kill(pid),
    |world, pid| world.stop(pid),
    |world, pid| {
        let length = absence(world);
        world.freeze(pid, length);
    },
    |world, pid| {
        let length = absence(world);
        world.cut_off(pid, length);
    },
    |world, pid| {
        world.group.unsettle(pid);
        world.send_notices();
    },
    |world, pid| world.processes[&pid].mount.fail(),
    lose_disk,
    begin_outage,
    halt_to_reset_offsets,
    orders::pause,
    orders::replay,
    orders::redrive,
    orders::forget,
];

/// Gives the time by which all of it has begun.
pub(super) fn schedule(world: &mut Simulation) -> Duration {
    schedule_among(world, &FAULTS, |world, event| send(world, event % KEYS, &format!("e{event}")))
}

/// The same with no operator. `send` is given each event's number, and some twice.
pub(super) fn schedule_accidents(
    world: &mut Simulation,
    with_outages: bool,
    send: fn(&mut Simulation, usize),
) -> Duration {
    schedule_among(world, &FAULTS[..ACCIDENTS - usize::from(!with_outages)], send)
}

fn schedule_among(world: &mut Simulation, faults: &[Fault], send: fn(&mut Simulation, usize)) -> Duration {
    let facts = world.cluster.facts.0.iter().cloned();
    let tombstones_last_ms = millis(TOMBSTONES_LAST);
    world.cluster.facts = Facts(facts.map(|topic| crate::record::TopicFacts { tombstones_last_ms, ..topic }).collect());

    let random = &mut world.fate.random;
    let (faults, bursts): (Vec<_>, _) =
        (faults.iter().copied().filter(|_| random.bool()).collect(), random.usize(3..16));
    let (mut time, mut events) = (Duration::ZERO, 0);
    // Faults come right behind records, where there is work to spoil.
    for _ in 0..bursts {
        for _ in 0..world.fate.random.usize(1..12) {
            let is_duplicate = events > 0 && world.fate.random.u8(..8) == 0;
            events += usize::from(!is_duplicate);
            let event = if is_duplicate { world.fate.random.usize(1..=events) } else { events };
            let delay = time + world.fate.up_to_ms(150);
            world.after(delay, move |world| send(world, event));
        }
        for _ in 0..world.fate.random.usize(..4) {
            let (Some(&fault), delay) = (world.fate.random.choice(&faults), time + world.fate.up_to_ms(200)) else {
                break;
            };
            world.after(delay, move |world| {
                let victim = world.fate.random.choice(world.processes.keys().copied());
                victim.into_iter().for_each(|pid| fault(world, pid));
            });
        }
        let (delay, instance) = (time + world.fate.up_to_ms(200), world.fate.random.usize(..world.fate.disks.len()));
        world.after(delay, move |world| restart(world, instance));
        if world.fate.random.bool() {
            world.after(time, compact);
        }
        let longest_pause = [200, 3000, 20_000][world.fate.random.usize(..3)];
        time += world.fate.up_to_ms(longest_pause);
    }
    restart(world, 0);
    time + Duration::from_secs(1)
}

pub(super) fn send(world: &mut Simulation, key: usize, id: &str) {
    let (topic, timestamp) = (world.plan.streams[0].input, world.now().unix_ms);
    let partition = Partition(key as i32 % world.fate.job.partitions);
    let (key, value) = (Some(&[key as u8][..]), Some(id.as_bytes()));
    world.cluster.append(Outgoing { topic, partition: Some(partition), timestamp, key, value, ..Outgoing::default() });
    if world.fate.random.u8(..4) == 0 {
        world.cluster.log((topic, partition)).append_marker();
    }
    oracle::read_news(world, None);
}

fn restart(world: &mut Simulation, instance: usize) {
    let disk = world.fate.disks[instance].clone();
    if !world.fate.is_halted && !world.processes.values().any(|process| Arc::ptr_eq(&process.mount.disk, &disk)) {
        world.start(disk);
    }
}

pub(super) fn restart_what_is_down(world: &mut Simulation) {
    (0..world.fate.disks.len()).for_each(|instance| restart(world, instance));
}

/// Shorter or longer than the session.
fn absence(world: &mut Simulation) -> Duration {
    let least = Duration::from_secs([0, 0, 10, 10, 30][world.fate.random.usize(..5)]);
    world.fate.ledger.is_blurred |= !least.is_zero();
    least + world.fate.up_to_ms(4000)
}

/// The whole state directory, or only its database.
fn lose_disk(world: &mut Simulation, pid: Pid) {
    let lost = world.processes[&pid].mount.disk.clone();
    world.kill(pid);
    let identity = if world.fate.random.bool() { lost.identity } else { world.fate.random.u64(..) };
    world.fate.disks.iter_mut().filter(|disk| Arc::ptr_eq(disk, &lost)).for_each(|disk| *disk = Disk::new(identity));
}

fn compact(world: &mut Simulation) {
    // Kafka's own limit: a reader must get from a value to its tombstone within the retention.
    let mut is_forgotten = |tombstone| {
        *world.fate.tombstones.entry(tombstone).or_insert(world.elapsed) + TOMBSTONES_LAST < world.elapsed
            && world.restores == 0
    };
    for topic in world.plan.streams.iter().flat_map(|stream| [stream.ledger].into_iter().chain(stream.state)) {
        for place in (0..world.fate.job.partitions).map(|partition| (topic, Partition(partition))) {
            let end = world.cluster.stable_extent(place).end;
            let log = world.cluster.log(place);
            let closed = || log.from(Offset(0)).take_while(|record| record.offset < end);
            let last: BTreeMap<_, _> = closed().map(|record| (record.key, record.offset)).collect();
            let dropped = closed().filter(|record| {
                last[&record.key] != record.offset || record.value.is_none() && is_forgotten((place, record.offset))
            });
            dropped.map(|record| record.offset).collect::<Vec<_>>().into_iter().for_each(|offset| log.remove(offset));
        }
    }
}

fn begin_outage(world: &mut Simulation, _: Pid) {
    world.fate.is_provider_down = true;
    let length = world.fate.up_to_ms(10_000);
    world.after(length, |world| world.fate.is_provider_down = false);
}

fn halt_to_reset_offsets(world: &mut Simulation, _: Pid) {
    if !world.fate.oracle.desk.has_a_replay_pending() && !std::mem::replace(&mut world.fate.is_halted, true) {
        for pid in world.processes.keys().copied().collect::<Vec<_>>() {
            if world.fate.random.u8(..4) == 0 { world.kill(pid) } else { world.stop(pid) }
        }
        reset_offsets(world);
    }
}

/// Back for a replay or forward for a skip, once the group is empty and its offsets are stable.
fn reset_offsets(world: &mut Simulation) {
    let input = world.plan.streams[0].input;
    let places: Vec<_> = (0..world.fate.job.partitions).map(|partition| (input, Partition(partition))).collect();
    if !world.processes.is_empty() || !places.iter().all(|&place| world.cluster.is_offset_stable(place)) {
        return world.after(Duration::from_millis(500), reset_offsets);
    }
    for place in places {
        if world.fate.random.bool() {
            let (committed, end) = (
                world.cluster.offsets.get(&place).map_or(0, |it| it.offset.0),
                world.cluster.log(place).extent().end.0,
            );
            let offset =
                Offset(world.fate.random.i64(0..=if world.fate.oracle.desk.has_republished { committed } else { end }));
            world.fate.oracle.desk.has_skipped |= offset.0 > committed;
            world.cluster.offsets.insert(place, GroupOffset { offset, metadata: String::new() });
            world.fate.oracle.outcomes.entry(place.1).or_default().note_reset(offset);
        }
    }
    world.fate.is_halted = false;
    restart_what_is_down(world);
}
